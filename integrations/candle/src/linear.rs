//! Layers that stand in for `candle_nn::Linear` and for `QMatMul`.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, Module, Result, Tensor};
use candle_nn::VarBuilder;

use crate::{Product, QuantisedWeights};

/// x·weightᵀ + bias in one kernel, with the interface of `candle_nn::Linear`.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
///
/// let (weight, bias) = (Tensor::new(&[[1f32, 2.], [3., 4.]], &Device::Cpu)?, Tensor::new(&[1f32, 0.], &Device::Cpu)?);
/// let layer = anygemm_candle::Linear::new(weight, Some(bias));
/// assert_eq!(layer.forward(&Tensor::new(&[[10f32, 1.]], &Device::Cpu)?)?.to_vec2::<f32>()?, [[13., 34.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    /// `weight` is [outputs, inputs].
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias }
    }

    /// The weights.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, if it has one.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weights = self.weight.t()?;
        by_rows(x, |rows| with_bias(Product::new(rows, &weights), self.bias()))
    }
}

/// As `candle_nn::linear`, with the same names and initial values.
pub fn linear(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> Result<Linear> {
    linear_b(inputs, outputs, true, variables)
}

/// As `candle_nn::linear_no_bias`.
pub fn linear_no_bias(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> Result<Linear> {
    linear_b(inputs, outputs, false, variables)
}

/// As `candle_nn::linear_b`.
pub fn linear_b(inputs: usize, outputs: usize, has_bias: bool, variables: VarBuilder<'_>) -> Result<Linear> {
    candle_nn::linear_b(inputs, outputs, has_bias, variables).map(Linear::from)
}

/// A linear layer with the weights of any `QTensor`. Gradients reach its input and its bias.
///
/// ```
/// use candle_core::quantized::{GgmlDType, QTensor};
/// use candle_core::{DType, Device, Module, Tensor};
///
/// let x = Tensor::ones((1, 32), DType::F32, &Device::Cpu)?;
/// let layer = anygemm_candle::QuantisedLinear::new(&QTensor::quantize(&x, GgmlDType::Q4_0)?, None)?;
/// assert_eq!(layer.forward(&x)?.to_vec2::<f32>()?, [[32.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantisedLinear {
    weights: Weights,
    bias: Option<Tensor>,
}

#[derive(Clone, Debug)]
enum Weights {
    Quantised(QuantisedWeights),
    /// The transpose of a tensor that a GGUF file holds as floats.
    Dense(Tensor),
}

impl QuantisedLinear {
    /// `weight` is [outputs, inputs].
    pub fn new(weight: &QTensor, bias: Option<Tensor>) -> Result<Self> {
        let weights = match weight.dtype() {
            GgmlDType::F32 | GgmlDType::F16 | GgmlDType::BF16 => {
                Weights::Dense(weight.dequantize(&weight.device())?.t()?)
            }
            _ => Weights::Quantised(QuantisedWeights::new(weight)?),
        };
        Ok(Self { weights, bias })
    }
}

impl Module for QuantisedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        by_rows(x, |rows| match &self.weights {
            Weights::Quantised(weights) => with_bias(Product::quantised(rows, weights), self.bias.as_ref()),
            Weights::Dense(weights) => {
                with_bias(Product::new(&rows.to_dtype(weights.dtype())?, weights), self.bias.as_ref())?
                    .to_dtype(x.dtype())
            }
        })
    }
}

fn with_bias(product: Product<'_>, bias: Option<&Tensor>) -> Result<Tensor> {
    bias.map_or_else(|| product.compute(), |bias| product.fuse([bias], |acc, [bias]| acc + bias))
}

/// Applies `layer` to all rows of `x` as one matrix, so that the weights are read once.
fn by_rows(x: &Tensor, layer: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (inputs, mut shape) = (x.dim(D::Minus1)?, x.dims().to_vec());
    shape.pop();
    let rows = if x.rank() == 2 { x.clone() } else { x.reshape((shape.iter().product::<usize>(), inputs))? };
    let result = layer(&rows)?;
    shape.push(result.dim(D::Minus1)?);
    result.reshape(shape)
}
