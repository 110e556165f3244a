//! The runtime of the devices that run OpenCL C, written once against [`Queue`]. OpenCL and Level Zero each supply
//! that trait and a device's [`Properties`].

pub(super) mod cl;
mod event;
mod executable;
mod memory;
mod module;
mod properties;
mod queue;
mod records;

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use kernels::generate::Program;
use kernels::problem::{Chip, Error, Result, Target};

pub use self::event::Event;
pub(crate) use self::memory::{Allocation, Memory};
#[cfg(level_zero)]
pub(super) use self::module::LARGE_BUFFERS;
use self::module::Variants;
#[cfg(level_zero)]
pub(super) use self::properties::INTEL;
pub(super) use self::properties::Properties;
pub(crate) use self::queue::{Dispatch, Handle, Kind, Object, Queue, Signal, Value};
use self::records::Mirrored;
use super::disk_cache::DiskCache;
use super::faults::Faults;
use super::id::DeviceId;
use super::memory::Buffer;
use super::workspace::Limit;
use super::{Description, Module, Runtime, process};
use crate::cache::lock;

/// The state that the runtime shares with its executables.
struct Session {
    id: DeviceId,
    properties: Properties,
    queue: Arc<dyn Queue>,
    binaries: Option<DiskCache>,
    /// This lock is also held while a call's kernels are queued: a kernel keeps its arguments, and two threads' kernels
    /// must not interleave.
    workspace: Mutex<Option<Allocation>>,
    limit: Limit,
    /// The fault records, which are allocated for the first kernel that can report a fault.
    faults: OnceLock<Faults<Mirrored>>,
}

impl Session {
    fn faults(&self) -> Result<&Faults<Mirrored>> {
        if let Some(faults) = self.faults.get() {
            return Ok(faults);
        }
        let records = Mirrored::new(&self.queue)?;
        Ok(self.faults.get_or_init(|| Faults::new(self.id, records)))
    }

    /// Reports any fault that kernels found, after a wait for them.
    fn after_wait(&self) -> Result<()> {
        self.faults.get().map_or(Ok(()), Faults::after_wait)
    }
}

pub(crate) struct Spirv {
    description: Description,
    session: Arc<Session>,
    /// Opens the same device again, with a context and a queue of its own.
    reopen: Box<dyn Fn() -> Result<Self> + Send + Sync>,
}

impl Spirv {
    /// `open` is the API's way to open the device of an index.
    pub(super) fn new(
        id: DeviceId,
        properties: Properties,
        queue: impl Queue,
        open: fn(usize) -> Result<Self>,
    ) -> Self {
        let (DeviceId::OpenCl(index) | DeviceId::LevelZero(index)) = id else { unreachable!("{id} runs no OpenCL C") };
        let (description, queue, binaries) = (properties.description(id), Arc::new(queue), DiskCache::locate());
        let (workspace, limit, faults) = Default::default();
        Self {
            description,
            session: Arc::new(Session { id, properties, queue, binaries, workspace, limit, faults }),
            reopen: Box::new(move || open(index)),
        }
    }

    /// Downcasts `runtime`, or gives an error that says that it lacks `what`.
    pub fn of<'a>(runtime: &'a dyn Runtime, what: &str) -> Result<&'a Self> {
        if runtime.description().target.is_some() {
            process::require_own_drivers()?;
        }
        (runtime as &dyn Any).downcast_ref().ok_or_else(|| {
            Error::unsupported(format!(
                "{} has no {what}: choose an OpenCL or Level Zero device",
                runtime.description().id
            ))
        })
    }

    pub fn queue(&self) -> &dyn Queue {
        &*self.session.queue
    }

    pub fn record(&self) -> Result<Event> {
        process::require_own_drivers()?;
        Ok(Event::new(self.queue().record()?, &self.session))
    }
}

impl Runtime for Spirv {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        process::require_own_drivers()?;
        Allocation::new(&self.session.queue, bytes).map(Buffer::Spirv)
    }

    fn write(&self, buffer: &mut Buffer, data: Option<&[u8]>) -> Result<()> {
        let Buffer::Spirv(Allocation { object, memory }) = buffer else {
            unreachable!("a runtime is handed only its own memory")
        };
        process::require_own_drivers()?;
        match data {
            _ if memory.bytes == 0 => Ok(()),
            None => self.session.queue.zero(object, memory.bytes),
            Some(data) => self.session.queue.write(object, data),
        }
    }

    fn read(&self, from: super::Memory<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        process::require_own_drivers()?;
        let from = from.spirv();
        self.session.queue.read(from, from.start + offset, to)?;
        self.session.after_wait()
    }

    fn chip(&self, target: Option<Target>) -> Result<Chip> {
        let Session { id, properties, limit, .. } = &*self.session;
        let target = target.unwrap_or_else(|| properties.target());
        properties.emulates(*id, target).map(|_| Chip { workspace_limit: limit.get(), ..properties.chip(target) })
    }

    fn workspace(&self) -> usize {
        lock(&self.session.workspace).as_ref().map_or(0, |workspace| workspace.memory.bytes)
    }

    fn with_workspace(&self, bytes: usize, work: &mut dyn FnMut(super::Memory<'_>) -> Result<()>) -> Result<()> {
        process::require_own_drivers()?;
        let claim = self.session.claim(bytes)?;
        work(super::Memory::Spirv(claim.as_ref().map_or(Memory::NONE, |workspace| workspace.memory)))
    }

    fn earlier_fault(&self) -> Result<()> {
        self.session.faults.get().map_or(Ok(()), Faults::before_call)
    }

    fn limit_workspace(&self, bytes: usize) {
        let mut workspace = lock(&self.session.workspace);
        self.session.limit.set(bytes);
        workspace.take_if(|workspace| workspace.memory.bytes > bytes);
    }

    fn load(&self, program: Program) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(Variants::new(self.session.clone(), program)?))
    }

    fn aside(&self, work: &mut dyn FnMut(Box<dyn Runtime>) -> Result<()>) -> Result<()> {
        work(Box::new((self.reopen)()?))
    }

    fn synchronize(&self) -> Result<()> {
        process::require_own_drivers()?;
        self.session.queue.synchronize()?;
        self.session.after_wait()
    }
}
