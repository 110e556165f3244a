//! Rows of A, columns of B and rows of D that indices choose.

use anygemm::DType::{Bf16, F16, F32, I32, I64};
use anygemm::Layout;
use testkit::{Case, Host, Indices, Then, strided};

use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};
use super::{exact, weights};

#[test]
fn four_rows_of_eight_may_be_repeated_and_unsorted() {
    let a = exact(F32, [8, 5]).lines(Indices::new(I32, &[7, 2, 7, 0]));
    check(&[Case::writing(a, exact(F32, [5, 3]), Host::blank(F32, [4, 3]))]);
}

#[test]
fn in_every_kernel_an_index_out_of_range_is_a_fault_or_with_padding_reads_zeros_and_writes_nothing() {
    let a = exact(Bf16, [90, 136]).lines(Indices::random(I32, &[150], 90).spoiled(90));
    let b = weights(F16, [50, 72]).lines(Indices::random(I64, &[2, 72], 50).spoiled(50));
    let d = Host::blank(F16, [2, 200, 72]).lines(Indices::distinct(I64, &[2, 70], 200).spoiled(200));
    check_every_kernel(&[
        Case::writing(a, weights(Bf16, [136, 136]), Host::blank(Bf16, [150, 136])),
        Case::writing(exact(F16, [70, 72]), b, d).unique(),
    ]);
}

#[test]
fn indices_and_tables_broadcast_over_the_batch() {
    let case = |table: &[usize], indices: &[usize], d: &[usize]| {
        let layout = |batch: &[usize], sizes: [usize; 2]| Layout::row_major(&[batch, &sizes].concat()).unwrap();
        let rows = Indices::random(I64, &[indices, &[19]].concat(), 30).spread();
        Case::writing(
            exact(F16, layout(table, [30, 24])).lines(rows),
            exact(F16, [24, 40]),
            Host::blank(F32, layout(d, [19, 40])),
        )
    };
    check(&[case(&[3], &[2, 1], &[2, 3])]);
    check_without_opencl(&[case(&[], &[3], &[3]), case(&[3], &[], &[3]), case(&[2, 3], &[2, 3], &[2, 3])]);
}

#[test]
fn lines_are_chosen_in_any_order_of_memory_and_at_any_alignment() {
    let case = |a: Layout, b: Layout, d: Layout| {
        Case::writing(
            exact(Bf16, a).lines(Indices::random(I32, &[37], 41).spoiled(41)).turned(),
            exact(Bf16, b).lines(Indices::random(I32, &[35], 29).spoiled(29)).turned(),
            Host::blank(Bf16, d).lines(Indices::distinct(I32, &[37], 50).spoiled(50).spread()),
        )
    };
    check(&[case(strided([41, 67], [1, 48], 0), strided([67, 29], [32, 1], 0), strided([50, 35], [1, 56], 0))]);
    check_without_opencl(&[
        case(strided([41, 67], [69, 1], 1), strided([67, 29], [1, 67], 3), strided([50, 35], [37, 1], 1)),
        case(strided([41, 67], [140, 2], 0), strided([67, 29], [2, 140], 0), strided([50, 35], [72, 2], 0)),
    ]);
}

#[test]
fn every_dense_type_is_gathered_and_scattered() {
    let cases = OTHER_TYPES.map(|[input, output]| {
        Case::writing(
            exact(input, [30, 80]).lines(Indices::random(I32, &[45], 30).spoiled(30)).conj(),
            weights(input, [20, 80]).lines(Indices::random(I64, &[24], 20).spoiled(20)),
            Host::blank(output, [60, 24]).lines(Indices::distinct(I32, &[45], 60)),
        )
        .unique()
    });
    check(&cases[1..3]);
    check_without_opencl(&[cases[0].clone(), cases[3].clone(), cases[4].clone()]);
}

#[test]
fn a_repeated_scatter_index_leaves_its_last_row_in_every_output() {
    let case = |d: &[usize]| {
        let d = Host::blank(F32, Layout::row_major(d).unwrap()).lines(Indices::random(I32, &[3, 70], 9));
        Case::writing(exact(Bf16, [3, 70, 64]), weights(Bf16, [40, 64]), d)
    };
    check(&[case(&[12, 40]).then(Then::Sums)]);
    check_without_opencl(&[case(&[3, 12, 40]), case(&[12, 40]).then(Then::Softmax)]);
}

#[test]
fn accumulate_reads_the_scattered_row_of_unique_indices() {
    let d = exact(F32, [90, 40]).lines(Indices::distinct(I64, &[2, 35], 90).spoiled(90));
    check(&[Case::writing(exact(Bf16, [2, 35, 64]), weights(Bf16, [40, 64]), d).beta(2.0).unique()]);
}

#[test]
fn every_kernel_adds_up_the_repeats_of_a_scatter_and_rounds_once() {
    let d = exact(Bf16, [30, 40]).lines(Indices::random(I64, &[2, 135], 27));
    check_every_kernel(&[Case::writing(exact(Bf16, [2, 135, 64]), weights(Bf16, [40, 64]), d).beta(2.0)]);
}

#[test]
fn repeats_of_every_dense_type_are_added_up_in_any_layout() {
    let cases = OTHER_TYPES.map(|[input, output]| {
        let before = Host::random(output, strided([2, 11, 21], [300, 1, 13], 1), 3, |bits| f64::from(bits % 9));
        let d = before.lines(Indices::random(I32, &[45], 11).spoiled(11));
        Case::writing(exact(input, [2, 45, 16]), weights(input, [21, 16]), d).beta(2.0)
    });
    check(&cases[1..2]);
    check_without_opencl(&cases);
}

#[test]
fn an_epilogue_counts_the_rows_of_the_product_and_its_results_are_scattered() {
    let case = |then, n: usize, columns: usize| {
        let a = exact(F16, [30, 64]).lines(Indices::random(I32, &[70], 30).spoiled(30));
        let d = Host::blank(F32, [80, columns]).lines(Indices::distinct(I64, &[70], 80).spoiled(80));
        let b = weights(F16, [50, 64]).lines(Indices::random(I32, &[n], 50).spoiled(50));
        Case::writing(a, b, d).bias([70, n]).then(then).unique()
    };
    check(&[case(Then::Sums, 40, 40), case(Then::Softmax, 40, 40), case(Then::Swiglu, 48, 24)]);
    check_without_opencl(&[case(Then::Softmax, 520, 520), case(Then::Sums, 520, 520)]);
}

#[test]
fn an_empty_table_no_indices_and_no_depth_are_allowed() {
    let case = |rows: usize, indices: &[i64], k: usize| {
        let a = exact(Bf16, [rows, k]).lines(Indices::new(I32, indices));
        Case::writing(a, exact(Bf16, [k, 8]), Host::blank(Bf16, [indices.len(), 8]))
    };
    let nowhere = Host::blank(Bf16, [0, 8]).lines(Indices::new(I32, &[0, 1]));
    let unwritten = Case::writing(exact(Bf16, [2, 8]), exact(Bf16, [8, 8]), nowhere);
    check(&[case(0, &[0, 1], 8), case(4, &[], 8), case(4, &[3, 9], 0), unwritten]);
}
