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
            complex forms; or bf16, f16 or f32 and a quantised matrix; or bf16 or f16 and i8 or an 8-bit float"
)]
pub trait Times<B: Element>: Element {
    /// The product's type.
    type Output: Element;
}

/// The element type of a [`Quantised`](crate::Quantised) operand. It has no values of its own.
///
/// ```
/// use anygemm::{Code, Device, Factor, Format, Quantised};
///
/// let w = Quantised::quantise(&Device::cpu().zeros::<f32>([8, 32])?, Format::Int8)?;
/// let upper: Factor<'_, Code> = w.rows(..4)?;
/// assert_eq!(upper.dequantise::<f32>()?.shape(), [4, 32]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Code(u8);

/// The element type of an operand whose own type is known only at run time: see [`Factor::erased`](crate::Factor::erased).
/// It has no values of its own.
///
/// ```
/// use anygemm::{Device, Erased, Factor, Gemm};
///
/// let x = Device::best()?.upload(&[3.0f32], [1, 1])?;
/// let any: Factor<'_, Erased> = Factor::from(&x).erased();
/// assert_eq!(Gemm::new(any, any.t()).compute::<f32>()?.to_vec()?, [9.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Erased(u8);

/// Evaluates an expression in which a name stands for the Rust type of a [`DType`], for code that learns its types at run
/// time.
///
/// ```
/// use anygemm::{DType, with_element};
///
/// assert_eq!(with_element!("complex64".parse::<DType>()?, T => size_of::<T>()), 8);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_element!($dtype, $name in [
            $crate::bf16, $crate::f16, f32, f64, $crate::F8E4M3, $crate::F8E5M2, $crate::F8E8M0, i8, u8, i32, u32, i64, u64,
            $crate::Complex<f32>, $crate::Complex<f64>, $crate::Complex<i8>, $crate::Complex<u8>, $crate::Complex<i32>,
            $crate::Complex<i64>, $crate::ComplexI4
        ] => $body)
    };
    ($dtype:expr, $name:ident in [$($type:ty),*] => $body:expr) => {
        match $dtype {
            $(<$type as $crate::Element>::DTYPE => {
                type $name = $type;
                $body
            })*
            other => unreachable!("{other} is not among the listed types"),
        }
    };
}

/// A scale of the microscaling formats: a power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN.
///
/// ```
/// assert_eq!(anygemm::F8E8M0::from_bits(130).to_f32(), 8.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct F8E8M0(u8);

impl F8E8M0 {
    /// 2 to the power of `bits` − 127. 255 stands for NaN.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The byte that stores it.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Its value, which is exact.
    pub fn to_f32(self) -> f32 {
        crate::runtime::cpu::widen_e8m0(self.0)
    }
}

/// A complex sample of two 4-bit integers in one byte, as radio telescopes record it: the real part in the lower half,
/// and both in two's complement.
///
/// ```
/// use anygemm::{Complex, ComplexI4, Device, matmul};
///
/// let z = Device::best()?.upload(&[ComplexI4::from_bits(0x3e)], [1, 1])?; // −2 + 3i
/// assert_eq!(matmul(&z, z.t().conj())?.to_vec()?, [Complex::new(13, 0)]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct ComplexI4(u8);

impl ComplexI4 {
    /// The sample whose parts are the nearest to these from −8 to 7.
    pub fn saturating(number: Complex<i8>) -> Self {
        let [re, im] = [number.re, number.im].map(|part| part.clamp(-8, 7).cast_unsigned());
        Self(im << 4 | re & 0xf)
    }

    /// The sample that this byte stores.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The byte that stores it.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Its value.
    pub const fn to_complex(self) -> Complex<i8> {
        Complex::new((self.0 << 4).cast_signed() >> 4, self.0.cast_signed() >> 4)
    }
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
    bf16: Bf16, by Self => Self, by Code => Self, by i8 => Self, by F8E4M3 => Self, by F8E5M2 => Self;
    f16: F16, by Self => Self, by Code => Self, by i8 => Self, by F8E4M3 => Self, by F8E5M2 => Self;
    f32: F32, by Self => Self, by Code => Self;
    Code: U8, by bf16 => bf16, by f16 => f16, by f32 => f32, by Self => bf16;
    Erased: U8;
    F8E8M0: E8m0;
    f64: F64, by Self => Self;
    F8E4M3: E4m3, by bf16 => bf16, by f16 => f16, by Self => bf16, by F8E5M2 => bf16;
    F8E5M2: E5m2, by bf16 => bf16, by f16 => f16, by Self => bf16, by F8E4M3 => bf16;
    i8: I8, by bf16 => bf16, by f16 => f16, by Self => i32, by u8 => i32;
    u8: U8, by Self => u32, by i8 => i32;
    i32: I32;
    u32: U32;
    i64: I64;
    u64: U64;
    Complex<f32>: C32, by Self => Self;
    Complex<f64>: C64, by Self => Self;
    Complex<i8>: Ci8, by Self => Complex<i32>, by Complex<u8> => Complex<i32>, by ComplexI4 => Complex<i32>;
    Complex<u8>: Cu8, by Self => Complex<i32>, by Complex<i8> => Complex<i32>, by ComplexI4 => Complex<i32>;
    ComplexI4: Ci4, by Self => Complex<i32>, by Complex<i8> => Complex<i32>, by Complex<u8> => Complex<i32>;
    Complex<i32>: Ci32;
    Complex<i64>: Ci64;
}
