//! Conversions from and to the arrays of `ndarray`: views that copy nothing for the CPU, and copies for any device.

use kernels::problem::{Error, Result};
use ndarray::{ArrayD, ArrayRef, ArrayView, ArrayViewMut, Axis, Dimension};

use super::device::Device;
use super::element::Element;
use super::layout::Layout;
use super::matrix::Matrix;
use super::view::{View, ViewMut};

/// Lends an array to the CPU device, without copying. It may be transposed, permuted or broadcast, but must have no
/// gaps, which another thread could be writing: convert the whole array, and then take [rows](View::rows) or
/// [columns](View::columns).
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

    fn try_from(mut array: ArrayView<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        if array.is_empty() {
            return Self::from_slice(&[], layout);
        }
        for axis in (0..array.ndim()).filter(|&axis| layout.strides()[axis] == 0) {
            array.collapse_axis(Axis(axis), 0);
        }
        Self::from_slice(array.to_slice_memory_order().ok_or_else(|| has_gaps(layout))?, layout)
    }
}

/// Lends an array without gaps to the CPU device as an output, without copying.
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

    fn try_from(array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        if array.is_empty() {
            return Self::from_slice(&mut [], layout);
        }
        Self::from_slice(array.into_slice_memory_order().ok_or_else(|| has_gaps(layout))?, layout)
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

fn layout_of<T, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Layout> {
    // ndarray allows any stride, even a negative one, where it is never used.
    let stride = |(&size, &stride): (&usize, &isize)| if size > 1 && !array.is_empty() { stride } else { 0 };
    Layout::new(array.shape(), &Vec::from_iter(array.shape().iter().zip(array.strides()).map(stride)))
}

fn has_gaps(layout: Layout) -> Error {
    Error::invalid(format!(
        "a {layout} array with strides {:?} has gaps, so it cannot be lent: convert the whole array and take its rows() \
         or columns(), or copy it with upload_array",
        layout.strides()
    ))
}
