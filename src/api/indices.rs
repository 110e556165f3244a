//! Gather, scatter and grouped GEMM: indices in device memory that select rows, columns, matrices or groups of rows.

use kernels::problem::{DType, Result, require};

use super::element::Element;
use super::factor::Factor;
use super::gemm::Gemm;
use super::layout::Layout;
use super::matrix::Matrix;
use super::problem::Problem;
use super::request::{Leaf, Operand, Request, Side};
use super::view::View;

/// The most groups of one grouped GEMM. Each row of tiles searches all of them.
const MAX_GROUPS: usize = 1 << 16;

/// A type of index: `i32`, `u32` or `i64`.
///
/// ```
/// let device = anygemm::Device::best()?;
/// let (table, one) = (device.upload(&[1.0f32, 2.0, 3.0], [3, 1])?, device.upload(&[1.0f32], [1, 1])?);
/// let rows = device.upload(&[2i64, 0, 2], [3])?;
/// assert_eq!(anygemm::matmul(table.gather_rows(&rows), &one)?.to_vec()?, [3.0, 1.0, 3.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub trait Index: Element {}

impl Index for i32 {}
impl Index for u32 {}
impl Index for i64 {}

/// The gather or scatter indices of one matrix.
#[derive(Clone, Copy, Default)]
pub(crate) struct Indices<'a> {
    /// The indices of its rows (0) and of its columns (1).
    pub lines: [Option<Leaf<'a>>; 2],
    pub matrices: Option<Leaf<'a>>,
    /// Whether the caller gave indices twice for one axis.
    pub repeated: bool,
}

/// The sizes of a grouped GEMM or a list, which are in device memory.
#[derive(Clone, Copy)]
pub(crate) enum Sizes<'a> {
    Groups { table: Leaf<'a>, ends: bool, along_k: bool },
    List { table: Leaf<'a>, bounds: [super::list::Bounds; 3] },
}

fn leaf<'a, I: Index>(indices: impl Into<View<'a, I>>) -> Leaf<'a> {
    indices.into().borrowed.into()
}

impl<'a> Indices<'a> {
    fn choose_lines(&mut self, axis: usize, indices: Leaf<'a>) {
        self.repeated |= self.lines[axis].replace(indices).is_some();
    }

    fn choose_matrices(&mut self, indices: Leaf<'a>) {
        self.repeated |= self.matrices.replace(indices).is_some();
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().chain([&self.matrices]).all(Option::is_none)
    }

    /// The shape that the indices select from the matrix `name`, whose memory has `layout`.
    pub fn chosen(&self, name: &str, layout: Layout) -> Result<Layout> {
        if self.is_empty() {
            return Ok(layout);
        }
        require!(!self.repeated, "{name} has two sets of indices for one axis: combine them into one");
        let (mut shape, mut rank) = (layout.shape, layout.shape().len().max(2));
        if let Some(indices) = self.matrices {
            let indices = indices.operand.layout;
            require!(
                indices.shape().len() <= 2 && layout.shape().len() <= 3,
                "{name} is {layout} and its matrices' indices are {indices}: they may have at most three axes and two"
            );
            ([shape[0], shape[1]], rank) = ([indices.shape[2], indices.shape[3]], 2 + indices.shape().len());
        }
        for (axis, indices) in (0..2).filter_map(|axis| Some((axis, self.lines[axis]?.operand.layout))) {
            require!(
                indices.shape().len() <= 3,
                "the indices of {name} are {indices}: they may have at most three axes"
            );
            for (size, theirs) in shape[..2].iter_mut().zip(&indices.shape[1..3]) {
                require!(
                    *size == *theirs || *size == 1 || *theirs == 1,
                    "{name} has a batch of {size} but its indices one of {theirs}: they must be equal, or one of them 1"
                );
                *size = if *size == 1 { *theirs } else { *size };
            }
            (shape[2 + axis], rank) = (indices.shape[3], rank.max(1 + indices.shape().len()));
        }
        Ok(Layout::dense(&shape[4 - rank..]))
    }
}

impl<'a> Request<'a> {
    fn set_groups(&mut self, table: Leaf<'a>, ends: bool, along_k: bool) {
        self.scatter.repeated |= self.sizes.replace(Sizes::Groups { table, ends, along_k }).is_some();
    }

