//! Matrix multiplication on NVIDIA and Intel GPUs, with the CPU as fallback and nothing installed but the driver.
//!
//! ```
//! use anygemm::{Device, Gemm};
//!
//! let device = Device::best()?;
//! let x = device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
//! let w = device.upload(&[1.0f32, 0.0, 1.0, 0.0, 1.0, 0.0], [2, 3])?;
//!
//! let mut y = anygemm::matmul(&x, w.t())?;
//! assert_eq!(y.to_vec()?, [4.0, 2.0, 10.0, 5.0]);
//!
//! let gemm = Gemm::new(&x, w.t()).alpha(2.0).accumulate(1.0).prepare()?;
//! gemm.run(&mut y)?;
//! assert_eq!(y.to_vec()?, [12.0, 6.0, 30.0, 15.0]);
//! # Ok::<(), anygemm::Error>(())
//! ```
//!
//! A [`Device`] owns [`Matrix`] values. A [`View`] or [`ViewMut`] borrows one, or the caller's own memory, through a
//! [`Layout`]. [`matmul`] is the one-line call, and [`Gemm`] the full one, whose epilogue is an [`Expr`]. [`emit`]
//! prints kernels without a device, and [`emit_header`] a GEMM for the caller's own kernels.
//! [`Prepared::explain`] tells how a product runs, and [`Gemm::tune`] finds and remembers its fastest plan.

// Without every GPU runtime, part of what describes a launch has no reader.
#![cfg_attr(not(all(feature = "cuda", feature = "opencl", feature = "level-zero")), allow(dead_code))]
#![deny(unsafe_code)]

#[path = "../kernels/mod.rs"]
mod kernels;

#[cfg(test)]
mod bank_tests;
mod cache;
mod call;
mod device;
mod element;
mod emit;
mod error;
mod explanation;
mod expr;
mod factor;
#[cfg(test)]
#[path = "../tests/support/fuzzing.rs"]
mod fuzzing;
mod gemm;
mod header;
mod indices;
mod layout;
mod list;
mod matrix;
#[cfg(feature = "ndarray")]
mod ndarray;
mod output;
mod planner;
mod prepared;
#[cfg(test)]
mod primitive_tests;
mod problem;
mod route;

#[allow(unsafe_code)]
mod runtime;
mod scalar;
#[cfg(test)]
mod skip;
mod sparse;
mod survey;
mod text;
mod tuning;
mod validate;
mod view;
mod workspace;

#[cfg(feature = "cuda")]
pub use cudarc;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use num_complex::Complex;

pub use crate::device::{Device, DeviceId};
pub use crate::element::{Element, Times};
pub use crate::emit::{Source, emit};
pub use crate::error::{Error, Result};
pub use crate::explanation::{Dropped, Explanation};
pub use crate::expr::{Condition, Each, Expr, Formula, Pairs, Results};
pub use crate::factor::Factor;
pub use crate::gemm::{Gemm, matmul};
pub use crate::header::{Header, emit_header};
pub use crate::indices::Index;
pub use crate::kernels::epilogue::Rounding;
pub use crate::kernels::method::Precision;
pub use crate::kernels::{DType, Plan, Target};
pub use crate::layout::Layout;
pub use crate::list::List;
pub use crate::matrix::Matrix;
pub use crate::output::{Output, Outputs};
pub use crate::prepared::{Prepared, Unbound};
pub use crate::problem::Problem;
pub use crate::route::Route;
#[cfg(feature = "cuda")]
pub use crate::runtime::cuda::{CudaMemory, CudaMemoryMut};
#[cfg(feature = "level-zero")]
pub use crate::runtime::level_zero::LevelZeroQueue;
#[cfg(any(feature = "opencl", feature = "level-zero"))]
pub use crate::runtime::spirv::Event;
pub use crate::scalar::Scalar;
pub use crate::sparse::Sparse;
pub use crate::survey::{Candidate, survey};
pub use crate::tuning::{Tuned, use_tuning_file};
pub use crate::view::{View, ViewMut};

/// Compiles and runs the README's code with the other examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/epilogues.md")]
struct Epilogues;

#[cfg(doctest)]
#[doc = include_str!("../docs/faults.md")]
struct Faults;

#[cfg(doctest)]
#[doc = include_str!("../docs/types.md")]
struct Types;

#[cfg(doctest)]
#[doc = include_str!("../docs/device-side.md")]
struct DeviceSide;

#[cfg(doctest)]
#[doc = include_str!("../docs/profiling.md")]
struct Profiling;

#[cfg(doctest)]
#[doc = include_str!("../docs/batches.md")]
struct Batches;
