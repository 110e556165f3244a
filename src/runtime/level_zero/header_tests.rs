//! Our declarations of Level Zero agree with its header.

use std::io::Write;
use std::process::{Command, Stdio};

use testkit::needs;

use super::sys;

const PRELUDE: &str = "
    #include <level_zero/ze_api.h>
    #include <cstddef>
    template <std::size_t... bytes, class... Arguments>
    constexpr bool takes(ze_result_t (*)(Arguments...)) { return ((sizeof(Arguments) == bytes) && ...); }
";

/// The C++ compiler's errors for the conditions that do not hold.
fn complaints(conditions: &[String]) -> String {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-w", "-fsyntax-only", "-x", "c++", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    let assertions: String = conditions.iter().map(|holds| format!("static_assert({holds}, \"{holds}\");\n")).collect();
    compiler.stdin.take().unwrap().write_all(format!("{PRELUDE}{assertions}").as_bytes()).unwrap();
    String::from_utf8_lossy(&compiler.wait_with_output().unwrap().stderr).into()
}

#[test]
fn every_constant_structure_and_function_is_as_in_the_header() {
    if !needs::ze_api() {
        return;
    }
    let takes = |(name, bytes): (&str, Vec<usize>)| {
        format!("takes<{}>({name})", bytes.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
    };
    let conditions = [sys::constants(), sys::structures(), sys::functions().into_iter().map(takes).collect()];
    assert_eq!(complaints(&conditions.concat()), "");
    for wrong in ["ZE_RESULT_SUCCESS == 1", "takes<8>(zeInit)", "takes<4, 4>(zeInit)"] {
        assert!(complaints(&[wrong.into()]).contains("error"), "{wrong} is let through");
    }
}
