//! Evaluates one step of an epilogue graph on one block: a strip of rows at a time, and each node over the whole strip.
//! Each strip gives one partial result to a reduction.

use arrayvec::ArrayVec;
use kernels::problem::epilogue::{Function, Graph, Host, Id, Op, Step, Store, Varies, checked_on_host, fit_on_host};
use kernels::problem::{Fault, Result, Slot};

use super::block::Block;
use super::call::Call;
use super::kernel::vectorised;
use super::numbers::{Number, Numbers, fault_bits, with_number};
use super::reduce::{self, State};
use super::triangle;

/// The elements of a strip: few enough that a node's operands are still in cache.
const STRIP: usize = 2048;
/// The most operands of a function.
const ARITY: usize = 4;

/// The arrays that one thread reuses from strip to strip.
#[derive(Default)]
pub struct Values {
    /// For each node, its values at the positions along which it varies.
    nodes: Vec<Numbers>,
    /// Operands that are broadcast to the shape of their function's result.
    repeated: [Numbers; ARITY],
}

pub struct Evaluation<'a> {
    pub call: &'a Call<'a>,
    pub graph: &'a Graph,
    pub block: Block,
    /// The block's accumulators, half after half or part after part, if the step needs them.
    pub sums: &'a [u64],
    /// The reduction results that earlier steps have merged.
    pub totals: &'a [State],
}

