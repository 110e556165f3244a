//! What the planner knows of a device.

use crate::Target;
use crate::kernels::cuda::chips::{self, Architecture};
use crate::kernels::cuda::isa::Ptx;
use crate::kernels::needs::Needs;
use crate::kernels::spirv::chips::{NARROWEST_SUB_GROUP, THREADS_PER_ENGINE, Xe};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chip {
    pub target: Target,
    /// Multiprocessors, or compute units.
    pub units: u32,
    /// The units that clusters of 1, 2, … blocks leave idle, where each block takes a unit.
    pub unclustered: [u32; chips::MAX_CLUSTER as usize],
    pub hertz: f64,
    /// The bytes of device memory.
    pub memory: u64,
    /// The most bytes of workspace that the caller allows.
    pub workspace_limit: usize,
    /// Of device memory, in bytes a second.
    pub bandwidth: f64,
    /// The bytes of L2.
    pub cache: f64,
    /// The bytes a cycle that one unit can draw from L2.
    pub fill_rate: f64,
    /// Multiply-adds a cycle in one unit: on tensor cores, in f32, and in f64, which is 0 if it has none.
    pub tensor_rate: f64,
    pub fma_rate: f64,
    pub double_rate: f64,
    pub threads_per_block: u32,
    pub threads_per_unit: u32,
    pub shared_per_block: u32,
    pub shared_per_unit: u32,
    pub registers_per_unit: u32,
    /// The most instructions that a thread should have in a step of the usual depth. More would spill, or compile slowly.
    pub unrolled: u32,
    /// Whether the driver offers 2D block I/O. An old one does not, even on a chip that has it.
    pub block_io: bool,
    /// The same for tf32 in DPAS.
    pub tf32_dpas: bool,
    /// The newest PTX that the driver loads. It matters on NVIDIA alone.
    pub ptx: Ptx,
    /// Whether one block can see another's stores within a kernel.
    pub device_atomics: bool,
}

impl Chip {
    /// A common card with that chip. For plain OpenCL it is a small GPU with no more than version 1.2 promises.
    pub fn typical(target: Target) -> Self {
        let plain = Self {
            target,
            units: 32,
            unclustered: chips::UNCLUSTERED,
            hertz: 1.5e9,
            memory: 16 << 30,
            workspace_limit: usize::MAX,
            bandwidth: 2e11,
            cache: f64::from(8 << 20),
            fill_rate: 32.0,
            tensor_rate: 0.0,
            fma_rate: 128.0,
            double_rate: 8.0,
            threads_per_block: 256,
            threads_per_unit: 1024,
            shared_per_block: 32 << 10,
            shared_per_unit: 64 << 10,
            registers_per_unit: 64 << 10,
            unrolled: 1024,
            block_io: false,
            tf32_dpas: false,
            ptx: Ptx::NEWEST,
            device_atomics: false,
        };
        match (Architecture::of(target), Xe::of(target)) {
            (Some(architecture), _) => Self {
                units: architecture.typical.0,
                hertz: architecture.typical.1,
                bandwidth: architecture.typical.2,
                cache: f64::from(architecture.typical.3 << 20),
                fill_rate: architecture.fill_rate,
                tensor_rate: architecture.tensor_rate,
                fma_rate: architecture.fma_rate,
                double_rate: architecture.double_rate,
                threads_per_block: chips::MAX_THREADS,
                threads_per_unit: architecture.threads_per_unit,
                shared_per_block: architecture.shared_per_block,
                shared_per_unit: architecture.shared_per_block + chips::RESERVED_SHARED,
                registers_per_unit: chips::REGISTERS_PER_UNIT,
                device_atomics: true,
                ..plain
            },
            (_, Some(xe)) => Self {
                units: xe.typical.0,
                hertz: xe.typical.1,
                bandwidth: xe.typical.2,
                tensor_rate: xe.tensor_rate,
                double_rate: xe.double_rate,
                threads_per_block: 512,
                unrolled: 256,
                block_io: xe.block_io,
                tf32_dpas: xe.tf32,
                threads_per_unit: xe.engines * THREADS_PER_ENGINE * xe.matrix_lanes.unwrap_or(NARROWEST_SUB_GROUP),
                shared_per_block: xe.shared_per_block,
                shared_per_unit: 128 << 10,
                registers_per_unit: 128 << 10,
                device_atomics: true,
                ..plain
            },
            _ => plain,
        }
    }

    /// The same chip under a driver that loads up to `ptx`.
    pub fn loading(&self, ptx: Ptx) -> Self {
        Self { ptx, ..*self }
    }

    /// A sixteenth of the memory, within bounds. The upper one keeps a repack's vectors countable in 31 bits.
    pub fn max_workspace(&self) -> usize {
        usize::try_from((self.memory / 16).clamp(1 << 30, 16 << 30)).unwrap_or(usize::MAX).min(self.workspace_limit)
    }

    /// The units that clusters of a size can use.
    pub fn units_in_clusters(&self, size: u32) -> u32 {
        (self.units.saturating_sub(self.unclustered[size as usize - 1]) / size).max(1) * size
    }

    fn reserved_shared(&self) -> u32 {
        if Architecture::of(self.target).is_some() { chips::RESERVED_SHARED } else { 0 }
    }

    /// The most shared memory of a block, if a unit is to hold so many.
    pub fn shared_for(&self, blocks: u32) -> u32 {
        (self.shared_per_unit / blocks - self.reserved_shared()).min(self.shared_per_block)
    }

    /// L1 is what the blocks leave of a unit's shared memory. If they take more than this, it has its least size.
    pub fn shared_beside_l1(&self) -> u32 {
        self.shared_per_unit / 20 * 17
    }

    /// How many such blocks one unit holds at once.
    pub fn blocks_per_unit(&self, needs: Needs) -> u32 {
        let by_shared = self.shared_per_unit / (needs.shared_bytes + self.reserved_shared()).max(1);
        let by_registers =
            self.registers_per_unit / (needs.threads * needs.registers.next_multiple_of(chips::REGISTER_STEP));
        by_shared.min(by_registers).min(chips::BLOCKS_PER_UNIT).min(self.threads_per_unit / needs.threads).max(1)
    }
}
