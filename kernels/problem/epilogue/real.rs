//! The arithmetic in which a node is written once, for a kernel's values and for the host's numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::problem::dtype::DType;
use crate::problem::op::Op;

/// What a device must be able to compute. Everything else is composed of these.
pub trait Number: Copy {
    /// f32, f64, i32, u32 or i64. Integers wrap, and serve only the functions that keep whole numbers whole.
    fn dtype(self) -> DType;
    /// The nearest constant of the same type.
    fn constant(self, value: f64) -> Self;
    /// One of the IR's operations on numbers.
    fn compute(op: Op, operands: &[Self]) -> Self;
    /// `then` where the comparison `op` holds, else `otherwise`.
    fn choose(op: Op, compared: [Self; 2], then: Self, otherwise: Self) -> Self;
    /// The nearest value of `dtype`, a float of up to 32 bits, moved by `steps` of that type away from zero.
    fn narrowed(self, dtype: DType, steps: i32) -> Self;
}

/// A number with operators and methods, whose other operands may be literals.
#[derive(Clone, Copy)]
pub struct Real<N>(pub N);

/// A [`Real`] or a literal.
pub trait Operand<N>: Copy {
    fn beside(self, other: N) -> N;
}

impl<N: Number> Operand<N> for Real<N> {
    #[inline(always)]
    fn beside(self, _: N) -> N {
        self.0
    }
}

impl<N: Number> Operand<N> for f64 {
    #[inline(always)]
    fn beside(self, other: N) -> N {
        other.constant(self)
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident($($operand:ident),*) $op:ident,)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $method(self $(, $operand: impl Operand<N>)*) -> Self {
            Self(N::compute(Op::$op, &[self.0 $(, $operand.beside(self.0))*]))
        }
    )*};
}

impl<N: Number> Real<N> {
    methods! {
        fma(factor, addend) Fma,
        /// `min` and `max` give NaN if either operand is NaN.
        min(other) Min,
        max(other) Max,
        abs() Abs,
        round() Round,
        exp2() Exp2,
        log2() Log2,
        sqrt() Sqrt,
        recip() Reciprocal,
        /// `and` and `shift_right` take only i64.
        and(mask) And,
        shift_right(bits) ShiftRight,
    }

    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self(self.0.constant(value))
    }

    #[inline(always)]
    pub fn is_double(self) -> bool {
        self.0.dtype() == DType::F64
    }

    /// The nearest value from the least to the largest of `range`. NaN stays.
    #[inline(always)]
    pub fn within(self, [least, most]: [f64; 2]) -> Self {
        self.max(least).min(most)
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        (self * std::f64::consts::LOG2_E).exp2()
    }

    /// The polynomial with these coefficients, the highest power's first.
    #[inline(always)]
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        coefficients[1..].iter().fold(self.constant(coefficients[0]), |sum, &next| sum.fma(self, next))
    }

    #[inline(always)]
    pub fn if_below(self, other: impl Operand<N>, then: impl Operand<N>, otherwise: impl Operand<N>) -> Self {
        Self(N::choose(Op::Less, [self.0, other.beside(self.0)], then.beside(self.0), otherwise.beside(self.0)))
    }

    #[inline(always)]
    pub fn if_equal(self, other: impl Operand<N>, then: impl Operand<N>, otherwise: impl Operand<N>) -> Self {
        Self(N::choose(Op::Equal, [self.0, other.beside(self.0)], then.beside(self.0), otherwise.beside(self.0)))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident,)*) => {$(
        impl<N: Number, T: Operand<N>> $trait<T> for Real<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(N::compute(Op::$trait, &[self.0, other.beside(self.0)]))
            }
        }
    )*};
}

operators! {
    Add add,
    Sub sub,
    Mul mul,
    Div div,
}

impl<N: Number> Neg for Real<N> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(N::compute(Op::Negate, &[self.0]))
    }
}
