//! The OpenCL and Level Zero runtimes against real drivers: Intel's CPU runtime, which gives numbers, and Intel's GPU
//! drivers without hardware, which accept or refuse calls.
#![cfg(all(feature = "opencl", feature = "level-zero"))]

#[path = "../support/mod.rs"]
mod support;

mod binaries;
mod gpu;
mod header;
mod level_zero;
mod loader;
mod missing;
mod opencl;
mod pointers;
mod ze_api;
