//! The process's devices. Each stays open, since it holds the compiled kernels, and a CUDA one serves all streams.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anygemm::{Device, DeviceId};
use pyo3::prelude::*;

use crate::errors::Result;

fn opened() -> MutexGuard<'static, Vec<Device>> {
    static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    OPENED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn open(py: Python<'_>, id: DeviceId) -> Result<Device> {
    let find = |all: &[Device]| all.iter().find(|device| device.id() == id).cloned();
    if id == DeviceId::Cpu {
        return Ok(Device::cpu());
    } else if let Some(device) = find(&opened()) {
        return Ok(device);
    }
    let new = py.detach(|| match id {
        // SAFETY: the legacy default stream always exists.
        DeviceId::Cuda(ordinal) => unsafe { Device::from_raw_cuda(ordinal, std::ptr::null_mut()) },
        _ => Device::open(id),
    })?;
    let mut all = opened();
    Ok(find(&all).unwrap_or_else(|| {
        all.push(new.clone());
        new
    }))
}

/// Runs `work` with a CUDA device on `stream`, which is the current one of the library whose arrays it uses.
pub fn on_stream<R>(device: &Device, stream: usize, work: impl FnOnce() -> Result<R>) -> Result<R> {
    match device.id() {
        // SAFETY: a library's current stream is alive, and its user orders the streams that share an array.
        DeviceId::Cuda(_) => unsafe { device.on_cuda_stream(stream as *mut _, || Ok(work())) }?,
        _ => work(),
    }
}

/// The full name of a device, such as `cuda:0` for `cuda` or `best`.
#[pyfunction]
pub fn resolve_device(py: Python<'_>, name: &str) -> Result<String> {
    let id = if name == "best" { py.detach(Device::best)?.id() } else { name.parse()? };
    Ok(id.to_string())
}

/// Waits for all of anygemm's work on every GPU, and raises a `Fault` that a kernel has reported.
#[pyfunction]
pub fn synchronize(py: Python<'_>) -> Result<()> {
    let devices = opened().clone();
    Ok(py.detach(|| devices.iter().try_for_each(Device::synchronize))?)
}
