//! The public bridge to OpenCL: a caller's own queue, with its context, and its buffers.

use std::ffi::c_void;

use kernels::problem::{Result, require};

use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};
pub(crate) use crate::runtime::opencl::count;
use crate::runtime::{Memory, opencl, spirv};

pub fn open(index: usize) -> Result<Device> {
    opencl::open(index).map(Device::new)
}

/// The memory of a live `cl_mem`, if kernels of `device` may use all of `layout` in it.
fn buffer<T: Element>(device: &Device, handle: *mut c_void, layout: Layout, is_output: bool) -> Result<spirv::Memory> {
    require!(
        !handle.is_null() || layout.span() == 0,
        "the cl_mem of a {layout} matrix is null: create a buffer for it"
    );
    let memory = opencl::buffer(device.runtime(), Some(handle).filter(|_| layout.span() > 0), T::DTYPE, is_output)?;
    layout.within(memory.bytes / size_of::<T>()).map(|_| memory)
}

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
        // SAFETY: the caller vouches for the queue.
        unsafe { opencl::on_queue(queue) }.map(Self::new)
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
        Ok(Self::unchecked(device, Memory::Spirv(self::buffer::<T>(device, buffer, layout, false)?), layout))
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
        Ok(Self::unchecked(device, Memory::Spirv(self::buffer::<T>(device, buffer, layout, true)?), layout))
    }
}
