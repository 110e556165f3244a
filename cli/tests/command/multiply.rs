//! `anygemm multiply` on the files that NumPy and safetensors write.

use std::io::Write;

use anygemm::{bf16, f16};

use crate::files::{Loaded, bytes, f32s, load, npy, npy_of, npz, safetensors};
use crate::harness::{Folder, Run, devices, product, refused};

/// 2×3, 3×2 and their product.
const A: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, -6.0];
const B: [f32; 6] = [1.0, 0.0, 2.0, 1.0, 0.0, -3.0];
const AB: [f32; 4] = [5.0, -7.0, 14.0, 23.0];
const A_TRANSPOSED: [f32; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, -6.0];
const B_TRANSPOSED: [f32; 6] = [1.0, 2.0, 0.0, 0.0, 1.0, -3.0];

#[test]
fn fortran_order_big_endian_and_transposed_files_give_the_same_product() {
    let (a, b, expected) = (npy(&[2, 3], &A), npy(&[3, 2], &B), f32s(&[2, 2], &AB));
    assert_eq!(product(&a, &b, ""), expected);
    assert_eq!(product(&npy_of("<f4", true, "2, 3", &bytes(&A_TRANSPOSED, f32::to_le_bytes)), &b, ""), expected);
    assert_eq!(product(&a, &npy_of(">f4", false, "3, 2", &bytes(&B, f32::to_be_bytes)), ""), expected);
    let flags = "--transpose-a --transpose-b";
    assert_eq!(product(&npy(&[3, 2], &A_TRANSPOSED), &npy(&[2, 3], &B_TRANSPOSED), flags), expected);
}

#[test]
fn a_triangle_has_zeros_or_its_mirror_image_in_the_rest_on_every_device() {
    let (a, b) = (npy(&[2, 3], &A), npy(&[3, 2], &B));
    let triangles = [("lower", [5.0, 0.0, 14.0, 23.0]), ("upper", [5.0, -7.0, 0.0, 23.0])];
    for device in devices() {
        for (triangle, expected) in triangles {
            assert_eq!(product(&a, &b, &format!("--triangle {triangle} --device {device}")), f32s(&[2, 2], &expected));
        }
    }
    assert_eq!(product(&a, &b, "--triangle mirrored"), f32s(&[2, 2], &[5.0, 14.0, 14.0, 23.0]));
    assert_eq!(product(&a, &b, "--triangle lower --epilogue acc+1"), f32s(&[2, 2], &[6.0, 0.0, 15.0, 24.0]));
    refused(&a, &b, "--triangle lower --epilogue softmax(acc)", &["lower triangle", "a reduction"]);
}

#[test]
fn vectors_lose_their_axis_as_in_numpy() {
    let vector = npy(&[3], &[1.0, 1.0, 2.0]);
    assert_eq!(product(&vector, &npy(&[3, 2], &B), ""), f32s(&[2], &[3.0, -5.0]));
    assert_eq!(product(&npy(&[2, 3], &A), &vector, ""), f32s(&[2], &[9.0, -3.0]));
    assert_eq!(product(&npy(&[2, 1, 3], &A), &vector, ""), f32s(&[2, 1], &[9.0, -3.0]));
    assert_eq!(product(&vector, &vector, "--transpose-a --transpose-b"), f32s(&[], &[6.0]));
}

#[test]
fn batch_axes_broadcast_as_in_numpy() {
    let expected = f32s(&[2, 2, 1, 1], &[5.0, -7.0, 14.0, 23.0]);
    assert_eq!(product(&npy(&[2, 1, 1, 3], &A), &npy(&[2, 3, 1], &B_TRANSPOSED), ""), expected);
    let fortran = npy_of("<f4", true, "2, 1, 3", &bytes(&A_TRANSPOSED, f32::to_le_bytes));
    assert_eq!(product(&fortran, &npy(&[3, 2], &B), ""), f32s(&[2, 1, 2], &AB));
}

