//! Holds the model against measured times, and fits its weights and its residual to them.
//!
//! The sweep has a line for each problem, with the card and the columns `op input output m n k batch layout` of a
//! problem file. Under it, each indented line has a plan's microseconds and the fields in which it differs from the
//! plan before.

mod descent;
mod network;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kernels::problem::{Chip, Config, DType, Plan, Precision, Product, Target};
use kernels::registry;
use kernels::schedule::geometry::Geometry;
use kernels::tile::needs::unworded;
use kernels::tile::{Needs, Spec};

use super::residual::{LEARNT, Unit, residual};
use super::traits::Traits;
use super::{FITTED, Model, Weights};
use crate::api::expr::{Expr, Pairs};
use crate::api::layout::Layout;
use crate::api::problem::Problem;
use crate::planner::finalists::pick;
use crate::planner::{Choice, choose, finalists_of, judge_each};

use rayon::prelude::*;
use testkit::needs::runs_slow_cases;

/// The benchmark's problems are the commonest in programs, so each counts as this many drawn ones.
const SUITE_VOTES: f64 = 10.0;

struct Sweep {
    name: String,
    chip: Chip,
    product: Product,
    /// The seconds of each plan.
    timings: Vec<(Spec, Needs, f64)>,
    /// Which of them the planner has to choose from. The others are their relatives.
    offered: Vec<usize>,
    /// How often it counts in a fit.
    votes: f64,
}

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// The card and the problem of a line.
fn title(line: &str) -> (Chip, Product) {
    let (card, problem) = line.split_once(' ').unwrap();
    let (gibibytes, bandwidth, mebibytes) = match card {
        "H100" => (79, 3.352e12, 50),
        "H200" => (140, 4.814e12, 60),
        _ => panic!("{line}"),
    };
    let (memory, cache) = (gibibytes << 30, f64::from(mebibytes << 20));
    (Chip { memory, bandwidth, cache, ..registry::typical(Target::Sm90a) }, product(problem))
}

fn product(line: &str) -> Product {
    let [op, input, output, m, n, k, batch, layout] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let [m, n, k, batch] = [m, n, k, batch].map(|size| size.parse::<usize>().unwrap());
    let (input, precision) = match input {
        "tf32" => (DType::F32, Precision::Tf32),
        "tf32x3" => (DType::F32, Precision::Tf32x3),
        _ => (input.parse().unwrap(), Precision::Full),
    };
    let matrices = |batch, rows, columns, by_rows| match by_rows {
        true => Layout::from([batch, rows, columns]),
        false => Layout::from([batch, columns, rows]).t(),
    };
    let (b, output) = (matrices(batch, k, n, layout.ends_with('r')), output.parse().unwrap());
    let plain = |a| Problem::new(input, a, b).precision(precision);
    let (whole, d) = (plain(matrices(batch, m, k, layout.starts_with('r'))), [batch, m, n]);
    let problem = match op {
        "plain" => whole.output(output, d),
        "sparse" => whole.sparse([true, false]).output(output, d),
        "softmax" => whole.output(output, d).epilogue(|acc| acc.softmax()),
        "bias_gelu" => whole.output(output, d).epilogue(|acc| (acc + Expr::placeholder(output, [1, n])).gelu_tanh()),
        "swiglu" => whole.output(output, [batch, m, n / 2]).epilogue(|acc| acc.swiglu(Pairs::SideBySide)),
        "gather" => plain([4 * batch * m, k].into()).gather_rows(DType::I64, [batch, m]).output(output, d),
        "grouped" => plain([batch * m, k].into()).groups(DType::I32, batch).output(output, [batch * m, n]),
        _ => panic!("{line}"),
    };
    problem.validate(16).unwrap()
}

