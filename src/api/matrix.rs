//! A matrix that owns its memory on one device.

use std::fmt;
use std::marker::PhantomData;

use kernels::problem::{Result, require};

use super::device::Device;
use super::element::Element;
use super::layout::Layout;
use super::view::{View, ViewMut};
use crate::runtime::Buffer;

/// A matrix, or a batch of them, that owns its memory on a [`Device`].
///
/// Dropping it is always safe: its memory outlives the work that is queued on it, or captured in a CUDA graph.
///
/// ```
/// let device = anygemm::Device::best()?;
/// let matrix = device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
/// assert_eq!(matrix.shape(), [2, 3]);
/// assert_eq!(matrix.t().to_vec()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct Matrix<T: Element> {
    pub(crate) buffer: Buffer,
    device: Device,
    layout: Layout,
    element: PhantomData<T>,
}

impl<T: Element> Matrix<T> {
    pub(crate) fn new(device: &Device, buffer: Buffer, layout: Layout) -> Self {
        Self { buffer, device: device.clone(), layout, element: PhantomData }
    }

    /// Allocates `layout.span()` uninitialised elements. The caller must write all of them.
    pub(crate) fn allocate(device: &Device, layout: Layout) -> Result<Self> {
        let buffer = device.runtime().allocate(layout.span().saturating_mul(size_of::<T>()))?;
        Ok(Self::new(device, buffer, layout))
    }

    /// The same memory with a `layout` of the same span.
    pub(crate) fn reshaped(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Where its elements lie in its memory.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Borrows the whole matrix. Passing `&matrix` as an operand does the same.
    pub fn view(&self) -> View<'_, T> {
        View::unchecked(&self.device, self.buffer.memory(), self.layout)
    }

    /// Borrows the transpose, without copying.
    pub fn t(&self) -> View<'_, T> {
        self.view().t()
    }

    /// Borrows the matrix's memory through another layout: a reshape, a padded matrix, or heads split off a row.
    ///
    /// ```
    /// # use anygemm::{Device, Layout};
    /// let tokens = Device::cpu().upload(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], [2, 4])?;
    /// let heads = tokens.view_as(Layout::new(&[2, 2, 2], &[2, 4, 1])?)?;
    /// assert_eq!(heads.batch(1)?.to_vec()?, [2.0, 3.0, 6.0, 7.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn view_as(&self, layout: impl Into<Layout>) -> Result<View<'_, T>> {
        Ok(View::unchecked(&self.device, self.buffer.memory(), layout.into().within(self.layout.span())?))
    }

    /// Borrows the whole matrix as an output. Passing `&mut matrix` does the same.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::unchecked(&self.device, self.buffer.memory_mut(), self.layout)
    }

    /// Borrows the matrix's memory as an output through another layout, which must not overlap itself.
    ///
    /// ```
    /// # use anygemm::{Device, Gemm, Layout};
    /// let one = Device::cpu().upload(&[1.0f32], [1, 1])?;
    /// let mut memory = Device::cpu().zeros::<f32>([3])?;
    /// Gemm::new(&one, &one).run(memory.view_as_mut(Layout::from([1, 1]).at(2))?)?;
    /// assert_eq!(memory.to_vec()?, [0.0, 0.0, 1.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn view_as_mut(&mut self, layout: impl Into<Layout>) -> Result<ViewMut<'_, T>> {
        let layout = layout.into().within(self.layout.span())?.distinct()?;
        Ok(ViewMut::unchecked(&self.device, self.buffer.memory_mut(), layout))
    }

    /// Waits for the work queued on the matrix and downloads its elements, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// Replaces the matrix's memory with `data`, after the work already queued on it.
    ///
    /// ```
    /// let mut matrix = anygemm::Device::best()?.zeros::<f32>([1, 2])?;
    /// matrix.write(&[3.0, 4.0])?;
    /// assert_eq!(matrix.to_vec()?, [3.0, 4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn write(&mut self, data: &[T]) -> Result<()> {
        fills(data, self.layout)?;
        self.device.runtime().write(&mut self.buffer, Some(bytemuck::cast_slice(data)))
    }
}

/// Checks that `data` has exactly as many elements as `layout` spans.
pub(crate) fn fills<T>(data: &[T], layout: Layout) -> Result<()> {
    require!(
        data.len() == layout.span(),
        "a {layout} matrix takes {} elements but the data has {}: correct the shape or the data",
        layout.span(),
        data.len()
    );
    Ok(())
}

impl<T: Element> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({} {} on {})", self.layout, T::DTYPE, self.device.id())
    }
}
