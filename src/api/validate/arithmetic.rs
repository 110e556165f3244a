//! Gives each node of an epilogue the type that it is computed in.
//!
//! Whole numbers are computed exactly: in 32 bits where their intervals prove that enough, else in 64, and with a check
//! where that cannot be proved either. Each output has one float type for everything else.

use std::collections::HashMap;

use kernels::problem::epilogue::Function::*;
use kernels::problem::epilogue::{Combine, Function, Graph, Id, Merge, Node, Op, Store, argmax};
use kernels::problem::{DType, Error, Interval, MAX_EXTENT, Result, Slot, method};

use super::Machine;
use super::types::NumberKind;
use super::wholes::{Extents, holder, intervals};
use crate::api::expr::lower::Lowered;
use crate::api::request::Request;

/// The most terms of a sum that is split into the sums of their upper and lower words, neither of which can overflow.
const MAX_CHECKED_TERMS: i128 = 1 << 31;
/// More columns than a header's tile has, which is all that it can reduce.
const MAX_HEADER_COLUMNS: usize = 1 << 12;
/// f32 holds every index up to this.
const EXACT_INDICES: usize = 1 << f32::MANTISSA_DIGITS;

/// The types and sizes that bound an epilogue's values.
pub struct Arithmetic<'l> {
    lowered: &'l Lowered<'l>,
    machine: Machine,
    operands: [DType; 2],
    depth: usize,
    extents: Extents,
}

impl<'l> Arithmetic<'l> {
    pub fn new(request: &Request<'_>, lowered: &'l Lowered<'l>, machine: Machine) -> Result<Self> {
        let (operands, [outer, inner, rows, columns]) = (request.operands().map(|x| x.dtype), lowered.product.shape);
        let (mut depth, mut columns) = (request.shapes()?[0].shape[3], columns / lowered.graph.halves() as usize);
        if machine.is_header && operands[0].is_integer() {
            depth = Some(method::exact_depth(operands)).filter(|&most| depth <= most).unwrap_or(MAX_EXTENT);
            columns = MAX_HEADER_COLUMNS;
        }
        let are_bounds = request.is_listed();
        Ok(Self {
            lowered,
            machine,
            operands,
            depth,
            extents: Extents { sizes: [outer * inner, rows, columns], are_bounds },
        })
    }

    /// The graph for outputs of these `types`. If a scatter `adds`, the first is left unrounded for that to finish.
    pub fn typed(&self, types: &[DType], adds: bool) -> Result<Graph> {
        let (stated, from_data) = (&self.lowered.graph, &self.follows_integer_data(types[0]));
        let mut graph = Graph { gated: stated.gated, ..Graph::default() };
        for (output, dtype) in types.iter().map(|dtype| dtype.part()).enumerate() {
            let wholes = intervals(stated, self.extents, dtype.is_integer().then(|| strict(dtype)), |op| match op {
                Op::Scalar(index) => self.any_number_like(index, dtype),
                op => self.data_interval(op, types[0]),
            });
            let needs_double = dtype == DType::F64
                || self.reads_double(output, types[0])
                || (dtype.is_strict() && self.machine.has_f64 && self.rounds_whole_numbers(output, &wholes, from_data));
            let float = if needs_double { DType::F64 } else { DType::F32 };
            let mut typing = Typing {
                arithmetic: self,
                graph: &mut graph,
                wholes,
                from_data,
                float,
                integer: strict(dtype),
                adds,
                known: HashMap::new(),
            };
            for store in stated.stores.iter().filter(|store| store.output == output) {
                let value = typing.stored(store, dtype)?;
                typing.graph.stores.push(Store { value, ..*store });
            }
        }
        Ok(graph)
    }

