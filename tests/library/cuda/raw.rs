//! Plain stream handles and device addresses, as a program with other bindings to CUDA has them.

use std::sync::Arc;

use anygemm::cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
use anygemm::cudarc::driver::{CudaContext, DevicePtr, result};
use anygemm::{Device, Gemm, Result, View, ViewMut};
use testkit::assert_error;
use testkit::child::alone;

use super::context;

/// A K that is split, which takes a workspace.
const DEPTH: usize = 1 << 15;

#[test]
fn one_device_serves_several_streams_and_a_capture_on_another() {
    // A capture fails when any thread synchronises the context.
    context().into_iter().for_each(|context| alone(|| add_on_three_streams(&context).unwrap()));
}

fn add_on_three_streams(context: &Arc<CudaContext>) -> Result<()> {
    let streams = [(); 3].map(|()| context.new_stream().unwrap());
    let ones = streams[0].clone_htod(&vec![1.0f32; 4 * DEPTH]).unwrap();
    let results = streams.each_ref().map(|stream| stream.alloc_zeros::<f32>(16).unwrap());
    let start = ones.device_ptr(&streams[0]).0 as *const f32;
    let places = [0, 1, 2].map(|index| results[index].device_ptr(&streams[index]).0 as *mut f32);
    context.synchronize().unwrap();

    // SAFETY: the streams and the slices outlive the device and the graph, and each stream writes a result of its own.
    unsafe {
        let device = Device::from_raw_cuda(0, streams[0].cu_stream().cast())?;
        let add = |index: usize| {
            device.on_cuda_stream(streams[index].cu_stream().cast(), || {
                let x = View::from_cuda_pointer(&device, start, [4, DEPTH])?;
                let gemm = Gemm::new(x, x.t()).accumulate(1).plan("split=8,fixup=last".parse()?);
                gemm.run(ViewMut::from_cuda_pointer(&device, places[index], [4, 4])?)
            })
        };
        (0..40).try_for_each(|call| add(call % 2))?;
        result::stream::begin_capture(streams[2].cu_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        add(2)?;
        let graph = result::stream::end_capture(streams[2].cu_stream()).unwrap();
        let mut replay = std::ptr::null_mut();
        anygemm::cudarc::driver::sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0).result().unwrap();
        (0..20).for_each(|_| result::graph::launch(replay, streams[2].cu_stream()).unwrap());
        device.synchronize()?;
        for place in places {
            assert_eq!(View::from_cuda_pointer(&device, place, [16])?.to_vec()?, [20.0 * DEPTH as f32; 16]);
        }
        result::graph::exec_destroy(replay).and(result::graph::destroy(graph)).unwrap();
    }
    Ok(())
}

#[test]
fn a_pointer_that_the_gpu_cannot_use_is_refused() -> Result<()> {
    let Some((stream, bound)) = super::stream() else { return Ok(()) };
    let (host, slice) = ([1.0f32; 4], stream.alloc_zeros::<f32>(4).unwrap());
    let start = slice.device_ptr(&stream).0 as *const f32;
    // SAFETY: each call is refused.
    unsafe {
        assert_error!(View::from_cuda_pointer(&bound, host.as_ptr(), [4]), Invalid, "not memory that cuda:0 can reach");
        assert_error!(View::from_cuda_pointer(&bound, start.byte_add(2), [2]), Invalid, "aligned to 4 bytes");
        assert_error!(View::<f32>::from_cuda_pointer(&bound, std::ptr::null(), [2]), Invalid, "is null");
        assert_error!(View::from_cuda_pointer(&Device::cpu(), start, [2]), Unsupported, "takes no CUDA stream");
        assert_error!(bound.on_cuda_stream(std::ptr::null_mut(), || Ok(())), Invalid, "bound to one stream");
        assert_error!(Device::from_raw_cuda(999, std::ptr::null_mut()), NoDriver, "no cuda:999");
    }
    Ok(())
}

#[test]
fn the_blocks_of_a_lent_slice_are_an_input_and_an_output() -> Result<()> {
    let Some((stream, device)) = super::stream() else { return Ok(()) };
    let mut slice = stream.clone_htod(&[2.0f32, 0.0, 0.0, 3.0, 0.0, 0.0]).unwrap();
    let (left, right) = ViewMut::from_cuda(&device, &mut slice, [2, 3])?.split_at_column(1)?;
    Gemm::new(&left, left.view().t()).run(right)?;
    // Another stream sees the result only if cudarc was told of the write.
    let other = stream.context().new_stream().unwrap();
    assert_eq!(other.clone_dtoh(&slice).unwrap(), [2.0, 4.0, 6.0, 3.0, 6.0, 9.0]);
    Ok(())
}
