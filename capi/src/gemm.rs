//! `anygemm_gemm`: reads the arguments of any version of the header, and queues the product between its events.

use std::ffi::c_void;

use anygemm::{Device, Error, Event, Gemm, Result};

use crate::device::Named;
use crate::matrix::{Described, Operand, about, host, with_type};
use crate::status::{Status, given, guard, hand_out, invalid};

/// `anygemm_gemm_args`.
#[repr(C)]
pub struct Arguments {
    size: usize,
    a: *const Described,
    b: *const Described,
    c: *const Described,
    d: *const Described,
    alpha: f64,
    beta: f64,
    wait: *const *mut c_void,
    wait_count: usize,
}

/// No version will have arguments as long as this, so such a size was never set.
const MAX_SIZE: usize = 4096;

impl Arguments {
    /// A later header has more fields, which have no effect while they are zero.
    ///
    /// # Safety
    /// `arguments` is null, or points to as many bytes as its first field says.
    unsafe fn read<'a>(arguments: *const Self) -> Result<&'a Self> {
        // SAFETY: the caller vouches for the size, and nothing past it is read.
        unsafe {
            let (size, known) = (*given("args", arguments.cast::<usize>())?, size_of::<Self>());
            if !(known..MAX_SIZE).contains(&size) {
                return Err(invalid!("args.size is {size}, not {known}: start from anygemm_gemm_defaults()"));
            }
            if host(arguments.add(1).cast::<u8>(), size - known)?.iter().any(|&byte| byte != 0) {
                return Err(Error::Unsupported(format!(
                    "args sets a field past the {known} bytes of ABI version {}: install a later libanygemm_c",
                    crate::anygemm_abi_version()
                )));
            }
            Ok(&*arguments)
        }
    }

    /// # Safety
    /// The header's terms.
    unsafe fn queue(&self, device: &Device, with_event: bool) -> Result<()> {
        let (alpha, beta) = (self.alpha as f32, self.beta as f32);
        // SAFETY: the caller vouches for the pointers, and no input overlaps D by the time that views are made.
        unsafe {
            let (a, b, d) = (Operand::read("A", self.a)?, Operand::read("B", self.b)?, Operand::read("D", self.d)?);
            let c = (beta != 0.0 && !self.c.is_null()).then(|| Operand::read("C", self.c)).transpose()?;
            let c = c.filter(|c| *c != d);
            for (name, input) in [("A", Some(a)), ("B", Some(b)), ("C", c)] {
                if input.is_some_and(|input| input.overlaps(&d)) {
                    return Err(invalid!("D overlaps {name}: give D memory of its own"));
                }
            }
            let events = host(self.wait, self.wait_count).map_err(about("wait"))?;

            let gemm = with_type!(a.dtype, A => with_type!(b.dtype, B => {
                Gemm::new(a.view::<A>(device).map_err(about("A"))?, b.view::<B>(device).map_err(about("B"))?)
            }));
            let gemm = match c {
                Some(c) => with_type!(c.dtype, C => gemm.plus(beta, c.view::<C>(device).map_err(about("C"))?)),
                None => gemm.accumulate(beta),
            };
            with_type!(d.dtype, D => {
                let mut d = d.view_mut::<D>(device).map_err(about("D"))?;
                // All that can be refused comes first, so that a refused call leaves no wait behind and D as it was.
                let prepared = gemm.alpha(alpha).prepare_for(&mut d)?;
                if with_event || !events.is_empty() {
                    device.wait_for(events)?;
                }
                prepared.run(d)
            })
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_gemm(device: *const Named, args: *const Arguments, done: *mut *mut Event) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        let queue = || {
            let device = &given("the device", device)?.device;
            Arguments::read(args)?.queue(device, !done.is_null()).map(|()| device)
        };
        if done.is_null() { guard(|| queue().map(drop)) } else { hand_out("event", done, || queue()?.record()) }
    }
}
