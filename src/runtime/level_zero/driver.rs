//! Finds the Level Zero loader and its Intel GPUs, and turns its statuses and handles into Rust's results and owners.

use std::ptr;
use std::sync::OnceLock;

use kernels::problem::{Error, Result};

use super::sys::*;
use crate::runtime::INTEL_PACKAGES;
use crate::runtime::id::DeviceId;
use crate::runtime::spirv::{Handle, INTEL};

use libloading::Library;

use std::fmt::Display;

const LIBRARY: &str = if cfg!(windows) { "ze_loader.dll" } else { "libze_loader.so.1" };
/// The time-out of a wait that never gives up.
pub const FOREVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Gpu {
    pub driver: Handle,
    pub device: Handle,
}

pub struct Loader {
    pub api: Api,
    pub gpus: Vec<Gpu>,
}

/// The initialised loader, or why there is none.
pub fn loader() -> Result<&'static Loader> {
    static LOADER: OnceLock<Result<Loader>> = OnceLock::new();
    LOADER.get_or_init(load).as_ref().map_err(Error::clone)
}

fn load() -> Result<Loader> {
    let missing = |problem| {
        Error::no_driver(format!(
            "the Level Zero loader ({LIBRARY}) {problem}: install libze1, and libze-intel-gpu1 {INTEL_PACKAGES}"
        ))
    };
    // SAFETY: this is the Level Zero loader, whose initialisers are safe to run.
    let api = unsafe { Api::new(Library::new(LIBRARY).map_err(|_| missing("is not installed".into()))?) };
    let api = api.map_err(|function| missing(format!("is too old to have {function}")))?;

    // SAFETY: each call gets a handle that the loader gave, and a list with the room that it is told of.
    let gpus = unsafe {
        let mut wanted = ze_init_driver_type_desc_t { flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU, ..Default::default() };
        // ze_api.h leaves a process that calls both zeInitDrivers and zeDriverGet undefined, whatever the first gave.
        let drivers = match api.zeInitDrivers {
            Some(init) => list(|count, drivers| init(count, drivers, &mut wanted)),
            None => check((api.zeInit)(ZE_INIT_FLAG_GPU_ONLY))
                .and_then(|()| list(|count, drivers| (api.zeDriverGet)(count, drivers))),
        };
        let gpus = drivers.into_iter().flatten().flat_map(|driver| {
            let devices = list(|count, devices| (api.zeDeviceGet)(driver, count, devices)).unwrap_or_default();
            devices.into_iter().map(move |device| Gpu { driver, device })
        });
        let is_intel_gpu = |gpu: &Gpu| {
            let properties = fetch(|properties| (api.zeDeviceGetProperties)(gpu.device, properties));
            properties.is_ok_and(|properties| (properties.r#type, properties.vendorId) == (ZE_DEVICE_TYPE_GPU, INTEL))
        };
        gpus.filter(is_intel_gpu).collect()
    };
    Ok(Loader { api, gpus })
}

pub fn check(status: Status) -> Result<(), Status> {
    if status == ZE_RESULT_SUCCESS { Ok(()) } else { Err(status) }
}

/// Returns what a driver call writes to its last argument.
pub fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T, Status> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}

/// Collects a list from a driver call that is made twice: first for the length, and then for the entries.
pub fn list<N, T>(mut call: impl FnMut(*mut N, *mut T) -> Status) -> Result<Vec<T>, Status>
where
    N: Copy + Default + TryInto<usize>,
    T: Default,
{
    let length = |count: N| count.try_into().unwrap_or(0);
    let mut count = fetch(|count| call(count, ptr::null_mut()))?;
    let mut items: Vec<_> = (0..length(count)).map(|_| T::default()).collect();
    if !items.is_empty() {
        check(call(&mut count, items.as_mut_ptr()))?;
    }
    items.truncate(length(count));
    Ok(items)
}

/// Turns a driver failure into an error.
pub fn failed(id: DeviceId, action: impl Display) -> impl Fn(Status) -> Error {
    move |status| {
        let worded = match status {
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
            | ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
            | ZE_RESULT_ERROR_UNSUPPORTED_SIZE => Error::out_of_memory(format!(
                "{id} has too little memory to {action}: drop other matrices, or multiply in smaller blocks"
            )),
            ZE_RESULT_ERROR_DEVICE_LOST => Error::driver(format!("{id} failed to {action}: the GPU hung or was reset")),
            _ => Error::driver(format!("{id} failed to {action}: ze_result_t {status:#x}")),
        };
        worded.with_code(status)
    }
}

/// An object that is destroyed with this value, unless it is the caller's.
pub struct Owned {
    pub handle: Handle,
    destroy: Option<unsafe extern "C" fn(Handle) -> Status>,
}

impl Owned {
    /// # Safety
    /// `create` writes a new object that `destroy` takes. The value is dropped only when the device is done with that
    /// object, and before the objects that it was made from.
    pub unsafe fn new(
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self, Status> {
        Ok(Self { handle: fetch(create)?, destroy: Some(destroy) })
    }

    pub fn lent(handle: Handle) -> Self {
        Self { handle, destroy: None }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: see `new`.
            unsafe { destroy(self.handle) };
        }
    }
}
