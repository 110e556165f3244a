//! Batches by pointer array, whose kernels reach memory that none of their arguments names.

use anygemm::{Device, Factor, Gemm, Layout, Output, Target, View, bf16};
use testkit::{Case, Host, assert_error, assert_same, needs};

use crate::gpu::{APIS, on};
use crate::opencl::Caller;

const SIZE: usize = 32;
const COUNT: usize = SIZE * SIZE;

/// Multiplies the bf16 matrices at the addresses `a` and `b` into the f32 ones at `d`, and waits for that.
///
/// # Safety
/// Each address is null, or that of a dense matrix which starts on 64 bytes and which nothing else is using.
unsafe fn multiply(
    device: &Device,
    [a, b, d]: [&[u64]; 3],
    aim: impl FnOnce(Gemm<'_>) -> Gemm<'_>,
) -> anygemm::Result<()> {
    let ([a, b, mut d], layout) =
        ([a, b, d].map(|all| device.upload(all, [all.len()]).unwrap()), Layout::from([SIZE; 2]));
    // SAFETY: the caller's.
    unsafe {
        let (a, b) = (Factor::<bf16>::from_pointers(&a, layout, 64)?, Factor::<bf16>::from_pointers(&b, layout, 64)?);
        aim(Gemm::new(a, b)).run(Output::from_pointers::<f32>(&mut d, layout, 64)?)?;
    }
    device.synchronize()
}

#[test]
fn opencl_follows_pointers_into_unified_shared_memory() {
    let Some(caller) = Caller::new(0) else { return };
    let (device, [x, y]) = (&caller.device, [1, 2].map(|seed| Host::integers([SIZE; 2], seed)));
    let product = |a: &Host, b: &Host| Case::of(a.clone(), b.clone(), a.layout).expected().elements::<f32>();
    let expected = [product(&y, &x), vec![7.0; COUNT], vec![0.0; COUNT], product(&x, &y)].concat();
    let emulated = needs::emulator().map(|_| [Target::Dg2, Target::Bmg]);
    caller.with_usm(COUNT, |inputs| {
        // SAFETY: the matrices lie apart in their allocations, which the host touches only while the device is idle.
        caller.with_usm(4 * COUNT, |outputs| unsafe {
            inputs.cast::<bf16>().copy_from([x.elements(), y.elements()].concat().as_ptr(), 2 * COUNT);
            let address = |pointer: *mut f32| View::from_usm(device, pointer, [1]).unwrap().address().unwrap();
            let (x, y, d) = (address(inputs), address(inputs.add(COUNT / 2)), |at| address(outputs.add(at * COUNT)));
            for target in [None].into_iter().chain(emulated.into_iter().flatten().map(Some)) {
                std::slice::from_raw_parts_mut(outputs, 4 * COUNT).fill(7.0);
                let addresses: [&[u64]; 3] = [&[x, y, 0, x], &[y, x, y, x], &[d(3), d(0), d(2), 0]];
                multiply(device, addresses, |gemm| target.into_iter().fold(gemm.padding(), Gemm::target)).unwrap();
                assert_same(std::slice::from_raw_parts(outputs, 4 * COUNT), &expected, format!("{target:?}"));
            }
        })
    });
}

#[test]
fn an_opencl_buffer_has_no_address() {
    let Some(device) = needs::opencl() else { return };
    assert_error!(device.zeros::<f32>([1]).unwrap().view().address(), Unsupported, "unified shared memory");
}

#[test]
fn opencl_without_unified_shared_memory_refuses_pointers() {
    let Some(device) = needs::opencl() else { return };
    // SAFETY: the dangling pointer is refused unread, and null ones are not followed.
    unsafe {
        if !matches!(View::<f32>::from_usm(&device, std::ptr::dangling(), [1]), Err(anygemm::Error::Unsupported(_))) {
            return needs::skip("the device has unified shared memory");
        }
        assert_error!(multiply(&device, [&[0]; 3], |gemm| gemm), Unsupported, "cl_intel_unified_shared_memory");
    }
}

#[test]
fn both_of_intels_gpu_drivers_let_a_kernel_follow_pointers() {
    on(&["bmg"], |_| {
        for device in APIS.map(|id| Device::open(id).unwrap()) {
            let matrices = [(); 2].map(|()| device.zeros::<f32>([COUNT]).unwrap());
            let [input, output] = matrices.each_ref().map(|matrix| [matrix.view().address().unwrap_or(0)]);
            assert_eq!(input != [0], device.id() == APIS[1]);
            // SAFETY: the matrices are long enough and well aligned.
            unsafe { multiply(&device, [&input, &input, &output], |gemm| gemm) }.unwrap();
        }
    });
}
