//! Operations that SPIR-V lacks, or defines too loosely, written in the IR's simpler ones.

use std::collections::BTreeMap;

use crate::ir::{self, Op, Type, Value};
use crate::problem::DType;

/// The NaN of both 16-bit types.
const NAN: u32 = 0x7fff;

pub fn lower(op: Op, operands: &[Value]) -> Value {
    match (op, operands) {
        (Op::Min, &[x, y]) => (x.lt(y) | !x.is(x)).select(x, y),
        (Op::Max, &[x, y]) => (y.lt(x) | !x.is(x)).select(x, y),
        (Op::Round, &[x]) => round_double(x),
        (Op::Pack(DType::Bf16), &[low, high]) => to_bf16(low) >> 16 | to_bf16(high) & 0xffff_0000,
        (Op::Pack(_), &[low, high]) => to_f16(low) | to_f16(high) << 16,
        (Op::Permute(digits), &[low, high]) => permute([low, high], digits),
        (Op::Shuffle, &[low, high, digits]) => {
            let byte = |index: u32| {
                let place = digits >> (4 * index);
                (place & 4).is(0).select(low, high) >> (place % 4 * 8) & 0xff
            };
            ir::join(&[0, 1, 2, 3].map(byte), 1)[0]
        }
        _ => unreachable!("{op:?} has an instruction"),
    }
}

/// The integer for a `whole` float, given its conversion, which is undefined for NaN and outside the integer's range.
pub fn saturated(whole: Value, converted: Value) -> Value {
    let (ty, bits) = (converted.ty, 32 * converted.ty.words());
    let [least, end] = if ty == Type::U32 { [0, 1 << bits] } else { [-1_i128 << (bits - 1), 1 << (bits - 1)] };
    let [is_below, is_within] = [least, end].map(|bound| whole.lt(Value::number(whole.ty, bound as f64)));
    let [least, most, zero] = [least, end - 1, 0].map(|number| Value::whole(ty, number as i64));
    is_within.select(is_below.select(least, converted), whole.is(whole).select(most, zero))
}

/// What both sides of an f32 division are multiplied by. Vulkan may divide by multiplying with the reciprocal, so both
/// that and the divisor must be normal numbers.
pub fn divisor_scale(divisor: Value) -> Value {
    let [usual, down, up] = [1.0, 0.25, f64::from(1 << 24)].map(|scale| Value::number(Type::F32, scale));
    let magnitude = divisor.abs();
    magnitude.lt(f32::MIN_POSITIVE).select(up, magnitude.lt(f32::MIN_POSITIVE.recip()).select(usual, down))
}

/// Mesa's own rounding of an f64 can be optimised into none. From 2⁵² on every f64 is whole, so adding that rounds.
fn round_double(x: Value) -> Value {
    let (magnitude, grid) = (x.abs(), Value::number(Type::F64, f64::EPSILON.recip()));
    let (whole, sign) = ((magnitude + grid - grid).words(), x.words()[1] & (1 << 31));
    magnitude.lt(grid).select(Value::from_words(Type::F64, &[whole[0], whole[1] | sign]), x)
}

/// Adds what makes the bits above the `dropped` ones round to nearest even.
fn rounded(bits: Value, dropped: u32) -> Value {
    bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)
}

/// The bf16 is in the upper half. Rounding would turn some NaNs into infinities or zeros.
fn to_bf16(x: Value) -> Value {
    x.is(x).select(rounded(x.bitcast(Type::U32), 16), NAN << 16)
}

/// Vulkan leaves the rounding of its own conversion open.
fn to_f16(x: Value) -> Value {
    const INFINITY: u32 = 0x7c00;
    /// The last bit of this f32 is worth one subnormal step of f16, so adding it rounds.
    const GRID: f32 = 0.5;
    let (magnitude, sign) = (x.abs(), x.bitcast(Type::U32) >> 16 & 0x8000);
    let normal = (rounded(magnitude.bitcast(Type::U32), 13) >> 13) - ((127 - 15) << 10);
    let subnormal = (magnitude + GRID).bitcast(Type::U32) - GRID.to_bits();
    let code = magnitude.lt(half::f16::MIN_POSITIVE.to_f32()).select(subnormal, normal.min(INFINITY));
    x.is(x).select(code | sign, NAN)
}

/// Bytes of one word that move by the same distance share a shift and a mask.
fn permute(words: [Value; 2], digits: u32) -> Value {
    let mut masks = BTreeMap::<_, u32>::new();
    for to in 0..4 {
        let from = (digits >> (4 * to) & 7) as i32;
        *masks.entry((from as usize / 4, 8 * (to - from % 4))).or_default() |= 0xff << (8 * to);
    }
    let moved = |((word, distance), mask): ((usize, i32), u32)| match distance {
        0.. => words[word] << distance.unsigned_abs() & mask,
        _ => words[word] >> distance.unsigned_abs() & mask,
    };
    masks.into_iter().map(moved).fold(0.into(), |all: Value, bytes| all | bytes)
}
