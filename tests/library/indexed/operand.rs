//! A matrix on the host with the indices that choose from it, and what the documentation says that they choose.

use std::fmt;

use anygemm::{DType, Layout};
use testkit::host::{Index, random};

use crate::types::array::Array;

/// Indices that no table has. The last two become 1 and 0 if they are cut to 32 bits.
const OUT_OF_RANGE: [i64; 7] = [-1, i32::MAX as i64, i32::MIN as i64, 1 << 30, i64::MAX, (1 << 32) + 1, i64::MIN];

#[derive(Clone)]
pub struct Indices {
    /// I32 or I64.
    pub dtype: DType,
    /// Of up to three axes.
    pub shape: Vec<usize>,
    pub values: Vec<i64>,
    /// How far apart they lie in their memory.
    pub step: usize,
}

impl Indices {
    pub fn new(dtype: DType, values: &[i64]) -> Self {
        Self { dtype, shape: vec![values.len()], values: values.into(), step: 1 }
    }

    /// Unsorted and repeated, below `limit`.
    pub fn random(dtype: DType, shape: &[usize], limit: usize) -> Self {
        let mut next = random(limit as u64);
        let values = (0..shape.iter().product()).map(|_: usize| i64::from(next()) % limit as i64).collect();
        Self { dtype, shape: shape.into(), values, step: 1 }
    }

    /// Unsorted and all different, below `limit`.
    pub fn distinct(dtype: DType, shape: &[usize], limit: usize) -> Self {
        let (mut values, mut next) = (Vec::from_iter(0..limit as i64), random(limit as u64));
        values.sort_by_cached_key(|_| next());
        values.truncate(shape.iter().product());
        Self { dtype, shape: shape.into(), values, step: 1 }
    }

    /// Puts every third out of range, starting with `limit` itself.
    pub fn spoiled(mut self, limit: usize) -> Self {
        let wild = [limit as i64].into_iter().chain(OUT_OF_RANGE);
        let wild = wild.filter(|&value| self.dtype == DType::I64 || i32::try_from(value).is_ok()).cycle();
        self.values.iter_mut().skip(1).step_by(3).zip(wild).for_each(|(value, wild)| *value = wild);
        self
    }

    pub fn spread(self) -> Self {
        Self { step: 3, ..self }
    }

    /// The shape with ones in front.
    pub fn padded(&self) -> [usize; 3] {
        let mut shape = [1; 3];
        shape[3 - self.shape.len()..].copy_from_slice(&self.shape);
        shape
    }

    /// The one at a place, to which axes of size 1 broadcast, if it is in `0..limit`.
    fn get(&self, at: [usize; 3], limit: usize) -> Option<usize> {
        let position = self.padded().into_iter().zip(at).fold(0, |position, (size, at)| position * size + at % size);
        usize::try_from(self.values[position]).ok().filter(|&index| index < limit)
    }
}

#[derive(Clone)]
pub struct Operand {
    pub array: Array,
    /// Of the rows of A or D, or of the columns of B.
    pub lines: Option<Indices>,
    pub matrices: Option<Indices>,
    /// Whether the library gets the addresses of those matrices, and null for one out of range.
    pub pointed: bool,
    /// Whether a factor is transposed before its lines are chosen, and again after.
    pub turned: bool,
    pub conjugated: bool,
}

impl From<Array> for Operand {
    fn from(array: Array) -> Self {
        Self { array, lines: None, matrices: None, pointed: false, turned: false, conjugated: false }
    }
}

/// A factor whose products sum exactly in any order.
pub fn exact(dtype: DType, layout: impl Into<Layout>) -> Operand {
    let layout = layout.into();
    Array::exact(dtype, layout, layout.span() as u64 + layout.strides()[0] as u64).into()
}

/// The same with K along its lines, from the shape of its transpose: a B as weights are stored.
pub fn weights(dtype: DType, transpose: impl Into<Layout>) -> Operand {
    exact(dtype, transpose.into().t())
}

/// An output that holds nothing but canaries.
pub fn blank(dtype: DType, layout: impl Into<Layout>) -> Operand {
    Array::poisoned(dtype, layout).into()
}

impl Operand {
    pub fn lines(self, indices: Indices) -> Self {
        Self { lines: Some(indices), ..self }
    }

    pub fn matrices(self, indices: Indices) -> Self {
        Self { matrices: Some(indices), ..self }
    }

    pub fn pointers(self, matrices: &[i64]) -> Self {
        Self { pointed: true, ..self.matrices(Indices::new(DType::I64, matrices)) }
    }

    pub fn turned(self) -> Self {
        Self { turned: true, ..self }
    }

    pub fn conj(self) -> Self {
        Self { conjugated: true, ..self }
    }

    /// The shape of what is chosen, if `lines` count along `axis`.
    pub fn shape(&self, axis: usize) -> Index {
        let mut shape = self.array.shape;
        if let Some(matrices) = &self.matrices {
            shape[..2].copy_from_slice(&matrices.padded()[1..]);
        }
        if let Some([outer, inner, count]) = self.lines.as_ref().map(Indices::padded) {
            (shape[0], shape[1], shape[axis]) = (shape[0].max(outer), shape[1].max(inner), count);
        }
        shape
    }

    /// Where an element of that lies in the array, if it does.
    pub fn find(&self, axis: usize, mut at: Index) -> Option<Index> {
        if let Some(lines) = &self.lines {
            at[axis] = lines.get([at[0], at[1], at[axis]], self.array.shape[axis])?;
        }
        if let Some(matrices) = &self.matrices {
            (at[0], at[1]) = (0, matrices.get([0, at[0], at[1]], self.array.shape[1])?);
        }
        Some(at)
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} starting {:?}", self.shape, self.dtype, &self.values[..self.values.len().min(8)])
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.array)?;
        self.lines.iter().try_for_each(|lines| write!(f, ", its lines by {lines}"))?;
        let how = if self.pointed { "pointers to" } else { "its matrices by" };
        self.matrices.iter().try_for_each(|matrices| write!(f, ", {how} {matrices}"))
    }
}
