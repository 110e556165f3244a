//! Blocks: boxes of positions in a batch of matrices, and dense arrays over them. The axes are matrix, row and column.

use std::array::from_fn;

use kernels::problem::epilogue::Varies;

pub type Position = [usize; 3];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    pub start: Position,
    pub size: [usize; 3],
}

pub fn axes(varies: Varies) -> [bool; 3] {
    [varies.batch, varies.axes[0], varies.axes[1]]
}

impl Block {
    pub fn len(self) -> usize {
        self.size.iter().product()
    }

    /// The positions that hold a value for this block.
    pub fn project(self, varies: Varies) -> Self {
        let varies = axes(varies);
        Self {
            start: from_fn(|axis| if varies[axis] { self.start[axis] } else { 0 }),
            size: from_fn(|axis| if varies[axis] { self.size[axis] } else { 1 }),
        }
    }

    /// Whether this is the first of the blocks that share a value, and so the one to store or count it.
    pub fn leads(self, varies: Varies) -> bool {
        self.project(varies).start == self.start
    }

    /// The position at which each row of the block starts.
    pub fn lines(self) -> impl Iterator<Item = Position> {
        let Self { start: [first, top, left], size: [matrices, rows, columns] } = self;
        let rows = if columns == 0 { 0 } else { rows };
        (first..first + matrices).flat_map(move |matrix| (top..top + rows).map(move |row| [matrix, row, left]))
    }

    /// Where a position lies in a row-major array over this block. An axis of size 1 is broadcast.
    pub fn index(self, position: Position) -> usize {
        let within = |axis: usize| if self.size[axis] == 1 { 0 } else { position[axis] - self.start[axis] };
        (0..3).fold(0, |index, axis| index * self.size[axis] + within(axis))
    }

    /// Fills `to` with the part `wanted` of `from`, which is an array over this block, broadcasting where needed.
    pub fn copy<T: Copy>(self, from: &[T], wanted: Self, to: &mut Vec<T>) {
        to.clear();
        // Whole rows of one matrix, and whole matrices, are contiguous.
        let same = |axis: usize| self.size[axis] == wanted.size[axis];
        let follow = if wanted.size[0] == 1 { same(1) || self.size[1] > 1 } else { same(1) && self.size[0] > 1 };
        if same(2) && follow && wanted.len() > 0 {
            return to.extend_from_slice(&from[self.index(wanted.start)..][..wanted.len()]);
        }
        for line in wanted.lines() {
            let from = &from[self.index(line)..];
            match self.size[2] {
                1 => to.resize(to.len() + wanted.size[2], from[0]),
                _ => to.extend_from_slice(&from[..wanted.size[2]]),
            }
        }
    }

    /// Cuts the block into pieces of at most `size`. An empty axis gives one empty piece, since a value that does not
    /// vary along it still exists.
    pub fn cut(self, size: [usize; 3]) -> Grid {
        let size = size.map(|size| size.max(1));
        Grid { whole: self, size, counts: from_fn(|axis| self.size[axis].div_ceil(size[axis]).max(1)) }
    }
}

/// The pieces of a block, in row-major order.
#[derive(Clone, Copy)]
pub struct Grid {
    whole: Block,
    size: [usize; 3],
    pub counts: [usize; 3],
}

impl Grid {
    pub fn count(self) -> usize {
        self.counts.into_iter().fold(1, usize::saturating_mul)
    }

    pub fn piece(self, index: usize) -> Block {
        let Self { whole, size, counts: [_, down, across] } = self;
        if index == 0 {
            return Block { size: from_fn(|axis| size[axis].min(whole.size[axis])), ..whole };
        }
        let indices = [index / across / down, index / across % down, index % across];
        let before: Position = from_fn(|axis| indices[axis] * size[axis]);
        Block {
            start: from_fn(|axis| whole.start[axis] + before[axis]),
            size: from_fn(|axis| size[axis].min(whole.size[axis] - before[axis])),
        }
    }
}
