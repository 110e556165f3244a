//! A product, and the part of it and of its plan that a kernel's text depends on.

use std::sync::Arc;

use super::arguments::Slot;
use super::backend::WARP;
use super::cuda::isa::Ptx;
use super::epilogue::{Epilogue, Graph, Route, Stated, StepKind};
use super::gate::Gate;
use super::intake::Intake;
use super::method::{self, Method, Sparsity, Terms};
use super::placement::Form;
use super::plan::{Config, CopyKind, Fixup, MmaKind};
use super::reach::{Ragged, Reach, Repeats};
use super::schedule::{self, links::Phase};
use super::spirv::chips::Xe;
use super::{DType, Placement, Target};

/// A·B and its epilogue, with shapes that agree: each axis of a matrix has the product's size, or size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// Two batch axes, M and N. Under a gate N counts pairs, as it does in every matrix.
    pub shape: [usize; 4],
    /// K. A sparse factor has about half as many columns, or rows.
    pub depth: usize,
    pub a: Placement,
    pub b: Placement,
    pub method: Method,
    /// The epilogue's matrices, and then the tables: a sparse factor's indices, and those of a [`Reach`].
    pub inputs: Vec<Placement>,
    pub outputs: Vec<Placement>,
    /// The epilogue as it is computed, and as the caller wrote it.
    pub graph: Arc<Graph>,
    pub stated: Arc<Stated>,
    /// Whether a row's bits must not depend on M or on the batch. That restricts the plan, and the order along K.
    pub invariant: bool,
}

impl Product {
    /// M, N and K.
    pub fn sizes(&self) -> [usize; 3] {
        [self.shape[2], self.shape[3], self.depth]
    }

    pub fn batch(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// The type of each part of a whole sum.
    pub fn sum_type(&self) -> DType {
        method::sum([self.a.dtype, self.b.dtype], self.depth)
    }

    /// Where the epilogue stores an output. Rows whose repeats are to be added up wait, unrounded, in a dense matrix.
    pub fn stored(&self, output: usize) -> Placement {
        let given = self.outputs[output];
        if output > 0 || self.method.repeats != Repeats::Add {
            return given;
        }
        let part = self.graph.value_type(0);
        let dtype = part.complex().filter(|_| given.dtype.is_complex()).unwrap_or(part);
        Placement::padded(dtype, self.visited(given), 1).doubled(given.twin.is_some())
    }

    /// A, B and the epilogue's inputs.
    pub fn read(&self) -> impl Iterator<Item = Placement> {
        [self.a, self.b].into_iter().chain(self.inputs.iter().copied())
    }

    /// Those, then the outputs.
    pub fn matrices(&self) -> impl Iterator<Item = Placement> {
        self.read().chain(self.outputs.iter().copied())
    }

    /// The layout of the copy of A (0) or B (1) that an instruction takes.
    pub fn packed(&self, input: usize, intake: Intake, mma: MmaKind) -> Placement {
        let source = [self.a, self.b][input];
        let (mut shape, along_k) = (self.visited(source), intake.k_major || mma == MmaKind::Dp4a);
        shape[3 - input] = if intake.thirds { 3 * self.depth.next_multiple_of(4) } else { self.depth };
        // A group may start at any row.
        let inner = match () {
            _ if along_k || (input == 0 && self.groups() > 0) => 1 - input,
            // The layout decides which thread has a column, and so the order of a row's sum.
            _ if intake.across && !self.invariant => input,
            _ => source.form().inner,
        };
        if intake.even_k && inner == input {
            shape[3 - input] = self.depth.next_multiple_of(2);
        }
        let reach = Reach { per_group: source.reach.per_group, ..Reach::default() };
        Placement { reach, ..Placement::padded(intake.dtype, shape, inner).doubled(source.twin.is_some()) }
    }

    /// The shape of what a call touches of a matrix, without the batch axes that only repeat it.
    pub fn visited(&self, matrix: Placement) -> [usize; 4] {
        let mut shape = matrix.distinct_shape();
        if matrix.reach.is_indirect() {
            [shape[0], shape[1]] =
                if matrix.reach.per_group { [1, self.groups()] } else { [self.shape[0], self.shape[1]] };
        }
        matrix.reach.lines.into_iter().for_each(|(_, axis)| shape[2 + axis] = self.shape[2 + axis]);
        shape
    }

    /// How many groups its rows come in; 0 if they do not.
    pub fn groups(&self) -> usize {
        if let Some(Ragged::Groups { table, .. }) = self.method.ragged { self.inputs[table].shape[3] } else { 0 }
    }

    /// Whether its sums must keep one order. A product without elements has no sums.
    pub fn keeps_order(&self) -> bool {
        self.invariant && !self.shape.contains(&0)
    }

    /// Whether no output has an element, so that there is nothing to do. A scatter into no rows still has a fault to report.
    pub fn is_empty(&self) -> bool {
        let loses = |&output: &Placement| {
            output.reach.is_indexed() && !self.method.padding && !self.visited(output).contains(&0)
        };
        self.outputs.iter().all(|output| output.shape.contains(&0) && !loses(output))
    }
}

/// One kernel of a plan. The number is that of a step of the epilogue's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Copies A (0) or B (1) to the form that the kernel takes.
    Repack(usize),
    /// Finds the group of each row of tiles.
    Directory,
    /// Finds the rows that a scatter sends to one place.
    Link(Phase),
    /// Multiplies and takes the step, or with `fixup=pass` leaves partial sums.
    Gemm(usize),
    /// Takes a step on those partial sums, or one that needs no product.
    Sweep(usize),
    Merge(usize),
    /// Adds up the rows that go to one place, and stores them there.
    ScatterAdd,
}

