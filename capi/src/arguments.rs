//! `anygemm_gemm_args`: reads the arguments of any version of the header, and the numbers and flags among them.

use std::ffi::{c_char, c_void};

use anygemm::{Complex, Error, Precision, Result, Scalar, Triangle};

use crate::epilogue::{Further, Value};
use crate::matrix::Described;
use crate::pointers::{given, host};
use crate::status::invalid;

pub const CONJUGATE_A: u32 = 1;
pub const CONJUGATE_B: u32 = 2;
pub const BATCH_INVARIANT: u32 = 4;
pub const GROUP_ENDS: u32 = 8;
pub const GROUPS_ALONG_K: u32 = 16;
pub const PADDING: u32 = 32;
pub const UNIQUE_INDICES: u32 = 64;
const TRIANGLES: [(u32, Triangle); 3] = [(128, Triangle::Lower), (256, Triangle::Upper), (512, Triangle::Mirrored)];
const KNOWN_FLAGS: u32 = 2 * TRIANGLES[2].0 - 1;

/// The size of the first version's arguments.
const LEAST_SIZE: usize = std::mem::offset_of!(Arguments, a_rows);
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
    pub a_rows: *const Described,
    pub a_batch: *const Described,
    pub b_columns: *const Described,
    pub b_batch: *const Described,
    pub d_rows: *const Described,
    pub d_batch: *const Described,
    pub groups: *const Described,
    pub cuda_stream: *mut c_void,
}

impl Arguments {
    /// Reads the arguments. The fields that an earlier header lacks are zero, and a later header's extra fields and flags
    /// have no effect while they are zero.
    ///
    /// # Safety
    /// `arguments` is null, or points to as many bytes as its first field says.
    pub unsafe fn read(arguments: *const Self) -> Result<Self> {
        // SAFETY: the caller vouches for the size, and nothing past it is read. Each field may be zero.
        let whole = unsafe {
            let (size, known) = (*given("args", arguments.cast::<usize>())?, size_of::<Self>());
            if !(LEAST_SIZE..MAX_SIZE).contains(&size) || !size.is_multiple_of(align_of::<Self>()) {
                return Err(invalid!("args.size is {size}, not {known}: start from anygemm_gemm_defaults()"));
            }
            if host(arguments.wrapping_add(1).cast::<u8>(), size.saturating_sub(known))?.iter().any(|&byte| byte != 0) {
                return Err(too_new(format!("a field past byte {known}")));
            }
            let mut whole: Self = std::mem::zeroed();
            arguments.cast::<u8>().copy_to_nonoverlapping((&raw mut whole).cast(), size.min(known));
            whole
        };
        match whole.flags & !KNOWN_FLAGS {
            0 => Ok(whole),
            unknown => Err(too_new(format!("the flags {unknown:#x}"))),
        }
    }

    /// The triangles that the flags ask for. The library refuses more than one.
    pub fn triangles(&self) -> impl Iterator<Item = Triangle> {
        TRIANGLES.into_iter().filter_map(|(flag, triangle)| (self.flags & flag != 0).then_some(triangle))
    }

    pub fn precision(&self) -> Result<Precision> {
        match self.precision {
            0 => Ok(Precision::Full),
            1 => Ok(Precision::Tf32),
            2 => Ok(Precision::Tf32x3),
            3 => Ok(Precision::Native),
            other => Err(invalid!("there is no precision {other}: use ANYGEMM_FULL_PRECISION to ANYGEMM_NATIVE")),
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
