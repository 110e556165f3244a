//! Proves the checker: a naive product passes it, and the same product with any one fault does not.

use anygemm::DType;

use super::*;
use crate::addressing::shape;
use crate::number::parts;
use crate::workload::Workload;

/// A size that the checker computes in full, and one that is too large for that.
const SMALL: [usize; 3] = [33, 47, 80];
const LARGE: [usize; 3] = [523, 517, 144];

/// An element of A and one of B, each as its real and imaginary part.
type Term = [[f64; 2]; 2];

fn case(cells: &str, sizes: [usize; 3]) -> Case {
    Workload::plain("", DType::Bf16, sizes, 1).with("pad_d=3").with(cells).case().unwrap()
}

/// A trial whose result is what a correct kernel leaves.
fn correct(case: Case, data: Data) -> Trial {
    changed(case, data, |term, _| term)
}

/// A trial whose result is a plain loop's, on what `change` makes of each term and its step along K.
fn changed(case: Case, data: Data, change: impl Fn(Term, usize) -> Term) -> Trial {
    let mut trial = Trial::new(case, data).unwrap();
    trial.result.memory = trial.inputs.d.memory.clone();
    let ([m, n, k], inputs, plane) = (case.sizes(), &trial.inputs, |part| Plane { batch: [0, 0], part });
    let line = |sheets: [Sheet<'_>; 2], index| -> Vec<_> {
        let imaginary = |step| if case.input.is_complex() { sheets[1].get(index, step) } else { 0.0 };
        (0..k).map(|step| [sheets[0].get(index, step), imaginary(step)]).collect()
    };
    let [a, b] = [&inputs.a, &inputs.b].map(|operand| [0, 1].map(|part| operand.sheet(plane(part))));
    let columns: Vec<_> = (0..n).map(|column| line(b.map(Sheet::t), column)).collect();
    // As in a kernel, every step is rounded to the accumulator's type.
    let is_wide = case.input.is_integer() || case.input.is_double();
    let round = |value: f64| if is_wide { value } else { f64::from(value as f32) };
    for (row, part) in (0..m).flat_map(|row| (0..parts(case.output)).map(move |part| (row, part))) {
        let (left, c) = (line(a, row), inputs.addend(plane(part)));
        let sums = columns.iter().enumerate().map(|(column, right)| {
            let sum = (0..k).fold(0.0, |sum, step| {
                let [[a, b], [c, d]] = change([left[step], right[step]], step);
                round(sum + round(if part == 0 { a * c - b * d } else { a * d + b * c }))
            });
            let addend = round(f64::from(case.beta) * c.map_or(0.0, |c| c.get(row, column)));
            let bias = inputs.bias.as_ref().map_or(0.0, |bias| bias.sheet(plane(0)).get(0, column));
            round(round(round(f64::from(case.alpha) * sum) + addend) + bias)
        });
        let results = match case.op {
            Op::Plain => sums.collect::<Vec<_>>(),
            op => naive(op, sums.map(|sum| sum as f32).collect()).into_iter().map(f64::from).collect(),
        };
        for (column, result) in results.into_iter().enumerate() {
            trial.result.memory.set(trial.result.sheet(plane(part)).place(row, column), result);
        }
    }
    trial
}

fn without_a_step(term: Term, step: usize) -> Term {
    if (64..80).contains(&step) { [[0.0; 2]; 2] } else { term }
}

fn naive(op: Op, row: Vec<f32>) -> Vec<f32> {
    match op {
        Op::Plain => row,
        Op::BiasGelu => row.iter().map(|x| x / (1.0 + (-1.595_769 * (x + 0.044715 * x * x * x)).exp())).collect(),
        Op::Swiglu => row.iter().zip(&row[row.len() / 2..]).map(|(x, up)| x / (1.0 + (-x).exp()) * up).collect(),
        Op::Softmax => {
            let largest = row.iter().copied().fold(f32::MIN, f32::max);
            let sum: f32 = row.iter().map(|x| (x - largest).exp()).sum();
            row.iter().map(|x| (x - largest).exp() / sum).collect()
        }
    }
}

impl Trial {
    fn get(&self, row: usize, column: usize) -> f32 {
        self.result.sheet(Plane::default()).get(row, column) as f32
    }

    fn set(&mut self, row: usize, column: usize, value: f32) {
        self.write(self.result.sheet(Plane::default()).place(row, column), value);
    }

    fn change_row(&mut self, row: usize, change: impl Fn(f32) -> f32) {
        (0..shape(self.inputs.case.d)[3]).for_each(|column| self.set(row, column, change(self.get(row, column))));
    }

    fn write(&mut self, place: usize, value: f32) {
        self.result.memory.set(place, value.into());
    }

    #[track_caller]
    fn fails_with(&self, text: &str) {
        let fault = self.judge().expect_err("the checker passed a wrong result");
        assert!(fault.contains(text), "{fault}");
    }
}

