//! `anygemm sweep`: times the planner's best plans for many problems, briefly and unchecked.

use std::collections::HashSet;
use std::time::Duration;

use anygemm::{Plan, Unbound};
use rayon::prelude::*;

use crate::args::Sweep;
use crate::bench::{self, Peer};
use crate::case::Case;
use crate::check::{Data, Inputs, Operands};
use crate::error::{Result, bad_input};
use crate::machine::Machine;
use crate::output::{self, Cell, Column, Table, note};
use crate::timing::{self, Call, Clock, race};
use crate::workload::Workload;
use crate::{interrupt, memory};

/// How many problems are compiled in parallel. Timing waits for that, since a busy host would spoil it.
const TOGETHER: usize = 8;
const BURST: Duration = Duration::from_micros(500);
const ROUNDS: usize = 3;
const MAX_SETS: usize = 256;

struct Entry {
    case: Case,
    sets: Vec<Operands>,
    kernels: Vec<(Plan, Unbound)>,
    /// The values of `--plan` that no plan of this problem has.
    unmet: Vec<Plan>,
}

pub fn run(args: &Sweep) -> Result<()> {
    let workloads =
        args.problems.read()?.ok_or_else(|| bad_input!("there is nothing to time: give PROBLEM or --suite"))?;
    let machine = Machine::open(&args.on)?;
    machine.require_plans()?;
    let (clock, peer) =
        (Clock::new(&machine.device)?, args.against.map(|peer| bench::load(peer, &machine.device)).transpose()?);
    let results = [Column::fitting("us", &[Cell::Measure(0.01)]), Column::fitting("plan", [])];
    let mut table = Table::start(args.format, Workload::columns(&workloads).chain(results).collect())?;
    let bar = output::progress(workloads.len());
    interrupt::watch();
    let mut unmet = args.plan.clone();
    let ran = workloads.chunks(TOGETHER).try_for_each(|workloads| {
        let entries: Vec<_> = workloads.par_iter().map(|workload| Entry::new(&machine, workload, args)).collect();
        workloads.iter().zip(entries).try_for_each(|(workload, entry)| {
            interrupt::check()?;
            bar.inc(1);
            let timings = match entry {
                Err(error) if error.is_refusal() => {
                    note!("{workload}: unsupported: {error}");
                    return Ok(());
                }
                entry => {
                    let entry = entry?;
                    unmet.retain(|plan| entry.unmet.contains(plan));
                    entry.time(&machine, &clock, peer.as_deref(), workload)?
                }
            };
            timings.into_iter().try_for_each(|(name, seconds)| {
                table.row(&[&workload.cells()[..], &[Cell::Measure(seconds * 1e6), Cell::Text(name)]].concat())
            })
        })
    });
    ran.and(table.finish())?;
    unmet.iter().for_each(|plan| note!("warning: no problem has a plan with {plan}, so no row times it"));
    Ok(())
}

impl Entry {
    fn new(machine: &Machine, workload: &Workload, args: &Sweep) -> Result<Self> {
        let case = workload.case()?;
        let (count, bytes) = (timing::sets(&case)?.min(MAX_SETS), Inputs::bytes(&case));
        memory::require(&machine.device, bytes.saturating_mul(count + 1), bytes)?;
        let inputs = Inputs::new(case, Data::random(workload.input))?;
        let mut sets = (0..count).map(|_| Operands::upload(&inputs, &machine.device)).collect::<Result<Vec<_>>>()?;

        let (mut plans, mut seen) = (sets[0].plans(machine, Plan::default(), args.top.into())?, HashSet::new());
        let mut unmet = Vec::new();
        for &plan in &args.plan {
            match sets[0].plans(machine, plan, 1) {
                Err(error) if error.is_refusal() => unmet.push(plan),
                best => plans.extend(best?),
            }
        }
        plans.retain(|&plan| seen.insert(plan));
        let prepare = |&plan| interrupt::check().and_then(|()| Ok((plan, sets[0].prepare(machine, plan)?)));
        let kernels = plans.par_iter().with_max_len(1).map(prepare).collect::<Result<_>>()?;
        Ok(Self { case, sets, kernels, unmet })
    }

    /// The seconds of each plan, and then those of the peer's fastest algorithm.
    fn time(
        mut self,
        machine: &Machine,
        clock: &Clock,
        peer: Option<&dyn Peer>,
        workload: &Workload,
    ) -> Result<Vec<(String, f64)>> {
        let mut algorithms = Vec::new();
        if let Some(peer) =
            peer.filter(|peer| peer.counterpart(workload) == *workload && !workload.input.is_quantised())
        {
            algorithms = peer.algorithms(workload, &self.case, &self.sets[0]).unwrap_or_default();
        }
        let call = |kernel: &Unbound| -> Call<'static> {
            let kernel = kernel.clone();
            Box::new(move |operands| operands.multiply(&kernel))
        };
        let calls = clock.calls_in(BURST, call(&self.kernels[0].1), &mut self.sets)?;
        let mut time = |call| {
            let mut side = clock.repeat(call, &mut self.sets, calls)?;
            race(&mut [&mut side], &mut self.sets, ROUNDS).map(|seconds| seconds[0])
        };
        let ours = self.kernels.iter().map(|(plan, kernel)| Ok((plan.to_string(), time(call(kernel))?)));
        let mut timings = ours.collect::<Result<Vec<_>>>()?;
        let fastest = algorithms.into_iter().filter_map(|call| time(call).ok()).reduce(f64::min);
        timings.extend(peer.zip(fastest).map(|(peer, seconds)| (peer.name(workload).into(), seconds)));
        machine.device.synchronize()?;
        Ok(timings)
    }
}
