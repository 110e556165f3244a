//! The 8-bit floats: every code, scales, and sums that are longer than a tensor core's own can hold.

use anygemm::DType::*;
use anygemm::Layout;

use super::array::{Array, Number};
use super::numbers::stored;
use super::trial::Trial;
use super::ways::{check, check_with_intel};

#[test]
fn the_product_of_any_two_codes_is_exact_in_every_mix() {
    let codes = |dtype, shape: [usize; 2]| {
        let mut array = Array::poisoned(dtype, shape);
        array.bytes.iter_mut().zip(0..=u8::MAX).for_each(|(byte, code)| *byte = code);
        array
    };
    let trials = [[E4m3, E5m2], [E5m2, E4m3], [E4m3, E4m3], [E5m2, E5m2]]
        .map(|[a, b]| Trial::new(codes(a, [256, 1]), codes(b, [1, 256])).gives_product(F32));
    check_with_intel(&trials[..1]);
    check(&trials[1..]);
}

#[test]
fn a_zero_product_leaves_an_f32_c_as_it_is() {
    let c = Array::fractions(F32, [37, 48], 3);
    check(&[Trial::filled([E4m3; 2], [37, 48, 208], [0.0.into(); 2]).plus(1.0, &c).gives(c)]);
}

#[test]
fn scales_for_the_tensor_and_for_each_row_and_column_apply_in_f32() {
    let scales = [[1, 1], [37, 1], [1, 48]].map(|shape| Array::fractions(F32, shape, shape[0] as u64));
    let trial = Trial::exact([E4m3; 2], [37, 48, 208]).epilogue(&scales, |acc, x| vec![acc * &x[0] * &x[1] * &x[2]; 2]);
    let scaled = |acc: Number, at| scales.iter().fold(acc.re, |x, scale| stored(F32, x * scale.get(at).re)).into();
    check(&[trial.gives_each(Bf16, scaled).gives_each(E4m3, scaled)]);
}

#[test]
fn long_sums_of_one_sign_keep_their_error_bound() {
    let positive = |layout, seed| Array::random(E4m3, layout, seed, |bits| 1.0 + f64::from(bits % 64) / 8.0);
    let trial = Trial::new(positive(Layout::from([5, 8192]), 1), positive(Layout::from([16, 8192]).t(), 2));
    check(&[trial.plan("split=1").gives_product_within(F32, 2f64.powi(-9))]);
}
