//! An epilogue as a kernel sees it: its graph, the forms of its matrices, and each way to divide it among kernels.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::demands::Demands;
use crate::problem::epilogue::{Graph, Partition, can_weigh_later, is_row_total};
use crate::problem::{DType, Form, ReduceKind};

/// A graph with the forms of its matrices: all of an epilogue that a kernel's text depends on.
#[derive(Debug)]
pub struct Epilogue {
    pub graph: Arc<Graph>,
    pub inputs: Vec<Form>,
    pub outputs: Vec<Form>,
    /// The ways to reduce that differ for this graph, with what each step demands.
    partitions: Vec<(ReduceKind, Partition, Vec<Demands>)>,
}

impl Epilogue {
    pub fn new(graph: Arc<Graph>, inputs: Vec<Form>, outputs: Vec<Form>) -> Self {
        // An output that is stored first and rescaled later is rounded twice.
        let is_fine = |dtype: DType| !dtype.is_integer() && !dtype.is_complex() && !dtype.is_fp8();
        let mut weighted = graph.stores.iter().filter(|store| can_weigh_later(&graph, store)).peekable();
        let rescales = weighted.peek().is_some() && weighted.all(|store| is_fine(outputs[store.output].dtype));
        let ways = [
            (ReduceKind::Tile, true),
            (ReduceKind::Pass, graph.nodes.iter().any(is_row_total)),
            (ReduceKind::Rescale, rescales),
        ];
        let partition = |(way, _)| {
            let partition = Partition::new(&graph, way);
            let demands = partition.steps.iter().map(|step| Demands::new(&partition, step)).collect();
            (way, partition, demands)
        };
        let partitions = ways.into_iter().filter(|&(_, differs)| differs).map(partition).collect();
        Self { graph, inputs, outputs, partitions }
    }

    pub fn ways(&self) -> impl Iterator<Item = ReduceKind> {
        self.partitions.iter().map(|&(way, ..)| way)
    }

    pub fn partition(&self, way: ReduceKind) -> (&Partition, &[Demands]) {
        let (_, partition, demands) =
            self.partitions.iter().find(|(other, ..)| *other == way).unwrap_or(&self.partitions[0]);
        (partition, demands)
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
