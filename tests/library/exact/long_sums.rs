//! Sums of floats that are long enough for an accumulator's rounding to add up.

use anygemm::{DeviceId, Gemm, Layout, bf16};
use approx::abs_diff_eq;

use crate::sites::Site;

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
