//! The `anygemm` command. `args` reads the command line, and each subcommand is a module with a `run`.
//! `verify` and `bench` share one path: a `workload` becomes a `case`, whose result `check` judges.

mod addressing;
mod args;
mod bench;
mod case;
mod check;
mod devices;
mod emit;
mod error;
mod input;
mod memory;
mod multiply;
mod number;
mod output;
mod resident;
mod verify;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Command;
use crate::error::Error;
use crate::output::note;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Devices(args) => devices::run(&args),
        Command::Multiply(args) => multiply::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Emit(args) => emit::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::ClosedPipe) => ExitCode::FAILURE,
        Err(error) => {
            note!("error: {error}");
            error.status()
        }
    }
}
