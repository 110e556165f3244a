//! Copies into a view: from another view, or from the host. Each is a product with K = 0, whose epilogue is the source.

use kernels::problem::{DType, Result, require};

use super::element::Element;
use super::expr::Expr;
use super::factor::Factor;
use super::gemm::Gemm;
use super::layout::{AXES, Layout};
use super::merge::merge_batches;
use super::output::Output;
use super::request::Operand;
use super::view::{Input, View, ViewMut};

/// The plan of a call that multiplies nothing. A family of kernels would be chosen for multiplying.
const COPYING: &str = "mma=fma,copy=load,tile=16x128x8,warps=2x2,teams=1,split=1,swap=0,repack=none";

impl<'a> Gemm<'a> {
    /// States D = A, where A is bf16, f16, f32 or quantised, and may be gathered. An epilogue is given A in place of a
    /// product, so this converts, looks up and normalises.
    ///
    /// ```
    /// use anygemm::{Device, Each, Gemm};
    ///
    /// let device = Device::best()?;
    /// let (table, tokens) = (device.upload(&[1.0f32, 3.0, 2.0, 6.0], [2, 2])?, device.upload(&[1], [1])?);
    /// let shares = Gemm::copy(table.gather_rows(&tokens)).epilogue(|x| &x / x.sum(Each::Row));
    /// assert_eq!(shares.compute::<f32>()?.to_vec()?, [0.25, 0.75]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn copy<A: Element>(a: impl Into<Factor<'a, A>>) -> Self {
        let a = a.into();
        let columns = a.indices.lines[1].map_or(a.input.operand.layout, |indices| indices.operand.layout).shape[3];
        let dtype = if a.packing.is_some() { DType::F32 } else { a.input.operand.dtype };
        let mut gemm = Self::new::<A, A>(a, nothing(a.input, dtype, [0, columns].into())).only_copying();
        gemm.request.options.copies = true;
        gemm
    }

    fn only_copying(self) -> Self {
        if self.device().target().is_some() { self.plan(COPYING.parse().expect("it is a plan")) } else { self }
    }
}

/// An operand without elements, on the device of `beside`.
fn nothing<T: Element>(beside: Input<'_>, dtype: DType, layout: Layout) -> Factor<'_, T> {
    Factor::new(Input { operand: Operand::new(dtype, layout), ..beside })
}

/// A type of whole numbers that has the size and the alignment of `dtype`, and so carries its bits unchanged.
fn carrier(dtype: DType) -> DType {
    match (dtype.size(), dtype.is_complex()) {
        (1, _) => DType::U8,
        (2, _) => DType::Cu8,
        (4, _) => DType::I32,
        (8, false) => DType::I64,
        (8, true) => DType::Ci32,
        _ => DType::Ci64,
    }
}

/// Copies between two views of one shape, of which `to` is borrowed mutably.
fn copy(mut from: Input<'_>, mut to: Input<'_>) -> Result<()> {
    let rank = to.operand.layout.shape().len();
    if rank > AXES && merge_batches([&mut from.operand.layout, &mut to.operand.layout]).is_err() {
        return (0..to.operand.layout.shape()[0]).try_for_each(|index| {
            copy(from.through(from.operand.layout.batch(index)?), to.through(to.operand.layout.batch(index)?))
        });
    }
    // The kernel's threads are neighbours along a row.
    if rank > 1 && to.operand.layout.strides[2] < to.operand.layout.strides[3] {
        (from, to) = (from.through(from.operand.layout.t()), to.through(to.operand.layout.t()));
    }
    if from.operand.dtype == to.operand.dtype {
        [from.operand.dtype, to.operand.dtype] = [carrier(to.operand.dtype); 2];
    }
    let [outer, inner, rows, columns] = to.operand.layout.shape;
    let [a, b] = [[outer, inner, rows, 0].into(), [0, columns].into()].map(|layout| nothing(to, DType::F32, layout));
    Gemm::new::<f32, f32>(a, b).only_copying().epilogue(|_| Expr::input(from)).run(Output(to))
}

impl<T: Element> ViewMut<'_, T> {
    /// Queues a copy of `source`, which is on the same device and broadcasts to this shape. Elements of the same type
    /// keep their bits. Others are converted as an epilogue's result is stored: rounded to the nearest, clamped to i8,
    /// u8 and 8-bit floats, and a [fault](crate::Error::Fault) if a wider integer cannot hold them.
    ///
    /// ```
    /// use anygemm::{Device, bf16};
    ///
    /// let device = Device::best()?;
    /// let (source, mut target) = (device.upload(&[1.5f32, 2.0], [1, 2])?, device.zeros::<bf16>([2, 2])?);
    /// target.view_mut().columns(1..)?.copy_from(source.t())?;
    /// assert_eq!(target.to_vec()?, [0.0, 1.5, 0.0, 2.0].map(bf16::from_f32));
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn copy_from<'s, S: Element>(&mut self, source: impl Into<View<'s, S>>) -> Result<()> {
        let source = source.into().broadcast(self.shape())?;
        require!(
            source.device() == self.device(),
            "{source:?} is on another Device than {self:?}: download it with to_vec(), and write() that"
        );
        if self.layout().count() == 0 { Ok(()) } else { copy(source.borrowed, self.borrowed) }
    }

    /// Replaces the view's elements with `data`, in row-major order, after the work already queued on them.
    ///
    /// ```
    /// let mut matrix = anygemm::Device::best()?.zeros::<f32>([2, 3])?;
    /// matrix.view_mut().columns(1..)?.write(&[1.0, 2.0, 3.0, 4.0])?;
    /// assert_eq!(matrix.to_vec()?, [0.0, 1.0, 2.0, 0.0, 3.0, 4.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn write(&mut self, data: &[T]) -> Result<()> {
        let (layout, device) = (Layout::dense(self.shape()), self.device());
        super::matrix::fills(data, layout)?;
        match device.target() {
            None => self.copy_from(View::from_slice(data, layout)?),
            Some(_) => self.copy_from(&device.upload(data, layout)?),
        }
    }
}
