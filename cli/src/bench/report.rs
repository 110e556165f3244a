//! The rows that `bench` prints, and the exit status that they add up to.

use anygemm::Plan;
use indicatif::ProgressBar;

use crate::case::Case;
use crate::error::{Error, Result};
use crate::output::{self, Cell, Column, Format, Table, note};
use crate::workload::Workload;

const PROBLEM_COLUMNS: [&str; 9] = ["group", "op", "input", "output", "m", "n", "k", "batch", "layout"];
const RESULT_COLUMNS: [&str; 7] = ["us", "tflops", "gbps", "peer", "peer_us", "speedup", "plan"];

/// The time of one call.
pub struct Timing {
    pub seconds: f64,
    pub peer_seconds: Option<f64>,
}

pub struct Report {
    table: Table,
    bar: ProgressBar,
    peer: Option<&'static str>,
    timed: usize,
    faults: usize,
    /// Why the first row that was skipped could not run.
    refusal: Option<Error>,
}

impl Report {
    pub fn start(format: Format, workloads: &[Workload], plans: usize, peer: Option<&'static str>) -> Result<Self> {
        let problems: Vec<_> = workloads.iter().map(problem_cells).collect();
        let stated = PROBLEM_COLUMNS.into_iter().enumerate();
        let stated = stated.map(|(index, name)| Column::fitting(name, problems.iter().map(|cells| &cells[index])));
        let measured = RESULT_COLUMNS.map(|name| match name {
            "peer" => Column::fitting(name, &peer.map(Cell::text)),
            "plan" => Column::fitting(name, []),
            _ => Column::fitting(name, &[Cell::Measure(0.01)]),
        });
        let table = Table::start(format, stated.chain(measured).collect())?;
        Ok(Self { table, bar: output::progress(workloads.len() * plans), peer, timed: 0, faults: 0, refusal: None })
    }

    pub fn timed(&mut self, workload: &Workload, case: &Case, plan: Plan, timing: Timing) -> Result<()> {
        let Timing { seconds, peer_seconds } = timing;
        self.timed += 1;
        let results = [
            Cell::Measure(seconds * 1e6),
            Cell::Measure(case.flops() / seconds / 1e12),
            Cell::Measure(case.traffic() / seconds / 1e9),
            peer_seconds.and(self.peer).map_or(Cell::Empty, Cell::text),
            peer_seconds.map_or(Cell::Empty, |peer| Cell::Measure(peer * 1e6)),
            peer_seconds.map_or(Cell::Empty, |peer| Cell::Measure(peer / seconds)),
            Cell::text(plan),
        ];
        self.row(workload, results)
    }

    /// A row without times, whose last cell says why.
    pub fn untimed(&mut self, workload: &Workload, plan: Plan, error: Error) -> Result<()> {
        let verdict = match error {
            Error::Unsupported(_) | Error::BadInput(_) => "unsupported",
            Error::Wrong(_) => "wrong result",
            Error::Failed(_) | Error::ClosedPipe => "failed",
        };
        let verdict = if plan == Plan::default() { verdict.into() } else { format!("{verdict} with {plan}") };
        note!("{workload}: {verdict}: {error}");
        match error {
            Error::Unsupported(_) | Error::BadInput(_) => self.refusal = self.refusal.take().or(Some(error)),
            _ => self.faults += 1,
        }
        let mut results = [const { Cell::Empty }; 7];
        results[6] = Cell::Text(verdict);
        self.row(workload, results)
    }

    pub fn without_peer(&mut self, workload: &Workload, error: Error) {
        note!("{workload}: {} is not timed: {error}", self.peer.unwrap_or_default());
        self.faults += usize::from(!matches!(error, Error::Unsupported(_)));
    }

    fn row(&mut self, workload: &Workload, results: [Cell; 7]) -> Result<()> {
        self.bar.inc(1);
        self.table.row(&[&problem_cells(workload)[..], &results].concat())
    }

    pub fn finish(self) -> Result<()> {
        drop(self.bar);
        self.table.finish()?;
        match (self.faults, self.timed, self.refusal) {
            (1.., ..) => Err(Error::Failed(format!("{} of the runs failed or were wrong: see above", self.faults))),
            (_, 0, Some(refusal)) => Err(Error::Unsupported(format!("nothing was timed: {refusal}"))),
            _ => Ok(()),
        }
    }
}

fn problem_cells(workload: &Workload) -> [Cell; 9] {
    let [m, n, k] = workload.sizes.map(Cell::count);
    let [group, op, input, output] = [&workload.group, workload.op, workload.input, workload.output()].map(Cell::text);
    [group, op, input, output, m, n, k, Cell::count(workload.batch), Cell::text(workload.layout)]
}
