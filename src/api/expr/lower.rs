//! Lowers a request's expressions to an epilogue graph, and checks their shapes and the limits on the way.
//!
//! A gate (as in SwiGLU) is pushed down to the leaves: in a gated graph, each expression of N columns is a pair of
//! nodes of N/2. Likewise a complex expression is a pair of real ones. No graph has both kinds of pair.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernels::header::Terms;
use kernels::problem::epilogue::{Combine, Function, Graph, Id, Index, Op, Reduction, Softmax, Store, Varies};
use kernels::problem::{Error, MAX_INPUTS, MAX_OUTPUTS, MAX_REDUCTIONS, MAX_SCALARS, Result, Slot, require};
use kernels::tile::Constant;

use super::{Each, Expr, Kind, MAX_TERMS, Pairs, Term, complex};
use crate::api::layout::Layout;
use crate::api::request::{Addend, Leaf, Request};
use crate::api::scalar::Scalar;

pub(super) fn too_many_terms() -> Error {
    Error::invalid(format!("the epilogue has more than {MAX_TERMS} operations: simplify it"))
}

/// A request's epilogue graph, and the arguments that a call must supply for it.
pub(crate) struct Lowered<'a> {
    pub graph: Graph,
    pub pairs: Option<Pairs>,
    /// The layout of A·B.
    pub product: Layout,
    /// The matrices that the epilogue reads, and whether each is read in pairs of columns or parts.
    pub inputs: Vec<(Leaf<'a>, bool)>,
    pub scalars: Vec<Constant>,
    /// Where alpha and each beta start in `scalars`, and the index of each C in `inputs`.
    pub terms: Terms,
    pub alpha: Vec<Id>,
    /// The dense row-major layout of each output, and whether it is stored in pairs.
    pub outputs: Vec<(Layout, bool)>,
}

/// An expression's nodes: two if it has N columns in a gated graph or is complex, else one.
type Nodes = Vec<Id>;

struct Lowering<'s, 'a> {
    request: &'s Request<'a>,
    lowered: Lowered<'a>,
    known: HashMap<*const Term<'a>, Nodes>,
    acc: Option<Nodes>,
    /// The D and the beta of each `accumulate` that follows the epilogue of a scatter.
    residuals: Vec<[Nodes; 2]>,
    reductions: usize,
}

impl<'a> Request<'a> {
    /// How the request's epilogue pairs columns, if it does.
    pub(crate) fn pairs(&self) -> Result<Option<Pairs>> {
        let (mut pairs, mut seen) = (None, HashSet::new());
        self.results.iter().flatten().try_for_each(|result| survey(result, &mut pairs, &mut seen)).map(|()| pairs)
    }

    pub(crate) fn lower(&self) -> Result<Lowered<'a>> {
        self.contradiction.clone().map_or(Ok(()), |message| Err(Error::invalid(message)))?;
        let (product, pairs) = (self.product_layout()?, self.pairs()?);
        require!(
            pairs.is_none() || product.shape[3] % 2 == 0,
            "the epilogue pairs columns, but the product is {product}: it needs an even number of columns"
        );
        let graph = Graph { gated: pairs.is_some(), ..Graph::default() };
        let lowered = Lowered {
            graph,
            pairs,
            product,
            inputs: Vec::new(),
            scalars: Vec::new(),
            terms: Terms::default(),
            alpha: Vec::new(),
            outputs: Vec::new(),
        };
        let mut lowering =
            Lowering { request: self, lowered, known: HashMap::new(), acc: None, residuals: Vec::new(), reductions: 0 };
        match &self.results {
            None => lowering.acc().map(|acc| lowering.store(&acc))?,
            Some(results) => {
                let count = results.len();
                require!(
                    (1..=MAX_OUTPUTS).contains(&count),
                    "the epilogue returns {count} expressions, but a call has 1 to {MAX_OUTPUTS} outputs"
                );
                results.iter().try_for_each(|result| lowering.result(result))?;
                require!(
                    lowering.acc.is_some() || self.reads_output().is_none() || self.scatter.is_empty(),
                    "accumulate() adds D to the product, but the epilogue does not use the product: leave one out"
                );
            }
        }
        let Lowered { inputs, scalars, outputs, .. } = &lowering.lowered;
        require!(
            inputs.len() <= MAX_INPUTS,
            "the epilogue reads {} matrices, but the most is {MAX_INPUTS}",
            inputs.len()
        );
        require!(
            scalars.len() <= MAX_SCALARS,
            "the epilogue has {} numbers, but the most is {MAX_SCALARS}",
            scalars.len()
        );
        require!(
            self.reads_output().is_none() || outputs[0].0.shape == product.shape && outputs[0].1 == pairs.is_some(),
            "accumulate() adds the first output to the product, which is {product}, but that output is {}: use plus()",
            outputs[0].0
        );
        Ok(lowering.lowered)
    }
}

