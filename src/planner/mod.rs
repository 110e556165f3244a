//! Completes a plan: [`search`] goes through the candidates, drops each infeasible one with a reason, and takes the one
//! that the [`cost`] model finds fastest. A call that is not prepared takes a member of its [`family`] instead. The
//! planner knows chips only by their properties.

#[cfg(test)]
mod bank_tests;
mod cost;
#[cfg(test)]
mod default_tests;
mod family;
mod feasibility;
pub(crate) mod fit;
mod grids;
mod invariant;
mod kind;
mod order;
mod outlines;
pub(crate) mod ozaki;
mod pipelines;
mod ranking;
pub(crate) mod samples;
mod search;
mod watchdog;

use kernels::generate;
use kernels::problem::{Chip, Error, Plan, Product, Repack, Result};
use kernels::schedule::geometry::Geometry;
use kernels::tile::needs::unworded;
use kernels::tile::{Needs, Rejection, Spec};
use tracing::Level;

use self::search::{Goal, Search};

pub(crate) use self::family::Family;
pub(crate) use self::kind::Kind;
pub(crate) use self::order::Order;
pub(crate) use self::outlines::routes;
pub(crate) use self::ranking::{dropped, ranked};

/// A complete plan that is feasible on its chip.
#[derive(Clone)]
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

/// How many blocks of a feasible spec's GEMM kernel the chip holds at once; 0 if it has none.
pub(crate) fn resident(spec: &Spec, chip: &Chip) -> usize {
    let needs = spec.method.series.is_none().then(|| generate::needs(spec).ok()).flatten();
    needs.map_or(0, |needs| chip.sms * needs.blocks_per_sm(chip)) as usize
}

/// The best plan for `product`, which is not empty, among those that agree with `plan`.
pub(crate) fn choose(product: &Product, chip: &Chip, plan: Plan) -> Result<Choice> {
    feasibility::check_matrices(product, chip)?;
    choose_for_driver(product, chip, plan).map_err(|error| {
        shortfall(product, chip, plan).map_or(error, |what| refusal(product, chip, plan, format!("the kernel {what}")))
    })
}

/// The fields that all members of the [`Family`] for `product` must have, or why the chip cannot multiply it.
pub(crate) fn kept_by_family(product: &Product, chip: &Chip) -> Result<Plan> {
    feasibility::check_matrices(product, chip)?;
    invariant::narrow(product, chip, Plan::default())
}

/// A plan for `product` alone that gives the bits of a family's `member`, if there is one that should be faster,
/// or if it is the plan that a prepared call gets.
pub(crate) fn specialise(product: &Product, chip: &Chip, member: &Choice) -> Option<Choice> {
    let order = Order::of(member.geometry(product));
    let fixed = order.fields.completed_by(kept_by_family(product, chip).ok()?);
    let Spec { unpromoted_splits, ascending, .. } = member.spec;
    let like = Spec { unpromoted_splits, ascending, ..outlines::first(product, chip, fixed) };
    let best = unworded(|| Search { goal: Goal::SameBits(&like, order), ..Search::new(product, chip, fixed) }.best());
    let is_prepared = |config| choose(product, chip, Plan::default()).is_ok_and(|own| own.spec.config == config);
    best.filter(|best| best.spec.key() != member.spec.key() && best.is_brief(product, chip))
        .filter(|best| best.seconds <= member.seconds || is_prepared(best.spec.config))
}

/// What the driver of `chip` lacks, if a later one would have a plan.
pub(crate) fn shortfall(product: &Product, chip: &Chip, plan: Plan) -> Option<String> {
    let later = chip.ptx.successors().find(|&ptx| choose_for_driver(product, &chip.loading(ptx), plan).is_ok());
    later.map(|ptx| ptx.shortfall(chip.ptx))
}

/// [`choose`], without asking whether a later driver would have a plan.
fn choose_for_driver(product: &Product, chip: &Chip, plan: Plan) -> Result<Choice> {
    let fixed = fixed(product, chip, plan)?;
    let find = |fixed| {
        let search = || Search::new(product, chip, fixed).best();
        if tracing::enabled!(Level::TRACE) { search() } else { unworded(search) }
    };
    let best = find(fixed).ok_or_else(|| furthest_reason(product, chip, fixed));
    best.and_then(|best| watchdog::shorten(best, (product, chip, fixed), find))
        .map_err(|reason| refusal(product, chip, plan, reason))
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
    let exists = |&plan: &Plan| unworded(|| Search::new(product, chip, plan).best()).is_some();
    Ok(repacks.map(|repack| Plan { repack, ..fixed }).into_iter().find(exists).unwrap_or(fixed))
}

/// Why the candidate that passed the most checks is infeasible.
fn furthest_reason(product: &Product, chip: &Chip, fixed: Plan) -> String {
    let mut furthest: Option<Rejection> = None;
    Search::new(product, chip, fixed).judge_all(|_, verdict| match verdict {
        Err(rejection) if furthest.as_ref().is_none_or(|furthest| rejection.hurdle > furthest.hurdle) => {
            furthest = Some(rejection);
        }
        _ => {}
    });
    furthest.map(|rejection| rejection.reason).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, Precision, Target};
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
