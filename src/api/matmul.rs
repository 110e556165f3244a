//! The one-line product, with the shapes of `numpy.matmul`.

use kernels::problem::Result;

use super::element::{Element, Times};
use super::factor::Factor;
use super::gemm::Gemm;
use super::layout::{AXES, Layout};
use super::matrix::Matrix;
use super::merge::merge_batches;

/// Multiplies two matrices, vectors or batches of matrices, on the device that holds them.
///
/// Shapes are those of `numpy.matmul`, except that two vectors give a vector of one element. Batch axes broadcast, and
/// there may be more than two if they merge into two, as they do in dense operands of one batch shape. Accumulators
/// have at least 32 bits, and results are rounded once. On a GPU the call returns as soon as the work is queued.
///
/// ```
/// use anygemm::{Device, bf16, matmul};
///
/// let device = Device::best()?;
/// let batch = device.upload(&[bf16::ONE; 5 * 2 * 32], [5, 2, 32])?;
/// let weights = device.upload(&[bf16::ONE; 32 * 3], [32, 3])?;
/// let product = matmul(&batch, &weights)?;
/// assert_eq!(product.shape(), [5, 2, 3]);
/// assert_eq!(product.to_vec()?, [bf16::from_f32(32.0); 30]);
///
/// assert_eq!(matmul(&batch, &device.zeros::<bf16>([32])?)?.shape(), [5, 2]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn matmul<'a, A: Times<B>, B: Element>(
    a: impl Into<Factor<'a, A>>,
    b: impl Into<Factor<'a, B>>,
) -> Result<Matrix<A::Output>> {
    let (mut a, mut b) = (a.into(), b.into());
    let [left, right] = [a.input.operand.layout, b.input.operand.layout];
    let ranks = [left, right].map(|layout| layout.shape().len());
    let is_row = ranks[0] == 1 && a.indices.is_empty();
    let is_column = ranks[1] == 1 && b.indices.is_empty() && right.shape[3] == left.shape[3];
    if is_column {
        b = b.t();
    }
    let mut batch = None;
    if ranks.iter().any(|&rank| rank > AXES) && a.has_plain_batch() && b.has_plain_batch() {
        batch = Some(merge_batches([&mut a.input.operand.layout, &mut b.input.operand.layout])?);
    }
    let product = Gemm::new(a, b).compute()?;
    if !is_row && !is_column && batch.is_none() {
        return Ok(product);
    }
    let (merged, matrix) = product.shape().split_at(product.shape().len() - 2);
    let mut shape = batch.unwrap_or_else(|| merged.into());
    shape.extend(matrix.iter().zip([is_row, is_column]).filter(|(_, is_vector)| !is_vector).map(|(&size, _)| size));
    Ok(product.reshaped(Layout::dense(if shape.is_empty() { &[1] } else { &shape })))
}

impl<T: Element> Factor<'_, T> {
    /// Whether its layout alone says where each matrix of a batch is.
    fn has_plain_batch(&self) -> bool {
        let is_dense = self.packing.is_none() && self.sparse.is_none() && self.input.operand.pointers.is_none();
        self.indices.is_empty() && (is_dense || self.input.operand.layout.shape().len() <= 2)
    }
}
