//! Records one step of the epilogue's `Partition` on the positions that a thread holds.
//!
//! A node has one value for each position along which it varies, so a bias is loaded once for each column. Each round
//! goes through the positions a chunk at a time, from the loads to the stores, which keeps few values alive.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::checks::Checks;
use super::states::States;
use super::{ozaki, triangle};
use crate::ir::{self, Value, Variable};
use crate::problem::epilogue::{Combine, Graph, Id, Merge, Op, Step, StepKind, Store, Varies};
use crate::problem::{DType, Fault, Slot, Triangle};
use crate::tile::{Argument, Count, Fetched, Fragment, Frame, Member, Offset, Tensor};

/// The threads that hold a part together. The defaults are those of a thread that is alone.
pub trait Holder {
    /// The offsets, in the chunks in which they are to be stored.
    fn chunks(&self, places: &Fragment) -> Vec<Vec<Offset>> {
        vec![places.offsets.clone()]
    }

    /// Combines each value with those of the threads that hold the rest of the part `along` the marked axes.
    fn reduce_part(&self, _along: [bool; 2], values: Vec<Value>, _: Combine) -> Vec<Value> {
        values
    }

    /// True in exactly one of the threads that hold the part `along` the marked axes.
    fn leads(&self, _along: [bool; 2]) -> Value {
        true.into()
    }

    /// Merges the state of each row with those of the row's other parts.
    fn merge_rows(&self, states: Vec<Vec<Value>>, _: Merge) -> Vec<Vec<Value>> {
        states
    }

    fn store(&self, fragment: &Fragment, to: Tensor<'_>) {
        fragment.store(to);
    }
}

pub struct Alone;

impl Holder for Alone {}

/// Where a thread evaluates a step.
pub struct Site<'a> {
    pub frame: &'a Frame<'a>,
    pub holder: &'a dyn Holder,
    pub member: Member,
    /// The part's index along each axis.
    pub part: [Value; 2],
    /// The positions, once for each half or part, with A·B there if the step needs it.
    pub sums: Vec<Fragment>,
    /// The member's matrices that have been looked up already.
    pub found: &'a [Tensor<'a>],
    /// Whether all of the holder's positions are in the call's triangle, and off its diagonal. True without one.
    pub is_inside: Value,
}

impl Site<'_> {
    pub fn evaluate(&self, step: &Step) {
        let graph = &self.frame.spec.partition().graph;
        let ((values, fetched, states), tensors) =
            (Default::default(), self.found.iter().map(|&tensor| (tensor.slot, tensor)).collect());
        let evaluated = graph.nodes.iter().zip(&step.rounds).filter(|(_, round)| round.is_some());
        let checks = Checks::new(evaluated.filter_map(|(node, _)| match node.op {
            Op::Checked(_) => Some((Fault::Overflow, DType::F32)),
            Op::Fit { output } => Some(graph[node.operands[0]].dtype).map(|from| (Fault::range(output, from), from)),
            _ => None,
        }));
        let registers = self.sums[0].registers();
        let mut evaluation =
            Evaluation { site: self, graph, step, values, fetched, states, tensors, registers, checks };
        let chunks = self.holder.chunks(&self.sums[0]);
        (0..=step.last_round()).for_each(|round| evaluation.round(round, &chunks));
        if step.kind != StepKind::Merge {
            step.totals.iter().for_each(|&total| evaluation.leave_part(total));
        }
        evaluation.checks.report(self.frame);
    }

    /// How many of the product's rows or columns there are from the origin on.
    fn room(&self, axis: usize) -> Value {
        let end = self.member.limits[axis].unwrap_or_else(|| self.frame.count(Count::Size(2 + axis)));
        end.saturating_sub(self.sums[0].origin[axis])
    }

    /// Whether something that `varies` has a value at `offset`. Outside the product, a thread computes on anything.
    fn has(&self, varies: Varies, offset: Offset) -> Value {
        let axes = (0..2).filter(|&axis| varies.axes[axis]);
        let has_triangle = varies == Varies::BY_ELEMENT && self.frame.spec.method.triangle.is_some();
        let wanted =
            if has_triangle { triangle::touches(self.frame.spec, self.position(offset), [1, 1]) } else { true.into() };
        axes.fold(wanted, |inside, axis| inside & self.room(axis).gt(offset[axis]))
    }

    /// Stores a chunk of an output that has a value for each element.
    fn store(&self, fragment: &Fragment, to: Tensor<'_>) {
        let spec = self.frame.spec;
        ir::branch(self.is_inside, || self.holder.store(fragment, to), || triangle::store(spec, fragment, to));
        if spec.method.triangle == Some(Triangle::Mirrored) {
            triangle::mirror(spec, fragment, to);
        }
    }

    fn position(&self, offset: Offset) -> [Value; 2] {
        [0, 1].map(|axis| self.sums[0].origin[axis] + offset[axis])
    }
}

