//! Holds the model against measured times, and fits its weights to them.
//!
//! The sweep has a line for each problem, with the columns `op input output m n k batch layout` of a problem file. Under it,
//! each indented line has a plan's microseconds and the fields in which it differs from the plan before.

mod descent;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::super::{check, choose, judge_each, search};
use super::{Chip, FITTED, Geometry, Model, Needs, Product, Spec, Weights};
use crate::kernels::needs::unworded;
use crate::kernels::plan::Config;
use crate::{DType, Expr, Layout, Pairs, Plan, Precision, Problem, Target};

/// The benchmark's problems are the commonest in programs, so each counts as this many drawn ones.
const SUITE_VOTES: f64 = 10.0;

struct Sweep {
    name: String,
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

/// The card that the sweep is from.
fn h200() -> Chip {
    Chip { memory: 140 << 30, bandwidth: 4.814e12, cache: f64::from(60 << 20), ..Chip::typical(Target::Sm90a) }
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

fn sweeps() -> Vec<Sweep> {
    let (text, mut sweeps, mut fields) =
        (fs::read_to_string(file("scripts/sweep.txt")).unwrap(), Vec::new(), BTreeMap::new());
    for line in text.lines() {
        let Some(timing) = line.strip_prefix(' ') else {
            sweeps.push(Sweep {
                name: line.into(),
                product: product(line),
                timings: Vec::new(),
                offered: Vec::new(),
                votes: 1.0,
            });
            continue;
        };
        let (microseconds, changes) = timing.split_once(' ').unwrap();
        fields.extend(changes.split(',').map(|setting| (setting.split('=').next(), setting)));
        let plan = fields.values().copied().collect::<Vec<_>>().join(",").parse().unwrap();
        let Sweep { product, timings, .. } = sweeps.last_mut().unwrap();
        let spec = choose(product, &h200(), plan).unwrap().spec;
        let needs = check(Geometry { product, spec: &spec }, &h200()).unwrap();
        timings.push((spec, needs, microseconds.parse::<f64>().unwrap() * 1e-6));
    }
    sweeps.par_iter_mut().for_each(|Sweep { product, timings, offered, .. }| {
        judge_each(product, &h200(), Plan::default(), |spec, _| {
            // The tile order hardly changes the ranking, nor does a loop over one tile. The nearest that was timed stands in.
            let (Config { raster, persistent, .. }, config) = (spec.config, |index: &usize| timings[*index].0.config);
            let has_waves = Geometry { product, spec }.pieces() * spec.cluster_size() as usize > h200().units as usize;
            let is_alike = |other: Config| {
                Config { raster, persistent, ..other } == spec.config && (other.persistent == persistent || !has_waves)
            };
            let alike = (0..timings.len()).filter(|index| is_alike(config(index)));
            offered.extend(
                alike.min_by_key(|index| {
                    (config(index).raster.abs_diff(raster), config(index).persistent != persistent)
                }),
            );
        });
    });
    sweeps
}

impl Sweep {
    /// The logarithms of each plan's predicted and measured time, over the best measured one.
    fn compare(&self, weights: &Weights) -> Vec<[f64; 2]> {
        let (best, chip) = (self.timings.iter().map(|timing| timing.2).fold(f64::INFINITY, f64::min), h200());
        let both = |(spec, needs, seconds): &(Spec, Needs, f64)| {
            [Model::new(Geometry { product: &self.product, spec }, *needs, &chip, weights).seconds(), *seconds]
        };
        self.timings.iter().map(|timing| both(timing).map(|seconds| (seconds / best).ln())).collect()
    }

    /// The plan that the model likes best, and the logarithm of what that loses.
    fn regret(&self, weights: &Weights) -> (usize, f64) {
        let all = self.compare(weights);
        let plans = self.offered.iter().map(|&plan| (plan, all[plan]));
        plans.min_by(|a, b| a.1[0].total_cmp(&b.1[0])).map(|(plan, [_, measured])| (plan, measured)).unwrap()
    }
}

fn mean_regret(sweeps: &[Sweep], weights: &Weights) -> f64 {
    (sweeps.iter().map(|sweep| sweep.regret(weights).1).sum::<f64>() / sweeps.len() as f64).exp()
}

#[test]
fn the_models_favourite_is_within_3_percent_of_the_fastest_measured_plan() {
    let regret = mean_regret(&sweeps(), &FITTED);
    assert!(regret < 1.03, "{regret}");
}

#[test]
fn the_shortlist_loses_next_to_nothing() {
    let loss = |line: &str| {
        let (product, mut least) = (product(line), f64::INFINITY);
        judge_each(&product, &h200(), Plan::default(), |_, verdict| {
            least = verdict.map_or(least, |(t, _)| t.min(least))
        });
        (search(&product, &h200(), Plan::default()).unwrap().seconds / least, line.to_owned())
    };
    let text = fs::read_to_string(file("scripts/sweep.txt")).unwrap();
    let losses = text.par_lines().filter(|line| !line.starts_with(' ')).map(|line| unworded(|| loss(line)));
    let losses: Vec<_> = losses.filter(|&(loss, _)| loss > 1.0).collect();
    assert!(losses.len() <= 10 && losses.iter().all(|&(loss, _)| loss < 1.03), "{losses:#.3?}");
}

#[test]
#[ignore = "it rewrites the weights"]
fn refit() {
    let (mut sweeps, path) = (sweeps(), file("src/planner/cost/weights.rs"));
    let suite = fs::read_to_string(file("cli/suite.csv")).unwrap().replace(',', " ");
    sweeps.iter_mut().filter(|sweep| suite.contains(&sweep.name)).for_each(|sweep| sweep.votes = SUITE_VOTES);
    let mut weights = descent::fit(&sweeps, FITTED);
    for sweep in &sweeps {
        let (plan, regret) = sweep.regret(&weights);
        println!("{:5.1}% {}: {}", 100.0 * regret.exp_m1(), sweep.name, Plan::from(sweep.timings[plan].0.config));
    }
    let [before, after] = [FITTED, weights].map(|weights| mean_regret(&sweeps, &weights));
    println!("the favourite takes {after:.4} of the best time, and took {before:.4}");
    assert!(after.is_finite());

    let values: BTreeMap<_, _> =
        weights.each().into_iter().map(|(name, value)| (format!("    {name}"), *value)).collect();
    let rewrite = |line: &str| match line.split_once(" = ").and_then(|(name, _)| values.get_key_value(name)) {
        Some((name, value)) => format!("{name} = {:?},\n", format!("{value:.2e}").parse::<f64>().unwrap()),
        None => format!("{line}\n"),
    };
    fs::write(&path, fs::read_to_string(&path).unwrap().lines().map(rewrite).collect::<String>()).unwrap();
}
