//! What a plain D must be. A small result is worked out element by element. A large one is sampled, and each of its
//! rows is held against a projection, D·x against A·(B·x); a row that differs is then worked out in full to name the
//! element.

use std::ops::RangeInclusive;

use anygemm::DType;
use fastrand::Rng;
use rayon::prelude::*;

use super::guarded::{Guarded, Sheet};
use super::{Data, Inputs};
use crate::case::{Case, shape};
use crate::memory::{Number, with_type};

/// 2⁻²³: the error that each term of a sum may add, relative to Σ|a||b|.
pub const EPSILON: f64 = f32::EPSILON as f64;
/// Results of up to this many multiplications are worked out in full.
const SMALL: f64 = (1 << 25) as f64;
/// A larger one is sampled where this many rows cross as many columns, in a few matrices of its batch.
const SAMPLED_LINES: usize = 40;
pub const SAMPLED_MATRICES: usize = 4;
/// The rows that one task projects.
const BAND: usize = 128;

pub struct Reference {
    /// Where every correct order of summing gives the same f32: a number that all results are multiples of.
    grain: Option<f64>,
    blocks: Vec<Block>,
    projection: Option<Projection>,
}

impl Reference {
    pub fn new(inputs: &Inputs, data: Data) -> Self {
        let (case, mut rng) = (&inputs.case, Rng::with_seed(0));
        let ([m, n, _], grain, small) = (case.sizes(), grain(case, data), is_small(case));
        if case.d.span() == 0 {
            return Self { grain, blocks: Vec::new(), projection: None };
        }
        let mut choose = |size, samples| if small { (0..size).collect() } else { sample(size, samples, &mut rng) };
        let (rows, columns) = (choose(m, SAMPLED_LINES), choose(n, SAMPLED_LINES));
        let matrices = choose(case.batch(), SAMPLED_MATRICES).into_par_iter();
        let blocks = matrices.map(|matrix| Block::new(inputs, grain, matrix, rows.clone(), columns.clone())).collect();
        Self { grain, blocks, projection: (!small).then(|| Projection::new(inputs, grain, &mut rng)) }
    }

    /// Names the first wrong element that it finds.
    pub fn judge(&self, inputs: &Inputs, d: &Guarded) -> Result<(), String> {
        let case = &inputs.case;
        if let Some(projection) = &self.projection {
            let [m, n, _] = case.sizes();
            for suspect in projection.suspects(case, self.grain, d) {
                Block::new(inputs, self.grain, suspect / m, vec![suspect % m], (0..n).collect()).judge(case, d)?;
            }
        }
        self.blocks.iter().try_for_each(|block| block.judge(case, d))
    }
}

pub fn is_small(case: &Case) -> bool {
    let [m, n, k] = case.sizes();
    [case.batch(), m, n, k.max(8)].iter().map(|&size| size as f64).product::<f64>() <= SMALL
}

/// Integers times alpha and beta stay exact while they are multiples of one power of two, and f32 has the digits.
pub fn grain(case: &Case, data: Data) -> Option<f64> {
    let (limit, [.., k]) = (data.integer_limit()?, case.sizes());
    let (alpha, beta, sum) = (f64::from(case.alpha), f64::from(case.beta), limit * limit * k as f64);
    let grain = (0..8).map(|bits| 0.5_f64.powi(bits)).find(|grain| alpha % grain == 0.0 && beta % grain == 0.0)?;
    let largest = sum.max(alpha.abs() * sum + beta.abs() * limit);
    (largest / grain <= f64::from(1 << f32::MANTISSA_DIGITS)).then_some(grain)
}

/// The first and last of `0..size`, and random ones between.
pub fn sample(size: usize, samples: usize, rng: &mut Rng) -> Vec<usize> {
    let mut chosen: Vec<_> = (2..samples).map(|_| rng.u64(..size as u64) as usize).chain([0, size - 1]).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

/// The two batch indices of D's `matrix`th matrix.
pub fn batch_index(case: &Case, matrix: usize) -> [usize; 2] {
    let [_, inner, ..] = shape(case.d);
    [matrix / inner, matrix % inner]
}

/// A sum of products, and the sum of their magnitudes, which bounds its error.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    magnitude: f64,
}

