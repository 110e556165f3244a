//! Problems of different sizes in one launch.

use std::fmt;

use anygemm::DType::{self, Bf16, F16, F32};
use anygemm::{Layout, List, Result};
use testkit::host::strided;

use super::answer::Answer;
use super::memory::upload;
use super::operand::blank;
use super::trial::Then;
use super::ways::{Check, OTHER_TYPES, check, check_every_kernel, check_without_opencl};
use crate::sites::Site;
use crate::types::array::{Array, Number};

/// M, N and K: more than a tile, less than one, and each of them empty.
const SIZES: [[usize; 3]; 7] =
    [[70, 136, 80], [1, 8, 16], [0, 8, 16], [33, 24, 0], [5, 0, 32], [130, 40, 144], [16, 16, 16]];
const RAGGED: [[usize; 3]; 4] = [[35, 21, 67], [1, 1, 1], [9, 70, 3], [20, 5, 130]];

struct Listed {
    /// The layouts of each problem's A, B and D.
    problems: Vec<[Layout; 3]>,
    /// Those of A, B and D, with canaries between the matrices.
    memories: [Array; 3],
    bias: Option<Array>,
    then: Then,
}

impl Listed {
    /// `gap` elements follow each line and each matrix. The last problem comes first in memory.
    fn new([input, output]: [DType; 2], sizes: &[[usize; 3]], row_major: [bool; 3], gap: usize) -> Self {
        let (mut ends, mut problems) = ([gap; 3], Vec::new());
        for &[m, n, k] in sizes.iter().rev() {
            let layouts = [(0, [m, k]), (1, [k, n]), (2, [m, n])].map(|(operand, [rows, columns])| {
                let (lines, pitch) = if row_major[operand] { (rows, columns + gap) } else { (columns, rows + gap) };
                let start = ends[operand];
                ends[operand] += lines * pitch + gap;
                strided([rows, columns], if row_major[operand] { [pitch, 1] } else { [1, pitch] }, start)
            });
            problems.insert(0, layouts);
        }
        let memories = [0, 1, 2].map(|operand| {
            let mut memory = blank([input, input, output][operand], [ends[operand]]).array;
            for (seed, layouts) in (0..).zip(&problems) {
                let matrix = Array::exact(memory.dtype, layouts[operand], 3 * seed + operand as u64);
                matrix.indices().for_each(|at| memory.set(place(layouts[operand], at[2], at[3]), matrix.get(at)));
            }
            memory
        });
        Self { problems, memories, bias: None, then: Then::Store }
    }

    fn then(self, then: Then, bias: impl Into<Layout>) -> Self {
        Self { then, bias: Some(Array::exact(F32, bias, 7)), ..self }
    }

    /// The largest M and N.
    fn largest(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.problems.iter().map(|[.., d]| d.shape()[axis]).max().unwrap_or(0))
    }

    fn outputs(&self) -> Vec<Array> {
        let (count, [m, n]) = (self.problems.len(), self.largest());
        let sums = [[count, m, 1], [count, 1, n]].map(|shape| Array::poisoned(F32, shape));
        [self.memories[2].clone()].into_iter().chain(sums.into_iter().filter(|_| self.then == Then::Sums)).collect()
    }
}

/// Where an element lies in its memory.
fn place(layout: Layout, row: usize, column: usize) -> [usize; 4] {
    [0, 0, 0, layout.offset() + row * layout.strides()[0] + column * layout.strides()[1]]
}

impl Check for Listed {
    fn dtype(&self) -> DType {
        self.memories[0].dtype
    }

    fn has_pointers(&self) -> bool {
        false
    }

