//! The first-use proof, on the emulation of Intel's matrix engines with a fault planted in it.

use std::path::Path;

use anygemm::plan::{CopyKind, MmaKind};
use anygemm::{Device, Gemm, Plan, Target, bf16};
use kernels::spirv::emulation::FAULT;
use testkit::child::{answer, command, is_child};
use testkit::{assert_error, events, needs};

/// Starts the running test again, with proofs on and with `cache` as the disk cache.
fn run_with(cache: &Path) -> String {
    let mut child = command();
    child.env("ANYGEMM_CACHE_DIR", cache).env("ANYGEMM_COMPILE_THREADS", "0").env_remove("ANYGEMM_PROVE");
    answer(child.spawn().unwrap())
}

/// Checks a product of ones for an Arc B, unprepared and prepared, and gives the prepared plan.
fn multiply(device: &Device, plan: &str) -> anygemm::Result<Plan> {
    let x = device.upload(&[bf16::ONE; 32 * 64], [32, 64])?;
    let (gemm, mut d) = (Gemm::new(&x, x.t()).target(Target::Bmg).plan(plan.parse()?), device.zeros::<bf16>([32, 32])?);
    let prepared = gemm.prepare()?;
    prepared.run(&mut d)?;
    for result in [d, gemm.compute()?] {
        assert_eq!(result.to_vec()?, [bf16::from_f32(64.0); 32 * 32]);
    }
    Ok(prepared.plan())
}

#[test]
fn a_faulty_instruction_is_reported_and_replaced_and_refused_by_name() {
    let body = || {
        let (events, device) = (events::record(), needs::opencl().unwrap());
        FAULT.set(["int8 b, float8 acc) {", "int8 b, float8 acc) { acc.s3 += 1.0f;"]).unwrap();
        assert_eq!(multiply(&device, "").unwrap().mma, Some(MmaKind::FMA));
        assert_eq!(events.count("WARN on opencl:0"), 2);
        assert_eq!(events.count("mma=dpas with copy=block for bmg is not used on bf16 × bf16"), 1);
        assert_error!(multiply(&device, "mma=dpas"), Unsupported, "mma=dpas", "failed its first-use proof");
        String::new()
    };
    if !is_child(body) && needs::emulator().is_some() {
        run_with(tempfile::tempdir().unwrap().path());
    }
}

#[test]
fn a_sound_route_is_proved_once_for_all_processes() {
    let body = || {
        let (events, device) = (events::record(), needs::opencl().unwrap());
        for _ in 0..2 {
            let plan = multiply(&device, "copy=block").unwrap();
            assert_eq!((plan.mma, plan.copy), (Some(MmaKind::DPAS), Some(CopyKind::Block)));
        }
        format!("{} proofs, {} warnings", events.count("proved a route"), events.count("WARN"))
    };
    if !is_child(body) && needs::emulator().is_some() {
        let cache = tempfile::tempdir().unwrap();
        assert_eq!([(); 2].map(|()| run_with(cache.path())), ["1 proofs, 0 warnings", "0 proofs, 0 warnings"]);
    }
}
