//! Has the driver compile PTX. The driver's own disk cache lets a later process reload it in milliseconds.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use cudarc::driver::{DriverError, result};
use kernels::generate::Program;
use kernels::problem::{Error, Result};
use kernels::tile::Kernel;

use super::clusters::resident_blocks;
use super::queue::{Handle, Queue, Resource, outside_capture};
use super::{Session, driver};

use tracing::debug;

/// The most bytes kept of the PTX assembler's error log.
const LOG_BYTES: usize = 4096;

pub struct Compiled {
    pub(super) session: Arc<Session>,
    pub resource: Arc<Resource>,
    pub kernels: Vec<(Kernel, CUfunction)>,
    /// How many blocks run at once, if the kernel uses clusters.
    pub resident: Option<usize>,
}

// SAFETY: the driver's handles may be used from any thread, and the functions live as long as `resource`.
unsafe impl Send for Compiled {}
// SAFETY: as above.
unsafe impl Sync for Compiled {}

impl Compiled {
    pub(super) fn load(session: &Arc<Session>, program: Program) -> Result<Self> {
        let (queue, cluster) = (&session.queue, program.cluster);
        queue.bind()?;
        outside_capture(|| {
            let (text, start) = (CString::new(program.text).expect("PTX has no NUL"), Instant::now());
            let (resource, module) = compile(queue, &text)?;
            let entry = |kernel: Kernel| {
                // SAFETY: `resource` keeps the module loaded.
                unsafe { function(module, &kernel.pass.name(), kernel.shared_bytes) }.map(|function| (kernel, function))
            };
            let kernels: Vec<_> = program
                .kernels
                .into_iter()
                .map(entry)
                .collect::<Result<_, _>>()
                .map_err(queue.failed("load a kernel"))?;
            let clustered = kernels.iter().filter(|(kernel, _)| cluster > 1 && kernel.pass.is_gemm());
            let resident = clustered.filter_map(|(kernel, function)| {
                resident_blocks(queue, *function, [kernel.threads, kernel.shared_bytes], cluster)
            });
            let resident = resident.min().map(|blocks| blocks as usize);
            debug!(device = %queue.id(), bytes = text.count_bytes(), took = ?start.elapsed(), "compiled");
            Ok(Self { session: session.clone(), resource, kernels, resident })
        })
    }
}

/// Looks up a module's kernel, and allows it to be launched with that much shared memory.
///
/// # Safety
/// The module is loaded.
pub unsafe fn function(module: CUmodule, name: &str, shared_bytes: u32) -> Result<CUfunction, DriverError> {
    let shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: the caller vouches for the module.
    unsafe {
        let function = result::module::get_function(module, CString::new(name).expect("a name has no NUL"))?;
        sys::cuFuncSetAttribute(function, shared, shared_bytes as i32).result().map(|()| function)
    }
}

pub fn compile(queue: &Queue, text: &CStr) -> Result<(Arc<Resource>, CUmodule)> {
    as_library(queue, text).map_or_else(|| as_module(queue, text), Ok)
}

/// Loads PTX as a `CUlibrary`. The driver compiles libraries in parallel, but modules one at a time.
fn as_library(queue: &Queue, text: &CStr) -> Option<(Arc<Resource>, CUmodule)> {
    let (driver, none) = (queue.driver.cuda12?, ptr::null_mut());
    let (mut library, mut module) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the driver copies the text, and there are no options.
    unsafe { (driver.load_library)(&mut library, text.as_ptr(), none, none, 0, none, none, 0) }.result().ok()?;
    let resource = queue.own(Handle::Library(library, driver));
    // SAFETY: the library is loaded and the context is current.
    unsafe { (driver.library_module)(&mut module, library) }.result().ok().map(|()| (resource, module))
}

/// Loads PTX as a `CUmodule`: the only way before CUDA 12, and the one that gives an error log.
fn as_module(queue: &Queue, text: &CStr) -> Result<(Arc<Resource>, CUmodule)> {
    let (mut module, mut log) = (ptr::null_mut(), vec![0_u8; LOG_BYTES]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
    // SAFETY: the text ends in NUL, and each option has a value of its type.
    let loaded = unsafe {
        sys::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    loaded.result().map(|()| (queue.own(Handle::Module(module)), module)).map_err(|error| {
        match CStr::from_bytes_until_nul(&log).map(CStr::to_string_lossy) {
            Ok(log) if !log.is_empty() => Error::driver(format!(
                "{} failed to compile a kernel: {}: {}",
                queue.id(),
                driver::name(error),
                log.trim()
            )),
            _ => queue.failed("compile a kernel")(error),
        }
    })
}
