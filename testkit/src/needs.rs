//! The devices and tools that a machine may lack. A test then says that it skipped, or fails if ANYGEMM_REQUIRE
//! names what is missing.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anygemm::{Device, DeviceId, Gemm, Target, bf16};

use super::{is_full, say, test_name};

const NEEDS: [&str; 14] = [
    "opencl",
    "emulation",
    "ptxas",
    "nvcc",
    "cuda",
    "ocloc",
    "no-gpu",
    "cc",
    "ze-api",
    "sycl",
    "rustdoc",
    "vulkan",
    "spirv-val",
    "mesa",
];

/// Fails if `need` is required. Otherwise gives the reason, once in a process.
fn lack(need: &'static str, reason: impl Display) {
    static TOLD: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let list = std::env::var("ANYGEMM_REQUIRE").unwrap_or_default();
    for required in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        assert!(NEEDS.contains(&required), "ANYGEMM_REQUIRE has {required:?}: choose from {NEEDS:?}");
        assert!(required != need, "ANYGEMM_REQUIRE names {need}, which is missing: {reason}");
    }
    let mut told = TOLD.lock().unwrap();
    if !told.contains(&need) {
        told.push(need);
        say(&format!("skipped all that needs {need}: {reason}"));
    }
}

/// Says that the running test leaves something out.
pub fn skip(what: impl Display) {
    say(&format!("skipped {}: {what}", test_name()));
}

/// Whether the slow cases run. If not, says that the running test leaves its own out.
pub fn runs_slow_cases() -> bool {
    if !is_full() {
        skip("its slow cases need ANYGEMM_FULL");
    }
    is_full()
}

/// `slow` if the slow cases run, and otherwise `quick`.
pub fn quick_or_slow<T>(quick: T, slow: T) -> T {
    if runs_slow_cases() { slow } else { quick }
}

/// The devices for a slow case: CUDA's, which is fast, and the others only if the slow cases run.
pub fn devices_for_slow_case() -> Vec<Device> {
    let all = runs_slow_cases();
    devices().into_iter().filter(|device| all || matches!(device.id(), DeviceId::Cuda(_))).collect()
}

fn open(need: &'static str, id: DeviceId) -> Option<Device> {
    Device::open(id).map_err(|error| lack(need, error)).ok()
}

/// The devices that run generated kernels: the first of OpenCL, of CUDA and of Vulkan.
pub fn accelerators() -> Vec<Device> {
    let all = [("opencl", DeviceId::OpenCl(0)), ("cuda", DeviceId::Cuda(0)), ("vulkan", DeviceId::Vulkan(0))];
    all.into_iter().filter_map(|(need, id)| open(need, id)).collect()
}

/// The CPU and CUDA, whose compiler is fast.
pub fn devices_without_opencl() -> Vec<Device> {
    [Device::cpu()].into_iter().chain(cuda()).collect()
}

/// The CPU, then the accelerators.
pub fn devices() -> Vec<Device> {
    [Device::cpu()].into_iter().chain(accelerators()).collect()
}

/// A device, for a test that has nothing to do without it.
fn only(need: &'static str, id: DeviceId) -> Option<Device> {
    let device = open(need, id);
    if device.is_none() {
        skip(format!("no {need}"));
    }
    device
}

pub fn cuda() -> Option<Device> {
    only("cuda", DeviceId::Cuda(0))
}

pub fn opencl() -> Option<Device> {
    only("opencl", DeviceId::OpenCl(0))
}

pub fn vulkan() -> Option<Device> {
    only("vulkan", DeviceId::Vulkan(0))
}

/// The first OpenCL device, if it can run the kernels of all of Intel's matrix engines.
pub fn emulator() -> Option<Device> {
    let device = opencl()?;
    let a = device.zeros::<bf16>([8, 16]).unwrap();
    let refusal =
        [Target::Dg2, Target::Bmg].into_iter().find_map(|target| Gemm::new(&a, a.t()).target(target).prepare().err());
    has("emulation", refusal.is_none(), format_args!("{refusal:?}")).then_some(device)
}

/// Passes `present` on, and says that the running test skips if it is false.
pub fn has(need: &'static str, present: bool, reason: impl Display) -> bool {
    if !present {
        lack(need, reason);
        skip(format!("no {need}"));
    }
    present
}

/// Whether a command, given as words, runs and succeeds.
fn succeeds(line: &str) -> bool {
    let mut words = line.split_whitespace();
    Command::new(words.next().unwrap()).args(words).output().is_ok_and(|run| run.status.success())
}

fn tools(need: &'static str, tools: &[&str], way_out: &str) -> bool {
    let missing = tools.iter().find(|tool| !succeeds(&format!("{tool} --version")));
    has(need, missing.is_none(), format_args!("{} is not on PATH; {way_out}", missing.unwrap_or(&"")))
}

/// Whether NVIDIA's assembler and disassemblers are on PATH.
pub fn ptxas() -> bool {
    tools("ptxas", &["ptxas", "cuobjdump", "nvdisasm"], "scripts/test installs it")
}

/// Whether the assemblers of CUDA 11.8, 12.0 and 12.2 are on PATH.
pub fn old_ptxas() -> bool {
    tools("ptxas", &["ptxas-11.8", "ptxas-12.0", "ptxas-12.2"], "scripts/test installs it")
}

/// The folder of a CUDA 13 toolkit's nvcc and NVRTC.
pub fn nvcc() -> Option<PathBuf> {
    let root = std::env::var_os("NVCC_ROOT").map(PathBuf::from).filter(|root| root.join("lib/libnvrtc.so.13").exists());
    (cc() && has("nvcc", root.is_some(), "NVCC_ROOT holds no nvcc and NVRTC; scripts/test installs them"))
        .then_some(root?)
}

/// Whether Intel's offline compiler is on PATH.
pub fn ocloc() -> bool {
    tools("ocloc", &["ocloc"], "scripts/test installs it")
}

/// Whether the validator of SPIR-V is on PATH.
pub fn spirv_val() -> bool {
    tools("spirv-val", &["spirv-val"], "scripts/test installs it")
}

/// Whether `no-vulkan-gpu` is on PATH, which runs a program on Mesa's drivers for AMD and Intel without hardware.
pub fn mesa() -> bool {
    has(
        "mesa",
        succeeds("no-vulkan-gpu navi31 /bin/true"),
        "no-vulkan-gpu is not on PATH; scripts/test --full installs it",
    )
}

/// Whether compilers for C and C++ are on PATH, on Linux.
pub fn cc() -> bool {
    has("cc", cfg!(target_os = "linux"), "this is not Linux") && tools("cc", &["cc", "c++"], "install gcc and g++")
}

/// Whether `no-gpu` is on PATH, which runs a program on Intel's GPU drivers without hardware.
pub fn no_gpu() -> bool {
    has("no-gpu", succeeds("no-gpu bmg /bin/true"), "no-gpu is not on PATH; scripts/test installs it")
}

/// Whether the C++ compiler finds Level Zero's header.
pub fn ze_api() -> bool {
    let found = || succeeds("c++ -fsyntax-only -x c++ -include level_zero/ze_api.h /dev/null");
    cc() && has("ze-api", found(), "the compiler finds no level_zero/ze_api.h; scripts/test installs it")
}

/// The folder of a SYCL runtime's headers and libraries.
pub fn sycl() -> Option<PathBuf> {
    let root = std::env::var_os("SYCL_ROOT").map(PathBuf::from).filter(|root| root.join("lib/libsycl.so").exists());
    has("sycl", root.is_some(), "SYCL_ROOT names no SYCL runtime; scripts/test installs one").then_some(root?)
}
