//! Gradients, layers and quantised weights against candle's own, on the CPU.

use anygemm::{Each, Expr, Pairs};
use anygemm_candle::{Linear, Product, QuantisedLinear, QuantisedWeights, matmul};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Device, Module, Result, Shape, Tensor, Var};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, ops};

/// Numbers between −1 and 1, which differ from shape to shape.
fn numbers(shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let count = shape.elem_count();
    Tensor::from_iter((0..count).map(|index| ((index * index + count) as f32 * 0.7).sin()), &Device::Cpu)?
        .reshape(shape)
}

fn variable(shape: impl Into<Shape>) -> Result<Var> {
    Var::from_tensor(&numbers(shape)?)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dims(), found.dtype()), (expected.dims(), expected.dtype()));
    let largest = |x: Result<Tensor>| x?.abs()?.max_all()?.to_dtype(DType::F32)?.to_scalar::<f32>();
    let (error, size) = (largest(found - expected).unwrap(), largest(Ok(expected.clone())).unwrap());
    assert!(error <= 2e-5 * size.max(1.0), "{found}\n{expected}");
}

/// Compares two results, and the gradients of a weighted sum of each.
#[track_caller]
fn assert_alike(found: &Tensor, expected: &Tensor, variables: &[&Var]) -> Result<()> {
    assert_close(found, expected);
    let weights = numbers(found.shape())?;
    let (ours, theirs) = ((found * &weights)?.sum_all()?.backward()?, (expected * &weights)?.sum_all()?.backward()?);
    variables.iter().for_each(|variable| assert_close(ours.get(variable).unwrap(), theirs.get(variable).unwrap()));
    Ok(())
}

#[test]
fn a_broadcast_product_has_candles_gradients() -> Result<()> {
    for (a, b) in
        [(&[5, 7][..], &[7, 3][..]), (&[2, 4, 5, 7], &[7, 3]), (&[5, 7], &[2, 7, 3]), (&[2, 1, 5, 7], &[4, 7, 3])]
    {
        let (a, b) = (variable(a)?, variable(b)?);
        assert_alike(&matmul(&a, &b)?, &a.broadcast_matmul(&b)?, &[&a, &b])?;
    }
    let x = variable((4, 6))?;
    assert_alike(&matmul(&x, &x.t()?)?, &x.matmul(&x.t()?)?, &[&x])
}

#[test]
fn gradients_flow_through_epilogues_to_every_tensor() -> Result<()> {
    let (x, w, bias, residual) = (variable((3, 5, 7))?, variable((7, 8))?, variable(8)?, variable((3, 5, 8))?);
    let (scale, product) = (Var::new(0.6f64, &Device::Cpu)?, x.broadcast_matmul(&w)?);
    let fused = Product::new(&x, &w);

    let found = fused
        .fuse([&bias, &residual, &scale], |acc, [bias, residual, scale]| (acc + bias).silu() * scale + residual)?;
    let expected = (product.broadcast_add(&bias)?.silu()?.broadcast_mul(&scale.to_dtype(DType::F32)?)? + &*residual)?;
    assert_alike(&found, &expected, &[&x, &w, &bias, &residual, &scale])?;

    let found = fused.fuse([&residual], |acc, [gate]| acc * 0.5 * gate.sigmoid())?;
    assert_alike(&found, &((&product * 0.5)? * ops::sigmoid(&residual)?)?, &[&x, &w, &residual])?;

    let found = fused.fuse([&bias], |acc, [bias]| (acc + bias).swiglu(Pairs::SideBySide))?;
    assert_alike(&found, &ops::swiglu(&product.broadcast_add(&bias)?)?, &[&x, &w, &bias])?;

    let found = fused.fuse([], |acc, []| Expr::column_index().le(Expr::row_index()).select(acc, -1e9).softmax())?;
    let visible = Tensor::tril2(8, DType::U8, &Device::Cpu)?.narrow(0, 0, 5)?.broadcast_as(product.shape())?;
    let masked = visible.where_cond(&product, &Tensor::full(-1e9f32, product.shape(), &Device::Cpu)?)?;
    assert_alike(&found, &ops::softmax(&masked, D::Minus1)?, &[&x, &w])
}

