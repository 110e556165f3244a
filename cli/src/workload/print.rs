//! Writes a workload as the cells that start a row of results, and as the arguments that state it again.

use super::Workload;
use crate::output::{Cell, Column};

const NAMES: [&str; 9] = ["group", "op", "input", "output", "m", "n", "k", "batch", "layout"];

impl Workload {
    /// The columns that fit the [cells](Self::cells) of all `workloads`.
    pub fn columns(workloads: &[Self]) -> impl Iterator<Item = Column> {
        let rows: Vec<_> = workloads.iter().map(Self::cells).collect();
        (0..NAMES.len()).map(move |index| Column::fitting(NAMES[index], rows.iter().map(|cells| &cells[index])))
    }

    pub fn cells(&self) -> [Cell; 9] {
        let [m, n, k] = self.sizes.map(Cell::count);
        let [group, op] = [&self.group, self.op].map(Cell::text);
        let (input, output) = (Cell::text(self.input), self.output().map_or(Cell::Empty, Cell::text));
        [group, op, input, output, m, n, k, Cell::count(self.batch), Cell::text(self.layout)]
    }

    /// PROBLEM, and each flag that differs from its default.
    pub fn arguments(&self) -> String {
        let ([m, n, k], usual) = (self.sizes, Self::default().flags());
        let flags = self.flags().into_iter().filter(|flag| !usual.contains(flag));
        flags.fold(format!("{m}x{n}x{k}"), |line, flag| format!("{line} --{flag}"))
    }

    /// All but the group, as [`Workload::try_with`] reads it.
    pub fn settings(&self) -> String {
        let [m, n, k] = self.sizes;
        let cell = |flag: String| {
            flag.split_once(' ')
                .map(|(name, value)| format!(" {}={value}", name.trim_end_matches("-type").replace('-', "_")))
        };
        self.flags().into_iter().filter_map(cell).fold(format!("m={m} n={n} k={k}"), |line, cell| line + &cell)
    }

    fn flags(&self) -> Vec<String> {
        let Self { op, input, output, batch, layout, pads, offsets, alpha, beta, conjugate: [a, b], .. } = self;
        let conjugate = super::OPERANDS[usize::from(*a) + 2 * usize::from(*b)];
        let mut flags = vec![format!("op {op}"), format!("input-type {input}")];
        flags.extend(output.map(|output| format!("output-type {output}")));
        flags.extend([format!("batch {batch}"), format!("layout {layout}")]);
        for (flag, counts) in [("pad", pads), ("offset", offsets)] {
            flags.extend(["a", "b", "d"].iter().zip(counts).map(|(matrix, count)| format!("{flag}-{matrix} {count}")));
        }
        flags.extend([format!("alpha {alpha}"), format!("beta {beta}"), format!("conjugate {conjugate}")]);
        flags
    }
}
