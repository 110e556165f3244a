//! A GEMM as the caller states it, without memory: types, layouts and which terms are present.

use crate::{DType, Layout};

/// One matrix of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub layout: Layout,
    /// Where the memory starts, or any address that is as well aligned.
    pub address: u64,
}

impl Operand {
    /// A matrix in an allocation of its own.
    pub fn new(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self { dtype, layout: layout.into(), address: 0 }
    }
}

/// The term that is added to the product.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Addend<C> {
    None,
    Matrix(C),
    /// What the output held before the call.
    Output,
}

/// A GEMM without its memory, for [`emit`](crate::emit). Each matrix is taken to lie in an allocation of its own,
/// at its layout's offset.
///
/// ```
/// use anygemm::{DType, Layout, Problem};
///
/// let weights = Layout::from([1024, 256]).t();
/// let problem = Problem::new(DType::Bf16, [512, 256], weights).output(DType::F32, [512, 1024]).scaled();
/// assert_eq!(problem.output_layout()?.shape(), [512, 1024]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub(crate) a: Operand,
    pub(crate) b: Operand,
    pub(crate) c: Addend<Operand>,
    pub(crate) d: Option<Operand>,
    pub(crate) scaled: bool,
}

impl Problem {
    /// D = A·B, with D dense, row-major and of the inputs' type.
    pub fn new(input: DType, a: impl Into<Layout>, b: impl Into<Layout>) -> Self {
        Self { a: Operand::new(input, a), b: Operand::new(input, b), c: Addend::None, d: None, scaled: false }
    }

    /// Sets the type and layout of D.
    #[must_use]
    pub fn output(self, dtype: DType, layout: impl Into<Layout>) -> Self {
        Self { d: Some(Operand::new(dtype, layout)), ..self }
    }

    /// Multiplies the product by an argument, alpha.
    #[must_use]
    pub fn scaled(self) -> Self {
        Self { scaled: true, ..self }
    }

    /// Adds a matrix C times an argument, beta.
    #[must_use]
    pub fn plus(self, dtype: DType, layout: impl Into<Layout>) -> Self {
        Self { c: Addend::Matrix(Operand::new(dtype, layout)), ..self }
    }
}
