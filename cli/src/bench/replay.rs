//! `anygemm bench --replay`: runs each group of problems as a program would, call after call and with no preparation.
//! Every run is a new process, which this one starts with its own arguments and hands the calls on standard input.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::env;
use std::fmt::Debug;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anygemm::{DType, Format, Gemm, Layout, Plan, Quantised};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::args::{Bench, Player};
use crate::case::{Addend, Case};
use crate::check::{Data, Weights};
use crate::error::{Error, Result, bad_input};
use crate::machine::Machine;
use crate::memory::{self, Host};
use crate::output::{self, Cell, Column, Table};
use crate::resident::{self, Resident, Side};
use crate::workload::Workload;

/// A call that holds the host for longer is a stall.
const STALL: Duration = Duration::from_millis(5);
/// The variables that name the disk caches: anygemm's, and those of the drivers for CUDA, Intel's runtime and Vulkan.
const CACHES: [&str; 5] =
    ["ANYGEMM_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"];
/// What a run prints, in this order. A peer and the CPU lack the last two.
const FIGURES: [&str; 7] = ["first_ms", "again_ms", "stalls", "longest_ms", "new_shape_us", "plan_us", "prepare_us"];

pub fn run(args: &Bench) -> Result<()> {
    let calls = args.problems.read()?.ok_or_else(|| bad_input!("there is nothing to replay: give --suite FILE"))?;
    calls.iter().try_for_each(|call| case(call).map(drop))?;
    let device = Machine::open(&args.on)?.device;
    args.against.map(|peer| super::load(peer, &device)).transpose()?;

    let mut seen = HashSet::new();
    let groups: Vec<_> = calls.iter().map(|call| &call.group).filter(|&group| seen.insert(group)).collect();
    let runs = [("anygemm", "empty"), ("anygemm", "full"), ("cublaslt", "full")];
    let runs = &runs[..2 + usize::from(args.against.is_some())];
    let names = [
        Column::fitting("group", &groups.iter().map(Cell::text).collect::<Vec<_>>()),
        Column::fitting("calls", &[Cell::count(calls.len())]),
        Column::fitting("library", &[Cell::text("cublaslt")]),
        Column::fitting("cache", []),
    ];
    let figures = FIGURES.map(|name| Column::fitting(name, &[Cell::Measure(1.0)]));
    let mut table = Table::start(args.format, names.into_iter().chain(figures).collect())?;
    let ran = groups.into_iter().try_for_each(|group| {
        let program: Vec<_> = calls.iter().filter(|call| call.group == *group).collect();
        let cache = tempfile::tempdir().map_err(failed("make an empty cache"))?;
        runs.iter().try_for_each(|&(library, state)| {
            let mut figures = start(library, &program, cache.path())?;
            figures.resize(FIGURES.len(), Cell::Empty);
            let names = [Cell::text(group), Cell::count(program.len()), Cell::text(library), Cell::text(state)];
            table.row(&[&names[..], &figures].concat())
        })
    });
    ran.and(table.finish())
}

fn failed(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::Failed(format!("cannot {action}: {error}"))
}

fn case(call: &Workload) -> Result<Case> {
    let case = call.case()?;
    match call.op == "plain" && case.c == Addend::None && case.alpha == 1.0 {
        true => Ok(case),
        false => Err(bad_input!("{call} cannot be replayed: leave out op, alpha and beta")),
    }
}

/// Has a new process run `program` with `library`, and gives its figures.
fn start(library: &str, program: &[&Workload], cache: &Path) -> Result<Vec<Cell>> {
    let failed = failed("start a replay");
    let mut command = Command::new(env::current_exe().map_err(&failed)?);
    command.args(env::args_os().skip(1)).args(["--player", library]).envs(CACHES.map(|name| (name, cache)));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(&failed)?;
    let calls: String = program.iter().map(|call| call.settings() + "\n").collect();
    let sent = child.stdin.take().expect("it is piped").write_all(calls.as_bytes());
    let output = child.wait_with_output().map_err(&failed)?;
    if !output.status.success() {
        return Err(Error::Failed(format!("the replay with {library} failed ({}): see above", output.status)));
    }
    sent.map_err(&failed)?;
    let cell =
        |text: &str| text.parse().map(Cell::Count).or_else(|_| text.parse().map(|value| Cell::Fixed(value, 1))).ok();
    Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().map_while(cell).collect())
}

