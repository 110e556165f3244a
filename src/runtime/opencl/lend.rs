//! Takes over a caller's own OpenCL queue, with its context, and checks the buffers that it lends.

use std::any::Any;
use std::ffi::c_void;
use std::{iter, ptr};

use kernels::problem::{BLOCK_ALIGNMENT, DType, Error, Result, require};
use opencl3::context::context::{release_context, retain_context};
use opencl3::device::Device as ClDevice;
use opencl3::error_codes::ClError;
use opencl3::memory::{
    CL_MEM_CONTEXT, CL_MEM_FLAGS, CL_MEM_HOST_PTR, CL_MEM_OBJECT_BUFFER, CL_MEM_OFFSET, CL_MEM_READ_ONLY, CL_MEM_SIZE,
    CL_MEM_TYPE, CL_MEM_WRITE_ONLY, get_mem_object_info,
};

use super::queue::ClQueue;
use crate::runtime::Runtime;
use crate::runtime::id::DeviceId;
use crate::runtime::spirv::cl::{self, Context, Counted, failed};
use crate::runtime::spirv::{Handle, Memory, Spirv};

use opencl3::command_queue::{self as commands, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE};

/// # Safety
/// `queue` is null, which is an error, or a live queue from the system's OpenCL loader.
pub unsafe fn on_queue(queue: *mut c_void) -> Result<Spirv> {
    require!(!queue.is_null(), "the OpenCL queue is null: create one, or use Device::open");
    let devices = cl::devices()?;
    let refused = |code| Error::invalid(format!("{queue:?} is not an OpenCL queue ({})", ClError(code)));
    let part = |query| {
        let address = commands::get_command_queue_info(queue, query).map_err(refused)?.to_ptr();
        Ok::<_, Error>(ptr::with_exposed_provenance_mut(address as usize))
    };
    let (context, device) = (part(CL_QUEUE_CONTEXT)?, ClDevice::new(part(CL_QUEUE_DEVICE)?));

    // A sub-device has the index of its root device.
    let parent = |device: &ClDevice| device.parent_device().ok().filter(|id| !id.is_null()).map(ClDevice::new);
    let mut family = iter::successors(Some(device), parent);
    let index = family.find_map(|member| devices.iter().position(|known| known.id() == member.id()));
    let id = index.map(DeviceId::OpenCl).ok_or_else(|| {
        Error::invalid("the queue's device is on no platform of the OpenCL loader: link with libOpenCL")
    })?;

    // SAFETY: the caller vouches for the queue, which keeps its context alive. Each gets a reference for us.
    let (context, queue) = unsafe {
        retain_context(context).map_err(failed(id, "share a context"))?;
        let context = Counted::new(context, release_context);
        commands::retain_command_queue(queue).map_err(failed(id, "share a queue"))?;
        (context, Counted::new(queue, commands::release_command_queue))
    };
    super::start(Context { id, context, device }, queue)
}

/// Checks that kernels of `runtime` may use a live `cl_mem` for elements of `dtype`. An empty view has none.
pub fn buffer(runtime: &dyn Runtime, buffer: Option<*mut c_void>, dtype: DType, output: bool) -> Result<Memory> {
    let id = runtime.description().id;
    let queue =
        Spirv::of(runtime, "cl_mem").ok().and_then(|spirv| (spirv.queue() as &dyn Any).downcast_ref::<ClQueue>());
    let queue = queue.ok_or_else(|| {
        Error::unsupported(format!("{id} cannot use a cl_mem: make the device with Device::from_opencl"))
    })?;
    let Some(buffer) = buffer else { return Ok(Memory::NONE) };
    let get = |query| {
        get_mem_object_info(buffer, query)
            .map_err(|code| Error::invalid(format!("{buffer:?} is not a cl_mem ({})", ClError(code))))
    };
    require!(get(CL_MEM_TYPE)?.to_uint() == CL_MEM_OBJECT_BUFFER, "the cl_mem is an image or a pipe: lend a buffer");
    require!(
        get(CL_MEM_CONTEXT)?.to_ptr() as usize == queue.context.context.get().addr(),
        "the cl_mem is of another context than {id}: make the device from a queue of the buffer's context"
    );
    let (forbidden, name, role) = match output {
        true => (CL_MEM_READ_ONLY, "CL_MEM_READ_ONLY", "an output"),
        false => (CL_MEM_WRITE_ONLY, "CL_MEM_WRITE_ONLY", "an input"),
    };
    require!(
        get(CL_MEM_FLAGS)?.to_ulong() & forbidden == 0,
        "a {name} buffer cannot be {role}: create it as CL_MEM_READ_WRITE"
    );

    // A driver may work in place or on an aligned copy, and kernels must be right for both.
    let (origin, host) = (get(CL_MEM_OFFSET)?.to_size(), get(CL_MEM_HOST_PTR)?.to_ptr() as usize);
    require!(
        host == 0 || host.wrapping_sub(origin).is_multiple_of(BLOCK_ALIGNMENT as usize),
        "the cl_mem uses host memory at {:#x}: align that to {BLOCK_ALIGNMENT} bytes, or use CL_MEM_COPY_HOST_PTR",
        host.wrapping_sub(origin)
    );
    require!(
        origin.is_multiple_of(dtype.size()),
        "a sub-buffer at byte {origin} cannot hold {dtype}: start it at a multiple of {}",
        dtype.size()
    );
    let bytes = get(CL_MEM_SIZE)?.to_size();
    Ok(Memory::buffer(Handle(buffer), bytes, origin))
}
