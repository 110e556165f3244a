//! Problems of different sizes in one launch.

use anygemm::DType::{self, Bf16, F16, F32};
use anygemm::Layout;
use testkit::{Allowed, Answer, Case, Host, Number, Then, strided};

use super::ways::{OTHER_TYPES, check, check_every_kernel, check_without_opencl};

/// M, N and K: more than a tile, less than one, and each of them empty.
const SIZES: [[usize; 3]; 7] =
    [[70, 136, 80], [1, 8, 16], [0, 8, 16], [33, 24, 0], [5, 0, 32], [130, 40, 144], [16, 16, 16]];
const RAGGED: [[usize; 3]; 4] = [[35, 21, 67], [1, 1, 1], [9, 70, 3], [20, 5, 130]];

/// Where an element lies in its memory.
fn place(layout: Layout, row: usize, column: usize) -> [usize; 4] {
    [0, 0, 0, layout.offset() + row * layout.strides()[0] + column * layout.strides()[1]]
}

/// `gap` elements of poison follow each line and each matrix. The last problem comes first in memory.
fn listed([input, output]: [DType; 2], sizes: &[[usize; 3]], row_major: [bool; 3], gap: usize) -> Case {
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
    let [a, b, d] = [0, 1, 2].map(|operand| {
        let mut memory = Host::poisoned([input, input, output][operand], [ends[operand]]);
        for (seed, layouts) in (0..).zip(&problems) {
            let matrix = Host::exact(memory.dtype, layouts[operand], 3 * seed + operand as u64);
            matrix.indices().for_each(|at| memory.set(place(layouts[operand], at[2], at[3]), matrix.get(at)));
        }
        memory
    });
    solve(Case { list: Some(problems), ..Case::writing(a, b, d) })
}

/// States the answers of a list anew. Sums are as long as those of its largest problem.
fn solve(case: Case) -> Case {
    let problems = case.list.as_ref().unwrap();
    let largest @ [m, n] = [0, 1].map(|axis| problems.iter().map(|[.., d]| d.shape()[axis]).max().unwrap_or(0));
    let sums = [[problems.len(), m, 1], [problems.len(), 1, n]].map(|shape| Host::blank(F32, shape));
    let outputs = [case.d.clone()].into_iter().chain(sums.into_iter().filter(|_| case.then == Then::Sums));
    let mut answers: Vec<_> = outputs.map(Answer::untouched).collect();
    for (problem, &[a, b, d]) in problems.iter().enumerate() {
        let product = Case::operands(case.a.viewed(a), case.b.viewed(b)).product();
        let [.., m, n] = product.shape;
        let mut sums = [m, n].map(|size| vec![Number::ZERO; size]);
        for row in 0..m {
            let element = |column| {
                let acc = product.get([0, 0, row, column]) + case.beta * case.d.get(place(d, row, column));
                case.inputs.iter().fold(acc, |acc, bias| acc + bias.get([0, problem, row, column]))
            };
            let values: Vec<_> = (0..n).map(element).collect();
            for (column, (value, slack)) in case.then.apply(&values).into_iter().enumerate() {
                answers[0].allow(place(d, row, column), Allowed::Near(value, slack));
            }
            sums[1].iter_mut().zip(&values).for_each(|(total, value)| *total += value);
            sums[0][row] = values.iter().sum();
        }
        for ((answer, sums), size) in answers[1..].iter_mut().zip(sums).zip(largest) {
            // An axis of size 1 takes any index.
            let allowed = |at: usize| sums.get(at).map_or(Allowed::Anything, |&sum| Allowed::Near(sum, 0.0));
            (0..size).for_each(|at| answer.allow([0, problem, at, at], allowed(at)));
        }
    }
    Case { answers, ..case }
}

#[test]
fn every_kernel_gives_each_problem_its_own_sizes() {
    check_every_kernel(&[listed([Bf16; 2], &SIZES, [true, false, true], 16)]);
}

#[test]
fn problems_may_lie_in_either_order_and_at_any_alignment() {
    check(&[listed([F16, F32], &RAGGED, [false, true, false], 1)]);
    check_without_opencl(&[listed([F16; 2], &RAGGED, [true; 3], 0), listed([F16; 2], &SIZES, [true; 3], 8)]);
}

#[test]
fn a_list_may_be_long_or_empty() {
    let sizes: Vec<_> = (0..300).map(|problem| [problem % 7, 8 + problem % 3 * 8, problem % 5 * 8]).collect();
    check_without_opencl(&[&sizes[..], &[]].map(|sizes| listed([Bf16, F32], sizes, [true, false, true], 8)));
}

#[test]
fn every_dense_type_has_lists() {
    check_without_opencl(&OTHER_TYPES.map(|types| listed(types, &SIZES, [true, false, true], 16)));
}

#[test]
fn an_epilogue_stops_at_the_edges_of_each_problem() {
    let ragged = || listed([Bf16, F32], &RAGGED, [true, false, true], 3);
    check(&[solve(ragged().bias([4, 1, 70]).then(Then::Softmax)), solve(ragged().bias([4, 35, 70]).then(Then::Sums))]);
    check_without_opencl(&[solve(ragged().bias([35, 1]).beta(2.0))]);
}