/// Counts the terms of an expression, and finds its first deferred error and how it pairs columns.
fn survey<'a>(expr: &Expr<'a>, pairs: &mut Option<Pairs>, seen: &mut HashSet<*const Term<'a>>) -> Result<()> {
    if !seen.insert(Arc::as_ptr(&expr.0)) {
        return Ok(());
    }
    match &expr.0.kind {
        _ if seen.len() > MAX_TERMS => return Err(too_many_terms()),
        Kind::Invalid(error) => return Err(error.clone()),
        &Kind::Half(way, _) | &Kind::Join(way) => require!(
            *pairs.get_or_insert(way) == way,
            "the epilogue pairs columns both side by side and interleaved: keep one way"
        ),
        _ => (),
    }
    expr.0.operands.iter().try_for_each(|operand| survey(operand, pairs, seen))
}

/// Extends a shape error with the shapes of the named matrices among the operands of `expr`.
fn naming_operands(error: Error, expr: &Expr<'_>) -> Error {
    let Error::Invalid(message) = error else { return error };
    Error::invalid(expr.0.operands.iter().fold(message.to_string(), |message, operand| {
        match (&operand.0.kind, operand.0.name.get()) {
            (Kind::Matrix(leaf), Some(name)) => format!("{message} ({name} is {})", leaf.operand.layout),
            _ => message,
        }
    }))
}

