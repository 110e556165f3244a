//! Holds a batch-invariant product to the plans that accumulate in one order. That order follows from the chip and the
//! instructions that its driver offers, the types, N and the epilogue, and never from M or the batch.
//!
//! Without split-K, every kernel walks K upwards whatever its tile, so most plan fields stay free.

use kernels::problem::epilogue::{Combine, Node, Op, StepKind};
use kernels::problem::{Chip, Error, Placement, Plan, Product, ReduceKind, Result, Terms};
use kernels::registry;
use kernels::schedule::geometry::Geometry;
use kernels::tile::epilogue::Epilogue;
use kernels::tile::{MmaDescriptor, Rejection, Requirements, Spec, need, requirements};

fn is_row_sum(node: &Node) -> bool {
    matches!(node.op, Op::Partial { combine: Combine::Sum, along: [false, true] })
}

fn sums_rows(product: &Product) -> bool {
    product.graph.nodes.iter().any(is_row_sum)
}

/// Whether the order of accumulation does not matter, as for integers.
fn is_free(product: &Product) -> bool {
    !product.keeps_order() || (product.a.dtype.is_integer() && !sums_rows(product))
}

/// `plan` with the fields that decide the order, or a refusal if it has fixed one of them otherwise.
pub(super) fn narrow(product: &Product, chip: &Chip, plan: Plan) -> Result<Plan> {
    if is_free(product) {
        return Ok(plan);
    }
    let (mma, requirements) = instruction(product, chip);
    let mut order = Plan { mma: Some(mma.kind()), split: Some(1), ..Plan::default() };
    if sums_rows(product) {
        order = with_row_order(product, mma, requirements, order);
    } else if requirements.dtype.is_complex() {
        // Swapping A and B exchanges the two products of an imaginary part, and so their order.
        order.swap = Some(false);
    }
    let narrowed = order.completed_by(plan);
    match plan.first_field_not_in(narrowed) {
        None => Ok(narrowed),
        Some(field) => Err(Error::unsupported(format!(
            "{field} would change the order of a sum, but this batch-invariant product needs {order} on {}: leave it out",
            chip.target
        ))),
    }
}

/// The fastest instruction that takes the operands. An empty K leaves tensor cores nothing to read.
fn instruction(product: &Product, chip: &Chip) -> (&'static dyn MmaDescriptor, Requirements) {
    let dtypes = [product.a.dtype, product.b.dtype];
    let usable = registry::mmas().filter(|mma| {
        mma.is_scalar() || (product.depth > 0 && mma.is_offered(chip, dtypes) && registry::has_trusted_copy(*mma, chip))
    });
    let mut taking = usable.filter_map(|mma| Some((mma, Requirements::of_operands(mma, chip, product)?[0])));
    // No quantised operand is expanded to suit an instruction that only takes it packed.
    let takes_as_stored = |&(mma, requirements): &(&dyn MmaDescriptor, Requirements)| {
        !mma.is_asynchronous()
            || requirements::takes_packed(mma, requirements.dtype, [product.a.form(), product.b.form()])
    };
    taking.find(takes_as_stored).expect("a scalar instruction takes each type")
}

/// A row reduction's order depends on how threads, warps and blocks share its columns, so this fixes all of that. The
/// tile is a modest one that leaves registers for any epilogue.
fn with_row_order(product: &Product, mma: &dyn MmaDescriptor, requirements: Requirements, order: Plan) -> Plan {
    let (graph, bytes) = (&product.graph, requirements.dtype.bytes());
    let accumulators =
        Terms { dtype: requirements.dtype, conjugate: [false; 2] }.accumulators().next_power_of_two() as u32;
    let second_sum = if product.unpromoted_splits() > 1 { 2 } else { 1 };
    let registers = accumulators * second_sum * product.sum_type().bytes() / 4;
    let (tile, warps) = mma.invariant_tile(bytes, registers);
    let swap = requirements.sparse && !graph.gated && product.method.sparse.is_some_and(|sparse| sparse.input == 1);
    let swap = swap || (mma.decodes() && matches!(product.encodings(), [None, Some(_)]));
    let rescales = || {
        let forms = |placements: &[Placement]| placements.iter().map(Placement::form).collect();
        let epilogue = Epilogue::new(graph.clone(), forms(&product.inputs), forms(&product.outputs));
        epilogue.ways().any(|way| way == ReduceKind::Rescale)
            && product.outputs.iter().all(|output| !output.indirection.is_indirect())
    };
    let reduce = match () {
        _ if (1..=(tile[usize::from(!swap)] / graph.halves()) as usize).contains(&product.shape[3]) => ReduceKind::Tile,
        _ if !swap && rescales() => ReduceKind::Rescale,
        _ => ReduceKind::Pass,
    };
    Plan {
        tile: Some(tile),
        warps: Some(warps),
        cluster: Some([1, 1]),
        swap: Some(swap),
        reduce: Some(reduce),
        ..order
    }
}

