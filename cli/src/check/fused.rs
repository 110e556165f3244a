//! The reference for a fused epilogue, which a projection cannot check. It computes whole rows: all of a small result,
//! the few different ones where the inputs' rows repeat, and otherwise a sample.

use std::f64::consts::FRAC_2_PI;
use std::ops::RangeInclusive;

use fastrand::Rng;
use rayon::prelude::*;

use super::accuracy::{Accuracy, Bounded};
use super::guarded::{Guarded, Plane};
use super::reference::{self, SAMPLED_MATRICES};
use super::{Data, Inputs};
use crate::addressing::shape;
use crate::case::{Case, Op};
use crate::number::Format;

const SAMPLED_ROWS: usize = 16;
/// The steepest slope of GELU and of SiLU.
const SLOPE: f64 = 1.13;

pub struct Rows {
    /// After how many rows D repeats itself.
    period: usize,
    /// The matrices and the rows that are worked out, in order.
    matrices: Vec<usize>,
    rows: Vec<usize>,
    /// The allowed range of each element, by matrix, then row, then column.
    allowed: Vec<Vec<Vec<RangeInclusive<f64>>>>,
}

impl Rows {
    /// Computes the reference. `tanh_error` is what GELU's tanh may be off by, beyond the accuracy of f32.
    pub fn new(inputs: &Inputs, data: Data, period: Option<usize>, tanh_error: f64) -> Self {
        let (case, mut rng) = (&inputs.case, Rng::with_seed(0));
        let ([m, ..], accuracy, functions) = (case.sizes(), Accuracy::new(case, data), Functions::new(case));
        let whole = period.is_some() || reference::is_small(case);
        let period = period.unwrap_or(m).min(m);
        let mut choose =
            |size, count| if whole { (0..size).collect() } else { reference::sample(size, count, &mut rng) };
        let (matrices, rows): (Vec<_>, Vec<_>) = (choose(case.batch(), SAMPLED_MATRICES), choose(period, SAMPLED_ROWS));
        let columns: Vec<_> = (0..case.sizes()[1]).collect();
        let bias =
            inputs.bias.as_ref().map_or_else(Vec::new, |bias| bias.sheet(Plane::default()).row(0, columns.len()));
        let allowed = matrices.par_iter().map(|&matrix| {
            let sums = reference::sums(inputs, &accuracy, Plane::nth(case, matrix), &rows, &columns);
            let allowed = (0..rows.len()).into_par_iter().map(|row| {
                let sums: Vec<_> = sums.iter().map(|column| column[row]).collect();
                let results = functions.apply(case.op, sums, &bias, tanh_error).into_iter();
                results.map(|result| accuracy.allowed(result)).collect()
            });
            allowed.collect()
        });
        Self { allowed: allowed.collect(), period, matrices, rows }
    }

    /// Checks D, and names the first wrong element or row.
    pub fn judge(&self, case: &Case, d: &Guarded) -> Result<(), String> {
        let [.., m, n] = shape(case.d);
        let verdicts = (0..case.batch() * m).into_par_iter().map_init(
            || vec![0.0; n],
            |line, row| {
                let (matrix, row) = (row / m, row % m);
                let plane = Plane::nth(case, matrix);
                d.sheet(plane).load(row, 0, line);
                let Some(allowed) = self.allowed(matrix, row) else { return is_plausible(case, plane, row, line) };
                match line.iter().zip(allowed).position(|(found, allowed)| !allowed.contains(found)) {
                    Some(at) => Err(reference::wrong(case, plane, [row, at], line[at], &allowed[at])),
                    None => Ok(()),
                }
            },
        );
        verdicts.find_first(Result::is_err).unwrap_or(Ok(()))
    }

    fn allowed(&self, matrix: usize, row: usize) -> Option<&[RangeInclusive<f64>]> {
        let (matrix, row) = (self.matrices.binary_search(&matrix), self.rows.binary_search(&(row % self.period)));
        Some(&self.allowed[matrix.ok()?][row.ok()?])
    }
}

