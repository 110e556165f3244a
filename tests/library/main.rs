//! The library through its public API, on the CPU and on the first OpenCL and CUDA devices where they exist.
//! One program holds all the modules, which keeps linking short and the bundle small.

mod api;
mod blocks;
mod changing;
mod cpu;
#[cfg(cuda)]
mod cuda;
mod edges;
mod empty;
mod emulation;
mod endurance;
mod epilogue;
mod errors;
mod exact;
mod fields;
#[cfg(unix)]
mod fork;
mod fuzz;
mod harness;
mod huge;
mod indexed;
mod invariant;
mod layers;
#[cfg(vulkan)]
mod lease;
mod numerics;
mod planning;
mod prepared;
mod primitives;
#[cfg(opencl)]
mod proof;
mod quantised;
mod repeated;
mod setters;
mod sharing;
mod sites;
mod splits;
mod triangles;
mod tuning;
mod types;
mod views;
mod ways;
