//! The host's numbers, which mean the same as a kernel's.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::real::Number;
use crate::problem::dtype::DType;
use crate::problem::op::Op;

/// A number that the CPU evaluates epilogues in.
pub trait Host: Number + bytemuck::Pod + Default + Send + Sync {
    const DTYPE: DType;

    /// The nearest float, or the integer towards zero within the type's range.
    fn from_double(value: f64) -> Self;
    /// The nearest float, or the integer that it wraps to.
    fn from_whole(value: i64) -> Self;
    fn double(self) -> f64;
    fn whole(self) -> i64;

    /// Converts as [`Op::Convert`](super::Op::Convert) does.
    #[inline(always)]
    fn converted<N: Host>(from: N) -> Self {
        if N::DTYPE.is_integer() { Self::from_whole(from.whole()) } else { Self::from_double(from.double()) }
    }

    /// An f32 that rounds to any narrower type as this number does: if it is inexact, its last bit is set.
    #[inline(always)]
    fn sticky(self) -> f32 {
        let (exact, nearest) = (self.double(), self.double() as f32);
        if Self::DTYPE != DType::F64 || f64::from(nearest) == exact {
            return nearest;
        }
        f32::from_bits((nearest.to_bits() - u32::from(exact.abs() < f64::from(nearest).abs())) | 1)
    }
}

macro_rules! numbers {
    ($($type:ident $dtype:ident, |$x:ident| { $($arms:tt)* })*) => {$(
        impl Host for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn from_double(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn from_whole(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn double(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn whole(self) -> i64 {
                self as i64
            }
        }

        impl Number for $type {
            #[inline(always)]
            fn dtype(self) -> DType {
                DType::$dtype
            }

            #[inline(always)]
            fn constant(self, value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn compute(op: Op, $x: &[Self]) -> Self {
                match op {
                    $($arms)*
                    Op::Min => $x[0].min($x[1]),
                    Op::Max => $x[0].max($x[1]),
                    _ => unreachable!("{op:?} is not defined on {}", Self::DTYPE),
                }
            }

            #[inline(always)]
            fn choose(op: Op, [x, y]: [Self; 2], then: Self, otherwise: Self) -> Self {
                if if op == Op::Less { x < y } else { x == y } { then } else { otherwise }
            }

            fn narrowed(self, dtype: DType, steps: i32) -> Self {
                Self::from_double(narrowed(self, dtype, steps).into())
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ident $dtype:ident),*) => {$(numbers! {
        $type $dtype, |x| {
            Op::Add => x[0] + x[1],
            Op::Sub => x[0] - x[1],
            Op::Mul => x[0] * x[1],
            Op::Div => x[0] / x[1],
            Op::Fma => x[0].mul_add(x[1], x[2]),
            Op::Min | Op::Max if x[0].is_nan() || x[1].is_nan() => Self::NAN,
            Op::Negate => -x[0],
            Op::Abs => x[0].abs(),
            Op::Round => x[0].round_ties_even(),
            Op::Exp2 => x[0].exp2(),
            Op::Log2 => x[0].log2(),
            Op::Sqrt => x[0].sqrt(),
            Op::Reciprocal => x[0].recip(),
        }
    })*};
}
floats!(f32 F32, f64 F64);

macro_rules! integers {
    ($($type:ident $dtype:ident),*) => {$(numbers! {
        $type $dtype, |x| {
            Op::Add => x[0].wrapping_add(x[1]),
            Op::Sub => x[0].wrapping_sub(x[1]),
            Op::Mul => x[0].wrapping_mul(x[1]),
            Op::Fma => x[0].wrapping_mul(x[1]).wrapping_add(x[2]),
            Op::Negate => x[0].wrapping_neg(),
            Op::Abs => x[0].abs_diff(0) as Self,
            Op::And => x[0] & x[1],
            Op::ShiftRight => x[0] >> x[1],
        }
    })*};
}
integers!(i32 I32, u32 U32, i64 I64);

fn narrowed(value: impl Host, dtype: DType, steps: i32) -> f32 {
    let (sticky, short, byte) = (value.sticky(), steps as i16, steps as i8);
    match dtype {
        DType::Bf16 => bf16::from_bits(bf16::from_f32(sticky).to_bits().wrapping_add_signed(short)).to_f32(),
        DType::F16 => f16::from_bits(f16::from_f32(sticky).to_bits().wrapping_add_signed(short)).to_f32(),
        DType::E4m3 => F8E4M3::from_bits(F8E4M3::from_f32(sticky).to_bits().wrapping_add_signed(byte)).to_f32(),
        DType::E5m2 => F8E5M2::from_bits(F8E5M2::from_f32(sticky).to_bits().wrapping_add_signed(byte)).to_f32(),
        _ => f32::from_bits((value.double() as f32).to_bits().wrapping_add_signed(steps)),
    }
}
