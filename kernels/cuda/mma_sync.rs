//! Tensor cores on sm_80 and later: each warp loads operand fragments with ldmatrix and multiplies them with mma.sync.
//!
//! The loads run one slice of K ahead of the multiplies, also from stage to stage, so the tensor cores have work
//! while a warp passes the barrier and waits for a new stage's first fragments.

use super::accumulator::{Accumulator, BLOCK, DEPTH, IN_BLOCK, LANES};
use crate::kernels::DType;
use crate::kernels::backend::{Comb, Mma, Sum, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::ir::{self, Type, Value, Variable};
use crate::kernels::needs::{Rejection, need, whole_blocks};
use crate::kernels::portable::stage::{SharedStage, SharedTile};
use crate::kernels::spec::Spec;
use crate::kernels::text::list;

/// The rows of an operand that one ldmatrix brings, as four 8 × 8 matrices.
const LOADED: u32 = 16;

pub struct MmaSync<'s>(pub &'s Spec);

impl MmaSync<'_> {
    /// The registers that it keeps.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        let dtype = spec.dtype();
        need!(Mechanism, dtype != DType::F32, "mma=mma.sync takes bf16 or f16, not {dtype}: use mma=fma");
        whole_blocks(spec, [LOADED, LOADED, DEPTH])?;
        Ok(spec.accumulators() + 2 * 4 * spec.warp_tile().iter().sum::<u32>() / LOADED)
    }
}

/// One slice of K: for each operand, four registers for every 16 rows.
type Slice<Register> = [Vec<Register>; 2];

struct Warp<'s> {
    spec: &'s Spec,
    /// For each operand, the row and K whose address this lane gives to ldmatrix.
    origins: [[Value; 2]; 2],
    /// Loaded but not yet multiplied. It starts as zeros.
    pending: Slice<Variable>,
    sum: Accumulator,
}

impl Mma<SharedStage> for MmaSync<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Sum<SharedStage> + '_> {
        let Self(spec) = self;
        let (extents, forms) = (spec.warp_tile(), spec.operands());
        let corner = team.warp_origin(spec.config.warps, extents);
        let origins = [0, 1].map(|side| {
            // Eight lanes name the lines of one matrix. A's registers go down the rows first, B's along K.
            let (first, second) = (team.lane / 8 % 2 * 8, team.lane / 16 * 8);
            let mut origin = if side == 0 { [corner[0] + first, second] } else { [corner[1] + second, first] };
            let outer = 1 - forms[side].inner;
            origin[outer] = origin[outer] + team.lane % 8;
            origin
        });
        let pending = extents.map(|rows| (0..4 * rows / LOADED).map(|_| Variable::new(0)).collect());
        Box::new(Warp { spec, origins, pending, sum: Accumulator::new(corner, team.lane, extents, BLOCK[0]) })
    }

    fn lanes(&self) -> [Comb; 2] {
        LANES
    }
}

impl Warp<'_> {
    fn load(&self, stage: &SharedStage, k: u32) -> Slice<Value> {
        [0, 1].map(|side| {
            let rows = (0..self.spec.warp_tile()[side]).step_by(LOADED as usize);
            rows.flat_map(|row| load_matrices(stage[side], self.origins[side], [row, k])).collect()
        })
    }

    fn pending(&self) -> Slice<Value> {
        self.pending.each_ref().map(|registers| registers.iter().map(|register| register.get()).collect())
    }

    fn add(&self, [a, b]: &Slice<Value>) {
        for (strip, a) in self.sum.strips.iter().zip(a.chunks(4)) {
            for (block, b) in strip.chunks(IN_BLOCK.len()).zip(b.chunks(2)) {
                multiply_block(self.spec.dtype(), block, a, b);
            }
        }
    }
}

impl Sum<SharedStage> for Warp<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let mut slice = self.pending();
        for k in (0..self.spec.config.tile[2]).step_by(DEPTH as usize) {
            let next = self.load(stage, k);
            self.add(&std::mem::replace(&mut slice, next));
        }
        self.pending.iter().flatten().zip(slice.into_iter().flatten()).for_each(|(register, word)| register.set(word));
    }

    fn drain(&self) -> Fragment {
        self.add(&self.pending());
        self.sum.fragment()
    }
}

/// Four 8 × 8 matrices with K along a lane's pairs, whichever way the tile's lines run.
fn load_matrices(tile: SharedTile, origin: [Value; 2], step: [u32; 2]) -> [Value; 4] {
    let (address, words) = (tile.address(origin, step), [Type::U32; 4].map(ir::declare));
    let transpose = if tile.layout.inner == 1 { "" } else { ".trans" };
    ir::intrinsic(format!("ldmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 {{{}}}, [{address}]", list(words)));
    words
}

fn multiply_block(dtype: DType, sum: &[Variable], a: &[Value], b: &[Value]) {
    let (sum, a, b) = (list(sum), list(a), list(b));
    ir::intrinsic(format!(
        "mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32 {{{sum}}}, {{{a}}}, {{{b}}}, {{{sum}}}"
    ));
}
