//! What the planner does by default on chips that have not been calibrated, and how a calibration changes that.

use std::collections::HashSet;

use kernels::problem::costs::Costs;
use kernels::problem::{DType, Target};
use kernels::registry;

use super::fit::{self, Timings};
use super::*;
use crate::api::expr::Expr;
use crate::api::layout::Layout;
use crate::api::problem::Problem;

fn linear(dtype: DType, [batch, m, n, k]: [usize; 4]) -> Problem {
    Problem::new(dtype, [batch, m, k], Layout::from([batch, n, k]).t())
}

fn best(problem: &Problem, chip: &Chip) -> Choice {
    choose(&problem.validate(64).unwrap(), chip, Plan::default()).unwrap()
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

#[test]
fn large_products_get_tiles_near_the_defaults_of_cutlass_and_sycl_tla() {
    use Target::*;
    // CUTLASS's default configurations for 16-bit floats, and its builder's for Hopper; sycl-tla's for Intel.
    let defaults: [(&[Target], [u32; 2]); 3] = [
        (&[Sm70, Sm75, Sm80, Sm86, Sm89, Sm90a], [128, 256]),
        (&[Sm100, Sm120, Sm121], [128, 128]),
        (&[Dg2, ArlH, Pvc, Lnl, Bmg, Ptl], [256, 256]),
    ];
    let mut far = Vec::new();
    for (target, [rows, columns]) in
        defaults.iter().flat_map(|(targets, tile)| targets.iter().map(move |target| (target, tile)))
    {
        for sizes in [[4096; 3], [8192; 3], [16384, 4096, 4096], [4096, 14336, 4096]] {
            let [m, n, _] = best(&linear(DType::F16, [1, sizes[0], sizes[1], sizes[2]]), &registry::typical(*target))
                .spec
                .config
                .tile;
            let is_near = m.min(n) >= 128 && (rows * columns / 2..=rows * columns * 2).contains(&(m * n));
            far.extend((!is_near).then(|| format!("{m}x{n} for {sizes:?} on {target}")));
        }
    }
    assert!(far.is_empty(), "{far:#?}");
}

#[test]
fn warming_covers_the_kind_of_every_size() {
    let sizes = [1, 8, 77, 256];
    for (target, layout) in
        [Target::Sm90a, Target::Bmg].into_iter().flat_map(|target| (0..4).map(move |it| (target, it)))
    {
        let chip = registry::typical(target);
        let matrix = |[rows, columns]: [usize; 2], bit: u32| match layout >> bit & 1 {
            0 => Layout::from([rows, columns]),
            _ => Layout::from([columns, rows]).t(),
        };
        let product = |m, n, k| Problem::new(DType::Bf16, matrix([m, k], 0), matrix([k, n], 1)).validate(64).unwrap();
        let warmed = Kind::at_any_size(&product(2, 3, 4), &chip);
        for [m, n, k] in (0..64).map(|index| [index % 4, index / 4 % 4, index / 16].map(|place: usize| sizes[place])) {
            assert!(warmed.contains(&Kind::of(&product(m, n, k), &chip)), "{m}x{n}x{k} in layout {layout} on {target}");
        }
    }
}

#[test]
fn every_chip_has_its_rates_and_fewer_than_40_costs_within_their_ranges() {
    for mut chip in Target::ALL.iter().copied().map(registry::typical) {
        assert!(chip.costs.adjustable().count() < 40);
        assert_eq!(
            chip.costs == Costs::NOMINAL,
            !matches!(chip.target, Target::Sm90a | Target::VulkanHopper),
            "{}",
            chip.target
        );
        let target = chip.target;
        chip.adjustable().for_each(|(name, number, range)| assert!(range.contains(number), "{name} on {target}"));
    }
}

#[test]
fn the_search_loses_next_to_nothing_against_judging_every_candidate() {
    let chip = registry::typical(Target::Sm90a);
    let loss = |index: usize| {
        let problem = linear([DType::Bf16, DType::F32, DType::F64][index % 3], samples::sizes(1000 + index));
        let (product, mut least) = (problem.validate(64).unwrap(), f64::INFINITY);
        let search = Search::new(&product, &chip, Plan::default());
        unworded(|| search.judge_all(|_, verdict| least = verdict.map_or(least, |(seconds, _)| seconds.min(least))));
        best(&problem, &chip).seconds / least
    };
    let losses: Vec<_> = (0..60).map(loss).collect();
    assert!(geometric_mean(&losses) < 1.01, "{losses:.3?}");
}

#[test]
fn a_family_serves_every_size_and_what_takes_over_is_close_to_the_best_plan() {
    for target in [Target::Sm90a, Target::Sm86, Target::Bmg, Target::OpenCl] {
        let chip = registry::typical(target);
        let product = |sizes| linear(DType::F16, sizes).validate(64).unwrap();
        let kind = Kind::of(&product([1, 64, 64, 64]), &chip);
        let family = Family::new(&kind, &chip, Plan::default());
        assert!(family.size() <= 48);
        // These samples come after those that the family was chosen for.
        let sizes = (1000..1060)
            .map(samples::sizes)
            .map(|[batch, m, n, k]| [batch, m, n.next_multiple_of(32), k.next_multiple_of(32)]);
        let losses = sizes.map(product).map(|product| {
            assert!(Kind::of(&product, &chip) == kind);
            let (_, member) = family.choose(&product, &chip).unwrap();
            let warm = specialise(&product, &chip, &member).map_or(member.seconds, |own| own.seconds);
            warm / choose(&product, &chip, Plan::default()).unwrap().seconds
        });
        let losses: Vec<_> = losses.collect();
        assert!(geometric_mean(&losses) < 1.04, "{target}: {losses:.2?}");
    }
}

#[test]
fn warming_covers_batches_and_epilogues_with_few_kinds() {
    let chip = registry::typical(Target::Sm90a);
    let layer = |[m, n, k]: [usize; 3]| {
        let [bias, residual] = [Layout::from([n]), [m, n].into()].map(|layout| Expr::placeholder(DType::Bf16, layout));
        Problem::new(DType::Bf16, [m, k], Layout::from([n, k]).t()).epilogue(|acc| (acc + bias).gelu() + residual)
    };
    let attention = |[m, n, k]: [usize; 3]| Problem::new(DType::Bf16, [8, m, k], [8, k, n]);
    for problem in [&layer as &dyn Fn([usize; 3]) -> Problem, &attention] {
        let warmed: HashSet<_> =
            Kind::at_any_size(&problem([2, 30, 64]).validate(16).unwrap(), &chip).into_iter().collect();
        assert!(warmed.iter().filter(|kind| !kind.is_thin()).count() <= 8);
        for m in [1, 2, 77, 4096] {
            for [n, k] in [[64, 64], [2, 128], [1001, 1004], [4096, 6], [50257, 768]] {
                assert!(warmed.contains(&Kind::of(&problem([m, n, k]).validate(16).unwrap(), &chip)), "{m}x{n}x{k}");
            }
        }
    }
}

#[test]
fn a_fit_finds_the_rates_of_a_card_that_is_not_as_its_data_sheet_says() {
    let sheet = registry::typical(Target::Sm89);
    let costs = Costs { start: 1500.0, exposed_reads: 0.2, ..sheet.costs };
    let card = Chip { tensor_rate: 1300.0, bandwidth: 3.0 * sheet.bandwidth, costs, ..sheet };
    let time = |index| {
        let product = linear(DType::F16, samples::sizes(index)).validate(64).unwrap();
        let plans = ranked(&product, &sheet, Plan::default(), 21).unwrap().into_iter().step_by(5);
        let plans = plans.map(|plan| choose(&product, &card, plan).unwrap());
        Timings { plans: plans.map(|choice| (choice.spec, choice.needs, choice.seconds)).collect(), product }
    };
    let timings: Vec<_> = (0..30).map(time).collect();
    let mut fitted = fit::adjusted(&sheet, &timings);
    let unseen: Vec<_> = (30..50).map(time).collect();
    assert!(fit::error(&sheet, &unseen) > 1.0 && fit::error(&fitted, &unseen) < 0.05);
    assert!((1000.0..2000.0).contains(&fitted.tensor_rate), "{}", fitted.tensor_rate);
    assert_eq!(fitted.double_rate, sheet.double_rate, "nothing was timed in f64");
    fitted.adjustable().for_each(|(name, number, range)| assert!(range.contains(number), "{name}"));
}
