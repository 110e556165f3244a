//! A thread's share of a tile, and where each of its registers belongs. This layout alone lets one epilogue and one
//! store serve every MMA.

use std::collections::HashMap;

use super::ir::{self, Value};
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

/// Registers that are neighbours in memory, so that one access moves them.
struct Run {
    registers: Vec<usize>,
    address: Value,
    inside: Value,
}

impl Fragment {
    /// The same registers with rows and columns exchanged.
    pub fn t(self) -> Self {
        let offsets = self.offsets.iter().map(|&[row, column]| [column, row]).collect();
        Self { origin: [self.origin[1], self.origin[0]], offsets, ..self }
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

    /// What `from` holds in this fragment's places, and zeros outside it.
    pub fn load(&self, from: Tensor<'_>) -> Self {
        let (dtype, mut values) = (from.form.dtype, self.values.clone());
        self.each_run(from, |run| {
            let count = run.registers.len() as u32;
            let words = ir::load(run.address, count * dtype.bytes(), run.inside);
            for (register, value) in run.registers.into_iter().zip(ir::unpack(dtype, &words, count)) {
                values[register] = value;
            }
        });
        self.with(values)
    }

    /// Rounds the values and writes those that lie inside `to`.
    pub fn store(&self, to: Tensor<'_>) {
        let dtype = to.form.dtype;
        self.each_run(to, |run| {
            let values: Vec<_> = run.registers.iter().map(|&register| self.values[register]).collect();
            ir::store(run.address, values.len() as u32 * dtype.bytes(), &ir::pack(dtype, &values), run.inside);
        });
    }

    /// Visits the widest runs that both the layout and `tensor` allow.
    fn each_run(&self, tensor: Tensor<'_>, mut visit: impl FnMut(Run)) {
        let (inner, registers) = (tensor.form.inner, self.registers());
        let runs_of = |width: u32| {
            let starts = self.offsets.iter().filter(|offset| offset[inner] % width == 0);
            let run = |start: &[u32; 2]| {
                let neighbour = |step| std::array::from_fn(|axis| start[axis] + if axis == inner { step } else { 0 });
                (0..width).map(|step| registers.get(&neighbour(step)).copied()).collect::<Option<Vec<_>>>()
            };
            starts.map(run).collect::<Option<Vec<_>>>().filter(|runs| runs.len() * width as usize == registers.len())
        };
        let widths = (0..=tensor.form.width().ilog2()).rev().map(|power| 1 << power);
        let runs = widths.filter_map(runs_of).next().expect("single registers are runs");

        let (first, room) = (tensor.address(self.origin), tensor.room(self.origin));
        let mut lines = HashMap::new();
        for registers in runs {
            let offset = self.offsets[registers[0]];
            let (along, line) = (offset[inner], offset[1 - inner]);
            let (start, length) = *lines.entry(line).or_insert_with(|| {
                (first + tensor.stride(1 - inner) * line, room[1 - inner].gt(line).select(room[inner], 0))
            });
            visit(Run { registers, address: start + tensor.stride(inner) * along, inside: length.gt(along) });
        }
    }
}