struct Evaluation<'a> {
    site: &'a Site<'a>,
    graph: &'a Graph,
    step: &'a Step,
    /// The tensors found so far. They are kept because finding one may read a table.
    tensors: HashMap<Slot, Tensor<'a>>,
    values: HashMap<(Id, Offset), Value>,
    /// Elements that may still be on their way from memory.
    fetched: HashMap<(Slot, u32, Offset), Fetched>,
    /// The states of totals.
    states: HashMap<(Id, Offset), Vec<Value>>,
    /// The accumulator register that holds each offset.
    registers: HashMap<Offset, usize>,
    checks: Checks,
}

/// The distinct offsets at which something that `varies` has values.
fn project(varies: Varies, offsets: &[Offset]) -> Vec<Offset> {
    let mut seen = BTreeSet::new();
    offsets.iter().map(|&offset| varies.project(offset)).filter(|&offset| seen.insert(offset)).collect()
}

impl<'a> Evaluation<'a> {
    fn round(&mut self, round: usize, chunks: &[Vec<Offset>]) {
        let (graph, step) = (self.graph, self.step);
        let mut partials: Vec<_> = step
            .nodes(round)
            .filter_map(|id| {
                if let Op::Partial { combine, .. } = graph[id].op { Some((id, combine, BTreeMap::new())) } else { None }
            })
            .collect();
        for (index, chunk) in chunks.iter().enumerate() {
            for id in step.nodes(round) {
                // Vectors take few registers, so they are loaded a chunk ahead, unless another team hides the wait.
                let shares_sm = self.site.frame.spec.config.teams > 1;
                let ahead = if shares_sm || graph[id].varies == Varies::BY_ELEMENT { 1 } else { 2 };
                chunks[index..].iter().take(ahead).for_each(|chunk| self.fetch(id, chunk));
            }
            for store in step.stores.iter().filter(|store| step.ready[store.value] == round) {
                self.store(store, chunk);
            }
            for (id, combine, lines) in &mut partials {
                self.reduce_part(*id, *combine, chunk, lines);
            }
        }
        for (id, combine, lines) in partials {
            let reduced = self.site.holder.reduce_part(graph[id].along(), lines.values().copied().collect(), combine);
            self.values.extend(lines.into_keys().map(|line| (id, line)).zip(reduced));
        }
    }

