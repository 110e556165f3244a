//! An f32 or an f64 as the integers that it is made of.

use crate::ir::{self, Op, Type, Value};
use crate::problem::DType;
use crate::tile::Fetched;

pub const SIGN: u32 = 1 << 31;
/// The bits after the point of an f32, and the bias of its exponent.
pub const SINGLE: Format = Format { fraction: f32::MANTISSA_DIGITS - 1, bias: f32::MAX_EXP as u32 - 1 };
const DOUBLE: Format = Format { fraction: f64::MANTISSA_DIGITS - 1, bias: f64::MAX_EXP as u32 - 1 };

#[derive(Clone, Copy)]
pub struct Format {
    pub fraction: u32,
    pub bias: u32,
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        if dtype.part() == DType::F64 { DOUBLE } else { SINGLE }
    }

    pub fn words(self) -> usize {
        self.fraction.div_ceil(32) as usize
    }

    /// Where the exponent starts in the upper word.
    pub fn exponent_shift(self) -> u32 {
        self.fraction % 32
    }

    /// The upper word of an infinity.
    pub fn infinity(self) -> u32 {
        (2 * self.bias + 1) << self.exponent_shift()
    }
}

/// A finite one is ±significand · 2^(exponent − bias − fraction).
pub struct Float {
    pub format: Format,
    pub is_negative: Value,
    /// The upper word without its sign, which grows with the number's size.
    pub size: Value,
    pub exponent: Value,
    /// The lowest word first.
    pub significand: Vec<Value>,
}

impl Float {
    /// The real parts of an element.
    pub fn parts(element: &Fetched, format: Format) -> Vec<Self> {
        element.bits().chunks(format.words()).map(|words| Self::new(words, format)).collect()
    }

    fn new(words: &[Value], format: Format) -> Self {
        let (&upper, lower) = words.split_last().expect("a float has a word");
        let size = upper & !SIGN;
        let exponent = (size >> format.exponent_shift()).max(1);
        let significand = [lower, &[size - ((exponent - 1) << format.exponent_shift())]].concat();
        Self { format, is_negative: upper.ge(SIGN), size, exponent, significand }
    }

    pub fn is_zero(&self) -> Value {
        any(&self.significand).is(0)
    }

    pub fn is_finite(&self) -> Value {
        self.size.lt(self.format.infinity())
    }

    /// The zeros below the significand's lowest one.
    pub fn trailing_zeros(&self) -> Value {
        let (word, below) = match self.significand[..] {
            [low, high] => (low.is(0).select(high, low), low.is(0).select(32, 0)),
            _ => (self.significand[0], 0.into()),
        };
        below + 31 - leading_zeros(word & -word)
    }

    /// The first `bits` of the fraction.
    pub fn fraction(&self, bits: u32) -> Value {
        let own = self.format.exponent_shift();
        let fraction = self.size & ((1 << own) - 1);
        if bits < own { fraction >> (own - bits) } else { fraction << (bits - own) }
    }

    /// The significand as an f32 below 2, rounded down.
    pub fn leading(&self) -> Value {
        let normal = (self.fraction(SINGLE.fraction) | 1_f32.to_bits()).bitcast(Type::F32);
        normal - self.size.lt(1 << self.format.exponent_shift()).select(1.0, 0.0)
    }
}

/// The bits that any of the words has.
pub fn any(words: &[Value]) -> Value {
    words.iter().fold(0.into(), |any: Value, &word| any | word)
}

pub fn leading_zeros(word: Value) -> Value {
    ir::apply(Type::U32, Op::LeadingZeros, &[word])
}

/// The f32 power of two that has this biased exponent. It is 0 for 0.
pub fn power_of_two(exponent: Value) -> Value {
    (exponent << SINGLE.fraction).bitcast(Type::F32)
}

/// The larger of a word, taken as signed, and `least`.
pub fn at_least(word: Value, least: i32) -> Value {
    word.bitcast(Type::I32).max(Value::whole(Type::I32, least.into())).bitcast(Type::U32)
}
