//! Writes anygemm's device code, in safe Rust that needs no driver. Depend on `anygemm`, not on this crate.
//!
//! Each layer imports only those after it in this list:
//!
//! - [`registry`] and [`generate`]: every chip and instruction, and the way from a plan to text.
//! - [`cuda`] and [`spirv`]: each vendor's chips, instructions and printer. They share what is in [`portable`].
//! - [`header`]: the GEMM as a function for a user's kernel.
//! - [`schedule`]: the one GEMM, and the small kernels around it.
//! - [`tile`]: the MMA, copy and reduce traits, their descriptors, and what they work on.
//! - [`ir`]: the builder that records a kernel.
//! - [`problem`]: plain data.

#![forbid(unsafe_code)]
#![allow(rustdoc::private_intra_doc_links, reason = "these docs are for contributors")]

pub mod banks;
pub mod cuda;
pub mod generate;
pub mod header;
pub mod ir;
pub mod portable;
#[cfg(feature = "probe")]
pub mod probe;
pub mod problem;
pub mod registry;
pub mod schedule;
pub mod spirv;
pub mod tile;
