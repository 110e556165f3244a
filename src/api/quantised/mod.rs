//! Quantised matrices. Each format has a reader that takes its rows apart, and [`pack`] puts them together again in the
//! one [encoding](kernels::problem::encoding) that all kernels read.

mod activations;
mod floats;
pub mod format;
mod gguf;
mod integers;
mod order;
mod pack;
mod quantise;
pub mod stored;

use std::fmt;
use std::ops::RangeBounds;

use kernels::problem::encoding::{Encoding, PLANE_ROWS, Planes};
use kernels::problem::{DType, Error, MAX_EXTENT, Packing, Result, require};

use self::stored::Checkpoint;
use super::device::Device;
use super::element::{Code, Element};
use super::factor::Factor;
use super::gemm::Gemm;
use super::indices::Index;
use super::layout::Layout;
use super::matrix::Matrix;
use super::view::View;

/// A matrix of quantised weights, or a batch of them, that stays packed on its device. It multiplies with bf16, f16 or
/// f32, and the product has that type.
///
/// Its groups run along its rows, as in a layer's [N, K] weights. So the fast products are `matmul(&x, w.t())` and
/// `matmul(&w, &x)`; the other two work too.
///
/// ```
/// use anygemm::{Checkpoint, Device, Format, Quantised, Stored, f16};
///
/// let device = Device::best()?;
/// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[0xf0; 16]].concat();
/// let w = Quantised::new(&device, [1, 32], Checkpoint::Gguf { format: Format::Q4_0, blocks: Stored::new("w", &block) })?;
/// let x = device.upload(&Vec::from_iter((0..32).map(|k| k as f32)), [1, 32])?;
/// assert_eq!(anygemm::matmul(&x, w.t())?.to_vec()?, [836.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct Quantised {
    words: Matrix<u32>,
    /// The table of a matrix whose columns are not stored in order.
    order: Option<Matrix<u32>>,
    packing: Packing,
    /// The dense layout of the weights.
    shape: Layout,
}

/// The matrices, rows and columns.
fn sizes(layout: Layout) -> [usize; 3] {
    let [outer, inner, rows, columns] = layout.shape;
    [outer * inner, rows, columns]
}

/// The dense layout of that shape, with at least two axes.
fn checked_shape(layout: Layout) -> Result<Layout> {
    layout.require_multipliable("a quantised matrix")?;
    let [outer, inner, rows, columns] = layout.shape;
    let lines = [outer, inner, rows].into_iter().fold(1, |all: usize, size| all.saturating_mul(size.max(1)));
    require!(
        lines.max(columns) <= MAX_EXTENT,
        "a quantised matrix is {layout}, but it may have {MAX_EXTENT} columns, and as many rows in all"
    );
    Ok(Layout::dense(layout.t().t().shape()))
}

/// Checks that quantised weights go with `dtype`. `why` says what for.
pub(super) fn require_float(dtype: DType, why: &str) -> Result<()> {
    match dtype {
        DType::Bf16 | DType::F16 | DType::F32 => Ok(()),
        _ => Err(Error::unsupported(format!("a matrix is {dtype}, and not bf16, f16 or f32, but {why}"))),
    }
}

/// The packing of matrices of that `shape`, with so many stored columns. A GPU's `has_planes`.
pub(super) fn packing(encoding: Encoding, shape: Layout, length: usize, has_planes: bool) -> Packing {
    let rows = shape.shape[..3].iter().fold(1, |rows: usize, &size| rows.saturating_mul(size)).min(MAX_EXTENT) as u32;
    // Each plane starts on a cache line.
    let rows = rows.next_multiple_of(PLANE_ROWS);
    Packing { encoding, axis: 1, length, planes: has_planes.then_some(Planes { first: 0, rows }) }
}

/// The layout, in bytes, that leads to each stored row of a matrix of that `shape`.
pub(super) fn stored_layout(mut shape: Layout, packing: Packing) -> Layout {
    let ([_, inner, rows, _], pitch) = (shape.shape, packing.pitch());
    shape.strides = [inner.saturating_mul(rows).saturating_mul(pitch), rows.saturating_mul(pitch), pitch, 1];
    shape
}

impl Quantised {
    /// Repacks the tensors of a checkpoint for `device`, and uploads them. No weight changes. `shape` is [N, K], after
    /// any batch axes. A tensor of the wrong size or type is an error that names it.
    pub fn new(device: &Device, shape: impl Into<Layout>, checkpoint: Checkpoint<'_>) -> Result<Self> {
        let layout = checked_shape(shape.into())?;
        match checkpoint {
            Checkpoint::Gguf { format, blocks } => gguf::read(device, layout, format, blocks),
            Checkpoint::Mxfp4 { weight, scale } => floats::mxfp4(device, layout, [weight, scale]),
            Checkpoint::Nvfp4 { weight, scale, global_scale, divides } => {
                floats::nvfp4(device, layout, [weight, scale, global_scale], divides)
            }
            Checkpoint::Fp8 { weight, scale, block } => floats::fp8(device, layout, [weight, scale], block),
            _ => integers::read(device, layout, checkpoint),
        }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.words.device()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape.shape()
    }

