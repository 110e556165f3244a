//! Intel's GPU drivers, without hardware, accept all that the two runtimes ask of them.

use std::path::Path;
use std::process::{Command, Output};

use anygemm::{DType, Device, DeviceId, Gemm, Layout, Matrix, Plan, Precision, Problem, Target};
use anygemm::{View, ViewMut, bf16, matmul};
use opencl3::command_queue::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
use opencl3::memory::ClMem;
use testkit::child::{as_child, in_child};
use testkit::no_gpu::{self, CHIPS};
use testkit::{assert_error, needs, strided};

use crate::binaries::files;
use crate::missing::hide;
use crate::opencl::Caller;

pub const APIS: [DeviceId; 2] = [DeviceId::OpenCl(0), DeviceId::LevelZero(0)];
const EVERY_CHIP: [&str; 7] = ["dg2", "mtl", "arl-h", "pvc", "lnl", "bmg", "ptl"];

/// The running test again, as a child on `chip`.
pub fn child(chip: &str, cache: &Path) -> Command {
    let mut command = as_child(no_gpu::command(chip, std::env::current_exe().unwrap()));
    command.env("ANYGEMM_CACHE_DIR", cache).envs(testkit::child::ONLY_OWN_KERNELS);
    command
}

#[track_caller]
pub fn passes(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stdout.contains(" 1 passed") && output.status.success(), "{command:?}:\n{stdout}\n{stderr}");
    output
}

#[track_caller]
pub fn passes_without_leaks(command: &mut Command) {
    assert_eq!(no_gpu::leaks(&passes(command)), [""; 0], "{command:?}");
}

/// Runs `body` in a child for each of `chips`, with a cold cache.
pub fn on(chips: &[&str], body: impl FnOnce(Target)) {
    without(&[], chips, body, |_| ());
}

/// The same with some libraries hidden. `afterwards` is given each child's cache.
fn without(libraries: &[&str], chips: &[&str], body: impl FnOnce(Target), afterwards: impl Fn(&Path)) {
    if in_child() {
        return body(std::env::var("ProductFamilyOverride").unwrap().parse().unwrap());
    }
    for chip in chips.iter().filter(|_| needs::no_gpu() && (libraries.is_empty() || needs::cc())) {
        let [cache, stubs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        passes_without_leaks(hide(&mut child(chip, cache.path()), stubs.path(), libraries));
        afterwards(cache.path());
    }
}

/// Every kind of command: a fill, copies both ways, one pass, several passes with a workspace, and events.
pub fn exercise(device: &Device) {
    let a = device.upload(&vec![bf16::ONE; 64 * 1024], [64, 1024]).unwrap();
    let mut d = device.zeros::<f32>([64, 64]).unwrap();
    let split = Gemm::new(&a, a.t()).plan("split=2,fixup=pass".parse().unwrap()).accumulate(1.0);
    let split = split.prepare_for(&mut d).unwrap();
    assert!(split.workspace() > 0);
    for _ in 0..3 {
        split.run(&mut d).unwrap();
    }
    let event = device.record().unwrap();
    // SAFETY: the event outlives the wait, which the download is after.
    unsafe { device.wait_for(&[event.as_raw()]) }.unwrap();
    assert_eq!(matmul(&a, a.t()).unwrap().to_vec().unwrap().len(), 64 * 64);
    event.wait().unwrap();
}

/// What each cached binary says of itself, among other bytes.
fn binaries(cache: &Path) -> Vec<String> {
    files(cache).iter().map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into()).collect()
}

#[test]
fn each_chip_is_listed_once_for_each_api_and_is_the_best_device() {
    on(&EVERY_CHIP, |chip| {
        let gpus: Vec<_> =
            anygemm::diagnostics::survey().into_iter().filter_map(|candidate| candidate.device.ok()).collect();
        // `no-gpu` gives every chip four Xe cores.
        let found: Vec<_> = gpus.iter().map(|gpu| (gpu.id(), gpu.target().map(|chip| (chip, gpu.units())))).collect();
        assert_eq!(found, [(APIS[0], Some((chip, 4))), (APIS[1], Some((chip, 4))), (DeviceId::Cpu, None)]);
        assert_eq!((gpus[0].name(), gpus[0].memory()), (gpus[1].name(), gpus[1].memory()));
        assert_eq!([Device::best().unwrap(), Device::open(APIS[1]).unwrap()], gpus[..2]);
        assert_error!(Device::open(DeviceId::LevelZero(1)), NoDriver, "no level-zero:1", "level-zero:0");
    });
}

