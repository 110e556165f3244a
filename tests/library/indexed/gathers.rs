//! Rows of A, columns of B and rows of D that indices choose.

use anygemm::DType::{Bf16, F16, F32, I32, I64};
use anygemm::Layout;
use testkit::host::strided;

use super::operand::{Indices, Operand, blank, exact, weights};
use super::trial::{Then, Trial};
use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};
use crate::types::array::Array;

#[test]
fn four_rows_of_eight_may_be_repeated_and_unsorted() {
    let a = exact(F32, [8, 5]).lines(Indices::new(I32, &[7, 2, 7, 0]));
    check(&[Trial::new(a, exact(F32, [5, 3]), blank(F32, [4, 3]))]);
}

#[test]
fn in_every_kernel_an_index_out_of_range_is_a_fault_or_with_padding_reads_zeros_and_writes_nothing() {
    let a = exact(Bf16, [90, 136]).lines(Indices::random(I32, &[150], 90).spoiled(90));
    let b = weights(F16, [50, 72]).lines(Indices::random(I64, &[2, 72], 50).spoiled(50));
    let d = blank(F16, [2, 200, 72]).lines(Indices::distinct(I64, &[2, 70], 200).spoiled(200));
    check_every_kernel(&[
        Trial::new(a, weights(Bf16, [136, 136]), blank(Bf16, [150, 136])),
        Trial::new(exact(F16, [70, 72]), b, d).unique(),
    ]);
}

#[test]
fn indices_and_tables_broadcast_over_the_batch() {
    let trial = |table: &[usize], indices: &[usize], d: &[usize]| {
        let layout = |batch: &[usize], sizes: [usize; 2]| Layout::row_major(&[batch, &sizes].concat()).unwrap();
        let rows = Indices::random(I64, &[indices, &[19]].concat(), 30).spread();
        Trial::new(
            exact(F16, layout(table, [30, 24])).lines(rows),
            exact(F16, [24, 40]),
            blank(F32, layout(d, [19, 40])),
        )
    };
    check(&[trial(&[3], &[2, 1], &[2, 3])]);
    check_without_opencl(&[trial(&[], &[3], &[3]), trial(&[3], &[], &[3]), trial(&[2, 3], &[2, 3], &[2, 3])]);
}

#[test]
fn lines_are_chosen_in_any_order_of_memory_and_at_any_alignment() {
    let trial = |a: Layout, b: Layout, d: Layout| {
        Trial::new(
            exact(Bf16, a).lines(Indices::random(I32, &[37], 41).spoiled(41)).turned(),
            exact(Bf16, b).lines(Indices::random(I32, &[35], 29).spoiled(29)).turned(),
            blank(Bf16, d).lines(Indices::distinct(I32, &[37], 50).spoiled(50).spread()),
        )
    };
    check(&[trial(strided([41, 67], [1, 48], 0), strided([67, 29], [32, 1], 0), strided([50, 35], [1, 56], 0))]);
    check_without_opencl(&[
        trial(strided([41, 67], [69, 1], 1), strided([67, 29], [1, 67], 3), strided([50, 35], [37, 1], 1)),
        trial(strided([41, 67], [140, 2], 0), strided([67, 29], [2, 140], 0), strided([50, 35], [72, 2], 0)),
    ]);
}

#[test]
fn every_dense_type_is_gathered_and_scattered() {
    let trials = OTHER_TYPES.map(|[input, output]| {
        Trial::new(
            exact(input, [30, 80]).lines(Indices::random(I32, &[45], 30).spoiled(30)).conj(),
            weights(input, [20, 80]).lines(Indices::random(I64, &[24], 20).spoiled(20)),
            blank(output, [60, 24]).lines(Indices::distinct(I32, &[45], 60)),
        )
        .unique()
    });
    check(&trials[1..3]);
    check_without_opencl(&[trials[0].clone(), trials[3].clone(), trials[4].clone()]);
}

#[test]
fn a_repeated_scatter_index_leaves_its_last_row_in_every_output() {
    let trial = |d: &[usize]| {
        let d = blank(F32, Layout::row_major(d).unwrap()).lines(Indices::random(I32, &[3, 70], 9));
        Trial::new(exact(Bf16, [3, 70, 64]), weights(Bf16, [40, 64]), d)
    };
    check(&[trial(&[12, 40]).then(Then::Sums)]);
    check_without_opencl(&[trial(&[3, 12, 40]), trial(&[12, 40]).then(Then::Softmax)]);
}

#[test]
fn accumulate_reads_the_scattered_row_of_unique_indices() {
    let d = exact(F32, [90, 40]).lines(Indices::distinct(I64, &[2, 35], 90).spoiled(90));
    check(&[Trial::new(exact(Bf16, [2, 35, 64]), weights(Bf16, [40, 64]), d).then(Then::Accumulate).unique()]);
}

#[test]
fn every_kernel_adds_up_the_repeats_of_a_scatter_and_rounds_once() {
    let d = exact(Bf16, [30, 40]).lines(Indices::random(I64, &[2, 135], 27));
    check_every_kernel(&[Trial::new(exact(Bf16, [2, 135, 64]), weights(Bf16, [40, 64]), d).then(Then::Accumulate)]);
}

#[test]
fn repeats_of_every_dense_type_are_added_up_in_any_layout() {
    let trials = OTHER_TYPES.map(|[input, output]| {
        let before = Array::random(output, strided([2, 11, 21], [300, 1, 13], 1), 3, |bits| f64::from(bits % 9));
        let d = Operand::from(before).lines(Indices::random(I32, &[45], 11).spoiled(11));
        Trial::new(exact(input, [2, 45, 16]), weights(input, [21, 16]), d).then(Then::Accumulate)
    });
    check(&trials[1..2]);
    check_without_opencl(&trials);
}

#[test]
fn an_epilogue_counts_the_rows_of_the_product_and_its_results_are_scattered() {
    let trial = |then, n: usize, columns: usize| {
        let a = exact(F16, [30, 64]).lines(Indices::random(I32, &[70], 30).spoiled(30));
        let d = blank(F32, [80, columns]).lines(Indices::distinct(I64, &[70], 80).spoiled(80));
        let b = weights(F16, [50, 64]).lines(Indices::random(I32, &[n], 50).spoiled(50));
        Trial::new(a, b, d).bias([70, n]).then(then).unique()
    };
    check(&[trial(Then::Sums, 40, 40), trial(Then::Softmax, 40, 40), trial(Then::Swiglu, 48, 24)]);
    check_without_opencl(&[trial(Then::Softmax, 520, 520), trial(Then::Sums, 520, 520)]);
}

#[test]
fn an_empty_table_no_indices_and_no_depth_are_allowed() {
    let trial = |rows: usize, indices: &[i64], k: usize| {
        let a = exact(Bf16, [rows, k]).lines(Indices::new(I32, indices));
        Trial::new(a, exact(Bf16, [k, 8]), blank(Bf16, [indices.len(), 8]))
    };
    let nowhere = blank(Bf16, [0, 8]).lines(Indices::new(I32, &[0, 1]));
    let unwritten = Trial::new(exact(Bf16, [2, 8]), exact(Bf16, [8, 8]), nowhere);
    check(&[trial(0, &[0, 1], 8), trial(4, &[], 8), trial(4, &[3, 9], 0), unwritten]);
}
