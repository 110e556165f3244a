//! `anygemm multiply --epilogue` and `--with`.

use anygemm::{bf16, f16};

use crate::files::{Loaded, bytes, f32s, npy, npy_of, other, safetensors};
use crate::harness::{Folder, devices};

/// `a.npy` times `b.npy` is [[1, −2, 3, 4], [2, −4, 6, 8]], and `v.npy` is the vector [1].
fn operands() -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", npy(&[2, 1], &[1.0, 2.0])).write("b.npy", npy(&[1, 4], &[1.0, -2.0, 3.0, 4.0]));
    folder.write("v.npy", npy(&[1], &[1.0]));
    folder
}

/// The result for two of the [`operands`], where `x` is the array in `file`.
#[track_caller]
fn with_x(names: &str, formula: &str, file: Vec<u8>) -> Loaded {
    operands().write("x.npy", file).product(&format!("{names} --with x=x.npy --epilogue '{formula}'"))
}

#[test]
fn a_layer_with_a_bias_a_gate_and_a_softmax_is_right_on_every_device() {
    let (m, n, k) = (37, 94, 50);
    let x: Vec<_> = (0..m * k).map(|index| (index * 7 % 11) as f32 / 8.0 - 0.625).collect();
    let w: Vec<_> = (0..n * k).map(|index| (index * 5 % 13) as f32 / 8.0 - 0.75).collect();
    let bias: Vec<_> = (0..n).map(|index| (index % 5) as f32 / 4.0).collect();
    let expected = x.chunks(k).flat_map(|x| {
        let dot = |w: &[f32]| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>();
        let hidden: Vec<_> = w.chunks(k).zip(&bias).map(|(w, bias)| f64::from(dot(w) + bias)).collect();
        let gated = hidden.iter().zip(&hidden[n / 2..]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
        let powers: Vec<_> = gated.map(|gated| (gated / 8.0).exp()).collect();
        powers.iter().map(|power| power / powers.iter().sum::<f64>()).collect::<Vec<_>>()
    });
    let (weight, narrow) = (bytes(&w, f32::to_le_bytes), bytes(&bias, |value| bf16::from_f32(value).to_le_bytes()));
    let folder = Folder::new();
    folder.write("x.npy", npy(&[m, k], &x));
    folder.write("m.safetensors", safetensors(&[("w", "F32", &[n, k], &weight), ("b=0", "BF16", &[n], &narrow)]));
    for device in devices() {
        let line = format!("x.npy m.safetensors:w --transpose-b --with bias=m.safetensors:b=0 --device {device}");
        let Loaded::F32(shape, found) = folder.product(&(line + " --epilogue softmax(swiglu(acc+bias)/8)")) else {
            panic!()
        };
        assert_eq!(shape, [m, n / 2]);
        for (found, expected) in found.into_iter().zip(expected.clone()) {
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-5, "{found} is not {expected} on {device}");
        }
    }
}

#[test]
fn operands_broadcast_as_in_numpy() {
    let sum = |file| with_x("a.npy b.npy", "acc + x", file);
    let by_column = [11.0, 18.0, 33.0, 44.0, 12.0, 16.0, 36.0, 48.0];
    assert_eq!(sum(npy(&[4], &[10.0, 20.0, 30.0, 40.0])), f32s(&[2, 4], &by_column));
    assert_eq!(sum(npy(&[1, 1, 1, 1, 4], &[10.0, 20.0, 30.0, 40.0])), f32s(&[1, 1, 1, 2, 4], &by_column));
    assert_eq!(sum(npy(&[2, 1], &[10.0, 20.0])), f32s(&[2, 4], &[11.0, 8.0, 13.0, 14.0, 22.0, 16.0, 26.0, 28.0]));
    let fortran =
        npy_of(">f4", true, "2, 4", &bytes(&[10.0, 10.0, 20.0, 20.0, 30.0, 30.0, 40.0, 40.0], f32::to_be_bytes));
    assert_eq!(sum(fortran), f32s(&[2, 4], &by_column));
    let halved = with_x("a.npy b.npy", "left_half(acc) + x", npy(&[2], &[10.0, 20.0]));
    assert_eq!(halved, f32s(&[2, 2], &[11.0, 18.0, 12.0, 16.0]));
}

#[test]
fn an_operand_may_have_any_type_and_no_axis() {
    for shape in ["", "1,"] {
        let double = npy_of("<f8", false, shape, &3.0f64.to_le_bytes());
        assert_eq!(with_x("a.npy b.npy", "row_sum(acc * x)", double), other("<f8", &[2, 1], &[18.0, 36.0]));
    }
    let files = [
        npy_of("<f2", false, "", &f16::from_f32(3.0).to_le_bytes()),
        npy_of("<f2", false, "1, 1", &f16::from_f32(3.0).to_le_bytes()),
        npy_of("<i2", false, "1,", &[3, 0]),
    ];
    for file in files {
        assert_eq!(with_x("a.npy b.npy", "row_sum(acc * x)", file), f32s(&[2, 1], &[18.0, 36.0]));
    }
    let mask = npy_of("|b1", false, "4,", &[1, 1, 0, 0]);
    assert_eq!(with_x("a.npy b.npy", "row_max(where(x, acc, -inf))", mask), f32s(&[2, 1], &[1.0, 2.0]));
}

