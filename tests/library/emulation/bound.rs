//! The guard's bound, against exact arithmetic, on data that grows harder from matrix to matrix until it is native.

use anygemm::DType;
use fastrand::Rng;
use testkit::child::{ONLY_OWN_KERNELS, isolated};
use testkit::{Case, Number, needs, setting};

use super::exact::{Sum, unit};
use super::{guarded, product, run};
use crate::sites::Site;

const MATRICES: usize = 24;
const SIDE: usize = 16;

/// Each matrix has a wider range of exponents than the one before, and some have zeros or are graded along K.
///
/// The first element of each product shows its route. Its terms cancel in pairs, which a native sum fails to see,
/// since it rounds only one of each pair.
pub fn widening(dtype: DType, k: usize, most: i32, rng: &mut Rng) -> Case {
    let witness = 1.0 + unit(dtype).sqrt().log2().floor().exp2() / 2.0;
    let grades = Vec::from_iter((0..k).map(|_| rng.i32(-20..=20)));
    product(dtype, [MATRICES, SIDE, SIDE, k], |side, [matrix, line, k]| {
        let (span, zeros) =
            (most * (matrix * matrix) as i32 / (MATRICES * MATRICES) as i32, [0.0, 0.0, 0.5, 0.9][matrix % 4]);
        let grade = if matrix % 3 == 1 { grades[k] * [1, -1][side] } else { 0 };
        let [re, im] = [(); 2].map(|()| (2.0 * rng.f64() - 1.0) * 2_f64.powi(rng.i32(-span..=span)));
        let number = match line {
            0 => (witness * if side == 1 && k % 2 == 1 { -1.0 } else { 1.0 }).into(),
            _ if rng.f64() < zeros => Number::ZERO,
            _ => Number::new(re, im),
        };
        number * 2_f64.powi(grade)
    })
}

/// How many matrices were emulated, and the first element that breaks the bound of its route.
fn survey(site: &Site, dtype: DType, k: usize, rng: &mut Rng) -> (usize, Option<String>) {
    let case = widening(dtype, k, 30, rng);
    let d = run(site, &case);
    let is_emulated = |matrix| d.get([0, matrix, 0, 0]) == Number::ZERO;
    let breaks = |&at: &[usize; 4]| {
        let (sum, found) = (Sum::of(&case, at), d.get(at));
        let native = (3 * sum.terms) as f64 * unit(dtype) * sum.magnitude;
        !if is_emulated(at[1]) { sum.is_proved(found, dtype) } else { sum.is_near(found, native) }
    };
    let fault =
        d.indices().find(breaks).map(|at| format!("on {site}, {dtype} with a K of {k} has {} at {at:?}", d.get(at)));
    ((0..MATRICES).filter(|&matrix| is_emulated(matrix)).count(), fault)
}

#[test]
fn every_emulated_element_keeps_the_proved_bound_and_hard_data_goes_native() {
    let mut rng = Rng::with_seed(setting("ANYGEMM_SEED").unwrap_or(25));
    for (site, dtype) in guarded() {
        for k in (0..setting("ANYGEMM_ROUNDS").unwrap_or(1))
            .flat_map(|_| needs::quick_or_slow(&[8, 48][..], &[4, 8, 48, 200]))
        {
            let (emulated, fault) = survey(&site, dtype, *k, &mut rng);
            assert_eq!(fault, None);
            assert!(
                (1..MATRICES).contains(&emulated),
                "on {site}, {emulated} matrices of {dtype} with a K of {k} were emulated"
            );
        }
    }
}

#[test]
fn without_the_guard_the_bound_is_broken() {
    isolated(
        |child| child.envs(ONLY_OWN_KERNELS),
        || {
            kernels::probe::remove_guard();
            for (site, dtype) in guarded().into_iter().take(needs::quick_or_slow(1, usize::MAX)) {
                let (_, fault) = survey(&site, dtype, 48, &mut Rng::with_seed(25));
                assert!(fault.is_some(), "on {site}, {dtype} needs no guard");
            }
        },
    );
}
