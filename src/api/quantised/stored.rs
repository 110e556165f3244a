//! The tensors of a quantised matrix, as a checkpoint holds them.

use kernels::problem::{DType, Error, Result, require, text};

use super::format::Format;
use crate::api::element::Element;

/// One tensor of a checkpoint. Errors call it by its name.
///
/// ```
/// use anygemm::{DType, Stored, f16};
///
/// let typed = Stored::new("scales", &[f16::ONE]);
/// assert_eq!(typed, Stored { name: "scales", dtype: DType::F16, bytes: &[0x00, 0x3c] });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    /// What the checkpoint calls it.
    pub name: &'a str,
    /// The type of its elements. That of packed codes is not looked at, unless a variant says so.
    pub dtype: DType,
    /// Its elements in row-major order, little-endian and with any alignment.
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// A tensor whose elements are in a slice of their own type.
    pub fn new<T: Element>(name: &'a str, elements: &'a [T]) -> Self {
        Self { name, dtype: T::DTYPE, bytes: bytemuck::cast_slice(elements) }
    }

    /// Checks that it has `shape`, in elements of `size` bytes.
    pub(super) fn require_shape(self, shape: [usize; 3], size: usize) -> Result<()> {
        let (needed, shown) =
            (shape.into_iter().fold(size, usize::saturating_mul), &shape[usize::from(shape[0] == 1)..]);
        require!(
            self.bytes.len() == needed,
            "{} has {} bytes, but must be {} of {size} bytes each, which is {needed}: check the shape, the format and \
             the group size",
            self.name,
            self.bytes.len(),
            text::sizes(shown)
        );
        Ok(())
    }

    /// Checks that its type is one of `types`.
    pub(super) fn require_type(self, types: &[DType]) -> Result<()> {
        if types.contains(&self.dtype) {
            return Ok(());
        }
        let names = Vec::from_iter(types.iter().map(DType::to_string)).join(" or ");
        Err(Error::unsupported(format!("{} holds {}, but must hold {names}", self.name, self.dtype)))
    }

    /// The bytes of the `index`th run of `size`.
    pub(super) fn run(self, index: usize, size: usize) -> &'a [u8] {
        &self.bytes[index * size..][..size]
    }

    pub(super) fn word(self, index: usize) -> u32 {
        u32::from_le_bytes(self.bytes.as_chunks().0[index])
    }
}

/// The tensors that make up a quantised [N, K] matrix, for [`Quantised::new`](crate::Quantised::new). For a batch, such
/// as a layer's experts, each tensor holds that of each matrix, one after the other.
///
/// A `group` is the columns that share a scale: a multiple of 16, or `None` for all of K. The last group may be short.
/// G stands for the number of groups. Scales are bf16, f16 or f32 unless a variant says otherwise.
///
/// ```
/// use anygemm::{Checkpoint, Device, Quantised, Stored, f16};
///
/// let (codes, zeros, scales) = ([0x9999_9999_u32; 4], [7u32], [f16::from_f32(0.5)]);
/// let gptq = Checkpoint::Gptq {
///     bits: 4,
///     group: Some(32),
///     version: 1,
///     qweight: Stored::new("qweight", &codes),
///     qzeros: Stored::new("qzeros", &zeros),
///     scales: Stored::new("scales", &scales),
///     g_idx: None,
/// };
/// assert_eq!(Quantised::new(&Device::best()?, [1, 32], gptq)?.dequantise::<f32>()?.to_vec()?, [0.5; 32]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Checkpoint<'a> {
    /// A tensor of a GGUF file. K must be a multiple of its format's block.
    Gguf {
        /// Any that has a [`gguf_block`](Format::gguf_block).
        format: Format,
        /// The blocks, row after row.
        blocks: Stored<'a>,
    },
    /// GPTQ's w = (q − z)·s.
    Gptq {
        /// 4 or 8.
        bits: u32,
        /// The configuration's `group_size`.
        group: Option<usize>,
        /// 1, which stores z − 1; or 2, which the configuration calls `gptq_v2`.
        version: u32,
        /// Words of [K·bits/32, N], with the first k in the low bits.
        qweight: Stored<'a>,
        /// Words of [G, N·bits/32].
        qzeros: Stored<'a>,
        /// [G, N].
        scales: Stored<'a>,
        /// The group of each column, as i32 or i64. Act-order needs it.
        g_idx: Option<Stored<'a>>,
    },
    /// AWQ's 4-bit w = (q − z)·s, in its `gemm` layout.
    Awq {
        /// The configuration's `group_size`.
        group: Option<usize>,
        /// Words of [K, N/8].
        qweight: Stored<'a>,
        /// Words of [G, N/8].
        qzeros: Stored<'a>,
        /// [G, N].
        scales: Stored<'a>,
    },
    /// The integers of compressed-tensors: w = (q − z)·s.
    CompressedTensors {
        /// 4 or 8.
        bits: u32,
        /// The configuration's `group_size`.
        group: Option<usize>,
        /// `weight_packed`, which is i32 [N, K·bits/32]; or `weight`, which is i8 [N, K].
        weight: Stored<'a>,
        /// [N, G], or without groups also one number.
        scale: Stored<'a>,
        /// i32 [N·bits/32, G], or i8 of the scale's shape.
        zero_point: Option<Stored<'a>>,
        /// As GPTQ's.
        g_idx: Option<Stored<'a>>,
    },
    /// MXFP4 as safetensors files hold it. K must be a multiple of 32.
    Mxfp4 {
        /// Bytes of [N, K/2], with the even k in the low nibble.
        weight: Stored<'a>,
        /// [N, K/32], as e8m0 or as u8.
        scale: Stored<'a>,
    },
    /// NVFP4. K must be a multiple of 16.
    Nvfp4 {
        /// Bytes of [N, K/2], with the even k in the low nibble.
        weight: Stored<'a>,
        /// [N, K/16], as e4m3 or as u8.
        scale: Stored<'a>,
        /// One f32.
        global_scale: Stored<'a>,
        /// False for ModelOpt's `weight_scale_2`, which multiplies; true for `weight_global_scale`, which divides.
        divides: bool,
    },
    /// 8-bit floats, times their scale.
    Fp8 {
        /// e4m3 or e5m2 [N, K].
        weight: Stored<'a>,
        /// One for each block; without blocks, one for each row or one in all. It may be e8m0 too.
        scale: Stored<'a>,
        /// The configuration's rows and columns of a block. The columns are a `group`.
        block: Option<[usize; 2]>,
    },
}
