//! What a call states twice is composed or refused, and never dropped.

use anygemm::{Complex, DType, Device, Gemm, Plan, Precision, Problem, Target, emit_header};
use testkit::assert_error;

use crate::sites::Site;

/// D, which held 5, after a call that `build` makes of the product 6 and a C of 7.
fn after(site: &Site, build: impl for<'a> Fn(Gemm<'a>, &'a anygemm::Matrix<f32>) -> Gemm<'a>) -> f32 {
    let [a, b, c, mut d] = [2.0, 3.0, 7.0, 5.0].map(|value| site.device.upload(&[value], [1, 1]).unwrap());
    site.quick(build(Gemm::new(&a, &b), &c)).run(&mut d).unwrap();
    d.to_vec().unwrap()[0]
}

#[test]
fn terms_factors_and_epilogues_compose() {
    for site in Site::all_for_slow_case() {
        assert_eq!(after(&site, |gemm, c| gemm.plus(100.0, c).plus(1.0, c)), 713.0, "{site}");
        assert_eq!(
            after(&site, |gemm, c| gemm.accumulate(1.0).plus(1.0, c).plus(0.0, c).accumulate(2)),
            28.0,
            "{site}"
        );
        assert_eq!(after(&site, |gemm, _| gemm.alpha(2).alpha(0.25).alpha(1)), 3.0, "{site}");
        assert_eq!(after(&site, |gemm, _| gemm.epilogue(|x| x - 100.0).epilogue(|x| x.relu() + 1.0)), 1.0, "{site}");
    }
}

#[test]
fn an_alpha_of_zero_leaves_c_whatever_the_operands_hold() {
    for site in Site::all() {
        let [x, c] = [f32::NAN, 7.0].map(|value| site.device.upload(&[value], [1, 1]).unwrap());
        let mut d = site.device.zeros::<f32>([1, 1]).unwrap();
        let prepared = site.quick(Gemm::new(&x, &c).alpha(2).plus(1, &c)).prepare().unwrap();
        prepared.rebind(Gemm::new(&x, &c).alpha(0).plus(1, &c)).unwrap().run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [7.0], "{site}");

        let z = site.device.upload(&[Complex::new(f32::INFINITY, 1.0)], [1, 1]).unwrap();
        let scaled = |im: f32| site.quick(Gemm::new(&z, &z).alpha(Complex::new(0.0, im)).plus(1, &c)).compute();
        let [zero, turned] = [0.0, 1.0].map(|im| -> Complex<f32> { scaled(im).unwrap().to_vec().unwrap()[0] });
        assert!(zero == Complex::new(7.0, 0.0) && turned.is_nan(), "{site}: {zero} and {turned}");
    }
}

#[test]
fn fixed_fields_add_up_and_a_binding_may_not_state_others() {
    let plan = |text: &str| text.parse::<Plan>().unwrap();
    for site in Site::all().into_iter().filter(|site| site.device.target().is_some()) {
        let x = site.device.zeros::<f32>([16, 64]).unwrap();
        let prepared = site.quick(Gemm::new(&x, x.t()).plan(plan("swap=1")).plan(plan("split=2"))).prepare().unwrap();
        assert!(["swap=1", "split=2"].iter().all(|field| prepared.plan().to_string().contains(field)), "{prepared:?}");
        assert!(prepared.rebind(Gemm::new(&x, x.t()).plan(plan("swap=1"))).is_ok());
        assert_error!(prepared.rebind(Gemm::new(&x, x.t()).plan(plan("swap=0"))), Invalid, "without swap=0");
        assert_error!(prepared.rebind(Gemm::new(&x, x.t()).target(Target::Dg2)), Invalid, "target dg2");
    }
}

#[test]
fn what_cannot_be_composed_is_refused() {
    let x = Device::cpu().zeros::<f32>([2, 2]).unwrap();
    let (gemm, plan) = (|| Gemm::new(&x, &x), |text: &str| text.parse::<Plan>().unwrap());
    assert!(gemm().precision(Precision::Tf32).precision(Precision::Tf32).compute::<f32>().is_ok());
    assert_error!(
        gemm().precision(Precision::Full).precision(Precision::Tf32).compute::<f32>(),
        Invalid,
        "Full and Tf32"
    );
    assert_error!(gemm().plan(plan("split=2")).plan(plan("split=3")).prepare(), Invalid, "split=2 and split=3");
    assert_error!(gemm().target(Target::Sm80).target(Target::Bmg).prepare(), Invalid, "sm_80 and bmg");
    assert_error!(gemm().epilogue(|x| [x.relu(), x]).epilogue(|x| x).prepare(), Invalid, "returns 2");
}

#[test]
fn a_binding_takes_a_number_that_needs_other_arithmetic_for_a_float_output() {
    for site in Site::all_for_slow_case() {
        let (x, mut d) = (site.device.upload(&[3i8], [1, 1]).unwrap(), site.device.zeros::<f32>([1, 1]).unwrap());
        let shifted = |by: f64| Gemm::new(&x, &x).epilogue(|acc| acc + by);
        let prepared = site.quick(shifted(1.0)).prepare_for(&mut d).unwrap();
        prepared.rebind(shifted(0.5)).unwrap().run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [9.5], "{site}");
    }
}

#[test]
fn a_header_has_a_beta_and_a_c_for_each_term() {
    let problem = Problem::new(DType::F32, [32, 32], [32, 32]).plus(1, DType::F32, [32, 32]).plus(1, DType::F32, [32]);
    let header = emit_header("g", &problem, Target::Sm80, Plan::default()).unwrap();
    assert!(header.text().contains("long long ldc, const float* c1, float* d, long long ldd, float beta, float beta1"));
}

#[test]
fn a_scatter_that_accumulates_after_its_epilogue_adds_weighted_rows_onto_a_residual() {
    for site in Site::all_for_slow_case() {
        let device = &site.device;
        let (x, one) =
            (device.upload(&[10.0f32, 20.0, 40.0], [3, 1]).unwrap(), device.upload(&[1.0f32], [1, 1]).unwrap());
        let (weights, tokens) =
            (device.upload(&[0.5f32, 1.0, 0.25], [3]).unwrap(), device.upload(&[0, 1, 0], [3]).unwrap());
        let gemm = Gemm::new(&x, &one).scatter_rows(&tokens);
        let after = gemm.clone().epilogue(|acc| acc * weights.per_row()).accumulate(1);
        let before = gemm.accumulate(1).epilogue(|acc| acc * weights.per_row());
        for (gemm, expected) in [(after, [115.0, 220.0]), (before, [65.0, 220.0])] {
            let mut d = device.upload(&[100.0f32, 200.0], [2, 1]).unwrap();
            site.quick(gemm).run(&mut d).unwrap();
            assert_eq!(d.to_vec().unwrap(), expected, "{site}");
        }
    }
}
