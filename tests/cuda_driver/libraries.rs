//! A library that is not a usable driver gives an error that says which file is in the way.

use std::path::Path;

use anygemm::{Device, DeviceId};
use testkit::child::{answer, runs_in_child};
use testkit::{assert_error, build_library, needs};

use crate::mock::{DRIVER, LINK, Mock, SOURCE, child_in};

const CURRENT: Mock = Mock::new([13, 0], 80);

/// Opens `cuda:0` in a process that finds the libraries of `install`. The error must hold each of `parts`, in which
/// `FOLDER` stands for where those are.
fn is_refused(install: impl FnOnce(&Path), parts: &[&str]) {
    let open = || {
        let folder = std::env::current_dir().unwrap();
        for part in parts {
            assert_error!(Device::open(DeviceId::Cuda(0)), NoDriver, part.replace("FOLDER", folder.to_str().unwrap()));
        }
    };
    if !runs_in_child(open) && needs::cc() {
        let folder = tempfile::tempdir().unwrap();
        install(folder.path());
        answer(child_in(folder.path()).spawn().unwrap());
    }
}

#[test]
fn a_stub_that_cudarc_finds_before_the_driver_is_named() {
    let install = |folder: &Path| {
        CURRENT.build(&folder.join(DRIVER));
        build_library(&folder.join(LINK), DRIVER, SOURCE, &["-DSTUB"]);
    };
    is_refused(install, &["toolkit's stub", "(FOLDER/libcuda.so)", "LD_LIBRARY_PATH"]);
}

#[test]
fn a_stub_under_the_drivers_own_name_is_named() {
    is_refused(
        |folder| build_library(&folder.join(DRIVER), DRIVER, SOURCE, &["-DSTUB"]),
        &["toolkit's stub", "(FOLDER/libcuda.so.1)"],
    );
}

#[test]
fn two_different_drivers_are_not_mixed() {
    let install = |folder: &Path| {
        CURRENT.build(&folder.join(DRIVER));
        Mock::new([12, 2], 80).build(&folder.join(LINK));
    };
    is_refused(install, &["two different", "FOLDER/libcuda.so,", "FOLDER/libcuda.so.1", "LD_LIBRARY_PATH"]);
}

#[test]
fn a_driver_that_is_too_old_for_any_kernel_is_told_the_oldest_that_works() {
    is_refused(|folder| Mock::new([11, 4], 80).build(&folder.join(DRIVER)), &["CUDA 11.4 only", "driver 495"]);
}
