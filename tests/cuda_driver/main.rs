//! The CUDA runtime on drivers that this machine lacks: old ones, and the toolkit's stub. A mock of the driver's library
//! stands in for each, and compiles with the ptxas of its version. No GPU is needed, and no kernel runs.
#![cfg(cuda)]

mod libraries;
mod mock;
mod versions;
