//! A matrix on the host with canaries before it, after it and in every gap. Canaries are NaN, or large integers, so
//! one that is read spoils the result, and one that is written is found.

use std::ops::Range;

use anygemm::{DType, Layout};
use fastrand::Rng;
use rayon::prelude::*;

use super::Data;
use crate::addressing::{shape, strides};
use crate::case::Case;
use crate::error::Result;
use crate::memory::Host;
use crate::number::{canary, parts};

/// How many canaries lie on each side. The count keeps the alignment of an allocation.
const GUARD: usize = 512;
/// The ways to choose two of four.
const ZEROS: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];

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
    /// A guarded matrix of `data`. Without `data`, the elements are canaries too.
    pub fn new(dtype: DType, layout: Layout, data: Option<Data>, seed: u64) -> Result<Self> {
        let (mut memory, layout) = (Host::zeros(dtype, length(layout))?, inside(layout));
        let canaries = canary(dtype).repeat(GUARD);
        let fill = |run: &mut [u8]| run.copy_from_slice(&canaries[..run.len()]);
        match data {
            Some(data) => {
                data.fill(&mut memory, seed)?;
                gaps(layout, memory.len())
                    .for_each(|gap| memory.elements_mut(gap).chunks_mut(canaries.len()).for_each(fill));
            }
            None => memory.bytes_mut().par_chunks_mut(canaries.len()).with_min_len(512).for_each(fill),
        }
        Ok(Self { memory, layout })
    }

    /// Zeroes a random two of every four elements along each row of `layout`, which is its own or the transpose.
    pub fn prune(&mut self, layout: Layout) {
        let ([.., columns], [.., along], size) = (shape(layout), strides(layout), self.memory.dtype().size());
        let bytes = self.memory.bytes_mut();
        for (_, first) in rows(layout) {
            // Matrices that share their memory get the same zeros.
            let mut rng = Rng::with_seed(first as u64);
            for group in (0..columns).step_by(4) {
                for column in ZEROS[rng.usize(..ZEROS.len())].map(|place| group + place) {
                    if column < columns {
                        bytes[(first + column * along) * size..][..size].fill(0);
                    }
                }
            }
        }
    }

    /// Makes each row equal to the one `period` rows above it.
    pub fn repeat_rows(&mut self, period: usize) {
        let ([.., columns], [.., down, along]) = (shape(self.layout), strides(self.layout));
        let (size, run) = (self.memory.dtype().size(), if along == 1 { columns.max(1) } else { 1 });
        let bytes = self.memory.bytes_mut();
        for (_, first) in rows(self.layout).filter(|&(row, _)| row >= period) {
            for at in (0..columns).step_by(run).map(|column| first + column * along) {
                let above = at - period * down;
                bytes.copy_within(above * size..(above + run) * size, at * size);
            }
        }
    }

    /// Replaces the canaries above the diagonal by the conjugates of the elements below it. It gives the position of
    /// any that was no canary.
    pub fn mirror(&mut self) -> Option<usize> {
        let (dtype, [.., columns], [.., down, along]) = (self.memory.dtype(), shape(self.layout), strides(self.layout));
        let (canary, size) = (canary(dtype), dtype.size());
        for (row, first) in rows(self.layout) {
            for column in row + 1..columns {
                let (at, image) = (first + column * along, first + (column - row) * down + row * along);
                if self.memory.elements(at..at + 1) != canary {
                    return Some(at);
                }
                self.memory.bytes_mut().copy_within(image * size..(image + 1) * size, at * size);
                if dtype.is_complex() {
                    self.memory.set(2 * at + 1, -self.memory.get(2 * at + 1));
                }
            }
        }
        None
    }

    /// The `drawn` rows of this table, in order, as the rows of `layout`.
    pub fn gather(&self, drawn: &[i64], layout: Layout) -> Result<Self> {
        let mut copy = Self::new(self.memory.dtype(), layout, None, 0)?;
        let ([.., columns], [.., step], [.., down, along]) = (shape(layout), strides(layout), strides(self.layout));
        let run = if (step, along) == (1, 1) { columns.max(1) } else { 1 };
        for ((_, first), &row) in rows(copy.layout).zip(drawn) {
            for column in (0..columns).step_by(run) {
                let (from, to) = (self.layout.offset() + row as usize * down + column * along, first + column * step);
                copy.memory.elements_mut(to..to + run).copy_from_slice(self.memory.elements(from..from + run));
            }
        }
        Ok(copy)
    }

    pub fn sheet(&self, Plane { batch: [outer, inner], part }: Plane) -> Sheet<'_> {
        let parts = parts(self.memory.dtype());
        let [outer_stride, inner_stride, down, along] = strides(self.layout).map(|stride| stride * parts);
        let start = self.layout.offset() * parts + part + outer * outer_stride + inner * inner_stride;
        Sheet { memory: &self.memory, start, down, along, negated: false }
    }

    /// The position of the first canary that is not as it was.
    pub fn touched_canary(&self) -> Option<usize> {
        let canary = canary(self.memory.dtype());
        gaps(self.layout, self.memory.len()).flatten().find(|&at| self.memory.elements(at..at + 1) != canary)
    }

    /// Describes a position in the memory, for a matrix called `name`.
    pub fn name(&self, name: &str, position: usize) -> String {
        let from_first = position as i128 - self.layout.offset() as i128;
        let in_gap = gaps(self.layout, self.memory.len()).any(|gap| gap.contains(&position));
        format!("the {} at {from_first:+} from {name}'s first element", if in_gap { "canary" } else { "element" })
    }
}

