//! The column of each row's largest element. A part's state is its largest element and the negated column of the first
//! such, so that both words are maxima.

use super::functions::Function::{Abs, Leader, Negated};
use super::graph::{Graph, Id, Op, Varies};
use super::real::Number;
use super::reduction::{Combine, Merge, Reduction};

pub const NEUTRAL: [f64; 2] = [f64::NEG_INFINITY; 2];

pub fn merge<N: Number>(states: &[Vec<N>]) -> [N; 2] {
    let largest = Combine::Max.all(&Vec::from_iter(states.iter().map(|state| state[0])));
    [
        largest,
        Combine::Max.all(&Vec::from_iter(states.iter().map(|state| Leader.apply(&[state[0], largest, state[1]])))),
    ]
}

/// Adds the nodes for a row that is the rows of all `values`, which lie in `columns`. All have one signed type.
pub fn argmax(graph: &mut Graph, values: &[Id], columns: &[Id]) -> Id {
    let reduction = Reduction::new(graph[values[0]].varies, Varies::BY_ROW);
    let largest = reduction.partial(graph, Combine::Max, values);
    let mut leader = |(&value, &column): (&Id, &Id)| {
        let negated = graph.apply(Negated, &[column]);
        graph.apply(Leader, &[value, largest, negated])
    };
    let leaders: Vec<_> = values.iter().zip(columns).map(&mut leader).collect();
    let first = reduction.partial(graph, Combine::Max, &leaders);
    let total = reduction.total(graph, Merge::Argmax, &[largest, first]);
    let negated = graph.elementwise(Op::Word(1), &[total]);
    graph.apply(Abs, &[negated])
}
