//! 2ˣ and log₂ x in f64, for which GPUs have no instruction.

use std::f64::consts::{LN_2, LOG2_E};

use super::value::{Type, Value};
use crate::problem::epilogue::Real;

const BIAS: u32 = 1023;
/// Where the exponent starts in the upper word.
const EXPONENT: u32 = 20;
/// Beyond this exponent the result is 0 or infinite.
const MAX_EXPONENT: f64 = 1100.0;

/// 2ˣ, as a power of two times Taylor's series for the rest of x, which is at most ½.
pub fn exp2(x: Value) -> Value {
    let x = Real(x).within([-MAX_EXPONENT, MAX_EXPONENT]);
    let (whole, mut series) = (x.round(), [1.0; 14]);
    for power in 1..series.len() {
        series[13 - power] = series[14 - power] * LN_2 / power as f64;
    }
    // Two factors, since one could leave the range of normal numbers.
    let biased = (whole + f64::from(2 * BIAS)).0.convert(Type::U32);
    let power = |biased: Value| Real(Value::from_words(Type::F64, &[0.into(), biased << EXPONENT]));
    ((x - whole).polynomial(&series) * power(biased / 2) * power(biased - biased / 2)).0
}

/// log₂ x, as the exponent plus 2·atanh((m − 1) / (m + 1)) / ln 2 for a mantissa m from √½ to √2.
pub fn log2(x: Value) -> Value {
    const ROOT_OF_HALF: u32 = 0x3fe6_a09e;
    const LIFT: f64 = 64.0;
    let x = Real(x);
    let words = x.if_below(f64::MIN_POSITIVE, x * LIFT.exp2(), x).0.words();
    let shifted = words[1] + ((BIAS << EXPONENT) - ROOT_OF_HALF);
    let exponent =
        Real((shifted >> EXPONENT).convert(Type::F64)) - f64::from(BIAS) - x.if_below(f64::MIN_POSITIVE, LIFT, 0.0);
    let mantissa = Real(Value::from_words(Type::F64, &[words[0], shifted % (1 << EXPONENT) + ROOT_OF_HALF]));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series: Vec<_> = (0..11).rev().map(|power| 2.0 * LOG2_E / f64::from(2 * power + 1)).collect();
    let ordinary = x.if_below(f64::INFINITY, (ratio * ratio).polynomial(&series).fma(ratio, exponent), x);
    x.if_equal(0.0, f64::NEG_INFINITY, x.if_below(0.0, f64::NAN, ordinary)).0
}
