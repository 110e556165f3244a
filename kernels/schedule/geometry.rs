//! The host's side of the schedule: the numbers that its kernels ask for, the workspace and the size of each grid.

use super::grid::{Grid, tiles_along};
use super::{helpers, merge, ozaki, passes, repack, sweep, triangle};
use crate::problem::epilogue::{Id, StepKind};
use crate::problem::ozaki::Job;
use crate::problem::{Fixup, INPUTS, PACKED, Pass, Placement, Product, Slot};
use crate::tile::arguments::reciprocal;
use crate::tile::directory::ENTRY_BYTES;
use crate::tile::links::SOURCE_BYTES;
use crate::tile::{Argument, Count, Spec};

/// The bytes of split-K counters. They open every workspace and share with nothing, so they stay zero between calls.
pub const COUNTER_BYTES: usize = 256 << 10;
/// Each region of the workspace starts at a multiple of this.
pub const REGION_ALIGNMENT: usize = 256;

fn volume<const N: usize>(sizes: [usize; N]) -> usize {
    sizes.into_iter().fold(1, usize::saturating_mul)
}

/// A product under a plan.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    pub product: &'a Product,
    pub spec: &'a Spec,
}

impl Geometry<'_> {
    /// The cluster-sized tiles of one matrix, along the kernel's M and N. A triangle's are folded.
    pub fn grid(self) -> [usize; 2] {
        self.folded().0
    }

    /// The grid, and for a triangle its width in squares.
    fn folded(self) -> ([usize; 2], usize) {
        let spare = self.spec.ordered([self.product.groups(), 0]);
        let tiles = [0, 1].map(|axis| tiles_along(self.spec, axis, |axis| self.product.shape[2 + axis]) + spare[axis]);
        self.spec.method.triangle.map_or((tiles, 0), |triangle| triangle::fold(self.spec, triangle, tiles))
    }

    /// The block-sized tiles of all matrices.
    pub fn tiles(self) -> usize {
        let [rows, columns] = self.grid();
        (rows * columns).saturating_mul(self.product.batch()).saturating_mul(self.spec.cluster_size() as usize)
    }

    /// The cluster-sized tiles of all matrices that are not split, and those that are.
    pub fn whole_and_split(self) -> [usize; 2] {
        let (config, tiles) = (self.spec.config, self.tiles() / self.spec.cluster_size() as usize);
        let split = if config.split == 1 { 0 } else { tiles.checked_rem(config.stream as usize).unwrap_or(tiles) };
        [tiles - split, split]
    }

    pub fn pieces(self) -> usize {
        let ([whole, split], config) = (self.whole_and_split(), self.spec.config);
        match config.stream as usize {
            0 => whole.saturating_add(split.saturating_mul(config.split as usize)),
            workers => whole.saturating_add(2 * workers),
        }
    }

    /// The most K steps that one worker has of the tiles that are split.
    pub fn share(self) -> usize {
        let (config, steps) = (self.spec.config, self.steps());
        let even =
            if config.stream > 0 { (self.whole_and_split()[1] * steps).div_ceil(config.stream as usize) } else { 0 };
        even.max(steps.div_ceil(config.split as usize))
    }

    /// The steps that cover K.
    pub fn steps(self) -> usize {
        let depth = if self.spec.requirements[0].tf32x3 { self.packed(0).shape[3] } else { self.product.depth };
        depth.div_ceil(self.spec.config.tile[2] as usize)
    }

    fn packed(self, input: usize) -> Placement {
        self.spec.requirements[input].packed(self.product, input)
    }

    pub fn placement(self, slot: Slot) -> Placement {
        let Product { shape: [outer, batch, m, n], a, b, .. } = *self.product;
        match slot {
            Slot::A => a,
            Slot::B => b,
            Slot::Stream(input, stream) => [a, b][input].stream(stream),
            Slot::Input(index) => self.product.inputs[index],
            Slot::Output(index) => self.product.stored(index),
            Slot::Scattered => self.product.outputs[0],
            Slot::PackedA => self.packed(0),
            Slot::PackedB => self.packed(1),
            Slot::Partials => {
                let shape = [outer * self.spec.config.split as usize, batch, m, n];
                Placement::padded(self.spec.sum_type, shape, self.spec.epilogue.inner()).doubled(self.spec.planes() > 1)
            }
            Slot::Counters | Slot::Directory | Slot::Parts(_) | Slot::Totals(_) | Slot::Links(_) | Slot::Faults => {
                unreachable!("{slot:?} is not a matrix")
            }
        }
    }

    /// The bytes of each region of the workspace, in order.
    fn regions(self) -> impl Iterator<Item = (Slot, usize)> {
        let config = self.spec.config;
        let packed =
            |input: usize| if config.repack.inputs()[input] { self.placement(PACKED[input]).bytes() } else { 0 };
        let partials = match config.fixup {
            _ if config.split == 1 => 0,
            Fixup::Cluster => 0,
            Fixup::Pass => self.placement(Slot::Partials).bytes(),
            Fixup::Last => {
                let sum = self.spec.sum_type.bytes() * self.spec.dtype().parts();
                let [whole, split] = self.whole_and_split();
                let slots = if config.stream > 0 { config.stream as usize + split } else { self.pieces() - whole };
                volume([slots, self.spec.cluster_size() as usize, (sum * config.tile[0] * config.tile[1]) as usize])
            }
        };
        let states = self.spec.partition().deferred().flat_map(move |total| {
            let node = &self.spec.partition().graph[total];
            let merged =
                volume(node.varies.shape(self.product.shape)).saturating_mul(node.dtype.size() * node.operands.len());
            [(Slot::Parts(total), merged.saturating_mul(self.merged(total))), (Slot::Totals(total), merged)]
        });
        let fixed = [
            (Slot::Counters, COUNTER_BYTES),
            (Slot::PackedA, packed(0)),
            (Slot::PackedB, packed(1)),
            (Slot::Partials, partials),
            (
                Slot::Directory,
                if self.spec.method.has_directory() {
                    volume(self.visited(Pass::Directory)) * ENTRY_BYTES as usize
                } else {
                    0
                },
            ),
        ];
        let scatters = self.spec.linked_outputs().flat_map(move |(output, slot)| {
            let stored = (slot == Slot::Scattered).then(|| (Slot::Output(0), self.product.stored(0).bytes()));
            stored.into_iter().chain([(Slot::Links(output), volume([self.sources(output), SOURCE_BYTES as usize]))])
        });
        fixed.into_iter().chain(states).chain(scatters)
    }

    /// The rows or matrices that a scatter sends to an output.
    fn sources(self, output: usize) -> usize {
        let has_rows = self.product.outputs[output].indirection.lines.is_some();
        volume([self.product.batch(), if has_rows { self.product.shape[2] } else { 1 }])
    }

    /// The parts of a deferred total along an axis of one matrix: warps in a GEMM, and threads in a sweep.
    fn parts(self, total: Id, axis: usize) -> usize {
        let (spec, partition) = (self.spec, self.spec.partition());
        match spec.pass(partition.source(total)) {
            _ if !partition.graph[total].along()[axis] => 1,
            Pass::Sweep(step) => self.swept(step)[axis],
            _ => {
                spec.ordered(self.grid())[axis]
                    * (spec.ordered(spec.config.cluster)[axis] * spec.ordered(spec.config.warps)[axis]) as usize
            }
        }
    }

    /// The parts that make one result.
    fn merged(self, total: Id) -> usize {
        let (graph, batch) = (&self.spec.partition().graph, self.product.batch());
        let across = graph[graph[total].operands[0]].varies.batch && !graph[total].varies.batch;
        volume([self.parts(total, 0), self.parts(total, 1), if across { batch } else { batch.min(1) }])
    }

    /// A sweep's threads along the rows and the columns. An empty product still gets one, to leave neutral parts.
    fn swept(self, step: usize) -> [usize; 2] {
        let (shape, held) =
            (self.spec.partition().steps[step].domain.shape(self.product.shape), sweep::swept(self.spec, step));
        [0, 1].map(|axis| shape[2 + axis].div_ceil(held[axis] as usize).max(1))
    }

    /// The matrices, lines and vectors that a small kernel visits.
    fn visited(self, pass: Pass) -> [usize; 3] {
        match pass {
            Pass::Repack(input) => {
                let (shape, inner) = (self.packed(input).shape, self.spec.packed[input].inner);
                let [lines, vectors] = repack::threads(self.spec, input, [shape[3 - inner], shape[2 + inner]]);
                [shape[0] * shape[1], lines, vectors]
            }
            Pass::Sweep(step) => {
                let (threads, inner) = (self.swept(step), self.spec.epilogue.inner());
                [self.product.batch(), threads[1 - inner], threads[inner]]
            }
            Pass::Merge(step) => {
                let [outer, inner, rows, columns] = self.spec.partition().steps[step].domain.shape(self.product.shape);
                [outer * inner, rows * columns, 1]
            }
            Pass::Directory if self.spec.is_grouped() => [1, self.spec.ordered(self.grid())[0], 1],
            Pass::Directory => [1, self.product.batch(), 1],
            Pass::Link(_) => {
                [self.spec.linked_outputs().map(|(output, _)| self.sources(output)).max().unwrap_or(0), 1, 1]
            }
            Pass::ScatterAdd => {
                let stored = self.product.stored(0);
                [self.product.batch(), stored.shape[2], stored.shape[3] / stored.form().width() as usize]
            }
            Pass::Ozaki(job) => ozaki::visited(self, job),
            Pass::Gemm(_) => unreachable!("the GEMM visits tiles"),
        }
    }

    /// The logarithm of the results in a block that merges totals, or adds up the partial sums of split-K.
    fn result_bits(self, step: usize) -> u32 {
        let step = &self.spec.partition().steps[step];
        if step.kind == StepKind::Product {
            return helpers::result_bits(self.spec.config.split as usize, sweep::BATCH);
        }
        helpers::result_bits(step.totals.iter().map(|&total| self.merged(total)).max().unwrap_or(0), merge::BATCH)
    }

    /// The rounds in which the [helpers] of one result of a step pair up.
    pub fn pairings(self, step: usize) -> u32 {
        passes::THREADS.ilog2() - self.result_bits(step)
    }

    /// The most vectors, results or parts that a small kernel has to count.
    pub fn largest_count(self) -> usize {
        let visited = self.spec.passes().filter(|pass| !pass.is_gemm()).map(|pass| volume(self.visited(pass)));
        let parts = self
            .spec
            .partition()
            .deferred()
            .map(|total| volume([self.parts(total, 0), self.parts(total, 1), self.product.batch()]));
        visited.chain(parts).max().unwrap_or(0)
    }

    fn end_of(regions: impl Iterator<Item = (Slot, usize)>) -> usize {
        let aligned = |bytes: usize| bytes.checked_next_multiple_of(REGION_ALIGNMENT).unwrap_or(usize::MAX);
        regions.fold(0, |end, (_, bytes)| end.saturating_add(aligned(bytes)))
    }

    /// Where a slot starts in the workspace, if it is there.
    pub fn workspace_offset(self, slot: Slot) -> Option<usize> {
        self.regions().position(|(region, _)| region == slot).map(|index| Self::end_of(self.regions().take(index)))
    }

    /// The bytes of the workspace; 0 for a plan that is one kernel and keeps no split-K partial sums in memory.
    pub fn workspace(self) -> usize {
        let needed = self.spec.splits(Fixup::Last) || self.spec.passes().count() > 1;
        if needed { Self::end_of(self.regions()) } else { 0 }
    }

    /// The blocks to launch for a pass, on a chip that holds `resident` GEMM blocks at once.
    pub fn blocks(self, pass: Pass, resident: usize) -> usize {
        let (cluster, clusters) =
            (self.spec.cluster_size() as usize, self.pieces().div_ceil(self.spec.tiles_per_block() as usize));
        let wave = if self.spec.config.stream > 0 { self.spec.config.stream as usize } else { clusters };
        match pass {
            Pass::Gemm(_) if self.spec.config.persistent => wave.min((resident / cluster).max(1)) * cluster,
            Pass::Gemm(_) => clusters * cluster,
            Pass::Directory | Pass::Ozaki(Job::Measure(_)) => self.count(Count::Lots(pass)),
            Pass::Merge(step) | Pass::Sweep(step) if self.spec.partition().steps[step].kind != StepKind::Sweep => {
                volume(self.visited(pass)).div_ceil(1 << self.result_bits(step))
            }
            _ => passes::blocks(self.count(Count::Lots(pass))),
        }
    }

    /// The value of an argument that follows from the product and the plan alone.
    pub fn number(self, argument: Argument) -> Option<u64> {
        match argument {
            // A stream's is counted from the operand's first code.
            Argument::Offset(Slot::Stream(input, stream)) => {
                self.placement(INPUTS[input]).packing.map(|packing| packing.locate(stream)[0] as u64)
            }
            Argument::Offset(slot) => self.workspace_offset(slot).map(|offset| offset as u64),
            Argument::Stride(slot, axis) => {
                let placement = self.placement(slot);
                Some(placement.strides[axis] as u64 * placement.unit() as u64)
            }
            Argument::Twin(slot) => {
                let placement = self.placement(slot);
                placement.twin.map(|twin| twin as u64 * placement.unit() as u64)
            }
            Argument::Count(count) => Some(self.count(count) as u64),
            Argument::Multiplier(count) => Some(reciprocal(self.count(count) as u32)[0].into()),
            Argument::Shift(count) => Some(reciprocal(self.count(count) as u32)[1].into()),
            Argument::Allocation(_) | Argument::Scalar(..) | Argument::TensorMap(_) => None,
            Argument::Ticket | Argument::FaultWord => None,
        }
    }

    /// The value of a count. The planner has made sure that each is below 2³¹.
    fn count(self, count: Count) -> usize {
        let (tiles, splits) = (self.grid(), self.spec.config.split as usize);
        let height = |rows: usize| rows.clamp(1, self.spec.config.raster as usize);
        match count {
            Count::Size(axis) => self.product.shape[axis],
            Count::Extent(slot, axis) => self.placement(slot).shape[axis],
            Count::LastMatrix(slot, axis) => self.placement(slot).distinct_shape()[axis] - 1,
            Count::Lots(pass) => volume(self.visited(pass)).div_ceil(passes::THREADS as usize),
            Count::Matrices(pass) => self.visited(pass)[0],
            Count::Lines(pass) => self.visited(pass)[1],
            Count::Vectors(pass) => self.visited(pass)[2],
            Count::Parts(total, axis) => self.parts(total, axis),
            Count::Merged(total) => self.merged(total),
            Count::Results(step) => volume(self.visited(self.spec.pass(step))),
            Count::ResultBits(step) => self.result_bits(step) as usize,
            Count::Sources(output) => self.sources(output),
            Count::Pieces => self.pieces(),
            Count::UsedBands => {
                let spare = self.spec.ordered([self.product.groups(), 0])[0];
                self.count(Count::FullBands) + usize::from(self.count(Count::LastBandHeight) > spare)
            }
            Count::Splits => splits,
            Count::Steps if self.spec.config.stream > 0 => self.steps(),
            Count::Steps => self.steps() / splits,
            Count::LongSplits => self.steps() % splits,
            Count::WholeTiles => self.whole_and_split()[0],
            Count::TailTiles => self.whole_and_split()[1],
            Count::Workers => self.spec.config.stream as usize,
            Count::Share => self.share(),
            Count::FoldedWidth => self.folded().1,
            Count::Corner(axis) => self.product.corner[axis],
            _ => Grid { along: &|axis| tiles[axis], height: &height }.count(count).expect("the rest are the grid's"),
        }
    }
}
