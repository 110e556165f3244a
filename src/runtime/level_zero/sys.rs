//! The part of ze_api.h that we use, under its own names. The macros also state each declaration as a condition in
//! C++, which a test compiles against the header.
#![allow(non_camel_case_types, non_snake_case)]

use crate::runtime::spirv::Handle;
use std::ffi::{c_char, c_void};

/// `ze_result_t`.
pub type Status = u32;

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: u32 = $value;)*

        #[cfg(test)]
        pub fn constants() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

/// Each structure opens with its type and a link to an extension. Its default has that type and is zero otherwise.
macro_rules! structures {
    ($($name:ident: $tag:ident = $value:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)]
        pub struct $name {
            pub stype: u32,
            pub pNext: *mut c_void,
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer or an array of numbers.
                Self { stype: $value, ..unsafe { std::mem::zeroed() } }
            }
        })*

        #[cfg(test)]
        pub fn structures() -> Vec<String> {
            let mut conditions = Vec::new();
            $(let name = stringify!($name);
            conditions.push(format!("{} == {}", stringify!($tag), $name::default().stype));
            conditions.push(format!("sizeof({name}) == {}", size_of::<$name>()));
            $(let field = stringify!($field).trim_start_matches("r#");
            conditions.push(format!("offsetof({name}, {field}) == {}", std::mem::offset_of!($name, $field)));
            conditions.push(format!("sizeof({name}::{field}) == {}", size_of::<$type>()));)*)*
            conditions
        }
    };
}

/// Declares the loader's functions. Those after `[later]` are missing from older loaders.
macro_rules! functions {
    ($($name:ident($($type:ty),*);)* [later] $($late:ident($($late_type:ty),*);)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($type),*) -> Status,)*
            $(pub $late: Option<unsafe extern "C" fn($($late_type),*) -> Status>,)*
            /// Keeps the functions loaded.
            _library: libloading::Library,
        }

        impl Api {
            /// Fails with the name of a function that is missing.
            ///
            /// # Safety
            /// `library` is the Level Zero loader.
            pub unsafe fn new(library: libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: each symbol has the type in ze_api.h.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                        $($late: library.get(stringify!($late)).ok().map(|symbol| *symbol),)*
                        _library: library,
                    })
                }
            }
        }

        /// Each function's name and the bytes of its arguments.
        #[cfg(test)]
        pub fn functions() -> Vec<(&'static str, Vec<usize>)> {
            vec![
                $((stringify!($name), vec![$(size_of::<$type>()),*]),)*
                $((stringify!($late), vec![$(size_of::<$late_type>()),*]),)*
            ]
        }
    };
}

constants! {
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x7000_0001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003,
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
    ZE_INIT_FLAG_GPU_ONLY = 1,
    ZE_INIT_DRIVER_TYPE_FLAG_GPU = 1,
    ZE_DEVICE_TYPE_GPU = 1,
    ZE_DEVICE_MODULE_FLAG_FP64 = 2,
    ZE_MEMORY_TYPE_UNKNOWN = 0,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
    ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1,
    ZE_EVENT_SCOPE_FLAG_HOST = 4,
    ZE_MODULE_FORMAT_IL_SPIRV = 0,
    ZE_MODULE_FORMAT_NATIVE = 1,
    ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST = 1,
    ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 2,
    ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED = 4,
    ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1,
}

structures! {
    ze_init_driver_type_desc_t: ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x2_0021 { flags: u32 }
    ze_driver_properties_t: ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1 { uuid: [u8; 16], driverVersion: u32 }
    ze_device_properties_t: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3 {
        r#type: u32, vendorId: u32, deviceId: u32, flags: u32, subdeviceId: u32, coreClockRate: u32,
        maxMemAllocSize: u64, maxHardwareContexts: u32, maxCommandQueuePriority: u32, numThreadsPerEU: u32,
        physicalEUSimdWidth: u32, numEUsPerSubslice: u32, numSubslicesPerSlice: u32, numSlices: u32,
        timerResolution: u64, timestampValidBits: u32, kernelTimestampValidBits: u32, uuid: [u8; 16], name: [u8; 256],
    }
    ze_device_ip_version_ext_t: ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT = 0x1_000f { ipVersion: u32 }
    ze_eu_count_ext_t: ZE_STRUCTURE_TYPE_EU_COUNT_EXT = 0x1_0005 { numTotalEUs: u32 }
    ze_device_compute_properties_t: ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES = 0x4 {
        maxTotalGroupSize: u32, maxGroupSizeX: u32, maxGroupSizeY: u32, maxGroupSizeZ: u32, maxGroupCountX: u32,
        maxGroupCountY: u32, maxGroupCountZ: u32, maxSharedLocalMemory: u32, numSubGroupSizes: u32,
        subGroupSizes: [u32; 8],
    }
    ze_device_module_properties_t: ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES = 0x5 {
        spirvVersionSupported: u32, flags: u32, fp16flags: u32, fp32flags: u32, fp64flags: u32, maxArgumentsSize: u32,
        printfBufferSize: u32, nativeKernelSupported: [u8; 16],
    }
    ze_command_queue_group_properties_t: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6 {
        flags: u32, maxMemoryFillPatternSize: usize, numQueues: u32,
    }
    ze_device_memory_properties_t: ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7 {
        flags: u32, maxClockRate: u32, maxBusWidth: u32, totalSize: u64, name: [u8; 256],
    }
    ze_context_desc_t: ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd { flags: u32 }
    ze_command_queue_desc_t: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe {
        ordinal: u32, index: u32, flags: u32, mode: u32, priority: u32,
    }
    ze_command_list_desc_t: ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC = 0xf { commandQueueGroupOrdinal: u32, flags: u32 }
    ze_event_pool_desc_t: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10 { flags: u32, count: u32 }
    ze_event_desc_t: ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11 { index: u32, signal: u32, wait: u32 }
    ze_fence_desc_t: ZE_STRUCTURE_TYPE_FENCE_DESC = 0x12 { flags: u32 }
    ze_device_mem_alloc_desc_t: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15 { flags: u32, ordinal: u32 }
    ze_host_mem_alloc_desc_t: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16 { flags: u32 }
    ze_relaxed_allocation_limits_exp_desc_t: ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC = 0x2_0001 {
        flags: u32,
    }
    ze_memory_allocation_properties_t: ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17 {
        r#type: u32, id: u64, pageSize: u64,
    }
    ze_module_desc_t: ZE_STRUCTURE_TYPE_MODULE_DESC = 0x1b {
        format: u32, inputSize: usize, pInputModule: *const u8, pBuildFlags: *const c_char, pConstants: *const c_void,
    }
    ze_kernel_desc_t: ZE_STRUCTURE_TYPE_KERNEL_DESC = 0x1d { flags: u32, pKernelName: *const c_char }
}

