//! The command line. Its doc comments are the text of `--help`.

mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anygemm::{DType, DeviceId, Formula, Plan, Target, Triangle};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum, value_parser};

pub use self::values::Binding;
use self::values::{Combinations, MAX_PLANS, Numbers};
use crate::error::{Result, bad_input};
use crate::input::Input;
use crate::output::Format;
use crate::workload::{self, Workload};

/// Matrix multiplication on GPUs and the CPU, with nothing installed but the driver
#[derive(Parser)]
#[command(name = "anygemm", version)]
#[command(after_help = "Exit status: 0, 1 for a wrong result or a failure, 2 for bad input, 130 after Ctrl-C.")]
pub enum Command {
    /// List this machine's devices, and say which is the default and why
    Devices(Devices),
    /// Multiply two arrays from .npy, .npz or .safetensors files
    Multiply(Multiply),
    /// Check results against a reference: the conformance suite, or the given problems
    Verify(Verify),
    /// Check and time problems: a few that suit the device, or the given ones
    Bench(Bench),
    /// Time many plans for one problem, and rank them
    Profile(Profile),
    /// Time many plans for many problems, briefly and unchecked
    Sweep(Sweep),
    /// Show what each optimisation is worth for one problem
    Ablate(Ablate),
    /// Find each problem's fastest plan, and keep it for later calls
    Tune(Tune),
    /// Measure this card's rates, and keep them so that every problem is planned better
    Calibrate(Calibrate),
    /// Print the kernel for a problem; needs no device
    Emit(Emit),
    /// Print the script with which a shell completes this command
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Devices {
    /// How to print the list
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
#[command(after_help = formula_help())]
pub struct Multiply {
    /// FILE.npy, FILE.npz:ARRAY, FILE.safetensors:TENSOR or :LAYER, FILE.gguf:TENSOR, or - for standard input; shapes
    /// follow numpy.matmul
    pub a: PathBuf,
    /// The right operand, given like A
    pub b: PathBuf,
    /// The .npy file to write, or - for standard output; bf16 and fp8 are written widened to f32
    #[arg(short, long, value_name = "D")]
    pub output: PathBuf,
    /// Convert the inputs to this type, or to one each, as in u8xi8; a value that the type cannot hold is an error.
    /// tf32 and tf32x3 are f32 at that precision; ci8 and cu8 read a last axis of 2 as (re, im). Beside quantised
    /// weights it converts the other operand alone, and fp8_block quantises that
    #[arg(long = "as", value_name = "TYPE")]
    pub convert: Option<Input>,
    /// The type of D [default: one that holds the result]
    #[arg(long, value_name = "TYPE")]
    pub output_type: Option<DType>,
    /// Exchange the last two axes of A
    #[arg(long)]
    pub transpose_a: bool,
    /// Exchange the last two axes of B, as the weight of a linear layer needs
    #[arg(long)]
    pub transpose_b: bool,
    /// Take the complex conjugate of A
    #[arg(long)]
    pub conjugate_a: bool,
    /// Take the complex conjugate of B
    #[arg(long)]
    pub conjugate_b: bool,
    /// Compute only the lower or the upper triangle, and write zeros in the rest; or, with mirrored, the conjugate of
    /// the lower one
    #[arg(long, value_name = "lower|upper|mirrored")]
    pub triangle: Option<Triangle>,
    /// Compress this operand, in which at most two of every four elements along K may be other than 0
    #[arg(long, value_enum, value_name = "OPERAND", ignore_case = true)]
    pub sparse: Option<Factor>,
    /// Multiply only the rows of A that these integers name, as in NumPy's A[..., FILE, :]; axes before the last are batches
    #[arg(long, value_name = "FILE")]
    pub gather_rows: Option<PathBuf>,
    /// Write this formula of the product, acc, as in 'gelu(acc + bias)'; in a second one, acc is the result of the
    /// first
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub epilogue: Vec<String>,
    /// The array that a name in EXPR stands for, given like A; it broadcasts to the product
    #[arg(long, value_name = "NAME=FILE", requires = "epilogue")]
    pub with: Vec<Binding>,
    #[command(flatten)]
    pub on: On,
    /// Fix these fields of the plan; the planner chooses the rest. A second one adds its fields
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Vec<Plan>,
    #[command(flatten)]
    pub tunings: Tunings,
}

fn formula_help() -> String {
    let lines: Vec<_> = Formula::functions().chunks(8).map(|names| names.join(" ")).collect();
    let grammar = "EXPR has acc, numbers, names, + - * /, < <= > >= == !=, parentheses, and these functions:";
    format!("{grammar}\n  {}", lines.join("\n  "))
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub on: On,
    /// Force these fields of the plan on every case
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Option<Plan>,
    /// Check the calls that are not prepared, which run other kernels; leaves out the cases that force a plan
    #[arg(long, conflicts_with = "plan")]
    pub unprepared: bool,
    /// Run only every Nth case, for slow tools such as a sanitizer
    #[arg(long, value_name = "N", default_value = "1")]
    pub every: NonZeroUsize,
    /// Run only the cases with these numbers, as in 7,20-29,400-
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub case: Vec<Numbers>,
    /// The table shows what did not pass; csv and json list every case
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub problems: Problems,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub on: On,
    /// Fix these fields of the plan; repeat it to time each problem with several plans
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Vec<Plan>,
    /// Also time this library, on the same buffers
    #[arg(long, value_enum, value_name = "PEER")]
    pub against: Option<Peer>,
    /// What the timed matrices hold
    #[arg(long, value_enum, default_value_t)]
    pub data: TimedData,
    /// Say on standard error what each kernel takes of the chip, and why its plan won
    #[arg(long)]
    pub explain: bool,
    /// Also time each problem as a call that is not prepared, once its kernels are compiled
    #[arg(long, conflicts_with = "plan")]
    pub unprepared: bool,
    /// Run each group as a program that calls once for each row, in new processes, with an empty and a full disk cache
    #[arg(long, conflicts_with_all = ["plan", "data", "explain", "unprepared"])]
    pub replay: bool,
    #[arg(long, hide = true, requires = "replay")]
    pub player: Option<Player>,
    #[command(flatten)]
    pub tunings: Tunings,
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub problems: Problems,
}

#[derive(Args)]
pub struct Profile {
    /// Fix these fields of every plan; or time each combination of values, as in 'stages=2|3|4,raster=1|8'
    #[arg(long, value_name = "FIELD=VALUE|...,...")]
    pub plan: Option<Combinations>,
    /// How many of the planner's best plans to time, where --plan lists no combinations [default: 200]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_PLANS as i64))]
    pub top: Option<u16>,
    #[command(flatten)]
    pub study: Study,
}

#[derive(Args)]
pub struct Sweep {
    #[command(flatten)]
    pub on: On,
    /// How many of the planner's best plans to time for each problem
    #[arg(long, value_name = "N", default_value = "30", value_parser = value_parser!(u16).range(1..=MAX_PLANS as i64))]
    pub top: u16,
    /// Also time the best plan with these fields, where there is one; it may be repeated
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Vec<Plan>,
    /// Also time this library, where it does the same work
    #[arg(long, value_enum, value_name = "PEER")]
    pub against: Option<Peer>,
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub problems: Problems,
}

#[derive(Args)]
pub struct Ablate {
    /// Fix these fields of the best plan, at which the ladder ends
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Option<Plan>,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Also write the ladder's chart alone
    #[arg(long, value_name = "FILE.svg")]
    pub chart: Option<PathBuf>,
    #[command(flatten)]
    pub study: Study,
}

/// One problem that is timed with many plans.
#[derive(Args)]
#[command(mut_arg("problem", |problem| problem.required(true)))]
pub struct Study {
    #[command(flatten)]
    pub on: On,
    /// What the timed matrices hold
    #[arg(long, value_enum, default_value_t)]
    pub data: TimedData,
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub problem: Problem,
}

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    pub on: On,
    /// Fix these fields; the result then serves the calls that fix the same
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Option<Plan>,
    /// Keep the plans in this file [default: $ANYGEMM_TUNING_FILE, else ~/.config/anygemm/tuning.txt]
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(tuning_file))]
    pub tuning_file: Option<PathBuf>,
    /// What the timed matrices hold
    #[arg(long, value_enum, default_value_t)]
    pub data: TimedData,
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub problems: Problems,
}

