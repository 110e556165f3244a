//! What each MMA and copy instruction declares about itself, in its own file. The planner and the schedule ask these
//! descriptors, and so need to know no instruction by name.

use std::hash::{Hash, Hasher};

use super::frame::Frame;
use super::needs::{Needs, Rejection};
use super::primitives::{Mma, WARP};
use super::requirements::Requirements;
use super::spec::Spec;
use crate::problem::{Chip, CopyKind, DType, MmaKind, Plan, Precision, Product, Ptx, StoreKind, Target};

/// The most stages that are tried. More hide no more latency.
pub const MAX_STAGES: u32 = 12;

/// An MMA instruction. The defaults suit tensor cores on which each warp multiplies fragments that it has loaded.
pub trait MmaDescriptor: Sync {
    fn kind(&self) -> MmaKind;

    /// The form in which it takes operands of `dtype` on `chip`, if it takes them there.
    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements>;

    /// The registers that a thread keeps for it, or why it cannot carry out `spec`.
    fn needs(&self, spec: &Spec) -> Result<u32, Rejection>;

    /// The tiles that the planner tries, the likeliest first.
    fn tiles(&self, spec: &Spec, chip: &Chip, product: &Product) -> Vec<[u32; 3]>;

    /// The ways in which warps may share a tile along M and N, the usual one first, in a block of `teams` teams.
    fn warps(&self, spec: &Spec, chip: &Chip, tile: [u32; 3], teams: u32) -> Vec<[u32; 2]>;

    /// The tile and warps of a batch-invariant sum of rows, for elements of `bytes` and accumulators of `registers`.
    /// They must leave registers for any epilogue.
    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]);

    /// The real multiply-adds that an SM does in a cycle.
    fn rate(&self, spec: &Spec, chip: &Chip) -> f64 {
        chip.tensor_rate_of(spec.dtype())
    }

    /// The real products that make up one product of elements.
    fn products(&self, dtype: DType) -> u32 {
        dtype.parts().pow(2)
    }

    /// How many of the tile's rows one read of an element of B serves, and how many columns one of A.
    fn reuse(&self, spec: &Spec) -> [f64; 2] {
        spec.warp_tile().map(f64::from)
    }

    /// The threads of a warp that uses it.
    fn lanes(&self, _: &Chip) -> u32 {
        WARP
    }

    /// The shared memory that it takes beside the stages.
    fn shared_bytes(&self, _: &Spec) -> u32 {
        0
    }

    /// Whether each thread multiplies on its own, without tensor cores.
    fn is_scalar(&self) -> bool {
        false
    }

    /// Whether the MMA reads shared memory by itself while its warps go on, which frees them for a second tile.
    fn is_asynchronous(&self) -> bool {
        false
    }

    /// Whether the MMA can multiply the stages that `copy` fills.
    fn reads(&self, copy: &CopyDescriptor) -> bool {
        !copy.fills_registers
    }

    /// How its tiles should lie in shared memory.
    fn shared_layout(&self) -> SharedLayout {
        SharedLayout::Swizzled
    }

    /// Whether the MMA can read tiles whose lines start on any element.
    fn reads_skewed(&self) -> bool {
        false
    }

    /// Whether its warps can decode a packed operand along M in their registers. Tensor cores need a type of 16 bits.
    fn decodes(&self) -> bool {
        false
    }

    /// Whether each thread decodes whole rows. It then takes them packed from any copy, with any number of columns.
    fn decodes_by_thread(&self) -> bool {
        self.is_scalar() && self.decodes()
    }

    /// Whether it can multiply the 8-bit codes of two quantised operands, and scale the sums as it promotes them.
    fn scales_sums(&self) -> bool {
        false
    }

    /// About the instructions that a thread takes to decode two weights in its registers.
    fn decoding_instructions(&self, _: &Spec) -> f64 {
        0.0
    }

    /// The K over which it adds up a packed operand's plain codes before it scales them, if it does that.
    fn scaled_depth(&self, _: &Spec) -> Option<u32> {
        None
    }

    /// For groups: the rows in whose multiples it can multiply only the start of a tile, where the group ends early.
    fn prefix_step(&self, _: &Spec) -> Option<u32> {
        None
    }

    /// The neighbouring rows (0) or columns (1) of a tile that belong to one half of a gate.
    fn gate_run(&self, spec: &Spec, side: usize) -> u32 {
        spec.warp_tile()[side] / 2
    }

    /// The bytes of K after which it promotes its accumulators, where [`Spec::promotes`] holds.
    fn promotion_bytes(&self) -> Option<u32> {
        None
    }

    /// The PTX that it needs for `spec`, where that is later than its chip's.
    fn ptx(&self, _: &Spec) -> Option<Ptx> {
        None
    }

    /// Whether the driver of `chip` offers it for this pair of types, each of which it takes.
    fn is_offered(&self, _: &Chip, _: [DType; 2]) -> bool {
        true
    }

    /// Whether another instruction or copy is always faster for `product`, unless `plan` asks for this pair.
    fn is_outdone(&self, _: &Product, _: &Chip, _: &CopyDescriptor, _: Plan) -> bool {
        false
    }
}

