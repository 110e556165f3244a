//! Complex products with every conjugation, and the arithmetic of complex epilogues.

use anygemm::DType::{self, *};
use anygemm::{Complex, Device, Each, Expr, Gemm, Pairs, Rounding};
use testkit::numbers::cast;
use testkit::{Case, Host, Number, assert_error};

use super::ways::{check, check_on, check_with_intel};
use crate::sites::Site;

const CONJUGATIONS: [[bool; 2]; 4] = [[false, false], [true, false], [false, true], [true, true]];
const SIZES: [usize; 3] = [37, 24, 104];

fn conjugated(types: [DType; 2], conjugation: usize, output: DType) -> Case {
    Case::exact(types, SIZES).conjugate(CONJUGATIONS[conjugation]).gives_product(output)
}

#[test]
fn complex_bytes_are_exact_in_every_mix_and_conjugation() {
    let mixes = [[Ci8, Ci8], [Ci8, Cu8], [Cu8, Ci8], [Cu8, Cu8]];
    check_with_intel(&[0, 1, 2, 3].map(|index| conjugated(mixes[index], index, Ci32)));
    // OpenCL compiles too slowly for the other twelve.
    let others = (0..16).filter(|index| index % 5 != 0).map(|index| conjugated(mixes[index / 4], index % 4, Ci32));
    check_on(&Site::all_but_opencl(), &others.collect::<Vec<_>>());
}

#[test]
fn complex_floats_are_exact_on_small_integers_in_every_conjugation() {
    check(&[C32, C64].map(|dtype| [0, 1, 2, 3].map(|index| conjugated([dtype; 2], index, dtype))).concat());
}

#[test]
fn complex_floats_keep_their_error_bound() {
    check(&[C32, C64].map(|dtype| {
        let b = Host::fractions(dtype, anygemm::Layout::from([24, 104]).t(), 2);
        Case::operands(Host::fractions(dtype, [37, 104], 1), b).gives_product_within(dtype, 0.0)
    }));
}

#[test]
fn the_least_complex_bytes_sum_exactly_also_past_i32() {
    let cases = [(4096, Ci32, 134_217_728.0), (65_600, Ci64, 2_149_580_800.0)].map(|(depth, dtype, im)| {
        let case = Case::filled([Ci8; 2], [2, 24, depth], [Number::new(-128.0, -128.0); 2]);
        case.plan("split=1").gives_each(dtype, |_, _| Number::new(0.0, im))
    });
    check_with_intel(&cases);
}

#[test]
fn complex_alpha_and_beta_apply_to_c_and_to_the_output() {
    let (alpha, beta) = (Number::new(2.0, -3.0), Number::new(-1.0, 4.0));
    let (c, d) = (Host::exact(C32, [24], 3), Host::random(Ci32, [37, 24], 3, |bits| f64::from(bits) * 20.0 - 1e8));
    let floats =
        Case::exact([C32; 2], SIZES).plus(beta, c.clone()).gives_each(C32, |acc, at| alpha * acc + beta * c.get(at));
    check(&[floats.alpha(alpha), Case::exact([Cu8, Ci8], SIZES).alpha(alpha).onto(beta, d)]);
}

#[test]
fn complex_and_real_values_mix_in_arithmetic() {
    let inputs = [Host::exact(C32, [37, 1], 3), Host::exact(F16, [24], 4), Host::exact(Ci8, [37, 24], 5)];
    let case = Case::exact([C32; 2], SIZES).epilogue(&inputs, |acc, x| {
        let power = (&acc * acc.conj()).re();
        let narrow = (&acc * 0.125).cast(Ci8, Rounding::Up);
        vec![&x[1] - acc.mul_add(&x[0], &x[2]) * &x[1], power.relu() - acc.im(), -acc.re() + &x[0], narrow]
    });
    let x = |input: usize, at| inputs[input].get(at);
    let up = |x: f64| cast(I8, x / 8.0, Rounding::Up, false);
    let case = case.gives_each(C32, |acc, at| x(1, at) - (acc * x(0, at) + x(2, at)) * x(1, at));
    let case = case.gives_each(F32, |acc, _| (acc.norm_sqr() - acc.im).into());
    check(&[case
        .gives_each(C64, |acc, at| x(0, at) - acc.re)
        .gives_each(C32, |acc, _| Number::new(up(acc.re), up(acc.im)))]);
}