    /// The bytes that it takes on its device.
    pub fn bytes(&self) -> usize {
        [&self.words].into_iter().chain(&self.order).map(|words| words.layout().span() * size_of::<u32>()).sum()
    }

    /// Makes a batch of one matrix by dividing its rows among up to three axes, such as a projection's heads and the
    /// rows of each. No weight moves.
    ///
    /// ```
    /// use anygemm::{Device, Format, Quantised};
    ///
    /// let w = Quantised::quantise(&Device::cpu().zeros::<f32>([12, 32])?, Format::Int8)?;
    /// assert_eq!(w.split_rows(&[3, 4])?.shape(), [3, 4, 32]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn split_rows(mut self, axes: &[usize]) -> Result<Self> {
        let ([batch, rows, columns], count) = (sizes(self.shape), axes.iter().copied().fold(1, usize::saturating_mul));
        require!(
            batch == 1 && count == rows && (1..=3).contains(&axes.len()),
            "the matrix is {}, but {axes:?} must be one to three axes that divide the rows of a single matrix",
            self.shape
        );
        self.shape = Layout::dense(&[axes, &[columns]].concat());
        self.packing.encoding = self.packing.encoding.after(sizes(self.shape)[1]);
        Ok(self)
    }

    /// The transpose, as an operand.
    pub fn t(&self) -> Factor<'_, Code> {
        Factor::from(self).t()
    }

    /// See [`Factor::rows`].
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Factor<'_, Code>> {
        Factor::from(self).rows(range)
    }

    /// See [`Factor::batch`].
    pub fn batch(&self, index: usize) -> Result<Factor<'_, Code>> {
        Factor::from(self).batch(index)
    }

    /// See [`Factor::gather_rows`].
    pub fn gather_rows<'a, I: Index>(&'a self, indices: impl Into<View<'a, I>>) -> Factor<'a, Code> {
        Factor::from(self).gather_rows(indices)
    }

    /// See [`Factor::gather_batch`].
    pub fn gather_batch<'a, I: Index>(&'a self, indices: impl Into<View<'a, I>>) -> Factor<'a, Code> {
        Factor::from(self).gather_batch(indices)
    }

    /// See [`Factor::dequantise`].
    pub fn dequantise<T: Element>(&self) -> Result<Matrix<T>> {
        Factor::from(self).dequantise()
    }
}

impl<'a> From<&'a Quantised> for Factor<'a, Code> {
    fn from(matrix: &'a Quantised) -> Self {
        let layout = stored_layout(matrix.shape, matrix.packing);
        let mut factor =
            Self::new(View::<u8>::unchecked(matrix.device(), matrix.words.buffer.memory(), layout).borrowed);
        (factor.packing, factor.table) =
            (Some(matrix.packing), matrix.order.as_ref().map(|order| order.view().borrowed));
        factor
    }
}

impl Factor<'_, Code> {
    fn require_plain(&self) -> Result<()> {
        require!(
            self.packing.is_some_and(|packing| packing.axis == 1) && self.indices.is_empty(),
            "{self:?} is not a quantised matrix as it is stored: take a part of it before you transpose or gather it"
        );
        Ok(())
    }

    /// A range of each quantised matrix's rows, such as one projection of several that are stored together.
    pub fn rows(mut self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.require_plain()?;
        let (whole, part) = (self.input.operand.layout, self.input.operand.layout.rows(range)?);
        let skipped = (part.offset() - whole.offset()) / whole.strides[2].max(1);
        self.packing.iter_mut().for_each(|packing| packing.encoding = packing.encoding.after(skipped));
        self.input.operand.layout = part;
        Ok(self)
    }

    /// One index of the first batch axis of a quantised matrix.
    pub fn batch(mut self, index: usize) -> Result<Self> {
        self.require_plain()?;
        // A table without batch axes serves all matrices.
        let table = self.table.as_mut().filter(|table| table.operand.layout.shape().len() > 2);
        for input in [&mut self.input].into_iter().chain(table) {
            input.operand.layout = input.operand.layout.batch(index)?;
        }
        Ok(self)
    }

    /// Queues the weights into a new dense matrix. Each is worked out in f32, and rounded once. After
    /// [`gather_rows`](Self::gather_rows) this looks up embeddings.
    ///
    /// ```
    /// use anygemm::{Device, Format, Quantised};
    ///
    /// let device = Device::best()?;
    /// let table = Quantised::quantise(&device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?, Format::Mxfp4)?;
    /// let tokens = device.upload(&[1, 1, 0], [3])?;
    /// assert_eq!(table.gather_rows(&tokens).dequantise::<f32>()?.to_vec()?, [3.0, 4.0, 3.0, 4.0, 1.0, 2.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn dequantise<T: Element>(self) -> Result<Matrix<T>> {
        Gemm::copy(self).epilogue(|weights| weights).compute()
    }
}

impl fmt::Debug for Quantised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantised({} {} on {})", self.shape, self.packing.encoding, self.device().id())
    }
}