impl Pass {
    pub fn name(self) -> String {
        let (name, step) = match self {
            Self::Repack(input) => (["repack_a", "repack_b"][input], 0),
            Self::Directory => ("directory", 0),
            Self::Link(phase) => ("link", phase as usize),
            Self::ScatterAdd => ("scatter_add", 0),
            Self::Gemm(step) => ("gemm", step),
            Self::Sweep(step) => ("sweep", step),
            Self::Merge(step) => ("merge", step),
        };
        if step == 0 { name.into() } else { format!("{name}_{step}") }
    }

    pub fn is_gemm(self) -> bool {
        matches!(self, Self::Gemm(_))
    }
}

/// The slots of A and B, and of their copies.
pub const INPUTS: [Slot; 2] = [Slot::A, Slot::B];
pub const PACKED: [Slot; 2] = [Slot::PackedA, Slot::PackedB];

/// The threads of a warp that multiplies with `mma` on `target`.
pub fn lanes(target: Target, mma: MmaKind) -> u32 {
    Xe::of(target).and_then(|xe| xe.matrix_lanes).filter(|_| mma == MmaKind::Dpas).unwrap_or(WARP)
}

/// Equal specs give equal text, so this keys the caches of compiled code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub target: Target,
    pub config: Config,
    pub method: Method,
    pub inputs: [Form; 2],
    /// How the instruction takes them.
    pub intakes: [Intake; 2],
    /// Of their copies, if there were any.
    pub packed: [Form; 2],
    pub epilogue: Arc<Epilogue>,
    /// The form of [`Slot::Scattered`].
    pub scattered: Option<Form>,
    /// The type of each part of a whole sum.
    pub sum_type: DType,
    /// The fewest splits of K with which the instruction's accumulators can take a whole split.
    pub unpromoted_splits: u32,
    pub batched: bool,
    pub invariant: bool,
    #[cfg(test)]
    pub probe: Option<super::probe::Probe>,
}

impl Spec {
    /// `ptx` is the newest that the driver loads. `like` is a spec of the same product, if there is one, whose epilogue
    /// is shared.
    pub fn new(product: &Product, target: Target, ptx: Ptx, config: Config, like: Option<&Self>) -> Self {
        // What a chip cannot use must not tell two kernels apart.
        let block_io = Xe::of(target).is_some_and(|xe| xe.block_io);
        let form = |placement: Placement| {
            let form = placement.form();
            Form { blockable: form.blockable && block_io, ..form }
        };
        let epilogue = || {
            let outputs = (0..product.outputs.len()).map(|output| form(product.stored(output))).collect();
            Arc::new(Epilogue::new(product.graph.clone(), product.inputs.iter().copied().map(form).collect(), outputs))
        };
        let intakes = [product.a.dtype, product.b.dtype].map(|dtype| {
            Intake::of(target, ptx, config.mma, dtype, product.method.precision).unwrap_or(Intake::unchanged(dtype))
        });
        Self {
            target,
            config,
            method: product.method,
            inputs: [product.a, product.b].map(form),
            intakes,
            packed: [0, 1].map(|input| form(product.packed(input, intakes[input], config.mma))),
            epilogue: like.map_or_else(epilogue, |like| like.epilogue.clone()),
            scattered: (product.method.repeats == Repeats::Add).then(|| form(product.outputs[0])),
            sum_type: product.sum_type(),
            unpromoted_splits: schedule::unpromoted_splits(product),
            batched: product.batch() > 1,
            invariant: product.invariant,
            #[cfg(test)]
            probe: super::probe::current(),
        }
    }

