//! What the sums are worth: full f32 precision, one rounding, and the same bits every time.

use anygemm::{Gemm, Target, bf16, f16};
use testkit::case::Case;
use testkit::host::{Float, Host, indices, rounded};
use testkit::needs::devices;
use testkit::plans::split_plans;

fn bits<T: Float>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

#[test]
fn f32_is_not_rounded_to_tf32() {
    let identity = |size| Host::new([size, size], f32::NAN, |[.., row, column]| f32::from(row == column));
    for size in [1, 256] {
        let case = Case::of(Host::filled([size, size], 1024.5), identity(size), [size, size]);
        assert_eq!(case.expected().elements::<f32>(), vec![1024.5; size * size]);
        case.check::<f32, f32>(&devices());
    }
}

#[test]
fn an_f16_sum_may_pass_65504_and_come_back() {
    // The sum climbs to 2²² in the first half of K, and each part of a split is past the range of f16 too.
    let k = 2048;
    let mut b = Host::new([k, 64], f32::NAN, |[.., row, _]| if row < k / 2 { 64.0 } else { -64.0 });
    (0..64).for_each(|column| b[[0, 0, k - 1, column]] = -63.0);
    let case = Case::of(Host::filled([64, k], 64.0), b, [64, 64]);
    assert_eq!(case.expected().elements::<f32>(), [64.0; 64 * 64]);
    case.check::<f16, f16>(&devices());
    for device in devices() {
        for plan in split_plans(&device) {
            case.clone().plan(plan).check::<f16, f16>(std::slice::from_ref(&device));
        }
    }
}

#[test]
fn alpha_and_beta_apply_before_the_one_rounding() {
    // A·B is 257, which bf16 would round to 256.
    let mut a = Host::filled([16, 256], 1.0);
    (0..16).for_each(|row| a[[0, 0, row, 0]] = 2.0);
    let case = Case::of(a, Host::filled([256, 16], 1.0), [16, 16]).alpha(2.0).plus(-4.0, Host::filled([16, 16], 128.0));
    assert_eq!(case.expected().elements::<f32>(), [2.0; 256]);
    case.check::<bf16, bf16>(&devices());
}

#[test]
fn an_f32_c_keeps_its_bits_beside_16_bit_inputs() {
    let c = Host::fractions::<f32>([40, 24], 4);
    for device in devices() {
        let (a, b) = (device.zeros::<bf16>([40, 64]).unwrap(), device.zeros::<bf16>([64, 24]).unwrap());
        let d = Gemm::new(&a, &b).plus(1.0, &c.upload::<f32>(&device)).compute::<f32>().unwrap();
        assert!(bits(&d.to_vec().unwrap()) == bits(&c.elements::<f32>()), "{device}");
    }
}

/// Each element is within K·2⁻²³·Σ|a||b| of the f64 sum, before its rounding to `digits` significant bits.
fn stays_within_the_bound<T: Float>(digits: i32, smallest: f64) {
    let (m, n, k) = (72, 40, 520);
    let case = Case::of(Host::fractions::<T>([m, k], 1), Host::fractions::<T>([k, n], 2), [m, n]);
    for device in devices() {
        let found = case.run::<T, T>(&device);
        for index in indices(case.d.shape) {
            let (found, exact) = (f64::from(found[case.d.position(index)].into()), case.terms(index).sum::<f64>());
            let summing = k as f64 * 2f64.powi(-23) * case.terms(index).map(f64::abs).sum::<f64>();
            let bound = (exact.abs() * 2f64.powi(-digits)).max(smallest / 2.0) + summing;
            assert!((found - exact).abs() <= bound, "{} on {device}: {index:?} is {found}, not {exact}", T::DTYPE);
        }
    }
}

#[test]
fn random_inputs_stay_within_the_error_bound() {
    stays_within_the_bound::<bf16>(8, 0.0);
    stays_within_the_bound::<f16>(11, f16::MIN_POSITIVE_SUBNORMAL.into());
    stays_within_the_bound::<f32>(24, 0.0);
}

#[test]
fn repeated_calls_give_the_same_bits() {
    // These sums round, and an f32 output shows any change in their order.
    let case = Case::of(Host::fractions::<bf16>([96, 2048], 1), Host::fractions::<bf16>([2048, 136], 2), [96, 136]);
    for device in devices() {
        for plan in [""].iter().chain(split_plans(&device)) {
            let case = case.clone().plan(plan);
            let first = case.run::<bf16, f32>(&device);
            assert!(first.iter().all(|value| value.is_finite()), "{device}, plan {plan:?}");
            for call in 2..=8 {
                assert!(bits(&case.run::<bf16, f32>(&device)) == bits(&first), "{device}, plan {plan:?}, call {call}");
            }
        }
    }
}

#[test]
fn every_device_gives_the_same_bits_on_small_integers() {
    fn agree<T: Float>(case: &Case) {
        let expected = rounded::<T>(&case.expected().memory);
        for device in devices() {
            assert!(bits(&case.run::<T, T>(&device)) == bits(&expected), "{} on {device}", T::DTYPE);
        }
        let Some(device) = testkit::needs::emulator() else { return };
        for target in [Target::Dg2, Target::Pvc, Target::Bmg] {
            let emulated = Case { target: Some(target), ..case.clone() };
            assert!(bits(&emulated.run::<T, T>(&device)) == bits(&expected), "{} for {target}", T::DTYPE);
        }
    }
    // K is long enough that many sums pass 256, where bf16 has to round them, half of them from a tie.
    let case = Case::dense([72, 40, 8192], 0);
    assert!(case.expected().elements::<f32>().iter().any(|&sum| f32::from(bf16::from_f32(sum)) != sum));
    agree::<bf16>(&case);
    agree::<f16>(&case);
    agree::<f32>(&case);
}
