//! Data on which emulation must do as native arithmetic does.

use anygemm::DType;
use fastrand::Rng;
use testkit::{Case, Number};

use super::exact::unit;
use super::{guarded, product, run, without_f64};

const SIZES: [usize; 4] = [1, 16, 16, 48];

fn small_integers(rng: &mut Rng) -> Number {
    Number::new(rng.i32(-99..=99).into(), rng.i32(-99..=99).into())
}

/// Every order of adding gives the same result, which the reference has.
fn assert_exact(case: impl Fn(DType, &mut Rng) -> Case) {
    for (site, dtype) in guarded().into_iter().chain(without_f64()) {
        let case = case(dtype, &mut Rng::with_seed(1)).solved();
        let outcome = testkit::Outcome { plan: Default::default(), outputs: vec![run(&site, &case)] };
        assert_eq!(case.fault(&outcome), None, "on {site}\n{case}");
    }
}

#[test]
fn small_whole_numbers_stay_exact_beside_lines_of_zeros() {
    assert_exact(|dtype, rng| product(dtype, SIZES, |_, [_, line, _]| small_integers(rng) * f64::from(line != 3)));
}

#[test]
fn a_product_with_the_identity_changes_no_bit_whatever_the_exponents() {
    assert_exact(|dtype, rng| {
        product(dtype, [2, 16, 16, 16], |side, [matrix, line, k]| match side == matrix {
            true => f64::from(line == k).into(),
            false => Number::new(rng.f64() - 0.5, rng.f64() - 0.5) * 2_f64.powi(rng.i32(-30..=30)),
        })
    });
}

#[test]
fn subnormal_tiny_and_huge_scales_keep_their_bits() {
    assert_exact(|dtype, rng| {
        let (least, most) = if dtype.part() == DType::F64 { (-1074, 1000) } else { (-149, 105) };
        // A subnormal operand, a subnormal result, and a result that is nearly too large.
        let powers = [[least, most], [most, least], [least / 2, least - least / 2], [most / 2, most - most / 2]];
        product(dtype, [4, 16, 16, 48], |side, [matrix, ..]| {
            let power = powers[matrix][side];
            small_integers(rng) * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)
        })
    });
}

#[test]
fn results_are_rounded_to_even_also_when_they_are_subnormal_or_overflow() {
    assert_exact(|dtype, _| {
        let (tiniest, largest) =
            if dtype.part() == DType::F64 { (5e-324, f64::MAX) } else { (f32::from_bits(1).into(), f32::MAX.into()) };
        let ulp = 2.0 * unit(dtype);
        // Each sum has one term, which is a tie or is just beside one.
        let pairs = [
            [1.0 + ulp, 1.5],
            [1.0 + 3.0 * ulp, 1.5],
            [tiniest, 0.5],
            [3.0 * tiniest, 0.5],
            [tiniest, 0.75],
            [largest, 2.0],
            [2.0 - ulp, 2.0 - ulp],
        ];
        product(dtype, [pairs.len(), 16, 16, 16], |side, [matrix, line, k]| {
            (pairs[matrix][side] * f64::from(k == 0) * if line % 2 == 0 { 1.0 } else { -1.0 }).into()
        })
    });
}

#[test]
fn infinities_and_nans_reach_their_lines_and_no_others() {
    assert_exact(|dtype, rng| {
        product(dtype, [3, 16, 16, 48], |side, at| match (side, at) {
            (0, [0, 1, 7]) | (1, [1, 2, 47]) | (0, [1, 5, 0]) => f64::INFINITY.into(),
            (0, [0, 1, 9]) => f64::NEG_INFINITY.into(),
            (1, [0, 4, 3]) => f64::NAN.into(),
            (1, [0, 6, 7]) => Number::ZERO,
            _ => small_integers(rng),
        })
    });
}

#[test]
fn a_matrix_of_mostly_zeros_gives_zeros_where_no_terms_meet() {
    assert_exact(|dtype, rng| {
        product(dtype, SIZES, |side, [_, line, k]| match k == line * (side + 2) {
            true => (rng.f64() + 0.5).into(),
            false => Number::ZERO,
        })
    });
}
