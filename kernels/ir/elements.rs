//! The conversions between words and elements. They count in *parts*: a complex element is two of its part's type.

use super::apply;
use super::value::{Type, Value};
use crate::problem::DType;
use crate::problem::op::Op;

/// The type in which a value of `dtype` is held without loss.
pub fn holder(dtype: DType) -> Type {
    match dtype.part() {
        DType::F64 => Type::F64,
        DType::I64 => Type::I64,
        DType::I8 | DType::I32 => Type::I32,
        DType::U8 | DType::U32 => Type::U32,
        _ => Type::F32,
    }
}

/// The `index`th field of `bytes`, up to 4, in the lower end of a word of zeros.
pub fn field(words: &[Value], bytes: u32, index: usize) -> Value {
    let (word, shift) = (words[index * bytes as usize / 4], index as u32 * bytes % 4 * 8);
    if shift + 8 * bytes == 32 { word >> shift } else { (word >> shift) & ((1 << (8 * bytes)) - 1) }
}

/// Packs fields of `bytes` each, or whole words, into words.
pub fn join(fields: &[Value], bytes: u32) -> Vec<Value> {
    let word = |fields: &[Value]| {
        (0..).zip(fields).fold(0.into(), |word: Value, (at, &field)| word | field << (8 * bytes * at))
    };
    fields.chunks(4_u32.div_ceil(bytes) as usize).map(word).collect()
}

/// The `index`th part in `words`, in its [`holder`].
pub fn element(dtype: DType, words: &[Value], index: usize) -> Value {
    let (part, from_f16) = (dtype.part(), |word| apply(Type::F32, Op::FromF16, &[word]));
    match part {
        _ if dtype == DType::Ci4 => (((words[index / 8] >> (index as u32 % 8 * 4) & 0xf) ^ 8) - 8).bitcast(Type::I32),
        DType::Bf16 if index.is_multiple_of(2) => (words[index / 2] << 16).bitcast(Type::F32),
        DType::Bf16 => (words[index / 2] & 0xffff_0000).bitcast(Type::F32),
        DType::F16 => from_f16(words[index / 2] >> (index as u32 % 2 * 16)),
        DType::E5m2 => from_f16(field(words, 1, index) << 8),
        DType::E4m3 => {
            // As an f16, whose exponent has one more bit and a bias that is larger by 8.
            let (byte, magnitude) = (field(words, 1, index), field(words, 1, index) & 0x7f);
            magnitude.is(0x7f).select(f32::NAN, from_f16((byte & 0x80) << 8 | magnitude << 7) * 256.0)
        }
        DType::E8m0 => {
            // The least is subnormal in f32, and the largest stands for NaN.
            let byte = field(words, 1, index);
            (byte << 23 | (byte.is(0) | byte.is(0xff)).select(1 << 22, 0)).bitcast(Type::F32)
        }
        DType::I8 => ((field(words, 1, index) ^ 0x80) - 0x80).bitcast(Type::I32),
        DType::U8 => field(words, 1, index),
        _ => Value::from_words(holder(part), &words[index * part.size() / 4..]),
    }
}

/// The first `count` parts in `words`, each in its [`holder`].
pub fn unpack(dtype: DType, words: &[Value], count: u32) -> Vec<Value> {
    (0..count as usize).map(|index| element(dtype, words, index)).collect()
}

/// Rounds numbers of any type to parts of `dtype`, once and to nearest even, and packs them into words. Integers and
/// 8-bit floats saturate, and NaN becomes the integer 0.
pub fn pack(dtype: DType, values: &[Value]) -> Vec<Value> {
    let (part, bytes) =
        (dtype.part(), |byte: &dyn Fn(Value) -> Value| join(&values.iter().copied().map(byte).collect::<Vec<_>>(), 1));
    match part {
        DType::Bf16 | DType::F16 => {
            let single: Vec<_> = values.iter().copied().map(sticky_f32).collect();
            single.chunks(2).map(|two| apply(Type::U32, Op::Pack(part), &[two[0], two[two.len() - 1]])).collect()
        }
        DType::E4m3 => bytes(&|value| fp8(sticky_f32(value), part, 3)),
        DType::E5m2 => bytes(&|value| fp8(sticky_f32(value), part, 2)),
        DType::U8 if values.iter().all(|value| value.ty == Type::U32) => {
            values.iter().map(|value| value.min(0xff)).collect::<Vec<_>>().chunks(4).map(low_bytes).collect()
        }
        DType::I8 | DType::U8 => {
            let [least, most] = part.range().map(|bound| Value::number(Type::I32, bound));
            bytes(&|value| value.convert(Type::I32).max(least).min(most).bitcast(Type::U32) & 0xff)
        }
        _ => values.iter().flat_map(|value| value.convert(holder(part)).words()).collect(),
    }
}

/// An f32 that rounds to any narrower type as `value` does: if it is inexact, its last bit is set.
fn sticky_f32(value: Value) -> Value {
    let nearest = value.convert(Type::F32);
    if value.ty != Type::F64 {
        return nearest;
    }
    let (bits, back) = (nearest.bitcast(Type::U32), nearest.convert(Type::F64).abs());
    let truncated = value.abs().lt(back).select(bits - 1, bits);
    value.abs().is(back).select(bits, truncated | 1).bitcast(Type::F32)
}

/// The byte of a float with `fraction` bits after the point.
fn fp8(value: Value, dtype: DType, fraction: u32) -> Value {
    let (bias, dropped) = ((1 << (6 - fraction)) - 1, f32::MANTISSA_DIGITS - 1 - fraction);
    let magnitude = value.abs().min(dtype.range()[1] as f32);
    let bits = magnitude.bitcast(Type::U32);
    let normal = ((bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped) - ((127 - bias) << fraction);
    // This number's last bit is worth one subnormal step, so adding it rounds.
    let grid = 2_f32.powi(1 - bias as i32 + dropped as i32);
    let subnormal = (magnitude + grid).bitcast(Type::U32) - grid.to_bits();
    let code = magnitude.lt(2_f32.powi(1 - bias as i32)).select(subnormal, normal);
    // Of e5m2's three NaN codes, the `float8` crate's `is_nan` knows only this one.
    let nan = if dtype == DType::E5m2 { 0x7e } else { 0x7f };
    value.is(value).select(code | (value.bitcast(Type::U32) >> 24 & 0x80), nan)
}

/// Two words of interleaved complex bytes as one of real parts and one of imaginary parts.
pub fn deinterleave(words: [Value; 2]) -> [Value; 2] {
    [0x6240, 0x7351].map(|bytes| permute(words, bytes))
}

/// Each hexadecimal digit of `bytes` names one of the eight bytes of `words`.
pub fn permute(words: [Value; 2], bytes: u32) -> Value {
    apply(Type::U32, Op::Permute(bytes), &words.map(|word| word.expect(Type::U32)))
}

/// The lowest bytes of up to four words, as one word. Any bytes after them are unspecified.
pub fn low_bytes(words: &[Value]) -> Value {
    let pair = |pair: &[Value]| if let [low, high] = *pair { permute([low, high], 0x40) } else { pair[0] };
    words.chunks(2).map(pair).reduce(|low, high| permute([low, high], 0x5410)).expect("there is a word")
}

/// `sum` plus the four products of the bytes of two words, each signed or not.
pub fn dot(words: [Value; 2], signed: [bool; 2], sum: Value) -> Value {
    apply(sum.ty, Op::Dot(signed), &[words[0], words[1], sum])
}