    fn value(&mut self, id: Id, offset: Offset) -> Value {
        let node = &self.graph[id];
        let offset = node.varies.project(offset);
        if let Some(&value) = self.values.get(&(id, offset)) {
            return value;
        }
        let value = match node.op {
            Op::Accumulator { half } => {
                self.site.sums[half as usize].values[self.registers[&offset]].wrapped(ir::holder(node.dtype))
            }
            Op::Scalar(index) => self.site.frame.argument(Argument::Scalar(index, node.dtype)),
            Op::Index(index) => {
                let columns = || self.site.member.limits[1].unwrap_or_else(|| self.site.frame.count(Count::Size(3)));
                index.at(self.site.position(offset), columns).wrapped(ir::holder(node.dtype))
            }
            Op::Load { slot, half } => {
                let [half, part] = self.half_and_part(slot, half);
                self.fetched[&(slot, half, offset)].part(part).wrapped(ir::holder(node.dtype))
            }
            Op::Apply(function) => function.apply(&self.operands(id, offset)),
            Op::Cast(cast) => cast.apply(self.value(node.operands[0], offset)),
            Op::Checked(function) => {
                let operands = self.operands(id, offset);
                self.checks.apply(function, &operands, self.site.has(node.varies, offset))
            }
            Op::Convert => self.value(node.operands[0], offset).wrapped(ir::holder(node.dtype)),
            Op::Fit { output } => {
                let number = self.value(node.operands[0], offset);
                self.checks.fit(output, node.dtype, number, self.site.has(node.varies, offset))
            }
            Op::Residue => {
                let operands = self.operands(id, offset);
                ozaki::reduced(operands[0], operands[1], operands[2])
            }
            Op::Word(word) => self.state(node.operands[0], offset)[word],
            Op::Weighted => self.value(node.operands[0], offset) * self.value(node.operands[1], offset),
            Op::Part(word) => {
                let (site, states) = (self.site, States::new(self.site.frame, node.operands[0]));
                let position = site.position(offset);
                let part = states.part(site.member.index, [0.into(), position[1] / site.frame.spec.part_columns()]);
                states.of_part(part, position).load()[word]
            }
            op => unreachable!("{op:?} is known by now, or has no one value"),
        };
        self.values.insert((id, offset), value);
        value
    }

    fn operands(&mut self, id: Id, offset: Offset) -> Vec<Value> {
        self.graph[id].operands.iter().map(|&operand| self.value(operand, offset)).collect()
    }

