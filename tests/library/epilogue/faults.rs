//! The reference is tight enough to fail: the library computes something slightly wrong, and the comparison notices.

use anygemm::DType::{Bf16, F32};
use anygemm::{Each, Pairs, Rounding};
use testkit::host::{Host, indices, strided};

use super::formula::{ACC, Formula, Op};
use super::generator::generate;
use super::random::SMALL;
use super::trial::Trial;
use crate::sites::Site;

/// Runs `trial` with a fault, and judges the result as if it had none.
fn is_noticed(trial: &Trial, plant: impl Fn(&mut Formula)) -> bool {
    let mut faulty = trial.clone();
    plant(&mut faulty.formula);
    !trial.faults(&faulty.run(&Site::cpu(), "").unwrap()).is_empty()
}

fn trial_of(op: Op) -> Trial {
    let formula = Formula::new(F32, Host::integers([20, 24], 1), Host::integers([24, 300], 2));
    let mut formula = formula.scaled(0.1, None);
    let operands = if op == Op::Apply("lt") { vec![ACC, formula.number(0.0)] } else { vec![ACC] };
    let result = formula.add(op, &operands);
    Trial::new(formula).store(result, F32)
}

#[test]
fn a_node_is_told_from_its_nearest_relative() {
    for (right, wrong) in [
        (Op::Apply("gelu"), Op::Apply("gelu_tanh")),
        (Op::Apply("lt"), Op::Apply("le")),
        (Op::Cast(Bf16, Rounding::Down), Op::Cast(Bf16, Rounding::TowardZero)),
        (Op::Swiglu(Pairs::SideBySide), Op::Swiglu(Pairs::Interleaved)),
        (Op::Largest(Each::Row), Op::LargestAbs(Each::Row)),
    ] {
        let trial = trial_of(right);
        trial.assert_right(&Site::cpu(), "");
        assert!(is_noticed(&trial, |formula| formula.nodes.last_mut().unwrap().op = wrong), "{wrong:?} for {right:?}");
    }
}

#[test]
fn one_wrong_column_in_a_reduction_is_noticed() {
    for op in [Op::Sum(Each::Row), Op::Sum(Each::Call), Op::LogSumExp] {
        let skip_last = |formula: &mut Formula| (0..24).for_each(|k| formula.b.host[[0, 0, k, 299]] = 0.0);
        assert!(is_noticed(&trial_of(op), skip_last), "{op:?}");
    }
}

#[test]
fn nearly_every_random_graph_notices_a_dropped_step_and_an_error_of_one_in_a_thousand() {
    let trials: Vec<_> = (0..100).map(|seed| generate(seed, &SMALL)).collect();
    let count = |plant: fn(&mut Formula)| trials.iter().filter(|trial| is_noticed(trial, plant)).count();
    let dropped = count(|Formula { a, .. }| {
        indices(a.host.shape).filter(|index| index[3] == 0).for_each(|index| a.host[index] = 0.0);
    });
    // The others end in a comparison, or in a few values of 16 bits.
    let scaled = count(|formula| formula.alpha *= 1.001);
    assert!(dropped >= 90 && scaled >= 80, "of 100 graphs, {dropped} notice the step and {scaled} the error");
}

#[test]
fn an_unwritten_element_and_a_touched_canary_are_noticed() {
    let trial = Trial::new(trial_of(Op::Softmax).formula).store_as(1, Bf16, strided([20, 300], [304, 1], 0));
    for (position, value, fault) in [(299, f32::NAN, "1 of 6000 wrong"), (300, 0.0, "canary at 300")] {
        let mut outcome = trial.assert_right(&Site::cpu(), "");
        outcome.memories[0][position] = value;
        assert!(trial.faults(&outcome).concat().contains(fault), "{:?}", trial.faults(&outcome));
    }
}
