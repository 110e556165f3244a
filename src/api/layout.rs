//! Where a matrix's elements lie in its memory: a shape, strides and an offset. Pure arithmetic, with every
//! overflow and bound checked.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use kernels::problem::{Error, Result, require, text};

pub(crate) const AXES: usize = 4;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

/// The shape of a matrix, or of a batch of them, and the strides and offset of its elements.
///
/// The last two axes are rows and columns; up to two batch axes come before them. A single axis is one row. An array
/// of sizes converts to the dense row-major layout. Strides and offsets count elements.
///
/// ```
/// use anygemm::Layout;
///
/// assert_eq!(Layout::from([2, 3]).strides(), [3, 1]);
/// let column_major = Layout::new(&[2, 3], &[1, 2])?;
/// assert_eq!(column_major, Layout::from([3, 2]).t());
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    rank: usize,
    /// The size of each axis, padded in front with ones.
    pub(crate) shape: [usize; AXES],
    pub(crate) strides: [usize; AXES],
    offset: usize,
}

impl Layout {
    /// A layout with one stride for each axis. A stride of 0 repeats an input along that axis.
    ///
    /// ```
    /// # use anygemm::Layout;
    /// let padded = Layout::new(&[100, 30], &[32, 1])?;
    /// assert_eq!(padded.span(), 99 * 32 + 30);
    /// assert!(Layout::new(&[100, 30], &[-32, 1]).is_err());
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn new<S: Copy + fmt::Debug + TryInto<usize>>(shape: &[usize], strides: &[S]) -> Result<Self> {
        let mut layout = Self::row_major(shape)?;
        require!(
            strides.len() == shape.len(),
            "the shape {shape:?} has {} axes, so it needs as many strides, not {strides:?}",
            shape.len()
        );
        for (axis, &stride) in strides.iter().enumerate() {
            layout.strides[AXES - shape.len() + axis] = stride.try_into().map_err(|_| {
                Error::invalid(format!(
                    "axis {axis} has the negative stride {stride:?}, which is not supported: copy the matrix in \
                     ascending order first"
                ))
            })?;
        }
        Ok(layout)
    }