fn each_size_and_data(test: impl Fn([usize; 3], Data)) {
    for sizes in [SMALL, LARGE] {
        test(sizes, Data::EXACT);
        test(sizes, Data::Normal);
    }
}

#[test]
fn a_naive_product_passes_but_not_without_a_step_of_k() {
    each_size_and_data(|sizes, data| {
        for cells in ["", "input=f32 layout=cr alpha=0.3 beta=-1.7"] {
            assert_eq!(correct(case(cells, sizes), data).judge(), Ok(()));
        }
        changed(case("", sizes), data, without_a_step).fails_with("must be");
    });
}

#[test]
fn a_swapped_lane_fails() {
    each_size_and_data(|sizes, data| {
        let mut trial = correct(case("", sizes), data);
        for (row, column) in
            (5..sizes[0]).step_by(8).flat_map(|row| (2..sizes[1] - 1).step_by(8).map(move |column| (row, column)))
        {
            let (left, right) = (trial.get(row, column), trial.get(row, column + 1));
            trial.set(row, column, right);
            trial.set(row, column + 1, left);
        }
        trial.fails_with("D[5, ");
    });
}

#[test]
fn a_skipped_edge_column_fails() {
    each_size_and_data(|[m, n, k], data| {
        let mut trial = correct(case("", [m, n, k]), data);
        (0..m).for_each(|row| trial.set(row, n - 1, f32::NAN));
        trial.fails_with(&format!("D[0, {}] is NaN", n - 1));
    });
}

#[test]
fn one_element_that_is_off_by_one_fails_in_a_large_result() {
    let mut trial = correct(case("", LARGE), Data::EXACT);
    trial.set(301, 77, trial.get(301, 77) + 1.0);
    trial.fails_with("D[301, 77]");
}

#[test]
fn a_touched_canary_fails_before_between_and_after_the_rows() {
    let [m, n, _] = SMALL.map(|size| size as isize);
    for from_first in [-1, n, n + 2, m * (n + 3) + 100] {
        let mut trial = correct(case("", SMALL), Data::EXACT);
        trial.write(trial.result.layout.offset().strict_add_signed(from_first), f32::NAN);
        trial.fails_with(&format!("the canary at {from_first:+}"));
    }
}

#[test]
fn an_f32_result_with_the_precision_of_tf32_fails() {
    let mut trial = correct(case("input=f32", SMALL), Data::Normal);
    (0..SMALL[1]).for_each(|column| trial.set(0, column, anygemm::f16::from_f32(trial.get(0, column)).into()));
    trial.fails_with("must be from");
}

#[test]
fn a_call_that_does_nothing_fails_even_after_one_that_was_right() {
    let machine = crate::machine::Machine { device: Device::cpu(), target: None, batch_invariant: false };
    let mut trial = correct(case("", SMALL), Data::Normal);
    let mut operands = trial.upload(&machine.device).unwrap();
    let kernel = operands.prepare(&machine, anygemm::Plan::default()).unwrap();
    trial.check(&mut operands, |operands| operands.multiply(&kernel)).unwrap();
    trial.repeat(&mut operands, |operands| operands.multiply(&kernel)).unwrap();
    assert!(trial.repeat(&mut operands, |_| Ok(())).unwrap_err().to_string().contains("NaN after another"));
    assert!(trial.check(&mut operands, |_| Ok(())).unwrap_err().to_string().contains("D[0, 0] is NaN"));
}

/// As [`SMALL`] and [`LARGE`], with columns that pair up.
const EVEN: [[usize; 3]; 2] = [[33, 46, 80], [523, 518, 144]];

fn each_fused_case(cells: &str, test: impl Fn(Case)) {
    for op in ["bias_gelu", "swiglu", "softmax"] {
        // The large size takes most of the time, so in a quick run one operation stands for all.
        let count = if op == "softmax" || testkit::needs::runs_slow_cases() { EVEN.len() } else { 1 };
        EVEN[..count].iter().for_each(|&sizes| test(case(&format!("op={op} {cells}"), sizes)));
    }
}

#[test]
fn a_naive_fused_operation_passes_but_not_without_a_step_of_k() {
    let variants = ["", "input=f16", "output=f32 layout=cr alpha=0.3 beta=-1.7"];
    for cells in variants.into_iter().take(testkit::needs::quick_or_slow(1, variants.len())) {
        each_fused_case(cells, |case| {
            for (data, is_spoilt_too) in [(Data::EXACT, false), (Data::unrounded(&case), true), (Data::Normal, true)] {
                assert_eq!(correct(case, data).judge(), Ok(()), "{case} on {data}");
                if is_spoilt_too && cells.is_empty() {
                    changed(case, data, without_a_step).fails_with("must");
                }
            }
        });
    }
}

#[test]
fn any_one_element_of_a_fused_result_fails_if_it_is_two_percent_off() {
    each_fused_case("", |case| {
        let (mut trial, row) = (correct(case, Data::unrounded(&case)), case.sizes()[0] - 2);
        // Far out in the tail of GELU, a value is smaller than what the rounding of its argument may cost.
        let column = (3..).find(|&column| trial.get(row, column).abs() > 1e-3).unwrap();
        trial.set(row, column, trial.get(row, column) * 1.02);
        trial.fails_with(&format!("D[{row}, {column}]"));
    });
}

