//! The MMA that works anywhere: each thread sums a small outer product with exact f32 fused multiply-adds.

use super::stage::{SharedStage, SharedTile};
use crate::kernels::backend::{Comb, Mma, Sum, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::gate::Gate;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::needs::{Rejection, need, whole_blocks, whole_pairs};
use crate::kernels::spec::Spec;

/// A warp's lanes, along M and N.
const LANES: [u32; 2] = [4, 8];
/// The most elements that one shared-memory read brings.
const READ: u32 = 4;
/// Beyond this many multiply-adds in a step, the unrolled code takes too long to compile.
const MAX_UNROLLED: u32 = 4096;

pub struct Fma<'s>(pub &'s Spec);

impl Fma<'_> {
    /// The registers that it keeps.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        whole_blocks(spec, [LANES[0], LANES[1], READ])?;
        whole_pairs(spec, LANES)?;
        let ([m, n, k], [rows, columns]) = (spec.config.tile, spec.warp_tile());
        let unrolled = u64::from(spec.accumulators()) * u64::from(k);
        need!(
            Resources,
            unrolled <= MAX_UNROLLED.into(),
            "tile={m}x{n}x{k} gives each thread {unrolled} multiply-adds a step, above {MAX_UNROLLED}: use a smaller tile"
        );
        Ok(spec.accumulators() + READ * (rows / LANES[0] + columns / LANES[1]))
    }
}

/// The rows, or the columns, that one thread sums.
struct Share {
    origin: Value,
    offsets: Vec<u32>,
    /// How many of them are neighbours.
    run: u32,
}

impl Share {
    /// The share's values for `READ` consecutive K from `k`: `[index][k]`. Reads run along the tile's lines.
    fn read(&self, tile: SharedTile, k: u32) -> Vec<Vec<Value>> {
        let dtype = tile.layout.dtype;
        let vector = |step, count| {
            let words = ir::load(tile.address([self.origin, 0.into()], step), count * dtype.bytes(), true);
            ir::unpack(dtype, &words, count)
        };
        if tile.layout.inner == 1 {
            return self.offsets.iter().map(|&offset| vector([offset, k], READ)).collect();
        }
        let starts = || self.offsets.iter().step_by(self.run as usize);
        let by_k: Vec<Vec<_>> =
            (k..k + READ).map(|k| starts().flat_map(|&start| vector([start, k], self.run)).collect()).collect();
        (0..self.offsets.len()).map(|index| by_k.iter().map(|values| values[index]).collect()).collect()
    }
}

struct OuterProducts {
    shares: [Share; 2],
    tile_k: u32,
    /// Row-major over the two shares.
    sums: Vec<Variable>,
}

impl Mma<SharedStage> for Fma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Sum<SharedStage> + '_> {
        let Self(spec) = self;
        let (extents, forms) = (spec.warp_tile(), spec.operands());
        let (corner, lane) =
            (team.warp_origin(spec.config.warps, extents), [team.lane / LANES[1], team.lane % LANES[1]]);
        // Lanes take neighbouring lines, or neighbouring vectors of a line: either way their reads miss each other's banks.
        let shares = [0, 1].map(|side| {
            let count = extents[side] / LANES[side];
            let run = if forms[side].inner == 1 {
                1
            } else {
                READ.min(1 << (count / Gate::of(spec, side).halves()).trailing_zeros())
            };
            let offsets = (0..count).map(|index| index / run * run * LANES[side] + index % run).collect();
            Share { origin: corner[side] + lane[side] * run, offsets, run }
        });
        let sums = (0..spec.accumulators()).map(|_| Variable::new(0.0)).collect();
        Box::new(OuterProducts { shares, tile_k: spec.config.tile[2], sums })
    }

    fn lanes(&self) -> [Comb; 2] {
        let [across, down] = Comb::grid([LANES[1], LANES[0]]);
        [down, across]
    }
}

impl Sum<SharedStage> for OuterProducts {
    fn multiply(&self, stage: &SharedStage) {
        let mut sums: Vec<_> = self.sums.iter().map(|sum| sum.get()).collect();
        for first in (0..self.tile_k).step_by(READ as usize) {
            let [rows, columns] = [0, 1].map(|side| self.shares[side].read(stage[side], first));
            for k in 0..READ as usize {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = rows[index / columns.len()][k].fma(columns[index % columns.len()][k], *sum);
                }
            }
        }
        self.sums.iter().zip(sums).for_each(|(register, sum)| register.set(sum));
    }

    fn drain(&self) -> Fragment {
        let [rows, columns] = &self.shares;
        Fragment {
            origin: [rows.origin, columns.origin],
            offsets: rows
                .offsets
                .iter()
                .flat_map(|&row| columns.offsets.iter().map(move |&column| [row, column]))
                .collect(),
            values: self.sums.iter().map(|sum| sum.get()).collect(),
        }
    }
}
