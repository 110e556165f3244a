//! `anygemm_gemm_args`: reads the arguments of any version of the header, and the numbers and flags among them.

use std::ffi::{c_char, c_void};

use anygemm::{Complex, Error, Precision, Result, Scalar};

use crate::epilogue::{Further, Value};
use crate::matrix::Described;
use crate::pointers::{given, host};
use crate::status::invalid;

pub const CONJUGATE_A: u32 = 1;
pub const CONJUGATE_B: u32 = 2;
pub const BATCH_INVARIANT: u32 = 4;

/// No version's arguments will be this long, so such a size means that the field was never set.
const MAX_SIZE: usize = 4096;

#[repr(C)]
pub struct Arguments {
    size: usize,
    pub a: *const Described,
    pub b: *const Described,
    pub c: *const Described,
    pub d: *const Described,
    pub alpha: f64,
    pub beta: f64,
    pub alpha_imag: f64,
    pub beta_imag: f64,
    pub flags: u32,
    precision: i32,
    pub wait: *const *mut c_void,
    pub wait_count: usize,
    pub epilogue: *const c_char,
    pub values: *const Value,
    pub value_count: usize,
    pub outputs: *const Further,
    pub output_count: usize,
}

impl Arguments {
    /// Reads the arguments. A later header's extra fields and flags have no effect while they are zero.
    ///
    /// # Safety
    /// `arguments` is null, or points to as many bytes as its first field says.
    pub unsafe fn read<'a>(arguments: *const Self) -> Result<&'a Self> {
        // SAFETY: the caller vouches for the size, and nothing past it is read.
        unsafe {
            let (size, known) = (*given("args", arguments.cast::<usize>())?, size_of::<Self>());
            if !(known..MAX_SIZE).contains(&size) {
                return Err(invalid!("args.size is {size}, not {known}: start from anygemm_gemm_defaults()"));
            }
            if host(arguments.add(1).cast::<u8>(), size - known)?.iter().any(|&byte| byte != 0) {
                return Err(too_new(format!("a field past byte {known}")));
            }
            match (*arguments).flags & !(CONJUGATE_A | CONJUGATE_B | BATCH_INVARIANT) {
                0 => Ok(&*arguments),
                unknown => Err(too_new(format!("the flags {unknown:#x}"))),
            }
        }
    }

    pub fn precision(&self) -> Result<Precision> {
        match self.precision {
            0 => Ok(Precision::Full),
            1 => Ok(Precision::Tf32),
            2 => Ok(Precision::Tf32x3),
            other => Err(invalid!("there is no precision {other}: use ANYGEMM_FULL_PRECISION, _TF32 or _TF32X3")),
        }
    }
}

fn too_new(what: String) -> Error {
    let version = crate::anygemm_abi_version();
    Error::unsupported(format!("args sets {what}, which ABI version {version} lacks: install a later libanygemm_c"))
}

/// Converts alpha or beta. A number is real, and so fits a real output, unless it has an imaginary part.
pub fn scalar(real: f64, imag: f64) -> Scalar {
    if imag == 0.0 { real.into() } else { Complex::new(real, imag).into() }
}
