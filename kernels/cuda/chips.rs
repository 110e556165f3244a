//! NVIDIA's hardware numbers, from the CUDA programming guide and the cards' data sheets.

use super::hopper::HOPPER;
use crate::problem::costs::Costs;
use crate::problem::{Capabilities, Chip, Language, MAX_CLUSTER, Ptx, REGISTER_STEP, Target};
use crate::tile::WARP;

pub const REGISTERS_PER_SM: u32 = 64 << 10;
/// An SM's registers come in this many equal parts, each of which holds whole warps.
const PARTITIONS: u32 = 4;
const MAX_REGISTERS: u32 = 255;
pub const MAX_THREADS: u32 = 1024;
/// The SMs of an H200 that clusters of 1, 2, … blocks cannot use, as its driver counts them.
const UNCLUSTERED: [u32; MAX_CLUSTER as usize] = [0, 0, 15, 12, 22, 30, 27, 12];
/// The shared memory that the system keeps for each block.
const RESERVED_SHARED: u32 = 1 << 10;

pub struct Architecture {
    pub target: Target,
    /// The compute capability, major and minor.
    pub capability: [u32; 2],
    /// The oldest PTX that knows the target and our instructions, so that old drivers load it.
    pub ptx: Ptx,
    pub shared_per_block: u32,
    pub threads_per_sm: u32,
    /// Multiply-adds a cycle in one SM: on tensor cores with 16-bit operands and f32 accumulators, in f32, and in f64.
    /// The first is that of the fastest instruction that has a descriptor, which on sm_100 is mma.sync.
    pub tensor_rate: f64,
    pub fma_rate: f64,
    pub double_rate: f64,
    /// The bytes a cycle that one SM can draw from L2.
    pub fill_rate: f64,
    /// The SMs, hertz, bytes a second and MiB of L2 of a typical card, to plan for when there is no device.
    pub typical: (u32, f64, f64, u32),
}

macro_rules! architectures {
    ($($target:ident $capability:tt [$major:literal, $minor:literal] $kib:literal $threads:literal $tensor:literal $fma:literal $double:literal $fill:literal $typical:tt)*) => {
        &[$(Architecture {
            target: Target::$target,
            capability: $capability,
            ptx: Ptx($major, $minor),
            shared_per_block: $kib << 10,
            threads_per_sm: $threads,
            tensor_rate: $tensor,
            fma_rate: $fma,
            double_rate: $double,
            fill_rate: $fill,
            typical: $typical,
        }),*]
    };
}

const ARCHITECTURES: &[Architecture] = architectures! {
    //            PTX    KiB threads tensor fma   f64  fill
    Sm70  [7, 0]  [6, 5] 96  2048    512.0  64.0  32.0 32.0 (80, 1.53e9, 0.9e12, 6)
    Sm75  [7, 5]  [6, 5] 64  1024    512.0  64.0  2.0  32.0 (40, 1.59e9, 0.32e12, 4)
    Sm80  [8, 0]  [7, 5] 163 2048    1024.0 64.0  32.0 64.0 (108, 1.41e9, 2.04e12, 40)
    Sm86  [8, 6]  [7, 5] 99  1536    256.0  128.0 2.0  32.0 (82, 1.70e9, 0.94e12, 6)
    Sm89  [8, 9]  [7, 8] 99  1536    256.0  128.0 2.0  32.0 (128, 2.52e9, 1.01e12, 72)
    Sm90a [9, 0]  [8, 0] 227 2048    2048.0 128.0 64.0 64.0 (132, 1.98e9, 3.35e12, 50)
    Sm100 [10, 0] [8, 6] 227 2048    1024.0 128.0 64.0 64.0 (148, 1.97e9, 8.0e12, 126)
    Sm120 [12, 0] [8, 7] 99  1536    256.0  128.0 2.0  32.0 (170, 2.41e9, 1.79e12, 96)
    Sm121 [12, 1] [8, 8] 99  1536    512.0  128.0 2.0  32.0 (48, 2.42e9, 0.27e12, 24)
};

impl Architecture {
    pub fn of(target: Target) -> Option<&'static Self> {
        ARCHITECTURES.iter().find(|architecture| architecture.target == target)
    }

    /// The architecture to generate for on a device whose driver loads up to `ptx`. One that is unknown, to us or to
    /// that PTX, takes the kernels of Ampere, which are the last that all later chips run well, or else of the newest
    /// before it.
    pub fn native(capability: [u32; 2], ptx: Ptx) -> Option<&'static Self> {
        let exact = ARCHITECTURES.iter().find(|known| known.capability == capability && known.ptx <= ptx);
        exact.or(ARCHITECTURES.iter().rfind(|older| !older.is_at_least([8, 1]) && older.runs_on(capability)))
    }

    pub fn runs_on(&self, capability: [u32; 2]) -> bool {
        if self.is_specific() { capability == self.capability } else { capability >= self.capability }
    }

    pub fn is_at_least(&self, capability: [u32; 2]) -> bool {
        self.capability >= capability
    }

    /// Whether its kernels use instructions that no later chip has, as the `a` of its name says.
    pub fn is_specific(&self) -> bool {
        self.target == Target::Sm90a
    }

    /// Whether kernels have been checked and timed on such a chip.
    pub fn has_been_tested(&self) -> bool {
        self.target == Target::Sm90a
    }

    /// A common card of this architecture.
    pub fn chip(&self) -> Chip {
        let (basic, (sms, hertz, bandwidth, mebibytes)) = (Chip::basic(self.target, Language::Ptx), self.typical);
        let dependent_launch = self.is_at_least([9, 0]);
        Chip {
            capabilities: Capabilities {
                dependent_launch,
                staged_stores: true,
                register_banks: true,
                ..basic.capabilities
            },
            sms,
            unclustered: UNCLUSTERED,
            hertz,
            bandwidth,
            cache: f64::from(mebibytes << 20),
            fill_rate: self.fill_rate,
            tensor_rate: self.tensor_rate,
            fma_rate: self.fma_rate,
            double_rate: self.double_rate,
            costs: if self.has_been_tested() { HOPPER } else { Costs::NOMINAL },
            threads_per_block: MAX_THREADS,
            threads_per_sm: self.threads_per_sm,
            shared_per_block: self.shared_per_block,
            shared_per_sm: self.shared_per_block + RESERVED_SHARED,
            reserved_shared: RESERVED_SHARED,
            registers_per_sm: REGISTERS_PER_SM,
            device_atomics: true,
            ..basic
        }
    }
}

/// Whether `target` is an NVIDIA chip of this compute capability or a later one.
pub fn since(target: Target, capability: [u32; 2]) -> bool {
    Architecture::of(target).is_some_and(|chip| chip.is_at_least(capability))
}

/// The most registers that each thread of a block of `threads` can have.
pub fn register_limit(threads: u32) -> u32 {
    (REGISTERS_PER_SM / threads.next_multiple_of(PARTITIONS * WARP) / REGISTER_STEP * REGISTER_STEP).min(MAX_REGISTERS)
}
