//! What is known of a device: its capabilities, its limits and its rates. Shared code asks for these, and never for a
//! chip's name.

use super::costs::{Adjustable, Costs};
use super::dtype::DType;
use super::ptx::Ptx;
use super::shaders::Shaders;
use super::target::Target;

/// The most blocks of a cluster.
pub const MAX_CLUSTER: u32 = 8;
/// The most blocks that an SM holds at once.
pub const MAX_BLOCKS_PER_SM: u32 = 32;
/// A thread's registers come in multiples of this.
pub const REGISTER_STEP: u32 = 8;
/// The most words that a thread is let keep, in its registers and spilled.
const MAX_SPILLING: u32 = 512;

/// What a target's kernels are printed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Ptx,
    OpenClC,
    /// SPIR-V for Vulkan.
    Spirv,
}

/// What every chip of a target can do. MMA and copy instructions say in their descriptors where they exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capabilities {
    pub language: Language,
    /// Programmatic dependent launch: a kernel may start its set-up while the one before it still runs.
    pub dependent_launch: bool,
    /// Whether results can pass through shared memory on their way to D.
    pub staged_stores: bool,
    /// Whether the chip has 2D block loads, stores and prefetches.
    pub block_io: bool,
    /// Whether a kernel may have twice the registers, for half the threads.
    pub large_grf: bool,
    /// Whether the compiler may give one register file to 32 threads, leaving each a quarter of the usual number.
    pub few_registers: bool,
    /// Whether registers come in banks, so that a multiply-add is slower if both operands lie in one.
    pub register_banks: bool,
    /// Whether a block gets so little shared memory that a copy through registers is also tried with one stage.
    pub small_shared: bool,
    pub shaders: Shaders,
}

#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub target: Target,
    pub capabilities: Capabilities,
    /// The number of SMs (Xe cores on Intel, compute units in OpenCL).
    pub sms: u32,
    /// The SMs that clusters of 1, 2, … blocks leave idle, when each block takes a whole SM.
    pub unclustered: [u32; MAX_CLUSTER as usize],
    pub hertz: f64,
    pub memory: u64,
    /// The most bytes of workspace that the caller allows.
    pub workspace_limit: usize,
    /// The bandwidth of device memory, in bytes a second.
    pub bandwidth: f64,
    /// The bytes of L2.
    pub cache: f64,
    /// The bytes a cycle that one SM can draw from L2, and from its shared memory.
    pub fill_rate: f64,
    pub shared_rate: f64,
    /// Multiply-adds a cycle in one SM: on tensor cores, in f32, and in f64 (0 without f64).
    pub tensor_rate: f64,
    pub fma_rate: f64,
    pub double_rate: f64,
    /// What kernels lose against these rates.
    pub costs: Costs,
    /// The parts of an SM that each issue the instructions of their own warps.
    pub schedulers: u32,
    pub threads_per_block: u32,
    pub threads_per_sm: u32,
    pub shared_per_block: u32,
    pub shared_per_sm: u32,
    /// The shared memory that the system keeps for each block.
    pub reserved_shared: u32,
    pub registers_per_sm: u32,
    /// The registers from which a thread spills, if its backend knows that too roughly to rule a plan out for good.
    pub registers_per_thread: Option<u32>,
    /// The seconds after which the system may reset a GPU that has not finished its work.
    pub watchdog: Option<f64>,
    /// The most instructions of a thread in a K step of the usual depth. More would spill, or compile slowly.
    pub unrolled: u32,
    /// Whether the driver offers 2D block I/O. An old one does not, even on a chip that has it.
    pub block_io: bool,
    /// Whether the driver offers tf32 on the tensor cores.
    pub tf32_mma: bool,
    /// The newest PTX that the driver loads. It matters on NVIDIA alone.
    pub ptx: Ptx,
    /// Whether one block can see another's stores within a kernel.
    pub device_atomics: bool,
    /// A bit for each route that has given a wrong result on this device, and so is in no plan.
    pub distrusted: u64,
}

