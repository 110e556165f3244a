//! Checks and times many plans of one problem. Each is timed a little as soon as it is compiled, so that an interrupted
//! run has results; then all are timed in a shuffled order, so that drift and neighbours affect each alike.

use std::time::{Duration, Instant};

use anygemm::{Explanation, Plan, Unbound};
use rayon::prelude::*;

use super::measurement::ROUNDS;
use super::{Arena, Call, Clock, Estimate, Measurement, Side};
use crate::args::Study;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::machine::Machine;
use crate::output::{self, note};
use crate::workload::Workload;

/// How many timings a plan gets as soon as it is compiled.
const FIRST_ROUNDS: usize = 3;
/// A plan whose timings have taken this long gets no more than this many.
const PATIENCE: Duration = Duration::from_millis(1500);
const SLOW_ROUNDS: usize = 5;
/// Each CUDA graph has a workspace of its own. Plans past this total get all their timings at once, and make room.
const KEPT_WORKSPACE: usize = 2 << 30;

pub struct Contest {
    pub workload: Workload,
    pub machine: Machine,
    clock: Clock,
    arena: Arena,
    /// The data and the clock, in words.
    pub method: String,
}

/// Each plan's measurement or fault, unless the run stopped before it; and whether all went well.
pub struct Results {
    pub each: Vec<Option<Result<Measurement>>>,
    pub verdict: Result<()>,
}

struct Entrant<'a> {
    side: Option<Side<'a>>,
    timings: Vec<f64>,
    spent: Duration,
    explanation: Explanation,
}

impl Entrant<'_> {
    /// Takes up to `rounds` more timings, unless the plan has had enough.
    fn time(&mut self, arena: &mut Arena, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            let due = if self.spent > PATIENCE { SLOW_ROUNDS } else { ROUNDS };
            let Some(side) = self.side.as_mut().filter(|_| self.timings.len() < due) else { break };
            let start = Instant::now();
            self.timings.push(side.sample(&mut arena.sets)?);
            self.spent += start.elapsed();
        }
        Ok(())
    }
}

impl Contest {
    pub fn new(args: &Study) -> Result<Self> {
        let workload = args.problem.read()?;
        let (case, machine, data) = (workload.case()?, Machine::open(&args.on)?, args.data.of(&workload));
        machine.require_plans()?;
        let (clock, arena) = (Clock::new(&machine.device)?, Arena::new(&machine.device, case, data)?);
        Ok(Self { method: format!("{data} {clock}"), workload, machine, clock, arena })
    }

    pub fn case(&self) -> &Case {
        &self.arena.case
    }

    /// The planner's best `count` plans that agree with `plan`, and at least one.
    pub fn plans(&mut self, plan: Plan, count: usize) -> Result<Vec<Plan>> {
        self.arena.sets[0].plans(&self.machine, plan, count)
    }

    pub fn run(&mut self, plans: &[Plan]) -> Results {
        interrupt::watch();
        note!("checking {} plans, and timing them on {}", plans.len(), self.method);
        let mut entrants = Vec::new();
        let ran = admit(&self.machine, &self.clock, &mut self.arena, plans, &mut entrants)
            .and_then(|()| take_turns(&mut self.arena, entrants.iter_mut().flatten().collect()));
        let faults = entrants.iter().filter(|entrant| entrant.as_ref().is_err_and(|error| !error.is_refusal())).count();
        let measure =
            |Entrant { timings, explanation, .. }| Measurement { seconds: Estimate::of(&timings), explanation };
        let mut each: Vec<_> = entrants.into_iter().map(|entrant| Some(entrant.map(measure))).collect();
        each.resize(plans.len(), None);
        let failed = Error::Failed(format!("{faults} of the plans failed or were wrong: see above"));
        Results { each, verdict: if faults > 0 { Err(failed) } else { ran } }
    }
}

/// Compiles a batch of plans in parallel, and only then checks and times each: a busy host would spoil timings.
fn admit<'a>(
    machine: &Machine,
    clock: &'a Clock,
    arena: &mut Arena,
    plans: &[Plan],
    entrants: &mut Vec<Result<Entrant<'a>>>,
) -> Result<()> {
    let (bar, mut workspace) = (output::progress(plans.len()), 0);
    for plans in plans.chunks(2 * rayon::current_num_threads()) {
        bar.set_message("compiling");
        let operands = arena.operands();
        let prepare = |&plan| interrupt::check().and_then(|()| operands.prepare(machine, plan));
        let kernels: Vec<_> = plans.par_iter().with_max_len(1).map(prepare).collect();
        bar.set_message("checking");
        for (plan, kernel) in plans.iter().zip(kernels) {
            interrupt::check()?;
            let entrant = kernel.and_then(|kernel| enter(clock, arena, kernel, &mut workspace));
            entrants.push(entrant.inspect_err(|error| note!("{plan}: {error}")));
            // After a fault in a kernel the device accepts no more work.
            machine.device.synchronize()?;
            bar.inc(1);
        }
    }
    Ok(())
}

fn enter<'a>(clock: &'a Clock, arena: &mut Arena, kernel: Unbound, workspace: &mut usize) -> Result<Entrant<'a>> {
    let (explanation, bytes) = (arena.operands().explain(&kernel)?, arena.operands().workspace(&kernel)?);
    let call: Call<'_> = Box::new(move |operands| operands.multiply(&kernel));
    arena.check_exactly(&call)?;
    arena.check_precision_once(&call)?;
    let side = Some(clock.record(call, &mut arena.sets)?);
    let mut entrant = Entrant { side, timings: Vec::new(), spent: Duration::ZERO, explanation };
    if *workspace + bytes <= KEPT_WORKSPACE {
        entrant.time(arena, FIRST_ROUNDS)?;
        *workspace += bytes;
    } else {
        entrant.time(arena, ROUNDS)?;
        entrant.side = None;
    }
    Ok(entrant)
}

fn take_turns(arena: &mut Arena, mut entrants: Vec<&mut Entrant<'_>>) -> Result<()> {
    let bar = output::progress((ROUNDS - FIRST_ROUNDS) * entrants.len()).with_message("timing");
    for _ in FIRST_ROUNDS..ROUNDS {
        fastrand::shuffle(&mut entrants);
        for entrant in &mut entrants {
            interrupt::check()?;
            entrant.time(arena, 1)?;
            bar.inc(1);
        }
    }
    Ok(())
}
