//! A product down to its last stride: what `verify` checks, `bench` times and `emit` prints.

use std::fmt;

use anygemm::{DType, Layout, Problem};

use crate::output::sizes;

/// D = alpha·A·B + beta·C.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub input: DType,
    pub output: DType,
    pub a: Layout,
    pub b: Layout,
    pub c: Addend,
    pub d: Layout,
    pub alpha: f32,
    pub beta: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addend {
    None,
    Matrix(DType, Layout),
    /// What D held before the call.
    Output,
}

impl Case {
    /// M, N and K.
    pub fn sizes(&self) -> [usize; 3] {
        let ([.., m, n], [.., k]) = (shape(self.d), shape(self.a));
        [m, n, k]
    }

    /// How many matrices D has.
    pub fn batch(&self) -> usize {
        let [outer, inner, ..] = shape(self.d);
        outer * inner
    }

    pub fn flops(&self) -> f64 {
        self.sizes().iter().fold(2.0 * self.batch() as f64, |flops, &size| flops * size as f64)
    }

    /// The bytes that a call must move: each operand once.
    pub fn traffic(&self) -> f64 {
        let bytes =
            |(dtype, layout)| shape(layout).iter().fold(DType::size(dtype) as f64, |all, &size| all * size as f64);
        self.matrices().map(bytes).sum()
    }

    /// The type and layout of A, B, D and, if it has memory of its own, C.
    pub fn matrices(&self) -> impl Iterator<Item = (DType, Layout)> {
        let c = if let Addend::Matrix(dtype, layout) = self.c { Some((dtype, layout)) } else { None };
        [(self.input, self.a), (self.input, self.b), (self.output, self.d)].into_iter().chain(c)
    }

    pub fn problem(&self) -> Problem {
        let product = Problem::new(self.input, self.a, self.b).output(self.output, self.d);
        let scaled = if self.alpha == 1.0 { product } else { product.scaled() };
        match self.c {
            Addend::Matrix(dtype, layout) if self.beta != 0.0 => scaled.plus(dtype, layout),
            Addend::Output if self.beta != 0.0 => scaled.plus(self.output, self.d),
            _ => scaled,
        }
    }
}

/// Two batch axes, then rows, then columns.
pub fn shape(layout: Layout) -> [usize; 4] {
    let mut shape = [1; 4];
    shape[4 - layout.shape().len()..].copy_from_slice(layout.shape());
    shape
}

/// The strides of [`shape`]'s axes. They are 0 where the size is 1, so that the matrix broadcasts.
pub fn strides(layout: Layout) -> [usize; 4] {
    let mut strides = [0; 4];
    strides[4 - layout.strides().len()..].copy_from_slice(layout.strides());
    std::array::from_fn(|axis| if shape(layout)[axis] == 1 { 0 } else { strides[axis] })
}

/// All that it takes to repeat the case, as in `4x8x2 bf16→f32; A 4×2 strides [2, 1]; B …`.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.sizes();
        write!(f, "{m}x{n}x{k} {}→{}", self.input, self.output)?;
        for (name, (_, layout)) in ["A", "B", "D", "C"].into_iter().zip(self.matrices()) {
            write!(f, "; {name} {} strides {:?}", sizes(layout.shape()), layout.strides())?;
            if layout.offset() > 0 {
                write!(f, " offset {}", layout.offset())?;
            }
        }
        if self.alpha != 1.0 {
            write!(f, "; alpha {}", self.alpha)?;
        }
        match self.c {
            Addend::None => Ok(()),
            Addend::Matrix(dtype, _) => write!(f, "; beta {} times C in {dtype}", self.beta),
            Addend::Output => write!(f, "; beta {} times D", self.beta),
        }
    }
}
