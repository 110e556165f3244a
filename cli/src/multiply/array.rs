//! An array as a file stores it, and its conversion to a type that the library multiplies.

use std::fmt;
use std::path::Path;

use anygemm::{DType, Layout};
use rayon::prelude::*;

use super::{npy, tensors};
use crate::error::{Result, bad_input};
use crate::memory::Host;
use crate::number::{self, Format, parts};
use crate::output::{note, sizes, sizes_or_scalar};

/// The type of a stored element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Known(DType),
    /// An integer of this many bytes that the library lacks.
    Signed(usize),
    Unsigned(usize),
    Bool,
}

impl Scalar {
    pub fn integer(signed: bool, bytes: usize) -> Self {
        match (signed, bytes) {
            (true, 1) => Self::Known(DType::I8),
            (false, 1) => Self::Known(DType::U8),
            (true, 4) => Self::Known(DType::I32),
            (false, 4) => Self::Known(DType::U32),
            (true, _) => Self::Signed(bytes),
            (false, _) => Self::Unsigned(bytes),
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Known(dtype) => dtype.size(),
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
            Self::Bool => 1,
        }
    }

    /// The library's type, if it needs no conversion.
    pub fn dtype(self) -> Option<DType> {
        if let Self::Known(dtype) = self { Some(dtype) } else { None }
    }

    /// The type of its real and imaginary parts, or itself if it is real.
    fn part(self) -> Self {
        self.dtype().map_or(self, |dtype| Self::Known(dtype.part()))
    }

    /// One real number, from bytes in the machine's order.
    fn value(self, bytes: &[u8]) -> f64 {
        match self {
            Self::Known(dtype) => {
                let mut line = [0.0];
                number::load(dtype, bytes, 0, 0, &mut line);
                line[0]
            }
            Self::Signed(2) => bytemuck::pod_read_unaligned::<i16>(bytes).into(),
            Self::Unsigned(2) => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
            Self::Signed(_) => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
            Self::Unsigned(_) => bytemuck::pod_read_unaligned::<u64>(bytes) as f64,
            Self::Bool => bytes[0].into(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(dtype) => dtype.fmt(f),
            Self::Signed(bytes) => write!(f, "i{}", 8 * bytes),
            Self::Unsigned(bytes) => write!(f, "u{}", 8 * bytes),
            Self::Bool => f.write_str("bool"),
        }
    }
}

pub struct Array {
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    /// Whether the first axis varies fastest.
    pub fortran: bool,
    /// Whether a last axis of 2, which `shape` no longer has, holds real and imaginary parts.
    paired: bool,
    /// Exactly the elements, in the machine's byte order.
    bytes: Vec<u8>,
}

impl Array {
    pub fn new(scalar: Scalar, shape: Vec<usize>, fortran: bool, big_endian: bool, mut bytes: Vec<u8>) -> Self {
        if big_endian != cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(scalar.part().size()).for_each(<[u8]>::reverse);
        }
        Self { scalar, shape, fortran, paired: false, bytes }
    }

    /// Reads `FILE.npy` or `FILE.safetensors:TENSOR`.
    pub fn read(name: &Path) -> Result<Self> {
        let array = match tensors::split(name) {
            Some((path, tensor)) => tensors::read(path, tensor).map_err(|why| (path, why)),
            None => npy::read(name).map_err(|why| (name, why)),
        };
        array.map_err(|(path, why)| bad_input!("{}: {why}", path.display()))
    }

    /// Files have no complex integers, so a real array that is to become those has its parts along the last axis.
    pub fn read_as(mut self, name: &str, dtype: DType) -> Result<Self> {
        match (self.is_complex(), dtype.is_complex()) {
            (true, false) => Err(bad_input!(
                "{name} holds {}, and {dtype} has no imaginary part: choose a complex type",
                self.scalar
            )),
            (false, true) if dtype.is_integer() => match self.shape.pop_if(|size| *size == 2) {
                Some(_) => Ok(Self { paired: true, ..self }),
                None => Err(bad_input!(
                    "{name} is {}, but {dtype} reads a last axis of 2 as (re, im): stack the parts along one",
                    sizes_or_scalar(&self.shape)
                )),
            },
            _ => Ok(self),
        }
    }

    fn is_complex(&self) -> bool {
        self.paired || self.scalar.dtype().is_some_and(DType::is_complex)
    }

    /// Whether `dtype` holds every number exactly.
    pub fn fits(&self, dtype: DType) -> bool {
        let (part, format) = (self.scalar.part(), Format::of(dtype));
        self.bytes.chunks_exact(part.size()).map(|bytes| part.value(bytes)).all(|value| format.round(value) == value)
    }

    /// The elements in the file's order, if they are integers. Those past 2⁵³ are rounded.
    pub fn integers(&self) -> Option<Vec<i64>> {
        let whole = match self.scalar {
            Scalar::Known(dtype) => dtype.is_integer() && !dtype.is_complex(),
            other => other != Scalar::Bool,
        };
        whole
            .then(|| self.bytes.chunks_exact(self.scalar.size()).map(|bytes| self.scalar.value(bytes) as i64).collect())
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

    /// Rounds each number once, to nearest, and says if any lies beyond the type.
    pub fn convert(self, name: &str, dtype: DType) -> Result<Host> {
        let (part, stored_parts) = (self.scalar.part(), 1 + usize::from(self.is_complex()));
        let count = self.bytes.len() / part.size() / stored_parts;
        let mut host = Host::zeros(dtype, count)?;
        let planar = self.paired && self.fortran;
        if part == Scalar::Known(dtype.part()) && stored_parts == parts(dtype) && !planar {
            host.bytes_mut().copy_from_slice(&self.bytes);
            return Ok(host);
        }
        let (format, [step, apart]) = (Format::of(dtype), if planar { [1, count] } else { [stored_parts, 1] });
        let elements = host.bytes_mut().par_chunks_exact_mut(dtype.size()).enumerate().map(|(position, element)| {
            let numbers = element.chunks_exact_mut(dtype.part().size()).take(stored_parts).enumerate();
            let beyond = numbers.map(|(index, number)| {
                let value = part.value(&self.bytes[(position * step + index * apart) * part.size()..][..part.size()]);
                number::store(dtype, value, number);
                usize::from(format.overflows(value))
            });
            beyond.sum::<usize>()
        });
        if let overflows @ 1.. = elements.sum::<usize>() {
            let fate = if format.saturates { "were clamped" } else { "became infinite" };
            note!("warning: {dtype} is too narrow for {overflows} of {name}'s values, which {fate}");
        }
        Ok(host)
    }
}
