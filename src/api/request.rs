//! A GEMM as the caller states it, before validation: types, layouts and the epilogue, with or without memory.

use kernels::problem::encoding::{Columns, Encoding, PIECE};
use kernels::problem::{DType, Error, Packing, Precision, Result, Triangle};

use super::expr::{Expr, Results};
use super::indices::{Indices, Sizes};
use super::layout::Layout;
use super::scalar::Scalar;
use super::view::Input;

/// The type, layout and address of one matrix of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub layout: Layout,
    /// The start address of the memory, or any address with the same alignment.
    pub address: u64,
    /// For a batch given as an array of pointers: the byte offset of that array in the memory.
    pub pointers: Option<usize>,
}

impl Operand {
    pub fn new(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self { dtype, layout: layout.into(), address: 0, pointers: None }
    }

    /// An address with the first element's alignment. It wraps, since an empty view may have any offset.
    pub fn first(&self) -> u64 {
        self.address.wrapping_add((self.layout.offset() as u64).wrapping_mul(self.dtype.size() as u64))
    }

    /// Where the first element lies, in bytes from the start of the memory. An empty view has none.
    pub fn offset(&self) -> usize {
        self.pointers.unwrap_or(if self.layout.span() == 0 { 0 } else { self.layout.offset() * self.dtype.size() })
    }
}

/// One operand of the product: A or B.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub operand: Operand,
    pub conjugated: bool,
    /// The axis along which the operand is 2:4 sparse.
    pub sparse: Option<usize>,
    /// How the operand is quantised. Its layout then leads to each stored row.
    pub packing: Option<Packing>,
    /// Whether all its matrices have one table of the order of their columns.
    pub shares_order: bool,
    pub indices: Indices<'a>,
}

impl Side<'_> {
    /// A (0) or B (1) with the type that it is multiplied as: if it is quantised, that of the `other`, or else bf16.
    fn beside(mut self, input: usize, other: &Self) -> Self {
        let has_halves = matches!(other.operand.dtype, DType::Bf16 | DType::F16) && other.packing.is_none();
        if let Some(encoding) = Encoding::plain(self.operand.dtype).filter(|_| has_halves && self.sparse.is_none()) {
            self.packing = Some(self.as_codes(input, encoding));
        }
        if self.packing.is_some() {
            self.operand.dtype = other.packing.map_or(other.operand.dtype, |_| DType::Bf16);
        }
        self
    }

    /// The packing of an ordinary matrix of bytes, whose stored rows are its lines if they are whole aligned pieces.
    fn as_codes(&self, input: usize, encoding: Encoding) -> Packing {
        let (Layout { shape, strides, .. }, piece) = (self.operand.layout, PIECE as usize);
        let has_pieces = |&axis: &usize| {
            let is_whole = |other: usize| match other == 2 + axis {
                true => strides[other] == 1 && shape[other].is_multiple_of(piece),
                false => strides[other].is_multiple_of(piece) && (strides[other] > 0 || other < 2),
            };
            (0..4).all(is_whole) && self.operand.first().is_multiple_of(PIECE.into()) && self.operand.pointers.is_none()
        };
        match [1 - input, input].into_iter().find(has_pieces) {
            Some(axis) => Packing { encoding, axis, length: shape[2 + axis], planes: None },
            None => self.as_strided_codes(input, encoding),
        }
    }

    pub fn as_strided_codes(&self, input: usize, encoding: Encoding) -> Packing {
        let encoding = Encoding { columns: Columns::Strided, ..encoding };
        Packing { encoding, axis: 1 - input, length: self.operand.layout.shape[3 - input], planes: None }
    }
}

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
    /// Whether it was stated after an epilogue.
    pub is_late: bool,
}

/// The beta·C terms of one call. The first is stored inline, so it needs no allocation.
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

/// An unvalidated GEMM: results(alpha·A·B + Σ beta·C).
#[derive(Clone)]
pub(crate) struct Request<'a> {
    pub sides: [Side<'a>; 2],
    pub scatter: Indices<'a>,
    pub sizes: Option<Sizes<'a>>,
    pub precision: Option<Precision>,
    pub options: Options,
    /// None if the kernel does not multiply by alpha at all.
    pub alpha: Option<Scalar>,
    /// The beta·C terms, without those whose beta is 0.
    pub addends: Addends<'a>,
    /// The epilogue's expression for each output. None stores alpha·A·B + Σ beta·C as it is.
    pub results: Option<Vec<Expr<'a>>>,
    /// The error from two setters that contradict each other. It is deferred, because setters cannot fail.
    pub contradiction: Option<String>,
}

#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Options {
    pub invariant: bool,
    /// Whether `accumulate` was called, even with a beta of 0.
    pub accumulates: bool,
    pub padding: bool,
    pub unique_indices: bool,
    /// Whether the epilogue is given A itself, and B is empty.
    pub copies: bool,
    pub triangle: Option<Triangle>,
}

impl<'a> Request<'a> {
    /// A quantised side comes as bytes, and takes the type of the other.
    pub fn new([a, b]: [Side<'a>; 2]) -> Self {
        Self {
            sides: [a.beside(0, &b), b.beside(1, &a)],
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

    pub fn scale(&mut self, alpha: Scalar) {
        let overflows =
            |before: &Scalar| before.whole().and(alpha.whole()).is_some() && before.times_exactly(alpha).is_none();
        if let Some(before) = self.alpha.filter(overflows).filter(|_| self.sides[0].operand.dtype.is_integer()) {
            let refusal = format!("alpha is {before} times {alpha}, which passes 64 bits: scale the result in floats");
            self.contradiction.get_or_insert(refusal);
        }
        self.alpha = Some(self.alpha.map_or(alpha, |before| before.times(alpha))).filter(|&alpha| alpha != 1.into());
    }

    /// Adds a term beta·C. A C of None stands for what the first output held before the call.
    pub fn add(&mut self, beta: Scalar, c: Option<Leaf<'a>>) {
        if !beta.is_zero() {
            self.addends.push(Addend { beta, c, is_late: self.results.is_some() });
        }
    }

    pub fn set_precision(&mut self, precision: Precision) {
        if let Some(before) = self.precision.replace(precision).filter(|&before| before != precision) {
            self.contradict(format_args!("{before:?}"), format_args!("{precision:?} precision"));
        }
    }

    pub fn set_triangle(&mut self, triangle: Triangle) {
        if let Some(before) = self.options.triangle.replace(triangle).filter(|&before| before != triangle) {
            self.contradict(format_args!("the {before}"), format_args!("the {triangle} triangle"));
        }
    }

    /// The beta of the first addend that reads D.
    pub fn reads_output(&self) -> Option<Scalar> {
        self.addends.iter().find(|addend| addend.c.is_none()).map(|addend| addend.beta)
    }

    pub fn operands(&self) -> [Operand; 2] {
        self.sides.each_ref().map(|side| side.operand)
    }

    pub fn with_epilogue<R: Results<'a>>(self, build: impl FnOnce(Expr<'a>) -> R) -> Self {
        let results = match self.results.as_deref() {
            None => build(Expr::acc()).list(),
            Some([before]) => build(before.clone()).list(),
            Some(before) => vec![Expr::invalid(Error::invalid(format!(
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
