//! The public bridge to cudarc: a caller's own context, stream and slices, in safe code.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaStream, DeviceSlice};

use super::{Cuda, CudaMemory, CudaMemoryMut};
use crate::cache::lock;
use crate::device::Shared;
use crate::error::require;
use crate::runtime::{Sink, Source};
use crate::{Device, Element, Layout, Result, View, ViewMut};

impl Device {
    /// The device that queues its work on the caller's stream, in the caller's context. The same stream gives an equal
    /// device. Keep it for as long as you multiply: it holds the compiled kernels.
    ///
    /// The per-thread default stream is another stream in each thread, so it is the caller's job to synchronise
    /// before a matrix moves between threads.
    ///
    /// ```
    /// use anygemm::{Device, DeviceId, Gemm, View, ViewMut, cudarc};
    ///
    /// # if Device::open(DeviceId::Cuda(0)).is_err() { return Ok(()); }
    /// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let x = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut y = stream.alloc_zeros::<f32>(4)?;
    ///
    /// let device = Device::from_cuda_stream(stream.clone())?;
    /// let a = View::from_cuda(&device, &x, [2, 2])?;
    /// Gemm::new(a, a).run(ViewMut::from_cuda(&device, &mut y, [2, 2])?)?;
    /// assert_eq!(stream.clone_dtoh(&y)?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_cuda_stream(stream: Arc<CudaStream>) -> Result<Self> {
        static KNOWN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
        let mut known = lock(&KNOWN);
        known.retain(|device| device.strong_count() > 0);
        let mut devices = known.iter().filter_map(Weak::upgrade).map(Self);
        let same = |other: &Arc<CudaStream>| *other == stream && Arc::ptr_eq(other.context(), stream.context());
        if let Some(device) = devices.find(|device| device.cuda_stream().is_some_and(same)) {
            return Ok(device);
        }
        let device = Self::new(Cuda::new(stream.try_into()?)?);
        known.push(Arc::downgrade(&device.0));
        Ok(device)
    }

    /// The stream that a CUDA device queues its work on: to launch other kernels in order, or to capture a graph.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        (self.runtime() as &dyn Any).downcast_ref::<Cuda>().map(|cuda| &cuda.session.queue.stream)
    }

    /// Checks that work on this device is ordered with the slice's other uses, its release among them.
    fn can_use<T>(&self, slice: &impl DeviceSlice<T>) -> Result<()> {
        let theirs = slice.stream();
        let ordered = |ours: &Arc<CudaStream>| {
            let tracked =
                Arc::ptr_eq(ours.context(), theirs.context()) && ours.context().is_managing_stream_synchronization();
            ours == theirs || tracked
        };
        require!(
            self.cuda_stream().is_some_and(ordered),
            "the slice is on a stream of cuda:{} that {} is not ordered with: use Device::from_cuda_stream(slice.stream().clone())",
            theirs.context().ordinal(),
            self.id()
        );
        Ok(())
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Lends cudarc memory without copying; see [`Device::from_cuda_stream`]. The slice must be on the device's stream,
    /// or on another of its context while cudarc tracks events. Keep it for as long as a graph that uses it.
    pub fn from_cuda(device: &'a Device, slice: &'a impl CudaMemory<T>, layout: impl Into<Layout>) -> Result<Self> {
        device.can_use(slice)?;
        Ok(Self::unchecked(device, Source::Cuda(slice), layout.into().within(slice.len())?))
    }

    /// The device address of the first element, for the caller's own kernels, if the view is on a CUDA device.
    pub fn cuda_address(&self) -> Option<u64> {
        self.device().cuda_stream().map(|_| self.borrowed.operand.address + self.borrowed.offset() as u64)
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends cudarc memory as an output, on the terms of [`View::from_cuda`].
    pub fn from_cuda(
        device: &'a Device,
        slice: &'a mut impl CudaMemoryMut<T>,
        layout: impl Into<Layout>,
    ) -> Result<Self> {
        device.can_use(slice)?;
        let layout = layout.into().within(slice.len())?.distinct()?;
        Ok(Self::unchecked(device, Sink::Cuda(slice), layout))
    }
}
