//! `anygemm multiply` on operands of two types, and `--as`.

use anygemm::f16;

use crate::files::{Loaded, bytes, f32s, f64s, integers, npy, npy_of, other, safetensors};
use crate::harness::{Folder, product, refused};

#[test]
fn two_types_meet_in_the_one_that_numpy_chooses() {
    let whole = |descr, value| integers(descr, &[1], &[value]);
    let (half, single) = (npy_of("<f2", false, "1,", &f16::from_f32(2.0).to_le_bytes()), npy(&[1], &[2.0]));
    let complex = npy_of("<c8", false, "1,", &bytes(&[2.0, 1.0], f32::to_le_bytes));
    let cases = [
        (&single, f64s("<f8", "1,", &[0.1]), other("<f8", &[], &[0.2])),
        (&half, npy(&[1], &[0.1]), f32s(&[], &[0.2])),
        (&half, whole("|u1", 255), Loaded::F16(vec![], vec![510.0])),
        (&half, whole(">i2", -30_001), f32s(&[], &[-60_002.0])),
        (&single, whole("<i4", 16_777_217), other("<f8", &[], &[33_554_434.0])),
        (&single, whole("<u8", 1 << 63), other("<f8", &[], &[2.0_f64.powi(64)])),
        (&complex, whole("<u2", 3), other("<c8", &[], &[6.0, 3.0])),
        (&complex, f64s("<f8", "1,", &[0.1]), other("<c16", &[], &[0.2, 0.1])),
    ];
    for (a, b, expected) in cases {
        assert_eq!([&product(a, &b, ""), &product(&b, a, "")], [&expected; 2]);
    }
    refused(&whole("<i8", (1 << 53) + 1), &single, "", &["A holds 9007199254740993 at [0]", "--as f64"]);
}

#[test]
fn bf16_and_f16_meet_in_f32() {
    // 2¹⁰⁰ and 1 + 2⁻¹⁰, of which neither fits in the other's type.
    let model = safetensors(&[("a", "BF16", &[1], &[0x80, 0x71]), ("b", "F16", &[1], &[0x01, 0x3c])]);
    let d = Folder::new().write("m.safetensors", model).product("m.safetensors:a m.safetensors:b");
    assert_eq!(d, f32s(&[], &[2.0_f32.powi(100) + 2.0_f32.powi(90)]));
}

#[test]
fn a_value_that_the_type_cannot_hold_is_named_and_refused() {
    let one = npy(&[1], &[1.0]);
    refused(&npy(&[2, 1], &[1.0, 300.0]), &one, "--as i8", &["A holds 300 at [1, 0]", "from -128 to 127"]);
    refused(&npy(&[1], &[0.4]), &one, "--as i8", &["A holds 0.4", "whole numbers", "round"]);
    refused(&npy(&[1], &[f32::NAN]), &one, "--as i32", &["A holds NaN"]);
    refused(&npy(&[1], &[1e6]), &one, "--as f16", &["A holds 1000000", "65504"]);
    refused(&npy(&[1], &[500.0]), &one, "--as e4m3", &["A holds 500", "448"]);
    refused(&f64s("<f8", "1,", &[1e300]), &one, "--as tf32", &["A holds 1e300", "f32"]);
    refused(&integers("|i1", &[1], &[-1]), &one, "--as u8xi8", &["A holds -1", "from 0 to 255"]);
    refused(&integers("<i2", &[1, 2], &[1, 200]), &one, "--as ci8", &["A holds 200 at [0, 1]"]);
}

#[test]
fn a_conversion_rounds_once_and_keeps_infinities() {
    let one = npy(&[1], &[1.0]);
    let just_past_a_tie = integers("<i8", &[1], &[(1 << 60) + (1 << 36) + 1]);
    assert_eq!(product(&just_past_a_tie, &one, "--as f32"), f32s(&[], &[2.0_f32.powi(60) + 2.0_f32.powi(37)]));
    assert_eq!(
        product(&f64s("<f8", "1,", &[f64::INFINITY]), &one, "--as f16"),
        Loaded::F16(vec![], vec![f32::INFINITY])
    );
    assert_eq!(
        product(&f64s("<f8", "1,", &[1e15]), &f64s("<f8", "1,", &[1001.0]), "--as i64").integers(),
        [1001 * 10_i128.pow(15)]
    );
}

#[test]
fn types_answer_to_the_names_of_numpy_and_pytorch_and_tf32_is_f32_data() {
    let a = npy(&[1], &[3.0]);
    let names = [("fp16", "f16"), ("Float16", "f16"), ("bfloat16", "bf16"), ("int8", "i8"), ("uint8xint8", "u8xi8")];
    let others = [("complex64", "c32"), ("complex64xcomplex128", "c64"), ("tf32", "f32"), ("tf32x3", "f32")];
    for (alias, name) in names.into_iter().chain(others) {
        assert_eq!(product(&a, &a, &format!("--as {alias}")), product(&a, &a, &format!("--as {name}")), "{alias}");
    }
    assert_eq!(product(&a, &a, "--output-type fp16"), Loaded::F16(vec![], vec![9.0]));
    assert_eq!(product(&a, &a, "--epilogue cast(acc*100,int8)"), product(&a, &a, "--epilogue cast(acc*100,i8)"));
}
