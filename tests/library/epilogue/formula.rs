//! A product and its epilogue as plain data. Each node gets its reference values as it is added, and the whole
//! becomes a case of the harness.

use std::fmt;

use anygemm::{DType, Each, Expr, Layout, Pairs, Result, Rounding};
use testkit::numbers::{cast, step};
use testkit::{Allowed, Answer, Case, Host, Index, Outcome};

use super::reference::functions::function;
use super::reference::span::Span;
use super::reference::table::Table;
use crate::sites::Site;

/// A node's index.
pub type Id = usize;
/// The first node of every formula.
pub const ACC: Id = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Acc,
    Number(f32),
    /// One of the formula's matrices.
    Matrix(usize),
    /// A function of the reference's table.
    Apply(&'static str),
    Cast(DType, Rounding),
    SaturatingCast(DType, Rounding),
    Half(Pairs, usize),
    Swiglu(Pairs),
    Geglu(Pairs),
    Sum(Each),
    Largest(Each),
    LargestAbs(Each),
    Softmax,
    LogSoftmax,
    LogSumExp,
}

#[derive(Clone)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Id>,
    pub values: Table,
}

#[derive(Clone)]
pub struct Formula {
    /// The product, with the epilogue's matrices as its inputs.
    pub case: Case,
    pub nodes: Vec<Node>,
    /// Each result, and its output before the call.
    pub outputs: Vec<(Id, Host)>,
}

impl Formula {
    /// Starts with [`ACC`], which is alpha·A·B + beta·C.
    pub fn new(case: Case) -> Self {
        let mut values = Table::elementwise(&[&Table::product(&case)], |x| x[0].times(Span::at(case.alpha.re)));
        if let Some(c) = case.c.as_ref().or(case.accumulates().then_some(&case.d)) {
            values = Table::elementwise(&[&values, &Table::of(c)], |x| x[0].plus(x[1].times(Span::at(case.beta.re))));
        }
        Self { case, nodes: vec![Node { op: Op::Acc, operands: Vec::new(), values }], outputs: Vec::new() }
    }

    /// Starts with a product of small integers.
    pub fn exact(dtype: DType, a: impl Into<Layout>, b: impl Into<Layout>, alpha: f32) -> Self {
        Self::new(Case::operands(Host::exact(dtype, a, 1), Host::exact(dtype, b, 2)).alpha(f64::from(alpha)))
    }

    pub fn shape(&self, id: Id) -> Index {
        self.nodes[id].values.shape
    }

    pub fn number(&mut self, number: f32) -> Id {
        self.add(Op::Number(number), &[])
    }

    pub fn matrix(&mut self, mut host: Host) -> Id {
        host.route.as_vector = true;
        self.case.inputs.push(host);
        self.add(Op::Matrix(self.case.inputs.len() - 1), &[])
    }

    pub fn apply(&mut self, name: &'static str, operands: &[Id]) -> Id {
        self.add(Op::Apply(name), operands)
    }

    pub fn add(&mut self, op: Op, operands: &[Id]) -> Id {
        let x: Vec<_> = operands.iter().map(|&id| &self.nodes[id].values).collect();
        let apply = |name, operands: &[&Table]| Table::elementwise(operands, function(name).bound);
        let round = |to, way, saturates| Table::elementwise(&x, |x| x[0].map(|x| cast(to, x, way, saturates)));
        let gated = |name, pairs| apply("mul", &[&apply(name, &[&x[0].half(pairs, 0)]), &x[0].half(pairs, 1)]);
        let values = match op {
            Op::Acc => self.nodes[ACC].values.clone(),
            Op::Number(number) => Table::new([1; 4], |_| Span::at(number.into())),
            Op::Matrix(index) => Table::of(&self.case.inputs[index]),
            Op::Apply(name) => apply(name, &x),
            Op::Cast(dtype, rounding) => round(dtype, rounding, false),
            Op::SaturatingCast(dtype, rounding) => round(dtype, rounding, true),
            Op::Half(pairs, half) => x[0].half(pairs, half),
            Op::Swiglu(pairs) => gated("silu", pairs),
            Op::Geglu(pairs) => gated("gelu", pairs),
            Op::Sum(each) => x[0].sum(each),
            Op::Largest(each) => x[0].largest(each),
            Op::LargestAbs(each) => apply("abs", &x).largest(each),
            Op::Softmax => x[0].softmax(),
            Op::LogSoftmax => x[0].log_softmax(),
            Op::LogSumExp => x[0].logsumexp(),
        };
        self.nodes.push(Node { op, operands: operands.into(), values });
        self.nodes.len() - 1
    }