    /// The type of the parts of an output that holds its value, for these very numbers and any data.
    pub fn sufficient_type(&self, output: usize) -> DType {
        let (stated, product) = (&self.lowered.graph, method::accumulator(self.operands));
        let wholes = intervals(stated, self.extents, None, |op| match op {
            Op::Scalar(index) => self.lowered.scalars[index].whole.map(|whole| Interval::point(whole.into())),
            op => self.data_interval(op, product),
        });
        let stored = stated.stores.iter().filter(|store| store.output == output).map(|store| wholes[store.value]);
        let casts_to = |is_such: fn(DType) -> bool| self.casts(output).any(is_such);
        let is_argmax =
            stated.stores.iter().any(|store| store.output == output && stated[store.value].op == Op::Argmax);
        let is_integer = product.is_integer() || casts_to(DType::is_strict) || is_argmax;
        let preferred = if stated.is_complex(output) || !product.is_integer() { DType::I32 } else { product };
        match stored.reduce(|all, half| Some(all?.union(half?))).flatten().filter(|_| is_integer) {
            // No complex type has u32 parts.
            Some(interval) if stated.is_complex(output) && !interval.fits(DType::I32) => DType::I64,
            Some(interval) => holder(interval, preferred),
            None if casts_to(|dtype| dtype == DType::F64) => DType::F64,
            None if self.reads_double(output, product) => DType::F64,
            None if self.rounds_whole_numbers(output, &wholes, &self.follows_integer_data(product)) => DType::F64,
            None => DType::F32,
        }
    }

    /// The types that an output's value is cast to on its way.
    fn casts(&self, output: usize) -> impl Iterator<Item = DType> {
        let cast = |id: Id| if let Op::Cast(cast) = self.lowered.graph[id].op { Some(cast.dtype.part()) } else { None };
        self.nodes_of(output).filter_map(cast)
    }

    /// Whether an output comes from a cast to a wider type than `dtype`, or from a finite number beyond its range.
    pub fn exceeds(&self, output: usize, dtype: DType) -> bool {
        let is_beyond = |id: Id| match self.lowered.graph[id].op {
            Op::Scalar(index) => {
                (dtype.range()[1].next_up()..f64::INFINITY).contains(&self.lowered.scalars[index].nearest.abs())
            }
            _ => false,
        };
        self.nodes_of(output).any(is_beyond)
            || self.casts(output).any(|cast| cast != dtype && cast.size() >= dtype.size())
    }

    /// The type of the product or of a matrix. `d` is that of the first output.
    fn data_type(&self, op: Op, d: DType) -> Option<DType> {
        match op {
            Op::Accumulator { .. } => Some(method::sum(self.operands, self.depth)),
            Op::Load { slot: Slot::Input(index), .. } => Some(self.lowered.inputs[index].0.operand.dtype.part()),
            Op::Load { .. } => Some(d.part()),
            _ => None,
        }
    }

    fn data_interval(&self, op: Op, d: DType) -> Option<Interval> {
        if let Op::Index(_) = op {
            // Most sizes share one bound, and so one graph.
            let [_, _, rows, columns] = self.lowered.product.shape;
            let is_small = rows.max(columns) <= EXACT_INDICES && !self.machine.is_header;
            return Some(Interval { least: 0, most: if is_small { EXACT_INDICES } else { MAX_EXTENT } as i128 });
        }
        let dtype = self.data_type(op, d).filter(|dtype| dtype.is_integer())?;
        Some(if matches!(op, Op::Accumulator { .. }) {
            method::sum_interval(self.operands, self.depth)
        } else {
            Interval::of(dtype)
        })
    }

    /// The interval of all numbers that a kernel for an output of `dtype` may be given in place of this one.
    fn any_number_like(&self, index: usize, dtype: DType) -> Option<Interval> {
        let is_parameter = || self.lowered.terms.numbers().any(|(_, parameter)| parameter == index);
        match NumberKind::of(self.lowered.scalars[index]) {
            _ if self.machine.is_header && !dtype.is_strict() && is_parameter() => None,
            NumberKind::I32 => Some(Interval::of(DType::I32)),
            NumberKind::I64 => Some(Interval::of(DType::I64)),
            NumberKind::F32 | NumberKind::F64 => None,
        }
    }

