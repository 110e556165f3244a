//! The element types of files, and single numbers of them. An f64 cannot hold every 64-bit integer, so integers are
//! read and written as i128.

use std::fmt;
use std::ops::RangeInclusive;

use anygemm::DType;
use bytemuck::pod_read_unaligned as read;

use crate::memory::Host;
use crate::number;

/// The type of a stored element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Known(DType),
    I16,
    U16,
    Bool,
}

impl Scalar {
    /// An integer of 1, 2, 4 or 8 bytes.
    pub fn integer(signed: bool, bytes: usize) -> Self {
        let [if_signed, if_unsigned] = match bytes {
            1 => [DType::I8, DType::U8].map(Self::Known),
            2 => [Self::I16, Self::U16],
            4 => [DType::I32, DType::U32].map(Self::Known),
            _ => [DType::I64, DType::U64].map(Self::Known),
        };
        if signed { if_signed } else { if_unsigned }
    }

    /// The library's type that holds it in memory.
    pub fn dtype(self) -> DType {
        match self {
            Self::Known(dtype) => dtype,
            Self::I16 | Self::U16 => DType::I32,
            Self::Bool => DType::I8,
        }
    }

    /// The bytes of an element in a file.
    pub fn size(self) -> usize {
        if matches!(self, Self::I16 | Self::U16) { 2 } else { self.dtype().size() }
    }

    /// The bytes of a real element in a file, or of one part of a complex one.
    pub fn part_size(self) -> usize {
        self.size() / number::parts(self.dtype())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(dtype) => dtype.fmt(f),
            Self::I16 => f.write_str("i16"),
            Self::U16 => f.write_str("u16"),
            Self::Bool => f.write_str("bool"),
        }
    }
}

/// The values of an integer type, or of its parts.
pub fn range(dtype: DType) -> RangeInclusive<i128> {
    let count = 1_i128 << (8 * dtype.part().size());
    match dtype.part() {
        DType::U8 | DType::U32 | DType::U64 => 0..=count - 1,
        _ => -count / 2..=count / 2 - 1,
    }
}

/// The number at `place` of an integer memory.
pub fn integer_at(host: &Host, place: usize) -> i128 {
    let part = host.dtype().part();
    let bytes = &host.bytes()[place * part.size()..][..part.size()];
    match part {
        DType::I8 => read::<i8>(bytes).into(),
        DType::U8 => read::<u8>(bytes).into(),
        DType::I32 => read::<i32>(bytes).into(),
        DType::U32 => read::<u32>(bytes).into(),
        DType::I64 => read::<i64>(bytes).into(),
        _ => read::<u64>(bytes).into(),
    }
}

/// Fills the `bytes` of one integer, signed or not, whose type holds `value`.
pub fn store_integer(value: i128, bytes: &mut [u8]) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
    if cfg!(target_endian = "big") {
        bytes.reverse();
    }
}
