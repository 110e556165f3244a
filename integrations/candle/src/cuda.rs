//! The CUDA side: one anygemm device on the stream of each candle device, and results in candle's own memory.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use anygemm::cudarc::driver::DeviceRepr;
use anygemm::{Device, Element, Gemm, Layout, ViewMut};
use candle_core::cuda::{CudaDType, DeviceId};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Error, Result, Storage, Tensor};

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

/// Queues `gemm` into a new tensor. `layout` is the dense one of its result.
pub fn compute<T: Element + OnGpu>(gemm: &Gemm<'_>, layout: Layout, gpu: &CudaDevice) -> Result<Tensor> {
    // SAFETY: the call below writes every element of a dense output and reads none. If it fails, no tensor is made.
    let mut memory = unsafe { gpu.alloc::<T>(layout.span()) }?;
    ViewMut::from_cuda(&device(gpu)?, &mut memory, layout).and_then(|output| gemm.run(output)).map_err(Error::wrap)?;
    let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(memory, gpu.clone()));
    Ok(Tensor::from_storage(storage, layout.shape(), BackpropOp::none(), false))
}
