//! The commands of an OpenCL queue. On one that is out of order, barriers keep ours in order.

use std::ffi::{CStr, c_void};
use std::ptr::{self, null};
use std::sync::Arc;

use kernels::problem::{Error, Result};
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, CL_TRUE, cl_command_queue, cl_event};
use opencl3::{event, kernel, program};

use super::usm::{INDIRECT_ACCESS, Usm, checked};
use crate::runtime::id::DeviceId;
use crate::runtime::spirv::cl::{Context, Counted, failed};
use crate::runtime::spirv::{Dispatch, Handle, Kind, Memory, Object, Properties, Queue, Signal, Value};

use opencl3::command_queue::{self as commands, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES};

/// `CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL`, with which a buffer on an Intel GPU may pass the device's stated limit.
const UNRESTRICTED_SIZE: u64 = 1 << 23;

pub struct ClQueue {
    queue: Counted,
    pub context: Context,
    out_of_order: bool,
    usm: Option<Usm>,
    /// The bytes of the largest buffer: as the device states it, and with [`UNRESTRICTED_SIZE`].
    stated_limit: u64,
    limit: u64,
}

struct Marker {
    id: DeviceId,
    event: Counted,
}

impl Signal for Marker {
    fn handle(&self) -> Handle {
        Handle(self.event.get())
    }

    fn wait(&self) -> Result<()> {
        event::wait_for_events(&[self.event.get()]).map_err(failed(self.id, "finish its work"))
    }
}

/// Releases the event of a command that was queued.
fn unwatched(queued: Result<cl_event, i32>) -> Result<(), i32> {
    // SAFETY: a new event has one reference, which is ours.
    unsafe { event::release_event(queued?) }
}

impl ClQueue {
    pub fn new(context: Context, queue: Counted, properties: &Properties) -> opencl3::Result<Self> {
        let modes = commands::get_command_queue_info(queue.get(), CL_QUEUE_PROPERTIES)?.to_ulong();
        let stated_limit = context.device.max_mem_alloc_size()?;
        Ok(Self {
            queue,
            out_of_order: modes & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0,
            usm: Usm::of(&context.device),
            stated_limit,
            limit: if properties.is_intel_gpu() { properties.memory.max(stated_limit) } else { stated_limit },
            context,
        })
    }

    fn id(&self) -> DeviceId {
        self.context.id
    }

    fn usm(&self) -> Result<&Usm> {
        self.usm.as_ref().ok_or_else(|| {
            Error::unsupported(format!("{} lacks cl_intel_unified_shared_memory: lend it a cl_mem instead", self.id()))
        })
    }

    /// Makes all later commands wait for all earlier ones, where the queue does not.
    fn separate(&self) -> Result<(), i32> {
        if !self.out_of_order {
            return Ok(());
        }
        // SAFETY: the wait list is empty.
        unwatched(unsafe { commands::enqueue_barrier_with_wait_list(self.queue.get(), 0, null()) })
    }

    fn in_order(&self, command: impl FnOnce(cl_command_queue) -> Result<(), i32>) -> Result<(), i32> {
        self.separate()?;
        command(self.queue.get())?;
        self.separate()
    }
}

impl Queue for ClQueue {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<(Object, Memory)> {
        if bytes as u64 > self.limit {
            return Err(Error::cannot_allocate(self.id(), bytes, &format!(", as a buffer has at most {}", self.limit)));
        }
        let flags = CL_MEM_READ_WRITE | if bytes as u64 > self.stated_limit { UNRESTRICTED_SIZE } else { 0 };
        // SAFETY: no host pointer is given, and the new buffer has one reference.
        unsafe {
            let buffer = create_buffer(self.context.context.get(), flags, bytes, ptr::null_mut());
            let buffer = Handle(buffer.map_err(failed(self.id(), format_args!("allocate {bytes} bytes")))?);
            Ok((Object::new(self, Kind::Memory, buffer), Memory::buffer(buffer, bytes, 0)))
        }
    }