    fn follows_integer_data(&self, d: DType) -> Vec<bool> {
        self.lowered.graph.derive(|_, node, follows: &[bool]| {
            self.data_interval(node.op, d).is_some() || node.operands.iter().any(|&operand| follows[operand])
        })
    }

    /// The nodes that an output needs.
    fn nodes_of(&self, output: usize) -> impl Iterator<Item = Id> {
        let graph = &self.lowered.graph;
        let needed =
            graph.stores.iter().filter(move |store| store.output == output).map(|store| graph.needed_by(store.value));
        needed.flat_map(|needed| (0..needed.len()).filter(move |&id| needed[id]))
    }

    /// Whether an output comes from an f64 product or matrix, or from a number outside f32's range.
    fn reads_double(&self, output: usize, d: DType) -> bool {
        self.operands[0].part() == DType::F64
            || self.nodes_of(output).any(|id| match self.lowered.graph[id].op {
                Op::Scalar(index) => NumberKind::of(self.lowered.scalars[index]) == NumberKind::F64,
                op => self.data_type(op, d) == Some(DType::F64),
            })
    }

    /// Whether on the way to an output, integer data that f32 may not hold meets a fraction.
    fn rounds_whole_numbers(&self, output: usize, wholes: &[Option<Interval>], from_data: &[bool]) -> bool {
        let graph = &self.lowered.graph;
        let is_large = |&id: &Id| from_data[id] && wholes[id].is_some_and(|interval| !holds(DType::F32, interval));
        self.nodes_of(output).any(|id| {
            let compares = matches!(graph[id].op, Op::Apply(Below | Equal));
            let is_float =
                wholes[id].is_none() || (compares && graph[id].operands.iter().any(|&x| wholes[x].is_none()));
            is_float && graph[id].operands.iter().any(is_large)
        })
    }
}

/// The integer type in which whole numbers are best computed for an output of `dtype`.
fn strict(dtype: DType) -> DType {
    if dtype.is_strict() { dtype } else { DType::I32 }
}

/// Whether a float type has every number of `interval`.
fn holds(float: DType, interval: Interval) -> bool {
    interval.magnitude() <= 1 << if float == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS }
}

/// Adds the nodes of one output to the typed graph. Its methods take a stated node and give a typed one.
struct Typing<'t> {
    arithmetic: &'t Arithmetic<'t>,
    graph: &'t mut Graph,
    wholes: Vec<Option<Interval>>,
    /// Whether a node follows from an integer product or matrix.
    from_data: &'t [bool],
    float: DType,
    integer: DType,
    adds: bool,
    /// By the stated node, and whether it is wanted as a float.
    known: HashMap<(Id, bool), Id>,
}

