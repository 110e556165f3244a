//! A machine that lacks a loader, a driver or a compiler gets an error that names the package to install.

use std::path::Path;
use std::process::Command;

use anygemm::{DType, Device, DeviceId, Plan, Problem, Target};
use testkit::child::{in_child, isolated};
use testkit::{assert_error, needs};

use crate::gpu::{child, passes};

/// A distribution may lack the package, so the error also says where it comes from and how new it must be.
const INTELS_OWN: &str = "Intel's compute runtime 25.31 or later";

/// Opening the device fails with a message that has each of `parts`, and names Intel's own package.
#[track_caller]
fn assert_lacks(id: DeviceId, parts: &[&str]) {
    parts.iter().for_each(|part| assert_error!(Device::open(id), NoDriver, part, INTELS_OWN));
}

/// Makes libraries useless to a command: empty ones of the same names, built in `folder`, are loaded first.
pub fn hide<'c>(command: &'c mut Command, folder: &Path, libraries: &[&str]) -> &'c mut Command {
    libraries.iter().for_each(|name| testkit::build_library(&folder.join(name), name, "", &[]));
    command.env("LD_PRELOAD", std::env::join_paths(libraries.iter().map(|name| folder.join(name))).unwrap())
}

#[test]
#[cfg(target_os = "linux")]
fn each_missing_library_names_its_package() {
    // The search for a library ends at the first file of its name, even if that does not load.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libOpenCL.so.1", "libze_loader.so.1", "libocloc.so"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    isolated(
        |child| child.env("LD_LIBRARY_PATH", folder.path()).env_remove("OPENCL_DYLIB_PATH"),
        || {
            assert_lacks(DeviceId::OpenCl(0), &["install ocl-icd-libopencl1", "intel-opencl-icd"]);
            assert_lacks(DeviceId::LevelZero(0), &["install libze1", "libze-intel-gpu1"]);
            let source = anygemm::emit(&Problem::new(DType::F32, [8, 8], [8, 8]), Target::Bmg, Plan::default());
            assert_error!(source.unwrap().spirv(), NoDriver, "libocloc.so", "install intel-ocloc", INTELS_OWN);
        },
    );
}

#[test]
fn an_opencl_loader_without_a_platform_names_the_driver() {
    let empty = tempfile::tempdir().unwrap();
    if in_child() || needs::opencl().is_some() {
        isolated(
            |child| child.env("OCL_ICD_VENDORS", empty.path()).env_remove("OCL_ICD_FILENAMES"),
            || assert_lacks(DeviceId::OpenCl(0), &["no OpenCL platform", "intel-opencl-icd"]),
        );
    }
}

#[test]
fn a_level_zero_loader_without_a_driver_names_the_driver() {
    if in_child() {
        // SAFETY: this process runs this one test, so no other thread reads the environment.
        unsafe { std::env::set_var("ZE_ENABLE_ALT_DRIVERS", "/no/driver.so") };
        assert_lacks(DeviceId::LevelZero(0), &["no Intel GPU", "install libze-intel-gpu1"]);
    } else if needs::no_gpu() {
        passes(&mut child("bmg", Path::new("")));
    }
}

#[test]
fn level_zero_without_a_compiler_names_both_packages_and_is_passed_over() {
    if in_child() {
        assert_lacks(DeviceId::LevelZero(0), &["no compiler", "intel-opencl-icd", "intel-ocloc"]);
        assert_eq!(Device::best().unwrap(), Device::cpu());
    } else if needs::no_gpu() && needs::cc() {
        let stubs = tempfile::tempdir().unwrap();
        passes(hide(&mut child("bmg", Path::new("")), stubs.path(), &["libOpenCL.so.1", "libocloc.so"]));
    }
}
