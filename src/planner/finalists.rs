//! Keeps the few candidates that the cost model's formulas find fastest, and picks one of them by its closer estimate.

use kernels::problem::{Chip, Product};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Spec;

use super::{Choice, Verdict, cost};

/// The most finalists, and how much slower than the first one may seem.
const PLACES: usize = 16;
const MARGIN: f64 = 1.3;
/// Among plans of as many kernels, the first keeps its place unless another gains more than the closer estimate usually
/// errs.
const HEAD_START: f64 = 1.02;
/// Each kernel costs the host a launch. That mostly overlaps the device's work, so only these seconds of it count.
const LAUNCH: f64 = 0.5e-6;

/// The fastest first, and of equals the earlier.
#[derive(Default)]
pub(super) struct Finalists(pub Vec<Choice>);

impl Finalists {
    pub fn consider(&mut self, spec: &Spec, verdict: &Verdict) {
        let Ok((seconds, needs)) = *verdict else { return };
        let place = self.0.partition_point(|other| other.seconds <= seconds);
        if place < PLACES && self.0.iter().all(|other| other.spec.config != spec.config) {
            self.0.insert(place, Choice { seconds, spec: spec.clone(), needs });
            self.0.truncate(PLACES);
        }
    }

    pub fn winner(self, product: &Product, chip: &Chip) -> Option<Choice> {
        let (place, seconds) = pick(self.0.iter().map(|candidate| candidate.seconds), |place| {
            let Choice { ref spec, needs, .. } = self.0[place];
            (cost::closer_seconds(Geometry { product, spec }, needs, chip), spec.passes().count())
        })?;
        self.0.into_iter().nth(place).map(|candidate| Choice { seconds, ..candidate })
    }
}

/// The winner's place among ascending `times`, and its closer estimate. `closer` gives a place's seconds and its
/// kernels.
pub(super) fn pick(
    times: impl Iterator<Item = f64> + Clone,
    closer: impl Fn(usize) -> (f64, usize),
) -> Option<(usize, f64)> {
    let most = times.clone().next()? * MARGIN;
    let close = times.take(PLACES).take_while(|&time| time <= most).count();
    let handicapped = (0..close).map(|place| {
        let (seconds, kernels) = closer(place);
        (place, seconds, seconds * if place == 0 { 1.0 } else { HEAD_START } + kernels as f64 * LAUNCH)
    });
    handicapped.min_by(|one, other| one.2.total_cmp(&other.2)).map(|(place, seconds, _)| (place, seconds))
}

#[test]
fn of_as_many_kernels_the_first_loses_only_to_a_close_one_that_seems_clearly_faster() {
    let winner = |closer: [f64; 3]| pick([1.0, 1.1, 1.4].into_iter(), |place| (closer[place], 1));
    assert_eq!(winner([1.0, 0.99, 0.5]), Some((0, 1.0)));
    assert_eq!(winner([1.0, 0.9, 0.5]), Some((1, 0.9)));
    assert_eq!(pick([].into_iter(), |_| (1.0, 1)), None);
}

#[test]
fn a_second_kernel_must_save_more_than_its_launch_costs() {
    let winner = |two: f64| pick([1.0; 2].into_iter(), |place| [(two, 2), (10e-6, 1)][place]);
    assert_eq!(winner(9.9e-6), Some((1, 10e-6)));
    assert_eq!(winner(9e-6), Some((0, 9e-6)));
}
