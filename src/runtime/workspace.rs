//! The bound on a device's workspace.

use std::sync::atomic::{AtomicUsize, Ordering};

use kernels::problem::{Result, require};

/// The most bytes that the caller allows a workspace.
pub(crate) struct Limit(AtomicUsize);

impl Default for Limit {
    fn default() -> Self {
        Self(usize::MAX.into())
    }
}

impl Limit {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, bytes: usize) {
        self.0.store(bytes, Ordering::SeqCst);
    }

    /// Checks a run's workspace against the limit, which may have been lowered since it was planned.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        let limit = self.get();
        require!(
            bytes <= limit,
            "this GEMM was prepared with {bytes} bytes of workspace, but the limit is now {limit}: prepare it again"
        );
        Ok(())
    }
}
