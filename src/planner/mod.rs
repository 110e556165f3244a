//! Completes a plan: lists the candidates, drops each infeasible one with a reason, and takes the one that the cost
//! model finds fastest. It knows chips only by their properties, and has no table of shapes.

mod anchors;
#[cfg(test)]
mod bank_tests;
mod candidates;
mod cost;
mod finalists;
mod invariant;
mod ranking;
mod shortlist;

use kernels::generate;
use kernels::problem::{Chip, DType, Error, Fixup, Grf, Placement, Plan, Product, Repack, Repeats, Result};
use kernels::schedule::geometry::{COUNTER_BYTES, Geometry};
use kernels::tile::needs::unworded;
use kernels::tile::{Needs, Rejection, Spec, need};
use tracing::{Level, trace};

use self::finalists::Finalists;

pub(crate) use ranking::{dropped, ranked};

/// A grid, and so every count in a kernel, stays below 2³¹.
const MAX_BLOCKS: usize = i32::MAX as usize;

/// The largest count in a kernel, with room for the last block's spare threads.
const MAX_COUNT: usize = MAX_BLOCKS - 1024;

/// A complete plan that is feasible on its chip.
pub(crate) struct Choice {
    pub spec: Spec,
    pub needs: Needs,
    /// The time that the cost model predicts.
    pub seconds: f64,
}

impl Choice {
    pub fn geometry<'a>(&'a self, product: &'a Product) -> Geometry<'a> {
        Geometry { product, spec: &self.spec }
    }

    pub fn plan(&self) -> Plan {
        self.spec.config.into()
    }

    /// How many blocks of the GEMM kernel the chip holds at once.
    pub fn resident(&self, chip: &Chip) -> usize {
        (chip.sms * self.needs.blocks_per_sm(chip)) as usize
    }

    /// The operations a second of the plan's instruction on the whole chip. The zeros of a sparse operand count.
    pub fn peak_flops(&self, chip: &Chip) -> f64 {
        let each = 2 * self.spec.dtype().parts().pow(2) * if self.spec.sparsity().is_some() { 2 } else { 1 };
        let tf32x3 = if self.spec.requirements[0].tf32x3 { 3.0 } else { 1.0 };
        cost::rate(&self.spec, chip) * f64::from(each * chip.sms) * chip.hertz / tf32x3
    }
}

/// The best plan for `product`, which is not empty, among those that agree with `plan`. Where that fixes nothing, it is
/// the best among the kernels of its [`anchors`].
pub(crate) fn choose(product: &Product, chip: &Chip, plan: Plan) -> Result<Choice> {
    check_matrices(product, chip)?;
    choose_for_driver(product, chip, plan).map_err(|error| {
        shortfall(product, chip, plan).map_or(error, |what| refusal(product, chip, plan, format!("the kernel {what}")))
    })
}

/// What the driver of `chip` lacks, if a later one would have a plan.
pub(crate) fn shortfall(product: &Product, chip: &Chip, plan: Plan) -> Option<String> {
    let later = chip.ptx.successors().find(|&ptx| choose_for_driver(product, &chip.loading(ptx), plan).is_ok());
    later.map(|ptx| ptx.shortfall(chip.ptx))
}

/// [`choose`], without asking whether a later driver would have a plan.
fn choose_for_driver(product: &Product, chip: &Chip, plan: Plan) -> Result<Choice> {
    let fixed = fixed(product, chip, plan)?;
    let find = || {
        let anchored = if plan == Plan::default() { anchors::best(product, chip, fixed) } else { None };
        anchored.or_else(|| search(product, chip, fixed))
    };
    let best = if tracing::enabled!(Level::TRACE) { find() } else { unworded(find) };
    best.ok_or_else(|| refusal(product, chip, plan, furthest_reason(product, chip, fixed)))
}

fn refusal(product: &Product, chip: &Chip, plan: Plan, reason: String) -> Error {
    let subject = if plan == Plan::default() { "no plan fits".into() } else { format!("the plan {plan} cannot run") };
    Error::unsupported(reason).about(format_args!("{subject} {product} on {}: ", chip.target))
}

/// The fields that the caller's `plan` and the product fix.
fn fixed(product: &Product, chip: &Chip, plan: Plan) -> Result<Plan> {
    let fixed = invariant::narrow(product, chip, plan)?;
    if fixed == plan
        || plan.repack.is_some()
        || !(product.a.indirection.is_indirect() || product.b.indirection.is_indirect())
    {
        return Ok(fixed);
    }
    // Candidates never repack an indirect operand, as another instruction can read it. Here there is no other.
    let repacks = [None, Some(Repack::A), Some(Repack::B), Some(Repack::Both)];
    let exists = |&plan: &Plan| unworded(|| search(product, chip, plan)).is_some();
    Ok(repacks.map(|repack| Plan { repack, ..fixed }).into_iter().find(exists).unwrap_or(fixed))
}

