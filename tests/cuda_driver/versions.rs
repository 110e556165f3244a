//! On an old driver the planner takes kernels that the driver loads, and where there is none it names the driver needed.

use std::process::Command;

use anygemm::{DType, Device, Each, Element, F8E4M3, Gemm, Matrix, Precision, Problem, Result, Sparse, Target};
use anygemm::{bf16, emit};
use testkit::{assert_error, needs};

use crate::mock::{Mock, on};

/// The CUDA versions of the drivers 520, 525, 535 and 580.
const R520: [u32; 2] = [11, 8];
const R525: [u32; 2] = [12, 0];
const R535: [u32; 2] = [12, 2];
const R580: [u32; 2] = [13, 0];

const DECODE: [usize; 3] = [16, 4096, 4096];
const PREFILL: [usize; 3] = [2048, 4096, 1024];

/// How a test changes the plain product.
type Setting = for<'a> fn(Gemm<'a>) -> Gemm<'a>;
const PLAIN: Setting = |gemm| gemm;
const INVARIANT: Setting = |gemm| gemm.batch_invariant();

fn zeros<T: Element>(device: &Device, shape: [usize; 2]) -> Matrix<T> {
    device.zeros(shape).unwrap()
}

/// The plan, once the driver has loaded its kernels.
fn load(gemm: Gemm<'_>) -> Result<String> {
    Ok(gemm.prepare()?.plan().to_string())
}

fn linear<A: Element, B: Element>(device: &Device, [m, n, k]: [usize; 3], setting: Setting) -> Result<String> {
    load(setting(Gemm::new(&zeros::<A>(device, [m, k]), zeros::<B>(device, [n, k]).t())))
}

fn sparse<T: Element>(device: &Device, setting: Setting) -> Result<String> {
    let weights = Sparse::compress(&zeros::<T>(device, [512, 512])).unwrap();
    load(setting(Gemm::new(&zeros::<T>(device, [4096, 512]), weights.t())))
}

fn gathered<T: Element>(device: &Device) -> Result<String> {
    let (table, rows) = (zeros::<T>(device, [4096, 1024]), device.zeros::<i32>([512]).unwrap());
    load(Gemm::new(table.gather_rows(&rows), table.t()))
}

fn fixing<'a>(gemm: Gemm<'a>, plan: &str) -> Gemm<'a> {
    gemm.plan(plan.parse().unwrap())
}

#[test]
fn the_default_plans_load_on_drivers_520_525_and_535() {
    // On driver 520, Hopper takes the kernels of sm_80.
    let mut mocks = vec![(R520, 90), (R525, 90), (R535, 90), (R535, 89)];
    if needs::runs_slow_cases() {
        mocks.extend([(R520, 80), (R520, 89), (R525, 80), (R525, 89), (R535, 80)]);
    }
    on(&mocks.into_iter().map(|(cuda, capability)| Mock::new(cuda, capability)).collect::<Vec<_>>(), |_, device| {
        let problems = [
            ("decode", linear::<bf16, bf16>(device, DECODE, PLAIN)),
            ("prefill", linear::<bf16, bf16>(device, PREFILL, PLAIN)),
            ("odd sizes", linear::<bf16, bf16>(device, [333, 1001, 777], PLAIN)),
            ("fp8", linear::<F8E4M3, F8E4M3>(device, PREFILL, PLAIN)),
            ("batch-invariant fp8", linear::<F8E4M3, F8E4M3>(device, DECODE, INVARIANT)),
            ("mixed signs", linear::<u8, i8>(device, PREFILL, PLAIN)),
            (
                "batch-invariant row sums of mixed signs",
                linear::<u8, i8>(device, DECODE, |gemm| gemm.epilogue(|acc| acc.sum(Each::Row)).batch_invariant()),
            ),
            ("2:4 bf16", sparse::<bf16>(device, PLAIN)),
            ("batch-invariant 2:4 bf16", sparse::<bf16>(device, INVARIANT)),
            ("2:4 i8", sparse::<i8>(device, PLAIN)),
            ("tf32", linear::<f32, f32>(device, DECODE, |gemm| gemm.precision(Precision::Tf32))),
            ("f64", linear::<f64, f64>(device, DECODE, PLAIN)),
            ("softmax", linear::<bf16, bf16>(device, [8192, 2048, 128], |gemm| gemm.epilogue(|acc| acc.softmax()))),
            ("gathered bf16", gathered::<bf16>(device)),
            ("gathered fp8", gathered::<F8E4M3>(device)),
        ];
        for (name, plan) in problems {
            let plan = plan.unwrap_or_else(|error| panic!("{name}: {error}"));
            println!("{name}: {plan}");
            assert!(plan.contains("mma=wgmma") || plan.contains("mma=mma.sync"), "{name} leaves tensor cores: {plan}");
        }
    });
}

#[test]
fn hopper_takes_each_instruction_from_the_first_driver_that_has_it() {
    on(&[R520, R525, R535, R580].map(|cuda| Mock::new(cuda, 90)), |Mock { cuda, .. }, device| {
        assert_eq!(device.target(), Some(if cuda < R525 { Target::Sm80 } else { Target::Sm90a }));
        let route = device.routes().into_iter().find(|route| route.data == "2:4 bf16").unwrap();
        assert_eq!(route.instruction.unwrap() == "wgmma.sp", cuda >= R535);
        let decode = linear::<bf16, bf16>(device, DECODE, PLAIN).unwrap();
        assert_eq!(decode.contains("fixup=cluster"), cuda >= R535, "{decode}");
        let mixed = linear::<u8, i8>(device, PREFILL, PLAIN).unwrap();
        assert_eq!(mixed.contains("mma=wgmma"), cuda == R580, "{mixed}");
    });
}

