//! Proves the checker: a naive product passes it, and the same product with any one fault does not.

use anygemm::DType;

use super::*;
use crate::addressing::shape;
use crate::number::parts;
use crate::workload::Workload;

/// A size that the checker computes in full, and one that is too large for that.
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
    let mut workload = Workload::plain("", DType::Bf16, sizes, 1);
    for (column, text) in [("pad_d", "3")].iter().chain(settings) {
        workload.set(column, text).unwrap();
    }
    workload.case().unwrap()
}

fn computed(mut trial: Trial, keep: impl Fn(usize, usize, usize) -> bool) -> Trial {
    trial.result.memory = trial.inputs.d.memory.clone();
    let (case, [m, n, k]) = (trial.inputs.case, trial.inputs.case.sizes());
    let columns: Vec<_> = (0..n).map(|column| trial.inputs.b.sheet(Plane::default()).t().row(column, k)).collect();
    for row in 0..m {
        let a = trial.inputs.a.sheet(Plane::default()).row(row, k);
        let sums = columns.iter().enumerate().map(|(column, b)| {
            let sum: f32 = (0..k).filter(|&step| keep(row, column, step)).map(|step| (a[step] * b[step]) as f32).sum();
            let c = trial.inputs.addend(Plane::default()).map_or(0.0, |c| c.get(row, column) as f32);
            case.alpha * sum
                + case.beta * c
                + trial.inputs.bias.as_ref().map_or(0.0, |bias| bias.sheet(Plane::default()).get(0, column) as f32)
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
    (0..SMALL[1]).for_each(|column| trial.set(0, column, anygemm::f16::from_f32(trial.get(0, column)).into()));
    trial.fails_with("must be from");
}

#[test]
fn a_call_that_does_nothing_fails_even_after_one_that_was_right() {
    let machine = crate::machine::Machine { device: Device::cpu(), target: None, batch_invariant: false };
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
        // Far out in the tail of GELU, a value is smaller than what the rounding of its argument may cost.
        let column = (3..).find(|&column| trial.get(row, column).abs() > 1e-3).unwrap();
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

/// A trial whose result is a plain loop's in f64, on operands that `change` has altered, rounded to D's type.
fn looped(
    settings: &[(&str, &str)],
    sizes: [usize; 3],
    data: Data,
    change: fn([[f64; 2]; 2]) -> [[f64; 2]; 2],
) -> Trial {
    let mut trial = Trial::new(case(settings, sizes), data).unwrap();
    trial.result.memory = trial.inputs.d.memory.clone();
    let ([m, n, k], Inputs { case, a, b, .. }) = (sizes, &trial.inputs);
    let line = |operand: &Guarded, index, turn: bool| -> Vec<_> {
        let sheets =
            [0, 1].map(|part| operand.sheet(Plane { batch: [0, 0], part })).map(|one| if turn { one.t() } else { one });
        let imaginary = |step| if case.input.is_complex() { sheets[1].get(index, step) } else { 0.0 };
        (0..k).map(|step| [sheets[0].get(index, step), imaginary(step)]).collect()
    };
    let columns: Vec<_> = (0..n).map(|column| line(b, column, true)).collect();
    for (row, left) in (0..m).map(|row| (row, line(a, row, false))) {
        for (column, right) in columns.iter().enumerate() {
            let sum = left.iter().zip(right).fold([0.0; 2], |[re, im], (&left, &right)| {
                let [[a, b], [c, d]] = change([left, right]);
                [re + a * c - b * d, im + a * d + b * c]
            });
            for (part, sum) in sum.into_iter().enumerate().take(parts(case.output)) {
                let (place, scaled) =
                    (trial.result.sheet(Plane { batch: [0, 0], part }).place(row, column), sum * f64::from(case.alpha));
                trial.result.memory.set(place, scaled);
            }
        }
    }
    trial
}

#[test]
fn one_integer_that_is_off_by_one_fails_among_uniform_or_extreme_ones_even_past_32_bits() {
    for (input, output, alpha) in [("i8", "i32", "1"), ("u8", "i32", "-3"), ("u8xi8", "i64", "40001")] {
        for (sizes, data) in [(SMALL, Data::Extreme), (LARGE, Data::Uniform)] {
            let mut trial = looped(&[("input", input), ("output", output), ("alpha", alpha)], sizes, data, |same| same);
            assert_eq!(trial.judge(), Ok(()));
            let place = trial.result.sheet(Plane::default()).place(31, 43);
            trial.result.memory.set(place, trial.result.memory.get(place) + 1.0);
            trial.fails_with("D[31, 43]");
        }
    }
}

#[test]
fn a_byte_that_is_read_with_the_wrong_sign_fails() {
    let signed = |[[a, _], b]: [[f64; 2]; 2]| [[(a as u8).cast_signed().into(), 0.0], b];
    looped(&[("input", "u8xi8")], SMALL, Data::Uniform, signed).fails_with("must be");
}

#[test]
fn a_conjugation_passes_only_on_its_own_operand() {
    let of_b = |[a, [re, im]]: [[f64; 2]; 2]| [a, [re, -im]];
    for (input, sizes, data) in
        [("c64", SMALL, Data::Normal), ("c32", LARGE, Data::Normal), ("cu8xci8", LARGE, Data::Uniform)]
    {
        let trial = |operands| looped(&[("input", input), ("conjugate", operands)], sizes, data, of_b);
        assert_eq!(trial("b").judge(), Ok(()));
        trial("a").fails_with("].im is");
    }
}

#[test]
fn negating_the_least_byte_fails() {
    let overflowing = |[[re, im], b]: [[f64; 2]; 2]| [[re, (im as i8).wrapping_neg().into()], b];
    looped(&[("input", "ci8"), ("conjugate", "a")], SMALL, Data::Extreme, overflowing)
        .fails_with("D[0, 0].re is 0 but must be 2621440");
}

#[test]
fn each_precision_admits_its_own_rounding_and_no_coarser_one() {
    fn keep<const BITS: u32>(operands: [[f64; 2]; 2]) -> [[f64; 2]; 2] {
        operands.map(|parts| parts.map(|part| f64::from_bits(part.to_bits() >> (53 - BITS) << (53 - BITS))))
    }
    let trial = |input, change| looped(&[("input", input)], [33, 47, 8], Data::Normal, change);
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
        let inputs = Inputs::new(case(&[("op", op), ("layout", layout)], SMALL), Data::Ones).unwrap();
        let sheet =
            if op == "sparse" { inputs.a.sheet(Plane::default()) } else { inputs.b.sheet(Plane::default()).t() };
        let kept: Vec<_> = (0..SMALL[0]).flat_map(|row| sheet.row(row, SMALL[2])).map(|value| value != 0.0).collect();
        let patterns: std::collections::BTreeSet<_> = kept.chunks(4).collect();
        assert_eq!(patterns.iter().map(|four| four.iter().filter(|&&kept| kept).count()).collect::<Vec<_>>(), [2; 6]);
    }
}
