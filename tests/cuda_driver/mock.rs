//! Builds `libcuda.c` as a driver of some version for some GPU, and runs a test's body in a process that loads it.

use std::path::Path;
use std::process::Command;

use anygemm::{Device, DeviceId};
use testkit::child::{answer, command, runs_in_child};
use testkit::{build_library, is_full, needs};

/// What the library opens, and what cudarc tries first.
pub const DRIVER: &str = "libcuda.so.1";
pub const LINK: &str = "libcuda.so";
pub const SOURCE: &str = include_str!("libcuda.c");

/// Tells a child which of its test's mocks it runs on.
const INDEX: &str = "ANYGEMM_TEST_MOCK";

#[derive(Clone, Copy, Debug)]
pub struct Mock {
    /// The driver's version of CUDA, major and minor.
    pub cuda: [u32; 2],
    /// The GPU's compute capability, as in 89.
    pub capability: u32,
}

impl Mock {
    pub const fn new(cuda: [u32; 2], capability: u32) -> Self {
        Self { cuda, capability }
    }

    /// The command that stands for the JIT compiler. Outside the full run it names a virtual architecture, for which
    /// ptxas checks the text and generates no code.
    pub fn assembler(self) -> String {
        let Self { cuda: [major, minor], capability } = self;
        let program = if major < 13 { format!("ptxas-{major}.{minor}") } else { "ptxas".into() };
        let suffix = if capability == 90 && major >= 12 { "a" } else { "" };
        format!("{program} -arch={}_{capability}{suffix}", if is_full() { "sm" } else { "compute" })
    }

    pub fn build(self, path: &Path) {
        let version = format!("-DCUDA_VERSION={}", 1000 * self.cuda[0] + 10 * self.cuda[1]);
        let assembler = format!("-DASSEMBLER=\"{}\"", self.assembler());
        build_library(path, DRIVER, SOURCE, &[&version, &format!("-DCAPABILITY={}", self.capability), &assembler]);
    }
}

/// The running test again, as a child that works in `folder` and looks for libraries there first.
pub fn child_in(folder: &Path) -> Command {
    let mut child = command();
    child.envs(testkit::child::ONLY_OWN_KERNELS);
    child.current_dir(folder).env("LD_LIBRARY_PATH", folder).env("ANYGEMM_TUNING_FILE", "");
    child
}

/// Runs `body` on the GPU of each of `mocks`, in processes that run side by side.
pub fn on(mocks: &[Mock], body: impl FnOnce(Mock, &Device)) {
    let open = || {
        let mock = mocks[std::env::var(INDEX).unwrap().parse::<usize>().unwrap()];
        // The parent shows this if the child fails.
        println!("{mock:?}");
        body(mock, &Device::open(DeviceId::Cuda(0)).unwrap());
    };
    if !runs_in_child(open) && needs::cc() && needs::ptxas() && needs::old_ptxas() {
        let start = |(index, mock): (usize, &Mock)| {
            let folder = tempfile::tempdir().unwrap();
            mock.build(&folder.path().join(DRIVER));
            std::fs::hard_link(folder.path().join(DRIVER), folder.path().join(LINK)).unwrap();
            (child_in(folder.path()).env(INDEX, index.to_string()).spawn().unwrap(), folder)
        };
        for (child, _folder) in mocks.iter().enumerate().map(start).collect::<Vec<_>>() {
            answer(child);
        }
    }
}
