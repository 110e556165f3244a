//! Memory whose element type is known only at run time, on the host and on a device. This is the one file that lists
//! the Rust type of each [`DType`].

use std::ops::Range;

use anygemm::{DType, Device, Element, Layout, Matrix, bf16, f16};
use rayon::prelude::*;

use crate::error::{Error, Result};

/// Downloads move this many elements at a time: few enough that the allocator reuses their memory.
const DOWNLOAD_CHUNK: usize = 1 << 20;

pub trait Number: Element {
    /// A NaN that no arithmetic produces.
    const CANARY: Self;
    /// The bits of the significand, the hidden one included.
    const PRECISION: u32;
    /// The smallest value above zero.
    const TINIEST: Self;

    fn nearest(value: f32) -> Self;
    fn widen(self) -> f32;
}

macro_rules! halves {
    ($($type:ty: $canary:literal),*) => {$(
        impl Number for $type {
            const CANARY: Self = Self::from_bits($canary);
            const PRECISION: u32 = Self::MANTISSA_DIGITS;
            const TINIEST: Self = Self::from_bits(1);

            fn nearest(value: f32) -> Self {
                Self::from_f32(value)
            }

            #[inline]
            fn widen(self) -> f32 {
                self.to_f32_const()
            }
        }
    )*};
}
halves!(bf16: 0x7fc5, f16: 0x7e5a);

impl Number for f32 {
    const CANARY: Self = Self::from_bits(0x7fc5_a5a5);
    const PRECISION: u32 = Self::MANTISSA_DIGITS;
    const TINIEST: Self = Self::from_bits(1);

    fn nearest(value: f32) -> Self {
        value
    }

    #[inline]
    fn widen(self) -> f32 {
        self
    }
}

/// Evaluates an expression in which `$T` is the Rust type of a [`DType`].
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            anygemm::DType::Bf16 => {
                type $T = anygemm::bf16;
                $body
            }
            anygemm::DType::F16 => {
                type $T = anygemm::f16;
                $body
            }
            anygemm::DType::F32 => {
                type $T = f32;
                $body
            }
            other => unreachable!("with_type! lacks {other}, although a test holds it against DType::ALL"),
        }
    };
}
pub(crate) use with_type;

/// Evaluates an expression in which `$matrix` is the typed [`Matrix`] of a [`Resident`].
macro_rules! with_matrix {
    ($resident:expr, $matrix:ident => $body:expr) => {
        match $resident {
            $crate::memory::Resident::Bf16($matrix) => $body,
            $crate::memory::Resident::F16($matrix) => $body,
            $crate::memory::Resident::F32($matrix) => $body,
        }
    };
}
pub(crate) use with_matrix;

/// Elements on the host.
#[derive(Clone)]
pub struct Host {
    dtype: DType,
    len: usize,
    /// Aligned for every type.
    words: Vec<u64>,
}

impl Host {
    pub fn zeros(dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        let words = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<u64>()))
            .map_err(|()| too_little("the host", bytes, "cannot allocate that"))?;
        Ok(Self { dtype, len, words })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn elements<T: Number>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub fn elements_mut<T: Number>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }

    /// The bytes of a range of elements.
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[range.start * self.dtype.size()..range.end * self.dtype.size()]
    }

    pub fn get(&self, position: usize) -> f32 {
        with_type!(self.dtype, T => self.elements::<T>()[position].widen())
    }

    /// Fills `line` with the elements from `start` on, `stride` apart.
    pub fn load(&self, start: usize, stride: usize, line: &mut [f64]) {
        with_type!(self.dtype, T => {
            let (elements, mut position) = (self.elements::<T>(), start);
            for value in line {
                *value = elements[position].widen().into();
                position += stride;
            }
        });
    }

    /// The first position at which two memories of one type and length differ in any bit.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let differs = |&position: &usize| self.bytes(position..position + 1) != other.bytes(position..position + 1);
        if self.words == other.words { None } else { (0..self.len).find(differs) }
    }

    pub fn upload(&self, device: &Device) -> Result<Resident> {
        Ok(with_type!(self.dtype, T => device.upload(self.elements::<T>(), [self.len])?.into()))
    }
}

/// Elements on a device, as one row that views give a shape.
pub enum Resident {
    Bf16(Matrix<bf16>),
    F16(Matrix<f16>),
    F32(Matrix<f32>),
}

macro_rules! residents {
    ($($variant:ident: $type:ty),*) => {$(
        impl From<Matrix<$type>> for Resident {
            fn from(matrix: Matrix<$type>) -> Self {
                Self::$variant(matrix)
            }
        }
    )*};
}
residents!(Bf16: bf16, F16: f16, F32: f32);

impl Resident {
    pub fn zeros(device: &Device, dtype: DType, len: usize) -> Result<Self> {
        Ok(with_type!(dtype, T => device.zeros::<T>([len])?.into()))
    }

    /// Replaces the elements by those of `host`, which has the same type and length.
    pub fn write(&mut self, host: &Host) -> Result<()> {
        Ok(with_matrix!(self, matrix => matrix.write(host.elements()))?)
    }

    /// Waits for the device and copies the elements to `host`, which has the same type and length.
    pub fn read(&self, host: &mut Host) -> Result<()> {
        with_matrix!(self, matrix => {
            host.elements_mut().par_chunks_mut(DOWNLOAD_CHUNK).enumerate().try_for_each(|(index, chunk)| {
                let view = matrix.view_as(Layout::from([chunk.len()]).at(index * DOWNLOAD_CHUNK))?;
                chunk.copy_from_slice(&view.to_vec()?);
                Ok(())
            })
        })
    }
}

/// Refuses work that cannot fit before any of it starts. Linux grants more memory than it has, and then ends the
/// process that uses it.
pub fn require(device: &Device, on_device: usize, on_host: usize) -> Result<()> {
    let (on_device, on_host) = match device.memory() {
        Some(_) => (on_device, on_host),
        None => (0, on_host.saturating_add(on_device)),
    };
    match (device.memory(), available_on_host()) {
        (Some(has), _) if on_device as u64 > has => {
            Err(too_little(&device.to_string(), on_device, &format!("has {has}")))
        }
        (_, Some(has)) if on_host as u64 > has => Err(too_little("the host", on_host, &format!("has {has} available"))),
        _ => Ok(()),
    }
}

fn available_on_host() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    kibibytes.trim().parse::<u64>().ok()?.checked_mul(1024)
}

fn too_little(place: &str, bytes: usize, lack: &str) -> Error {
    Error::Failed(format!("too little memory: this needs {bytes} bytes, but {place} {lack}: choose smaller sizes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_of_the_library_has_a_rust_type_and_a_nan_for_a_canary() {
        for &dtype in DType::ALL {
            with_type!(dtype, T => {
                assert_eq!(T::DTYPE, dtype);
                assert!(T::CANARY.widen().is_nan());
            });
        }
    }
}
