//! Runs ptxas and cuobjdump on a module, and reads what they print.

use std::collections::HashSet;
use std::process::Command;

use anygemm::Target;

/// ptxas only informs when it serialises wgmma or ignores setmaxnreg, though either costs most of the speed.
const SLOW_CODES: [&str; 6] = ["C7504", "C7508", "C7509", "C7510", "C7511", "C7515"];
const NO_LOCAL_MEMORY: &str = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";

pub struct Assembly {
    /// What `ptxas -v` said about all entries.
    pub log: String,
    /// The instructions of the entries that multiply, without their modifiers.
    opcodes: HashSet<String>,
}

impl Assembly {
    pub fn uses(&self, opcode: &str) -> bool {
        self.opcodes.contains(opcode)
    }
}

/// All that a command printed; as an error if it failed.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(format!("{command:?} failed: {text}")) }
}

/// The opcode in a line such as `/*0a30*/ @!P0 LDG.E.128 R4, [R2.64] ;`.
fn opcode(line: &str) -> Option<String> {
    let (_, instruction) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    let word = instruction.split_whitespace().find(|word| !word.starts_with('@'))?;
    word.split(['.', ';']).next().map(String::from)
}

pub fn assemble(ptx: &str, target: Target, options: &[&str]) -> Result<Assembly, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    let ptxas = |program: &str, target: Target| {
        let arguments = ["-v", &format!("-arch={target}"), "in.ptx", "-o", "out.cubin"];
        run(Command::new(program).current_dir(&folder).args(arguments).args(options))
    };
    // CUDA 13 has dropped sm_70, so its instructions are read from the same text assembled for the next chip.
    let log = match target {
        Target::Sm70 => ptxas("ptxas-12", target).and_then(|log| ptxas("ptxas", Target::Sm75).map(|_| log))?,
        _ => ptxas("ptxas", target)?,
    };
    let entries = ptx.split(".entry ").skip(1).filter_map(|entry| entry.split(['(', ' ', '\n']).next());
    let gemms = entries.filter(|name| name.starts_with("gemm")).collect::<Vec<_>>().join(",");
    let sass = run(Command::new("cuobjdump").current_dir(&folder).args(["-sass", "-fun", &gemms, "out.cubin"]))?;
    Ok(Assembly { log, opcodes: sass.lines().filter_map(opcode).collect() })
}

/// The lines of a log that show slow code. A log that does not account for its local memory is a complaint too.
pub fn complaints(log: &str) -> Vec<String> {
    let slow = |line: &&str| {
        (line.contains("stack frame") && *line != NO_LOCAL_MEMORY)
            || SLOW_CODES.iter().any(|code| line.contains(code))
            || line.contains("Performance Loss")
            || line.starts_with("ptxas warning")
    };
    let mut found: Vec<_> = log.lines().map(str::trim).filter(slow).map(String::from).collect();
    if !log.contains("stack frame") {
        found.push(format!("ptxas said nothing about spills: {log}"));
    }
    found
}
