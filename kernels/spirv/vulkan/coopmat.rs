//! Cooperative matrices (VK_KHR_cooperative_matrix): a sub-group loads and multiplies blocks whose shape the device
//! names. They reach the tensor cores of NVIDIA, AMD and Intel alike.
//!
//! Which lane holds which element is not specified. So it reads plain tiles, and each block of its accumulator passes
//! through shared memory, from which every lane takes runs of its rows.

use super::chips::Family;
use crate::ir::collective::{Collective, Lines, Matrix, Role};
use crate::ir::{self, Type, Value, Variable};
use crate::portable::layout::{CHUNK, needs_grain};
use crate::portable::stage::{SharedStage, SharedTile};
use crate::problem::{Chip, DType, Fixup, MmaKind, Precision, Product, Slot, Swizzle};
use crate::tile::needs::{is_crosswise, whole_blocks, whole_pairs};
use crate::tile::{
    Accumulator, Fragment, Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements, SharedLayout, Spec,
    StridedGroup, Team, ThreadValueLayout, WARP, need, tiling,
};

/// The tiles that are tried, with K for 16-bit elements. Deep and narrow ones suit a few tokens.
#[rustfmt::skip]
const TILES: &[[u32; 3]] = &[
    [128, 256, 32], [256, 128, 32], [128, 128, 64], [128, 128, 32], [128, 96, 64], [128, 64, 64], [128, 64, 32],
    [64, 64, 64], [64, 64, 32], [64, 32, 64], [64, 32, 32], [64, 16, 256], [64, 16, 128], [64, 16, 64], [32, 64, 16],
    [32, 32, 32], [32, 16, 128], [16, 32, 16], [16, 16, 32],
];
const WIDE_TILES: &[[u32; 3]] = &[[32, 256, 32], [16, 256, 16], [16, 512, 16], [8, 256, 16]];
/// The block that the planner reckons with where the device has none, until it refuses the plan.
const USUAL_BLOCK: [u32; 3] = [16; 3];

impl MmaKind {
    /// The tensor cores of any GPU, through Vulkan's cooperative matrices.
    pub const COOPMAT: Self = Self("coopmat");
}

/// M, N and K of one instruction.
fn block(spec: &Spec) -> [u32; 3] {
    spec.capabilities.shaders.shape(spec.dtype()).unwrap_or(USUAL_BLOCK)
}

/// How the lanes share a block of the accumulator once it is drained. A lane's run is no longer than one store, so that
/// a sub-group's stores coalesce; except under a reduction, whose order must not depend on the outputs' alignment.
fn thread_layout(spec: &Spec) -> ThreadValueLayout {
    let ([m, n, _], stored) =
        (block(spec), spec.form(if spec.splits(Fixup::Pass) { Slot::Partials } else { Slot::Output(0) }));
    let longest = n / (spec.lanes / m).max(1);
    let run = if spec.epilogue.graph.reduces() || is_crosswise(spec, stored) {
        longest
    } else {
        stored.width().max(n / spec.lanes).min(longest)
    };
    ThreadValueLayout { lanes: [spec.lanes / (n / run), n / run], runs: [1, run] }
}

/// A block of the accumulator in shared memory. Its padding spreads the rows over the banks.
fn drained_lines(spec: &Spec) -> Lines {
    Lines { inner: 1, pitch: block(spec)[1] * 4 + CHUNK }
}

fn drained_bytes(spec: &Spec) -> u32 {
    block(spec)[0] * drained_lines(spec).pitch
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::COOPMAT
    }

    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements> {
        chip.capabilities.shaders.shape(dtype).and_then(|_| Requirements::tensor_core(dtype, precision))
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        let ([a, b], [m, n, k]) = (spec.dtypes(), block(spec));
        need!(Mechanism, a == b, "mma=coopmat does not multiply {a} by {b}: use mma=dp4a");
        need!(Mechanism, spec.config.swizzle == Swizzle::NONE, "mma=coopmat reads plain tiles: use swizzle=0, and pad");
        needs_grain(spec, CHUNK, "mma=coopmat")?;
        whole_blocks(spec, [m, n, k])?;
        whole_pairs(spec, [m, n])?;
        // An MN-major block may be read an element at a time, each into a register of its own.
        let bytes =
            spec.operands().map(|form| if form.inner == 0 && spec.capabilities.few_registers { 4 } else { a.bytes() });
        let slice: u32 = spec.warp_tile().into_iter().zip(bytes).map(|(rows, bytes)| rows * k * bytes).sum();
        Ok(spec.accumulators() + slice / 4 / spec.lanes)
    }

    fn tiles(&self, spec: &Spec, _: &Chip, _: &Product) -> Vec<[u32; 3]> {
        tiling::for_type(spec, tiling::listed(spec, TILES, WIDE_TILES))
    }

    fn warps(&self, spec: &Spec, _: &Chip, tile: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        let ([m, n, _], most) = (block(spec), Family::find(spec.target).map_or(1, |family| family.accumulators));
        // A warp needs a block of each half of a gate.
        let least = spec.ordered([1, spec.epilogue.graph.halves()]);
        let share = |registers| {
            tiling::share_out(spec, tile, [m * least[0], n * least[1]], registers / spec.position_registers())
        };
        let mut ways = vec![share(most), share(most / 2)];
        ways.dedup();
        ways
    }

    fn invariant_tile(&self, bytes: u32, _: u32) -> ([u32; 3], [u32; 2]) {
        ([32, 64, 32 / bytes], [2, 2])
    }

    fn lanes(&self, chip: &Chip) -> u32 {
        chip.capabilities.shaders.lanes.map_or(WARP, u32::from)
    }

    fn shared_bytes(&self, spec: &Spec) -> u32 {
        spec.summing_warps() * drained_bytes(spec) + CHUNK
    }

    fn shared_layout(&self) -> SharedLayout {
        SharedLayout::Padded
    }

    fn is_offered(&self, _: &Chip, [a, b]: [DType; 2]) -> bool {
        a == b || !(a.is_integer() && b.is_integer())
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        Box::new(Coopmat(frame))
    }
}

