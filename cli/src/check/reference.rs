//! The reference for a plain D. A small result is computed element by element. A large one is sampled, and each row is
//! checked by a projection, D·x against A·(B·x); a row that differs is then computed in full to name the element. Each
//! part of a complex result is treated as a real matrix of its own.

use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use rayon::prelude::*;

use super::accuracy::{Accuracy, Bounded};
use super::guarded::{Guarded, Plane, Sheet};
use super::sum::Sum;
use super::{Data, Inputs};
use crate::addressing::Addressing;
use crate::case::Case;
use crate::number::{self, parts};

/// Results of up to this many real multiplications are worked out in full.
const SMALL: f64 = (1 << 25) as f64;
/// A larger result is sampled where this many rows cross as many columns, in a few matrices of its batch.
const SAMPLED_LINES: usize = 40;
pub const SAMPLED_MATRICES: usize = 4;
/// The rows that one task projects.
const BAND: usize = 128;

pub struct Reference {
    accuracy: Accuracy,
    blocks: Vec<Block>,
    projection: Option<Projection>,
}

impl Reference {
    pub fn new(inputs: &Inputs, data: Data) -> Self {
        let (case, mut rng) = (&inputs.case, Rng::with_seed(0));
        let ([_, n, _], accuracy, small) = (case.sizes(), Accuracy::new(case, data), is_small(case));
        if case.d.span() == 0 {
            return Self { accuracy, blocks: Vec::new(), projection: None };
        }
        let mut choose = |all: Range<usize>, samples| match small || all.is_empty() {
            true => all.collect::<Vec<_>>(),
            false => sample(all.len(), samples, &mut rng).iter().map(|chosen| all.start + chosen).collect(),
        };
        let (columns, planes) = (choose(0..n, SAMPLED_LINES), choose(0..Plane::count(case), SAMPLED_MATRICES));
        let planes = planes.into_iter().map(|plane| Plane::nth(case, plane));
        let places: Vec<_> = planes.map(|plane| (plane, choose(inputs.rows(plane), SAMPLED_LINES))).collect();
        let blocks = places
            .into_par_iter()
            .map(|(plane, rows)| Block::new(inputs, &accuracy, plane, rows, columns.clone()))
            .collect();
        Self { accuracy, blocks, projection: (!small).then(|| Projection::new(inputs, &accuracy, &mut rng)) }
    }

    /// Checks D, and names the first wrong element that it finds.
    pub fn judge(&self, inputs: &Inputs, d: &Guarded) -> Result<(), String> {
        let case = &inputs.case;
        if let Some(projection) = &self.projection {
            let [_, n, _] = case.sizes();
            for (plane, row) in projection.suspects(inputs, &self.accuracy, d) {
                Block::new(inputs, &self.accuracy, plane, vec![row], (0..n).collect()).judge(case, d)?;
            }
        }
        self.blocks.iter().try_for_each(|block| block.judge(case, d))
    }
}

pub fn is_small(case: &Case) -> bool {
    let ([m, n, k], parts) = (case.sizes(), parts(case.input.types[0]));
    [case.batch(), m, n, k.max(8), parts, parts].iter().map(|&size| size as f64).product::<f64>() <= SMALL
}

