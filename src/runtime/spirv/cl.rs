//! OpenCL's devices and its compiler. Level Zero, which compiles no OpenCL C, needs them as much as OpenCL does.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::OnceLock;

use bytemuck::Pod;
use kernels::problem::{Error, Result};
use opencl3::context::context::{create_context, release_context};
use opencl3::error_codes::{self, ClError};
use opencl3::program::{self, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_DEVICES};

use super::properties::{INTEL, Properties};
use super::queue::Handle;
use crate::runtime::INTEL_PACKAGES;
use crate::runtime::id::DeviceId;

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device as ClDevice, get_device_data};

/// The queries of cl_intel_required_subgroup_size and cl_intel_device_attribute_query.
const SUB_GROUP_SIZES: u32 = 0x4108;
const IP_VERSION: u32 = 0x4250;
const PCI_DEVICE: u32 = 0x4251;
const ENGINES_PER_CORE: u32 = 0x4254;
/// The bits of an atomic or fence capability for acquire-release order and for device scope.
const ACQUIRE_RELEASE_ON_DEVICE: u64 = (1 << 1) | (1 << 5);

/// Turns a driver failure into an error.
pub fn failed<E: Into<ClError>>(id: DeviceId, action: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |error| {
        let error: ClError = error.into();
        let worded = match error.0 {
            error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | error_codes::CL_OUT_OF_HOST_MEMORY => {
                Error::out_of_memory(format!(
                    "{id} has too little memory to {action} ({error}): drop other matrices, or multiply in smaller blocks"
                ))
            }
            _ => Error::driver(format!("{id} failed to {action}: {error}")),
        };
        worded.with_code(error.0).with_source(error)
    }
}

/// Every platform's devices, GPUs first. Loaders are not safe to initialise from two threads, so this runs once.
pub fn devices() -> Result<&'static [ClDevice]> {
    static DEVICES: OnceLock<Result<Vec<ClDevice>>> = OnceLock::new();
    let list = || {
        let platforms = match opencl3::platform::get_platforms() {
            Err(ClError(error_codes::DLOPEN_RUNTIME_LOAD_FAILED)) => {
                return Err(Error::no_driver(format!(
                    "the OpenCL loader (libOpenCL.so.1, or OpenCL.dll) is not installed: install ocl-icd-libopencl1 \
                     and your GPU's OpenCL driver, such as intel-opencl-icd {INTEL_PACKAGES}"
                )));
            }
            platforms => platforms.unwrap_or_default(),
        };
        let ids = platforms.iter().flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
        let mut devices: Vec<_> = ids.map(ClDevice::new).collect();
        devices.sort_by_key(|device| !is_gpu(device));
        Ok(devices)
    };
    DEVICES.get_or_init(list).as_deref().map_err(Error::clone)
}

fn is_gpu(device: &ClDevice) -> bool {
    device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0)
}

