//! What the test programs share: finding devices and tools, child processes, and the harness. A
//! [`Case`] is a call on [`Host`] matrices with an [`Answer`] for each output.

mod answer;
mod case;
pub mod child;
pub mod events;
pub mod fuzzing;
mod host;
mod indices;
mod memory;
pub mod needs;
pub mod no_gpu;
pub mod numbers;
mod plans;
mod reference;

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use answer::{Allowed, Answer};
pub use case::{Case, Outcome, assert_same};
pub use host::{Float, Host, Index, Number, indices, rounded, strided};
pub use indices::{Groups, Indices};
pub use plans::{kernel_plans, split_plans};
pub use reference::Then;

/// The name of the running test, which the harness gives to its thread.
pub fn test_name() -> String {
    std::thread::current().name().expect("a test's thread has its name").into()
}

/// Prints a line past the harness's capture, so that it shows under a bare `cargo test`.
pub fn say(line: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes()).unwrap();
}

/// Whether the slow cases run too, as under `scripts/test --full`.
pub fn is_full() -> bool {
    std::env::var_os("ANYGEMM_FULL").is_some()
}

/// Waits until no other test of this process holds its turn.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Builds a stand-in for a shared library from C. The loader knows it as `name`.
pub fn build_library(path: &Path, name: &str, source: &str, options: &[&str]) {
    std::fs::write(path.with_file_name("mock.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{name}")]).args(options);
    assert!(compiler.arg(path.with_file_name("mock.c")).arg("-o").arg(path).status().unwrap().success());
}

/// The number in an environment variable, if that is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, but must be a whole number")))
}

/// What the process has in RAM, drivers included, where the system tells.
pub fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0_usize) << 10
}

/// Asserts that a result is the given variant of `Error`, and that its message holds each of the parts.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $variant:ident, $($part:expr),+ $(,)?) => {
        match $result.map(drop) {
            Err(anygemm::Error::$variant(message)) => {
                $(assert!(message.contains(&$part.to_string()), "{message:?} does not mention {:?}", $part);)+
            }
            other => panic!("expected Error::{}, but got {other:?}", stringify!($variant)),
        }
    };
}