    /// The shapes of A and B as they are multiplied. In a grouped GEMM, B's is that of one group's matrix. With
    /// groups along K, A's has a matrix for each.
    pub(crate) fn shapes(&self) -> Result<[Layout; 2]> {
        self.sides[0].operand.layout.require_multipliable("A")?;
        self.sides[1].operand.layout.require_multipliable("B")?;
        if let Some(Sizes::List { bounds, .. }) = self.sizes {
            return Ok([bounds[0].shape.into(), bounds[1].shape.into()]);
        }
        let [a, b] =
            [0, 1].map(|input| self.sides[input].indices.chosen(["A", "B"][input], self.sides[input].operand.layout));
        let (a, b) = (if self.options.copies { a?.columns(..0)? } else { a? }, b?);
        let Some(Sizes::Groups { table, along_k, .. }) = self.sizes else { return Ok([a, b]) };
        let (sizes, [outer, groups, k, n]) = (table.operand.layout, b.shape);
        require!(
            sizes.shape().len() == 1 && (1..=MAX_GROUPS).contains(&sizes.shape[3]),
            "the groups are given as {sizes}, but must be a vector of 1 to {MAX_GROUPS}"
        );
        if along_k {
            let is_plain =
                |side: &Side<'_>| side.indices.is_empty() && side.sparse.is_none() && side.operand.pointers.is_none();
            require!(
                [&a.shape[..2], &b.shape[..2]] == [[1, 1]; 2] && self.sides.iter().all(is_plain),
                "A is {a} and B is {b}, but groups along K take one matrix of each, neither gathered nor sparse"
            );
            return Ok([[sizes.shape[3], a.shape[2], a.shape[3]].into(), [k, n].into()]);
        }
        require!(
            a.shape[..2] == [1, 1] && [outer, groups] == [1, sizes.shape[3]],
            "A is {a} and B is {b}, but {0} groups take one matrix A, and {0} matrices B",
            sizes.shape[3]
        );
        Ok([[a.shape[2], a.shape[3]].into(), [k, n].into()])
    }

    /// The number of groups of rows.
    pub(crate) fn groups(&self) -> Option<usize> {
        match self.sizes {
            Some(Sizes::Groups { table, along_k: false, .. }) => Some(table.operand.layout.shape[3]),
            _ => None,
        }
    }

    /// Whether each matrix of the batch has a K of its own.
    pub(crate) fn is_listed(&self) -> bool {
        self.sizes.is_some() && self.groups().is_none()
    }
}

impl<'a, T: Element> Factor<'a, T> {
    /// Gathers the rows that `indices` name, in their order and without a copy. They are a vector, or one for each
    /// matrix of a batch. An index that is negative or too large is a [fault](crate::Error::Fault), unless the call has
    /// [padding](Gemm::padding).
    #[must_use]
    pub fn gather_rows<I: Index>(mut self, indices: impl Into<View<'a, I>>) -> Self {
        self.indices.choose_lines(0, leaf(indices));
        self
    }

    /// Gathers columns, as [`gather_rows`](Self::gather_rows) does rows.
    #[must_use]
    pub fn gather_columns<I: Index>(self, indices: impl Into<View<'a, I>>) -> Self {
        self.t().gather_rows(indices).t()
    }

    /// Gathers matrices of a batch, as `gather_rows` does rows. `indices` have the result's one or two batch axes.
    #[must_use]
    pub fn gather_batch<I: Index>(mut self, indices: impl Into<View<'a, I>>) -> Self {
        self.indices.choose_matrices(leaf(indices));
        self
    }
}

