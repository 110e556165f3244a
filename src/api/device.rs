//! A place to multiply: a runtime, one queue of work on it, and the cache of what has been prepared there.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use kernels::problem::{Result, Target};

use super::call_key::Known;
use super::element::Element;
use super::layout::Layout;
use super::matrix::{self, Matrix};
use super::proof::Verdicts;
use super::{interop, survey};
use crate::cache::Cache;
use crate::dispatch::{Dispatcher, REMEMBERED_PRODUCTS};
use crate::runtime::{Description, DeviceId, Runtime, cpu, process};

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
    dispatcher: Dispatcher,
    /// The dispatcher's executables, by the key of a call that is not yet validated.
    calls: Cache<Box<[u64]>, Known>,
    verdicts: Verdicts,
}

impl Device {
    /// The first NVIDIA GPU that works, else the first GPU of Intel's compute runtime, else a Vulkan GPU with the
    /// discrete ones first, else the CPU. [`survey`](crate::diagnostics::survey) says why each other device was passed
    /// over. It fails only in a process that was forked with a GPU open.
    pub fn best() -> Result<Self> {
        survey::best()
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
        if id != DeviceId::Cpu {
            process::require_own_drivers()?;
        }
        match id {
            DeviceId::Cpu => Ok(Self::cpu()),
            DeviceId::Cuda(ordinal) => OPENED.get(&id, || interop::cuda::open(ordinal)),
            DeviceId::OpenCl(index) => OPENED.get(&id, || interop::opencl::open(index)),
            DeviceId::LevelZero(index) => interop::level_zero::open(index),
            DeviceId::Vulkan(index) => OPENED.get(&id, || interop::vulkan::open(index)),
        }
    }

    pub(crate) fn new(runtime: impl Runtime) -> Self {
        let is_gpu = runtime.description().target.is_some() && runtime.description().only_by_name.is_none();
        survey::HAS_OPENED_GPU.fetch_or(is_gpu, Ordering::Relaxed);
        let (calls, verdicts) = (Cache::new("calls", REMEMBERED_PRODUCTS), Cache::new("proofs", usize::MAX));
        Self(Arc::new(Shared { dispatcher: Dispatcher::new(Box::new(runtime)), calls, verdicts }))
    }

    pub(crate) fn host() -> &'static Self {
        static HOST: LazyLock<Device> = LazyLock::new(|| Device::new(cpu::Cpu::new()));
        &HOST
    }

    /// The device's API and index.
    pub fn id(&self) -> DeviceId {
        self.description().id
    }

    /// The device's name, as its vendor gives it.
    pub fn name(&self) -> &str {
        &self.description().name
    }

    /// The chip that the device's kernels are generated for. The CPU has none.
    pub fn target(&self) -> Option<Target> {
        self.description().target
    }

    /// How many SMs (on Intel's GPUs, Xe cores), OpenCL compute units or CPU threads the device works with.
    pub fn units(&self) -> usize {
        self.description().sms
    }

    /// The device's memory in bytes, if its driver reports that.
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
        // An overflowing size is reported as out of memory, not as an error about its saturated strides.
        let buffer = self.runtime().filled(layout.span().saturating_mul(size_of::<T>()), None)?;
        Ok(Matrix::new(self, buffer, layout.distinct()?))
    }

    /// Waits until all queued work has finished, and returns any [fault](crate::Error::Fault) in it.
    pub fn synchronize(&self) -> Result<()> {
        self.runtime().synchronize()
    }

    /// Waits for the kernels that are being compiled in the background. That never changes a result.
    ///
    /// Before a call is timed or captured in a graph, make it ten times with this after each. It then runs its fastest
    /// kernel.
    ///
    /// ```
    /// let device = anygemm::Device::best()?;
    /// let x = device.upload(&[2.0f32], [1, 1])?;
    /// for _ in 0..10 {
    ///     anygemm::matmul(&x, &x)?;
    ///     device.finish_compiling();
    /// }
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn finish_compiling(&self) {
        self.dispatcher().finish_compiling();
    }

    /// The bytes of device memory that the device holds as workspace, apart from what CUDA graphs own.
    /// [`set_workspace_limit`](Self::set_workspace_limit) has an example.
    pub fn workspace(&self) -> usize {
        self.runtime().workspace()
    }

    /// The most bytes of workspace that a plan may use. Unless it is lowered, that is a sixteenth of the device's
    /// memory, from 1 to 16 GiB. The CPU has no workspace, so there it is 0.
    pub fn workspace_limit(&self) -> usize {
        self.runtime().chip(None).map_or(0, |chip| chip.max_workspace())
    }

    /// Keeps later plans within `bytes` of workspace, and frees one that is larger once its work is done. More than the
    /// default restores that. A GEMM that was prepared with more than `bytes` then refuses to run. Under another limit
    /// a call may get another plan, and so round differently.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// device.set_workspace_limit(0);
    /// let x = device.zeros::<f32>([4, 1 << 16])?;
    /// assert_eq!(Gemm::new(&x, x.t()).prepare()?.workspace(), 0);
    /// assert_eq!((device.workspace(), device.workspace_limit()), (0, 0));
    /// # device.set_workspace_limit(usize::MAX);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn set_workspace_limit(&self, bytes: usize) {
        self.dispatcher().limit_workspace(bytes);
    }

    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        &self.0.dispatcher
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        self.dispatcher().runtime()
    }

    pub(crate) fn description(&self) -> &Description {
        self.runtime().description()
    }

    pub(crate) fn verdicts(&self) -> &Verdicts {
        &self.0.verdicts
    }

    pub(crate) fn calls(&self) -> &Cache<Box<[u64]>, Known> {
        &self.0.calls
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
