//! cuBLAS, the peer for complex 8-bit products, which it returns as c32, and for Gram matrices.

use std::ffi::{c_int, c_void};

use super::api::{self, Api, Destroy, Owned, Raw, functions};
use super::rank_k;
use super::types::{Arithmetic, Scalar, Stored};
use crate::case::Case;
use crate::error::{Error, Result};
use crate::workload::Workload;

const GEMM_DEFAULT: c_int = -1;

functions! {
    Functions,
    create = "cublasCreate_v2": unsafe extern "C" fn(*mut Raw) -> c_int,
    destroy = "cublasDestroy_v2": Destroy,
    set_stream = "cublasSetStream_v2": unsafe extern "C" fn(Raw, Raw) -> c_int,
    set_workspace = "cublasSetWorkspace_v2": unsafe extern "C" fn(Raw, *mut c_void, usize) -> c_int,
    gemm = "cublasGemmEx": unsafe extern "C" fn(
        handle: Raw, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
        alpha: *const Scalar, a: Raw, a_type: c_int, a_pitch: c_int, b: Raw, b_type: c_int, b_pitch: c_int,
        beta: *const Scalar, c: Raw, c_type: c_int, c_pitch: c_int,
        compute: c_int, algorithm: c_int,
    ) -> c_int,
    batched = "cublasGemmStridedBatchedEx": unsafe extern "C" fn(
        handle: Raw, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
        alpha: *const Scalar,
        a: Raw, a_type: c_int, a_pitch: c_int, a_stride: i64, b: Raw, b_type: c_int, b_pitch: c_int, b_stride: i64,
        beta: *const Scalar, c: Raw, c_type: c_int, c_pitch: c_int, c_stride: i64,
        batch: c_int, compute: c_int, algorithm: c_int,
    ) -> c_int,
}

pub struct Cublas {
    handle: Owned,
    functions: Functions,
    rank_k: rank_k::Functions,
}

/// One problem in cuBLAS's terms.
pub struct Description {
    /// The sizes M, N and K of the transposed product, and the batch size.
    sizes: [c_int; 4],
    stored: [Stored; 3],
    arithmetic: Arithmetic,
}

impl Description {
    pub fn new(workload: &Workload, case: &Case) -> Result<Self> {
        let ([m, n, k], stored) = (case.sizes(), Stored::all(workload, case)?);
        if case.beta != 0.0 || stored.iter().any(|one| one.strides()[0] > c_int::MAX.into()) {
            return Err(Error::Unsupported("it takes no C apart from D, and no pitch beyond 2³¹".into()));
        }
        Ok(Self {
            sizes: [n, m, k, case.batch()].map(|size| size as c_int),
            stored,
            arithmetic: Arithmetic::new(case)?,
        })
    }
}

impl Cublas {
    /// Loads cuBLAS. It has the same status codes as cuBLASLt, so `api` formats its errors.
    ///
    /// # Safety
    /// `stream` must be of the current context, and it and the `bytes` at `workspace` must outlive the result.
    pub unsafe fn load(api: &Api, stream: Raw, workspace: Raw, bytes: usize) -> Result<Self> {
        let functions = api::open("cublas", Functions::find)?;
        // SAFETY: the first two functions are a pair, and the caller vouches for the rest. Setting the stream resets
        // the workspace, so it comes first.
        unsafe {
            let handle = api.own(|raw| (functions.create)(raw), functions.destroy)?;
            api.check("take the stream", (functions.set_stream)(handle.raw, stream))?;
            api.check("take a workspace", (functions.set_workspace)(handle.raw, workspace, bytes))?;
            Ok(Self { handle, functions, rank_k: api::open("cublas", rank_k::Functions::find)? })
        }
    }

    /// Queues a Gram matrix, and returns the status.
    ///
    /// # Safety
    /// The addresses must be those of the A and D that `problem` describes, and outlive the work.
    pub unsafe fn gram(&self, problem: &rank_k::Description, addresses: [Raw; 2]) -> c_int {
        // SAFETY: the handle is alive, and the caller vouches for the rest.
        unsafe { problem.multiply(&self.rank_k, self.handle.raw, addresses) }
    }

    /// Queues the product, and returns the status.
    ///
    /// # Safety
    /// The addresses must be those of the B, A and D that `problem` describes, and outlive the work.
    pub unsafe fn multiply(&self, problem: &Description, [b, a, d]: [Raw; 3]) -> c_int {
        let Description { sizes: [m, n, k, batch], stored: [first, second, output], ref arithmetic } = *problem;
        let (handle, alpha, beta) = (self.handle.raw, &raw const arithmetic.alpha, &raw const arithmetic.beta);
        let [(b_pitch, b_stride), (a_pitch, a_stride), (d_pitch, d_stride)] =
            problem.stored.map(Stored::strides).map(|[pitch, stride]| (pitch as c_int, stride));
        #[rustfmt::skip]
        // SAFETY: the caller vouches for the memory, and the scalars are read before the call returns.
        let status = unsafe {
            match batch {
                1 => (self.functions.gemm)(
                    handle, first.operation, second.operation, m, n, k,
                    alpha, b, first.dtype, b_pitch, a, second.dtype, a_pitch,
                    beta, d, output.dtype, d_pitch,
                    arithmetic.compute, GEMM_DEFAULT,
                ),
                _ => (self.functions.batched)(
                    handle, first.operation, second.operation, m, n, k,
                    alpha, b, first.dtype, b_pitch, b_stride, a, second.dtype, a_pitch, a_stride,
                    beta, d, output.dtype, d_pitch, d_stride,
                    batch, arithmetic.compute, GEMM_DEFAULT,
                ),
            }
        };
        status
    }
}
