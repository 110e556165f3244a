//! Matrices whose element type is chosen at run time, on the host and on a device.

use std::fmt;

use anygemm::{DType, Device, Layout, Matrix, bf16, f16};

use super::host::{Float, Host, rounded};

/// The types that a [`Typed`] can have.
pub const FLOATS: &[DType] = &[DType::Bf16, DType::F16, DType::F32];

/// A host matrix whose memory holds values of `dtype` alone.
#[derive(Clone)]
pub struct Typed {
    pub dtype: DType,
    pub host: Host,
}

/// All of a [`Typed`]'s memory on a device, and the layout of its elements.
pub enum Uploaded {
    Bf16(Matrix<bf16>, Layout),
    F16(Matrix<f16>, Layout),
    F32(Matrix<f32>, Layout),
}

/// Evaluates `$body` with the memory and the layout of an [`Uploaded`], whatever its type.
#[macro_export]
macro_rules! with_memory {
    ($uploaded:expr, |$memory:pat_param, $layout:pat_param| $body:expr) => {
        match $uploaded {
            $crate::typed::Uploaded::Bf16($memory, $layout) => $body,
            $crate::typed::Uploaded::F16($memory, $layout) => $body,
            $crate::typed::Uploaded::F32($memory, $layout) => $body,
        }
    };
}

fn widened<T: Float>(values: Vec<T>) -> Vec<f32> {
    values.into_iter().map(T::into).collect()
}

impl Typed {
    /// Rounds `host` to `dtype`.
    pub fn new(dtype: DType, host: Host) -> Self {
        let memory = match dtype {
            DType::Bf16 => widened(rounded::<bf16>(&host.memory)),
            DType::F16 => widened(rounded::<f16>(&host.memory)),
            DType::F32 => host.memory,
            _ => panic!("the tests lack {dtype}"),
        };
        Self { dtype, host: Host { memory, ..host } }
    }

    pub fn upload(&self, device: &Device) -> Uploaded {
        match self.dtype {
            DType::Bf16 => Uploaded::Bf16(self.host.upload_memory(device), self.host.layout),
            DType::F16 => Uploaded::F16(self.host.upload_memory(device), self.host.layout),
            _ => Uploaded::F32(self.host.upload_memory(device), self.host.layout),
        }
    }
}

impl Uploaded {
    /// All the memory.
    pub fn download(&self) -> anygemm::Result<Vec<f32>> {
        with_memory!(self, |memory, _| memory.to_vec().map(widened))
    }
}

impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = self.host.layout;
        write!(f, "{} {layout} with strides {:?} at {}", self.dtype, layout.strides(), layout.offset())
    }
}