#[test]
fn empty_axes_give_zeros_or_nothing_on_every_device() {
    for device in devices() {
        let flags = format!("--device {device}");
        assert_eq!(product(&npy(&[2, 0], &[]), &npy(&[0, 3], &[]), &flags), f32s(&[2, 3], &[0.0; 6]));
        assert_eq!(product(&npy(&[0, 3], &[]), &npy(&[3, 2], &B), &flags), f32s(&[0, 2], &[]));
    }
}

#[test]
fn doubles_and_integers_are_converted_on_request() {
    let a = npy_of("<f8", false, "2, 3", &bytes(&A, |value| f64::from(value).to_le_bytes()));
    let b = npy_of(">i2", false, "3, 2", &bytes(&B, |value| (value as i16).to_be_bytes()));
    assert_eq!(product(&a, &b, "--as f16"), Loaded::F16(vec![2, 2], AB.into()));
    let a = npy_of("<i8", true, "2, 3", &bytes(&A_TRANSPOSED, |value| (value as i64).to_le_bytes()));
    let b = npy_of(">i8", false, "3, 2", &bytes(&B, |value| (value as i64).to_be_bytes()));
    assert_eq!(product(&a, &b, "--as f32"), f32s(&[2, 2], &AB));
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs /dev/stdin")]
fn an_array_may_come_through_a_pipe_and_is_still_held_to_its_header() {
    let folder = Folder::new();
    folder.write("b.npy", npy(&[4000], &[1.0; 4000]));
    for (claimed, status, text) in [(4000, 0, "wrote"), (1 << 50, 2, "but 16000 are there"), (3999, 2, "more follows")]
    {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&npy(&[claimed], &[2.0; 4000])).unwrap();
        drop(writer);
        Run::of(folder.command("multiply /dev/stdin b.npy -o d.npy --device cpu").stdin(reader)).exits(status, &[text]);
        assert_eq!(load(&folder.read("d.npy")), f32s(&[], &[8000.0]));
    }
}

#[test]
fn the_output_has_the_inputs_type_unless_f32_is_asked_for() {
    let half = |shape, values| npy_of("<f2", false, shape, &bytes(values, |value| f16::from_f32(value).to_le_bytes()));
    let (a, b) = (half("1, 2", &[2048.0, 1.0]), half("2, 1", &[1.0, 1.0]));
    assert_eq!(product(&a, &b, ""), Loaded::F16(vec![1, 1], vec![2048.0]));
    assert_eq!(product(&a, &b, "--output-type f32"), f32s(&[1, 1], &[2049.0]));
}

#[test]
fn bf16_is_rounded_as_bf16_and_written_as_f32() {
    let stored = |values| bytes(values, |value| bf16::from_f32(value).to_le_bytes());
    let model =
        safetensors(&[("a:0", "BF16", &[1, 2], &stored(&[256.0, 1.0])), ("b", "BF16", &[2], &stored(&[1.0; 2]))]);
    let folder = Folder::new();
    folder.write("m.safetensors", model).multiply("m.safetensors:a:0 m.safetensors:b").exits(0, &["widened"]);
    assert_eq!(load(&folder.read("d.npy")), f32s(&[1], &[256.0]));
}

#[test]
fn an_array_is_read_from_an_archive_by_its_name_or_as_its_only_one() {
    let (a, b, folder) = (npy(&[2, 3], &A), npy(&[3, 2], &B), Folder::new());
    for compressed in [false, true] {
        folder.write("both.npz", npz(&[("x", &a), ("layer:0/w", &b)], compressed));
        folder.write("one.NPZ", npz(&[("arr_0", &b)], compressed));
        for operands in ["both.npz:x both.npz:layer:0/w", "both.npz:x.npy one.NPZ"] {
            assert_eq!(folder.product(operands), f32s(&[2, 2], &AB), "{operands}");
        }
    }
}
