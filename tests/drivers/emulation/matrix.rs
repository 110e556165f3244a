//! The matrix multiply-adds: each overload's layout and arithmetic.

use std::fmt::Write as _;

use half::{bf16, f16};

use super::{Emulated, pack};
use anygemm::Target;

/// Each overload's rows, the suffix of its vector types, and those components of a vector of eight.
const OVERLOADS: [(usize, &str, &str); 4] = [(1, "", "s0"), (2, "2", "s01"), (4, "4", "s0123"), (8, "8", "s01234567")];

#[test]
fn a_matrix_mad_multiplies_in_the_specified_layout() {
    let a = |row: usize, k: usize| ((row * 16 + k) * 7 % 131) as f32 - 65.0;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as f32 - 128.0;
    let acc = |row: usize, column: usize| (row * 16 + column) as f32 + 0.5;
    for (target, lanes, a_type) in [(Target::Dg2, 8, "int"), (Target::Bmg, 16, "short")] {
        let mut text = format!("KERNEL({lanes}) mads(__global int8* a, __global int8* b, __global float8* d) {{");
        let calls: Vec<_> = ["bf16", "f16"].iter().flat_map(|format| OVERLOADS.map(|rows| (*format, rows))).collect();
        let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
        for (call, &(format, (rows, m, first))) in calls.iter().enumerate() {
            let i = format!("{call} * {lanes} + lane");
            let operands = format!("convert_{a_type}{m}(a[{i}].{first}), b[{i}], d[{i}].{first}");
            writeln!(text, "d[{i}].{first} = intel_sub_group_{format}_{format}_matrix_mad_k16({operands});").unwrap();
            let bits = |x| if format == "f16" { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() };
            for (lane, i) in (0..lanes).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
                a_words.push(match lanes {
                    8 => pack(bits(a(i, 2 * lane)), bits(a(i, 2 * lane + 1))),
                    _ => bits(a(i, lane)).into(),
                });
                b_words.push(pack(bits(b(2 * i, lane)), bits(b(2 * i + 1, lane))));
                d.push(acc(i, lane).to_bits());
                let product: f32 = (0..16).map(|k| a(i, k) * b(k, lane)).sum();
                expected.push(acc(i, lane) + if i < rows { product } else { 0.0 });
            }
        }
        let Some(program) = Emulated::new(target, &(text + "}")) else { return };
        program.launch("mads", lanes, &mut [&mut a_words, &mut b_words, &mut d]);
        assert_eq!(program.report(), None);
        assert_eq!(bytemuck::cast_slice::<_, f32>(&d), expected, "on {target}");
    }
}

#[test]
fn a_mad_of_bytes_has_the_specified_layout_in_every_mix_of_signs_and_wraps() {
    let a = |row: usize, k: usize| ((row * 32 + k) * 7 + 128) as u8;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as u8;
    let value = |format, byte: u8| if format == "i8" { i32::from(byte.cast_signed()) } else { byte.into() };
    let word =
        |bytes: &mut dyn DoubleEndedIterator<Item = u8>| bytes.rfold(0, |word, byte| word << 8 | u32::from(byte));
    for (target, lanes, a_type) in [(Target::Dg2, 8, "int"), (Target::Bmg, 16, "short")] {
        let mut text = format!("KERNEL({lanes}) mads(__global int8* a, __global int8* b, __global int8* d) {{");
        let mixes = [["i8", "i8"], ["i8", "u8"], ["u8", "i8"], ["u8", "u8"]];
        let calls = mixes.into_iter().flat_map(|mix| OVERLOADS.map(|rows| (mix, rows)));
        let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
        for (call, ([left, right], (rows, m, first))) in calls.enumerate() {
            let (i, [u, v]) =
                (format!("{call} * {lanes} + lane"), [left, right].map(|name| name.trim_matches(['i', '8'])));
            let operands = format!("convert_{u}{a_type}{m}(a[{i}].{first}), as_{v}int8(b[{i}]), d[{i}].{first}");
            writeln!(text, "d[{i}].{first} = intel_sub_group_{left}_{right}_matrix_mad_k32({operands});").unwrap();
            for (lane, i) in (0..lanes).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
                a_words.push(word(&mut (0..32 / lanes).map(|k| a(i, 32 / lanes * lane + k))));
                b_words.push(word(&mut (0..4).map(|k| b(4 * i + k, lane))));
                let acc = i32::MAX.cast_unsigned() - (16 * i + lane) as u32;
                let product: i32 = (0..32).map(|k| value(left, a(i, k)) * value(right, b(k, lane))).sum();
                d.push(acc);
                expected.push(acc.wrapping_add_signed(if i < rows { product } else { 0 }));
            }
        }
        let Some(program) = Emulated::new(target, &(text + "}")) else { return };
        program.launch("mads", lanes, &mut [&mut a_words, &mut b_words, &mut d]);
        assert_eq!((program.report(), d), (None, expected), "on {target}");
    }
}

#[test]
fn a_tf32_mad_has_the_specified_layout_and_uses_ten_bits_of_each_mantissa() {
    const UNUSED: u32 = 0x1fff;
    let a = |row: usize, k: usize| ((row * 8 + k) * 31 % 2039) as f32 - 2047.0;
    let b = |k: usize, column: usize| ((k * 16 + column) * 11 % 257) as f32 + 1.0;
    let mut text = "KERNEL(16) mads(__global float4* a, __global float8* b, __global float8* d) {".to_owned();
    let (mut a_words, mut b_words, mut d, mut expected) = (vec![], vec![], vec![], vec![]);
    for (call, (rows, _, first)) in OVERLOADS.into_iter().enumerate() {
        let (i, pairs) = (format!("{call} * 16 + lane"), &first[..=rows.div_ceil(2)]);
        let operands = format!("a[{i}].{pairs}, b[{i}], d[{i}].{first}");
        writeln!(text, "d[{i}].{first} = intel_sub_group_tf32_tf32_matrix_mad_k8({operands});").unwrap();
        for (lane, i) in (0..16).flat_map(|lane| (0..8).map(move |i| (lane, i))) {
            a_words.extend((i < 4).then(|| a(2 * i + lane / 8, lane % 8).to_bits() | UNUSED));
            b_words.push(b(i, lane).to_bits() | UNUSED);
            d.push(((16 * i + lane) as f32).to_bits());
            expected
                .push((16 * i + lane) as f32 + (0..8).filter(|_| i < rows).map(|k| a(i, k) * b(k, lane)).sum::<f32>());
        }
    }
    let Some(program) = Emulated::new(Target::Bmg, &(text + "}")) else { return };
    program.launch("mads", 16, &mut [&mut a_words, &mut b_words, &mut d]);
    assert_eq!((program.report(), bytemuck::cast_slice::<_, f32>(&d)), (None, &expected[..]));
}
