//! Ranks the plans that the planner does not choose: which are worth timing, and why each lost.

use std::collections::HashSet;

use kernels::problem::{Chip, Config, Evict, Fixup, Plan, Product, Result, StoreKind};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Spec;

use super::search::{Search, Verdict};
use super::{Choice, choose};

/// Up to `count` different feasible plans, the planner's choice first.
///
/// The candidates differ in what the cost model sees well, such as the tile. It is nearly blind to the stages, the tile
/// order and the store, so every second place goes to a *relative* of a good candidate, which differs in one of those.
pub(crate) fn ranked(product: &Product, chip: &Chip, fixed: Plan, count: usize) -> Result<Vec<Plan>> {
    let best = choose(product, chip, fixed)?;
    if count <= 1 {
        return Ok(vec![best.plan(); count]);
    }
    let fixed = super::fixed(product, chip, fixed)?;
    let search = Search::new(product, chip, fixed);
    let mut candidates = by_cost(&search);
    candidates.insert(0, (best.seconds, best.spec));
    let mut relatives = candidates.iter().flat_map(|(_, spec)| {
        let configs = relatives(spec.config, fixed).into_iter();
        configs
            .map(|config| Spec { config, ..spec.clone() })
            .filter(|spec| feasible(&search, spec, search.judge(spec)).is_some())
    });

    let (mut plans, mut seen) = (Vec::new(), HashSet::new());
    let mut candidates = candidates.iter().map(|(_, spec)| spec.clone());
    while plans.len() < count {
        let mut is_new = |spec: &Spec| seen.insert(identity(Geometry { product, spec }));
        let pair = [candidates.find(&mut is_new), relatives.find(&mut is_new)];
        if pair.iter().all(Option::is_none) {
            break;
        }
        plans.extend(pair.into_iter().flatten().map(|spec| Plan::from(spec.config)));
    }
    plans.truncate(count);
    Ok(plans)
}

/// Each candidate but `chosen` with its predicted seconds, the fastest first; then the infeasible ones with the reason,
/// those that passed the most checks first.
pub(crate) fn dropped(product: &Product, chip: &Chip, fixed: Plan, chosen: Plan) -> Vec<(Plan, Result<f64, String>)> {
    let fixed = super::fixed(product, chip, fixed).unwrap_or(fixed);
    let (mut all, mut seen) = (Vec::new(), HashSet::from([chosen]));
    Search::new(product, chip, fixed).judge_all(|spec, verdict| {
        all.extend(seen.insert(spec.config.into()).then(|| (spec.config.into(), verdict.map(|(seconds, _)| seconds))));
    });
    all.sort_by(|(_, one), (_, other)| match (one, other) {
        (Ok(one), Ok(other)) => one.total_cmp(other),
        (Err(one), Err(other)) => other.hurdle.cmp(&one.hurdle),
        _ => one.is_err().cmp(&other.is_err()),
    });
    all.into_iter().map(|(plan, verdict)| (plan, verdict.map_err(|rejection| rejection.reason))).collect()
}

/// A candidate, if it is feasible and keeps clear of a watchdog.
fn feasible(search: &Search<'_>, spec: &Spec, verdict: Verdict) -> Option<Choice> {
    let choice = verdict.ok().map(|(seconds, needs)| Choice { spec: spec.clone(), needs, seconds });
    choice.filter(|choice| choice.is_brief(search.product, search.chip))
}

/// The feasible candidates, the fastest first. Ties keep their order, as in [`choose`].
fn by_cost(search: &Search<'_>) -> Vec<(f64, Spec)> {
    let mut all = Vec::new();
    search.judge_all(|spec, verdict| all.extend(feasible(search, spec, verdict).map(|it| (it.seconds, it.spec))));
    all.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    all
}

/// A key that is equal for plans that launch the same kernel in the same way.
fn identity(geometry: Geometry<'_>) -> Config {
    let (config, [rows, columns]) = (geometry.spec.config, geometry.grid());
    let raster = if columns == 1 { 1 } else { (config.raster as usize).min(rows) as u32 };
    Config { raster, fixup: if config.split == 1 { Fixup::Last } else { config.fixup }, ..config }
}

/// Configs that differ from `config` in one field that is not fixed. Not all are feasible.
fn relatives(config: Config, fixed: Plan) -> Vec<Config> {
    let Config { stages, raster, split, tile: [m, n, k], warps: [down, across], .. } = config;
    let mut all = Vec::new();
    macro_rules! vary {
        ($($field:ident: $values:expr;)*) => {$(
            all.extend($values.into_iter().filter(|_| fixed.$field.is_none()).map(|$field| Config { $field, ..config }));
        )*};
    }
    vary! {
        stages: [stages - 1, stages + 1, stages.div_ceil(2)].map(|stages| stages.max(1));
        raster: [raster.div_ceil(2), 2 * raster, 1];
        defer: [!config.defer];
        persistent: [!config.persistent];
        evict: [Evict::None, Evict::A, Evict::B];
        split: [split.div_ceil(2), split + split.div_ceil(2)];
        tile: [[m, n, 2 * k], [m, n, k.div_ceil(2)]];
        warps: [[across, down]];
    }
    // Only a TMA store can be deferred.
    let stores = StoreKind::ALL.iter().copied().filter(|_| fixed.store.is_none());
    all.extend(stores.map(|store| Config { store, defer: fixed.defer.unwrap_or(false), ..config }));
    // A plan with a number too large for the plan parser could not be stored.
    all.retain(|&relative| relative != config && Plan::from(relative).check().is_ok());
    all
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, Target};
    use kernels::registry;

    use crate::api::layout::Layout;
    use crate::api::problem::Problem;

    use super::*;

    fn product(m: usize) -> Product {
        Problem::new(DType::Bf16, [m, 4096], Layout::from([4096, 4096]).t()).validate(64).unwrap()
    }

    #[test]
    fn the_ranking_starts_with_the_default_and_holds_different_plans_that_need_no_completing() {
        for (target, m) in [(Target::Sm90a, 4096), (Target::Sm90a, 16), (Target::Sm80, 4096), (Target::Bmg, 4096)] {
            let (product, chip) = (product(m), registry::typical(target));
            let plans = ranked(&product, &chip, Plan::default(), 200).unwrap();
            assert_eq!(plans[0], choose(&product, &chip, Plan::default()).unwrap().plan());
            assert_eq!(plans.iter().collect::<HashSet<_>>().len(), 200, "{target}");
            assert!(plans.iter().all(|&plan| choose(&product, &chip, plan).unwrap().plan() == plan));
        }
    }

    #[test]
    fn the_top_varies_what_the_cost_model_cannot_see_unless_that_is_fixed() {
        let (product, chip) = (product(4096), registry::typical(Target::Sm90a));
        let plans = ranked(&product, &chip, Plan::default(), 20).unwrap();
        let best = plans[0];
        let varies = |reset: fn(Plan, Plan) -> Plan| plans[1..].iter().any(|&plan| reset(plan, best) == best);
        assert!(varies(|plan, best| Plan { stages: best.stages, ..plan }));
        assert!(varies(|plan, best| Plan { raster: best.raster, ..plan }));
        let stored_as_best = |plan| Plan { store: best.store, defer: best.defer, ..plan };
        assert!(plans.iter().any(|&plan| plan.store != best.store && stored_as_best(plan) == best));

        let plans = ranked(&product, &chip, "stages=3,raster=4".parse().unwrap(), 200).unwrap();
        assert!(plans.iter().all(|plan| (plan.stages, plan.raster) == (Some(3), Some(4))));
    }
}
