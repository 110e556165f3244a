//! Host memory, owned and borrowed.

use std::marker::PhantomData;

use kernels::problem::{Error, Result};

use crate::runtime::id::DeviceId;

/// Host memory that is aligned for every element type.
pub(crate) struct Buffer {
    words: Vec<u128>,
    bytes: usize,
}

impl Buffer {
    pub(super) fn zeros(bytes: usize) -> Result<Self> {
        Ok(Self { words: zeroed(bytes.div_ceil(size_of::<u128>()))?, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.bytes]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes]
    }
}

/// `count` zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Pod>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count)
        .map_err(|()| Error::cannot_allocate(DeviceId::Cpu, count.saturating_mul(size_of::<T>()), ""))
}

/// The start of borrowed memory. A slice would also claim the gaps between a view's elements, which may be another's.
#[derive(Clone, Copy)]
pub(crate) struct Pointer<'a>(*mut u8, PhantomData<&'a [u8]>);

// SAFETY: it stands for a borrow of a view's elements, which are plain numbers.
unsafe impl Send for Pointer<'_> {}
// SAFETY: as above.
unsafe impl Sync for Pointer<'_> {}

impl Pointer<'_> {
    /// # Safety
    /// The elements of the views that are made with it are borrowed for its lifetime, and mutably for an output.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start, PhantomData)
    }

    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

impl<'a> From<&'a [u8]> for Pointer<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr().cast_mut(), PhantomData)
    }
}

impl<'a> From<&'a mut [u8]> for Pointer<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(bytes.as_mut_ptr(), PhantomData)
    }
}
