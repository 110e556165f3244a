//! Epilogues as users write them: expressions over the product, built by operators and methods. [`lower`] turns
//! them into the graph that kernels and the CPU evaluate.

mod complex;
mod condition;
mod formula;
mod gradient;
pub(crate) mod lower;
mod operators;
mod outline;
mod results;

use std::fmt;
use std::sync::{Arc, OnceLock};

use kernels::problem::epilogue::{Cast, Combine, Function, Op, Rounding, function_table};
use kernels::problem::{DType, Error};
use num_complex::Complex;

pub use self::condition::Condition;
pub use self::formula::Formula;
pub(crate) use self::outline::outline;
pub use self::results::Results;
use super::element::Element;
use super::layout::Layout;
use super::matrix::Matrix;
use super::request::{Leaf, Operand};
use super::scalar::Scalar;
use super::view::{Input, View};

/// The most operations in an epilogue, and so its greatest depth.
pub(crate) const MAX_TERMS: usize = 256;

/// A value in an [epilogue](crate::Gemm::epilogue): the product, a number, a matrix, or a function of those.
///
/// Expressions combine with `+ - * /` and broadcast as in NumPy. A clone or a reference stands for the same value,
/// which is computed once. Numbers, matrices and views convert to expressions. Whole numbers are computed exactly, and
/// others in f32 or f64; `docs/epilogues.md` states the rule, its accuracy and the limits.
///
/// ```
/// use anygemm::{Device, Gemm};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0f32, -2.0], [2, 1])?;
/// let bias = device.upload(&[0.5f32, 1.0], [2])?;
/// let y = Gemm::new(&x, x.t())
///     .epilogue(|acc| {
///         let hidden = acc + bias.per_column();
///         2.0 * hidden.relu() - &hidden
///     })
///     .compute::<f32>()?;
/// assert_eq!(y.to_vec()?, [1.5, 1.0, 1.5, 5.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an expression does nothing until an epilogue returns it"]
pub struct Expr<'a>(Arc<Term<'a>>);

struct Term<'a> {
    kind: Kind<'a>,
    operands: Vec<Expr<'a>>,
    depth: usize,
    /// The name of this term in a formula, for error messages.
    name: OnceLock<String>,
}

#[allow(clippy::large_enum_variant, reason = "each term has an allocation of its own already")]
#[derive(Clone)]
enum Kind<'a> {
    /// The epilogue closure's argument: alpha·A·B + beta·C.
    Acc,
    Number(Scalar),
    /// The real (0) or the imaginary part.
    Part(usize),
    Conjugate,
    Matrix(Leaf<'a>),
    Elementwise(Op),
    Reduce(Combine, Each),
    Softmax,
    LogSoftmax,
    LogSumExp,
    Argmax,
    /// The number of the row (0) or of the column.
    Index(usize),
    Half(Pairs, u32),
    /// The expression whose halves are its two operands.
    Join(Pairs),
    /// An error that is deferred until the call, because operators cannot fail.
    Invalid(Error),
}

/// What a reduction gives one value for.
///
/// ```
/// use anygemm::{Device, Each, Gemm};
///
/// let x = Device::best()?.upload(&[1.0f32, 2.0], [2, 1])?;
/// let sums = Gemm::new(&x, x.t()).epilogue(|acc| acc.sum(Each::Row)).compute::<f32>()?;
/// assert_eq!((sums.shape(), sums.to_vec()?), (&[2, 1][..], vec![3.0, 6.0]));
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Each {
    /// The result is M×1 for each matrix of the batch.
    Row,
    /// The result is 1×N for each matrix.
    Column,
    /// The result is 1×1 for each matrix.
    Matrix,
    /// The result is one number for the whole batch.
    Call,
}

/// Which columns [`Expr::halves`] pairs.
///
/// ```
/// use anygemm::{Device, Gemm, Pairs};
///
/// let device = Device::best()?;
/// let (x, w) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[1.0f32, 2.0, 3.0, 4.0], [1, 4])?);
/// for (pairs, products) in [(Pairs::SideBySide, [3.0, 8.0]), (Pairs::Interleaved, [2.0, 12.0])] {
///     let gated = Gemm::new(&x, &w).epilogue(|acc| {
///         let [gate, up] = acc.halves(pairs);
///         gate * up
///     });
///     assert_eq!(gated.compute::<f32>()?.to_vec()?, products);
/// }
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairs {
    /// Columns j and N/2 + j.
    SideBySide,
    /// Columns 2j and 2j + 1.
    Interleaved,
}

