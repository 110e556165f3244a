//! Builds the examples and the C and C++ tests against the library, as a user would, and runs them.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anygemm::DeviceId;
use tempfile::TempDir;
use testkit::needs;
use testkit::no_gpu::{self, CHIPS};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// What a static Rust library needs on Linux.
const SYSTEM_LIBRARIES: [&str; 3] = ["-lpthread", "-ldl", "-lm"];

struct Program(TempDir);

/// The folder in which cargo has put the library, if that and the sources are on this machine.
fn libraries() -> Option<PathBuf> {
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let present = folder.join("libanygemm_c.so").exists() && Path::new(ROOT).exists();
    (needs::cc() && needs::has("cc", present, "the C library is not beside this program")).then_some(folder)
}

impl Program {
    fn build(compiler: &str, source: &str, libraries: &Path, more: &[&str]) -> Self {
        let program = Self(tempfile::tempdir().unwrap());
        let mut command = Command::new(compiler);
        command.args(["-Wall", "-Wextra", "-Werror", "-Iinclude", source, "-o"]).arg(program.path()).current_dir(ROOT);
        // The old kind of path comes before LD_LIBRARY_PATH, on which cargo puts the library of an earlier `cargo build`.
        command.arg("-L").arg(libraries).arg(format!("-Wl,--disable-new-dtags,-rpath,{}", libraries.display()));
        succeeds(command.args(more));
        program
    }

    fn c(source: &str, library: &str) -> Option<Self> {
        let more = [&["-std=c99", "-pedantic", library][..], &SYSTEM_LIBRARIES].concat();
        Some(Self::build("cc", source, &libraries()?, &more))
    }

    fn sycl(source: &str) -> Option<Self> {
        let (libraries, root) = (libraries()?, needs::sycl()?.display().to_string());
        let folders = [format!("-isystem{root}/include"), format!("-L{root}/lib"), format!("-Wl,-rpath,{root}/lib")];
        let more = ["-std=c++17", "-pthread", "-lanygemm_c", "-lsycl", "-lOpenCL"];
        Some(Self::build("c++", source, &libraries, &[&folders.each_ref().map(String::as_str)[..], &more].concat()))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    /// A mistake in the order of events can make a program wait for ever.
    fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        command
            .arg(if testkit::is_full() { "1200" } else { "300" })
            .arg(self.path())
            .env("ONEAPI_DEVICE_SELECTOR", "opencl:*");
        command
    }

    fn without_hardware(&self, chip: &str, backend: &str) -> Command {
        let mut command = no_gpu::command(chip, self.path());
        command.env("ONEAPI_DEVICE_SELECTOR", format!("{backend}:gpu"));
        command
    }
}

/// Runs a command that must end with `status`, and returns what it printed too.
#[track_caller]
fn exits(command: &mut Command, status: i32) -> (String, Output) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}:\n{text}");
    (text, output)
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    exits(command, 0).0
}

/// Without hardware, SYCL never sees the events of its own barriers end, and keeps them.
#[track_caller]
fn assert_only_events_leak(output: &Output) {
    assert_eq!(no_gpu::leaks(output).iter().find(|line| !line.contains("zeEventDestroy")), None);
}

#[test]
fn the_c_example_is_right_on_every_device() {
    let Some(program) = Program::c("examples/gemm.c", "-lanygemm_c") else { return };
    for device in needs::devices() {
        let text = succeeds(program.command().arg(device.id().to_string()));
        assert!(text.contains(&format!("{device}: 0 of 1440 elements are wrong")), "{text}");
    }
    assert!(exits(program.command().arg("abacus"), 2).0.contains("there is no device \"abacus\""));
    // Nothing runs there, so the example's own check must fail.
    if needs::no_gpu() {
        let (text, output) = exits(no_gpu::command("bmg", program.path()).arg("level-zero"), 1);
        assert!(text.starts_with("level-zero:0 (Intel"), "{text}");
        assert_eq!(no_gpu::leaks(&output), [""; 0]);
    }
}

