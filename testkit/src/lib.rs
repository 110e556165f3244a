//! What the test programs share: finding devices and tools, child processes, and the harness. A
//! [`case::Case`] is a call on [`host::Host`] matrices with an [`answer::Answer`] for each output.

pub mod answer;
pub mod case;
pub mod child;
pub mod fuzzing;
pub mod host;
pub mod indices;
mod memory;
pub mod needs;
pub mod no_gpu;
pub mod numbers;
pub mod plans;
pub mod reference;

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
