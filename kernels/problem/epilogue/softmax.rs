//! Softmax and its logarithms, along rows. Each part shifts its elements by its own maximum and sums their
//! exponentials; merging two parts rescales both sums to the larger shift. Nothing overflows, no logit is rounded, and
//! each element takes one exponential.

use super::functions::Function::{AtLeastOne, Exp, Finite, Log, Minus, Over, Plus};
use super::graph::{Graph, Id, Op, Varies};
use super::real::{Number, Real};
use super::reduction::{Combine, Merge, Reduction};
use crate::problem::dtype::DType;

/// A shift is always finite, so that −∞ minus it is −∞ and not NaN.
pub fn neutral(dtype: DType) -> [f64; 2] {
    [dtype.range()[0], 0.0]
}

pub fn merge<N: Number>(states: &[Vec<N>]) -> [N; 2] {
    let shift = Real(Combine::Max.all(&states.iter().map(|state| state[0]).collect::<Vec<_>>()));
    let rescaled: Vec<_> = states.iter().map(|state| (Real(state[1]) * (Real(state[0]) - shift).exp()).0).collect();
    [shift.0, Combine::Sum.all(&rescaled)]
}

/// The nodes that softmax, log-softmax and log-sum-exp share.
pub struct Softmax {
    /// This part's shift.
    near: Id,
    total: Id,
    /// The whole row's shift, and its sum of exponentials.
    shift: Id,
    sum: Id,
}

impl Softmax {
    /// A row is the rows of all `logits`, side by side.
    pub fn new(graph: &mut Graph, logits: &[Id]) -> Self {
        let reduction = Reduction::new(graph[logits[0]].varies, Varies::BY_ROW);
        let largest = reduction.partial(graph, Combine::Max, logits);
        let near = graph.apply(Finite, &[largest]);
        let exponentials: Vec<_> = logits.iter().map(|&logit| exponential(graph, logit, near)).collect();
        let sum = reduction.partial(graph, Combine::Sum, &exponentials);
        let total = reduction.total(graph, Merge::Exponentials, &[near, sum]);
        let [shift, sum] = [0, 1].map(|word| graph.elementwise(Op::Word(word), &[total]));
        Self { near, total, shift, sum }
    }

    pub fn probability(&self, graph: &mut Graph, logit: Id) -> Id {
        let (unscaled, share) = (exponential(graph, logit, self.near), exponential(graph, self.near, self.shift));
        let divisor = self.divisor(graph);
        let weight = graph.apply(Over, &[share, divisor]);
        graph.elementwise(Op::Weighted, &[unscaled, weight, self.total])
    }

    pub fn log_probability(&self, graph: &mut Graph, logit: Id) -> Id {
        let (shifted, divisor) = (graph.apply(Minus, &[logit, self.shift]), self.divisor(graph));
        let logarithm = graph.apply(Log, &[divisor]);
        graph.apply(Minus, &[shifted, logarithm])
    }

    pub fn log_sum_exp(&self, graph: &mut Graph) -> Id {
        let logarithm = graph.apply(Log, &[self.sum]);
        graph.apply(Plus, &[self.shift, logarithm])
    }

    /// The row's sum, raised to at least 1. The largest element adds 1, so only two sums change: the 0 of a row of −∞,
    /// whose probabilities become 0, and the +∞ of a row with +∞, whose probabilities become NaN.
    fn divisor(&self, graph: &mut Graph) -> Id {
        graph.apply(AtLeastOne, &[self.sum])
    }
}

fn exponential(graph: &mut Graph, x: Id, shift: Id) -> Id {
    let shifted = graph.apply(Minus, &[x, shift]);
    graph.apply(Exp, &[shifted])
}
