//! Quantised matrices. A [`sample`] is random tensors in a checkpoint's layout, with the weights that the format's
//! definition gives them in f64.

mod acceptance;
mod gguf;
mod harness;
mod operands;
mod products;
mod quantise;
mod refusals;
mod sample;
