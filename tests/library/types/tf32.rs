//! f32 factors with fewer bits: only on request, and within the stated bounds.

use anygemm::DType::*;
use anygemm::{Device, Gemm, Layout, Precision, f16};

use super::array::Array;
use super::trial::Trial;
use super::ways::{check, check_with_intel};
use crate::assert_error;

/// Short, so that K·ε does not hide the error of the products.
const DEPTH: usize = 4;

fn fractions(depth: usize) -> Trial {
    Trial::new(Array::fractions(F32, [37, depth], 1), Array::fractions(F32, Layout::from([48, depth]).t(), 2))
}

#[test]
fn f32_keeps_every_bit_unless_asked() {
    let trial = Trial::filled([F32; 2], [37, 48, 1], [1024.5.into(), 1.0.into()]).gives_each(F32, |_, _| 1024.5.into());
    check(&[trial, fractions(DEPTH).gives_product_within(F32, 0.0)]);
}

#[test]
fn tf32_and_tf32x3_keep_their_bounds() {
    let bounds = [(Precision::Tf32, -9), (Precision::Tf32x3, -19)];
    let within = |depth| {
        bounds
            .map(|(precision, power)| fractions(depth).precision(precision).gives_product_within(F32, 2f64.powi(power)))
    };
    check_with_intel(&[within(DEPTH), within(100)].concat());
}

#[test]
fn under_tf32x3_infinities_nan_and_the_largest_numbers_behave_as_in_f32() {
    let largest = f32::MAX.into();
    let column = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, largest, -largest, 0.0, 1.0];
    let row = [1.0, -0.5, 0.0, 0.3, f64::INFINITY, f64::NAN, 0.999_999];
    let a = Array::new(F32, [37, DEPTH], |[.., at, k]| if k == 1 { column[at % 7] } else { 1.0 });
    let b = Array::new(F32, Layout::from([48, DEPTH]).t(), |[.., k, at]| if k == 1 { row[at % 7] } else { 1.0 });
    check_with_intel(&[Trial::new(a, b).precision(Precision::Tf32x3).gives_product_within(F32, 2f64.powi(-19))]);
}

#[test]
fn a_precision_for_other_factors_is_refused() {
    let x = Device::cpu().zeros::<f16>([2, 2]).unwrap();
    assert_error!(Gemm::new(&x, &x).precision(Precision::Tf32).compute::<f32>(), Invalid, "Tf32", "f32", "f16");
}