fn search(product: &Product, chip: &Chip, fixed: Plan) -> Option<Choice> {
    finalists_of(product, chip, fixed).winner(product, chip)
}

fn finalists_of(product: &Product, chip: &Chip, fixed: Plan) -> Finalists {
    let mut finalists = Finalists::default();
    for plan in shortlist::of(product, chip, fixed) {
        judge_each(product, chip, plan, |spec, verdict| finalists.consider(spec, &verdict));
    }
    finalists
}

/// Why the candidate that passed the most checks is infeasible.
fn furthest_reason(product: &Product, chip: &Chip, fixed: Plan) -> String {
    let mut furthest: Option<Rejection> = None;
    judge_each(product, chip, fixed, |_, verdict| match verdict {
        Err(rejection) if furthest.as_ref().is_none_or(|furthest| rejection.hurdle > furthest.hurdle) => {
            furthest = Some(rejection);
        }
        _ => {}
    });
    furthest.map(|rejection| rejection.reason).unwrap_or_default()
}

/// A candidate's predicted seconds and its resource needs, or why it is infeasible.
type Verdict = Result<(f64, Needs), Rejection>;

fn judge(product: &Product, chip: &Chip, spec: &Spec) -> Verdict {
    let geometry = Geometry { product, spec };
    check(geometry, chip).map(|needs| (cost::seconds(geometry, needs, chip), needs))
}

fn judge_each(product: &Product, chip: &Chip, plan: Plan, mut hear: impl FnMut(&Spec, Verdict)) {
    candidates::each(product, chip, plan, &mut |spec| {
        let verdict = judge(product, chip, spec);
        match &verdict {
            Ok((seconds, _)) => trace!(plan = %Plan::from(spec.config), predicted_us = seconds * 1e6, "costed a plan"),
            Err(Rejection { reason, .. }) => trace!(plan = %Plan::from(spec.config), reason, "dropped a plan"),
        }
        let exists = verdict.is_ok();
        hear(spec, verdict);
        exists
    });
}

/// Refuses matrices that no plan could handle.
fn check_matrices(product: &Product, chip: &Chip) -> Result<()> {
    for Placement { dtype, alignment, .. } in product.matrices() {
        let target = chip.target;
        let refusal = match () {
            _ if dtype.part() == DType::F64 && chip.double_rate == 0.0 => {
                format!("a matrix is {dtype}, but this {target} chip has no f64: use f32, or the CPU")
            }
            _ if alignment < dtype.bytes() => {
                format!("a {dtype} matrix is aligned to {alignment} bytes, but a GPU needs {}: move it", dtype.bytes())
            }
            _ => continue,
        };
        return Err(Error::unsupported(refusal));
    }
    if chip.double_rate == 0.0 && product.graph.nodes.iter().any(|node| node.dtype == DType::F64) {
        return Err(Error::unsupported(format!(
            "a number is outside f32's range, but this {} chip has no f64: use another number, or the CPU",
            chip.target
        )));
    }
    Ok(())
}

