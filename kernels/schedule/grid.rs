//! The grid of tiles and its bands, written once for every kind of number: the host's sizes, the values of a header's
//! function, and the text of its checks.

use std::ops::{Div, Mul, Rem};

use crate::ir::Value;
use crate::tile::{Count, Spec};

/// A whole number that can count tiles.
pub trait Extent {
    /// How many steps cover it.
    fn steps(self, step: u32) -> Self;
}

impl Extent for usize {
    fn steps(self, step: u32) -> Self {
        self.div_ceil(step as usize)
    }
}

impl Extent for Value {
    fn steps(self, step: u32) -> Self {
        (self + (step - 1)) / step
    }
}

/// An expression in C.
impl Extent for String {
    fn steps(self, step: u32) -> Self {
        format!("(({self} + {}) / {step})", step - 1)
    }
}

/// The cluster-sized tiles along the kernel's M (0) or N (1). `size` gives the product's rows (0) or columns (1).
pub fn tiles_along<N: Extent>(spec: &Spec, axis: usize, size: impl FnOnce(usize) -> N) -> N {
    size(spec.ordered([0, 1])[axis]).steps(spec.cluster_tile()[axis])
}

/// The grid's counts. Each is worked out only when it is asked for, since a kernel's value leaves code behind.
pub struct Grid<'a, N> {
    /// The tiles along the kernel's M (0) or N (1).
    pub along: &'a dyn Fn(usize) -> N,
    /// The height of a band, in a grid of so many rows.
    pub height: &'a dyn Fn(N) -> N,
}

impl<N: Mul<Output = N> + Div<Output = N> + Rem<Output = N>> Grid<'_, N> {
    /// The value of `count`, if it is about the grid.
    pub fn count(&self, count: Count) -> Option<N> {
        let (rows, columns) = (|| (self.along)(0), || (self.along)(1));
        let height = || (self.height)(rows());
        Some(match count {
            Count::Tiles => rows() * columns(),
            Count::RowTiles => columns(),
            Count::BandHeight => height(),
            Count::BandTiles => height() * columns(),
            Count::FullBands => rows() / height(),
            Count::LastBandHeight => rows() % height(),
            _ => return None,
        })
    }
}
