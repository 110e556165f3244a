//! Finds which nodes of an epilogue are whole numbers, and between which bounds, from the types and the sizes alone.

use kernels::problem::epilogue::{Combine, Function, Graph, Merge, Node, Op};
use kernels::problem::{DType, Interval};

/// The sizes along which an epilogue reduces.
#[derive(Clone, Copy)]
pub struct Extents {
    /// The batch, M and N. Under a gate N counts pairs.
    pub sizes: [usize; 3],
    /// Whether a matrix may be smaller than those say, as in a list.
    pub are_bounds: bool,
}

impl Extents {
    /// The most elements that go into one result of a total.
    pub fn terms(self, graph: &Graph, total: &Node) -> i128 {
        let (gather, [batch, rows, columns]) = (&graph[total.operands[0]], self.sizes);
        let along = [gather.varies.batch && !total.varies.batch, total.along()[0], total.along()[1]];
        let sizes = [batch, rows, columns].into_iter().zip(along).filter(|&(_, is_reduced)| is_reduced);
        sizes.fold(gather.operands.len() as i128, |terms, (size, _)| terms * size as i128)
    }
}

/// The interval of each node that is whole. Where it passes i64 the node is checked, so its users see only that range.
///
/// `leaf` gives those of the product, the numbers and the matrices. The maximum of no element is −∞, or if there is
/// a `store` type, the least value of that.
pub fn intervals(
    graph: &Graph,
    extents: Extents,
    store: Option<DType>,
    leaf: impl Fn(Op) -> Option<Interval>,
) -> Vec<Option<Interval>> {
    graph.derive(|_, node, known: &[Option<Interval>]| {
        let operand = |index: usize| known[node.operands[index]].map(|interval| interval.clamped(DType::I64));
        match node.op {
            Op::Accumulator { .. } | Op::Scalar(_) | Op::Load { .. } | Op::Index(_) => leaf(node.op),
            Op::Argmax => operand(node.operands.len() - 1),
            Op::Apply(function) => of_function(function, operand),
            Op::Cast(cast) if cast.dtype.is_integer() => {
                Some(operand(0).map_or(Interval::of(cast.dtype), |interval| interval.clamped(cast.dtype)))
            }
            Op::Complex | Op::Partial { .. } => {
                (1..node.operands.len()).try_fold(operand(0)?, |all, index| Some(all.union(operand(index)?)))
            }
            Op::Total { merge: Merge::Plain(combine), .. } => {
                let (each, terms) = (operand(0)?, extents.terms(graph, node));
                match combine {
                    Combine::Sum => Some(each * Interval { least: 0, most: terms }),
                    Combine::Max if terms == 0 => Some(Interval::point(Interval::of(store?).least)),
                    Combine::Max if extents.are_bounds => {
                        Some(each.union(Interval::point(Interval::of(holder(each, store?)).least)))
                    }
                    Combine::Max => Some(each),
                }
            }
            Op::Word(_) => known[node.operands[0]],
            _ => None,
        }
    })
}

fn of_function(function: Function, x: impl Fn(usize) -> Option<Interval>) -> Option<Interval> {
    Some(match function {
        Function::Plus => x(0)? + x(1)?,
        Function::Minus => x(0)? - x(1)?,
        Function::Times => x(0)? * x(1)?,
        Function::MulAdd => x(0)? * x(1)? + x(2)?,
        Function::Negated => -x(0)?,
        Function::Abs => x(0)?.abs(),
        Function::Min => x(0)?.min(x(1)?),
        Function::Max => x(0)?.max(x(1)?),
        Function::Clamp => x(0)?.max(x(1)?).min(x(2)?),
        Function::Relu => x(0)?.max(Interval::point(0)),
        Function::Below | Function::Equal | Function::Not => Interval { least: 0, most: 1 },
        Function::Select => x(1)?.union(x(2)?),
        Function::Spread => x(1)?,
        _ => return None,
    })
}

/// The `preferred` integer type if it holds all of `interval`, else the narrowest that does, else i64.
pub fn holder(interval: Interval, preferred: DType) -> DType {
    [preferred, DType::I32, DType::U32].into_iter().find(|&dtype| interval.fits(dtype)).unwrap_or(DType::I64)
}
