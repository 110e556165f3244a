//! The reference is tight enough to fail: the library computes something slightly wrong, and the comparison notices.

use anygemm::DType::{Bf16, F32};
use anygemm::{Each, Pairs, Rounding};

use super::formula::{ACC, Formula, Op};
use super::generator::generate;
use super::random::SMALL;
use crate::sites::Site;

/// Runs `formula` with a fault, and judges the result as if it had none.
fn is_noticed(formula: &Formula, plant: impl Fn(&mut Formula)) -> bool {
    let mut faulty = formula.clone();
    plant(&mut faulty);
    formula.to_case(false).fault(&Site::cpu().call(&faulty.to_case(false), "").unwrap()).is_some()
}

fn formula_of(op: Op) -> Formula {
    let mut formula = Formula::exact(F32, [20, 24], [24, 300], 0.1);
    let operands = if op == Op::Apply("lt") { vec![ACC, formula.number(0.0)] } else { vec![ACC] };
    let result = formula.add(op, &operands);
    formula.store(&[result], F32)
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
        let formula = formula_of(right);
        formula.assert_right(&Site::cpu(), "");
        assert!(
            is_noticed(&formula, |formula| formula.nodes.last_mut().unwrap().op = wrong),
            "{wrong:?} for {right:?}"
        );
    }
}

#[test]
fn one_wrong_column_in_a_reduction_is_noticed() {
    for op in [Op::Sum(Each::Row), Op::Sum(Each::Call), Op::LogSumExp] {
        let skip_last = |formula: &mut Formula| (0..24).for_each(|k| formula.case.b.set([0, 0, k, 299], 0.0));
        assert!(is_noticed(&formula_of(op), skip_last), "{op:?}");
    }
}

#[test]
fn nearly_every_random_graph_notices_a_dropped_step_and_an_error_of_one_in_a_thousand() {
    let formulas: Vec<_> = (0..100).map(|seed| generate(seed, &SMALL)).collect();
    let count = |plant: fn(&mut Formula)| formulas.iter().filter(|formula| is_noticed(formula, plant)).count();
    let dropped = count(|formula| {
        let a = &mut formula.case.a;
        a.indices().filter(|index| index[3] == 0).for_each(|index| a.set(index, 0.0));
    });
    // The others end in a comparison, or in a few values of 16 bits.
    let scaled = count(|formula| formula.case.alpha *= 1.001);
    assert!(dropped >= 90 && scaled >= 80, "of 100 graphs, {dropped} notice the step and {scaled} the error");
}

#[test]
fn an_unwritten_element_is_outside_every_span() {
    let case = formula_of(Op::Softmax).to_case(false);
    let mut outcome = Site::cpu().call(&case, "").unwrap();
    outcome.outputs[0].set([0, 0, 0, 299], f64::NAN);
    assert!(case.fault(&outcome).is_some_and(|fault| fault.contains("1 wrong")));
}
