//! Conversions from and to the matrices of `faer`: views that copy nothing for the CPU, and copies for any device.

use faer::{Mat, MatMut, MatRef};
use kernels::problem::{Error, Result};

use super::host::layout_of;
use crate::api::element::Element;
use crate::api::view::{View, ViewMut};

/// Lends a matrix to the CPU device, without copying. It must not be reversed.
///
/// ```
/// use anygemm::{Gemm, View, ViewMut};
///
/// let (x, mut y) = (faer::mat![[1.0f64], [2.0]], faer::Mat::<f64>::zeros(2, 3));
/// let x = View::try_from(x.as_ref())?;
/// Gemm::new(x, x.t()).run(ViewMut::try_from(y.subcols_mut(1, 2))?)?;
/// assert_eq!(y, faer::mat![[0.0, 1.0, 2.0], [0.0, 2.0, 4.0]]);
/// # Ok::<(), anygemm::Error>(())
/// ```
impl<'a, T: Element> TryFrom<MatRef<'a, T>> for View<'a, T> {
    type Error = Error;

    fn try_from(matrix: MatRef<'a, T>) -> Result<Self> {
        let layout = layout_of(&[matrix.nrows(), matrix.ncols()], &[matrix.row_stride(), matrix.col_stride()])?;
        // SAFETY: the view borrows its elements for `'a`.
        unsafe { Self::from_raw_parts(matrix.as_ptr(), layout) }
    }
}

impl<'a, T: Element> TryFrom<MatMut<'a, T>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self> {
        let layout = layout_of(&[matrix.nrows(), matrix.ncols()], &[matrix.row_stride(), matrix.col_stride()])?;
        // SAFETY: the view borrows its elements mutably for `'a`, and is given up.
        unsafe { Self::from_raw_parts(matrix.as_ptr_mut(), layout) }
    }
}

impl<T: Element> View<'_, T> {
    /// Waits for the work queued on the memory and downloads one matrix. A vector becomes a column.
    ///
    /// ```
    /// let matrix = anygemm::Device::best()?.upload(&[1.0f32, 2.0], [1, 2])?;
    /// assert_eq!(matrix.view().to_faer()?, faer::mat![[1.0f32, 2.0]]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn to_faer(&self) -> Result<Mat<T>> {
        let ([rows, columns], elements) = (self.layout().single("faer")?, self.to_vec()?);
        Ok(Mat::from_fn(rows, columns, |row, column| elements[row * columns + column]))
    }
}