impl<'a> Expr<'a> {
    fn new(kind: Kind<'a>, operands: Vec<Self>) -> Self {
        let depth = 1 + operands.iter().map(|operand| operand.0.depth).max().unwrap_or(0);
        if depth > MAX_TERMS {
            return Self::invalid(lower::too_many_terms());
        }
        Self(Arc::new(Term { kind, operands, depth, name: OnceLock::new() }))
    }

    fn named(self, name: &str) -> Self {
        self.0.name.get_or_init(|| name.into());
        self
    }

    pub(crate) fn invalid(error: Error) -> Self {
        Self::new(Kind::Invalid(error), Vec::new())
    }

    fn then(&self, kind: Kind<'a>) -> Self {
        Self::new(kind, vec![self.clone()])
    }

    pub(crate) fn input(input: Input<'a>) -> Self {
        Self::new(Kind::Matrix(input.into()), Vec::new())
    }

    pub(crate) fn acc() -> Self {
        Self::new(Kind::Acc, Vec::new())
    }

    /// A matrix without memory, for the epilogue of a [`Problem`](crate::Problem).
    pub fn placeholder(dtype: DType, layout: impl Into<Layout>) -> Self {
        Self::new(Kind::Matrix(Leaf::absent(Operand::new(dtype, layout))), Vec::new())
    }

    /// The number of each element's row in its matrix, from 0. With groups it counts through all of them.
    ///
    /// ```
    /// use anygemm::{Device, Expr, Gemm};
    ///
    /// let x = Device::best()?.upload(&[1.0f32, 1.0], [2, 1])?;
    /// let is_visible = Expr::column_index().le(Expr::row_index());
    /// let causal = Gemm::new(&x, x.t()).epilogue(|acc| is_visible.select(acc, f32::NEG_INFINITY).softmax());
    /// assert_eq!(causal.compute::<f32>()?.to_vec()?, [1.0, 0.0, 0.5, 0.5]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn row_index() -> Self {
        Self::new(Kind::Index(0), Vec::new())
    }

    /// The number of each element's column in the product, from 0.
    pub fn column_index() -> Self {
        Self::new(Kind::Index(1), Vec::new())
    }

    /// The nearest value of `dtype` in the direction of `rounding`, as IEEE 754 defines it: past the type's range
    /// that can be an infinity. Integers and 8-bit floats always saturate, and NaN becomes the integer 0. Each part of
    /// a complex value is cast alone.
    pub fn cast(&self, dtype: DType, rounding: Rounding) -> Self {
        self.then(Kind::Elementwise(Op::Cast(Cast { dtype, rounding, saturates: false })))
    }

    /// As [`cast`](Self::cast), but a value past the type's range, an infinity too, gives its largest finite one. NaN
    /// stays.
    pub fn saturating_cast(&self, dtype: DType, rounding: Rounding) -> Self {
        self.then(Kind::Elementwise(Op::Cast(Cast { dtype, rounding, saturates: true })))
    }

    /// The complex conjugate. A real value is its own.
    pub fn conj(&self) -> Self {
        self.then(Kind::Conjugate)
    }

    /// The real part, to which every function applies.
    pub fn re(&self) -> Self {
        self.then(Kind::Part(0))
    }

    /// The imaginary part of a complex value.
    pub fn im(&self) -> Self {
        self.then(Kind::Part(1))
    }

    /// The sum of each row, column or matrix, or of all, in an order that the plan fixes. It is 0 for no element.
    pub fn sum(&self, each: Each) -> Self {
        self.then(Kind::Reduce(Combine::Sum, each))
    }

    /// The largest element of each row, column or matrix, or of all. It is NaN if one is, and −∞ for no element.
    pub fn largest(&self, each: Each) -> Self {
        self.then(Kind::Reduce(Combine::Max, each))
    }

    /// The [`largest`](Self::largest) absolute value.
    pub fn largest_abs(&self, each: Each) -> Self {
        self.abs().largest(each)
    }

    /// Softmax along each row, of any length. Scale and mask the logits first: `(acc * scale + &mask).softmax()`.
    ///
    /// An element of −∞ gives 0, also where the whole row is −∞. A row with NaN or +∞ gives NaN throughout.
    pub fn softmax(&self) -> Self {
        self.then(Kind::Softmax)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that would round to 0.
    pub fn log_softmax(&self) -> Self {
        self.then(Kind::LogSoftmax)
    }

    /// log Σ eˣ of each row, as an M×1 matrix. It is −∞ for a row of −∞, and +∞ for one with +∞ and no NaN.
    pub fn logsumexp(&self) -> Self {
        self.then(Kind::LogSumExp)
    }

    /// The column of each row's largest element, as an M×1 matrix of whole numbers. Of equal elements the first counts,
    /// and a NaN counts as the largest.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let x = Device::best()?.upload(&[1.0f32, -2.0, 3.0], [3, 1])?;
    /// assert_eq!(Gemm::new(&x, x.t()).epilogue(|acc| acc.argmax()).compute::<i32>()?.to_vec()?, [2, 1, 2]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn argmax(&self) -> Self {
        self.then(Kind::Argmax)
    }

    /// Rotary position embedding: turns each pair of columns (x, y) into (x·cos − y·sin, x·sin + y·cos). `cos` and `sin`
    /// have N/2 columns, and usually a row for each position. To turn each head by itself, make the heads a batch.
    ///
    /// ```
    /// use anygemm::{Device, Gemm, Pairs};
    ///
    /// let device = Device::best()?;
    /// let (x, w) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[1.0f32, 2.0, 3.0, 4.0], [1, 4])?);
    /// let (cos, sin) = (device.upload(&[1.0f32, 0.0], [1, 2])?, device.upload(&[0.0f32, 1.0], [1, 2])?);
    /// let turned = Gemm::new(&x, &w).epilogue(|acc| acc.rope(&cos, &sin, Pairs::Interleaved));
    /// assert_eq!(turned.compute::<f32>()?.to_vec()?, [1.0, 2.0, -4.0, 3.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn rope(&self, cos: impl Into<Self>, sin: impl Into<Self>, pairs: Pairs) -> Self {
        let ([x, y], cos, sin) = (self.halves(pairs), cos.into(), sin.into());
        Self::new(Kind::Join(pairs), vec![&x * &cos - &y * &sin, x * sin + y * cos])
    }

    /// The first and the second column of each pair, as two expressions of N/2 columns. One epilogue pairs its
    /// columns in one way.
    pub fn halves(&self, pairs: Pairs) -> [Self; 2] {
        [0, 1].map(|half| self.then(Kind::Half(pairs, half)))
    }

    /// SwiGLU: [`silu`](Self::silu) of the first half, times the second.
    pub fn swiglu(&self, pairs: Pairs) -> Self {
        let [gate, up] = self.halves(pairs);
        gate.silu() * up
    }

    /// GeGLU: [`gelu`](Self::gelu) of the first half, times the second.
    pub fn geglu(&self, pairs: Pairs) -> Self {
        let [gate, up] = self.halves(pairs);
        gate.gelu() * up
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $variant:ident: $visibility:vis fn $name:ident($x:ident $(, $operand:ident)*) $body:block)*) => {
        #[allow(dead_code, reason = "some private entries serve the graph's own nodes alone")]
        impl<'a> Expr<'a> {$(
            $(#[$doc])*
            $visibility fn $name(&self $(, $operand: impl Into<Self>)*) -> Self {
                Self::new(Kind::Elementwise(Op::Apply(Function::$variant)), vec![self.clone() $(, $operand.into())*])
            }
        )*}
    };
}
function_table!(methods);

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Expr<'_> {
            fn from(number: $type) -> Self {
                Self::new(Kind::Number(number.into()), Vec::new())
            }
        }
    )*};
}
numbers!(f32, f64, i32, u32, i64, Complex<f32>, Complex<f64>, Complex<i32>, Complex<u32>, Complex<i64>, Scalar);

