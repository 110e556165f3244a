//! A GEMM as the caller states it: types, layouts and the epilogue, with or without memory.

use crate::expr::Results;
use crate::indices::{Indices, Sizes};
use crate::runtime::Input;
use crate::{DType, Error, Expr, Layout, Precision, Result, Scalar};

/// One matrix of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub layout: Layout,
    /// Where the memory starts, or any address that is as well aligned.
    pub address: u64,
    /// Where the matrices' addresses start, in bytes, if the memory holds those.
    pub pointers: Option<usize>,
}

impl Operand {
    /// A matrix in an allocation of its own.
    pub fn new(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self { dtype, layout: layout.into(), address: 0, pointers: None }
    }

    /// An address that is as well aligned as the first element. It wraps, since an empty view may have any offset.
    pub fn first(&self) -> u64 {
        self.address.wrapping_add((self.layout.offset() as u64).wrapping_mul(self.dtype.size() as u64))
    }

    /// Where the first element lies, in bytes from the start of the memory. An empty view has none.
    pub fn offset(&self) -> usize {
        self.pointers.unwrap_or(if self.layout.span() == 0 { 0 } else { self.layout.offset() * self.dtype.size() })
    }
}

/// A or B.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub operand: Operand,
    pub conjugated: bool,
    /// The axis along which it is 2:4 sparse.
    pub sparse: Option<usize>,
    pub indices: Indices<'a>,
}

/// A matrix that an epilogue reads.
#[derive(Clone, Copy)]
pub(crate) struct Leaf<'a> {
    pub operand: Operand,
    pub input: Option<Input<'a>>,
}

impl Leaf<'_> {
    pub fn absent(operand: Operand) -> Self {
        Self { operand, input: None }
    }
}

impl<'a> From<Input<'a>> for Leaf<'a> {
    fn from(input: Input<'a>) -> Self {
        Self { operand: input.operand, input: Some(input) }
    }
}

/// A term beta·C that is added to the product.
#[derive(Clone, Copy)]
pub(crate) struct Addend<'a> {
    pub beta: Scalar,
    /// None stands for what the first output held before the call.
    pub c: Option<Leaf<'a>>,
}

/// Those of one call. The first needs no allocation.
#[derive(Clone, Default)]
pub(crate) struct Addends<'a>(Option<Addend<'a>>, Vec<Addend<'a>>);

impl<'a> Addends<'a> {
    pub fn push(&mut self, addend: Addend<'a>) {
        if self.0.is_none() { self.0 = Some(addend) } else { self.1.push(addend) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Addend<'a>> {
        self.0.iter().chain(&self.1)
    }

    pub fn count(&self) -> usize {
        self.iter().count()
    }
}

/// results(alpha·A·B + Σ beta·C).
#[derive(Clone)]
pub(crate) struct Statement<'a> {
    pub sides: [Side<'a>; 2],
    pub scatter: Indices<'a>,
    pub sizes: Option<Sizes<'a>>,
    pub precision: Option<Precision>,
    pub options: Options,
    /// None leaves no multiplication in the kernel.
    pub alpha: Option<Scalar>,
    /// No beta is 0.
    pub addends: Addends<'a>,
    /// None stores the sum as it is.
    pub results: Option<Vec<Expr<'a>>>,
    /// Setters cannot fail, so two that contradict each other leave the message here.
    pub contradiction: Option<String>,
}

/// What a caller can switch on.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Options {
    pub invariant: bool,
    /// Whether `accumulate` was called, even with a beta of 0.
    pub accumulates: bool,
    pub padding: bool,
    pub unique_indices: bool,
}

