//! The threads that compile while the caller goes on. They are few, they exist only while there is work, and no device is
//! dropped, and the process neither forks nor exits, while one is in a driver.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;
use std::{env, thread};

use tracing::warn;

use crate::cache::lock;
use crate::parallel;
use crate::runtime::process;

/// The most threads, unless the environment asks for more, and the most jobs that wait for one.
const MAX_THREADS: usize = 16;
const MAX_WAITING: usize = 256;
/// A handler is never removed, and by this many a compiler has long registered all its destructors.
const MAX_EXIT_HANDLERS: usize = 4096;
/// The longest that a fork waits for jobs. One may be waiting for a kernel that the forking thread compiles.
const FORK_PATIENCE: Duration = Duration::from_secs(10);
/// A driver's compiler expects the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

static POOL: Mutex<Pool> = Mutex::new(Pool {
    waiting: VecDeque::new(),
    running: Vec::new(),
    threads: 0,
    pauses: 0,
    exit_handlers: 0,
    is_open: true,
});
static CHANGED: Condvar = Condvar::new();

static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let stated = env::var("ANYGEMM_COMPILE_THREADS").ok().filter(|text| !text.is_empty()).and_then(|text| {
        text.trim()
            .parse()
            .inspect_err(|_| warn!("ANYGEMM_COMPILE_THREADS is {text:?}, not a number, so it is ignored"))
            .ok()
    });
    stated.unwrap_or_else(|| (parallel::cores() - 1).clamp(1, MAX_THREADS))
});

struct Pool {
    waiting: VecDeque<Job>,
    running: Vec<Owner>,
    threads: usize,
    /// How many forks are under way, during which no job begins.
    pauses: usize,
    exit_handlers: usize,
    /// False once the process is exiting.
    is_open: bool,
}

impl Pool {
    fn renew_exit_handler(&mut self) {
        if self.threads > 0 && self.exit_handlers < MAX_EXIT_HANDLERS {
            self.exit_handlers += 1;
            process::at_exit(close);
        }
    }
}

struct Job {
    owner: Owner,
    priority: Priority,
    work: Box<dyn FnOnce() + Send>,
}

/// What a job compiles, the more urgent first. A call may have to wait for a member, but never for a takeover.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Priority {
    Member,
    Takeover,
}

/// The device on whose behalf a job is done.
#[derive(Clone, Copy, PartialEq)]
pub struct Owner(u64);

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Queues `job`, unless there is no room or no thread for it, and tells whether it did.
    pub fn submit(self, priority: Priority, job: impl FnOnce() + Send + 'static) -> bool {
        static WATCHING_FORKS: Once = Once::new();
        WATCHING_FORKS.call_once(|| process::around_forks(pause, resume));
        let mut pool = lock(&POOL);
        let most = if priority == Priority::Member { MAX_WAITING } else { MAX_WAITING / 2 };
        if !pool.is_open || pool.waiting.len() >= most {
            return false;
        }
        let builder = thread::Builder::new().name("anygemm-compile".into()).stack_size(STACK_BYTES);
        if pool.threads < *THREADS && builder.spawn(work).is_ok() {
            pool.threads += 1;
        }
        if pool.threads > 0 {
            let place = pool.waiting.partition_point(|other| other.priority <= priority);
            pool.waiting.insert(place, Job { owner: self, priority, work: Box::new(job) });
            pool.renew_exit_handler();
        }
        pool.threads > 0
    }

    /// Waits for all of its jobs.
    pub fn wait(self) {
        wait_while(lock(&POOL), |pool| {
            pool.running.contains(&self) || pool.waiting.iter().any(|job| job.owner == self)
        });
    }

    /// Drops its jobs that have not begun, and waits for the others.
    pub fn cancel(self) {
        let mut pool = lock(&POOL);
        let (own, others): (VecDeque<_>, _) = pool.waiting.drain(..).partition(|job| job.owner == self);
        pool.waiting = others;
        wait_while(pool, |pool| pool.running.contains(&self));
        drop(own);
    }
}

/// Whether any job is ever done.
pub fn is_enabled() -> bool {
    *THREADS > 0
}

/// How many more jobs would begin at once.
pub fn idle_threads() -> usize {
    let pool = lock(&POOL);
    THREADS.saturating_sub(pool.running.len() + pool.waiting.len())
}

/// Puts the wait for jobs ahead of the destructors that a compiler has registered while it ran.
pub fn renew_exit_handler() {
    lock(&POOL).renew_exit_handler();
}

fn wait_while(pool: MutexGuard<'_, Pool>, is_busy: impl FnMut(&mut Pool) -> bool) {
    drop(CHANGED.wait_while(pool, is_busy).unwrap_or_else(PoisonError::into_inner));
}

fn work() {
    process::IS_BACKGROUND.set(true);
    let mut pool = lock(&POOL);
    loop {
        pool = CHANGED.wait_while(pool, |pool| pool.pauses > 0).unwrap_or_else(PoisonError::into_inner);
        let Some(Job { owner, work, .. }) = pool.waiting.pop_front() else { break };
        pool.running.push(owner);
        drop(pool);
        // A call that needs the kernel compiles it again, and so meets the same panic itself.
        _ = panic::catch_unwind(AssertUnwindSafe(work));
        pool = lock(&POOL);
        let place = pool.running.iter().position(|&other| other == owner).expect("the job was running");
        pool.running.swap_remove(place);
        CHANGED.notify_all();
    }
    pool.threads -= 1;
}

/// Whether this thread must not wait for the pool: it is one of its threads, or in a forked child, which has none.
fn cannot_wait() -> bool {
    process::has_inherited_drivers() || process::IS_BACKGROUND.get()
}

/// A child would inherit the locks that a job holds, and nothing there would release them.
extern "C" fn pause() {
    if !cannot_wait() {
        let mut pool = lock(&POOL);
        pool.pauses += 1;
        drop(CHANGED.wait_timeout_while(pool, FORK_PATIENCE, |pool| !pool.running.is_empty()));
    }
}

extern "C" fn resume() {
    if !cannot_wait() {
        let mut pool = lock(&POOL);
        pool.pauses = pool.pauses.saturating_sub(1);
        CHANGED.notify_all();
    }
}

extern "C" fn close() {
    if cannot_wait() {
        return;
    }
    let mut pool = lock(&POOL);
    pool.is_open = false;
    std::mem::forget(std::mem::take(&mut pool.waiting));
    CHANGED.notify_all();
    wait_while(pool, |pool| !pool.running.is_empty());
}
