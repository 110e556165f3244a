//! For unit tests: the devices that a machine may lack. A test then says that it skipped, or fails if
//! ANYGEMM_REQUIRE names what is missing.

use std::fmt::Display;
use std::io::Write;

use crate::{Device, DeviceId, Gemm, Target, bf16};

pub fn unless<T>(need: &str, found: Result<T, impl Display>) -> Option<T> {
    let required = std::env::var("ANYGEMM_REQUIRE").is_ok_and(|list| list.split(',').any(|name| name.trim() == need));
    let skip = |why| {
        assert!(!required, "ANYGEMM_REQUIRE names {need}, which is missing: {why}");
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped a test that needs {need}: {why}")
    };
    found.map_err(skip).ok()
}

/// An OpenCL device that stands in for Intel's GPUs. GPUs are counted first, so it is the last.
pub fn emulator() -> Option<Device> {
    let able = |device: Device| {
        let a = device.zeros::<bf16>([8, 16])?;
        let both = [Target::Dg2, Target::Bmg].map(|target| Gemm::new(&a, a.t()).target(target).prepare().map(drop));
        both.into_iter().collect::<crate::Result<()>>().map(|()| device.clone())
    };
    unless(
        "emulation",
        Device::open(DeviceId::OpenCl(crate::runtime::opencl::count().saturating_sub(1))).and_then(able),
    )
}
