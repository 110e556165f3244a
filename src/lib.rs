//! Matrix multiplication on NVIDIA, Intel and AMD GPUs, with the CPU as fallback and nothing installed but the driver.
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
//!
//! The manual is in the repository's `docs/` folder, and starts at `docs/guide.md`.

// Without every GPU runtime, part of what describes a launch has no reader.
#![cfg_attr(not(every_runtime), allow(dead_code))]
#![deny(unsafe_code)]

mod api;
mod cache;
mod dispatch;
mod parallel;
mod planner;
#[allow(unsafe_code)]
mod runtime;

#[cfg(vulkan)]
pub use ash;
#[cfg(cuda)]
pub use cudarc;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use kernels::problem::epilogue::Rounding;
pub use kernels::problem::{DType, Details, Error, Plan, Precision, Result, Target, Triangle};
pub use num_complex::Complex;

pub use crate::api::calibrate::Calibration;
pub use crate::api::device::Device;
pub use crate::api::element::{Code, ComplexI4, Element, Erased, F8E8M0, Times};
pub use crate::api::emit::{Source, emit};
pub use crate::api::expr::{Condition, Each, Expr, Formula, Pairs, Results};
pub use crate::api::factor::Factor;
pub use crate::api::gemm::Gemm;
pub use crate::api::header::{Header, emit_header};
pub use crate::api::indices::Index;
pub use crate::api::layout::Layout;
pub use crate::api::list::List;
pub use crate::api::matmul::matmul;
pub use crate::api::matrix::Matrix;
pub use crate::api::output::{Output, Outputs};
pub use crate::api::prepared::{Prepared, Unbound};
pub use crate::api::problem::Problem;
pub use crate::api::quantised::Quantised;
pub use crate::api::quantised::format::Format;
pub use crate::api::quantised::stored::{Checkpoint, Stored};
pub use crate::api::scalar::Scalar;
pub use crate::api::sparse::Sparse;
pub use crate::api::view::{View, ViewMut};
pub use crate::dispatch::explanation::{Dropped, Explanation};
pub use crate::dispatch::tuning::{Tuned, use_tuning_file};
pub use crate::runtime::DeviceId;
#[cfg(cuda)]
pub use crate::runtime::cuda::{CudaMemory, CudaMemoryMut};
#[cfg(level_zero)]
pub use crate::runtime::level_zero::LevelZeroQueue;
#[cfg(spirv)]
pub use crate::runtime::spirv::Event;
#[cfg(vulkan)]
pub use crate::runtime::vulkan::VulkanGpu;

/// What a machine's devices are and can do, as `anygemm devices` prints it.
pub mod diagnostics {
    pub use crate::api::emit::emit_emulated;
    pub use crate::api::route::Route;
    pub use crate::api::survey::{Candidate, survey};
}

/// The types of a [`Plan`]'s fields.
///
/// ```
/// use anygemm::plan::{CopyKind, MmaKind};
///
/// let plan: anygemm::Plan = "mma=wgmma,copy=tma".parse()?;
/// assert_eq!((plan.mma, plan.copy), (Some(MmaKind::WGMMA), Some(CopyKind::Tma)));
/// # Ok::<(), anygemm::Error>(())
/// ```
pub mod plan {
    pub use kernels::problem::plan::{
        CopyKind, Evict, Fixup, Grf, MmaKind, ReduceKind, Repack, StoreKind, Swizzle, Xor,
    };
}

/// Compiles and runs the README's code with the other examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/epilogues.md")]
struct Epilogues;

#[cfg(doctest)]
#[doc = include_str!("../docs/emulation.md")]
struct Emulation;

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

#[cfg(doctest)]
#[doc = include_str!("../docs/quantised.md")]
struct QuantisedWeights;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/shapes.md")]
struct Shapes;

#[cfg(doctest)]
#[doc = include_str!("../docs/plans.md")]
struct Plans;

#[cfg(doctest)]
#[doc = include_str!("../docs/interop.md")]
struct Interop;
