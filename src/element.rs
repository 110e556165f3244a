//! The Rust types that a matrix can hold, and their link to the run-time [`DType`].

use half::{bf16, f16};

use crate::DType;

/// A type that a matrix can hold: [`bf16`], [`f16`](struct@f16) or `f32`.
///
/// ```
/// use anygemm::{DType, Element, bf16};
///
/// assert_eq!(bf16::DTYPE, DType::Bf16);
/// ```
pub trait Element: bytemuck::Pod + std::fmt::Debug + Send + Sync + sealed::Sealed {
    /// This type as a run-time value.
    const DTYPE: DType;
    /// What [`matmul`](crate::matmul) returns for two matrices of this type.
    type Output: Element;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident => $output:ty,)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Output = $output;
        }
    )*};
}

elements! {
    bf16: Bf16 => bf16,
    f16: F16 => f16,
    f32: F32 => f32,
}
