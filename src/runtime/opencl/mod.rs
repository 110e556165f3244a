//! The OpenCL runtime: one queue on one device, ours or the caller's. The loader is opened at run time.

mod lend;
mod queue;
mod usm;

use kernels::problem::{Error, Result};

pub(crate) use self::lend::{buffer, on_queue};
use self::queue::ClQueue;
use super::INTEL_PACKAGES;
use super::id::DeviceId;
use super::spirv::Spirv;
use super::spirv::cl::{self, Context, Counted, failed};
use opencl3::command_queue::{create_command_queue, release_command_queue};

pub(crate) fn count() -> usize {
    cl::devices().map_or(0, <[_]>::len)
}

pub(crate) fn open(index: usize) -> Result<Spirv> {
    let (id, devices) = (DeviceId::OpenCl(index), cl::devices()?);
    let device = devices.get(index).ok_or_else(|| {
        Error::no_driver(match devices.len() {
            0 => format!(
                "no OpenCL platform has a device: install your GPU's OpenCL driver, such as intel-opencl-icd \
                 {INTEL_PACKAGES}"
            ),
            count => format!("there is no {id}: choose opencl:0 to opencl:{}", count - 1),
        })
    })?;
    let context = Context::new(id, *device)?;
    // SAFETY: the device is the context's, and a new queue has one reference.
    let queue = unsafe {
        let queue = create_command_queue(context.context.get(), device.id(), 0).map_err(failed(id, "start"))?;
        Counted::new(queue, release_command_queue)
    };
    start(context, queue)
}

fn start(context: Context, queue: Counted) -> Result<Spirv> {
    let id = context.id;
    let describe = || {
        let properties = cl::properties(&context.device)?;
        Ok((ClQueue::new(context, queue, &properties)?, properties))
    };
    let (queue, properties) = describe().map_err(failed::<opencl3::error_codes::ClError>(id, "describe itself"))?;
    Ok(Spirv::new(id, properties, queue, open))
}
