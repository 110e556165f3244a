//! A matrix on the host with canaries before it, after it and in every gap. Canaries are NaN, so one that is read
//! spoils the result, and one that is written is found.

use std::ops::Range;

use anygemm::{DType, Layout};
use rayon::prelude::*;

use super::Data;
use crate::case::{shape, strides};
use crate::error::Result;
use crate::memory::{Host, Number, with_type};

/// The canaries on each side. They keep the alignment of an allocation.
const GUARD: usize = 512;

pub struct Guarded {
    pub memory: Host,
    pub layout: Layout,
}

/// The elements of the memory that guards `layout`.
pub fn length(layout: Layout) -> usize {
    layout.span().max(layout.offset()).saturating_add(2 * GUARD)
}

/// Where `layout` lies in the memory that guards it.
pub fn inside(layout: Layout) -> Layout {
    layout.at(layout.offset().saturating_add(GUARD))
}

impl Guarded {
    /// Without `data`, the elements are canaries too.
    pub fn new(dtype: DType, layout: Layout, data: Option<Data>, seed: u64) -> Result<Self> {
        let (mut memory, layout) = (Host::zeros(dtype, length(layout))?, inside(layout));
        with_type!(dtype, T => match data {
            Some(data) => {
                data.fill(&mut memory, seed)?;
                gaps(layout, memory.len()).for_each(|gap| memory.elements_mut()[gap].fill(T::CANARY));
            }
            None => memory.elements_mut().par_chunks_mut(1 << 18).for_each(|chunk| chunk.fill(T::CANARY)),
        });
        Ok(Self { memory, layout })
    }

    /// Makes each row equal to the one `period` rows above it.
    pub fn repeat_rows(&mut self, period: usize) {
        let ([outer, inner, rows, columns], [.., down, along]) = (shape(self.layout), strides(self.layout));
        for matrix in 0..outer * inner {
            let start = self.matrix([matrix / inner, matrix % inner]).start;
            with_type!(self.memory.dtype(), T => {
                let elements = self.memory.elements_mut::<T>();
                for first in (period..rows).map(|row| start + row * down) {
                    let positions = (0..columns).map(|column| first + column * along);
                    positions.for_each(|at| elements[at] = elements[at - period * down]);
                }
            });
        }
    }

    /// One matrix of the batch, by its two batch indices.
    pub fn matrix(&self, [outer, inner]: [usize; 2]) -> Sheet<'_> {
        let [outer_stride, inner_stride, down, along] = strides(self.layout);
        let start = self.layout.offset() + outer * outer_stride + inner * inner_stride;
        Sheet { memory: &self.memory, start, down, along }
    }

    /// The position of the first canary that is not as it was.
    pub fn touched_canary(&self) -> Option<usize> {
        with_type!(self.memory.dtype(), T => {
            let touched = |&at: &usize| self.memory.bytes(at..at + 1) != bytemuck::bytes_of(&T::CANARY);
            gaps(self.layout, self.memory.len()).flatten().find(touched)
        })
    }

    /// Words a position in the memory, for a matrix called `name`.
    pub fn name(&self, name: &str, position: usize) -> String {
        let from_first = position as i128 - self.layout.offset() as i128;
        let in_gap = gaps(self.layout, self.memory.len()).any(|gap| gap.contains(&position));
        format!("the {} at {from_first:+} from {name}'s first element", if in_gap { "canary" } else { "element" })
    }
}

/// The parts of a memory of `length` elements that `layout` leaves free, in order. The layout may repeat elements by
/// a stride of 0, but not overlap in any other way.
fn gaps(layout: Layout, length: usize) -> impl Iterator<Item = Range<usize>> {
    let mut axes: Vec<_> = strides(layout).into_iter().zip(shape(layout)).filter(|&(stride, _)| stride > 0).collect();
    axes.sort_unstable();
    let mut run = 1;
    while axes.first().is_some_and(|&(stride, _)| stride == run) {
        run *= axes.remove(0).1;
    }
    let runs = if layout.span() == 0 { 0 } else { axes.iter().map(|&(_, size)| size).product() };
    let starts = (0..runs).map(move |index| {
        let place = |(start, rest), &(stride, size)| (start + rest % size * stride, rest / size);
        axes.iter().fold((layout.offset(), index), place).0
    });
    starts.chain([length]).scan(0, move |end, start| Some(std::mem::replace(end, start + run)..start))
}

/// One matrix of a batch.
#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    memory: &'a Host,
    start: usize,
    down: usize,
    along: usize,
}

impl Sheet<'_> {
    pub fn t(self) -> Self {
        Self { down: self.along, along: self.down, ..self }
    }

    /// Whether a row's elements lie closer together than a column's.
    pub fn is_row_major(self) -> bool {
        self.along <= self.down || self.down == 0
    }

    pub fn position(self, row: usize, column: usize) -> usize {
        self.start + row * self.down + column * self.along
    }

    pub fn get(self, row: usize, column: usize) -> f32 {
        self.memory.get(self.position(row, column))
    }

    /// Fills `line` from a row, starting at `column`.
    pub fn load(self, row: usize, column: usize, line: &mut [f64]) {
        self.memory.load(self.position(row, column), self.along, line);
    }

    /// The first `length` elements of a row.
    pub fn row(self, row: usize, length: usize) -> Vec<f64> {
        let mut line = vec![0.0; length];
        self.load(row, 0, &mut line);
        line
    }
}
