//! mma.sync on f64 and c64. Lanes read their operands with plain loads.
//!
//! The order of K within an instruction is free if both operands agree on it. So the four lanes of a row share 128
//! bytes of it in the way that lets a swizzled tile serve them without a bank conflict, whether its lines run along K
//! or across: in one round they take the vectors 0, 2, 5 and 7, and in the other 1, 3, 4 and 6.

use super::accumulator::{AccumulatorRegisters, BLOCK, LANES, PERIODS};
use super::chips::since;
use crate::ir::text::list;
use crate::ir::{self, Value, Variable};
use crate::portable::stage::{SharedStage, SharedTile};
use crate::problem::MAX_VECTOR;
use crate::tile::needs::{whole_blocks, whole_pairs};
use crate::tile::{Accumulator, Fragment, Mma, Rejection, Spec, StridedGroup, Team};

/// The rows that the lanes of a warp read at once, and the vectors of K that they cover in two rounds.
const ROWS: u32 = 8;
const VECTORS: u32 = 8;

pub struct Double<'s>(pub &'s Spec);

fn width(spec: &Spec) -> u32 {
    MAX_VECTOR / spec.dtype().bytes()
}

impl Double<'_> {
    /// The registers that a thread keeps for accumulators and operands.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        whole_blocks(spec, [BLOCK[0], BLOCK[1], VECTORS * width(spec)])?;
        whole_pairs(spec, PERIODS)?;
        Ok(spec.accumulators() + spec.warp_tile().iter().sum::<u32>() / ROWS * MAX_VECTOR / 4)
    }
}

struct Warp<'s> {
    spec: &'s Spec,
    /// This lane's first row of each operand, and its first K in each round.
    rows: [Value; 2],
    depths: [Value; 2],
    sum: AccumulatorRegisters,
}

impl Mma<SharedStage> for Double<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let Self(spec) = self;
        let corner = team.warp_origin(spec.config.warps, spec.warp_tile());
        let (rows, place) = (corner.map(|row| row + team.lane / 4), team.lane % 4);
        let depths = [0, 1].map(|round| ((place * 2 + place / 2) ^ round) * width(spec));
        Box::new(Warp { spec, rows, depths, sum: AccumulatorRegisters::new(spec, corner, team.lane, BLOCK[0]) })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        LANES
    }
}

impl Warp<'_> {
    /// For every 8 rows, the two numbers of this lane's vector in a round from `k`: two K, or the parts of one.
    fn read(&self, tile: SharedTile, side: usize, k: u32, round: usize) -> Vec<Vec<Value>> {
        let (dtype, origin) = (tile.layout.dtype, [self.rows[side], self.depths[round]]);
        let (bytes, loads) = if tile.layout.inner == 1 { (MAX_VECTOR, 1) } else { (dtype.bytes(), width(self.spec)) };
        let vector = |row| {
            let load = |index| tile.read(self.spec, origin, [row, k + index], bytes);
            ir::unpack(dtype, &(0..loads).flat_map(load).collect::<Vec<_>>(), 2)
        };
        (0..self.spec.warp_tile()[side]).step_by(ROWS as usize).map(vector).collect()
    }
}

impl Accumulator<SharedStage> for Warp<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let (spec, width) = (self.spec, width(self.spec));
        let lines = (0..spec.config.tile[2]).step_by((VECTORS * width) as usize);
        for (k, round) in lines.flat_map(|k| [(k, 0), (k, 1)]) {
            let [rows, columns] = [0, 1].map(|side| self.read(stage[side], side, k, round));
            for term in spec.terms().all() {
                let [a, b] = term.parts.map(|part| part..part + width as usize);
                for (strip, rows) in rows.chunks(2).enumerate() {
                    let a = a.clone().flat_map(|index| [rows[0][index], rows[1][index]]);
                    let a: Vec<_> = a.map(|a| if term.negated { -a } else { a }).collect();
                    for (block, column) in columns.iter().enumerate() {
                        multiply(spec, self.sum.block(strip, term.accumulator, block), &a, &column[b.clone()]);
                    }
                }
            }
        }
    }

    fn drain(&self) -> Vec<Fragment> {
        self.sum.fragments(|sums| self.spec.terms().finish(sums))
    }
}

/// Adds one block's product. `a` has two rows for each K of `b`: Hopper needs both at once for its full rate.
fn multiply(spec: &Spec, sum: &[Variable], a: &[Value], b: &[Value]) {
    let issue = |sum: &[Variable], a: &[Value], b: &[Value]| {
        let (shape, sum) = (format!("m{}n8k{}", 4 * sum.len(), 4 * b.len()), list(sum));
        let (a, b) = (list(a), list(b));
        ir::intrinsic(format!(
            "mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {{{sum}}}, {{{a}}}, {{{b}}}, {{{sum}}}"
        ));
    };
    if since(spec.target, [9, 0]) {
        return issue(sum, a, b);
    }
    for (a, b) in a.chunks(2).zip(b.chunks(1)) {
        sum.chunks(2).zip(a.chunks(1)).for_each(|(sum, a)| issue(sum, a, b));
    }
}
