//! An array as a file stores it, and its conversion to a type that the library multiplies.

use std::fmt;
use std::path::Path;

use anygemm::{DType, Layout, bf16, f16};
use rayon::prelude::*;

use super::{npy, tensors};
use crate::error::{Result, bad_input};
use crate::memory::{Host, Number, with_type};
use crate::output::{note, sizes};

/// The type of a stored element. Integers have 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Bf16,
    F16,
    F32,
    F64,
    Signed(usize),
    Unsigned(usize),
}

impl Scalar {
    pub fn size(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
        }
    }

    /// The library's type, if it needs no conversion.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Bf16 => Some(DType::Bf16),
            Self::F16 => Some(DType::F16),
            Self::F32 => Some(DType::F32),
            Self::F64 | Self::Signed(_) | Self::Unsigned(_) => None,
        }
    }

    fn value(self, bits: u64) -> f64 {
        match self {
            Self::Bf16 => bf16::from_bits(bits as u16).into(),
            Self::F16 => f16::from_bits(bits as u16).into(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::Signed(bytes) => ((bits << (64 - 8 * bytes)).cast_signed() >> (64 - 8 * bytes)) as f64,
            Self::Unsigned(_) => bits as f64,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Bf16 => "bf",
            Self::F16 | Self::F32 | Self::F64 => "f",
            Self::Signed(_) => "i",
            Self::Unsigned(_) => "u",
        };
        write!(f, "{kind}{}", 8 * self.size())
    }
}

pub struct Array {
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    /// Whether the first axis varies fastest.
    pub fortran: bool,
    pub big_endian: bool,
    /// Exactly the elements of `shape`.
    pub bytes: Vec<u8>,
}

impl Array {
    /// Reads `FILE.npy` or `FILE.safetensors:TENSOR`.
    pub fn read(name: &Path) -> Result<Self> {
        let array = match tensors::split(name) {
            Some((path, tensor)) => tensors::read(path, tensor).map_err(|why| (path, why)),
            None => npy::read(name).map_err(|why| (name, why)),
        };
        array.map_err(|(path, why)| bad_input!("{}: {why}", path.display()))
    }

    pub fn is_vector(&self) -> bool {
        self.shape.len() == 1
    }

    /// The layout of a factor.
    pub fn layout(&self, name: &str) -> Result<Layout> {
        match self.shape.len() {
            0 => Err(bad_input!("{name} is a scalar, but a factor needs 1 to 4 axes: reshape it to 1×1")),
            5.. => {
                Err(bad_input!("{name} is {}, but at most 4 axes are supported: merge batch axes", sizes(&self.shape)))
            }
            _ => Ok(Layout::new(&self.shape, &self.strides())?),
        }
    }

    /// The elements stay in the file's order; the strides say what that is.
    pub fn strides(&self) -> Vec<isize> {
        let stride = |axis: usize| match self.fortran {
            _ if self.bytes.is_empty() => 0,
            true => self.shape[..axis].iter().product(),
            false => self.shape[axis + 1..].iter().product(),
        };
        (0..self.shape.len()).map(stride).map(usize::cast_signed).collect()
    }

    /// Rounds each element once, to nearest, and says if any finite one becomes infinite.
    pub fn convert(self, name: &str, dtype: DType) -> Result<Host> {
        let stored = self.bytes.par_chunks_exact(self.scalar.size());
        let mut host = Host::zeros(dtype, stored.len())?;
        let overflows: usize = with_type!(dtype, T => {
            let converted = host.elements_mut::<T>().par_iter_mut().zip(stored).map(|(element, bytes)| {
                let value = self.scalar.value(self.bits(bytes));
                *element = round_once(value);
                usize::from(value.is_finite() && element.widen().is_infinite())
            });
            converted.sum()
        });
        if overflows > 0 {
            note!("warning: {dtype} is too narrow for {overflows} of {name}'s values, which became infinite");
        }
        Ok(host)
    }

    fn bits(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }
}

/// A narrow type is reached through f32. Rounding to the odd neighbour there keeps that step from making a tie.
fn round_once<T: Number>(value: f64) -> T {
    let near = value as f32;
    let settled = T::PRECISION == f32::MANTISSA_DIGITS || f64::from(near) == value || near.to_bits() & 1 == 1;
    T::nearest(match value > f64::from(near) {
        _ if settled => near,
        true => near.next_up(),
        false => near.next_down(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_just_past_a_tie_rounds_away_from_it() {
        assert_eq!(round_once::<f16>(2049.0).to_f32(), 2048.0);
        assert_eq!(round_once::<f16>(2_049.000_000_001).to_f32(), 2050.0);
        assert_eq!(round_once::<bf16>(-258.999_999_999).to_f32(), -258.0);
    }
}
