#![doc = include_str!("../README.md")]

mod call;
#[cfg(feature = "cuda")]
mod cuda;
mod gradient;
mod linear;
mod quantised;
mod storage;

pub use anygemm;
use anygemm::{Expr, Precision};
use candle_core::{DType, Result, Tensor, bail};

use crate::call::{Call, Epilogue, Groups, Right, variable};
pub use crate::linear::{Linear, QuantisedLinear, linear, linear_b, linear_no_bias};
pub use crate::quantised::QuantisedWeights;

/// `a × b`, as `Tensor::broadcast_matmul` gives it, for tensors of any strides.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
///
/// let x = Tensor::ones((5, 2, 3), DType::BF16, &Device::Cpu)?;
/// let y = anygemm_candle::matmul(&x, &x.get(0)?.t()?)?;
/// assert_eq!((y.dims(), y.dtype()), (&[5, 2, 2][..], DType::BF16));
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Product::new(a, b).compute()
}

/// The anygemm device that multiplies the tensors of `device`. That of a CUDA device holds the compiled kernels and the
/// workspace, and is kept, with candle's stream and context, until the process ends.
///
/// ```
/// assert_eq!(anygemm_candle::device(&candle_core::Device::Cpu)?, anygemm::Device::cpu());
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn device(device: &candle_core::Device) -> Result<anygemm::Device> {
    match device {
        candle_core::Device::Cpu => Ok(anygemm::Device::cpu()),
        #[cfg(feature = "cuda")]
        candle_core::Device::Cuda(gpu) => cuda::device(gpu),
        _ => bail!(
            "anygemm-candle cannot reach {:?}: it works on the CPU and, with its feature `cuda`, on CUDA",
            device.location()
        ),
    }
}

/// A product of two tensors, with a choice of its type, its precision and its epilogue.
///
/// ```
/// use anygemm_candle::Product;
/// use candle_core::{DType, Device, Tensor};
///
/// let x = Tensor::ones((1, 257), DType::BF16, &Device::Cpu)?;
/// let y = Product::new(&x, &x.t()?).dtype(DType::F32).compute()?;
/// assert_eq!(y.to_vec2::<f32>()?, [[257.]]); // bf16 has no such number
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a product does nothing until it is computed"]
pub struct Product<'t> {
    a: &'t Tensor,
    b: Second<'t>,
    sizes: Option<&'t Tensor>,
    dtype: Option<DType>,
    precision: Precision,
}

