//! An array of any rank on the host. Transposes and new axes change only its strides.

use anygemm::{DType, Device, Layout};
use rayon::prelude::*;

use super::scalar::{Scalar, integer_at, store_integer};
use crate::error::Result;
use crate::memory::{self, Host};
use crate::number::parts;

pub struct Array {
    /// The type that it has in its file, or was last converted to.
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    /// Each element once, in any order of the axes.
    pub elements: Host,
}

impl Array {
    /// An array in C order.
    pub fn new(shape: Vec<usize>, elements: Host) -> Self {
        let stride = |axis: usize| if elements.len() == 0 { 0 } else { shape[axis + 1..].iter().product() };
        let strides = (0..shape.len()).map(stride).collect();
        Self { scalar: Scalar::Known(elements.dtype()), shape, strides, elements }
    }

    /// An array of integers in C order. `dtype` must hold every `value(position)`.
    pub fn of_integers(dtype: DType, shape: Vec<usize>, value: impl Fn(usize) -> i128 + Sync) -> Result<Self> {
        let mut elements = allocate(dtype, count(&shape))?;
        let each = elements.bytes_mut().par_chunks_exact_mut(dtype.size()).enumerate();
        each.for_each(|(position, bytes)| store_integer(value(position), bytes));
        Ok(Self::new(shape, elements))
    }

    pub fn dtype(&self) -> DType {
        self.elements.dtype()
    }

    pub fn is_vector(&self) -> bool {
        self.shape.len() == 1
    }

    /// The axes before the last two.
    pub fn batch(&self) -> &[usize] {
        &self.shape[..self.shape.len().saturating_sub(2)]
    }

    /// The rows and columns of an array of at least two axes.
    pub fn matrix(&self) -> [usize; 2] {
        [2, 1].map(|from_end| self.shape[self.shape.len() - from_end])
    }

    /// The library's layout, which has one to four axes.
    pub fn layout(&self) -> Result<Layout> {
        Ok(Layout::new(&self.shape, &self.strides)?)
    }

    /// Exchanges the last two axes.
    pub fn t(mut self) -> Self {
        let rows = self.shape.len() - 2;
        self.shape.swap(rows, rows + 1);
        self.strides.swap(rows, rows + 1);
        self
    }

    /// Inserts an axis of size 1 before `axis`.
    pub fn with_axis(mut self, axis: usize) -> Self {
        self.shape.insert(axis, 1);
        self.strides.insert(axis, 0);
        self
    }

    /// Removes an axis of size 1.
    pub fn without_axis(mut self, axis: usize) -> Self {
        self.shape.remove(axis);
        self.strides.remove(axis);
        self
    }

    /// Adds or removes leading axes of size 1.
    pub fn with_rank(self, rank: usize) -> Self {
        let own = self.shape.len();
        let array = (rank..own).fold(self, |array, _| array.without_axis(0));
        (own..rank).fold(array, |array, _| array.with_axis(0))
    }

    /// A copy in C order of a `shape` of the same rank, from the element at position `start` on. An axis of size 1
    /// repeats, and a longer one may be cut short.
    pub fn copy(&self, shape: Vec<usize>, start: usize) -> Result<Self> {
        let mut elements = allocate(self.dtype(), count(&shape))?;
        let each = elements.bytes_mut().par_chunks_exact_mut(self.dtype().size()).enumerate();
        each.for_each(|(mut rest, bytes)| {
            let mut position = start;
            for axis in (0..shape.len()).rev() {
                position += if self.shape[axis] == 1 { 0 } else { rest % shape[axis] * self.strides[axis] };
                rest /= shape[axis];
            }
            bytes.copy_from_slice(self.elements.elements(position..position + 1));
        });
        Ok(Self { scalar: self.scalar, ..Self::new(shape, elements) })
    }

    /// The least and the greatest of an integer array's numbers and 0.
    pub fn bounds(&self) -> [i128; 2] {
        let places = (0..self.elements.len() * parts(self.dtype())).into_par_iter();
        let each = places.map(|place| [integer_at(&self.elements, place); 2]);
        each.reduce(|| [0; 2], |one, other| [one[0].min(other[0]), one[1].max(other[1])])
    }

    /// Words such as ` at [2, 0]` for the element at a position of the memory. A scalar has none.
    pub fn locate(&self, position: usize) -> String {
        let along = |(size, stride): (&usize, &usize)| position.checked_div(*stride).map_or(0, |steps| steps % size);
        let index: Vec<_> = self.shape.iter().zip(&self.strides).map(along).collect();
        if index.is_empty() { String::new() } else { format!(" at {index:?}") }
    }
}

/// The elements of a shape; `usize::MAX` if that overflows.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}

/// Zeros, if the host has the memory for them.
pub fn allocate(dtype: DType, count: usize) -> Result<Host> {
    memory::require(&Device::cpu(), 0, count.saturating_mul(dtype.size()))?;
    Host::zeros(dtype, count)
}
