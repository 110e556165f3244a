//! Quantised and 2:4 sparse matrices, which a device holds in a form of its own.

use std::path::PathBuf;
use std::sync::Arc;

use anygemm::{
    Checkpoint, DType, Device, Element, Erased, Factor, Layout, Quantised, Sparse, Stored, bf16, f16, with_element,
};
use anygemm_files::{Layer, Model};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Array;
use crate::devices::{self, on_stream};
use crate::dlpack;
use crate::errors::{Result, raise};

const FLOATS: [DType; 3] = [DType::Bf16, DType::F16, DType::F32];

trait Weights: Send + Sync {
    fn factor(&self) -> Factor<'_, Erased>;
    /// The dense matrix, as `dtype` if it has no type of its own.
    fn expand(&self, dtype: DType) -> Result<Array>;
}

impl Weights for Quantised {
    fn factor(&self) -> Factor<'_, Erased> {
        Factor::from(self).erased()
    }

    fn expand(&self, dtype: DType) -> Result<Array> {
        with_element!(dtype, T => Ok(Array::own(self.dequantise::<T>()?, Layout::row_major(self.shape())?)))
    }
}

impl<T: Element> Weights for Sparse<T> {
    fn factor(&self) -> Factor<'_, Erased> {
        Factor::from(self).erased()
    }

    fn expand(&self, _: DType) -> Result<Array> {
        Ok(Array::own(self.decompress()?, Layout::row_major(self.shape())?))
    }
}

#[pyclass(frozen, module = "anygemm")]
pub struct Packed {
    weights: Arc<dyn Weights>,
    pub device: Device,
    pub shape: Vec<usize>,
    #[pyo3(get)]
    is_transposed: bool,
    /// The bytes of a quantised matrix on its device.
    #[pyo3(get)]
    nbytes: Option<usize>,
}

impl From<Quantised> for Packed {
    fn from(matrix: Quantised) -> Self {
        let (device, shape, nbytes) = (matrix.device().clone(), matrix.shape().into(), Some(matrix.bytes()));
        Self { weights: Arc::new(matrix), device, shape, is_transposed: false, nbytes }
    }
}

impl<T: Element> From<Sparse<T>> for Packed {
    fn from(matrix: Sparse<T>) -> Self {
        let (device, shape) = (matrix.device().clone(), matrix.shape().into());
        Self { weights: Arc::new(matrix), device, shape, is_transposed: false, nbytes: None }
    }
}

impl Packed {
    pub fn factor(&self) -> Factor<'_, Erased> {
        if self.is_transposed { self.weights.factor().t() } else { self.weights.factor() }
    }
}

/// Has `pack` make weights of a `dense` matrix, on its device.
fn from_dense(
    py: Python<'_>,
    (dense, stream): (&Array, usize),
    pack: impl FnOnce(&Device) -> anygemm::Result<Packed> + Send,
) -> Result<Packed> {
    if dense.description.rank < 2 {
        raise!(
            PyValueError,
            "the weights have {} axes, but must be a matrix or a batch of them",
            dense.description.rank
        );
    }
    let device = devices::open(py, dense.description.place)?;
    py.detach(|| on_stream(&device, stream, || Ok(pack(&device)?)))
}

#[pymethods]
impl Packed {
    #[staticmethod]
    fn quantise(py: Python<'_>, dense: &Array, format: &str, stream: usize) -> Result<Self> {
        dense.require_one_of(&FLOATS, "weights to quantise")?;
        from_dense(py, (dense, stream), |device| {
            with_element!(dense.description.dtype, T in [bf16, f16, f32] => {
                Quantised::quantise(dense.view::<T>(device)?, format.parse()?).map(Self::from)
            })
        })
    }

    #[staticmethod]
    fn sparse(py: Python<'_>, dense: &Array, prunes: bool, stream: usize) -> Result<Self> {
        dense.require_one_of(&[DType::Bf16, DType::F16, DType::I8], "2:4 weights")?;
        from_dense(py, (dense, stream), |device| {
            with_element!(dense.description.dtype, T in [bf16, f16, i8] => {
                let view = dense.view::<T>(device)?;
                if prunes { Sparse::prune(view) } else { Sparse::compress(view) }.map(Self::from)
            })
        })
    }

    #[staticmethod]
    fn from_gguf(py: Python<'_>, blocks: &[u8], format: &str, shape: Vec<usize>, device: &str) -> Result<Self> {
        let checkpoint = Checkpoint::Gguf { format: format.parse()?, blocks: Stored::new("blocks", blocks) };
        let (device, shape) = (devices::open(py, device.parse()?)?, Layout::row_major(&shape)?);
        py.detach(|| on_stream(&device, 0, || Ok(Quantised::new(&device, shape, checkpoint)?.into())))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, layer: &str, device: &str) -> Result<Self> {
        let device = devices::open(py, device.parse()?)?;
        py.detach(|| match Model::open(&path)?.layer(layer)? {
            Layer::Quantised(layer) => on_stream(&device, 0, || Ok(layer.upload(&device)?.into())),
            Layer::Dense(tensor) => {
                raise!(PyValueError, "{layer} is not a quantised layer, but holds {}", tensor.dtype)
            }
        })
    }

    #[getter(shape)]
    fn python_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter(device)]
    fn device_name(&self) -> String {
        self.device.id().to_string()
    }

    fn transposed(&self) -> Self {
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
        shape.swap(rank - 2, rank - 1);
        Self {
            weights: self.weights.clone(),
            device: self.device.clone(),
            shape,
            is_transposed: !self.is_transposed,
            ..*self
        }
    }

    /// The dense matrix, which is not transposed.
    fn expand(&self, py: Python<'_>, dtype: &str, stream: usize) -> Result<Array> {
        let dtype = dlpack::type_named(dtype)?;
        py.detach(|| on_stream(&self.device, stream, || self.weights.expand(dtype)))
    }
}
