//! Keeps the few candidates that the cost model's formulas find fastest, and picks one of them by its closer estimate.

use super::{Chip, Verdict, cost};
use crate::kernels::Geometry;
use crate::kernels::needs::Needs;
use crate::kernels::spec::{Product, Spec};

/// The most finalists, and how much slower than the first one may seem.
const PLACES: usize = 16;
const MARGIN: f64 = 1.3;
/// The first keeps its place unless another seems faster by more than the closer estimate usually errs.
const HEAD_START: f64 = 1.02;

pub(super) struct Candidate {
    pub seconds: f64,
    pub spec: Spec,
    pub needs: Needs,
}

/// The fastest first, and of equals the earlier.
#[derive(Default)]
pub(super) struct Finalists(pub Vec<Candidate>);

impl Finalists {
    pub fn consider(&mut self, spec: &Spec, verdict: &Verdict) {
        let Ok((seconds, needs)) = *verdict else { return };
        let place = self.0.partition_point(|other| other.seconds <= seconds);
        if place < PLACES && self.0.iter().all(|other| other.spec.config != spec.config) {
            self.0.insert(place, Candidate { seconds, spec: spec.clone(), needs });
            self.0.truncate(PLACES);
        }
    }

    pub fn winner(self, product: &Product, chip: &Chip) -> Option<Candidate> {
        let (place, seconds) = pick(self.0.iter().map(|candidate| candidate.seconds), |place| {
            let Candidate { ref spec, needs, .. } = self.0[place];
            cost::closer_seconds(Geometry { product, spec }, needs, chip)
        })?;
        self.0.into_iter().nth(place).map(|candidate| Candidate { seconds, ..candidate })
    }
}

/// The winner's place among ascending `times`, and its `closer` time.
pub(super) fn pick(times: impl Iterator<Item = f64> + Clone, closer: impl Fn(usize) -> f64) -> Option<(usize, f64)> {
    let most = times.clone().next()? * MARGIN;
    let close = times.take(PLACES).take_while(|&time| time <= most).count();
    let handicapped = |&(place, time): &(usize, f64)| if place == 0 { time } else { time * HEAD_START };
    (0..close).map(|place| (place, closer(place))).min_by(|one, other| handicapped(one).total_cmp(&handicapped(other)))
}

#[test]
fn the_first_loses_only_to_a_close_one_that_seems_clearly_faster() {
    let winner = |closer: [f64; 3]| pick([1.0, 1.1, 1.4].into_iter(), |place| closer[place]);
    assert_eq!(winner([1.0, 0.99, 0.5]), Some((0, 1.0)));
    assert_eq!(winner([1.0, 0.9, 0.5]), Some((1, 0.9)));
    assert_eq!(pick([].into_iter(), |_| 1.0), None);
}
