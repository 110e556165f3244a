//! The Vulkan runtime, over `ash`. Kernels reach all memory through its addresses, so there are no descriptor sets.

mod block;
mod context;
mod describe;
mod executable;
mod features;
mod gpu;
mod lend;
mod loader;
mod pipelines;
mod pool;
mod queue;
mod stopwatch;
mod transfer;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use ash::vk;
use kernels::generate::Program;
use kernels::problem::{Chip, Error, MAX_VECTOR, Result, Target};
use kernels::schedule::geometry::COUNTER_BYTES;

pub(crate) use self::block::Memory;
use self::block::{Block, Usage};
use self::context::Context;
use self::executable::Compiled;
pub use self::gpu::VulkanGpu;
pub(crate) use self::loader::count;
use self::pipelines::Pipelines;
pub(crate) use self::pool::Allocation;
use self::pool::Pool;
use self::queue::Queue;
use self::stopwatch::Stopwatch;
use self::transfer::Transfers;
use super::disk_cache::DiskCache;
use super::faults::{Faults, RECORDS_BYTES};
use super::id::DeviceId;
use super::memory::Buffer;
use super::workspace::Limit;
use super::{Description, Module, Runtime, process};
use crate::cache::lock;

/// The state that the runtime shares with its executables.
struct Session {
    queue: Arc<Queue>,
    pool: Arc<Pool>,
    transfers: Transfers,
    /// This lock is held while a call's kernels are queued, so that two threads' do not interleave.
    workspace: Mutex<Option<Allocation>>,
    limit: Limit,
    /// What kernels load outside a matrix. The first run clears it, since only a caller's thread may use a lent queue.
    zeros: Mutex<Option<Arc<Block>>>,
    /// The fault records, which are allocated for the first kernel that can report a fault.
    faults: OnceLock<Faults<Arc<Block>>>,
}

impl Session {
    fn faults(&self) -> Result<&Faults<Arc<Block>>> {
        if let Some(faults) = self.faults.get() {
            return Ok(faults);
        }
        let records = Block::new(&self.queue.context, RECORDS_BYTES as u64, Usage::Host)?;
        // SAFETY: the block is mapped, has that many bytes, and is new.
        unsafe { records.mapped.write_bytes(0, RECORDS_BYTES) };
        Ok(self.faults.get_or_init(|| Faults::new(self.queue.context.id, records.into())))
    }

    /// The address of a vector of zeros.
    fn zeros(&self) -> Result<u64> {
        let mut zeros = lock(&self.zeros);
        if let Some(block) = &*zeros {
            return Ok(block.memory.address);
        }
        // Within the pool, it would keep a large block from being freed.
        let block = Block::new(&self.queue.context, MAX_VECTOR.into(), Usage::Device)?;
        let (memory, block) = (block.memory, Arc::new(block));
        let cleared = self.transfers.zero(memory, MAX_VECTOR as usize);
        cleared.inspect_err(|_| self.queue.release(block.clone()))?;
        *zeros = Some(block);
        Ok(memory.address)
    }

    fn earlier_fault(&self) -> Result<()> {
        self.faults.get().map_or(Ok(()), Faults::before_call)
    }

    fn after_wait(&self) -> Result<()> {
        self.faults.get().map_or(Ok(()), Faults::after_wait)
    }

    /// Locks the workspace, after growing it to `bytes` if it is too small.
    fn claim(&self, bytes: usize) -> Result<MutexGuard<'_, Option<Allocation>>> {
        process::require_own_drivers()?;
        let mut workspace = lock(&self.workspace);
        self.limit.admit(bytes)?;
        let held = workspace.as_ref().map_or(0, |workspace| workspace.bytes);
        if held < bytes {
            // Frees the old workspace first, so that both need not fit at once.
            *workspace = None;
            let larger = self.pool.allocate(self.limit.grown(held, bytes))?;
            self.transfers.zero(larger.memory, COUNTER_BYTES.min(larger.bytes))?;
            *workspace = Some(larger);
        }
        Ok(workspace)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !process::has_inherited_drivers() {
            let records = self.faults.take().map(|faults| faults.records);
            records.into_iter().chain(lock(&self.zeros).take()).for_each(|block| self.queue.release(block));
        }
    }
}

pub(crate) struct Vulkan {
    description: Description,
    session: Arc<Session>,
    disk: Option<DiskCache>,
    stopwatch: Stopwatch,
}

impl Vulkan {
    pub fn open(index: usize) -> Result<Self> {
        Self::on_own_device(DeviceId::Vulkan(index), loader::gpu(index)?)
    }

