//! A thread's share of a tile, and where each of its registers belongs. This layout alone lets one epilogue and one
//! store serve every MMA.

use std::collections::HashMap;

use super::decoder::Decoder;
use super::runs::{LONGEST_RUN, Runs};
use super::tensor::Tensor;
use crate::ir::{self, Value};
use crate::problem::DType;

/// Rows and columns from an origin.
pub type Offset = [u32; 2];

/// Register `i` holds the number at row and column `origin + offsets[i]`. On its way to a complex matrix it has two
/// values, the real and the imaginary part.
///
/// Where the offsets hold a run of 2ⁿ neighbours that starts at a multiple of 2ⁿ, the origin is such a multiple too.
#[derive(Clone)]
pub struct Fragment {
    pub origin: [Value; 2],
    pub offsets: Vec<Offset>,
    pub values: Vec<Value>,
}

/// The thread-value layout: how a warp shares a tile. Its `lanes` form a grid, row after row; each has `runs` of
/// neighbouring rows and columns; and that pattern repeats.
#[derive(Clone, Copy)]
pub struct ThreadValueLayout {
    pub lanes: [u32; 2],
    pub runs: [u32; 2],
}

impl ThreadValueLayout {
    /// A lane's first row and column.
    pub fn origin(self, lane: Value) -> [Value; 2] {
        [lane / self.lanes[1] * self.runs[0], lane % self.lanes[1] * self.runs[1]]
    }

    pub const fn period(self, axis: usize) -> u32 {
        self.lanes[axis] * self.runs[axis]
    }

    /// A lane's rows or columns within `extent`, from its first.
    pub fn offsets(self, axis: usize, extent: u32) -> Vec<u32> {
        (0..extent).step_by(self.period(axis) as usize).flat_map(|first| first..first + self.runs[axis]).collect()
    }
}

/// An element whose load has been started. Only its first use waits.
#[derive(Clone)]
pub struct Fetched {
    dtype: DType,
    words: Vec<Value>,
    index: usize,
}

impl Fetched {
    /// The element's words, or its field of one word.
    pub fn bits(&self) -> Vec<Value> {
        match self.dtype.size() {
            bytes @ ..4 => vec![ir::field(&self.words, bytes as u32, self.index)],
            bytes => self.words[self.index * bytes / 4..][..bytes / 4].into(),
        }
    }

    pub fn part(&self, part: u32) -> Value {
        ir::element(self.dtype, &self.words, self.index * self.dtype.parts() as usize + part as usize)
    }
}

/// Registers that are neighbours in memory, so that one access moves them.
type Run = Vec<usize>;

impl Fragment {
    /// Positions that have no values yet.
    pub fn places(origin: [Value; 2], offsets: Vec<Offset>) -> Self {
        Self { origin, offsets, values: Vec::new() }
    }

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

    /// A fragment for each part, from the parts at each of these places.
    pub fn parts(&self, elements: impl Iterator<Item = Vec<Value>>) -> Vec<Self> {
        let elements: Vec<_> = elements.collect();
        (0..elements[0].len()).map(|part| self.with(elements.iter().map(|parts| parts[part]))).collect()
    }

    /// The register at each offset.
    pub fn registers(&self) -> HashMap<[u32; 2], usize> {
        self.offsets.iter().copied().zip(0..).collect()
    }

    /// Starts loading the element of `from` at each position. Those outside are zeros.
    pub fn fetch(&self, from: Tensor<'_>) -> Vec<Fetched> {
        let (dtype, mut elements) = (from.form.dtype, vec![None; self.offsets.len()]);
        self.each_access(from, &self.runs(from), |run, address, inside| {
            let words = ir::load(address, run.len() as u32 * dtype.bytes(), inside);
            for (index, &register) in run.iter().enumerate() {
                elements[register] = Some(Fetched { dtype, words: words.clone(), index });
            }
        });
        elements.into_iter().flatten().collect()
    }

    /// The weights of a quantised matrix at each position, in f32, on their way to the type `to`.
    pub fn decode(&self, from: Tensor<'_>, to: DType) -> Vec<Value> {
        let decoder = Decoder { encoding: from.form.encoding.expect("the matrix is quantised"), to };
        let (places, matrix, mut weights) =
            (self.by_lines_of(from), from.by_lines(), vec![0.into(); self.offsets.len()]);
        for run in places.runs_along(1, LONGEST_RUN) {
            let (runs, offset) = (Runs { decoder, count: run.len() as u32 }, places.offsets[run[0]]);
            let position = [0, 1].map(|axis| places.origin[axis] + offset[axis]);
            let decoded = runs.weights(&runs.load(matrix, position), position[1]);
            run.into_iter().zip(decoded).for_each(|(register, weight)| weights[register] = weight);
        }
        weights
    }

