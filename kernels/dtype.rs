//! The element types, as run-time values.

use std::fmt;

/// The type of a matrix's elements. It prints and parses as `bf16`, `f16` or `f32`.
///
/// ```
/// use anygemm::DType;
///
/// assert_eq!("bf16".parse::<DType>()?.size(), 2);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// The upper half of an f32.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] = &[Self::Bf16, Self::F16, Self::F32];

    /// The bytes of one element.
    pub const fn size(self) -> usize {
        self.bytes() as usize
    }

    /// The largest finite value.
    pub(crate) fn largest(self) -> f64 {
        match self {
            Self::Bf16 => half::bf16::MAX.into(),
            Self::F16 => half::f16::MAX.into(),
            Self::F32 => f32::MAX.into(),
        }
    }

    pub(crate) const fn bytes(self) -> u32 {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::F32 => "f32",
        })
    }
}
