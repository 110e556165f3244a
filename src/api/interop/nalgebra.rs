//! Conversions from and to the matrices of `nalgebra`: views that copy nothing for the CPU, and copies for any device.

use kernels::problem::{Error, Result};
use nalgebra::{DMatrix, Dim, RawStorage, RawStorageMut, Scalar, ViewStorage, ViewStorageMut};

use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};

fn layout_of<T, R: Dim, C: Dim, S: RawStorage<T, R, C>>(matrix: &nalgebra::Matrix<T, R, C, S>) -> Result<Layout> {
    Layout::new(&<[_; 2]>::from(matrix.shape()), &<[_; 2]>::from(matrix.strides()))
}

/// Lends a matrix or a vector to the CPU device, without copying.
///
/// ```
/// use anygemm::{Gemm, View, ViewMut};
///
/// let (x, mut y) = (nalgebra::Matrix2::new(1.0f32, 2.0, 3.0, 4.0), nalgebra::Matrix2::<f32>::zeros());
/// Gemm::new(View::try_from(&x)?, View::try_from(x.column(1))?).run(ViewMut::try_from(y.column_mut(0))?)?;
/// assert_eq!(y, nalgebra::Matrix2::new(10.0, 0.0, 22.0, 0.0));
/// # Ok::<(), anygemm::Error>(())
/// ```
impl<'a, T: Element + Scalar, R: Dim, C: Dim, S: nalgebra::Storage<T, R, C>> TryFrom<&'a nalgebra::Matrix<T, R, C, S>>
    for View<'a, T>
{
    type Error = Error;

    fn try_from(matrix: &'a nalgebra::Matrix<T, R, C, S>) -> Result<Self> {
        // SAFETY: the matrix's elements are borrowed for `'a`.
        unsafe { Self::from_raw_parts(matrix.as_ptr(), layout_of(matrix)?) }
    }
}

impl<'a, T: Element + Scalar, R: Dim, C: Dim, S: nalgebra::StorageMut<T, R, C>>
    TryFrom<&'a mut nalgebra::Matrix<T, R, C, S>> for ViewMut<'a, T>
{
    type Error = Error;

    fn try_from(matrix: &'a mut nalgebra::Matrix<T, R, C, S>) -> Result<Self> {
        let layout = layout_of(matrix)?;
        // SAFETY: the matrix's elements are borrowed mutably for `'a`.
        unsafe { Self::from_raw_parts(matrix.data.ptr_mut(), layout) }
    }
}

impl<'a, T: Element, R: Dim, C: Dim, Down: Dim, Along: Dim>
    TryFrom<nalgebra::Matrix<T, R, C, ViewStorage<'a, T, R, C, Down, Along>>> for View<'a, T>
{
    type Error = Error;

    fn try_from(view: nalgebra::MatrixView<'a, T, R, C, Down, Along>) -> Result<Self> {
        // SAFETY: the view borrows its elements for `'a`.
        unsafe { Self::from_raw_parts(view.as_ptr(), layout_of(&view)?) }
    }
}

impl<'a, T: Element, R: Dim, C: Dim, Down: Dim, Along: Dim>
    TryFrom<nalgebra::Matrix<T, R, C, ViewStorageMut<'a, T, R, C, Down, Along>>> for ViewMut<'a, T>
{
    type Error = Error;

    fn try_from(mut view: nalgebra::MatrixViewMut<'a, T, R, C, Down, Along>) -> Result<Self> {
        // SAFETY: the view borrows its elements mutably for `'a`, and is given up.
        unsafe { Self::from_raw_parts(view.data.ptr_mut(), layout_of(&view)?) }
    }
}

impl<T: Element + Scalar> View<'_, T> {
    /// Waits for the work queued on the memory and downloads one matrix. A vector becomes a column.
    ///
    /// ```
    /// let matrix = anygemm::Device::best()?.upload(&[1.0f32, 2.0], [1, 2])?;
    /// assert_eq!(matrix.view().to_nalgebra()?, nalgebra::DMatrix::from_row_slice(1, 2, &[1.0, 2.0]));
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn to_nalgebra(&self) -> Result<DMatrix<T>> {
        let [rows, columns] = self.layout().single("nalgebra")?;
        Ok(DMatrix::from_vec(rows, columns, self.t().to_vec()?))
    }
}
