//! Reductions. Each part of the product reduces its own elements to a state (`Op::Partial`), and a *total* merges the
//! states of all parts: in the same kernel where a block or cluster holds them all, and in a later one otherwise.

use super::graph::{Graph, Id, Op, Varies};
use super::real::{Number, Real};
use super::{argmax, softmax};
use crate::problem::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Sum,
    Max,
}

impl Combine {
    /// The result for no element. An integer takes the nearest that it has.
    pub fn neutral(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
        }
    }

    #[inline(always)]
    pub fn apply<N: Number>(self, x: N, y: N) -> N {
        match self {
            Self::Sum => (Real(x) + Real(y)).0,
            Self::Max => Real(x).max(Real(y)).0,
        }
    }

    /// Combines one or more values as a balanced tree, whose error grows slowly and whose steps can overlap.
    pub fn all<N: Number>(self, values: &[N]) -> N {
        match values.split_at(values.len() / 2) {
            ([], rest) => rest[0],
            (first, second) => self.apply(self.all(first), self.all(second)),
        }
    }
}

/// How the states of parts become the state of their union.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Merge {
    /// The state is one word.
    Plain(Combine),
    /// The state is a shift, and a sum of exponentials after that shift.
    Exponentials,
    /// The state is the largest element, and its negated column.
    Argmax,
}

impl Merge {
    /// The state of no element.
    pub fn neutral(self, dtype: DType) -> Vec<f64> {
        match self {
            Self::Plain(combine) => vec![combine.neutral()],
            Self::Exponentials => softmax::neutral(dtype).into(),
            Self::Argmax => argmax::NEUTRAL.into(),
        }
    }

    /// Merges at least one state, in an order that depends on their number alone.
    pub fn apply<N: Number>(self, states: &[Vec<N>]) -> Vec<N> {
        match self {
            _ if states.len() == 1 => states[0].clone(),
            Self::Plain(combine) => vec![combine.all(&states.iter().map(|state| state[0]).collect::<Vec<_>>())],
            Self::Exponentials => softmax::merge(states).into(),
            Self::Argmax => argmax::merge(states).into(),
        }
    }
}

/// Reduces operands that vary alike, as if they were one, so that the result varies at most as `kept`.
#[derive(Clone, Copy)]
pub struct Reduction {
    along: [bool; 2],
    /// How a part's state varies, and how the total does.
    part: Varies,
    total: Varies,
}

impl Reduction {
    pub fn new(operand: Varies, kept: Varies) -> Self {
        let part = Varies { batch: operand.batch, axes: [0, 1].map(|axis| operand.axes[axis] && kept.axes[axis]) };
        let along = [0, 1].map(|axis| operand.axes[axis] && !kept.axes[axis]);
        Self { along, part, total: Varies { batch: operand.batch && kept.batch, ..part } }
    }

    pub fn partial(self, graph: &mut Graph, combine: Combine, operands: &[Id]) -> Id {
        graph.add(Op::Partial { combine, along: self.along }, operands, self.part)
    }

    pub fn total(self, graph: &mut Graph, merge: Merge, state: &[Id]) -> Id {
        graph.add(Op::Total { merge, along: self.along }, state, self.total)
    }

    /// A sum or a maximum.
    pub fn plain(self, graph: &mut Graph, combine: Combine, operands: &[Id]) -> Id {
        let part = self.partial(graph, combine, operands);
        let total = self.total(graph, Merge::Plain(combine), &[part]);
        graph.elementwise(Op::Word(0), &[total])
    }
}
