//! Sums of products without any rounding.

use anygemm::DType;
use num_bigint::BigInt;
use testkit::{Case, Index, Number};

/// A number times 2^`power`, which must be whole.
fn scaled(number: f64, power: i32) -> BigInt {
    let (bits, fraction) = (number.abs().to_bits(), f64::MANTISSA_DIGITS - 1);
    let exponent = (bits >> fraction).max(1);
    let (significand, place) = (bits - ((exponent - 1) << fraction), exponent as i32 - 1075 + power);
    assert!(number.is_finite() && (significand == 0 || place >= 0), "{number:e} is out of range");
    let magnitude = BigInt::from(significand) << place.max(0);
    if number < 0.0 { -magnitude } else { magnitude }
}

/// The unit roundoff.
pub fn unit(dtype: DType) -> f64 {
    if dtype.part() == DType::F64 { f64::EPSILON / 2.0 } else { f64::from(f32::EPSILON) / 2.0 }
}

/// One element of a product whose operands are 0 or above 2⁻³⁰⁰.
pub struct Sum {
    parts: [BigInt; 2],
    /// Σ|a||b|, and how many of its terms are not 0.
    pub magnitude: f64,
    pub terms: usize,
}

impl Sum {
    const POWER: i32 = 360;

    pub fn of(case: &Case, [_, matrix, row, column]: Index) -> Self {
        let mut sum = Self { parts: Default::default(), magnitude: 0.0, terms: 0 };
        for k in 0..case.a.shape[3] {
            let (a, b) = (case.a.get([0, matrix, row, k]), case.b.get([0, matrix, k, column]));
            let [[p, q], [r, s]] = [a, b].map(|number| [number.re, number.im].map(|part| scaled(part, Self::POWER)));
            sum.parts[0] += &p * &r - &q * &s;
            sum.parts[1] += p * s + q * r;
            sum.magnitude += a.norm() * b.norm();
            sum.terms += usize::from(a != Number::ZERO && b != Number::ZERO);
        }
        sum
    }

    /// Whether `found` is at most `distance` from the sum.
    pub fn is_near(&self, found: Number, distance: f64) -> bool {
        let whole = |number| scaled(number, 4 * Self::POWER);
        let error = |part: usize, found| (whole(found) - (&self.parts[part] << (2 * Self::POWER))).pow(2);
        found.is_finite() && error(0, found.re) + error(1, found.im) <= whole(distance).pow(2)
    }

    /// Whether `found` keeps the bound that the guard proves, followed by one rounding.
    pub fn is_proved(&self, found: Number, dtype: DType) -> bool {
        let allowed = self.terms.saturating_sub(1).min(16) as f64 * self.magnitude;
        self.is_near(found, (allowed + found.norm()) * unit(dtype))
    }
}
