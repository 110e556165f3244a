//! Capture in CUDA graphs, and what a graph keeps alive. Each test runs in a child, because a capture fails when any
//! thread synchronises the context.

use std::sync::Arc;

use anygemm::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use anygemm::cudarc::driver::{CudaContext, CudaGraph, CudaStream};
use anygemm::{DType, Device, Gemm, Layout, Matrix, View, ViewMut, bf16};
use testkit::child::alone;
use testkit::{Case, Host, assert_same, kernel_plans, needs, split_plans};

use super::new_stream;

const SIZES: [usize; 3] = [136, 72, 2048];

fn on_a_stream_of_its_own(body: impl FnOnce(Arc<CudaStream>, Device)) {
    if needs::cuda().is_some() {
        alone(|| {
            let context = CudaContext::new(0).unwrap();
            // SAFETY: all memory is used on the one stream, which orders its uses.
            unsafe { context.disable_event_tracking() };
            let (stream, device) = new_stream(&context);
            body(stream, device);
            assert_eq!(context.synchronize().and(context.check_err()), Ok(()));
        });
    }
}

/// Captures in the strictest mode, in which allocating outside the graph or waiting is an error.
fn capture(stream: &Arc<CudaStream>, work: impl FnOnce()) -> CudaGraph {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    work();
    stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().expect("the capture gave a graph")
}

/// Matrices of NaN, which take the place of any memory of about their sizes that has been freed.
fn successors(device: &Device) -> Vec<Matrix<f32>> {
    device.synchronize().unwrap();
    let sizes = (8..=20).flat_map(|power| [1_usize << power; 4]);
    sizes.map(|size| device.upload(&vec![f32::NAN; size], [size]).unwrap()).collect()
}

#[track_caller]
fn assert_untouched(successors: &[Matrix<f32>]) {
    for matrix in successors {
        let touched = matrix.to_vec().unwrap().iter().any(|value| value.to_bits() != f32::NAN.to_bits());
        assert!(!touched, "the graph wrote to the memory of a new {matrix:?}");
    }
}

#[test]
fn each_replay_of_a_graph_reports_its_own_fault_and_combines_its_own_repeats() {
    on_a_stream_of_its_own(|stream, device| {
        let x = device.upload(&[1.0f32, 2.0, 4.0], [3, 1]).unwrap();
        let (mut slots, mut d) = (device.upload(&[0; 3], [3]).unwrap(), device.zeros::<f32>([1, 1]).unwrap());
        let gemm = Gemm::new(&x, x.view().rows(..1).unwrap()).scatter_rows::<i32>(&slots).accumulate(0);
        let graph = capture(&stream, || gemm.run(&mut d).unwrap());
        for bad in [5, 5, -1] {
            slots.write(&[0, bad, 0]).unwrap();
            graph.launch().unwrap();
            testkit::assert_error!(device.synchronize(), Fault, format!("row {bad} of D"));
            slots.write(&[0; 3]).unwrap();
            graph.launch().unwrap();
            assert_eq!(d.to_vec(), Ok(vec![7.0]));
        }
    });
}

#[test]
fn a_graph_replays_a_grouped_product_with_the_sizes_of_that_time() {
    on_a_stream_of_its_own(|stream, device| {
        let [m, n, k] = [300, 72, 256];
        let (a, b) = (Host::integers([m, k], 1), Host::integers([4, k, n], 2));
        let [left, right] = [&a, &b].map(|host| host.upload::<bf16>(&device));
        for plan in ["", "mma=mma.sync,split=2,fixup=last"] {
            let (mut sizes, mut d) = (device.upload(&[75; 4], [4]).unwrap(), device.zeros::<f32>([m, n]).unwrap());
            let gemm = Gemm::new(&left, &right).groups::<i32>(&sizes).plan(plan.parse().unwrap());
            let prepared = gemm.prepare_for(&mut d).unwrap();
            let graph = capture(&stream, || prepared.run(&mut d).unwrap());

            for counts in [[0, 299, 0, 1], [1, 130, 129, 40], [0; 4], [300, 0, 0, 0], [7, 0, 9, 3]] {
                sizes.write(&counts).unwrap();
                graph.launch().unwrap();
                let groups: Vec<_> = (0..4).flat_map(|group| vec![group; counts[group] as usize]).collect();
                let expected = Host::singles([m, n], |[.., row, column]| {
                    let sum =
                        |&group| (0..k).fold(0.0, |sum, at| sum + a.at([0, 0, row, at]) * b.at([0, group, at, column]));
                    groups.get(row).map_or(0.0, sum)
                });
                assert_same(&d.to_vec().unwrap(), &expected.elements(), format!("plan {plan:?}, sizes {counts:?}"));
            }
        }
    });
}

#[test]
fn a_graph_replays_a_k_split_on_new_contents() {
    on_a_stream_of_its_own(|stream, device| {
        for plan in [kernel_plans(&device, DType::Bf16), split_plans(&device)].concat() {
            let case = Case::dense(SIZES, 0).plan(plan);
            let [mut a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| host.upload::<bf16>(&device));
            let prepared = Gemm::new(&a, &b).plan(case.plan).prepare().unwrap();
            let graph = capture(&stream, || prepared.run(&mut d).unwrap());
            assert_same(&d.to_vec().unwrap(), &case.d.elements(), format!("plan {plan:?}, before any replay"));

            for replay in 0..5 {
                let case = Case { a: Host::integers(case.a.layout, 10 + replay), ..case.clone() };
                a.write(&case.a.elements()).unwrap();
                graph.launch().unwrap();
                assert_same(&d.to_vec().unwrap(), &case.expected().elements(), format!("{plan:?}, replay {replay}"));
            }
        }
    });
}

