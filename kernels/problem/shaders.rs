//! What a Vulkan driver offers its compute shaders. It is asked of each device, since no table could know them all.

use super::dtype::DType;

/// The types of A and B that cooperative matrices are asked for.
pub const MATRIX_TYPES: [DType; 4] = [DType::F16, DType::Bf16, DType::I8, DType::U8];
/// The bits of the floats that have modes of their own.
pub const FLOAT_WIDTHS: [u32; 3] = [16, 32, 64];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shaders {
    /// The lanes of a sub-group, if every kernel can be held to one size of at most 32.
    pub lanes: Option<u8>,
    /// M, N and K of the cooperative matrices for each of [`MATRIX_TYPES`], with sums of 32 bits.
    pub matrices: [Option<[u8; 3]>; 4],
    /// For each of [`FLOAT_WIDTHS`], whether a kernel may ask to keep subnormals, to keep infinities, NaNs and the sign
    /// of zero, and to round to nearest even.
    pub keeps_subnormals: [bool; 3],
    pub keeps_specials: [bool; 3],
    pub rounds_to_even: [bool; 3],
    /// The 32-bit words of push constants.
    pub pushed_words: u8,
}

impl Shaders {
    /// M, N and K of the cooperative matrices that multiply `dtype`.
    pub fn shape(&self, dtype: DType) -> Option<[u32; 3]> {
        let index = MATRIX_TYPES.iter().position(|&known| known == dtype)?;
        self.matrices[index].map(|shape| shape.map(u32::from))
    }
}