impl<'a> From<&Self> for Expr<'a> {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl<'a, T: Element> From<View<'a, T>> for Expr<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self::input(view.borrowed)
    }
}

impl<'a, T: Element> From<&'a Matrix<T>> for Expr<'a> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view().into()
    }
}

impl<'a, T: Element> View<'a, T> {
    /// This vector as an expression with one value for each row of the product. It may be a row or a column, or a
    /// batch of either.
    pub fn per_row(self) -> Expr<'a> {
        self.vector("per_row", 1)
    }

    /// This vector as an expression with one value for each column of the product, as [`per_row`](Self::per_row).
    pub fn per_column(self) -> Expr<'a> {
        self.vector("per_column", 0)
    }

    /// Orients this vector so that the axis `single` has size 1.
    fn vector(self, method: &str, single: usize) -> Expr<'a> {
        let layout = self.layout();
        match [2 + single, 3 - single].map(|axis| layout.shape[axis]) {
            [1, _] => self.into(),
            [_, 1] => self.t().into(),
            _ => Expr::invalid(Error::invalid(format!(
                "{method}() takes a vector, but was given a {layout} matrix: pass one row or one column of it"
            ))),
        }
    }
}

impl<T: Element> Matrix<T> {
    /// See [`View::per_row`].
    pub fn per_row(&self) -> Expr<'_> {
        self.view().per_row()
    }

    /// See [`View::per_column`].
    pub fn per_column(&self) -> Expr<'_> {
        self.view().per_column()
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr(depth {})", self.0.depth)
    }
}
