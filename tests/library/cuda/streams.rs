//! Work is queued on the caller's stream, of whichever kind, in order with the caller's own kernels.

use std::sync::Arc;

use anygemm::cudarc::driver::{CudaContext, result, sys};
use anygemm::{DType, Device, DeviceId, Gemm, bf16, matmul};
use testkit::child::alone;
use testkit::{Case, Host, assert_error, assert_same, kernel_plans, split_plans};

use super::slow_fill::SlowFill;
use super::{context, each_kind_of_stream, new_stream};
use crate::sharing::{eight_threads_multiply, one_thread_alternates};

#[test]
fn a_stream_gives_one_device_and_gets_it_back() {
    let Some(context) = context() else { return };
    for (kind, stream) in each_kind_of_stream(&context) {
        let device = super::device_on(stream.clone());
        assert_eq!(device.id(), DeviceId::Cuda(0), "{kind}");
        assert_eq!(device.cuda_stream().unwrap().cu_stream(), stream.cu_stream(), "{kind}");
        assert_eq!(device, super::device_on(stream), "{kind}");
        Case::dense([136, 264, 128], 0).check::<bf16, bf16>(&[device]);
    }
    assert!(Device::cpu().cuda_stream().is_none());
}

#[test]
fn operands_on_two_streams_are_refused() {
    let Some(context) = context() else { return };
    let [a, b] = [(); 2].map(|()| new_stream(&context).1.zeros::<f32>([8, 8]).unwrap());
    assert_error!(matmul(&a, &b), Invalid, "another stream of cuda:0");
}

/// Another context on the same GPU. cudarc has a call for that only in some versions of its bindings.
fn second_context(primary: &CudaContext) -> Arc<CudaContext> {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> sys::CUresult;
    let mut context = std::ptr::null_mut();
    // SAFETY: the driver is loaded already, the call has this signature in every driver, and the new context has no
    // other owner.
    unsafe {
        let driver = libloading::Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }).unwrap();
        let create = driver.get::<Create>("cuCtxCreate_v2").unwrap();
        create(&mut context, 0, primary.cu_device()).result().unwrap();
        CudaContext::from_raw_context(primary.ordinal(), primary.cu_device(), context).unwrap()
    }
}

#[test]
fn one_thread_alternates_between_two_contexts() {
    let Some(primary) = context() else { return };
    // A second context stands in for a second GPU: each call has to make its own current. A child keeps the driver's
    // work of making and destroying it away from the other tests.
    alone(|| {
        let other = second_context(&primary);
        one_thread_alternates(&[&primary, &other, &primary, &other].map(|context| new_stream(context).1));
    });
}

#[test]
fn eight_threads_split_k_on_the_per_thread_stream() {
    let Some(context) = context() else { return };
    // One handle, but a different stream in each thread: their kernels really run at the same time.
    let device = super::device_on(context.per_thread_stream());
    split_plans(&device).iter().for_each(|plan| eight_threads_multiply(&device, plan));
}

#[test]
fn a_is_read_after_the_callers_kernel_has_written_it() {
    let Some(context) = context() else { return };
    let fill = SlowFill::load(&context);
    let case = Case::of(Host::filled([256, 512], 2.0), Host::integers([512, 256], 1), [256, 256]);
    let expected = case.expected().elements::<bf16>();
    for (kind, stream) in each_kind_of_stream(&context) {
        let device = super::device_on(stream.clone());
        for plan in [kernel_plans(&device, DType::Bf16), split_plans(&device), &["repack=a"]].concat() {
            let a = device.zeros::<bf16>([256, 512]).unwrap();
            let [b, mut d] = [&case.b, &case.d].map(|host| host.upload::<bf16>(&device));
            let prepared = Gemm::new(&a, &b).plan(plan.parse().unwrap()).prepare().unwrap();
            // The first launch loads the code, which may wait for the stream.
            prepared.run(&mut d).unwrap();

            // SAFETY: A has these elements, is used on this stream alone, and outlives the download below.
            unsafe { fill.queue(&stream, a.view().cuda_address().unwrap(), 256 * 512, bf16::from_f32(2.0)) };
            prepared.run(&mut d).unwrap();
            assert_same(&d.to_vec().unwrap(), &expected, format!("the {kind} stream, plan {plan:?}"));
        }
    }
}

#[test]
fn a_prepared_run_does_not_wait_for_the_stream() {
    let Some(context) = context() else { return };
    // In a child, because another thread that loads a module can hold up this one.
    alone(|| {
        let (fill, (stream, device)) = (SlowFill::load(&context), new_stream(&context));
        let case = Case::dense([64, 64, 2048], 0);
        let [a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| host.upload::<bf16>(&device));
        let prepared = Gemm::new(&a, &b).plan("split=4".parse().unwrap()).prepare().unwrap();
        prepared.run(&mut d).unwrap();

        (0..25).for_each(|_| fill.stall(&stream));
        let stalled = stream.record_event(None).unwrap();
        prepared.run(&mut d).unwrap();
        assert!(!stalled.is_complete(), "the call returned only when the stream had caught up");
        assert_same(&d.to_vec().unwrap(), &case.expected().elements(), device);
    });
}

#[test]
fn memory_dropped_behind_a_stalled_stream_is_not_reused_early() {
    let Some(context) = context() else { return };
    let fill = SlowFill::load(&context);
    let ((stream, device), (_, other)) = (new_stream(&context), new_stream(&context));
    let (case, nan) = (Case::dense([256, 256, 256], 0), Host::filled([256, 256], f32::NAN));
    let [a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| host.upload::<bf16>(&device));
    Gemm::new(&b, &a).run(&mut d).unwrap();

    (0..5).for_each(|_| fill.stall(&stream));
    Gemm::new(&a, &b).run(&mut d).unwrap();
    drop((a, b));
    // The other stream is not held up, so it writes at once to whatever memory it is given.
    let _successors = [(); 4].map(|()| nan.upload::<bf16>(&other));
    assert_same(&d.to_vec().unwrap(), &case.expected().elements(), device);
}

#[test]
fn a_matrix_may_be_dropped_on_a_thread_without_a_context() {
    let Some(context) = context() else { return };
    let (_, device) = new_stream(&context);
    let case = Case::dense([72, 40, 64], 0);
    let [a, b] = [&case.a, &case.b].map(|host| host.upload::<bf16>(&device));
    let d = matmul(&a, &b).unwrap();
    std::thread::spawn(move || {
        assert_eq!(result::ctx::get_current(), Ok(None));
        drop((a, b));
    })
    .join()
    .unwrap();
    assert_same(&d.to_vec().unwrap(), &case.expected().elements(), device);
    assert_eq!(context.check_err(), Ok(()));
}
