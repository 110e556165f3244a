//! `anygemm emit`: prints the kernels for a problem and a chip, without a device.

use std::io::{self, IsTerminal};

use crate::args::{Emit, Form};
use crate::error::{Result, bad_input};
use crate::output::{self, note};

pub fn run(args: &Emit) -> Result<()> {
    if matches!(args.form, Form::Spirv) && args.output.is_none() && io::stdout().is_terminal() {
        return Err(bad_input!("SPIR-V is binary: write it to a file with -o FILE, or to a pipe"));
    }
    let problem = args.problem.read()?.case()?.to_emit()?;
    let source = anygemm::emit(&problem, args.target, args.plan.unwrap_or_default())?;
    let contents = match args.form {
        Form::Kernel => source.text().into(),
        Form::Spirv => source.spirv()?,
    };
    note!("plan: {}", source.plan());
    match &args.output {
        Some(path) => output::write_file(path, |file| file.write_all(&contents)),
        None => output::print(contents),
    }
}
