//! The matrices of one call in host memory, and where each of their elements is.

use std::collections::HashSet;
use std::ops::Range;

use kernels::problem::epilogue::Host;
use kernels::problem::{DType, Error, Fault, Indirection, Matrices, Placement, Product, Ragged, Repeats, Result, Slot};

use super::block::{Block, Position};
use super::{scatter, tables, zeroed};
use crate::runtime::memory::Region;
use crate::runtime::{Operands, faults};

/// All that a call reads and writes. Its memory is typed and aligned for its elements, and borrowed for the whole call.
pub struct Call<'a> {
    pub product: &'a Product,
    operands: &'a Operands<'a>,
    outputs: Vec<*mut u8>,
    /// The staging buffer for the rows of an accumulating scatter: its layout, its first byte, and its owner.
    staged: Option<(Placement, *mut u8, Vec<u128>)>,
    /// The row, or the K, at which each group ends.
    ends: Vec<usize>,
    /// The outputs, matrices and rows that do not reach their place, because another row is scattered there.
    displaced: HashSet<(Slot, [usize; 2])>,
}

// SAFETY: inputs are only read, and each element of an output belongs to one task at a time.
unsafe impl Sync for Call<'_> {}

impl<'a> Call<'a> {
    /// Binds a call's memory. It fails, before anything is written, if an index or a group is out of range.
    pub fn new(product: &'a Product, operands: &'a Operands<'a>, outputs: &'a [Region<'_>]) -> Result<Self> {
        let outputs = outputs.iter().map(|output| output.memory.host().at(output.offset)).collect();
        let (staged, ends, displaced) = Default::default();
        let mut call = Self { product, operands, outputs, staged, ends, displaced };
        if product.method.repeats == Repeats::Add {
            let mut memory = zeroed::<u128>(product.stored(0).bytes().div_ceil(size_of::<u128>()))?;
            call.staged = Some((product.stored(0), memory.as_mut_ptr().cast(), memory));
        }
        call.ends = tables::group_ends(&call)?;
        if !product.method.padding {
            tables::check(&call)?;
        }
        call.displaced = scatter::displaced(&call);
        Ok(call)
    }

    pub fn scalar<N: Host>(&self, index: usize) -> N {
        let number = self.operands.scalars[index];
        number.whole.filter(|_| N::DTYPE.is_integer()).map_or(N::from_double(number.nearest), N::from_whole)
    }

    /// The error for a fault. `bits` are those of the offending value.
    pub fn fault(&self, fault: Fault, bits: u64) -> Error {
        faults::error(self.product, fault, bits)
    }

    /// The slot of the caller's own matrix for an output.
    pub fn given(&self, output: usize) -> Slot {
        if output == 0 && self.staged.is_some() { Slot::Scattered } else { Slot::Output(output) }
    }

    /// The matrix in a slot: one half if it is paired, one part if it is complex, and otherwise all of it.
    pub fn matrix(&self, slot: Slot, half: u32) -> Raw<'_> {
        let input = |index: usize| {
            let input = self.operands.matrices[index];
            input.memory.host().at(input.offset)
        };
        let (memory, placement) = match (slot, &self.staged) {
            (Slot::A, _) => (input(0), &self.product.a),
            (Slot::B, _) => (input(1), &self.product.b),
            (Slot::Input(index), _) => (input(2 + index), &self.product.inputs[index]),
            (Slot::Output(0), Some((placement, memory, _))) => (*memory, placement),
            (Slot::Output(index), _) => (self.outputs[index], &self.product.outputs[index]),
            (Slot::Scattered, _) => (self.outputs[0], &self.product.outputs[0]),
            _ => unreachable!("the CPU has no workspace"),
        };
        Raw { call: self, slot, memory, placement, half: half as usize, group: 0 }
    }

    /// M, N and K of one matrix of the batch.
    pub fn sizes(&self, matrix: usize) -> [usize; 3] {
        let [m, n, k] = self.product.sizes();
        match self.product.method.ragged.filter(|_| self.product.batch() > 0) {
            Some(Ragged::List { table }) => {
                [0, 1, 2].map(|word| self.matrix(Slot::Input(table), 0).entry([0, matrix, word]) as usize)
            }
            Some(Ragged::Depths { .. }) => [m, n, self.group(matrix).len()],
            _ => [m, n, k],
        }
    }

    /// The rows of a group, or its part of K.
    pub fn group(&self, group: usize) -> Range<usize> {
        group.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[group]
    }

    /// Cuts a block where a group ends, and gives each piece its group; after the last there is none. Without groups
    /// there is one piece, in group 0.
    pub fn by_groups(&self, block: Block) -> impl Iterator<Item = (Block, Option<usize>)> {
        let (mut top, bottom) = (Some(block.start[1]), block.start[1] + block.size[1]);
        let ends = &self.ends[..self.product.groups()];
        std::iter::from_fn(move || {
            let (row, group) = (top?, ends.partition_point(|&end| end <= top.unwrap_or(0)));
            let end = ends.get(group).map_or(bottom, |&end| end.min(bottom));
            top = (end < bottom).then_some(end);
            let piece =
                Block { start: [block.start[0], row, block.start[2]], size: [block.size[0], end - row, block.size[2]] };
            Some((piece, (group < ends.len().max(1)).then_some(group)))
        })
    }
}

