//! Every element type. Each case runs in each of the [`ways`] that this machine has.

mod ways;

mod complex;
mod conversions;
mod double;
mod forms;
mod fp8;
mod integers;
mod sparse;
mod tf32;
