//! Where a matrix's elements lie in its memory: a shape, strides and an offset. Pure arithmetic, with every
//! overflow and bound checked.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use arrayvec::ArrayVec;
use kernels::problem::{Error, Result, require, text};

/// The axes that kernels have, and the most that a layout has.
pub(crate) const AXES: usize = 4;
const MAX_AXES: usize = 2 * AXES;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

/// The shape of a matrix, or of a batch of them, and the strides and offset of its elements.
///
/// The last two axes are rows and columns, and batch axes come before them: two for a [`Gemm`](crate::Gemm), and up to
/// six for [`matmul`](crate::matmul). A single axis is one row. An array of sizes converts to the dense row-major
/// layout. Strides and offsets count elements.
///
/// ```
/// use anygemm::Layout;
///
/// assert_eq!(Layout::from([2, 3]).strides(), [3, 1]);
/// let column_major = Layout::new(&[2, 3], &[1, 2])?;
/// assert_eq!(column_major, Layout::from([3, 2]).t());
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, bytemuck::NoUninit)]
#[repr(C)]
pub struct Layout {
    /// The size of each axis, padded in front with ones. Most code needs only the last four.
    outer_shape: [usize; MAX_AXES - AXES],
    pub(crate) shape: [usize; AXES],
    outer_strides: [usize; MAX_AXES - AXES],
    pub(crate) strides: [usize; AXES],
    rank: usize,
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
        Self::row_major(shape)?;
        require!(
            strides.len() == shape.len(),
            "the shape {shape:?} has {} axes, so it needs as many strides, not {strides:?}",
            shape.len()
        );
        let mut unsigned = [0; MAX_AXES];
        for (axis, &stride) in strides.iter().enumerate() {
            unsigned[axis] = stride.try_into().map_err(|_| {
                Error::invalid(format!(
                    "axis {axis} has the negative stride {stride:?}, which is not supported: copy the matrix in \
                     ascending order first"
                ))
            })?;
        }
        Ok(Self::strided(shape, &unsigned[..shape.len()]))
    }

    fn strided(shape: &[usize], strides: &[usize]) -> Self {
        let padded = |numbers: &[usize], padding| {
            let mut all = [[padding; AXES]; 2];
            all.as_flattened_mut()[MAX_AXES - numbers.len()..].copy_from_slice(numbers);
            all
        };
        let (rank, [outer_shape, shape], [outer_strides, strides]) =
            (shape.len(), padded(shape, 1), padded(strides, 0));
        Self { outer_shape, shape, outer_strides, strides, rank, offset: 0 }
    }

    /// The sizes and the strides of all axes, with their padding.
    fn axes(&self) -> [&[usize; MAX_AXES]; 2] {
        let arrays = bytemuck::cast_slice(std::slice::from_ref(self)).as_chunks().0;
        [&arrays[0], &arrays[1]]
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
            (1..=MAX_AXES).contains(&shape.len()),
            "the shape {shape:?} has {} axes, but a matrix has 1 to {MAX_AXES}: merge batch axes",
            shape.len()
        );
        Ok(Self::dense(shape))
    }

    pub(crate) fn dense(shape: &[usize]) -> Self {
        let (mut strides, mut stride) = ([0; MAX_AXES], 1_usize);
        for (axis, &size) in shape.iter().enumerate().rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(size);
        }
        Self::strided(shape, &strides[..shape.len()])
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
        &self.axes()[0][MAX_AXES - self.rank..]
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.axes()[1][MAX_AXES - self.rank..]
    }

    /// The position of the first element.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// How many elements the memory must have to hold this layout; `usize::MAX` if that overflows.
    pub fn span(&self) -> usize {
        if self.shape().contains(&0) {
            return 0;
        }
        let reach = self.shape().iter().zip(self.strides()).map(|(size, &stride)| (size - 1).saturating_mul(stride));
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
        self.shape().iter().copied().fold(1, usize::saturating_mul)
    }

    /// Whether the elements follow each other in row-major order.
    pub(crate) fn is_dense(&self) -> bool {
        let dense = Self::dense(self.shape());
        (0..self.rank).all(|axis| self.shape()[axis] == 1 || self.strides()[axis] == dense.strides()[axis])
    }

    /// Checks that the matrix `name` has no more axes than kernels do.
    pub(crate) fn require_multipliable(&self, name: &str) -> Result<()> {
        require!(
            self.rank <= AXES,
            "{name} is {self}, which has {} axes, but only matmul() of dense operands takes more than {AXES}: merge batch axes",
            self.rank
        );
        Ok(())
    }

    /// The rows and columns of the matrix for another crate, which has no batches and takes a vector as a column.
    #[cfg(any(feature = "nalgebra", feature = "faer"))]
    pub(crate) fn single(&self, name: &str) -> Result<[usize; 2]> {
        require!(self.rank <= 2, "the view is {self}, but {name} has no batches: take one matrix with batch()");
        Ok(if self.rank == 1 { [self.shape[COLUMNS], 1] } else { [self.shape[ROWS], self.shape[COLUMNS]] })
    }

    /// The position of every element, in row-major order.
    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |mut index| {
            self.shape().iter().zip(self.strides()).rev().fold(self.offset, |position, (size, stride)| {
                let along = index % size;
                index /= size;
                position + along * stride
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
        let (start, _) = self.bounds(self.shape()[0], "batch indices", index..=index)?;
        let offset = self.offset.saturating_add(start.saturating_mul(self.strides()[0]));
        Ok(Self::strided(&self.shape()[1..], &self.strides()[1..]).at(offset))
    }

    fn narrow(mut self, axis: usize, name: &str, range: impl RangeBounds<usize>) -> Result<Self> {
        let (start, end) = self.bounds(self.shape[axis], name, range)?;
        self.shape[axis] = end - start;
        self.rank = self.rank.max(AXES - axis);
        Ok(self.at(self.offset.saturating_add(start.saturating_mul(self.strides[axis]))))
    }

    /// The start and the end of a range along an axis of that `size`.
    fn bounds(self, size: usize, name: &str, range: impl RangeBounds<usize>) -> Result<(usize, usize)> {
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
        Ok((start, end))
    }

    /// Repeats axes of size 1 to reach `shape`, as NumPy does.
    pub(crate) fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let wanted = Self::row_major(shape)?;
        let ([sizes, strides], [all, _]) = (self.axes(), wanted.axes());
        require!(
            sizes.iter().zip(all).all(|(size, wanted)| size == wanted || *size == 1),
            "a {self} matrix cannot be broadcast to {wanted}: each axis must have that size, or size 1"
        );
        let strides: [_; MAX_AXES] =
            std::array::from_fn(|axis| if sizes[axis] == all[axis] { strides[axis] } else { 0 });
        Ok(Self::strided(shape, &strides[MAX_AXES - shape.len()..]).at(self.offset))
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
        let mut axes: ArrayVec<_, MAX_AXES> =
            self.strides().iter().copied().zip(self.shape().iter().copied()).collect();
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
        f.write_str(&text::sizes(&self.axes()[0][MAX_AXES - self.rank.max(2)..]))
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layout({:?} with strides {:?} at {})", self.shape(), self.strides(), self.offset)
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
from_shape!(1 2 3 4 5 6 7 8);