/// The first and last of `0..size`, and random ones between.
pub fn sample(size: usize, samples: usize, rng: &mut Rng) -> Vec<usize> {
    let mut chosen: Vec<_> = (2..samples).map(|_| rng.u64(..size as u64) as usize).chain([0, size - 1]).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

/// One element of alpha·A·B + beta·C, from its row of A, its column of B and its element of C.
fn expect(case: &Case, accuracy: &Accuracy, row: &[f64], column: &[f64], addend: f64) -> Bounded {
    let (alpha, beta) = (f64::from(case.alpha), f64::from(case.beta));
    let error = |product: Sum| accuracy.error(alpha.abs() * product.magnitude, (beta * addend).abs());
    if case.input.is_double() {
        let (product, rest) = Sum::compensated_dot(row, column);
        let (total, rest) = Sum::compensated_dot(&[alpha, alpha, beta], &[product.value, rest, addend]);
        return (total.value, error(product) + rest.abs());
    }
    let product = Sum::dot(row, column);
    (alpha * product.value + beta * addend, error(product))
}

/// What [`expect`] gives in one plane: for each of `columns`, for each of `rows`.
pub fn sums(
    inputs: &Inputs,
    accuracy: &Accuracy,
    plane: Plane,
    rows: &[usize],
    columns: &[usize],
) -> Vec<Vec<Bounded>> {
    let (case, [.., k], terms, c) = (&inputs.case, inputs.case.sizes(), inputs.terms(plane), inputs.addend(plane));
    let (lefts, rights): (Vec<_>, Vec<_>) = terms.into_iter().map(|[a, b]| (a, b.t())).unzip();
    let line = |sheets: &[Sheet<'_>], row| sheets.iter().map(|sheet| sheet.row(row, k)).collect::<Vec<_>>().concat();
    let a_rows: Vec<_> = rows.iter().map(|&row| line(&lefts, row)).collect();
    let sums = columns.par_iter().map(|&column| {
        let (b_column, addend) = (line(&rights, column), |row| c.map_or(0.0, |c| c.get(row, column)));
        rows.iter().zip(&a_rows).map(|(&row, a_row)| expect(case, accuracy, a_row, &b_column, addend(row))).collect()
    });
    sums.collect()
}

pub fn element(case: &Case, Plane { batch: [outer, inner], part }: Plane, [row, column]: [usize; 2]) -> String {
    let part = if case.output.is_complex() { [".re", ".im"][part] } else { "" };
    let axes = if case.addressing == Addressing::Grouped { 2 } else { case.d.shape().len() };
    format!("D{:?}{part}", &[outer, inner, row, column][4 - axes..])
}

pub fn wrong(case: &Case, plane: Plane, at: [usize; 2], found: f64, allowed: &RangeInclusive<f64>) -> String {
    let element = element(case, plane, at);
    let [found, low, high] = [found, *allowed.start(), *allowed.end()].map(|value| number::show(case.output, value));
    match allowed.start() == allowed.end() {
        true => format!("{element} is {found} but must be {low}"),
        false => format!("{element} is {found} but must be from {low} to {high}"),
    }
}

/// The elements of one plane where some rows cross some columns.
struct Block {
    plane: Plane,
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// The allowed range of each element, by column and then by row.
    allowed: Vec<Vec<RangeInclusive<f64>>>,
}

impl Block {
    fn new(inputs: &Inputs, accuracy: &Accuracy, plane: Plane, rows: Vec<usize>, columns: Vec<usize>) -> Self {
        let sums = sums(inputs, accuracy, plane, &rows, &columns).into_par_iter();
        let allowed = sums.map(|column| column.into_iter().map(|sum| accuracy.allowed(sum)).collect());
        Self { allowed: allowed.collect(), plane, rows, columns }
    }

    fn judge(&self, case: &Case, d: &Guarded) -> Result<(), String> {
        let d = d.sheet(self.plane);
        for (down, &row) in self.rows.iter().enumerate() {
            for (&column, allowed) in self.columns.iter().zip(&self.allowed) {
                let (found, allowed) = (d.get(row, column), &allowed[down]);
                if !allowed.contains(&found) {
                    return Err(wrong(case, self.plane, [row, column], found, allowed));
                }
            }
        }
        Ok(())
    }
}

struct Projection {
    /// The projection's vector. It holds odd integers, so that exact data stays exact and no column is hidden.
    x: Vec<Sum>,
    /// For each row of each plane: what D·x must be, and its error before D is rounded.
    expected: Vec<Bounded>,
}

impl Projection {
    fn new(inputs: &Inputs, accuracy: &Accuracy, rng: &mut Rng) -> Self {
        let case = &inputs.case;
        let ([_, n, k], alpha, beta) = (case.sizes(), f64::from(case.alpha), f64::from(case.beta));
        let x: Vec<_> = (0..n).map(|_| Sum::term(f64::from(rng.i32(-512..512) | 1))).collect();
        let expected = (0..Plane::count(case)).into_par_iter().flat_map_iter(|plane| {
            let plane = Plane::nth(case, plane);
            let (top, m) = (inputs.rows(plane).start, inputs.rows(plane).len());
            let mut abx = vec![Sum::default(); m];
            for [a, b] in inputs.terms(plane) {
                let term = project(a.below(top), m, &project(b, k, &x, Sum::term), Sum::term);
                abx.iter_mut().zip(term).for_each(|(sum, term)| sum.add(term, Sum::term(alpha)));
            }
            let cx = inputs
                .addend(plane)
                .map_or_else(|| vec![Sum::default(); m], |c| project(c.below(top), m, &x, Sum::term));
            abx.into_iter().zip(cx).map(move |(abx, cx)| {
                (abx.value + beta * cx.value, accuracy.error(abx.magnitude, beta.abs() * cx.magnitude))
            })
        });
        Self { expected: expected.collect(), x }
    }

    /// The rows that are further off than their elements' errors add up to.
    fn suspects(&self, inputs: &Inputs, accuracy: &Accuracy, d: &Guarded) -> Vec<(Plane, usize)> {
        let (case, rounding) = (&inputs.case, accuracy.rounding());
        let rounded = |value| Sum { value, magnitude: rounding(value) };
        let planes = (0..Plane::count(case)).map(|plane| Plane::nth(case, plane));
        let planes: Vec<_> = planes.map(|plane| (plane, inputs.rows(plane))).collect();
        let sheets = planes.par_iter().map(|(plane, rows)| (d.sheet(*plane).below(rows.start), rows.len()));
        let found: Vec<_> = sheets.flat_map_iter(|(d, m)| project(d, m, &self.x, rounded)).collect();
        let agrees = |found: Sum, (value, error): Bounded| {
            found.value.is_finite() && (found.value - value).abs() <= error + found.magnitude
        };
        let rows = planes.into_iter().flat_map(|(plane, rows)| rows.map(move |row| (plane, row)));
        rows.enumerate().filter(|&(at, _)| !agrees(found[at], self.expected[at])).map(|(_, row)| row).collect()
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
