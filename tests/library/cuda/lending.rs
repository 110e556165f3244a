//! The caller's cudarc slices and views as operands, without a copy and under cudarc's rules for events.

use anygemm::cudarc::driver::sys::CUstreamCaptureMode;
use anygemm::cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut, result};
use anygemm::{DType, Device, Gemm, Layout, Plan, View, ViewMut, bf16, f16};
use testkit::{Case, Host, assert_error, assert_same, kernel_plans, strided};

use super::slow_fill::SlowFill;
use super::{context, new_stream};

#[test]
fn slices_are_multiplied_where_they_lie() {
    let Some((stream, device)) = super::stream() else { return };
    let case =
        Case::new(strided([136, 72], [80, 1], 16), Layout::from([264, 72]).t(), strided([136, 264], [272, 1], 8));
    let [a, b, mut d] = [&case.a, &case.b, &case.d].map(|host| stream.clone_htod(&host.memory::<f16>()).unwrap());

    let lent = View::from_cuda(&device, &b, case.b.layout).unwrap();
    assert_eq!(lent.cuda_address(), Some(b.device_ptr(&stream).0));
    Gemm::new(View::from_cuda(&device, &a, case.a.layout).unwrap(), lent)
        .run(ViewMut::from_cuda(&device, &mut d, case.d.layout).unwrap())
        .unwrap();
    assert_same(&stream.clone_dtoh(&d).unwrap(), &case.expected().memory(), device);
}

#[test]
fn views_of_slices_bring_their_own_alignment() {
    let Some((stream, device)) = super::stream() else { return };
    // The layouts that the library sees are the same each time: only the addresses tell the calls apart.
    let plans = kernel_plans(&device, DType::Bf16).iter().map(|plan| plan.parse::<Plan>().unwrap());
    for (plan, start) in plans.flat_map(|plan| [0, 1, 8, 4].map(|start| (plan, start))) {
        let square = Layout::from([128, 128]);
        let case = Case::new(square.at(start), square.at(start), square.at(start));
        let [a, mut b, mut d] =
            [&case.a, &case.b, &case.d].map(|host| stream.clone_htod(&host.memory::<bf16>()).unwrap());
        {
            let (a, b, mut d) = (a.slice(start..), b.slice_mut(start..), d.slice_mut(start..));
            Gemm::new(View::from_cuda(&device, &a, square).unwrap(), View::from_cuda(&device, &b, square).unwrap())
                .plan(plan)
                .run(ViewMut::from_cuda(&device, &mut d, square).unwrap())
                .unwrap();
        }
        assert_same(&stream.clone_dtoh(&d).unwrap(), &case.expected().memory(), format!("{plan:?}, start {start}"));
    }
}

#[test]
fn lent_slices_mix_with_matrices_and_download_like_them() {
    let Some((stream, device)) = super::stream() else { return };
    let case = Case::dense([72, 40, 64], 0);
    let slice = stream.clone_htod(&case.a.elements::<f32>()).unwrap();
    let a = View::from_cuda(&device, &slice, [72, 64]).unwrap();
    let d = anygemm::matmul(a, &case.b.upload::<f32>(&device)).unwrap();
    assert_same(&d.to_vec().unwrap(), &case.expected().elements(), "the product");
    assert_same(&a.rows(70..).unwrap().to_vec().unwrap(), &case.a.elements()[70 * 64..], "the last rows");
}

#[test]
fn a_lent_slice_is_checked_like_any_other_memory() {
    let Some((stream, device)) = super::stream() else { return };
    let mut slice = stream.alloc_zeros::<f32>(30).unwrap();
    assert_error!(View::from_cuda(&device, &slice, [4, 8]), Invalid, "needs 32", "has 30");
    assert_error!(View::from_cuda(&device, &slice.slice(10..), [5, 6]), Invalid, "needs 30", "has 20");
    assert_error!(ViewMut::from_cuda(&device, &mut slice, [4, 8]), Invalid, "needs 32", "has 30");
    assert_error!(ViewMut::from_cuda(&device, &mut slice, strided([4, 8], [0, 1], 0)), Invalid, "overlaps itself");
    assert_error!(View::from_cuda(&Device::cpu(), &slice, [5, 6]), Invalid, "cpu");
}

