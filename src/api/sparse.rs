//! 2:4 sparse matrices: compressing, pruning and decompressing them on the host.

use std::fmt;

use half::{bf16, f16};
use kernels::problem::sparse::locate;
use kernels::problem::{BLANK, BLOCK, DType, Error, INDEX_SHRINK, Result, require};

use super::device::Device;
use super::element::Element;
use super::factor::Factor;
use super::layout::Layout;
use super::matrix::Matrix;
use super::view::View;
use crate::runtime::cpu::zeroed;

/// The 4 of 2:4 sparsity: two of this many consecutive elements are kept.
const GROUP: usize = 4;

/// A matrix, or a batch of them, in which at most two of each four neighbours in a row are not zero. It takes little
/// more than half the memory, and NVIDIA's tensor cores skip the zeros. Its type is bf16, f16 or i8.
///
/// Its rows run along K: pass `&sparse` as A, or `sparse.t()` as B, as with a layer's weights.
///
/// ```
/// use anygemm::{Device, Sparse};
///
/// let device = Device::best()?;
/// let weights = device.upload(&[1i8, 0, 0, 2, 0, 3, 4, 0], [2, 4])?;
/// let x = device.upload(&[1i8, 10, 20, 100], [1, 4])?;
/// assert_eq!(anygemm::matmul(&x, Sparse::compress(&weights)?.t())?.to_vec()?, [201, 110]);
///
/// assert!(Sparse::compress(&x).unwrap_err().to_string().contains("row 0, column 2"));
/// assert_eq!(Sparse::prune(&x)?.decompress()?.to_vec()?, [0, 0, 20, 100]);
/// # Ok::<(), anygemm::Error>(())
/// ```
pub struct Sparse<T: Element> {
    kept: Matrix<T>,
    indices: Matrix<u32>,
    /// The layout of the dense matrix.
    layout: Layout,
}

pub(crate) fn check_type(dtype: DType) -> Result<()> {
    match dtype {
        DType::Bf16 | DType::F16 | DType::I8 => Ok(()),
        _ => Err(Error::unsupported(format!("a 2:4 matrix holds bf16, f16 or i8, not {dtype}: keep it dense"))),
    }
}

/// The layouts of the kept elements and of the 2:4 metadata, for a dense shape.
pub(crate) fn layouts(mut shape: [usize; 4]) -> [Layout; 2] {
    shape[3] = shape[3].div_ceil(BLOCK[1] as usize) * (BLOCK[1] / INDEX_SHRINK[1]) as usize;
    let [outer, inner, rows, columns] = shape;
    [shape.into(), [outer, inner, rows.div_ceil(BLOCK[0] as usize), columns].into()]
}

/// For each group of four in a dense shape, in row-major order: its matrix, row and first column, where its two
/// elements are kept, and the word and bit of their metadata.
fn groups(dtype: DType, shape: [usize; 4]) -> impl Iterator<Item = ([usize; 3], usize, [usize; 2])> {
    let ([outer, inner, rows, columns], [_, indices]) = (shape, layouts(shape));
    let [.., bands, width] = indices.shape;
    let lines = if columns == 0 { 0 } else { outer * inner * rows };
    (0..lines).flat_map(move |line| {
        (0..columns).step_by(GROUP).map(move |column| {
            let (matrix, row) = (line / rows, line % rows);
            let ([band, word], bit) = locate(dtype, [row as u32, column as u32]);
            let word = (matrix * bands + band as usize) * width + word as usize;
            ([matrix, row, column], line * width + column / 2, [word, bit as usize])
        })
    })
}

