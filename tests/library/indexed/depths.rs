//! Groups along K: the gradient of the weights in a grouped GEMM.

use anygemm::DType::{Bf16, F16, F32, I32, I64};
use anygemm::{DType, Device, Gemm, Layout, Precision, Result};
use testkit::Groups::{self, Ends, Sizes};
use testkit::{Case, Host, Indices, Then, assert_error};

use super::exact;
use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};

/// 200 of a K of 208: empty groups at both ends and within, one of a single term, and one of several steps.
fn uneven() -> Groups {
    Sizes(Indices::new(I32, &[0, 37, 1, 0, 130, 32, 0]))
}

/// Tokens by their gradients, both with a row for each of K.
fn tokens([input, output]: [DType; 2], groups: Groups, count: usize) -> Case {
    let (a, b) = (exact(input, Layout::from([208, 72]).t()), exact(input, [208, 136]));
    Case::writing(a, b, Host::blank(output, [count, 72, 136])).groups_along_k(groups)
}

#[test]
fn every_kernel_keeps_a_nan_within_its_own_group() {
    let mut case = tokens([Bf16; 2], uneven(), 7);
    for k in [37, 200] {
        case.a.set([0, 0, 5, k], f64::NAN);
        case.b.set([0, 0, k, 9], f64::NAN);
    }
    check_every_kernel(&[case]);
}

#[test]
fn every_type_and_layout_has_groups_along_k() {
    let along_k = |a: Layout, b: Layout| {
        Case::writing(exact(F16, a), exact(F16, b), Host::blank(F32, [7, 24, 40])).groups_along_k(uneven())
    };
    let mut cases = Vec::from(OTHER_TYPES.map(|types| tokens(types, uneven(), 7)));
    cases.extend(
        [Precision::Tf32, Precision::Tf32x3].map(|precision| Case { precision, ..tokens([F32; 2], uneven(), 7) }),
    );
    cases.extend([[208, 40].into(), Layout::from([40, 208]).t()].map(|b| along_k([24, 208].into(), b)));
    cases.push(Case { then: Then::Sums, ..tokens([Bf16, F32], uneven(), 7) });
    cases.push(Case { beta: 2.0.into(), d: exact(F32, [7, 72, 136]).guarded(), ..tokens([Bf16, F32], uneven(), 7) });
    check(&cases);
}

#[test]
fn groups_that_are_negative_or_pass_k_are_faults_or_with_padding_are_cut() {
    let all = [
        Sizes(Indices::new(I32, &[30, -5, 190])),
        Ends(Indices::new(I64, &[40, 20, 1 << 40])),
        Ends(Indices::new(I32, &[8, 8, 208])),
    ];
    check_without_opencl(&all.map(|groups| tokens([Bf16, F32], groups, 3)));
}

#[test]
fn mistakes_in_groups_along_k_name_their_values() -> Result<()> {
    let device = Device::cpu();
    let (x, batch, sizes) =
        (device.zeros::<f32>([4, 4])?, device.zeros::<f32>([2, 4, 4])?, device.upload(&[1, 4], [2])?);
    assert_error!(Gemm::new(&x, &batch).groups_along_k(&sizes).compute::<f32>(), Invalid, "one matrix of each");
    assert_error!(Gemm::new(&x, &x).groups_along_k(&sizes).compute::<f32>(), Fault, "ends at column 5, but A has 4");
    Ok(())
}
