//! Borrowed matrices. A view is checked against its memory when it is made, and can only shrink afterwards, so the
//! runtimes trust it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use kernels::problem::Result;

use super::device::Device;
use super::element::Element;
use super::layout::Layout;
use super::matrix::Matrix;
use super::request::Operand;
use crate::runtime::{Memory, Region, cpu};

/// Memory of any element type, seen through a layout that fits in it.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub device: &'a Device,
    pub memory: Memory<'a>,
    pub operand: Operand,
}

impl<'a> Input<'a> {
    pub fn region(&self) -> Region<'a> {
        Region { memory: self.memory, offset: self.operand.offset() }
    }

    pub fn through(mut self, layout: Layout) -> Self {
        self.operand.layout = layout;
        self
    }
}

/// A borrowed input. Transposing, slicing and broadcasting copy nothing.
///
/// ```
/// use anygemm::View;
///
/// let data = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = View::from_slice(&data, [2, 3])?;
/// assert_eq!(matrix.columns(1..)?.t().to_vec()?, [2.0, 5.0, 3.0, 6.0]);
/// assert_eq!(matrix.rows(1..2)?.broadcast(&[2, 3])?.to_vec()?, [4.0, 5.0, 6.0, 4.0, 5.0, 6.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T: Element> {
    pub(crate) borrowed: Input<'a>,
    element: PhantomData<&'a [T]>,
}

/// A borrowed output. No two of its elements share memory, and while it lives nothing else reads them.
///
/// ```
/// use anygemm::{Gemm, View, ViewMut};
///
/// let (column, mut out) = ([1.0f32, 2.0], [0.0f32; 6]);
/// let a = View::from_slice(&column, [2, 1])?;
/// Gemm::new(a, a.t()).run(ViewMut::from_slice(&mut out, [2, 3])?.columns(1..)?)?;
/// assert_eq!(out, [0.0, 1.0, 2.0, 0.0, 2.0, 4.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
///
/// An output that is also an input does not compile:
///
/// ```compile_fail,E0502
/// let mut a = anygemm::Device::cpu().zeros::<f32>([2, 2])?;
/// anygemm::Gemm::new(&a, &a).run(&mut a)?;
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct ViewMut<'a, T: Element> {
    pub(crate) borrowed: Input<'a>,
    element: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> View<'a, T> {
    /// Lends a host slice to the CPU device, without copying.
    pub fn from_slice(data: &'a [T], layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().within(data.len())?;
        Ok(Self::unchecked(Device::host(), Memory::Host(bytemuck::cast_slice::<_, u8>(data).into()), layout))
    }

    /// Repeats axes of size 1 to reach `shape`, as NumPy does.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let layout = self.layout().broadcast(shape)?;
        Ok(self.through(layout))
    }

    /// Waits for the work queued on the memory and downloads the elements, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (layout, Region { memory, offset }) = (self.layout().at(0), self.borrowed.region());
        let read = |position: usize, to: &mut [T]| {
            self.device().runtime().read(memory, offset + position * size_of::<T>(), bytemuck::cast_slice_mut(to))
        };
        let mut elements = cpu::zeroed::<T>(layout.count())?;
        let positions = layout.positions();
        if elements.is_empty() {
            self.device().synchronize()?;
        } else if layout.is_dense() {
            read(0, &mut elements)?;
        } else if self.device().target().is_none() {
            // Another thread may be writing the gaps.
            elements.chunks_mut(1).zip(positions).try_for_each(|(element, position)| read(position, element))?;
        } else {
            let mut all = cpu::zeroed(layout.span())?;
            read(0, &mut all)?;
            elements.iter_mut().zip(positions).for_each(|(element, position)| *element = all[position]);
        }
        Ok(elements)
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends a host slice to the CPU device, without copying.
    pub fn from_slice(data: &'a mut [T], layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().within(data.len())?.distinct()?;
        Ok(Self::unchecked(Device::host(), Memory::Host(bytemuck::cast_slice_mut::<_, u8>(data).into()), layout))
    }

    /// Borrows the elements as an input.
    pub fn view(&self) -> View<'_, T> {
        View { borrowed: self.borrowed, element: PhantomData }
    }

    /// Borrows the view for a shorter time, so that it can be sliced or split and then used again.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut { borrowed: self.borrowed, element: PhantomData }
    }

    /// Splits each matrix into the rows before `row` and the rest. The two share no element, so one may be an input of
    /// the call that writes the other, or go to another thread.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let mut matrix = Device::best()?.upload(&[1.0f32, 2.0, 3.0, 10.0], [2, 2])?;
    /// let (_, bottom) = matrix.view_mut().split_at_row(1)?;
    /// let (left, right) = bottom.split_at_column(1)?;
    /// Gemm::new(&left, left.view().t()).alpha(-1).accumulate(1).run(right)?;
    /// assert_eq!(matrix.to_vec()?, [1.0, 2.0, 3.0, 1.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        let other = Self { ..self };
        Ok((self.rows(..row)?, other.rows(row..)?))
    }

    /// Splits each matrix into the columns before `column` and the rest: see [`split_at_row`](Self::split_at_row).
    pub fn split_at_column(self, column: usize) -> Result<(Self, Self)> {
        let other = Self { ..self };
        Ok((self.columns(..column)?, other.columns(column..)?))
    }
}

macro_rules! shared_methods {
    ($view:ident) => {
        impl<'a, T: Element> $view<'a, T> {
            /// Makes a view unchecked. The caller has checked `layout` against `memory`, which is on `device` and holds
            /// `T`.
            pub(crate) fn unchecked(device: &'a Device, memory: Memory<'a>, layout: Layout) -> Self {
                let operand = Operand { dtype: T::DTYPE, layout, address: memory.address(), pointers: None };
                Self { borrowed: Input { device, memory, operand }, element: PhantomData }
            }

            fn through(self, layout: Layout) -> Self {
                Self { borrowed: self.borrowed.through(layout), ..self }
            }

            /// The device that holds the memory.
            pub fn device(&self) -> &'a Device {
                self.borrowed.device
            }

            /// Where the elements lie in the memory.
            pub fn layout(&self) -> Layout {
                self.borrowed.operand.layout
            }

            /// The size of each axis.
            pub fn shape(&self) -> &[usize] {
                self.borrowed.operand.layout.shape()
            }

            /// The transpose of each matrix.
            #[must_use]
            pub fn t(self) -> Self {
                let layout = self.layout().t();
                self.through(layout)
            }

            /// A range of each matrix's rows.
            pub fn rows(self, range: impl RangeBounds<usize>) -> Result<Self> {
                self.layout().rows(range).map(|layout| self.through(layout))
            }

            /// A range of each matrix's columns.
            pub fn columns(self, range: impl RangeBounds<usize>) -> Result<Self> {
                self.layout().columns(range).map(|layout| self.through(layout))
            }

            /// One index of the first batch axis.
            pub fn batch(self, index: usize) -> Result<Self> {
                self.layout().batch(index).map(|layout| self.through(layout))
            }
        }

        impl<T: Element> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({} {} on {})", stringify!($view), self.layout(), T::DTYPE, self.device().id())
            }
        }
    };
}
shared_methods!(View);
shared_methods!(ViewMut);

impl<'a, T: Element> From<&'a Matrix<T>> for View<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view()
    }
}

impl<'a, T: Element> From<&'a mut Matrix<T>> for ViewMut<'a, T> {
    fn from(matrix: &'a mut Matrix<T>) -> Self {
        matrix.view_mut()
    }
}

/// Lets one output serve several calls.
impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        view.view_mut()
    }
}

impl<'a, T: Element> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.view()
    }
}