/// The magnitude by which pruning ranks an element. NaN ranks above every number.
fn magnitude<T: Element>(element: &T) -> f32 {
    let bytes = bytemuck::bytes_of(element);
    match T::DTYPE {
        DType::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32().abs(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32().abs(),
        _ => bytes[0].cast_signed().unsigned_abs().into(),
    }
}

impl<T: Element> Sparse<T> {
    /// Compresses a matrix that is 2:4 already, or names the first element that is a third non-zero among columns
    /// 4j to 4j + 3 of its row. The matrix passes through the host.
    pub fn compress<'a>(dense: impl Into<View<'a, T>>) -> Result<Self> {
        Self::new(dense.into(), false)
    }

    /// Keeps the two elements of each four that are largest in magnitude, or the earlier of equal ones, and **drops
    /// the others**.
    pub fn prune<'a>(dense: impl Into<View<'a, T>>) -> Result<Self> {
        Self::new(dense.into(), true)
    }

    fn new(dense: View<'_, T>, prunes: bool) -> Result<Self> {
        check_type(T::DTYPE)?;
        dense.layout().require_multipliable("a sparse matrix")?;
        let (layout, elements) = (Layout::dense(dense.shape()), dense.to_vec()?);
        let ([.., rows, columns], [kept_layout, index_layout]) = (layout.shape, layouts(layout.shape));
        let (mut kept, mut indices) = (zeroed::<T>(kept_layout.span())?, zeroed::<u32>(index_layout.span())?);
        for ([matrix, row, column], first, [word, bit]) in groups(T::DTYPE, layout.shape) {
            let given = &elements[(matrix * rows + row) * columns..][column..columns.min(column + GROUP)];
            let group: [T; GROUP] = std::array::from_fn(|index| given.get(index).copied().unwrap_or_else(T::zeroed));
            let (magnitudes, mut order) = (group.each_ref().map(magnitude), [0, 1, 2, 3]);
            if let Some(third) = order.into_iter().filter(|&index| magnitudes[index] != 0.0).nth(2) {
                require!(
                    prunes,
                    "the {layout} matrix is not 2:4 sparse: {}row {row}, column {} is the third non-zero of columns \
                     {column} to {}; prune() would keep the largest two",
                    if layout.shape().len() > 2 { format!("in matrix {matrix}, ") } else { String::new() },
                    column + third,
                    column + given.len() - 1
                );
            }
            order.sort_by(|&x, &y| magnitudes[y].total_cmp(&magnitudes[x]));
            let chosen = [order[0].min(order[1]), order[0].max(order[1])];
            kept[first..][..2].copy_from_slice(&chosen.map(|index| group[index]));
            indices[word] |= (((chosen[0] | chosen[1] << 2) as u32 ^ BLANK) & 0xf) << bit;
        }
        let device = dense.device();
        Ok(Self { kept: device.upload(&kept, kept_layout)?, indices: device.upload(&indices, index_layout)?, layout })
    }

    /// The dense row-major matrix, on the same device.
    pub fn decompress(&self) -> Result<Matrix<T>> {
        let (kept, indices, [.., rows, columns]) = (self.kept.to_vec()?, self.indices.to_vec()?, self.layout.shape);
        let mut dense = zeroed::<T>(self.layout.span())?;
        for ([matrix, row, column], first, [word, bit]) in groups(T::DTYPE, self.layout.shape) {
            let line = &mut dense[(matrix * rows + row) * columns..][..columns];
            for second in 0..2 {
                let position = column + ((indices[word] ^ BLANK) >> (bit + 2 * second)) as usize % GROUP;
                line.get_mut(position).into_iter().for_each(|element| *element = kept[first + second]);
            }
        }
        self.device().upload(&dense, self.layout)
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.kept.device()
    }

    /// The size of each axis of the dense matrix.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The transpose, as B of a product.
    pub fn t(&self) -> Factor<'_, T> {
        Factor::from(self).t()
    }
}

impl<'a, T: Element> From<&'a Sparse<T>> for Factor<'a, T> {
    fn from(sparse: &'a Sparse<T>) -> Self {
        let mut factor = Self::from(&sparse.kept);
        (factor.input.operand.layout, factor.sparse) = (sparse.layout, Some(1));
        factor.table = Some(sparse.indices.view().borrowed);
        factor
    }
}

impl<T: Element> fmt::Debug for Sparse<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sparse({} {} on {})", self.layout, T::DTYPE, self.device().id())
    }
}
