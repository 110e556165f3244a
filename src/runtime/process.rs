//! What a fork and an exit mean for threads and drivers. A forked child has neither its parent's threads nor a working
//! copy of its drivers, and an exit destroys a driver's compiler under the threads that still use it.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use kernels::problem::{Error, Result};

/// The forks that lead to this process, since anygemm was first used; and how many there were when a driver's first
/// device was opened.
static FORKS: AtomicU32 = AtomicU32::new(0);
static DRIVER_OPENED: AtomicU32 = AtomicU32::new(u32::MAX);

thread_local! {
    /// Whether this thread compiles in the background, so that the caller knows nothing of what it does.
    pub(crate) static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

#[cfg(unix)]
unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> std::ffi::c_int;
}

/// Counts forks from now on, and notes it if a driver is `in_use`.
pub(crate) fn watch(in_use: bool) {
    static WATCHING: Once = Once::new();
    #[cfg(unix)]
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    WATCHING.call_once(|| {
        #[cfg(unix)]
        pthread_atfork(None, None, Some(count));
    });
    if in_use {
        DRIVER_OPENED.fetch_min(forks(), Ordering::Relaxed);
    }
}

pub(crate) fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// Whether the drivers and their devices belong to a process that this one was forked from.
pub(crate) fn has_inherited_drivers() -> bool {
    DRIVER_OPENED.load(Ordering::Relaxed) < forks()
}

pub(crate) fn require_own_drivers() -> Result<()> {
    match has_inherited_drivers() {
        false => Ok(()),
        true => Err(Error::unsupported(
            "this process was forked after a GPU driver had started, and so cannot use it: open devices after the \
             fork, start a new program, or use Device::cpu()",
        )),
    }
}

/// Has each fork call `before` first, and `after` in the parent.
pub(crate) fn around_forks(before: extern "C" fn(), after: extern "C" fn()) {
    cfg_if::cfg_if! {
        if #[cfg(unix)] { pthread_atfork(Some(before), Some(after), None); } else { _ = [before, after]; }
    }
}

/// Has an exit call `handler` before all that was registered so far, which includes the libraries' destructors. Windows
/// needs none: it stops the other threads before it unloads a library.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    cfg_if::cfg_if! {
        if #[cfg(unix)] { atexit(handler); } else { _ = handler; }
    }
}
