//! Runs part of a test in a process of its own, for what depends on the environment or on the state of the driver.
//! The child is this program, running this one test.

use std::process::{Child, Command, Stdio};

use super::test_name;

const VARIABLE: &str = "ANYGEMM_TEST_CHILD";
const MARK: &str = "the child reports: ";

/// Whether this process is a child.
pub fn in_child() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// In a child, runs `body`, reports its answer and returns true. In the parent, returns false.
pub fn is_child(body: impl FnOnce() -> String) -> bool {
    let child = in_child();
    if child {
        println!("\n{MARK}{}", body());
    }
    child
}

/// The command that starts the running test again as a child.
pub fn command() -> Command {
    as_child(Command::new(std::env::current_exe().unwrap()))
}

/// Has a child compile only the kernels that its calls run: none for a proof, and none in the background.
pub const ONLY_OWN_KERNELS: [(&str, &str); 2] = [("ANYGEMM_PROVE", "0"), ("ANYGEMM_COMPILE_THREADS", "0")];

/// Completes a command that ends in the path of this program.
pub fn as_child(mut command: Command) -> Command {
    command.args([&test_name(), "--exact", "--nocapture"]).env(VARIABLE, "1");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Waits for a child, which must succeed, and returns its answer.
pub fn answer(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    match stdout.lines().find_map(|line| line.strip_prefix(MARK)) {
        Some(answer) if output.status.success() => answer.into(),
        _ => panic!("the child ended with {}:\n{stdout}\n{stderr}", output.status),
    }
}

/// As [`is_child`], for a body without an answer.
pub fn runs_in_child(body: impl FnOnce()) -> bool {
    is_child(|| {
        body();
        String::new()
    })
}

/// Runs `body` in a child whose command `configure` has adjusted.
pub fn isolated(configure: impl FnOnce(&mut Command) -> &mut Command, body: impl FnOnce()) {
    if !runs_in_child(body) {
        answer(configure(&mut command()).spawn().unwrap());
    }
}

/// Runs `body` in a child with this process's environment.
pub fn alone(body: impl FnOnce()) {
    isolated(|child| child, body);
}
