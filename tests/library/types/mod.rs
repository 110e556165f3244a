//! Every element type. A [`trial`] is a product of [`array`]s with its answers, and runs in each of the [`ways`] that
//! this machine has. The answers come from [`numbers`] and f64 arithmetic, and share no code with the library.

pub mod array;
mod memory;
mod numbers;
mod trial;
mod ways;

mod complex;
mod conversions;
mod double;
mod forms;
mod fp8;
mod integers;
mod sparse;
mod tf32;
