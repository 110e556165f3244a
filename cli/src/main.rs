//! The `anygemm` command. `args` reads the command line, and each subcommand is a module with a `run`.
//! Those that check or time share one path: a `workload` becomes a `case`, whose result `check` judges.

mod ablate;
mod addressing;
mod args;
mod bench;
mod calibrate;
mod case;
mod check;
mod devices;
mod emit;
mod error;
mod help;
mod input;
mod interrupt;
mod machine;
mod memory;
mod multiply;
mod number;
mod output;
mod profile;
mod resident;
mod sweep;
mod timing;
mod tune;
mod verify;
mod workload;

use std::process::ExitCode;

use clap::FromArgMatches;

use crate::args::Command;
use crate::error::Error;
use crate::output::note;

fn main() -> ExitCode {
    let command = Command::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let plays = matches!(&command, Command::Bench(args) if args.player.is_some());
    let result = output::show_events(plays.then_some(bench::PlanningListener)).and_then(|()| match command {
        Command::Devices(args) => devices::run(&args),
        Command::Multiply(args) => args.tunings.select().and_then(|()| multiply::run(&args)),
        Command::Verify(args) => verify::run(&args),
        Command::Bench(args) => args.tunings.select().and_then(|()| bench::run(&args)),
        Command::Profile(args) => profile::run(&args),
        Command::Sweep(args) => sweep::run(&args),
        Command::Ablate(args) => ablate::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Emit(args) => emit::run(&args),
        Command::Completions { shell } => help::print_completions(shell),
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::ClosedPipe) => ExitCode::FAILURE,
        Err(error) => {
            note!("error: {error}");
            error.status()
        }
    }
}
