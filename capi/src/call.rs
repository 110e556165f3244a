//! Turns `anygemm_gemm_args` into a request and its outputs.

use anygemm::{Device, Gemm, Output, Result, with_element};

use crate::arguments::{Arguments, BATCH_INVARIANT, CONJUGATE_A, CONJUGATE_B, scalar};
use crate::cuda;
use crate::epilogue::Epilogue;
use crate::indices::Indices;
use crate::matrix::Operand;
use crate::status::invalid;

fn require_apart(outputs: &[&Operand], inputs: &[&Operand]) -> Result<()> {
    for (index, output) in outputs.iter().enumerate() {
        if let Some(other) = inputs.iter().chain(&outputs[..index]).find(|other| other.overlaps(output)) {
            return Err(invalid!("{0} overlaps {1}: give {0} memory of its own", output.name, other.name));
        }
    }
    Ok(())
}

/// Gives `then` the request that `args` state, on the stream that they name.
///
/// # Safety
/// The header's terms.
pub unsafe fn with_request<R>(
    args: &Arguments,
    device: &Device,
    then: impl FnOnce(Gemm<'_>, Vec<Output<'_>>) -> Result<R>,
) -> Result<R> {
    let (alpha, beta) = (scalar(args.alpha, args.alpha_imag), scalar(args.beta, args.beta_imag));
    // SAFETY: the caller vouches for the pointers, and nothing overlaps an output by the time that views are made.
    let state = || unsafe {
        let (a, b, d) = (Operand::read("A", args.a)?, Operand::read("B", args.b)?, Operand::read("D", args.d)?);
        let c = (beta != 0.into() && !args.c.is_null()).then(|| Operand::read("C", args.c)).transpose()?;
        let (c, epilogue, indices) = (c.filter(|c| !c.is(&d)), Epilogue::read(args)?, Indices::read(args)?);
        let outputs: Vec<_> = [&d].into_iter().chain(&epilogue.outputs).collect();
        let inputs = [&a, &b].into_iter().chain(&c).chain(&epilogue.matrices).chain(indices.tables());
        require_apart(&outputs, &Vec::from_iter(inputs))?;

        let [a, b] = [(&a, CONJUGATE_A), (&b, CONJUGATE_B)].map(|(operand, flag)| {
            operand.factor(device).map(|factor| if args.flags & flag == 0 { factor } else { factor.conj() })
        });
        let gemm = indices.product([a?, b?], device)?.alpha(alpha).precision(args.precision()?);
        let gemm = if args.flags & BATCH_INVARIANT == 0 { gemm } else { gemm.batch_invariant() };
        let gemm = args.triangles().fold(gemm, Gemm::triangle);
        let gemm = match c {
            Some(c) => with_element!(c.dtype, C => gemm.plus(beta, c.view::<C>(device)?)),
            None if beta == 0.into() => gemm,
            None => gemm.accumulate(beta),
        };
        let borrow = |d: &&Operand| with_element!(d.dtype, D => d.view_mut::<D>(device).map(Output::from));
        then(epilogue.add_to(gemm, device)?, outputs.iter().map(borrow).collect::<Result<_>>()?)
    };
    // SAFETY: the caller vouches for the stream.
    if args.cuda_stream.is_null() { state() } else { unsafe { cuda::on_stream(device, args.cuda_stream, state) } }
}