/// Every `stride`th problem of the measurements.
fn sweeps(stride: usize) -> Vec<Sweep> {
    let (text, mut sweeps, mut fields) =
        (fs::read_to_string(file("scripts/sweep.txt")).unwrap(), Vec::new(), BTreeMap::new());
    let mut problems = 0;
    for line in text.lines() {
        problems += usize::from(!line.starts_with(' '));
        let is_taken = (problems - 1) % stride == 0;
        let Some(timing) = line.strip_prefix(' ') else {
            let (chip, product) = title(line);
            sweeps.extend(is_taken.then(|| Sweep {
                name: line.into(),
                chip,
                product,
                timings: vec![],
                offered: vec![],
                votes: 1.0,
            }));
            continue;
        };
        let (microseconds, changes) = timing.split_once(' ').unwrap();
        fields.extend(changes.split(',').map(|setting| (setting.split('=').next(), setting)));
        if !is_taken {
            continue;
        }
        let plan = fields.values().copied().collect::<Vec<_>>().join(",").parse().unwrap();
        let Sweep { chip, product, timings, .. } = sweeps.last_mut().unwrap();
        let Choice { spec, needs, .. } = choose(product, chip, plan).unwrap();
        timings.push((spec, needs, microseconds.parse::<f64>().unwrap() * 1e-6));
    }
    sweeps.par_iter_mut().for_each(|Sweep { chip, product, timings, offered, .. }| {
        let hear = |spec: &Spec, _| {
            // Tile order hardly changes the ranking, nor does a loop over one tile. The nearest timed plan stands in.
            let (Config { raster, persistent, .. }, config) = (spec.config, |index: &usize| timings[*index].0.config);
            let has_waves = Geometry { product, spec }.pieces() * spec.cluster_size() as usize > chip.sms as usize;
            let is_alike = |other: Config| {
                Config { raster, persistent, ..other } == spec.config && (other.persistent == persistent || !has_waves)
            };
            let alike = (0..timings.len()).filter(|index| is_alike(config(index)));
            offered.extend(
                alike.min_by_key(|index| {
                    (config(index).raster.abs_diff(raster), config(index).persistent != persistent)
                }),
            );
        };
        unworded(|| judge_each(product, chip, Plan::default(), hear));
    });
    sweeps
}

impl Sweep {
    /// Whether it is among the fifth of the drawn problems on which a residual is tried that has not seen them.
    fn is_spared(&self) -> bool {
        self.votes == 1.0 && self.name.bytes().map(usize::from).sum::<usize>().is_multiple_of(5)
    }

    fn models<'a>(&'a self, weights: &'a Weights) -> impl Iterator<Item = Model<'a>> {
        let Self { chip, product, timings, .. } = self;
        timings.iter().map(move |(spec, needs, _)| Model::new(Geometry { product, spec }, *needs, chip, weights))
    }

    fn traits(&self, weights: &Weights) -> Vec<Traits> {
        self.models(weights).map(|model| model.traits()).collect()
    }

    fn best(&self) -> f64 {
        self.timings.iter().map(|timing| timing.2).fold(f64::INFINITY, f64::min)
    }

    /// The logarithms of each plan's time by the formulas and as measured, over the best measured one.
    fn compare(&self, weights: &Weights) -> Vec<[f64; 2]> {
        let best = self.best();
        let both = self.models(weights).zip(&self.timings).map(|(model, timing)| [model.seconds(), timing.2]);
        both.map(|both| both.map(|seconds| (seconds / best).ln())).collect()
    }

    /// The plan that the model likes best, and the logarithm of what that loses.
    fn regret(&self, weights: &Weights, units: &[Unit]) -> (usize, f64) {
        let (all, traits, mut finalists) = (self.compare(weights), self.traits(weights), self.offered.clone());
        finalists.sort_by(|&one, &other| all[one][0].total_cmp(&all[other][0]));
        finalists.dedup();
        let (best, kernels) = (self.best(), |plan: usize| self.timings[plan].0.passes().count());
        let closer = |plan: usize| (best * (all[plan][0] + residual(units, &traits[plan])).exp(), kernels(plan));
        let (place, _) =
            pick(finalists.iter().map(|&plan| all[plan][0].exp()), |place| closer(finalists[place])).unwrap();
        (finalists[place], all[finalists[place]][1])
    }
}

fn mean_regret(sweeps: &[&Sweep], weights: &Weights, units: &[Unit]) -> f64 {
    (sweeps.iter().map(|sweep| sweep.regret(weights, units).1).sum::<f64>() / sweeps.len() as f64).exp()
}