#[test]
fn host_memory_has_no_cuda_address() {
    assert_eq!(View::from_slice(&[1.0f32], [1]).unwrap().cuda_address(), None);
}

#[test]
fn lent_slices_are_ordered_against_other_streams() {
    let Some(context) = context() else { return };
    let fill = SlowFill::load(&context);
    let ((_, device), writer, reader) = (new_stream(&context), context.new_stream(), context.new_stream());
    let (writer, reader) = (writer.unwrap(), reader.unwrap());
    let case = Case::of(Host::filled([128, 128], 2.0), Host::integers([128, 128], 1), [128, 128]);
    let b = case.b.upload::<bf16>(&device);
    let [mut a, mut d] = [(); 2].map(|()| writer.alloc_zeros::<bf16>(128 * 128).unwrap());
    let multiply = |a: &CudaSlice<bf16>, d: &mut CudaSlice<bf16>| {
        Gemm::new(View::from_cuda(&device, a, [128, 128])?, &b).run(ViewMut::from_cuda(&device, d, [128, 128])?)
    };
    // Compiling takes longer than the writer does, so it is done first.
    Gemm::new(&b, &b).compute::<bf16>().unwrap();

    let (address, recorded) = a.device_ptr_mut(&writer);
    // SAFETY: A has these elements, and the guard records the write for every later use of it.
    unsafe { fill.queue(&writer, address, 128 * 128, bf16::from_f32(2.0)) };
    drop(recorded);
    multiply(&a, &mut d).unwrap();
    assert_same(&reader.clone_dtoh(&d).unwrap(), &case.expected().elements(), "write, multiply, read");

    // Now the product is the late one: another stream must not clear A before it has been read.
    fill.stall(device.cuda_stream().unwrap());
    multiply(&a, &mut d).unwrap();
    writer.memset_zeros(&mut a).unwrap();
    assert_same(&reader.clone_dtoh(&d).unwrap(), &case.expected().elements(), "multiply, overwrite, read");
}

#[test]
fn the_last_vector_of_a_matrix_is_written_to_its_end() {
    let Some((_, device)) = super::stream() else { return };
    drop(device.upload(&[255u8; 32], [32]).unwrap());
    let (matrix, mut bytes) = (device.upload(&[7u8; 19], [19]).unwrap(), [1u8; 32]);
    // SAFETY: the upload has ended, and anygemm rounds its allocations up to 16 bytes.
    unsafe { result::memcpy_dtoh_sync(&mut bytes, matrix.view().cuda_address().unwrap()) }.unwrap();
    assert_eq!((&bytes[..19], &bytes[19..]), (&[7; 19][..], &[0; 13][..]));
}

#[test]
fn the_per_thread_stream_and_a_graph_on_lent_slices_need_a_promise() {
    let Some(context) = context() else { return };
    assert_error!(Device::from_cuda_stream(context.per_thread_stream()), Invalid, "from_cuda_stream_unchecked");

    let stream = context.new_stream().unwrap();
    let (device, x) = (Device::from_cuda_stream(stream.clone()).unwrap(), stream.alloc_zeros::<f32>(4).unwrap());
    let (a, mut d) = (View::from_cuda(&device, &x, [2, 2]).unwrap(), device.zeros::<f32>([2, 2]).unwrap());
    let gemm = Gemm::new(a, a).prepare().unwrap();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    assert_error!(gemm.run(&mut d), Invalid, "lent slice", "from_cuda_stream_unchecked");
    // SAFETY: the stream is live. The graph, if the capture gives one, is never launched.
    _ = unsafe { result::stream::end_capture(stream.cu_stream()) };
    gemm.run(&mut d).unwrap();
}
