//! The public bridge to Level Zero: a caller's own context, device, and command list or queue.

use std::ffi::c_void;

use super::Handle;
use super::describe::contains;
use super::driver::{Gpu, Loader, Owned, fetch, loader};
use super::engine::Port;
use crate::error::require;
use crate::{Device, DeviceId, Error, Result};

/// Where a Level Zero device submits its work: see [`Device::from_level_zero`]. A SYCL queue has one or the other,
/// depending on the chip.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LevelZeroQueue {
    /// A `ze_command_list_handle_t` from `zeCommandListCreateImmediate`.
    ImmediateList(*mut c_void),
    /// A `ze_command_queue_handle_t`.
    CommandQueue(*mut c_void),
}

impl Device {
    /// A new device that submits its work to the caller's `queue`, in the caller's `ze_context_handle_t` and on its
    /// `ze_device_handle_t`. Keep it for as long as you multiply: it holds the compiled kernels.
    ///
    /// The queue need not be in order: barriers put each call after all earlier commands and before all later ones.
    /// Memory is lent with [`View::from_usm`](crate::View::from_usm).
    ///
    /// ```no_run
    /// use anygemm::{Device, LevelZeroQueue};
    ///
    /// # let [context, gpu, list] = [std::ptr::null_mut(); 3];
    /// // SAFETY: the three handles outlive `device`, and only this thread appends to the list.
    /// let device = unsafe { Device::from_level_zero(context, gpu, LevelZeroQueue::ImmediateList(list)) }?;
    /// let a = device.upload(&[2.0f32], [1, 1])?;
    /// assert_eq!(anygemm::matmul(&a, &a)?.to_vec()?, [4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    /// The handles belong together and come from the system's loader; a null one is an error. If that loader has
    /// `zeInitDrivers`, this calls it, and Level Zero does not define its use together with `zeDriverGet`: get your
    /// driver with `zeInitDrivers` too. The handles stay live until this device, with all its clones, matrices,
    /// prepared GEMMs and events, has been dropped. While one of those is being called, the caller's own code does not
    /// use the queue from another thread.
    pub unsafe fn from_level_zero(context: *mut c_void, device: *mut c_void, queue: LevelZeroQueue) -> Result<Self> {
        let (LevelZeroQueue::ImmediateList(port) | LevelZeroQueue::CommandQueue(port)) = queue;
        for (name, handle) in [("context", context), ("device", device), ("queue", port)] {
            require!(!handle.is_null(), "the Level Zero {name} is null: create one, or use Device::open");
        }
        let (Loader { api, gpus }, device, port) = (loader()?, Handle(device), Handle(port));
        // SAFETY: the loader's handles stay live.
        let index = gpus.iter().position(|gpu| unsafe { contains(api, gpu.device, device) }).ok_or_else(|| {
            Error::Invalid(format!(
                "{:?} is none of Level Zero's {} Intel GPUs: pass one of them",
                device.0,
                gpus.len()
            ))
        })?;

        // Loaders and drivers before version 1.9 cannot answer these two questions.
        let port = |groups: &[u32]| match queue {
            LevelZeroQueue::ImmediateList(_) => {
                // SAFETY: the caller vouches for the list.
                let immediate = api.zeCommandListIsImmediate.map(|ask| fetch(|answer| unsafe { ask(port, answer) }));
                require!(immediate != Some(Ok(0)), "the command list is not immediate: pass its command queue instead");
                Ok(Port::Immediate(Owned::lent(port)))
            }
            LevelZeroQueue::CommandQueue(_) => {
                // SAFETY: the caller vouches for the queue.
                let ordinal = api.zeCommandQueueGetOrdinal.map(|ask| fetch(|answer| unsafe { ask(port, answer) }));
                let ordinal = ordinal.and_then(Result::ok).unwrap_or(groups[0]);
                require!(
                    groups.contains(&ordinal),
                    "the command queue is of group {ordinal}, which runs no kernels: create it in one of {groups:?}"
                );
                Ok(Port::Queue { queue: port, ordinal })
            }
        };
        // SAFETY: the caller vouches for the handles.
        unsafe {
            super::start(DeviceId::LevelZero(index), Gpu { device, ..gpus[index] }, Owned::lent(Handle(context)), port)
        }
    }
}
