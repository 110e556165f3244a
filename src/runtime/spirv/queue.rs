//! The few commands in which OpenCL and Level Zero differ, and the driver's objects that pass through them.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::sync::Arc;

use kernels::problem::Result;

use super::memory::Memory;
use crate::runtime::process;

/// A handle to a driver's object, or an address in its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: a handle is only a name, which the host never reads through. Both APIs let any thread use it; where two
// threads may not do so at once, its owner holds a lock.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Default for Handle {
    fn default() -> Self {
        Self::NULL
    }
}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

#[derive(Clone, Copy)]
pub enum Kind {
    Memory,
    Program,
    Kernel,
}

/// A handle that a queue made, and takes back when this is dropped.
pub struct Object {
    queue: Arc<dyn Queue>,
    kind: Kind,
    handle: Handle,
}

impl Object {
    /// # Safety
    /// `queue` made `handle` as a `kind`, and nothing else releases it.
    pub unsafe fn new(queue: Arc<dyn Queue>, kind: Kind, handle: Handle) -> Self {
        Self { queue, kind, handle }
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if !process::has_inherited_drivers() {
            // SAFETY: this is the handle's one owner.
            unsafe { self.queue.release(self.kind, self.handle) }
        }
    }
}

pub enum Value {
    Word(u32),
    Long(u64),
    /// A memory argument, given as the start of its whole allocation.
    Memory(Memory),
}

/// A kernel whose arguments are set, and its grid.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub kernel: &'a Object,
    pub blocks: u32,
    pub threads: u32,
}

/// A point in a queue's work.
pub trait Signal: Send + Sync {
    fn handle(&self) -> Handle;
    fn wait(&self) -> Result<()>;
}

/// One queue of an API. Each command starts after all earlier ones have ended, the caller's own among them, whatever
/// order the driver's queue keeps by itself. All objects and memory passed to it must be its own.
pub trait Queue: Any + Send + Sync {
    /// Allocates at least one byte, aligned for block I/O.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<(Object, Memory)>;
    /// Allocates memory that kernels write in place and the host reads at its handle, if the API guarantees such.
    fn allocate_on_host(self: Arc<Self>, bytes: usize) -> Result<Option<(Object, Memory)>>;
    /// The unified shared memory of this context that `pointer` points into: its start and its bytes.
    fn locate(&self, pointer: Handle) -> Result<Option<(Handle, usize)>>;
    /// Destroys an object once the work queued so far no longer needs it.
    ///
    /// # Safety
    /// This queue made `handle` as a `kind`, and it is not used again.
    unsafe fn release(&self, kind: Kind, handle: Handle);

    /// Clears the first `bytes` of an allocation that has as many.
    fn zero(&self, to: &Object, bytes: usize) -> Result<()>;
    /// Copies to the start of an allocation that is long enough, and waits for that.
    fn write(&self, to: &Object, data: &[u8]) -> Result<()>;
    /// Copies from `offset` bytes into an allocation that is long enough, and waits for that.
    fn read(&self, from: Memory, offset: usize, to: &mut [u8]) -> Result<()>;
    /// As `read`, without the wait, for an API that has no memory [on the host](Self::allocate_on_host).
    ///
    /// # Safety
    /// `to` has that many bytes, and stays valid until the queue has done the copy.
    unsafe fn read_later(&self, _from: Memory, _offset: usize, _to: *mut c_void, _bytes: usize) -> Result<()> {
        unreachable!("kernels write to the host's memory themselves")
    }

    /// Compiles a program from OpenCL C, with the options of an OpenCL compiler.
    fn compile(self: Arc<Self>, text: &str, options: &str) -> Result<Object>;
    /// The binary from which [`load`](Self::load) makes the same program.
    fn binary(&self, program: &Object) -> Result<Vec<u8>>;
    fn load(self: Arc<Self>, binary: &[u8], options: &str) -> Result<Object>;
    /// Creates a program's kernel, for blocks of `threads`.
    fn kernel(self: Arc<Self>, program: &Object, name: &CStr, threads: u32) -> Result<Object>;
    /// Lets a kernel reach all unified shared memory of the context, whether or not an argument names it.
    ///
    /// # Safety
    /// No other thread is using the kernel.
    unsafe fn follow_pointers(&self, kernel: &Object) -> Result<()>;

    /// # Safety
    /// The kernel declares that type at `index`, and no other thread is using it.
    unsafe fn set_argument(&self, kernel: &Object, index: u32, value: Value) -> Result<()>;
    /// # Safety
    /// Each kernel stays within its arguments' memory and any that it may
    /// [follow pointers](Self::follow_pointers) to, and no other thread is using it.
    unsafe fn launch(&self, dispatches: &mut dyn Iterator<Item = Dispatch<'_>>) -> Result<()>;

    /// Holds later commands back until all of `events`, at least one, have happened.
    ///
    /// # Safety
    /// They are live events of this API and context.
    unsafe fn wait_for(&self, events: &[Handle]) -> Result<()>;
    /// Records an event at the end of the work queued so far.
    fn record(&self) -> Result<Arc<dyn Signal>>;
    fn synchronize(&self) -> Result<()>;
}
