//! Shapes, strides and contents at which GEMM libraries break: empty sizes, NaN where it must not be read, poor
//! alignment and unusual batches. The large ones are among the known faults of `anygemm verify`.

use anygemm::DType::F32;
use anygemm::{Gemm, Layout, Plan, Target, bf16, f16, matmul};
use testkit::needs::{devices, emulator};
use testkit::{Case, Host, strided};

#[test]
fn k_of_zero_gives_zeros_or_with_beta_of_one_leaves_c_unchanged() {
    let case = Case::dense([40, 24, 0], 0);
    assert_eq!(case.expected().elements::<f32>(), [0.0; 40 * 24]);
    case.check::<bf16, bf16>(&devices());
    case.check::<f32, f32>(&devices());
    Case::dense([40, 24, 0], 0).accumulate(1.0).check::<bf16, bf16>(&devices());
    Case::dense([40, 24, 0], 0).plus(1.0, Host::fractions(F32, [40, 24], 4)).check::<f32, f32>(&devices());
}

#[test]
fn an_empty_d_launches_nothing() {
    for sizes in [[0, 8, 8], [8, 0, 8], [0, 0, 0]] {
        Case::dense(sizes, 0).check::<f16, f16>(&devices());
    }
    Case::new([0, 8, 8], [8, 8], [0, 8, 8]).check::<f32, f32>(&devices());
    for device in devices() {
        let (a, b) = (device.zeros::<bf16>([0, 8]).unwrap(), device.zeros::<bf16>([8, 5]).unwrap());
        let prepared = Gemm::new(&a, &b).prepare().unwrap();
        assert_eq!((prepared.plan(), prepared.workspace()), (Plan::default(), 0), "{device}");
        let d = matmul(&a, &b).unwrap();
        assert_eq!((d.shape(), d.to_vec().unwrap()), (&[0, 5][..], vec![]), "{device}");
    }
}

#[test]
fn nan_in_c_is_ignored_when_beta_is_zero() {
    let case = Case::dense([72, 40, 64], 0).plus(0.0, Host::filled([72, 40], f32::NAN));
    assert!(case.expected().memory::<f32>().iter().all(|value| value.is_finite()));
    case.check::<bf16, bf16>(&devices());
    case.check::<f32, f32>(&devices());
}

#[test]
fn nan_or_infinity_in_one_row_of_a_affects_only_that_row() {
    // K is no multiple of any tile's, so a kernel that reads on into the next row multiplies these by its zero padding.
    for (k, special) in [(72, f64::NAN), (72, f64::INFINITY), (67, f64::NAN), (67, f64::NEG_INFINITY)] {
        let mut case = Case::dense([72, 40, k], 0);
        case.a.set([0, 0, 17, 0], special);
        case.a.set([0, 0, 17, k - 1], special);
        let expected = case.expected().elements::<f32>();
        assert!(expected.iter().enumerate().all(|(index, value)| value.is_finite() == (index / 40 != 17)));
        case.check::<bf16, bf16>(&devices());
        case.check::<f32, f32>(&devices());
    }
}

#[test]
fn nan_in_the_padding_stays_out_and_the_bytes_around_d_are_untouched() {
    // Aligned rows that end within a vector, in each order: wide loads and stores reach the padding.
    let (m, n, k) = (131, 77, 69);
    let by_rows = |rows, columns| strided([rows, columns], [144, 1], 288);
    let by_columns = |rows, columns| by_rows(columns, rows).t();
    Case::new(by_rows(m, k), by_rows(k, n), by_rows(m, n)).check::<bf16, bf16>(&devices());
    Case::new(by_rows(m, k), by_columns(k, n), by_rows(m, n)).check::<f16, f32>(&devices());
    Case::new(by_columns(m, k), by_rows(k, n), by_columns(m, n)).check::<f16, f16>(&devices());
    Case::new(by_columns(m, k), by_columns(k, n), by_rows(m, n)).check::<f32, f32>(&devices());
}

#[test]
fn f32_4x1x3_takes_a_broadcast_addend() {
    for c in [Layout::from([1]), Layout::from([4, 1])] {
        Case::dense([4, 1, 3], 0).plus(1.0, Host::integers(c, 5)).check::<f32, f32>(&devices());
    }
}

