//! A request without memory, for printing its kernels.

use kernels::problem::{DType, Packing, Precision, Result, Triangle};

use super::expr::{Expr, Results};
use super::indices::Indices;
use super::layout::Layout;
use super::quantised::format::Format;
use super::quantised::{packing, stored_layout};
use super::request::{Leaf, Operand, Request, Side};
use super::scalar::Scalar;

/// A GEMM without its memory, for [`emit`](crate::emit). Each matrix is taken to lie in an allocation of its own,
/// at its layout's offset.
///
/// ```
/// use anygemm::{DType, Expr, Layout, Problem};
///
/// let weights = Layout::from([1024, 256]).t();
/// let problem = Problem::new(DType::Bf16, [512, 256], weights)
///     .epilogue(|acc| (acc + Expr::placeholder(DType::Bf16, [1024])).relu())
///     .output(DType::F32, [512, 1024]);
/// assert_eq!(problem.output_layout()?.shape(), [512, 1024]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Problem {
    pub(crate) request: Request<'static>,
    pub(crate) outputs: Option<Vec<Operand>>,
}

impl Problem {
    /// D = A·B, with D dense, row-major and of the [product's type](DType::product).
    pub fn new(input: DType, a: impl Into<Layout>, b: impl Into<Layout>) -> Self {
        let side = |layout| Side {
            operand: Operand::new(input, layout),
            conjugated: false,
            sparse: None,
            packing: None,
            shares_order: false,
            indices: Indices::default(),
        };
        Self { request: Request::new([side(a.into()), side(b.into())]), outputs: None }
    }

    /// Gives A and B a type each.
    #[must_use]
    pub fn types(mut self, a: DType, b: DType) -> Self {
        self.request.sides.iter_mut().zip([a, b]).for_each(|(side, dtype)| side.operand.dtype = dtype);
        self
    }

    /// As [`Gemm::precision`](crate::Gemm::precision).
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.request.set_precision(precision);
        self
    }

    /// As [`Gemm::batch_invariant`](crate::Gemm::batch_invariant).
    #[must_use]
    pub fn batch_invariant(mut self) -> Self {
        self.request.options.invariant = true;
        self
    }

    /// See [`Gemm::triangle`](crate::Gemm::triangle).
    #[must_use]
    pub fn triangle(mut self, triangle: Triangle) -> Self {
        self.request.set_triangle(triangle);
        self
    }

    /// Says whether A and B are conjugated.
    #[must_use]
    pub fn conjugate(mut self, which: [bool; 2]) -> Self {
        self.request.sides.iter_mut().zip(which).for_each(|(side, conjugated)| side.conjugated = conjugated);
        self
    }

    /// Says whether A and B are [`Sparse`](crate::Sparse) along K. Of such an operand's layout only the shape counts.
    #[must_use]
    pub fn sparse(mut self, which: [bool; 2]) -> Self {
        (0..2).for_each(|input| self.request.sides[input].sparse = which[input].then_some(1 - input));
        self
    }

    /// Says whether A and B are [`Quantised`](crate::Quantised) along K, and how. Of such an operand's layout only the
    /// shape counts. If both are, A has a scale for each 128 of a row, as [activations](crate::Quantised::activations) do.
    #[must_use]
    pub fn quantised(mut self, formats: [Option<Format>; 2]) -> Self {
        let mut sides = self.request.sides;
        for (input, (side, format)) in sides.iter_mut().zip(formats).enumerate() {
            let Some(mut encoding) = format.map(Format::encoding) else { continue };
            encoding.band = if input == 1 && format == Some(Format::Fp8Block) { encoding.group as u8 } else { 1 };
            let turned = |layout: Layout| if input == 0 { layout } else { layout.t() };
            let shape = Layout::dense(turned(side.operand.layout).shape());
            let packing = Packing { axis: 1 - input, ..packing(encoding, shape, shape.shape[3], true) };
            (side.operand.layout, side.packing) = (turned(stored_layout(shape, packing)), Some(packing));
        }
        self.request.sides = Request::new(sides).sides;
        self
    }

    /// Sets the type and layout of D.
    #[must_use]
    pub fn output(self, dtype: DType, layout: impl Into<Layout>) -> Self {
        self.outputs([(dtype, layout.into())])
    }

    /// Sets the type and layout of each of an epilogue's outputs.
    #[must_use]
    pub fn outputs(self, outputs: impl IntoIterator<Item = (DType, Layout)>) -> Self {
        Self { outputs: Some(outputs.into_iter().map(|(dtype, layout)| Operand::new(dtype, layout)).collect()), ..self }
    }

    /// As [`Gemm::alpha`](crate::Gemm::alpha). The kernel takes it as an argument, so only its kind counts: whether it
    /// is 1, whole, or complex.
    #[must_use]
    pub fn alpha(mut self, alpha: impl Into<Scalar>) -> Self {
        self.request.scale(alpha.into());
        self
    }

    /// Multiplies the product by a real, whole [`alpha`](Self::alpha), for when no value is at hand.
    #[must_use]
    pub fn scaled(self) -> Self {
        self.alpha(2)
    }

    /// As [`Gemm::plus`](crate::Gemm::plus), for a C of this type and layout. `beta` too is an argument of the kernel.
    #[must_use]
    pub fn plus(mut self, beta: impl Into<Scalar>, dtype: DType, layout: impl Into<Layout>) -> Self {
        self.request.add(beta.into(), Some(Leaf::absent(Operand::new(dtype, layout))));
        self
    }

    /// As [`Gemm::epilogue`](crate::Gemm::epilogue), with [placeholders](Expr::placeholder) for matrices.
    #[must_use]
    pub fn epilogue<R: Results<'static>>(self, build: impl FnOnce(Expr<'static>) -> R) -> Self {
        Self { request: self.request.with_epilogue(build), ..self }
    }

    /// As [`Gemm::output_types`](crate::Gemm::output_types).
    pub fn output_types(&self) -> Result<Vec<DType>> {
        self.request.output_types()
    }

    /// As [`Gemm::output_layouts`](crate::Gemm::output_layouts).
    pub fn output_layouts(&self) -> Result<Vec<Layout>> {
        self.request.output_layouts()
    }

    /// The dense row-major layout of D, the first output; or why there is none.
    pub fn output_layout(&self) -> Result<Layout> {
        Ok(self.request.output_layouts()?[0])
    }
}

impl std::fmt::Debug for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [a, b] = self.request.operands();
        write!(f, "Problem({} {} by {})", a.dtype, a.layout, b.layout)
    }
}
