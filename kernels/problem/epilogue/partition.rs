//! Divides a graph among kernels. A total that no block holds whole is *deferred*: one kernel writes each part's
//! state, a second merges them, and what depends on the result waits for a third.

use super::graph::{Graph, Id, Node, Op, Store, Varies};
use crate::problem::plan::ReduceKind;
use crate::problem::slot::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// The step evaluates nodes on A·B, and so has to multiply, or to add up the partial sums of split-K.
    Product,
    /// The step evaluates nodes that need no product, in an element-wise follow-up kernel.
    Sweep,
    /// The step merges the parts of totals, and stores the vectors and scalars that follow from them.
    Merge,
}

/// One kernel's share of the graph.
#[derive(Clone, Debug)]
pub struct Step {
    pub kind: StepKind,
    /// The positions that the step visits.
    pub domain: Varies,
    pub stores: Vec<Store>,
    /// The deferred totals whose parts it writes or, in a merge, reads.
    pub totals: Vec<Id>,
    /// For each node that the step evaluates, the round in which it does. A round visits every position once, and the
    /// result of an [`Op::Partial`] is known in the next.
    pub rounds: Vec<Option<usize>>,
    /// For each node, the first round in which it could be evaluated.
    pub ready: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub graph: Graph,
    /// Which nodes are totals that a block or cluster merges.
    pub held: Vec<bool>,
    pub steps: Vec<Step>,
}

/// Whether a node is a total that gives each row a value.
pub fn is_row_total(node: &Node) -> bool {
    matches!(node.op, Op::Total { along: [false, true], .. }) && node.varies.axes[0]
}

impl Partition {
    pub fn new(graph: &Graph, way: ReduceKind) -> Self {
        let graph = if way == ReduceKind::Rescale { weigh_later(graph) } else { graph.clone() };
        let held = graph.derive(|_, node, _| way == ReduceKind::Tile && is_row_total(node));
        let mut partition = Self { graph, held, steps: Vec::new() };
        let graph = &partition.graph;
        let levels = graph.derive(|id, node, levels: &[usize]| {
            node.operands.iter().map(|&operand| levels[operand]).max().unwrap_or(0) + usize::from(partition.defers(id))
        });
        let multiplies = graph.derive(|id, node, multiplies: &[bool]| {
            let inherits = !partition.defers(id) && node.operands.iter().any(|&operand| multiplies[operand]);
            matches!(node.op, Op::Accumulator { .. }) || partition.held[id] || inherits
        });
        let kind_of =
            |ids: &[Id]| if ids.iter().any(|&id| multiplies[id]) { StepKind::Product } else { StepKind::Sweep };

        // Whole matrices are stored as late as they can be, since an output may also be an input.
        let parts = partition.deferred().map(|total| (&graph[total].operands[..], levels[total] - 1));
        let sinks =
            parts.chain(graph.stores.iter().map(|store| (std::slice::from_ref(&store.value), levels[store.value])));
        let last_product = sinks.filter(|(ids, _)| kind_of(ids) == StepKind::Product).map(|(_, level)| level).max();
        let last = levels.iter().copied().max().unwrap_or(0);
        // With one column or one row, a reduction can be stored to the D that a later product still reads.
        let reads_d = graph.nodes.iter().any(|node| matches!(node.op, Op::Load { slot: Slot::Output(0), .. }));
        let must_wait = |store: &Store| reads_d && store.output == 0 && last_product >= Some(levels[store.value]);
        let place = |store: &Store| match graph[store.value].varies {
            _ if multiplies[store.value] => (last_product.unwrap_or(0), StepKind::Product, None),
            Varies::BY_ELEMENT => (last, StepKind::Sweep, None),
            varies if must_wait(store) => (last + 1, StepKind::Merge, Some(varies)),
            varies => (levels[store.value], StepKind::Merge, Some(varies)),
        };

        // A merge may use the results of those before it.
        let merges = [Varies::NEVER, Varies::BY_MATRIX, Varies::BY_ROW, Varies::BY_COLUMN]
            .map(|domain| (StepKind::Merge, Some(domain)));
        let mut steps = Vec::new();
        for level in 0..=last + 1 {
            for (kind, domain) in merges.into_iter().chain([(StepKind::Product, None), (StepKind::Sweep, None)]) {
                let belongs = |&total: &Id| match domain {
                    Some(domain) => levels[total] == level && graph[total].varies == domain,
                    None => levels[total] == level + 1 && kind_of(&graph[total].operands) == kind,
                };
                let stores: Vec<_> =
                    graph.stores.iter().copied().filter(|store| place(store) == (level, kind, domain)).collect();
                let totals: Vec<_> = partition.deferred().filter(belongs).collect();
                if !stores.is_empty() || !totals.is_empty() {
                    steps.push(partition.step(kind, domain, stores, totals));
                }
            }
        }
        partition.steps = steps;
        partition
    }

