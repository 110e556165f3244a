//! The part of D that a call computes, if that is not all of it.

use std::fmt;

/// A triangle of D, with its diagonal. D may be oblong, and the diagonal starts at its first element.
///
/// ```
/// use anygemm::{Device, Gemm, Triangle};
///
/// let x = Device::best()?.upload(&[1.0f32, 2.0], [2, 1])?;
/// let lower = Gemm::new(&x, x.t()).triangle(Triangle::Lower).compute::<f32>()?;
/// assert_eq!(lower.to_vec()?, [1.0, 0.0, 2.0, 4.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The elements whose row is at least their column, as in `numpy.tril`.
    Lower,
    /// The elements whose column is at least their row.
    Upper,
    /// The lower triangle of a square D, whose conjugate is also stored above the diagonal. The diagonal's imaginary
    /// parts are zeros, so D is exactly symmetric or Hermitian. It is meant for a Gram matrix, A·Aᴴ.
    Mirrored,
}

impl Triangle {
    /// Every triangle.
    pub const ALL: &[Self] = &[Self::Lower, Self::Upper, Self::Mirrored];

    /// Orders a pair for the rows and the columns so that the computed triangle is the lower one; or back.
    #[doc(hidden)]
    pub fn oriented<T>(self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self == Self::Upper { [columns, rows] } else { [rows, columns] }
    }

    /// Whether a block of `size` rows and columns from `start` on has an element that is computed.
    #[doc(hidden)]
    pub fn touches(self, start: [usize; 2], size: [usize; 2]) -> bool {
        let ([row, column], [rows, _]) = (self.oriented(start), self.oriented(size));
        row + rows > column
    }

    /// The share of a matrix's elements that are computed.
    #[doc(hidden)]
    pub fn share(self, size: [usize; 2]) -> f64 {
        let [rows, columns] = self.oriented(size).map(|size| size.max(1) as f64);
        let side = rows.min(columns);
        (rows - (side - 1.0) / 2.0) * side / (rows * columns)
    }
}

impl fmt::Display for Triangle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lower => "lower",
            Self::Upper => "upper",
            Self::Mirrored => "mirrored",
        })
    }
}
