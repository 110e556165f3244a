//! `anygemm_weights`: a quantised or 2:4 sparse matrix that a device holds in a form of its own.

use std::ffi::{c_char, c_void};

use anygemm::{
    Checkpoint, DType, Device, Erased, Factor, Layout, Quantised, Result, Sparse, Stored, bf16, f16, with_element,
};

use crate::device::Named;
use crate::matrix::{Described, Operand};
use crate::pointers::{given, hand_out, host, take_back, text};
use crate::status::{Status, about, invalid};
use crate::types::dtype;

pub enum Weights {
    Quantised(Quantised),
    SparseBf16(Sparse<bf16>),
    SparseF16(Sparse<f16>),
    SparseI8(Sparse<i8>),
}

impl Weights {
    pub fn factor(&self) -> Factor<'_, Erased> {
        match self {
            Self::Quantised(matrix) => Factor::from(matrix).erased(),
            Self::SparseBf16(matrix) => Factor::from(matrix).erased(),
            Self::SparseF16(matrix) => Factor::from(matrix).erased(),
            Self::SparseI8(matrix) => Factor::from(matrix).erased(),
        }
    }
}

/// `anygemm_tensor`.
#[repr(C)]
struct Tensor {
    data: *const c_void,
    bytes: usize,
    dtype: i32,
}

impl Tensor {
    /// # Safety
    /// The tensor's data is null, or has that many bytes.
    unsafe fn read(&self, name: &'static str) -> Result<Stored<'_>> {
        // SAFETY: the caller vouches for it.
        let bytes = unsafe { host(self.data.cast(), self.bytes) };
        dtype(self.dtype).and_then(|dtype| Ok(Stored { name, dtype, bytes: bytes? })).map_err(about(name))
    }

    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn optional(&self, name: &'static str) -> Result<Option<Stored<'_>>> {
        // SAFETY: the caller vouches for it.
        (!self.data.is_null()).then(|| unsafe { self.read(name) }).transpose()
    }
}

/// `anygemm_checkpoint`.
#[repr(C)]
pub struct Tensors {
    format: *const c_char,
    rows: usize,
    columns: usize,
    matrices: usize,
    bits: u32,
    group: usize,
    block_rows: usize,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    g_idx: Tensor,
    global_scale: Tensor,
}

impl Tensors {
    /// # Safety
    /// The header's terms.
    unsafe fn upload(&self, device: &Device) -> Result<Quantised> {
        let &Self { rows, columns, matrices, bits, group, block_rows, .. } = self;
        let (group, block) = ((group > 0).then_some(group), (group > 0).then_some([block_rows.max(1), group]));
        // SAFETY: the caller vouches for the text and the tensors.
        let checkpoint = unsafe {
            let (format, weight) = (text("the format", self.format)?.to_lowercase(), self.weight.read("weight")?);
            let (scale, zeros) = (|| self.scale.read("scale"), || self.zero_point.read("zero_point"));
            let (zero_point, g_idx) = (self.zero_point.optional("zero_point")?, self.g_idx.optional("g_idx")?);
            match &*format {
                "gptq" | "gptq_v2" => {
                    let version = if format == "gptq" { 1 } else { 2 };
                    Checkpoint::Gptq {
                        bits,
                        group,
                        version,
                        qweight: weight,
                        qzeros: zeros()?,
                        scales: scale()?,
                        g_idx,
                    }
                }
                "awq" => Checkpoint::Awq { group, qweight: weight, qzeros: zeros()?, scales: scale()? },
                "compressed-tensors" => {
                    Checkpoint::CompressedTensors { bits, group, weight, scale: scale()?, zero_point, g_idx }
                }
                "mxfp4" if !self.scale.data.is_null() => Checkpoint::Mxfp4 { weight, scale: scale()? },
                "nvfp4" | "compressed-tensors-nvfp4" => {
                    let global_scale = self.global_scale.read("global_scale")?;
                    Checkpoint::Nvfp4 { weight, scale: scale()?, global_scale, divides: format != "nvfp4" }
                }
                "fp8" => Checkpoint::Fp8 { weight, scale: scale()?, block },
                other => {
                    let unknown = |_| invalid!("there is no format {other:?}: choose one that anygemm.h lists");
                    Checkpoint::Gguf { format: other.parse().map_err(unknown)?, blocks: weight }
                }
            }
        };
        let shape = if matrices > 0 { Layout::from([matrices, rows, columns]) } else { [rows, columns].into() };
        Quantised::new(device, shape, checkpoint)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_weights_load(
    device: *const Named,
    checkpoint: *const Tensors,
    weights: *mut *mut Weights,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("weights", weights, || {
            given("the checkpoint", checkpoint)?.upload(&given("the device", device)?.device).map(Weights::Quantised)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_weights_quantise(
    device: *const Named,
    dense: *const Described,
    format: *const c_char,
    weights: *mut *mut Weights,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("weights", weights, || {
            let (device, dense) = (&given("the device", device)?.device, Operand::read("the matrix", dense)?);
            let format = text("the format", format)?.parse()?;
            if !matches!(dense.dtype, DType::Bf16 | DType::F16 | DType::F32) {
                return Err(invalid!("the matrix is {}, but only bf16, f16 and f32 can be quantised", dense.dtype));
            }
            with_element!(dense.dtype, T in [bf16, f16, f32] => Quantised::quantise(dense.view::<T>(device)?, format))
                .map(Weights::Quantised)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_weights_sparse(
    device: *const Named,
    dense: *const Described,
    prunes: i32,
    weights: *mut *mut Weights,
) -> Status {
    // SAFETY: the header's terms.
    unsafe {
        hand_out("weights", weights, || {
            let (device, dense) = (&given("the device", device)?.device, Operand::read("the matrix", dense)?);
            macro_rules! compressed {
                () => {
                    if prunes == 0 { Sparse::compress(dense.view(device)?) } else { Sparse::prune(dense.view(device)?) }
                };
            }
            match dense.dtype {
                DType::Bf16 => compressed!().map(Weights::SparseBf16),
                DType::F16 => compressed!().map(Weights::SparseF16),
                DType::I8 => compressed!().map(Weights::SparseI8),
                other => Err(invalid!("the matrix is {other}, but a 2:4 matrix holds bf16, f16 or i8")),
            }
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anygemm_weights_release(weights: *mut Weights) {
    // SAFETY: the header's terms.
    unsafe { take_back(weights) }
}
