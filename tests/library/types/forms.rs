//! What every type has in common with the others: layouts, alignment, batches, K splits and swapped operands.

use anygemm::DType::{self, *};
use anygemm::{Layout, Precision, Target};
use testkit::{Case, Host, strided};

use super::ways::{check, check_on};
use crate::sites::Site;

/// The operands, their precision and the output: one for each way in which an instruction takes its data.
type Kind = ([DType; 2], Precision, DType);

const KINDS: [Kind; 10] = [
    ([U8, I8], Precision::Full, I32),
    ([Ci8, Cu8], Precision::Full, Ci32),
    ([C64; 2], Precision::Full, C64),
    ([E4m3, E5m2], Precision::Full, Bf16),
    ([F64; 2], Precision::Full, F64),
    ([C32; 2], Precision::Full, C32),
    ([F32; 2], Precision::Tf32, F32),
    ([F32; 2], Precision::Tf32x3, F32),
    ([F16; 2], Precision::Full, F16),
    ([Bf16; 2], Precision::Full, F32),
];

fn case((types, precision, output): Kind, [a, b, d]: [Layout; 3]) -> Case {
    let case = Case::operands(Host::exact(types[0], a, 1), Host::exact(types[1], b, 2));
    let case = case.precision(precision).conjugate([true, false]);
    let product = case.product();
    case.gives(Host::new(output, d, |index| product.get(index)))
}

/// Every form with every kind on the CPU and CUDA. OpenCL compiles too slowly for that: it takes each form with two
/// of the kinds that have FMA or dp4a code of their own, in turn.
fn check_forms(forms: &[([Layout; 3], &str)]) {
    let (mut few, mut rest) = (Vec::new(), Vec::new());
    for (turn, &(layouts, plan)) in forms.iter().enumerate() {
        for (index, kind) in KINDS.into_iter().enumerate() {
            if index < 6 && index % 3 == turn % 3 { &mut few } else { &mut rest }.push(case(kind, layouts).plan(plan));
        }
    }
    check(&few);
    check_on(&Site::all_but_opencl(), &rest);
}

fn rows(shape: [usize; 2]) -> Layout {
    shape.into()
}

fn columns([rows, columns]: [usize; 2]) -> Layout {
    Layout::from([columns, rows]).t()
}

#[test]
fn every_type_takes_each_layout_swapped_or_not() {
    let (a, b, d) = ([48, 176], [176, 80], [48, 80]);
    check_forms(&[
        ([rows(a), rows(b), rows(d)], "swap=0"),
        ([columns(a), rows(b), columns(d)], "swap=1"),
        ([columns(a), columns(b), rows(d)], "swap=1"),
    ]);
}

#[test]
fn every_type_takes_odd_sizes_unaligned_lines_and_broadcast_batches() {
    check_forms(&[
        ([strided([19, 67], [69, 1], 1), strided([67, 21], [1, 71], 3), strided([19, 21], [23, 1], 1)], ""),
        (
            [
                strided([2, 1, 9, 35], [700, 0, 2, 19], 5),
                [3, 35, 11].into(),
                strided([2, 3, 9, 11], [700, 1, 70, 5], 0),
            ],
            "",
        ),
    ]);
}

#[test]
fn every_type_gives_zeros_when_k_is_0() {
    check_forms(&[([rows([5, 0]), rows([0, 7]), rows([5, 7])], "")]);
}

#[test]
fn every_type_splits_k_with_both_fixups() {
    let layouts = [rows([21, 1040]), columns([1040, 24]), rows([21, 24])];
    check_forms(&[(layouts, "split=3,fixup=pass"), (layouts, "split=3,fixup=pass,swap=1")]);
    let last = KINDS.map(|kind| case(kind, layouts).plan("split=3,fixup=last"));
    check_on(Site::cuda().as_slice(), &last);
    check_on(Site::emulated(Target::Bmg).as_slice(), &last[..2]);
}

#[test]
fn dpas_takes_bytes_complex_bytes_and_tf32_from_both_copies() {
    let layouts = [rows([40, 176]), columns([176, 72]), rows([40, 72])];
    let odd = [strided([19, 67], [1, 21], 1), strided([67, 21], [1, 71], 3), strided([19, 21], [1, 23], 1)];
    let cases = [KINDS[0], KINDS[1], KINDS[6]].map(|kind| {
        [
            case(kind, layouts).plan("copy=block,warps=1x1,swap=0,repack=none"),
            case(kind, odd).plan("copy=block,swap=1,split=2,fixup=pass"),
            case(kind, odd).plan("copy=load,warps=1x2,swap=1,repack=a"),
        ]
    });
    check_on(Site::emulated(Target::Bmg).as_slice(), &cases.concat());
    check_on(
        Site::emulated(Target::Dg2).as_slice(),
        &[0, 1].map(|kind| case(KINDS[kind], odd).plan("swap=1,repack=a")),
    );
}

#[test]
fn every_type_is_exact_in_the_large_tiles_that_fill_a_gpu() {
    let Some(site) = Site::cuda() else { return };
    let batch = |layout: Layout| {
        strided([64, layout.shape()[0], layout.shape()[1]], [0, layout.strides()[0], layout.strides()[1]], 0)
    };
    let sparse = [(Bf16, 0, Bf16), (I8, 1, I32)]
        .map(|(dtype, input, output)| (([dtype; 2], Precision::Full, output), Some(input)));
    let cases = KINDS.map(|kind| (kind, None)).into_iter().chain(sparse).map(|((types, precision, output), sparse)| {
        let case = Case::exact(types, [248, 256, 400]).precision(precision);
        let mut case = sparse.into_iter().fold(case, Case::sparse);
        let (product, dense) = (case.product(), if sparse == Some(0) { &mut case.b } else { &mut case.a });
        dense.layout = batch(dense.layout);
        case.gives(Host::new(output, [64, 248, 256], |index| product.get(index)))
    });
    cases.for_each(|case| check_on(std::slice::from_ref(&site), &[case]));
}
