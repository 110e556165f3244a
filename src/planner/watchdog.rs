//! Keeps plans from tripping a desktop's watchdog, which resets a GPU that does not answer. A runtime can pause between
//! waves of blocks, so it is the time of one wave that must be short.

use kernels::problem::{Chip, Pass, Plan, Product};

use super::Choice;
use super::grids::MAX_SPLIT;

/// The share of the watchdog's time that the planner's own waves may take, since a card may be slower than predicted.
const MARGIN: f64 = 0.1;

impl Choice {
    fn wave_seconds(&self, product: &Product, chip: &Chip) -> f64 {
        let resident = self.resident(chip).max(1);
        self.seconds / self.geometry(product).blocks(Pass::Gemm(0), resident).div_ceil(resident).max(1) as f64
    }

    /// Whether its waves are short enough for a plan that nobody asked for.
    pub(super) fn is_brief(&self, product: &Product, chip: &Chip) -> bool {
        chip.watchdog.is_none_or(|limit| self.wave_seconds(product, chip) <= MARGIN * limit)
    }
}

/// Splits K further until the waves of `choice` are brief, as far as `find` has plans with the `fixed` fields for that.
/// It fails with the reason if the watchdog would be sure to fire.
pub(super) fn shorten(
    mut choice: Choice,
    (product, chip, fixed): (&Product, &Chip, Plan),
    find: impl Fn(Plan) -> Option<Choice>,
) -> Result<Choice, String> {
    let Some(limit) = chip.watchdog else { return Ok(choice) };
    let mut split = choice.spec.config.split;
    while !choice.is_brief(product, chip) && fixed.split.is_none() && (split as usize) < MAX_SPLIT {
        split = (2 * split).min(MAX_SPLIT as u32);
        let other = find(fixed.completed_by(Plan { split: Some(split), stream: Some(0), ..Plan::default() }));
        let is_shorter = |other: &Choice| other.wave_seconds(product, chip) < choice.wave_seconds(product, chip);
        choice = other.filter(is_shorter).unwrap_or(choice);
    }
    match choice.wave_seconds(product, chip) {
        seconds if seconds > limit => Err(format!(
            "its blocks would run for about {seconds:.1} s, and a desktop resets a GPU after {limit} s: multiply K in \
             parts, or let the planner split it, which batch invariance and a fixed split prevent"
        )),
        _ => Ok(choice),
    }
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, Target};
    use kernels::registry;

    use super::super::{choose, ranked};
    use super::*;
    use crate::api::problem::Problem;

    fn long() -> Product {
        Problem::new(DType::F64, [512, 1_000_000], [1_000_000, 512]).validate(64).unwrap()
    }

    #[test]
    fn a_long_sum_is_split_until_its_waves_are_brief() {
        let (product, chip) = (long(), registry::typical(Target::Vulkan));
        let unwatched = choose(&product, &Chip { watchdog: None, ..chip }, Plan::default()).unwrap();
        assert!(!unwatched.is_brief(&product, &chip));
        for plan in ranked(&product, &chip, Plan::default(), 10).unwrap() {
            assert!(choose(&product, &chip, plan).unwrap().wave_seconds(&product, &chip) <= 0.1, "{plan}");
        }
    }

    #[test]
    fn one_that_cannot_be_split_is_refused() {
        let plan = "split=1,tile=64x64x16".parse().unwrap();
        let error = choose(&long(), &registry::typical(Target::Vulkan), plan).err().unwrap().to_string();
        assert!(error.contains("resets a GPU after 1 s"), "{error}");
    }
}