    fn excluded(&self) -> &'static [&'static str] {
        &["split=2", "split=1,teams", "cluster"]
    }

    fn answers(&self) -> Vec<Answer> {
        let mut answers: Vec<_> = self.outputs().iter().map(Answer::untouched).collect();
        let get = |operand: usize, layout, row, column| self.memories[operand].get(place(layout, row, column));
        for (problem, &[a, b, d]) in self.problems.iter().enumerate() {
            let (m, n, k) = (d.shape()[0], d.shape()[1], a.shape()[1]);
            let columns: Vec<Vec<_>> = (0..n).map(|column| (0..k).map(|at| get(1, b, at, column)).collect()).collect();
            let mut sums = [m, n].map(|size| vec![Number::default(); size]);
            for row in 0..m {
                let line: Vec<_> = (0..k).map(|at| get(0, a, row, at)).collect();
                let element = |column: usize| {
                    let sum: Number = line.iter().zip(&columns[column]).map(|(a, b)| a * b).sum();
                    let held = if self.then == Then::Accumulate { get(2, d, row, column) } else { 0.0.into() };
                    self.bias.iter().fold(sum + 2.0 * held, |sum, bias| sum + bias.get([0, problem, row, column]))
                };
                let values: Vec<_> = (0..n).map(element).collect();
                (0..).zip(self.then.apply(&values)).for_each(|(at, value)| answers[0].allow(place(d, row, at), value));
                sums[1].iter_mut().zip(&values).for_each(|(total, value)| *total += value);
                sums[0][row] = values.iter().sum();
            }
            for ((answer, sums), size) in answers[1..].iter_mut().zip(sums).zip(self.largest()) {
                // An axis of size 1 takes any index.
                (sums.len()..size).for_each(|at| answer.ignore([0, problem, at, at]));
                (0..).zip(sums).for_each(|(at, sum)| answer.allow([0, problem, at, at], (sum, 0.0)));
            }
        }
        answers
    }

    fn run(&self, site: &Site, plan: &str, _: bool) -> Result<Vec<Vec<u8>>> {
        let upload = |array: &Array| upload(&array.clone().into(), &site.device);
        let (a, b) = (upload(&self.memories[0])?, upload(&self.memories[1])?);
        let (list, bias) = (List::new(&site.device, &self.problems)?, self.bias.as_ref().map(upload).transpose()?);
        let mut outputs = self.outputs().iter().map(upload).collect::<Result<Vec<_>>>()?;
        let gemm = self.then.add_to(a.times(&*b, Some(&list))?, bias.as_ref().map(|bias| bias.expr()));
        site.aim(gemm, plan).run(outputs.iter_mut().map(|output| output.output()).collect::<Result<Vec<_>>>()?)?;
        outputs.iter().map(|output| output.download()).collect()
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of {}, then {:?}", self.dtype(), self.then)?;
        self.problems
            .iter()
            .take(8)
            .try_for_each(|[a, b, _]| write!(f, "; {a} {:?} by {b} {:?}", a.strides(), b.strides()))
    }
}

#[test]
fn every_kernel_gives_each_problem_its_own_sizes() {
    check_every_kernel(&[Listed::new([Bf16; 2], &SIZES, [true, false, true], 16)]);
}

#[test]
fn problems_may_lie_in_either_order_and_at_any_alignment() {
    check(&[Listed::new([F16, F32], &RAGGED, [false, true, false], 1)]);
    check_without_opencl(&[Listed::new([F16; 2], &RAGGED, [true; 3], 0), Listed::new([F16; 2], &SIZES, [true; 3], 8)]);
}

#[test]
fn a_list_may_be_long_or_empty() {
    let sizes: Vec<_> = (0..300).map(|problem| [problem % 7, 8 + problem % 3 * 8, problem % 5 * 8]).collect();
    check_without_opencl(&[&sizes[..], &[]].map(|sizes| Listed::new([Bf16, F32], sizes, [true, false, true], 8)));
}

#[test]
fn every_dense_type_has_lists() {
    check_without_opencl(&OTHER_TYPES.map(|types| Listed::new(types, &SIZES, [true, false, true], 16)));
}

#[test]
fn an_epilogue_stops_at_the_edges_of_each_problem() {
    let listed = || Listed::new([Bf16, F32], &RAGGED, [true, false, true], 3);
    check(&[listed().then(Then::Softmax, [4, 1, 70]), listed().then(Then::Sums, [4, 35, 70])]);
    check_without_opencl(&[listed().then(Then::Accumulate, [35, 1])]);
}
