//! A case's product and answers, from f64 loops that share no code with the library.

use std::ops::Range;

use anygemm::{DType, Each, Expr, Layout, Pairs};

use super::answer::{Allowed, Answer};
use super::case::Case;
use super::host::{Host, Index, Number, indices};

/// A common epilogue, for which a case works out its own answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    Store,
    Swiglu,
    Softmax,
    /// Stores the sums of the rows and of the columns too, in f32.
    Sums,
}

impl Then {
    pub(crate) fn results(self, acc: Expr<'_>) -> Vec<Expr<'_>> {
        match self {
            Self::Store => vec![acc],
            Self::Swiglu => vec![acc.swiglu(Pairs::SideBySide)],
            Self::Softmax => vec![acc.softmax()],
            Self::Sums => vec![acc.clone(), acc.sum(Each::Row), acc.sum(Each::Column)],
        }
    }

    /// A row of D: each value, and how far from it the bounds of `docs/cli.md` allow a result to be.
    pub fn apply(self, row: &[Number]) -> Vec<(Number, f64)> {
        let within = |value: f64, units: f64| (value.into(), value.abs() * units * f64::from(f32::EPSILON) + 1e-30);
        match self {
            Self::Swiglu => {
                let pairs = row.iter().zip(&row[row.len() / 2..]).map(|(gate, up)| (gate.re, up.re));
                pairs.map(|(gate, up)| within(gate / (1.0 + (-gate).exp()) * up, 10.0 + 3.0 * gate.abs())).collect()
            }
            Self::Softmax => {
                let largest = row.iter().map(|logit| logit.re).fold(f64::MIN, f64::max);
                let depths = row.iter().map(|logit| largest - logit.re);
                let sum: f64 = depths.clone().map(|depth| (-depth).exp()).sum();
                depths.map(|depth| within((-depth).exp() / sum, 2.0 * depth + row.len() as f64 + 33.0)).collect()
            }
            _ => row.iter().map(|&value| (value, 0.0)).collect(),
        }
    }
}

/// The real and the imaginary parts of a row of A (`axis` 2) or a column of B (3). What no index finds is 0.
fn line(operand: &Host, axis: usize, [outer, inner, line]: [usize; 3]) -> [Vec<f64>; 2] {
    let (depth, sign) = (operand.shape[5 - axis], if operand.route.conjugated { -1.0 } else { 1.0 });
    let first = operand.find(axis, if axis == 2 { [outer, inner, line, 0] } else { [outer, inner, 0, line] });
    let element = |k| {
        let Some(mut at) = first else { return Number::ZERO };
        at[5 - axis] = k;
        operand.get(at)
    };
    let imaginary = (0..if operand.dtype.is_complex() { depth } else { 0 }).map(|k| sign * element(k).im);
    [(0..depth).map(|k| element(k).re).collect(), imaginary.collect()]
}

fn dot([a, ai]: &[Vec<f64>; 2], [b, bi]: &[Vec<f64>; 2]) -> Number {
    let sum = |x: &[f64], y: &[f64]| x.iter().zip(y).fold(0.0, |sum, (x, y)| sum + x * y);
    Number::new(sum(a, b) - sum(ai, bi), sum(a, bi) + sum(ai, b))
}

impl Case {
    /// The shape of A·B.
    pub fn shape(&self) -> Index {
        let (a, b) = (self.a.chosen(2), self.b.chosen(3));
        let batch = |axis: usize| if a[axis] == 1 && self.groups.is_none() { b[axis] } else { a[axis] };
        let groups = self.groups.as_ref().filter(|_| self.along_k);
        [batch(0), groups.map_or(batch(1), |groups| groups.numbers().values.len()), a[2], b[3]]
    }

    /// The part of K that one matrix of the batch sums over.
    fn terms(&self, matrix: usize) -> Range<usize> {
        let depth = self.a.chosen(2)[3];
        let groups = self.groups.as_ref().filter(|_| self.along_k);
        groups.map_or(0..depth, |groups| groups.rows(depth).nth(matrix).unwrap())
    }

    /// Each matrix of B that one matrix of the product uses, with the rows that it serves.
    fn partners(&self, matrix: [usize; 2], m: usize) -> Vec<([usize; 2], Range<usize>)> {
        let Some(groups) = self.groups.as_ref().filter(|_| !self.along_k) else { return vec![(matrix, 0..m)] };
        (0..).map(|group| [0, group]).zip(groups.rows(m)).filter(|(_, rows)| !rows.is_empty()).collect()
    }

    /// A·B, in c64.
    pub fn product(&self) -> Host {
        let shape @ [outer, inner, m, n] = self.shape();
        let mut product = Host::new(DType::C64, shape, |_| 0.0);
        for [o, i, ..] in indices([outer, inner, 1, 1]) {
            let cut = |parts: [Vec<f64>; 2]| parts.map(|part| part.get(self.terms(i)).unwrap_or_default().to_vec());
            let lines: Vec<_> = (0..m).map(|row| cut(line(&self.a, 2, [o, i, row]))).collect();
            for ([p, q], rows) in self.partners([o, i], m) {
                for column in 0..n {
                    let other = cut(line(&self.b, 3, [p, q, column]));
                    rows.clone().for_each(|row| product.set([o, i, row, column], dot(&lines[row], &other)));
                }
            }
        }
        product
    }

