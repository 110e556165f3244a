//! The mistakes that only a kernel can find, because they lie in the data, and the record in which it tells the host.
//!
//! A record is four words, written by one store: the run's *ticket* with the fault's code in its low byte, and the
//! value at fault. Kernels never read it, so it needs no atomics and no reset, and the last fault to be written stays.

use super::dtype::DType;
use super::slot::{MAX_OUTPUTS, Slot};

pub const RECORD_BYTES: u32 = 16;

/// A mistake in the data. Each is reported with a value: an i64, unless another type is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// The index of a row or column of A, B or an output, which that matrix lacks.
    Line(Slot),
    /// The index of a matrix that the batch of A, B or an output lacks.
    Matrix(Slot),
    /// The place of a null pointer in its array.
    Null(Slot),
    /// The size of a group, which is negative.
    GroupSize,
    /// The end of a group, which is past the last row.
    GroupEnd,
    /// A whole number that passes 64 bits, as an f32.
    Overflow,
    /// A number of the type `from`, which the output's type cannot hold.
    Range { output: usize, from: DType },
    /// On a chip without f64, the guard fails with all moduli. The value's words are a row and a column near the place.
    Unproved,
}

impl Fault {
    fn all() -> impl Iterator<Item = Self> {
        let slots = [Slot::A, Slot::B].into_iter().chain((0..MAX_OUTPUTS).map(Slot::Output));
        let ranges = |output| [DType::I64, DType::F32, DType::F64].map(|from| Self::Range { output, from });
        let tables = slots.flat_map(|slot| [Self::Line(slot), Self::Matrix(slot), Self::Null(slot)]);
        tables
            .chain([Self::GroupSize, Self::GroupEnd, Self::Overflow, Self::Unproved])
            .chain((0..MAX_OUTPUTS).flat_map(ranges))
    }

    /// The fault of a number of `dtype` that does not fit in `output`.
    pub fn range(output: usize, dtype: DType) -> Self {
        Self::Range { output, from: if dtype.is_integer() { DType::I64 } else { dtype } }
    }

    /// The fault's code in a record, which is never 0.
    pub fn code(self) -> u8 {
        1 + Self::all().position(|fault| fault == self).expect("every fault is listed") as u8
    }

    pub fn from_code(code: u8) -> Option<Self> {
        Self::all().nth(usize::from(code).checked_sub(1)?)
    }
}
