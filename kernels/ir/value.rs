//! Values, variables and the arithmetic on them.

use std::fmt;

use super::collective::Matrix;
use super::{apply, assign};
use crate::problem::DType;
use crate::problem::op::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    /// Only intrinsics compute on it.
    U16,
    U32,
    U64,
    I32,
    I64,
    F32,
    F64,
    /// A byte address in device memory.
    Global,
    /// A byte address in the block's shared memory.
    Shared,
    /// The address of a parameter of this many bytes, which only intrinsics read.
    Blob(u32),
    /// A type of the printer's own language, which only intrinsics compute on.
    Native(&'static str),
    /// Only collectives compute on it.
    Matrix(Matrix),
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The 32-bit registers of a number.
    pub fn words(self) -> u32 {
        if matches!(self, Self::U64 | Self::I64 | Self::F64) { 2 } else { 1 }
    }
}

/// A constant, or a name that is set once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub ty: Type,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Bits(u64),
    Name(u32),
}

impl Value {
    pub(super) fn named(ty: Type, name: u32) -> Self {
        Self { ty, origin: Origin::Name(name) }
    }

    fn bits(ty: Type, bits: u64) -> Self {
        Self { ty, origin: Origin::Bits(if ty.words() == 2 { bits } else { bits & u64::from(u32::MAX) }) }
    }

    /// The nearest constant of a numeric type.
    pub fn number(ty: Type, number: f64) -> Self {
        let bits = match ty {
            Type::F64 => number.to_bits(),
            Type::F32 => (number as f32).to_bits().into(),
            Type::I32 => (number as i32).cast_unsigned().into(),
            Type::I64 => (number as i64).cast_unsigned(),
            _ => (number as u32).into(),
        };
        Self::bits(ty, bits)
    }

    /// A constant of an integer type, which wraps.
    pub fn whole(ty: Type, number: i64) -> Self {
        Self::bits(ty, number.cast_unsigned())
    }

    pub fn constant(self) -> Option<u64> {
        match self.origin {
            Origin::Bits(bits) => Some(bits),
            Origin::Name(_) => None,
        }
    }

    pub fn name(self) -> Option<usize> {
        match self.origin {
            Origin::Name(name) => Some(name as usize),
            Origin::Bits(_) => None,
        }
    }

    #[track_caller]
    pub(super) fn expect(self, ty: Type) -> Self {
        assert!(self.ty == ty, "expected {ty:?}, found {:?}", self.ty);
        self
    }

    /// A 32-bit right operand widens to meet a 64-bit left one or a global address.
    #[track_caller]
    fn binary(self, op: Op, other: impl Into<Self>) -> Self {
        let other = match (self.ty, op) {
            (Type::U64, _) | (Type::Global, Op::Add) => other.into().widen(),
            (Type::Shared, Op::Add) => other.into().expect(Type::U32),
            (Type::Global | Type::Shared | Type::Blob(_) | Type::Native(_) | Type::Matrix(_), _) => {
                panic!("{op:?} is not defined on {:?}", self.ty)
            }
            (ty, _) => other.into().expect(ty),
        };
        let ty = if matches!(op, Op::Less | Op::Equal) { Type::Bool } else { self.ty };
        let is_signed = self.ty.is_float() || matches!(self.ty, Type::I32 | Type::I64);
        let folded = if is_signed { None } else { self.fold(op, other, ty) };
        folded.unwrap_or_else(|| apply(ty, op, &[self, other]))
    }