#[test]
fn level_zero_alone_tells_each_chips_abilities_and_is_then_the_best_device() {
    let is_best = |chip| {
        let best = Device::best().unwrap();
        assert_eq!((best.id(), best.target(), best.units()), (APIS[1], Some(chip), 4));
    };
    without(&["libOpenCL.so.1"], &["dg2", "mtl", "arl-h", "pvc", "bmg"], is_best, |_| ());
}

#[test]
fn both_apis_build_and_launch_from_source_and_then_from_the_cache() {
    if in_child() {
        return APIS.into_iter().for_each(|id| exercise(&Device::open(id).unwrap()));
    }
    for chip in CHIPS.into_iter().filter(|_| needs::no_gpu()) {
        let cache = tempfile::tempdir().unwrap();
        passes_without_leaks(&mut child(chip, cache.path()));
        assert_eq!(files(cache.path()).len(), 4, "two programs for each API");
        // A rebuilt file would replace the folder's entry.
        let changed = || cache.path().metadata().unwrap().modified().unwrap();
        let before = changed();
        passes_without_leaks(&mut child(chip, cache.path()));
        assert_eq!(changed(), before);
    }
}

#[test]
fn level_zero_builds_through_spirv_where_there_is_no_opencl_driver() {
    let build = |_| {
        assert!(Device::open(APIS[0]).is_err());
        exercise(&Device::open(APIS[1]).unwrap());
    };
    without(&["libOpenCL.so.1"], &CHIPS, build, |cache| assert_eq!(files(cache).len(), 2));
}

#[test]
fn a_callers_opencl_queue_buffers_and_pointers_are_accepted() {
    if !in_child() {
        let (cache, chips) = (tempfile::tempdir().unwrap(), CHIPS.into_iter().filter(|_| needs::no_gpu()));
        return chips.for_each(|chip| _ = passes(&mut child(chip, cache.path())));
    }
    let caller = Caller::new(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE).unwrap();
    let (device, buffer) = (&caller.device, caller.buffer(0, &[0.0f32; 256]));
    // SAFETY: the memory outlives the work, as freeing it blocks.
    caller.with_usm(257, |base| unsafe {
        let a = View::<f32>::from_opencl(device, buffer.get(), [16, 16]).unwrap();
        Gemm::new(a, a).run(ViewMut::from_usm(device, base.add(1), [16, 16]).unwrap()).unwrap();
        device.record().unwrap().wait().unwrap();
    });
}

#[test]
fn both_apis_tell_which_chips_have_f64_and_tf32_and_build_for_those() {
    on(&EVERY_CHIP, |chip| {
        let (has_f64, has_tf32) = (chip != Target::Dg2, ![Target::Dg2, Target::Mtl, Target::ArlH].contains(&chip));
        for device in APIS.map(|id| Device::open(id).unwrap()) {
            let route = |data| device.routes().into_iter().find(|route| route.data == data).unwrap().instruction;
            assert_eq!(
                (route("f64").unwrap() == "fma", route("tf32").unwrap() == "dpas"),
                (has_f64, has_tf32),
                "{device}"
            );
            let (single, double) = (device.zeros::<f32>([8, 8]).unwrap(), device.zeros::<f64>([8, 8]).unwrap());
            match chip {
                Target::Dg2 => assert_error!(Gemm::new(&double, &double).alpha(2).prepare(), Unsupported, "no f64"),
                Target::Bmg => {
                    let short = Gemm::new(&single, &single).precision(Precision::Tf32);
                    short.plan("mma=dpas".parse().unwrap()).compute::<f32>().unwrap();
                    matmul(&double, &double).unwrap();
                }
                _ => (),
            }
        }
    });
}

#[test]
fn a_target_whose_sub_groups_the_gpu_lacks_is_refused() {
    on(&["bmg"], |_| {
        for device in APIS.map(|id| Device::open(id).unwrap()) {
            let a = device.zeros::<bf16>([8, 8]).unwrap();
            let prepared = Gemm::new(&a, &a).target(Target::Dg2).prepare();
            assert_error!(prepared, Unsupported, "dg2", "sub-groups of 8", "bmg");
        }
    });
}

