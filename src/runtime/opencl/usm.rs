//! The calls of cl_intel_unified_shared_memory. The loader exports none of them: each platform has its own.

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use opencl3::device::Device as ClDevice;
use opencl3::types::{cl_command_queue, cl_context, cl_event, cl_kernel};

use crate::runtime::spirv::Handle;

const ALLOCATION_BASE: u32 = 0x419b;
const ALLOCATION_SIZE: u32 = 0x419c;
/// The switches that let a kernel follow pointers into host, device and shared allocations.
pub const INDIRECT_ACCESS: [u32; 3] = [0x4200, 0x4201, 0x4202];

type Info = unsafe extern "system" fn(cl_context, Handle, u32, usize, *mut c_void, *mut usize) -> i32;
type SetArgument = unsafe extern "system" fn(cl_kernel, u32, Handle) -> i32;
/// `clEnqueueMemcpyINTEL`: the queue, whether to block, destination, source, bytes, a wait list and an event.
type Copy = unsafe extern "system" fn(
    cl_command_queue,
    u32,
    *mut c_void,
    *const c_void,
    usize,
    u32,
    *const cl_event,
    *mut cl_event,
) -> i32;

pub struct Usm {
    info: Info,
    pub set_argument: SetArgument,
    pub copy: Copy,
}

pub fn checked(status: i32) -> Result<(), i32> {
    if status == 0 { Ok(()) } else { Err(status) }
}

impl Usm {
    pub fn of(device: &ClDevice) -> Option<Self> {
        device.extensions().ok()?.split_whitespace().find(|&name| name == "cl_intel_unified_shared_memory")?;
        let (loader, platform) = (cl3::load_library().as_ref().ok()?, device.platform().ok()?);
        let find = |name: &CStr| {
            loader.clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()).filter(|found| !found.is_null())
        };
        // SAFETY: each function has the type that the extension gives it.
        unsafe {
            Some(Self {
                info: mem::transmute::<*mut c_void, Info>(find(c"clGetMemAllocInfoINTEL")?),
                set_argument: mem::transmute::<*mut c_void, SetArgument>(find(c"clSetKernelArgMemPointerINTEL")?),
                copy: mem::transmute::<*mut c_void, Copy>(find(c"clEnqueueMemcpyINTEL")?),
            })
        }
    }

    /// The start and the bytes of the allocation that `pointer` points into.
    ///
    /// # Safety
    /// `context` is a live context of this platform.
    pub unsafe fn locate(&self, context: cl_context, pointer: Handle) -> Result<Option<(Handle, usize)>, i32> {
        let (mut base, mut bytes) = (Handle::NULL, 0_usize);
        for (query, answer) in [(ALLOCATION_BASE, (&raw mut base).cast()), (ALLOCATION_SIZE, (&raw mut bytes).cast())] {
            // SAFETY: both answers are as wide as a pointer. Any pointer may be asked about.
            checked(unsafe { (self.info)(context, pointer, query, size_of::<usize>(), answer, ptr::null_mut()) })?;
        }
        Ok((base != Handle::NULL).then_some((base, bytes)))
    }
}