/// Checks the constraints that [`narrow`] cannot express by fixing a field.
pub(super) fn check(Geometry { product, spec }: Geometry<'_>) -> Result<(), Rejection> {
    if is_free(product) {
        return Ok(());
    }
    let promotion = spec.mma.promotion_bytes().filter(|_| spec.promotes());
    let (mma, interval) = (spec.config.mma, promotion.map_or(1, |bytes| bytes / spec.dtype().bytes()));
    need!(
        Shape,
        spec.config.tile[2].is_multiple_of(interval),
        "a batch-invariant product promotes its sum every {interval} of K: make the tile's K a multiple of that"
    );
    need!(
        Operands,
        spec.sparsity().is_some()
            || spec.method.sparse.is_none_or(|sparse| requirements::obstacle(spec, sparse.input).is_some()),
        "a batch-invariant product takes its 2:4 operand compressed: do not repack it"
    );
    if sums_rows(product) {
        need!(
            Operands,
            !spec.mma.is_scalar() || product.depth == 0 || spec.form(spec.sources()[1]).inner == spec.packed[1].inner,
            "a batch-invariant sum of rows with mma={mma} takes B with K along its lines: allow repack"
        );
        need!(
            Operands,
            spec.epilogue.inner() == 1 || !sweeps_row_sums(spec),
            "this epilogue sums rows in the order of D's lines, so to be batch-invariant it needs D row-major"
        );
    }
    Ok(())
}

fn sweeps_row_sums(spec: &Spec) -> bool {
    let partition = spec.partition();
    let mut sweeps = partition.steps.iter().filter(|step| step.kind == StepKind::Sweep);
    sweeps.any(|step| {
        partition.graph.nodes.iter().zip(&step.rounds).any(|(node, round)| round.is_some() && is_row_sum(node))
    })
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, MmaKind, Precision, Target};

    use crate::api::expr::Each;
    use crate::api::layout::Layout;
    use crate::api::problem::Problem;
    use crate::planner::choose;
    use crate::planner::ranking::ranked;

    use super::*;

    const TARGETS: [Target; 6] = [Target::Sm90a, Target::Sm89, Target::Sm70, Target::Bmg, Target::Dg2, Target::OpenCl];

    #[test]
    fn every_type_has_a_plan_on_every_chip_and_its_order_does_not_follow_m() {
        use DType::*;
        let full = [Bf16, E4m3, I8, F32, F64, C32, C64, Ci8].map(|dtype| (dtype, Precision::Full));
        for (dtype, precision) in full.into_iter().chain([(F32, Precision::Tf32x3)]) {
            let chips =
                TARGETS.map(registry::typical).into_iter().filter(|chip| dtype.part() != F64 || chip.double_rate > 0.0);
            for (chip, sums) in chips.flat_map(|chip| [(chip, false), (chip, true)]) {
                let order = |[batch, m]: [usize; 2]| {
                    let problem = Problem::new(dtype, [batch, m, 1001], [1001, 300]).precision(precision);
                    let problem = if sums { problem.epilogue(|acc| acc.sum(Each::Row)) } else { problem };
                    let config = choose(&problem.batch_invariant().validate(64).unwrap(), &chip, Plan::default());
                    let config = config.unwrap().spec.config;
                    let along_k = (sums || !dtype.is_integer()).then_some((config.mma, config.split));
                    (along_k, sums.then_some((config.tile, config.warps, config.swap, config.reduce)))
                };
                assert_eq!(order([1, 1]), order([3, 2000]), "{dtype} on {}", chip.target);
            }
        }
    }

    #[test]
    fn tuning_tries_only_plans_that_keep_the_order() {
        let problem = Problem::new(DType::E4m3, [16, 8192], Layout::from([512, 8192]).t()).batch_invariant();
        let plans =
            ranked(&problem.validate(64).unwrap(), &registry::typical(Target::Sm90a), Plan::default(), 200).unwrap();
        assert!(plans.len() > 50 && plans.iter().any(|plan| plan.swap != plans[0].swap));
        for plan in plans {
            assert!(
                (plan.mma, plan.split, plan.tile.unwrap()[2] % 128) == (Some(MmaKind::WGMMA), Some(1), 0),
                "{plan}"
            );
        }
    }

    #[test]
    fn a_softmax_in_f32_reads_its_weights_in_place() {
        let problem = Problem::new(DType::F32, [1, 4096], Layout::from([128_256, 4096]).t());
        let product = problem.epilogue(|acc| acc.softmax()).batch_invariant().validate(64).unwrap();
        let plan = choose(&product, &registry::typical(Target::Sm89), Plan::default()).unwrap().plan();
        assert!(plan.to_string().contains("repack=none"), "{plan}");
    }

    #[test]
    fn rows_that_the_instruction_cannot_gather_are_repacked_for_it() {
        let problem = Problem::new(DType::Bf16, [500, 1001], [1001, 300]).gather_rows(DType::I32, [40]);
        let product = problem.batch_invariant().validate(64).unwrap();
        assert_eq!(
            choose(&product, &registry::typical(Target::Sm90a), Plan::default()).unwrap().plan().mma,
            Some(MmaKind::WGMMA)
        );
    }
}
