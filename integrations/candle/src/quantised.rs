//! candle's quantised tensors as anygemm's weights.

use std::sync::Arc;

use anygemm::{Checkpoint, Erased, Factor, Format, Layout, Quantised, Stored};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Error, Result, bail};

/// The [N, K] weights of a `QTensor`, or a batch of them, repacked once on its device. Clones share the memory.
///
/// Unlike candle's `QMatMul`, a product with them takes bf16, f16 or f32 as it is, and does not quantise it.
///
/// ```
/// use anygemm_candle::{Product, QuantisedWeights};
/// use candle_core::quantized::{GgmlDType, QTensor};
/// use candle_core::{DType, Device, Tensor};
///
/// let x = Tensor::ones((2, 32), DType::F32, &Device::Cpu)?;
/// let w = QuantisedWeights::new(&QTensor::quantize(&x, GgmlDType::Q4_0)?)?;
/// assert_eq!(Product::quantised(&x, &w).compute()?.to_vec2::<f32>()?, [[32.; 2]; 2]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantisedWeights(Arc<Quantised>);

impl QuantisedWeights {
    /// Copies the tensor, which may then be dropped. No weight changes.
    pub fn new(tensor: &QTensor) -> Result<Self> {
        let format = match tensor.dtype() {
            GgmlDType::Q4_0 => Format::Q4_0,
            GgmlDType::Q4_1 => Format::Q4_1,
            GgmlDType::Q5_0 => Format::Q5_0,
            GgmlDType::Q5_1 => Format::Q5_1,
            GgmlDType::Q8_0 => Format::Q8_0,
            GgmlDType::Q2K => Format::Q2K,
            GgmlDType::Q3K => Format::Q3K,
            GgmlDType::Q4K => Format::Q4K,
            GgmlDType::Q5K => Format::Q5K,
            GgmlDType::Q6K => Format::Q6K,
            other => bail!("{other:?} is not a format of quantised weights: dequantize the tensor"),
        };
        let (device, bytes) = (crate::device(&tensor.device())?, tensor.data()?);
        let checkpoint = Checkpoint::Gguf { format, blocks: Stored::new("the QTensor", &bytes) };
        let matrix =
            Layout::row_major(tensor.shape().dims()).and_then(|shape| Quantised::new(&device, shape, checkpoint));
        Ok(Self(Arc::new(matrix.map_err(Error::wrap)?)))
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.0.shape()
    }

    pub(crate) fn factor(&self) -> Factor<'_, Erased> {
        Factor::from(&*self.0).erased()
    }
}
