//! Products of candle tensors against candle's own operations on the same device: the CPU, and CUDA where present.
//! The elements are small integers, so that a plain product is exact in every type.

use std::io::Write;

use anygemm::{DeviceId, Each, Pairs};
use anygemm_candle::{Product, matmul};
use candle_core::{D, DType, Device, Result, Shape, Tensor};

/// candle's per-thread stream and a stream of its own, on the first GPU.
fn gpus() -> Vec<Device> {
    match anygemm::Device::open(DeviceId::Cuda(0)) {
        Ok(_) if cfg!(feature = "cuda") => vec![Device::new_cuda(0).unwrap(), Device::new_cuda_with_stream(0).unwrap()],
        opened => {
            let why = opened.map_or_else(|error| error.to_string(), |_| "the feature `cuda` is off".into());
            let required = std::env::var("ANYGEMM_REQUIRE").unwrap_or_default();
            assert!(!required.split(',').any(|need| need == "cuda"), "ANYGEMM_REQUIRE names cuda: {why}");
            // The test harness would swallow `eprintln!`.
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            _ = writeln!(std::io::stderr(), "skipped CUDA in {test}: {why}");
            Vec::new()
        }
    }
}

fn devices() -> impl Iterator<Item = Device> {
    [Device::Cpu].into_iter().chain(gpus())
}

/// Integers from −2 to 2, which differ from shape to shape.
fn integers(shape: impl Into<Shape>, dtype: DType, device: &Device) -> Result<Tensor> {
    let shape = shape.into();
    let next = |state: &u32| Some(state.wrapping_mul(747_796_405).wrapping_add(1));
    let states = std::iter::successors(Some(shape.elem_count() as u32), next).skip(2).take(shape.elem_count());
    let values = Vec::from_iter(states.map(|state| ((state >> 16) % 5) as f32 - 2.0));
    Tensor::from_vec(values, shape, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

fn single(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_dtype(DType::F32)?.contiguous()
}

fn candles_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    single(a)?.broadcast_matmul(&single(b)?)
}

/// Holds each element to `tolerance` of the larger of 1 and its expected size.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(found.dims(), expected.dims());
    assert!(found.device().same_device(expected.device()));
    let [found, expected] = [found, expected].map(|x| single(x)?.flatten_all()?.to_vec1::<f32>()).map(Result::unwrap);
    for (index, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "[{index}] is {found}, not {expected}"
        );
    }
}

#[test]
fn strided_views_multiply_as_their_copies_do() -> Result<()> {
    for device in devices() {
        for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
            let new = |shape: &[usize]| integers(shape, dtype, &device);
            let heads = new(&[2, 19, 3, 16])?.transpose(1, 2)?;
            for (a, b) in [
                (new(&[70, 48])?, new(&[40, 48])?.t()?),
                (new(&[75, 53])?.narrow(0, 3, 70)?.narrow(1, 5, 47)?, new(&[47, 41])?.narrow(1, 1, 33)?),
                (new(&[24, 9, 3])?.get_on_dim(2, 1)?.t()?, new(&[1, 7])?.broadcast_as((24, 7))?),
                (new(&[4, 5, 32])?, new(&[32, 6])?),
                (heads.clone(), heads.t()?),
            ] {
                let product = matmul(&a, &b)?;
                assert_eq!(product.dtype(), dtype);
                assert_close(&product, &candles_product(&a, &b)?, 0.0);
            }
        }
    }
    Ok(())
}

#[test]
fn a_strided_layer_with_bias_gelu_and_residual_matches_candle() -> Result<()> {
    for device in devices() {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::BF16, 1.0 / 256.0)] {
            let x = integers((3, 150, 200), dtype, &device)?.narrow(2, 8, 128)?;
            let w = integers((264, 128), dtype, &device)?.t()?;
            let bias = integers((264, 2), DType::F32, &device)?.get_on_dim(1, 1)?;
            let residual = integers((3, 264, 150), dtype, &device)?.t()?;

            let found = Product::new(&x, &w)
                .fuse([&bias, &residual], |acc, [bias, residual]| (acc * 0.125 + bias).gelu() + residual)?;
            let expected =
                ((candles_product(&x, &w)? * 0.125)?.broadcast_add(&bias)?.gelu_erf()? + single(&residual)?)?;
            assert_close(&found, &expected, tolerance);
        }
    }
    Ok(())
}

