//! Reads blocks of a matrix as numbers, and rounds blocks into it.

use kernels::problem::epilogue::Host;
use kernels::problem::{DType, Matrices, Placement};

use super::block::{Block, Position};
use super::call::{Raw, Run};
use super::convert::Patch;
use super::kernel::Strided;

/// The bytes of a cache line, and of the widest vector.
const CACHE_LINE: usize = 64;
/// Lines that are a multiple of this many bytes apart would crowd into a few sets of the cache.
const CROWDED_PITCH: usize = 1024;

impl Raw<'_> {
    /// A block as values of `N`: borrowed in place if possible and not `copied`, or else converted into `spare`.
    pub fn widened<N: Host>(self, block: Block, copied: bool, spare: &mut Vec<N>) -> Strided<N> {
        let (placement, [.., down, along]) = (self.placement, self.placement.strides);
        let direct = placement.dtype == N::DTYPE && !placement.indirection.is_indirect() && block.size[0] == 1;
        if direct
            && !copied
            && let Some(run) = self.run(block.start, 1)
        {
            return Strided { first: run.first.cast(), strides: [down, along], next: 0 };
        }
        let (axis, slack) = (usize::from(along <= down), CACHE_LINE / size_of::<N>());
        let (length, lines) = (block.size[1 + axis], block.size[2 - axis]);
        let pitch = length + if (length * size_of::<N>()).is_multiple_of(CROWDED_PITCH) { slack } else { 0 };
        let (next, strides) = (lines * pitch, if axis == 1 { [pitch, 1] } else { [1, pitch] });
        spare.resize(spare.len().max(block.size[0] * next + slack), N::default());
        let skipped = spare.as_ptr().align_offset(CACHE_LINE).min(slack);
        let array = &mut spare[skipped..][..block.size[0] * next];
        self.load_lines(block, axis, array, pitch);
        Strided { first: array.as_mut_ptr(), strides, next }
    }

    /// Replaces `values` with the block, row-major.
    pub fn load<N: Host>(self, block: Block, values: &mut Vec<N>) {
        values.resize(block.len(), N::default());
        self.load_lines(block, 1, values, block.size[2]);
    }

    /// Fills `line` with the elements from `start` on, along `axis`.
    pub fn load_line<N: Host>(self, start: Position, axis: usize, line: &mut [N]) {
        let size = if axis == 1 { [1, 1, line.len()] } else { [1, line.len(), 1] };
        self.load_lines(Block { start, size }, axis, line, line.len());
    }

    /// Loads a block line by line. Elements that are out of range read as zeros.
    fn load_lines<N: Host>(self, block: Block, axis: usize, array: &mut [N], pitch: usize) {
        if self.placement.indirection.is_indirect() {
            array.fill(N::default());
        }
        self.patches(block, axis, pitch, |position, start, patch| {
            if self.owns(position) {
                patch.load(&mut array[start..]);
            }
        });
        // Both parts of a ci4 have been read as one i8.
        if self.placement.dtype == DType::Ci4 {
            let unused = if self.half == 0 { 4 } else { 0 };
            array.iter_mut().for_each(|both| *both = N::from_whole((((both.whole() as i8) << unused) >> 4).into()));
        }
    }

    /// Rounds row-major `values` into a block of an output.
    pub fn store<N: Host>(self, block: Block, values: &[N]) {
        self.patches(block, 1, block.size[2], |position, start, patch| {
            if self.owns(position) {
                patch.store(&values[start..]);
            }
        });
    }

    /// Visits the in-range part of a block whose lines run along `axis`, in as few patches as possible. Each comes with
    /// the position of its first line, and its start in an array.
    pub fn patches(self, block: Block, axis: usize, array_pitch: usize, mut visit: impl FnMut(Position, usize, Patch)) {
        let Placement { dtype, strides, indirection, .. } = *self.placement;
        let (length, count) = (block.size[1 + axis], block.size[2 - axis]);
        let total = if block.len() == 0 { 0 } else { block.size[0] * count };
        let lines = match () {
            _ if indirection.lines.is_some() || matches!(indirection.matrices, Matrices::Listed(_)) => 1,
            _ if block.size[0] > 1 && self.matrix_stride() == Some(count.wrapping_mul(strides[3 - axis])) => total,
            _ => count,
        };
        let (dtype, pitch) = (dtype.part(), strides[3 - axis].wrapping_mul(dtype.size() / dtype.part().size()));
        for line in (0..total).step_by(lines.max(1)) {
            let mut position = block.start;
            position[0] += line / count;
            position[2 - axis] += line % count;
            for (range, Run { first, stride, .. }) in self.runs(position, axis, length) {
                let patch = Patch { dtype, first, lines, length: range.len(), pitch, stride, array_pitch };
                visit(position, line * array_pitch + range.start, patch);
            }
        }
    }
}
