//! What happens to a finished sum: a [`Graph`] of element-wise functions, reductions and stores.
//!
//! Nodes are written once, on [`real`] numbers, for every GPU and the CPU: [`functions`], [`cast`], [`reduction`] and
//! [`softmax`]. A [`Route`] divides a graph among kernels, and [`evaluate`] records one kernel's share on a fragment in
//! the user's rows and columns, so it is the same for every MMA, swapped or not.

mod cast;
mod checks;
mod demands;
mod double;
mod evaluate;
mod functions;
mod graph;
mod host;
mod real;
mod reduction;
mod route;
mod softmax;
mod states;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use self::cast::{Cast, Rounding};
pub use self::checks::{Checks, checked_on_host, fit_on_host};
pub use self::demands::{Demands, needs};
pub use self::evaluate::{Alone, Holder, Site};
pub use self::functions::Function;
pub(crate) use self::functions::functions;
pub use self::graph::{Graph, Id, Node, Op, Stated, Store, Varies};
pub use self::host::Host;
pub use self::real::Number;
pub use self::reduction::{Combine, Merge, Reduction};
pub use self::route::{Route, Step, StepKind};
pub use self::softmax::Softmax;
pub use self::states::States;
use super::plan::ReduceKind;
use super::{DType, Form};

/// A graph with the forms of its matrices: all of an epilogue that a kernel's text depends on.
#[derive(Debug)]
pub struct Epilogue {
    pub graph: Arc<Graph>,
    pub inputs: Vec<Form>,
    pub outputs: Vec<Form>,
    /// The ways to reduce that differ for this graph, with what each step demands.
    routes: Vec<(ReduceKind, Route, Vec<Demands>)>,
}

impl Epilogue {
    pub fn new(graph: Arc<Graph>, inputs: Vec<Form>, outputs: Vec<Form>) -> Self {
        // What waits in an output for its weight is rounded twice.
        let is_fine = |dtype: DType| !dtype.is_integer() && !dtype.is_complex() && !dtype.is_fp8();
        let mut weighted = graph.stores.iter().filter(|store| route::can_weigh_later(&graph, store)).peekable();
        let rescales = weighted.peek().is_some() && weighted.all(|store| is_fine(outputs[store.output].dtype));
        let ways = [
            (ReduceKind::Tile, true),
            (ReduceKind::Pass, graph.nodes.iter().any(route::is_row_total)),
            (ReduceKind::Rescale, rescales),
        ];
        let route = |(way, _)| {
            let route = Route::new(&graph, way);
            let demands = route.steps.iter().map(|step| Demands::new(&route, step)).collect();
            (way, route, demands)
        };
        let routes = ways.into_iter().filter(|&(_, differs)| differs).map(route).collect();
        Self { graph, inputs, outputs, routes }
    }

    pub fn ways(&self) -> impl Iterator<Item = ReduceKind> {
        self.routes.iter().map(|&(way, ..)| way)
    }

    pub fn route(&self, way: ReduceKind) -> (&Route, &[Demands]) {
        let (_, route, demands) = self.routes.iter().find(|(other, ..)| *other == way).unwrap_or(&self.routes[0]);
        (route, demands)
    }

    /// The outputs that have a value for each element, with their forms.
    pub fn whole_outputs(&self) -> impl Iterator<Item = (usize, Form)> {
        self.outputs.iter().copied().enumerate().filter(|&(output, _)| self.graph.is_whole(output))
    }

    /// The axis along which a matrix of our own layout should run, to suit the outputs.
    pub fn inner(&self) -> usize {
        self.whole_outputs().next().map_or(1, |(_, form)| form.inner)
    }

    fn identity(&self) -> (&Graph, &[Form], &[Form]) {
        (&self.graph, &self.inputs, &self.outputs)
    }
}

impl PartialEq for Epilogue {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Epilogue {}

impl Hash for Epilogue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