impl<'a> Lowering<'_, 'a> {
    /// Lowers and stores one of the epilogue's results.
    fn result(&mut self, expr: &Expr<'a>) -> Result<()> {
        let mut nodes = self.expr(expr)?;
        for [d, beta] in std::mem::take(&mut self.residuals) {
            require!(
                self.lowered.outputs.is_empty() && self.layout(&nodes) == self.layout(&d),
                "accumulate() adds D, which is {}, to the epilogue's first result: make that of the product, in its shape",
                self.lowered.product
            );
            nodes = self.elementwise(Op::Apply(Function::MulAdd), &[d, beta, nodes])?;
        }
        self.store(&nodes);
        Ok(())
    }

    fn expr(&mut self, expr: &Expr<'a>) -> Result<Nodes> {
        if let Some(nodes) = self.known.get(&Arc::as_ptr(&expr.0)) {
            return Ok(nodes.clone());
        }
        let operands = expr.0.operands.iter().map(|operand| self.expr(operand)).collect::<Result<Vec<_>>>()?;
        let nodes = match expr.0.kind {
            Kind::Acc => self.acc()?,
            Kind::Number(number) => self.number(number)?,
            Kind::Conjugate if self.is_complex(&operands[0]) => {
                complex::conjugate(&mut self.lowered.graph, &operands[0])
            }
            Kind::Part(part) if self.is_complex(&operands[0]) => vec![operands[0][part]],
            Kind::Conjugate | Kind::Part(0) => operands[0].clone(),
            Kind::Part(_) => return Err(Error::invalid("im() is taken of a real value, which has none: use 0")),
            Kind::Matrix(leaf) => {
                self.matrix(expr.0.name.get().map_or("a matrix of the epilogue", |name| name), leaf)?
            }
            Kind::Elementwise(op) => self.elementwise(op, &operands).map_err(|error| naming_operands(error, expr))?,
            Kind::Half(_, half) => {
                require!(
                    operands[0].len() == 2,
                    "halves are taken of an expression with the product's {} columns, not of one with {}",
                    self.lowered.product.shape[3],
                    self.layout(&operands[0]).shape[3]
                );
                vec![operands[0][half as usize]]
            }
            Kind::Index(0) => self.leaf(false, false, Varies::BY_ROW, |_| Op::Index(Index::Row))?,
            Kind::Index(_) => self.columns()?,
            Kind::Join(_) => {
                require!(
                    operands.iter().all(|half| half.len() == 1),
                    "rope() takes a cosine and a sine for each pair, but they have all {} columns: pass half as many",
                    self.lowered.product.shape[3]
                );
                operands.concat()
            }
            Kind::Invalid(ref error) => return Err(error.clone()),
            ref reduction => self.reduction(reduction, &operands[0])?,
        };
        self.known.insert(Arc::as_ptr(&expr.0), nodes.clone());
        Ok(nodes)
    }

    /// The nodes of alpha·A·B + beta·C.
    fn acc(&mut self) -> Result<Nodes> {
        if let Some(acc) = &self.acc {
            return Ok(acc.clone());
        }
        let Request { ref addends, alpha, .. } = *self.request;
        let is_complex = self.request.operands()[0].dtype.is_complex();
        let mut acc = self.leaf(true, is_complex, Varies::BY_ELEMENT, |half| Op::Accumulator { half })?;
        if let Some(alpha) = alpha {
            self.lowered.terms.alpha = Some(self.lowered.scalars.len());
            let alpha = self.number(alpha)?;
            self.lowered.alpha.clone_from(&alpha);
            acc = self.elementwise(Op::Apply(Function::Times), &[acc, alpha])?;
        }
        for &Addend { beta, c, is_late } in addends.iter() {
            let is_residual = is_late && c.is_none() && !self.request.scatter.is_empty();
            let c = match c {
                Some(c) => {
                    self.lowered.terms.addends.push([self.lowered.scalars.len(), self.lowered.inputs.len()]);
                    self.matrix("C", c)?
                }
                None => {
                    self.leaf(true, is_complex, Varies::BY_ELEMENT, |half| Op::Load { slot: Slot::Output(0), half })?
                }
            };
            let beta = self.number(beta)?;
            match is_residual {
                true => self.residuals.push([c, beta]),
                false => acc = self.elementwise(Op::Apply(Function::MulAdd), &[c, beta, acc])?,
            }
        }
        Ok(self.acc.insert(acc).clone())
    }

    fn is_complex(&self, nodes: &[Id]) -> bool {
        nodes.len() == 2 && !self.lowered.graph.gated
    }

    /// The nodes of a leaf, which is `whole` if it has all of the product's columns.
    fn leaf(&mut self, whole: bool, is_complex: bool, varies: Varies, op: impl Fn(u32) -> Op) -> Result<Nodes> {
        let graph = &mut self.lowered.graph;
        if is_complex && graph.gated {
            return Err(complex::refusal("a gate"));
        }
        let count = if is_complex || (whole && graph.gated) { 2 } else { 1 };
        Ok((0..count).map(|half| graph.add(op(half), &[], varies)).collect())
    }

    /// The nodes of the number of each column.
    fn columns(&mut self) -> Result<Nodes> {
        let pairs = self.lowered.pairs;
        let index = |half| {
            pairs.map_or(Index::Column, |pairs| Index::Paired { half, is_interleaved: pairs == Pairs::Interleaved })
        };
        self.leaf(true, false, Varies::BY_COLUMN, |half| Op::Index(index(half)))
    }

    /// Makes a number a kernel argument, so that one kernel serves all values.
    fn number(&mut self, number: Scalar) -> Result<Nodes> {
        let index = self.lowered.scalars.len();
        self.lowered.scalars.extend(number.parts());
        self.leaf(false, number.im.is_some(), Varies::NEVER, |part| Op::Scalar(index + part as usize))
    }

    fn matrix(&mut self, name: &str, leaf: Leaf<'a>) -> Result<Nodes> {
        let (Lowered { product, pairs, .. }, layout) = (&self.lowered, leaf.operand.layout);
        layout.require_multipliable(name)?;
        let (shape, mut wanted) = (layout.shape, product.shape);
        let whole = shape[3] == wanted[3] && shape[3] != 1;
        if pairs.is_some() && !whole {
            wanted[3] /= 2;
        }
        wanted[1] = self.request.groups().unwrap_or(wanted[1]);
        require!(
            shape.into_iter().zip(wanted).all(|(size, wanted)| size == wanted || size == 1),
            "{name} is {layout} but the product is {product}: each axis must match or be 1{}",
            if pairs.is_some() { ", or have half the columns" } else { "" }
        );
        let varies = Varies { batch: shape != [1; 4], axes: [shape[2] != 1, shape[3] != 1] };
        let slot = Slot::Input(self.lowered.inputs.len());
        self.lowered.inputs.push((leaf, whole && pairs.is_some()));
        self.leaf(whole, leaf.operand.dtype.is_complex(), varies, |half| Op::Load { slot, half })
    }

    fn elementwise(&mut self, op: Op, operands: &[Nodes]) -> Result<Nodes> {
        if operands.iter().any(|nodes| self.is_complex(nodes)) {
            return complex::apply(&mut self.lowered.graph, op, operands);
        }
        let (graph, columns) = (&mut self.lowered.graph, self.lowered.product.shape[3]);
        let halves = operands.iter().map(Vec::len).max().unwrap_or(1);
        // When N is 0, a matrix of the product's width also has half that width.
        require!(
            columns == 0 || operands.iter().all(|nodes| nodes.len() == halves || !graph[nodes[0]].varies.axes[1]),
            "the epilogue combines an expression of {columns} columns with one of {}: take halves of the first",
            columns / 2
        );
        let of_half = |half: usize| operands.iter().map(|nodes| nodes[half % nodes.len()]).collect::<Vec<_>>();
        Ok((0..halves).map(|half| graph.elementwise(op, &of_half(half))).collect())
    }

    fn reduction(&mut self, kind: &Kind<'a>, operand: &[Id]) -> Result<Nodes> {
        self.reductions += 1;
        require!(
            self.reductions <= MAX_REDUCTIONS,
            "the epilogue has more than {MAX_REDUCTIONS} reductions: simplify it"
        );
        let is_complex = self.is_complex(operand);
        if is_complex && !matches!(kind, Kind::Reduce(Combine::Sum, _)) {
            return Err(complex::refusal("a maximum or a softmax"));
        }
        let graph = &mut self.lowered.graph;
        let follows = graph.derive(|_, node, follows: &[bool]| {
            matches!(node.op, Op::Accumulator { .. }) || node.operands.iter().any(|&operand| follows[operand])
        });
        require!(
            follows[operand[0]],
            "the epilogue reduces an expression that does not depend on the product: reduce that beforehand"
        );
        if let Kind::Reduce(combine, each) = *kind {
            let kept = match each {
                Each::Row => Varies::BY_ROW,
                Each::Column => Varies::BY_COLUMN,
                Each::Matrix => Varies::BY_MATRIX,
                Each::Call => Varies::NEVER,
            };
            let reduction = Reduction::new(graph[operand[0]].varies, kept);
            let together = if each == Each::Column || is_complex { 1 } else { operand.len() };
            return Ok(operand.chunks(together).map(|operands| reduction.plain(graph, combine, operands)).collect());
        }
        if let Kind::Argmax = kind {
            let (varies, product) = (graph[operand[0]].varies, self.lowered.product);
            require!(
                varies.axes[1] && product.shape[3] > 0,
                "argmax() needs columns to choose from, but its operand is {} in a product of {product}",
                self.layout(operand)
            );
            let columns = match operand {
                [_] => self.leaf(false, false, Varies::BY_COLUMN, |_| Op::Index(Index::Column))?,
                _ => self.columns()?,
            };
            let by_row = Varies { axes: [varies.axes[0], false], ..varies };
            return Ok(vec![self.lowered.graph.add(Op::Argmax, &[operand, &columns].concat(), by_row)]);
        }
        let softmax = Softmax::new(graph, operand);
        Ok(match kind {
            Kind::Softmax => operand.iter().map(|&logit| softmax.probability(graph, logit)).collect(),
            Kind::LogSoftmax => operand.iter().map(|&logit| softmax.log_probability(graph, logit)).collect(),
            _ => vec![softmax.log_sum_exp(graph)],
        })
    }

    /// The dense row-major layout of an expression.
    fn layout(&self, nodes: &[Id]) -> Layout {
        let Lowered { graph, product, .. } = &self.lowered;
        let mut shape = product.shape;
        shape[3] /= if graph.gated && nodes.len() == 1 { 2 } else { 1 };
        let varies = graph[nodes[0]].varies;
        Layout::dense(&varies.shape(shape)[if varies.batch { 4 - product.shape().len() } else { 2 }..])
    }

    fn store(&mut self, nodes: &[Id]) {
        let (output, layout) = (self.lowered.outputs.len(), self.layout(nodes));
        let nodes = if self.is_complex(nodes) { &[self.lowered.graph.elementwise(Op::Complex, nodes)] } else { nodes };
        self.lowered.outputs.push((layout, nodes.len() == 2));
        self.lowered.graph.stores.extend((0..).zip(nodes).map(|(half, &value)| Store { output, half, value }));
    }
}
