//! The kernel that rebuilds an element can apply an element-wise epilogue. For one that reduces or has a gate, the
//! plain product waits in the workspace, and small kernels finish it.

use std::sync::Arc;

use kernels::problem::epilogue::{Graph, Node, Op, Store, Varies, is_row_total};
use kernels::problem::{DType, Method, Placement, Plan, Product, ReduceKind, Slot};

/// A plan that exists on every chip. No kernel multiplies under it.
const FINISHING: &str = "mma=fma,copy=load,tile=16x32x16,teams=1,stages=1,persistent=0,store=direct,swap=0,repack=none";

pub struct Staged {
    /// What is emulated. Under a gate that is one half.
    pub core: Product,
    /// The epilogue, if the core has none. It reads the product as its last input.
    pub finish: Option<Product>,
}

/// The graph that stores each part of an accumulator of `dtype` as it is.
pub fn plain(dtype: DType) -> Graph {
    let (mut graph, varies) = (Graph::default(), Varies::BY_ELEMENT);
    let part =
        |half| graph.insert(Node { op: Op::Accumulator { half }, operands: Vec::new(), varies, dtype: dtype.part() });
    let parts: Vec<_> = (0..dtype.parts()).map(part).collect();
    let value = if dtype.is_complex() { graph.elementwise(Op::Complex, &parts) } else { parts[0] };
    Graph { stores: vec![Store { output: 0, half: 0, value }], ..graph }
}

impl Staged {
    pub fn new(product: &Product) -> Self {
        let graph = &product.graph;
        let multiplies = graph.derive(|_, node, multiplies: &[bool]| {
            matches!(node.op, Op::Accumulator { .. }) || node.operands.iter().any(|&operand| multiplies[operand])
        });
        if !graph.gated && !graph.reduces() && graph.stores.iter().all(|store| multiplies[store.value]) {
            return Self { core: product.clone(), finish: None };
        }
        let (dtype, mut finish, slot) = (product.a.dtype, Graph::clone(graph), Slot::Input(product.inputs.len()));
        let waiting = Placement { shape: product.shape, ..Placement::padded(dtype, product.shape, 1) };
        for node in &mut finish.nodes {
            if let Op::Accumulator { half } = node.op {
                node.op = Op::Load { slot, half };
            }
        }
        let (b, inputs) = (Placement { twin: None, ..product.b }, Vec::new());
        // The second half may be aligned less well than the first.
        let second = product.b.twin.map_or(0, |twin| (twin * dtype.size()) as u32);
        let b = Placement { alignment: 1 << (b.alignment | second).trailing_zeros(), ..b };
        let core = Product { b, inputs, outputs: vec![waiting], graph: Arc::new(plain(dtype)), ..product.clone() };
        let inputs = product.inputs.iter().copied().chain([waiting.doubled(graph.gated)]).collect();
        let method = Method { conjugate: [false; 2], ..product.method };
        Self { core, finish: Some(Product { inputs, method, graph: Arc::new(finish), ..product.clone() }) }
    }

    /// How many times the core runs.
    pub fn halves(&self) -> usize {
        self.finish.as_ref().map_or(1, |finish| finish.graph.halves() as usize)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.finish.as_ref().and_then(|finish| finish.inputs.last()).map_or(0, Placement::bytes)
    }
}

/// The plan of a finishing product.
pub fn plan(finish: &Product) -> Plan {
    let reduce = finish.graph.nodes.iter().any(is_row_total).then_some(ReduceKind::Pass);
    Plan { reduce, ..FINISHING.parse().expect("it is a plan") }
}