#[test]
fn ada_widens_fp8_until_its_driver_has_the_instruction() {
    on(&[R535, R580].map(|cuda| Mock::new(cuda, 89)), |Mock { cuda, .. }, device| {
        let route = device.routes().into_iter().find(|route| route.data == "e4m3").unwrap().instruction.unwrap();
        let in_place = linear::<F8E4M3, F8E4M3>(device, DECODE, |gemm| fixing(gemm, "mma=mma.sync,repack=none"));
        if cuda == R580 {
            assert_eq!((route.as_str(), in_place.err()), ("mma.sync", None));
        } else {
            assert_eq!(route, "mma.sync, widened to f16");
            assert_error!(in_place, Unsupported, "PTX 8.4", "at most 8.2", "driver 550 (CUDA 12.4)");
        }
    });
}

#[test]
fn a_fixed_plan_that_the_driver_cannot_load_names_the_oldest_that_can() {
    on(&[Mock::new(R525, 90)], |_, device| {
        let cluster = linear::<bf16, bf16>(device, DECODE, |gemm| fixing(gemm, "fixup=cluster"));
        assert_error!(cluster, Unsupported, "fixup=cluster", "PTX 8.1", "at most 8.0", "driver 530");
        assert_error!(sparse::<bf16>(device, |gemm| fixing(gemm, "mma=wgmma,repack=none")), Unsupported, "driver 535");
        assert_error!(linear::<u8, i8>(device, PREFILL, |gemm| fixing(gemm, "mma=wgmma")), Unsupported, "driver 550");
        // No driver would help here.
        let absent = linear::<bf16, bf16>(device, DECODE, |gemm| fixing(gemm, "mma=dpas"));
        assert_error!(absent, Unsupported, "mma=dpas does not take bf16 on sm_90a");
    });
}

#[test]
fn a_target_that_the_driver_cannot_load_names_the_oldest_that_can() {
    on(&[Mock::new(R520, 90)], |_, device| {
        let hopper = linear::<bf16, bf16>(device, DECODE, |gemm| gemm.target(Target::Sm90a));
        assert_error!(hopper, Unsupported, "sm_90a", "driver 525", "or use sm_80");
        let wgmma = linear::<bf16, bf16>(device, DECODE, |gemm| fixing(gemm, "mma=wgmma"));
        assert_error!(wgmma, Unsupported, "sm_90a", "driver 525");
    });
}

#[test]
fn a_tuned_plan_that_the_driver_cannot_load_gives_way_to_the_default() {
    on(&[R525, R535].map(|cuda| Mock::new(cuda, 90)), |Mock { cuda, .. }, device| {
        let text = "anygemm-tuning 1
            device Mock GPU, 128 units, sm_90a
            problem 16x4096x4096; A bf16 16x4096 strides 4096,1 aligned 16; \
                B bf16 4096x4096 strides 1,4096 aligned 16; D bf16 16x4096 strides 4096,1 aligned 16
            plan split=2,fixup=cluster
            end";
        std::fs::write("tuning.txt", text).unwrap();
        anygemm::use_tuning_file(Some("tuning.txt".as_ref())).unwrap();
        let (x, w) = (zeros::<bf16>(device, [16, 4096]), zeros::<bf16>(device, [4096, 4096]));
        let gemm = Gemm::new(&x, w.t());
        gemm.compute::<bf16>().unwrap();
        let explanation = gemm.prepare().unwrap().explain().unwrap();
        assert_eq!(explanation.tuned, cuda == R535, "{explanation}");
        assert!(explanation.tuned || explanation.dropped[0].reason.contains("driver 530"), "{explanation}");
    });
}

#[test]
fn the_mock_refuses_the_ptx_that_a_newer_driver_gets() {
    on(&[Mock::new(R525, 90)], |mock, _| {
        let decode = Problem::new(DType::Bf16, [16, 4096], [4096, 4096]);
        for (plan, loads) in [("split=2,fixup=last", true), ("split=2,fixup=cluster", false)] {
            std::fs::write("emitted.ptx", emit(&decode, Target::Sm90a, plan.parse().unwrap()).unwrap().text()).unwrap();
            let run = Command::new("sh").args(["-c", &format!("{} emitted.ptx", mock.assembler())]).output().unwrap();
            assert_eq!(run.status.success(), loads, "{plan}: {run:?}");
        }
    });
}

#[test]
fn each_plan_that_tuning_would_try_loads() {
    on(&[Mock::new(R525, 90)], |_, device| {
        let (x, w) = (zeros::<bf16>(device, [16, 4096]), zeros::<bf16>(device, [4096, 4096]));
        let plans = Gemm::new(&x, w.t()).plans_for(&mut zeros::<bf16>(device, [16, 4096]), 8).unwrap();
        assert_eq!(plans.len(), 8);
        plans.into_iter().for_each(|plan| _ = load(Gemm::new(&x, w.t()).plan(plan)).unwrap());
    });
}
