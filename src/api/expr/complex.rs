//! Complex arithmetic as real nodes. A value is its real part, and its imaginary part if it has one.

use kernels::problem::epilogue::Function::*;
use kernels::problem::epilogue::{Function, Graph, Id, Op};
use kernels::problem::{Error, Result};

pub fn refusal(operation: &str) -> Error {
    Error::unsupported(format!(
        "{operation} is not defined on complex values, which have + − × ÷, conj, casts and sums: take re() or im() first"
    ))
}

/// Applies a function of which at least one operand is complex.
pub fn apply(graph: &mut Graph, op: Op, operands: &[Vec<Id>]) -> Result<Vec<Id>> {
    let parts = match (op, operands) {
        (Op::Cast(_) | Op::Apply(Negated), [x]) => x.iter().map(|&part| graph.elementwise(op, &[part])).collect(),
        (Op::Apply(function @ (Plus | Minus)), [x, y]) => add(graph, function, x, y),
        (Op::Apply(Times), [x, y]) => multiply(graph, x, y),
        (Op::Apply(MulAdd), [x, y, z]) => {
            let product = multiply(graph, x, y);
            add(graph, Plus, &product, z)
        }
        (Op::Apply(Over), [x, y]) => divide(graph, x, y),
        (Op::Apply(Below | Equal | Select), _) => return Err(refusal("a comparison or a choice")),
        (Op::Apply(function), _) => return Err(refusal(function.name())),
        _ => unreachable!("{op:?} is not element-wise"),
    };
    Ok(parts)
}

pub fn conjugate(graph: &mut Graph, x: &[Id]) -> Vec<Id> {
    vec![x[0], graph.apply(Negated, &[x[1]])]
}

fn add(graph: &mut Graph, function: Function, x: &[Id], y: &[Id]) -> Vec<Id> {
    let re = graph.apply(function, &[x[0], y[0]]);
    let im = match (x.get(1), y.get(1)) {
        (Some(&x), Some(&y)) => return vec![re, graph.apply(function, &[x, y])],
        (None, Some(&y)) if function == Minus => graph.apply(Negated, &[y]),
        (Some(&alone), None) | (None, Some(&alone)) => alone,
        (None, None) => return vec![re],
    };
    // Both parts must have a value wherever either has, or a reduction would count them differently.
    vec![re, graph.apply(Spread, &[re, im])]
}

fn multiply(graph: &mut Graph, x: &[Id], y: &[Id]) -> Vec<Id> {
    match (x, y) {
        (&[real], other) | (other, &[real]) => other.iter().map(|&part| graph.apply(Times, &[part, real])).collect(),
        _ => {
            let negated = graph.apply(Negated, &[y[1]]);
            let rest = [negated, y[0]].map(|factor| graph.apply(Times, &[x[1], factor]));
            (0..2).map(|part| graph.apply(MulAdd, &[x[0], y[part], rest[part]])).collect()
        }
    }
}

/// x·ȳ / |y|², with y first scaled by its larger part so that no square overflows.
fn divide(graph: &mut Graph, x: &[Id], y: &[Id]) -> Vec<Id> {
    if let [real] = *y {
        return x.iter().map(|&part| graph.apply(Over, &[part, real])).collect();
    }
    let sizes = [0, 1].map(|part| graph.apply(Abs, &[y[part]]));
    let larger = graph.apply(Max, &sizes);
    let scaled = divide(graph, y, &[larger]);
    let conjugated = conjugate(graph, &scaled);
    let [numerator, denominator] = [x, y].map(|value| multiply(graph, value, &conjugated));
    divide(graph, &numerator, &denominator[..1])
}
