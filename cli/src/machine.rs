//! Where a command runs: the device that the user names or the best one, and the target and mode of its kernels.

use anygemm::diagnostics::Candidate;
use anygemm::{DType, Device, DeviceId, Gemm, Plan, Problem, Target};

use crate::args::On;
use crate::error::{Error, Result};
use crate::output::note;

/// A device, and the chip to generate for if that is not the device's own.
pub struct Machine {
    pub device: Device,
    pub target: Option<Target>,
    pub batch_invariant: bool,
}

impl Machine {
    /// Opens the device that the user names, or else the best, and says which it is.
    pub fn open(on: &On) -> Result<Self> {
        let machine = Self::quietly(on)?;
        let device = &machine.device;
        note!("device: {device}{}", on.target.map(|target| format!(", with kernels for {target}")).unwrap_or_default());
        if on.device.is_none() && device.id() == DeviceId::Cpu {
            for Candidate { id, passed_over, .. } in anygemm::diagnostics::survey() {
                passed_over.inspect(|why| note!("  not {id}: {why}"));
            }
        }
        if on.target.is_some() || on.batch_invariant {
            // Refuses a target or mode that the device cannot run once, instead of skipping each problem.
            let one = machine.device.zeros::<f32>([1, 1])?;
            machine.direct(Gemm::new(&one, &one), Plan::default()).prepare()?;
        }
        Ok(machine)
    }

    /// Opens that device, and neither says nor compiles anything.
    pub fn quietly(on: &On) -> Result<Self> {
        let device = on.device.map_or_else(Device::best, Device::open)?;
        Ok(Self { device, target: on.target, batch_invariant: on.batch_invariant })
    }

    /// The chip that kernels are generated for; the CPU runs none.
    pub fn chip(&self) -> Option<Target> {
        self.target.or(self.device.target())
    }

    /// Whether both the device and the chip that kernels are generated for have f64.
    pub fn has_f64(&self) -> bool {
        let emits = |target| anygemm::emit(&Problem::new(DType::F64, [1, 1], [1, 1]), target, Plan::default()).is_ok();
        let runs = self.device.routes().iter().any(|route| route.data == "f64" && route.instruction.is_some());
        runs && self.target.is_none_or(emits)
    }

    /// Refuses the CPU before any work is spent on it.
    pub fn require_plans(&self) -> Result<()> {
        let why = "the CPU runs no generated kernels, so it has no plans to compare: choose a GPU, or --device opencl";
        self.device.target().map(drop).ok_or_else(|| Error::Unsupported(why.into()))
    }

    /// Applies the user's target, batch invariance and plan to a request.
    pub fn direct<'a>(&self, gemm: Gemm<'a>, plan: Plan) -> Gemm<'a> {
        let gemm = if self.batch_invariant { gemm.batch_invariant() } else { gemm };
        self.target.into_iter().fold(gemm.plan(plan), Gemm::target)
    }
}

/// Whether the target runs PTX.
pub fn is_nvidia(target: Target) -> bool {
    target.to_string().starts_with("sm_")
}

/// Whether the target runs SPIR-V through Vulkan. A target that is neither this nor NVIDIA's runs OpenCL C.
pub fn is_vulkan(target: Target) -> bool {
    target.to_string().starts_with("vulkan")
}
