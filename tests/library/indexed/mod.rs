//! Operands that are found through arrays in device memory. A [`trial`] copies on the host what its [`operand`]s name,
//! multiplies the copies, and holds each of the [`ways`] that this machine has to that answer.

mod answer;
mod memory;
mod operand;
mod trial;
mod ways;

mod batches;
mod gathers;
mod groups;
mod lists;
mod refusals;
mod small;
