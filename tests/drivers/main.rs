//! The OpenCL and Level Zero runtimes against real drivers: Intel's CPU runtime, which gives numbers, and Intel's GPU
//! drivers without hardware, which accept or refuse calls.
#![cfg(all(opencl, level_zero))]

mod binaries;
mod emulation;
mod gpu;
mod header;
mod level_zero;
mod loader;
mod missing;
mod opencl;
mod pointers;