    fn allocate_on_host(self: Arc<Self>, _: usize) -> Result<Option<(Object, Memory)>> {
        Ok(None)
    }

    fn locate(&self, pointer: Handle) -> Result<Option<(Handle, usize)>> {
        // SAFETY: we hold a reference to the context.
        unsafe { self.usm()?.locate(self.context.context.get(), pointer) }.map_err(failed(self.id(), "find a pointer"))
    }

    unsafe fn release(&self, kind: Kind, Handle(object): Handle) {
        // SAFETY: the caller gives up its reference. OpenCL keeps an object for as long as queued work uses it.
        _ = unsafe {
            match kind {
                Kind::Memory => release_mem_object(object),
                Kind::Program => program::release_program(object),
                Kind::Kernel => kernel::release_kernel(object),
            }
        };
    }

    fn zero(&self, to: &Object, bytes: usize) -> Result<()> {
        let pattern = ptr::from_ref(&0_u8).cast();
        // SAFETY: the driver checks the range, and copies the pattern before it returns.
        let fill =
            |queue| unsafe { commands::enqueue_fill_buffer(queue, to.handle().0, pattern, 1, 0, bytes, 0, null()) };
        self.in_order(|queue| unwatched(fill(queue))).map_err(failed(self.id(), format_args!("clear {bytes} bytes")))
    }

    fn write(&self, to: &Object, data: &[u8]) -> Result<()> {
        let (to, bytes, from) = (to.handle().0, data.len(), data.as_ptr().cast());
        // SAFETY: the call blocks until `data` has been read.
        let write =
            |queue| unsafe { commands::enqueue_write_buffer(queue, to, CL_BLOCKING, 0, bytes, from, 0, null()) };
        self.in_order(|queue| unwatched(write(queue))).map_err(failed(self.id(), format_args!("upload {bytes} bytes")))
    }

    fn read(&self, from: Memory, offset: usize, to: &mut [u8]) -> Result<()> {
        let usm = from.is_pointer.then(|| self.usm()).transpose()?;
        let (from, bytes, to) = (from.handle.0, to.len(), to.as_mut_ptr().cast::<c_void>());
        // SAFETY: the range lies within a checked view, and the call blocks until `to` has been written.
        let read = |queue| unsafe {
            match usm {
                Some(usm) => {
                    let from = from.wrapping_byte_add(offset);
                    checked((usm.copy)(queue, CL_BLOCKING, to, from, bytes, 0, null(), ptr::null_mut()))
                }
                None => {
                    unwatched(commands::enqueue_read_buffer(queue, from, CL_BLOCKING, offset, bytes, to, 0, null()))
                }
            }
        };
        self.in_order(read).map_err(failed(self.id(), format_args!("download {bytes} bytes")))
    }

    unsafe fn read_later(&self, from: Memory, offset: usize, to: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks the range, and the caller vouches for `to`.
        let read = |queue| unsafe {
            unwatched(commands::enqueue_read_buffer(
                queue,
                from.handle.0,
                CL_NON_BLOCKING,
                offset,
                bytes,
                to,
                0,
                null(),
            ))
        };
        let queued = self.in_order(read).and_then(|()| commands::flush(self.queue.get()));
        queued.map_err(failed(self.id(), format_args!("download {bytes} bytes")))
    }

    fn compile(self: Arc<Self>, text: &str, options: &str) -> Result<Object> {
        let program = self.context.compile(text, options)?.into_handle();
        // SAFETY: the reference passes to the object.
        Ok(unsafe { Object::new(self, Kind::Program, program) })
    }

    fn binary(&self, program: &Object) -> Result<Vec<u8>> {
        self.context.binary(program.handle())
    }

    fn load(self: Arc<Self>, binary: &[u8], options: &str) -> Result<Object> {
        let program = self.context.load(binary, options)?.into_handle();
        // SAFETY: the reference passes to the object.
        Ok(unsafe { Object::new(self, Kind::Program, program) })
    }