/// The part of a process that `start` has started: two passes over the calls, with a wait after each call.
pub fn play(args: &Bench, player: Player) -> Result<()> {
    let text = io::read_to_string(io::stdin()).map_err(failed("read the calls"))?;
    let calls = text.lines().map(|line| Workload::default().try_with(line).map_err(|why| bad_input!("{line}: {why}")));
    let calls = calls.map(|call| call.and_then(|call| Ok((case(&call)?, call)))).collect::<Result<Vec<_>>>()?;
    let machine = Machine::quietly(&args.on)?;
    let mut memory = Memory::new(&machine, calls.iter().map(|(case, _)| case))?;
    let peer = args.against.filter(|_| player == Player::Cublaslt).map(|peer| super::load(peer, &machine.device));
    let peer = peer.transpose()?;

    let mut pass = || {
        machine.device.synchronize()?;
        let (start, mut held) = (Instant::now(), Vec::with_capacity(calls.len()));
        for (case, call) in &calls {
            let before = Instant::now();
            match &peer {
                Some(peer) => peer.multiply_unprepared(call, case, memory.addresses(case)?)?,
                None => memory.with(&machine, case, |gemm, d| gemm.run(d))?,
            }
            held.push(before.elapsed());
            machine.device.synchronize()?;
        }
        Ok::<_, Error>((start.elapsed(), held))
    };
    let ((first, held), (again, held_again)) = (pass()?, pass()?);

    let (mut seen, stalls) = (HashSet::new(), held.iter().filter(|&&time| time > STALL).count());
    let new: Vec<_> = (0..calls.len()).filter(|&index| seen.insert(calls[index].1.settings())).collect();
    let extra = median(new.iter().map(|&index| held[index].saturating_sub(held_again[index])).collect());
    let [first, again, longest] =
        [first, again, held.into_iter().max().unwrap_or_default()].map(|time| 1e3 * time.as_secs_f64());
    output::print(format!("{first:.1} {again:.1} {stalls} {longest:.1} {extra:.1}"))?;
    if peer.is_none() && machine.chip().is_some() {
        machine.device.finish_compiling();
        let plan = |&index: &usize| {
            let start = Instant::now();
            memory.with(&machine, &calls[index].0, |gemm, d| gemm.plans_for(d, 1)).map(|_| start.elapsed())
        };
        let unprepared = median(PLANNING.lock().expect("no listener panics").clone());
        output::print(format!(" {unprepared:.1} {:.1}", median(new.iter().map(plan).collect::<Result<_>>()?)))?;
    }
    Ok(())
}

/// Collects the times in which the library chooses the plans of unprepared calls.
pub struct PlanningListener;

static PLANNING: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

impl<S: Subscriber> Layer<S> for PlanningListener {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut Self);
    }
}

impl Visit for PlanningListener {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "took_us" {
            PLANNING.lock().expect("no listener panics").push(Duration::from_secs_f64(value / 1e6));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

/// The median, in microseconds.
fn median(mut times: Vec<Duration>) -> f64 {
    times.sort_unstable();
    times.get(times.len() / 2).map_or(0.0, |time| 1e6 * time.as_secs_f64())
}

/// For each type, ones for every operand to view, and room for every result.
struct Memory {
    sources: Vec<Resident>,
    targets: Vec<Resident>,
    /// Each quantised operand, by its format, its side and its layout.
    weights: HashMap<(Format, usize, Layout), Quantised>,
}

impl Memory {
    fn new<'a>(machine: &Machine, cases: impl Iterator<Item = &'a Case> + Clone) -> Result<Self> {
        let rows = |is_output: bool| {
            let matrices: Vec<_> =
                cases.clone().flat_map(Case::matrices).filter(|&(name, ..)| (name == "D") == is_output).collect();
            let row = |&dtype: &DType| {
                let lengths = matrices.iter().filter(|matrix| matrix.1 == dtype).map(|(.., layout)| layout.span());
                lengths.max().map(|length| ones(machine, dtype, length))
            };
            DType::ALL.iter().filter_map(row).collect::<Result<Vec<_>>>()
        };
        let mut weights = HashMap::new();
        for key @ (format, side, layout) in
            cases.clone().flat_map(|case| [0, 1].map(|side| quantised(case, side))).flatten()
        {
            if let Entry::Vacant(entry) = weights.entry(key) {
                entry.insert(Weights::new(format, side, layout, Data::Ones)?.upload(&machine.device)?);
            }
        }
        Ok(Self { sources: rows(false)?, targets: rows(true)?, weights })
    }

    fn with<T>(
        &mut self,
        machine: &Machine,
        case: &Case,
        call: impl FnOnce(Gemm<'_>, anygemm::Output<'_>) -> anygemm::Result<T>,
    ) -> Result<T> {
        let [a, b] = [(case.a, 0), (case.b, 1)].map(|(layout, side)| {
            let dense = &*self.sources[place(&self.sources, case.input.types[side])];
            let quantised = quantised(case, side).map(|key| (&self.weights[&key], side == 1));
            Side { conjugate: case.conjugate[side], quantised, ..Side::plain(dense, layout) }
        });
        let gemm = machine.direct(resident::product(a, b)?.precision(case.input.precision), Plan::default());
        let target = place(&self.targets, case.output);
        Ok(call(gemm, self.targets[target].output(case.d)?)?)
    }

    /// The addresses of A, B and D.
    fn addresses(&self, case: &Case) -> Result<[u64; 3]> {
        if case.input.is_quantised() {
            return Err(Error::Unsupported(
                "the peer has no product with quantised weights: leave out --against".into(),
            ));
        }
        let address = |rows: &[Resident], dtype, layout| rows[place(rows, dtype)].address(layout);
        let ([a, b], sources) = (case.input.types, &self.sources);
        Ok([address(sources, a, case.a)?, address(sources, b, case.b)?, address(&self.targets, case.output, case.d)?])
    }
}

fn quantised(case: &Case, side: usize) -> Option<(Format, usize, Layout)> {
    Some((case.input.formats[side]?, side, [case.a, case.b][side]))
}

fn place(rows: &[Resident], dtype: DType) -> usize {
    rows.iter().position(|row| row.dtype() == dtype).expect("each type of a call has its memory")
}

fn ones(machine: &Machine, dtype: DType, length: usize) -> Result<Resident> {
    let bytes = length.saturating_mul(dtype.size());
    memory::require(&machine.device, bytes, bytes)?;
    let (mut one, mut all) = (Host::zeros(dtype, 1)?, Host::zeros(dtype, length)?);
    one.set(0, 1.0);
    all.bytes_mut().iter_mut().zip(one.bytes().iter().cycle()).for_each(|(to, &from)| *to = from);
    resident::upload(&machine.device, &all)
}
