//! The pinned host memory into which kernels write their faults.

use std::sync::Arc;

use cudarc::driver::sys;
use kernels::problem::Result;

use super::queue::{Handle, Queue, Resource, outside_capture};
use crate::runtime::faults::{RECORDS_BYTES, Records};

/// Pinned memory. With unified addressing, which every 64-bit host has, a kernel reaches it at the host's address.
pub struct Mapped(pub Arc<Resource>);

impl Mapped {
    pub fn new(queue: &Queue) -> Result<Self> {
        queue.enter()?;
        let mut host = std::ptr::null_mut();
        // SAFETY: the context is current, and the memory is written only once it exists.
        unsafe {
            outside_capture(|| sys::cuMemHostAlloc(&mut host, RECORDS_BYTES, sys::CU_MEMHOSTALLOC_DEVICEMAP).result())
                .map_err(queue.failed("pin host memory"))?;
            host.write_bytes(0, RECORDS_BYTES);
        }
        Ok(Self(queue.own(Handle::Pinned(host))))
    }
}

// SAFETY: the driver aligns the memory to a page, and the resource keeps it.
unsafe impl Records for Mapped {
    fn host(&self) -> *mut u64 {
        std::ptr::with_exposed_provenance_mut(self.0.address() as usize)
    }
}
