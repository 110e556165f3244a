//! Batches whose matrices indices or addresses choose, and batches of small or unaligned matrices.

use anygemm::DType::{Bf16, F16, F32, I32, I64};
use testkit::{Case, Host, Indices, Then, strided};

use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};
use super::{exact, weights};

#[test]
fn in_every_kernel_a_matrix_out_of_range_is_a_fault_or_with_padding_reads_zeros_and_writes_nothing() {
    check_every_kernel(&[Case::writing(
        exact(F16, [3, 70, 72]).matrices(Indices::new(I32, &[2, 3, 0, 2, 1, 1])),
        weights(F16, [4, 40, 72]).matrices(Indices::new(I64, &[3, 0, 1 << 32, 1, 1, 2])),
        Host::blank(F16, [7, 70, 40]).matrices(Indices::new(I32, &[6, 0, 3, 1, -1, 6])),
    )]);
}

#[test]
fn in_every_kernel_a_null_pointer_is_a_fault_or_with_padding_reads_zeros_and_writes_nothing() {
    check_every_kernel(&[Case::writing(
        exact(Bf16, [3, 70, 72]).pointers(&[2, -1, 0, 2, 1, 1]),
        weights(Bf16, [4, 40, 72]).pointers(&[3, 0, -1, 1, 1, 2]),
        Host::blank(Bf16, [7, 70, 40]).pointers(&[6, 0, 3, 1, -1, 4]),
    )]);
}

#[test]
fn indices_with_two_axes_broadcast_against_a_strided_batch() {
    let a = exact(Bf16, [5, 20, 32]).matrices(Indices::random(I64, &[2, 3], 5).spread());
    let d = Host::blank(F32, [8, 20, 24]).matrices(Indices::distinct(I32, &[2, 3], 8));
    check(&[Case::writing(a, exact(Bf16, [3, 32, 24]), d)]);
}

#[test]
fn repeated_matrices_are_added_up_also_where_their_rows_are_scattered() {
    let d = exact(F32, [4, 20, 24]).matrices(Indices::new(I32, &[3, 0, 3, 1, 3]));
    let case = |d| Case::writing(exact(Bf16, [5, 20, 32]), exact(Bf16, [32, 24]), d).beta(2.0);
    check(&[case(d.clone())]);
    check_without_opencl(&[case(d.lines(Indices::random(I64, &[5, 20], 20)))]);
}

#[test]
fn rows_are_gathered_from_a_gathered_batch() {
    let a = exact(Bf16, [5, 20, 64]).matrices(Indices::new(I32, &[4, 5, 0]));
    let a = a.lines(Indices::random(I64, &[3, 33], 20).spoiled(20));
    check_without_opencl(&[Case::writing(a, weights(Bf16, [24, 64]), Host::blank(F32, [3, 33, 24]))]);
}

#[test]
fn pointers_may_be_unaligned_and_mix_with_strides() {
    let a = || exact(F16, strided([3, 19, 67], [1301, 67, 1], 1));
    let b = || exact(F16, strided([3, 67, 21], [1501, 21, 1], 3));
    let d = || Host::blank(F16, strided([3, 19, 21], [501, 1, 19], 1));
    check(&[
        Case::writing(a(), b().pointers(&[1, 2, 0]), d()),
        Case::writing(a().pointers(&[2, 0, 0]), b(), d()),
        Case::writing(a(), b(), d().pointers(&[1, 2, 0])),
    ]);
}

#[test]
fn every_dense_type_is_found_by_pointers_and_indices() {
    check_without_opencl(&OTHER_TYPES.map(|[input, output]| {
        Case::writing(
            exact(input, [2, 35, 80]).pointers(&[1, 0, -1]),
            weights(input, [3, 24, 80]).matrices(Indices::new(I32, &[2, 1, 1])).conj(),
            Host::blank(output, [4, 35, 24]).pointers(&[3, 0, 1]),
        )
    }));
}

#[test]
fn an_epilogue_counts_the_matrices_of_the_product() {
    let case = |d| {
        Case::writing(exact(Bf16, [2, 35, 64]).matrices(Indices::new(I32, &[1, 0, 1])), weights(Bf16, [3, 48, 64]), d)
            .bias([3, 1, 48])
    };
    let pointed = |columns| exact(F32, [4, 35, columns]).pointers(&[3, -1, 0]);
    let scattered = || exact(F32, [4, 35, 48]).matrices(Indices::new(I64, &[2, 4, 0]));
    check(&[case(pointed(48)).beta(2.0), case(scattered()).then(Then::Sums)]);
    check_without_opencl(&[
        case(pointed(24)).then(Then::Swiglu),
        case(pointed(48)).then(Then::Softmax),
        case(pointed(48)).then(Then::Sums),
        case(scattered()).beta(2.0),
    ]);
}

#[test]
fn every_kernel_takes_a_batch_that_does_not_fill_its_last_block() {
    check_every_kernel(&[Case::writing(
        exact(F16, [37, 8, 64]),
        weights(F16, [37, 8, 64]),
        Host::blank(F16, [37, 8, 8]),
    )]);
}

#[test]
fn thousands_of_small_matrices_each_have_their_own_epilogue() {
    let case = Case::writing(exact(F16, [2051, 8, 16]), weights(F16, [2051, 8, 16]), Host::blank(F32, [2051, 8, 8]));
    check_without_opencl(&[case.clone().bias([2051, 1, 8]).then(Then::Softmax), case.then(Then::Sums)]);
}

#[test]
fn attention_over_197_tokens_is_right_with_its_odd_rows() {
    check_without_opencl(&[
        Case::writing(exact(Bf16, [2, 197, 197]), exact(Bf16, [2, 197, 64]), Host::blank(Bf16, [2, 197, 64])),
        Case::writing(exact(Bf16, [2, 197, 64]), weights(Bf16, [2, 197, 64]), Host::blank(Bf16, [2, 197, 197])),
    ]);
}
