//! The families of GPUs that Vulkan reaches, from their vendors' data sheets. Vulkan reports neither clocks nor rates,
//! so those come from here. A device's own limits and matrix shapes replace the family's.

use super::hopper::HOPPER_COSTS;
use crate::problem::shaders::Shaders;
use crate::problem::{Capabilities, Chip, Language, Target};

pub struct Family {
    pub target: Target,
    /// The sub-group size at which its kernels run.
    pub lanes: u8,
    /// M, N and K of its cooperative matrices for f16, for bf16, and for 8-bit integers.
    matrices: [Option<[u8; 3]>; 3],
    /// The most registers of a thread, and how many of them the accumulators of cooperative matrices may take.
    registers: u32,
    pub accumulators: u32,
    /// As [`Chip::unrolled`].
    unrolled: u32,
    sm: Sm,
    /// The SMs, hertz, bytes a second and MiB of the last cache of a typical card.
    typical: (u32, f64, f64, u32),
}

/// An SM, a compute unit or an Xe core.
#[derive(Clone, Copy)]
struct Sm {
    schedulers: u32,
    threads: u32,
    registers: u32,
    /// The KiB of shared memory that a block may have, and of the whole SM.
    shared: [u32; 2],
    /// Multiply-adds a cycle: by cooperative matrices of 16-bit floats, in f32, and in f64.
    rates: [f64; 3],
}

macro_rules! families {
    ($($target:ident $lanes:literal $matrices:tt $registers:literal $sums:literal $unrolled:literal $sm:ident $typical:tt)*) => {
        &[$(Family {
            target: Target::$target,
            lanes: $lanes,
            matrices: $matrices,
            registers: $registers,
            accumulators: $sums,
            unrolled: $unrolled,
            sm: $sm,
            typical: $typical,
        }),*]
    };
}

const ANY: Sm = Sm { schedulers: 4, threads: 1024, registers: 64 << 10, shared: [32, 64], rates: [256.0, 64.0, 2.0] };
const ADA: Sm = Sm { threads: 1536, shared: [48, 100], rates: [256.0, 128.0, 2.0], ..ANY };
const HOPPER: Sm = Sm { threads: 2048, shared: [48, 228], rates: [1024.0, 128.0, 64.0], ..ANY };
const RDNA2: Sm = Sm { schedulers: 2, shared: [64, 64], ..ANY };
const RDNA3: Sm = Sm { registers: 96 << 10, ..RDNA2 };
const RDNA4: Sm = Sm { rates: [512.0, 64.0, 2.0], ..RDNA3 };
const XE: Sm =
    Sm { schedulers: 16, threads: 1024, registers: 128 << 10, shared: [64, 128], rates: [1024.0, 128.0, 0.0] };
const XE2: Sm = Sm { schedulers: 8, rates: [1024.0, 128.0, 8.0], ..XE };
const CORE: Sm = Sm { schedulers: 1, threads: 256, shared: [32, 32], rates: [8.0, 2.0, 1.0], ..ANY };

const fn shape(m: u8, n: u8, k: u8) -> Option<[u8; 3]> {
    Some([m, n, k])
}
const SQUARE: Option<[u8; 3]> = shape(16, 16, 16);

const FAMILIES: &[Family] = families! {
    //             lanes, matrices                                         registers, accumulators, unrolled
    Vulkan         32 [None, None, None]                                   128 32  256  ANY    (16, 1.5e9, 1.0e11, 2)
    VulkanGeforce  32 [SQUARE, SQUARE, shape(16, 16, 32)]                  255 128 1024 ADA    (128, 2.52e9, 1.01e12, 72)
    VulkanHopper   32 [SQUARE, SQUARE, shape(16, 16, 32)]                  255 128 1024 HOPPER (132, 1.98e9, 4.8e12, 60)
    VulkanRadeon   32 [None, None, None]                                   256 128 1024 RDNA2  (40, 2.5e9, 4.0e11, 32)
    VulkanRdna3    32 [SQUARE, None, SQUARE]                               256 128 1024 RDNA3  (96, 2.5e9, 9.6e11, 96)
    VulkanRdna4    32 [SQUARE, SQUARE, SQUARE]                             256 128 1024 RDNA4  (64, 2.97e9, 6.4e11, 64)
    VulkanDg2      8  [shape(8, 8, 16), shape(8, 8, 16), shape(8, 8, 32)]    128 32  256  XE     (32, 2.1e9, 5.6e11, 16)
    VulkanBmg      16 [shape(8, 16, 16), shape(8, 16, 16), shape(8, 16, 32)] 128 32  256  XE2    (20, 2.67e9, 4.56e11, 18)
    VulkanLavapipe 8  [shape(8, 8, 8), None, shape(8, 8, 8)]               256 16  128  CORE   (4, 3.0e9, 2.0e10, 8)
};

impl Family {
    pub fn find(target: Target) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.target == target)
    }

    /// The registers of a thread, if its compiler works addresses out again at each step rather than spill them.
    pub fn squeezes_into(&self) -> Option<u32> {
        matches!(self.target, Target::VulkanGeforce | Target::VulkanHopper).then_some(self.registers)
    }

    /// A common card of this family. It has the float modes that all desktop drivers offer, and the push constants
    /// that Vulkan 1.4 promises, or for the plain target 1.3.
    pub fn chip(&self) -> Chip {
        let (basic, (sms, hertz, bandwidth, mebibytes)) = (Chip::basic(self.target, Language::Spirv), self.typical);
        let (
            Sm { schedulers, threads, registers, shared, rates: [tensor_rate, fma_rate, double_rate] },
            [f16, bf16, bytes],
        ) = (self.sm, self.matrices);
        let shaders = Shaders {
            lanes: f16.map(|_| self.lanes),
            matrices: [f16, bf16, bytes, bytes],
            keeps_subnormals: [false; 3],
            keeps_specials: [true; 3],
            rounds_to_even: [true; 3],
            pushed_words: if self.target == Target::Vulkan { 32 } else { 64 },
        };
        let few_registers = self.registers <= 128;
        Chip {
            capabilities: Capabilities { shaders, few_registers, small_shared: true, ..basic.capabilities },
            sms,
            hertz,
            bandwidth,
            cache: f64::from(mebibytes << 20),
            tensor_rate,
            fma_rate,
            double_rate,
            costs: if self.target == Target::VulkanHopper { HOPPER_COSTS } else { basic.costs },
            schedulers,
            threads_per_block: threads.min(512),
            threads_per_sm: threads,
            shared_per_block: shared[0] << 10,
            shared_per_sm: shared[1] << 10,
            registers_per_sm: registers,
            registers_per_thread: Some(self.registers),
            unrolled: self.unrolled,
            device_atomics: true,
            watchdog: (self.target != Target::VulkanLavapipe).then_some(1.0),
            ..basic
        }
    }
}
