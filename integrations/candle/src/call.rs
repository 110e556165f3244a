//! A product as plain data, which can be run now and kept for its gradients.

use anygemm::{Expr, Gemm, Precision};
use candle_core::op::BackpropOp;
use candle_core::{DType, Error, Result, Shape, Storage, Tensor, bail};

use crate::quantised::QuantisedWeights;
use crate::storage::{self, Lent, with_element};

/// B.
#[derive(Clone, Debug)]
pub enum Right {
    Dense(Tensor),
    Quantised { weights: QuantisedWeights, is_transposed: bool },
}

impl Right {
    pub fn t(&self) -> Result<Self> {
        Ok(match self {
            Self::Dense(tensor) => Self::Dense(tensor.t()?),
            Self::Quantised { weights, is_transposed } => {
                Self::Quantised { weights: weights.clone(), is_transposed: !is_transposed }
            }
        })
    }

    pub fn dense(&self) -> Option<&Tensor> {
        if let Self::Dense(tensor) = self { Some(tensor) } else { None }
    }
}

/// The sizes of groups, which divide A's rows or else K.
#[derive(Clone)]
pub struct Groups {
    pub sizes: Tensor,
    pub along_k: bool,
}

/// An epilogue, built on placeholders for the product and for each of a call's tensors.
#[derive(Clone)]
pub struct Epilogue {
    pub variables: Vec<Expr<'static>>,
    pub results: Vec<Expr<'static>>,
}

pub fn variable() -> Expr<'static> {
    Expr::placeholder(anygemm::DType::F32, [1])
}

#[derive(Clone)]
pub struct Call {
    pub a: Tensor,
    pub b: Right,
    pub groups: Option<Groups>,
    pub precision: Precision,
    pub tensors: Vec<Tensor>,
    pub epilogue: Option<Epilogue>,
}

impl Call {
    pub fn plain(a: &Tensor, b: Right, groups: Option<Groups>, precision: Precision) -> Self {
        Self { a: a.clone(), b, groups, precision, tensors: Vec::new(), epilogue: None }
    }

    /// Queues each result into new contiguous memory. One without a type of its own gets the default.
    pub fn run(&self, dtypes: &[Option<DType>]) -> Result<Vec<(Storage, Shape)>> {
        let (home, device) = (self.a.device(), crate::device(self.a.device())?);
        let lend = |tensor| Lent::new(tensor, home, &device);
        let (a, b) = (lend(&self.a)?, self.b.dense().map(lend).transpose()?);
        let sizes = self.groups.as_ref().map(|groups| lend(&groups.sizes)).transpose()?;
        let tensors = self.tensors.iter().map(lend).collect::<Result<Vec<_>>>()?;

        let b = match (&self.b, &b) {
            (Right::Quantised { weights, is_transposed: true }, _) => weights.factor().t(),
            (Right::Quantised { weights, .. }, _) => weights.factor(),
            (_, dense) => dense.as_ref().expect("it is lent").factor()?,
        };
        let mut gemm = Gemm::new(a.factor()?, b).precision(self.precision);
        if let (Some(Groups { along_k, .. }), Some(sizes)) = (&self.groups, &sizes) {
            gemm = with_element!(sizes.dtype(), I => match along_k {
                true => gemm.groups_along_k(sizes.view::<I>()?),
                false => gemm.groups(sizes.view::<I>()?),
            }; U32 u32, I32 i32, I64 i64);
        }
        if let Some(Epilogue { variables, results }) = &self.epilogue {
            let leaves = tensors.iter().map(Lent::expr).collect::<Result<Vec<_>>>()?;
            gemm = gemm.epilogue(|acc| Expr::substitute(results, variables, &[vec![acc], leaves].concat()));
        }

        let (layouts, mut blanks) = (gemm.output_layouts().map_err(Error::wrap)?, Vec::new());
        for (index, (&layout, dtype)) in layouts.iter().zip(dtypes).enumerate() {
            blanks.push(storage::blank(dtype.map_or_else(|| self.default_type(&gemm, index), Ok)?, layout, home)?);
        }
        let outputs = blanks.iter_mut().zip(&layouts).map(|(blank, &layout)| blank.output(&device, layout));
        outputs.collect::<anygemm::Result<Vec<_>>>().and_then(|outputs| gemm.run(outputs)).map_err(Error::wrap)?;
        Ok(blanks
            .into_iter()
            .zip(layouts)
            .map(|(blank, layout)| (blank.into_storage(), layout.shape().into()))
            .collect())
    }

    /// The results as tensors that track no gradients.
    pub fn detached(&self, dtypes: &[Option<DType>]) -> Result<Vec<Tensor>> {
        let tensor = |(storage, shape): (_, Shape)| Tensor::from_storage(storage, shape, BackpropOp::none(), false);
        Ok(self.run(dtypes)?.into_iter().map(tensor).collect())
    }

    fn default_type(&self, gemm: &Gemm<'_>, output: usize) -> Result<DType> {
        Ok(match self.a.dtype() {
            DType::U8 => match gemm.output_types().map_err(Error::wrap)?[output] {
                anygemm::DType::U32 => DType::U32,
                anygemm::DType::I32 | anygemm::DType::I64 => DType::I64,
                anygemm::DType::F32 => DType::F32,
                _ => DType::F64,
            },
            DType::F8E4M3 => DType::BF16,
            same => same,
        })
    }

    pub fn check(&self) -> Result<()> {
        let (a, Some(b)) = (&self.a, self.b.dense()) else { return Ok(()) };
        if a.rank() < 2 || b.rank() < 2 {
            bail!("the operands are {:?} and {:?}, but each needs two axes or more: unsqueeze it", a.dims(), b.dims());
        }
        if a.dtype() != b.dtype() {
            bail!("the operands are {:?} and {:?}, but they must have one type: use to_dtype", a.dtype(), b.dtype());
        }
        Ok(())
    }
}
