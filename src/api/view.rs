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
use crate::runtime::{Region, Sink, Source, cpu};

/// Memory of any element type, seen through a layout that fits in it.
#[derive(Clone, Copy)]
pub(crate) struct Borrowed<'a, Memory> {
    pub device: &'a Device,
    pub memory: Memory,
    pub operand: Operand,
}

pub(crate) type Input<'a> = Borrowed<'a, Source<'a>>;

impl<'a> Input<'a> {
    pub fn region(&self) -> Region<Source<'a>> {
        Region { memory: self.memory, offset: self.operand.offset() }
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
    pub(crate) borrowed: Borrowed<'a, Source<'a>>,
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
    pub(crate) borrowed: Borrowed<'a, Sink<'a>>,
    element: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> View<'a, T> {
    /// Lends a host slice to the CPU device, without copying.
    pub fn from_slice(data: &'a [T], layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().within(data.len())?;
        Ok(Self::unchecked(Device::host(), Source::Host(bytemuck::cast_slice(data)), layout))
    }

    /// Repeats axes of size 1 to reach `shape`, as NumPy does.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let layout = self.layout().broadcast(shape)?;
        Ok(self.through(layout))
    }

    /// Waits for the work queued on the memory and downloads the elements, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let layout = self.layout().at(0);
        let mut memory = cpu::zeroed::<T>(layout.span())?;
        if memory.is_empty() {
            self.device().synchronize()?;
        } else {
            let to = bytemuck::cast_slice_mut(&mut memory);
            self.device().runtime().read(self.borrowed.memory, self.borrowed.operand.offset(), to)?;
        }
        if layout == Layout::dense(layout.shape()) {
            return Ok(memory);
        }
        let mut elements = cpu::zeroed(layout.count())?;
        elements.iter_mut().zip(layout.positions()).for_each(|(element, position)| *element = memory[position]);
        Ok(elements)
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Lends a host slice to the CPU device, without copying.
    pub fn from_slice(data: &'a mut [T], layout: impl Into<Layout>) -> Result<Self> {
        let layout = layout.into().within(data.len())?.distinct()?;
        Ok(Self::unchecked(Device::host(), Sink::Host(bytemuck::cast_slice_mut(data)), layout))
    }
}

macro_rules! shared_methods {
    ($view:ident, $memory:ident) => {
        impl<'a, T: Element> $view<'a, T> {
            /// Makes a view unchecked. The caller has checked `layout` against `memory`, which is on `device` and holds
            /// `T`.
            pub(crate) fn unchecked(device: &'a Device, memory: $memory<'a>, layout: Layout) -> Self {
                let operand = Operand { dtype: T::DTYPE, layout, address: memory.address(), pointers: None };
                Self { borrowed: Borrowed { device, memory, operand }, element: PhantomData }
            }

            fn through(mut self, layout: Layout) -> Self {
                self.borrowed.operand.layout = layout;
                self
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
shared_methods!(View, Source);
shared_methods!(ViewMut, Sink);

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
        let Borrowed { device, ref mut memory, operand } = view.borrowed;
        Self { borrowed: Borrowed { device, memory: memory.reborrow(), operand }, element: PhantomData }
    }
}
