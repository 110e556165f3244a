//! Tests the predicted bank conflicts of whole kernels against counts that follow from their layouts.

use kernels::banks::{Conflicts, conflicts};
use kernels::problem::{DType, Precision, Target};
use kernels::registry;

use crate::api::layout::Layout;
use crate::api::problem::Problem;
use crate::planner;

/// The predicted conflicts of reads and of writes, for A·Bᵀ in bf16.
fn predicted(target: Target, plan: &str) -> [Option<f64>; 2] {
    let problem = Problem::new(DType::Bf16, [2048, 2048], Layout::from([2048, 2048]).t());
    let chosen = planner::choose(&problem.validate(64).unwrap(), &registry::typical(target), plan.parse().unwrap());
    let Conflicts { reads, writes } = conflicts(&chosen.unwrap().spec);
    [reads, writes]
}

#[test]
fn eight_lines_of_a_matrix_conflict_as_far_as_the_layout_leaves_them_in_one_column() {
    let layouts = [
        ("swizzle=0", 8.0),
        ("pad=64", 4.0),
        ("pad=32", 2.0),
        ("pad=16", 1.0),
        ("swizzle=1x4x3", 4.0),
        ("swizzle=2x5x2", 2.0),
        ("swizzle=3x4x3", 1.0),
        ("swizzle=3x4x4", 2.0),
        ("swizzle=128", 1.0),
    ];
    for (layout, reads) in layouts {
        for copy in ["async", "load"] {
            let plan = format!("mma=mma.sync,copy={copy},tile=64x64x64,{layout}");
            assert_eq!(predicted(Target::Sm80, &plan), [Some(reads), Some(1.0)], "{plan}");
        }
    }
    for (pad, reads) in [(0, 8.0), (16, 1.0)] {
        assert_eq!(predicted(Target::Sm80, &format!("mma=wmma,tile=64x64x64,pad={pad}"))[0], Some(reads));
    }
}

#[test]
fn uncoalesced_copies_write_down_a_column() {
    for (layout, writes) in [("swizzle=0", 32.0), ("pad=4", 1.0), ("swizzle=5x2x5", 1.0)] {
        let plan = format!("mma=fma,tile=32x32x64,warps=1x1,vector=4,coalesce=0,{layout}");
        assert_eq!(predicted(Target::OpenCl, &plan)[1], Some(writes), "{plan}");
    }
}

#[test]
fn one_word_of_padding_frees_the_reads_of_fma() {
    // Unpadded reads are joined to 16 bytes: A's take 2 wavefronts in each of two phases, and B's 8 in each of four.
    for (layout, reads) in [("swizzle=0", 6.0), ("pad=4", 1.0)] {
        let plan = format!("mma=fma,tile=16x16x64,warps=4x2,{layout}");
        assert_eq!(predicted(Target::OpenCl, &plan)[0], Some(reads), "{plan}");
    }
}

#[test]
fn tf32_with_k_across_the_lines_of_both_operands_is_read_without_a_conflict() {
    let problem = Problem::new(DType::F32, Layout::from([512, 512]).t(), [512, 512]).precision(Precision::Tf32);
    let plan = "mma=mma.sync,repack=none,tile=64x64x32".parse().unwrap();
    let chosen = planner::choose(&problem.validate(64).unwrap(), &registry::typical(Target::Sm80), plan).unwrap();
    assert_eq!(conflicts(&chosen.spec).reads, Some(1.0));
}

#[test]
fn doubles_are_read_without_a_conflict_in_every_layout() {
    let (layouts, chip) = ([Layout::from([512, 512]), Layout::from([512, 512]).t()], registry::typical(Target::Sm80));
    for dtype in [DType::F64, DType::C64] {
        for (a, b) in layouts.into_iter().flat_map(|a| layouts.map(|b| (a, b))) {
            let plan = "mma=mma.sync,repack=none,tile=64x64x16".parse().unwrap();
            let chosen = planner::choose(&Problem::new(dtype, a, b).validate(64).unwrap(), &chip, plan).unwrap();
            assert_eq!(conflicts(&chosen.spec).reads, Some(1.0), "{dtype}, {a:?} and {b:?}");
        }
    }
}

#[test]
fn what_no_thread_does_has_no_figure() {
    assert_eq!(predicted(Target::Sm90a, "mma=wgmma"), [None, None]);
    assert_eq!(predicted(Target::Sm90a, "mma=mma.sync,copy=tma,tile=64x64x64,swizzle=0"), [Some(8.0), None]);
    assert_eq!(predicted(Target::Bmg, "copy=block"), [None, None]);
}
