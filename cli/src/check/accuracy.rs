//! How far a correct result may be from the true one, for each type of product.

use std::ops::RangeInclusive;

use anygemm::{DType, Precision};

use super::{Data, weights};
use crate::case::{Addend, Case, Op};
use crate::number::{Format, parts};

/// 2⁻⁹: what tf32's short significand, or the short accumulators of fp8 instructions, may cost, relative to Σ|a||b|.
const SHORT: f64 = 1.0 / 512.0;
/// 2⁻¹⁹: what 3×TF32 may cost, relative to Σ|a||b|.
const SPLIT: f64 = 1.0 / 524_288.0;

/// A true value, and how far a correct one may be from it before it is rounded to D's type.
pub type Bounded = (f64, f64);

#[derive(Clone, Copy)]
pub struct Accuracy {
    /// Whether D is computed in integers from start to end.
    is_exact: bool,
    /// The format of the epilogue's arithmetic, unless that is exact.
    arithmetic: Format,
    output: Format,
    /// Where every correct order of summing gives the same result: a number that all results are multiples of.
    grain: Option<f64>,
    /// The errors, relative to |alpha|·Σ|a||b| and to |beta·c|.
    of_product: f64,
    of_addend: f64,
}

impl Accuracy {
    pub fn new(case: &Case, data: Data) -> Self {
        let (input, [.., k]) = (case.input, case.sizes());
        let arithmetic = Format::of(if case.has_doubles() { DType::F64 } else { DType::F32 });
        let (epsilon, alone) = (2.0 * arithmetic.roundoff(), case.alpha == 1.0 && case.beta == 0.0);
        let (is_exact, grain) = (is_exact(case), grain(case, data, arithmetic));
        let lowered = match input.precision {
            Precision::Tf32 => SHORT,
            Precision::Tf32x3 => SPLIT,
            // Each quantised operand may be rounded to the type of the product.
            _ if input.is_quantised() => {
                input.formats.iter().flatten().count() as f64 * Format::of(input.types[0]).roundoff().max(SPLIT)
            }
            _ if input.is_fp8() => SHORT,
            _ => 0.0,
        };
        let (of_product, of_addend) = match input.is_integer() {
            _ if is_exact || grain.is_some() => (0.0, 0.0),
            true if alone && case.op == Op::Plain && !case.output.is_integer() => (0.0, 0.0),
            // Each term is converted, multiplied and added.
            true => (1.5 * epsilon, 1.5 * epsilon),
            // A part of a complex sum has 2K terms, whose roundings leave none of K·ε to alpha and beta.
            false => (lowered + (k + usize::from(input.is_complex() && !alone)) as f64 * epsilon, epsilon),
        };
        Self { is_exact, arithmetic, output: Format::of(case.output), grain, of_product, of_addend }
    }

    /// The error of alpha·A·B + beta·C, from the magnitudes of its two terms.
    pub fn error(&self, product: f64, addend: f64) -> f64 {
        self.of_product * product + self.of_addend * addend
    }

    /// The range that a value within `error` of `value` can round to in D.
    pub fn allowed(&self, (value, error): Bounded) -> RangeInclusive<f64> {
        let store = |value| if self.is_exact { value } else { self.output.round(self.arithmetic.round(value)) };
        store(value - error)..=store(value + error)
    }

    /// The most that rounding can have changed an element of D, by its value.
    pub fn rounding(&self) -> impl Fn(f64) -> f64 + Copy + Sync + use<> {
        let (relative, absolute) = (self.output.roundoff(), self.output.tiniest / 2.0);
        let exact_below = match self.grain {
            _ if self.is_exact => f64::INFINITY,
            Some(grain) if grain >= self.output.tiniest => grain * self.output.exact_below(),
            _ => 0.0,
        };
        move |value| if value.abs() < exact_below { 0.0 } else { value.abs() * relative + absolute }
    }
}

/// Whole multiples of an integer product and an integer C are added exactly, if D is an integer that does not clamp.
fn is_exact(case: &Case) -> bool {
    let integer_addend = case.beta == 0.0 || !matches!(case.c, Addend::Matrix(dtype, _) if !dtype.is_integer());
    let whole = [case.alpha, case.beta].iter().all(|factor| factor.fract() == 0.0);
    let wide = matches!(case.output.part(), DType::I32 | DType::U32 | DType::I64);
    case.input.is_integer() && case.op == Op::Plain && wide && whole && integer_addend
}

/// The power of two that all results are multiples of, if integers times alpha and beta fit the arithmetic exactly.
fn grain(case: &Case, data: Data, arithmetic: Format) -> Option<f64> {
    let (limit, terms) = (data.integer_limit()?, case.sizes()[2] * parts(case.input.types[0]));
    let other = if case.input.is_quantised() { weights::LIMIT } else { limit };
    let (alpha, beta, sum) = (f64::from(case.alpha), f64::from(case.beta), limit * other * terms as f64);
    let grain = (0..8).map(|bits| 0.5_f64.powi(bits)).find(|grain| alpha % grain == 0.0 && beta % grain == 0.0)?;
    let largest = sum.max(alpha.abs() * sum + beta.abs() * limit);
    (largest / grain <= arithmetic.exact_below()).then_some(grain)
}
