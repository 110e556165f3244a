//! The two ways in which a whole number can be wrong: it passes 64 bits, or its output cannot hold it. These are
//! the tests on the host's numbers.

use super::functions::Function;
use super::host::Host;
use crate::problem::dtype::DType;

/// The floats of the type `from` that round into an integer type are at least the first of these, and below the second.
/// From 2⁵³ on an f64 has lost the last digits of the whole numbers that went into it, so it has no exact integer.
pub fn float_bounds(from: DType, dtype: DType) -> [f64; 2] {
    let exact = if from == DType::F64 { (1_u64 << f64::MANTISSA_DIGITS) as f64 } else { f64::INFINITY };
    let [least, most] = dtype.range();
    [least.max(1.0 - exact), (most + 1.0).min(exact)]
}

/// `function` of the operands, or roughly its result if that passes 64 bits.
#[inline(always)]
pub fn checked_on_host(function: Function, [x, y]: [i64; 2]) -> Result<i64, f32> {
    let (exact, operands) = match function {
        Function::Plus => (x.checked_add(y), 2),
        Function::Minus => (x.checked_sub(y), 2),
        Function::Times => (x.checked_mul(y), 2),
        Function::Negated => (x.checked_neg(), 1),
        Function::Abs => (x.checked_abs(), 1),
        Function::Raised => (x.checked_mul(1 << 32), 1),
        _ => unreachable!("{function:?} cannot overflow"),
    };
    exact.ok_or_else(|| function.apply(&[x as f32, y as f32][..operands]))
}

/// The nearest integer of the type `N`, if `number` lies in its range.
#[inline(always)]
pub fn fit_on_host<F: Host, N: Host>(number: F) -> Option<N> {
    if F::DTYPE.is_integer() {
        return Some(N::converted(number)).filter(|fitted| fitted.whole() == number.whole());
    }
    let (rounded, [least, end]) = (number.double().round_ties_even(), float_bounds(F::DTYPE, N::DTYPE));
    (least..end).contains(&rounded).then(|| N::from_double(rounded))
}
