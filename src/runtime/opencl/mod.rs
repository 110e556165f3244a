//! The OpenCL runtime: one context and one in-order queue on one device. The loader is opened at run time.

mod discover;
mod executable;

use std::sync::{Arc, Mutex};

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::error_codes::{self, ClError};
use opencl3::memory::CL_MEM_READ_WRITE;
use opencl3::types::CL_BLOCKING;

pub(crate) use self::discover::{count, open};
use self::executable::{Compiled, Launches};
use super::{Description, Executable, Request, Runtime, Source};
use crate::cache::Cache;
use crate::kernels::spec::Spec;
use crate::planner::{self, Chip};
use crate::{DeviceId, Error, Result, Target};

/// How many compiled programs a device keeps at least.
const PROGRAMS: usize = 256;

/// OpenCL itself keeps a buffer alive while queued work uses it.
pub(crate) struct Buffer {
    memory: opencl3::memory::Buffer<u8>,
    bytes: usize,
}

/// The part of the runtime that its executables need too.
struct Queue {
    id: DeviceId,
    context: Context,
    queue: CommandQueue,
    /// The bytes of the largest buffer.
    max_allocation: u64,
    /// Also held while a call's kernels are queued, so that two threads' passes do not interleave.
    workspace: Mutex<Option<Buffer>>,
}

struct OpenCl {
    description: Description,
    chip: Chip,
    build_options: &'static str,
    queue: Arc<Queue>,
    programs: Cache<Spec, Arc<Compiled>>,
}

/// Words a failure of the driver.
fn failed(id: DeviceId, action: &str) -> impl Fn(ClError) -> Error {
    move |error| match error.0 {
        error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | error_codes::CL_OUT_OF_HOST_MEMORY => {
            Error::OutOfMemory(format!(
                "{id} has too little memory to {action} ({error}): drop other matrices, or multiply in smaller blocks"
            ))
        }
        _ => Error::Driver(format!("{id} failed to {action}: {error}")),
    }
}

impl Queue {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        if bytes as u64 > self.max_allocation {
            return Err(Error::out_of_memory(
                self.id,
                bytes,
                &format!(", as a buffer has at most {}", self.max_allocation),
            ));
        }
        // SAFETY: no host pointer is given. OpenCL has no empty buffers, so an empty one gets a byte.
        let memory = unsafe {
            opencl3::memory::Buffer::create(&self.context, CL_MEM_READ_WRITE, bytes.max(1), std::ptr::null_mut())
        };
        Ok(Buffer { memory: memory.map_err(failed(self.id, &format!("allocate {bytes} bytes")))?, bytes })
    }

    fn zero(&self, buffer: &mut Buffer, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks the range, and copies the pattern before it returns.
        let queued = unsafe { self.queue.enqueue_fill_buffer(&mut buffer.memory, &[0], 0, bytes, &[]) };
        queued.map(drop).map_err(failed(self.id, &format!("clear {bytes} bytes")))
    }
}

impl Runtime for OpenCl {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<super::Buffer> {
        self.queue.allocate(bytes).map(super::Buffer::OpenCl)
    }

    fn write(&self, buffer: &mut super::Buffer, data: Option<&[u8]>) -> Result<()> {
        let buffer = buffer.sink().opencl();
        match data {
            _ if buffer.bytes == 0 => Ok(()),
            None => self.queue.zero(buffer, buffer.bytes),
            Some(data) => {
                // SAFETY: the call blocks until `data` has been read.
                let written =
                    unsafe { self.queue.queue.enqueue_write_buffer(&mut buffer.memory, CL_BLOCKING, 0, data, &[]) };
                written.map(drop).map_err(failed(self.queue.id, &format!("upload {} bytes", data.len())))
            }
        }
    }

    fn read(&self, from: Source<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: the call blocks until `to` has been written.
        let read = unsafe { self.queue.queue.enqueue_read_buffer(&from.opencl().memory, CL_BLOCKING, offset, to, &[]) };
        read.map(drop).map_err(failed(self.queue.id, &format!("download {} bytes", to.len())))
    }

    fn prepare(&self, request: &Request) -> Result<Arc<dyn Executable>> {
        if let Some(target) = request.target.filter(|&target| target != Target::OpenCl) {
            return Err(Error::Unsupported(format!(
                "{} runs OpenCL C, not kernels for {target}: choose a CUDA device, or leave out the target",
                self.queue.id
            )));
        }
        let blueprint = planner::choose(&request.product, &self.chip, request.plan)?;
        let key = blueprint.spec.key();
        let build = || Compiled::new(&self.queue, crate::kernels::generate(&key), self.build_options).map(Arc::new);
        Ok(Arc::new(Launches::new(self.queue.clone(), self.programs.get(&key, build)?, &blueprint)))
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.queue.finish().map_err(failed(self.queue.id, "finish its work"))
    }
}
