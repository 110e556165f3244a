//! A place to multiply: a runtime, one queue of work on it, and the cache of what has been prepared there.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use crate::cache::Cache;
use crate::call::Known;
use crate::error::require;
use crate::kernels::spec::Product;
use crate::planner::Chip;
use crate::runtime::{self, Description, Executable, Nothing, Request, Runtime, cpu};
use crate::{Element, Layout, Matrix, Result, Target, matrix, survey, text, tuning};

/// How many prepared shapes a device remembers at least.
const REMEMBERED_SHAPES: usize = 4096;

/// Names a device. It prints and parses as `cpu`, `cuda:N`, `opencl:N` or `level-zero:N`.
///
/// ```
/// use anygemm::DeviceId;
///
/// assert_eq!("cuda".parse(), Ok(DeviceId::Cuda(0)));
/// assert_eq!(DeviceId::OpenCl(1).to_string(), "opencl:1");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// The host's processor.
    Cpu,
    /// An NVIDIA GPU, by its CUDA ordinal.
    Cuda(usize),
    /// An OpenCL device, counted across all platforms with GPUs first.
    OpenCl(usize),
    /// An Intel GPU, counted across all Level Zero drivers.
    LevelZero(usize),
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
            Self::OpenCl(index) => f.pad(&format!("opencl:{index}")),
            Self::LevelZero(index) => f.pad(&format!("level-zero:{index}")),
        }
    }
}

/// A processor and one queue of work on it. Clones are cheap, and any number of threads may share one.
///
/// Work runs in the order in which it was queued. The operands of one call must be on equal devices.
///
/// ```
/// use anygemm::Device;
///
/// let device = Device::best()?;
/// assert_eq!(device, Device::open(device.id())?);
/// assert_eq!(device.zeros::<f32>([1, 2])?.to_vec()?, [0.0, 0.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    runtime: Box<dyn Runtime>,
    /// By the request and the edition.
    executables: Cache<(Request, u64), Arc<dyn Executable>>,
    /// The same executables, by the key of a call that is not yet validated.
    calls: Cache<Box<[u64]>, Known>,
    /// How often the workspace's limit was set.
    limits: AtomicU64,
}

impl Device {
    /// The first NVIDIA GPU that works, else the first Intel GPU, else the CPU. [`survey`] says why each other device
    /// was passed over.
    pub fn best() -> Result<Self> {
        Ok(survey::best())
    }

    /// The host's processor.
    pub fn cpu() -> Self {
        Self::host().clone()
    }

    /// The device that `id` names, or why it cannot be used. Opening it again gives an equal device.
    ///
    /// A Level Zero device closes, and unloads its kernels, when its last clone and matrix are dropped. The others stay
    /// open.
    pub fn open(id: DeviceId) -> Result<Self> {
        static OPENED: LazyLock<Cache<DeviceId, Device>> = LazyLock::new(|| Cache::new("devices", usize::MAX));
        match id {
            DeviceId::Cpu => Ok(Self::cpu()),
            DeviceId::Cuda(ordinal) => OPENED.get(&id, || runtime::cuda::open(ordinal)),
            DeviceId::OpenCl(index) => OPENED.get(&id, || runtime::opencl::open(index)),
            DeviceId::LevelZero(index) => runtime::level_zero::open(index),
        }
    }

    pub(crate) fn new(runtime: impl Runtime) -> Self {
        Self(Arc::new(Shared {
            runtime: Box::new(runtime),
            executables: Cache::new("products", REMEMBERED_SHAPES),
            calls: Cache::new("calls", REMEMBERED_SHAPES),
            limits: 0.into(),
        }))
    }

    pub(crate) fn host() -> &'static Self {
        static HOST: LazyLock<Device> = LazyLock::new(|| Device::new(cpu::Cpu::new()));
        &HOST
    }

    /// The device's API and index.
    pub fn id(&self) -> DeviceId {
        self.description().id
    }

    /// The name that its maker gives it.
    pub fn name(&self) -> &str {
        &self.description().name
    }

    /// The chip that its kernels are generated for; the CPU runs none.
    pub fn target(&self) -> Option<Target> {
        self.description().target
    }

    /// How many multiprocessors, compute units or threads it works with.
    pub fn units(&self) -> usize {
        self.description().units
    }

    /// Its memory in bytes, where a driver tells.
    pub fn memory(&self) -> Option<u64> {
        self.description().memory
    }

    /// Copies `data` into a new matrix. An array of sizes as `layout` reads it in row-major order.
    pub fn upload<T: Element>(&self, data: &[T], layout: impl Into<Layout>) -> Result<Matrix<T>> {
        let layout = layout.into().distinct()?;
        matrix::fills(data, layout)?;
        let mut matrix = Matrix::allocate(self, layout)?;
        matrix.write(data)?;
        Ok(matrix)
    }

    /// A new matrix of zeros.
    pub fn zeros<T: Element>(&self, layout: impl Into<Layout>) -> Result<Matrix<T>> {
        let layout = layout.into();
        // A size that overflows is a lack of memory, whatever its saturated strides look like.
        let mut matrix = Matrix::allocate(self, layout)?;
        layout.distinct()?;
        self.runtime().write(&mut matrix.buffer, None)?;
        Ok(matrix)
    }

    /// Waits until all queued work has finished, and returns any [fault](crate::Error::Fault) in it.
    pub fn synchronize(&self) -> Result<()> {
        self.runtime().synchronize()
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        &*self.0.runtime
    }

    pub(crate) fn description(&self) -> &Description {
        self.runtime().description()
    }

    /// The chip to plan `product` for, if it takes a plan.
    pub(crate) fn chip_for(&self, product: &Product, target: Option<Target>) -> Result<Chip> {
        let chip = self.runtime().chip(target)?;
        require!(
            !product.is_empty(),
            "{} has an empty D, so it has no plan: choose sizes above 0",
            text::product(product)
        );
        Ok(chip)
    }

    /// Grows whenever a request may get another plan than before.
    pub(crate) fn edition(&self) -> u64 {
        tuning::edition() + self.0.limits.load(Ordering::Acquire)
    }

    pub(crate) fn forget_plans(&self) {
        self.0.limits.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn calls(&self) -> &Cache<Box<[u64]>, Known> {
        &self.0.calls
    }

    pub(crate) fn executable(&self, request: Request) -> Result<Arc<dyn Executable>> {
        if request.product.is_empty() {
            return Ok(Arc::new(Nothing));
        }
        let key = (request, self.edition());
        self.0.executables.get(&key, || tuning::prepare(self, &key.0))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// The id and the name, as in `cuda:0 (NVIDIA H200)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id(), self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
