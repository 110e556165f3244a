//! A scratch folder in which to run the command, and the devices that this machine offers to the tests.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use testkit::needs;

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

    /// The command with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let binary = std::env::var_os("ANYGEMM_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_anygemm").into());
        let mut command = Command::new(std::path::absolute(binary).unwrap());
        command.args(line.split_whitespace()).current_dir(self.0.path()).env("ANYGEMM_TUNING_FILE", "tuning.txt");
        command
    }

    /// The same on Intel's drivers for `chip`, without hardware, if `no-gpu` is on PATH.
    pub fn without_hardware(&self, chip: &str, line: &str) -> Option<Command> {
        if !needs::no_gpu() {
            return None;
        }
        let (plain, mut command) = (self.command(line), Command::new("timeout"));
        command.args(["300", "no-gpu", chip]).arg(plain.get_program()).args(plain.get_args());
        command.current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        Some(command)
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }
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
    static DEVICES: LazyLock<Vec<Value>> = LazyLock::new(|| run("devices --format json").succeeds().rows());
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
    ["opencl", "cuda"].into_iter().filter(|api| has(api))
}
