//! The MMA that works anywhere: each thread accumulates a small outer product with fused multiply-adds or, on 8-bit
//! integers, with dot products of four. [`fma`](super::fma) and [`dp4a`](super::dp4a) share all of this.

use super::stage::{SharedStage, SharedTile};
use crate::ir::{self, Type, Value, Variable};
use crate::problem::{Chip, DType, MAX_VECTOR};
use crate::tile::needs::{whole_blocks, whole_pairs};
use crate::tile::tiling::{self, LEAST_DEPTH};
use crate::tile::{Accumulator, Fragment, Gate, Mma, Rejection, Spec, StridedGroup, Team, ThreadValueLayout, need};

/// A warp's lanes, along M and N.
const LANES: [u32; 2] = [4, 8];
/// The most numbers that one shared-memory read brings, or words of integers.
const READ: u32 = 4;
/// The most rows whose operands a thread holds at once.
const HELD_ROWS: u32 = 8;
/// A loop with more multiplies than the first limit outgrows an SM's instruction cache. Up to the second, a team with
/// two warps for each scheduler hides the misses.
const MAX_UNROLLED: [u32; 2] = [1280, 2048];
const HIDING_THREADS: u32 = 256;

#[rustfmt::skip]
const TILES: &[[u32; 3]] = &[
    [256, 128, 16], [192, 128, 16], [192, 96, 16], [128, 128, 16], [128, 96, 16], [128, 64, 16], [64, 64, 16],
    [48, 48, 16], [64, 32, 16], [32, 32, 16], [64, 16, 16], [64, 8, 16], [16, 16, 16],
];
const WIDE_TILES: &[[u32; 3]] = &[[16, 256, 16], [8, 512, 8]];
/// The K of most of the listed tiles.
pub const USUAL_DEPTH: u32 = 16;

/// The instructions that add `depth` of K to one element.
pub fn instructions(dtype: DType, depth: u32) -> u32 {
    depth * dtype.parts().pow(2) / if dtype.is_integer() { 4 } else { 1 }
}

/// The K of one read.
fn read_depth(dtype: DType) -> u32 {
    if dtype.is_integer() { MAX_VECTOR / dtype.bytes() } else { READ.min(MAX_VECTOR / dtype.bytes()) }
}

/// The K of one round of the loop over a step. Short of a whole step it is a power of two, as addresses need it.
fn unrolled_depth(spec: &Spec) -> u32 {
    let (dtype, whole) = (spec.dtype(), spec.config.tile[2]);
    let (most, read) = (MAX_UNROLLED[usize::from(spec.team_size() >= HIDING_THREADS)], read_depth(dtype));
    let fitting = (most / (spec.positions() * instructions(dtype, read))).max(1) * read;
    if whole <= fitting { whole } else { 1 << fitting.ilog2().min(whole.trailing_zeros()) }
}

/// The thread-value layout. Lanes take neighbouring lines, or neighbouring vectors of a line, to avoid bank conflicts.
pub fn thread_layout(spec: &Spec) -> ThreadValueLayout {
    let run = |side: usize| {
        let count = spec.warp_tile()[side] / LANES[side] / Gate::of(spec, side).halves();
        let widest = if spec.operands()[side].inner == 1 { 1 } else { READ.min(MAX_VECTOR / spec.dtype().bytes()) };
        1 << count.trailing_zeros().min(widest.ilog2())
    };
    ThreadValueLayout { lanes: LANES, runs: [0, 1].map(run) }
}

/// The tiles that are tried. `depth` gives the K for a listed one.
pub fn tiles(spec: &Spec, chip: &Chip, depth: impl Fn(u32) -> u32) -> Vec<[u32; 3]> {
    let threads = |tile| spec.lanes * warps(spec, chip, tile, depth(USUAL_DEPTH)).iter().product::<u32>();
    let compiles =
        |&[m, n, k]: &[u32; 3]| m * n * instructions(spec.dtype(), k) <= unrolled(spec, chip) * threads([m, n, k]);
    tiling::listed(spec, TILES, WIDE_TILES).into_iter().map(|[m, n, k]| [m, n, depth(k)]).filter(compiles).collect()
}

