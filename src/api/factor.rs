//! An operand of a product: a view, perhaps conjugated or gathered, or a sparse or quantised matrix.

use std::fmt;
use std::marker::PhantomData;

use kernels::problem::Packing;

use super::element::{Element, Erased};
use super::indices::Indices;
use super::matrix::Matrix;
use super::request::Side;
use super::view::{Input, View, ViewMut};

/// An operand of a product: A or B. A `&Matrix`, a [`View`], a [`&Sparse`](crate::Sparse) and a
/// [`&Quantised`](crate::Quantised) convert to one.
///
/// ```
/// use anygemm::{Complex, Device};
///
/// let signal = Device::best()?.upload(&[Complex::new(3i8, 4), Complex::new(0, -128)], [1, 2])?;
/// let power = anygemm::matmul(&signal, signal.t().conj())?;
/// assert_eq!(power.to_vec()?, [Complex::new(25 + 16384, 0)]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Factor<'a, T: Element> {
    /// The operand's memory. For a sparse matrix: its kept elements, with the dense matrix's layout.
    pub(crate) input: Input<'a>,
    /// The axis of `input` along which it is sparse, or how it is quantised.
    pub(crate) sparse: Option<usize>,
    pub(crate) packing: Option<Packing>,
    /// A sparse matrix's 2:4 metadata, or the order of a quantised one's columns.
    pub(crate) table: Option<Input<'a>>,
    pub(crate) indices: Indices<'a>,
    conjugated: bool,
    element: PhantomData<T>,
}

impl<'a, T: Element> Factor<'a, T> {
    pub(crate) fn new(input: Input<'a>) -> Self {
        let (sparse, packing, table, indices) = Default::default();
        Self { input, sparse, packing, table, indices, conjugated: false, element: PhantomData }
    }

    /// The transpose of each matrix.
    #[must_use]
    pub fn t(mut self) -> Self {
        self.input.operand.layout = self.input.operand.layout.t();
        self.indices.lines.reverse();
        let packing = self.packing.map(|packing| Packing { axis: 1 - packing.axis, ..packing });
        Self { sparse: self.sparse.map(|axis| 1 - axis), packing, ..self }
    }

    /// The complex conjugate of each element. A real one is its own.
    #[must_use]
    pub fn conj(self) -> Self {
        Self { conjugated: !self.conjugated, ..self }
    }

    /// The same operand under one Rust type for all, so that code which learns its types at run time need not be generic
    /// over each pair. [`Gemm`](crate::Gemm) checks the types when it runs. [`Erased`] has an example.
    pub fn erased(self) -> Factor<'a, Erased> {
        let Self { input, sparse, packing, table, indices, conjugated, element: _ } = self;
        Factor { input, sparse, packing, table, indices, conjugated, element: PhantomData }
    }

    pub(crate) fn side(&self) -> Side<'a> {
        Side {
            operand: self.input.operand,
            conjugated: self.conjugated,
            sparse: self.sparse,
            packing: self.packing,
            shares_order: self.table.is_some_and(|table| table.operand.layout.shape().len() == 2),
            indices: self.indices,
        }
    }
}

impl<'a, T: Element> View<'a, T> {
    /// The complex conjugate, as an operand of a product. Nothing is copied.
    pub fn conj(self) -> Factor<'a, T> {
        Factor::from(self).conj()
    }
}

impl<T: Element> Matrix<T> {
    /// See [`View::conj`].
    pub fn conj(&self) -> Factor<'_, T> {
        self.view().conj()
    }
}

impl<'a, T: Element> From<View<'a, T>> for Factor<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self::new(view.borrowed)
    }
}

impl<'a, T: Element> From<&'a Matrix<T>> for Factor<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view().into()
    }
}

impl<'a, T: Element> From<&'a ViewMut<'_, T>> for Factor<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.view().into()
    }
}

impl<T: Element> fmt::Debug for Factor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = self.packing.map_or(self.input.operand.dtype.to_string(), |packing| packing.encoding.to_string());
        write!(f, "Factor({} {what} on {})", self.input.operand.layout, self.input.device.id())
    }
}