#[test]
fn an_operand_that_f16_cannot_hold_widens_d() {
    let sum = |file| with_x("v.npy v.npy --as f16", "acc + x", file);
    assert_eq!(sum(npy(&[], &[1e6])), f32s(&[], &[1_000_001.0]));
    assert_eq!(sum(npy_of("<u2", false, "", &[255; 2])), f32s(&[], &[65_536.0]));
    assert_eq!(sum(npy_of("|u1", false, "", &[255])), Loaded::F16(vec![], vec![256.0]));
}

#[test]
fn a_product_with_a_vector_is_one_row() {
    assert_eq!(with_x("v.npy b.npy", "acc * x", npy(&[4], &[1.0, 2.0, 3.0, 4.0])), f32s(&[4], &[1.0, -4.0, 9.0, 16.0]));
    assert_eq!(with_x("a.npy v.npy", "acc + x", npy(&[2], &[10.0, 20.0])), f32s(&[2], &[11.0, 22.0]));
    assert_eq!(with_x("a.npy v.npy", "softmax(acc + x)", npy(&[2], &[1.0, 0.0])), f32s(&[2], &[0.5, 0.5]));
    assert_eq!(with_x("v.npy v.npy", "acc + x", npy(&[], &[2.0])), f32s(&[], &[3.0]));
    assert_eq!(with_x("v.npy v.npy", "acc + x", npy(&[1], &[2.0])), f32s(&[1], &[3.0]));
    let folder = operands();
    folder.write("s.npy", npy(&[2, 3, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])).write("x.npy", npy(&[2, 1], &[1.0, 10.0]));
    assert_eq!(
        folder.product("s.npy v.npy --with x=x.npy --epilogue 'row_sum(acc * x)'"),
        f32s(&[2, 1], &[6.0, 150.0])
    );
}

#[test]
fn a_reduction_keeps_its_axes() {
    let folder = operands();
    folder.write("s.npy", npy(&[2, 2, 1], &[1.0, 2.0, 3.0, 4.0]));
    assert_eq!(folder.product("a.npy b.npy --epilogue column_max(acc)"), f32s(&[1, 4], &[2.0, -2.0, 6.0, 8.0]));
    assert_eq!(folder.product("s.npy b.npy --epilogue matrix_sum(acc)"), f32s(&[2, 1, 1], &[18.0, 42.0]));
    assert_eq!(folder.product("s.npy b.npy --epilogue sum(acc)"), f32s(&[1, 1, 1], &[60.0]));
    assert_eq!(folder.product("a.npy v.npy --epilogue sum(acc)"), f32s(&[1], &[3.0]));
}

#[test]
fn a_formula_may_start_with_a_minus_and_give_any_type() {
    let product = |flags: &str| operands().product(&format!("a.npy v.npy {flags}"));
    assert_eq!(product("--output-type f16 --epilogue -acc"), Loaded::F16(vec![2], vec![-1.0, -2.0]));
    assert_eq!(product("--output-type bf16 --epilogue '--acc + 256'"), f32s(&[2], &[256.0, 258.0]));
}

#[test]
fn a_second_formula_applies_to_the_result_of_the_first() {
    let line = "v.npy b.npy --epilogue acc-x --with x=v.npy --with y=b.npy --epilogue relu(acc)*y";
    assert_eq!(operands().product(line), f32s(&[1, 4], &[0.0, 0.0, 6.0, 12.0]));
}

#[test]
fn a_mistake_is_explained_and_nothing_is_written() {
    let folder = operands();
    folder.write("two.npy", npy(&[2], &[0.0; 2])).write("deep.npy", npy(&[3, 1, 1], &[0.0; 3]));
    let deep = "(".repeat(100_000);
    let mistakes: [(&str, &str, &[&str]); 16] = [
        ("", "1 + gleu(acc)", &["did you mean gelu?\n  1 + gleu(acc)\n      ^^^^\n"]),
        ("", &deep, &["more than 64 deep"]),
        ("", "acc + bias", &["bias has no value\n  acc + bias\n        ^^^^\n", "--with NAME=FILE"]),
        ("--with bais=v.npy", "acc + bias", &["bias has no value", "--with gives bais"]),
        ("--with x=v.npy", "acc", &["does not use it"]),
        ("--with x=v.npy --with x=b.npy", "acc + x", &["x twice"]),
        ("--with acc=v.npy", "acc", &["acc already has a meaning"]),
        ("--with relu=v.npy", "acc", &["relu already has a meaning"]),
        ("--with 2x=v.npy", "acc", &["\"2x\" is not a name"]),
        ("--with v.npy", "acc", &["write NAME=FILE"]),
        ("--with x=absent.npy", "acc + x", &["absent.npy", "check the path"]),
        ("--with x=deep.npy", "acc + x", &["x is 3×1×1 but the product is 2×4"]),
        ("--with x=two.npy", "acc + x", &["x is 1×2 but the product is 2×4", "must match or be 1"]),
        ("--with x=two.npy", "swiglu(acc + x)", &["4 columns with one of 2", "(x is 1×2)"]),
        ("--with x=b.npy", "swiglu(acc) + x", &["4 columns with one of 2", "(x is 1×4)"]),
        ("", "swiglu(acc) + acc", &["4 columns", "halves"]),
    ];
    for (flags, formula, texts) in mistakes {
        folder.refuses(&format!("a.npy b.npy {flags} --epilogue '{formula}'"), texts);
    }
    folder.run("multiply a.npy b.npy --with x=v.npy -o d.npy").exits(2, &["--epilogue"]);
}