    /// The spec without the numbers that reach a kernel as arguments.
    pub fn key(&self) -> Self {
        let Config { split, stream, .. } = self.config;
        let split = if self.splits(Fixup::Cluster) { split } else { split.min(2) };
        let config = Config { raster: 1, split, stream: stream.min(1), ..self.config };
        Self { config, unpromoted_splits: if self.has_long_sum() { u32::MAX } else { 0 }, ..self.clone() }
    }

    /// Whether the K loop runs in sections, after each of which the accumulators are added to a second sum.
    pub fn has_long_sum(&self) -> bool {
        self.unpromoted_splits > if self.config.stream > 0 { 1 } else { self.config.split }
    }

    /// The outputs whose repeated indices are looked for, each with the slot of the caller's matrix.
    pub fn linked_outputs(&self) -> impl Iterator<Item = (usize, Slot)> {
        let linked = |&(_, slot): &_| self.method.repeats != Repeats::None && self.form(slot).reach.is_indexed();
        self.given_outputs().filter(linked)
    }

    /// Each output with the slot of the caller's matrix.
    pub fn given_outputs(&self) -> impl Iterator<Item = (usize, Slot)> {
        let slot =
            |output| if output == 0 && self.scattered.is_some() { Slot::Scattered } else { Slot::Output(output) };
        (0..self.epilogue.outputs.len()).map(move |output| (output, slot(output)))
    }

    pub fn route(&self) -> &Route {
        self.epilogue.route(self.config.reduce).0
    }

    /// Whether a block or cluster merges the parts of rows, which it must then hold whole.
    pub fn holds_rows(&self) -> bool {
        self.route().held.contains(&true)
    }

    pub fn cluster_holds_rows(&self) -> bool {
        self.ordered(self.config.cluster)[1] > 1 && self.holds_rows()
    }

    /// The kernel that takes a step.
    pub fn pass(&self, step: usize) -> Pass {
        match self.route().steps[step].kind {
            StepKind::Product if !self.splits(Fixup::Pass) => Pass::Gemm(step),
            StepKind::Product | StepKind::Sweep => Pass::Sweep(step),
            StepKind::Merge => Pass::Merge(step),
        }
    }

    pub fn passes(&self) -> impl Iterator<Item = Pass> {
        let ([a, b], links) = (self.config.repack.inputs(), self.method.repeats != Repeats::None);
        let before = [
            (a, Pass::Repack(0)),
            (b, Pass::Repack(1)),
            (self.is_grouped(), Pass::Directory),
            (links, Pass::Link(Phase::Clear)),
            (links, Pass::Link(Phase::Insert)),
            (links, Pass::Link(Phase::Order)),
            (self.splits(Fixup::Pass), Pass::Gemm(0)),
        ];
        let before = before.into_iter().filter_map(|(present, pass)| present.then_some(pass));
        let steps = (0..self.route().steps.len()).map(|step| self.pass(step));
        before.chain(steps).chain(self.scattered.map(|_| Pass::ScatterAdd))
    }

    pub fn is_grouped(&self) -> bool {
        matches!(self.method.ragged, Some(Ragged::Groups { .. }))
    }

    /// The product's rows in a cluster's tiles.
    pub fn cluster_rows(&self) -> u32 {
        self.ordered(self.covered())[0] * self.ordered(self.config.cluster)[0]
    }

    /// The teams of a block that work side by side. With a copy engine they take turns instead.
    pub fn abreast(&self) -> u32 {
        if self.config.copy == CopyKind::Tma { 1 } else { self.config.teams }
    }

    /// Whether K is split, and added up in this way.
    pub fn splits(&self, fixup: Fixup) -> bool {
        self.config.split > 1 && self.config.fixup == fixup
    }

    /// What the instruction multiplies, along the kernel's M and N. The two differ at most in sign or exponent.
    pub fn dtypes(&self) -> [DType; 2] {
        self.ordered(self.intakes.map(|intake| intake.dtype))
    }

    pub fn dtype(&self) -> DType {
        self.intakes[0].dtype
    }

    /// The type in which the instruction accumulates.
    pub fn accumulator_type(&self) -> DType {
        method::accumulator(self.inputs.map(|form| form.dtype))
    }

