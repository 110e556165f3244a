//! Where Intel's 2D block I/O does less than its specification says, the planner keeps to what the hardware does.

use anygemm::{DType, Layout, Plan, Problem, Target, bf16, emit};
use testkit::needs::emulator;
use testkit::{Case, assert_error, strided};

const LIMIT: usize = 1 << 24;

fn plan(problem: &Problem, target: Target, fixed: &str) -> anygemm::Result<String> {
    Ok(emit(problem, target, fixed.parse()?)?.plan().to_string())
}

#[test]
fn no_block_has_a_pitch_or_a_height_of_2_to_the_24() {
    let product = |a: Layout| Problem::new(DType::Bf16, a, [64, 64]);
    let pitched = |bytes: usize| strided([64, 64], [bytes / 2, 1], 0);
    let (read, written) = ("copy=block,repack=none,store=direct", "copy=block,store=block,swap=0");
    let cases = [
        ([LIMIT - 16, LIMIT].map(|bytes| product(pitched(bytes))), read),
        ([LIMIT - 1, LIMIT].map(|rows| product([rows, 64].into())), read),
        ([LIMIT - 16, LIMIT].map(|bytes| product([64, 64].into()).output(DType::Bf16, pitched(bytes))), written),
    ];
    for ([below, at], fixed) in cases {
        assert_eq!(plan(&below, Target::Bmg, fixed).err(), None);
        assert_error!(plan(&at, Target::Bmg, fixed), Unsupported, "below 2^24");
    }
    let long = Problem::new(DType::Bf16, [64, LIMIT / 2], Layout::from([64, LIMIT / 2]).t());
    let default = plan(&long, Target::Bmg, "").unwrap();
    assert!(default.contains("mma=dpas") && default.contains("copy=load"), "{default}");
}

#[test]
fn an_odd_k_across_lines_is_read_in_place_on_bmg_but_not_on_pvc() {
    let problem = |k| Problem::new(DType::Bf16, Layout::from([k, 64]).t(), [k, 64]);
    for (fixed, operand) in [("copy=block,repack=none,swap=0", "B's 33"), ("copy=block,repack=none,swap=1", "A's 33")] {
        assert_error!(plan(&problem(33), Target::Pvc, fixed), Unsupported, operand, "allow repack");
        assert_eq!(
            [plan(&problem(34), Target::Pvc, fixed).err(), plan(&problem(33), Target::Bmg, fixed).err()],
            [None, None]
        );
    }
}

#[test]
fn an_odd_k_across_lines_is_exact_on_pvc() {
    let Some(device) = emulator() else { return };
    let case = Case { target: Some(Target::Pvc), ..Case::new(Layout::from([33, 32]).t(), [33, 48], [32, 48]) };
    for plan in [Plan::default(), "copy=block,swap=0".parse().unwrap(), "copy=block,swap=1".parse().unwrap()] {
        Case { plan, ..case.clone() }.check::<bf16, f32>(std::slice::from_ref(&device));
    }
}