    /// Σ|a||b| for each element of A·B.
    pub fn magnitudes(&self) -> Host {
        let [a, b] = [&self.a, &self.b].map(|x| Host::new(DType::F64, x.layout, |at| x.get(at).norm()));
        Self::operands(a, b).product()
    }

    /// Whether an index that the call uses leads nowhere, so that without padding it must be a fault.
    fn needs_padding(&self) -> bool {
        let [outer, inner, m, n] = self.shape();
        let lacks = |operand: &Host, axis, shape| indices(shape).any(|at| operand.find(axis, at).is_none());
        let in_b = match &self.groups {
            None => lacks(&self.b, 3, [outer, inner, 1, n]),
            Some(groups) if self.along_k => !groups.are_sound(self.a.shape[3]),
            Some(groups) => {
                let lacks = |([_, group], _): ([usize; 2], _)| {
                    (0..n).any(|column| self.b.find(3, [0, group, 0, column]).is_none())
                };
                !groups.are_sound(m) || self.partners([0; 2], m).into_iter().any(lacks)
            }
        };
        (in_b || [&self.a, &self.d].into_iter().any(|operand| lacks(operand, 2, [outer, inner, m, 1]))) && m * n > 0
    }

    /// The outputs for the sums of rows and of columns. They go where D's rows and matrices go, unless D has pointers.
    fn sums(&self) -> [Host; 2] {
        let (product, d, route) = (self.shape(), self.d.shape, &self.d.route);
        let matrices = route.matrices.clone().filter(|_| !route.pointed);
        let like = |of: Index, sizes: [usize; 2], lines| {
            let shape = [&of[..2], &sizes].concat();
            let layout = Layout::row_major(&shape[shape[..2].iter().take_while(|&&size| size == 1).count()..]).unwrap();
            let mut output = Host::blank(DType::F32, layout);
            (output.route.matrices, output.route.lines) = (matrices.clone(), lines);
            output
        };
        let of_rows = like(if route.pointed { product } else { d }, [d[2], 1], route.lines.clone());
        [of_rows, like(if matrices.is_some() { d } else { product }, [1, d[3]], None)]
    }

    /// Works out the answers, unless they have been given, and asks for padding where an index needs it.
    pub fn solved(mut self) -> Self {
        if self.answers.is_empty() {
            assert!(self.epilogue.is_none() && self.d.layout != [0].into(), "the case states no answer");
            (self.answers, self.padding) = (self.solve(), self.needs_padding());
        }
        self
    }

    fn solve(&self) -> Vec<Answer> {
        let ([outer, inner, m, n], product) = (self.shape(), self.product());
        let sums = (self.then == Then::Sums).then(|| self.sums()).into_iter().flatten();
        let mut answers: Vec<_> = [self.d.clone()].into_iter().chain(sums).map(Answer::untouched).collect();
        let (addend, accumulates) = (self.c.as_ref().filter(|_| self.beta != Number::ZERO), self.accumulates());
        let mut store = |output: usize, at: Index, (mut value, slack): (Number, f64)| {
            let Some(answer) = answers.get_mut(output) else { return };
            let Some(at) = answer.before.find(2, at) else { return };
            // Repeated indices add up.
            if accumulates {
                value += answer.value(at).unwrap_or_else(|| self.beta * self.d.get(at));
            }
            answer.allow(at, Allowed::Near(value, slack));
        };
        for [o, i, ..] in indices([outer, inner, 1, 1]) {
            let (partners, mut totals) = (self.partners([o, i], m), vec![Number::ZERO; n]);
            for row in 0..m {
                // A row after the last group has that group's bias.
                let last = [0, self.b.chosen(3)[1].saturating_sub(1)];
                let [p, q] = partners.iter().find(|(_, rows)| rows.contains(&row)).map_or(last, |found| found.0);
                let element = |column| {
                    let added = addend.map_or(Number::ZERO, |c| self.beta * c.get([o, i, row, column]));
                    // Multiplying by a complex 1 would turn an infinite part into NaN.
                    let sum = product.get([o, i, row, column]);
                    let acc = if self.alpha == Number::ONE { sum } else { self.alpha * sum } + added;
                    self.inputs.iter().fold(acc, |acc, bias| acc + bias.get([p, q, row, column]))
                };
                let values: Vec<_> = (0..n).map(element).collect();
                (0..).zip(self.then.apply(&values)).for_each(|(column, value)| store(0, [o, i, row, column], value));
                store(1, [o, i, row, 0], (values.iter().sum(), 0.0));
                totals.iter_mut().zip(values).for_each(|(total, value)| *total += value);
            }
            (0..).zip(totals).for_each(|(column, total)| store(2, [o, i, 0, column], (total, 0.0)));
        }
        answers
    }

    /// Whether the call reads its first output.
    pub fn accumulates(&self) -> bool {
        self.c.is_none() && self.beta != Number::ZERO
    }

    /// D after the call.
    pub fn expected(&self) -> Host {
        let (answers, mut after) = (self.solve(), self.d.clone());
        after.indices().for_each(|at| after.set(at, answers[0].value(at).expect("D has the product's shape")));
        after
    }
}