#[test]
fn masked_attention_weights_match_candle() -> Result<()> {
    for device in devices() {
        let rows = integers((2, 21, 2, 4, 16), DType::F16, &device)?;
        let [q, k] = [0, 1].map(|part| rows.get_on_dim(2, part)?.transpose(1, 2)).map(Result::unwrap);
        let (visible, scale) = (Tensor::tril2(21, DType::U8, &device)?, Tensor::new(0.25f32, &device)?);

        let found = Product::new(&q, &k.t()?).dtype(DType::F32).fuse([&visible, &scale], |acc, [visible, scale]| {
            visible.gt(0).select(acc * scale, f32::NEG_INFINITY).softmax()
        })?;
        let powers = (candles_product(&q, &k.t()?)? * 0.25)?.exp()?.broadcast_mul(&single(&visible)?)?;
        assert_close(&found, &powers.broadcast_div(&powers.sum_keepdim(D::Minus1)?)?, 1e-5);
    }
    Ok(())
}

#[test]
fn gates_and_reductions_give_their_own_shapes() -> Result<()> {
    for device in devices() {
        let (x, w) = (integers((9, 16), DType::F32, &device)?, integers((16, 24), DType::F32, &device)?);
        let product = x.matmul(&w)?;
        let gated = (product.narrow(1, 0, 12)?.silu()? * product.narrow(1, 12, 12)?)?;
        assert_close(&Product::new(&x, &w).fuse([], |acc, []| acc.swiglu(Pairs::SideBySide))?, &gated, 1e-5);
        assert_close(&Product::new(&x, &w).fuse([], |acc, []| acc.sum(Each::Row))?, &product.sum_keepdim(1)?, 0.0);
    }
    Ok(())
}

#[test]
fn eight_bit_operands_give_wider_results() -> Result<()> {
    for device in devices() {
        let x = integers((5, 32), DType::F32, &Device::Cpu)?.abs()?;
        let expected = x.matmul(&x.t()?)?.to_device(&device)?;
        for (narrow, wide) in [(DType::U8, DType::U32), (DType::F8E4M3, DType::BF16)] {
            let x = x.to_dtype(narrow)?.to_device(&device)?;
            let product = matmul(&x, &x.t()?)?;
            assert_eq!(product.dtype(), wide);
            assert_close(&product, &expected, 0.0);
        }
        let three = Tensor::new(&[[3u8]], &device)?;
        assert_eq!(Product::new(&three, &three).fuse([], |acc, []| acc - 10)?.to_vec2::<i64>()?, [[-1]]);
        assert_eq!(Product::new(&three, &three).fuse([], |acc, []| acc / 2)?.to_vec2::<f32>()?, [[4.5]]);
    }
    Ok(())
}

#[test]
fn an_empty_sum_is_zero() -> Result<()> {
    for device in devices() {
        let none = integers((3, 4), DType::F32, &device)?.narrow(1, 0, 0)?;
        assert_eq!(matmul(&none, &none.t()?)?.to_vec2::<f32>()?, [[0.0; 3]; 3]);
    }
    Ok(())
}

#[test]
fn calls_take_turns_with_candles_kernels_without_waiting() -> Result<()> {
    for device in devices() {
        let (start, identity) = (integers((128, 128), DType::F32, &device)?, Tensor::eye(128, DType::F32, &device)?);
        let end = (0..50).try_fold(start.clone(), |x, _| matmul(&(x + 1.0)?, &identity))?;
        assert_close(&end, &(start + 50.0)?, 0.0);
    }
    Ok(())
}

#[test]
fn a_gpu_has_one_device_on_candles_stream_and_takes_no_host_tensor() -> Result<()> {
    for gpu in gpus() {
        let device = anygemm_candle::device(&gpu)?;
        assert_eq!(device, anygemm_candle::device(&gpu.clone())?);
        #[cfg(feature = "cuda")]
        assert_eq!(device.cuda_stream(), Some(&gpu.as_cuda_device()?.cuda_stream()));
        let error = matmul(&integers((2, 2), DType::F32, &gpu)?, &integers((2, 2), DType::F32, &Device::Cpu)?);
        assert!(error.unwrap_err().to_string().contains("a tensor is on Cpu"));
    }
    Ok(())
}

#[test]
fn mistakes_are_errors_that_name_the_values() -> Result<()> {
    let new = |shape: &[usize], dtype| Tensor::zeros(shape, dtype, &Device::Cpu);
    let (x, shorts) = (new(&[2, 3], DType::F32)?, new(&[2, 2], DType::I16)?);
    let deep = new(&[1, 1, 1, 3, 2], DType::F32)?;
    let (longs, vector) = (new(&[2, 2], DType::I64)?, new(&[3], DType::F32)?);
    for (result, expected) in [
        (matmul(&x, &x), "did you mean b.t()?"),
        (matmul(&x, &vector), "[2, 3] and [3]"),
        (matmul(&x, &new(&[3, 2], DType::F16)?), "F32 and F16"),
        (matmul(&x, &deep), "has 5 axes"),
        (matmul(&shorts, &shorts), "no element type for I16"),
        (matmul(&longs, &longs), "i64 × i64"),
        (Product::new(&x, &x.t()?).fuse([&vector], |acc, [bias]| acc + bias), "1×3"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}
