//! Intel's hardware numbers, from its GPU optimisation guide and the cards' data sheets.

use crate::problem::{Capabilities, Chip, Language, Target};

/// The registers of a hardware thread, which runs one sub-group: as a rule, and in large-GRF mode, which halves the
/// threads.
pub const REGISTERS: [u32; 2] = [128, 256];
/// The hardware threads of a vector engine, outside large-GRF mode.
pub const THREADS_PER_ENGINE: u32 = 8;
/// The sub-group size of the chips before Xe2, whose registers have 32 bytes.
pub const NARROWEST_SUB_GROUP: u32 = 8;

pub struct Xe {
    pub target: Target,
    /// The sub-group size at which DPAS works, if the chip has it.
    pub matrix_lanes: Option<u32>,
    /// Whether it has 2D block loads, stores and prefetches.
    pub block_io: bool,
    /// Whether its DPAS takes tf32.
    pub tf32: bool,
    /// The major and first minor number of its IP version.
    pub version: [u32; 2],
    /// The vector engines of one Xe core.
    pub engines: u32,
    pub shared_per_block: u32,
    /// 16-bit multiply-adds a cycle in one Xe core's matrix engines.
    pub tensor_rate: f64,
    /// Multiply-adds a cycle in f64 in one Xe core's vector engines; 0 if they lack f64.
    pub double_rate: f64,
    /// The Xe cores, hertz and bytes a second of a typical chip, to plan for when there is no device.
    pub typical: (u32, f64, f64),
}

macro_rules! chips {
    ($($target:ident $lanes:expr, $block:literal $tf32:literal $version:tt $engines:literal $kib:literal $tensor:literal $double:literal $typical:tt)*) => {
        &[$(Xe {
            target: Target::$target,
            matrix_lanes: $lanes,
            block_io: $block,
            tf32: $tf32,
            version: $version,
            engines: $engines,
            shared_per_block: $kib << 10,
            tensor_rate: $tensor,
            double_rate: $double,
            typical: $typical,
        }),*]
    };
}

/// The chips, in order of IP version.
const CHIPS: &[Xe] = chips! {
    //   lanes     blocks tf32  version  engines KiB tensor double
    Dg2  Some(8),  false  false [12, 55] 16      64  1024.0 0.0   (32, 2.1e9, 5.6e11)
    Pvc  Some(16), true   true  [12, 60] 8       128 2048.0 128.0 (56, 1.55e9, 1.2e12)
    Mtl  None,     false  false [12, 70] 16      64  0.0    8.0   (8, 2.25e9, 1.2e11)
    ArlH Some(8),  false  false [12, 74] 16      64  1024.0 8.0   (8, 2.25e9, 1.3e11)
    Bmg  Some(16), true   true  [20, 1]  8       128 1024.0 8.0   (20, 2.67e9, 4.56e11)
    Lnl  Some(16), true   true  [20, 4]  8       128 1024.0 8.0   (8, 1.95e9, 1.36e11)
    Ptl  Some(16), true   true  [30, 0]  8       128 1024.0 8.0   (12, 2.5e9, 1.5e11)
};

impl Xe {
    pub fn of(target: Target) -> Option<&'static Self> {
        CHIPS.iter().find(|chip| chip.target == target)
    }

    /// A common card with this chip.
    fn chip(&self) -> Chip {
        let (basic, (sms, hertz, bandwidth)) = (Chip::basic(self.target, Language::OpenClC), self.typical);
        let (block_io, large_grf) = (self.block_io, self.matrix_lanes.is_some());
        Chip {
            capabilities: Capabilities { block_io, large_grf, few_registers: true, ..basic.capabilities },
            sms,
            hertz,
            bandwidth,
            tensor_rate: self.tensor_rate,
            double_rate: self.double_rate,
            schedulers: self.engines,
            threads_per_block: 512,
            unrolled: 256,
            block_io,
            tf32_mma: self.tf32,
            threads_per_sm: self.engines * THREADS_PER_ENGINE * self.matrix_lanes.unwrap_or(NARROWEST_SUB_GROUP),
            shared_per_block: self.shared_per_block,
            shared_per_sm: 128 << 10,
            registers_per_sm: 128 << 10,
            device_atomics: true,
            ..basic
        }
    }

    /// Whether a transforming (VNNI) 2D block read loses the last line of a matrix whose height is odd. Intel's Triton
    /// backend reports that of the Max 1100.
    pub fn needs_even_transform(&self) -> bool {
        self.target == Target::Pvc
    }

    /// The target for an Intel GPU with this matrix engine. The version only chooses among the chips that have the
    /// same, so an unknown GPU still gets kernels that it can run. A driver that gives no version is older than all but
    /// the first of them.
    pub fn native(matrix_lanes: Option<u32>, ip_version: Option<u32>) -> Target {
        let version = ip_version.map_or([0; 2], |version| [version >> 22, (version >> 14) & 0xff]);
        let able = || CHIPS.iter().filter(|chip| chip.matrix_lanes == matrix_lanes);
        let nearest = able().rfind(|chip| chip.version <= version).or_else(|| able().next());
        nearest.map_or(Target::Mtl, |chip| chip.target)
    }
}

/// A common device of `target`, if its kernels are OpenCL C.
pub fn typical(target: Target) -> Option<Chip> {
    Xe::of(target).map(Xe::chip).or((target == Target::OpenCl).then(|| Chip::basic(target, Language::OpenClC)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abilities_choose_the_target_and_the_version_only_breaks_ties() {
        let version = |major: u32, minor: u32| Some(major << 22 | minor << 14);
        assert_eq!(Xe::native(Some(8), version(12, 56)), Target::Dg2);
        assert_eq!(Xe::native(Some(8), version(12, 74)), Target::ArlH);
        assert_eq!(Xe::native(Some(16), version(20, 2)), Target::Bmg);
        assert_eq!(Xe::native(Some(16), version(40, 0)), Target::Ptl);
        assert_eq!(Xe::native(None, version(20, 1)), Target::Mtl);
        assert_eq!(Xe::native(Some(32), None), Target::Mtl);
    }

    #[test]
    fn a_driver_that_predates_ip_versions_has_the_first_chip_with_its_abilities() {
        // Such a driver's OpenCL side answers in another format: 16 bits of major, then 8 of minor and of revision.
        for version in [None, Some(12 << 16 | 7 << 8 | 1)] {
            let targets = [Some(8), Some(16), None].map(|lanes| Xe::native(lanes, version));
            assert_eq!(targets, [Target::Dg2, Target::Pvc, Target::Mtl]);
        }
    }
}
