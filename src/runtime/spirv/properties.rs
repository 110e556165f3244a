//! A device's properties from either API, and what follows from them: the chip to plan for, and how each target runs.

use kernels::problem::{BLOCK_ALIGNMENT, Chip, Error, Language, Result, Target};
use kernels::registry;
use kernels::spirv::chips::Xe;

use crate::runtime::Description;
use crate::runtime::id::DeviceId;

/// How many compiled programs a device caches at least.
const MODULES: usize = 256;
/// Intel's PCI vendor number.
pub const INTEL: u32 = 0x8086;
/// A CPU device offers blocks and shared memory of almost any size; no plan gains from more than this.
const MAX_SHARED: u64 = 1 << 20;
/// The f64 multiply-adds a cycle of an Xe core whose driver emulates f64.
const SOFTWARE_DOUBLE_RATE: f64 = 1.0;

#[derive(Clone)]
pub struct Properties {
    pub name: String,
    /// Identifies the driver and the device, as part of the binary cache's key.
    pub identity: String,
    pub is_gpu: bool,
    pub vendor: u32,
    pub memory: u64,
    /// Compute units; on an Intel GPU they are vector engines, of which an Xe core has several.
    pub engines: u32,
    pub engines_per_core: Option<u32>,
    /// The clock, or 0 if the driver does not know it.
    pub megahertz: u32,
    pub threads_per_block: u32,
    pub shared_per_block: u64,
    pub device_atomics: bool,
    pub sub_group_sizes: Vec<u32>,
    pub matrix_instructions: bool,
    pub block_io: bool,
    pub tf32: bool,
    pub f64: bool,
    pub ip_version: Option<u32>,
}

impl Properties {
    pub fn is_intel_gpu(&self) -> bool {
        self.is_gpu && self.vendor == INTEL
    }

    /// The sub-group size of the matrix instructions, which work only at the smallest.
    fn matrix_lanes(&self) -> Option<u32> {
        self.sub_group_sizes.iter().copied().min().filter(|_| self.matrix_instructions)
    }

    pub fn target(&self) -> Target {
        match self.is_intel_gpu() {
            true => Xe::native(self.matrix_lanes(), self.ip_version),
            false => Target::OpenCl,
        }
    }

    fn sms(&self) -> u32 {
        let per_core = Xe::of(self.target()).map_or(1, |xe| self.engines_per_core.unwrap_or(xe.engines));
        self.engines.div_ceil(per_core.max(1)).max(1)
    }

    pub fn description(&self, id: DeviceId) -> Description {
        Description {
            id,
            name: self.name.clone(),
            identity: self.identity.clone(),
            has_been_tested: false,
            target: Some(self.target()),
            sms: self.sms() as usize,
            memory: Some(self.memory),
            alignment: BLOCK_ALIGNMENT,
            modules: MODULES,
            has_f64: self.f64,
            lacks_tf32: registry::typical(self.target()).tf32_mma && !self.tf32,
            only_by_name: match (self.is_gpu, self.vendor) {
                (true, INTEL) => None,
                (true, _) => Some("of the OpenCL GPUs, only Intel's are chosen unasked"),
                (false, _) => Some("it is not a GPU"),
            },
        }
    }

    /// This device's properties, limited to the capabilities of `target` if that is not its own.
    pub fn chip(&self, target: Target) -> Chip {
        let (typical, own) = (registry::typical(target), target == self.target());
        let shared = self.shared_per_block.min(if own { MAX_SHARED } else { typical.shared_per_block.into() }) as u32;
        let threads = if own { typical.threads_per_sm } else { typical.threads_per_block };
        Chip {
            memory: self.memory,
            sms: self.sms(),
            hertz: if self.is_intel_gpu() && self.megahertz > 0 {
                1e6 * f64::from(self.megahertz)
            } else {
                typical.hertz
            },
            threads_per_block: self.threads_per_block.min(threads),
            shared_per_block: shared,
            shared_per_sm: shared.max(typical.shared_per_sm),
            // A CPU vectorises across threads, so it has few registers for each and compiles large tiles slowly.
            unrolled: if own && !self.is_gpu { 128 } else { typical.unrolled },
            block_io: if own { self.block_io } else { typical.block_io },
            // A device without matrix engines emulates them.
            tf32_mma: typical.tf32_mma && (self.tf32 || !self.matrix_instructions),
            double_rate: match (self.f64, own) {
                (false, _) => 0.0,
                (true, true) => typical.double_rate.max(SOFTWARE_DOUBLE_RATE),
                (true, false) => typical.double_rate,
            },
            device_atomics: self.device_atomics && (own || typical.device_atomics),
            ..typical
        }
    }

