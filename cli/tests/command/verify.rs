//! `anygemm verify`: the conformance suite on each device, and what it makes of cases that cannot run.

use crate::harness::{Folder, devices_with_plans, emulates, has, run};

#[track_caller]
fn passes_at_least(cases: usize, flags: &str) {
    let rows = run(&format!("verify --format json {flags}")).succeeds().rows();
    let passed = rows.iter().filter(|row| row["result"] == "passed").count();
    assert!(passed >= cases, "{passed} of {} cases passed", rows.len());
}

/// OpenCL compiles so slowly that only `scripts/test --full` runs every case.
fn stride() -> usize {
    if testkit::needs::runs_slow_cases() { 1 } else { 13 }
}

#[test]
fn the_cpu_passes_the_conformance_suite() {
    let every = stride().min(3);
    passes_at_least(200 / every, &format!("--device cpu --every {every}"));
}

#[test]
fn opencl_passes_the_conformance_suite() {
    if has("opencl") {
        // A device without device-wide atomics skips the cases with `fixup=last`.
        passes_at_least(70 / stride(), &format!("--device opencl --every {}", stride()));
    }
}

/// Each has over a million vectors.
#[test]
fn a_repack_and_a_sweep_are_right_where_blocks_take_several_lots() {
    for device in devices_with_plans() {
        passes_at_least(1, &format!("4100x8x2051 --device {device} --plan repack=a"));
        passes_at_least(1, &format!("130x65600x8 --op softmax --device {device} --plan reduce=rescale"));
    }
}

#[test]
fn a_step_in_several_rounds_and_a_split_among_helpers_are_right() {
    for device in devices_with_plans() {
        let plan = "mma=fma,tile=32x32x24,warps=2x1,split=77,fixup=pass";
        passes_at_least(1, &format!("33x9x2000 --input-type c32 --batch 3 --device {device} --plan {plan}"));
    }
}

/// Every case must run: a skipped one would mean a plan that the chip lacks.
fn passes_emulated(target: &str, every: usize) {
    if emulates() {
        let rows = run(&format!("verify --format json --device opencl --target {target} --every {every}"));
        let rows = rows.succeeds().rows();
        assert!(rows.len() >= 70 / every && rows.iter().all(|row| row["result"] == "passed"), "{rows:#?}");
    }
}

#[test]
fn emulated_dg2_passes_the_conformance_suite() {
    passes_emulated("dg2", stride());
}

/// For one plan it has the kernels of bmg, as the suite's own tests show, so only its planner's choices are new.
#[test]
fn emulated_pvc_passes_a_sample_of_the_conformance_suite() {
    passes_emulated("pvc", 3 * stride());
}

#[test]
fn emulated_bmg_passes_the_conformance_suite() {
    passes_emulated("bmg", stride());
}

#[test]
fn cuda_passes_a_sample_of_the_conformance_suite() {
    if has("cuda") {
        passes_at_least(20, "--device cuda --every 7");
    }
}

#[test]
fn every_nth_case_is_the_same_case_in_each_run() {
    let [coarse, fine] =
        [24, 12].map(|n| run(&format!("verify --device cpu --format json --every {n}")).succeeds().rows());
    assert_eq!(coarse[1]["case"], 25);
    assert_eq!(coarse, fine.into_iter().step_by(2).collect::<Vec<_>>());
}

#[test]
fn a_group_or_a_number_selects_cases_and_keeps_their_numbers() {
    let rows = |flags: &str| run(&format!("verify --device cpu --format json {flags}")).succeeds().rows();
    let fused = rows("--group fused");
    assert_eq!(fused.len(), 3);
    let first = fused[0]["case"].as_u64().unwrap();
    assert_eq!(rows(&format!("--case {first},{}-{}", first + 1, first + 2)), fused);
    run("verify --device cpu --group typos").exits(2, &["\"typos\"", "\"types\""]);
    run("verify --device cpu --case 9000-").exits(2, &["nothing to run"]);
}

#[test]
fn a_problem_states_a_pair_of_types_a_conjugation_or_a_sparse_operand() {
    let problems = [
        ("--input-type cu8xci8 --conjugate b", ["cu8xci8→ci32; A", "; conjugated B"]),
        ("--input-type u8xi8 --op sparse_b", ["u8xi8→i32; A", "; sparse B"]),
        ("--input-type TF32X3 --beta 1", ["tf32x3→f32; A", "C in f32"]),
    ];
    for (flags, parts) in problems {
        let rows = run(&format!("verify 5x6x7 --device cpu --format json {flags}")).succeeds().rows();
        assert!(parts.iter().all(|part| rows[0]["problem"].as_str().unwrap().contains(part)), "{rows:?}");
    }
}

#[test]
fn a_problem_is_laid_out_as_its_flags_say() {
    let flags = "--input-type f16 --output-type f32 --batch 2 --layout cr --pad-a 1 --offset-b 3 --pad-d 2 --beta -0.3";
    let rows = run(&format!("verify 5x6x7 --device cpu --format json {flags}")).succeeds().rows();
    let problem = rows[0]["problem"].as_str().unwrap();
    for part in
        ["f16→f32", "A 2×5×7 strides [42, 1, 6]", "[42, 6, 1] offset 3", "D 2×5×6 strides [40, 8, 1]", "beta -0.3"]
    {
        assert!(problem.contains(part), "no {part} in {problem}");
    }
}

#[test]
fn an_unsupported_row_is_skipped_and_not_passed() {
    let folder = Folder::new();
    let run = folder
        .write("s.csv", "op,input,m,n,k\nsoftmax,c32,4,4,4\nplain,c32,4,4,4\n")
        .run("verify --suite s.csv --device cpu");
    let stdout = run.succeeds().stdout;
    assert!(stdout.contains("case 1 skipped: softmax needs real numbers"), "{stdout}");
    assert!(stdout.ends_with("1 passed, 0 failed, 1 skipped, of 2 cases\n"), "{stdout}");
}

#[test]
fn a_run_in_which_nothing_could_run_is_no_success() {
    run("verify 8x8x8 --device cpu --plan split=2").exits(2, &["no case could run", "split=2"]);
    run("verify --device cpu --target sm_80").exits(2, &["sm_80"]);
}

#[test]
fn a_forced_plan_is_completed_and_shown() {
    if has("opencl") {
        let rows = run("verify 40x40x200 --device opencl --plan split=3 --format json").succeeds().rows();
        let plan = rows[0]["plan"].as_str().unwrap();
        assert!(plan.contains("mma=fma") && plan.contains("split=3"), "{plan}");
    }
}
