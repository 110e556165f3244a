//! f64: products, and epilogues whose every function is as accurate in f64's ε as it is in f32's.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use anygemm::DType::*;
use anygemm::{Each, Expr, Layout, Pairs, Plan, Problem, Target, emit};
use testkit::{Case, Host, assert_error};

use super::ways::check;

const EPSILON: f64 = f64::EPSILON;

// SAFETY: the C library's function of this name has this signature, and takes any number.
unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

/// Φ(x). In the tail the rounding of x / √2 would be most of the error, so the slope makes up for it.
fn normal(x: f64) -> f64 {
    const REST_OF_ROOT: f64 = -4.833_646_656_726_457e-17;
    let z = -x * FRAC_1_SQRT_2;
    let lost = if x.is_finite() { (-x).mul_add(FRAC_1_SQRT_2, -z) - x * REST_OF_ROOT } else { 0.0 };
    0.5 * (erfc(z) - FRAC_2_SQRT_PI * (-z * z).exp() * lost)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// x·gate, which tends to 0 at −∞.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}

/// gelu_tanh(x) is x·sigmoid of this.
fn cubic(x: f64) -> f64 {
    SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044_715 * x * x * x)
}

/// The library's function, its definition, and its relative error in ε.
type Function = (fn(Expr<'_>) -> Expr<'_>, fn(f64) -> f64, fn(f64) -> f64);

const FUNCTIONS: [Function; 9] = [
    (|x| 3.0 / x, |x| 3.0 / x, |_| 0.0),
    (|x| x.sqrt(), f64::sqrt, |_| 0.0),
    (|x| x.exp(), f64::exp, |x| 4.0 + x.abs()),
    (|x| x.log(), f64::ln, |_| 4.0),
    (|x| x.tanh(), f64::tanh, |_| 24.0),
    (|x| x.sigmoid(), sigmoid, |x| 8.0 - x.min(0.0)),
    (|x| x.silu(), |x| gated(x, sigmoid(x)), |x| 8.5 - x.min(0.0)),
    (|x| x.gelu(), |x| gated(x, normal(x)), |x| 16.5 + x.min(0.0).powi(2)),
    (|x| x.gelu_tanh(), |x| gated(x, sigmoid(cubic(x))), |x| 8.5 - 3.0 * cubic(x).min(0.0)),
];

/// A product that is 0, to which an epilogue adds the values under test.
fn zero([m, n]: [usize; 2]) -> Case {
    Case::filled([F64; 2], [m, n, 2], [0.0.into(); 2])
}

#[test]
fn products_keep_their_error_bound_and_alpha_all_its_bits() {
    let case = Case::operands(Host::fractions(F64, [37, 104], 1), Host::fractions(F64, Layout::from([24, 104]).t(), 2));
    let scaled = Case::exact([F64; 2], [37, 24, 104]).alpha(0.1).gives_each(F64, |acc, _| acc * 0.1);
    check(&[case.gives_product_within(F64, 0.0), scaled]);
}

#[test]
fn a_chip_without_f64_refuses_it_as_an_operand_and_as_an_output() {
    let square = |dtype| Problem::new(dtype, [8, 8], [8, 8]);
    for problem in [square(F64), square(C64), square(F32).epilogue(|acc| acc).output(F64, [8, 8])] {
        assert_error!(emit(&problem, Target::Dg2, Plan::default()), Unsupported, "dg2", "no f64", "CPU");
    }
}

#[test]
fn every_function_is_accurate_to_f64() {
    super::ways::check_with_subnormals(functions);
}

fn functions(has_subnormals: bool) -> Vec<Case> {
    const ENDS: [f64; 11] =
        [0.0, 1.0, 5e-324, 1e-310, f64::MIN, f64::MAX, 709.7, 710.0, f64::NEG_INFINITY, f64::INFINITY, f64::NAN];
    let unit = Host::fractions(F64, [64, 64], 3);
    let x = Host::new(F64, [64, 64], |at @ [.., row, column]| match (row, unit.get(at).re) {
        (0, _) => Some(ENDS[column % ENDS.len()]).filter(|x| has_subnormals || !x.is_subnormal()).unwrap_or(0.0),
        (1..8, unit) => (700.0 * unit).exp(),
        (8..12, unit) => 1.0 + unit * 2f64.powi(-(column as i32) / 2),
        (_, unit) => unit * [1e-9, 0.3, 1.0, 3.0, 10.0, 38.0, 750.0][row % 7],
    });
    let cases = FUNCTIONS.chunks(3).map(|functions| {
        let chosen = functions.to_vec();
        let case = zero([64, 64]).epilogue(std::slice::from_ref(&x), move |acc, x| {
            chosen.iter().map(|(function, ..)| function(&acc + &x[0])).collect()
        });
        functions.iter().fold(case, |case, (_, exact, error)| {
            // What is multiplied by x may be 0 if it is not a normal number.
            let slack = |x: f64| error(x) * EPSILON * exact(x).abs() + f64::MIN_POSITIVE * (1.0 - x.clamp(-750.0, 0.0));
            case.gives_about(Host::new(F64, [64, 64], |at| exact(x.get(at).re)), |at| slack(x.get(at).re))
        })
    });
    cases.collect()
}

#[test]
fn softmax_is_accurate_to_f64_in_each_way_of_reducing() {
    check(&[(14, "reduce=tile"), (301, "reduce=pass"), (301, "reduce=rescale")].map(|(n, plan)| {
        let unit = Host::fractions(F64, [9, n], 3);
        let x = Host::new(F64, [9, n], |at| match at {
            [.., 5] => f64::NEG_INFINITY,
            [.., 8, 3] => f64::INFINITY,
            _ => 20.0 * unit.get(at).re,
        });
        let case = zero([9, n]).plan(plan).epilogue(std::slice::from_ref(&x), |acc, x| {
            let logits = acc + &x[0];
            vec![logits.softmax(), logits.logsumexp()]
        });
        let total = |row| (0..n).map(|column| x.get([0, 0, row, column]).re.exp()).sum::<f64>();
        let p = |at: [usize; 4]| if at[2] == 8 { f64::NAN } else { x.get(at).re.exp() / total(at[2]) };
        let error = 6.0 * (n as f64).ln() + n.min(257) as f64 / 2.0;
        let slack = |at| (44.0 + error - 2.0 * p(at).ln()) * EPSILON * p(at);
        let logs = Host::new(F64, [9, 1], |at| total(at[2]).ln());
        case.gives_about(Host::new(F64, [9, n], p), slack)
            .gives_about(logs.clone(), |at| (32.0 + error + logs.get(at).re) * EPSILON)
    }));
}

#[test]
fn reductions_and_gates_keep_all_53_bits() {
    const LARGE: f64 = 1_099_511_627_777.0;
    let case = Case::exact([F64; 2], [37, 48, 104]).epilogue(&[], |acc, _| {
        let [first, second] = acc.halves(Pairs::Interleaved);
        let y = first.mul_add(second, LARGE);
        vec![y.clone(), y.sum(Each::Row), y.largest(Each::Column), y.sum(Each::Call)]
    });
    let product = case.product();
    let y = |row, pair| (product.get([0, 0, row, 2 * pair]) * product.get([0, 0, row, 2 * pair + 1])).re + LARGE;
    let sum = |row| (0..24).map(|pair| y(row, pair)).sum::<f64>();
    let case =
        case.gives(Host::new(F64, [37, 24], |at| y(at[2], at[3]))).gives(Host::new(F64, [37, 1], |at| sum(at[2])));
    let case = case.gives(Host::new(F64, [1, 24], |at| (0..37).map(|row| y(row, at[3])).fold(0.0, f64::max)));
    check(&[case.gives(Host::new(F64, [1, 1], |_| (0..37).map(sum).sum::<f64>()))]);
}

#[test]
fn an_f64_output_of_a_narrow_product_is_computed_in_f64_beside_one_in_f32() {
    let case = Case::exact([Bf16; 2], [37, 48, 104]).epilogue(&[], |acc, _| vec![acc * 0.1; 2]);
    check(&[case.gives_each(F64, |acc, _| acc * 0.1).gives_each(F32, |acc, _| acc * f64::from(0.1f32))]);
}