/// The index and the first position of each row of each matrix.
fn rows(layout: Layout) -> impl Iterator<Item = (usize, usize)> {
    let ([outer, inner, rows, _], [outer_stride, inner_stride, down, _]) = (shape(layout), strides(layout));
    (0..outer * inner).flat_map(move |matrix| {
        let start = layout.offset() + matrix / inner * outer_stride + matrix % inner * inner_stride;
        (0..rows).map(move |row| (row, start + row * down))
    })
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

/// Names one real matrix: by its two batch indices, and as the real (0) or imaginary (1) part.
#[derive(Clone, Copy, Default)]
pub struct Plane {
    pub batch: [usize; 2],
    pub part: usize,
}

impl Plane {
    /// How many planes D has.
    pub fn count(case: &Case) -> usize {
        case.batch() * parts(case.output)
    }

    pub fn nth(case: &Case, index: usize) -> Self {
        let ([_, inner, ..], matrix) = (shape(case.d), index / parts(case.output));
        Self { batch: [matrix / inner, matrix % inner], part: index % parts(case.output) }
    }
}

/// The numbers of one [`Plane`].
#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    memory: &'a Host,
    start: usize,
    down: usize,
    along: usize,
    negated: bool,
}

impl Sheet<'_> {
    pub fn t(self) -> Self {
        Self { down: self.along, along: self.down, ..self }
    }

    /// The rows from `top` on.
    pub fn below(self, top: usize) -> Self {
        Self { start: self.place(top, 0), ..self }
    }

    pub fn negated_if(self, negate: bool) -> Self {
        Self { negated: self.negated != negate, ..self }
    }

    /// Whether a row's elements lie closer together than a column's.
    pub fn is_row_major(self) -> bool {
        self.along <= self.down || self.down == 0
    }

    pub fn place(self, row: usize, column: usize) -> usize {
        self.start + row * self.down + column * self.along
    }

    pub fn get(self, row: usize, column: usize) -> f64 {
        let mut line = [0.0];
        self.load(row, column, &mut line);
        line[0]
    }

    /// Fills `line` from a row, starting at `column`.
    pub fn load(self, row: usize, column: usize, line: &mut [f64]) {
        self.memory.load(self.place(row, column), self.along, line);
        if self.negated {
            line.iter_mut().for_each(|value| *value = -*value);
        }
    }

    /// The first `length` elements of a row.
    pub fn row(self, row: usize, length: usize) -> Vec<f64> {
        let mut line = vec![0.0; length];
        self.load(row, 0, &mut line);
        line
    }
}
