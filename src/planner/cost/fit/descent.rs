//! Finds the weights with the least loss. The model is dear to evaluate, so each round descends on its tangent, in
//! the logarithms of times and of weights.

use rayon::prelude::*;

use super::{Sweep, Weights};

const KEENNESS: Keenness = Keenness { blur: 0.01, weight: 1.0 };
/// Errors in the logarithm of a time count as squares up to about this.
const USUAL_ERROR: f64 = 0.03;
/// How much an error counts that all plans of a problem share.
const BIAS: f64 = 0.09;
/// The cost of moving a weight in one round, which keeps one that hardly matters where it is.
const DAMPING: f64 = 0.3;
const ROUNDS: usize = 12;
/// Each step of a round moves a weight by up to about this share.
const STEPS: usize = 150;
const STRIDE: f64 = 0.005;
/// The share by which a weight is moved to find its slopes.
const NUDGE: f64 = 0.01;

/// How much a loss is about what the model's favourites lose.
#[derive(Clone, Copy)]
pub struct Keenness {
    /// The share of a time within which the model is not trusted to tell two plans apart.
    pub blur: f64,
    pub weight: f64,
}

/// The loss of a problem, and its slope by each predicted time. It is what the model's favourites lose, plus its
/// errors, of which those in the order of the faster plans count most.
pub fn loss(plans: &[[f64; 2]], offered: &[usize], Keenness { blur, weight }: Keenness) -> (f64, Vec<f64>) {
    let size = |error: f64| error * error / error.hypot(USUAL_ERROR);
    let slope = |error: f64| error * (error * error + 2.0 * USUAL_ERROR.powi(2)) / error.hypot(USUAL_ERROR).powi(3);
    let errors: Vec<_> = plans.iter().map(|[predicted, measured]| predicted - measured).collect();
    let speeds = shares(plans.iter().map(|[_, measured]| (-4.0 * measured).exp() + 0.02));
    let bias = dot(&speeds, &errors);
    let (sizes, slopes): (Vec<_>, Vec<_>) =
        errors.iter().map(|error| (size(error - bias), slope(error - bias))).unzip();
    let common = BIAS * slope(bias) - dot(&speeds, &slopes);
    let mut slopes: Vec<_> = slopes.iter().zip(&speeds).map(|(slope, speed)| speed * (slope + common)).collect();

    let least = offered.iter().map(|&plan| plans[plan][0]).fold(f64::INFINITY, f64::min);
    let favours = shares(offered.iter().map(|&plan| ((least - plans[plan][0]) / blur).exp()));
    let regrets: Vec<_> = offered.iter().map(|&plan| weight * plans[plan][1] * (1.0 + 5.0 * plans[plan][1])).collect();
    let regret = dot(&favours, &regrets);
    for ((&plan, favour), own) in offered.iter().zip(favours).zip(regrets) {
        slopes[plan] -= favour * (own - regret) / blur;
    }
    (regret + dot(&speeds, &sizes) + BIAS * size(bias), slopes)
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(x, y)| x * y).sum()
}

fn shares(parts: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let total: f64 = parts.clone().sum();
    parts.map(|part| part / total).collect()
}

/// Each weight times e to the power of its move.
fn moved(mut weights: Weights, moves: impl Fn(usize) -> f64) -> Weights {
    weights.each().into_iter().enumerate().for_each(|(index, (_, weight))| *weight *= moves(index).exp());
    weights
}

/// The model of one problem near some weights.
struct Tangent<'a> {
    sweep: &'a Sweep,
    plans: Vec<[f64; 2]>,
    /// Of each plan's predicted time, by each weight.
    slopes: Vec<Vec<f64>>,
}

impl<'a> Tangent<'a> {
    fn new(sweep: &'a Sweep, weights: Weights) -> Self {
        let nudged = |index| sweep.compare(&moved(weights, |other| if other == index { NUDGE } else { 0.0 }));
        let (plans, nearby): (_, Vec<_>) =
            (sweep.compare(&weights), (0..{ weights }.each().len()).map(nudged).collect());
        let slopes = |plan: usize| nearby.iter().map(|there| (there[plan][0] - plans[plan][0]) / NUDGE).collect();
        Self { sweep, slopes: (0..plans.len()).map(slopes).collect(), plans }
    }

    /// The slope of the loss by each weight, after `moves`.
    fn gradient(&self, moves: &[f64]) -> Vec<f64> {
        let there = self.plans.iter().zip(&self.slopes).map(|(plan, slopes)| [plan[0] + dot(slopes, moves), plan[1]]);
        let (_, by_plan) = loss(&there.collect::<Vec<_>>(), &self.sweep.offered, KEENNESS);
        let mut gradient = vec![0.0; moves.len()];
        for (factor, slopes) in by_plan.into_iter().zip(&self.slopes) {
            gradient.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += self.sweep.votes * factor * slope);
        }
        gradient
    }
}

/// Adam's method: each number follows its recent slopes, over their usual size.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    mean: f64,
    square: f64,
}

impl Moments {
    /// Steps count from 1.
    pub fn follow(&mut self, slope: f64, step: usize) -> f64 {
        self.mean = 0.9 * self.mean + 0.1 * slope;
        self.square = 0.99 * self.square + 0.01 * slope * slope;
        self.mean / (self.square / (1.0 - 0.99_f64.powi(step as i32))).sqrt().max(f64::MIN_POSITIVE)
    }
}

fn descend(tangents: &[Tangent<'_>], count: usize) -> Vec<f64> {
    let (mut moves, mut moments) = (vec![0.0; count], vec![Moments::default(); count]);
    for step in 1..=STEPS {
        let gradients: Vec<_> = tangents.par_iter().map(|tangent| tangent.gradient(&moves)).collect();
        for index in 0..count {
            let slope = gradients.iter().map(|gradient| gradient[index]).sum::<f64>() + 2.0 * DAMPING * moves[index];
            moves[index] -= STRIDE * (1.0 - step as f64 / STEPS as f64) * moments[index].follow(slope, step);
        }
    }
    moves
}

pub fn fit(sweeps: &[Sweep], mut weights: Weights) -> Weights {
    let total = |weights: &Weights| {
        let each =
            sweeps.par_iter().map(|sweep| sweep.votes * loss(&sweep.compare(weights), &sweep.offered, KEENNESS).0);
        each.collect::<Vec<_>>().iter().sum::<f64>()
    };
    for _ in 0..ROUNDS {
        let tangents: Vec<_> = sweeps.par_iter().map(|sweep| Tangent::new(sweep, weights)).collect();
        let moves = descend(&tangents, weights.each().len());
        // The tangent may not hold all the way.
        let trials = [0.0, 0.25, 0.5, 1.0].map(|share| moved(weights, |index| share * moves[index]));
        let (least, best) =
            trials.map(|trial| (total(&trial), trial)).into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("loss {:.4}", least / sweeps.len() as f64);
        weights = best;
    }
    weights
}

#[test]
fn the_slopes_are_those_of_the_loss() {
    let (plans, offered) = ([[0.11, 0.0], [0.10, 0.04], [0.3, 0.2], [0.115, 0.07]], [0, 1, 3]);
    let (here, slopes) = loss(&plans, &offered, KEENNESS);
    for (index, slope) in slopes.into_iter().enumerate() {
        let mut there = plans;
        there[index][0] += 1e-8;
        assert!(((loss(&there, &offered, KEENNESS).0 - here) / 1e-8 - slope).abs() < 1e-4, "plan {index}: {slope}");
    }
}
