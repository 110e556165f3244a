//! Calls that are not prepared, whose shapes change. Each test runs in processes of its own, since what has been
//! compiled, and by how many threads, belongs to a process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::thread;

use anygemm::{DType, Device, Gemm, Matrix, bf16, matmul};
use testkit::child::{answer, command, is_child, isolated};
use testkit::events::{self, Events};
use testkit::{Host, needs};

fn with_threads(threads: usize) -> impl Fn(&mut Command) -> &mut Command {
    move |child| child.env("ANYGEMM_COMPILE_THREADS", threads.to_string()).env("ANYGEMM_PROVE", "0")
}

/// The kernels that the calling thread has waited for.
fn waits(events: &Events) -> usize {
    let is_own = |event: &&events::Event| event.thread == thread::current().id();
    events.all().iter().filter(is_own).filter(|event| event.is_load()).count()
}

/// Has a child compile every kernel, on three threads and after proofs.
fn cold(cache: &Path) -> impl Fn(&mut Command) -> &mut Command {
    move |child| {
        with_threads(3)(child)
            .envs([("ANYGEMM_CACHE_DIR", cache), ("CUDA_CACHE_PATH", cache)])
            .env("ANYGEMM_PROVE", "1")
    }
}

fn operands(device: &Device, [m, n, k]: [usize; 3]) -> [Matrix<f32>; 2] {
    [(m, 1), (n, 2)].map(|(rows, seed)| Host::fractions(DType::F32, [rows, k], seed).upload(device))
}

#[test]
fn a_call_gives_the_same_bits_in_every_process_whatever_is_compiled_and_whatever_came_before() {
    let sizes = [[5, 40, 3000], [64, 64, 64], [33, 47, 129], [96, 200, 40], [3, 8, 9000]];
    let digest = || {
        let (events, backwards) = (events::record(), std::env::var_os("BACKWARDS").is_some());
        let mut digests = Vec::new();
        for device in needs::accelerators() {
            for index in (0..sizes.len()).map(|index| if backwards { sizes.len() - 1 - index } else { index }) {
                let [a, b] = operands(&device, sizes[index]);
                let bits =
                    || Vec::from_iter(matmul(&a, b.t()).unwrap().to_vec().unwrap().into_iter().map(f32::to_bits));
                let (first, mut hasher) = (bits(), DefaultHasher::new());
                for _ in 0..20 {
                    device.finish_compiling();
                    assert!(bits() == first, "{:?} on {device}", sizes[index]);
                }
                first.hash(&mut hasher);
                digests.push((device.to_string(), sizes[index], hasher.finish()));
            }
        }
        assert_eq!(events.count("takes over") > 0, backwards && !digests.is_empty());
        digests.sort_unstable();
        format!("{digests:?}")
    };
    if !is_child(digest) {
        let children =
            [with_threads(0)(&mut command()).spawn(), with_threads(2)(&mut command()).env("BACKWARDS", "").spawn()];
        let [alone, helped] = children.map(|child| answer(child.unwrap()));
        assert_eq!(alone, helped);
    }
}

#[test]
fn a_call_whose_kernel_is_missing_runs_another_does_not_wait_and_is_planned_once() {
    isolated(with_threads(1), || {
        let events = events::record();
        for device in needs::accelerators() {
            let before = [waits(&events), events.count("stands in"), events.count("chose a member")];
            // Exact sums have one order, so the first kernel can stand in for all others.
            for [m, n] in [[2000, 1504], [1, 2000], [2000, 16], [16, 16], [1, 2000]] {
                let [a, b] = [m, n].map(|rows| device.upload(&vec![2_i8; rows * 64], [rows, 64]).unwrap());
                assert!(matmul(&a, b.t()).unwrap().to_vec().unwrap().iter().all(|&sum| sum == 256));
            }
            assert_eq!(waits(&events) - before[0], 1, "on {device}");
            assert!(events.count("stands in") > before[1], "on {device}");
            assert_eq!(events.count("chose a member") - before[2], 4, "on {device}");
        }
    });
}