    /// Whether kernels for `target` need their matrix and block instructions emulated here, if they can run at all.
    pub fn emulates(&self, id: DeviceId, target: Target) -> Result<bool> {
        if registry::typical(target).capabilities.language != Language::OpenClC {
            return Err(Error::unsupported(format!(
                "{id} runs OpenCL C, not kernels for {target}: choose a CUDA or Vulkan device, or leave out the target"
            )));
        }
        let Some(&Xe { matrix_lanes: Some(lanes), block_io, .. }) = Xe::of(target) else { return Ok(false) };
        if target == self.target() || (self.matrix_lanes() == Some(lanes) && (self.block_io || !block_io)) {
            return Ok(false);
        }
        // The emulation relies on Intel's own sub-group functions.
        if self.vendor == INTEL && self.sub_group_sizes.contains(&lanes) {
            return Ok(true);
        }
        Err(Error::unsupported(format!(
            "{id} ({}) can neither run nor emulate kernels for {target}, which takes an Intel driver with sub-groups of {lanes}: use the \
             target {}, or Intel's CPU runtime for OpenCL",
            self.name,
            self.target()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(vendor: u32, sub_group_sizes: &[u32], matrix_instructions: bool, block_io: bool) -> Properties {
        Properties {
            name: "a GPU".into(),
            identity: String::new(),
            is_gpu: true,
            vendor,
            memory: 1 << 30,
            engines: 160,
            engines_per_core: Some(8),
            megahertz: 2000,
            threads_per_block: 1024,
            shared_per_block: 48 << 10,
            device_atomics: vendor == INTEL,
            sub_group_sizes: sub_group_sizes.into(),
            matrix_instructions,
            block_io,
            tf32: block_io,
            f64: true,
            ip_version: None,
        }
    }

    #[test]
    fn a_target_runs_natively_or_emulated_or_is_refused() {
        let how = |device: &Properties, target| device.emulates(DeviceId::OpenCl(0), target).ok();
        let targets = [Target::Bmg, Target::Dg2, Target::Mtl, Target::OpenCl, Target::Sm80];
        let (native, emulated) = (Some(false), Some(true));
        for (device, expected) in [
            (device(INTEL, &[16, 32], true, true), [native, None, native, native, None]),
            (device(INTEL, &[16, 32], true, false), [emulated, None, native, native, None]),
            (device(INTEL, &[8, 16, 32], true, false), [emulated, native, native, native, None]),
            (device(INTEL, &[8, 16, 32], false, false), [emulated, emulated, native, native, None]),
            (device(0x10006, &[8, 16], false, false), [None, None, native, native, None]),
            (device(0x10de, &[], false, false), [None, None, native, native, None]),
        ] {
            assert_eq!(targets.map(|target| how(&device, target)), expected, "{:?}", device.sub_group_sizes);
        }
    }

    #[test]
    fn a_plan_for_another_chip_keeps_to_the_limits_of_this_one() {
        let chip = device(0x10de, &[], false, false).chip(Target::Mtl);
        assert_eq!((chip.sms, chip.shared_per_block, chip.device_atomics), (160, 48 << 10, false));
    }

    #[test]
    fn block_io_f64_and_tf32_follow_the_driver_and_not_the_chip() {
        let offers = |device: &Properties| {
            let chip = device.chip(device.target());
            assert_eq!(device.emulates(DeviceId::OpenCl(0), chip.target), Ok(false));
            [chip.block_io, chip.tf32_mma, chip.double_rate > 0.0]
        };
        let (bmg, dg2) = (device(INTEL, &[16, 32], true, true), device(INTEL, &[8, 16, 32], true, false));
        let old = Properties { block_io: false, tf32: false, f64: false, ..bmg.clone() };
        assert_eq!([&bmg, &old, &dg2].map(offers), [[true; 3], [false; 3], [false, false, true]]);
    }

    #[test]
    fn the_units_of_an_intel_gpu_are_its_xe_cores() {
        let device = device(INTEL, &[16, 32], true, true);
        let chip = device.chip(device.target());
        assert_eq!((chip.sms, chip.hertz), (20, 2e9));
    }
}
