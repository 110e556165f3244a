//! What is known of a plan that was timed, and how far that can be trusted.

use anygemm::Explanation;

use crate::case::Case;
use crate::output::Cell;

/// How many timings a plan gets unless it is slow.
pub const ROUNDS: usize = 21;
/// The least relative noise. It covers what varies only between processes, such as where memory lies.
const LEAST_NOISE: f64 = 0.01;

/// A number that another run should find again within `noise` of it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub noise: f64,
}

impl Estimate {
    /// The median of some timings. Its noise is half the range of their middle 80%, which for normal errors is three
    /// standard deviations of the difference between two medians of [`ROUNDS`]; fewer timings widen it.
    pub fn of(timings: &[f64]) -> Self {
        let (mut sorted, count) = (timings.to_vec(), timings.len());
        sorted.sort_by(f64::total_cmp);
        let (value, range) = (sorted[count / 2], sorted[count - 1 - count / 10] - sorted[count / 10]);
        Self { value, noise: (range / 2.0 * (ROUNDS as f64 / count as f64).sqrt()).max(LEAST_NOISE * value) }
    }

    pub fn over(self, other: Self) -> Self {
        let value = self.value / other.value;
        Self { value, noise: value * (self.noise / self.value).hypot(other.noise / other.value) }
    }
}

#[derive(Clone)]
pub struct Measurement {
    /// The time of one call.
    pub seconds: Estimate,
    pub explanation: Explanation,
}

/// The named cells that describe a plan and its `gain`. They are empty for what was not measured.
pub fn figures(case: &Case, measured: Option<&Measurement>, gain: Option<Estimate>) -> Vec<(&'static str, Cell)> {
    let timed = |cell: &dyn Fn(Estimate) -> Cell| measured.map_or(Cell::Empty, |measured| cell(measured.seconds));
    let told = |cell: fn(&Explanation) -> Cell| measured.map_or(Cell::Empty, |measured| cell(&measured.explanation));
    fn conflicts(ratio: Option<f64>) -> Cell {
        ratio.map_or(Cell::Empty, |ratio| Cell::Fixed(ratio, 2))
    }
    // A sparse rate counts work that is not done, so its column has another name than a dense one.
    let rate = if case.sparse.contains(&true) { "dense_equivalent_tflops" } else { "tflops" };
    vec![
        ("us", timed(&|seconds| Cell::Measure(seconds.value * 1e6))),
        ("us_noise", timed(&|seconds| Cell::Fixed(seconds.noise * 1e6, 2))),
        (rate, timed(&|seconds| Cell::Measure(case.flops() / seconds.value / 1e12))),
        ("gbps", timed(&|seconds| Cell::Measure(case.traffic() / seconds.value / 1e9))),
        ("gain", gain.map_or(Cell::Empty, |gain| Cell::Fixed(gain.value, 3))),
        ("gain_noise", gain.map_or(Cell::Empty, |gain| Cell::Fixed(gain.noise, 3))),
        ("registers", told(|kernel| Cell::Count(kernel.registers.into()))),
        ("registers_by", told(|kernel| Cell::text(if kernel.registers_estimated { "estimate" } else { "driver" }))),
        ("shared_bytes", told(|kernel| Cell::Count(kernel.shared_bytes.into()))),
        ("occupancy", told(|kernel| Cell::Fixed(kernel.occupancy, 2))),
        ("read_conflicts", told(|kernel| conflicts(kernel.read_conflicts))),
        ("write_conflicts", told(|kernel| conflicts(kernel.write_conflicts))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_runs_agree_within_their_noise_which_is_not_needlessly_wide() {
        let mut rng = fastrand::Rng::with_seed(1);
        // A standard deviation of 5%, and one timing in a hundred disturbed.
        let mut timing =
            || 70.0 + 5.0 * (0..12).map(|_| rng.f64()).sum::<f64>() + if rng.u8(..100) == 0 { 300.0 } else { 0.0 };
        for count in [5, ROUNDS] {
            let runs: Vec<_> =
                (0..1000).map(|_| Estimate::of(&(0..count).map(|_| timing()).collect::<Vec<_>>())).collect();
            let apart =
                runs.chunks(2).filter(|two| (two[0].value - two[1].value).abs() > two[0].noise.max(two[1].noise));
            assert!(apart.count() <= 5, "{count} timings");
            assert!(runs.iter().filter(|run| run.noise < 20.0).count() > 900, "{count} timings");
        }
    }
}