/// Checks a row without computing it: all of it was written, and probabilities add up to 1.
fn is_plausible(case: &Case, plane: Plane, row: usize, line: &[f64]) -> Result<(), String> {
    if let Some(column) = line.iter().position(|found| found.is_nan()) {
        return Err(format!("{} is NaN", reference::element(case, plane, [row, column])));
    }
    if case.op != Op::Softmax {
        return Ok(());
    }
    let (sum, functions) = (line.iter().sum::<f64>(), Functions::new(case));
    let Functions { relative, absolute, flushed, .. } = functions;
    // Weighted by their probabilities, logits lie on average at most ln N below the largest.
    let error = functions.softmax_error(line.len(), (line.len() as f64).ln()) + relative * (2.0 + relative);
    if (sum - 1.0).abs() <= error + line.len() as f64 * (2.0 * absolute + flushed) {
        return Ok(());
    }
    Err(format!("the row of {} adds up to {sum} but must to 1", reference::element(case, plane, [row, 0])))
}

/// The fused functions with their errors, in the arithmetic of one case.
#[derive(Clone, Copy)]
struct Functions {
    epsilon: f64,
    /// The smallest normal value: a device may flush what is smaller to 0.
    flushed: f64,
    /// The most that rounding to D's type changes a normal value, relatively, and any other.
    relative: f64,
    absolute: f64,
}

impl Functions {
    fn new(case: &Case) -> Self {
        let (epsilon, flushed) = match case.input.is_double() {
            // The reference functions are in f64 too, and err as much as those that they judge.
            true => (2.0 * f64::EPSILON, f64::MIN_POSITIVE),
            false => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        };
        let output = Format::of(case.output);
        Self { epsilon, flushed, relative: output.roundoff(), absolute: output.tiniest / 2.0 }
    }

    /// One row of D, from that of alpha·A·B + beta·C.
    fn apply(self, op: Op, sums: Vec<Bounded>, bias: &[f64], tanh_error: f64) -> Vec<Bounded> {
        match op {
            Op::Plain => sums,
            Op::BiasGelu => sums.iter().zip(bias).map(|(&sum, &bias)| self.bias_gelu(sum, bias, tanh_error)).collect(),
            Op::Swiglu => sums.iter().zip(&sums[sums.len() / 2..]).map(|(&gate, &up)| self.swiglu(gate, up)).collect(),
            Op::Softmax => self.softmax(&sums),
        }
    }

    fn bias_gelu(self, (sum, error): Bounded, bias: f64, tanh_error: f64) -> Bounded {
        let x = sum + bias;
        // (1 + tanh(y)) / 2 is the sigmoid of 2y.
        let argument = 2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
        let (value, error) = self.times_sigmoid((x, error + self.epsilon * x.abs()), argument);
        (value, error + x.abs() / 2.0 * tanh_error)
    }

    fn swiglu(self, gate: Bounded, (up, up_error): Bounded) -> Bounded {
        let (silu, error) = self.times_sigmoid(gate, gate.0);
        (silu * up, error * (up.abs() + up_error) + silu.abs() * (up_error + self.epsilon * up.abs()) + self.flushed)
    }

    /// x·sigmoid(`argument`). The argument's roundings come to 3ε of it, which the exponential turns into a relative
    /// error. That exponential, a sum, a reciprocal and a product add 8ε.
    fn times_sigmoid(self, (x, error): Bounded, argument: f64) -> Bounded {
        let sigmoid = 1.0 / (1.0 + (-argument).exp());
        let relative = self.epsilon * (8.0 + 3.0 * argument.abs() * (1.0 - sigmoid));
        (x * sigmoid, SLOPE * error + x.abs() * (sigmoid * relative + self.flushed) + self.flushed)
    }

    /// A plan may store the exponentials in D's type before it divides them, so there is room for one more rounding.
    fn softmax(self, logits: &[Bounded]) -> Vec<Bounded> {
        let largest = logits.iter().map(|&(logit, _)| logit).fold(f64::NEG_INFINITY, f64::max);
        let worst = logits.iter().map(|&(_, error)| error).fold(0.0, f64::max);
        let sum: f64 = logits.iter().map(|&(logit, _)| (logit - largest).exp()).sum();
        let bounded = logits.iter().map(|&(logit, error)| {
            let probability = (logit - largest).exp() / sum;
            let growth = (error + worst + self.softmax_error(logits.len(), largest - logit) + self.relative).exp_m1();
            (probability, probability * growth + self.absolute + self.flushed)
        });
        bounded.collect()
    }

    /// The relative error of a probability whose exact logit lies `depth` below the largest of `n`: 2ε for each unit of
    /// the exponent, ε for each term of the sum, and 32ε for the exponentials, the merging of parts and the quotient.
    fn softmax_error(self, n: usize, depth: f64) -> f64 {
        self.epsilon * (2.0 * depth + n as f64 + 32.0)
    }
}
