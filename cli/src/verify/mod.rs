//! `anygemm verify`: runs cases on exact and on random data, several at a time so that their kernels compile in
//! parallel, and fails unless every case that can run is right.

mod factors;
mod pairs;
mod plans;
mod quantised;
mod rules;
mod suite;
mod tables;
mod types;
mod wide;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};

use anygemm::{DeviceId, Plan, Target};

use self::suite::Test;
use crate::addressing::Addressing;
use crate::args::Verify;
use crate::case::Case;
use crate::check::{Data, Inputs, Operands, Trial};
use crate::error::{Error, Result, bad_input};
use crate::machine::Machine;
use crate::output::{self, Cell, Format, Table, note};
use crate::{memory, workload};

/// How many bytes of operands the cases that run at once may have in all. Each keeps a few copies.
const CONCURRENT_BYTES: usize = 2 << 30;

pub fn run(args: &Verify) -> Result<()> {
    let workloads = args.problems.read()?;
    let machine = Machine::open(&args.on)?;
    let (forced, units) = (args.plan.unwrap_or_default(), machine.device.units());
    // The suite varies the plan only if the user has not forced one.
    let varied = machine.chip().filter(|_| workloads.is_none() && args.plan.is_none());
    let groups = if workloads.is_none() { &args.problems.group[..] } else { &[] };
    let tests = match workloads {
        Some(workloads) => workloads.iter().map(|workload| Test::stated(workload, forced)).collect(),
        None => suite::conformance(units, forced, varied)?,
    };
    let all = tests.len();
    let mut tests =
        workload::select("the conformance suite", (1..).zip(tests).collect(), groups, |(_, test)| test.group)?;
    tests.retain(|(number, _)| args.case.is_empty() || args.case.iter().any(|numbers| numbers.0.contains(number)));
    if tests.is_empty() {
        return Err(bad_input!("--case leaves nothing to run: there are cases 1 to {all}, in all groups together"));
    }
    tests.retain(|(_, test)| !args.unprepared || test.plan == Plan::default());
    let tests: Vec<_> = tests.into_iter().step_by(args.every.get()).collect();

    let outcomes = run_all(&machine, &tests, args)?;
    let count = |verdict| outcomes.iter().filter(|outcome| outcome.verdict == verdict).count();
    let [passed, failed, skipped] = [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
    let summary = format!("{passed} passed, {failed} failed, {skipped} skipped, of {} cases", tests.len());
    if args.format == Format::Table {
        output::print(summary + "\n")?;
    } else {
        let rows: Vec<_> = outcomes.iter().map(Outcome::cells).collect();
        Table::print(args.format, &["case", "result", "problem", "plan", "detail"], &rows)?;
        note!("{summary}");
    }
    advise(&tests, &outcomes);
    match (passed, failed, outcomes.first()) {
        (_, 1.., _) => Err(Error::Wrong(format!("{failed} of {} cases failed on {}", tests.len(), machine.device))),
        (0, _, Some(first)) => Err(Error::Unsupported(format!("no case could run: {}", first.detail).into())),
        _ => varied.filter(|_| tests.len() == all).map_or(Ok(()), |target| require_coverage(target, &outcomes)),
    }
}

/// Says how to repeat the cases that failed, and how to go on if a fault has ended the run.
fn advise(tests: &[(usize, Test)], outcomes: &[Outcome]) {
    let failed = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Failed);
    let numbers: Vec<_> = failed.map(|outcome| outcome.number.to_string()).collect();
    if !numbers.is_empty() {
        note!("to repeat what failed, on the same data, add --case {}", numbers.join(","));
    }
    if let Some((next, _)) = tests.get(outcomes.len()) {
        note!("the device takes no more work after a fault; to run the rest, add --case {next}-");
    }
}

/// The outcomes in the order of the tests. A table shows those that do not pass as soon as they are known.
fn run_all(
    machine: &Machine,
    tests: &[(usize, Test)],
    &Verify { format, unprepared, .. }: &Verify,
) -> Result<Vec<Outcome>> {
    let largest = tests.iter().filter_map(|(_, test)| test.case.as_ref().ok()).map(Inputs::bytes).max();
    let workers = rayon::current_num_threads().min(CONCURRENT_BYTES / largest.unwrap_or(1)).max(1);
    let runner = Runner { machine, unprepared, turn: Mutex::new(()), device_lost: AtomicBool::new(false) };
    let (next, bar, (sender, receiver)) = (AtomicUsize::new(0), output::progress(tests.len()), mpsc::channel());
    // Uses threads of its own: a rayon worker that waits while it holds `turn` may start a case that needs it too.
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, workers) {
            let mut claimed = std::iter::from_fn(|| match runner.device_lost.load(Ordering::Relaxed) {
                true => None,
                false => tests.get(next.fetch_add(1, Ordering::Relaxed)),
            });
            let runner = &runner;
            scope.spawn(move || claimed.try_for_each(|(number, test)| sender.send(runner.outcome(*number, test)).ok()));
        }
        let mut outcomes = Vec::new();
        for outcome in receiver {
            bar.inc(1);
            if format == Format::Table && outcome.verdict != Verdict::Passed {
                output::print(outcome.paragraph())?;
            }
            outcomes.push(outcome);
        }
        outcomes.sort_by_key(|outcome| outcome.number);
        Ok(outcomes)
    })
}

