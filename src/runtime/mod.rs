//! What a device must be able to do, and the memory that passes through it. Each folder implements it for one API,
//! or holds what two share; all of the crate's `unsafe` code is in them.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(all(test, feature = "opencl"))]
mod emulation_tests;
mod faults;
mod launch;
#[cfg(feature = "level-zero")]
pub(crate) mod level_zero;
mod memory;
pub(crate) mod ocloc;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
mod pointers;
#[cfg(any(feature = "opencl", feature = "level-zero"))]
pub(crate) mod spirv;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

pub(crate) use self::launch::MAX_ALLOCATIONS;
pub(crate) use self::memory::{Buffer, Sink, Source};
use crate::kernels::arguments::Constant;
use crate::kernels::spec::Product;
use crate::planner::{self, Blueprint, Chip};
use crate::view::Borrowed;
use crate::{DeviceId, Output, Pairs, Plan, Result, Target, text};

/// Follows the name of one of Intel's packages in an error. Distributions lack them, or have versions that are too old.
const INTEL_PACKAGES: &str = "from Intel's compute runtime 25.31 or later (github.com/intel/compute-runtime/releases)";

/// One queue of work on one processor. Every memory that it is handed is its own.
pub(crate) trait Runtime: Any + Send + Sync {
    fn description(&self) -> &Description;
    /// Memory with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    /// Replaces all of `buffer` with `data`, which is as long, or with zeros.
    fn write(&self, buffer: &mut Buffer, data: Option<&[u8]>) -> Result<()>;
    /// Waits for the queue, and fills `to` from `offset` bytes into `from`.
    fn read(&self, from: Source<'_>, offset: usize, to: &mut [u8]) -> Result<()>;
    /// What the planner knows of it, held to what `target` has.
    fn chip(&self, target: Option<Target>) -> Result<Chip>;
    /// Plans and compiles a product whose outputs are not all empty.
    fn prepare(&self, request: &Request) -> Result<Arc<dyn Executable>>;
    fn synchronize(&self) -> Result<()>;

    /// The bytes of workspace that it holds.
    fn workspace(&self) -> usize {
        0
    }

    /// Holds plans and runs to `bytes` of workspace, and lets go of any that is larger.
    fn limit_workspace(&self, _bytes: usize) {}

    /// Waits for what `work` queues, and tells how long that took.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.synchronize()?;
        let start = Instant::now();
        work().and(self.synchronize()).map(|()| start.elapsed())
    }
}

/// One product, ready to run on any memory of its layout.
pub(crate) trait Executable: Send + Sync {
    fn run(&self, operands: &Operands<'_>, outputs: &mut [Output<'_>]) -> Result<()>;

    fn plan(&self) -> Plan {
        Plan::default()
    }

    fn workspace(&self) -> usize {
        0
    }

    /// What a block of its first GEMM kernel takes.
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
    /// Of each thread, where the driver tells.
    pub registers: Option<u32>,
}

/// The executable of a product whose outputs are all empty.
pub(crate) struct Nothing;

impl Executable for Nothing {
    fn run(&self, _: &Operands<'_>, _: &mut [Output<'_>]) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Description {
    pub id: DeviceId,
    pub name: String,
    pub target: Option<Target>,
    pub units: usize,
    pub memory: Option<u64>,
    /// The most alignment, in bytes, that its kernels depend on.
    pub alignment: u32,
    pub has_f64: bool,
    /// Whether the driver withholds the tf32 that its chip has.
    pub lacks_tf32: bool,
    /// Why the device is used only when it is asked for.
    pub only_by_name: Option<&'static str>,
}

/// All that decides which kernels run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub product: Product,
    pub plan: Plan,
    pub target: Option<Target>,
}

impl Request {
    /// The planner's choice, for a runtime to compile.
    pub fn blueprint(&self, chip: &Chip) -> Result<Blueprint> {
        let (start, blueprint) = (Instant::now(), planner::choose(&self.product, chip, self.plan)?);
        let (plan, predicted_us) = (blueprint.plan(), blueprint.seconds * 1e6);
        debug!(problem = text::product(&self.product), %plan, predicted_us, took = ?start.elapsed(), "planned");
        Ok(blueprint)
    }
}

pub(crate) type Input<'a> = Borrowed<'a, Source<'a>>;

/// What a run reads.
pub(crate) struct Operands<'a> {
    /// A, B, the epilogue's inputs, and the tables.
    pub matrices: &'a [Input<'a>],
    pub scalars: &'a [Constant],
    /// Whether a GPU's faults are to be reported.
    pub reports: bool,
}

/// [`Operands`] that are kept for later runs.
#[derive(Clone)]
pub(crate) struct Inputs<'a> {
    pub matrices: Vec<Input<'a>>,
    pub scalars: Vec<Constant>,
    pub pairs: Option<Pairs>,
}

impl Inputs<'_> {
    pub fn operands(&self) -> Operands<'_> {
        Operands { matrices: &self.matrices, scalars: &self.scalars, reports: true }
    }
}

/// Stands in for the runtime of a cargo feature that is off.
macro_rules! left_out {
    ($module:ident, $feature:literal) => {
        #[cfg(not(feature = $feature))]
        pub(crate) mod $module {
            pub fn count() -> usize {
                0
            }

            pub fn open(_: usize) -> crate::Result<crate::Device> {
                let feature = $feature;
                Err(crate::Error::Unsupported(format!(
                    "this build has no {feature} backend: enable anygemm's cargo feature {feature:?}"
                )))
            }
        }
    };
}
left_out!(cuda, "cuda");
left_out!(opencl, "opencl");
left_out!(level_zero, "level-zero");
