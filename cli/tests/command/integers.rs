//! `anygemm multiply` on integers: the default D holds the true result, and any other outcome is an error.

use crate::files::{Loaded, f32s, integers, npy, other};
use crate::harness::{devices, product, refused, with_x};

fn vector(descr: &str, values: &[i128]) -> Vec<u8> {
    integers(descr, &[values.len()], values)
}

#[test]
fn a_whole_epilogue_never_wraps() {
    let with_x = |files, formula| with_x(files, formula, "").integers();
    let [three, two, one] = [("|u1", 3), ("|u1", 2), ("|i1", 1)].map(|(descr, value)| vector(descr, &[value]));
    let [zero_point, large] = [vector("<i4", &[-128]), vector("<i8", &[3_000_000_000])];
    let (odd, unsigned) = (integers("<i8", &[], &[(1 << 60) + 1]), vector("<u8", &[1 << 62]));
    assert_eq!(with_x([&three, &two, &zero_point], "acc+x"), [-122]);
    assert_eq!(with_x([&one, &one, &large], "acc+x"), [3_000_000_001]);
    assert_eq!(with_x([&three, &two, &odd], "acc+x"), [(1 << 60) + 7]);
    assert_eq!(with_x([&three, &two, &unsigned], "acc-x"), [6 - (1 << 62)]);
    let four = vector("|i1", &[127; 4]);
    assert_eq!(product(&four, &four, "--epilogue acc*acc").integers(), [4_162_314_256]);
    let many = vector("|u1", &[255; 40_000]);
    assert_eq!(product(&many, &many, "--epilogue relu(acc-5)").integers(), [2_600_999_995]);
    refused(&three, &two, "--epilogue acc*4611686018427387904", &["64"]);
}

#[test]
fn a_sum_past_32_bits_is_held_by_the_default_d_and_by_floats_and_refused_by_i32() {
    let a = vector("|i1", &[-128; 140_000]);
    assert_eq!(product(&a, &a, "").integers(), [2_293_760_000]);
    assert_eq!(product(&a, &a, "--output-type f32"), f32s(&[], &[2_293_760_000.0]));
    assert_eq!(product(&a, &a, "--output-type float64"), other("<f8", &[], &[2_293_760_000.0]));
    refused(&a, &a, "--output-type i32", &["2293760000", "i32"]);
}

#[test]
fn a_formula_that_can_give_fractions_or_infinities_has_a_float_d() {
    let (a, b, half) = (vector("|i1", &[3]), integers("|i1", &[1, 3], &[3; 3]), npy(&[1], &[0.5]));
    assert_eq!(product(&a, &b, "--epilogue softmax(acc)"), f32s(&[3], &[1.0 / 3.0; 3]));
    assert_eq!(product(&a, &b, "--epilogue where(acc>0,-inf,0)"), f32s(&[3], &[f32::NEG_INFINITY; 3]));
    assert_eq!(product(&a, &a, "--epilogue acc/2"), f32s(&[], &[4.5]));
    assert_eq!(with_x([&a, &a, &half], "acc*x", ""), f32s(&[1], &[4.5]));
    assert_eq!(product(&a, &a, "--epilogue acc*100 --output-type i8"), other("|i1", &[], &[127.0]));
    refused(&a, &a, "--epilogue acc/0 --output-type i32", &["i32"]);
}

#[test]
fn booleans_count_as_0_and_1_whatever_byte_is_true() {
    let (mask, floats) = (vector("|b1", &[255, 0, 1, 2]), npy(&[4], &[1.0; 4]));
    assert_eq!(product(&mask, &mask, ""), other("<i4", &[], &[3.0]));
    assert_eq!([product(&mask, &floats, ""), product(&mask, &mask, "--as f32")], [(); 2].map(|()| f32s(&[], &[3.0])));
    let (one, row) = (npy(&[1], &[1.0]), npy(&[1, 4], &[1.0; 4]));
    assert_eq!(with_x([&one, &row, &mask], "acc*x", ""), f32s(&[4], &[1.0, 0.0, 1.0, 1.0]));
}

#[test]
fn wide_integers_of_any_size_give_the_exact_product_as_int64() {
    let mut random = fastrand::Rng::with_seed(2);
    let cases = [("<i8", 3, "<i8", 3), ("<i2", 15, ">u2", 16), ("<u4", 32, "<i4", 27), (">i8", 53, "|u1", 7)];
    for (a_type, a_bits, b_type, b_bits) in cases {
        let mut values = |descr: &str, bits: u32, count| -> Vec<_> {
            (0..count).map(|_| random.i128(if descr.contains('u') { 0 } else { -1 << bits }..1 << bits)).collect()
        };
        let (a, b) = (values(a_type, a_bits, 2 * 3 * 5), values(b_type, b_bits, 5 * 4));
        let expected = (0..24).map(|at| (0..5).map(|step| a[at / 4 * 5 + step] * b[step * 4 + at % 4]).sum());
        let found = product(&integers(a_type, &[2, 3, 5], &a), &integers(b_type, &[5, 4], &b), "");
        assert_eq!(found, Loaded::Wide("<i8".into(), vec![2, 3, 4], expected.collect()), "{a_type} by {b_type}");
    }
}

#[test]
fn only_the_true_result_has_to_fit_in_64_bits() {
    let (least, most) = (i128::from(i64::MIN), i128::from(i64::MAX));
    let (a, b) = (vector("<i8", &[most, most - 1, least]), vector("<i8", &[most, -most, 0]));
    assert_eq!(product(&a, &b, "").integers(), [most]);
    let (top, one, two) = (vector("<u8", &[u64::MAX.into()]), vector("<u8", &[1]), vector("<i8", &[2]));
    assert_eq!(product(&top, &one, ""), Loaded::Wide("<u8".into(), vec![], vec![u64::MAX.into()]));
    refused(&top, &one, "--epilogue acc-1", &["the product holds 18446744073709551615"]);
    refused(&top, &two, "", &["36893488147419103230", "--as f64"]);
    refused(&a, &a, "", &["beyond 64-bit integers"]);
}

#[test]
fn an_epilogue_on_wide_integers_is_exact_on_every_device() {
    let (a, b) = (integers("<i8", &[2, 1], &[(1 << 52) + 1, -7]), integers("<i2", &[1, 2], &[100, 3]));
    let (x, rows) = (vector("<i8", &[1, 2]), [(100 << 52) + 101 + (3 << 52) + 5, 0]);
    for device in devices() {
        let d = with_x([&a, &b, &x], "row_sum(relu(acc+x))", &format!("--device {device}"));
        assert_eq!(d, Loaded::Wide("<i8".into(), vec![2, 1], rows.into()));
    }
    let (a, b) = (vector("<i4", &[100_000_001]), vector("<i4", &[3]));
    assert_eq!(product(&a, &b, "--epilogue acc/2"), other("<f8", &[], &[150_000_001.5]));
    assert_eq!(product(&a, &b, "--output-type i32"), other("<i4", &[], &[300_000_003.0]));
    refused(&a, &a, "--output-type i32", &["error: the product gives 10000000200000001"]);
}
