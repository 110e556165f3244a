//! Takes over a caller's own Level Zero context, device, and command list or queue.

use kernels::problem::{Error, Result, require};

use super::describe::contains;
use super::driver::{Gpu, Loader, Owned, fetch, loader};
use super::engine::Port;
use crate::runtime::id::DeviceId;
use crate::runtime::spirv::{Handle, Spirv};

use std::ffi::c_void;

/// Where a Level Zero device submits work: see [`Device::from_level_zero`](crate::Device::from_level_zero). A SYCL
/// queue has one or the other, depending on the chip.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LevelZeroQueue {
    /// A `ze_command_list_handle_t` from `zeCommandListCreateImmediate`.
    ImmediateList(*mut c_void),
    /// A `ze_command_queue_handle_t`.
    CommandQueue(*mut c_void),
}

/// # Safety
/// The terms of [`Device::from_level_zero`](crate::Device::from_level_zero) hold.
pub unsafe fn on_queue(context: *mut c_void, device: *mut c_void, queue: LevelZeroQueue) -> Result<Spirv> {
    let (LevelZeroQueue::ImmediateList(port) | LevelZeroQueue::CommandQueue(port)) = queue;
    for (name, handle) in [("context", context), ("device", device), ("queue", port)] {
        require!(!handle.is_null(), "the Level Zero {name} is null: create one, or use Device::open");
    }
    let (Loader { api, gpus }, device, port) = (loader()?, Handle(device), Handle(port));
    // SAFETY: the loader's handles stay live.
    let index = gpus.iter().position(|gpu| unsafe { contains(api, gpu.device, device) }).ok_or_else(|| {
        Error::invalid(format!("{:?} is none of Level Zero's {} Intel GPUs: pass one of them", device.0, gpus.len()))
    })?;

    // Loaders and drivers before version 1.9 lack these two queries.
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
