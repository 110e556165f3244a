//! Multiplies an application's own cudarc slices on its own stream, without a copy: `cargo run --example lend_cudarc`.

use anygemm::cudarc::driver::CudaContext;
use anygemm::{Device, DeviceId, Gemm, View, ViewMut};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // cudarc panics where there is no driver; this gives an error instead.
    Device::open(DeviceId::Cuda(0))?;

    // What the application already has.
    let stream = CudaContext::new(0)?.new_stream()?;
    let a = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let b = stream.clone_htod(&[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0])?;
    let mut d = stream.alloc_zeros::<f32>(4)?;

    let device = Device::from_cuda_stream(stream.clone())?;
    let gemm = Gemm::new(View::from_cuda(&device, &a, [2, 3])?, View::from_cuda(&device, &b, [3, 2])?);
    gemm.run(ViewMut::from_cuda(&device, &mut d, [2, 2])?)?;

    // The product is queued on the stream, so the download comes after it.
    let product = stream.clone_dtoh(&d)?;
    assert_eq!(product, [4.0, 5.0, 10.0, 11.0]);
    println!("{device}: D is {product:?}");
    Ok(())
}
