//! Applies a linear layer, y = x·wᵀ, on the best device of this machine: `cargo run --example matmul`.

use anygemm::{Device, bf16};

fn main() -> anygemm::Result<()> {
    let (tokens, inputs, outputs) = (128, 256, 512);
    let device = Device::best()?;
    let x = device.upload(&vec![bf16::from_f32(0.5); tokens * inputs], [tokens, inputs])?;
    let w = device.upload(&vec![bf16::from_f32(3.0); outputs * inputs], [outputs, inputs])?;

    let y = anygemm::matmul(&x, w.t())?;

    let expected = bf16::from_f32(0.5 * 3.0 * inputs as f32);
    assert_eq!(y.to_vec()?, vec![expected; tokens * outputs]);
    println!("{device}: all {tokens}×{outputs} elements of y are {expected}");
    Ok(())
}
