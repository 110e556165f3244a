//! Trains the [residual](super::super::residual) on the loss that the weights are fitted to, a few problems at a time.

use rayon::prelude::*;

use super::descent::{Keenness, Moments, loss};
use super::{Sweep, Weights};
use crate::planner::cost::residual::{Unit, activation, residual};
use crate::planner::cost::traits::{TRAITS, Traits};

const UNITS: usize = 192;
/// The problems of a step, and how often each is seen on average.
const LOT: usize = 16;
const EPOCHS: usize = 200;
/// How far the first step moves a number, and the share of that by which each shrinks.
const STRIDE: f32 = 0.004;
const DECAY: f32 = 0.1;
/// For each vote. Any keener, and the network learns each drawn problem's winner by heart.
const KEENNESS: Keenness = Keenness { blur: 0.03, weight: 0.15 };
/// A trait that few plans have is not stretched further.
const LEAST_DEVIATION: f32 = 0.2;

/// A problem, with each trait at a mean of 0 and a deviation of 1.
struct Lesson<'a> {
    sweep: &'a Sweep,
    plans: Vec<[f64; 2]>,
    traits: Vec<Traits>,
}

impl Lesson<'_> {
    /// The slope of the loss by each number of each unit.
    fn gradient(&self, units: &[Unit]) -> Vec<Unit> {
        let corrected =
            self.plans.iter().zip(&self.traits).map(|(plan, traits)| [plan[0] + residual(units, traits), plan[1]]);
        let keenness = Keenness { weight: KEENNESS.weight * self.sweep.votes, ..KEENNESS };
        let (_, slopes) = loss(&corrected.collect::<Vec<_>>(), &self.sweep.offered, keenness);
        let of_unit = |unit: &Unit| {
            let mut gradient = [0.0; 2 + TRAITS];
            for (traits, slope) in self.traits.iter().zip(&slopes) {
                let (slope, active) = ((slope * self.sweep.votes) as f32, activation(unit, traits));
                if active > 0.0 {
                    gradient[0] += slope * active;
                    gradient[1] += slope * unit[0];
                    gradient[2..].iter_mut().zip(traits).for_each(|(sum, value)| *sum += slope * unit[0] * value);
                }
            }
            gradient
        };
        units.iter().map(of_unit).collect()
    }
}

pub fn train(sweeps: &[&Sweep], weights: &Weights) -> Vec<Unit> {
    let lesson =
        |&sweep| Lesson { sweep, plans: Sweep::compare(sweep, weights), traits: Sweep::traits(sweep, weights) };
    let mut lessons: Vec<_> = sweeps.par_iter().map(lesson).collect();
    let scales: [[f32; 2]; TRAITS] = std::array::from_fn(|index| {
        let values: Vec<_> = lessons.iter().flat_map(|lesson| &lesson.traits).map(|traits| traits[index]).collect();
        let mean = values.iter().sum::<f32>() / values.len() as f32;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32;
        [mean, variance.sqrt().max(LEAST_DEVIATION)]
    });
    for traits in lessons.iter_mut().flat_map(|lesson| &mut lesson.traits) {
        traits.iter_mut().zip(scales).for_each(|(value, [mean, deviation])| *value = (*value - mean) / deviation);
    }
    let mut units = descend(&lessons);
    for unit in &mut units {
        for (index, [mean, deviation]) in (2..).zip(scales) {
            unit[index] /= deviation;
            unit[1] -= unit[index] * mean;
        }
    }
    units
}

fn descend(lessons: &[Lesson<'_>]) -> Vec<Unit> {
    let mut dice = fastrand::Rng::with_seed(1);
    let start = |_| std::array::from_fn(|index| if index == 0 { 0.0 } else { 0.33 * (dice.f32() - 0.5) });
    let mut units: Vec<Unit> = (0..UNITS).map(start).collect();
    let (mut moments, steps) = (vec![Moments::default(); UNITS * (2 + TRAITS)], EPOCHS * lessons.len() / LOT);
    for step in 1..=steps {
        let lot: Vec<_> = (0..LOT).map(|_| &lessons[dice.usize(..lessons.len())]).collect();
        let gradients: Vec<_> = lot.par_iter().map(|lesson| lesson.gradient(&units)).collect();
        let stride = STRIDE * (1.0 - step as f32 / steps as f32);
        for (index, (number, moments)) in units.as_flattened_mut().iter_mut().zip(&mut moments).enumerate() {
            let slope: f32 = gradients.iter().map(|gradient| gradient.as_flattened()[index]).sum();
            *number -= stride * (moments.follow(slope.into(), step) as f32 + DECAY * *number);
        }
    }
    units
}
