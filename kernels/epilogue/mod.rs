//! What happens to a finished sum before it is stored. It works on fragments in the user's rows and columns, so it
//! is the same for every MMA, swapped or not.

use super::arguments::{Argument, Slot};
use super::fragment::Fragment;
use super::frame::Frame;
use super::ir::Value;

/// alpha·`sum` + beta·C, for the matrix at `batch`. A term that the problem lacks leaves no code.
pub fn apply(frame: &Frame<'_>, batch: [Value; 2], mut sum: Fragment) -> Fragment {
    if frame.spec.scaled {
        let alpha = frame.argument(Argument::Alpha);
        sum = sum.with(sum.values.iter().map(|&value| value * alpha));
    }
    if frame.spec.c.is_some() {
        let beta = frame.argument(Argument::Beta);
        sum = sum.zip(frame.tensor(Slot::C).at(batch), |value, c| beta.fma(c, value));
    }
    sum
}
