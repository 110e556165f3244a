//! A product of indexed operands, and its answers from f64 loops that share no code with the library.

use std::collections::HashMap;
use std::fmt;

use anygemm::{DType, Each, Expr, Gemm, Layout, Pairs, Result};
use testkit::host::{Index, indices};

use super::answer::{Answer, Bounded};
use super::memory::{self, Placed, with_view};
use super::operand::{Indices, Operand, blank};
use super::ways::Check;
use crate::sites::Site;
use crate::types::array::{Array, Number};

const EPSILON: f64 = f32::EPSILON as f64;

/// What follows the product and any bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    Store,
    /// Adds twice what D held.
    Accumulate,
    Swiglu,
    Softmax,
    /// Stores the sums of the rows and of the columns too, in f32.
    Sums,
}

impl Then {
    pub fn add_to<'a>(self, gemm: Gemm<'a>, bias: Option<Expr<'a>>) -> Gemm<'a> {
        let gemm = if self == Self::Accumulate { gemm.accumulate(2) } else { gemm };
        if bias.is_none() && matches!(self, Self::Store | Self::Accumulate) {
            return gemm;
        }
        gemm.epilogue(|acc| {
            let acc = bias.into_iter().fold(acc, |acc, bias| acc + bias);
            match self {
                Self::Store | Self::Accumulate => vec![acc],
                Self::Swiglu => vec![acc.swiglu(Pairs::SideBySide)],
                Self::Softmax => vec![acc.softmax()],
                Self::Sums => vec![acc.clone(), acc.sum(Each::Row), acc.sum(Each::Column)],
            }
        })
    }