impl Sum {
    fn term(value: f64) -> Self {
        Self { value, magnitude: value.abs() }
    }

    #[inline]
    fn add(&mut self, left: Self, right: Self) {
        self.value += left.value * right.value;
        self.magnitude += left.magnitude * right.magnitude;
    }

    fn dot(left: &[f64], right: &[f64]) -> Self {
        let mut sum = Self::default();
        for (&left, &right) in left.iter().zip(right) {
            sum.add(Self::term(left), Self::term(right));
        }
        sum
    }
}

/// The true alpha·product + beta·addend, and how far an f32 sum may be from it before it is rounded to D's type.
fn expect(case: &Case, grain: Option<f64>, product: Sum, addend: Sum) -> (f64, f64) {
    let (alpha, beta, [.., k]) = (f64::from(case.alpha), f64::from(case.beta), case.sizes());
    let error = EPSILON * (k as f64 * alpha.abs() * product.magnitude + beta.abs() * addend.magnitude);
    (alpha * product.value + beta * addend.value, if grain.is_some() { 0.0 } else { error })
}

/// What [`expect`] gives in one matrix: for each of `columns`, for each of `rows`.
pub fn sums(
    inputs: &Inputs,
    grain: Option<f64>,
    index: [usize; 2],
    rows: &[usize],
    columns: &[usize],
) -> Vec<Vec<(f64, f64)>> {
    let (case, [.., k]) = (&inputs.case, inputs.case.sizes());
    let (a, b, c) = (inputs.a.matrix(index), inputs.b.matrix(index), inputs.addend().map(|c| c.matrix(index)));
    let a_rows: Vec<_> = rows.iter().map(|&row| a.row(row, k)).collect();
    let sums = columns.par_iter().map(|&column| {
        let b_column = b.t().row(column, k);
        let sums = rows.iter().zip(&a_rows).map(|(&row, a_row)| {
            let addend = c.map_or_else(Sum::default, |c| Sum::term(c.get(row, column).into()));
            expect(case, grain, Sum::dot(a_row, &b_column), addend)
        });
        sums.collect()
    });
    sums.collect()
}

/// What a value within `error` of `value` can round to.
pub fn allowed(dtype: DType, (value, error): (f64, f64)) -> RangeInclusive<f32> {
    let round = |value: f64| with_type!(dtype, T => T::nearest(value as f32).widen());
    round(value - error)..=round(value + error)
}

pub fn element(case: &Case, [outer, inner]: [usize; 2], [row, column]: [usize; 2]) -> String {
    format!("D{:?}", &[outer, inner, row, column][4 - case.d.shape().len()..])
}

pub fn wrong(case: &Case, index: [usize; 2], at: [usize; 2], found: f32, allowed: &RangeInclusive<f32>) -> String {
    let element = element(case, index, at);
    match (allowed.start(), allowed.end()) {
        (low, high) if low == high => format!("{element} is {found:?} but must be {low:?}"),
        (low, high) => format!("{element} is {found:?} but must be from {low:?} to {high:?}"),
    }
}

/// The elements of one matrix where some rows cross some columns.
struct Block {
    index: [usize; 2],
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// For each column, for each row.
    allowed: Vec<Vec<RangeInclusive<f32>>>,
}

impl Block {
    fn new(inputs: &Inputs, grain: Option<f64>, matrix: usize, rows: Vec<usize>, columns: Vec<usize>) -> Self {
        let (case, index) = (&inputs.case, batch_index(&inputs.case, matrix));
        let sums = sums(inputs, grain, index, &rows, &columns).into_par_iter();
        let allowed = sums.map(|column| column.into_iter().map(|sum| allowed(case.output, sum)).collect());
        Self { allowed: allowed.collect(), index, rows, columns }
    }