impl Chip {
    /// A small GPU with no more than OpenCL 1.2 promises. A vendor's table starts from this.
    pub fn basic(target: Target, language: Language) -> Self {
        let (dependent_launch, staged_stores, block_io, large_grf, few_registers, register_banks) = Default::default();
        Self {
            target,
            capabilities: Capabilities {
                language,
                dependent_launch,
                staged_stores,
                block_io,
                large_grf,
                few_registers,
                register_banks,
                small_shared: false,
                shaders: Shaders::default(),
            },
            sms: 32,
            unclustered: [0; MAX_CLUSTER as usize],
            hertz: 1.5e9,
            memory: 16 << 30,
            workspace_limit: usize::MAX,
            bandwidth: 2e11,
            cache: f64::from(8 << 20),
            fill_rate: 32.0,
            shared_rate: 128.0,
            tensor_rate: 0.0,
            fma_rate: 128.0,
            double_rate: 8.0,
            costs: Costs::NOMINAL,
            schedulers: 4,
            threads_per_block: 256,
            threads_per_sm: 1024,
            shared_per_block: 32 << 10,
            shared_per_sm: 64 << 10,
            reserved_shared: 0,
            registers_per_sm: 64 << 10,
            registers_per_thread: None,
            watchdog: None,
            unrolled: 1024,
            block_io: false,
            tf32_mma: false,
            ptx: Ptx::NEWEST,
            device_atomics: false,
            distrusted: 0,
        }
    }

    /// The real multiply-adds a cycle in one SM's tensor cores.
    pub fn tensor_rate_of(&self, dtype: DType) -> f64 {
        match dtype.part() {
            DType::F64 => 2.0 * self.double_rate,
            part => 2.0 * self.tensor_rate / f64::from(part.bytes()),
        }
    }

    /// The rates and costs that a calibration measures. A card can have other rates than its architecture's data sheet,
    /// so each may take any value that some chip has.
    pub fn adjustable(&mut self) -> impl Iterator<Item = Adjustable<'_>> {
        let rates = [
            ("bandwidth", &mut self.bandwidth, 1e9..=2e13),
            ("fill_rate", &mut self.fill_rate, 2.0..=128.0),
            ("tensor_rate", &mut self.tensor_rate, 8.0..=8192.0),
            ("fma_rate", &mut self.fma_rate, 0.5..=256.0),
            ("double_rate", &mut self.double_rate, 0.25..=128.0),
        ];
        rates.into_iter().filter(|(_, rate, _)| **rate > 0.0).chain(self.costs.adjustable())
    }

    /// The same chip under a driver that loads up to `ptx`.
    pub fn loading(&self, ptx: Ptx) -> Self {
        Self { ptx, ..*self }
    }

    /// The same chip with half as many registers again, to plan for where every kernel would spill. There is none past
    /// [`MAX_SPILLING`].
    pub fn spilling(&self) -> Option<Self> {
        let more = |registers: u32| registers + registers / 2;
        let registers = self.registers_per_thread.map(more).filter(|&registers| registers <= MAX_SPILLING)?;
        Some(Self { registers_per_thread: Some(registers), registers_per_sm: more(self.registers_per_sm), ..*self })
    }

    /// The largest workspace: a sixteenth of memory, clamped so that a repack's vectors can be counted in 31 bits.
    pub fn max_workspace(&self) -> usize {
        usize::try_from((self.memory / 16).clamp(1 << 30, 16 << 30)).unwrap_or(usize::MAX).min(self.workspace_limit)
    }

    /// The SMs that clusters of `size` blocks can use.
    pub fn sms_in_clusters(&self, size: u32) -> u32 {
        (self.sms.saturating_sub(self.unclustered[size.min(MAX_CLUSTER) as usize - 1]) / size).max(1) * size
    }

    /// The most shared memory of a block, if an SM is to hold `blocks` of them.
    pub fn shared_for(&self, blocks: u32) -> u32 {
        (self.shared_per_sm / blocks - self.reserved_shared).min(self.shared_per_block)
    }

    /// The shared memory above which L1, which gets what an SM's blocks leave, shrinks to its least size.
    pub fn shared_beside_l1(&self) -> u32 {
        self.shared_per_sm / 20 * 17
    }
}