    pub fn defers(&self, id: Id) -> bool {
        matches!(self.graph[id].op, Op::Total { .. }) && !self.held[id]
    }

    /// The totals that a later kernel merges.
    pub fn deferred(&self) -> impl Iterator<Item = Id> {
        (0..self.graph.nodes.len()).filter(|&id| self.defers(id))
    }

    /// The operands that are evaluated along with a node.
    pub fn operands(&self, id: Id) -> &[Id] {
        if self.defers(id) || matches!(self.graph[id].op, Op::Part(_)) { &[] } else { &self.graph[id].operands }
    }

    /// The index of the step that writes the parts of a deferred total.
    pub fn source(&self, total: Id) -> usize {
        self.steps.iter().position(|step| step.totals.contains(&total)).expect("every deferred total has parts")
    }

    fn step(&self, kind: StepKind, domain: Option<Varies>, stores: Vec<Store>, totals: Vec<Id>) -> Step {
        let graph = &self.graph;
        let is_partial = |id: Id| usize::from(matches!(graph[id].op, Op::Partial { .. }));
        let ready = graph.derive(|id, _, ready: &[usize]| {
            self.operands(id).iter().map(|&operand| ready[operand]).max().unwrap_or(0) + is_partial(id)
        });
        let states = totals.iter().filter(|_| kind != StepKind::Merge).flat_map(|&total| &graph[total].operands);
        let mut rounds = vec![None; ready.len()];
        stores.iter().map(|store| &store.value).chain(states).for_each(|&id| rounds[id] = Some(ready[id]));
        // A partial reduction runs as early as it can, and every other node when it is first needed.
        for id in (0..rounds.len()).rev() {
            let Some(round) = rounds[id].map(|round| if is_partial(id) == 1 { ready[id] - 1 } else { round }) else {
                continue;
            };
            rounds[id] = Some(round);
            for &operand in self.operands(id) {
                rounds[operand] = Some(rounds[operand].map_or(round, |other: usize| other.min(round)));
            }
        }
        let visited = graph.nodes.iter().zip(&rounds).filter(|(_, round)| round.is_some());
        let domain = domain.unwrap_or_else(|| visited.fold(Varies::BY_MATRIX, |all, (node, _)| all | node.varies));
        Step { kind, domain, stores, totals, rounds, ready }
    }
}

impl Step {
    /// The nodes that are evaluated in `round`.
    pub fn nodes(&self, round: usize) -> impl Iterator<Item = Id> {
        (0..self.rounds.len()).filter(move |&id| self.rounds[id] == Some(round))
    }

    pub fn last_round(&self) -> usize {
        self.rounds.iter().flatten().copied().max().unwrap_or(0)
    }
}

/// Whether a store's weight can be applied after it.
pub fn can_weigh_later(graph: &Graph, store: &Store) -> bool {
    let node = &graph[store.value];
    // The first operand must be known where the parts are, which is in a tile.
    let multiplies = graph.derive(|_, node, multiplies: &[bool]| match node.op {
        Op::Total { .. } => false,
        op => matches!(op, Op::Accumulator { .. }) || node.operands.iter().any(|&operand| multiplies[operand]),
    });
    node.op == Op::Weighted && multiplies[node.operands[0]]
}

/// Stores each weighted output twice: first without its weight, then as that times the weight.
fn weigh_later(original: &Graph) -> Graph {
    let mut graph = original.clone();
    for (index, store) in original.stores.iter().enumerate().filter(|(_, store)| can_weigh_later(original, store)) {
        let [unscaled, weight, total] = original[store.value].operands[..] else {
            unreachable!("it has three operands")
        };
        let weight = from_parts(&mut graph, weight, total);
        let op = Op::Load { slot: Slot::Output(store.output), half: store.half };
        let stored = graph.insert(Node { op, operands: Vec::new(), ..graph[store.value] });
        graph.stores[index].value = unscaled;
        let value = graph.elementwise(Op::Weighted, &[stored, weight, total]);
        graph.stores.push(Store { value, ..*store });
    }
    graph
}

/// The node `id`, with the state that it gives to `total` read back from memory.
fn from_parts(graph: &mut Graph, id: Id, total: Id) -> Id {
    let Node { op, operands, varies, dtype } = graph[id].clone();
    match graph[total].operands.iter().position(|&word| word == id) {
        Some(word) => graph.add(Op::Part(word), &[total], varies),
        None if id == total => id,
        None => {
            let operands: Vec<_> = operands.into_iter().map(|operand| from_parts(graph, operand, total)).collect();
            graph.insert(Node { op, operands, varies, dtype })
        }
    }
}
