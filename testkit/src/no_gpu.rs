//! Runs a program on Intel's real GPU drivers without hardware, under Level Zero's validation layer and leak checker.
//! The drivers compile kernels and check calls, but nothing runs, so no result can be compared.

use std::ffi::OsStr;
use std::process::{Command, Output};

/// A chip on which SYCL uses immediate command lists, and one on which it uses command queues.
pub const CHIPS: [&str; 2] = ["bmg", "arl-h"];

pub fn command(chip: &str, program: impl AsRef<OsStr>) -> Command {
    // A driver without hardware can wait for ever.
    let mut command = Command::new("timeout");
    command.args(["300", "no-gpu", chip]).arg(program).env("CUDA_VISIBLE_DEVICES", "");
    let checks = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION", "ZEL_ENABLE_BASIC_LEAK_CHECKER"];
    command.envs(checks.map(|name| (name, "1")));
    command
}

/// The lines of the leak checker's report that show a leak. It must have made one.
#[track_caller]
pub fn leaks(output: &Output) -> Vec<String> {
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("zeContextDestroy"), "the leak checker made no report: {report}");
    report.lines().filter(|line| line.contains("LEAK")).map(String::from).collect()
}