macro_rules! gathers {
    ($($method:ident)*) => {
        impl<'a, T: Element> View<'a, T> {$(
            #[doc = concat!("See [`Factor::", stringify!($method), "`].")]
            pub fn $method<I: Index>(self, indices: impl Into<View<'a, I>>) -> Factor<'a, T> {
                Factor::from(self).$method(indices)
            }
        )*}

        impl<T: Element> Matrix<T> {$(
            #[doc = concat!("See [`Factor::", stringify!($method), "`].")]
            pub fn $method<'a, I: Index>(&'a self, indices: impl Into<View<'a, I>>) -> Factor<'a, T> {
                self.view().$method(indices)
            }
        )*}
    };
}
gathers!(gather_rows gather_columns gather_batch);

impl<'a> Gemm<'a> {
    /// Stores row i of each output in the row that the ith of `indices` names. The output may then have any number of
    /// rows, and need not have the batch axes. An index that is negative or too large is a
    /// [fault](crate::Error::Fault), unless the call has [padding](Self::padding).
    ///
    /// Where an index repeats, the last of its rows is stored. With [`accumulate`](Self::accumulate) the first output
    /// gets their sum, in the rows' order, and its previous value is added only once.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (x, one) = (device.upload(&[5.0f32, 6.0], [2, 1])?, device.upload(&[1.0f32], [1, 1])?);
    /// let (slots, mut d) = (device.upload(&[2, 0], [2])?, device.zeros::<f32>([3, 1])?);
    /// Gemm::new(&x, &one).scatter_rows(&slots).run(&mut d)?;
    /// assert_eq!(d.to_vec()?, [6.0, 0.0, 5.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn scatter_rows<I: Index>(mut self, indices: impl Into<View<'a, I>>) -> Self {
        self.request.scatter.choose_lines(0, leaf(indices));
        self
    }

    /// Scatters the matrices of a batch, as [`scatter_rows`](Self::scatter_rows) does rows.
    pub fn scatter_batch<I: Index>(mut self, indices: impl Into<View<'a, I>>) -> Self {
        self.request.scatter.choose_matrices(leaf(indices));
        self
    }

    /// Promises that no index of the scatter repeats, which saves the kernels and the workspace that look for repeats.
    /// If one does, each element there gets the value of any one of its rows.
    pub fn unique_indices(mut self) -> Self {
        self.request.options.unique_indices = true;
        self
    }

    /// Allows indices that are out of range, which is otherwise a [fault](crate::Error::Fault). One that is negative or
    /// too large, or a null pointer, then reads zeros or writes nothing. A group of negative size is empty, and groups
    /// are cut off at A's last row.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (table, one) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[1.0f32], [1, 1])?);
    /// let rows = device.upload(&[1, -1], [2])?;
    /// assert_eq!(Gemm::new(table.gather_rows(&rows), &one).padding().compute::<f32>()?.to_vec()?, [2.0, 0.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn padding(mut self) -> Self {
        self.request.options.padding = true;
        self
    }

    /// Grouped GEMM: multiplies each group of consecutive rows of A by its own matrix of B. Their `sizes` are read on
    /// the device, when the call runs. A negative size, and groups that pass A's last row, are a
    /// [fault](crate::Error::Fault). The rows after the last group count as zeros. An epilogue's matrix whose batch
    /// axis is as long as B's has an entry for each group.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (x, experts) = (device.upload(&[1.0f32; 4], [4, 1])?, device.upload(&[2.0f32, 3.0, 4.0], [3, 1, 1])?);
    /// let sizes = device.upload(&[2, 0, 1], [3])?;
    /// assert_eq!(Gemm::new(&x, &experts).groups(&sizes).compute::<f32>()?.to_vec()?, [2.0, 2.0, 4.0, 0.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn groups<I: Index>(mut self, sizes: impl Into<View<'a, I>>) -> Self {
        self.request.set_groups(leaf(sizes), false, false);
        self
    }

    /// As [`groups`](Self::groups), but given the row after each group's last instead of its size.
    pub fn group_ends<I: Index>(mut self, ends: impl Into<View<'a, I>>) -> Self {
        self.request.set_groups(leaf(ends), true, false);
        self
    }

    /// Divides K among groups, and gives a matrix for each: the product of its columns of A and its rows of B. This is
    /// the gradient of the weights in [`groups`](Self::groups), and takes the same `sizes`. An empty group gives zeros,
    /// and the K after the last group is not used.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (x, gradient) = (device.upload(&[1.0f32, 2.0, 3.0], [3, 1])?, device.upload(&[10.0f32; 3], [3, 1])?);
    /// let sizes = device.upload(&[2, 0, 1], [3])?;
    /// let for_experts = Gemm::new(x.t(), &gradient).groups_along_k(&sizes).compute::<f32>()?;
    /// assert_eq!((for_experts.shape(), for_experts.to_vec()?), (&[3, 1, 1][..], vec![30.0, 0.0, 30.0]));
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn groups_along_k<I: Index>(mut self, sizes: impl Into<View<'a, I>>) -> Self {
        self.request.set_groups(leaf(sizes), false, true);
        self
    }

    /// As [`groups_along_k`](Self::groups_along_k), but given the K after each group's last instead of its size.
    pub fn group_ends_along_k<I: Index>(mut self, ends: impl Into<View<'a, I>>) -> Self {
        self.request.set_groups(leaf(ends), true, true);
        self
    }
}

impl Problem {
    /// As [`Factor::gather_rows`] on A, with indices of this type and layout.
    #[must_use]
    pub fn gather_rows(mut self, dtype: DType, indices: impl Into<Layout>) -> Self {
        self.request.sides[0].indices.choose_lines(0, Leaf::absent(Operand::new(dtype, indices)));
        self
    }

    /// As [`Gemm::groups`], with `count` sizes of this type.
    #[must_use]
    pub fn groups(mut self, dtype: DType, count: usize) -> Self {
        self.request.set_groups(Leaf::absent(Operand::new(dtype, [count])), false, false);
        self
    }

    /// As [`Gemm::padding`].
    #[must_use]
    pub fn padding(mut self) -> Self {
        self.request.options.padding = true;
        self
    }
}
