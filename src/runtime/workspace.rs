//! The bound on a device's workspace.

use std::sync::atomic::{AtomicUsize, Ordering};

use kernels::problem::{Result, require};

/// The bytes up to which a workspace may be larger than any plan needs.
const MAX_DOUBLED: usize = 128 << 20;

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

    /// The size of the workspace that replaces one of `held` bytes, to have `bytes`. A small one doubles, so that sizes
    /// which grow from call to call seldom allocate.
    pub fn grown(&self, held: usize, bytes: usize) -> usize {
        bytes.max(held.saturating_mul(2).min(MAX_DOUBLED).min(self.get()))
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
