//! Level Zero has two ways to list its drivers, and a process may use only one. A mock loader records which are called.

use anygemm::{Device, DeviceId};
use testkit::child::{answer, command, is_child};
use testkit::{assert_error, needs};

const LOADER: &str = "libze_loader.so.1";
const UNINITIALIZED: &str = "0x78000001";

/// The functions that the library asks the loader for.
fn functions() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("../../src/runtime/level_zero/sys.rs").lines();
    lines.filter_map(|line| Some(line.trim().split_once('(')?.0)).filter(|name| name.starts_with("ze"))
}

/// The functions that opening a device calls, in a loader that lists no driver. Its zeInitDrivers, if it has one, returns
/// `status`.
fn calls(status: Option<&str>) -> String {
    let define = |name: &str| {
        let status = if name == "zeInitDrivers" { status? } else { "0" };
        Some(format!("int {name}() {{ record(\"{name} \"); return {status}; }}\n"))
    };
    let record = r#"#include <stdio.h>
        static void record(const char *name) { FILE *log = fopen("calls", "a"); fputs(name, log); fclose(log); }
    "#;
    let (folder, definitions) = (tempfile::tempdir().unwrap(), functions().filter_map(define));
    let source = record.to_owned() + &definitions.collect::<String>();
    testkit::build_library(&folder.path().join(LOADER), LOADER, &source, &[]);
    answer(command().current_dir(&folder).env("LD_LIBRARY_PATH", folder.path()).spawn().unwrap())
}

#[test]
fn the_deprecated_driver_list_is_used_only_by_a_loader_without_the_new_one() {
    let open = || {
        assert_error!(Device::open(DeviceId::LevelZero(0)), NoDriver, "no Intel GPU");
        std::fs::read_to_string("calls").unwrap().trim().into()
    };
    if !is_child(open) && needs::cc() {
        assert_eq!([Some("0"), Some(UNINITIALIZED)].map(calls), ["zeInitDrivers"; 2]);
        assert_eq!(calls(None), "zeInit zeDriverGet");
    }
}
