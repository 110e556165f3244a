//! `anygemm_gemm`: turns the arguments into a request, and queues that between its events.

use anygemm::{Complex, DType, Device, Element, Event, F8E4M3, F8E5M2, Factor, Gemm, Output, Result, bf16, f16};

use crate::arguments::{Arguments, BATCH_INVARIANT, CONJUGATE_A, CONJUGATE_B, scalar};
use crate::device::Named;
use crate::epilogue::Epilogue;
use crate::matrix::Operand;
use crate::pointers::{given, hand_out, host};
use crate::status::{Status, about, guard, invalid};
use crate::types::with_type;

/// # Safety
/// As for [`Operand::view`].
unsafe fn factor<'a, T: Element>(operand: &Operand, conjugate: bool, device: &'a Device) -> Result<Factor<'a, T>> {
    // SAFETY: the caller vouches for it.
    unsafe { operand.view(device) }.map(|view| if conjugate { view.conj() } else { view.into() })
}

/// # Safety
/// The header's terms for an input hold for A and B during `'a`.
unsafe fn product<'a>(a: &Operand, b: &Operand, flags: u32, device: &'a Device) -> Result<Gemm<'a>> {
    // Types are multiplied only within their family, so no code is made for the other pairs.
    macro_rules! within {
        ($family:tt) => {
            with_type!(a.dtype, A in $family => with_type!(b.dtype, B in $family => {
                // SAFETY: the caller vouches for the memory, and the types are the operands'.
                unsafe {
                    let a = factor::<A>(a, flags & CONJUGATE_A != 0, device)?;
                    Gemm::new(a, factor::<B>(b, flags & CONJUGATE_B != 0, device)?)
                }
            }))
        };
    }
    a.dtype.product(b.dtype)?;
    Ok(match a.dtype {
        DType::E4m3 | DType::E5m2 => within!([F8E4M3, F8E5M2]),
        DType::I8 | DType::U8 => within!([i8, u8]),
        DType::Ci8 | DType::Cu8 => within!([Complex<i8>, Complex<u8>]),
        DType::C32 | DType::C64 => within!([Complex<f32>, Complex<f64>]),
        DType::Bf16 | DType::F16 => within!([bf16, f16]),
        _ => within!([f32, f64]),
    })
}

fn require_apart(outputs: &[&Operand], inputs: &[&Operand]) -> Result<()> {
    for (index, output) in outputs.iter().enumerate() {
        if let Some(other) = inputs.iter().chain(&outputs[..index]).find(|other| other.overlaps(output)) {
            return Err(invalid!("{0} overlaps {1}: give {0} memory of its own", output.name, other.name));
        }
    }
    Ok(())
}

/// # Safety
/// The header's terms.
unsafe fn queue(args: &Arguments, device: &Device, with_event: bool) -> Result<()> {
    let (alpha, beta) = (scalar(args.alpha, args.alpha_imag), scalar(args.beta, args.beta_imag));
    // SAFETY: the caller vouches for the pointers, and nothing overlaps an output by the time that views are made.
    unsafe {
        let (a, b, d) = (Operand::read("A", args.a)?, Operand::read("B", args.b)?, Operand::read("D", args.d)?);
        let c = (beta != 0.into() && !args.c.is_null()).then(|| Operand::read("C", args.c)).transpose()?;
        let (c, epilogue) = (c.filter(|c| !c.is(&d)), Epilogue::read(args)?);
        let outputs: Vec<_> = [&d].into_iter().chain(&epilogue.outputs).collect();
        require_apart(&outputs, &Vec::from_iter([&a, &b].into_iter().chain(&c).chain(&epilogue.matrices)))?;
        let events = host(args.wait, args.wait_count).map_err(about("wait"))?;

        let gemm = product(&a, &b, args.flags, device)?.alpha(alpha).precision(args.precision()?);
        let gemm = if args.flags & BATCH_INVARIANT == 0 { gemm } else { gemm.batch_invariant() };
        let gemm = match c {
            Some(c) => with_type!(c.dtype, C => gemm.plus(beta, c.view::<C>(device)?)),
            None => gemm.accumulate(beta),
        };
        let gemm = epilogue.add_to(gemm, device)?;
        let borrow = |d: &&Operand| with_type!(d.dtype, D => d.view_mut::<D>(device).map(Output::from));
        let outputs = outputs.iter().map(borrow).collect::<Result<Vec<_>>>()?;
        if with_event || !events.is_empty() { gemm.run_after(events, outputs) } else { gemm.run(outputs) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_gemm(device: *const Named, args: *const Arguments, done: *mut *mut Event) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        let queued = || {
            let device = &given("the device", device)?.device;
            queue(Arguments::read(args)?, device, !done.is_null()).map(|()| device)
        };
        if done.is_null() { guard(|| queued().map(drop)) } else { hand_out("event", done, || queued()?.record()) }
    }
}
