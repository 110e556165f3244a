//! Device memory as a call uses it: our own allocations, and the buffers and pointers that a caller lends.

use std::sync::Arc;

use kernels::problem::Result;

use super::queue::{Handle, Object, Queue};

/// The most bytes that Intel's GPUs reach with the 32-bit offsets that their compiler prefers.
const SHORT_REACH: usize = 0xffff_e000;

/// A whole allocation, and the place in it from which a view counts its offset.
#[derive(Clone, Copy)]
pub struct Memory {
    /// A `cl_mem`, or the first byte of unified shared memory.
    pub handle: Handle,
    pub is_pointer: bool,
    pub bytes: usize,
    pub start: usize,
    /// An address with the same alignment as the byte at `start`.
    pub address: u64,
}

impl Memory {
    /// The memory of an empty view.
    pub const NONE: Self = Self::buffer(Handle::NULL, 0, 0);

    /// A `cl_mem` that begins `origin` bytes into well-aligned memory.
    pub const fn buffer(handle: Handle, bytes: usize, origin: usize) -> Self {
        Self { handle, is_pointer: false, bytes, start: 0, address: origin as u64 }
    }

    pub fn unified(base: Handle, bytes: usize, start: usize) -> Self {
        Self { handle: base, is_pointer: true, bytes, start, address: (base.0.addr() + start) as u64 }
    }
}

/// Whether only kernels with 64-bit addresses reach all of an allocation of `bytes`.
pub fn is_large(bytes: usize) -> bool {
    bytes > SHORT_REACH
}

/// Memory of our own. It outlives the work that is queued on it.
pub struct Allocation {
    pub(super) object: Object,
    pub memory: Memory,
}

impl Allocation {
    pub(super) fn new(queue: &Arc<dyn Queue>, bytes: usize) -> Result<Self> {
        // Neither API allows empty allocations.
        let (object, memory) = queue.clone().allocate(bytes.max(1))?;
        Ok(Self { object, memory: Memory { bytes, ..memory } })
    }
}
