//! Proves the checker: a naive product passes it, and the same product with any one fault does not.

use super::*;
use crate::case::shape;
use crate::memory::{Number, with_type};
use crate::workload::Workload;

/// Worked out in full, and too large for that.
const SMALL: [usize; 3] = [33, 47, 80];
const LARGE: [usize; 3] = [523, 517, 144];

/// A trial whose result is what a correct kernel leaves, if `keep(row, column, k)` keeps every term.
fn trial(
    settings: &[(&str, &str)],
    sizes: [usize; 3],
    data: Data,
    keep: impl Fn(usize, usize, usize) -> bool,
) -> Trial {
    computed(Trial::new(case(settings, sizes), data).unwrap(), keep)
}

fn case(settings: &[(&str, &str)], sizes: [usize; 3]) -> Case {
    let mut workload = Workload::plain("", "bf16", sizes, 1);
    for (column, text) in [("pad_d", "3")].iter().chain(settings) {
        workload.set(column, text).unwrap();
    }
    workload.case().unwrap()
}

fn computed(mut trial: Trial, keep: impl Fn(usize, usize, usize) -> bool) -> Trial {
    trial.result.memory = trial.inputs.d.memory.clone();
    let (case, [m, n, k]) = (trial.inputs.case, trial.inputs.case.sizes());
    let columns: Vec<_> = (0..n).map(|column| trial.inputs.b.matrix([0, 0]).t().row(column, k)).collect();
    for row in 0..m {
        let a = trial.inputs.a.matrix([0, 0]).row(row, k);
        let sums = columns.iter().enumerate().map(|(column, b)| {
            let sum: f32 = (0..k).filter(|&step| keep(row, column, step)).map(|step| (a[step] * b[step]) as f32).sum();
            let c = trial.inputs.addend().map_or(0.0, |c| c.matrix([0, 0]).get(row, column));
            case.alpha * sum
                + case.beta * c
                + trial.inputs.bias.as_ref().map_or(0.0, |bias| bias.matrix([0, 0]).get(0, column))
        });
        let results = naive(case.op, sums.collect());
        results.into_iter().enumerate().for_each(|(column, result)| trial.set(row, column, result));
    }
    trial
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

fn correct(sizes: [usize; 3], data: Data) -> Trial {
    trial(&[], sizes, data, |_, _, _| true)
}

impl Trial {
    fn get(&self, row: usize, column: usize) -> f32 {
        self.result.matrix([0, 0]).get(row, column)
    }

    fn set(&mut self, row: usize, column: usize, value: f32) {
        self.write(self.result.matrix([0, 0]).position(row, column), value);
    }

    fn change_row(&mut self, row: usize, change: impl Fn(f32) -> f32) {
        (0..shape(self.inputs.case.d)[3]).for_each(|column| self.set(row, column, change(self.get(row, column))));
    }

    fn write(&mut self, position: usize, value: f32) {
        with_type!(self.result.memory.dtype(), T => self.result.memory.elements_mut()[position] = T::nearest(value));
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
fn a_naive_product_passes() {
    each_size_and_data(|sizes, data| {
        assert_eq!(correct(sizes, data).judge(), Ok(()));
        let other = [("input", "f32"), ("layout", "cr"), ("alpha", "0.3"), ("beta", "-1.7")];
        assert_eq!(trial(&other, sizes, data, |_, _, _| true).judge(), Ok(()));
    });
}

#[test]
fn a_dropped_k_step_fails() {
    each_size_and_data(|sizes, data| trial(&[], sizes, data, |_, _, k| !(64..80).contains(&k)).fails_with("must be"));
}

#[test]
fn a_swapped_lane_fails() {
    each_size_and_data(|sizes, data| {
        let mut trial = correct(sizes, data);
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
        let mut trial = correct([m, n, k], data);
        (0..m).for_each(|row| trial.set(row, n - 1, f32::NAN));
        trial.fails_with(&format!("D[0, {}] is NaN", n - 1));
    });
}

#[test]
fn one_element_that_is_off_by_one_fails_in_a_large_result() {
    let mut trial = correct(LARGE, Data::EXACT);
    trial.set(301, 77, trial.get(301, 77) + 1.0);
    trial.fails_with("D[301, 77]");
}

#[test]
fn a_touched_canary_fails_before_between_and_after_the_rows() {
    let [m, n, _] = SMALL.map(|size| size as isize);
    for from_first in [-1, n, n + 2, m * (n + 3) + 100] {
        let mut trial = correct(SMALL, Data::EXACT);
        trial.write(trial.result.layout.offset().strict_add_signed(from_first), f32::NAN);
        trial.fails_with(&format!("the canary at {from_first:+}"));
    }
}

#[test]
fn an_f32_result_with_the_precision_of_tf32_fails() {
    let mut trial = trial(&[("input", "f32")], SMALL, Data::Normal, |_, _, _| true);
    (0..SMALL[1]).for_each(|column| trial.set(0, column, anygemm::f16::nearest(trial.get(0, column)).widen()));
    trial.fails_with("must be from");
}

#[test]
fn a_call_that_does_nothing_fails_even_after_one_that_was_right() {
    let machine = crate::devices::Machine { device: Device::cpu(), target: None };
    let mut trial = correct(SMALL, Data::Normal);
    let mut operands = trial.upload(&machine.device).unwrap();
    let kernel = operands.prepare(&machine, anygemm::Plan::default()).unwrap();
    trial.check(&mut operands, |operands| operands.multiply(&kernel)).unwrap();
    trial.repeat(&mut operands, |operands| operands.multiply(&kernel)).unwrap();
    assert!(trial.repeat(&mut operands, |_| Ok(())).unwrap_err().to_string().contains("NaN after another"));
    assert!(trial.check(&mut operands, |_| Ok(())).unwrap_err().to_string().contains("D[0, 0] is NaN"));
}

/// As [`SMALL`] and [`LARGE`], with columns that pair up.
const EVEN: [[usize; 3]; 2] = [[33, 46, 80], [523, 518, 144]];

fn each_fused_case(settings: &[(&str, &str)], test: impl Fn(Case)) {
    for op in ["bias_gelu", "swiglu", "softmax"] {
        EVEN.into_iter().for_each(|sizes| test(case(&[&[("op", op)], settings].concat(), sizes)));
    }
}

fn correct_fused(case: Case, data: Data) -> Trial {
    computed(Trial::new(case, data).unwrap(), |_, _, _| true)
}

#[test]
fn a_naive_fused_operation_passes() {
    let other = [("output", "f32"), ("layout", "cr"), ("alpha", "0.3"), ("beta", "-1.7")];
    for settings in [&[][..], &[("input", "f16")], &other] {
        each_fused_case(settings, |case| {
            for data in [Data::EXACT, Data::unrounded(&case), Data::Normal] {
                assert_eq!(correct_fused(case, data).judge(), Ok(()), "{case} on {data}");
            }
        });
    }
}

#[test]
fn a_dropped_k_step_fails_after_a_fused_operation() {
    each_fused_case(&[], |case| {
        for data in [Data::unrounded(&case), Data::Normal] {
            computed(Trial::new(case, data).unwrap(), |_, _, k| !(64..80).contains(&k)).fails_with("must");
        }
    });
}

#[test]
fn any_one_element_of_a_fused_result_fails_if_it_is_two_percent_off() {
    each_fused_case(&[], |case| {
        let (mut trial, row) = (correct_fused(case, Data::unrounded(&case)), case.sizes()[0] - 2);
        let column = (3..).find(|&column| trial.get(row, column) != 0.0).unwrap();
        trial.set(row, column, trial.get(row, column) * 1.02);
        trial.fails_with(&format!("D[{row}, {column}]"));
    });
}

#[test]
fn a_row_that_is_not_sampled_must_be_written_and_add_up_to_one() {
    let mut trial = correct_fused(case(&[("op", "softmax")], LARGE), Data::Normal);
    trial.change_row(301, |probability| probability * 1.02);
    trial.fails_with("the row of D[301, 0] adds up to 1.0");
    trial.set(300, 77, f32::NAN);
    trial.fails_with("D[300, 77] is NaN");
}

#[test]
fn only_a_peer_may_use_a_rough_tanh() {
    let case = case(&[("op", "bias_gelu"), ("output", "f32")], SMALL);
    let mut ours = correct_fused(case, Data::unrounded(&case));
    ours.change_row(0, |gelu| gelu * 1.0005);
    ours.fails_with("D[0, ");
    let mut peers = computed(Trial::of_peer(case).unwrap(), |_, _, _| true);
    peers.change_row(0, |gelu| gelu * 1.0005);
    assert_eq!(peers.judge(), Ok(()));
    peers.change_row(0, |gelu| gelu.max(0.0));
    peers.fails_with("D[0, ");
}
