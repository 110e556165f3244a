//! Interval arithmetic on what a device holds in an f32.

use std::fmt;

/// The most that a unit in the last place of an f32 is worth, relative to the value.
pub const ULP: f64 = f32::EPSILON as f64;
/// Below this an approximated function may give 0.
pub const TINY: f64 = f32::MIN_POSITIVE as f64;

/// The values from `low` to `high`.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub low: f64,
    pub high: f64,
}

impl Span {
    /// NaN and nothing else.
    pub const NAN: Self = Self::at(f64::NAN);
    /// Any number, or NaN.
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub const fn at(value: f64) -> Self {
        Self { low: value, high: value }
    }

    pub fn is_nan(self) -> bool {
        self.low.is_nan()
    }

    pub fn is_point(self) -> bool {
        self.low == self.high
    }

    pub fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    pub fn holds(self, value: f64) -> bool {
        self == Self::ANY || if value.is_nan() { self.is_nan() } else { self.low <= value && value <= self.high }
    }

    /// The least span that holds both.
    pub fn or(self, other: Self) -> Self {
        match [self.is_nan(), other.is_nan()] {
            [true, true] => Self::NAN,
            [false, false] => Self { low: self.low.min(other.low), high: self.high.max(other.high) },
            _ => Self::ANY,
        }
    }

    /// The image under a function that is monotonic in each operand, and so has its extremes at corners.
    pub fn corners<const N: usize>(operands: [Self; N], function: impl Fn([f64; N]) -> f64) -> Self {
        if operands.contains(&Self::ANY) {
            return Self::ANY;
        }
        let count = if operands.iter().all(|operand| operand.is_point()) { 1 } else { 1 << N };
        let side = |corner: usize, i: usize| if corner >> i & 1 == 0 { operands[i].low } else { operands[i].high };
        let image = |corner| Self::at(function(std::array::from_fn(|i| side(corner, i))));
        (1..count).map(image).fold(image(0), Self::or)
    }

    pub fn map(self, monotonic: impl Fn(f64) -> f64) -> Self {
        Self::corners([self], |[x]| monotonic(x))
    }

    pub fn nearest(self) -> Self {
        Self { low: f64::from(self.low as f32), high: f64::from(self.high as f32) }
    }

    /// The f32 values at most this far away. An infinity stays.
    pub fn within(self, relative: f64, absolute: f64) -> Self {
        let error = |x: f64| if x.is_finite() { (x.abs() * relative).max(0.0) + absolute } else { 0.0 };
        Self { low: self.low - error(self.low), high: self.high + error(self.high) }.nearest()
    }

    pub fn plus(self, other: Self) -> Self {
        Self::corners([self, other], |[x, y]| x + y).nearest()
    }

    /// A compiler may fuse a product into a sum, so the span holds the product both before and after its rounding.
    pub fn times(self, other: Self) -> Self {
        let exact = Self::corners([self, other], |[x, y]| x * y);
        exact.or(exact.nearest())
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    pub fn max(self, other: Self) -> Self {
        Self::corners([self, other], |[x, y]| if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) })
    }

    pub fn min(self, other: Self) -> Self {
        self.negated().max(other.negated()).negated()
    }

    pub fn abs(self) -> Self {
        self.max(self.negated()).max(Self::at(0.0))
    }

    /// 1 where `self` < `other` is sure, 0 where the opposite is, and both near the jump.
    pub fn below(self, other: Self) -> Self {
        Self::truth(self.high < other.low, self.low < other.high, [self, other])
    }

    pub fn equal(self, other: Self) -> Self {
        Self::truth(self.is_point() && self == other, self.low <= other.high && other.low <= self.high, [self, other])
    }

    fn truth(surely: bool, possibly: bool, operands: [Self; 2]) -> Self {
        Self { low: f64::from(surely && !operands.contains(&Self::ANY)), high: f64::from(possibly) }
    }

    pub fn not(self) -> Self {
        self.map(|truth| 1.0 - truth)
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        match [self.low, self.high] {
            [1.0, _] => then,
            [_, 0.0] => otherwise,
            _ => then.or(otherwise),
        }
    }

    /// A sum in any order, each of whose terms passes through at most `roundings` errors of half a unit. It is exact
    /// if 24 bits hold every partial sum.
    pub fn sum(terms: &[Self], roundings: usize) -> Self {
        let exact = terms.iter().fold(Self::at(0.0), |sum, &term| Self::corners([sum, term], |[x, y]| x + y));
        let size: f64 = terms.iter().map(|term| term.magnitude()).sum();
        let per_unit = (23.0 - size.log2().floor()).exp2();
        let whole = |term: &Self| term.is_point() && (term.low * per_unit) as i32 as f64 == term.low * per_unit;
        if size == 0.0 || terms.iter().all(whole) {
            return exact;
        }
        let error = roundings as f64 * ULP / 2.0;
        exact.within(0.0, size * error / (1.0 - error))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = [self.low as f32, self.high as f32];
        if self.is_point() || self.is_nan() { write!(f, "{low:?}") } else { write!(f, "from {low:?} to {high:?}") }
    }
}
