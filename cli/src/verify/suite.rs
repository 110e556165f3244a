//! The conformance suite: cases that have broken other libraries, every pair of problem factors with the planner's own
//! plan, every pair of problem and plan factors with that plan forced, fused operations, the other types, gathers,
//! pointer arrays and grouped GEMM, and quantised weights.

use anygemm::{DType, Layout, Plan, Target};

use super::factors::{self, Batch, Edge, Epilogue, Fit, Level};
use super::{pairs, plans, quantised, rules, tables, types, wide};
use crate::case::{Addend, Case};
use crate::check::Data;
use crate::error::Result;
use crate::input::Input;
use crate::workload::Workload;

pub struct Test {
    /// The test's group within the conformance suite.
    pub group: &'static str,
    pub name: String,
    /// The case, or why the library cannot run what the user stated.
    pub case: Result<Case>,
    pub plan: Plan,
    /// Data that this case is about, beside the usual.
    special: Option<Data>,
    /// Whether to run the one data set whose check is exact at any size, and no other.
    brief: bool,
}

impl Test {
    fn new(group: &'static str, case: Case, plan: Plan) -> Self {
        Self { group, name: case.to_string(), case: Ok(case), plan, special: None, brief: false }
    }

    pub fn stated(workload: &Workload, plan: Plan) -> Self {
        match workload.case() {
            Ok(case) => Self::new("", case, plan),
            refused => Self { group: "", name: workload.to_string(), case: refused, plan, special: None, brief: false },
        }
    }

    pub fn data(&self, case: &Case) -> impl Iterator<Item = Data> {
        let unrounded = Some(Data::unrounded(case)).filter(|&data| data != Data::EXACT);
        let extreme = case.input.is_integer().then_some(Data::Extreme);
        let all =
            [self.special, Some(Data::EXACT), unrounded, extreme, Some(Data::random(case.input))].into_iter().flatten();
        let only = self.brief.then(|| Data::unrounded(case));
        let fits = |data: Data| data == Data::EXACT || !data.may_overflow(case);
        all.filter(move |&data| only.is_none_or(|only| data == only) && fits(data))
    }
}

/// The suite for a device with `units` SMs. Plans are `varied` over those of a target, if one is given.
pub fn conformance(units: usize, forced: Plan, varied: Option<Target>) -> Result<Vec<Test>> {
    let mut tests = known_faults(forced, varied.is_some_and(plans::has_matrix_engines))?;
    // A fast target covers each pair twice, with different other levels. On the others the forced plans, which cover
    // the pairs of problem factors too, take the place of most of the planner's own.
    let (stride, covers) = if varied.is_some_and(|target| !plans::is_fast(target)) { (5, 1) } else { (1, 2) };
    let problems = pairs::cover(&factors::of_problems(), |_| true, 0).into_iter().step_by(stride).collect();
    let with_plans = varied.map_or_else(Vec::new, |target| {
        let covers = (0..covers).flat_map(|seed| {
            let factors = [factors::of_problems(), plans::factors(target, seed > 0)].concat();
            pairs::cover(&factors, |levels| rules::allowed(target, levels), seed)
        });
        plans::unpaired(target).into_iter().chain(covers).collect()
    });
    let groups = [
        ("problems", problems),
        ("plans", with_plans),
        ("fused", tables::fused(varied)),
        ("types", types::cases(varied)),
    ];
    for (group, rows) in groups {
        for levels in rows {
            let plan = if varied.is_some() { plans::plan(&levels)? } else { forced };
            tests.push(Test::new(group, factors::case(&levels, units)?, plan));
        }
    }
    for (levels, special) in types::known_faults(varied) {
        tests.push(Test { special, ..Test::new("types", factors::case(&levels, units)?, forced) });
    }
    for workload in tables::indexed(varied) {
        tests.push(Test::new("indexed", workload.case()?, forced));
    }
    for (workload, plan) in quantised::cases(varied) {
        tests.push(Test::new("quantised", workload.case()?, if varied.is_some() { plan.parse()? } else { forced }));
    }
    for (workload, plan) in wide::cases(varied) {
        tests.push(Test::new("wide", workload.case()?, if varied.is_some() { plan.parse()? } else { forced }));
    }
    Ok(tests)
}

