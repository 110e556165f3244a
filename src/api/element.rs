//! The Rust types that a matrix can hold, and their link to the run-time [`DType`].

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use kernels::problem::DType;
use num_complex::Complex;

/// A type that a matrix can hold. There is one for each [`DType`].
///
/// ```
/// use anygemm::{Complex, DType, Element, bf16};
///
/// assert_eq!((bf16::DTYPE, Complex::<i8>::DTYPE), (DType::Bf16, DType::Ci8));
/// ```
pub trait Element: bytemuck::Pod + std::fmt::Debug + Send + Sync + sealed::Sealed {
    /// This type as a run-time value.
    const DTYPE: DType;
}

/// The types that can be multiplied by `B`, and what [`matmul`](crate::matmul) returns for them.
///
/// ```
/// let device = anygemm::Device::best()?;
/// let (a, b) = (device.upload(&[255u8], [1, 1])?, device.upload(&[-128i8], [1, 1])?);
/// assert_eq!(anygemm::matmul(&a, &b)?.to_vec()?, [-32640i32]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "anygemm cannot multiply {Self} by {B}",
    note = "both must be bf16, f16, f32, f64 or a complex float; or any mix of 8-bit floats, of i8 and u8, or of their \
            complex forms"
)]
pub trait Times<B: Element>: Element {
    /// The product's type.
    type Output: Element;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident $(, by $other:ty => $output:ty)*;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        $(impl Times<$other> for $type {
            type Output = $output;
        })*
    )*};
}

elements! {
    bf16: Bf16, by Self => Self;
    f16: F16, by Self => Self;
    f32: F32, by Self => Self;
    f64: F64, by Self => Self;
    F8E4M3: E4m3, by Self => bf16, by F8E5M2 => bf16;
    F8E5M2: E5m2, by Self => bf16, by F8E4M3 => bf16;
    i8: I8, by Self => i32, by u8 => i32;
    u8: U8, by Self => u32, by i8 => i32;
    i32: I32;
    u32: U32;
    i64: I64;
    u64: U64;
    Complex<f32>: C32, by Self => Self;
    Complex<f64>: C64, by Self => Self;
    Complex<i8>: Ci8, by Self => Complex<i32>, by Complex<u8> => Complex<i32>;
    Complex<u8>: Cu8, by Self => Complex<i32>, by Complex<i8> => Complex<i32>;
    Complex<i32>: Ci32;
    Complex<i64>: Ci64;
}