    /// Loads the elements of a real matrix at this fragment's positions.
    pub fn load(&self, from: Tensor<'_>) -> Self {
        match from.form.encoding {
            Some(_) => self.with(self.decode(from, DType::F32)),
            None => self.with(self.fetch(from).iter().map(|element| element.part(0))),
        }
    }

    /// Rounds the values and writes those that lie inside `to`.
    pub fn store(&self, to: Tensor<'_>) {
        self.write(to, |run| self.pack(to.form.dtype, run.iter().copied()));
    }

    /// As [`store`](Self::store), one element at a time, for the offsets that are `wanted`.
    pub fn store_where(&self, to: Tensor<'_>, wanted: impl Fn(Offset) -> Value) {
        let (dtype, singles) = (to.form.dtype, self.runs_along(to.form.inner, 1));
        self.each_access(to, &singles, |run, address, inside| {
            let words = self.pack(dtype, run.iter().copied());
            ir::store(address, dtype.bytes(), &words, inside & wanted(self.offsets[run[0]]));
        });
    }

    /// Writes the `words` of each run of registers that are neighbours in `to`, and lie inside it.
    pub fn write(&self, to: Tensor<'_>, words: impl Fn(&[usize]) -> Vec<Value>) {
        self.each_access(to, &self.runs(to), |run, address, inside| {
            ir::store(address, run.len() as u32 * to.form.dtype.bytes(), &words(run), inside);
        });
    }

    /// Some of the registers as elements of `dtype`, in words.
    pub fn pack(&self, dtype: DType, registers: impl Iterator<Item = usize>) -> Vec<Value> {
        let parts = dtype.parts() as usize;
        ir::pack(
            dtype,
            &registers.flat_map(|register| &self.values[register * parts..][..parts]).copied().collect::<Vec<_>>(),
        )
    }

    /// The widest runs that both the layout and `tensor` allow.
    fn runs(&self, tensor: Tensor<'_>) -> Vec<Run> {
        self.runs_along(tensor.form.inner, tensor.form.width())
    }

    /// The widest runs along the `inner` axis, of at most `most` registers.
    fn runs_along(&self, inner: usize, most: u32) -> Vec<Run> {
        let registers = self.registers();
        let runs_of = |width: u32| {
            let starts = self.offsets.iter().filter(|offset| offset[inner] % width == 0);
            let run = |start: &[u32; 2]| {
                let neighbour = |step| std::array::from_fn(|axis| start[axis] + if axis == inner { step } else { 0 });
                (0..width).map(|step| registers.get(&neighbour(step)).copied()).collect::<Option<Run>>()
            };
            starts.map(run).collect::<Option<Vec<_>>>().filter(|runs| runs.len() * width as usize == registers.len())
        };
        let mut widths = (0..=most.ilog2()).rev().map(|power| 1 << power);
        widths.find_map(runs_of).expect("single registers are runs")
    }

    /// Visits each run with its address, and whether it lies inside `tensor`.
    fn each_access(&self, tensor: Tensor<'_>, runs: &[Run], mut visit: impl FnMut(&Run, Value, Value)) {
        if runs.is_empty() {
            return;
        }
        let outer = tensor.gathered().unwrap_or(1 - tensor.form.inner);
        let (inner, first, room) = (1 - outer, tensor.address(self.origin), tensor.room(self.origin));
        let mut lines = HashMap::new();
        for run in runs {
            let (along, line) = (self.offsets[run[0]][inner], self.offsets[run[0]][outer]);
            let (start, length) = *lines.entry(line).or_insert_with(|| {
                let [line, exists] = match tensor.gathered() {
                    Some(_) => tensor.chosen(self.origin[outer] + line),
                    None => [line.into(), room[outer].gt(line)],
                };
                (first + tensor.stride(outer) * line, exists.select(room[inner], 0))
            });
            visit(run, start + tensor.stride(inner) * along, length.gt(along));
        }
    }
}