#[test]
fn the_models_favourite_is_within_3_percent_of_the_fastest_measured_plan() {
    let sweeps = sweeps(if runs_slow_cases() { 1 } else { 7 });
    let [regret, by_formulas] = [&LEARNT[..], &[]].map(|units| mean_regret(&Vec::from_iter(&sweeps), &FITTED, units));
    assert!(regret < 1.03, "{regret}");
    // The residual must not hide a decay of the formulas, which are all that other chips have.
    assert!(by_formulas < 1.05, "{by_formulas}");
}

#[test]
fn the_shortlist_loses_next_to_nothing() {
    let loss = |line: &str| {
        let ((chip, product), mut least) = (title(line), f64::INFINITY);
        judge_each(&product, &chip, Plan::default(), |_, verdict| least = verdict.map_or(least, |(t, _)| t.min(least)));
        (finalists_of(&product, &chip, Plan::default()).0[0].seconds / least, line.to_owned())
    };
    let text = fs::read_to_string(file("scripts/sweep.txt")).unwrap();
    let titles: Vec<_> = text.lines().filter(|line| !line.starts_with(' ')).collect();
    let losses = titles
        .par_iter()
        .step_by(titles.len().div_ceil(if runs_slow_cases() { 1200 } else { 200 }))
        .map(|line| unworded(|| loss(line)));
    let losses: Vec<_> = losses.filter(|&(loss, _)| loss > 1.0).collect();
    assert!(losses.len() <= 10 && losses.iter().all(|&(loss, _)| loss < 1.03), "{losses:#.3?}");
}

#[test]
#[ignore = "it rewrites the weights and the residual"]
fn refit() {
    let (mut sweeps, path) = (sweeps(1), file("src/planner/cost/weights.rs"));
    let suite = fs::read_to_string(file("cli/suite.csv")).unwrap().replace(',', " ");
    let is_in_suite = |sweep: &&mut Sweep| sweep.name.split_once(' ').is_some_and(|(_, row)| suite.contains(row));
    sweeps.iter_mut().filter(is_in_suite).for_each(|sweep| sweep.votes = SUITE_VOTES);
    let mut weights = descent::fit(&sweeps, FITTED);
    let sweeps: Vec<_> = sweeps.iter().collect();
    let units = network::train(&sweeps, &weights);
    for sweep in &sweeps {
        let (plan, regret) = sweep.regret(&weights, &units);
        println!("{:5.1}% {}: {}", 100.0 * regret.exp_m1(), sweep.name, Plan::from(sweep.timings[plan].0.config));
    }
    let [before, after] =
        [(FITTED, &*LEARNT), (weights, &units)].map(|(weights, units)| mean_regret(&sweeps, &weights, units));
    println!("the favourite takes {after:.4} of the best time, and took {before:.4}");
    assert!(after.is_finite());
    let (spared, taught): (Vec<&Sweep>, Vec<_>) = sweeps.iter().partition(|sweep| sweep.is_spared());
    let [without, with] =
        [vec![], network::train(&taught, &weights)].map(|units| mean_regret(&spared, &weights, &units));
    println!("on problems that the residual has not seen, it takes {with:.4}, and {without:.4} by the formulas alone");

    let line = |unit: &Unit| unit.map(|number| format!("{number:.4}")).join(" ") + "\n";
    fs::write(file("src/planner/cost/residual.txt"), units.iter().map(line).collect::<String>()).unwrap();

    let values: BTreeMap<_, _> =
        weights.each().into_iter().map(|(name, value)| (format!("    {name}"), *value)).collect();
    let rewrite = |line: &str| match line.split_once(" = ").and_then(|(name, _)| values.get_key_value(name)) {
        Some((name, value)) => format!("{name} = {:?},\n", format!("{value:.2e}").parse::<f64>().unwrap()),
        None => format!("{line}\n"),
    };
    fs::write(&path, fs::read_to_string(&path).unwrap().lines().map(rewrite).collect::<String>()).unwrap();
}
