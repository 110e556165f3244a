//! The events that OpenCL and Level Zero devices hand to the caller.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Weak};

use kernels::problem::Result;

use super::Session;
use super::queue::Signal;
use crate::runtime::process;

/// A point in the work of an OpenCL or Level Zero device: see [`Device::record`](crate::Device::record).
#[derive(Clone)]
pub struct Event(Arc<dyn Signal>, Weak<Session>);

impl Event {
    pub(super) fn new(signal: Arc<dyn Signal>, session: &Arc<Session>) -> Self {
        Self(signal, Arc::downgrade(session))
    }

    /// The `cl_event` or `ze_event_handle_t`, for the caller's own wait lists. It is valid while this or a clone
    /// lives, and must not be released, reset or signalled.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.handle().0
    }

    /// Waits until the work before the event has finished, and returns any [fault](crate::Error::Fault) in it.
    pub fn wait(&self) -> Result<()> {
        process::require_own_drivers()?;
        self.0.wait()?;
        self.1.upgrade().map_or(Ok(()), |session| session.after_wait())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:?})", self.as_raw())
    }
}
