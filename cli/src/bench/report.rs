//! The rows that `bench` prints, and the exit status that they add up to.

use indicatif::ProgressBar;

use crate::case::Case;
use crate::error::{Error, Result};
use crate::output::{self, Cell, Column, Format, Table, note};
use crate::workload::Workload;

const RESULT_COLUMNS: [&str; 7] = ["us", "tflops", "gbps", "peer", "peer_us", "speedup", "plan"];
/// The index of the `tflops` column.
const RATE: usize = 1;

/// The time of one call.
pub struct Timing {
    pub seconds: f64,
    /// The peer's name and time.
    pub peer: Option<(&'static str, f64)>,
}

pub struct Report {
    table: Table,
    bar: ProgressBar,
    /// The index of the result column for sparse rates, if any row is sparse.
    sparse_column: Option<usize>,
    timed: usize,
    faults: usize,
    /// Why the first row that was skipped could not run.
    refusal: Option<Error>,
}

impl Report {
    pub fn start(format: Format, workloads: &[Workload], plans: usize, peers: &[&str]) -> Result<Self> {
        // The usual columns keep their positions, since scripts rely on them.
        let (place, heading) = match format {
            Format::Table => (RATE + 1, "dense-equivalent tflops"),
            Format::Csv | Format::Json => (RESULT_COLUMNS.len(), "dense_equivalent_tflops"),
        };
        let (sparse_column, mut names) =
            (workloads.iter().any(Workload::is_sparse).then_some(place), RESULT_COLUMNS.to_vec());
        sparse_column.inspect(|&place| names.insert(place, heading));
        let measured = names.into_iter().map(|name| match name {
            "peer" => Column::fitting(name, &peers.iter().map(Cell::text).collect::<Vec<_>>()),
            "plan" => Column::fitting(name, []),
            _ => Column::fitting(name, &[Cell::Measure(0.01)]),
        });
        let table = Table::start(format, Workload::columns(workloads).chain(measured).collect())?;
        Ok(Self {
            table,
            bar: output::progress(workloads.len() * plans),
            sparse_column,
            timed: 0,
            faults: 0,
            refusal: None,
        })
    }

    pub fn timed(&mut self, workload: &Workload, case: &Case, plan: &str, timing: Timing) -> Result<()> {
        let Timing { seconds, peer } = timing;
        self.timed += 1;
        let results = [
            Cell::Measure(seconds * 1e6),
            Cell::Measure(case.flops() / seconds / 1e12),
            Cell::Measure(case.traffic() / seconds / 1e9),
            peer.map_or(Cell::Empty, |(name, _)| Cell::text(name)),
            peer.map_or(Cell::Empty, |(_, peer)| Cell::Measure(peer * 1e6)),
            peer.map_or(Cell::Empty, |(_, peer)| Cell::Measure(peer / seconds)),
            Cell::text(plan),
        ];
        self.row(workload, results)
    }

    /// A row without times, whose last cell says why.
    pub fn untimed(&mut self, workload: &Workload, plan: &str, error: Error) -> Result<()> {
        let verdict = match error {
            _ if error.is_refusal() => "unsupported",
            Error::Wrong(_) => "wrong result",
            _ => "failed",
        };
        let verdict = if plan.is_empty() { verdict.into() } else { format!("{verdict} with {plan}") };
        note!("{workload}: {verdict}: {error}");
        match error.is_refusal() {
            true => self.refusal = self.refusal.take().or(Some(error)),
            false => self.faults += 1,
        }
        let mut results = [const { Cell::Empty }; 7];
        results[6] = Cell::Text(verdict);
        self.row(workload, results)
    }

    pub fn without_peer(&mut self, workload: &Workload, peer: &str, error: Error) {
        note!("{workload}: {peer} is not timed: {error}");
        self.faults += usize::from(!matches!(error, Error::Unsupported(_)));
    }

    /// Prints a row. A sparse rate counts work that is not done, so it never shares a column with dense ones.
    fn row(&mut self, workload: &Workload, results: [Cell; 7]) -> Result<()> {
        let mut results = results.to_vec();
        if let Some(place) = self.sparse_column {
            results.insert(place, Cell::Empty);
            if workload.is_sparse() {
                results.swap(RATE, place);
            }
        }
        self.bar.inc(1);
        self.table.row(&[&workload.cells()[..], &results].concat())
    }

    pub fn finish(self) -> Result<()> {
        drop(self.bar);
        self.table.finish()?;
        match (self.faults, self.timed, self.refusal) {
            (1.., ..) => Err(Error::Failed(format!("{} of the runs failed or were wrong: see above", self.faults))),
            (_, 0, Some(refusal)) => Err(Error::Unsupported(format!("nothing was timed: {refusal}").into())),
            _ => Ok(()),
        }
    }
}
