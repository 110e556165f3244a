//! Conversions from and to the arrays of `ndarray`: views that copy nothing for the CPU, and copies for any device.

use kernels::problem::{Error, Result};
use ndarray::{ArrayD, ArrayRef, ArrayView, ArrayViewMut, Dimension};

use super::host::layout_of;
use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::matrix::Matrix;
use crate::api::view::{View, ViewMut};

/// Lends an array to the CPU device, without copying. It may be sliced, permuted or broadcast, but not reversed.
///
/// ```
/// use anygemm::View;
///
/// let x = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
/// let y = anygemm::matmul(View::try_from(x.view())?, View::try_from(x.t())?)?;
/// assert_eq!(y.to_array()?, x.dot(&x.t()).into_dyn());
/// # Ok::<(), anygemm::Error>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        // SAFETY: the view borrows its elements for `'a`.
        unsafe { Self::from_raw_parts(array.as_ptr(), layout_of(array.shape(), array.strides())?) }
    }
}

/// Lends an array to the CPU device as an output, without copying.
///
/// ```
/// use anygemm::{Gemm, View, ViewMut};
///
/// let (x, mut y) = (ndarray::array![[1.0f32], [2.0]], ndarray::Array2::<f32>::zeros((2, 2)));
/// let x = View::try_from(x.view())?;
/// Gemm::new(x, x.t()).run(ViewMut::try_from(y.view_mut())?)?;
/// assert_eq!(y, ndarray::array![[1.0, 2.0], [2.0, 4.0]]);
/// # Ok::<(), anygemm::Error>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        // SAFETY: the view borrows its elements mutably for `'a`, and is given up.
        unsafe { Self::from_raw_parts(array.as_mut_ptr(), layout_of(array.shape(), array.strides())?) }
    }
}

impl Device {
    /// Copies an array of any strides into a new row-major matrix.
    ///
    /// ```
    /// let x = ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    /// let matrix = anygemm::Device::best()?.upload_array(&x.slice(ndarray::s![.., ..;-2]))?;
    /// assert_eq!(matrix.to_vec()?, [3.0, 1.0, 6.0, 4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn upload_array<T: Element, D: Dimension>(&self, array: &ArrayRef<T, D>) -> Result<Matrix<T>> {
        let layout = Layout::row_major(array.shape())?;
        self.upload(array.as_standard_layout().as_slice().expect("the standard layout is one slice"), layout)
    }
}

impl<T: Element> View<'_, T> {
    /// Waits for the work queued on the memory and downloads the elements into an array of the same shape.
    ///
    /// ```
    /// let matrix = anygemm::Device::best()?.upload(&[1.0f32, 2.0], [1, 2])?;
    /// assert_eq!(matrix.t().to_array()?, ndarray::array![[1.0], [2.0]].into_dyn());
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn to_array(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|error| Error::invalid(format!("ndarray cannot hold a {} matrix: {error}", self.layout())))
    }
}

impl<T: Element> Matrix<T> {
    /// See [`View::to_array`].
    pub fn to_array(&self) -> Result<ArrayD<T>> {
        self.view().to_array()
    }
}
