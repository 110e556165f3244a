//! A thread's share of a tile, and where each of its registers belongs. This layout alone lets one epilogue and one
//! store serve every MMA.

use std::collections::HashMap;

use super::ir::{self, Value, Variable};
use super::tensor::Tensor;

/// Register `i` holds the f32 at row and column `origin + offsets[i]`.
///
/// Where the offsets hold a run of 2ⁿ neighbours that starts at a multiple of 2ⁿ, the origin is such a multiple too.
#[derive(Clone)]
pub struct Fragment {
    pub origin: [Value; 2],
    pub offsets: Vec<[u32; 2]>,
    pub values: Vec<Value>,
}

/// The most words that [`Fragment::zip`] has in flight. Without a bound, compilers start every load first, and spill.
const LOADED_WORDS: usize = 32;

/// Registers that are neighbours in memory, so that one access moves them.
type Run = Vec<usize>;

impl Fragment {
    /// The same registers with rows and columns exchanged.
    pub fn t(self) -> Self {
        let offsets = self.offsets.iter().map(|&[row, column]| [column, row]).collect();
        Self { origin: [self.origin[1], self.origin[0]], offsets, ..self }
    }

    /// The same registers, transposed if need be so that rows are the lines of `tensor`.
    pub fn by_lines_of(&self, tensor: Tensor<'_>) -> Self {
        if tensor.form.inner == 1 { self.clone() } else { self.clone().t() }
    }

    /// The same registers in a tile that starts at `origin`.
    pub fn moved(self, origin: [Value; 2]) -> Self {
        Self { origin: [0, 1].map(|axis| self.origin[axis] + origin[axis]), ..self }
    }

    /// Other values in the same places.
    pub fn with(&self, values: impl IntoIterator<Item = Value>) -> Self {
        Self { origin: self.origin, offsets: self.offsets.clone(), values: values.into_iter().collect() }
    }

    /// The register at each offset.
    pub fn registers(&self) -> HashMap<[u32; 2], usize> {
        self.offsets.iter().copied().zip(0..).collect()
    }

    /// Combines each value that lies inside `from` with what is there. Those outside become unspecified.
    pub fn zip(&self, from: Tensor<'_>, combine: impl Fn(Value, Value) -> Value) -> Self {
        let (dtype, runs, room) = (from.form.dtype, self.runs(from), from.room(self.origin));
        let (count, values) =
            (runs[0].len() as u32, self.values.iter().copied().map(Variable::new).collect::<Vec<_>>());
        for group in runs.chunks(LOADED_WORDS / (count * dtype.bytes()).div_ceil(4) as usize) {
            let reaches =
                |axis: usize| room[axis].gt(group.iter().map(|run| self.offsets[run[0]][axis]).min().unwrap_or(0));
            ir::when(reaches(0) & reaches(1), || {
                self.each_access(from, group, |run, address, inside| {
                    let loaded = ir::unpack(dtype, &ir::load(address, count * dtype.bytes(), inside), count);
                    run.iter()
                        .zip(loaded)
                        .for_each(|(&index, other)| values[index].set(combine(values[index].get(), other)));
                });
            });
        }
        self.with(values.into_iter().map(Variable::get))
    }

    /// Rounds the values and writes those that lie inside `to`.
    pub fn store(&self, to: Tensor<'_>) {
        let dtype = to.form.dtype;
        self.each_access(to, &self.runs(to), |run, address, inside| {
            let values: Vec<_> = run.iter().map(|&register| self.values[register]).collect();
            ir::store(address, values.len() as u32 * dtype.bytes(), &ir::pack(dtype, &values), inside);
        });
    }

    /// The widest runs that both the layout and `tensor` allow.
    fn runs(&self, tensor: Tensor<'_>) -> Vec<Run> {
        let (inner, registers) = (tensor.form.inner, self.registers());
        let runs_of = |width: u32| {
            let starts = self.offsets.iter().filter(|offset| offset[inner] % width == 0);
            let run = |start: &[u32; 2]| {
                let neighbour = |step| std::array::from_fn(|axis| start[axis] + if axis == inner { step } else { 0 });
                (0..width).map(|step| registers.get(&neighbour(step)).copied()).collect::<Option<Run>>()
            };
            starts.map(run).collect::<Option<Vec<_>>>().filter(|runs| runs.len() * width as usize == registers.len())
        };
        let mut widths = (0..=tensor.form.width().ilog2()).rev().map(|power| 1 << power);
        widths.find_map(runs_of).expect("single registers are runs")
    }

    /// Visits each run with its address, and whether it lies inside `tensor`.
    fn each_access(&self, tensor: Tensor<'_>, runs: &[Run], mut visit: impl FnMut(&Run, Value, Value)) {
        let (inner, first, room) = (tensor.form.inner, tensor.address(self.origin), tensor.room(self.origin));
        let mut lines = HashMap::new();
        for run in runs {
            let (along, line) = (self.offsets[run[0]][inner], self.offsets[run[0]][1 - inner]);
            let (start, length) = *lines.entry(line).or_insert_with(|| {
                (first + tensor.stride(1 - inner) * line, room[1 - inner].gt(line).select(room[inner], 0))
            });
            visit(run, start + tensor.stride(inner) * along, length.gt(along));
        }
    }
}
