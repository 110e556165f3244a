//! Batches whose matrices are given by an array of their addresses.

use kernels::problem::{DType, Result, require};

use crate::api::element::Element;
use crate::api::factor::Factor;
use crate::api::layout::Layout;
use crate::api::output::Output;
use crate::api::request::Operand;
use crate::api::view::{View, ViewMut};

/// Describes the batch whose matrices are at the addresses in `array`.
fn batch(array: Operand, dtype: DType, layout: Layout, alignment: usize) -> Result<Operand> {
    let ([.., count], [.., rows, columns]) = (array.layout.shape, layout.shape);
    require!(
        array.layout.shape().len() == 1 && (array.layout.strides[3] == 1 || count <= 1),
        "the pointers are {} with strides {:?}, but must be a dense vector",
        array.layout,
        array.layout.strides()
    );
    require!(
        layout.shape().len() <= 2 && layout.offset() == 0,
        "each pointer is to the first element of one matrix, but the layout is {layout} at offset {}",
        layout.offset()
    );
    require!(
        alignment.is_power_of_two() && alignment >= dtype.size(),
        "the alignment is {alignment}, but must be a power of two that is at least the {} bytes of {dtype}",
        dtype.size()
    );
    let mut batch = Layout::dense(&[count, rows, columns]);
    batch.strides = [0, 0, layout.strides[2], layout.strides[3]];
    Ok(Operand { dtype, layout: batch, address: alignment as u64, pointers: Some(array.offset()) })
}

impl<T: Element> View<'_, T> {
    /// The device's address of the first element, for [`Factor::from_pointers`]. An OpenCL buffer has none, unless it
    /// is unified shared memory.
    pub fn address(&self) -> Result<u64> {
        Ok(self.borrowed.memory.pointer()? + self.borrowed.operand.offset() as u64)
    }
}

impl<'a, T: Element> Factor<'a, T> {
    /// A batch of the matrices at `pointers`, each with `layout` and aligned to `alignment` bytes. A null pointer
    /// stands for zeros. 16 bytes allow the fastest kernels.
    ///
    /// ```
    /// use anygemm::{Device, Factor};
    ///
    /// let device = Device::cpu();
    /// let (two, three) = (device.upload(&[2.0f32], [1, 1])?, device.upload(&[3.0f32], [1, 1])?);
    /// let pointers = device.upload(&[three.view().address()?, two.view().address()?], [2])?;
    /// // SAFETY: both matrices outlive the call, and nothing writes them.
    /// let batch = unsafe { Factor::<f32>::from_pointers(&pointers, [1, 1], 4) }?;
    /// assert_eq!(anygemm::matmul(batch, &two)?.to_vec()?, [6.0, 4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Whenever work that uses the operand runs, each pointer must be null, or be so aligned and point to such a matrix
    /// that the device can read and that nothing writes.
    pub unsafe fn from_pointers(
        pointers: impl Into<View<'a, u64>>,
        layout: impl Into<Layout>,
        alignment: usize,
    ) -> Result<Self> {
        let mut input = pointers.into().borrowed;
        input.operand = batch(input.operand, T::DTYPE, layout.into(), alignment)?;
        Ok(Self::new(input))
    }
}

impl<'d> Output<'d> {
    /// As [`Factor::from_pointers`], for an output. A null pointer's matrix is not stored. The array is left as it is.
    ///
    /// # Safety
    ///
    /// Whenever work that uses the output runs, each pointer must be null, or be so aligned and point to such a matrix
    /// that the device can write and that nothing else uses: no other pointer, and no operand.
    pub unsafe fn from_pointers<T: Element>(
        pointers: impl Into<ViewMut<'d, u64>>,
        layout: impl Into<Layout>,
        alignment: usize,
    ) -> Result<Self> {
        let mut output = pointers.into().borrowed;
        output.operand = batch(output.operand, T::DTYPE, layout.into().distinct()?, alignment)?;
        Ok(Self(output))
    }
}
