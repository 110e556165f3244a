//! Comparisons, and choosing between two expressions by them.

use std::ops::{BitAnd, BitOr, Not};

use super::Expr;

/// A comparison of two [`Expr`]s, element by element. Conditions combine with `& | !`, and convert to an expression
/// of ones and zeros. A comparison with NaN fails, except [`ne`](Expr::ne).
///
/// ```
/// use anygemm::{Device, Gemm};
///
/// let x = Device::best()?.upload(&[1.0f32, -2.0], [2, 1])?;
/// let leaky = Gemm::new(&x, x.t()).epilogue(|acc| acc.gt(0.0).select(&acc, 0.25 * &acc));
/// assert_eq!(leaky.compute::<f32>()?.to_vec()?, [1.0, -0.5, -0.5, 4.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a condition does nothing until an epilogue uses it"]
pub struct Condition<'a>(Expr<'a>);

impl<'a> Condition<'a> {
    /// `then` where the condition holds, else `otherwise`. A NaN on the side that is not chosen has no effect.
    pub fn select(&self, then: impl Into<Expr<'a>>, otherwise: impl Into<Expr<'a>>) -> Expr<'a> {
        self.0.choice(then, otherwise)
    }
}

impl<'a> Expr<'a> {
    /// x < `other`.
    pub fn lt(&self, other: impl Into<Self>) -> Condition<'a> {
        Condition(self.below(other))
    }

    /// x > `other`.
    pub fn gt(&self, other: impl Into<Self>) -> Condition<'a> {
        other.into().lt(self)
    }

    /// x ≤ `other`.
    pub fn le(&self, other: impl Into<Self>) -> Condition<'a> {
        let other = other.into();
        self.lt(&other) | self.eq(other)
    }

    /// x ≥ `other`.
    pub fn ge(&self, other: impl Into<Self>) -> Condition<'a> {
        other.into().le(self)
    }

    /// x = `other`.
    pub fn eq(&self, other: impl Into<Self>) -> Condition<'a> {
        Condition(self.equal(other))
    }

    /// x ≠ `other`.
    pub fn ne(&self, other: impl Into<Self>) -> Condition<'a> {
        !self.eq(other)
    }
}

impl<'a> From<Condition<'a>> for Expr<'a> {
    fn from(condition: Condition<'a>) -> Self {
        condition.0
    }
}

impl BitAnd for Condition<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0.min(other))
    }
}

impl BitOr for Condition<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0.max(other))
    }
}

impl Not for Condition<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.negation())
    }
}
