//! The CUDA side: one anygemm device on the stream of each candle device, and results in candle's own memory.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use anygemm::cudarc::driver::{CudaSlice, DeviceRepr};
use anygemm::{Device, Element, Layout, Output, ViewMut};
use candle_core::cuda::{CudaDType, DeviceId};
use candle_core::{CudaDevice, CudaStorage, Error, Result, Storage};

use crate::storage::Blank;

/// A type that candle keeps in CUDA memory.
pub trait OnGpu: CudaDType + DeviceRepr {}
impl<T: CudaDType + DeviceRepr> OnGpu for T {}

pub fn device(gpu: &CudaDevice) -> Result<Device> {
    // candle has no place for it, and to drop it would unload its kernels after every call.
    static DEVICES: LazyLock<Mutex<HashMap<DeviceId, Device>>> = LazyLock::new(Mutex::default);
    let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = devices.get(&gpu.id()) {
        return Ok(device.clone());
    }
    // SAFETY: candle's stream may be the per-thread one, and may be captured. Only tensors are lent, on the terms that
    // candle's own kernels have for them.
    let device = unsafe { Device::from_cuda_stream_unchecked(gpu.cuda_stream()) }.map_err(Error::wrap)?;
    devices.insert(gpu.id(), device.clone());
    Ok(device)
}

impl<T: Element + OnGpu> Blank for (CudaSlice<T>, CudaDevice) {
    fn output<'a>(&'a mut self, device: &'a Device, layout: Layout) -> anygemm::Result<Output<'a>> {
        ViewMut::from_cuda(device, &mut self.0, layout).map(Output::from)
    }

    fn into_storage(self: Box<Self>) -> Storage {
        Storage::Cuda(CudaStorage::wrap_cuda_slice(self.0, self.1))
    }
}

pub fn blank<T: Element + OnGpu>(layout: Layout, gpu: &CudaDevice) -> Result<Box<dyn Blank>> {
    // SAFETY: a call writes every element of a dense output and reads none. If it fails, no tensor is made.
    Ok(Box::new((unsafe { gpu.alloc::<T>(layout.span()) }?, gpu.clone())))
}
