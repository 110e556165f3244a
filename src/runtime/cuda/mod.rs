//! The CUDA runtime: one stream on one NVIDIA GPU, through the driver alone.

mod clusters;
mod driver;
mod executable;
mod lend;
mod map_cache;
mod memory;
mod module;
mod queue;
mod records;
mod stopwatch;
mod stream;
mod tensor_map;
mod workspace;

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use kernels::cuda::chips::Architecture;
use kernels::generate::Program;
use kernels::problem::{Chip, Error, MAX_VECTOR, Ptx, Result, Target};
use kernels::registry;

pub(crate) use self::memory::{Allocation, Divisible, Memory};
pub use self::memory::{CudaMemory, CudaMemoryMut};
use self::module::Compiled;
use self::queue::{Queue, Resource, outside_capture};
use self::records::Mapped;
pub(crate) use self::stream::Stream;
use self::workspace::Workspaces;
use super::faults::Faults;
use super::id::DeviceId;
use super::memory::Buffer;
use super::{Description, Module, Runtime, process};

use std::sync::atomic::{AtomicBool, Ordering};

/// How many loaded modules a device caches at least.
const MODULES: usize = 1024;

/// The state that the runtime shares with its executables.
struct Session {
    queue: Queue,
    workspaces: Workspaces,
    /// The fault records, which are allocated for the first kernel that can report a fault.
    faults: OnceLock<Faults<Mapped>>,
    /// Whether the caller has promised that lent memory outlives the graphs that use it.
    captures_lent: AtomicBool,
}

impl Session {
    fn faults(&self) -> Result<&Faults<Mapped>> {
        if let Some(faults) = self.faults.get() {
            return Ok(faults);
        }
        let records = Mapped::new(&self.queue)?;
        Ok(self.faults.get_or_init(|| Faults::new(self.queue.id(), records)))
    }

    /// Waits for the stream, and reports any fault that its kernels found.
    fn finish(&self) -> Result<()> {
        self.queue.synchronize()?;
        self.faults.get().map_or(Ok(()), Faults::after_wait)
    }
}

pub(crate) struct Cuda {
    description: Description,
    capability: [u32; 2],
    chip: Chip,
    _cluster_probe: Option<Arc<Resource>>,
    session: Arc<Session>,
}

/// Turns a driver failure into an error.
fn failed(id: DeviceId, action: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let worded = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::out_of_memory(format!(
                "{id} has too little free memory to {action}: drop matrices, or stop other programs on it"
            )),
            _ => Error::driver(format!("{id} failed to {action}: {}", driver::name(error))),
        };
        worded.with_code(error.0 as u32)
    }
}

pub(crate) fn count() -> usize {
    driver::driver().ok().and_then(|_| result::device::get_count().ok()).map_or(0, |count| count as usize)
}

pub(crate) fn new_stream(ordinal: usize) -> Result<Arc<CudaStream>> {
    primary_context(ordinal)?.new_stream().map_err(failed(DeviceId::Cuda(ordinal), "start"))
}

fn primary_context(ordinal: usize) -> Result<Arc<CudaContext>> {
    driver::driver()?;
    let id = DeviceId::Cuda(ordinal);
    match count() {
        0 => Err(Error::no_driver("the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")),
        count if ordinal >= count => {
            Err(Error::no_driver(format!("there is no {id}: choose cuda:0 to cuda:{}", count - 1)))
        }
        _ => CudaContext::new(ordinal).map_err(failed(id, "start")),
    }
}

