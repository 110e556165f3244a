//! `anygemm calibrate`: has the library measure the card's rates, and says how much better it then predicts.

use anygemm::Calibration;

use crate::args::Calibrate;
use crate::error::Result;
use crate::output::{self, note};

pub fn run(args: &Calibrate) -> Result<()> {
    args.tuning_file.as_deref().map_or(Ok(()), |path| anygemm::use_tuning_file(Some(path)))?;
    let device = args.device.map_or_else(anygemm::Device::best, anygemm::Device::open)?;
    note!(
        "calibrating {device}{}, for up to 30 s",
        args.target.map(|target| format!(" as {target}")).unwrap_or_default()
    );
    let Calibration { timed, error, default_error, file, .. } =
        args.target.map_or_else(|| device.calibrate(), |target| device.calibrate_for(target))?;
    let [error, default_error] = [error, default_error].map(|share| 100.0 * share);
    output::print(format!(
        "timed {timed} plans: the planner's median error on them is {error:.1}%, and was {default_error:.1}%\n"
    ))?;
    match file {
        Some(file) => note!("kept the calibration in {}", file.display()),
        None => note!("warning: there is no tuning file, so nothing is kept: name one with --tuning-file"),
    }
    Ok(())
}
