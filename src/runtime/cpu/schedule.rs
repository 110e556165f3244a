//! Divides a product among threads. A *block* is one task. A *region* is the fewest blocks that hold whole reductions:
//! one block for an element-wise graph, a band of rows for row reductions, and at most the whole call. Each region runs
//! the graph's steps in order, and keeps its accumulators if two steps need them.
//!
//! All of this follows from the shape alone, so the result does not depend on the number of threads.

use kernels::problem::epilogue::{Partition, Step, StepKind};
use kernels::problem::{Product, ReduceKind, Repeats, Result, Triangle};

use super::block::{Block, Grid, axes};
use super::call::Call;
use super::evaluate::{Evaluation, Values, reduced};
use super::multiply::multiply;
use super::reduce::State;
use super::{scatter, tasks, threads, triangle, zeroed};
use crate::runtime::{Executable, Operands, Region};
use rayon::prelude::*;

use std::array::from_fn;

/// The most states that wait to be merged at each level of a region.
const FAN_IN: usize = 256;

pub struct Schedule {
    product: Product,
    /// The graph's steps. Reductions are merged as soon as their step ends, so a merge step only stores.
    steps: Vec<Step>,
    regions: Grid,
    block_size: [usize; 3],
    keeps_sums: bool,
}

#[derive(Default)]
struct Scratch {
    sums: Vec<u64>,
    values: Values,
}

/// One step of the epilogue, applied to one region.
struct RegionPass<'a> {
    schedule: &'a Schedule,
    call: &'a Call<'a>,
    step: &'a Step,
    totals: &'a [State],
    /// Whether an earlier step has kept the accumulators.
    has_sums: bool,
    kept_words: usize,
}

impl Schedule {
    pub fn new(product: &Product) -> Self {
        let (graph, [m, n, _]) = (&*product.graph, product.sizes());
        let mut steps = Partition::new(graph, ReduceKind::Pass).steps;
        steps.iter_mut().filter(|step| step.kind == StepKind::Merge).for_each(|step| step.totals.clear());
        steps.retain(|step| !step.stores.is_empty() || !step.totals.is_empty());

        let whole = Block { start: [0; 3], size: if product.batch() == 0 { [0; 3] } else { [product.batch(), m, n] } };
        let block_size = tasks::block_size(product, whole);
        let is_reduced = |axis: usize| {
            let mut totals = steps.iter().flat_map(|step| &step.totals);
            totals.any(|&total| axes(reduced(graph, total))[axis] && !axes(graph[total].varies)[axis])
        };
        let regions = whole.cut(from_fn(|axis| if is_reduced(axis) { whole.size[axis] } else { block_size[axis] }));
        let keeps_sums = steps.iter().filter(|step| step.kind == StepKind::Product).count() > 1;
        Self { product: product.clone(), steps, regions, block_size, keeps_sums }
    }

    /// The fewest pieces of `grid` that are worth a thread.
    fn least(&self, grid: Grid) -> usize {
        tasks::GRAIN.div_ceil(tasks::work(&self.product, grid.piece(0)))
    }

    /// The 64-bit words of a block's accumulators.
    fn words(&self, block: Block) -> usize {
        let planes = (self.product.graph.halves() * self.product.a.dtype.parts()) as usize;
        (block.len() * planes * self.product.sum_type().size()).div_ceil(size_of::<u64>())
    }

    fn region(&self, call: &Call<'_>, region: Block, scratch: &mut Scratch) -> Result<()> {
        let (blocks, mut totals, mut has_sums) = (region.cut(self.block_size), Vec::new(), false);
        let kept_words = if self.keeps_sums { self.words(blocks.piece(0)) } else { 0 };
        let mut kept = zeroed(kept_words.saturating_mul(blocks.count()))?;
        for step in &self.steps {
            let pass = RegionPass { schedule: self, call, step, totals: &totals, has_sums, kept_words };
            let parts = pass.run(region, &mut kept, scratch)?;
            totals.extend(step.totals.iter().map(|&total| State::merged(&self.product.graph, total, region, &parts)));
            has_sums |= step.kind == StepKind::Product;
        }
        Ok(())
    }
}

impl RegionPass<'_> {
    /// Runs the step on whole blocks, whose accumulators are `kept`, and returns their reduction states. Many blocks
    /// are taken in pieces along the outermost axis, each merged on its own, so that few states exist at once.
    fn run(&self, part: Block, kept: &mut [u64], scratch: &mut Scratch) -> Result<Vec<State>> {
        let (block_size, graph) = (self.schedule.block_size, &*self.schedule.product.graph);
        let blocks = part.cut(block_size);
        let Some(axis) = blocks.counts.iter().position(|&count| count > 1) else {
            return self.on_block(part, kept, scratch);
        };
        let mut size = part.size;
        size[axis] = block_size[axis].max(1) * blocks.counts[axis].div_ceil(FAN_IN);
        let (pieces, mut rest) = (part.cut(size), kept);
        let with_kept = |piece: Block| {
            let words = piece.cut(block_size).count() * self.kept_words;
            (piece, rest.split_off_mut(..words).expect("each block has its words"))
        };
        let tasks: Vec<_> = (0..pieces.count()).map(|index| pieces.piece(index)).map(with_kept).collect();
        let tasks = tasks.into_par_iter().with_min_len(self.schedule.least(pieces));
        let states = tasks.map_init(Scratch::default, |scratch, (piece, kept)| self.run(piece, kept, scratch));
        let states: Vec<_> = states.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(State::all_merged(graph, self.step, part, &states))
    }

    fn on_block(&self, block: Block, kept: &mut [u64], Scratch { sums, values }: &mut Scratch) -> Result<Vec<State>> {
        let Self { schedule, call, step, totals, has_sums, .. } = *self;
        if !triangle::touches(call, block) {
            return Ok(Vec::new());
        }
        let words = if step.kind == StepKind::Product { schedule.words(block) } else { 0 };
        let sums = if schedule.keeps_sums {
            &mut kept[..words]
        } else {
            sums.resize(words.max(sums.len()), 0);
            &mut sums[..words]
        };
        if words > 0 && !has_sums {
            multiply(call, block, sums);
        }
        Evaluation { call, graph: &schedule.product.graph, block, sums, totals }.run(step, values)
    }
}

impl Executable for Schedule {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        let call = Call::new(&self.product, operands, outputs)?;
        threads::with(|| {
            let regions = (0..self.regions.count()).into_par_iter().with_min_len(self.least(self.regions));
            regions.try_for_each_init(Scratch::default, |scratch, index| {
                self.region(&call, self.regions.piece(index), scratch)
            })?;
            if self.product.method.triangle == Some(Triangle::Mirrored) {
                triangle::mirror(&call);
            }
            if self.product.method.repeats == Repeats::Add { scatter::add_repeats(&call) } else { Ok(()) }
        })
    }
}
