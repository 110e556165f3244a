//! What the model's formulas miss on Hopper, learnt from the same timings by a network with one hidden layer.
//!
//! It has only met plans that the formulas rate well, so it only chooses among the
//! [finalists](mod@crate::planner::finalists).

use std::sync::LazyLock;

use super::traits::{TRAITS, Traits};

/// The sums that a product of two lists keeps side by side, for the sake of vector instructions.
const LANES: usize = 8;

/// For each hidden unit: the weight of its result, its bias, and the weight of each trait.
pub type Unit = [f32; 2 + TRAITS];

/// The test `refit` rewrites the file, which has a line for each unit.
pub static LEARNT: LazyLock<Vec<Unit>> = LazyLock::new(|| {
    let unit = |line: &str| line.split(' ').flat_map(str::parse).collect::<Vec<_>>().try_into().expect("a whole unit");
    include_str!("residual.txt").lines().map(unit).collect()
});

pub fn activation(unit: &Unit, traits: &Traits) -> f32 {
    let ((weights, last_weights), (values, last_values)) =
        (unit[2..].as_chunks::<LANES>(), traits.as_chunks::<LANES>());
    let add =
        |sums: [f32; LANES], (x, y): (&[f32; LANES], &[f32; LANES])| std::array::from_fn(|i| sums[i] + x[i] * y[i]);
    let sums = weights.iter().zip(values).fold([0.0; LANES], add);
    let rest = last_weights.iter().zip(last_values).map(|(weight, value)| weight * value);
    (unit[1] + sums.into_iter().chain(rest).sum::<f32>()).max(0.0)
}

/// The logarithm of the measured time over the formulas'.
pub fn residual(units: &[Unit], traits: &Traits) -> f64 {
    units.iter().map(|unit| unit[0] * activation(unit, traits)).sum::<f32>().into()
}
