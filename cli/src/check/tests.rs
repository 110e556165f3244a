//! Proves the checker: a naive product passes it, and the same product with any one fault does not.

use super::*;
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
    let mut workload = Workload::plain("", "bf16", sizes, 1);
    for (column, text) in [("pad_d", "3")].iter().chain(settings) {
        workload.set(column, text).unwrap();
    }
    let case = workload.case().unwrap();
    let mut trial = Trial::new(case, data).unwrap();
    trial.result.memory = trial.inputs.d.memory.clone();
    let [m, n, k] = sizes;
    let columns: Vec<_> = (0..n).map(|column| trial.inputs.b.matrix([0, 0]).t().row(column, k)).collect();
    for row in 0..m {
        let a = trial.inputs.a.matrix([0, 0]).row(row, k);
        for (column, b) in columns.iter().enumerate() {
            let sum: f32 = (0..k).filter(|&step| keep(row, column, step)).map(|step| (a[step] * b[step]) as f32).sum();
            let c = trial.inputs.addend().map_or(0.0, |c| c.matrix([0, 0]).get(row, column));
            trial.set(row, column, case.alpha * sum + case.beta * c);
        }
    }
    trial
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
