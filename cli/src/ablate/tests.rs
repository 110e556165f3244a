//! Tests the ladder and the removals for chips that need not be present, with the planner that `emit` uses.

use anygemm::plan::MmaKind;
use anygemm::{Plan, Target};

use super::ladder::ladder;
use super::removals::removals;
use super::variants::{Search, Variant};
use crate::workload::Workload;

/// The ladder, the removals and the default plan. `columns` are those of a problem file.
fn views(target: Target, columns: &str) -> (Vec<Variant>, Vec<Variant>, Plan) {
    let case = Workload::default().with("m=4096 n=4096 k=4096").with(columns).case().unwrap();
    let mut complete = |plan| Ok(anygemm::emit(&case.problem(), target, plan)?.plan());
    let best = complete(Plan::default()).unwrap();
    let mut search = Search { case, best, complete: &mut complete };
    (ladder(&mut search), removals(&mut search), best)
}

fn describe(view: &[Variant]) -> String {
    let line = |Variant { optimisation, plan, changes, obstacle }: &Variant| {
        let why = plan.as_ref().err().map(|error| error.verdict()).or(obstacle.clone()).unwrap_or_default();
        format!("{}: {changes} {why}\n", optimisation.name)
    };
    view.iter().map(line).collect()
}

#[test]
fn hopper_climbs_through_each_generation_of_instructions_and_copies() {
    let (ladder, removals, _) = views(Target::Sm90a, "");
    let steps =
        ["mma=wmma", "mma=mma.sync", "pad=16", "swizzle=128", "copy=async", "copy=tma", "mma=wgmma", "store=tma"];
    let places = steps.map(|step| ladder.iter().position(|rung| rung.changes.to_string().contains(step)).expect(step));
    assert!(places.is_sorted_by(|lower, higher| lower < higher), "{}", describe(&ladder));
    assert!(ladder.len() >= 15 && ladder.iter().all(|rung| rung.plan.is_ok()), "{}", describe(&ladder));
    assert!(
        describe(&removals).contains("copy=async cannot exist: mma=wgmma needs copy=tma"),
        "{}",
        describe(&removals)
    );
}

#[test]
fn every_ladder_goes_from_a_naive_kernel_to_the_default_plan_in_small_steps() {
    let hopper = ["", "m=16", "m=4095 n=4095 k=4095", "m=64 n=64 k=64 batch=4096", "m=128 n=128 k=65536", "op=sparse"];
    let others =
        ["op=softmax n=1024", "op=grouped m=256 batch=8", "input=e4m3", "input=i8 layout=rr", "input=f32", "input=c64"];
    let chips = [Target::Sm70, Target::Sm75, Target::Sm80, Target::Dg2, Target::Mtl, Target::Bmg, Target::OpenCl];
    let hopper = hopper.into_iter().chain(others).map(|columns| (Target::Sm90a, columns));
    for (target, columns) in hopper.chain(chips.map(|chip| (chip, ""))) {
        let (ladder, removals, best) = views(target, columns);
        let all = format!("{target} {columns}\n{}\n{}", describe(&ladder), describe(&removals));
        let plans: Vec<_> = ladder.iter().filter_map(|rung| rung.plan.clone().ok()).collect();
        let naive = plans[0];
        assert!(matches!(naive.mma, Some(MmaKind::FMA | MmaKind::DP4A)) && naive.stages == Some(1), "{all}");
        assert!(plans.len() >= 6 && plans.last() == Some(&best), "{all}");
        assert!(ladder.iter().all(|rung| rung.changes.to_string().split(',').count() <= 4), "{all}");
        assert!(removals[1..].iter().all(|row| row.plan.as_ref().ok() != Some(&best)), "{all}");
    }
}
