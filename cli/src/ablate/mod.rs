//! `anygemm ablate`: what each optimisation is worth, seen on a ladder from a naive kernel and by removing each from
//! the best plan. `docs/profiling.md` says how to read it.

mod charts;
mod ladder;
mod optimisations;
mod page;
mod removals;
#[cfg(test)]
mod tests;
mod variants;

use std::collections::HashSet;

use anygemm::Plan;

use self::variants::{Search, Variant};
use crate::args::{Ablate, TimedData};
use crate::case::Case;
use crate::error::{Result, bad_input};
use crate::output::{self, Cell, Destination, Format, Table, note};
use crate::timing::{Contest, Estimate, Measurement, figures};

/// A variant of the plan, and its measurement.
struct Row {
    variant: Variant,
    measured: Option<Measurement>,
    /// The time without the row's optimisation over the time with it.
    gain: Option<Estimate>,
    /// Why the row has no time, or why it changes more than one thing.
    note: Option<String>,
}

struct Ablation {
    case: Case,
    /// The problem and the device, in words.
    title: String,
    /// The data and the clock, in words.
    method: String,
    /// The command that times a row, up to its plan.
    command: String,
    ladder: Vec<Row>,
    removals: Vec<Row>,
}

pub fn run(args: &Ablate) -> Result<()> {
    let [report, chart] = destinations(args)?;
    if args.study.problem.read()?.sizes[2] == 0 {
        return Err(bad_input!(
            "with K = 0 nothing is multiplied, so there is no speed to compare: choose a K above 0"
        ));
    }
    let mut contest = Contest::new(&args.study)?;
    // The ladder is that of one kernel.
    let native = args.plan.unwrap_or_default().completed_by(Plan { emulate: Some(false), ..Plan::default() });
    let (case, best) = (*contest.case(), contest.plans(native, 1)?[0]);
    let mut search = Search { case, best, complete: &mut |plan| Ok(contest.plans(plan, 1)?[0]) };
    let views = [ladder::ladder(&mut search), removals::removals(&mut search)];

    // A plan in both views is timed once. The best comes first, as an interrupted run needs it most.
    let (mut seen, variants) = (HashSet::new(), views.iter().flatten().filter_map(|variant| variant.plan.clone().ok()));
    let plans: Vec<_> = [best].into_iter().chain(variants).filter(|&plan| seen.insert(plan)).collect();
    let results = contest.run(&plans);
    let result = |plan| results.each[plans.iter().position(|&timed| timed == plan)?].clone();
    let [mut ladder, mut removals] =
        views.map(|view| view.into_iter().map(|variant| Row::new(variant, result)).collect::<Vec<_>>());
    let mut below = None;
    for rung in ladder.iter_mut().filter(|rung| rung.variant.plan.is_ok()) {
        rung.gain = std::mem::replace(&mut below, rung.seconds()).zip(below).map(|(before, after)| before.over(after));
    }
    let with_all = removals[0].seconds();
    removals[1..]
        .iter_mut()
        .for_each(|row| row.gain = row.seconds().zip(with_all).map(|(without, with)| without.over(with)));

    let (machine, workload) = (&contest.machine, &contest.workload);
    let target = machine.target.map(|target| format!(" --target {target}")).unwrap_or_default();
    let data = if args.study.data == TimedData::SmallInt { " --data small-int" } else { "" };
    let mode = if machine.batch_invariant { " --batch-invariant" } else { "" };
    let kernels = machine.target.map(|target| format!(", with kernels for {target}")).unwrap_or_default();
    let ablation = Ablation {
        case,
        title: format!("{workload} on {}{kernels}", machine.device.name().trim()),
        method: contest.method.clone(),
        command: format!("anygemm bench {} --device {}{target}{mode}{data}", workload.arguments(), machine.device.id()),
        ladder,
        removals,
    };
    ablation.ladder[0].variant.plan.iter().for_each(|naive| note!("the naive plan is {naive}"));
    note!("the best plan is {best}");
    // A closed pipe must not stop the files from being written, nor a failure of one file the other.
    let printed = ablation.print(args.study.format);
    let files = [(report, page::page as fn(&Ablation) -> String), (chart, charts::standalone_ladder)]
        .map(|(file, text)| file.map_or(Ok(()), |file| file.write(|file| file.write_all(text(&ablation).as_bytes()))));
    files.into_iter().chain([printed, results.verdict]).collect()
}

fn destinations(args: &Ablate) -> Result<[Option<Destination>; 2]> {
    let [report, chart] = [&args.report, &args.chart].map(|path| path.as_deref().map(Destination::new).transpose());
    let (report, chart) = (report?, chart?);
    if let (Some(report), Some(chart), Some(both)) = (&report, &chart, &args.report)
        && report.is_same_file(chart)
    {
        return Err(bad_input!("--report and --chart both name {}: give each a file", both.display()));
    }
    report.iter().try_for_each(|report| report.require_format("the report", &["html", "htm"]))?;
    chart.iter().try_for_each(|chart| chart.require_format("the chart", &["svg"]))?;
    Ok([report, chart])
}

impl Row {
    fn new(variant: Variant, result: impl Fn(Plan) -> Option<Result<Measurement>>) -> Self {
        let (measured, note) = match variant.plan.clone().and_then(|plan| result(plan).transpose()) {
            Ok(Some(measured)) => (Some(measured), variant.obstacle.as_ref().map(|why| format!("not alone: {why}"))),
            Ok(None) => (None, Some("not timed: the run stopped before it".into())),
            Err(error) => (None, Some(error.verdict())),
        };
        Self { variant, measured, gain: None, note }
    }

    fn seconds(&self) -> Option<Estimate> {
        self.measured.as_ref().map(|measured| measured.seconds)
    }

    fn cells(&self, case: &Case) -> Vec<(&'static str, Cell)> {
        let name = ("optimisation", Cell::text(self.variant.optimisation.name));
        [vec![name], figures(case, self.measured.as_ref(), self.gain)].concat()
    }
}

impl Ablation {
    fn print(&self, format: Format) -> Result<()> {
        let cells = |row: &Row| [row.cells(&self.case), vec![("changes", Cell::text(row.variant.changes))]].concat();
        if format != Format::Table {
            let views = [("ladder", &self.ladder), ("removal", &self.removals)];
            let rows = views.into_iter().flat_map(|(view, rows)| rows.iter().map(move |row| (view, row))).map(
                |(view, row)| {
                    let plan = row.variant.plan.as_ref().map_or(Cell::Empty, Cell::text);
                    let last = vec![("plan", plan), ("note", row.note.as_ref().map_or(Cell::Empty, Cell::text))];
                    [vec![("view", Cell::text(view))], cells(row), last].concat()
                },
            );
            return Table::print_named(format, &rows.collect::<Vec<_>>());
        }
        for (heading, rows) in [
            ("The ladder: each rung adds one optimisation, and its gain is over the rung before.", &self.ladder),
            (
                "\nThe best plan without each optimisation: its gain is what putting it back would bring.",
                &self.removals,
            ),
        ] {
            output::print(format!("{heading}\n\n"))?;
            Table::print_named(format, &rows.iter().map(cells).collect::<Vec<_>>())?;
            let notes =
                rows.iter().filter_map(|Row { variant, note, .. }| Some((variant.optimisation.name, note.as_ref()?)));
            let notes: String = notes.map(|(name, note)| format!("{name}: {note}\n")).collect();
            output::print(if notes.is_empty() { notes } else { format!("\n{notes}") })?;
        }
        Ok(())
    }
}