/// A matrix whose layout, and everything that its indices or pointers refer to, lies within its memory.
#[derive(Clone, Copy)]
pub struct Raw<'c> {
    call: &'c Call<'c>,
    slot: Slot,
    memory: *mut u8,
    pub placement: &'c Placement,
    pub half: usize,
    group: usize,
}

/// Elements that are evenly spaced.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: *mut u8,
    /// The stride in real numbers, of which a complex element has two.
    pub stride: usize,
    /// The most elements that the matrix has in this run.
    length: usize,
}

impl Raw<'_> {
    pub fn in_group(self, group: usize) -> Self {
        Self { group, ..self }
    }

    /// The elements from each matrix of the batch to the next, if that is always the same.
    pub fn matrix_stride(self) -> Option<usize> {
        let ([outer, inner, ..], Placement { strides, indirection, .. }) = (self.call.product.shape, *self.placement);
        let is_even = outer == 1 || inner == 1 || Some(strides[0]) == strides[1].checked_mul(inner);
        (is_even && indirection == Indirection::default()).then_some(strides[usize::from(inner > 1)])
    }

    /// Whether a row reaches its place, as all do but the repeats of a scatter.
    pub fn owns(self, [matrix, row, _]: Position) -> bool {
        self.call.displaced.is_empty() || !self.call.displaced.contains(&(self.slot, [matrix, row]))
    }

    /// Reads one entry of a table of indices or sizes.
    pub fn entry(self, position: Position) -> i64 {
        let first = self.run(position, 1).expect("a table is found by its strides").first;
        // SAFETY: the position lies within the table, whose type this is.
        unsafe {
            match self.placement.dtype {
                DType::I64 => *first.cast(),
                DType::U32 => (*first.cast::<u32>()).into(),
                _ => (*first.cast::<i32>()).into(),
            }
        }
    }

    /// The address of one of the matrices that an array of pointers leads to.
    pub fn pointer(self, index: usize) -> u64 {
        // SAFETY: the memory holds a pointer for each matrix.
        unsafe { *self.memory.cast::<u64>().add(index.min(self.placement.shape[1] - 1)) }
    }

    /// The elements from a position on along `axis`, if it exists.
    pub fn run(self, [matrix, row, column]: Position, axis: usize) -> Option<Run> {
        let Placement { dtype, shape, mut strides, twin, indirection, .. } = *self.placement;
        let (inner, mut memory, mut length) = (self.call.product.shape[1].max(1), self.memory, usize::MAX);
        let mut index = if indirection.per_group {
            [0, self.group, row, column]
        } else {
            [matrix / inner, matrix % inner, row, column]
        };
        let table = |table, half| self.call.matrix(Slot::Input(table), half).in_group(self.group);
        let within = |entry: i64, size: usize| usize::try_from(entry).ok().filter(|&entry| entry < size);
        match (indirection.matrices, self.call.product.method.ragged) {
            (Matrices::Chosen(indices), _) => {
                [index[0], index[1]] = [0, within(table(indices, 0).entry([matrix, 0, 0]), shape[1])?]
            }
            (Matrices::Pointed, _) => {
                let address = self.pointer(index[1]);
                memory = std::ptr::with_exposed_provenance_mut((address > 0).then_some(address as usize)?);
            }
            (Matrices::Listed(operand), Some(Ragged::Depths { .. })) => {
                index[3 - operand] += self.call.group(matrix).start
            }
            (Matrices::Listed(operand), Some(Ragged::List { table: records })) => {
                let word = |word: usize| table(records, 0).entry([0, matrix, 4 + 4 * operand + word]) as u64;
                let ([offset, pitch], [m, n, k]) =
                    ([0, 2].map(|at| (word(at) | word(at + 1) << 32) as usize), self.call.sizes(matrix));
                let (sizes, inner) = ([[m, k], [k, n], [m, n]][operand], self.placement.form().inner);
                length = (row < sizes[0] && column < sizes[1]).then(|| sizes[axis] - index[2 + axis])?;
                (memory, strides[3 - inner]) = (memory.wrapping_add(offset * dtype.size()), pitch);
            }
            _ => (),
        }
        if let Some((indices, gathered)) = indirection.lines {
            let half = if gathered == 1 && twin.is_some() { self.half as u32 } else { 0 };
            index[2 + gathered] =
                within(table(indices, half).entry([matrix, 0, index[2 + gathered]]), shape[2 + gathered])?;
            length = if gathered == axis { 1 } else { length };
        }
        let elements: usize = index.into_iter().zip(strides).map(|(index, stride)| index * stride).sum();
        let second = twin.map_or(dtype.size() / dtype.parts() as usize, |twin| twin * self.placement.unit());
        let first = memory.wrapping_add(elements * self.placement.unit() + self.half * second);
        Some(Run { first, stride: strides[2 + axis].wrapping_mul(dtype.size() / dtype.part().size()), length })
    }

    /// The runs of in-range elements among the `count` from `start` on, each with its offset among those.
    pub fn runs(self, start: Position, axis: usize, count: usize) -> impl Iterator<Item = (Range<usize>, Run)> {
        let step = if self.placement.indirection.lines.is_some_and(|(_, gathered)| gathered == axis) {
            1
        } else {
            count.max(1)
        };
        (0..count).step_by(step).filter_map(move |skipped| {
            let mut position = start;
            position[1 + axis] += skipped;
            self.run(position, axis).map(|run| (skipped..skipped + step.min(run.length), run))
        })
    }
}
