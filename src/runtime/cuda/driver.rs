//! Finds NVIDIA's driver, and declares the calls that cudarc's bindings have only for some CUDA versions.
//! cudarc panics on a missing library or symbol, so nothing calls it before [`driver`] has succeeded.
//!
//! cudarc opens the driver by itself, and tries `libcuda.so` first. That may be another file than [`LIBRARY`].

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{CUevent, CUfunction, CUgraph, CUmodule, CUresult, CUstream};
use kernels::problem::{Error, Ptx, Result};
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// The last version before the targets whose launches need the calls of [`Cuda12`].
const LAST_CUDA_11_PTX: Ptx = Ptx(7, 8);

/// `CUlaunchAttribute` with a value of integers.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    id: c_uint,
    padding: [u8; 4],
    value: [c_int; 16],
}

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION` set to 1: programmatic dependent launch.
    pub const OVERLAP: Self = {
        let mut value = [0; 16];
        value[0] = 1;
        Self { id: 6, padding: [0; 4], value }
    };

    /// `CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION`, for a row of `blocks`.
    pub fn cluster(blocks: u32) -> Self {
        let mut value = [0; 16];
        value[..3].copy_from_slice(&[blocks as c_int, 1, 1]);
        Self { id: 4, padding: [0; 4], value }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

type CaptureInfo =
    unsafe extern "C" fn(CUstream, *mut c_uint, *mut u64, *mut CUgraph, *mut c_void, *mut usize) -> CUresult;
type LaunchKernel =
    unsafe extern "C" fn(*const LaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void) -> CUresult;
/// `cuTensorMapEncodeTiled`. It takes the map, element type, rank, address, sizes, strides, box and element strides,
/// and the interleave, swizzle, L2 promotion and fill modes.
#[rustfmt::skip]
type EncodeTiled = unsafe extern "C" fn(
    *mut c_void, c_uint, u32, u64, *const u64, *const u64, *const u32, *const u32, c_uint, c_uint, c_uint, c_uint,
) -> CUresult;

/// `cuLibraryLoadData`. It takes the library and its text, then two lists of options as names, values and a count.
type LoadLibrary = unsafe extern "C" fn(
    *mut *mut c_void,
    *const c_char,
    *mut c_void,
    *mut c_void,
    c_uint,
    *mut c_void,
    *mut c_void,
    c_uint,
) -> CUresult;

/// The driver functions that CUDA 12 added.
#[derive(Clone, Copy)]
pub struct Cuda12 {
    pub launch: LaunchKernel,
    pub active_clusters: unsafe extern "C" fn(*mut c_int, CUfunction, *const LaunchConfig) -> CUresult,
    pub encode_tiled: EncodeTiled,
    pub load_library: LoadLibrary,
    pub library_module: unsafe extern "C" fn(*mut CUmodule, *mut c_void) -> CUresult,
    pub unload_library: unsafe extern "C" fn(*mut c_void) -> CUresult,
}

pub struct Driver {
    pub capture_info: CaptureInfo,
    /// The milliseconds between two events.
    pub elapsed_time: unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult,
    pub cuda12: Option<Cuda12>,
    /// The newest PTX version that the driver can load and launch.
    pub ptx: Ptx,
    /// The version of CUDA that it supports, and where the system tells, its file, whose name has its own version.
    pub identity: String,
    /// Keeps the functions loaded.
    _library: Library,
}

/// The initialised driver, or why there is none.
pub fn driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
}

fn load() -> Result<Driver> {
    let missing = |problem: String| {
        Error::no_driver(format!("{problem}: install NVIDIA's driver 495 or later, or choose another device"))
    };
    // SAFETY: this is NVIDIA's driver, whose initialisers are safe to run, and each symbol has the type in cuda.h.
    unsafe {
        let library =
            Library::new(LIBRARY).map_err(|_| missing(format!("the NVIDIA driver ({LIBRARY}) is not installed")))?;
        let ask = |name: &str| {
            let (query, mut answer) = (library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name), 0);
            (query.map(|query| query(&mut answer)).ok(), answer)
        };
        let (status, version) = ask("cuDriverGetVersion");
        if status == Some(CUresult::CUDA_ERROR_STUB_LIBRARY as c_int) {
            return Err(stub(|_| true));
        }
        let too_old = || missing(format!("{LIBRARY} supports CUDA {}.{} only", version / 1000, version % 1000 / 10));
        let ptx = Ptx::of_cuda(version as u32).ok_or_else(too_old)?;
        let capture_info = *library.get("cuStreamGetCaptureInfo_v2").map_err(|_| too_old())?;
        let elapsed_time = *library.get("cuEventElapsedTime").map_err(|_| too_old())?;
        let drivers = loaded_files();
        cudarc::driver::result::init().map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_STUB_LIBRARY => stub(|file| !drivers.contains(file)),
            _ => missing(format!("the NVIDIA driver finds no usable GPU ({})", name(error))),
        })?;
        // cudarc must use the same driver library: the handles of one mean nothing to another.
        if ask("cuDeviceGetCount").0 == Some(CUresult::CUDA_ERROR_NOT_INITIALIZED as c_int) {
            return Err(Error::no_driver(format!(
                "libcuda.so and {LIBRARY} are two different NVIDIA drivers{}: take the folder of the one that does not \
                 match nvidia-smi out of LD_LIBRARY_PATH",
                listed(loaded_files())
            )));
        }
        let newer = || {
            Some(Cuda12 {
                launch: *library.get("cuLaunchKernelEx").ok()?,
                active_clusters: *library.get("cuOccupancyMaxActiveClusters").ok()?,
                encode_tiled: *library.get("cuTensorMapEncodeTiled").ok()?,
                load_library: *library.get("cuLibraryLoadData").ok()?,
                library_module: *library.get("cuLibraryGetModule").ok()?,
                unload_library: *library.get("cuLibraryUnload").ok()?,
            })
        };
        let cuda12 = newer();
        let ptx = if cuda12.is_some() { ptx } else { ptx.min(LAST_CUDA_11_PTX) };
        Ok(Driver {
            capture_info,
            elapsed_time,
            cuda12,
            ptx,
            identity: format!("CUDA {version}{}", listed(drivers)),
            _library: library,
        })
    }
}

/// The paths of the driver libraries in this process, where the system tells.
fn loaded_files() -> BTreeSet<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.filter(|path| path.contains("/libcuda.so")).map(String::from).collect()
}

/// Formats a list in parentheses after a space, or as nothing if it is empty.
fn listed(files: impl IntoIterator<Item = String>) -> String {
    let files: Vec<_> = files.into_iter().collect();
    if files.is_empty() { String::new() } else { format!(" ({})", files.join(", ")) }
}

/// The error for the toolkit's link-only stub of the driver. `is_stub` picks it among the loaded files.
fn stub(is_stub: impl Fn(&String) -> bool) -> Error {
    Error::no_driver(format!(
        "the CUDA toolkit's stub library{} is found in place of NVIDIA's driver: take its folder out of LD_LIBRARY_PATH \
         and /etc/ld.so.conf.d",
        listed(loaded_files().into_iter().filter(is_stub))
    ))
}

/// The error's name in cuda.h.
pub fn name(error: DriverError) -> String {
    format!("{:?}", error.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_declarations_have_the_sizes_in_cuda_h() {
        assert_eq!([size_of::<LaunchAttribute>(), std::mem::offset_of!(LaunchAttribute, value)], [72, 8]);
        assert_eq!([size_of::<LaunchConfig>(), std::mem::offset_of!(LaunchConfig, stream)], [56, 32]);
    }
}
