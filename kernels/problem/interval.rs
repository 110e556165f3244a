//! Interval arithmetic on whole numbers, which proves how many bits a sum or an epilogue needs.

use std::ops::{Add, Mul, Neg, Sub};

use super::dtype::DType;

/// The whole numbers from `least` to `most`. The operators saturate, far beyond any type's range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub least: i128,
    pub most: i128,
}

impl Interval {
    pub fn point(number: i128) -> Self {
        Self { least: number, most: number }
    }

    /// The values of a part of an integer type.
    pub fn of(dtype: DType) -> Self {
        let [least, most] = dtype.range().map(|bound| i128::from(bound as i64));
        Self { least, most }
    }

    pub fn magnitude(self) -> i128 {
        self.most.max(self.least.saturating_neg())
    }

    pub fn fits(self, dtype: DType) -> bool {
        self.union(Self::of(dtype)) == Self::of(dtype)
    }

    pub fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    /// The interval of the smaller of two numbers, one from each interval.
    pub fn min(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.min(other.most) }
    }

    pub fn max(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.max(other.most) }
    }

    pub fn abs(self) -> Self {
        self.max(-self).max(Self::point(0))
    }

    /// The interval after each number is clamped to the range of `dtype`.
    pub fn clamped(self, dtype: DType) -> Self {
        let Self { least, most } = Self::of(dtype);
        self.max(Self::point(least)).min(Self::point(most))
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { least: self.least.saturating_add(other.least), most: self.most.saturating_add(other.most) }
    }
}

impl Neg for Interval {
    type Output = Self;

    fn neg(self) -> Self {
        Self { least: self.most.saturating_neg(), most: self.least.saturating_neg() }
    }
}

impl Sub for Interval {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Interval {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let by = |x: i128| Self::point(x.saturating_mul(other.least)).union(Self::point(x.saturating_mul(other.most)));
        by(self.least).union(by(self.most))
    }
}
