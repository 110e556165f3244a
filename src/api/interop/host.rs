//! Host memory that is lent by a pointer, since the gaps between its elements may be someone else's.

use kernels::problem::{Result, require};

use crate::api::device::Device;
use crate::api::element::Element;
use crate::api::layout::Layout;
use crate::api::view::{View, ViewMut};
use crate::runtime::{Memory, cpu};

/// Checks that `layout` can lie in some memory that starts at `address`, in which elements have that `alignment`.
pub(super) fn require_placeable<T: Element>(address: usize, layout: Layout, alignment: usize) -> Result<()> {
    if layout.span() == 0 {
        return Ok(());
    }
    require!(address > 0, "the pointer to a {layout} matrix is null");
    require!(
        address.is_multiple_of(alignment),
        "the pointer {address:#x} to {} must be aligned to {alignment} bytes",
        T::DTYPE
    );
    let bytes = layout.span().checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    require!(
        bytes.and_then(|bytes| bytes.checked_add(address)).is_some(),
        "a {layout} matrix with strides {:?} reaches past the end of all memory: correct the offset and the strides",
        layout.strides()
    );
    Ok(())
}

/// # Safety
/// As for [`cpu::Pointer::new`].
unsafe fn memory<'a, T: Element>(start: *mut T, layout: Layout) -> Result<Memory<'a>> {
    require_placeable::<T>(start.addr(), layout, align_of::<T>())?;
    let start = if layout.span() == 0 { std::ptr::dangling_mut() } else { start };
    // SAFETY: the caller vouches for the elements.
    Ok(Memory::Host(unsafe { cpu::Pointer::new(start.cast()) }))
}

impl<T: Element> View<'_, T> {
    /// Lends host memory to the CPU device, without copying. Nothing between its elements is read.
    ///
    /// ```
    /// use anygemm::{Layout, View};
    ///
    /// let data = [1.0f32, 2.0, 3.0, 4.0];
    /// // SAFETY: the first and the third element are there, and outlive the view.
    /// let even = unsafe { View::from_raw_parts(data.as_ptr(), Layout::new(&[2], &[2])?) }?;
    /// assert_eq!(even.to_vec()?, [1.0, 3.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    ///
    /// # Safety
    /// The elements of `layout` lie in one allocation, and nothing writes or frees them while the view lives.
    pub unsafe fn from_raw_parts(start: *const T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into();
        // SAFETY: the caller vouches for the elements.
        Ok(Self::unchecked(Device::host(), unsafe { memory(start.cast_mut(), layout) }?, layout))
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// Lends host memory as an output: see [`View::from_raw_parts`].
    ///
    /// # Safety
    /// The elements of `layout` lie in one allocation, and nothing else uses or frees them while the view lives.
    pub unsafe fn from_raw_parts(start: *mut T, layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().distinct()?;
        // SAFETY: the caller vouches for the elements.
        Ok(Self::unchecked(Device::host(), unsafe { memory(start, layout) }?, layout))
    }
}

/// The layout of another crate's array. Those allow any stride, even a negative one, where it is never used.
#[cfg(any(feature = "ndarray", feature = "faer"))]
pub(super) fn layout_of(shape: &[usize], strides: &[isize]) -> Result<Layout> {
    let used = |(&size, &stride): (&usize, &isize)| if size > 1 && !shape.contains(&0) { stride } else { 0 };
    Layout::new(shape, &Vec::from_iter(shape.iter().zip(strides).map(used)))
}