#[test]
fn pkg_config_finds_the_installed_library_and_nvcc_accepts_the_cuda_example() {
    let (Some(libraries), prefix) = (libraries(), tempfile::tempdir().unwrap()) else { return };
    succeeds(Command::new(Path::new(ROOT).join("install")).arg(prefix.path()).arg(libraries));
    let mut ask = Command::new("pkg-config");
    ask.env("PKG_CONFIG_PATH", prefix.path().join("lib/pkgconfig"));
    if !needs::has("pkg-config", Command::new("pkg-config").output().is_ok(), "pkg-config is not on PATH") {
        return;
    }
    let flags = succeeds(ask.args(["--cflags", "--libs", concat!("anygemm = ", env!("CARGO_PKG_VERSION"))]));
    let (program, flags) = (prefix.path().join("gemm"), Vec::from_iter(flags.split_whitespace()));
    succeeds(Command::new("cc").current_dir(ROOT).arg("examples/gemm.c").args(&flags).arg("-o").arg(&program));
    assert!(
        succeeds(Command::new(program).arg("cpu").env("LD_LIBRARY_PATH", prefix.path().join("lib"))).contains(": 0 of")
    );

    let Some(toolkit) = needs::nvcc() else { return };
    let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
    nvcc.current_dir(ROOT).args(["-c", "examples/cuda.cu", "-Werror=all-warnings"]).args(&flags);
    succeeds(nvcc.arg("-o").arg(prefix.path().join("cuda.o")));
}

#[test]
fn the_static_library_refuses_each_bad_argument_and_multiplies_the_callers_memory() {
    let Some(program) = Program::c("tests/arguments.c", "-l:libanygemm_c.a") else { return };
    assert_eq!(succeeds(&mut program.command()), "");
}

#[test]
fn c_multiplies_every_pair_of_types_and_fuses_formulas_over_a_batch() {
    let Some(program) = Program::c("tests/products.c", "-lanygemm_c") else { return };
    for device in needs::devices() {
        let briefly = matches!(device.id(), DeviceId::OpenCl(_) | DeviceId::Vulkan(_)) && !needs::runs_slow_cases();
        assert_eq!(succeeds(program.command().arg(device.id().to_string()).args(briefly.then_some("briefly"))), "");
    }
}

#[test]
fn c_lends_its_opencl_queue_buffers_and_events() {
    // The SYCL runtime brings OpenCL's headers.
    let Some(program) = needs::opencl().and_then(|_| Program::sycl("tests/opencl.cpp")) else { return };
    assert_eq!(succeeds(&mut program.command()), "");
}

#[test]
fn the_sycl_example_is_right_over_opencl_and_accepted_by_intels_gpu_drivers() {
    let Some(program) = needs::opencl().and_then(|_| Program::sycl("examples/sycl.cpp")) else { return };
    let text = succeeds(&mut program.command());
    assert!(text.contains("over opencl: 0 of 4800 elements are wrong"), "{text}");
    for chip in CHIPS.into_iter().filter(|_| needs::no_gpu()) {
        // Nothing runs there, so the example's own check must fail.
        let (text, output) = exits(&mut program.without_hardware(chip, "level_zero"), 1);
        assert!(text.contains("over ext_oneapi_level_zero: "), "{text}");
        assert_only_events_leak(&output);
        assert!(exits(&mut program.without_hardware(chip, "opencl"), 1).0.contains("over opencl: "));
    }
}

#[test]
fn a_sycl_product_keeps_its_place_on_both_kinds_of_queue() {
    let Some(program) = needs::runs_slow_cases().then(|| Program::sycl("tests/sycl_order.cpp")).flatten() else {
        return;
    };
    succeeds(&mut program.command());
    for (chip, native) in CHIPS.into_iter().zip(["immediate list", "command queue"]).filter(|_| needs::no_gpu()) {
        let (text, output) = exits(program.without_hardware(chip, "level_zero").arg("blind"), 0);
        assert!(text.starts_with(native), "{text}");
        assert_only_events_leak(&output);
    }
}
