//! Gradients of epilogues, against differences of the epilogues themselves in f64.

use anygemm::{DType, Device, Error, Expr, Formula, Gemm, Result};
use approx::assert_abs_diff_eq;
use testkit::needs;

/// The values of `acc`, of the formula's `t`, and of the result's gradient. None is near a kink.
const ACC: [f64; 8] = [-2.3, -0.7, 0.4, 1.9, 3.1, -0.2, 0.9, -4.4];
const T: [f64; 8] = [0.6, 1.4, 2.2, 0.3, 1.1, 2.7, 0.5, 1.6];
const SEED: [f64; 8] = [1.0, -2.0, 0.5, 3.0, -1.5, 0.25, 2.0, -0.75];

const FORMULAS: [&str; 12] = [
    "gelu(acc + t) * t",
    "gelu_tanh(acc) - silu(acc * t)",
    "sigmoid(acc) / t + tanh(-acc / t)",
    "exp(acc) * log(t) + sqrt(t + abs(acc))",
    "relu(acc) + min(acc, t) * max(acc, t)",
    "clamp(acc, -t, t) + mul_add(acc, acc, t)",
    "where(acc > t, acc * t, t - acc)",
    "softmax(acc * t)",
    "log_softmax(acc + t)",
    "swiglu(acc + t)",
    "geglu_interleaved(acc * t) + odd_columns(t)",
    "rope(acc, left_half(t), right_half(t))",
];

/// What `build` makes of a 2×4 product, a matrix like it, and a seed with so many columns.
fn evaluate(
    device: &Device,
    [acc, t]: [&[f64]; 2],
    columns: usize,
    build: impl for<'a> FnOnce([Expr<'a>; 3]) -> Result<Expr<'a>>,
) -> Result<Vec<f64>> {
    let (identity, acc) = (device.upload(&[1.0, 0.0, 0.0, 1.0], [2, 2])?, device.upload(acc, [2, 4])?);
    let (t, seed) = (device.upload(t, [2, 4])?, device.upload(&SEED[..2 * columns], [2, columns])?);
    Gemm::new(&identity, &acc).epilogue(|acc| build([acc, (&t).into(), (&seed).into()])).compute()?.to_vec()
}

#[test]
fn each_gradient_is_the_slope_of_its_function() -> Result<()> {
    const STEP: f64 = 1e-6;
    for (number, text) in FORMULAS.into_iter().enumerate() {
        let formula: Formula = text.parse()?;
        let results = |values: [[f64; 8]; 2]| {
            evaluate(&Device::cpu(), [&values[0], &values[1]], 4, |[acc, t, _]| formula.build(acc, |_| Some(t.clone())))
        };
        let columns = results([ACC, T])?.len() / 2;
        for variable in 0..2 {
            let loss = |place: usize, step: f64| {
                let mut values = [ACC, T];
                values[variable][place] += step;
                results(values).unwrap().iter().zip(SEED).map(|(result, seed)| result * seed).sum::<f64>()
            };
            let slopes = Vec::from_iter((0..8).map(|place| (loss(place, STEP) - loss(place, -STEP)) / (2.0 * STEP)));
            let is_sampled = number == 1 && variable == 0 || testkit::is_full();
            for device in if is_sampled { needs::devices() } else { needs::devices_without_opencl() } {
                let found = evaluate(&device, [&ACC, &T], columns, |[acc, t, seed]| {
                    let result = formula.build(acc.clone(), |_| Some(t.clone()))?;
                    Ok(result.gradients(seed, &[acc, t])?[variable].clone().expect("it has one"))
                })?;
                assert_abs_diff_eq!(found[..], slopes[..], epsilon = 1e-6);
            }
        }
    }
    Ok(())
}

#[test]
fn kinks_and_infinities_have_the_gradients_of_pytorch_or_their_limits() -> Result<()> {
    let acc = [0.0, f64::INFINITY, f64::NEG_INFINITY, 1e200, -1e200, 0.0, 0.0, 0.0];
    for (text, at_zero) in
        [("relu(acc)", 0.0), ("gelu(acc)", 0.5), ("gelu_tanh(acc)", 0.5), ("silu(acc)", 0.5), ("max(acc, 0)", 0.5)]
    {
        let formula: Formula = text.parse()?;
        let device = Device::cpu();
        let (one, row) = (device.upload(&[1.0f64], [1, 1])?, device.upload(&acc, [1, 8])?);
        let slopes = Gemm::new(&one, &row).epilogue(|acc| {
            Ok::<_, Error>(formula.build(acc.clone(), |_| None)?.gradients(1, &[acc])?[0].clone().expect("it has one"))
        });
        assert_abs_diff_eq!(slopes.compute::<f64>()?.to_vec()?[..5], [at_zero, 1.0, 0.0, 1.0, 0.0], epsilon = 1e-15);
    }
    Ok(())
}

#[test]
fn what_has_no_gradient_is_refused_only_where_a_variable_passes_through_it() -> Result<()> {
    let [acc, t] = [(); 2].map(|()| Expr::placeholder(DType::F32, [1]));
    for text in ["row_sum(acc) * t", "logsumexp(acc) + t", "cast(acc, i8) * t", "saturating_cast(acc, f16) + t"] {
        let result = text.parse::<Formula>()?.build(acc.clone(), |_| Some(t.clone()))?;
        assert!(result.gradients(1, std::slice::from_ref(&acc)).unwrap_err().to_string().contains("differentiated"));
        assert!(result.gradients(1, std::slice::from_ref(&t))?[0].is_some());
    }
    assert!(acc.gt(0).select(&t, 0).gradients(1, &[acc])?[0].is_none());
    Ok(())
}
