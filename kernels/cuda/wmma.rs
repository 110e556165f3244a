//! The tensor instruction of every NVIDIA chip since Volta: a warp loads and multiplies blocks of 16 × 16 × 16.
//!
//! Which register holds which element is not specified. So it reads plain tiles, and its accumulator passes through
//! shared memory on its way into the [usual layout](super::accumulator).

use super::accumulator::{AccumulatorRegisters, BLOCK, IN_BLOCK, LANES, THREAD_LAYOUT};
use super::chips::since;
use super::instructions::sync_warp;
use super::mma_sync;
use crate::ir::text::list;
use crate::ir::{self, Type, Value, Variable};
use crate::portable::layout::{CHUNK, needs_grain};
use crate::portable::stage::{SharedStage, SharedTile};
use crate::problem::{Chip, DType, MmaKind, Plan, Precision, Product, Swizzle};
use crate::tile::needs::whole_blocks;
use crate::tile::{
    Accumulator, CopyDescriptor, Fragment, Frame, Mma, MmaDescriptor, MmaInstruction, Rejection, Requirements,
    SharedLayout, Spec, StridedGroup, Team, WARP, need, tiling,
};

const SIDE: u32 = 16;
/// The registers of one block of the accumulator.
const SUM_REGISTERS: usize = 8;
/// The elements from row to row of such a block in shared memory, which spreads its rows over the banks.
const PITCH: u32 = 24;
const BLOCK_BYTES: u32 = SIDE * PITCH * 4;
const ALIGNMENT: u32 = 32;
/// The rate of wmma as a share of that of mma.sync, which moves fewer registers.
const EFFICIENCY: f64 = 0.85;

struct Wmma<'f>(pub &'f Frame<'f>);

/// The registers of a block of an operand. Those of f16 hold each element twice.
fn operand_registers(dtype: DType) -> u32 {
    if dtype == DType::F16 { 8 } else { 4 }
}

impl MmaKind {
    /// The tensor cores of NVIDIA's chips from Volta on, through their portable interface.
    pub const WMMA: Self = Self("wmma");
}

pub struct Descriptor;

impl MmaDescriptor for Descriptor {
    fn kind(&self) -> MmaKind {
        MmaKind::WMMA
    }

    fn takes(&self, chip: &Chip, dtype: DType, precision: Precision) -> Option<Requirements> {
        let exists =
            (dtype == DType::F16 && since(chip.target, [7, 0])) || (dtype == DType::Bf16 && since(chip.target, [8, 0]));
        Requirements::tensor_core(dtype, precision).filter(|_| exists)
    }

    fn needs(&self, spec: &Spec) -> Result<u32, Rejection> {
        need!(Mechanism, spec.config.swizzle == Swizzle::NONE, "mma=wmma reads plain tiles: use swizzle=0, and pad");
        needs_grain(spec, CHUNK, "mma=wmma")?;
        whole_blocks(spec, [SIDE; 3])?;
        Ok(spec.accumulators() + spec.warp_tile().iter().sum::<u32>() / SIDE * operand_registers(spec.dtype()))
    }

    fn tiles(&self, spec: &Spec, chip: &Chip, product: &Product) -> Vec<[u32; 3]> {
        mma_sync::Descriptor.tiles(spec, chip, product)
    }

    fn warps(&self, spec: &Spec, _: &Chip, tile: [u32; 3], _: u32) -> Vec<[u32; 2]> {
        vec![tiling::share_out(
            spec,
            tile,
            [SIDE; 2],
            tiling::fitting_positions(spec) >> u32::from(mma_sync::is_cramped(spec)),
        )]
    }

    fn invariant_tile(&self, bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
        mma_sync::Descriptor.invariant_tile(bytes, registers)
    }

    fn rate(&self, spec: &Spec, chip: &Chip) -> f64 {
        chip.tensor_rate_of(spec.dtype()) * EFFICIENCY
    }

    fn shared_bytes(&self, spec: &Spec) -> u32 {
        spec.summing_warps() * BLOCK_BYTES + ALIGNMENT
    }

    fn shared_layout(&self) -> SharedLayout {
        SharedLayout::Padded
    }

    fn is_outdone(&self, product: &Product, chip: &Chip, _: &CopyDescriptor, plan: Plan) -> bool {
        plan.pad.is_none()
            && Requirements::of(&mma_sync::Descriptor, chip, product.a.dtype, product.method.precision).is_some()
    }
}

impl MmaInstruction<SharedStage> for Descriptor {
    fn primitive<'f>(&self, frame: &'f Frame<'f>) -> Box<dyn Mma<SharedStage> + 'f> {
        Box::new(Wmma(frame))
    }
}

struct Warp<'s> {
    spec: &'s Spec,
    corner: [Value; 2],
    lane: Value,
    /// This warp's block of shared memory.
    scratch: Value,
    /// Until it is drained, each pair of its blocks holds one of wmma's.
    sum: AccumulatorRegisters,
}

impl Mma<SharedStage> for Wmma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let (spec, warp) = (self.0.spec, team.index * (team.size / WARP) + team.warp);
        let corner = team.warp_origin(spec.config.warps, spec.warp_tile());
        let scratch = self.0.shared(spec.summing_warps() * BLOCK_BYTES, ALIGNMENT) + warp * BLOCK_BYTES;
        Box::new(Warp {
            spec,
            corner,
            lane: team.lane,
            scratch,
            sum: AccumulatorRegisters::new(spec, corner, team.lane, SIDE),
        })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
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

    /// Puts one block of the accumulator into the usual layout.
    fn reorder(&self, block: &[Variable]) {
        let ([row, column], scratch) = (THREAD_LAYOUT.origin(self.lane), self.scratch);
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

impl Accumulator<SharedStage> for Warp<'_> {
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
