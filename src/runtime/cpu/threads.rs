//! The threads on which the CPU multiplies: rayon's, unless a fork has left those behind.

use std::sync::Mutex;

use kernels::problem::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::cache::lock;
use crate::runtime::process;

/// Runs `work`, which may use rayon.
pub fn with(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    /// The pool of each forked process, by its number of forks. One whose threads are gone cannot be dropped.
    static POOLS: Mutex<Vec<(u32, &ThreadPool)>> = Mutex::new(Vec::new());
    let forks = process::forks();
    if forks == 0 {
        return work();
    }
    let mut pools = lock(&POOLS);
    if pools.last().is_none_or(|&(made_after, _)| made_after != forks) {
        let pool = ThreadPoolBuilder::new().build();
        let pool = pool.map_err(|error| Error::driver(format!("the CPU cannot start its threads: {error}")))?;
        pools.push((forks, Box::leak(Box::new(pool))));
    }
    let (_, pool) = pools[pools.len() - 1];
    drop(pools);
    pool.install(work)
}
