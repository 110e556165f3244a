//! What a server meets: many threads that multiply for a long time, and an allocation that fails.

use anygemm::cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
use anygemm::cudarc::driver::{CudaContext, result};
use anygemm::{Gemm, bf16, matmul};
use testkit::{Case, assert_error, assert_same, is_full};

use super::slow_fill::SlowFill;
use super::{context, each_kind_of_stream, new_stream};
use crate::endurance::{THREADS, mix_calls};

/// The bytes of this process's matrices and workspaces. The GPU's free memory would count other programs too.
fn allocated(context: &CudaContext) -> usize {
    context.bind_to_thread().unwrap();
    if !context.has_async_alloc() {
        let (free, total) = result::mem_get_info().unwrap();
        return total - free;
    }
    let mut bytes = 0_u64;
    // SAFETY: the device is the context's, and this attribute is a 64-bit number.
    unsafe {
        let pool = result::device::get_mem_pool(context.cu_device()).unwrap();
        result::mem_pool::get_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, (&raw mut bytes).cast()).unwrap();
    }
    assert!(bytes > 0, "the threads' matrices are not in the pool");
    bytes as usize
}

#[test]
fn eight_threads_mix_calls_on_shared_and_own_streams_in_flat_memory() {
    let Some(context) = context() else { return };
    let open = || {
        let (_, shared) = new_stream(&context);
        std::array::from_fn(|thread| if thread < THREADS / 2 { shared.clone() } else { new_stream(&context).1 })
    };
    mix_calls(if is_full() { 60 } else { 2 }, open, |_| allocated(&context));
}

#[test]
fn running_out_of_memory_harms_neither_queued_work_nor_later_calls() {
    // 16 TiB of f32.
    const SIDE: usize = 1 << 21;
    let Some(context) = context() else { return };
    let (fill, case) = (SlowFill::load(&context), Case::dense([64, 64, 2048], 0));
    let expected = case.expected().elements::<bf16>();
    for (kind, stream) in each_kind_of_stream(&context) {
        let device = super::device_on(stream.clone());
        let [a, b, mut before, mut after] = [&case.a, &case.b, &case.d, &case.d].map(|x| x.upload::<bf16>(&device));
        let prepared = Gemm::new(&a, &b).plan("split=4".parse().unwrap()).prepare().unwrap();
        let one = device.zeros::<f32>([1, 1]).unwrap();
        let column = one.view().broadcast(&[SIDE, 1]).unwrap();

        fill.stall(&stream);
        prepared.run(&mut before).unwrap();
        assert_error!(device.zeros::<f32>([SIDE, SIDE]), OutOfMemory, device.id(), 4 * SIDE * SIDE, "are free");
        assert_error!(matmul(column, column.t()), OutOfMemory, device.id(), 4 * SIDE * SIDE);
        prepared.run(&mut after).unwrap();

        for d in [before, after, matmul(&a, &b).unwrap()] {
            assert_same(&d.to_vec().unwrap(), &expected, format!("the {kind} stream"));
        }
        // The caller's own work goes on too.
        assert_eq!(stream.clone_dtoh(&stream.alloc_zeros::<u8>(4).unwrap()).unwrap(), [0; 4]);
        assert_eq!(context.check_err(), Ok(()));
    }
}