struct Coopmat<'f>(&'f Frame<'f>);

struct SubGroup<'s> {
    spec: &'s Spec,
    corner: [Value; 2],
    lane: Value,
    /// This sub-group's block of shared memory.
    scratch: Value,
    /// The blocks of the accumulator, row after row, each with its offset from the corner.
    sums: Vec<([u32; 2], Variable)>,
}

/// Where a warp's blocks start along the kernel's M (0) or N (1).
fn starts(spec: &Spec, side: usize) -> impl Iterator<Item = u32> + use<> {
    (0..spec.warp_tile()[side]).step_by(block(spec)[side] as usize)
}

impl Mma<SharedStage> for Coopmat<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let (spec, warp) = (self.0.spec, team.index * (team.size / team.lanes) + team.warp);
        let ([m, n, _], bytes) = (block(spec), drained_bytes(spec));
        let ty = Type::Matrix(Matrix { dtype: spec.accumulator_type(), role: Role::Accumulator, shape: [m, n] });
        let offsets = starts(spec, 0).flat_map(|row| starts(spec, 1).map(move |column| [row, column]));
        Box::new(SubGroup {
            spec,
            corner: team.warp_origin(spec.config.warps, spec.warp_tile()),
            lane: team.lane,
            scratch: self.0.shared(spec.summing_warps() * bytes, CHUNK) + warp * bytes,
            sums: offsets.map(|offset| (offset, Variable::new(Collective::Zeros.compute(ty, &[])))).collect(),
        })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        let [rows, columns] = thread_layout(self.0.spec).lanes;
        let [across, down] = StridedGroup::grid([columns, rows]);
        [down, across]
    }
}

impl SubGroup<'_> {
    /// A block of the operand along M (0) or N (1). The instruction sees B as `[K, N]`.
    fn load(&self, tile: SharedTile, side: usize, row: u32, depth: Value) -> Value {
        let [m, n, k] = block(self.spec);
        let (role, shape) = [(Role::A, [m, k]), (Role::B, [k, n])][side];
        let lines = Lines { inner: tile.layout.inner ^ side, pitch: tile.layout.pitch() };
        let ty = Type::Matrix(Matrix { dtype: tile.layout.dtype, role, shape });
        Collective::Load(lines).compute(ty, &[tile.address([self.corner[side], depth], [row, 0])])
    }
}

impl Accumulator<SharedStage> for SubGroup<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let (spec, whole, depth) = (self.spec, self.spec.config.tile[2], block(self.spec)[2]);
        let slice = |k: Value| {
            let columns: Vec<_> = starts(spec, 1).map(|column| self.load(stage[1], 1, column, k)).collect();
            for (row, sums) in starts(spec, 0).zip(self.sums.chunks(columns.len())) {
                let a = self.load(stage[0], 0, row, k);
                for (&b, (_, sum)) in columns.iter().zip(sums) {
                    sum.set(Collective::MultiplyAdd.compute(sum.ty(), &[a, b, sum.get()]));
                }
            }
        };
        // A compiler loads the blocks of an unrolled step early, even if it then has to spill them.
        match spec.capabilities.few_registers && whole > depth {
            true => ir::count(0, whole.into(), depth, slice),
            false => (0..whole).step_by(depth as usize).for_each(|k| slice(k.into())),
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        let (spec, layout, lines) = (self.spec, thread_layout(self.spec), drained_lines(self.spec));
        let ([row, column], width) = (layout.origin(self.lane), layout.runs[1].min(CHUNK / 4));
        let own = self.scratch + (row * lines.pitch + column * 4);
        let mut fragment = Fragment::places([self.corner[0] + row, self.corner[1] + column], Vec::new());
        for &([top, left], sum) in &self.sums {
            Collective::Store(lines).perform(&[self.scratch, sum.get()]);
            Collective::Sync.perform(&[]);
            for row in layout.offsets(0, block(spec)[0]) {
                for first in (0..layout.runs[1]).step_by(width as usize) {
                    let words = ir::load(own + (row * lines.pitch + first * 4), 4 * width, true);
                    fragment.values.extend(ir::unpack(spec.accumulator_type(), &words, width));
                    fragment.offsets.extend((first..first + width).map(|column| [top + row, left + column]));
                }
            }
            Collective::Sync.perform(&[]);
        }
        vec![fragment]
    }
}
