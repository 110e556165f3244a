//! f64 and c64 on a chip that has no f64.

use anygemm::DType::{C64, F32, F64};
use anygemm::{Device, Gemm, Precision, Target, Triangle};
use fastrand::Rng;
use testkit::{Case, assert_error, needs};

use super::bound::widening;
use super::exact::Sum;
use super::{product, without_f64};
use crate::sites::Site;

#[test]
fn each_range_of_exponents_gets_the_moduli_that_keep_the_bound() {
    let mut rng = Rng::with_seed(25);
    for (site, dtype) in without_f64() {
        for most in [0, 10, 40] {
            let case = widening(dtype, 16, most, &mut rng);
            let d = site.call(&case, "").unwrap().outputs.remove(0);
            let wrong = d.indices().find(|&at| !Sum::of(&case, at).is_proved(d.get(at), dtype));
            assert_eq!(wrong, None, "{dtype} within 2^±{most}");
        }
    }
}

#[test]
fn a_stray_element_spoils_neither_the_balance_along_k_nor_other_rows() {
    const DEPTH: usize = 16;
    let strays = [f64::INFINITY, f64::NAN, 2_f64.powi(600)];
    for (site, dtype) in without_f64() {
        // Every K is compared with the first, and a short operand has fewer lines than are sampled.
        for (m, row, place) in [(2, 1, 0), (3, 2, 5), (16, 15, 5), (16, 0, 0), (40, 3, 0)] {
            for (stray, spread) in strays.into_iter().flat_map(|stray| [(stray, 0), (stray, 150)]) {
                let element = |side: usize, line: usize, k: usize| {
                    let scale = 2_f64.powi([spread, -spread][side] * (k as i32 % 3 - 1));
                    scale * if (side, line, k) == (0, row, place) { stray } else { ((line + k) % 3 + 1) as f64 }
                };
                let case = product(dtype, [1, m, 16, DEPTH], |side, [_, line, k]| element(side, line, k).into());
                let about = format!("{dtype} with {stray:e} at [{row}, {place}] of {m} rows, scaled by 2^±{spread}");
                let d = site.call(&case, "").unwrap_or_else(|error| panic!("{about}: {error}")).outputs.remove(0);
                for at @ [.., i, j] in d.indices() {
                    let (found, sum) = (d.get(at).re, (0..DEPTH).map(|k| element(0, i, k) * element(1, j, k)).sum());
                    assert!(found == sum || (found.is_nan() && f64::is_nan(sum)), "{about}: {found} is not {sum}");
                }
            }
        }
    }
}

#[test]
fn data_that_no_moduli_can_hold_is_a_fault_that_names_the_place() {
    for (site, dtype) in without_f64() {
        let case = product(dtype, [1, 16, 16, 16], |side, at| match (side, at) {
            (0, [_, 9, 0]) => 1e200.into(),
            (1, [_, _, 0]) => 0.0.into(),
            _ => 0.1.into(),
        });
        assert_error!(site.call(&case, ""), Fault, "row 8", "without f64", "CPU");
    }
}

#[test]
fn a_mirrored_triangle_and_an_empty_sum_need_no_f64() {
    for site in Site::emulated(Target::Dg2).into_iter().filter(|_| needs::runs_slow_cases()) {
        let gram = Case::exact([C64; 2], [20, 20, 24])
            .conjugate([false, true])
            .gives_product(C64)
            .triangle(Triangle::Mirrored);
        for case in [gram, Case::exact([F64; 2], [3, 5, 0]).gives_product(F64)] {
            assert_eq!(case.fault(&site.call(&case, "").unwrap()), None);
        }
    }
}

#[test]
fn anything_but_a_plain_product_is_refused() {
    let Some(Site { device, .. }) = Site::emulated(Target::Dg2) else { return };
    let x = Device::zeros::<f64>(&device, [8, 8]).unwrap();
    let gemm = || Gemm::new(&x, &x).target(Target::Dg2);
    let narrowed = gemm().epilogue(|acc| acc.cast(F32, Default::default()));
    for gemm in [gemm().alpha(2), narrowed, gemm().precision(Precision::Native), gemm().batch_invariant()] {
        assert_error!(gemm.prepare(), Unsupported, "dg2", "no f64", "plain products");
    }
}