#[test]
fn each_of_several_results_has_its_gradient_or_refuses_it() -> Result<()> {
    let (x, w) = (variable((5, 7))?, variable((7, 4))?);
    let types = [DType::F32, DType::F32, DType::F64];
    let [hidden, square, sums] =
        Product::new(&x, &w).fuse_several([], types, |acc, []| [acc.tanh(), &acc * &acc, acc.sum(Each::Row)])?;
    let product = x.matmul(&w)?;
    assert_alike(&(hidden + square)?, &(product.tanh()? + product.sqr()?)?, &[&x, &w])?;
    assert_close(&sums, &product.sum_keepdim(1)?.to_dtype(DType::F64)?);
    let refusal = sums.sum_all()?.backward().unwrap_err().to_string();
    assert!(refusal.contains("a reduction in an epilogue cannot be differentiated"), "{refusal}");
    Ok(())
}

#[test]
fn experts_get_the_gradients_of_their_own_rows() -> Result<()> {
    let (x, experts, sizes) = (variable((6, 7))?, variable((3, 7, 4))?, Tensor::new(&[2u32, 0, 4], &Device::Cpu)?);
    let found = Product::new(&x, &experts).groups(&sizes).fuse([], |acc, []| acc.relu())?;
    let parts = [x.narrow(0, 0, 2)?.matmul(&experts.get(0)?)?, x.narrow(0, 2, 4)?.matmul(&experts.get(2)?)?];
    assert_alike(&found, &Tensor::cat(&parts, 0)?.relu()?, &[&x, &experts])?;

    let biases = variable((3, 1, 4))?;
    let biased = Product::new(&x, &experts).groups(&sizes).fuse([&biases], |acc, [bias]| acc + bias)?;
    assert!(biased.sum_all()?.backward().unwrap_err().to_string().contains("an entry for each group"));
    Ok(())
}

#[test]
fn each_kind_of_qtensor_multiplies_as_its_dequantised_weights() -> Result<()> {
    use GgmlDType::*;
    let (x, bias) = (variable((2, 3, 256))?, variable(8)?);
    for dtype in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, F16] {
        let weights = QTensor::quantize(&numbers((8, 256))?, dtype)?;
        let dense = candle_nn::Linear::new(weights.dequantize(&Device::Cpu)?, Some(bias.as_tensor().clone()));
        let layer = QuantisedLinear::new(&weights, dense.bias().cloned())?;
        assert_alike(&layer.forward(&x)?, &dense.forward(&x)?, &[&x, &bias])?;
    }
    let refusal = QuantisedWeights::new(&QTensor::quantize(&numbers((8, 256))?, Q8K)?).unwrap_err();
    assert!(refusal.to_string().contains("Q8K is not"));
    Ok(())
}

/// The loss at each step, as a perceptron learns a smooth function from the same start.
fn losses(layers: impl Fn(&Tensor, [candle_nn::Linear; 2]) -> Result<Tensor>) -> Result<Vec<f32>> {
    let mut variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let both = [candle_nn::linear(6, 32, builder.pp("in"))?, candle_nn::linear(32, 2, builder.pp("out"))?];
    for (name, layer) in ["in", "out"].into_iter().zip(&both) {
        variables.set_one(format!("{name}.weight"), (numbers(layer.weight().shape())? * 0.3)?)?;
        variables.set_one(format!("{name}.bias"), layer.bias().unwrap().zeros_like()?)?;
    }
    let x = numbers((4, 16, 6))?;
    let target = (x.narrow(2, 0, 2)? * x.narrow(2, 2, 2)?)?;
    let mut optimiser = AdamW::new_lr(variables.all_vars(), 0.02)?;
    let step = |_| {
        let loss = candle_nn::loss::mse(&layers(&x, both.clone())?, &target)?;
        optimiser.backward_step(&loss).and(loss.to_scalar())
    };
    (0..100).map(step).collect()
}

#[test]
fn a_model_trains_to_candles_own_losses() -> Result<()> {
    let theirs = losses(|x, [first, second]| second.forward(&first.forward(x)?.silu()?))?;
    let ours = losses(|x, [first, second]| {
        let hidden =
            Product::new(x, &first.weight().t()?).fuse([first.bias().unwrap()], |acc, [b]| (acc + b).silu())?;
        Linear::from(second).forward(&hidden)
    })?;
    let worst = ours.iter().zip(&theirs).map(|(ours, theirs)| (ours / theirs - 1.0).abs()).fold(0.0, f32::max);
    println!("from {} to {}; candle's reaches {}; they differ by at most {worst:e}", ours[0], ours[99], theirs[99]);
    assert!(ours[99] < ours[0] / 20.0 && worst < 1e-3);
    Ok(())
}
