//! Cuts an emulated product into windows that fit the workspace, and places its scratch matrices there.
//!
//! The workspace starts with the *shared* bytes, which each window overwrites, and then the native kernel. The *kept*
//! bytes follow: the flags, the verdicts, and a product that waits for its epilogue.

use std::array::from_fn;

use kernels::problem::ozaki::{CELL, FIELDS, FLAG_WORDS, Scheme, Scratch, TABLE_WORDS};
use kernels::problem::{BLOCK_ALIGNMENT, Chip, DType, MAX_VECTOR, Placement};
use kernels::schedule::geometry::{COUNTER_BYTES, REGION_ALIGNMENT};

use super::parts::{Holder, Source};
use super::staging::Staged;

/// The most rows or columns of a window, which 2D block I/O can still reach.
const MAX_SIDE: usize = 1 << 23;
const CELL_SIDE: usize = CELL as usize;

/// The first matrix, row and column of a window, and how many it has of each.
#[derive(Clone, Copy)]
pub struct Window {
    pub corner: [usize; 3],
    pub size: [usize; 3],
}

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub staged: &'a Staged,
    pub scheme: Scheme,
    /// The size of a whole window.
    pub step: [usize; 3],
    /// M, N and K are padded to multiples of this, so that every kernel finds aligned lines.
    unit: usize,
    budget: usize,
}

fn aligned(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(REGION_ALIGNMENT).unwrap_or(usize::MAX)
}

impl<'a> Layout<'a> {
    /// The layout with the largest windows that fit `budget` bytes, if any do.
    pub fn new(staged: &'a Staged, scheme: Scheme, chip: &Chip, budget: usize) -> Option<Self> {
        let ([m, n, _], unit) =
            (staged.core.sizes(), if chip.capabilities.block_io { BLOCK_ALIGNMENT } else { MAX_VECTOR });
        let is_square = staged.core.method.triangle.is_some();
        let sides = if is_square { [m.max(n); 2] } else { [m, n] }.map(|side| side.min(MAX_SIDE));
        let mut layout = Self { staged, scheme, step: [1, sides[0], sides[1]], unit: unit as usize, budget };
        // Without a native kernel, no verdict has to cover a cell.
        let least = if scheme.is_alone { layout.unit } else { CELL_SIDE };
        let halved = |side: usize| match side > 2 * CELL_SIDE {
            true => side.div_ceil(2).next_multiple_of(CELL_SIDE),
            false => side.next_power_of_two() / 2,
        };
        while layout.window_bytes() > layout.room() {
            let longest = Some(layout.step[1].max(layout.step[2])).filter(|&side| side > least)?;
            let sides = layout.step[1..].iter_mut().filter(|side| **side == longest);
            sides.take(if is_square { 2 } else { 1 }).for_each(|side| *side = halved(longest));
        }
        // Each matrix adds no more than the first takes.
        let (batch, each) = (staged.core.batch(), layout.window_bytes() - COUNTER_BYTES);
        layout.step[0] = batch.div_ceil(batch.div_ceil((layout.room() - COUNTER_BYTES) / each));
        Some(layout)
    }

    fn whole(&self) -> [usize; 3] {
        let product = &self.staged.core;
        [product.batch(), product.shape[2], product.shape[3]]
    }

    fn window(&self, corner: [usize; 3]) -> Window {
        Window { corner, size: from_fn(|axis| self.step[axis].min(self.whole()[axis] - corner[axis])) }
    }

    /// The windows that have anything to compute.
    pub fn windows(&self) -> impl Iterator<Item = Window> {
        let starts = move |axis: usize| (0..self.whole()[axis]).step_by(self.step[axis]);
        let corners =
            starts(0).flat_map(move |at| starts(1).flat_map(move |row| starts(2).map(move |it| [at, row, it])));
        corners.map(|corner| self.window(corner)).filter(
            |&Window { corner: [_, corner @ ..], size: [_, size @ ..] }| {
                self.staged.core.method.triangle.is_none_or(|triangle| triangle.touches(corner, size))
            },
        )
    }

    /// At least as many as there are [windows](Self::windows).
    pub fn window_count(&self) -> usize {
        (0..3)
            .map(|axis| self.whole()[axis].div_ceil(self.step[axis]))
            .fold(self.staged.halves(), usize::saturating_mul)
    }