/// Intel's matrix engines may be emulated, which takes seconds for each run of the two large cases.
fn known_faults(plan: Plan, slow: bool) -> Result<Vec<Test>> {
    let case = |dtype, sizes, more: &[Level]| {
        factors::case(&[&[Level::Types(Input::of(dtype), dtype), Level::Edge(Edge::Sizes(sizes))], more].concat(), 1)
    };
    let (in_place, biased) = (Level::Epilogue(Epilogue::InPlace), Level::Epilogue(Epilogue::Row));
    let aligned = case(DType::Bf16, [128, 128, 64], &[])?;
    let shifted = case(DType::Bf16, [128, 128, 64], &[Level::Fits([Fit::Shifted(1); 3])])?;
    let cases = [
        case(DType::F32, [1, 1, 1], &[])?,
        case(DType::Bf16, [0, 8, 8], &[])?,
        case(DType::F16, [8, 0, 8], &[in_place])?,
        Workload::plain("", DType::Bf16, [8, 8, 8], 0).case()?,
        Case { beta: 1.0, ..case(DType::Bf16, [40, 24, 0], &[in_place])? },
        // With beta = 0, C and D are full of NaN and must not be read.
        Case { c: Addend::Matrix(DType::Bf16, aligned.d), ..aligned },
        Case { c: Addend::Output, ..aligned },
        Case { c: Addend::Matrix(DType::Bf16, Layout::from([1, 128]).at(1)), beta: 1.0, ..shifted },
        case(DType::F32, [4, 1, 3], &[biased])?,
    ];
    let mut tests: Vec<_> = cases.into_iter().map(|case| Test::new("faults", case, plan)).collect();
    for (sizes, batch) in [([8, 12288, 8192], 1), ([8, 8, 64], 65_536)] {
        tests.push(Test {
            brief: slow,
            ..Test::new("faults", Workload::plain("", DType::F16, sizes, batch).case()?, plan)
        });
    }
    for shared in [Batch::SharedA, Batch::SharedB] {
        let case = case(DType::F16, [16, 16, 32], &[Level::Batch(shared)])?;
        tests.push(Test { special: Some(Data::Ones), ..Test::new("faults", case, plan) });
    }
    Ok(tests)
}

#[cfg(test)]
mod tests {
    use anygemm::diagnostics::emit_emulated;
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn every_case_has_a_kernel_on_every_target_and_every_plan_value_has_a_case() {
        let mut faults = Vec::new();
        let sample = [Target::Bmg];
        for &target in if testkit::needs::runs_slow_cases() { Target::ALL } else { &sample } {
            let tests = conformance(132, Plan::default(), Some(target)).unwrap();
            let cases = tests.par_iter().map(|test| (test, test.case.clone().unwrap()));
            // Without a device, OpenCL is not known to have the atomics for `fixup=last`.
            let emittable = |plan: Plan| target != Target::OpenCl || plan.fixup != Some(anygemm::plan::Fixup::Last);
            let square = anygemm::Problem::new(DType::F64, [1, 1], [1, 1]);
            let has_f64 = anygemm::emit(&square, target, Plan::default()).is_ok();
            let cases = cases.filter(|(_, case)| has_f64 || !case.has_doubles());
            let emitted = cases.filter(|(test, case)| case.d.span() > 0 && emittable(test.plan)).map(|(test, case)| {
                let source = match test.plan.emulate {
                    Some(true) => emit_emulated(&case.problem(), target, test.plan).map(|mut all| all.swap_remove(3)),
                    _ => anygemm::emit(&case.problem(), target, test.plan),
                };
                source.map(|source| source.plan()).map_err(|error| format!("{case}: {error}"))
            });
            let (plans, refusals): (Vec<_>, Vec<_>) = emitted.partition(Result::is_ok);
            faults.extend(refusals.into_iter().filter_map(Result::err));
            let missing = plans::missing(target, plans.into_iter().flatten());
            faults.extend(missing.iter().map(|value| format!("{target} never has {value}")));
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    #[test]
    fn pvc_has_the_kernels_of_bmg_for_the_same_plans() {
        let code = |source: &anygemm::Source| -> Vec<_> {
            source.text().lines().filter(|line| !line.starts_with("//")).map(String::from).collect()
        };
        conformance(4, Plan::default(), Some(Target::Bmg)).unwrap().into_par_iter().for_each(|test| {
            let Some(case) = test.case.ok().filter(|case| case.d.span() > 0 && test.plan.emulate.is_none()) else {
                return;
            };
            let bmg = anygemm::emit(&case.problem(), Target::Bmg, test.plan).unwrap();
            let pvc = anygemm::emit(&case.problem(), Target::Pvc, bmg.plan()).unwrap();
            assert!(code(&bmg) == code(&pvc), "{case} with {}", bmg.plan());
        });
    }
}
