//! The formats of quantised weights that one word names, and how each is stored.

use std::fmt;
use std::str::FromStr;

use kernels::problem::encoding::{Codes, Encoding, Scales};
use kernels::problem::{DType, Error, Result};

/// The rows and columns that share a scale in [`Format::Fp8Block`], and the group of the integer formats.
pub(super) const USUAL_GROUP: u16 = 128;

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident $name:literal $codes:expr, $scales:expr, $group:expr;)*) => {
        /// A format of quantised weights. It prints and parses as its name in lower case, such as `q4_k`.
        ///
        /// ```
        /// assert_eq!("Q4_K".parse(), Ok(anygemm::Format::Q4K));
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $variant,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn encoding(self) -> Encoding {
                use {Codes::*, DType::{Bf16, F16, F32, I8}, Scales::*};
                match self {
                    $(Self::$variant => Encoding::new($codes, $scales, $group),)*
                }
            }
        }

        impl fmt::Display for Format {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }
    };
}

formats! {
    /// Symmetric 4-bit integers, with a bf16 scale for each 128.
    Int4 "int4" Integer(4), Float(Bf16), USUAL_GROUP;
    /// Symmetric 8-bit integers, with a bf16 scale for each 128.
    Int8 "int8" Integer(8), Float(Bf16), USUAL_GROUP;
    /// 4-bit floats, with a power of two for each 32. GGUF has it too.
    Mxfp4 "mxfp4" E2m1, Float(Bf16), 32;
    /// 4-bit floats, with an e4m3 scale for each 16 and an f32 one for the matrix.
    Nvfp4 "nvfp4" E2m1, Relative(DType::E4m3), 16;
    /// e4m3, with an f32 scale for each 128 × 128.
    Fp8Block "fp8_block" E4m3, Float(F32), USUAL_GROUP;
    /// GGUF's 4 bits, with a scale for each 32.
    Q4_0 "q4_0" Integer(4), Float(F16), 32;
    /// GGUF's 4 bits, with a scale and a minimum for each 32.
    Q4_1 "q4_1" Integer(4), Minimum, 32;
    /// GGUF's 5 bits, with a scale for each 32.
    Q5_0 "q5_0" Integer(5), Float(F16), 32;
    /// GGUF's 5 bits, with a scale and a minimum for each 32.
    Q5_1 "q5_1" Integer(5), Minimum, 32;
    /// GGUF's 8 bits, with a scale for each 32.
    Q8_0 "q8_0" Integer(8), Float(F16), 32;
    /// GGUF's 2 bits, in blocks of 256.
    Q2K "q2_k" Integer(2), RelativeMinimum(4), 16;
    /// GGUF's 3 bits, in blocks of 256.
    Q3K "q3_k" Integer(3), Relative(I8), 16;
    /// GGUF's 4 bits, in blocks of 256.
    Q4K "q4_k" Integer(4), RelativeMinimum(8), 32;
    /// GGUF's 5 bits, in blocks of 256.
    Q5K "q5_k" Integer(5), RelativeMinimum(8), 32;
    /// GGUF's 6 bits, in blocks of 256.
    Q6K "q6_k" Integer(6), Relative(I8), 16;
    /// GGUF's table of 16 numbers, with a scale for each 32.
    Iq4Nl "iq4_nl" NonLinear, Float(F16), 32;
    /// GGUF's table of 16 numbers, in blocks of 256.
    Iq4Xs "iq4_xs" NonLinear, Relative(I8), 32;
}

impl Format {
    /// The weights and the bytes of one block in a GGUF file; none for a format that GGUF lacks.
    ///
    /// ```
    /// assert_eq!(anygemm::Format::Q4K.gguf_block(), Some([256, 144]));
    /// ```
    pub fn gguf_block(self) -> Option<[usize; 2]> {
        Some(match self {
            Self::Mxfp4 => [32, 17],
            Self::Q4_0 | Self::Iq4Nl => [32, 18],
            Self::Q4_1 => [32, 20],
            Self::Q5_0 => [32, 22],
            Self::Q5_1 => [32, 24],
            Self::Q8_0 => [32, 34],
            Self::Q2K => [256, 84],
            Self::Q3K => [256, 110],
            Self::Q4K => [256, 144],
            Self::Q5K => [256, 176],
            Self::Q6K => [256, 210],
            Self::Iq4Xs => [256, 136],
            Self::Int4 | Self::Int8 | Self::Nvfp4 | Self::Fp8Block => return None,
        })
    }

    /// The average bytes of a weight on a device, with its share of the scales.
    ///
    /// ```
    /// assert_eq!(anygemm::Format::Q4_0.weight_bytes(), 18.0 / 32.0);
    /// ```
    pub fn weight_bytes(self) -> f64 {
        self.encoding().weight_bytes()
    }

    /// The names of the formats that pass a test.
    pub(super) fn names(test: impl Fn(Self) -> bool) -> String {
        Vec::from_iter(Self::ALL.iter().filter(|&&format| test(format)).map(Self::to_string)).join(", ")
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.iter().copied().find(|format| format.to_string().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| {
            Error::invalid(format!("there is no format {text:?}: choose from {}", Self::names(|_| true)))
        })
    }
}