#[derive(Args)]
pub struct Calibrate {
    /// cuda[:N], opencl[:N], level-zero[:N] or vulkan[:N] [default: the best one]
    #[arg(long)]
    pub device: Option<DeviceId>,
    /// Calibrate the kernels for this chip, as they run on the device
    #[arg(long, value_name = "CHIP")]
    pub target: Option<Target>,
    /// Keep the rates in this file [default: $ANYGEMM_TUNING_FILE, else ~/.config/anygemm/tuning.txt]
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(tuning_file))]
    pub tuning_file: Option<PathBuf>,
}

/// Parses a tuning file's path. `-` is refused, since elsewhere it means standard input or output.
fn tuning_file(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.as_os_str() == "-" { Err("plans are kept in a regular file: name one") } else { Ok(path) }
}

/// Where tuned plans come from.
#[derive(Args)]
pub struct Tunings {
    /// Take tuned plans and calibrations from this file [default: $ANYGEMM_TUNING_FILE, else ~/.config/anygemm/tuning.txt]
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(tuning_file))]
    tuning_file: Option<PathBuf>,
    /// Use no tuned plan and no calibration
    #[arg(long, conflicts_with = "tuning_file")]
    untuned: bool,
}

impl Tunings {
    pub fn select(&self) -> Result<()> {
        match self.tuning_file.as_deref() {
            Some(path) if !path.exists() => {
                Err(bad_input!("there is no tuning file {}: check the path", path.display()))
            }
            None if !self.untuned => Ok(()),
            path => Ok(anygemm::use_tuning_file(path)?),
        }
    }
}