    fn fold(self, op: Op, other: Self, ty: Type) -> Option<Self> {
        let bits = match (op, self.constant(), other.constant()) {
            (Op::Add, Some(x), Some(y)) => x.wrapping_add(y),
            (Op::Sub, Some(x), Some(y)) => x.wrapping_sub(y),
            (Op::Mul, Some(x), Some(y)) => x.wrapping_mul(y),
            (Op::Div, Some(x), Some(y)) => x / y,
            (Op::Rem, Some(x), Some(y)) => x % y,
            (Op::And, Some(x), Some(y)) => x & y,
            (Op::Or, Some(x), Some(y)) => x | y,
            (Op::ShiftLeft, Some(x), Some(y)) => x << y,
            (Op::ShiftRight, Some(x), Some(y)) => x >> y,
            (Op::Xor, Some(x), Some(y)) => x ^ y,
            (Op::Less, Some(x), Some(y)) => (x < y).into(),
            (Op::Equal, Some(x), Some(y)) => (x == y).into(),
            (Op::Mul | Op::And, Some(0), _) | (Op::Mul | Op::And | Op::Less, _, Some(0)) | (Op::Rem, _, Some(1)) => 0,
            (Op::Add | Op::Sub | Op::Or | Op::Xor | Op::ShiftLeft | Op::ShiftRight, _, Some(0))
            | (Op::Mul | Op::Div, _, Some(1)) => return Some(self),
            (Op::Add | Op::Or | Op::Xor, Some(0), _) | (Op::Mul, Some(1), _) => return Some(other),
            (Op::And, _, Some(1)) if ty == Type::Bool => return Some(self),
            (Op::And, Some(1), _) if ty == Type::Bool => return Some(other),
            // The PTX assembler would run a whole division for these.
            (Op::Div, _, Some(y)) if ty == Type::U32 && y.is_power_of_two() => return Some(self >> y.ilog2()),
            (Op::Rem, _, Some(y)) if ty == Type::U32 && y.is_power_of_two() => return Some(self & (y as u32 - 1)),
            _ => return None,
        };
        Some(Self::bits(ty, bits))
    }

    pub fn lt(self, other: impl Into<Self>) -> Self {
        self.binary(Op::Less, other)
    }

    pub fn gt(self, other: impl Into<Self>) -> Self {
        other.into().lt(self)
    }

    pub fn ge(self, other: impl Into<Self>) -> Self {
        !self.lt(other)
    }