#[test]
fn a_real_product_takes_a_complex_alpha() {
    let alpha = Number::new(0.5, -2.0);
    check(&[Case::exact([F16; 2], SIZES).alpha(alpha).gives_each(C32, |acc, _| alpha * acc)]);
}

#[test]
fn division_is_accurate_where_the_square_of_the_divisor_leaves_the_range() {
    check(&[(C32, 1e25, f32::EPSILON.into()), (C64, 1e200, f64::EPSILON)].map(
        |(dtype, far, epsilon): (_, f64, f64)| {
            let (unit, size) = (Host::fractions(dtype, [37, 24], 3), |column| [1.0, far, 1.0 / far][column % 3]);
            let divisor = Host::new(dtype, [37, 24], |at| unit.get(at) * size(at[3]));
            let case =
                Case::exact([dtype; 2], SIZES).epilogue(std::slice::from_ref(&divisor), |acc, x| vec![acc / &x[0]]);
            let product = case.product();
            let quotient = |at: [usize; 4]| product.get(at) / (divisor.get(at) / size(at[3])) / size(at[3]);
            case.gives_about(Host::new(dtype, [37, 24], quotient), |at| 8.0 * epsilon * quotient(at).norm())
        },
    ))
}

#[test]
fn sums_of_complex_values_count_each_part_of_every_element() {
    let cases = [(Ci8, Ci32), (C64, C64)].map(|(dtype, sum)| {
        let case = Case::exact([dtype; 2], SIZES).epilogue(&[], |acc, _| {
            let shifted = acc.re() + Complex::new(0, 1);
            vec![acc.sum(Each::Row), acc.conj().sum(Each::Column), shifted.sum(Each::Call)]
        });
        let product = case.product();
        let row = |row| (0..24).map(|column| product.get([0, 0, row, column])).sum::<Number>();
        let column = |column| (0..37).map(|row| product.get([0, 0, row, column])).sum::<Number>();
        let total = Number::new((0..37).map(row).sum::<Number>().re, 37.0 * 24.0);
        let case = case.gives(Host::new(sum, [37, 1], |at| row(at[2])));
        case.gives(Host::new(sum, [1, 24], |at| column(at[3]).conj())).gives(Host::new(sum, [1, 1], |_| total))
    });
    check(&cases);
}

#[test]
fn what_complex_values_lack_is_refused_with_the_way_out() {
    let x = Device::cpu().zeros::<Complex<f32>>([2, 2]).unwrap();
    let with = |build: fn(Expr<'_>) -> Expr<'_>| Gemm::new(&x, &x).epilogue(build).compute::<Complex<f32>>();
    assert_error!(with(|acc| acc.relu()), Unsupported, "relu", "re()");
    assert_error!(with(|acc| acc.exp()), Unsupported, "exp", "re()");
    assert_error!(with(|acc| acc.gt(0.0).select(1.0, 2.0)), Unsupported, "comparison");
    assert_error!(with(|acc| acc.softmax()), Unsupported, "softmax");
    assert_error!(with(|acc| acc.largest(Each::Row)), Unsupported, "maximum");
    assert_error!(with(|acc| acc.swiglu(Pairs::SideBySide)), Unsupported, "gate");
    assert_error!(with(|acc| acc.re().im()), Invalid, "im()", "real");
    assert_error!(Gemm::new(&x, &x).epilogue(|acc| acc * 2.0).compute::<f32>(), Invalid, "complex", "re()");
    assert_error!(Gemm::new(&x, &x).compute::<Complex<f64>>(), Unsupported, "c32 × c32 → c64");
}

#[test]
fn rebinding_takes_another_complex_number_and_refuses_another_conjugation() {
    for site in Site::all() {
        let x = site.device.upload(&[Complex::new(1.0f32, 2.0)], [1, 1]).unwrap();
        let mut d = site.device.zeros::<Complex<f32>>([1, 1]).unwrap();
        let gemm = |im| Gemm::new(&x, x.conj()).alpha(Complex::new(1.0, im));
        let prepared = site.quick(gemm(0.0)).prepare().unwrap();
        prepared.rebind(gemm(-3.0)).unwrap().run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [Complex::new(5.0, -15.0)], "{site}");
        assert_error!(prepared.rebind(Gemm::new(&x, &x).alpha(Complex::new(1.0, 1.0))), Invalid, "conjugation");
    }
}