/// The answer to one of Intel's queries; empty where it is unknown.
fn intel<T: Pod>(device: &ClDevice, query: u32) -> Vec<T> {
    let bytes = get_device_data(device.id(), query).unwrap_or_default();
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

/// The PCI device number of an Intel GPU.
pub fn pci_device(device: &ClDevice) -> Option<u32> {
    intel(device, PCI_DEVICE).pop().filter(|_| is_gpu(device) && device.vendor_id().is_ok_and(|id| id == INTEL))
}

pub fn properties(device: &ClDevice) -> opencl3::Result<Properties> {
    let extensions = device.extensions()?;
    let has = |name| extensions.split_whitespace().any(|extension| extension == name);
    let attribute = |query| has("cl_intel_device_attribute_query").then(|| intel::<u32>(device, query).pop()).flatten();
    // Devices before OpenCL 3.0 refuse these two queries.
    let scoped = |capabilities: opencl3::Result<u64>| {
        capabilities.is_ok_and(|bits| bits & ACQUIRE_RELEASE_ON_DEVICE == ACQUIRE_RELEASE_ON_DEVICE)
    };
    let sub_group_sizes = has("cl_intel_required_subgroup_size").then(|| intel::<usize>(device, SUB_GROUP_SIZES));
    let (name, vendor, ip_version) = (device.name()?.trim().to_owned(), device.vendor_id()?, attribute(IP_VERSION));
    let driver = [device.version()?, device.driver_version()?];
    Ok(Properties {
        identity: format!("{driver:?} {name} {vendor:x} {:x?} {ip_version:x?} {extensions}", attribute(PCI_DEVICE)),
        name,
        is_gpu: is_gpu(device),
        vendor,
        memory: device.global_mem_size()?,
        engines: device.max_compute_units()?,
        engines_per_core: attribute(ENGINES_PER_CORE),
        megahertz: device.max_clock_frequency()?,
        threads_per_block: device.max_work_group_size()?.try_into().unwrap_or(u32::MAX),
        shared_per_block: device.local_mem_size()?,
        device_atomics: scoped(device.atomic_memory_capabilities()) && scoped(device.atomic_fence_capabilities()),
        sub_group_sizes: sub_group_sizes.into_iter().flatten().map(|size| size as u32).collect(),
        matrix_instructions: has("cl_intel_subgroup_matrix_multiply_accumulate"),
        block_io: has("cl_intel_subgroup_2d_block_io"),
        tf32: has("cl_intel_subgroup_matrix_multiply_accumulate_tf32"),
        f64: has("cl_khr_fp64"),
        ip_version,
    })
}

/// One reference to an OpenCL object.
pub struct Counted {
    handle: Handle,
    release: unsafe fn(*mut c_void) -> Result<(), i32>,
}

impl Counted {
    /// # Safety
    /// The caller gives up one reference to `handle`, which is of the kind that `release` takes.
    pub unsafe fn new(handle: *mut c_void, release: unsafe fn(*mut c_void) -> Result<(), i32>) -> Self {
        Self { handle: Handle(handle), release }
    }

    pub fn get(&self) -> *mut c_void {
        self.handle.0
    }

    /// Gives up ownership of the reference without releasing it.
    pub fn into_handle(self) -> Handle {
        std::mem::ManuallyDrop::new(self).handle
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        // SAFETY: this is our reference, and OpenCL keeps the object for as long as queued work uses it.
        _ = unsafe { (self.release)(self.get()) };
    }
}

/// A context, and the one of its devices that we use. Errors name the device as `id`.
pub struct Context {
    pub id: DeviceId,
    pub context: Counted,
    pub device: ClDevice,
}

impl Context {
    pub fn new(id: DeviceId, device: ClDevice) -> Result<Self> {
        let context =
            create_context(&[device.id()], ptr::null(), None, ptr::null_mut()).map_err(failed(id, "start"))?;
        // SAFETY: a new context has one reference.
        Ok(Self { id, context: unsafe { Counted::new(context, release_context) }, device })
    }

    pub fn compile(&self, text: &str, options: &str) -> Result<Counted> {
        self.build(program::create_program_with_source(self.context.get(), &[text]), options)
    }

    pub fn load(&self, binary: &[u8], options: &str) -> Result<Counted> {
        // SAFETY: the device is one of the context's.
        self.build(
            unsafe { program::create_program_with_binary(self.context.get(), &[self.device.id()], &[binary]) },
            options,
        )
    }

    fn build(&self, created: Result<*mut c_void, i32>, options: &str) -> Result<Counted> {
        let (id, device) = (self.id, self.device.id());
        // SAFETY: a new program has one reference.
        let built = unsafe { Counted::new(created.map_err(failed(id, "read a kernel"))?, program::release_program) };
        let options = CString::new(options).expect("options are words");
        match program::build_program(built.get(), &[device], &options, None, ptr::null_mut()) {
            Ok(()) => Ok(built),
            Err(code) => {
                let log = program::get_program_build_info(built.get(), device, CL_PROGRAM_BUILD_LOG);
                let log = log.map(String::from).unwrap_or_default();
                Err(Error::driver(format!("{id} failed to compile a kernel ({}): {}", ClError(code), log.trim()))
                    .with_code(code))
            }
        }
    }

    /// This device's binary of a program, which has one, perhaps empty, for each device of its context.
    pub fn binary(&self, built: Handle) -> Result<Vec<u8>> {
        let get = |query| program::get_program_info(built.0, query).map_err(failed(self.id, "hand over a binary"));
        let (devices, binaries) =
            (get(CL_PROGRAM_DEVICES)?.to_vec_intptr(), get(CL_PROGRAM_BINARIES)?.to_vec_vec_uchar());
        let ours = devices.into_iter().zip(binaries).find(|(device, _)| *device as usize == self.device.id().addr());
        let binary = ours.map(|(_, binary)| binary).filter(|binary| !binary.is_empty());
        binary.ok_or_else(|| Error::driver(format!("the OpenCL driver gives no binary for {}", self.id)))
    }
}
