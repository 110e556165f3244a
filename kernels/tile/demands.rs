//! What an epilogue asks of a plan: instructions and registers, and whole rows where it holds them.

use super::needs::{Rejection, need};
use super::spec::Spec;
use crate::ir::{self, Statement, Type};
use crate::problem::epilogue::{Op, Partition, Step, StepKind, Varies};
use crate::problem::{Config, Fixup, ReduceKind};

/// Beyond this many instructions, a thread's unrolled epilogue takes too long to compile.
const MAX_UNROLLED: u32 = 16 << 10;
/// The registers of the values that are being worked on.
const WORKING_REGISTERS: u32 = 8;
/// The registers of the rows' states, where they wait through a round that also stores. Loads take as many again.
const STATE_REGISTERS: u32 = 8;
/// About what 64-bit arithmetic takes with its test for overflow, and what the test of an output's range takes.
const CHECKED_INSTRUCTIONS: u32 = 24;
const FIT_INSTRUCTIONS: u32 = 6;
const RESIDUE_INSTRUCTIONS: u32 = 4;

/// One step's demands, for each position that a thread holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demands {
    pub instructions: u32,
    /// How many of the instructions are transcendental, and so slow.
    pub special: u32,
    /// The most registers that wait from one round to the next.
    carried: u32,
    /// Whether the step stores after a partial reduction, and whether it reads a matrix or a vector.
    stores_late: bool,
    pub loads: bool,
}

impl Demands {
    pub fn new(partition: &Partition, step: &Step) -> Self {
        let graph = &partition.graph;
        let whole = |id: &usize| graph[*id].varies == Varies::BY_ELEMENT;
        let evaluated = || (0..graph.nodes.len()).filter(|&id| step.rounds[id].is_some());
        let code = ir::record(|| {
            for node in
                evaluated().filter(|id| whole(id) || partition.operands(*id).iter().any(whole)).map(|id| &graph[id])
            {
                let operands = vec![ir::parameter(ir::holder(node.dtype)); node.operands.len()];
                let count = |instructions| (0..instructions).for_each(|_| _ = ir::parameter(Type::F32) + 0.0);
                match node.op {
                    Op::Accumulator { .. } | Op::Complex => (),
                    Op::Apply(function) => _ = function.apply(&operands),
                    Op::Cast(cast) => _ = cast.apply(operands[0]),
                    Op::Checked(_) => count(CHECKED_INSTRUCTIONS),
                    Op::Residue => count(RESIDUE_INSTRUCTIONS),
                    Op::Fit { .. } => count(FIT_INSTRUCTIONS),
                    _ => count(1),
                }
            }
        });
        let ops = || {
            code.body
                .iter()
                .filter_map(|statement| if let Statement::Set { op, .. } = statement { Some(*op) } else { None })
        };

        let carried = |round: usize| {
            let used_later = |id: &usize| {
                let stored = step.stores.iter().any(|store| store.value == *id && step.ready[*id] > round);
                stored
                    || evaluated().any(|user| step.rounds[user] > Some(round) && partition.operands(user).contains(id))
            };
            let known = |&id: &usize| step.rounds[id] <= Some(round) || matches!(graph[id].op, Op::Accumulator { .. });
            evaluated().filter(whole).filter(known).filter(used_later).map(|id| graph[id].dtype.bytes() / 4).sum()
        };
        Self {
            instructions: ops().count() as u32,
            special: ops().filter(|op| op.is_special()).count() as u32,
            carried: (0..step.last_round()).map(carried).fold(graph.halves(), u32::max),
            stores_late: step.stores.iter().any(|store| step.ready[store.value] > 0),
            loads: evaluated().any(|id| matches!(graph[id].op, Op::Load { .. })),
        }
    }
}

/// The registers that a thread of the GEMM kernel keeps in its epilogue.
pub fn epilogue_registers(spec: &Spec) -> Result<u32, Rejection> {
    let Config { reduce, split, tile: [m, n, k], cluster: [down, across], .. } = spec.config;
    let applies = spec.epilogue.ways().any(|way| way == reduce);
    need!(
        Mechanism,
        applies || reduce != ReduceKind::Pass,
        "reduce=pass would change nothing, since the epilogue reduces no row: use reduce=tile"
    );
    if reduce == ReduceKind::Rescale {
        need!(
            Mechanism,
            applies,
            "reduce=rescale needs a softmax that is stored in 16 or more bits: use reduce=tile or pass"
        );
    }
    if spec.holds_rows() {
        need!(Mechanism, !spec.splits(Fixup::Pass), "with fixup=pass no block holds a row: use reduce=pass");
        let [rows, columns] = spec.ordered(spec.config.cluster);
        need!(
            Mechanism,
            columns == 1 || (rows == 1 && split == 1),
            "cluster={down}x{across} can hold a row only if it is one block high and K is not split: use reduce=pass"
        );
    }
    if spec.splits(Fixup::Pass) {
        return Ok(0);
    }
    let ((partition, demands), positions) =
        (spec.epilogue.partition(reduce), spec.positions() / spec.epilogue.graph.halves());
    let products = || {
        partition
            .steps
            .iter()
            .zip(demands)
            .filter(|(step, _)| step.kind == StepKind::Product)
            .map(|(_, demands)| demands)
    };
    let unrolled = products().map(|demands| demands.instructions.saturating_mul(positions)).max().unwrap_or(0);
    need!(
        Resources,
        unrolled <= MAX_UNROLLED,
        "tile={m}x{n}x{k} gives each thread an epilogue of {unrolled} instructions, above {MAX_UNROLLED}: use a smaller tile"
    );
    let registers = |demands: &Demands| {
        let working =
            if demands.instructions > 0 { WORKING_REGISTERS * spec.epilogue.graph.number_bytes() / 4 } else { 0 };
        let states = if demands.stores_late { STATE_REGISTERS << u32::from(demands.loads) } else { 0 };
        demands.carried * positions + working + states
    };
    Ok(products().map(registers).max().unwrap_or(0))
}
