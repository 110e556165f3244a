//! Times one token by quantised weights on the CPU, beside bf16 weights and candle's own; and i8 by i8 beside f32.
//!
//! `cargo run --release -p anygemm-candle --example cpu_speed`

use std::error::Error;
use std::time::Instant;

use anygemm::{Checkpoint, Device, Format, Gemm, Quantised, Stored, bf16};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Module, Tensor};

/// The N and K of a projection of Llama 3 8B, whose bf16 weights no cache holds; and the side of a square product.
const WEIGHTS: [usize; 2] = [14_336, 4096];
const SIDE: usize = 2048;
const RUNS: usize = 15;

/// The least milliseconds of some runs.
fn time<T, E: Error>(mut call: impl FnMut() -> Result<T, E>) -> Result<f64, E> {
    (0..RUNS).try_fold(f64::MAX, |least, _| {
        let start = Instant::now();
        call().map(|_| least.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let (device, theirs, [n, k]) = (Device::cpu(), candle_core::Device::Cpu, WEIGHTS);
    println!(
        "{device}; candle uses AVX: {}\n\n| Product | anygemm, ms | candle, ms |\n|---|---|---|",
        candle_core::utils::with_avx()
    );
    let (w, x) = (Tensor::randn(0.0_f32, 1.0, (n, k), &theirs)?, Tensor::randn(0.0_f32, 1.0, (1, k), &theirs)?);
    let token =
        Gemm::copy(&device.upload(&x.flatten_all()?.to_vec1::<f32>()?, [1, k])?).epilogue(|x| x).compute::<bf16>()?;
    let dense =
        Gemm::copy(&device.upload(&w.flatten_all()?.to_vec1::<f32>()?, [n, k])?).epilogue(|w| w).compute::<bf16>()?;
    println!("| 1×{n}×{k}, bf16 | {:.2} | |", time(|| anygemm::matmul(&token, dense.t()))?);
    let kinds = [
        (Format::Q4_0, GgmlDType::Q4_0),
        (Format::Q4K, GgmlDType::Q4K),
        (Format::Q6K, GgmlDType::Q6K),
        (Format::Q8_0, GgmlDType::Q8_0),
    ];
    for (format, dtype) in kinds {
        let tensor = QTensor::quantize(&w, dtype)?;
        let ours =
            Quantised::new(&device, [n, k], Checkpoint::Gguf { format, blocks: Stored::new("w", &tensor.data()?) })?;
        let layer = QMatMul::from_qtensor(tensor)?;
        println!(
            "| 1×{n}×{k}, {format} | {:.2} | {:.2} |",
            time(|| anygemm::matmul(&token, ours.t()))?,
            time(|| layer.forward(&x))?
        );
    }

    let square = Tensor::randn(0.0_f32, 40.0, (SIDE, SIDE), &theirs)?;
    let floats = device.upload(&square.flatten_all()?.to_vec1::<f32>()?, [SIDE, SIDE])?;
    let bytes = Gemm::copy(&floats).epilogue(|x| x).compute::<i8>()?;
    println!(
        "| {SIDE}³, f32 | {:.1} | {:.1} |",
        time(|| anygemm::matmul(&floats, floats.t()))?,
        time(|| square.matmul(&square.t()?))?
    );
    // candle's nearest to a product of i8 is Q8_0, for which it quantises the left operand too.
    let layer = QMatMul::from_qtensor(QTensor::quantize(&square, GgmlDType::Q8_0)?)?;
    println!(
        "| {SIDE}³, i8 | {:.1} | {:.1} |",
        time(|| anygemm::matmul(&bytes, bytes.t()))?,
        time(|| layer.forward(&square))?
    );
    Ok(())
}