functions! {
    zeInit(u32);
    zeDriverGet(*mut u32, *mut Handle);
    zeDriverGetProperties(Handle, *mut ze_driver_properties_t);
    zeDeviceGet(Handle, *mut u32, *mut Handle);
    zeDeviceGetSubDevices(Handle, *mut u32, *mut Handle);
    zeDeviceGetProperties(Handle, *mut ze_device_properties_t);
    zeDeviceGetComputeProperties(Handle, *mut ze_device_compute_properties_t);
    zeDeviceGetModuleProperties(Handle, *mut ze_device_module_properties_t);
    zeDeviceGetMemoryProperties(Handle, *mut u32, *mut ze_device_memory_properties_t);
    zeDeviceGetCommandQueueGroupProperties(Handle, *mut u32, *mut ze_command_queue_group_properties_t);
    zeContextCreate(Handle, *const ze_context_desc_t, *mut Handle);
    zeContextDestroy(Handle);

    zeMemAllocDevice(Handle, *const ze_device_mem_alloc_desc_t, usize, usize, Handle, *mut Handle);
    zeMemAllocHost(Handle, *const ze_host_mem_alloc_desc_t, usize, usize, *mut Handle);
    zeMemFree(Handle, Handle);
    zeMemGetAllocProperties(Handle, Handle, *mut ze_memory_allocation_properties_t, *mut Handle);
    zeMemGetAddressRange(Handle, Handle, *mut Handle, *mut usize);

    zeModuleCreate(Handle, Handle, *const ze_module_desc_t, *mut Handle, *mut Handle);
    zeModuleDestroy(Handle);
    zeModuleGetNativeBinary(Handle, *mut usize, *mut u8);
    zeModuleBuildLogGetString(Handle, *mut usize, *mut u8);
    zeModuleBuildLogDestroy(Handle);
    zeKernelCreate(Handle, *const ze_kernel_desc_t, *mut Handle);
    zeKernelDestroy(Handle);
    zeKernelSetGroupSize(Handle, u32, u32, u32);
    zeKernelSetIndirectAccess(Handle, u32);
    zeKernelSetArgumentValue(Handle, u32, usize, *const c_void);

    zeCommandListCreate(Handle, Handle, *const ze_command_list_desc_t, *mut Handle);
    zeCommandListCreateImmediate(Handle, Handle, *const ze_command_queue_desc_t, *mut Handle);
    zeCommandListDestroy(Handle);
    zeCommandListClose(Handle);
    zeCommandListReset(Handle);
    zeCommandListAppendBarrier(Handle, Handle, u32, *const Handle);
    zeCommandListAppendMemoryCopy(Handle, *mut c_void, *const c_void, usize, Handle, u32, *const Handle);
    zeCommandListAppendMemoryFill(Handle, Handle, *const u8, usize, usize, Handle, u32, *const Handle);
    zeCommandListAppendLaunchKernel(Handle, Handle, *const [u32; 3], Handle, u32, *const Handle);
    zeCommandQueueExecuteCommandLists(Handle, u32, *const Handle, Handle);
    zeFenceCreate(Handle, *const ze_fence_desc_t, *mut Handle);
    zeFenceDestroy(Handle);
    zeFenceHostSynchronize(Handle, u64);
    zeFenceQueryStatus(Handle);
    zeFenceReset(Handle);

    zeEventPoolCreate(Handle, *const ze_event_pool_desc_t, u32, *const Handle, *mut Handle);
    zeEventPoolDestroy(Handle);
    zeEventCreate(Handle, *const ze_event_desc_t, *mut Handle);
    zeEventDestroy(Handle);
    zeEventHostSynchronize(Handle, u64);
    zeEventQueryStatus(Handle);
    zeEventHostReset(Handle);

    [later]
    zeInitDrivers(*mut u32, *mut Handle, *mut ze_init_driver_type_desc_t);
    zeCommandListIsImmediate(Handle, *mut u8);
    zeCommandQueueGetOrdinal(Handle, *mut u32);
}