impl Cuda {
    pub fn new(stream: Stream) -> Result<Self> {
        let queue = Queue { stream, driver: driver::driver()? };
        let (context, id, failed) = (queue.stream.context(), queue.id(), queue.failed("describe itself"));
        let get = |attribute| context.attribute(attribute).map(|value| value as u32).map_err(&failed);
        let name = context.name().map_err(&failed)?;
        let capability =
            [get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?, get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?];
        let native = Architecture::native(capability, queue.driver.ptx).ok_or_else(|| {
            let [major, minor] = capability;
            Error::unsupported(format!(
                "{id} ({name}) is sm_{major}{minor}, but sm_70 or later is needed: choose another device"
            ))
        })?;
        let target = native.target;
        // Clocks are in kilohertz, and memory moves a bus of bits twice in each cycle.
        let bus = f64::from(get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8.0;
        let mut chip = Chip {
            memory: context.total_mem().map_err(&failed)? as u64,
            sms: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            hertz: 1e3 * f64::from(get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?.max(1)),
            bandwidth: 2e3 * bus.max(1.0) * f64::from(get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?.max(1)),
            cache: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
            threads_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            ptx: queue.driver.ptx,
            ..native.chip()
        };
        let has_clusters = registry::copies(target).any(|copy| copy.multicasts);
        let _cluster_probe = has_clusters.then(|| clusters::describe(&queue, &mut chip)).transpose()?;
        let memory = Some(chip.memory);
        let description = Description {
            id,
            identity: format!("{name}, {}", queue.driver.identity),
            has_been_tested: Architecture::native(capability, Ptx::NEWEST).is_some_and(Architecture::has_been_tested),
            name,
            target: Some(target),
            sms: chip.sms as usize,
            memory,
            alignment: MAX_VECTOR,
            modules: MODULES,
            has_f64: true,
            lacks_tf32: false,
            only_by_name: None,
        };
        let (workspaces, faults, captures_lent) = Default::default();
        let session = Arc::new(Session { queue, workspaces, faults, captures_lent });
        Ok(Self { description, capability, chip, _cluster_probe, session })
    }

    /// This device's sizes and clocks, with the capabilities and the rates of `target`.
    fn chip_as(&self, target: Target) -> Result<Chip> {
        let (Description { id, name, .. }, native) = (&self.description, self.chip.target);
        let Some(&Architecture { ptx, .. }) = Architecture::of(target).filter(|chip| chip.runs_on(self.capability))
        else {
            return Err(Error::unsupported(format!(
                "{id} ({name}) cannot run kernels for {target}: use {native} or an older NVIDIA target, or only emit them"
            )));
        };
        if ptx > self.chip.ptx {
            let shortfall = ptx.shortfall(self.chip.ptx);
            return Err(Error::unsupported(format!("{target} on {id} ({name}) {shortfall}, or use {native}")));
        }
        let Chip { capabilities, shared_per_block, fill_rate, tensor_rate, fma_rate, double_rate, costs, .. } =
            registry::typical(target);
        Ok(Chip {
            target,
            capabilities,
            fill_rate,
            tensor_rate,
            fma_rate,
            double_rate,
            costs,
            shared_per_block: shared_per_block.min(self.chip.shared_per_block),
            ..self.chip
        })
    }

    pub fn of(runtime: &dyn Runtime) -> Option<&Self> {
        (runtime as &dyn Any).downcast_ref()
    }

    pub fn stream(&self) -> &Stream {
        &self.session.queue.stream
    }

    /// Lets graphs capture calls on lent memory, which they cannot keep alive.
    pub fn capture_lent_memory(&self) {
        self.session.captures_lent.store(true, Ordering::Relaxed);
    }
}

impl Runtime for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        // compute-sanitizer counts a cp.async of a matrix's last bytes as a read of their whole vector, so the rest of
        // that vector must exist and be written.
        let whole = bytes.checked_next_multiple_of(MAX_VECTOR as usize).unwrap_or(bytes);
        let resource = self.session.queue.allocate(whole)?;
        if whole > bytes {
            self.session.queue.zero(&resource, bytes..whole)?;
        }
        Ok(Buffer::Cuda(Allocation { resource, bytes }))
    }

    fn write(&self, buffer: &mut Buffer, data: Option<&[u8]>) -> Result<()> {
        let Buffer::Cuda(Allocation { resource, bytes }) = buffer else {
            unreachable!("a runtime is handed only its own memory")
        };
        let queue = &self.session.queue;
        match data {
            _ if *bytes == 0 => Ok(()),
            None => queue.zero(resource, 0..*bytes),
            Some(data) => {
                queue.enter_uncaptured("upload")?;
                // SAFETY: `data` is as long as the allocation, and stays borrowed until the copy is over.
                unsafe { result::memcpy_htod_async(resource.address(), data, queue.stream.handle()) }
                    .map_err(queue.failed("upload"))?;
                queue.synchronize()
            }
        }
    }

    fn read(&self, from: super::Memory<'_>, offset: usize, to: &mut [u8]) -> Result<()> {
        let queue = &self.session.queue;
        queue.enter_uncaptured("download")?;
        let from = from.cuda().lease(queue);
        // SAFETY: the range lies within a checked view, and `to` stays borrowed until the copy is over.
        unsafe { result::memcpy_dtoh_async(to, from.address + offset as u64, queue.stream.handle()) }
            .map_err(queue.failed("download"))?;
        self.session.finish()
    }

    fn chip(&self, target: Option<Target>) -> Result<Chip> {
        let chip = target.map_or(Ok(self.chip), |target| self.chip_as(target))?;
        Ok(Chip { workspace_limit: self.session.workspaces.limit(), ..chip })
    }

    fn workspace(&self) -> usize {
        self.session.workspaces.held()
    }

    fn with_workspace(&self, bytes: usize, work: &mut dyn FnMut(super::Memory<'_>) -> Result<()>) -> Result<()> {
        let Session { queue, workspaces, .. } = &*self.session;
        let claim = workspaces.claim(queue, queue.enter()?.as_ref(), bytes)?;
        // A graph owns its workspace, and must do so before the claim ends.
        if let Some(capture) = queue.enter()? {
            capture.keep(vec![claim.memory.clone()]).map_err(queue.failed("capture a call"))?;
        }
        work(super::Memory::Cuda(Memory::Own(&Allocation { resource: claim.memory.clone(), bytes })))
    }

    fn earlier_fault(&self) -> Result<()> {
        self.session.faults.get().map_or(Ok(()), Faults::before_call)
    }

    fn limit_workspace(&self, bytes: usize) {
        self.session.workspaces.set_limit(bytes);
    }

    fn withheld_chip(&self) -> Option<Chip> {
        let own = Architecture::native(self.capability, Ptx::NEWEST).filter(|own| own.target != self.chip.target)?;
        Some(Chip { target: own.target, capabilities: own.chip().capabilities, ..self.chip(None).ok()? })
    }

    fn load(&self, program: Program) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(Compiled::load(&self.session, program)?))
    }

    fn synchronize(&self) -> Result<()> {
        process::require_own_drivers()?;
        let _kept = self.stream().keep_context();
        self.session.queue.enter_uncaptured("wait")?;
        self.session.finish()
    }

    fn aside(&self, work: &mut dyn FnMut(Box<dyn Runtime>) -> Result<()>) -> Result<()> {
        let queue = &self.session.queue;
        outside_capture(|| {
            let context = CudaContext::new(queue.stream.context().ordinal()).map_err(queue.failed("start"))?;
            // SAFETY: this handle to the context gets no slices. With tracking, a new stream would wait for all others.
            unsafe { context.disable_event_tracking() };
            work(Box::new(Self::new(Stream::Cudarc(context.new_stream().map_err(queue.failed("start"))?))?))
        })
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        stopwatch::time(&self.session.queue, work)
    }
}