#[test]
fn replays_and_direct_calls_follow_each_other_without_a_wait() {
    on_a_stream_of_its_own(|stream, device| {
        for plan in split_plans(&device) {
            let case = Case::dense(SIZES, 0).accumulate(1.0).plan(plan);
            let ([a, b], mut d) =
                ([&case.a, &case.b].map(|host| host.upload::<bf16>(&device)), case.d.upload::<f32>(&device));
            let gemm = Gemm::new(&a, &b).accumulate(1.0).plan(case.plan);
            let prepared = gemm.prepare_for(&mut d).unwrap();
            let graph = capture(&stream, || {
                prepared.run(&mut d).unwrap();
                gemm.run(&mut d).unwrap();
            });
            for _ in 0..10 {
                graph.launch().unwrap();
                prepared.run(&mut d).unwrap();
            }
            assert_same(&d.to_vec().unwrap(), &case.alpha(30.0).expected().elements(), plan);
        }
    });
}

#[test]
fn a_graph_keeps_its_inputs_workspace_and_kernels_alive() {
    on_a_stream_of_its_own(|stream, device| {
        let case = Case::dense(SIZES, 0).plan("split=4,repack=ab");
        let mut d = case.d.upload::<bf16>(&device);
        let graph = {
            let [a, b] = [&case.a, &case.b].map(|host| host.upload::<bf16>(&device));
            let prepared = Gemm::new(&a, &b).plan(case.plan).prepare().unwrap();
            capture(&stream, || prepared.run(&mut d).unwrap())
        };
        // A call that needs a larger workspace makes the device let go of the captured one.
        let large = device.zeros::<bf16>([1024, 2048]).unwrap();
        Gemm::new(&large, large.t()).plan(case.plan).compute::<bf16>().unwrap();

        let successors = successors(&device);
        for replay in 0..3 {
            graph.launch().unwrap();
            assert_same(&d.to_vec().unwrap(), &case.expected().elements(), format!("replay {replay}"));
        }
        assert_untouched(&successors);
    });
}

#[test]
fn a_graph_outlives_matrices_dropped_during_its_capture_and_their_device() {
    on_a_stream_of_its_own(|stream, device| {
        let case = Case::dense(SIZES, 0).plan("split=4");
        let identity = Host::singles([72, 72], |[.., row, column]| f32::from(row == column));
        let [a, b, mut between, identity] =
            [&case.a, &case.b, &case.d, &identity].map(|host| host.upload::<bf16>(&device));
        let mut d = stream.alloc_zeros::<bf16>(136 * 72).unwrap();
        Gemm::new(&a, &b).plan(case.plan).prepare().unwrap();
        Gemm::new(&between, &identity).prepare().unwrap();

        let graph = capture(&stream, || {
            Gemm::new(&a, &b).plan(case.plan).run(&mut between).unwrap();
            Gemm::new(&between, &identity).run(ViewMut::from_cuda(&device, &mut d, [136, 72]).unwrap()).unwrap();
            drop((a, b, between, identity));
        });
        drop(device);

        let successors = successors(&super::device_on(stream.clone()));
        for replay in 0..3 {
            stream.memset_zeros(&mut d).unwrap();
            graph.launch().unwrap();
            assert_same(&stream.clone_dtoh(&d).unwrap(), &case.expected().elements(), format!("replay {replay}"));
        }
        assert_untouched(&successors);
    });
}

#[test]
fn lent_slices_are_captured_when_event_tracking_is_off() {
    on_a_stream_of_its_own(|stream, device| {
        let case = Case::dense(SIZES, 0);
        let [mut a, b, mut d] =
            [&case.a, &case.b, &case.d].map(|host| stream.clone_htod(&host.elements::<bf16>()).unwrap());
        let graph = {
            let lend = |slice, layout: Layout| View::from_cuda(&device, slice, layout).unwrap();
            let prepared = Gemm::new(lend(&a, case.a.layout), lend(&b, case.b.layout)).prepare().unwrap();
            capture(&stream, || prepared.run(ViewMut::from_cuda(&device, &mut d, case.d.layout).unwrap()).unwrap())
        };
        let case = Case { a: Host::integers(case.a.layout, 10), ..case };
        stream.memcpy_htod(&case.a.elements::<bf16>(), &mut a).unwrap();
        graph.launch().unwrap();
        assert_same(&stream.clone_dtoh(&d).unwrap(), &case.expected().elements(), device);
    });
}

#[test]
fn a_graph_of_an_emulated_product_decides_its_route_anew_in_each_replay() {
    on_a_stream_of_its_own(|stream, device| {
        let (mut x, mut d) =
            (device.upload(&[1.0_f64; 300 * 64], [300, 64]).unwrap(), device.zeros::<f64>([300, 300]).unwrap());
        let graph = capture(&stream, || Gemm::new(&x, x.t()).plan("emulate=1".parse().unwrap()).run(&mut d).unwrap());
        let successors = successors(&device);
        for (last, expected) in [(3.0, 66.0), (f64::INFINITY, f64::INFINITY), (5.0, 68.0)] {
            x.write(&[&[1.0; 300 * 64 - 1][..], &[last]].concat()).unwrap();
            graph.launch().unwrap();
            let results = d.to_vec().unwrap();
            assert_eq!([results[0], results[299]], [64.0, expected]);
        }
        assert_untouched(&successors);
    });
}
