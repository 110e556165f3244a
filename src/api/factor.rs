//! An operand of a product: a view, perhaps conjugated or gathered, or a sparse matrix.

use std::fmt;
use std::marker::PhantomData;

use super::element::Element;
use super::indices::Indices;
use super::matrix::Matrix;
use super::request::Side;
use super::view::{Input, View};

/// An operand of a product: A or B. A `&Matrix`, a [`View`] and a [`&Sparse`](crate::Sparse) convert to one.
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
    /// A sparse matrix's 2:4 metadata, and the axis of `input` along which it is sparse.
    pub(crate) sparse: Option<(Input<'a>, usize)>,
    pub(crate) indices: Indices<'a>,
    conjugated: bool,
    element: PhantomData<T>,
}

impl<'a, T: Element> Factor<'a, T> {
    pub(crate) fn new(input: Input<'a>) -> Self {
        Self { input, sparse: None, indices: Indices::default(), conjugated: false, element: PhantomData }
    }

    /// The transpose of each matrix.
    #[must_use]
    pub fn t(mut self) -> Self {
        self.input.operand.layout = self.input.operand.layout.t();
        self.indices.lines.reverse();
        Self { sparse: self.sparse.map(|(indices, axis)| (indices, 1 - axis)), ..self }
    }

    /// The complex conjugate of each element. A real one is its own.
    #[must_use]
    pub fn conj(self) -> Self {
        Self { conjugated: !self.conjugated, ..self }
    }

    pub(crate) fn side(&self) -> Side<'a> {
        Side {
            operand: self.input.operand,
            conjugated: self.conjugated,
            sparse: self.sparse.map(|(_, axis)| axis),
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

impl<T: Element> fmt::Debug for Factor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factor({} {} on {})", self.input.operand.layout, T::DTYPE, self.input.device.id())
    }
}
