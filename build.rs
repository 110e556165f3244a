//! Names the combinations of cargo features that the code asks about.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    cfg_aliases::cfg_aliases! {
        cuda: { feature = "cuda" },
        opencl: { feature = "opencl" },
        level_zero: { feature = "level-zero" },
        vulkan: { feature = "vulkan" },
        // The runtime that OpenCL and Level Zero share.
        spirv: { any(opencl, level_zero) },
        every_runtime: { all(cuda, opencl, level_zero, vulkan) },
    }
}
