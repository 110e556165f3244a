//! A call that the device has seen skips validation. One that differs in anything that counts must not.

use anygemm::{Device, Expr, Gemm};

#[test]
fn a_repeated_call_takes_its_own_matrices_and_numbers() {
    let device = Device::cpu();
    let one = |x: f32| device.upload(&[x], [1, 1]).unwrap();
    for x in [2.0, 4.0, 6.0] {
        let [a, b, c, bias] = [x, x + 1.0, x + 2.0, x + 3.0].map(one);
        let gemm = Gemm::new(&a, &b).alpha(x).plus(2.0 * x, &c).epilogue(|acc| Expr::from(&bias) * (x + 5.0) - acc);
        let expected = (x + 3.0) * (x + 5.0) - (x * x * (x + 1.0) + 2.0 * x * (x + 2.0));
        assert_eq!(gemm.compute::<f32>().unwrap().to_vec().unwrap(), [expected]);
    }
}

#[test]
fn epilogues_that_differ_only_in_what_they_share_are_told_apart() {
    let x = Device::cpu().upload(&[3.0f32], [1, 1]).unwrap();
    let run = |again: usize| {
        let gemm = Gemm::new(&x, &x).epilogue(|acc| {
            let terms = [&acc + 1.0, &acc + 2.0];
            &terms[0] * &terms[1] - &terms[again]
        });
        gemm.compute::<f32>().unwrap().to_vec().unwrap()[0]
    };
    assert_eq!([0, 1, 0].map(run), [100.0, 99.0, 100.0]);
}

#[test]
fn a_fraction_after_a_whole_number_is_not_cut_off() {
    let x = Device::cpu().upload(&[4i8], [1, 1]).unwrap();
    let run = |alpha: f32| Gemm::new(&x, &x).alpha(alpha).compute::<i32>().unwrap().to_vec().unwrap()[0];
    assert_eq!([2.0, 2.5, -3.0].map(run), [32, 40, -48]);
}
