//! NumPy's axes and the library's. A product with a vector lacks an axis in NumPy, and is a batch of single rows to the
//! library, so that its last axis is the same to both.

use super::array::Array;
use crate::error::{Result, bad_input};
use crate::memory::Host;
use crate::output::sizes_or_scalar;

pub struct Axes {
    /// The product's batch axes, before any are merged.
    pub batch: Vec<usize>,
    /// Its rows and columns in the library.
    pub matrix: [usize; 2],
    /// How many of the operands are vectors.
    pub vectors: usize,
}

impl Axes {
    /// Gives an operand of the epilogue the axes with which it lines up with the library's product.
    pub fn operand(&self, name: &str, array: Array) -> Result<Array> {
        let product = self.in_numpy(&self.batch, self.matrix);
        let wanted = product.iter().rev().copied().chain(std::iter::repeat(1));
        let mut pairs = array.shape.iter().rev().zip(wanted).enumerate();
        // Whether half the columns are right depends on the formula, and is for the library to say.
        if !pairs.all(|(axis, (&size, wanted))| size == wanted || size == 1 || axis == 0 && 2 * size == wanted) {
            let column = matches!((&array.shape[..], &product[..]), ([size], [.., rows, _]) if size == rows);
            return Err(bad_input!(
                "{name} is {} but the product is {}: counted from the last, each axis must match or be 1{}",
                sizes_or_scalar(&array.shape),
                sizes_or_scalar(&product),
                if column { "; save a value for each row as a column" } else { "" }
            ));
        }
        let rank = array.shape.len().min(product.len()).max(1);
        let array = array.with_rank(rank);
        Ok(if self.vectors > 0 || rank == 1 { array.with_axis(rank - 1) } else { array })
    }

    /// The library's result with NumPy's shape. Its matrices are `matrix`, and it has the `stored` batch, of which only
    /// the `varying` part differs. It has all the product's axes, and at least `rank`.
    pub fn result(&self, d: Host, [stored, varying]: [&[usize]; 2], matrix: [usize; 2], rank: usize) -> Result<Array> {
        let d = Array::new(self.in_numpy(stored, matrix), d);
        let d = if stored == varying { d } else { d.copy(self.in_numpy(varying, matrix), 0)? };
        let rank = rank.max(d.shape.len());
        Ok(d.with_rank(rank))
    }

    /// The first vector takes the axis of rows, and a second that of columns.
    fn in_numpy(&self, batch: &[usize], matrix: [usize; 2]) -> Vec<usize> {
        [batch, &matrix[self.vectors..]].concat()
    }
}