    /// Adds a dense output for each of `ids`.
    pub fn store(mut self, ids: &[Id], dtype: DType) -> Self {
        ids.iter().for_each(|&id| self.outputs.push((id, Host::blank(dtype, self.shape(id)))));
        self
    }

    /// The case that runs the formula. A softmax that `rescales` is rounded to its output's type twice.
    pub fn to_case(&self, rescales: bool) -> Case {
        let answer = |(id, before): &(Id, Host)| {
            let (Node { op, values, .. }, half_step) = (&self.nodes[*id], |x| step(before.dtype, x) / 2.0);
            assert_eq!(before.shape, values.shape, "the output for x{id} has another shape");
            let widened = |span: Span| span.within(half_step(1.0), half_step(0.0));
            let span = |at| if rescales && *op == Op::Softmax { widened(values.at(at)) } else { values.at(at) };
            Answer::new(before.clone(), &|at| match span(at) {
                span if span == Span::ANY => Allowed::Anything,
                span if span.is_nan() => Allowed::Near(f64::NAN.into(), 0.0),
                Span { low, high } => Allowed::Between(low, high),
            })
        };
        let steps: Vec<_> = self.nodes.iter().map(|node| (node.op, node.operands.clone())).collect();
        let results: Vec<_> = self.outputs.iter().map(|&(id, _)| id).collect();
        let case = Case { twice: true, answers: self.outputs.iter().map(answer).collect(), ..self.case.clone() };
        case.epilogue(&self.case.inputs, move |acc, matrices| {
            let all = expressions(&steps, &acc, matrices);
            results.iter().map(|&id| all[id].clone()).collect()
        })
    }

    /// Asserts that the results are right, unless the call is refused.
    pub fn check(&self, site: &Site, plan: &str) -> Result<Outcome> {
        let case = self.to_case(false);
        let outcome = site.call(&case, plan)?;
        let case = if outcome.plan.to_string().contains("reduce=rescale") { self.to_case(true) } else { case };
        match case.fault(&outcome) {
            Some(fault) => panic!("on {site} with [{}]: {fault}\n{self}", outcome.plan),
            None => Ok(outcome),
        }
    }

    /// The plan must exist, and the results be right. Returns their elements.
    pub fn assert_right(&self, site: &Site, plan: &str) -> Vec<Vec<f32>> {
        let outcome = self.check(site, plan).unwrap_or_else(|error| panic!("on {site} with [{plan}]: {error}\n{self}"));
        outcome.outputs.iter().map(Host::elements).collect()
    }
}

/// The library's expression for each node.
fn expressions<'a>(steps: &[(Op, Vec<Id>)], acc: &Expr<'a>, matrices: &[Expr<'a>]) -> Vec<Expr<'a>> {
    let mut all: Vec<Expr<'a>> = Vec::new();
    for (op, operands) in steps {
        let x: Vec<_> = operands.iter().map(|&id| all[id].clone()).collect();
        all.push(match *op {
            Op::Acc => acc.clone(),
            Op::Number(number) => number.into(),
            Op::Matrix(index) => matrices[index].clone(),
            Op::Apply(name) => (function(name).build)(&x),
            Op::Cast(dtype, rounding) => x[0].cast(dtype, rounding),
            Op::SaturatingCast(dtype, rounding) => x[0].saturating_cast(dtype, rounding),
            Op::Half(pairs, half) => x[0].halves(pairs)[half].clone(),
            Op::Swiglu(pairs) => x[0].swiglu(pairs),
            Op::Geglu(pairs) => x[0].geglu(pairs),
            Op::Sum(each) => x[0].sum(each),
            Op::Largest(each) => x[0].largest(each),
            Op::LargestAbs(each) => x[0].largest_abs(each),
            Op::Softmax => x[0].softmax(),
            Op::LogSoftmax => x[0].log_softmax(),
            Op::LogSumExp => x[0].logsumexp(),
        });
    }
    all
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.to_case(false))?;
        for (id, Node { op, operands, .. }) in self.nodes.iter().enumerate() {
            writeln!(f, "  node {id} is {op:?} of {operands:?}")?;
        }
        writeln!(f, "  the results are nodes {:?}", Vec::from_iter(self.outputs.iter().map(|(id, _)| id)))
    }
}
