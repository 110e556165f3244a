//! The public bridge to OpenCL: a caller's own queue, with its context, and its buffers.

use std::any::Any;
use std::ffi::c_void;
use std::{iter, ptr};

use opencl3::command_queue::{self as commands, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE};
use opencl3::context::context::{release_context, retain_context};
use opencl3::device::Device as ClDevice;
use opencl3::error_codes::ClError;
use opencl3::memory::{
    CL_MEM_CONTEXT, CL_MEM_FLAGS, CL_MEM_HOST_PTR, CL_MEM_OBJECT_BUFFER, CL_MEM_OFFSET, CL_MEM_READ_ONLY, CL_MEM_SIZE,
    CL_MEM_TYPE, CL_MEM_WRITE_ONLY, get_mem_object_info,
};

use super::queue::ClQueue;
use crate::error::require;
use crate::kernels::BLOCK_ALIGNMENT;
use crate::runtime::spirv::cl::{self, Context, Counted, failed};
use crate::runtime::spirv::{Handle, Memory};
use crate::runtime::{Sink, Source};
use crate::{Device, DeviceId, Element, Error, Layout, Result, View, ViewMut};

impl Device {
    /// A new device that queues its work on the caller's `cl_command_queue`, in that queue's context. It holds a
    /// reference to both. Keep it for as long as you multiply: it holds the compiled kernels.
    ///
    /// The queue may be out of order: barriers then put each call after all earlier commands and before all later ones.
    ///
    /// ```
    /// use anygemm::{Device, Gemm, View, ViewMut};
    /// use opencl3::command_queue::CommandQueue;
    /// use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, ClMem};
    ///
    /// # let all = opencl3::device::get_all_devices(opencl3::device::CL_DEVICE_TYPE_ALL).unwrap_or_default();
    /// # let Some(&id) = all.first() else { return Ok(()) };
    /// let context = opencl3::context::Context::from_device(&id.into())?;
    /// let queue = CommandQueue::create_default(&context, 0)?;
    /// let mut data = [1.0f32, 2.0, 3.0, 4.0];
    /// // SAFETY: the queue and the buffers are live, and nothing else uses them.
    /// unsafe {
    ///     let x = Buffer::<f32>::create(&context, CL_MEM_COPY_HOST_PTR, 4, data.as_mut_ptr().cast())?;
    ///     let y = Buffer::<f32>::create(&context, 0, 4, std::ptr::null_mut())?;
    ///
    ///     let device = Device::from_opencl(queue.get())?;
    ///     let a = View::<f32>::from_opencl(&device, x.get(), [2, 2])?;
    ///     Gemm::new(a, a).run(ViewMut::<f32>::from_opencl(&device, y.get(), [2, 2])?)?;
    ///     queue.enqueue_read_buffer(&y, 1, 0, &mut data, &[])?;
    /// }
    /// assert_eq!(data, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    /// `queue` is null, which is an error, or a live queue on the host, from the system's OpenCL loader.
    pub unsafe fn from_opencl(queue: *mut c_void) -> Result<Self> {
        require!(!queue.is_null(), "the OpenCL queue is null: create one, or use Device::open");
        let devices = cl::devices()?;
        let refused = |code| Error::Invalid(format!("{queue:?} is not an OpenCL queue ({})", ClError(code)));
        let part = |query| {
            let address = commands::get_command_queue_info(queue, query).map_err(refused)?.to_ptr();
            Ok::<_, Error>(ptr::with_exposed_provenance_mut(address as usize))
        };
        let (context, device) = (part(CL_QUEUE_CONTEXT)?, ClDevice::new(part(CL_QUEUE_DEVICE)?));

        // A part of a device goes by the number of the whole.
        let parent = |device: &ClDevice| device.parent_device().ok().filter(|id| !id.is_null()).map(ClDevice::new);
        let mut family = iter::successors(Some(device), parent);
        let index = family.find_map(|member| devices.iter().position(|known| known.id() == member.id()));
        let id = index.map(DeviceId::OpenCl).ok_or_else(|| {
            Error::Invalid("the queue's device is on no platform of the OpenCL loader: link with libOpenCL".into())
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

    /// Checks that kernels of this device may use all of `layout` in a live `cl_mem`.
    fn buffer<T: Element>(&self, buffer: *mut c_void, layout: Layout, output: bool) -> Result<Memory> {
        let id = self.id();
        let queue = self.spirv_queue("cl_mem").ok().and_then(|queue| (queue as &dyn Any).downcast_ref::<ClQueue>());
        let queue = queue.ok_or_else(|| {
            Error::Unsupported(format!("{id} cannot use a cl_mem: make the device with Device::from_opencl"))
        })?;
        if layout.span() == 0 {
            return Ok(Memory::NONE);
        }
        require!(!buffer.is_null(), "the cl_mem of a {layout} matrix is null: create a buffer for it");
        let get = |query| {
            get_mem_object_info(buffer, query)
                .map_err(|code| Error::Invalid(format!("{buffer:?} is not a cl_mem ({})", ClError(code))))
        };
        require!(
            get(CL_MEM_TYPE)?.to_uint() == CL_MEM_OBJECT_BUFFER,
            "the cl_mem is an image or a pipe: lend a buffer"
        );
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
            origin.is_multiple_of(size_of::<T>()),
            "a sub-buffer at byte {origin} cannot hold {}: start it at a multiple of {}",
            T::DTYPE,
            size_of::<T>()
        );
        let bytes = get(CL_MEM_SIZE)?.to_size();
        layout.within(bytes / size_of::<T>())?;
        Ok(Memory::buffer(Handle(buffer), bytes, origin))
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Lends a `cl_mem` buffer or sub-buffer of the device's context, without copying; see [`Device::from_opencl`].
    /// The layout is checked against its size. An empty layout may have any handle.
    ///
    /// # Safety
    /// `buffer` is null, which is an error, or stays live for as long as the view. Until the work queued on the view
    /// has finished, nothing writes its elements that is not ordered with that work.
    pub unsafe fn from_opencl(device: &'a Device, buffer: *mut c_void, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into();
        Ok(Self::unchecked(device, Source::Spirv(device.buffer::<T>(buffer, layout, false)?), layout))
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends a `cl_mem` as an output: see [`View::from_opencl`].
    ///
    /// # Safety
    /// As for [`View::from_opencl`]; nor may anything else read the elements, an input of the same call included. A
    /// `CL_MEM_WRITE_ONLY` buffer must not be accumulated into.
    pub unsafe fn from_opencl(device: &'a Device, buffer: *mut c_void, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().distinct()?;
        Ok(Self::unchecked(device, Sink::Spirv(device.buffer::<T>(buffer, layout, true)?), layout))
    }
}
