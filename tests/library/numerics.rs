//! What the sums are worth: full f32 precision, one rounding, and the same bits every time.

use anygemm::DType::{Bf16, F16, F32};
use anygemm::{DeviceId, Gemm, Layout, Target, bf16, f16};
use approx::abs_diff_eq;
use testkit::needs::{devices, runs_slow_cases};
use testkit::numbers::step;
use testkit::{Case, Host, split_plans};

use crate::sites::Site;

#[test]
fn an_f16_sum_may_pass_65504_and_come_back() {
    // The sum climbs to 2²² in the first half of K, and each part of a split is past the range of f16 too.
    let k = 2048;
    let mut b = Host::singles([k, 64], |[.., row, _]| if row < k / 2 { 64.0 } else { -64.0 });
    (0..64).for_each(|column| b.set([0, 0, k - 1, column], -63.0));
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
    (0..16).for_each(|row| a.set([0, 0, row, 0], 2.0));
    let case = Case::of(a, Host::filled([256, 16], 1.0), [16, 16]).alpha(2.0).plus(-4.0, Host::filled([16, 16], 128.0));
    assert_eq!(case.expected().elements::<f32>(), [2.0; 256]);
    case.check::<bf16, bf16>(&devices());
}

#[test]
fn an_f32_c_keeps_its_bits_beside_16_bit_inputs() {
    let case = Case::of(Host::filled([40, 64], 0.0), Host::filled([64, 24], 0.0), [40, 24]);
    case.plus(1.0, Host::fractions(F32, [40, 24], 4)).check::<bf16, f32>(&devices());
}

/// Each element is within K·2⁻²³·Σ|a||b| of the f64 sum, before its rounding to the output's type.
#[test]
fn random_inputs_stay_within_the_error_bound() {
    let (m, n, k) = (72, 40, 520);
    for dtype in [Bf16, F16, F32] {
        let [a, b] = [([m, k], 1), ([k, n], 2)].map(|(shape, seed)| Host::fractions(dtype, shape, seed));
        let case = Case::writing(a, b, Host::blank(dtype, [m, n]));
        let (sums, sizes) = (case.product(), case.magnitudes());
        for site in Site::all_for_slow_case() {
            let d = site.call(&case, "").unwrap().outputs.remove(0);
            for at in d.indices() {
                let (found, exact) = (d.get(at).re, sums.get(at).re);
                let rounding = (exact.abs() * step(dtype, 1.0)).max(step(dtype, 0.0)) / 2.0;
                let bound = rounding + k as f64 * 2f64.powi(-23) * sizes.get(at).re;
                assert!(
                    abs_diff_eq!(found, exact, epsilon = bound),
                    "{dtype} on {site}: {at:?} is {found}, not {exact}"
                );
            }
        }
    }
}

#[test]
fn repeated_calls_give_the_same_bits() {
    // These sums round, and an f32 output shows any change in their order.
    let case = Case::of(Host::fractions(Bf16, [96, 2048], 1), Host::fractions(Bf16, [2048, 136], 2), [96, 136]);
    for device in devices() {
        for plan in [""].iter().chain(split_plans(&device)) {
            let case = case.clone().plan(plan);
            let first = case.run::<bf16, f32>(&device);
            assert!(first.elements::<f32>().iter().all(|value| value.is_finite()), "{device}, plan {plan:?}");
            for call in 2..=8 {
                assert!(case.run::<bf16, f32>(&device).bytes == first.bytes, "{device}, plan {plan:?}, call {call}");
            }
        }
    }
}

#[test]
fn every_device_gives_the_same_bits_on_small_integers() {
    // K is long enough that many sums pass 256, where bf16 has to round them, half of them from a tie.
    let case = Case::dense([72, 40, 8192], 0);
    assert!(case.expected().elements::<f32>().iter().any(|&sum| f32::from(bf16::from_f32(sum)) != sum));
    let slow = runs_slow_cases();
    for dtype in [Bf16, F16, F32] {
        let targets = [Target::Dg2, Target::Pvc, Target::Bmg].into_iter();
        let targets = targets.filter(|&target| slow || (dtype, target) == (Bf16, Target::Bmg));
        let case = case.typed(dtype, dtype);
        let expected = case.expected();
        for site in Site::all().into_iter().chain(targets.filter_map(Site::emulated)) {
            assert!(site.call(&case, "").unwrap().outputs[0].bytes == expected.bytes, "{dtype} on {site}");
        }
    }
}

#[test]
fn a_long_sum_of_positive_data_stays_accurate_where_k_is_not_split() {
    for site in Site::all().into_iter().filter(|site| site.device.target().is_some()) {
        let k = if matches!(site.device.id(), DeviceId::Cuda(_)) { 1 << 23 } else { 1 << 20 };
        let mut rng = fastrand::Rng::with_seed(3);
        let line: Vec<_> = (0..k).map(|_| bf16::from_f32(0.5 + rng.f32() / 8.0)).collect();
        let expected: f64 = line.iter().map(|x| x.to_f64().powi(2)).sum();
        let memory = site.device.upload(&line.repeat(16), [16, k]).unwrap();
        let rows = |m: usize| memory.view_as(Layout::from([m, k])).unwrap();
        let first = |gemm: Gemm<'_>| site.quick(gemm).compute::<f32>().unwrap().to_vec().unwrap()[0];
        let invariant = [1, 16].map(|m| first(Gemm::new(rows(m), memory.t()).batch_invariant()));
        assert_eq!(invariant[0], invariant[1], "{site}");
        for sum in [invariant[0], first(site.aim(Gemm::new(&memory, memory.t()), "split=1"))] {
            assert!(abs_diff_eq!(f64::from(sum), expected, epsilon = 3e-4 * expected), "{site}: {sum}, not {expected}");
        }
    }
}