/// The kernel's resource needs, if it is feasible for this chip and this product.
fn check(geometry: Geometry<'_>, chip: &Chip) -> Result<Needs, Rejection> {
    let (spec, [_, n, k]) = (geometry.spec, geometry.product.sizes());
    let (config, [tile_m, tile_n, tile_k]) = (spec.config, spec.config.tile);
    let last = spec.splits(Fixup::Last);
    need!(Mechanism, chip.device_atomics || !last, "fixup=last needs device-wide atomics: use fixup=pass");
    need!(
        Operands,
        k > 0 || config.repack.inputs() == [false; 2],
        "with K = 0 there is nothing to repack: use repack=none and copy=load"
    );
    let held = spec.ordered(spec.covered())[1] * spec.ordered(config.cluster)[1];
    need!(
        Operands,
        !spec.holds_rows() || (1..=held as usize).contains(&n),
        "reduce=tile needs a row in one block or cluster, which holds {held} of its {n} columns: use reduce=pass"
    );
    let needs = generate::needs_on(geometry, chip)?;
    invariant::check(geometry)?;
    // Intel's large register file halves an Xe core's threads.
    let threads = chip.threads_per_block.min(chip.threads_per_sm >> u32::from(config.grf == Grf::Large));
    need!(
        Resources,
        needs.threads <= threads,
        "the block has {} threads, but this chip allows {threads}: use fewer warps",
        needs.threads
    );
    need!(
        Resources,
        needs.shared_bytes <= chip.shared_per_block,
        "tile={tile_m}x{tile_n}x{tile_k} with stages={} needs {} bytes of shared memory, but a block has {}: use fewer \
         stages or a smaller tile",
        config.stages,
        needs.shared_bytes,
        chip.shared_per_block
    );
    let (steps, workspace) = (geometry.steps(), geometry.workspace());
    let counted = geometry.whole_and_split()[1].saturating_mul(spec.cluster_size() as usize);
    need!(
        Resources,
        (config.stream as usize + 2).saturating_mul(steps) <= MAX_COUNT,
        "stream={} cannot count {steps} steps of {tile_k} in K for each worker: use stream=0",
        config.stream
    );
    need!(
        Resources,
        config.split as usize <= steps.max(1),
        "split={} is more than the {steps} steps of {tile_k} in K: use a smaller split",
        config.split
    );
    need!(
        Resources,
        !last || counted <= COUNTER_BYTES / 4,
        "fixup=last counts at most {} tiles, not {counted}: use fixup=pass",
        COUNTER_BYTES / 4
    );
    let most = chip.max_workspace();
    let blocks = geometry.pieces().saturating_mul(spec.cluster_size() as usize);
    need!(Resources, blocks <= MAX_BLOCKS, "there are {blocks} tiles, above {MAX_BLOCKS}: multiply in blocks");
    let count = geometry.largest_count();
    need!(
        Resources,
        count <= MAX_COUNT,
        "a second kernel would visit {count} places, above {MAX_COUNT}: multiply in blocks"
    );
    need!(
        Resources,
        workspace <= most || spec.method.repeats == Repeats::None,
        "a scatter whose indices may repeat needs {workspace} bytes of workspace, above the limit of {most}: promise \
         unique_indices(), or multiply fewer rows at once"
    );
    need!(
        Resources,
        workspace <= most,
        "split={}, repack={} and reduce={} need {workspace} bytes of workspace, above the limit of {most}: use less of them",
        config.split,
        config.repack,
        config.reduce
    );
    Ok(needs)
}

#[cfg(test)]
mod tests {
    use kernels::problem::{Precision, Target};
    use kernels::registry;

    use crate::api::layout::Layout;
    use crate::api::problem::Problem;

    use super::*;

    fn plan_for(problem: &Problem, chip: Chip, fixed: &str) -> Result<String> {
        Ok(choose(&problem.validate(64)?, &chip, fixed.parse()?)?.plan().to_string())
    }

    #[test]
    fn a_slice_of_a_wide_matrix_gets_the_plan_of_a_dense_one() {
        let (b, hopper) = (Layout::from([4096, 4095]).t(), registry::typical(Target::Sm90a));
        let slice = Layout::new(&[4096, 4095], &[1_004_095, 1]).unwrap();
        let [dense, sliced] =
            [[4096, 4095].into(), slice].map(|a| plan_for(&Problem::new(DType::Bf16, a, b), hopper, ""));
        assert_eq!(sliced, dense);
    }

    #[test]
    fn a_large_device_repacks_what_a_small_one_reads_in_place() {
        let problem = Problem::new(DType::Bf16, [32768, 16385], Layout::from([4096, 16385]).t());
        for (gib, expected) in [(80, "repack=ab"), (8, "repack=none")] {
            let plan = plan_for(&problem, Chip { memory: gib << 30, ..registry::typical(Target::Sm90a) }, "").unwrap();
            assert!(plan.contains(expected), "{plan}");
        }
    }

    #[test]
    fn short_rows_that_a_cluster_can_hold_take_one_pass_at_any_bandwidth() {
        let scores = Problem::new(DType::Bf16, [32, 2048, 128], Layout::from([32, 2048, 128]).t());
        for bandwidth in [2e12, 3.35e12, 4.8e12] {
            let chip = Chip { bandwidth, ..registry::typical(Target::Sm90a) };
            let plan = plan_for(&scores.clone().epilogue(|acc| acc.softmax()), chip, "").unwrap();
            assert!(plan.contains("reduce=tile") && plan.contains("teams=2"), "{plan}");
        }
    }

    #[test]
    fn a_softmax_of_few_rows_is_neither_held_across_warps_nor_left_to_a_few_blocks() {
        let plan = |[m, n, k]: [usize; 3]| {
            let problem = Problem::new(DType::Bf16, [m, k], Layout::from([n, k]).t()).epilogue(|acc| acc.softmax());
            plan_for(&problem, registry::typical(Target::Sm90a), "").unwrap()
        };
        for short in [[8, 1000, 256], [1, 2000, 256]].map(plan) {
            assert!(!short.contains("reduce=tile,swap=1"), "{short}");
        }
        for long in [[1, 1000, 4096], [32, 256, 8192]].map(plan) {
            assert!(!long.contains("reduce=tile"), "{long}");
        }
    }