    /// A row of D, within the bounds of `docs/cli.md`.
    pub fn apply(self, row: &[Number]) -> Vec<Bounded> {
        let within = |value: f64, units: f64| (value.into(), value.abs() * units * EPSILON + 1e-30);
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

#[derive(Clone)]
pub enum Groups {
    Sizes(Indices),
    Ends(Indices),
}

impl Groups {
    /// The group of each of the first `m` rows that has one.
    fn of_rows(&self, m: usize) -> Vec<usize> {
        let (Self::Sizes(numbers) | Self::Ends(numbers)) = self;
        let mut rows = Vec::new();
        for (group, &number) in numbers.values.iter().enumerate() {
            let start = if matches!(self, Self::Sizes(_)) { rows.len() as i64 } else { 0 };
            rows.resize(start.saturating_add(number).clamp(rows.len() as i64, m as i64) as usize, group);
        }
        rows
    }

    /// Whether no size is negative, and no group ends past row `m`.
    fn are_sound(&self, m: usize) -> bool {
        let (Self::Sizes(numbers) | Self::Ends(numbers)) = self;
        let next = |start: i64, &number: &i64| {
            let end = if matches!(self, Self::Sizes(_)) { start.saturating_add(number) } else { number };
            (start..=m as i64).contains(&end).then_some(end)
        };
        numbers.values.iter().try_fold(0, next).is_some()
    }
}

#[derive(Clone)]
pub struct Trial {
    a: Operand,
    b: Operand,
    d: Operand,
    groups: Option<Groups>,
    bias: Option<Array>,
    then: Then,
    unique: bool,
}

impl Trial {
    pub fn new(a: Operand, b: Operand, d: Operand) -> Self {
        Self { a, b, d, groups: None, bias: None, then: Then::Store, unique: false }
    }

    pub fn groups(self, groups: Groups) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Adds f32 integers.
    pub fn bias(self, layout: impl Into<Layout>) -> Self {
        Self { bias: Some(Array::exact(DType::F32, layout, 7)), ..self }
    }

    pub fn then(self, then: Then) -> Self {
        Self { then, ..self }
    }

    /// Promises that no index of D repeats.
    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    /// Of the product.
    fn shape(&self) -> Index {
        let (a, b) = (self.a.shape(2), self.b.shape(3));
        if self.groups.is_some() { [1, 1, a[2], b[3]] } else { [a[0].max(b[0]), a[1].max(b[1]), a[2], b[3]] }
    }

    /// The rows of the product and the bias, through all matrices.
    fn rows(&self) -> Vec<Vec<Number>> {
        let ([outer, inner, m, n], k) = (self.shape(), self.a.array.shape[3]);
        let line = |operand: &Operand, axis: usize, [o, i, line]: [usize; 3]| -> Vec<Number> {
            let places =
                (0..k).map(|at| operand.find(axis, if axis == 2 { [o, i, line, at] } else { [o, i, at, line] }));
            let elements = places.map(|place| place.map_or(0.0.into(), |place| operand.array.get(place)));
            elements.map(|x| if operand.conjugated { x.conj() } else { x }).collect()
        };
        let groups = self.groups.as_ref().map(|groups| groups.of_rows(m));
        let (mut columns, mut of_matrix) = (Vec::new(), None);
        let rows = indices([outer, inner, m, 1]).map(|[o, i, row, _]| {
            let matrix = groups.as_ref().map_or(Some([o, i]), |groups| Some([0, *groups.get(row)?]));
            if let Some([o, i]) = matrix.filter(|_| matrix != of_matrix) {
                (columns, of_matrix) = ((0..n).map(|column| line(&self.b, 3, [o, i, column])).collect(), matrix);
            }
            let a = line(&self.a, 2, [o, i, row]);
            let element = |column: usize| {
                let sum =
                    matrix.map_or(0.0.into(), |_| a.iter().zip(&columns[column]).map(|(a, b)| a * b).sum::<Number>());
                let [o, i] = matrix.unwrap_or([0, self.b.shape(3)[1].saturating_sub(1)]);
                self.bias.iter().fold(sum, |sum, bias| sum + bias.get([o, i, row, column]))
            };
            (0..n).map(element).collect()
        });
        rows.collect()
    }

    /// D, and any sums. Those go where D's rows and matrices go, unless D has pointers.
    fn outputs(&self) -> Vec<Operand> {
        if self.then != Then::Sums {
            return vec![self.d.clone()];
        }
        let (product, d) = (self.shape(), self.d.array.shape);
        let matrices = self.d.matrices.clone().filter(|_| !self.d.pointed);
        let like = |of: Index, sizes: [usize; 2]| {
            let shape = [&of[..2], &sizes].concat();
            let layout = Layout::row_major(&shape[shape[..2].iter().take_while(|&&size| size == 1).count()..]).unwrap();
            Operand { matrices: matrices.clone(), ..blank(DType::F32, layout) }
        };
        let of_rows = like(if self.d.pointed { product } else { d }, [d[2], 1]);
        let of_columns = like(if matrices.is_some() { d } else { product }, [1, d[3]]);
        vec![self.d.clone(), Operand { lines: self.d.lines.clone(), ..of_rows }, of_columns]
    }
}

impl Check for Trial {
    fn dtype(&self) -> DType {
        self.a.array.dtype
    }

    fn has_pointers(&self) -> bool {
        self.a.pointed || self.b.pointed || self.d.pointed
    }

    fn excluded(&self) -> &'static [&'static str] {
        if self.groups.is_some() { &["fixup=pass", "split=1,teams"] } else { &[] }
    }

    fn needs_padding(&self) -> bool {
        let [outer, inner, m, n] = self.shape();
        let is_missing = |operand: &Operand, axis, shape| indices(shape).any(|at| operand.find(axis, at).is_none());
        let in_b = match &self.groups {
            None => is_missing(&self.b, 3, [outer, inner, 1, n]),
            Some(groups) => {
                let lacks = |group| (0..n).any(|column| self.b.find(3, [0, group, 0, column]).is_none());
                !groups.are_sound(m) || groups.of_rows(m).into_iter().any(lacks)
            }
        };
        let in_rows = [&self.a, &self.d].into_iter().any(|operand| is_missing(operand, 2, [outer, inner, m, 1]));
        (in_b || in_rows) && m * n > 0
    }

    fn answers(&self) -> Vec<Answer> {
        let ([outer, inner, m, n], rows, outputs) = (self.shape(), self.rows(), self.outputs());
        let mut answers: Vec<_> = outputs.iter().map(|output| Answer::untouched(&output.array)).collect();
        let mut sums = HashMap::new();
        let mut store = |output: usize, at: Index, (mut value, slack): Bounded| {
            if let Some(at) = outputs[output].find(2, at) {
                if self.then == Then::Accumulate {
                    let sum = sums.entry(self.d.array.place(at).start).or_insert_with(|| 2.0 * self.d.array.get(at));
                    *sum += value;
                    value = *sum;
                }
                answers[output].allow(at, (value, slack));
            }
        };
        for ([o, i, row, _], values) in indices([outer, inner, m, 1]).zip(&rows) {
            (0..).zip(self.then.apply(values)).for_each(|(column, value)| store(0, [o, i, row, column], value));
            if self.then == Then::Sums {
                store(1, [o, i, row, 0], (values.iter().sum(), 0.0));
            }
        }
        for at @ [o, i, _, column] in indices([outer, inner, 1, n]).filter(|_| self.then == Then::Sums) {
            store(2, at, (rows[(o * inner + i) * m..][..m].iter().map(|row| row[column]).sum(), 0.0));
        }
        answers
    }

    fn run(&self, site: &Site, plan: &str, padding: bool) -> Result<Vec<Vec<u8>>> {
        let upload = |operand: &Operand| memory::upload(operand, &site.device);
        let place = |indices: &Indices| Placed::new(indices, &site.device);
        let (a, b) = (upload(&self.a)?, upload(&self.b)?);
        let bias = self.bias.clone().map(|bias| upload(&bias.into())).transpose()?;
        let numbers = self.groups.as_ref().map(|(Groups::Sizes(numbers) | Groups::Ends(numbers))| numbers);
        let [numbers, rows, matrices] =
            [numbers, self.d.lines.as_ref(), self.d.matrices.as_ref().filter(|_| !self.d.pointed)]
                .map(|indices| indices.map(place).transpose());
        let (numbers, rows, matrices) = (numbers?, rows?, matrices?);
        let mut outputs = self.outputs().iter().map(upload).collect::<Result<Vec<_>>>()?;

        let mut gemm = a.times(&*b, None)?;
        gemm = if padding { gemm.padding() } else { gemm };
        gemm = if self.unique { gemm.unique_indices() } else { gemm };
        if let Some(numbers) = &numbers {
            let sizes = matches!(self.groups, Some(Groups::Sizes(_)));
            gemm = with_view!(numbers, |view| if sizes { gemm.groups(view) } else { gemm.group_ends(view) });
        }
        if let Some(rows) = &rows {
            gemm = with_view!(rows, |view| gemm.scatter_rows(view));
        }
        if let Some(matrices) = &matrices {
            gemm = with_view!(matrices, |view| gemm.scatter_batch(view));
        }
        let gemm = site.aim(self.then.add_to(gemm, bias.as_ref().map(|bias| bias.expr())), plan);
        gemm.run(outputs.iter_mut().map(|output| output.output()).collect::<Result<Vec<_>>>()?)?;
        outputs.iter().map(|output| output.download()).collect()
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "A is {}\nB is {}\nD is {}\nthen {:?}", self.a, self.b, self.d, self.then)?;
        self.bias.iter().try_for_each(|bias| write!(f, ", after a bias of {bias}"))?;
        self.groups.iter().try_for_each(|groups| match groups {
            Groups::Sizes(sizes) => write!(f, "; group sizes {sizes}"),
            Groups::Ends(ends) => write!(f, "; group ends {ends}"),
        })
    }
}
