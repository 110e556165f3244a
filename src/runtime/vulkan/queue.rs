//! Records commands, and submits them in *batches*. A submission costs the host as much as many dispatches, so calls
//! share one while the GPU has work anyway. Barriers keep all commands in order, also with the caller's on a lent queue.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ash::vk;
use kernels::problem::{Error, Result};
use tracing::trace;

use super::block::{Block, Usage};
use super::context::{Context, lost};
use crate::cache::lock;
use crate::runtime::process;

/// The most seconds of a submission, at the chip's peak rates. A desktop resets a GPU that does not answer for about a
/// second, which leaves room for a kernel that is many times slower than its chip.
pub const MAX_SECONDS: f64 = 0.01;
/// A call leaves its batch open while the GPU has so many batches to do.
const AHEAD: usize = 2;
/// It also does so this soon after kernels were submitted. Otherwise short ones would each pay for a submission.
const RECENT: Duration = Duration::from_micros(50);
/// The commands and the seconds from which a batch is submitted in any case.
const FULL: (u32, f64) = (64, 0.001);
/// The batches that may wait for the GPU. One more waits for the first of them.
const MAX_PENDING: usize = 256;
/// How long a wait for a GPU polls before it sleeps. Waking up takes longer than most products.
const POLLING: Duration = Duration::from_millis(20);
/// A batch's room for the arguments that do not fit in push constants.
const ARGUMENT_BYTES: u64 = 64 << 10;

/// Something that must live until a batch has run.
type Kept = Arc<dyn Any + Send + Sync>;

/// What a command is, which decides on the barrier before it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Transfer,
    Dispatch,
}

struct Batch {
    commands: vk::CommandBuffer,
    arguments: Option<Block>,
    load: Load,
}

/// What has been recorded in a batch.
#[derive(Default)]
struct Load {
    commands: u32,
    last: Command,
    seconds: f64,
    argument_bytes: u64,
    kept: Vec<Kept>,
}

#[derive(Default)]
struct Batches {
    open: Option<Batch>,
    /// Those that were submitted and are not known to have run, in order.
    pending: VecDeque<Batch>,
    spare: Vec<Batch>,
    /// How many were submitted. The semaphore counts those that have run.
    submitted: u64,
    /// When the last was submitted, if it ended in a kernel and has not been waited for.
    latest: Option<Instant>,
    /// Why a batch could not be submitted or finished. Later work would miss its results, so that fails too.
    failure: Option<Error>,
}

pub struct Queue {
    pub context: Arc<Context>,
    handle: vk::Queue,
    pool: vk::CommandPool,
    done: vk::Semaphore,
    /// This lock also stands for the queue and the pool, which only one thread may use at a time.
    batches: Mutex<Batches>,
    polling: Mutex<()>,
}

/// The right to record one call's commands.
pub struct Recorder<'q> {
    queue: &'q Queue,
    batches: MutexGuard<'q, Batches>,
}

const SHADERS: vk::PipelineStageFlags = vk::PipelineStageFlags::COMPUTE_SHADER;
const OURS: vk::PipelineStageFlags =
    vk::PipelineStageFlags::from_raw(SHADERS.as_raw() | vk::PipelineStageFlags::TRANSFER.as_raw());

impl Queue {
    /// # Safety
    /// `handle` is a queue of the context's device from that `family`, and no other thread uses it while this does.
    pub unsafe fn new(context: Arc<Context>, family: u32, handle: vk::Queue) -> Result<Self> {
        let (pool, done, batches, polling) = Default::default();
        let mut queue = Self { context, handle, pool, done, batches, polling };
        let (context, flags) = (&queue.context, vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
        let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: the device has that family, and timeline semaphores.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default().flags(flags).queue_family_index(family);
            queue.pool = context.device.create_command_pool(&info, None).map_err(context.failed("open a queue"))?;
            let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
            queue.done = context.device.create_semaphore(&info, None).map_err(context.failed("open a queue"))?;
        }
        Ok(queue)
    }

