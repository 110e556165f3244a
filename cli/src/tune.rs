//! `anygemm tune`: has the library tune each problem, and checks the plan that a later call then gets.

use anygemm::{Plan, Tuned};

use crate::args::Tune;
use crate::case::Case;
use crate::check::{Data, Inputs, Operands, Trial};
use crate::error::{Error, Result, bad_input};
use crate::machine::Machine;
use crate::output::{self, Cell, Column, Table, note};
use crate::workload::Workload;
use crate::{interrupt, memory};

const MEASURES: [&str; 5] = ["us", "default_us", "gain", "gain_noise", "plans_timed"];

pub fn run(args: &Tune) -> Result<()> {
    let workloads = args.problems.read()?;
    let workloads =
        workloads.ok_or_else(|| bad_input!("there is nothing to tune: give a problem MxNxK, or --suite FILE"))?;
    args.tuning_file.as_deref().map_or(Ok(()), |path| anygemm::use_tuning_file(Some(path)))?;
    let machine = Machine::open(&args.on)?;
    machine.require_plans()?;
    interrupt::watch();

    let measures = MEASURES.map(|name| Column::fitting(name, &[Cell::Measure(1.0)]));
    let columns = Workload::columns(&workloads).chain(measures).chain([Column::fitting("plan", [])]);
    let (mut table, bar) = (Table::start(args.format, columns.collect())?, output::progress(workloads.len()));
    let (mut kept, mut faults) = (Vec::new(), Vec::new());
    let ran = workloads.iter().try_for_each(|workload| {
        interrupt::check()?;
        bar.set_message(workload.to_string());
        let plan = args.plan.unwrap_or_default();
        let results = match workload.case().and_then(|case| tune(&machine, case, args.data.of(workload), plan)) {
            Ok(tuned) => {
                kept.push(tuned.file.clone());
                cells(&tuned)
            }
            // The next problem would fail in the same way.
            Err(error @ Error::TuningFile(_)) => return Err(error),
            Err(error) => {
                note!("{workload}: {error}");
                let verdict = Cell::text(if error.is_refusal() { "unsupported" } else { "failed" });
                faults.push(error);
                [vec![Cell::Empty; MEASURES.len()], vec![verdict]].concat()
            }
        };
        bar.inc(1);
        table.row(&[&workload.cells()[..], &results].concat())?;
        // After a fault in a kernel the device accepts no more work.
        Ok(machine.device.synchronize()?)
    });
    drop(bar);
    table.finish()?;
    match kept.last() {
        Some(Some(file)) => note!("kept {} of {} problems' plans in {}", kept.len(), workloads.len(), file.display()),
        Some(None) => note!("warning: there is no tuning file, so nothing is kept: name one with --tuning-file"),
        None => {}
    }
    ran?;
    match (faults.iter().filter(|fault| !fault.is_refusal()).count(), faults.first()) {
        (0, Some(refusal)) if kept.is_empty() => {
            Err(Error::Unsupported(format!("nothing was tuned: {refusal}").into()))
        }
        (0, _) => Ok(()),
        (count, _) => Err(Error::Failed(format!("{count} of the problems failed or were wrong: see above"))),
    }
}

fn tune(machine: &Machine, case: Case, data: Data, fixed: Plan) -> Result<Tuned> {
    let (device, bytes) = (&machine.device, Inputs::bytes(&case));
    memory::require(device, bytes.saturating_mul(2), bytes.saturating_mul(2))?;
    let tuned = Operands::upload(&Inputs::new(case, data)?, device)?.tune(machine, fixed)?;

    let mut trial = Trial::new(case, Data::unrounded(&case))?;
    let mut operands = trial.upload(device)?;
    let kernel = operands.prepare(machine, tuned.plan)?;
    match trial.check(&mut operands, |operands| operands.multiply(&kernel)) {
        Err(Error::Wrong(fault)) => {
            Err(Error::Wrong(format!("the winner, {}, is wrong: {fault}; remove it from the tuning file", tuned.plan)))
        }
        checked => checked.map(|()| tuned),
    }
}

fn cells(&Tuned { plan, time, default_time, noise, timed, .. }: &Tuned) -> Vec<Cell> {
    let [us, default_us] = [time, default_time].map(|time| Cell::Measure(time.as_secs_f64() * 1e6));
    let gain = default_time.div_duration_f64(time);
    vec![us, default_us, Cell::Fixed(gain, 3), Cell::Fixed(gain * noise, 3), Cell::count(timed), Cell::text(plan)]
}
