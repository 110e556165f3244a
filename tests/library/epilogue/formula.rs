//! A product and its epilogue as plain data. Each node gets its reference values as it is added, and can be printed
//! or handed to the library.

use std::fmt;

use anygemm::{DType, Each, Expr, Pairs, Rounding};
use testkit::host::{Host, Index};
use testkit::typed::Typed;

use super::reference::functions::function;
use super::reference::span::{Span, round};
use super::reference::table::Table;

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
    pub a: Typed,
    pub b: Typed,
    pub alpha: f32,
    /// Beta and C.
    pub addend: Option<(f32, Typed)>,
    pub matrices: Vec<Typed>,
    pub nodes: Vec<Node>,
}

impl Formula {
    pub fn new(dtype: DType, a: Host, b: Host) -> Self {
        let (a, b) = (Typed::new(dtype, a), Typed::new(dtype, b));
        let acc = Node { op: Op::Acc, operands: Vec::new(), values: Table::product(&a.host, &b.host) };
        Self { a, b, alpha: 1.0, addend: None, matrices: Vec::new(), nodes: vec![acc] }
    }

    /// Makes [`ACC`] alpha·A·B + beta·C.
    pub fn scaled(mut self, alpha: f32, addend: Option<(f32, Typed)>) -> Self {
        let acc = &mut self.nodes[ACC].values;
        *acc = Table::elementwise(&[acc], |x| x[0].times(Span::at(alpha.into())));
        if let Some((beta, c)) = &addend {
            *acc = Table::elementwise(&[acc, &Table::of(&c.host)], |x| x[0].plus(x[1].times(Span::at((*beta).into()))));
        }
        Self { alpha, addend, ..self }
    }

    pub fn shape(&self, id: Id) -> Index {
        self.nodes[id].values.shape
    }

    pub fn number(&mut self, number: f32) -> Id {
        self.add(Op::Number(number), &[])
    }

    pub fn matrix(&mut self, dtype: DType, host: Host) -> Id {
        self.matrices.push(Typed::new(dtype, host));
        self.add(Op::Matrix(self.matrices.len() - 1), &[])
    }

    pub fn apply(&mut self, name: &'static str, operands: &[Id]) -> Id {
        self.add(Op::Apply(name), operands)
    }

    pub fn add(&mut self, op: Op, operands: &[Id]) -> Id {
        let x: Vec<_> = operands.iter().map(|&id| &self.nodes[id].values).collect();
        let apply = |name, operands: &[&Table]| Table::elementwise(operands, function(name).bound);
        let cast = |to, way, saturates| Table::elementwise(&x, |x| x[0].map(|x| round(x, to, way, saturates)));
        let gated = |name, pairs| apply("mul", &[&apply(name, &[&x[0].half(pairs, 0)]), &x[0].half(pairs, 1)]);
        let values = match op {
            Op::Acc => self.nodes[ACC].values.clone(),
            Op::Number(number) => Table::new([1; 4], |_| Span::at(number.into())),
            Op::Matrix(index) => Table::of(&self.matrices[index].host),
            Op::Apply(name) => apply(name, &x),
            Op::Cast(dtype, rounding) => cast(dtype, rounding, false),
            Op::SaturatingCast(dtype, rounding) => cast(dtype, rounding, true),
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

    /// The library's expression for each node.
    pub fn expressions<'a>(&self, acc: &Expr<'a>, matrices: &[Expr<'a>]) -> Vec<Expr<'a>> {
        let mut all: Vec<Expr<'a>> = Vec::new();
        for node in &self.nodes {
            let x: Vec<_> = node.operands.iter().map(|&id| all[id].clone()).collect();
            all.push(match node.op {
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
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  A is {}\n  B is {}", self.a, self.b)?;
        for (id, Node { op, operands, .. }) in self.nodes.iter().enumerate() {
            let operands = operands.iter().map(|id| format!("x{id}")).collect::<Vec<_>>().join(", ");
            let text = match (*op, &self.addend) {
                (Op::Acc, None) => format!("{}·A·B", self.alpha),
                (Op::Acc, Some((beta, c))) => format!("{}·A·B + {beta}·({c})", self.alpha),
                (Op::Number(number), _) => format!("{number:?}"),
                (Op::Matrix(index), _) => self.matrices[index].to_string(),
                (Op::Apply(name), _) => format!("{name}({operands})"),
                _ => format!("{op:?} of {operands}"),
            };
            writeln!(f, "  x{id} = {text}")?;
        }
        Ok(())
    }
}
