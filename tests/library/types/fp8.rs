//! The 8-bit floats: every code, and sums that are longer than a tensor core's own can hold.

use anygemm::DType::*;
use anygemm::{Expr, F8E4M3, F8E5M2, Gemm, Layout, Pairs, Rounding};
use testkit::{Case, Host};

use super::ways::{check, check_with_intel};
use crate::sites::Site;

#[test]
fn the_product_of_any_two_codes_is_exact_in_every_mix() {
    let codes = |dtype, shape: [usize; 2]| {
        let mut host = Host::poisoned(dtype, shape);
        host.bytes.iter_mut().zip(0..=u8::MAX).for_each(|(byte, code)| *byte = code);
        host
    };
    let cases = [[E4m3, E5m2], [E5m2, E4m3], [E4m3, E4m3], [E5m2, E5m2]]
        .map(|[a, b]| Case::operands(codes(a, [256, 1]), codes(b, [1, 256])).gives_product(F32));
    check_with_intel(&cases[..1]);
    check(&cases[1..]);
}

#[test]
fn every_nan_is_stored_as_a_code_that_is_nan_knows() {
    let singles = [0x7f80_0001, 0x7fc0_0000, 0x7fe0_0000, 0x7fff_ffff, 0xffc0_0000, 0xffff_ffff].map(f32::from_bits);
    let e5m2 = [0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff].map(F8E5M2::from_bits);
    let e4m3 = [0x7f, 0xff, 0x7f, 0xff, 0x7f, 0xff].map(F8E4M3::from_bits);
    for site in Site::all() {
        let (device, shape) = (&site.device, [1, singles.len()]);
        let (a, b) = (device.zeros::<f32>([1, 1]).unwrap(), device.zeros::<f32>(shape).unwrap());
        let singles = device.upload(&singles, shape).unwrap();
        let (e5m2, e4m3) = (device.upload(&e5m2, shape).unwrap(), device.upload(&e4m3, shape).unwrap());
        let [mut stored, mut cast, mut widened] = [(); 3].map(|()| device.zeros::<F8E5M2>(shape).unwrap());
        let mut narrowed = device.zeros::<F8E4M3>(shape).unwrap();
        let gemm = Gemm::new(&a, &b).epilogue(|acc| {
            let x = acc + &singles;
            [x.clone(), x.cast(E5m2, Rounding::Up), Expr::from(&e4m3), Expr::from(&e5m2)]
        });
        site.quick(gemm).run((&mut stored, &mut cast, &mut widened, &mut narrowed)).unwrap();
        for output in [stored, cast, widened] {
            assert!(output.to_vec().unwrap().iter().all(F8E5M2::is_nan), "{site}");
        }
        assert!(narrowed.to_vec().unwrap().iter().all(F8E4M3::is_nan), "{site}");
    }
}

#[test]
fn a_gate_on_row_major_weights_has_a_plan_on_every_device() {
    let weights: Vec<_> = (0..64).map(|column| F8E4M3::from_f32((column % 7) as f32)).collect();
    let expected: Vec<_> = (0..32).map(|pair| (pair % 7 * ((pair + 32) % 7)) as f32).collect();
    for Site { device, .. } in Site::all_for_slow_case() {
        let (a, b) = (device.upload(&[F8E4M3::ONE], [1, 1]).unwrap(), device.upload(&weights, [1, 64]).unwrap());
        let gemm = Gemm::new(&a, &b).epilogue(|acc| {
            let [first, second] = acc.halves(Pairs::SideBySide);
            first * second
        });
        assert_eq!(gemm.compute::<f32>().unwrap().to_vec().unwrap(), expected, "{device}");
    }
}

#[test]
fn a_zero_product_leaves_an_f32_c_as_it_is() {
    let c = Host::fractions(F32, [37, 48], 3);
    check(&[Case::filled([E4m3; 2], [37, 48, 208], [0.0.into(); 2]).plus(1.0, c.clone()).gives(c)]);
}

#[test]
fn long_sums_of_one_sign_keep_their_error_bound() {
    let positive = |layout, seed| Host::random(E4m3, layout, seed, |bits| 1.0 + f64::from(bits % 64) / 8.0);
    let case = Case::operands(positive(Layout::from([5, 8192]), 1), positive(Layout::from([16, 8192]).t(), 2));
    check(&[case.plan("split=1").gives_product_within(F32, 2f64.powi(-9))]);
}