    #[test]
    fn the_clusters_of_a_split_run_in_one_wave() {
        let chip = Chip { bandwidth: 4.8e12, ..registry::typical(Target::Sm90a) };
        for [m, n, k] in [[147, 1536, 8960], [192, 192, 13272], [1024, 16, 16384], [64, 512, 4608]] {
            let product = Problem::new(DType::Bf16, [m, k], Layout::from([n, k]).t()).validate(64).unwrap();
            let choice = choose(&product, &chip, "fixup=cluster".parse().unwrap()).unwrap();
            let (blocks, split) = (choice.geometry(&product).pieces(), choice.spec.config.split);
            assert!(split > 1 && blocks <= chip.sms_in_clusters(split) as usize, "{}", choice.plan());
        }
        assert_eq!([2, 6, 7].map(|size| chip.sms_in_clusters(size) / size), [66, 17, 15]);
    }

    #[test]
    fn a_block_with_a_unit_to_itself_stays_for_further_tiles() {
        let problem = Problem::new(DType::Bf16, [4096, 4096], Layout::from([4096, 4096]).t());
        for (fixed, expected) in [("tile=128x256x64", "persistent=1"), ("tile=128x128x32", "persistent=0")] {
            let plan = plan_for(&problem, registry::typical(Target::Sm80), fixed).unwrap();
            assert!(plan.contains(expected), "{plan}");
        }
    }

    #[test]
    fn fma_stores_runs_of_columns_to_unaligned_lines_through_shared_memory() {
        for (n, expected) in [(61, "store=shared"), (64, "store=direct")] {
            let problem = Problem::new(DType::F32, [25776, n], [n, n]);
            let plan = plan_for(&problem, registry::typical(Target::Sm90a), "tile=128x64x16,swap=0").unwrap();
            assert!(plan.contains(expected), "{plan}");
        }
    }

    #[test]
    fn a_wgmma_that_the_starting_registers_cannot_hold_is_refused() {
        let problem = Problem::new(DType::Bf16, [4096, 4096], [4096, 4096]);
        let refusal = plan_for(&problem, registry::typical(Target::Sm90a), "tile=192x96x64,warps=12x1,teams=2");
        assert!(refusal.unwrap_err().to_string().contains("starts with 72"));
    }

    #[test]
    fn an_fp8_tile_whose_promoted_sums_would_spill_is_refused() {
        let problem = Problem::new(DType::E4m3, [3072, 8960], Layout::from([1536, 8960]).t());
        let plan = |tile| plan_for(&problem, registry::typical(Target::Sm90a), &format!("mma=wgmma,tile={tile}"));
        assert!(plan("256x128x128").is_ok() && plan("128x256x128").is_ok());
        for tile in ["256x144x128", "256x160x128"] {
            assert!(plan(tile).unwrap_err().to_string().contains("registers"), "{tile}");
        }
    }

    #[test]
    fn a_sum_that_would_take_minutes_to_compile_is_refused() {
        let problem = Problem::new(DType::F32, [512, 64], [64, 512]);
        let refusal = plan_for(&problem, registry::typical(Target::OpenCl), "tile=256x256x8,warps=1x1,stages=1");
        assert!(refusal.unwrap_err().to_string().contains("8192 instructions"));
    }

    #[test]
    fn what_an_intel_driver_withholds_is_planned_around() {
        let (bmg, square) = (registry::typical(Target::Bmg), |dtype| Problem::new(dtype, [4096, 4096], [4096, 4096]));
        let old = Chip { block_io: false, tf32_mma: false, double_rate: 0.0, ..bmg };
        let plan = plan_for(&square(DType::Bf16), old, "").unwrap();
        assert!(plan.contains("mma=dpas") && plan.contains("copy=load"), "{plan}");
        let [new, fallback] =
            [bmg, old].map(|chip| plan_for(&square(DType::F32).precision(Precision::Tf32), chip, "").unwrap());
        assert!(new.contains("mma=dpas") && fallback.contains("mma=fma"));
        assert!(plan_for(&square(DType::F64), old, "").unwrap_err().to_string().contains("no f64"));
    }

    #[test]
    fn plans_that_an_intel_gpu_cannot_launch_are_refused() {
        let bmg = Chip { threads_per_block: 1024, ..registry::typical(Target::Bmg) };
        for (fixed, reason) in [("mma=fma,tile=64x64x8,warps=8x4,grf=large", "allows 512"), ("swizzle=77", "0, 32, 64")]
        {
            let refusal = plan_for(&Problem::new(DType::Bf16, [64, 64], [64, 64]), bmg, fixed).unwrap_err();
            assert!(refusal.to_string().contains(reason), "{refusal}");
        }
    }
}
