//! That operands are not copied, shown by counting the bytes that a call allocates.

use std::alloc::System;

use candle_core::{DType, Device, Result, Tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_call_allocates_far_less_than_a_strided_operand_holds() -> Result<()> {
    let x = Tensor::ones((1, 1024), DType::F32, &Device::Cpu)?;
    let w = Tensor::ones((2048, 1100), DType::F32, &Device::Cpu)?.narrow(1, 3, 1024)?.t()?;
    // The first call starts the threads.
    anygemm_candle::matmul(&x, &w)?;

    let region = Region::new(ALLOCATOR);
    let y = anygemm_candle::matmul(&x, &w)?;
    let (allocated, operand) = (region.change().bytes_allocated, w.elem_count() * size_of::<f32>());
    assert!(allocated < operand / 16, "{allocated} bytes were allocated for an operand of {operand}");
    assert_eq!(y.to_vec2::<f32>()?, [[1024.0; 2048]]);
    Ok(())
}
