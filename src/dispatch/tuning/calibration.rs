//! A chip's measured rates and costs as an entry of the tuning file, whose `plan` line holds them.

use kernels::problem::Chip;
use tracing::{info, warn};

use super::format::Entry;
use super::key::Key;
use super::store;
use crate::runtime::Runtime;

pub fn entry(runtime: &dyn Runtime, mut chip: Chip, note: String) -> Entry {
    let key = Key::of_calibration(runtime.description(), chip.target);
    let numbers: Vec<_> = chip.adjustable().map(|(name, number, _)| format!("{name}={number:.3e}")).collect();
    Entry { key, plan: numbers.join(","), note }
}

/// `chip` with the numbers that the tuning file holds for it, if it has any that can be used.
pub fn calibrated(runtime: &dyn Runtime, chip: Chip) -> Chip {
    let key = Key::of_calibration(runtime.description(), chip.target);
    match store::calibration(&key).map(|text| read(chip, &text)) {
        None => chip,
        Some(Ok(calibrated)) => {
            info!("plans for {} follow its calibration", key.device);
            calibrated
        }
        Some(Err(why)) => {
            warn!("the calibration of {} is not used, because {why}: calibrate again", key.device);
            chip
        }
    }
}

fn read(mut chip: Chip, text: &str) -> Result<Chip, String> {
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        let (_, number, range) = chip
            .adjustable()
            .find(|(known, ..)| known.eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| format!("this chip has no rate or cost {name:?}"))?;
        let value = value.trim().parse().ok().filter(|value| range.contains(value));
        *number = value.ok_or_else(|| format!("{part:?} is not from {} to {}", range.start(), range.end()))?;
    }
    Ok(chip)
}

#[cfg(test)]
mod tests {
    use kernels::problem::Target;
    use kernels::registry;

    use super::*;

    #[test]
    fn a_number_is_read_only_within_its_range_and_only_for_what_the_chip_has() {
        let chip = registry::typical(Target::Dg2);
        let read = |text| read(chip, text).map(|chip| (chip.tensor_rate, chip.costs.latency));
        assert_eq!(read("tensor_rate=5.120e2, Latency = 900,"), Ok((512.0, 900.0)));
        for (text, why) in [("latency=0", "from 200"), ("latency=NaN", "from 200"), ("double_rate=1", "no rate")] {
            assert!(read(text).is_err_and(|error| error.contains(why)), "{text}");
        }
    }
}