impl<'a> Statement<'a> {
    pub fn new(sides: [Side<'a>; 2]) -> Self {
        Self {
            sides,
            scatter: Indices::default(),
            sizes: None,
            precision: None,
            options: Options::default(),
            alpha: None,
            addends: Addends::default(),
            results: None,
            contradiction: None,
        }
    }

    /// Notes that the caller has stated both `first` and `second`, which exclude each other.
    pub fn contradict(&mut self, first: impl std::fmt::Display, second: impl std::fmt::Display) {
        self.contradiction.get_or_insert_with(|| format!("the call states both {first} and {second}: keep one"));
    }

    pub fn set_precision(&mut self, precision: Precision) {
        if let Some(before) = self.precision.replace(precision).filter(|&before| before != precision) {
            self.contradict(format_args!("{before:?}"), format_args!("{precision:?} precision"));
        }
    }

    /// The beta of the first addend that reads D.
    pub fn reads_output(&self) -> Option<Scalar> {
        self.addends.iter().find(|addend| addend.c.is_none()).map(|addend| addend.beta)
    }

    pub fn factors(&self) -> [Operand; 2] {
        self.sides.each_ref().map(|side| side.operand)
    }

    pub fn with_epilogue<R: Results<'a>>(self, build: impl FnOnce(Expr<'a>) -> R) -> Self {
        let results = match self.results.as_deref() {
            None => build(Expr::acc()).list(),
            Some([before]) => build(before.clone()).list(),
            Some(before) => vec![Expr::invalid(Error::Invalid(format!(
                "an epilogue takes one expression, but the one before it returns {}: write the two as one",
                before.len()
            )))],
        };
        Self { results: Some(results), ..self }
    }

    pub fn output_layouts(&self) -> Result<Vec<Layout>> {
        Ok(self.lower()?.outputs.into_iter().map(|(layout, _)| layout).collect())
    }
}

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
    pub(crate) statement: Statement<'static>,
    pub(crate) outputs: Option<Vec<Operand>>,
}

impl Problem {
    /// D = A·B, with D dense, row-major and of the [product's type](DType::product).
    pub fn new(input: DType, a: impl Into<Layout>, b: impl Into<Layout>) -> Self {
        let side = |layout| Side {
            operand: Operand::new(input, layout),
            conjugated: false,
            sparse: None,
            indices: Indices::default(),
        };
        Self { statement: Statement::new([side(a.into()), side(b.into())]), outputs: None }
    }

    /// Gives A and B a type each.
    #[must_use]
    pub fn types(mut self, a: DType, b: DType) -> Self {
        self.statement.sides.iter_mut().zip([a, b]).for_each(|(side, dtype)| side.operand.dtype = dtype);
        self
    }

    /// As [`Gemm::precision`](crate::Gemm::precision).
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.statement.set_precision(precision);
        self
    }

    /// As [`Gemm::batch_invariant`](crate::Gemm::batch_invariant).
    #[must_use]
    pub fn batch_invariant(mut self) -> Self {
        self.statement.options.invariant = true;
        self
    }

    /// Says whether A and B are conjugated.
    #[must_use]
    pub fn conjugate(mut self, which: [bool; 2]) -> Self {
        self.statement.sides.iter_mut().zip(which).for_each(|(side, conjugated)| side.conjugated = conjugated);
        self
    }

    /// Says whether A and B are [`Sparse`](crate::Sparse) along K. Of such a factor's layout only the shape counts.
    #[must_use]
    pub fn sparse(mut self, which: [bool; 2]) -> Self {
        (0..2).for_each(|input| self.statement.sides[input].sparse = which[input].then_some(1 - input));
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

    /// Multiplies the product by an argument, alpha.
    #[must_use]
    pub fn scaled(mut self) -> Self {
        self.statement.alpha = Some(1.into());
        self
    }

    /// Adds a matrix C times an argument, beta. Each call adds another pair.
    #[must_use]
    pub fn plus(mut self, dtype: DType, layout: impl Into<Layout>) -> Self {
        self.statement.addends.push(Addend { beta: 1.into(), c: Some(Leaf::absent(Operand::new(dtype, layout))) });
        self
    }

    /// As [`Gemm::epilogue`](crate::Gemm::epilogue), with [placeholders](Expr::placeholder) for matrices.
    #[must_use]
    pub fn epilogue<R: Results<'static>>(self, build: impl FnOnce(Expr<'static>) -> R) -> Self {
        Self { statement: self.statement.with_epilogue(build), ..self }
    }

    /// The dense row-major layout of D, the first output; or why there is none.
    pub fn output_layout(&self) -> Result<Layout> {
        Ok(self.statement.output_layouts()?[0])
    }
}

impl std::fmt::Debug for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [a, b] = self.statement.factors();
        write!(f, "Problem({} {} by {})", a.dtype, a.layout, b.layout)
    }
}
