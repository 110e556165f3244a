//! Rows of one A that sizes in device memory share out among several B.

use anygemm::DType::{Bf16, F16, F32, I32, I64};
use anygemm::Layout;
use testkit::Groups::{self, Ends, Sizes};
use testkit::{Case, Host, Indices, Then, strided};

use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};
use super::{exact, weights};

/// 200 rows: empty groups at both ends and within, one of a single row, and one of more than a tile.
fn uneven() -> Groups {
    Sizes(Indices::new(I32, &[0, 37, 1, 0, 0, 130, 32, 0]))
}

/// 100 rows in five groups.
fn five(groups: Groups) -> Case {
    Case::writing(exact(Bf16, [100, 64]), weights(Bf16, [5, 24, 64]), Host::blank(F32, [100, 24])).groups(groups)
}

#[test]
fn every_kernel_gives_the_neighbours_of_an_empty_group_their_own_rows() {
    let case = Case::writing(exact(Bf16, [200, 72]), weights(Bf16, [8, 136, 72]), Host::blank(Bf16, [200, 136]));
    check_every_kernel(&[case.groups(uneven())]);
}

#[test]
fn every_kernel_gathers_groups_and_scatters_them() {
    let a = exact(F16, [60, 72]).lines(Indices::random(I32, &[210], 60).spoiled(60));
    let b = exact(F16, [3, 72, 40]).matrices(Indices::new(I64, &[0, 2, 1, 7, 0, 1, -1, 2]));
    let d = Host::blank(F16, [230, 40]).lines(Indices::distinct(I32, &[210], 230).spoiled(230));
    check_every_kernel(&[Case::writing(a, b, d).groups(uneven()).unique()]);
}

#[test]
fn a_negative_size_and_groups_past_the_last_row_are_faults_or_with_padding_are_cut() {
    let narrow = [[30, -5, 50, 40, 7], [i32::MAX; 5], [i32::MIN, 3, i32::MAX, i32::MAX, 2]];
    check(&narrow.map(|sizes| five(Sizes(Indices::new(I32, &sizes.map(i64::from))))));
    let wide = [[i64::MIN, 9, (1 << 32) + 1, 4, 4], [5, i64::MAX, i64::MAX, 2, 2], [-(1 << 32) + 9, 50, 0, 0, 50]];
    check_without_opencl(&wide.map(|sizes| five(Sizes(Indices::new(I64, &sizes).spread()))));
}

#[test]
fn an_end_that_decreases_or_passes_the_last_row_is_a_fault_or_with_padding_is_cut() {
    let all = [[10, 10, 45, 99, 100], [40, 20, 30, 70, 900], [-3, 8, i64::MIN, (1 << 32) + 9, 50]];
    check(&all.map(|ends| five(Ends(Indices::new(I64, &ends)))));
    check_without_opencl(&[five(Ends(Indices::new(I32, &[40, -1, 30, i32::MAX.into(), 50])))]);
}

#[test]
fn rows_after_the_last_group_are_computed_from_zeros_and_its_bias() {
    check(&[[3, 0, 20, 1, 0], [0; 5]].map(|sizes| five(Sizes(Indices::new(I32, &sizes))).bias([5, 1, 24])));
}

#[test]
fn groups_may_have_no_depth_or_no_rows() {
    let case = |m: usize, k: usize, sizes: &[i64]| {
        let case = Case::writing(exact(Bf16, [m, k]), exact(Bf16, [sizes.len(), k, 24]), Host::blank(Bf16, [m, 24]));
        case.groups(Sizes(Indices::new(I32, sizes)))
    };
    check(&[case(40, 0, &[7, 0, 33]), case(0, 8, &[0, 5])]);
}

#[test]
fn there_may_be_more_groups_than_rows_and_than_threads() {
    let case = Case::writing(exact(F16, [1000, 16]), weights(F16, [1100, 8, 16]), Host::blank(F32, [1000, 8]));
    check(&[case.groups(Sizes(Indices::random(I32, &[1100], 3).spread()))]);
}

#[test]
fn groups_may_lie_in_any_order_and_at_any_alignment() {
    let case = |a: Layout, b: Layout, d: Layout| {
        Case::writing(exact(F16, a), exact(F16, b), Host::blank(F16, d)).groups(uneven())
    };
    check_without_opencl(&[
        case(Layout::from([72, 200]).t(), [8, 72, 40].into(), Layout::from([40, 200]).t()),
        case(strided([200, 67], [69, 1], 1), strided([8, 67, 21], [1501, 21, 1], 3), strided([200, 21], [23, 1], 1)),
    ]);
}

#[test]
fn every_dense_type_has_groups() {
    let cases = OTHER_TYPES.map(|[input, output]| {
        Case::writing(exact(input, [200, 80]), weights(input, [8, 24, 80]).conj(), Host::blank(output, [200, 24]))
            .groups(uneven())
    });
    check_without_opencl(&cases[..3]);
    check(&cases[3..]);
}

#[test]
fn a_bias_has_an_entry_for_each_group_and_reductions_span_all_groups() {
    let case = |then, n: usize, columns: usize| {
        let case = Case::writing(exact(Bf16, [200, 64]), weights(Bf16, [8, n, 64]), exact(F32, [200, columns]));
        case.groups(uneven()).bias([8, 1, n]).then(then)
    };
    check(&[case(Then::Sums, 40, 40), case(Then::Softmax, 40, 40), case(Then::Swiglu, 48, 24)]);
    check_without_opencl(&[
        case(Then::Store, 40, 40).beta(2.0).bias([200, 1]),
        case(Then::Softmax, 520, 520),
        case(Then::Sums, 520, 520),
        case(Then::Swiglu, 528, 264),
    ]);
}