    fn kernel(self: Arc<Self>, program: &Object, name: &CStr, _: u32) -> Result<Object> {
        let kernel = kernel::create_kernel(program.handle().0, name).map_err(failed(self.id(), "load a kernel"))?;
        // SAFETY: a new kernel has one reference.
        Ok(unsafe { Object::new(self, Kind::Kernel, Handle(kernel)) })
    }

    unsafe fn follow_pointers(&self, kernel: &Object) -> Result<()> {
        if self.usm.is_none() {
            return Err(Error::unsupported(format!(
                "{} lacks cl_intel_unified_shared_memory, so its kernels cannot follow pointers: choose the matrices \
                 with gather_batch and scatter_batch",
                self.id()
            )));
        }
        // SAFETY: each switch is a `cl_bool`, which the driver copies before it returns.
        let allow = |kind| unsafe {
            kernel::set_kernel_exec_info(kernel.handle().0, kind, size_of_val(&CL_TRUE), ptr::from_ref(&CL_TRUE).cast())
        };
        INDIRECT_ACCESS.into_iter().try_for_each(allow).map_err(failed(self.id(), "let a kernel follow pointers"))
    }

    unsafe fn set_argument(&self, kernel: &Object, index: u32, value: Value) -> Result<()> {
        let kernel = kernel.handle().0;
        // SAFETY: the caller vouches for the type, and the driver copies the value before it returns.
        let set = unsafe {
            match value {
                Value::Word(word) => kernel::set_kernel_arg(kernel, index, 4, (&raw const word).cast()),
                Value::Long(long) => kernel::set_kernel_arg(kernel, index, 8, (&raw const long).cast()),
                Value::Memory(Memory { handle, is_pointer: true, .. }) => {
                    checked((self.usm()?.set_argument)(kernel, index, handle))
                }
                Value::Memory(Memory { handle, .. }) => {
                    kernel::set_kernel_arg(kernel, index, size_of::<Handle>(), (&raw const handle).cast())
                }
            }
        };
        set.map_err(failed(self.id(), format_args!("set argument {index} of a kernel")))
    }

    unsafe fn launch(&self, dispatches: &mut dyn Iterator<Item = Dispatch<'_>>) -> Result<()> {
        let queue = self.queue.get();
        let launch = || {
            self.separate()?;
            for Dispatch { kernel, blocks, threads } in dispatches {
                let (kernel, local, global) = (kernel.handle().0, threads as usize, threads as usize * blocks as usize);
                // SAFETY: the caller vouches for the kernel, and the grid has one dimension.
                unwatched(unsafe {
                    commands::enqueue_nd_range_kernel(queue, kernel, 1, null(), &global, &local, 0, null())
                })?;
                self.separate()?;
            }
            commands::flush(queue)
        };
        launch().map_err(failed(self.id(), "launch a kernel"))
    }

    unsafe fn wait_for(&self, events: &[Handle]) -> Result<()> {
        let (count, events) = (events.len() as u32, events.as_ptr().cast());
        // SAFETY: the caller vouches for the events, and a handle is laid out as one.
        unwatched(unsafe { commands::enqueue_barrier_with_wait_list(self.queue.get(), count, events) })
            .map_err(failed(self.id(), format_args!("wait for {count} events")))
    }

    fn record(&self) -> Result<Arc<dyn Signal>> {
        let (id, queue) = (self.id(), self.queue.get());
        // SAFETY: with no wait list a marker follows all earlier commands. Its new event has one reference.
        let event = unsafe {
            let event = commands::enqueue_marker_with_wait_list(queue, 0, null());
            Counted::new(event.map_err(failed(id, "record an event"))?, event::release_event)
        };
        // Another queue may wait only for what has been flushed.
        commands::flush(queue).map_err(failed(id, "record an event"))?;
        Ok(Arc::new(Marker { id, event }))
    }

    fn synchronize(&self) -> Result<()> {
        commands::finish(self.queue.get()).map_err(failed(self.id(), "finish its work"))
    }
}
