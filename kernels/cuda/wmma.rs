//! The tensor instruction of every NVIDIA chip since Volta: a warp loads and multiplies blocks of 16 × 16 × 16.
//!
//! Which register holds which element is not specified. So it reads plain tiles, and its sum passes through shared
//! memory on its way into the [usual layout](super::accumulator).

use super::accumulator::{Accumulator, BLOCK, IN_BLOCK, LANES, WEAVE};
use super::instructions::sync_warp;
use crate::kernels::DType;
use crate::kernels::backend::{Comb, Mma, Sum, Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Type, Value, Variable};
use crate::kernels::needs::{Rejection, need, whole_blocks};
use crate::kernels::plan::{MmaKind, Swizzle};
use crate::kernels::portable::layout::{CHUNK, needs_grain};
use crate::kernels::portable::stage::{SharedStage, SharedTile};
use crate::kernels::spec::Spec;
use crate::kernels::text::list;

const SIDE: u32 = 16;
/// The registers of a block of the sum.
const SUM_REGISTERS: usize = 8;
/// The elements from row to row of such a block in shared memory, which spreads its rows over the banks.
const PITCH: u32 = 24;
const BLOCK_BYTES: u32 = SIDE * PITCH * 4;
const ALIGNMENT: u32 = 32;

pub struct Wmma<'f>(pub &'f Frame<'f>);

/// The registers of a block of an operand. Those of f16 hold each element twice.
fn operand_registers(dtype: DType) -> u32 {
    if dtype == DType::F16 { 8 } else { 4 }
}

impl Wmma<'_> {
    /// The registers that it keeps.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        need!(Mechanism, spec.config.swizzle == Swizzle::NONE, "mma=wmma reads plain tiles: use swizzle=0, and pad");
        needs_grain(spec, CHUNK, "mma=wmma")?;
        whole_blocks(spec, [SIDE; 3])?;
        Ok(spec.accumulators() + spec.warp_tile().iter().sum::<u32>() / SIDE * operand_registers(spec.dtype()))
    }

    pub fn shared_bytes(spec: &Spec) -> u32 {
        if spec.config.mma == MmaKind::Wmma { spec.summing_warps() * BLOCK_BYTES + ALIGNMENT } else { 0 }
    }
}

struct Warp<'s> {
    spec: &'s Spec,
    corner: [Value; 2],
    lane: Value,
    /// This warp's block of shared memory.
    scratch: Value,
    /// Until it is drained, each pair of its blocks holds one of wmma's.
    sum: Accumulator,
}

impl Mma<SharedStage> for Wmma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Sum<SharedStage> + '_> {
        let (spec, warp) = (self.0.spec, team.index * (team.size / WARP) + team.warp);
        let corner = team.warp_origin(spec.config.warps, spec.warp_tile());
        let scratch = self.0.shared(Self::shared_bytes(spec) - ALIGNMENT, ALIGNMENT) + warp * BLOCK_BYTES;
        Box::new(Warp { spec, corner, lane: team.lane, scratch, sum: Accumulator::new(spec, corner, team.lane, SIDE) })
    }

    fn lanes(&self) -> [Comb; 2] {
        LANES
    }
}

/// The name of a tile's order. B's is seen as `[K, N]`.
fn order(tile: SharedTile, side: usize) -> &'static str {
    if tile.layout.inner == side { "col" } else { "row" }
}

impl Warp<'_> {
    /// The blocks of one operand at `k`, each as a list of registers.
    fn load(&self, tile: SharedTile, side: usize, k: u32) -> Vec<String> {
        let (dtype, name, order) = (tile.layout.dtype, ["a", "b"][side], order(tile, side));
        let block = |row| {
            let address = tile.address([self.corner[side], 0.into()], [row, k]);
            let words = list((0..operand_registers(dtype)).map(|_| ir::declare(Type::U32)));
            ir::intrinsic(format!(
                "wmma.load.{name}.sync.aligned.{order}.m16n16k16.shared.{dtype} {{{words}}}, [{address}], {}",
                tile.layout.pitch() / dtype.bytes()
            ));
            // The assembler makes one ldmatrix of it.
            let own = || self.lane % SIDE * tile.layout.pitch() + self.lane / SIDE * CHUNK;
            ir::model(|| _ = ir::load(address + own(), CHUNK, true));
            words
        };
        (0..self.spec.warp_tile()[side]).step_by(SIDE as usize).map(block).collect()
    }

    /// Puts one block of the sum into the usual layout.
    fn reorder(&self, block: &[Variable]) {
        let ([row, column], scratch) = (WEAVE.origin(self.lane), self.scratch);
        ir::intrinsic(format!(
            "wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [{scratch}], {{{}}}, {PITCH}",
            list(block)
        ));
        sync_warp();
        for (index, pair) in block.chunks(2).enumerate() {
            let offset = IN_BLOCK[index % 2 * 2][0] * PITCH + index as u32 / 2 * BLOCK[1];
            let words = ir::load(scratch + (row * PITCH + column + offset) * 4, 8, true);
            pair.iter().zip(ir::unpack(DType::F32, &words, 2)).for_each(|(register, value)| register.set(value));
        }
        sync_warp();
    }
}

impl Sum<SharedStage> for Warp<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let types = if self.spec.dtype() == DType::F16 { "f32.f32" } else { "f32.bf16.bf16.f32" };
        let orders = [0, 1].map(|side| order(stage[side], side)).join(".");
        for k in (0..self.spec.config.tile[2]).step_by(SIDE as usize) {
            let [rows, columns] = [0, 1].map(|side| self.load(stage[side], side, k));
            for (strip, a) in self.sum.strips.iter().zip(&rows) {
                for (sum, b) in strip[0].chunks(SUM_REGISTERS).map(list).zip(&columns) {
                    ir::intrinsic(format!(
                        "wmma.mma.sync.aligned.{orders}.m16n16k16.{types} {{{sum}}}, {{{a}}}, {{{b}}}, {{{sum}}}"
                    ));
                }
            }
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        self.sum.strips.iter().flat_map(|strip| strip[0].chunks(SUM_REGISTERS)).for_each(|block| self.reorder(block));
        self.sum.fragments(|sums| sums.into())
    }
}
