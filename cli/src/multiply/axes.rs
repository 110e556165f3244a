//! NumPy's axes and the library's. A product with a vector lacks an axis in NumPy, and is a batch of single rows to the
//! library, so that its last axis is the same to both.

use anygemm::Layout;

use super::array::Array;
use crate::error::{Result, bad_input};
use crate::output::sizes_or_scalar;

pub struct Axes {
    /// The product's shape in NumPy.
    shape: Vec<usize>,
    /// How many of the factors are vectors.
    vectors: usize,
}

impl Axes {
    pub fn new(product: Layout, vectors: usize) -> Self {
        Self { shape: without_vector_axes(product.shape().into(), vectors), vectors }
    }

    /// The layout in which an operand of the epilogue lines up with the library's product.
    pub fn operand(&self, name: &str, array: &Array) -> Result<Layout> {
        let wanted = self.shape.iter().rev().copied().chain(std::iter::repeat(1));
        let mut pairs = array.shape.iter().rev().zip(wanted).enumerate();
        // Whether half the columns are right depends on the formula, and is for the library to say.
        if !pairs.all(|(axis, (&size, wanted))| size == wanted || size == 1 || axis == 0 && 2 * size == wanted) {
            let column = matches!((&array.shape[..], &self.shape[..]), ([size], [.., rows, _]) if size == rows);
            return Err(bad_input!(
                "{name} is {} but the product is {}: counted from the last, each axis must match or be 1{}",
                sizes_or_scalar(&array.shape),
                sizes_or_scalar(&self.shape),
                if column { "; save a value for each row as a column" } else { "" }
            ));
        }
        let extra = array.shape.len().saturating_sub(self.shape.len());
        let mut axes: Vec<_> = array.shape.iter().copied().zip(array.strides()).skip(extra).collect();
        if self.vectors > 0 || axes.is_empty() {
            axes.insert(axes.len().saturating_sub(1), (1, 0));
        }
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        Ok(Layout::new(&shape, &strides)?)
    }

    /// NumPy's shape for a result. It has all the product's axes, and at least `rank`.
    pub fn result(&self, result: Layout, rank: usize) -> Vec<usize> {
        let shape = without_vector_axes(result.shape().into(), self.vectors);
        [vec![1; rank.max(self.shape.len()).saturating_sub(shape.len())], shape].concat()
    }
}

/// The first vector takes the axis of rows, and a second that of columns.
fn without_vector_axes(mut shape: Vec<usize>, vectors: usize) -> Vec<usize> {
    let rows = shape.len() - 2;
    shape.drain(rows..rows + vectors);
    shape
}
