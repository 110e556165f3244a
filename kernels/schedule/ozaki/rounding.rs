//! From a float to an integer of several words, and back. The lowest word comes first, and exponents wrap.

use super::float::{Float, Format, SIGN, any, at_least, leading_zeros};
use crate::ir::{self, Value, Variable};

fn bit(condition: Value) -> Value {
    condition.select(1, 0)
}

/// Shifts by less than a word, into one more word.
fn shifted_left(words: &[Value], bits: Value) -> Vec<Value> {
    let (zero, back) = (Value::from(0), bits ^ 31);
    let pairs = words.iter().chain([&zero]).zip([&zero].into_iter().chain(words));
    let part = |word: Value, part: &dyn Fn() -> Value| if word == zero { zero } else { part() };
    pairs.map(|(&own, &below)| part(own, &|| own << bits) | part(below, &|| below >> 1 >> back)).collect()
}

/// Adds a `carry` of 0 or 1.
fn incremented(words: impl IntoIterator<Item = Value>, mut carry: Value) -> Vec<Value> {
    let add = |word: Value| {
        let sum = word + carry;
        carry = bit(sum.lt(carry));
        sum
    };
    words.into_iter().map(add).collect()
}

/// The magnitude plus a `carry` of 0 or 1, negated where `is_negative`.
fn signed(magnitude: &[Value], carry: Value, is_negative: Value) -> Vec<Value> {
    let mask = is_negative.select(u32::MAX, 0);
    incremented(magnitude.iter().map(|&word| word ^ mask), (carry ^ mask) & 1)
}

/// The integer nearest to `number` · 2^`scale`, in two's complement. It must fit in so many `words`.
pub fn to_integer(number: &Float, scale: Value, words: usize) -> Vec<Value> {
    // The significand is placed in a row of words: some that take what is far too small, one after the point, and
    // then the result.
    let (Format { fraction, bias }, point) = (number.format, number.significand.len() as u32 + 2);
    let place = at_least(number.exponent + scale + (32 * point).wrapping_sub(bias + fraction), 0);
    let (shifted, first) = (shifted_left(&number.significand, place % 32), place / 32);
    let word = |index: u32| {
        (0..).zip(&shifted).fold(Value::from(0), |other, (own, &word)| first.is(index - own).select(word, other))
    };
    let magnitude: Vec<_> = (point..point + words as u32).map(word).collect();
    signed(&magnitude, word(point - 1) >> 31, number.is_negative)
}

/// The words of the float nearest to `integer` · 2^`scale`, with ties to even.
pub fn to_float(integer: &[Value], scale: Value, format: Format) -> Vec<Value> {
    let is_negative = integer[integer.len() - 1].ge(SIGN);
    let (significand, highest) = normalised(signed(integer, 0.into(), is_negative), format.words());
    let is_zero = significand[format.words() - 1].is(0);
    let (significand, exponent) = subnormal(significand, is_zero.select(1, highest + scale + format.bias));

    let dropped = 31 - format.exponent_shift();
    let above = |index: usize| significand.get(index + 1).map_or(0.into(), |&word| word << (32 - dropped));
    let mut kept: Vec<_> = (0..format.words()).map(|index| significand[index] >> dropped | above(index)).collect();
    let carry = ((significand[0] % (1 << dropped)) + (kept[0] & 1) + ((1 << (dropped - 1)) - 1)) >> dropped;
    // The leading one adds to the exponent, and so does a carry out of the fraction.
    kept[format.words() - 1] = kept[format.words() - 1] + ((exponent - 1) << format.exponent_shift());

    let (is_special, mut words) = (is_zero | exponent.gt(2 * format.bias), incremented(kept, carry));
    let upper = is_special.select(is_zero.select(0, format.infinity()), words.pop().expect("a float has a word"));
    let lower = words.into_iter().map(|word| is_special.select(0, word));
    lower.chain([upper | is_negative.select(SIGN, 0)]).collect()
}

/// The `count` words that start with a magnitude's highest one, and the place of that. The last bit stands for all
/// that follow.
fn normalised(mut words: Vec<Value>, count: usize) -> (Vec<Value>, Value) {
    let (length, mut highest) = (words.len(), Value::from(32 * words.len() as u32 - 1));
    for step in (0..length.next_power_of_two().ilog2()).rev().map(|power| 1 << power) {
        let is_empty = any(&words[length - step..]).is(0);
        let below = |index: usize| index.checked_sub(step).map_or(0.into(), |index| words[index]);
        words = (0..length).map(|index| is_empty.select(below(index), words[index])).collect();
        highest = highest - is_empty.select(32 * step as u32, 0);
    }
    let zeros = leading_zeros(words[length - 1]) % 32;
    let (rest, upper) = words.split_at(length - count - 1);
    let mut upper = shifted_left(upper, zeros);
    upper[1] = upper[1] | bit((any(rest) | upper[0]).gt(0));
    (upper[1..=count].into(), highest - zeros)
}

/// Shifts a significand down until its exponent is at least 1. That is rare, so it goes a bit at a time.
fn subnormal(significand: Vec<Value>, exponent: Value) -> (Vec<Value>, Value) {
    let (words, least) = (Vec::from_iter(significand.into_iter().map(Variable::new)), at_least(exponent, 1));
    ir::count(0, (least - exponent).min(32 * words.len() as u32), 1, |_| {
        let old: Vec<_> = words.iter().map(|word| word.get()).collect();
        for (index, word) in words.iter().enumerate() {
            let (above, lost) = (old.get(index + 1).map_or(0.into(), |&word| word << 31), u32::from(index == 0));
            word.set(old[index] >> 1 | above | old[index] & lost);
        }
    });
    (words.into_iter().map(Variable::get).collect(), least)
}