#[test]
fn two_byte_alignment_works_right_after_an_aligned_call_of_the_same_shape() {
    let (m, n, k) = (128, 192, 128);
    // Only the addresses differ, so a cache that ignores alignment hands out the first call's kernel.
    for [a, b, bias, d] in [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]] {
        Case::new(Layout::from([m, k]).at(a), Layout::from([k, n]).at(b), Layout::from([m, n]).at(d))
            .plus(1.0, Host::integers(Layout::from([n]).at(bias), 5))
            .check::<bf16, bf16>(&devices());
    }
}

#[test]
fn odd_leading_dimensions_work_right_after_even_ones() {
    let (m, n, k) = (128, 192, 128);
    for extra in [0, 1] {
        let rows = |rows, columns| strided([rows, columns], [columns + extra, 1], 0);
        Case::new(rows(m, k), rows(n, k).t(), rows(m, n)).check::<f16, f16>(&devices());
    }
}

#[test]
fn rows_whose_bytes_are_no_multiple_of_4_are_right_with_2d_block_loads() {
    let Some(device) = emulator() else { return };
    // Every row starts where a block load can, and ends in the middle of a word whose other half is NaN or a canary.
    let rows = |rows, columns| strided([rows, columns], [96, 1], 0);
    let case = Case::new(rows(24, 67), rows(67, 35), rows(24, 35)).plan("mma=dpas,copy=block,tile=16x32x32");
    Case { target: Some(Target::Bmg), ..case }.check::<bf16, bf16>(&[device]);
}

#[test]
fn intels_matrix_engines_keep_nan_in_its_row_and_a_sum_past_65504() {
    let Some(device) = emulator() else { return };
    let b = Host::singles([72, 40], |[.., row, _]| if row < 36 { 64.0 } else { -63.0 });
    let mut case = Case::of(Host::filled([24, 72], 64.0), b, [24, 40]).plan("mma=dpas,tile=16x32x32");
    case.a.set([0, 0, 5, 0], f64::NAN);
    case.a.set([0, 0, 17, 0], f64::INFINITY);
    assert_eq!(case.expected().elements::<f32>().iter().filter(|&&sum| sum == 2304.0).count(), 22 * 40);
    for target in [Target::Dg2, Target::Bmg] {
        Case { target: Some(target), ..case.clone() }.check::<f16, f16>(std::slice::from_ref(&device));
    }
}

#[test]
fn no_axis_needs_a_stride_of_one() {
    let (a, b, d) = (strided([33, 50], [101, 2], 3), strided([50, 21], [3, 160], 1), strided([33, 21], [70, 3], 2));
    Case::new(a, b, d).alpha(-0.5).accumulate(2.0).check::<bf16, f32>(&devices());
}

#[test]
fn a_batch_stride_of_zero_repeats_an_input() {
    for (a, b) in [(0, 32 * 24), (16 * 32, 0), (0, 0)] {
        let (a, b) = (strided([5, 16, 32], [a, 32, 1], 0), strided([5, 32, 24], [b, 24, 1], 0));
        let ones = Case::of(Host::filled(a, 1.0), Host::filled(b, 1.0), [5, 16, 24]);
        assert_eq!(ones.expected().elements::<f32>(), [32.0; 5 * 16 * 24]);
        ones.check::<bf16, bf16>(&devices());
        Case::new(a, b, [5, 16, 24]).check::<bf16, bf16>(&devices());
    }
}

#[test]
fn two_batch_axes_broadcast_against_each_other() {
    Case::new([3, 1, 16, 32], [4, 32, 24], [3, 4, 16, 24])
        .plus(-1.0, Host::integers([4, 1, 24], 5))
        .check::<bf16, bf16>(&devices());
}

#[test]
fn heads_split_off_rows_multiply_in_place() {
    // [sequence, head, token, feature], over memory that is ordered [sequence, token, head, feature].
    let heads = strided([2, 3, 40, 32], [40 * 96, 32, 96, 1], 0);
    Case::new(heads, heads.t(), [2, 3, 40, 40]).check::<f16, f32>(&devices());
}

#[test]
fn a_batch_of_65536_passes_the_limit_of_a_grid_axis() {
    Case::new([65_536, 2, 4], [65_536, 4, 2], [65_536, 2, 2]).check::<bf16, bf16>(&devices());
}
