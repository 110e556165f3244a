//! cuBLAS's syrk and herk, the peers for a Gram matrix of f32, f64, c32 or c64.

use std::ffi::c_int;

use anygemm::DType;

use super::api::{Raw, functions};
use super::types::{Arithmetic, OP_C, OP_T, Scalar};
use crate::addressing::strides;
use crate::case::Case;
use crate::error::{Error, Result};

/// The lower triangle of a row-major matrix is the upper one to a column-major library.
const FILL_UPPER: c_int = 1;

type RankK = unsafe extern "C" fn(
    handle: Raw,
    triangle: c_int,
    operation: c_int,
    n: c_int,
    k: c_int,
    alpha: *const Scalar,
    a: Raw,
    a_pitch: c_int,
    beta: *const Scalar,
    d: Raw,
    d_pitch: c_int,
) -> c_int;

functions! {
    Functions,
    single = "cublasSsyrk_v2": RankK,
    double = "cublasDsyrk_v2": RankK,
    complex = "cublasCherk_v2": RankK,
    double_complex = "cublasZherk_v2": RankK,
}

pub fn takes(dtype: DType) -> bool {
    matches!(dtype.part(), DType::F32 | DType::F64)
}

/// One Gram matrix in cuBLAS's terms.
pub struct Description {
    dtype: DType,
    /// N, K, and the pitches of A and D.
    sizes: [c_int; 4],
    arithmetic: Arithmetic,
}

impl Description {
    pub fn new(case: &Case) -> Result<Self> {
        let ([n, _, k], [.., a_pitch, along], [.., d_pitch, _]) = (case.sizes(), strides(case.a), strides(case.d));
        if case.batch() > 1 || along != 1 || a_pitch.max(d_pitch) > c_int::MAX as usize {
            return Err(Error::Unsupported("its Gram matrix is that of one row-major A".into()));
        }
        let sizes = [n, k, a_pitch, d_pitch].map(|size| size as c_int);
        Ok(Self { dtype: case.output, sizes, arithmetic: Arithmetic::new(case)? })
    }

    /// Queues the product, and returns the status.
    ///
    /// # Safety
    /// `handle` is cuBLAS's. The addresses are those of the described A and D, and outlive the work.
    pub unsafe fn multiply(&self, functions: &Functions, handle: Raw, [a, d]: [Raw; 2]) -> c_int {
        let (function, operation) = match self.dtype {
            DType::F32 => (functions.single, OP_T),
            DType::F64 => (functions.double, OP_T),
            DType::C32 => (functions.complex, OP_C),
            _ => (functions.double_complex, OP_C),
        };
        let ([n, k, a_pitch, d_pitch], Arithmetic { alpha, beta, .. }) = (self.sizes, &self.arithmetic);
        // SAFETY: the caller vouches for the memory, and the scalars are read before the call returns.
        unsafe { function(handle, FILL_UPPER, operation, n, k, alpha, a, a_pitch, beta, d, d_pitch) }
    }
}
