//! The bridge to cudarc: a caller's own context, stream and slices.

use std::sync::Arc;

use cudarc::driver::{CudaStream, DeviceSlice};
use kernels::problem::{Result, require};

use super::InUse;
use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};
use crate::runtime::Memory;
pub(crate) use crate::runtime::cuda::count;
use crate::runtime::cuda::{self, Cuda, CudaMemory, CudaMemoryMut, Divisible, Stream, new_stream};

pub fn open(ordinal: usize) -> Result<Device> {
    on_stream(new_stream(ordinal)?)
}

fn on_stream(stream: Arc<CudaStream>) -> Result<Device> {
    static DEVICES: InUse = InUse::new();
    let same = |other: &Arc<CudaStream>| *other == stream && Arc::ptr_eq(other.context(), stream.context());
    DEVICES.find_or(
        |device| device.cuda_stream().is_some_and(same),
        || Cuda::new(Stream::Cudarc(stream.clone())).map(Device::new),
    )
}

impl Device {
    /// The device that queues its work on the caller's stream, in the caller's context. The same stream gives an equal
    /// device. Keep it for as long as you multiply: it holds the compiled kernels.
    ///
    /// It refuses the per-thread default stream, and the capture of a call on lent slices in a graph. Both need a
    /// promise from you: see [`from_cuda_stream_unchecked`](Self::from_cuda_stream_unchecked).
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
        let device = on_stream(stream)?;
        require!(
            !Cuda::of(device.runtime()).is_some_and(|cuda| cuda.stream().is_per_thread()),
            "the per-thread stream orders nothing between threads: use another stream, or Device::from_cuda_stream_unchecked"
        );
        Ok(device)
    }

    /// As [`from_cuda_stream`](Self::from_cuda_stream), but the stream may be the per-thread default stream, and graphs
    /// may capture calls on lent slices.
    ///
    /// ```
    /// use anygemm::{Device, DeviceId, cudarc};
    ///
    /// # if Device::open(DeviceId::Cuda(0)).is_err() { return Ok(()); }
    /// let stream = cudarc::driver::CudaContext::new(0)?.per_thread_stream();
    /// // SAFETY: only this thread uses the device, and it captures no graph.
    /// let device = unsafe { Device::from_cuda_stream_unchecked(stream) }?;
    /// assert_eq!(device.upload(&[1.0f32], [1])?.to_vec()?, [1.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    /// From now on, for every use of this device or an equal one:
    /// - A lent slice lives for as long as a graph that captured a call on it may still run.
    /// - On the per-thread stream, a thread synchronises before another uses memory that it has queued work on, unless
    ///   both only read it or cudarc orders the two.
    pub unsafe fn from_cuda_stream_unchecked(stream: Arc<CudaStream>) -> Result<Self> {
        on_stream(stream).inspect(|device| Cuda::of(device.runtime()).into_iter().for_each(Cuda::capture_lent_memory))
    }

    /// The stream that a CUDA device queues its work on: to launch other kernels in order, or to capture a graph.
    /// A device from [`from_raw_cuda`](Self::from_raw_cuda) has none of cudarc's.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        Cuda::of(self.runtime())?.stream().of_cudarc()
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
    /// or on another of its context while cudarc tracks events.
    pub fn from_cuda(device: &'a Device, slice: &'a impl CudaMemory<T>, layout: impl Into<Layout>) -> Result<Self> {
        device.can_use(slice)?;
        Ok(Self::unchecked(device, Memory::Cuda(cuda::Memory::Slice(slice)), layout.into().within(slice.len())?))
    }

    /// The device address of the first element, for the caller's own kernels, if the view is on a CUDA device.
    pub fn cuda_address(&self) -> Option<u64> {
        Cuda::of(self.device().runtime()).map(|_| self.borrowed.operand.address + self.borrowed.operand.offset() as u64)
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
        Ok(Self::unchecked(device, Memory::Cuda(cuda::Memory::SliceMut(Divisible::new(slice))), layout))
    }
}