impl Evaluation<'_> {
    /// Writes the step's stores, and returns the block's partial results for its reductions.
    pub fn run(&self, step: &Step, values: &mut Values) -> Result<Vec<State>> {
        let Self { call, graph, block, .. } = *self;
        let is_complex = |store: &Store| call.product.outputs[store.output].dtype.is_complex();
        if let Some(store) =
            plain(graph).filter(|store| !is_complex(store) && graph[0].dtype == call.product.sum_type())
        {
            let to = call.matrix(Slot::Output(store.output), store.half);
            with_number!(graph[0].dtype, |N| triangle::store::<N>(
                call,
                to,
                block,
                &bytemuck::cast_slice(self.sums)[..block.len()]
            ));
            return Ok(Vec::new());
        }
        values.nodes.resize_with(graph.nodes.len(), Numbers::default);
        let [_, rows, columns] = block.size;
        let strips = block.cut([STRIP / (rows * columns).max(1), STRIP / columns.max(1), columns]);
        let mut parts = Vec::new();
        let strips = (0..strips.count()).flat_map(|index| call.by_groups(strips.piece(index)));
        for (strip, group) in strips.filter(|(strip, _)| strip.leads(step.domain)) {
            let group = group.unwrap_or(call.product.groups().max(1) - 1);
            // Every load comes before any store, since an output may also be an input.
            for id in (0..graph.nodes.len()).filter(|&id| step.rounds[id].is_some()) {
                with_number!(graph[id].dtype, |N| self.node::<N>(id, strip, group, values))?;
            }
            for store in step.stores.iter().filter(|store| strip.leads(graph[store.value].varies)) {
                let (slot, here) = (Slot::Output(store.output), strip.project(graph[store.value].varies));
                for (part, &id) in (0..).zip(graph.parts(store)) {
                    let to = call.matrix(slot, store.half + part);
                    with_number!(graph[id].dtype, |N| triangle::store(call, to, here, N::of(&values.nodes[id])));
                }
                if graph.parts(store).len() == 1 && is_complex(store) {
                    triangle::store(call, call.matrix(slot, 1), here, &vec![0.0_f32; here.len()]);
                }
            }
            for &total in step.totals.iter().filter(|&&total| strip.leads(reduced(graph, total))) {
                let copy = |&word: &Id| with_number!(graph[word].dtype, |N| N::of(&values.nodes[word]).clone().into());
                let words = graph[total].operands.iter().map(copy).collect();
                parts.push(State { total, block: strip.project(graph[total].varies), words });
            }
        }
        Ok(State::all_merged(graph, step, block, &parts))
    }

    fn node<N: Number>(&self, id: Id, strip: Block, group: usize, values: &mut Values) -> Result<()> {
        let (node, (known, rest)) = (&self.graph[id], values.nodes.split_at_mut(id));
        let (here, result, repeated) = (strip.project(node.varies), N::of_mut(&mut rest[0]), &mut values.repeated);
        let place = |operand: Id| strip.project(self.graph[operand].varies);
        let array = |operand: Id| N::of(&known[operand]);
        result.resize(here.len(), N::default());
        match node.op {
            Op::Apply(function) => function.map(&self.operands(&node.operands, [strip, here], known, repeated), result),
            Op::Weighted => {
                Function::Times.map(&self.operands(&node.operands[..2], [strip, here], known, repeated), result);
            }
            Op::Checked(function) => {
                let operands = self.operands::<N>(&node.operands, [strip, here], known, repeated);
                for (index, result) in result.iter_mut().enumerate() {
                    match checked_on_host(function, [0, operands.len() - 1].map(|x| operands[x][index].whole())) {
                        Ok(exact) => *result = N::from_whole(exact),
                        Err(rough) => self.fault(id, here, index, Fault::Overflow, fault_bits(rough))?,
                    }
                }
            }
            Op::Accumulator { half } => with_number!(self.call.product.sum_type(), |S| {
                let sums = &bytemuck::cast_slice::<_, S>(self.sums)[half as usize * self.block.len()..];
                if S::DTYPE == N::DTYPE {
                    self.block.copy(bytemuck::cast_slice(sums), here, result);
                } else {
                    self.block.copy(sums, here, S::of_mut(&mut repeated[0]));
                    convert(S::of(&repeated[0]), result);
                }
            }),
            Op::Scalar(index) => result.fill(self.call.scalar(index)),
            Op::Index(index) => {
                let positions = here.lines().flat_map(|[matrix, row, left]| {
                    (left..left + here.size[2]).map(move |column| (matrix, [row, column]))
                });
                for (result, (matrix, position)) in result.iter_mut().zip(positions) {
                    *result =
                        N::from_whole(index.at(position.map(|at| at as i64), || self.call.sizes(matrix)[1] as i64));
                }
            }
            Op::Load { slot, half } => self.call.matrix(slot, half).in_group(group).load(here, result),
            Op::Cast(cast) => result.iter_mut().zip(array(node.operands[0])).for_each(|(to, &x)| *to = cast.apply(x)),
            Op::Convert => {
                with_number!(self.graph[node.operands[0]].dtype, |F| convert(F::of(&known[node.operands[0]]), result));
            }
            Op::Fit { output } => with_number!(self.graph[node.operands[0]].dtype, |F| {
                for (index, (result, &number)) in result.iter_mut().zip(F::of(&known[node.operands[0]])).enumerate() {
                    match fit_on_host(number) {
                        Some(fitted) => *result = fitted,
                        None => self.fault(id, here, index, Fault::range(output, F::DTYPE), fault_bits(number))?,
                    }
                }
            }),
            Op::Partial { combine, along } => {
                result.clone_from(array(node.operands[0]));
                node.operands[1..].iter().for_each(|&other| reduce::combine_into(combine, result, array(other)));
                let [rows, columns, _] = self.call.sizes(strip.start[0]);
                reduce::leave_out(combine, along, place(node.operands[0]), [rows, columns], result);
                reduce::partial(combine, along, strip.size[2], here.len(), result);
            }
            Op::Total { .. } | Op::Complex => (),
            Op::Word(word) => {
                let state = self.totals.iter().find(|state| state.total == node.operands[0]);
                let state = state.expect("an earlier step has merged it");
                state.block.copy(N::of(&state.words[word]), here, result);
            }
            Op::Part(_) => unreachable!("the CPU rescales no output"),
            Op::Residue => unreachable!("the CPU emulates no product"),
            Op::Argmax => unreachable!("a typed graph has its nodes"),
        }
        Ok(())
    }

    /// The arrays of `operands` over the positions `here` of a strip. Smaller ones are broadcast into `repeated`.
    fn operands<'v, N: Number>(
        &self,
        operands: &[Id],
        [strip, here]: [Block; 2],
        known: &'v [Numbers],
        repeated: &'v mut [Numbers],
    ) -> ArrayVec<&'v [N], ARITY> {
        let array = |(&operand, repeated): (&Id, &'v mut Numbers)| -> &'v [N] {
            let place = strip.project(self.graph[operand].varies);
            if place == here {
                return N::of(&known[operand]);
            }
            place.copy(N::of(&known[operand]), here, N::of_mut(repeated));
            N::of(repeated)
        };
        operands.iter().zip(repeated).map(array).collect()
    }

    /// Reports a fault, unless the `index`th value of a node over `here` lies outside its problem of a list, or the triangle.
    #[cold]
    fn fault(&self, id: Id, here: Block, index: usize, fault: Fault, bits: u64) -> Result<()> {
        let [matrix, row, left] = here.lines().nth(index / here.size[2]).expect("the value lies in the block");
        let ([rows, columns, _], varies) = (self.call.sizes(matrix), self.graph[id].varies.axes);
        let element = Block { start: [matrix, row, left + index % here.size[2]], size: [1; 3] };
        let is_outside = (varies[0] && row >= rows)
            || (varies[1] && element.start[2] >= columns)
            || (varies == [true; 2] && !triangle::touches(self.call, element));
        if is_outside { Ok(()) } else { Err(self.call.fault(fault, bits)) }
    }
}

fn convert<F: Host, N: Host>(from: &[F], to: &mut [N]) {
    vectorised(
        #[inline(always)]
        || to.iter_mut().zip(from).for_each(|(to, &from)| *to = N::converted(from)),
    );
}

/// The one store of a graph that does nothing but store A·B.
pub fn plain(graph: &Graph) -> Option<&Store> {
    match (&graph.nodes[..], &graph.stores[..]) {
        ([node], [store]) if node.op == (Op::Accumulator { half: 0 }) && !graph.gated => Some(store),
        _ => None,
    }
}

/// The axes along which the input of a reduction varies.
pub fn reduced(graph: &Graph, total: Id) -> Varies {
    let Op::Total { along, .. } = graph[total].op else { unreachable!("only a total reduces") };
    graph[graph[total].operands[0]].varies | Varies { batch: false, axes: along }
}