/// The descriptor of an instruction that multiplies stages of this kind.
pub trait MmaInstruction<Stage>: MmaDescriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<Stage> + 'f>;
}

/// Declares a backend's MMA instructions, the fastest first. Each is a module with a `Descriptor`.
macro_rules! mma_instructions {
    ($stage:ty: $($module:ident,)*) => {
        $(mod $module;)*

        pub const MMAS: &[&dyn $crate::tile::descriptor::MmaInstruction<$stage>] = &[$(&$module::Descriptor),*];
    };
}
pub(crate) use mma_instructions;

/// How an MMA avoids bank conflicts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SharedLayout {
    Swizzled,
    /// By unused bytes after each line.
    Padded,
    /// By a layout that no field of the plan changes.
    Own,
}

/// A way to move operands from global memory to a stage.
pub struct CopyDescriptor {
    pub kind: CopyKind,
    pub exists: fn(Target) -> bool,
    /// Whether the kernel is warp-specialised: a producer issues the copies, and runs ahead from tile to tile.
    pub has_producer: bool,
    /// Whether each thread copies vectors of its own, so that alignment and coalescing matter.
    pub is_by_threads: bool,
    /// Whether each of those vectors goes to shared memory in one instruction, past the registers.
    pub bypasses_registers: bool,
    /// Whether a stage is registers, and not shared memory.
    pub fills_registers: bool,
    /// Whether the blocks of a cluster can share their loads.
    pub multicasts: bool,
    /// Whether the copy can tell L2 what to evict first.
    pub hints_eviction: bool,
    /// Whether the copy can pad the lines of a tile.
    pub pads: bool,
    /// The store of whole boxes or blocks that comes with it.
    pub bulk_store: Option<StoreKind>,
    /// Whether the copy can read A (0) or B (1) without a repack, for a product of the given K.
    pub reads_in_place: fn(&Spec, usize, usize) -> bool,
    /// The numbers of stages that are tried, the most first.
    pub stages: fn(&Spec, StageRoom<'_>) -> [u32; 3],
}

impl CopyDescriptor {
    /// Whether the operands pass through the threads' registers, where quantised ones are decoded.
    pub fn passes_registers(&self) -> bool {
        self.is_by_threads && !self.bypasses_registers
    }
}

/// What decides how many stages fit in a block, and how many help.
#[derive(Clone, Copy)]
pub struct StageRoom<'a> {
    pub chip: &'a Chip,
    /// The kernel's needs without its stages' shared memory.
    pub needs: Needs,
    /// The steps that cover K.
    pub steps: usize,
}

impl StageRoom<'_> {
    /// The stages of a block that has `bytes` of shared memory.
    pub fn within(self, bytes: u32) -> u32 {
        (bytes.saturating_sub(self.needs.shared_bytes) / self.needs.stage_bytes.max(1)).clamp(2, MAX_STAGES)
    }

    /// The stages of a block that has an SM to itself, and of one that shares it with another.
    pub fn alone_and_paired(self) -> [u32; 2] {
        [self.chip.shared_per_block, self.chip.shared_for(2)].map(|bytes| self.within(bytes))
    }
}

/// Compares and hashes descriptors by their names.
macro_rules! named {
    ($($type:ty: |$descriptor:ident| $kind:expr;)*) => {$(
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                let [one, other] = [self, other].map(|$descriptor| $kind);
                one == other
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                let $descriptor = self;
                $kind.hash(state);
            }
        }
    )*};
}
named! {
    dyn MmaDescriptor: |mma| mma.kind();
    CopyDescriptor: |copy| copy.kind;
}

/// The primitive of the plan's MMA, which is one of `instructions`.
pub fn primitive<'f, Stage: 'static>(
    instructions: impl IntoIterator<Item = &'static &'static dyn MmaInstruction<Stage>>,
    frame: &'f Frame<'f>,
) -> Box<dyn Mma<Stage> + 'f> {
    let mut instructions = instructions.into_iter();
    instructions
        .find(|mma| mma.kind() == frame.spec.config.mma)
        .expect("the backend has the plan's MMA")
        .primitive(frame)
}
