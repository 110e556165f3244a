//! Infinities and NaNs on a chip without f64. A sum that meets one is not finite, so only the signs of its other terms
//! matter, and f32 can work it out.

use super::float::{Float, Format, SIGN, any};
use super::{Window, operand, scheme};
use crate::ir::{self, Type, Value, Variable};
use crate::problem::Terms;

/// The words of an element whose row of A or column of B is not finite.
pub fn sum(window: Window<'_>, position: [Value; 2]) -> Vec<Value> {
    let (spec, dtype) = (window.frame.spec, scheme(window.frame.spec).dtype);
    let (terms, operands) =
        (Terms { dtype, conjugate: spec.method.conjugate }, [0, 1].map(|it| operand::tensor(window, it)));
    let (sums, k) = (Vec::from_iter((0..dtype.parts()).map(|_| Variable::new(0.0))), Variable::new(0));
    ir::repeat(|| {
        let [a, b] = [0, 1].map(|input| {
            let parts = operand::fetch(operands[input], [window.line(input, position[input]), k.get()], vec![[0, 0]]);
            Vec::from_iter(parts[0].iter().map(stand_in))
        });
        for term in terms.all() {
            let (sum, a) = (sums[term.accumulator], a[term.parts[0]]);
            sum.set(if term.negated { -a } else { a }.fma(b[term.parts[1]], sum.get()));
        }
        k.set(k.get() + 1);
        let is_open = sums.iter().fold(Value::from(false), |any, sum| any | sum.get().is(sum.get()));
        is_open & k.get().lt(operands[0].extent(1))
    });
    let (parts, infinity) = (Vec::from_iter(sums.iter().map(|sum| sum.get())), Format::of(dtype).infinity());
    let upper = |part: Value| part.is(part).select(part.bitcast(Type::U32) & SIGN | infinity, !SIGN);
    terms.finish(&parts).into_iter().flat_map(|part| [0.into(), upper(part)]).collect()
}

/// 0, ±1, an infinity or NaN.
fn stand_in(number: &Float) -> Value {
    let (lower, is_exactly) = (&number.significand[..number.significand.len() - 1], |size| number.size.is(size));
    let special = (is_exactly(number.format.infinity()) & any(lower).is(0)).select(f32::INFINITY, f32::NAN);
    let size = number.is_finite().select(number.is_zero().select(0.0, 1.0), special);
    number.is_negative.select(-size, size)
}