    /// The verdicts on a window's cells, among those of the whole product.
    fn cells(&self, Window { corner, size }: Window) -> (Placement, Source) {
        let [rows, columns] = [1, 2].map(|axis| self.whole()[axis].div_ceil(CELL_SIDE));
        let shape = [size[0], 1, size[1].div_ceil(CELL_SIDE), size[2].div_ceil(CELL_SIDE)];
        let strides = [rows * columns, 0, columns, 1];
        let first = corner[0] * strides[0] + corner[1] / CELL_SIDE * columns + corner[2] / CELL_SIDE;
        let placement = Placement { shape, strides, alignment: 4, ..Placement::padded(DType::U32, [1; 4], 1) };
        (placement, Source { holder: Holder::Kept, offset: REGION_ALIGNMENT + 4 * first })
    }

    /// The verdicts on all cells, with the product's two batch axes.
    pub fn all_cells(&self) -> (Placement, Source) {
        let ((mut cells, source), [outer, inner, ..]) =
            (self.cells(Window { corner: [0; 3], size: self.whole() }), self.staged.core.shape);
        [cells.shape[0], cells.shape[1]] = [outer, inner];
        [cells.strides[0], cells.strides[1]] = [cells.strides[0].saturating_mul(inner), cells.strides[0]];
        (cells, source)
    }

    /// One of the flags.
    pub fn flag(&self, index: usize) -> (Placement, Source) {
        let placement = Placement { shape: [1; 4], alignment: 4, ..Placement::padded(DType::U32, [1; 4], 1) };
        (placement, Source { holder: Holder::Kept, offset: 4 * index })
    }

    /// Where a product waits for its epilogue.
    pub fn waiting(&self) -> Source {
        Source { holder: Holder::Kept, offset: aligned(self.all_cells().0.bytes()).saturating_add(REGION_ALIGNMENT) }
    }

    /// Each scratch matrix of a window, in the order of [`Scratch::ALL`].
    pub fn scratch(&self, window: Window) -> [(Placement, Source); Scratch::ALL.len()] {
        let (product, [matrices, rows, columns]) = (&self.staged.core, window.size);
        let [rows, columns, depth] = [rows, columns, product.depth.max(1)].map(|size| size.next_multiple_of(self.unit));
        let (planes, levels, mut end) = (self.scheme.all_planes().len(), self.scheme.levels(), COUNTER_BYTES);
        Scratch::ALL.map(|scratch| {
            let (dtype, shape) = match scratch {
                Scratch::Cells => return self.cells(window),
                Scratch::Flags => {
                    return (Placement::padded(DType::U32, [1, 1, 1, FLAG_WORDS as usize], 1), self.flag(0).1);
                }
                Scratch::Table => (DType::U32, [1, planes, 2, TABLE_WORDS as usize]),
                Scratch::Shifts => (DType::U32, [matrices, 1, 1, depth]),
                Scratch::Lines(input) => (DType::U32, [matrices, levels, FIELDS as usize, [rows, columns][input]]),
                Scratch::Planes(input) => (DType::U8, [matrices, planes, [rows, columns][input], depth]),
                Scratch::Bounds => (DType::Bf16, [matrices, 1, rows, columns]),
                Scratch::Sums => (DType::U8, [matrices, planes, rows, columns]),
            };
            let inner = if scratch == Scratch::Sums { product.outputs[0].form().inner } else { 1 };
            let (placement, source) =
                (Placement::padded(dtype, shape, inner), Source { holder: Holder::Shared, offset: end });
            // The sums overwrite the bounds, which are smaller and are no longer needed.
            if scratch != Scratch::Bounds {
                end = end.saturating_add(aligned(placement.bytes().saturating_add(2 * BLOCK_ALIGNMENT as usize)));
            }
            (placement, source)
        })
    }

    /// The shared bytes that the largest window takes.
    pub fn window_bytes(&self) -> usize {
        let (sums, source) = self.scratch(self.window([0; 3]))[Scratch::Sums.index()];
        source.offset.saturating_add(aligned(sums.bytes().saturating_add(2 * BLOCK_ALIGNMENT as usize)))
    }

    pub fn kept_bytes(&self) -> usize {
        self.waiting().offset.saturating_add(self.staged.waiting_bytes())
    }

    /// The most shared bytes that the budget allows.
    pub fn room(&self) -> usize {
        self.budget.saturating_sub(self.kept_bytes())
    }
}
