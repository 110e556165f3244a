//! The bridge to any other CUDA code: plain stream handles and device pointers.

use std::ffi::c_void;

use kernels::problem::{Error, Result};

use super::host::require_placeable;
use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};
use crate::runtime::Memory;
use crate::runtime::cuda::{self, Cuda};

impl Device {
    /// A new device that queues its work on the caller's `cudaStream_t` or `CUstream`, of the GPU with that ordinal.
    /// Null is the legacy default stream. Keep the device for as long as you multiply: it holds the compiled kernels.
    ///
    /// ```no_run
    /// use anygemm::{Device, Gemm, View, ViewMut};
    ///
    /// # fn square(stream: *mut std::ffi::c_void, x: *const f32, y: *mut f32) -> anygemm::Result<()> {
    /// // SAFETY: the stream outlives the device, and the two allocations outlive the work.
    /// unsafe {
    ///     let device = Device::from_raw_cuda(0, stream)?;
    ///     let a = View::from_cuda_pointer(&device, x, [64, 64])?;
    ///     Gemm::new(a, a).run(ViewMut::from_cuda_pointer(&device, y, [64, 64])?)
    /// }
    /// # }
    /// ```
    ///
    /// # Safety
    /// `stream` outlives the device and its matrices and prepared GEMMs. On the per-thread stream, a thread
    /// synchronises before another uses memory that it has queued work on, unless both only read it.
    pub unsafe fn from_raw_cuda(ordinal: usize, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller vouches for the stream.
        unsafe { Cuda::on_handle(ordinal, stream.cast()) }.map(Self::new)
    }

    /// Runs `work`, whose calls on this device go to `stream` in place of the device's own. Other threads are not
    /// affected. So one device from [`from_raw_cuda`](Self::from_raw_cuda), with its kernels and its quantised
    /// weights, serves all of a framework's streams. The thread's current CUDA context is the same afterwards.
    ///
    /// Once a device has used a second stream, it waits for the whole GPU when it frees memory, and in a
    /// [`synchronize`](Self::synchronize) outside this call.
    ///
    /// ```no_run
    /// # fn square(device: &anygemm::Device, stream: *mut std::ffi::c_void) -> anygemm::Result<()> {
    /// let x = device.upload(&[3.0f32], [1, 1])?;
    /// // SAFETY: the upload has finished, and the download waits for the stream.
    /// let square = unsafe { device.on_cuda_stream(stream, || anygemm::matmul(&x, &x)?.to_vec()) }?;
    /// assert_eq!(square, [9.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// `stream` is a live stream of the device's GPU. The caller orders the streams that use one memory, unless all of
    /// them only read it.
    pub unsafe fn on_cuda_stream<R>(&self, stream: *mut c_void, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.cuda()?.on_stream(stream.cast(), work) }?
    }

    fn cuda(&self) -> Result<&Cuda> {
        Cuda::of(self.runtime()).ok_or_else(|| {
            Error::unsupported(format!("{} takes no CUDA stream or pointer: choose a CUDA device", self.id()))
        })
    }

    fn cuda_memory<'a, T: Element>(&self, start: *const T, layout: Layout) -> Result<Memory<'a>> {
        let (cuda, address) = (self.cuda()?, if layout.span() == 0 { 0 } else { start.addr() });
        require_placeable::<T>(address, layout, size_of::<T>())?;
        if address > 0 {
            cuda.require_reachable((address + layout.offset() * size_of::<T>()) as u64)?;
        }
        Ok(Memory::Cuda(cuda::Memory::Address(address as u64)))
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Lends memory from `cudaMalloc` or the like to a CUDA device, without copying; see [`Device::from_raw_cuda`]. A
    /// complex element must be aligned to its whole size. An empty layout may have any pointer.
    ///
    /// # Safety
    /// The memory holds all of `layout`. Until the view is gone and the work on it has finished, also that of a graph,
    /// it is not freed, and nothing writes its elements that is not ordered with that work.
    pub unsafe fn from_cuda_pointer(device: &'a Device, start: *const T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into();
        Ok(Self::unchecked(device, device.cuda_memory(start, layout)?, layout))
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends CUDA memory as an output: see [`View::from_cuda_pointer`].
    ///
    /// # Safety
    /// As for [`View::from_cuda_pointer`]; nor may anything else read the elements, an input of the same call included.
    pub unsafe fn from_cuda_pointer(device: &'a Device, start: *mut T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().distinct()?;
        Ok(Self::unchecked(device, device.cuda_memory(start, layout)?, layout))
    }
}