#[derive(Args)]
#[command(mut_arg("problem", |problem| problem.required(true)))]
pub struct Emit {
    /// The chip to generate for: sm_70, sm_75, sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120, sm_121, dg2, mtl, arl-h,
    /// pvc, lnl, bmg, ptl, opencl, vulkan, or vulkan- and one of geforce, hopper, radeon, rdna3, rdna4, dg2, bmg and
    /// lavapipe
    #[arg(long, value_name = "CHIP")]
    pub target: Target,
    /// What to print
    #[arg(long, value_enum, default_value_t)]
    pub form: Form,
    /// With --form header, its namespace in CUDA and the prefix of its names in OpenCL [default: gemm]
    #[arg(long, value_name = "IDENTIFIER")]
    pub name: Option<String>,
    /// Make C and D column-major
    #[arg(long, conflicts_with = "pad_d")]
    pub column_major_output: bool,
    /// Plan so that a row's bits are independent of M and of the batch
    #[arg(long)]
    pub batch_invariant: bool,
    /// Write to this file in place of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Fix these fields of the plan; the planner chooses the rest
    #[arg(long, value_name = "FIELD=VALUE,...")]
    pub plan: Option<Plan>,
    #[command(flatten)]
    pub problem: Problem,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Factor {
    A,
    B,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    /// NVIDIA's cuBLASLt, or cuBLAS for ci8, loaded at run time
    Cublaslt,
}

/// The library with which one process of a replay multiplies.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Player {
    Anygemm,
    Cublaslt,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum TimedData {
    /// Standard normal values; for integer types, uniform ones
    #[default]
    Normal,
    /// Integers from -3 to 3, which draw less power
    SmallInt,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Form {
    /// Self-contained PTX, OpenCL C or SPIR-V assembly
    #[default]
    Kernel,
    /// A CUDA or OpenCL header whose functions your own kernels call, on any sizes
    Header,
    /// A binary SPIR-V module; for a chip that is not Vulkan's, this needs Intel's libocloc
    Spirv,
}

/// Where a command runs.
#[derive(Args)]
pub struct On {
    /// cpu, cuda[:N], opencl[:N], level-zero[:N] or vulkan[:N] [default: the best one]
    #[arg(long)]
    pub device: Option<DeviceId>,
    /// Plan and generate for this chip, and run the result on the device
    #[arg(long, value_name = "CHIP")]
    pub target: Option<Target>,
    /// Make a row's bits independent of M and of the batch
    #[arg(long)]
    pub batch_invariant: bool,
}

/// One problem, a file of them, or neither.
#[derive(Args)]
pub struct Problems {
    /// A problem file: CSV with the columns m, n and k, and any that PROBLEM has flags for
    #[arg(long, value_name = "FILE", conflicts_with = "Problem")]
    suite: Option<PathBuf>,
    /// Keep only these groups of the problem file, or of the command's own suite
    #[arg(long, value_name = "G,...", value_delimiter = ',', conflicts_with = "Problem")]
    pub group: Vec<String>,
    #[command(flatten)]
    problem: Problem,
}

impl Problems {
    /// `None` leaves the choice to the command.
    pub fn read(&self) -> Result<Option<Vec<Workload>>> {
        match &self.suite {
            Some(path) => self.select("the problem file", workload::read(path)?).map(Some),
            None if self.problem.problem.is_some() => Ok(Some(vec![self.problem.read()?])),
            None => Ok(None),
        }
    }

    /// The workloads of the groups that are asked for.
    pub fn select(&self, source: &str, workloads: Vec<Workload>) -> Result<Vec<Workload>> {
        workload::select(source, workloads, &self.group, |workload| &workload.group)
    }
}

/// One row of a problem file, with its columns as flags.
#[derive(Args)]
#[command(next_help_heading = "Problem")]
#[group(requires = "problem")]
pub struct Problem {
    /// MxNxK: A is M×K, B is K×N and D is M×N
    problem: Option<String>,
    /// plain; bias_gelu, swiglu or softmax after the product; sparse for a 2:4 A, sparse_b for B; gather,
    /// grouped or pointers for a batch that arrays on the device describe; gram for the lower triangle of A times its
    /// conjugate transpose [default: plain]
    #[arg(long)]
    op: Option<String>,
    /// The type of A and B, or one for each, as in u8xi8; tf32 and tf32x3 are f32 at that precision. B may be
    /// quantised, as in bf16xint4, f16xq4_k or bf16xmxfp4, and fp8_block quantises both [default: bf16]
    #[arg(long, value_name = "TYPE")]
    input_type: Option<String>,
    /// The type of C and D [default: the inputs'; bf16 for fp8; 32 bits for integers]
    #[arg(long, value_name = "TYPE")]
    output_type: Option<String>,
    /// How many products [default: 1]
    #[arg(long, value_name = "COUNT")]
    batch: Option<String>,
    /// Whether A, then B, is row- or column-major: rr, rc, cr or cc [default: rc]
    #[arg(long)]
    layout: Option<String>,
    /// Elements added to A's leading dimension
    #[arg(long, value_name = "COUNT")]
    pad_a: Option<String>,
    /// Elements added to B's leading dimension
    #[arg(long, value_name = "COUNT")]
    pad_b: Option<String>,
    /// Elements added to D's leading dimension
    #[arg(long, value_name = "COUNT")]
    pad_d: Option<String>,
    /// Elements between an aligned address and A
    #[arg(long, value_name = "COUNT")]
    offset_a: Option<String>,
    /// Elements between an aligned address and B
    #[arg(long, value_name = "COUNT")]
    offset_b: Option<String>,
    /// Elements between an aligned address and D
    #[arg(long, value_name = "COUNT")]
    offset_d: Option<String>,
    /// D = alpha·A·B + beta·C [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    alpha: Option<String>,
    /// D = alpha·A·B + beta·C [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    beta: Option<String>,
    /// Which complex operands are conjugated: none, a, b or ab [default: none]
    #[arg(long, value_name = "OPERANDS")]
    conjugate: Option<String>,
}

impl Problem {
    pub fn read(&self) -> Result<Workload> {
        let mut workload = Workload::default();
        let text = self.problem.as_deref().unwrap_or_default();
        let sizes: Vec<_> = text.split(['x', 'X', '×']).collect();
        if sizes.len() != 3 {
            return Err(bad_input!("the problem {text:?} is not MxNxK: write three sizes, as in 512x1024x256"));
        }
        for (column, size) in ["m", "n", "k"].into_iter().zip(sizes) {
            workload.set(column, size).map_err(|why| bad_input!("{column} of the problem {text:?}: {why}"))?;
        }
        let flags = [
            ("op", &self.op),
            ("input-type", &self.input_type),
            ("output-type", &self.output_type),
            ("batch", &self.batch),
            ("layout", &self.layout),
            ("pad-a", &self.pad_a),
            ("pad-b", &self.pad_b),
            ("pad-d", &self.pad_d),
            ("offset-a", &self.offset_a),
            ("offset-b", &self.offset_b),
            ("offset-d", &self.offset_d),
            ("alpha", &self.alpha),
            ("beta", &self.beta),
            ("conjugate", &self.conjugate),
        ];
        for (flag, text) in flags {
            if let Some(text) = text {
                workload.set(&workload::column(flag), text).map_err(|why| bad_input!("--{flag}: {why}"))?;
            }
        }
        Ok(workload)
    }
}
