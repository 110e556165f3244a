//! Finds OpenCL devices, and reads what the planner needs to know of one.

use std::sync::{Arc, OnceLock};

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device as ClDevice};
use opencl3::error_codes::{ClError, DLOPEN_RUNTIME_LOAD_FAILED};

use super::{OpenCl, PROGRAMS, Queue, failed};
use crate::cache::Cache;
use crate::kernels::BLOCK_ALIGNMENT;
use crate::planner::Chip;
use crate::runtime::Description;
use crate::{Device, DeviceId, Error, Result, Target};

const INTEL: u32 = 0x8086;
/// The bits of an atomic or fence capability for acquire-release order and for device scope.
const ACQUIRE_RELEASE_ON_DEVICE: u64 = (1 << 1) | (1 << 5);

/// Every platform's devices, GPUs first. Loaders are not safe to initialise from two threads, so this runs once.
fn devices() -> Result<&'static [ClDevice]> {
    static DEVICES: OnceLock<Result<Vec<ClDevice>>> = OnceLock::new();
    let list = || {
        let platforms = match opencl3::platform::get_platforms() {
            Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
                return Err(Error::NoDriver(
                    "the OpenCL loader (libOpenCL.so.1, or OpenCL.dll) is not installed: install ocl-icd-libopencl1 \
                     and your GPU's OpenCL driver, such as intel-opencl-icd"
                        .into(),
                ));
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

pub(crate) fn count() -> usize {
    devices().map_or(0, <[_]>::len)
}

pub(crate) fn open(index: usize) -> Result<Device> {
    let (id, devices) = (DeviceId::OpenCl(index), devices()?);
    let device = devices.get(index).ok_or_else(|| {
        Error::NoDriver(match devices.len() {
            0 => "no OpenCL platform has a device: install your GPU's OpenCL driver, such as intel-opencl-icd".into(),
            count => format!("there is no {id}: choose opencl:0 to opencl:{}", count - 1),
        })
    })?;
    start(id, device).map(Device::new).map_err(failed(id, "start"))
}

fn start(id: DeviceId, device: &ClDevice) -> opencl3::Result<OpenCl> {
    let chip = chip(device)?;
    let context = Context::from_device(device)?;
    let queue = CommandQueue::create_default(&context, 0)?;
    let description = Description {
        id,
        name: device.name()?.trim().into(),
        target: Some(chip.target),
        units: chip.units as usize,
        memory: Some(device.global_mem_size()?),
        alignment: BLOCK_ALIGNMENT,
        only_by_name: match (is_gpu(device), device.vendor_id()?) {
            (true, INTEL) => None,
            (true, _) => Some("of the OpenCL GPUs, only Intel's are chosen unasked"),
            (false, _) => Some("it is not a GPU"),
        },
    };
    let queue = Queue { id, context, queue, max_allocation: device.max_mem_alloc_size()?, workspace: None.into() };
    let build_options = if chip.device_atomics { "-cl-std=CL3.0" } else { "-cl-std=CL1.2" };
    Ok(OpenCl { description, chip, build_options, queue: Arc::new(queue), programs: Cache::new(PROGRAMS) })
}

fn chip(device: &ClDevice) -> opencl3::Result<Chip> {
    let typical = Chip::typical(Target::OpenCl);
    // Devices before OpenCL 3.0 refuse these two queries.
    let scoped = |capabilities: opencl3::Result<u64>| {
        capabilities.is_ok_and(|bits| bits & ACQUIRE_RELEASE_ON_DEVICE == ACQUIRE_RELEASE_ON_DEVICE)
    };
    let shared = u32::try_from(device.local_mem_size()?).unwrap_or(u32::MAX).min(1 << 20);
    Ok(Chip {
        units: device.max_compute_units()?.max(1),
        threads_per_block: device.max_work_group_size()?.min(typical.threads_per_unit as usize) as u32,
        shared_per_block: shared,
        shared_per_unit: shared.max(typical.shared_per_unit),
        // A processor vectorises across threads, so it has few registers for each and compiles large tiles slowly.
        accumulators: if is_gpu(device) { typical.accumulators } else { 8 },
        device_atomics: scoped(device.atomic_memory_capabilities()) && scoped(device.atomic_fence_capabilities()),
        ..typical
    })
}