    fn on_own_device(id: DeviceId, gpu: VulkanGpu) -> Result<Self> {
        let family = context::compute_family(&gpu)?;
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[0.5])];
        // SAFETY: the device is made with that queue, and nothing else knows it.
        unsafe {
            let device = gpu.create_device(vk::DeviceCreateInfo::default().queue_create_infos(&queues))?;
            let queue = device.get_device_queue(family, 0);
            Self::new(Context { id, gpu, device, is_lent: false }, family, queue)
        }
    }

    /// # Safety
    /// As for [`Queue::new`].
    unsafe fn new(context: Context, family: u32, queue: vk::Queue) -> Result<Self> {
        // SAFETY: the caller vouches for the queue.
        Ok(Self::sharing(Arc::new(unsafe { Queue::new(context.into(), family, queue) }?)))
    }

    /// A runtime with memory and fault records of its own.
    fn sharing(queue: Arc<Queue>) -> Self {
        let description = queue.context.gpu.properties.description(queue.context.id);
        let (pool, transfers) = (Pool::new(queue.clone()).into(), Transfers::new(queue.clone()));
        let (workspace, limit, zeros, faults) = Default::default();
        let session = Session { queue, pool, transfers, workspace, limit, zeros, faults }.into();
        Self { description, session, disk: DiskCache::locate(), stopwatch: Stopwatch::default() }
    }

    fn context(&self) -> &Arc<Context> {
        &self.session.queue.context
    }
}

impl Runtime for Vulkan {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        process::require_own_drivers()?;
        self.session.pool.allocate(bytes).map(Buffer::Vulkan)
    }

    fn write(&self, buffer: &mut Buffer, data: Option<&[u8]>) -> Result<()> {
        let Buffer::Vulkan(to) = buffer else { unreachable!("a runtime is handed only its own memory") };
        match data {
            None => self.session.transfers.zero(to.memory, to.bytes),
            Some(data) => self.session.transfers.write(to.memory, data),
        }
    }

    fn read(&self, from: super::Memory<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        self.session.transfers.read(from.vulkan(), offset, to)?;
        self.session.after_wait()
    }

    fn chip(&self, target: Option<Target>) -> Result<Chip> {
        let (Description { id, name, .. }, properties) = (&self.description, &self.context().gpu.properties);
        let workspace_limit = self.session.limit.get().min(properties.largest_buffer.try_into().unwrap_or(usize::MAX));
        let mut chip = Chip { workspace_limit, ..properties.chip };
        match target.filter(|&target| target != chip.target) {
            None => {}
            Some(Target::Vulkan) => (chip.target, chip.capabilities.shaders.matrices) = (Target::Vulkan, [None; 4]),
            Some(other) => {
                return Err(Error::unsupported(format!(
                    "{id} ({name}) cannot run kernels for {other}: leave out the target, which is {}, or use vulkan",
                    chip.target
                )));
            }
        }
        Ok(chip)
    }

    fn load(&self, program: Program) -> Result<Arc<dyn Module>> {
        let pipelines = Pipelines::new(self.context(), &program, self.disk.as_ref())?.into();
        Ok(Arc::new(Compiled { session: self.session.clone(), pipelines }))
    }

    fn synchronize(&self) -> Result<()> {
        self.session.queue.synchronize()?;
        self.session.after_wait()
    }

    /// A lent queue may be waiting for its owner, so only then is another device made. Drivers are slow at that, and
    /// allow a process only a few dozen.
    fn aside(&self, work: &mut dyn FnMut(Box<dyn Runtime>) -> Result<()>) -> Result<()> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        process::require_own_drivers()?;
        if !self.context().is_lent {
            return work(Box::new(Self::sharing(self.session.queue.clone())));
        }
        let _turn = lock(&ONE_AT_A_TIME);
        work(Box::new(Self::on_own_device(self.description.id, self.context().gpu.clone())?))
    }

    fn workspace(&self) -> usize {
        lock(&self.session.workspace).as_ref().map_or(0, |workspace| workspace.bytes)
    }

    fn with_workspace(&self, bytes: usize, work: &mut dyn FnMut(super::Memory<'_>) -> Result<()>) -> Result<()> {
        let claim = self.session.claim(bytes)?;
        work(super::Memory::Vulkan(claim.as_ref().map(|workspace| workspace.memory).unwrap_or_default()))
    }

    fn earlier_fault(&self) -> Result<()> {
        self.session.earlier_fault()
    }

    fn limit_workspace(&self, bytes: usize) {
        let mut workspace = lock(&self.session.workspace);
        self.session.limit.set(bytes);
        workspace.take_if(|workspace| workspace.bytes > bytes);
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let elapsed = self.stopwatch.time(&self.session.queue, work)?;
        self.session.after_wait().map(|()| elapsed)
    }

    /// A graphics driver lowers the clock of a GPU that rests, so this one does not.
    fn rest(&self, _: Duration) {}
}
