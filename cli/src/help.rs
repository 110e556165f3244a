//! The examples that end each `--help`, and the scripts with which shells complete the command.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Command;
use crate::error::Result;
use crate::output;

/// Each example's purpose and arguments. The first of each subcommand is also in the help of the whole command.
const EXAMPLES: &[(&str, &str)] = &[
    ("See which device is used", "devices"),
    ("Multiply two arrays", "multiply a.npy b.npy -o d.npy"),
    ("Multiply two arrays of an archive in half precision", "multiply arrays.npz:a arrays.npz:b --as f16 -o d.npy"),
    (
        "Apply a model's layer",
        "multiply x.npy m.safetensors:fc.weight --transpose-b --epilogue 'gelu(acc+b)' --with b=bias.npy -o y.npy",
    ),
    ("Run the conformance suite", "verify"),
    ("Check one problem with a forced K split", "verify 1000x1001x1003 --layout rr --plan split=4"),
    ("Time a few problems that suit the device", "bench"),
    ("Compare with NVIDIA's library", "bench 4096x4096x4096 --input-type f16 --against cublaslt"),
    ("Time the problems of a file", "bench --suite shapes.csv --format csv"),
    ("Replay a program whose shapes change", "bench --replay --suite calls.csv --against cublaslt"),
    ("Rank the planner's best plans", "profile 4096x4096x4096 --top 20"),
    ("Time six combinations", "profile 4096x4096x4096 --plan 'stages=2|3|4,raster=1|8'"),
    ("Time 30 plans for each problem of a file", "sweep --suite shapes.csv --format csv"),
    ("Chart what each optimisation is worth", "ablate 4096x4096x4096 --report ablation.html"),
    ("Fit the planner to this card", "calibrate"),
    ("Keep the fastest plan of a problem", "tune 64x4096x4096"),
    ("Tune a file of problems, to ship the plans", "tune --suite shapes.csv --tuning-file plans.txt"),
    ("Print a kernel for Hopper", "emit 4096x4096x4096 --target sm_90a -o gemm.ptx"),
    ("Write a header for your own kernels", "emit 512x512x512 --target sm_80 --form header -o gemm.cuh"),
    ("Print the completions for bash", "completions bash"),
];

fn examples_of(subcommand: &str) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    EXAMPLES.iter().filter(move |(_, line)| line.split(' ').next() == Some(subcommand))
}

fn with_examples<'a>(command: clap::Command, examples: impl Iterator<Item = &'a (&'a str, &'a str)>) -> clap::Command {
    let examples: String = examples.map(|(what, line)| format!("\n  # {what}\n  anygemm {line}")).collect();
    let rest = command.get_after_help().map(|rest| format!("\n\n{rest}")).unwrap_or_default();
    let heading = *command.get_styles().get_header();
    command.after_help(format!("{heading}Examples:{heading:#}{examples}{rest}"))
}

/// The command line with its examples.
pub fn command() -> clap::Command {
    let command = Command::command().mut_subcommands(|subcommand| {
        let name = subcommand.get_name().to_owned();
        with_examples(subcommand, examples_of(&name))
    });
    let firsts: Vec<_> = command.get_subcommands().filter_map(|each| examples_of(each.get_name()).next()).collect();
    with_examples(command, firsts.into_iter())
}

pub fn print_completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "anygemm", &mut script);
    output::print(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_has_an_example_and_every_example_parses() {
        assert!(command().get_subcommands().all(|subcommand| examples_of(subcommand.get_name()).count() > 0));
        for (_, line) in EXAMPLES {
            let words = ["anygemm"].into_iter().chain(line.split(' ').map(|word| word.trim_matches('\'')));
            assert_eq!(command().try_get_matches_from(words).err().map(|error| error.to_string()), None, "{line}");
        }
    }
}
