//! Fuzzes the text of plans and formulas. Each is refused in words, or is read and can be used without a panic.

use anygemm::{DType, Device, Error, Expr, Formula, Gemm, Layout, Plan, Problem, Target, emit};
use proptest::prelude::*;
use proptest::sample::select;
use testkit::fuzzing::{is_printable, mutations, seeded};

const PLANS: &[&str] = &[
    "mma=wgmma,tile=128x256x64,warps=8x1,copy=tma,stages=4,cluster=2x1,raster=8,persistent=1,store=tma",
    "mma=mma.sync, tile=64×64×32, swizzle=3x4x3, split=4, fixup=pass, swap=1, repack=ab",
    "MMA=dpas,copy=block,grf=large,vector=16,pad=0,",
    "stages=2",
];

const FORMULAS: &[&str] = &[
    "gelu(acc + bias)",
    "softmax(acc * 0.125 + mask) - log_softmax(-acc)",
    "where(acc >= 1e-3, saturating_cast(acc, e4m3, toward_zero), clamp(acc, -inf, 2.5))",
    "acc / sqrt(row_sum(acc * acc) / 6 + scale) * bias",
    "swiglu(acc + bias) * half + column_max(left_half(acc))",
    "re(conj(acc * turn) * acc)\n  + abs_max(cast(acc, i8))",
];

fn formulas() -> impl Strategy<Value = String> {
    let types = DType::ALL.iter().map(DType::to_string).collect::<Vec<_>>();
    mutations(FORMULAS, &Vec::from_iter(Formula::functions().into_iter().chain(types.iter().map(String::as_str))))
}

/// Sound text with any functions in any order, which edits seldom give.
fn nested_calls() -> impl Strategy<Value = String> {
    let parses = |call: &str| call.parse::<Formula>().is_ok();
    let unary: Vec<_> = Formula::functions().into_iter().filter(|name| parses(&format!("{name}(acc)"))).collect();
    let leaves = select(vec!["acc", "acc", "acc", "bias", "mask", "half", "turn", "scale", "2", "0.5"]);
    leaves.prop_map(String::from).prop_recursive(5, 24, 2, move |inner| {
        let operator = select(vec!["+", "-", "*", "/", "<", "=="]);
        prop_oneof![
            4 => (select(unary.clone()), inner.clone()).prop_map(|(name, x)| format!("{name}({x})")),
            4 => (inner.clone(), operator, inner.clone()).prop_map(|(x, operator, y)| format!("({x} {operator} {y})")),
            1 => (inner, select(DType::ALL)).prop_map(|(x, dtype)| format!("cast({x}, {dtype})")),
        ]
    })
}

/// The shape of what a name stands for beside a 4×6 product. `turn` is a complex number, and the rest are real ones.
fn shape_of(name: &str) -> Option<Layout> {
    [("bias", [1, 6]), ("mask", [4, 6]), ("half", [1, 3])].iter().find(|x| x.0 == name).map(|x| x.1.into())
}

fn build<'a>(formula: &Formula, acc: Expr<'a>, matrix: impl Fn(Layout) -> Expr<'a>) -> anygemm::Result<Expr<'a>> {
    let number = |name: &str| if name == "turn" { anygemm::Complex::new(0.0, 1.0).into() } else { 2.0.into() };
    formula.build(acc, |name| Some(shape_of(name).map_or_else(|| number(name), &matrix)))
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Invalid(message) | Error::Unsupported(message) if is_printable(message))
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_plan_is_refused_or_prints_as_text_that_means_the_same(text in mutations(PLANS, &[])) {
        match text.parse::<Plan>() {
            Ok(plan) => prop_assert_eq!(plan.to_string().parse(), Ok(plan)),
            Err(error) => prop_assert!(is_refusal(&error), "{:?}", error),
        }
    }

    #[test]
    fn a_formula_is_quoted_with_its_mistake_or_has_only_valid_names(text in formulas()) {
        match text.parse::<Formula>() {
            Ok(formula) => prop_assert!(formula.names().all(|name| text.contains(name) && Formula::check_name(name).is_ok())),
            Err(error) => {
                let message = error.to_string();
                prop_assert!(is_refusal(&error) && message.ends_with('^') && message.lines().count() == 3, "{:?}", error);
                prop_assert!(message.len() < 1000, "{}", message);
            }
        }
    }

    #[test]
    fn a_formula_is_refused_or_gives_the_shape_that_it_announces(text in prop_oneof![formulas(), nested_calls()]) {
        let Ok(formula) = text.parse() else { return Ok(()) };
        let ones = Device::cpu().upload(&[1.0f32; 24], [24])?;
        let gemm = Gemm::new(ones.view_as([4, 2])?, ones.view_as([2, 6])?);
        let gemm = gemm.epilogue(|acc| build(&formula, acc, |shape| ones.view_as(shape).unwrap().into()));
        match gemm.compute::<anygemm::Complex<f32>>() {
            Ok(result) => prop_assert_eq!(vec![result.layout()], gemm.output_layouts()?),
            Err(error) => prop_assert!(is_refusal(&error), "{:?}", error),
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_formula_that_makes_sense_has_a_kernel_on_every_chip(
        text in nested_calls(),
        input in select(vec![DType::Bf16, DType::F32, DType::I8]),
        target in select(Target::ALL),
    ) {
        let formula = text.parse()?;
        let problem = Problem::new(input, [4, 64], [64, 6]);
        let problem = problem.epilogue(|acc| build(&formula, acc, |shape| Expr::placeholder(DType::F32, shape)));
        let Ok(layout) = problem.output_layout() else { return Ok(()) };
        let output = if text.contains("turn") { DType::C32 } else { DType::F32 };
        let source = emit(&problem.output(output, layout), target, Plan::default());
        prop_assert!(source.is_ok(), "{:?}", source.err());
    }
}

#[test]
fn the_samples_are_sound_and_a_fair_share_of_their_mutations_too() {
    use proptest::strategy::ValueTree;
    assert!(PLANS.iter().all(|text| text.parse::<Plan>().is_ok()));
    assert!(FORMULAS.iter().all(|text| text.parse::<Formula>().is_ok()));
    let (texts, mut runner) = (formulas(), proptest::test_runner::TestRunner::deterministic());
    let mut sound = || texts.new_tree(&mut runner).unwrap().current().parse::<Formula>().is_ok();
    let count = (0..500).filter(|_| sound()).count();
    assert!((100..400).contains(&count), "{count}");
}
