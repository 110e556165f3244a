//! The arithmetic in which a node is written once, for a kernel's values and for the host's numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use half::{bf16, f16};

use crate::kernels::DType;
use crate::kernels::ir::{self, Op, Type, Value};

/// What a device must be able to compute. Everything else is composed of these.
pub trait Number: Copy {
    /// A constant of the same type.
    fn constant(self, value: f64) -> Self;
    /// One of the IR's operations on floats.
    fn compute(op: Op, operands: &[Self]) -> Self;
    /// `then` where the comparison `op` holds, else `otherwise`.
    fn choose(op: Op, compared: [Self; 2], then: Self, otherwise: Self) -> Self;
    /// The nearest value of `dtype`, moved by `steps` of that type away from zero.
    fn narrowed(self, dtype: DType, steps: i32) -> Self;
}

impl Number for Value {
    fn constant(self, value: f64) -> Self {
        (value as f32).into()
    }

    fn compute(op: Op, operands: &[Self]) -> Self {
        ir::apply(Type::F32, op, operands)
    }

    fn choose(op: Op, compared: [Self; 2], then: Self, otherwise: Self) -> Self {
        ir::apply(Type::Bool, op, &compared).select(then, otherwise)
    }

    fn narrowed(self, dtype: DType, steps: i32) -> Self {
        ir::element(dtype, &[ir::pack(dtype, &[self])[0] + steps.cast_unsigned()], 0)
    }
}

impl Number for f32 {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn compute(op: Op, x: &[Self]) -> Self {
        match op {
            Op::Add => x[0] + x[1],
            Op::Sub => x[0] - x[1],
            Op::Mul => x[0] * x[1],
            Op::Div => x[0] / x[1],
            Op::Fma => x[0].mul_add(x[1], x[2]),
            Op::Min | Op::Max if x[0].is_nan() || x[1].is_nan() => Self::NAN,
            Op::Min => x[0].min(x[1]),
            Op::Max => x[0].max(x[1]),
            Op::Negate => -x[0],
            Op::Abs => x[0].abs(),
            Op::Exp2 => x[0].exp2(),
            Op::Log2 => x[0].log2(),
            Op::Sqrt => x[0].sqrt(),
            Op::Reciprocal => x[0].recip(),
            _ => unreachable!("{op:?} is not defined on floats"),
        }
    }

    #[inline(always)]
    fn choose(op: Op, [x, y]: [Self; 2], then: Self, otherwise: Self) -> Self {
        if if op == Op::Less { x < y } else { x == y } { then } else { otherwise }
    }

    fn narrowed(self, dtype: DType, steps: i32) -> Self {
        match dtype {
            DType::Bf16 => bf16::from_bits(bf16::from_f32(self).to_bits().wrapping_add_signed(steps as i16)).to_f32(),
            DType::F16 => f16::from_bits(f16::from_f32(self).to_bits().wrapping_add_signed(steps as i16)).to_f32(),
            DType::F32 => Self::from_bits(self.to_bits().wrapping_add_signed(steps)),
        }
    }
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
        /// NaN if either is, as `max` too.
        min(other) Min,
        max(other) Max,
        abs() Abs,
        exp2() Exp2,
        log2() Log2,
        sqrt() Sqrt,
        recip() Reciprocal,
    }

    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self(self.0.constant(value))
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