/// A thread's most instructions in a step: doubled if it only multiplies, or if a complex operand serves two terms.
fn unrolled(spec: &Spec, chip: &Chip) -> u32 {
    chip.unrolled << u32::from(spec.copy.has_producer || spec.dtype().is_complex())
}

/// A tile's warps: at most 8, unless the accumulators need more. A tile of twice the `usual` depth has as many.
pub fn warps(spec: &Spec, chip: &Chip, tile @ [m, n, k]: [u32; 3], usual: u32) -> [u32; 2] {
    let instructions = instructions(spec.dtype(), if k > usual { k / 2 } else { k }).max(1);
    let quick = (chip.unrolled << u32::from(spec.dtype().is_complex())) / instructions;
    let fit = tiling::fitting_positions(spec).min(unrolled(spec, chip) / 16).max(64 / spec.position_registers());
    tiling::share_out(spec, tile, LANES, quick.max(m * n / (8 * spec.lanes)).min(fit))
}

/// A wide read serves only a half or a quarter of a warp at once, so the lanes that share an operand repeat it.
pub fn reuse(spec: &Spec) -> [f64; 2] {
    let [rows, columns] = spec.warp_tile().map(f64::from);
    [rows / 2.0, columns / 4.0]
}

/// The elements that a thread reads for each of its multiplies.
pub fn reads_per_multiply(spec: &Spec) -> f64 {
    LANES.into_iter().zip(spec.warp_tile()).map(|(lanes, side)| f64::from(lanes) / f64::from(side.max(lanes))).sum()
}

pub fn invariant_tile(bytes: u32, registers: u32) -> ([u32; 3], [u32; 2]) {
    ([32, 64 / registers, (32 / bytes).max(LEAST_DEPTH)], [2, 2])
}

pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
    whole_blocks(spec, [LANES[0], LANES[1], read_depth(spec.dtype())])?;
    whole_pairs(spec, LANES)?;
    let ([m, n, k], [rows, columns]) = (spec.config.tile, spec.warp_tile());
    let least = u64::from(spec.positions()) * u64::from(instructions(spec.dtype(), read_depth(spec.dtype())));
    let most = MAX_UNROLLED[1];
    need!(
        Resources,
        least <= most.into(),
        "tile={m}x{n}x{k} gives each thread {least} instructions for one read, above {most}: use a smaller tile"
    );
    Ok(spec.accumulators() + READ * ((rows / LANES[0]).min(HELD_ROWS) + columns / LANES[1]))
}

pub struct ScalarMma<'s>(pub &'s Spec);

/// The rows, or the columns, that one thread accumulates.
struct Share {
    origin: Value,
    offsets: Vec<u32>,
    /// How many of the offsets are neighbours.
    run: u32,
}

impl Share {
    /// For each row, the operands of one read from `first + k`, part after part: numbers, or words of four integers.
    /// Reads run along the tile's lines.
    fn read(&self, spec: &Spec, tile: SharedTile, first: Value, k: u32) -> Vec<Vec<Value>> {
        let (dtype, depth) = (tile.layout.dtype, read_depth(tile.layout.dtype));
        let load = |step, count| tile.read(spec, [self.origin, first], step, count * dtype.bytes());
        let rows = self.offsets.iter().copied();
        let operands: Vec<Vec<Value>> = if tile.layout.inner == 1 {
            let unpack = |words: Vec<_>| {
                if dtype.is_integer() { words } else { ir::unpack(dtype, &words, depth * dtype.parts()) }
            };
            rows.map(|row| unpack(load([row, k], depth))).collect()
        } else {
            let runs = rows
                .step_by(self.run as usize)
                .map(|row| (k..k + depth).map(|k| load([row, k], self.run)).collect::<Vec<_>>());
            runs.flat_map(|lines| (0..self.run as usize).map(move |index| across(dtype, &lines, index))).collect()
        };
        let planar = |words: Vec<Value>| words.chunks(2).flat_map(|two| ir::deinterleave([two[0], two[1]])).collect();
        if dtype.is_integer() && dtype.is_complex() { operands.into_iter().map(planar).collect() } else { operands }
    }
}

