//! The graph by which version 1 of the tuning file names an epilogue. It labels each output's nodes with one type, by
//! rules that are part of that format, and that say nothing of how the output is computed.

use kernels::problem::epilogue::Function::*;
use kernels::problem::epilogue::{Combine, Graph, Node, Op, Stated, Store};
use kernels::problem::{DType, Product, Slot, method};

pub fn keyed_graph(product: &Product) -> Graph {
    let (graph, sum) = (&product.stated.graph, method::accumulator([product.a.dtype, product.b.dtype]));
    if sum == DType::F32 && product.outputs.iter().all(|output| output.dtype.part() != DType::F64) {
        return graph.clone();
    }
    let (is_whole, compares_signs) = (wholes(product, sum), signed_comparisons(product, sum));
    let mut keyed = Graph { gated: graph.gated, ..Graph::default() };
    for store in &graph.stores {
        let dtype = match product.outputs[store.output].dtype.part() {
            part if part == DType::F64 || sum == DType::F64 => DType::F64,
            DType::U32 if is_whole[store.value] && compares_signs[store.value] => DType::I32,
            part @ (DType::I32 | DType::U32) if is_whole[store.value] => part,
            _ => DType::F32,
        };
        let needed = graph.needed_by(store.value);
        let ids = graph.derive(|id, node, ids| {
            let operands = node.operands.iter().map(|&operand| ids[operand]).collect();
            if needed[id] { keyed.insert(Node { operands, dtype, ..*node }) } else { 0 }
        });
        keyed.stores.push(Store { value: ids[store.value], ..*store });
    }
    keyed
}

/// For each node, whether everything that it depends on is a whole number.
fn wholes(product: &Product, sum: DType) -> Vec<bool> {
    let Stated { graph, small_integers, .. } = &*product.stated;
    graph.derive(|_, node, is_whole: &[bool]| {
        let own = match node.op {
            Op::Accumulator { .. } => sum.is_integer(),
            Op::Scalar(index) => small_integers >> index & 1 == 1,
            Op::Load { slot: Slot::Input(index), .. } => product.inputs[index].dtype.is_integer(),
            Op::Load { .. } => product.outputs[0].dtype.is_integer(),
            Op::Apply(Plus | Minus | Times | Negated | MulAdd | Abs | Min | Max | Clamp | Relu) => true,
            Op::Apply(function) => matches!(function, Below | Equal | Not | Select | Spread),
            Op::Cast(cast) => cast.dtype.is_integer(),
            _ => true,
        };
        own && node.operands.iter().all(|&operand| is_whole[operand])
    })
}

/// For each node, whether a value that can be negative is compared on the way to it.
fn signed_comparisons(product: &Product, sum: DType) -> Vec<bool> {
    let Stated { graph, negatives, .. } = &*product.stated;
    let any = |node: &Node, of: &[bool]| node.operands.iter().any(|&operand| of[operand]);
    let is_signed = graph.derive(|_, node, is_signed| match node.op {
        Op::Accumulator { .. } => sum != DType::U32,
        Op::Scalar(index) => negatives >> index & 1 == 1,
        Op::Load { slot: Slot::Input(index), .. } => product.inputs[index].dtype.range()[0] < 0.0,
        Op::Apply(Minus | Negated) => true,
        _ => any(node, is_signed),
    });
    graph.derive(|_, node, compares| match node.op {
        Op::Apply(Plus | Minus | Negated | Times | MulAdd) => any(node, compares),
        Op::Apply(_) | Op::Cast(_) | Op::Partial { combine: Combine::Max, .. } => any(node, &is_signed),
        _ => any(node, compares),
    })
}