    fn recorder(&self) -> Result<Recorder<'_>> {
        process::require_own_drivers()?;
        let batches = lock(&self.batches);
        batches.failure.clone().map_or(Ok(Recorder { queue: self, batches }), Err)
    }

    /// Queues the commands of one call, and submits them unless that can wait.
    pub fn call(&self, record: impl FnOnce(&mut Recorder<'_>) -> Result<()>) -> Result<()> {
        let mut recorder = self.recorder()?;
        let recorded = record(&mut recorder);
        recorder.retire()?;
        let Batches { open, pending, latest, .. } = &*recorder.batches;
        let is_full = open.as_ref().is_some_and(|batch| batch.load.commands >= FULL.0 || batch.load.seconds >= FULL.1);
        let is_due = pending.len() < AHEAD && latest.is_none_or(|latest| latest.elapsed() > RECENT);
        if self.context.is_lent || is_due || is_full {
            recorder.submit()?;
        }
        recorded
    }

    pub fn synchronize(&self) -> Result<()> {
        let mut recorder = self.recorder()?;
        recorder.submit()?;
        let submitted = recorder.batches.submitted;
        recorder.batches.latest = None;
        drop(recorder);
        let (waited, mut recorder) = (self.wait(submitted), self.recorder()?);
        waited.map_err(|status| recorder.fail(status))?;
        recorder.retire()
    }

    /// Waits until so many batches have run.
    fn wait(&self, count: u64) -> Result<(), vk::Result> {
        let (semaphores, counts) = ([self.done], [count]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&counts);
        self.poll(count);
        // SAFETY: the semaphore is a timeline, and as many batches were submitted.
        unsafe { self.context.device.wait_semaphores(&info, u64::MAX) }
    }

    /// Spins for a while, until so many batches have run. That takes a core, so only one thread does it, and none under
    /// a software renderer.
    fn poll(&self, count: u64) {
        let Some(_turn) = self.polling.try_lock().ok().filter(|_| self.context.gpu.properties.is_gpu) else { return };
        // SAFETY: the semaphore is a timeline.
        let (start, done) = (Instant::now(), || unsafe { self.context.device.get_semaphore_counter_value(self.done) });
        while start.elapsed() < POLLING && done().is_ok_and(|done| done < count) {
            std::thread::yield_now();
        }
    }

    /// Drops `object` once the work that is queued so far has run.
    pub fn release(&self, object: Kept) {
        let Batches { open, pending, .. } = &mut *lock(&self.batches);
        if let Some(last) = open.as_mut().or(pending.back_mut()) {
            last.load.kept.push(object);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the wait ends when all batches have run, or when the device is lost and runs none any more.
        self.context.destroy(|device| unsafe {
            if self.synchronize().is_err() && self.done != vk::Semaphore::null() {
                _ = self.wait(lock(&self.batches).submitted);
            }
            device.destroy_command_pool(self.pool, None);
            device.destroy_semaphore(self.done, None);
        });
    }
}

impl Recorder<'_> {
    /// The buffer for a `command` that takes so many `seconds`, with a barrier after all earlier commands unless it only
    /// `continues` the last. Whatever is bound in the buffer may have changed.
    pub fn next(&mut self, command: Command, seconds: f64, continues: bool) -> Result<vk::CommandBuffer> {
        let is_spent = |load: &Load| load.seconds + seconds > MAX_SECONDS || load.argument_bytes > ARGUMENT_BYTES / 2;
        if self.batches.open.as_ref().is_some_and(|batch| is_spent(&batch.load)) {
            self.submit()?;
        }
        let mut batch = match self.batches.open.take() {
            Some(batch) if continues => batch,
            Some(batch) if [batch.load.last, command] == [Command::Dispatch; 2] => self.barrier(batch, [SHADERS; 2]),
            Some(batch) => self.barrier(batch, [OURS; 2]),
            None => self.begin()?,
        };
        (batch.load.commands, batch.load.seconds) = (batch.load.commands + 1, batch.load.seconds + seconds);
        batch.load.last = command;
        Ok(self.batches.open.insert(batch).commands)
    }

    fn open(&mut self) -> &mut Batch {
        self.batches.open.as_mut().expect("a command is being recorded")
    }

    /// Keeps `object` alive for the command that is being recorded.
    pub fn keep(&mut self, object: Kept) {
        self.open().load.kept.push(object);
    }

    /// The address of a copy of `words`, for the command that is being recorded.
    pub fn place(&mut self, words: &[u32]) -> Result<u64> {
        let (context, bytes) = (&self.queue.context, size_of_val(words));
        let Batch { arguments, load, .. } = self.open();
        let block = match arguments {
            Some(block) => block,
            None => arguments.insert(Block::new(context, ARGUMENT_BYTES, Usage::Arguments)?),
        };
        let start = load.argument_bytes;
        load.argument_bytes += bytes as u64;
        assert!(load.argument_bytes <= block.bytes, "a kernel has {bytes} bytes of arguments");
        // SAFETY: the bytes lie within the mapping, and the device does not read them before the batch is submitted.
        unsafe { block.mapped.add(start as usize).copy_from_nonoverlapping(words.as_ptr().cast(), bytes) };
        Ok(block.at(start).address)
    }

    fn barrier(&self, batch: Batch, [before, after]: [vk::PipelineStageFlags; 2]) -> Batch {
        use vk::AccessFlags as Access;
        // A driver flushes fewer caches between two dispatches if it is told that only shaders use the memory.
        let [read, write] = match [before, after] == [SHADERS; 2] {
            true => [Access::SHADER_READ, Access::SHADER_WRITE],
            false => [Access::MEMORY_READ, Access::MEMORY_WRITE],
        };
        let all = vk::MemoryBarrier::default().src_access_mask(write).dst_access_mask(read | write);
        let (device, flags) = (&self.queue.context.device, vk::DependencyFlags::empty());
        // SAFETY: the buffer is recording.
        unsafe { device.cmd_pipeline_barrier(batch.commands, before, after, flags, &[all], &[], &[]) };
        batch
    }

    fn begin(&mut self) -> Result<Batch> {
        let Queue { context, pool, .. } = self.queue;
        if self.batches.pending.len() >= MAX_PENDING {
            self.queue.wait(self.batches.submitted + 1 - MAX_PENDING as u64).map_err(|status| self.fail(status))?;
            self.retire()?;
        }
        let allocation = vk::CommandBufferAllocateInfo::default().command_pool(*pool).command_buffer_count(1);
        let once = vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the lock keeps other threads from the pool, and a spare buffer has run.
        let batch = unsafe {
            let new = || {
                let commands = context.device.allocate_command_buffers(&allocation)?[0];
                Ok(Batch { commands, arguments: None, load: Load::default() })
            };
            let batch = self.batches.spare.pop().map_or_else(new, Ok);
            batch.and_then(|batch| context.device.begin_command_buffer(batch.commands, &once).map(|()| batch))
        };
        Ok(self
            .barrier(batch.map_err(context.failed("record commands"))?, [vk::PipelineStageFlags::ALL_COMMANDS, OURS]))
    }

    fn submit(&mut self) -> Result<()> {
        let Some(batch) = self.batches.open.take() else { return Ok(()) };
        let batch = self.barrier(batch, [OURS, vk::PipelineStageFlags::ALL_COMMANDS | vk::PipelineStageFlags::HOST]);
        let Queue { context, handle, done, .. } = self.queue;
        let (commands, semaphores, counts) = ([batch.commands], [*done], [self.batches.submitted + 1]);
        let mut timeline = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&counts);
        let info = vk::SubmitInfo::default().command_buffers(&commands).signal_semaphores(&semaphores);
        // SAFETY: the lock keeps other threads from the queue, and all that the commands use outlives the batch.
        let submitted = unsafe {
            let ended = context.device.end_command_buffer(batch.commands);
            ended.and_then(|()| {
                context.device.queue_submit(*handle, &[info.push_next(&mut timeline)], vk::Fence::null())
            })
        };
        trace!(device = %context.id, commands = batch.load.commands, "submitted");
        // A batch that failed may keep objects that those before it need.
        self.batches.latest = (batch.load.last == Command::Dispatch).then(Instant::now);
        self.batches.pending.push_back(batch);
        submitted.map(|()| self.batches.submitted += 1).map_err(|status| self.fail(status))
    }

    /// Gives the queue up, since it has lost work.
    fn fail(&mut self, status: vk::Result) -> Error {
        self.batches.failure.insert(lost(self.queue.context.id, status)).clone()
    }

    /// Takes back the batches that have run.
    fn retire(&mut self) -> Result<()> {
        let (Queue { context, done, .. }, Batches { pending, spare, submitted, failure, .. }) =
            (self.queue, &mut *self.batches);
        if pending.is_empty() || failure.is_some() {
            return Ok(());
        }
        // SAFETY: the semaphore is a timeline.
        let done = unsafe { context.device.get_semaphore_counter_value(*done) };
        let waiting = match done {
            // Some drivers tell of a lost device only in this way.
            Ok(u64::MAX) => return Err(self.fail(vk::Result::ERROR_DEVICE_LOST)),
            Ok(done) => submitted.saturating_sub(done) as usize,
            Err(status) => return Err(self.fail(status)),
        };
        let finished = pending.len().saturating_sub(waiting);
        spare.extend(pending.drain(..finished).map(|batch| Batch { load: Load::default(), ..batch }));
        Ok(())
    }
}