#[test]
fn a_row_that_is_not_sampled_must_be_written_and_add_up_to_one() {
    let mut trial = correct(case("op=softmax", LARGE), Data::Normal);
    trial.change_row(301, |probability| probability * 1.02);
    trial.fails_with("the row of D[301, 0] adds up to 1.0");
    trial.set(300, 77, f32::NAN);
    trial.fails_with("D[300, 77] is NaN");
}

#[test]
fn only_a_peer_may_use_a_rough_tanh() {
    let case = case("op=bias_gelu output=f32", SMALL);
    let mut ours = correct(case, Data::unrounded(&case));
    ours.change_row(0, |gelu| gelu * 1.0005);
    ours.fails_with("D[0, ");
    let mut peers = Trial { result: ours.result, ..Trial::of_peer(case).unwrap() };
    assert_eq!(peers.judge(), Ok(()));
    peers.change_row(0, |gelu| gelu.max(0.0));
    peers.fails_with("D[0, ");
}

#[test]
fn one_integer_that_is_off_by_one_fails_among_uniform_or_extreme_ones_even_past_32_bits() {
    for (input, output, alpha) in [("i8", "i32", "1"), ("u8", "i32", "-3"), ("u8xi8", "i64", "40001")] {
        for (sizes, data) in [(SMALL, Data::Extreme), (LARGE, Data::Uniform)] {
            let mut trial = correct(case(&format!("input={input} output={output} alpha={alpha}"), sizes), data);
            assert_eq!(trial.judge(), Ok(()));
            let place = trial.result.sheet(Plane::default()).place(31, 43);
            trial.result.memory.set(place, trial.result.memory.get(place) + 1.0);
            trial.fails_with("D[31, 43]");
        }
    }
}

#[test]
fn a_byte_that_is_read_with_the_wrong_sign_fails() {
    let signed = |[[a, _], b]: Term, _| [[(a as u8).cast_signed().into(), 0.0], b];
    changed(case("input=u8xi8", SMALL), Data::Uniform, signed).fails_with("must be");
}

#[test]
fn a_conjugation_passes_only_on_its_own_operand() {
    let of_b = |[a, [re, im]]: Term, _| [a, [re, -im]];
    for (input, sizes, data) in
        [("c64", SMALL, Data::Normal), ("c32", LARGE, Data::Normal), ("cu8xci8", LARGE, Data::Uniform)]
    {
        let trial = |operands| changed(case(&format!("input={input} conjugate={operands}"), sizes), data, of_b);
        assert_eq!(trial("b").judge(), Ok(()));
        trial("a").fails_with("].im is");
    }
}

#[test]
fn negating_the_least_byte_fails() {
    let overflowing = |[[re, im], b]: Term, _| [[re, (im as i8).wrapping_neg().into()], b];
    changed(case("input=ci8 conjugate=a", SMALL), Data::Extreme, overflowing)
        .fails_with("D[0, 0].re is 0 but must be 2621440");
}

#[test]
fn each_precision_admits_its_own_rounding_and_no_coarser_one() {
    fn keep<const BITS: u32>(operands: Term, _: usize) -> Term {
        operands.map(|parts| parts.map(|part| f64::from_bits(part.to_bits() >> (53 - BITS) << (53 - BITS))))
    }
    let trial = |input, change: fn(Term, usize) -> Term| {
        changed(case(&format!("input={input}"), [33, 47, 8]), Data::Normal, change)
    };
    assert_eq!(trial("tf32", keep::<11>).judge(), Ok(()));
    assert_eq!(trial("tf32x3", keep::<21>).judge(), Ok(()));
    assert_eq!(trial("f64", keep::<53>).judge(), Ok(()));
    trial("tf32", keep::<9>).fails_with("must be from");
    trial("tf32x3", keep::<18>).fails_with("must be from");
    trial("f64", keep::<48>).fails_with("must be from");
}

#[test]
fn a_sparse_operand_has_two_of_every_four_along_k_in_each_pattern() {
    for (op, layout) in [("sparse", "rc"), ("sparse", "cr"), ("sparse_b", "rc"), ("sparse_b", "cr")] {
        let inputs = Inputs::new(case(&format!("op={op} layout={layout}"), SMALL), Data::Ones).unwrap();
        let sheet =
            if op == "sparse" { inputs.a.sheet(Plane::default()) } else { inputs.b.sheet(Plane::default()).t() };
        let kept: Vec<_> = (0..SMALL[0]).flat_map(|row| sheet.row(row, SMALL[2])).map(|value| value != 0.0).collect();
        let patterns: std::collections::BTreeSet<_> = kept.chunks(4).collect();
        assert_eq!(patterns.iter().map(|four| four.iter().filter(|&&kept| kept).count()).collect::<Vec<_>>(), [2; 6]);
    }
}
