//! When a product is emulated, and how a caller sees and decides that.

use anygemm::{Device, Gemm, Precision, Target, bf16};
use testkit::assert_error;

use super::FORCED;
use crate::sites::Site;

#[test]
fn what_cannot_be_emulated_is_refused_when_a_plan_asks_for_it() {
    let Some(site) = Site::opencl() else { return };
    let (x, half) = (site.device.zeros::<f32>([8, 8]).unwrap(), site.device.zeros::<bf16>([8, 8]).unwrap());
    let forced = |gemm| site.aim(gemm, FORCED).prepare().map(drop);
    assert_error!(forced(Gemm::new(&half, &half)), Unsupported, "bf16 8×8×8", "cannot be emulated");
    assert_error!(forced(Gemm::new(&x, &x).batch_invariant()), Unsupported, "batch-invariant");
    assert_error!(forced(Gemm::new(&x, &x).precision(Precision::Native)), Unsupported, "precision");
    let small = site.apart();
    small.device.set_workspace_limit(1000);
    let y = small.device.zeros::<f32>([8, 8]).unwrap();
    assert_error!(small.aim(Gemm::new(&y, &y), FORCED).prepare(), Unsupported, "workspace", "1000");

    let z = Device::cpu().upload(&[3.0_f64], [1, 1]).unwrap();
    let native = Gemm::new(&z, &z).precision(Precision::Native).plan("emulate=0".parse().unwrap());
    assert_eq!(native.compute::<f64>().unwrap().to_vec().unwrap(), [9.0]);
}

#[test]
fn large_products_are_emulated_unless_they_ask_for_native_arithmetic_or_a_plan() {
    for site in [Site::emulated(Target::Bmg), Site::hopper()].into_iter().flatten() {
        let side = if site.is_opencl() { 1024 } else { 4096 };
        let (x, mut d) =
            (site.device.zeros::<f64>([side, side]).unwrap(), site.device.zeros::<f64>([side, side]).unwrap());
        let large = || site.aim(Gemm::new(&x, x.t()), "");
        let mut emulates = |gemm: Gemm<'_>| gemm.plans_for(&mut d, 1).unwrap()[0].emulate == Some(true);
        assert!(emulates(large()), "on {site}");
        for native in [large().precision(Precision::Native), large().batch_invariant(), site.aim(large(), "split=1")] {
            assert!(!emulates(native), "on {site}");
        }
    }
}

#[test]
fn explain_tells_the_route_and_the_plan_selects_it_again() {
    for site in [Site::emulated(Target::Bmg), Site::cuda()].into_iter().flatten() {
        let x = site.device.zeros::<f64>([24, 16, 48]).unwrap();
        let prepared = site.aim(Gemm::new(&x, x.t()), FORCED).prepare().unwrap();
        let explanation = prepared.explain().unwrap();
        assert_eq!(explanation.moduli, Some(15));
        assert!(explanation.to_string().contains("emulated on 8-bit integers with 15 moduli"), "{explanation}");
        let again = site
            .aim(Gemm::new(&x, x.t()), &prepared.plan().to_string())
            .plans_for(&mut site.device.zeros::<f64>([24, 16, 16]).unwrap(), 1);
        assert_eq!(again.unwrap(), [prepared.plan()]);
    }
}