#[derive(Clone, Copy, Debug)]
enum Second<'t> {
    Tensor(&'t Tensor),
    Weights(&'t QuantisedWeights),
}

impl<'t> Product<'t> {
    /// `a × b`.
    pub fn new(a: &'t Tensor, b: &'t Tensor) -> Self {
        Self { a, b: Second::Tensor(b), sizes: None, dtype: None, precision: Precision::Full }
    }

    /// `x × weightsᵀ`, as a layer has it. [`QuantisedWeights`] has an example.
    pub fn quantised(x: &'t Tensor, weights: &'t QuantisedWeights) -> Self {
        Self { b: Second::Weights(weights), ..Self::new(x, x) }
    }

    /// Multiplies the first `sizes[0]` rows of `a` by the first matrix of `b`, and so on, as a layer of experts does.
    ///
    /// ```
    /// # use candle_core::{Device, Tensor};
    /// let x = Tensor::new(&[[1f32], [1.], [1.]], &Device::Cpu)?;
    /// let experts = Tensor::new(&[[[2f32]], [[3.]]], &Device::Cpu)?;
    /// let y = anygemm_candle::Product::new(&x, &experts).groups(&Tensor::new(&[2u32, 1], &Device::Cpu)?).compute()?;
    /// assert_eq!(y.to_vec2::<f32>()?, [[2.], [2.], [3.]]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn groups(self, sizes: &'t Tensor) -> Self {
        Self { sizes: Some(sizes), ..self }
    }

    /// Sets the result's type. It is otherwise that of the operands, except bf16 for f8e4m3. For u8 it is u32 if that
    /// holds every possible result, and otherwise i64, or a float if there can be fractions.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Lets tensor cores multiply f32 operands with fewer bits. candle's own switches for that have no effect here.
    ///
    /// ```
    /// # use candle_core::{Device, Tensor};
    /// let x = Tensor::new(&[[3f32]], &Device::Cpu)?;
    /// let y = anygemm_candle::Product::new(&x, &x).precision(anygemm::Precision::Tf32).compute()?;
    /// assert_eq!(y.to_vec2::<f32>()?, [[9.]]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The product, in a new contiguous tensor.
    pub fn compute(self) -> Result<Tensor> {
        Ok(gradient::tracked(self.call(), &[self.dtype])?.remove(0))
    }

    /// What `epilogue` makes of the product and of `tensors`, in a new contiguous tensor. The product itself is never
    /// stored. Each of `tensors` arrives as an expression that broadcasts, so a vector has a value for each column.
    ///
    /// ```
    /// # use anygemm_candle::Product;
    /// # use candle_core::{Device, Tensor};
    /// let (q, k) = (Tensor::new(&[[1f32]], &Device::Cpu)?, Tensor::new(&[[3f32], [3.], [9.]], &Device::Cpu)?);
    /// let mask = Tensor::new(&[0., 0., f32::NEG_INFINITY], &Device::Cpu)?;
    /// let weights = Product::new(&q, &k.t()?).fuse([&mask], |acc, [mask]| (acc * 0.125 + mask).softmax())?;
    /// assert_eq!(weights.to_vec2::<f32>()?, [[0.5, 0.5, 0.]]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn fuse<const N: usize>(
        self,
        tensors: [&Tensor; N],
        epilogue: impl for<'a> FnOnce(Expr<'a>, [Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        let call = self.fused(tensors, |acc, leaves| [epilogue(acc, leaves)]);
        Ok(gradient::tracked(call, &[self.dtype])?.remove(0))
    }

    /// As [`fuse`](Self::fuse), with up to four results of one product, which have these `dtypes`.
    ///
    /// ```
    /// # use anygemm_candle::{Product, anygemm::Each};
    /// # use candle_core::{DType, Device, Tensor};
    /// let x = Tensor::new(&[[1f32], [-2.]], &Device::Cpu)?;
    /// let [y, peaks] = Product::new(&x, &x.t()?)
    ///     .fuse_several([], [DType::BF16, DType::F32], |acc, []| [acc.relu(), acc.largest_abs(Each::Row)])?;
    /// assert_eq!((y.dims(), peaks.to_vec2::<f32>()?), (&[2, 2][..], vec![vec![2.], vec![4.]]));
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn fuse_several<const N: usize, const RESULTS: usize>(
        self,
        tensors: [&Tensor; N],
        dtypes: [DType; RESULTS],
        epilogue: impl for<'a> FnOnce(Expr<'a>, [Expr<'a>; N]) -> [Expr<'a>; RESULTS],
    ) -> Result<[Tensor; RESULTS]> {
        if let Some(dtype) = self.dtype.filter(|dtype| dtypes.first() != Some(dtype)) {
            bail!("the product's type is set to {dtype:?}, but its results are {dtypes:?}: leave out dtype()");
        }
        let results = gradient::tracked(self.fused(tensors, epilogue), &dtypes.map(Some))?;
        Ok(std::array::from_fn(|index| results[index].clone()))
    }

    fn call(self) -> Call {
        let b = match self.b {
            Second::Tensor(tensor) => Right::Dense(tensor.clone()),
            Second::Weights(weights) => Right::Quantised { weights: weights.clone(), is_transposed: true },
        };
        Call::plain(self.a, b, self.sizes.map(|sizes| Groups { sizes: sizes.clone(), along_k: false }), self.precision)
    }

    fn fused<const N: usize, const RESULTS: usize>(
        self,
        tensors: [&Tensor; N],
        epilogue: impl FnOnce(Expr<'static>, [Expr<'static>; N]) -> [Expr<'static>; RESULTS],
    ) -> Call {
        let (acc, leaves) = (variable(), tensors.map(|_| variable()));
        let (variables, results) = ([&[acc.clone()][..], &leaves].concat(), epilogue(acc, leaves).into());
        Call {
            tensors: tensors.map(Tensor::clone).into(),
            epilogue: Some(Epilogue { variables, results }),
            ..self.call()
        }
    }
}
