//! The types of A and B as users name them: `bf16`, a pair such as `u8xi8` or `bf16xq4_k`, or f32 data at a
//! precision such as `tf32`.

use std::fmt;
use std::str::FromStr;

use anygemm::{DType, Format, Precision};

use crate::error::{Error, Result};

const PRECISIONS: [(&str, Precision); 2] = [("tf32", Precision::Tf32), ("tf32x3", Precision::Tf32x3)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    /// The types of A and of B. A quantised one has the other's, or else bf16.
    pub types: [DType; 2],
    pub formats: [Option<Format>; 2],
    pub precision: Precision,
}

impl Input {
    pub const fn of(dtype: DType) -> Self {
        Self::pair(dtype, dtype)
    }

    pub const fn pair(a: DType, b: DType) -> Self {
        Self { types: [a, b], formats: [None; 2], precision: Precision::Full }
    }

    pub const fn f32_as(precision: Precision) -> Self {
        Self { precision, ..Self::of(DType::F32) }
    }

    /// The input whose operands have these names, each of a type or of a format.
    fn named(names: [&str; 2]) -> Option<Self> {
        let (types, formats) = (names.map(|name| name.parse().ok()), names.map(|name| name.parse().ok()));
        let is_float = |dtype| matches!(dtype, DType::Bf16 | DType::F16 | DType::F32);
        // `int8` names a type too, which it is unless the other operand is a float.
        let (dtype, formats) = match (types, formats) {
            ([Some(dtype), _], [_, b @ Some(_)]) if is_float(dtype) => (dtype, [None, b]),
            ([_, Some(dtype)], [a @ Some(_), _]) if is_float(dtype) => (dtype, [a, None]),
            ([Some(a), Some(b)], _) => return Some(Self::pair(a, b)),
            (_, [Some(Format::Fp8Block), Some(Format::Fp8Block)]) => (DType::Bf16, formats),
            _ => return None,
        };
        Some(Self { formats, ..Self::of(dtype) })
    }

    pub fn is_quantised(self) -> bool {
        self.formats != [None; 2]
    }

    pub fn is_complex(self) -> bool {
        self.types[0].is_complex()
    }

    pub fn is_integer(self) -> bool {
        self.types.iter().all(|dtype| dtype.is_integer())
    }

    pub fn is_fp8(self) -> bool {
        self.types.iter().all(|dtype| matches!(dtype, DType::E4m3 | DType::E5m2))
            || self.formats.iter().all(Option::is_some)
    }

    pub fn is_double(self) -> bool {
        self.types[0].part() == DType::F64
    }

    /// D's type unless another is asked for. The error lists the pairs that can be multiplied.
    pub fn output(self) -> Result<DType> {
        Ok(self.types[0].product(self.types[1])?)
    }

    /// The types that D may have without an epilogue, the default first.
    pub fn outputs(self) -> Result<Vec<DType>> {
        let default = self.output()?;
        let others: &[DType] = match default {
            _ if self.is_fp8() => &[DType::F16, DType::F32],
            DType::Bf16 | DType::F16 => &[DType::F32],
            DType::I32 => &[DType::I64, DType::F32, DType::F64],
            DType::U32 => &[DType::I32, DType::I64, DType::F32, DType::F64],
            DType::Ci32 => &[DType::Ci64, DType::C32, DType::C64],
            _ => &[],
        };
        Ok([&[default], others].concat())
    }

    /// Refuses a D that only an epilogue could give.
    pub fn require_output(self, output: DType) -> Result<()> {
        let outputs = self.outputs()?;
        if outputs.contains(&output) {
            return Ok(());
        }
        let names: Vec<_> = outputs.iter().map(DType::to_string).collect();
        Err(Error::Unsupported(format!("{self} inputs give no {output} output: choose {}", names.join(" or ")).into()))
    }
}

impl FromStr for Input {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase();
        if let Some(&(_, precision)) = PRECISIONS.iter().find(|&&(known, _)| known == name) {
            return Ok(Self::f32_as(precision));
        }
        // The x in `complex64` is not the separator of a pair.
        let pairs = name.match_indices(['x', '×']).map(|(at, x)| (&name[..at], &name[at + x.len()..]));
        let mut readings = pairs.chain([(&*name, &*name)]);
        readings.find_map(|(a, b)| Self::named([a, b])).ok_or_else(|| {
            let names = DType::ALL.iter().map(DType::to_string).chain(PRECISIONS.map(|(name, _)| name.into()));
            let names = names.collect::<Vec<_>>().join(", ");
            let formats = Vec::from_iter(Format::ALL.iter().map(Format::to_string)).join(", ");
            format!(
                "there is no type {text:?}: choose from {names}, or give A and B one each, as in u8xi8. \
                 A format of quantised weights follows the type of A, as in bf16xq4_k: choose from {formats}"
            )
        })
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |side: usize| self.formats[side].map_or(self.types[side].to_string(), |format| format.to_string());
        match (PRECISIONS.iter().find(|&&(_, precision)| precision == self.precision), [0, 1].map(name)) {
            (Some((name, _)), _) => f.write_str(name),
            (None, [a, b]) if a == b => write!(f, "{a}"),
            (None, [a, b]) => write!(f, "{a}x{b}"),
        }
    }
}