/// The `index`th element of each of some lines, as a read along them would give it.
fn across(dtype: DType, lines: &[Vec<Value>], index: usize) -> Vec<Value> {
    if dtype.is_integer() {
        return ir::join(
            &lines.iter().map(|words| ir::field(words, dtype.bytes(), index)).collect::<Vec<_>>(),
            dtype.bytes(),
        );
    }
    let parts = dtype.parts() as usize;
    lines.iter().flat_map(|words| (0..parts).map(move |part| ir::element(dtype, words, index * parts + part))).collect()
}

struct OuterProducts<'s> {
    spec: &'s Spec,
    shares: [Share; 2],
    /// Row-major over the two shares, with each position's accumulators.
    sums: Vec<Vec<Variable>>,
}

impl Mma<SharedStage> for ScalarMma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<SharedStage> + '_> {
        let Self(spec) = self;
        let (extents, thread_layout) = (spec.warp_tile(), thread_layout(spec));
        let (corner, within) = (team.warp_origin(spec.config.warps, extents), thread_layout.origin(team.lane));
        let shares = [0, 1].map(|side| Share {
            origin: corner[side] + within[side],
            offsets: thread_layout.offsets(side, extents[side]),
            run: thread_layout.runs[side],
        });
        let zeros =
            |_| (0..spec.terms().accumulators()).map(|_| Variable::zero(ir::holder(spec.accumulator_type()))).collect();
        Box::new(OuterProducts { spec, shares, sums: (0..spec.positions()).map(zeros).collect() })
    }

    fn lanes(&self) -> [StridedGroup; 2] {
        let [across, down] = StridedGroup::grid([LANES[1], LANES[0]]);
        [down, across]
    }
}

impl OuterProducts<'_> {
    /// Adds the products of one read.
    fn add(&self, rows: &[Vec<Value>], columns: &[Vec<Value>], sums: &mut [Vec<Value>]) {
        let (dtype, signed) = (self.spec.dtype(), self.spec.dtypes().map(|dtype| dtype.part() == DType::I8));
        for k in (0..rows[0].len()).step_by(dtype.parts() as usize) {
            for term in self.spec.terms().all() {
                for (index, (row, sums)) in rows.iter().zip(sums.chunks_mut(columns.len())).enumerate() {
                    let a = if term.negated { -row[k + term.parts[0]] } else { row[k + term.parts[0]] };
                    // Every second row goes backwards, so that neighbouring instructions always share an operand.
                    for column in (0..columns.len()).map(|at| if index % 2 == 0 { at } else { columns.len() - 1 - at })
                    {
                        let (b, sum) = (columns[column][k + term.parts[1]], &mut sums[column][term.accumulator]);
                        *sum = if dtype.is_integer() { ir::dot([a, b], signed, *sum) } else { a.fma(b, *sum) };
                    }
                }
            }
        }
    }

    fn current(&self) -> Vec<Vec<Value>> {
        self.sums.iter().map(|sums| sums.iter().map(|sum| sum.get()).collect()).collect()
    }
}

impl Accumulator<SharedStage> for OuterProducts<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let (whole, depth, held) = (self.spec.config.tile[2], unrolled_depth(self.spec), HELD_ROWS as usize);
        let round = |first: Value| {
            let mut sums = self.current();
            for k in (0..depth).step_by(read_depth(self.spec.dtype()) as usize) {
                let [rows, columns] = [0, 1].map(|side| self.shares[side].read(self.spec, stage[side], first, k));
                for (rows, sums) in rows.chunks(held).zip(sums.chunks_mut(held * columns.len())) {
                    self.add(rows, &columns, sums);
                }
            }
            self.sums.concat().into_iter().zip(sums.concat()).for_each(|(register, sum)| register.set(sum));
        };
        if depth == whole { round(0.into()) } else { ir::count(0, whole.into(), depth, round) }
    }

    fn drain(&self) -> Vec<Fragment> {
        let [rows, columns] = &self.shares;
        let offsets = rows.offsets.iter().flat_map(|&row| columns.offsets.iter().map(move |&column| [row, column]));
        let places = Fragment::places([rows.origin, columns.origin], offsets.collect());
        // A vector store would tie each accumulator to its operand's register bank. Adding zero unties it.
        let untied = |&sum: &Value| if sum.ty == Type::F32 { sum + 0.0 } else { sum };
        let finish = |sums: &Vec<Value>| self.spec.terms().finish(&sums.iter().map(untied).collect::<Vec<_>>());
        places.parts(self.current().iter().map(finish))
    }
}
