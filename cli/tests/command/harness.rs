//! A scratch folder in which to run the command, and the devices that this machine offers to the tests.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use testkit::needs;

use crate::files::{Loaded, load};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn file_count(&self) -> usize {
        std::fs::read_dir(self.0.path()).unwrap().count()
    }

    /// The command with the words of `line` as its arguments. As in a shell, single quotes keep a word together.
    pub fn command(&self, line: &str) -> Command {
        let binary = std::env::var_os("ANYGEMM_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_anygemm").into());
        let mut command = Command::new(std::path::absolute(binary).unwrap());
        for (part, is_quoted) in line.split('\'').zip([false, true].into_iter().cycle()) {
            command.args(if is_quoted { vec![part] } else { part.split_whitespace().collect() });
        }
        if line.contains("--target") {
            // Emulated matrix engines need the vectoriser of Intel's CPU runtime.
            command.env_remove("CL_CONFIG_CPU_VECTORIZER_MODE");
        }
        command.current_dir(self.0.path()).env("ANYGEMM_TUNING_FILE", "tuning.txt");
        command
    }

    /// Runs `line` on Intel's drivers for `chip`, without hardware, if `no-gpu` is on PATH.
    pub fn without_hardware(&self, chip: &str, line: &str) -> Option<Run> {
        let plain = self.command(line);
        let mut command = testkit::no_gpu::command(chip, plain.get_program());
        needs::no_gpu().then(|| Run::of(command.args(plain.get_args()).current_dir(&self.0)))
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    /// Multiplies into `d.npy`, on the CPU unless `line` names a device.
    pub fn multiply(&self, line: &str) -> Run {
        self.run(&format!("multiply {line} -o d.npy {}", if line.contains("--device") { "" } else { "--device cpu" }))
    }

    #[track_caller]
    pub fn product(&self, line: &str) -> Loaded {
        self.write("d.npy", "").multiply(line).succeeds();
        load(&self.read("d.npy"))
    }

    /// The product is bad input, with each of `texts` in its message, and it leaves the folder as it was.
    #[track_caller]
    pub fn refuses(&self, line: &str, texts: &[&str]) {
        let files = self.write("d.npy", "precious").file_count();
        self.multiply(line).exits(2, texts);
        assert_eq!((self.read("d.npy"), self.file_count()), (b"precious".into(), files));
    }
}

/// The product of two arrays.
#[track_caller]
pub fn product(a: &[u8], b: &[u8], flags: &str) -> Loaded {
    Folder::new().write("a.npy", a).write("b.npy", b).product(&format!("a.npy b.npy {flags}"))
}

/// A formula of the product of two arrays, in which `x` is the third.
#[track_caller]
pub fn with_x([a, b, x]: [&[u8]; 3], formula: &str, flags: &str) -> Loaded {
    let line = format!("a.npy b.npy --with x=x.npy --epilogue '{formula}' {flags}");
    Folder::new().write("a.npy", a).write("b.npy", b).write("x.npy", x).product(&line)
}

#[track_caller]
pub fn refused(a: &[u8], b: &[u8], flags: &str, texts: &[&str]) {
    Folder::new().write("a.npy", a).write("b.npy", b).refuses(&format!("a.npy b.npy {flags}"), texts);
}

/// The rows that `line` prints as JSON.
#[track_caller]
pub fn rows(line: &str) -> Vec<Value> {
    run(&format!("{line} --format json")).succeeds().rows()
}

pub fn run(line: &str) -> Run {
    Folder::new().run(line)
}

pub struct Run {
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::after(command.output().unwrap())
    }

    pub fn after(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, &[])
    }

    /// Asserts the exit status, and that standard error holds each of `texts`.
    #[track_caller]
    pub fn exits(self, status: i32, texts: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for text in texts {
            assert!(self.stderr.contains(text), "no {text:?} in: {}", self.stderr);
        }
        self
    }

    /// The rows of `--format json`.
    pub fn rows(&self) -> Vec<Value> {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Whether the first device of `api` works. If not, the test says so past the capture of output, or fails if
/// `ANYGEMM_REQUIRE` lists the API.
pub fn has(api: &'static str) -> bool {
    static DEVICES: LazyLock<Vec<Value>> = LazyLock::new(|| rows("devices"));
    let device = DEVICES.iter().find(|device| device["device"] == format!("{api}:0")).unwrap();
    needs::has(api, device["status"] != "unavailable", &device["passed_over"])
}

/// Whether the first OpenCL device can run kernels for Intel's matrix engines, as Intel's CPU runtime can.
pub fn emulates() -> bool {
    let run = run("verify 8x8x16 --device opencl --target dg2");
    needs::has("emulation", !run.stderr.contains("error") || run.stderr.contains("failed"), run.stderr.trim())
}

/// The CPU, and each GPU API that works here.
pub fn devices() -> impl Iterator<Item = &'static str> {
    ["cpu"].into_iter().chain(devices_with_plans())
}

pub fn devices_with_plans() -> impl Iterator<Item = &'static str> {
    ["opencl", "vulkan", "cuda"].into_iter().filter(|api| has(api))
}