    fn judge(&self, case: &Case, d: &Guarded) -> Result<(), String> {
        let d = d.matrix(self.index);
        for (down, &row) in self.rows.iter().enumerate() {
            for (&column, allowed) in self.columns.iter().zip(&self.allowed) {
                let (found, allowed) = (d.get(row, column), &allowed[down]);
                if !allowed.contains(&found) {
                    return Err(wrong(case, self.index, [row, column], found, allowed));
                }
            }
        }
        Ok(())
    }
}

struct Projection {
    /// Integers other than 0, so that exact data stays exact and no column is hidden.
    x: Vec<Sum>,
    /// For each row of each matrix: what D·x must be, and its error before D is rounded.
    expected: Vec<(f64, f64)>,
}

impl Projection {
    fn new(inputs: &Inputs, grain: Option<f64>, rng: &mut Rng) -> Self {
        let case = &inputs.case;
        let [m, n, k] = case.sizes();
        let x: Vec<_> = (0..n).map(|_| Sum::term(f64::from(rng.i32(-512..512) | 1))).collect();
        let expected = (0..case.batch()).into_par_iter().flat_map_iter(|matrix| {
            let index = batch_index(case, matrix);
            let bx = project(inputs.b.matrix(index), k, &x, Sum::term);
            let abx = project(inputs.a.matrix(index), m, &bx, Sum::term);
            let cx = inputs.addend().map(|c| project(c.matrix(index), m, &x, Sum::term));
            (0..m).map(move |row| expect(case, grain, abx[row], cx.as_ref().map_or_else(Sum::default, |cx| cx[row])))
        });
        Self { expected: expected.collect(), x }
    }

    /// The rows, counted through the batch, that are further off than their elements' errors add up to.
    fn suspects(&self, case: &Case, grain: Option<f64>, d: &Guarded) -> Vec<usize> {
        let ([m, ..], rounded) = (case.sizes(), rounded(case.output, grain));
        let matrices = (0..case.batch()).into_par_iter().map(|matrix| d.matrix(batch_index(case, matrix)));
        let found: Vec<_> = matrices.flat_map_iter(|d| project(d, m, &self.x, rounded)).collect();
        let agrees = |found: Sum, (value, error): (f64, f64)| {
            found.value.is_finite() && (found.value - value).abs() <= error + found.magnitude
        };
        (0..found.len()).filter(|&row| !agrees(found[row], self.expected[row])).collect()
    }
}

/// Pairs an element of D with the most that rounding to `dtype` can have changed it.
fn rounded(dtype: DType, grain: Option<f64>) -> impl Fn(f64) -> Sum + Copy + Sync {
    let (steps, tiniest) = with_type!(dtype, T => (f64::from(1 << T::PRECISION), f64::from(T::TINIEST.widen())));
    let (exact_below, relative) = (grain.unwrap_or(0.0) * steps, steps.recip());
    move |value| Sum {
        value,
        magnitude: if value.abs() < exact_below { 0.0 } else { value.abs() * relative + tiniest / 2.0 },
    }
}

/// The first `rows` of `matrix` times `x`, read in the order of its memory. `term` gives each element its magnitude.
fn project(matrix: Sheet<'_>, rows: usize, x: &[Sum], term: impl Fn(f64) -> Sum + Sync) -> Vec<Sum> {
    let mut sums = vec![Sum::default(); rows];
    sums.par_chunks_mut(BAND).enumerate().for_each(|(band, sums)| {
        let top = band * BAND;
        if matrix.is_row_major() {
            let mut line = vec![0.0; x.len()];
            for (row, total) in sums.iter_mut().enumerate() {
                matrix.load(top + row, 0, &mut line);
                let mut sum = Sum::default();
                line.iter().zip(x).for_each(|(&element, &x)| sum.add(term(element), x));
                *total = sum;
            }
        } else {
            let mut line = vec![0.0; sums.len()];
            for (column, &x) in x.iter().enumerate() {
                matrix.t().load(column, top, &mut line);
                sums.iter_mut().zip(&line).for_each(|(sum, &element)| sum.add(term(element), x));
            }
        }
    });
    sums
}
