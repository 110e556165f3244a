//! Asks a GPU what the planner and the queue need to know.

use std::ptr;

use super::driver::{Gpu, check, fetch, list};
use super::sys::*;
use crate::runtime::spirv::{Handle, Properties};

use std::ffi::{CStr, c_void};

/// The structure types and flags of ZE_intel_experimental_device_block_array_properties and
/// ZE_intel_experimental_device_module_dp_properties, from Intel's ze_intel_gpu.h.
const BLOCK_ARRAY_PROPERTIES: u32 = 0x3_0007;
const BLOCK_STORE_AND_LOAD: u32 = 0b11;
const DOT_PRODUCT_PROPERTIES: u32 = 0x3_0013;
const DPAS: u32 = 0b10;

/// The structure of both Intel extensions above. A driver leaves one that it does not know as it is.
#[repr(C)]
struct IntelFlags {
    stype: u32,
    next: *mut c_void,
    flags: u32,
}

pub struct Described {
    pub properties: Properties,
    pub pci_device: u32,
    /// The bytes of the largest allocation that needs no relaxed limits.
    pub stated_limit: u64,
    /// The ordinals of the queue groups that run kernels.
    pub compute_groups: Vec<u32>,
}

/// # Safety
/// `gpu` has live handles.
pub unsafe fn describe(api: &Api, Gpu { driver, device }: Gpu) -> Result<Described, Status> {
    let mut blocks = IntelFlags { stype: BLOCK_ARRAY_PROPERTIES, next: ptr::null_mut(), flags: 0 };
    let mut engines = ze_eu_count_ext_t { pNext: (&raw mut blocks).cast(), ..Default::default() };
    let mut version = ze_device_ip_version_ext_t { pNext: (&raw mut engines).cast(), ..Default::default() };
    let mut core = ze_device_properties_t { pNext: (&raw mut version).cast(), ..Default::default() };
    let mut products = IntelFlags { stype: DOT_PRODUCT_PROPERTIES, next: ptr::null_mut(), flags: 0 };
    let mut module = ze_device_module_properties_t { pNext: (&raw mut products).cast(), ..Default::default() };

    // SAFETY: each structure has its type set, and links only to others that outlive the call.
    let (software, compute, memories, groups) = unsafe {
        check((api.zeDeviceGetProperties)(device, &mut core))?;
        check((api.zeDeviceGetModuleProperties)(device, &mut module))?;
        (
            fetch(|properties| (api.zeDriverGetProperties)(driver, properties))?,
            fetch(|properties| (api.zeDeviceGetComputeProperties)(device, properties))?,
            list(|count, memories| (api.zeDeviceGetMemoryProperties)(device, count, memories))?,
            list(|count, groups| (api.zeDeviceGetCommandQueueGroupProperties)(device, count, groups))?,
        )
    };

    // This count includes vector engines that are fused off.
    let most_engines = core.numSlices * core.numSubslicesPerSlice * core.numEUsPerSubslice;
    let block_io = blocks.flags & BLOCK_STORE_AND_LOAD == BLOCK_STORE_AND_LOAD;
    let properties = Properties {
        name: CStr::from_bytes_until_nul(&core.name).unwrap_or_default().to_string_lossy().trim().into(),
        identity: format!(
            "Level Zero {:x} {:x?} {:x} {:x}",
            software.driverVersion, module.nativeKernelSupported, core.deviceId, version.ipVersion
        ),
        is_gpu: true,
        vendor: core.vendorId,
        memory: memories.iter().map(|memory| memory.totalSize).sum(),
        engines: if engines.numTotalEUs > 0 { engines.numTotalEUs } else { most_engines },
        engines_per_core: Some(core.numEUsPerSubslice),
        megahertz: core.coreClockRate,
        threads_per_block: compute.maxTotalGroupSize.min(compute.maxGroupSizeX),
        shared_per_block: compute.maxSharedLocalMemory.into(),
        // Level Zero has no query for device atomics: its SPIR-V environment requires them.
        device_atomics: true,
        sub_group_sizes: compute.subGroupSizes.into_iter().take(compute.numSubGroupSizes as usize).collect(),
        matrix_instructions: products.flags & DPAS != 0,
        block_io,
        // Level Zero has no query for tf32. The chips that have it are those with DPAS and 2D block I/O.
        tf32: block_io && products.flags & DPAS != 0,
        f64: module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0,
        ip_version: Some(version.ipVersion).filter(|&version| version != 0),
    };
    let computes =
        |group: &ze_command_queue_group_properties_t| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0;
    let compute_groups = (0..).zip(&groups).filter(|(_, group)| computes(group)).map(|(ordinal, _)| ordinal).collect();
    Ok(Described { properties, pci_device: core.deviceId, stated_limit: core.maxMemAllocSize, compute_groups })
}

/// Whether the device `part` is `whole`, or one of its sub-devices.
///
/// # Safety
/// `whole` is a live device.
pub unsafe fn contains(api: &Api, whole: Handle, part: Handle) -> bool {
    // SAFETY: the sub-devices of a live device are live.
    unsafe {
        let parts = || list(|count, parts| (api.zeDeviceGetSubDevices)(whole, count, parts)).unwrap_or_default();
        whole == part || parts().into_iter().any(|smaller| contains(api, smaller, part))
    }
}