    fn tensor(&mut self, slot: Slot, half: u32) -> Tensor<'a> {
        self.tensors.entry(slot).or_insert_with(|| self.site.frame.tensor(slot).at(self.site.member)).half(half)
    }

    fn half_and_part(&self, slot: Slot, half: u32) -> [u32; 2] {
        if self.site.frame.spec.form(slot).dtype.is_complex() { [0, half] } else { [half, 0] }
    }

    /// Starts reading what a node has in memory for a chunk.
    fn fetch(&mut self, id: Id, chunk: &[Offset]) {
        let (site, node) = (self.site, &self.graph[id]);
        let mut offsets = project(node.varies, chunk);
        offsets.retain(|&offset| !self.states.contains_key(&(id, offset)));
        match node.op {
            Op::Load { slot, half } => {
                let [half, _] = self.half_and_part(slot, half);
                offsets.retain(|&offset| !self.fetched.contains_key(&(slot, half, offset)));
                let places = Fragment::places(node.varies.project(site.sums[0].origin), offsets);
                let elements = places.fetch(self.tensor(slot, half));
                self.fetched.extend(places.offsets.into_iter().map(|offset| (slot, half, offset)).zip(elements));
            }
            Op::Total { .. } if site.frame.spec.partition().defers(id) => {
                let merged =
                    |offset| States::new(site.frame, id).merged(site.member.index, site.position(offset)).load();
                self.states.extend(offsets.into_iter().map(|offset| ((id, offset), merged(offset))));
            }
            _ => (),
        }
    }

    /// A total's state. One that the block holds is merged for all rows when the first is needed.
    fn state(&mut self, total: Id, offset: Offset) -> &[Value] {
        if let (Op::Total { merge, .. }, false) = (self.graph[total].op, self.states.contains_key(&(total, offset))) {
            let rows = project(self.graph[total].varies, &self.site.sums[0].offsets);
            let parts = rows.iter().map(|&row| self.operands(total, row)).collect();
            self.states.extend(rows.into_iter().map(|row| (total, row)).zip(self.site.holder.merge_rows(parts, merge)));
        }
        &self.states[&(total, offset)]
    }

    /// Stores a chunk of an output. Along an axis on which the output does not vary, only position 0 writes it.
    fn store(&mut self, store: &Store, chunk: &[Offset]) {
        let varies = self.graph[store.value].varies;
        let offsets: Vec<_> = chunk.iter().copied().filter(|&offset| varies.project(offset) == offset).collect();
        let (to, parts) = (self.tensor(Slot::Output(store.output), store.half), self.graph.parts(store));
        let mut values = Vec::new();
        for &offset in &offsets {
            let part = |part| parts.get(part).map_or(0.into(), |&part| self.value(part, offset));
            values.extend((0..to.form.dtype.parts() as usize).map(part));
        }
        let fragment = Fragment { origin: self.site.sums[0].origin, offsets, values };
        match varies {
            Varies::BY_ELEMENT => self.site.store(&fragment, to),
            _ => fragment.store(to),
        }
    }

    /// Adds a chunk to this thread's result for each line.
    fn reduce_part(&mut self, id: Id, combine: Combine, chunk: &[Offset], lines: &mut BTreeMap<Offset, Value>) {
        let (node, mut terms) = (&self.graph[id], BTreeMap::<_, Vec<_>>::new());
        for &operand in &node.operands {
            // Chunks that differ along an axis on which the operand does not vary would repeat its values.
            let varies = self.graph[operand].varies;
            let offsets: Vec<_> = chunk.iter().copied().filter(|&offset| varies.project(offset) == offset).collect();
            let values: Vec<_> = offsets.iter().map(|&offset| self.value(operand, offset)).collect();
            for (&offset, value) in offsets.iter().zip(self.inside(node.along(), &offsets, &values, combine)) {
                // No other node cares what lies outside, so the two can share a register.
                self.values.insert((operand, offset), value);
                terms.entry(node.varies.project(offset)).or_default().push(value);
            }
        }
        for (line, terms) in terms {
            let sum = combine.all(&terms);
            lines.entry(line).and_modify(|before| *before = combine.apply(*before, sum)).or_insert(sum);
        }
    }

    /// The values, with a neutral one wherever the product has ended `along` an axis. Only an edge pays for this.
    fn inside(&self, along: [bool; 2], offsets: &[Offset], values: &[Value], combine: Combine) -> Vec<Value> {
        let (site, variables) = (self.site, values.iter().copied().map(Variable::new).collect::<Vec<_>>());
        for axis in (0..2).filter(|&axis| along[axis]) {
            let Some(furthest) = offsets.iter().map(|offset| offset[axis]).max() else { continue };
            let room = site.room(axis);
            ir::when(!room.gt(furthest), || {
                for (offset, variable) in offsets.iter().zip(&variables) {
                    let value = variable.get();
                    variable.set(room.gt(offset[axis]).select(value, Value::number(value.ty, combine.neutral())));
                }
            });
        }
        variables.into_iter().map(Variable::get).collect()
    }

    /// Writes this part's state for a later kernel to merge.
    fn leave_part(&mut self, total: Id) {
        let (site, node, states) = (self.site, &self.graph[total], States::new(self.site.frame, total));
        let repeats = (0..2).filter(|&axis| !node.along()[axis] && !node.varies.axes[axis]);
        let writes =
            repeats.fold(site.holder.leads(node.along()), |writes, axis| writes & site.sums[0].origin[axis].is(0));
        let part = states.part(site.member.index, site.part);
        for line in project(node.varies, &site.sums[0].offsets) {
            // The rows after a group's end are the next group's.
            let end = site.member.limits[0].filter(|_| node.varies.axes[0] && site.frame.spec.is_grouped());
            let (position, state) = (site.position(line), self.operands(total, line));
            states.of_part(part, position).store(&state, end.map_or(writes, |end| writes & position[0].lt(end)));
        }
    }
}
