//! The Level Zero runtime: one command list or queue on one Intel GPU, ours or the caller's. The loader is opened at
//! run time.

mod compiler;
mod context;
mod describe;
mod driver;
mod engine;
#[cfg(test)]
mod header_tests;
mod lend;
mod queue;
mod sys;

use kernels::problem::{Error, Result};

use self::compiler::Compiler;
use self::context::Context;
use self::describe::describe;
use self::driver::{Gpu, Loader, Owned, failed, loader};
use self::engine::{Engine, Port};
pub use self::lend::LevelZeroQueue;
pub(crate) use self::lend::on_queue;
use self::queue::ZeQueue;
use self::sys::{ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, ze_command_queue_desc_t, ze_context_desc_t};
use super::INTEL_PACKAGES;
use super::id::DeviceId;
use super::spirv::Spirv;

pub(crate) fn count() -> usize {
    loader().map_or(0, |loader| loader.gpus.len())
}

pub(crate) fn open(index: usize) -> Result<Spirv> {
    let id = DeviceId::LevelZero(index);
    let Loader { api, gpus } = loader()?;
    let gpu = *gpus.get(index).ok_or_else(|| {
        Error::no_driver(match gpus.len() {
            0 => format!(
                "Level Zero finds no Intel GPU: install libze-intel-gpu1 {INTEL_PACKAGES}, and check access to /dev/dri"
            ),
            count => format!("there is no {id}: choose level-zero:0 to level-zero:{}", count - 1),
        })
    })?;
    // SAFETY: the loader's handles stay live. The engine owns the list, waits for it, and keeps the context longer.
    unsafe {
        let create = |context| (api.zeContextCreate)(gpu.driver, &ze_context_desc_t::default(), context);
        let context = Owned::new(create, api.zeContextDestroy).map_err(failed(id, "start"))?;
        let handle = context.handle;
        start(id, gpu, context, |groups| {
            let mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
            let group = ze_command_queue_desc_t { ordinal: groups[0], mode, ..Default::default() };
            let create = |list| (api.zeCommandListCreateImmediate)(handle, gpu.device, &group, list);
            Owned::new(create, api.zeCommandListDestroy).map(Port::Immediate).map_err(failed(id, "start"))
        })
    }
}

/// `port` is given the ordinals of the queue groups that run kernels, of which there is at least one.
///
/// # Safety
/// The terms of [`Context::new`] and [`Engine::new`] hold.
unsafe fn start(id: DeviceId, gpu: Gpu, context: Owned, port: impl FnOnce(&[u32]) -> Result<Port>) -> Result<Spirv> {
    let api = &loader()?.api;
    // SAFETY: the caller vouches for the handles.
    let (mut described, context) = unsafe {
        (describe(api, gpu).map_err(failed(id, "describe itself"))?, Context::new(id, api, context, gpu.device))
    };
    if described.compute_groups.is_empty() {
        return Err(Error::unsupported(format!("{id} has no queue that runs kernels: choose another device")));
    }
    let compiler = Compiler::choose(id, &mut described)?;
    // SAFETY: the caller vouches for the port.
    let engine = unsafe { Engine::new(context.clone(), port(&described.compute_groups)?) };
    let (stated_limit, limit) = (described.stated_limit, described.stated_limit.max(described.properties.memory));
    Ok(Spirv::new(id, described.properties, ZeQueue { engine, compiler, context, stated_limit, limit }, open))
}
