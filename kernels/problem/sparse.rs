//! How a 2:4 matrix is stored. Of each four neighbours along K two are kept, in a matrix of half the width. Their two
//! positions take four bits of a matrix of *indices*.
//!
//! The indices lie as NVIDIA's sparse instructions want them: 16 rows by 64 of K fill 32 words, one for each lane.
//! They are XORed with [`BLANK`], so that the zeros which a copy reads outside the matrix are valid positions.

use std::ops::{Add, Div, Mul, Rem};

use super::dtype::DType;

/// The rows and the K of 32 words of indices. A matrix is padded to whole blocks.
pub const BLOCK: [u32; 2] = [16, 64];
/// The rows and the K for each row and column of the indices.
pub const INDEX_SHRINK: [u32; 2] = [BLOCK[0], 2];
/// Positions 0 and 1 in every group.
pub const BLANK: u32 = 0x4444_4444;

/// The row and column of the word with the indices of a group that starts at `k`, and their first bit in it.
pub fn locate<T>(dtype: DType, [row, k]: [T; 2]) -> ([T; 2], T)
where
    T: Copy + Add<Output = T> + Mul<u32, Output = T> + Div<u32, Output = T> + Rem<u32, Output = T>,
{
    let (lower, within) = (row / 8 % 2, k % BLOCK[1]);
    let (lane, bit) = match dtype.bytes() {
        1 => (within / 32 * 2 + lower, k % 32),
        _ => (within / 16, lower * 16 + k % 16),
    };
    ([row / BLOCK[0], k / BLOCK[1] * 32 + row % 8 * 4 + lane], bit)
}
