//! How a case addresses its operands (strided, gathered, grouped or by pointers), and their layouts in memory.

use std::ops::Range;

use anygemm::Layout;
use fastrand::Rng;

/// A gather's table has this many rows for each one that is read.
const TABLE_FACTOR: usize = 4;
/// The rows of a grouped GEMM are shared out by random weights between this and this plus 1.
const LEAST_WEIGHT: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    Strided,
    /// The rows of every A are drawn at random from one table, by i64 indices.
    Gather,
    /// Grouped GEMM: A, C and D are one matrix each, whose rows i32 sizes share out unevenly among the B.
    Grouped,
    /// An array of addresses for each of A, B and D.
    Pointers,
}

impl Addressing {
    pub const INDEXED: [Self; 3] = [Self::Gather, Self::Grouped, Self::Pointers];

    pub fn name(self) -> &'static str {
        match self {
            Self::Strided => "strided",
            Self::Gather => "gather",
            Self::Grouped => "grouped",
            Self::Pointers => "pointers",
        }
    }

    pub fn a(self, plain: Layout) -> Layout {
        if self == Self::Gather { stacked(plain, TABLE_FACTOR) } else { self.d(plain) }
    }

    /// The stored layout of B. A grouped GEMM's has a batch axis even for one group.
    pub fn b(self, plain: Layout) -> Layout {
        match (self, plain.shape(), plain.strides()) {
            (Self::Grouped, &[k, n], &[down, along]) => like(plain, &[1, k, n], &[0, down, along]),
            _ => plain,
        }
    }

    /// The stored layout of D, and of a C as large.
    pub fn d(self, plain: Layout) -> Layout {
        if self == Self::Grouped { stacked(plain, 1) } else { plain }
    }
}

/// A gather's indices: one for each row of each matrix of `d`.
pub fn index_layout(d: Layout) -> Layout {
    Layout::row_major(&d.shape()[..d.shape().len() - 1]).expect("D has rows and columns")
}

/// Draws `count` random rows of a gather's table.
pub fn draw_rows(count: usize) -> Vec<i64> {
    let mut rng = Rng::with_seed(0);
    (0..count).map(|_| rng.i64(0..(TABLE_FACTOR * count) as i64)).collect()
}

/// Draws the rows of each of `count` groups that have `average` rows.
pub fn draw_groups(count: usize, average: usize) -> Vec<Range<usize>> {
    let mut rng = Rng::with_seed(0);
    let mut sums = vec![0.0];
    (0..count).for_each(|group| sums.push(sums[group] + LEAST_WEIGHT + rng.f64()));
    let row = |sum: f64| (sum / sums[count] * (count * average) as f64).round() as usize;
    sums.windows(2).map(|pair| row(pair[0])..row(pair[1])).collect()
}

pub fn first_matrix(batch: Layout) -> Layout {
    let axes = batch.shape().len() - 2..;
    like(batch, &batch.shape()[axes.clone()], &batch.strides()[axes])
}

/// One matrix with `factor` times the rows of a whole batch, in the same order and with the same padding.
fn stacked(batch: Layout, factor: usize) -> Layout {
    let ([outer, inner, m, columns], first) = (shape(batch), first_matrix(batch));
    let (down, along) = (first.strides()[0], first.strides()[1]);
    let rows = [outer, inner, m].into_iter().fold(factor, usize::saturating_mul);
    let row_major = down >= columns.saturating_mul(along);
    let longer = if row_major { 0 } else { rows.saturating_sub(m).saturating_mul(down) };
    like(batch, &[rows, columns], &[down, along.saturating_add(longer)])
}

/// A layout at the offset of `other`. A stride that overflows saturates, which no memory holds.
fn like(other: Layout, shape: &[usize], strides: &[usize]) -> Layout {
    let strides: Vec<_> = strides.iter().map(|&stride| isize::try_from(stride).unwrap_or(isize::MAX)).collect();
    Layout::new(shape, &strides).expect("each axis has a stride").at(other.offset())
}

/// A layout's shape as four axes: two batch axes, then rows, then columns.
pub fn shape(layout: Layout) -> [usize; 4] {
    let mut shape = [1; 4];
    shape[4 - layout.shape().len()..].copy_from_slice(layout.shape());
    shape
}

/// The strides of [`shape`]'s axes. They are 0 where the size is 1, so that the matrix broadcasts.
pub fn strides(layout: Layout) -> [usize; 4] {
    let mut strides = [0; 4];
    strides[4 - layout.strides().len()..].copy_from_slice(layout.strides());
    std::array::from_fn(|axis| if shape(layout)[axis] == 1 { 0 } else { strides[axis] })
}
