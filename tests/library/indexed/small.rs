//! Strided batches of matrices that are smaller than a tile, or whose lines are not aligned.

use anygemm::DType::{Bf16, F16, F32};
use testkit::case::Case;
use testkit::host::Host;
use testkit::reference::Then;

use super::ways::{check_every_kernel, check_without_opencl};
use super::{exact, weights};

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