    pub fn is(self, other: impl Into<Self>) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.binary(Op::Min, other)
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.binary(Op::Max, other)
    }

    pub fn mul_high(self, other: Self) -> Self {
        self.binary(Op::MulHigh, other)
    }

    /// The difference, or 0 where it would wrap.
    pub fn saturating_sub(self, other: Self) -> Self {
        self - self.min(other)
    }

    /// `then` where this condition holds, else `otherwise`.
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let then = then.into();
        let otherwise = otherwise.into().expect(then.ty);
        match self.expect(Type::Bool).constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => apply(then.ty, Op::Select, &[self, then, otherwise]),
        }
    }

    /// `self · factor + addend`, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        if !self.ty.is_float() {
            return self * factor + addend;
        }
        apply(self.ty, Op::Fma, &[self, factor, addend].map(|value| value.expect(self.ty)))
    }

    pub fn abs(self) -> Self {
        if self.ty == Type::U32 { self } else { apply(self.ty, Op::Abs, &[self]) }
    }

    /// A shared address with some of its low bits inverted. They must lie within its claim's alignment.
    pub fn toggled(self, bits: Self) -> Self {
        if bits == 0.into() { self } else { apply(Type::Shared, Op::Xor, &[self.expect(Type::Shared), bits]) }
    }

    /// Converts as [`Op::Convert`] does.
    pub fn convert(self, ty: Type) -> Self {
        match (self.ty, ty) {
            _ if self.ty == ty => self,
            (Type::I32, Type::U32) => self.max(Self::number(Type::I32, 0.0)).bitcast(ty),
            (Type::U32, Type::I32) => self.min(i32::MAX as u32).bitcast(ty),
            (Type::I64, Type::I32 | Type::U32) => {
                let range = if ty == Type::I32 { DType::I32 } else { DType::U32 }.range();
                let [least, most] = range.map(|bound| Self::number(Type::I64, bound));
                self.max(least).min(most).wrapped(ty)
            }
            _ => apply(ty, Op::Convert, &[self]),
        }
    }

    /// Converts as [`convert`](Self::convert) does, except that one integer type becomes another by wrapping.
    pub fn wrapped(self, ty: Type) -> Self {
        match self.ty {
            _ if self.ty.is_float() || ty.is_float() || ty == Type::I64 => self.convert(ty),
            Type::I64 => self.words()[0].bitcast(ty),
            _ => self.bitcast(ty),
        }
    }

    /// The bits of a number, the lower word first.
    pub fn words(self) -> Vec<Self> {
        match self.ty {
            Type::F64 | Type::I64 | Type::U64 => [0, 1].map(|word| apply(Type::U32, Op::Word(word), &[self])).into(),
            _ => vec![self.bitcast(Type::U32)],
        }
    }

    /// The number that `words` start with.
    pub fn from_words(ty: Type, words: &[Self]) -> Self {
        if ty.words() == 2 { apply(ty, Op::Join, &words[..2]) } else { words[0].bitcast(ty) }
    }

    pub fn widen(self) -> Self {
        if self.ty == Type::U64 {
            return self;
        }
        match self.expect(Type::U32).constant() {
            Some(bits) => Self::bits(Type::U64, bits),
            None => apply(Type::U64, Op::Widen, &[self]),
        }
    }

    /// The same 32 bits as another type.
    pub fn bitcast(self, ty: Type) -> Self {
        assert!(matches!(
            (self.ty, ty),
            (Type::U32 | Type::I32 | Type::F32 | Type::Shared, Type::U32 | Type::I32 | Type::F32)
        ));
        match self.constant() {
            _ if self.ty == ty => self,
            Some(bits) => Self::bits(ty, bits),
            None => apply(ty, Op::Bitcast, &[self]),
        }
    }
}

/// A name, or an integer, as both PTX and OpenCL C write it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Name(name) => write!(f, "v{name}"),
            Origin::Bits(bits) => {
                assert!(!self.ty.is_float(), "each printer spells float constants in its own way");
                write!(f, "{bits}")
            }
        }
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::bits(Type::U32, number.into())
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::bits(Type::F32, number.to_bits().into())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::bits(Type::Bool, truth.into())
    }
}

impl std::ops::Not for Value {
    type Output = Self;

    fn not(self) -> Self {
        match self.expect(Type::Bool).constant() {
            Some(truth) => (truth == 0).into(),
            None => apply(Type::Bool, Op::Not, &[self]),
        }
    }
}

impl std::ops::Neg for Value {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { apply(self.ty, Op::Negate, &[self]) } else { Self::number(self.ty, 0.0) - self }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<T: Into<Value>> std::ops::$trait<T> for Value {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.binary(Op::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem Rem,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

/// A register that can be set again, to carry a value around a loop or out of a branch. An intrinsic that names it
/// works on it in place.
#[derive(Clone, Copy)]
pub struct Variable(Value);

impl Variable {
    pub fn new(initial: impl Into<Value>) -> Self {
        let initial = initial.into();
        Self(apply(initial.ty, Op::Copy, &[initial]))
    }

    pub fn zero(ty: Type) -> Self {
        Self::new(Value::number(ty, 0.0))
    }

    pub fn ty(self) -> Type {
        self.0.ty
    }

    pub fn get(self) -> Value {
        apply(self.0.ty, Op::Copy, &[self.0])
    }

    #[track_caller]
    pub fn set(self, value: impl Into<Value>) {
        assign(self.0, value.into());
    }

    /// Steps a counter that wraps to 0 at `period`, and says whether it wrapped.
    pub fn cycle(self, period: u32) -> Value {
        let next = self.get() + 1;
        let wrapped = next.is(period);
        self.set(wrapped.select(0, next));
        wrapped
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