/// Runs `body` in a child on `chip` for each way from text to a binary, with a cold cache, whose folder it is given.
fn through_each_compiler(chip: &str, body: impl FnOnce(Device, &Path)) {
    const VARIABLE: &str = "ANYGEMM_TEST_DEVICE";
    if in_child() {
        let [device, cache] = [VARIABLE, "ANYGEMM_CACHE_DIR"].map(|name| std::env::var(name).unwrap());
        return body(Device::open(device.parse().unwrap()).unwrap(), cache.as_ref());
    }
    if needs::no_gpu() && needs::cc() {
        for (device, hidden) in [("opencl", &[][..]), ("level-zero", &[]), ("level-zero", &["libOpenCL.so.1"])] {
            let [cache, stubs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            passes(hide(child(chip, cache.path()).env(VARIABLE, device), stubs.path(), hidden));
        }
    }
}

#[test]
fn a_plan_for_large_grf_mode_is_built_in_it_and_launched() {
    through_each_compiler("bmg", |device, cache| {
        let a = device.zeros::<bf16>([256, 256]).unwrap();
        for (plan, expected) in [("grf=normal", 0), ("grf=large", 1)] {
            Gemm::new(&a, &a).plan(plan.parse().unwrap()).compute::<f32>().unwrap();
            let large = binaries(cache).into_iter().filter(|binary| binary.contains("grf_count:       256"));
            assert_eq!(large.count(), expected, "after {plan}");
        }
    });
}

/// Arc A states a limit below 4 GB, and its compiler uses 32-bit offsets unless it is told otherwise.
#[test]
fn a_buffer_over_4_gb_is_allocated_and_gets_kernels_that_reach_all_of_it() {
    through_each_compiler("dg2", |device, cache| {
        let census = || {
            let short = |binary: &String| binary.contains("addrmode:        stateful");
            let (short, long): (Vec<_>, Vec<_>) = binaries(cache).into_iter().partition(short);
            [short.len(), long.len()]
        };
        let small = device.zeros::<f32>([8, 8]).unwrap();
        let prepared = Gemm::new(&small, &small).prepare().unwrap();
        assert_eq!(census(), [1, 0]);

        // A small view at the far end of a large buffer, and then a view that spans it.
        let large: Matrix<f32> = device.zeros([(1 << 30) + 64]).unwrap();
        let far = large.view_as(Layout::from([8, 8]).at(1 << 30)).unwrap();
        prepared.rebind(Gemm::new(far, &small)).unwrap().run(&mut device.zeros::<f32>([8, 8]).unwrap()).unwrap();
        assert_eq!(census(), [1, 1]);
        Gemm::new(large.view_as(strided([2, 8], [1 << 30, 1], 0)).unwrap(), &small).alpha(2.0).prepare().unwrap();
        assert_eq!(census()[1], 2);

        assert_error!(device.zeros::<f32>([1 << 40]), OutOfMemory, device.id(), 1_u64 << 42);
        device.synchronize().unwrap();
    });
}

#[test]
fn emitted_spirv_is_a_module_that_intels_compiler_finishes() {
    let spirv =
        |target| anygemm::emit(&Problem::new(DType::Bf16, [64, 64], [64, 64]), target, Plan::default())?.spirv();
    if in_child() {
        let folder = std::path::PathBuf::from(std::env::var_os("ANYGEMM_CACHE_DIR").unwrap());
        for target in [Target::Bmg, Target::Dg2, Target::OpenCl] {
            std::fs::write(folder.join(format!("{target}.spv")), spirv(target).unwrap()).unwrap();
        }
        return;
    }
    assert_error!(spirv(Target::Sm80), Invalid, "sm_80", "PTX");
    // The compiler's library loads only under `no-gpu`.
    if needs::no_gpu() && needs::ocloc() {
        let folder = tempfile::tempdir().unwrap();
        passes(&mut child("mtl", folder.path()));
        for (target, chip) in [("bmg", "bmg"), ("dg2", "dg2"), ("opencl", "mtl")] {
            let line =
                format!("compile -spirv_input -file {target}.spv -device {chip} -output {target} -output_no_suffix");
            let run = Command::new("ocloc").args(line.split(' ')).current_dir(folder.path()).output().unwrap();
            assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stdout));
            let binary = std::fs::read(folder.path().join(format!("{target}.bin"))).unwrap();
            assert!(String::from_utf8_lossy(&binary).contains("simd_size"), "{target}.bin holds no kernel");
        }
    }
}
