//! The element types, as run-time values.

use super::error::{Error, Result};
use super::method;
use std::fmt;

macro_rules! types {
    ($($(#[$doc:meta])* $variant:ident $name:literal $bytes:literal $part:ident,)*; $($(#[$index_doc:meta])* $index:ident $index_name:literal $index_bytes:literal $index_part:ident,)*) => {
        /// The type of a matrix's elements. It prints and parses as its name in lower case, and also parses from
        /// the names of NumPy and PyTorch, such as `float16`.
        ///
        /// ```
        /// use anygemm::DType;
        ///
        /// assert_eq!("bf16".parse::<DType>()?.size(), 2);
        /// assert_eq!(DType::Ci8.part(), DType::I8);
        /// assert_eq!(DType::U8.product(DType::I8)?, DType::I32);
        /// # Ok::<(), anygemm::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
            $($(#[$index_doc])* $index,)*
        }

        impl DType {
            /// Every type that can be stored as well as computed with.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The type of a complex number's real and imaginary part. A real type is its own.
            #[must_use]
            #[inline]
            pub const fn part(self) -> Self {
                match self {
                    $(Self::$variant => Self::$part,)*
                    $(Self::$index => Self::$index_part,)*
                }
            }

            #[doc(hidden)]
            #[inline]
            pub const fn bytes(self) -> u32 {
                match self {
                    $(Self::$variant => $bytes,)*
                    $(Self::$index => $index_bytes,)*
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)*
                    $(Self::$index => $index_name,)*
                })
            }
        }
    };
}

types! {
    /// The upper half of an f32.
    Bf16 "bf16" 2 Bf16,
    /// IEEE half precision.
    F16 "f16" 2 F16,
    /// IEEE single precision.
    F32 "f32" 4 F32,
    /// IEEE double precision.
    F64 "f64" 8 F64,
    /// An 8-bit float with 4 bits of exponent. It reaches 448, and has no infinity.
    E4m3 "e4m3" 1 E4m3,
    /// The upper half of an f16.
    E5m2 "e5m2" 1 E5m2,
    /// −128 to 127.
    I8 "i8" 1 I8,
    /// 0 to 255.
    U8 "u8" 1 U8,
    /// The sum of integer products.
    I32 "i32" 4 I32,
    /// The sum of u8 × u8.
    U32 "u32" 4 U32,
    /// For whole numbers that pass 32 bits.
    I64 "i64" 8 I64,
    /// Two f32, the real part first.
    C32 "c32" 8 F32,
    /// Two f64.
    C64 "c64" 16 F64,
    /// Two i8.
    Ci8 "ci8" 2 I8,
    /// Two u8.
    Cu8 "cu8" 2 U8,
    /// Two i32.
    Ci32 "ci32" 8 I32,
    /// Two i64.
    Ci64 "ci64" 16 I64,
    ;
    /// For device addresses alone.
    U64 "u64" 8 U64,
    /// A power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN. It is for scales, so an epilogue can read it but not store it.
    E8m0 "e8m0" 1 E8m0,
    /// Two numbers from −8 to 7 in one byte, the real part in its lower half. It can be read but not stored, and its
    /// parts are read as i8.
    Ci4 "ci4" 1 I8,
}

impl DType {
    /// The bytes of one element.
    #[inline]
    pub const fn size(self) -> usize {
        self.bytes() as usize
    }

    /// The type of a product with `other`, as `Times` has it; or a list of the pairs that have one.
    pub fn product(self, other: Self) -> Result<Self> {
        let refusal = || Error::unsupported(format!("{self} × {other} is not supported: {}", method::PAIRS));
        method::outputs([self, other]).first().copied().ok_or_else(refusal)
    }

    /// Whether an element has a real and an imaginary part.
    #[inline]
    pub const fn is_complex(self) -> bool {
        self.parts() == 2
    }

    /// Whether an element, or each of its parts, is a whole number.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.part(), Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64 | Self::U64)
    }

    #[doc(hidden)]
    #[inline]
    pub const fn parts(self) -> u32 {
        if matches!(self, Self::Ci4) { 2 } else { self.bytes() / self.part().bytes() }
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// The complex type that has two of this type's parts, if there is one.
    #[doc(hidden)]
    pub fn complex(self) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.is_complex() && dtype.part() == self.part())
    }

    /// Whether it is an integer type in which a value out of range is a fault. The 8-bit ones clamp instead.
    #[doc(hidden)]
    #[inline]
    pub fn is_strict(self) -> bool {
        self.is_integer() && self.part().bytes() >= 4
    }

    /// The least and the largest finite value of a part. Those of i64 are rounded.
    #[doc(hidden)]
    #[inline]
    pub fn range(self) -> [f64; 2] {
        let most = match self.part() {
            Self::I8 if self == Self::Ci4 => return [-8.0, 7.0],
            Self::I8 => return [i8::MIN.into(), i8::MAX.into()],
            Self::U8 => return [0.0, u8::MAX.into()],
            Self::I32 => return [i32::MIN.into(), i32::MAX.into()],
            Self::U32 => return [0.0, u32::MAX.into()],
            Self::I64 => return [i64::MIN as f64, i64::MAX as f64],
            Self::Bf16 => half::bf16::MAX.into(),
            Self::F16 => half::f16::MAX.into(),
            Self::F32 => f32::MAX.into(),
            Self::E8m0 => return [0.0, 2_f64.powi(127)],
            Self::E4m3 => 448.0,
            Self::E5m2 => 57344.0,
            _ => f64::MAX,
        };
        [-most, most]
    }
}