    pub fn terms(&self) -> Terms {
        Terms { dtype: self.dtype(), conjugate: self.ordered(self.method.conjugate) }
    }

    /// Of a factor that reaches the instruction compressed.
    pub fn sparsity(&self) -> Option<Sparsity> {
        self.method.sparse.filter(|sparse| !self.config.repack.inputs()[sparse.input])
    }

    /// Whether the tensor cores' own sum has too few bits, so that it is moved to the accumulators every so often.
    pub fn promotes(&self) -> bool {
        self.dtype().is_fp8() || self.intakes[0].thirds
    }

    /// Whether the operand on that side of the kernel has K across its lines, so that threads transpose it as they read.
    pub fn is_turned(&self, side: usize) -> bool {
        self.intakes[0].turns[side] && self.operands()[side].inner == 0
    }

    /// The real matrices that a finished sum is: the halves of a gate, or the parts of a complex one.
    pub fn planes(&self) -> u32 {
        self.epilogue.graph.halves() * self.dtype().parts()
    }

    pub fn form(&self, slot: Slot) -> Form {
        match slot {
            Slot::A => self.inputs[0],
            Slot::B => self.inputs[1],
            Slot::Input(index) => self.epilogue.inputs[index],
            Slot::Output(index) => self.epilogue.outputs[index],
            Slot::PackedA => self.packed[0],
            Slot::PackedB => self.packed[1],
            Slot::Scattered => self.scattered.expect("the scatter adds"),
            _ => Form::padded(self.sum_type, self.epilogue.inner()),
        }
    }

    /// Where the main loop reads A and B.
    pub fn sources(&self) -> [Slot; 2] {
        [0, 1].map(|input| if self.config.repack.inputs()[input] { PACKED[input] } else { INPUTS[input] })
    }

    /// Puts a pair for A and B, or for the user's M and N, in the kernel's order; or back.
    pub fn ordered<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.config.swap { [second, first] } else { [first, second] }
    }

    /// The forms of the kernel's operands, `[M, K]` and `[N, K]`.
    pub fn operands(&self) -> [Form; 2] {
        let [a, b] = self.sources().map(|slot| self.form(slot).limited(self.config.vector));
        self.ordered([a, b.t()])
    }

    /// The threads of a warp: on Intel's matrix engines, of a sub-group.
    pub fn lanes(&self) -> u32 {
        lanes(self.target, self.config.mma)
    }

    /// Intel's compiler may give one register file to 32 threads, which leaves each a quarter of what NVIDIA's have.
    pub fn has_few_registers(&self) -> bool {
        Xe::of(self.target).is_some()
    }

    /// The threads that share a tile.
    pub fn team_size(&self) -> u32 {
        self.config.warps[0] * self.config.warps[1] * self.lanes()
    }

    /// The warps of all of a block's teams.
    pub fn summing_warps(&self) -> u32 {
        self.config.teams * self.config.warps[0] * self.config.warps[1]
    }

    /// The rows and columns that one warp sums.
    pub fn warp_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.config.tile[axis] / self.config.warps[axis])
    }

    /// The product's rows and columns in a tile, along the kernel's axes. Under a gate they count pairs.
    pub fn covered(&self) -> [u32; 2] {
        [0, 1].map(|side| self.config.tile[side] / Gate::of(self, side).halves())
    }

    /// The extent of one warp's part along the kernel's N: the product's columns, if the plan does not swap.
    pub fn part_columns(&self) -> u32 {
        self.covered()[1] / self.config.warps[1]
    }

    /// The elements of a tile that one thread sums.
    pub fn positions(&self) -> u32 {
        self.config.tile[0] * self.config.tile[1] / self.team_size()
    }

    /// The registers of one of them.
    pub fn position_registers(&self) -> u32 {
        let second_sum = if self.has_long_sum() { self.dtype().parts() * self.sum_type.bytes() } else { 0 };
        (self.terms().accumulators() as u32 * self.accumulator_type().bytes() + second_sum) / 4
    }

    /// The registers of one thread's sum.
    pub fn accumulators(&self) -> u32 {
        self.positions() * self.position_registers()
    }

    /// The blocks that share their loads.
    pub fn cluster_size(&self) -> u32 {
        self.config.cluster[0] * self.config.cluster[1]
    }

    /// The blocks that are launched as one cluster: those, or the splits of a tile.
    pub fn launched_together(&self) -> u32 {
        if self.splits(Fixup::Cluster) { self.config.split } else { self.cluster_size() }
    }
}
