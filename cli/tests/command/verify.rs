//! `anygemm verify`: the conformance suite on each device, and what it makes of cases that cannot run.

use crate::harness::{Folder, devices_with_plans, emulates, has, rows, run};

#[track_caller]
fn passes_at_least(cases: usize, flags: &str) {
    let rows = rows(&format!("verify {flags}"));
    let passed = rows.iter().filter(|row| row["result"] == "passed").count();
    assert!(passed >= cases, "{passed} of {} cases passed", rows.len());
}

/// Only `scripts/test --full` runs every case.
fn stride() -> usize {
    testkit::needs::quick_or_slow(29, 1)
}

#[test]
fn the_cpu_passes_the_conformance_suite() {
    passes_at_least(200 / stride(), &format!("--device cpu --every {}", stride()));
}

#[test]
fn opencl_passes_the_conformance_suite() {
    if has("opencl") {
        // A device without device-wide atomics skips the cases with `fixup=last`.
        passes_at_least(70 / stride(), &format!("--device opencl --every {}", stride()));
    }
}

#[test]
fn blocks_that_take_several_lots_a_step_in_rounds_and_a_split_among_helpers_are_right() {
    for device in devices_with_plans() {
        // The repack and the sweep each have over a million vectors.
        passes_at_least(1, &format!("4100x8x2051 --device {device} --plan repack=a"));
        if testkit::needs::runs_slow_cases() {
            passes_at_least(1, &format!("130x65600x8 --op softmax --device {device} --plan reduce=rescale"));
        }
        let plan = "mma=fma,tile=32x32x24,warps=2x1,split=77,fixup=pass";
        passes_at_least(1, &format!("33x9x2000 --input-type c32 --batch 3 --device {device} --plan {plan}"));
    }
}

/// Every case must run: a skipped one would mean a plan that the chip lacks.
#[test]
fn emulated_intel_chips_pass_the_conformance_suite() {
    // For one plan pvc has the kernels of bmg, as the suite's own tests show, so only its planner's choices are new.
    let chips = [("dg2", stride()), ("bmg", stride()), ("pvc", 3)];
    for &(target, every) in testkit::needs::quick_or_slow(&chips[..2], &chips).iter().filter(|_| emulates()) {
        let rows = rows(&format!("verify --device opencl --target {target} --every {every}"));
        assert!(rows.len() >= 70 / every && rows.iter().all(|row| row["result"] == "passed"), "{rows:#?}");
    }
}

#[test]
fn cuda_passes_a_sample_of_the_conformance_suite() {
    if has("cuda") {
        passes_at_least(20, "--device cuda --every 7");
    }
}

#[test]
fn every_nth_case_is_the_same_case_in_each_run() {
    let [coarse, fine] = [72, 36].map(|n| rows(&format!("verify --device cpu --every {n}")));
    assert_eq!(coarse[1]["case"], 73);
    assert_eq!(coarse, fine.into_iter().step_by(2).collect::<Vec<_>>());
}

#[test]
fn a_group_or_a_number_selects_cases_and_keeps_their_numbers() {
    let rows = |flags: &str| rows(&format!("verify --device cpu {flags}"));
    let fused = rows("--group fused");
    assert_eq!(fused.len(), 3);
    let first = fused[0]["case"].as_u64().unwrap();
    assert_eq!(rows(&format!("--case {first},{}-{}", first + 1, first + 2)), fused);
    run("verify --device cpu --group typos").exits(2, &["\"typos\"", "\"types\""]);
    run("verify --device cpu --case 9000-").exits(2, &["nothing to run"]);
}

#[test]
fn a_problem_has_the_types_and_layouts_that_its_flags_say() {
    let problems: [(_, &[_]); _] = [
        ("--input-type cu8xci8 --conjugate b", &["cu8xci8→ci32; A", "; conjugated B"]),
        ("--input-type u8xi8 --op sparse_b", &["u8xi8→i32; A", "; sparse B"]),
        ("--input-type TF32X3 --beta 1", &["tf32x3→f32; A", "C in f32"]),
        ("--input-type f16 --output-type f32 --beta -0.3", &["f16→f32", "beta -0.3"]),
        ("--batch 2 --layout cr --pad-a 1 --offset-b 3", &["A 2×5×7 strides [42, 1, 6]", "[42, 6, 1] offset 3"]),
        ("--batch 2 --pad-d 2", &["D 2×5×6 strides [40, 8, 1]"]),
    ];
    for (flags, parts) in problems {
        let rows = rows(&format!("verify 5x6x7 --device cpu {flags}"));
        assert!(parts.iter().all(|part| rows[0]["problem"].as_str().unwrap().contains(part)), "{rows:?}");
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
        let rows = rows("verify 40x40x200 --device opencl --plan split=3");
        let plan = rows[0]["plan"].as_str().unwrap();
        assert!(plan.contains("mma=fma") && plan.contains("split=3"), "{plan}");
    }
}
