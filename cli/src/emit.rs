//! `anygemm emit`: prints the kernels for a problem and a chip, without a device.

use crate::args::{Emit, Form};
use crate::error::Result;
use crate::output::{self, note};

pub fn run(args: &Emit) -> Result<()> {
    let problem = args.problem.read()?.case()?.problem();
    let source = match args.form {
        Form::Kernel => anygemm::emit(&problem, args.target, args.plan.unwrap_or_default())?,
    };
    note!("plan: {}", source.plan());
    match &args.output {
        Some(path) => output::write_file(path, |file| file.write_all(source.text().as_bytes())),
        None => output::print(source.text()),
    }
}
