//! The part of cuBLASLt's C interface that the benchmark calls, found at run time so that nothing links to it.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

use super::types::Scalar;
use crate::error::{Error, Result};

pub const STATUS_NOT_SUPPORTED: c_int = 15;
/// The transpose attributes, each an `int32_t` that holds a `cublasOperation_t`.
pub const DESC_TRANSPOSE: [c_int; 2] = [3, 4];
/// The epilogue attribute, a `uint32_t`.
pub const DESC_EPILOGUE: c_int = 7;
pub const EPILOGUE_GELU_BIAS: u32 = 36;
/// A pointer to one element of D's type for each row of the column-major D, shared by the batch.
pub const DESC_BIAS: c_int = 8;
/// The batch count attribute, an `int32_t`.
pub const LAYOUT_BATCH_COUNT: c_int = 5;
/// The batch stride attribute, an `int64_t` in elements.
pub const LAYOUT_BATCH_STRIDE: c_int = 6;
/// The workspace limit attribute, a `uint64_t`.
pub const PREFERENCE_MAX_WORKSPACE: c_int = 1;
/// The alignment attributes of A, B, C and D, each a `uint32_t` in bytes.
pub const PREFERENCE_ALIGNMENT: [c_int; 4] = [5, 6, 7, 8];

/// A handle or a descriptor.
pub type Raw = *mut c_void;
pub type Destroy = unsafe extern "C" fn(Raw) -> c_int;
pub type SetAttribute = unsafe extern "C" fn(Raw, c_int, *const c_void, usize) -> c_int;

/// `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Heuristic {
    pub algorithm: [u64; 8],
    workspace: usize,
    pub status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

macro_rules! functions {
    ($name:ident, $($field:ident = $symbol:literal: $type:ty,)*) => {
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub(super) fn find(library: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is that of the library's header, and the library is never unloaded.
                unsafe { Ok(Self { $($field: *library.get($symbol)?,)* }) }
            }
        }
    };
}
pub(super) use functions;

functions! {
    Api,
    version = "cublasLtGetVersion": unsafe extern "C" fn() -> usize,
    status_text = "cublasLtGetStatusString": unsafe extern "C" fn(c_int) -> *const c_char,
    create = "cublasLtCreate": unsafe extern "C" fn(*mut Raw) -> c_int,
    destroy = "cublasLtDestroy": Destroy,
    create_operation = "cublasLtMatmulDescCreate": unsafe extern "C" fn(*mut Raw, c_int, c_int) -> c_int,
    set_operation = "cublasLtMatmulDescSetAttribute": SetAttribute,
    destroy_operation = "cublasLtMatmulDescDestroy": Destroy,
    create_layout = "cublasLtMatrixLayoutCreate": unsafe extern "C" fn(*mut Raw, c_int, u64, u64, i64) -> c_int,
    set_layout = "cublasLtMatrixLayoutSetAttribute": SetAttribute,
    destroy_layout = "cublasLtMatrixLayoutDestroy": Destroy,
    create_preference = "cublasLtMatmulPreferenceCreate": unsafe extern "C" fn(*mut Raw) -> c_int,
    set_preference = "cublasLtMatmulPreferenceSetAttribute": SetAttribute,
    destroy_preference = "cublasLtMatmulPreferenceDestroy": Destroy,
    heuristics = "cublasLtMatmulAlgoGetHeuristic": unsafe extern "C" fn(
        handle: Raw, operation: Raw,
        a_layout: Raw, b_layout: Raw, c_layout: Raw, d_layout: Raw,
        preference: Raw, wanted: c_int, results: *mut Heuristic, found: *mut c_int,
    ) -> c_int,
    matmul = "cublasLtMatmul": unsafe extern "C" fn(
        handle: Raw, operation: Raw,
        alpha: *const Scalar, a: Raw, a_layout: Raw, b: Raw, b_layout: Raw,
        beta: *const Scalar, c: Raw, c_layout: Raw, d: Raw, d_layout: Raw,
        algorithm: *const [u64; 8], workspace: Raw, workspace_bytes: usize, stream: Raw,
    ) -> c_int,
}

/// Loads `cublas` or `cublasLt`, and lets `find` look up its functions.
pub fn open<T>(stem: &str, find: fn(&'static Library) -> Result<T, libloading::Error>) -> Result<T> {
    let names: Vec<_> = match cfg!(windows) {
        true => [13, 12].map(|version| format!("{stem}64_{version}.dll")).into(),
        false => ["", "/usr/local/cuda/lib64/"]
            .into_iter()
            .flat_map(|folder| [".13", ".12", ""].map(|version| format!("{folder}lib{stem}.so{version}")))
            .collect(),
    };
    // SAFETY: these names are NVIDIA's library, whose initialisers have no preconditions.
    let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok()).ok_or_else(|| {
        Error::Failed(format!(
            "cannot load any of {}: add its folder to the library path, or leave out --against",
            names.join(", ")
        ))
    })?;
    // The library registers handlers that run when the process exits, so it stays loaded.
    find(Box::leak(Box::new(library)))
        .map_err(|error| Error::Failed(format!("this {stem} lacks a function ({error}): use version 12 or later")))
}

impl Api {
    pub fn load() -> Result<Self> {
        open("cublasLt", Self::find)
    }

    pub fn check(&self, doing: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any value.
        let text = unsafe { CStr::from_ptr((self.status_text)(status)) }.to_string_lossy();
        let message = format!("NVIDIA's library cannot {doing}: {text}");
        Err(if status == STATUS_NOT_SUPPORTED { Error::Unsupported(message.into()) } else { Error::Failed(message) })
    }

    /// Takes ownership of what `create` makes.
    ///
    /// # Safety
    /// `create` must store an object that `destroy` frees, or return a status other than 0.
    pub unsafe fn own(&self, create: impl FnOnce(*mut Raw) -> c_int, destroy: Destroy) -> Result<Owned> {
        let mut raw = std::ptr::null_mut();
        self.check("create an object", create(&raw mut raw))?;
        Ok(Owned { raw, destroy })
    }

    /// # Safety
    /// `set` must be the function for this kind of object, and `T` the type of the attribute.
    pub unsafe fn set<T>(&self, set: SetAttribute, object: &Owned, attribute: c_int, value: T) -> Result<()> {
        // SAFETY: the value outlives the call, which copies it; the caller vouches for the rest.
        self.check("set an attribute", unsafe { set(object.raw, attribute, (&raw const value).cast(), size_of::<T>()) })
    }
}

/// A handle or a descriptor that is destroyed when it is dropped.
pub struct Owned {
    pub raw: Raw,
    destroy: Destroy,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `Api::own` paired the object with its destructor, which runs once.
        unsafe { (self.destroy)(self.raw) };
    }
}
