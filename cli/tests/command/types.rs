//! `anygemm multiply` on integers, fp8, doubles, complex numbers and sparse operands.

use crate::files::{bytes, f32s, f64s, integers, npy, npy_of, other, safetensors};
use crate::harness::{Folder, devices, product, refused, with_x};

#[test]
fn bytes_give_exact_32_bit_integers_in_each_mix() {
    let (signed, unsigned) = (integers("|i1", &[3], &[-128, -128, 127]), integers("|u1", &[3], &[255, 255, 1]));
    assert_eq!(product(&signed, &signed, ""), other("<i4", &[], &[48_897.0]));
    assert_eq!(product(&unsigned, &unsigned, ""), other("<u4", &[], &[130_051.0]));
    assert_eq!(product(&signed, &unsigned, "--output-type f32"), f32s(&[], &[-65_153.0]));
    for device in devices() {
        assert_eq!(product(&unsigned, &signed, &format!("--device {device}")), other("<i4", &[], &[-65_153.0]));
    }
}

#[test]
fn fp8_tensors_give_bf16_written_as_f32() {
    // 448 and 1.5 by 1 and -2.
    let model = safetensors(&[("a", "F8_E4M3", &[1, 2], &[0x7e, 0x3c]), ("b", "F8_E5M2", &[2, 1], &[0x3c, 0xc0])]);
    for (flags, value) in [("", 444.0), ("--output-type f32", 445.0), ("--output-type e4m3 --epilogue acc*2", 448.0)] {
        let d =
            Folder::new().write("m.safetensors", &model).product(&format!("m.safetensors:a m.safetensors:b {flags}"));
        assert_eq!(d, f32s(&[1, 1], &[value]), "{flags}");
    }
}

#[test]
fn a_double_keeps_its_bits_as_an_operand_and_in_the_epilogue_even_beside_an_f32_product() {
    let (tenth, double, single) = (f64s("<f8", "1,", &[0.1]), f64s("<f8", "1,", &[1.0]), npy(&[1], &[1.0]));
    assert_eq!(product(&tenth, &double, ""), other("<f8", &[], &[0.1]));
    for (shape, axes) in [("1,", &[1][..]), ("", &[])] {
        let sum = |a: &[u8], b: &[u8], x, flags| with_x([a, b, &f64s("<f8", shape, &[x])], "acc + x", flags);
        assert_eq!(sum(&tenth, &double, 1e-12, ""), other("<f8", axes, &[0.1 + 1e-12]));
        for flags in ["", "--output-type f64"] {
            assert_eq!(sum(&single, &single, 1_700_000_000.5, flags), other("<f8", axes, &[1_700_000_001.5]));
        }
    }
    for a in [single, double] {
        assert_eq!(product(&a, &a, "--epilogue acc*1e300"), other("<f8", &[], &[1e300]));
    }
}

#[test]
fn either_complex_operand_can_be_conjugated() {
    let a = npy_of(">c8", false, "1, 1", &bytes(&[1.0, 2.0], f32::to_be_bytes));
    let b = npy_of("<c8", false, "1,", &bytes(&[3.0, 5.0], f32::to_le_bytes));
    let products = [("", [-7.0, 11.0]), ("--conjugate-a", [13.0, -1.0]), ("--conjugate-b", [13.0, 1.0])];
    for (flags, expected) in products {
        assert_eq!(product(&a, &b, flags), other("<c8", &[1], &expected), "{flags}");
    }
    let double = f64s("<c16", "1,", &[0.1, 1.0]);
    assert_eq!(product(&double, &npy(&[1], &[2.0]), "--as c64"), other("<c16", &[], &[0.2, 2.0]));
    let d = with_x([&a, &b, &f64s("<c16", "", &[0.0, 1.0])], "acc * x", "");
    assert_eq!(d, other("<c16", &[1], &[-11.0, -7.0]));
}

#[test]
fn complex_integers_have_their_parts_along_a_last_axis() {
    // [1 + 2i, -128 - 128i] times [3 + 5i, -128 - 128i].
    let (a, expected) = (integers("|i1", &[1, 2, 2], &[1, 2, -128, -128]), other("<i4", &[1, 1, 2], &[-7.0, 32_779.0]));
    let planar = npy_of("<f4", true, "2, 1, 2", &bytes(&[3.0, -128.0, 5.0, -128.0], f32::to_le_bytes));
    assert_eq!(product(&a, &integers("|i1", &[2, 1, 2], &[3, 5, -128, -128]), "--as ci8"), expected);
    assert_eq!(product(&a, &planar, "--as ci8"), expected);
    let unsigned = integers("|u1", &[1, 2], &[255, 1]);
    assert_eq!(product(&unsigned, &unsigned, "--as cu8 --conjugate-a"), other("<i4", &[2], &[65_026.0, 0.0]));
    assert_eq!(product(&unsigned, &unsigned, "--as cu8 --output-type c32"), other("<c8", &[], &[65_024.0, 510.0]));
}

#[test]
fn either_operand_can_be_sparse_and_one_that_is_not_2_of_4_is_refused() {
    let sparse = integers("|i1", &[2, 5], &[1, 0, 0, 2, 3, 0, -4, 5, 0, 0]);
    let (dense, expected) = (integers("|i1", &[1, 5], &[1, 2, 3, 4, 5]), [24.0, 7.0]);
    assert_eq!(product(&sparse, &dense, "--transpose-b --sparse a"), other("<i4", &[2, 1], &expected));
    assert_eq!(product(&dense, &sparse, "--transpose-b --sparse b"), other("<i4", &[1, 2], &expected));
    assert_eq!(product(&sparse, &integers("|i1", &[5], &[1, 2, 3, 4, 5]), "--sparse a"), other("<i4", &[2], &expected));

    let a = integers("|i1", &[2, 8], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1]);
    for (side, why) in [("a", "A, with K along its rows, cannot be"), ("b", "B cannot be compressed. In its transpose")]
    {
        refused(&a, &a, &format!("--transpose-b --sparse {side}"), &[why, "row 1", "leave out --sparse"]);
    }
}