/// Fails if skipped cases mean that part of the kernel generator never ran.
fn require_coverage(target: Target, outcomes: &[Outcome]) -> Result<()> {
    let passed = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Passed);
    let missing = plans::missing(target, passed.map(|outcome| outcome.plan));
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "{target} has {}, but no case ran with that: see the skipped ones",
        missing.join(" and ")
    )))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Passed,
    Failed,
    Skipped,
}

struct Outcome {
    number: usize,
    verdict: Verdict,
    problem: String,
    /// The case's plan, which is complete if the planner got that far.
    plan: Plan,
    detail: String,
}

impl Outcome {
    fn word(&self) -> &'static str {
        match self.verdict {
            Verdict::Passed => "passed",
            Verdict::Failed => "failed",
            Verdict::Skipped => "skipped",
        }
    }

    fn cells(&self) -> [Cell; 5] {
        let [verdict, problem, detail] = [self.word(), &self.problem, &self.detail].map(Cell::text);
        [Cell::count(self.number), verdict, problem, Cell::text(self.plan), detail]
    }

    fn paragraph(&self) -> String {
        let Self { number, problem, plan, detail, .. } = self;
        let plan = if *plan == Plan::default() { String::new() } else { format!("  plan     {plan}\n") };
        format!("case {number} {}: {detail}\n  problem  {problem}\n{plan}", self.word())
    }
}

struct Runner<'a> {
    machine: &'a Machine,
    unprepared: bool,
    /// Runs kernels one at a time, so that a fault is attributed to the case that caused it.
    turn: Mutex<()>,
    device_lost: AtomicBool,
}

impl Runner<'_> {
    fn outcome(&self, number: usize, test: &Test) -> Outcome {
        let mut plan = test.plan;
        let result = panic::catch_unwind(AssertUnwindSafe(|| self.check(test, &mut plan)));
        let result = result.unwrap_or_else(|_| Err(Error::Failed("it panicked, as standard error shows".into())));
        let lacks_f64 = || test.case.as_ref().is_ok_and(Case::has_doubles) && !self.machine.has_f64();
        // OpenCL's buffers have no addresses.
        let lacks_addresses = || {
            test.case.as_ref().is_ok_and(|case| case.addressing == Addressing::Pointers)
                && matches!(self.machine.device.id(), DeviceId::OpenCl(_))
        };
        let (verdict, detail) = match result {
            Ok(()) => (Verdict::Passed, String::new()),
            Err(error) if test.case.is_err() => (Verdict::Skipped, error.to_string()),
            // The planner must find a plan for any case whose types the chip has; only a forced one may be infeasible.
            Err(Error::Unsupported(why)) if test.plan != Plan::default() || lacks_f64() || lacks_addresses() => {
                (Verdict::Skipped, why.to_string())
            }
            Err(error) => (Verdict::Failed, error.to_string()),
        };
        if verdict == Verdict::Failed && self.machine.device.synchronize().is_err() {
            self.device_lost.store(true, Ordering::Relaxed);
        }
        Outcome { number, verdict, problem: test.name.clone(), plan, detail }
    }

    /// Runs and checks a case, and completes `plan` on the way.
    fn check(&self, test: &Test, plan: &mut Plan) -> Result<()> {
        let (case, device) = (test.case.clone()?, &self.machine.device);
        let bytes = Inputs::bytes(&case);
        memory::require(device, bytes.saturating_mul(2), bytes.saturating_mul(3))?;
        for data in test.data(&case) {
            let mut trial = Trial::new(case, data)?;
            let mut operands = trial.upload(device)?;
            let kernel = if self.unprepared { None } else { Some(operands.prepare(self.machine, test.plan)?) };
            *plan = kernel.as_ref().map_or(Ok(*plan), |kernel| operands.plan(kernel))?;
            let call = |operands: &mut Operands| {
                let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
                device.synchronize().map_err(|error| Error::Failed(format!("after another case: {error}")))?;
                let ran = match &kernel {
                    Some(kernel) => operands.multiply(kernel),
                    None => Ok(operands.multiply_unprepared(self.machine)?),
                };
                ran.and_then(|()| Ok(device.synchronize()?))
                    .map_err(|error| Error::Failed(format!("while its kernel ran: {error}")))
            };
            trial.check(&mut operands, call)?;
            // Exact sums are the same in any order, so only random data can show an order that varies.
            if data == Data::random(case.input) {
                trial.repeat(&mut operands, call)?;
            }
        }
        Ok(())
    }
}