    /// The dense row-major layout of a shape whose rank is known only at run time.
    ///
    /// ```
    /// # use anygemm::Layout;
    /// assert_eq!(Layout::row_major(&[5, 2, 3])?.strides(), [6, 3, 1]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn row_major(shape: &[usize]) -> Result<Self> {
        require!(
            (1..=AXES).contains(&shape.len()),
            "the shape {shape:?} has {} axes, but a matrix has 1 to {AXES}: merge batch axes",
            shape.len()
        );
        Ok(Self::dense(shape))
    }

    pub(crate) fn dense(shape: &[usize]) -> Self {
        let mut layout = Self { rank: shape.len(), shape: [1; AXES], strides: [0; AXES], offset: 0 };
        let mut stride = 1_usize;
        for (axis, &size) in (0..AXES).rev().zip(shape.iter().rev()) {
            (layout.shape[axis], layout.strides[axis]) = (size, stride);
            stride = stride.saturating_mul(size);
        }
        layout
    }

    /// The same layout, starting `offset` elements into its memory.
    ///
    /// ```
    /// # use anygemm::Layout;
    /// assert_eq!(Layout::from([2, 3]).at(10).span(), 16);
    /// ```
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[AXES - self.rank..]
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.strides[AXES - self.rank..]
    }

    /// The position of the first element.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// How many elements the memory must have to hold this layout; `usize::MAX` if that overflows.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach = self.shape.iter().zip(self.strides).map(|(size, stride)| (size - 1).saturating_mul(stride));
        reach.fold(self.offset.saturating_add(1), usize::saturating_add)
    }

    /// The layout with rows and columns exchanged.
    #[must_use]
    pub fn t(mut self) -> Self {
        self.shape.swap(ROWS, COLUMNS);
        self.strides.swap(ROWS, COLUMNS);
        Self { rank: self.rank.max(2), ..self }
    }

    /// How many elements the shape has; `usize::MAX` if that overflows.
    pub(crate) fn count(&self) -> usize {
        self.shape.into_iter().fold(1, usize::saturating_mul)
    }

    /// The position of every element, in row-major order.
    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |mut index| {
            (0..AXES).rev().fold(self.offset, |position, axis| {
                let along = index % self.shape[axis];
                index /= self.shape[axis];
                position + along * self.strides[axis]
            })
        })
    }

    pub(crate) fn rows(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.narrow(ROWS, "rows", range)
    }

    pub(crate) fn columns(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.narrow(COLUMNS, "columns", range)
    }

    /// The layout at one index of the outermost batch axis.
    pub(crate) fn batch(self, index: usize) -> Result<Self> {
        require!(self.rank > 2, "a {self} matrix has no batch axis to index: use it as it is");
        let axis = AXES - self.rank;
        let mut layout = self.narrow(axis, "batch indices", index..=index)?;
        layout.strides[axis] = 0;
        Ok(Self { rank: self.rank - 1, ..layout })
    }

    fn narrow(mut self, axis: usize, name: &str, range: impl RangeBounds<usize>) -> Result<Self> {
        let size = self.shape[axis];
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size,
        };
        require!(
            start <= end && end <= size,
            "{name} {start}..{end} are out of bounds for a {self} matrix: stay within 0..{size}"
        );
        self.shape[axis] = end - start;
        self.rank = self.rank.max(AXES - axis);
        Ok(self.at(self.offset.saturating_add(start.saturating_mul(self.strides[axis]))))
    }

    /// Repeats axes of size 1 to reach `shape`, as NumPy does.
    pub(crate) fn broadcast(mut self, shape: &[usize]) -> Result<Self> {
        let wanted = Self::row_major(shape)?;
        require!(
            self.shape.iter().zip(wanted.shape).all(|(&size, wanted)| size == wanted || size == 1),
            "a {self} matrix cannot be broadcast to {wanted}: each axis must have that size, or size 1"
        );
        for axis in (0..AXES).filter(|&axis| self.shape[axis] != wanted.shape[axis]) {
            self.strides[axis] = 0;
        }
        Ok(Self { rank: wanted.rank, shape: wanted.shape, ..self })
    }

    /// Checks that every element lies within a memory of `length` elements.
    pub(crate) fn within(self, length: usize) -> Result<Self> {
        require!(
            self.span() <= length,
            "a {self} view with strides {:?} at offset {} is out of bounds: it needs {} elements but the memory has \
             {length}; shrink the view or lend more memory",
            self.strides(),
            self.offset,
            self.span()
        );
        Ok(self)
    }

    /// Checks that no two elements share a position, as an output requires: each stride must exceed the extent that the
    /// smaller strides cover.
    pub(crate) fn distinct(self) -> Result<Self> {
        let mut axes: [_; AXES] = std::array::from_fn(|axis| (self.strides[axis], self.shape[axis]));
        axes.sort_unstable();
        let mut reach = 0_usize;
        for (stride, size) in axes.into_iter().filter(|&(_, size)| size > 1 && self.count() > 0) {
            require!(
                stride > reach,
                "a {self} output with strides {:?} overlaps itself: raise the stride {stride} above {reach}",
                self.strides()
            );
            reach = reach.saturating_add(stride.saturating_mul(size - 1));
        }
        Ok(self)
    }
}

/// The shape, as in `4×8`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::sizes(&self.shape[AXES - self.rank.max(2)..]))
    }
}

macro_rules! from_shape {
    ($($rank:literal)*) => {$(
        impl From<[usize; $rank]> for Layout {
            fn from(shape: [usize; $rank]) -> Self {
                Self::dense(&shape)
            }
        }
    )*};
}
from_shape!(1 2 3 4);