impl<'t> Typing<'t> {
    fn stated(&self, id: Id) -> &'t Node {
        &self.arithmetic.lowered.graph[id]
    }

    /// What is stored to an output whose parts are `dtype`.
    fn stored(&mut self, store: &Store, dtype: DType) -> Result<Id> {
        let (stated, is_added) = (&self.arithmetic.lowered.graph, self.adds && store.output == 0);
        let interval = self.wholes[store.value].filter(|_| dtype.is_integer());
        let computed_in = match interval {
            Some(_) if is_added => DType::I64,
            Some(interval) => holder(interval, self.integer),
            None => self.float,
        };
        let mut parts = Vec::new();
        for &part in stated.parts(store) {
            let value = self.value(part, computed_in)?;
            let is_checked = dtype.is_strict() && computed_in != dtype && !is_added;
            parts.push(if is_checked { self.retyped(Op::Fit { output: store.output }, value, dtype) } else { value });
        }
        Ok(if let [real] = parts[..] { real } else { self.graph.elementwise(Op::Complex, &parts) })
    }

    fn retyped(&mut self, op: Op, operand: Id, dtype: DType) -> Id {
        self.graph.insert(Node { op, operands: vec![operand], varies: self.graph[operand].varies, dtype })
    }

    fn converted(&mut self, operand: Id, dtype: DType) -> Id {
        if self.graph[operand].dtype == dtype { operand } else { self.retyped(Op::Convert, operand, dtype) }
    }

    /// A node as `dtype`, which is the float type or holds all of the node's interval.
    fn value(&mut self, id: Id, dtype: DType) -> Result<Id> {
        if self.stated(id).operands.is_empty() {
            return self.leaf(id, dtype);
        }
        let as_float = self.wholes[id].is_none() || (!dtype.is_integer() && !self.needs_integers(id));
        let typed = match self.known.get(&(id, as_float)) {
            Some(&typed) => typed,
            None if as_float => self.with_operands(id, self.float)?,
            None => self.whole(id)?,
        };
        self.known.insert((id, as_float), typed);
        Ok(self.converted(typed, dtype))
    }

    fn leaf(&mut self, id: Id, dtype: DType) -> Result<Id> {
        let (node, alpha) = (self.stated(id), &self.arithmetic.lowered.alpha);
        let op = match node.op {
            Op::Load { slot: Slot::Output(0), half } if self.adds => Op::Load { slot: Slot::Scattered, half },
            op => op,
        };
        let leaf = self.graph.insert(Node { op, dtype, ..node.clone() });
        if alpha.is_empty() || !matches!(op, Op::Accumulator { .. }) || self.wholes[id].is_some() {
            return Ok(leaf);
        }
        // With an alpha of 0 the product must not count, even if it is NaN.
        let mut size = self.leaf(alpha[0], dtype)?;
        if let [_, imaginary] = alpha[..] {
            let imaginary = self.leaf(imaginary, dtype)?;
            size = self.graph.apply(Select, &[size, size, imaginary]);
        }
        Ok(self.graph.apply(Select, &[size, leaf, size]))
    }

    /// The same operation on operands of `dtype`.
    fn with_operands(&mut self, id: Id, dtype: DType) -> Result<Id> {
        let node = self.stated(id);
        let operands = node.operands.iter().map(|&operand| self.value(operand, dtype)).collect::<Result<_>>()?;
        Ok(self.graph.insert(Node { operands, dtype, ..*node }))
    }

    /// Whether a whole node that is wanted as a float would lose more in floats than one rounding. A product or a reduction
    /// that may pass 64 bits stays in floats, which have the range, unless a later node could cancel its leading digits.
    fn needs_integers(&self, id: Id) -> bool {
        let (node, stated) = (self.stated(id), &self.arithmetic.lowered.graph);
        let may_pass = |id: Id| {
            let grows = matches!(stated[id].op, Op::Apply(Times | MulAdd) | Op::Total { .. });
            grows && self.wholes[id].is_some_and(|interval| !interval.fits(DType::I64))
        };
        let fits = || stated.needed_by(id).into_iter().enumerate().all(|(id, is_needed)| !is_needed || !may_pass(id));
        let loses = match node.op {
            Op::Argmax => return true,
            Op::Apply(Plus | Minus | MulAdd | Below | Equal) => true,
            Op::Apply(Times) => node.operands.iter().all(|&operand| self.from_data[operand]) && fits(),
            Op::Word(_) => {
                matches!(stated[node.operands[0]].op, Op::Total { merge: Merge::Plain(Combine::Sum), .. }) && fits()
            }
            _ => false,
        };
        loses && self.from_data[id] && self.with_its_operands(id).is_some_and(|interval| !holds(self.float, interval))
    }

    /// The interval of a node and its operands, if all are whole.
    fn with_its_operands(&self, id: Id) -> Option<Interval> {
        self.stated(id)
            .operands
            .iter()
            .try_fold(self.wholes[id]?, |all, &operand| Some(all.union(self.wholes[operand]?)))
    }

    /// A whole node in the integer type that suits it.
    fn whole(&mut self, id: Id) -> Result<Id> {
        let (node, interval) = (self.stated(id), self.wholes[id].expect("the node is whole"));
        let all = node.operands.iter().filter_map(|&operand| self.wholes[operand]).fold(interval, Interval::union);
        let (dtype, is_proved) = (holder(all, self.integer), interval.fits(DType::I64));
        match node.op {
            Op::Word(_) => self.reduction(id),
            Op::Argmax => {
                // The columns are negated, and share the values' type.
                let dtype = match self.with_its_operands(id) {
                    Some(all) => {
                        if all.fits(DType::I32) {
                            DType::I32
                        } else {
                            DType::I64
                        }
                    }
                    None if holds(self.float, interval) => self.float,
                    None => DType::F64,
                };
                let operands =
                    node.operands.iter().map(|&operand| self.value(operand, dtype)).collect::<Result<Vec<_>>>()?;
                let (values, columns) = operands.split_at(operands.len() / 2);
                let column = argmax(self.graph, values, columns);
                Ok(self.converted(column, holder(interval, self.integer)))
            }
            Op::Apply(Select) if self.wholes[node.operands[0]].is_none() => {
                let condition = self.value(node.operands[0], self.float)?;
                let fails = self.graph.apply(Not, &[condition]);
                let fails = self.converted(fails, dtype);
                let [then, otherwise] = [self.value(node.operands[1], dtype)?, self.value(node.operands[2], dtype)?];
                Ok(self.graph.apply(Select, &[fails, otherwise, then]))
            }
            // A comparison or a cast makes a whole number of any float.
            Op::Apply(Below | Equal | Not) | Op::Cast(_) if self.with_its_operands(id).is_none() => {
                let float = self.with_operands(id, self.float)?;
                Ok(self.converted(float, holder(interval, self.integer)))
            }
            Op::Apply(function) if !is_proved => {
                let operands = node.operands.iter().map(|&operand| self.value(operand, DType::I64));
                Ok(match (function, &operands.collect::<Result<Vec<_>>>()?[..]) {
                    (MulAdd, &[x, factor, addend]) => {
                        let product = self.checked(Times, &[x, factor]);
                        self.checked(Plus, &[product, addend])
                    }
                    (_, operands) => self.checked(function, operands),
                })
            }
            _ => self.with_operands(id, dtype),
        }
    }

    fn checked(&mut self, function: Function, operands: &[Id]) -> Id {
        self.graph.elementwise(Op::Checked(function), operands)
    }

    /// The sum or the maximum whose result is the node `word`.
    fn reduction(&mut self, word: Id) -> Result<Id> {
        let total = self.stated(self.stated(word).operands[0]);
        let (gather, interval) = (self.stated(total.operands[0]), self.wholes[word].expect("the node is whole"));
        let dtype = holder(interval, self.integer);
        let terms = gather.operands.iter().map(|&term| self.value(term, dtype)).collect::<Result<Vec<_>>>()?;
        let reduce = |graph: &mut Graph, operands| {
            let parts = graph.insert(Node { operands, dtype, ..*gather });
            let total = graph.insert(Node { operands: vec![parts], dtype, ..*total });
            graph.elementwise(Op::Word(0), &[total])
        };
        if interval.fits(DType::I64) {
            return Ok(reduce(self.graph, terms));
        }
        let count = self.arithmetic.extents.terms(&self.arithmetic.lowered.graph, total);
        if count > MAX_CHECKED_TERMS {
            return Err(Error::unsupported(format!(
                "an exact sum that may pass 64 bits has at most {MAX_CHECKED_TERMS} terms, but this one has {count}: \
                 sum it in blocks, or into an f64"
            )));
        }
        // Unlike a check of each addition, this cannot fail in one order and pass in another.
        let [upper, lower] = [UpperWord, LowerWord].map(|function| {
            let words = terms.iter().map(|&term| self.graph.apply(function, &[term])).collect();
            reduce(self.graph, words)
        });
        let [carry, lower] = [UpperWord, LowerWord].map(|function| self.graph.apply(function, &[lower]));
        let upper = self.graph.apply(Plus, &[upper, carry]);
        let upper = self.checked(Raised, &[upper]);
        Ok(self.graph.apply(Plus, &[upper, lower]))
    }
}
