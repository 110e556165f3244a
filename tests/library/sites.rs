//! Where a case runs: a device, and the chip that its kernels are generated for.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anygemm::{Device, DeviceId, Gemm, Target};
use testkit::{Case, Outcome, needs, test_name};

#[derive(Clone)]
pub struct Site {
    pub device: Device,
    pub target: Option<Target>,
    /// What a device that is [apart](Self::apart) runs on. It is dropped after the device.
    pub _lease: Option<Arc<dyn Any + Send + Sync>>,
}

impl Site {
    pub fn native(device: Device) -> Self {
        Self { device, target: None, _lease: None }
    }

    pub fn cpu() -> Self {
        Self::native(Device::cpu())
    }

    pub fn opencl() -> Option<Self> {
        needs::opencl().map(Self::native)
    }

    pub fn emulated(target: Target) -> Option<Self> {
        needs::emulator().map(|device| Self { target: Some(target), ..Self::native(device) })
    }

    pub fn cuda() -> Option<Self> {
        needs::cuda().map(Self::native)
    }

    pub fn ampere() -> Option<Self> {
        needs::cuda().map(|device| Self { target: Some(Target::Sm80), ..Self::native(device) })
    }

    pub fn hopper() -> Option<Self> {
        let site = Self::cuda()?;
        if site.device.target() != Some(Target::Sm90a) {
            needs::skip(format!("{site} has no wgmma"));
            return None;
        }
        Some(site)
    }

    /// The CPU, then the first devices of OpenCL, CUDA and Vulkan.
    pub fn all() -> Vec<Self> {
        needs::devices().into_iter().map(Self::native).collect()
    }

    /// Those, and both kinds of Intel's matrix engines. Outside the full run the tests take turns at the two kinds.
    pub fn all_with_intel() -> Vec<Self> {
        let kinds = [Target::Dg2, Target::Bmg];
        let due = needs::quick_or_slow(&kinds[test_name().len() % 2..][..1], &kinds);
        Self::all().into_iter().chain(due.iter().copied().filter_map(Self::emulated)).collect()
    }

    /// Those of [`all`](Self::all), but OpenCL only in the full run.
    pub fn all_for_slow_case() -> Vec<Self> {
        needs::quick_or_slow(Self::all_but_opencl(), Self::all())
    }

    /// The CPU and CUDA, which compile quickly.
    pub fn all_but_opencl() -> Vec<Self> {
        Self::all().into_iter().filter(|site| !site.is_opencl()).collect()
    }

    pub fn is_opencl(&self) -> bool {
        matches!(self.device.id(), DeviceId::OpenCl(_))
    }

    pub fn is_vulkan(&self) -> bool {
        matches!(self.device.id(), DeviceId::Vulkan(_))
    }

    /// Whether subnormal numbers are tested here. Vulkan lets a driver flush them to zero.
    pub fn keeps_subnormals(&self) -> bool {
        if self.is_vulkan() {
            needs::skip(format!("subnormal numbers on {self}"));
        }
        !self.is_vulkan()
    }

    /// The same device with a queue of its own, for a test of faults: any thread's wait on a device would hear of them.
    pub fn apart(&self) -> Self {
        let device = match self.device.id() {
            #[cfg(cuda)]
            DeviceId::Cuda(_) => {
                Device::from_cuda_stream(self.device.cuda_stream().unwrap().context().new_stream().unwrap()).unwrap()
            }
            #[cfg(opencl)]
            DeviceId::OpenCl(_) => {
                let all = opencl3::device::get_all_devices(opencl3::device::CL_DEVICE_TYPE_ALL).unwrap();
                let mut all = all.into_iter().map(opencl3::device::Device::new);
                let same = all.find(|device| device.name().unwrap().trim() == self.device.name()).unwrap();
                let context = opencl3::context::Context::from_device(&same).unwrap();
                let queue = opencl3::command_queue::CommandQueue::create_default(&context, 0).unwrap();
                // SAFETY: the queue is live, and the device retains it.
                unsafe { Device::from_opencl(queue.get()) }.unwrap()
            }
            #[cfg(vulkan)]
            DeviceId::Vulkan(_) => {
                let (device, lease) = crate::lease::Lease::new(&self.device);
                return Self { device, target: self.target, _lease: Some(Arc::new(lease)) };
            }
            _ => self.device.clone(),
        };
        Self { device, ..self.clone() }
    }

    /// Those of [`all`](Self::all), each [apart](Self::apart).
    pub fn all_apart() -> Vec<Self> {
        Self::all().iter().map(Self::apart).collect()
    }

    /// Fixes the [quick plan](Self::quick_plan).
    pub fn quick<'a>(&self, gemm: Gemm<'a>) -> Gemm<'a> {
        self.aim(gemm, self.quick_plan())
    }

    /// A plan that compiles quickly: the time of an OpenCL compiler grows with the tile.
    pub fn quick_plan(&self) -> &'static str {
        if self.is_opencl() { "tile=16x16x16" } else { "" }
    }

    pub fn call(&self, case: &Case, plan: &str) -> anygemm::Result<Outcome> {
        case.call(&self.device, self.target, plan.parse().unwrap())
    }

    pub fn aim<'a>(&self, gemm: Gemm<'a>, plan: &str) -> Gemm<'a> {
        self.target.into_iter().fold(gemm.plan(plan.parse().unwrap()), Gemm::target)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device)?;
        self.target.map_or(Ok(()), |target| write!(f, " as {target}"))
    }
}

/// Does all jobs, on a thread for each core. One that panics stops no other, so a run shows every failure.
pub fn in_parallel<T: Sync>(jobs: &[T], work: impl Fn(&T) + Sync) {
    share_out(jobs.len(), &|job| work(&jobs[job]));
}

fn share_out(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let (next, failed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let worker = std::thread::Builder::new().name(test_name()).spawn_scoped(scope, || {
                while let Some(job) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&job| job < count) {
                    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(job)));
                    failed.fetch_add(usize::from(result.is_err()), Ordering::Relaxed);
                }
            });
            worker.unwrap();
        }
    });
    let failed = failed.into_inner();
    assert!(failed == 0, "{failed} of {count} jobs failed");
}
