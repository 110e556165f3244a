//! What a device must be able to do: own raw memory, load a program, and launch it. Each folder implements that for one
//! API, or holds what two share. A runtime does not plan, and knows nothing of matrices and views.

pub mod cpu;
#[cfg(cuda)]
pub mod cuda;
pub mod disk_cache;
mod faults;
mod id;
mod launch;
#[cfg(level_zero)]
pub mod level_zero;
mod memory;
pub mod ocloc;
#[cfg(opencl)]
pub mod opencl;
pub mod process;
#[cfg(spirv)]
pub mod spirv;
#[cfg(vulkan)]
pub mod vulkan;
mod workspace;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernels::generate::Program;
use kernels::problem::{Chip, Plan, Result, Target};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Constant;

pub use self::id::DeviceId;
pub(crate) use self::launch::MAX_ALLOCATIONS;
pub(crate) use self::memory::{Buffer, Memory, Region};

/// The advice after an Intel package's name in an error. Distributions lack those packages, or have old versions.
const INTEL_PACKAGES: &str = "from Intel's compute runtime 25.31 or later (github.com/intel/compute-runtime/releases)";

/// One queue of work on one processor. All memory that is passed to it must be its own.
pub(crate) trait Runtime: Any + Send + Sync {
    fn description(&self) -> &Description;
    /// Allocates memory with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    /// Replaces all of `buffer` with `data`, which is as long, or with zeros.
    fn write(&self, buffer: &mut Buffer, data: Option<&[u8]>) -> Result<()>;
    /// Waits for the queue, and fills `to` from `offset` bytes into `from`. On the host, those bytes must all be borrowed.
    fn read(&self, from: Memory<'_>, offset: usize, to: &mut [u8]) -> Result<()>;
    /// The device's properties for the planner, limited to the capabilities of `target`.
    fn chip(&self, target: Option<Target>) -> Result<Chip>;
    /// Has the driver compile a program for one of its [`chip`](Self::chip)s.
    fn load(&self, program: Program) -> Result<Arc<dyn Module>>;
    fn synchronize(&self) -> Result<()>;
    /// Gives `work` another runtime on the same processor, whose queue neither waits for this one nor disturbs it.
    fn aside(&self, work: &mut dyn FnMut(Box<dyn Runtime>) -> Result<()>) -> Result<()>;

    /// Allocates memory that holds `data`, which is as long, or else zeros.
    fn filled(&self, bytes: usize, data: Option<&[u8]>) -> Result<Buffer> {
        let mut buffer = self.allocate(bytes)?;
        self.write(&mut buffer, data).map(|()| buffer)
    }

    /// The chip under its native target, if the driver is too old for that target.
    fn withheld_chip(&self) -> Option<Chip> {
        None
    }

    /// The bytes of workspace that the runtime holds.
    fn workspace(&self) -> usize {
        0
    }

    /// Lends `work` a workspace of at least `bytes`, for runs that are given it. No other thread's kernels come between.
    fn with_workspace(&self, _bytes: usize, _work: &mut dyn FnMut(Memory<'_>) -> Result<()>) -> Result<()> {
        unreachable!("only a device with kernels has a workspace")
    }

    /// A fault of this thread's earlier calls, if one has arrived. A run that is given a workspace does not look.
    fn earlier_fault(&self) -> Result<()> {
        Ok(())
    }

    /// Limits plans and runs to `bytes` of workspace, and frees any workspace that is larger.
    fn limit_workspace(&self, _bytes: usize) {}

    /// Waits for what `work` queues, and tells how long that took.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.synchronize()?;
        let start = Instant::now();
        work().and(self.synchronize()).map(|()| start.elapsed())
    }

    /// Pauses between two timings, so that the chip does not lower its clock for lack of power.
    fn rest(&self, length: Duration) {
        std::thread::sleep(length);
    }
}

/// The compiled kernels of one spec, which serve products of many sizes.
pub(crate) trait Module: Send + Sync {
    /// Works out the launches for one product. The chip holds `resident` blocks of the GEMM kernel at once.
    fn bind(self: Arc<Self>, geometry: Geometry<'_>, resident: usize) -> Result<Arc<dyn Executable>>;
}

/// One product, ready to run on any memory of its layout.
pub(crate) trait Executable: Send + Sync {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()>;

    fn plan(&self) -> Plan {
        Plan::default()
    }

    fn workspace(&self) -> usize {
        0
    }

    /// The resources that a block of the first GEMM kernel uses.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// Allocates the workspace now, so that no run has to.
    fn reserve(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Usage {
    pub threads: u32,
    pub shared_bytes: u32,
    /// The registers of each thread, if the driver reports them.
    pub registers: Option<u32>,
}

/// The executable of a product whose outputs are all empty.
pub(crate) struct Nothing;

impl Executable for Nothing {
    fn run(&self, _: &Operands<'_>, _: &[Region<'_>]) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Description {
    pub id: DeviceId,
    pub name: String,
    /// Tells the device and its driver from all others.
    pub identity: String,
    /// Whether its routes are trusted without a proof, since the conformance suite has run on all such chips.
    pub has_been_tested: bool,
    pub target: Option<Target>,
    pub sms: usize,
    pub memory: Option<u64>,
    /// The largest alignment, in bytes, that the runtime's kernels depend on.
    pub alignment: u32,
    /// How many compiled modules the device should cache at least.
    pub modules: usize,
    pub has_f64: bool,
    /// Whether the driver withholds the tf32 that its chip has.
    pub lacks_tf32: bool,
    /// Why the device is used only when it is asked for by name, if that is so.
    pub only_by_name: Option<&'static str>,
}

/// The matrices and scalars that a run reads.
pub(crate) struct Operands<'a> {
    /// A, B, the epilogue's inputs, and the index tables.
    pub matrices: &'a [Region<'a>],
    pub scalars: &'a [Constant],
    /// Whether the faults that a GPU finds are to be reported.
    pub reports: bool,
    /// The [workspace](Runtime::with_workspace), if the run is part of a larger one that holds it already.
    pub workspace: Option<Memory<'a>>,
}

impl<'a> Operands<'a> {
    pub fn new(matrices: &'a [Region<'a>], scalars: &'a [Constant]) -> Self {
        Self { matrices, scalars, reports: true, workspace: None }
    }
}

/// [`Operands`] that are kept for later runs.
#[derive(Clone)]
pub(crate) struct Inputs<'a> {
    pub matrices: Vec<Region<'a>>,
    pub scalars: Vec<Constant>,
}

impl Inputs<'_> {
    pub fn operands(&self) -> Operands<'_> {
        Operands::new(&self.matrices, &self.scalars)
    }
}
