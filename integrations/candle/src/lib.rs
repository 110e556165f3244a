#![doc = include_str!("../README.md")]

#[cfg(feature = "cuda")]
mod cuda;
mod storage;

pub use anygemm;
use anygemm::{Expr, Gemm, Precision};
use candle_core::{DType, Error, Result, Tensor, bail};

use crate::storage::{Lent, with_element};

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
    operands: [&'t Tensor; 2],
    dtype: Option<DType>,
    precision: Precision,
}

impl<'t> Product<'t> {
    /// `a × b`.
    pub fn new(a: &'t Tensor, b: &'t Tensor) -> Self {
        Self { operands: [a, b], dtype: None, precision: Precision::Full }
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
        self.run([], |gemm, []| gemm)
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
        self.run(tensors, |gemm, leaves| gemm.epilogue(|acc| epilogue(acc, leaves)))
    }

    fn run<const N: usize>(
        self,
        tensors: [&Tensor; N],
        finish: impl for<'a> FnOnce(Gemm<'a>, [Expr<'a>; N]) -> Gemm<'a>,
    ) -> Result<Tensor> {
        let [a, b] = self.operands;
        if a.rank() < 2 || b.rank() < 2 {
            bail!("the operands are {:?} and {:?}, but each needs two axes or more: unsqueeze it", a.dims(), b.dims());
        }
        if a.dtype() != b.dtype() {
            bail!("the operands are {:?} and {:?}, but they must have one type: use to_dtype", a.dtype(), b.dtype());
        }
        let (home, device) = (a.device(), device(a.device())?);
        let lend = |tensor| Lent::new(tensor, home, &device);
        let (operands, tensors) = ([lend(a)?, lend(b)?], tensors.into_iter().map(lend).collect::<Result<Vec<_>>>()?);
        let leaves = tensors.iter().map(Lent::expr).collect::<Result<Vec<_>>>()?;

        let gemm = with_element!(a.dtype(), T => Gemm::new(operands[0].view::<T>()?, operands[1].view::<T>()?));
        let gemm = finish(gemm.precision(self.precision), std::array::from_fn(|index| leaves[index].clone()));
        let layout = gemm.output_layouts().map_err(Error::wrap)?[0];
        let dtype = match (self.dtype, a.dtype()) {
            (Some(chosen), _) => chosen,
            (_, DType::U8) => match gemm.output_types().map_err(Error::wrap)?[0] {
                anygemm::DType::U32 => DType::U32,
                anygemm::DType::I32 | anygemm::DType::I64 => DType::I64,
                anygemm::DType::F32 => DType::F32,
                _ => DType::F64,
            },
            (_, DType::F8E4M3) => DType::BF16,
            (_, same) => same,
        };
        with_element!(dtype, T => storage::compute::<T>(&gemm, layout, home))
    }
}
