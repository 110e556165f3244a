//! What is particular to Vulkan: lent devices, submissions, memory and failures. `scripts/test` runs this on lavapipe.

#![cfg(vulkan)]

mod caller;
mod devices;
mod lending;
mod memory;
mod submissions;

use anygemm::{Device, Matrix};

/// A square matrix of ones.
fn ones(device: &Device, side: usize) -> Matrix<f32> {
    device.upload(&vec![1.0; side * side], [side, side]).unwrap()
}

/// Multiplies two small matrices, and checks the result.
fn works(device: &Device) {
    let x = ones(device, 8);
    assert_eq!(anygemm::matmul(&x, &x).unwrap().to_vec().unwrap(), [8.0; 64]);
}
