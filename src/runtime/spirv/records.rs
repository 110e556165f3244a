//! The memory into which kernels write their faults, and the host's copy of it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kernels::problem::{RECORD_BYTES, Result};

use super::memory::{Allocation, Memory};
use super::queue::Queue;
use crate::runtime::faults::{RECORDS_BYTES, Records};

pub struct Mirrored {
    queue: Arc<dyn Queue>,
    allocation: Allocation,
    /// The host's copy, if it cannot read the allocation itself. It is updated after each run that can report a fault.
    copy: Option<Box<[AtomicU64]>>,
}

impl Mirrored {
    pub fn new(queue: &Arc<dyn Queue>) -> Result<Self> {
        let (allocation, copy) = match queue.clone().allocate_on_host(RECORDS_BYTES)? {
            Some((object, memory)) => {
                // SAFETY: the memory is the host's, has that many bytes, and is new.
                unsafe { memory.handle.0.write_bytes(0, RECORDS_BYTES) };
                (Allocation { object, memory }, None)
            }
            None => {
                let allocation = Allocation::new(queue, RECORDS_BYTES)?;
                queue.zero(&allocation.object, RECORDS_BYTES)?;
                (allocation, Some((0..RECORDS_BYTES / size_of::<u64>()).map(|_| AtomicU64::new(0)).collect()))
            }
        };
        Ok(Self { queue: queue.clone(), allocation, copy })
    }

    pub fn memory(&self) -> Memory {
        self.allocation.memory
    }

    /// Lets the host see the record at `offset`, once the work queued so far has ended.
    pub fn publish(&self, offset: usize) -> Result<()> {
        if self.copy.is_none() {
            return Ok(());
        }
        // SAFETY: the record lies within both memories, and the copy is not freed before the queue is idle.
        unsafe {
            self.queue.read_later(self.memory(), offset, self.host().byte_add(offset).cast(), RECORD_BYTES as usize)
        }
    }
}

// SAFETY: both kinds of memory are aligned, have that size, and live as long as this value.
unsafe impl Records for Mirrored {
    fn host(&self) -> *mut u64 {
        self.copy.as_ref().map_or(self.memory().handle.0.cast(), |copy| copy.as_ptr().cast_mut().cast())
    }
}

impl Drop for Mirrored {
    fn drop(&mut self) {
        if self.copy.is_some() && self.queue.synchronize().is_err() {
            std::mem::forget(self.copy.take());
        }
    }
}
