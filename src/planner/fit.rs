//! Adjusts a chip's rates and costs until the cost model agrees with some timings.

use kernels::problem::{Chip, Product};
use kernels::tile::{Needs, Spec};

use super::cost::Profile;
use super::search::{Search, ascending};
use crate::parallel;

/// The factors by which a number is moved, from the first round to the last.
const STRIDES: [f64; 8] = [2.0, 2.0, 1.5, 1.3, 1.2, 1.1, 1.1, 1.05];
/// Errors in the logarithm of a time count as squares up to about this, and larger ones in proportion.
const USUAL_ERROR: f64 = 0.05;
/// How much an error counts that all plans of a product share. It changes no choice, but keeps the rates true.
const SHARED_ERROR: f64 = 0.3;
/// What it costs to move a number from its first value by a factor of e, in errors of one product. A number on which
/// the timings have no bearing thus stays.
const INERTIA: f64 = 0.03;

/// The measured seconds of some plans for one product.
pub(crate) struct Timings {
    pub product: Product,
    pub plans: Vec<(Spec, Needs, f64)>,
}

impl Timings {
    /// The logarithm of each plan's predicted time over its measured one.
    fn errors(&self, chip: &Chip) -> Vec<f64> {
        let search = Search::new(&self.product, chip, Default::default());
        let predicted = |spec, needs| search.seconds(&Profile::new(spec, needs, chip), spec);
        self.plans.iter().map(|(spec, needs, seconds)| (predicted(spec, *needs) / seconds).ln()).collect()
    }

    fn loss(&self, chip: &Chip) -> f64 {
        let (errors, count) = (self.errors(chip), self.plans.len().max(1) as f64);
        let (shared, size) = (errors.iter().sum::<f64>() / count, |error: f64| error.hypot(USUAL_ERROR));
        errors.iter().map(|error| size(error - shared)).sum::<f64>() / count + SHARED_ERROR * size(shared)
    }
}

/// The median share by which the model errs on `timings`.
pub(crate) fn error(chip: &Chip, timings: &[Timings]) -> f64 {
    let mut errors: Vec<_> = timings.iter().flat_map(|timings| timings.errors(chip)).map(f64::abs).collect();
    errors.sort_by(f64::total_cmp);
    errors.get(errors.len() / 2).map_or(0.0, |error| error.exp_m1())
}

/// `chip` with the numbers that explain `timings` best, each within its range. They are found by coordinate descent.
pub(crate) fn adjusted(first: &Chip, timings: &[Timings]) -> Chip {
    let firsts: Vec<_> = { *first }.adjustable().map(|(_, number, _)| *number).collect();
    let loss = |chip: &Chip| {
        let moves =
            { *chip }.adjustable().zip(&firsts).map(|((_, now, _), first)| (*now / first).ln().powi(2)).sum::<f64>();
        timings.iter().map(|timings| timings.loss(chip)).sum::<f64>() + INERTIA * moves
    };
    let moved = |mut chip: Chip, (index, factor): (usize, f64)| {
        let (_, number, range) = chip.adjustable().nth(index).expect("each first value has its number");
        *number = (*number * factor).clamp(*range.start(), *range.end());
        chip
    };
    let (mut chip, mut least) = (*first, loss(first));
    for stride in STRIDES {
        // All moves are tried side by side. Those that help are then made in turn, the best first, while they help.
        let moves: Vec<_> = (0..firsts.len()).flat_map(|index| [(index, stride), (index, stride.recip())]).collect();
        let mut helpful = parallel::map(&moves, |&step| (loss(&moved(chip, step)), step));
        helpful.retain(|&(loss, _)| loss < least);
        for step in ascending(helpful) {
            while let Some(better) =
                Some(moved(chip, step)).map(|next| (next, loss(&next))).filter(|&(_, loss)| loss < least)
            {
                (chip, least) = better;
            }
        }
    }
    chip
}
