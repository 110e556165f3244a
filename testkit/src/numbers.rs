//! The real element types from their definitions: the value of each bit pattern, and the rounding of any value.

use anygemm::DType::{self, *};
use anygemm::Rounding;

/// The bits of a float's exponent and fraction.
fn fields(dtype: DType) -> [i32; 2] {
    match dtype {
        Bf16 => [8, 7],
        F16 => [5, 10],
        F32 => [8, 23],
        E4m3 => [4, 3],
        E5m2 => [5, 2],
        _ => panic!("{dtype} is no narrow float"),
    }
}

/// The exponent of the smallest normal number.
fn least_exponent(dtype: DType) -> i32 {
    2 - (1 << (fields(dtype)[0] - 1))
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn exponent(dtype: DType, x: f64) -> i32 {
    ((x.abs().to_bits() >> 52) as i32 - 1023).max(least_exponent(dtype))
}

/// The distance from `x`, if the type has it, to its neighbour away from zero.
pub fn step(dtype: DType, x: f64) -> f64 {
    if dtype.is_integer() { 1.0 } else { power_of_two(exponent(dtype, x) - fields(dtype)[1]) }
}

/// The least and the largest finite value.
pub fn range(dtype: DType) -> [f64; 2] {
    let most = match dtype {
        I8 => return [-128.0, 127.0],
        U8 => return [0.0, 255.0],
        I32 => return [-2_147_483_648.0, 2_147_483_647.0],
        U32 => return [0.0, 4_294_967_295.0],
        I64 => return [i64::MIN as f64, i64::MAX as f64],
        F64 => f64::MAX,
        E4m3 => 448.0,
        _ => (2.0 - step(dtype, 1.0)) * power_of_two(1 - least_exponent(dtype)),
    };
    [-most, most]
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype {
        I8 => (bits as i8).into(),
        I32 => (bits as i32).into(),
        I64 => bits.cast_signed() as f64,
        U8 | U32 => bits as f64,
        F64 => f64::from_bits(bits),
        _ => {
            let [exponents, fractions] = fields(dtype);
            let (top, one) = ((1 << exponents) - 1, 1 << fractions);
            let magnitude = match (bits >> fractions & top, bits % one) {
                (15, 7) if dtype == E4m3 => f64::NAN,
                (biased, 0) if biased == top && dtype != E4m3 => f64::INFINITY,
                (biased, _) if biased == top && dtype != E4m3 => f64::NAN,
                (0, fraction) => fraction as f64 * step(dtype, 0.0),
                (biased, fraction) => (one + fraction) as f64 * step(dtype, 0.0) * power_of_two(biased as i32 - 1),
            };
            if bits >> (exponents + fractions) == 1 { -magnitude } else { magnitude }
        }
    }
}

/// The bits of a value that the type has, in the lower end.
pub fn encode(dtype: DType, x: f64) -> u64 {
    match dtype {
        F64 => x.to_bits(),
        _ if dtype.is_integer() => (x as i64).cast_unsigned(),
        _ => {
            let [exponents, fractions] = fields(dtype);
            let magnitude = match x {
                _ if x.is_nan() => (1 << (exponents + fractions)) - 1,
                _ if x.is_infinite() => ((1 << exponents) - 1) << fractions,
                _ => {
                    (((exponent(dtype, x) - least_exponent(dtype)) as u64) << fractions)
                        + (x.abs() / step(dtype, x)) as u64
                }
            };
            u64::from(x.is_sign_negative()) << (exponents + fractions) | magnitude
        }
    }
}

/// IEEE 754's conversion, except that integers and 8-bit floats always saturate, and NaN is the integer 0.
pub fn cast(dtype: DType, x: f64, rounding: Rounding, saturates: bool) -> f64 {
    let [least, most] = range(dtype);
    let x = if saturates || dtype.is_integer() || dtype.size() == 1 { x.clamp(least, most) } else { x };
    if !x.is_finite() || dtype == F64 {
        return if dtype.is_integer() { 0.0 } else { x };
    }
    let steps = x / step(dtype, x);
    let (steps, outwards) = match rounding {
        Rounding::NearestEven => (steps.round_ties_even(), true),
        Rounding::TowardZero => (steps.trunc(), false),
        Rounding::Down => (steps.floor(), x < 0.0),
        _ => (steps.ceil(), x > 0.0),
    };
    let (rounded, beyond) = (steps * step(dtype, x), if outwards { f64::INFINITY } else { most });
    if (least..=most).contains(&rounded) { rounded } else { beyond.copysign(x) }
}

/// What an output of this type holds for `x`.
pub fn stored(dtype: DType, x: f64) -> f64 {
    cast(dtype, x, Rounding::NearestEven, false)
}
