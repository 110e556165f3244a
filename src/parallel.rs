//! Shares a short job among all cores, on threads that end with it.
//!
//! A pool would not do: its threads are gone in a forked child, and one that steals the caller's own tasks could come
//! back for a lock that the caller holds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// What `work` makes of each item, in order. The items are also started in order.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || {
        let indices = iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let helpers = (1..cores().min(items.len())).flat_map(|_| thread::Builder::new().spawn_scoped(scope, share));
        let (helpers, mut results) = (helpers.collect::<Vec<_>>(), share());
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
