//! The devices and tools that a machine may lack. A test then says that it skipped, or fails if ANYGEMM_REQUIRE
//! names what is missing.

use std::fmt::Display;
use std::process::Command;
use std::sync::Mutex;

use anygemm::{Device, DeviceId};

use super::{say, test_name};

const NEEDS: [&str; 3] = ["opencl", "ptxas", "cuda"];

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

fn open(need: &'static str, id: DeviceId) -> Option<Device> {
    Device::open(id).map_err(|error| lack(need, error)).ok()
}

/// The devices that run generated kernels: the first of OpenCL and the first of CUDA.
pub fn accelerators() -> Vec<Device> {
    [open("opencl", DeviceId::OpenCl(0)), open("cuda", DeviceId::Cuda(0))].into_iter().flatten().collect()
}

/// The CPU, then the accelerators.
pub fn devices() -> Vec<Device> {
    [Device::cpu()].into_iter().chain(accelerators()).collect()
}

/// The first NVIDIA GPU, for a test that has nothing to do without one.
pub fn cuda() -> Option<Device> {
    let device = open("cuda", DeviceId::Cuda(0));
    if device.is_none() {
        skip("no cuda");
    }
    device
}

/// Whether NVIDIA's assembler and disassemblers are on PATH.
pub fn ptxas() -> bool {
    let absent = |tool: &&str| !Command::new(tool).arg("--version").output().is_ok_and(|run| run.status.success());
    let missing = ["ptxas", "cuobjdump", "nvdisasm"].into_iter().find(absent);
    if let Some(tool) = missing {
        lack("ptxas", format!("{tool} is not on PATH; scripts/test installs it"));
        skip("no ptxas");
    }
    missing.is_none()
}