#[test]
fn after_warming_no_size_compiles() {
    isolated(with_threads(0), || {
        let events = events::record();
        for device in needs::devices_for_slow_case() {
            let multiply = |[m, n, k]: [usize; 3], call: &dyn Fn(Gemm<'_>)| {
                let [x, w, residual] = [[m, k], [n, k], [m, n]]
                    .map(|shape| device.upload(&vec![bf16::ONE; shape[0] * shape[1]], shape).unwrap());
                call(Gemm::new(&x, w.t()).epilogue(|acc| acc.relu() + &residual));
            };
            multiply([2, 2, 2], &|gemm| gemm.warm().unwrap());
            let loads = events.all().iter().filter(|event| event.is_load()).count();
            for sizes @ [_, _, k] in
                [[1, 512, 64], [1, 33, 17], [7, 64, 200], [300, 129, 31], [640, 640, 128], [9, 8, 255], [5, 64, 1]]
            {
                let expected = bf16::from_f32(k as f32 + 1.0);
                multiply(sizes, &|gemm| {
                    assert!(gemm.compute::<bf16>().unwrap().to_vec().unwrap().iter().all(|&sum| sum == expected))
                });
            }
            assert_eq!(events.all().iter().filter(|event| event.is_load()).count(), loads, "on {device}");
        }
    });
}

#[test]
fn a_family_outlives_a_workspace_limit_that_changes_nothing() {
    isolated(with_threads(0), || {
        let events = events::record();
        for device in needs::accelerators() {
            let ([a, b], before) = (operands(&device, [4, 4, 4]), events.count("planned a family"));
            for _ in 0..2 {
                matmul(&a, b.t()).unwrap();
                device.set_workspace_limit(usize::MAX);
            }
            assert_eq!(events.count("planned a family"), before + 1, "on {device}");
        }
    });
}

#[test]
fn a_member_that_does_not_compile_is_replaced_with_a_warning() {
    isolated(with_threads(0), || {
        let events = events::record();
        // The fault is planted in a kernel's text, and Vulkan's have none.
        let devices = needs::accelerators().into_iter().filter(|it| !matches!(it.id(), anygemm::DeviceId::Vulkan(_)));
        for (number, device) in devices.enumerate() {
            let x = device.upload(&[2_i8; 64 * 64], [64, 64]).unwrap();
            let y = kernels::probe::once("gemm", "not a kernel", || matmul(&x, x.t())).unwrap();
            assert!(y.to_vec().unwrap().iter().all(|&sum| sum == 256));
            assert_eq!(events.count("WARN cannot compile a kernel"), number + 1, "on {device}");
        }
    });
}

#[test]
fn a_fixed_plan_is_not_warmed() {
    for device in needs::accelerators() {
        let x = device.zeros::<f32>([2, 2]).unwrap();
        testkit::assert_error!(
            Gemm::new(&x, &x).plan("split=1".parse().unwrap()).warm(),
            Invalid,
            "split=1",
            "prepare"
        );
    }
}

#[test]
fn a_process_may_exit_while_kernels_are_being_compiled() {
    let cache = tempfile::tempdir().unwrap();
    // The child's status says whether it crashed on its way out.
    isolated(cold(cache.path()), || {
        for device in needs::accelerators() {
            for sizes in [[300, 300, 64], [1, 2000, 64], [2000, 8, 64]] {
                let [a, b] = operands(&device, sizes);
                (0..10).for_each(|_| assert_eq!(matmul(&a, b.t()).unwrap().shape(), &sizes[..2]));
            }
        }
    });
}

#[test]
#[cfg(cuda)]
fn background_work_neither_spoils_a_capture_nor_outlives_its_device() {
    use anygemm::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

    let cache = tempfile::tempdir().unwrap();
    isolated(cold(cache.path()), || {
        let Some(context) = needs::cuda().map(|device| device.cuda_stream().unwrap().context().clone()) else { return };
        let (events, stream) = (events::record(), context.new_stream().unwrap());
        let device = Device::from_cuda_stream(stream.clone()).unwrap();
        let x = device.upload(&vec![bf16::ONE; 512 * 128], [512, 128]).unwrap();
        let mut d = device.zeros::<bf16>([512, 512]).unwrap();

        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        for _ in 0..3 {
            (0..10).for_each(|_| Gemm::new(&x, x.t()).run(&mut d).unwrap());
            device.finish_compiling();
        }
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        stream.end_capture(flags).unwrap().unwrap().launch().unwrap();
        assert!(d.to_vec().unwrap().iter().all(|&sum| sum == bf16::from_f32(128.0)));
        assert!(events.count("proved a route") > 0 && events.count("takes over") > 0);

        matmul(x.t(), &x).unwrap();
        drop((x, d, device));
        let compiled = events.count("compiled");
        thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(events.count("compiled"), compiled);
    });
}
