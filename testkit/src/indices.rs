//! The indices that choose from a matrix, and what the documentation says that they choose.

use std::fmt;
use std::ops::Range;

use anygemm::DType;
use fastrand::Rng;

use super::host::{Host, Index};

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
        let mut rng = Rng::with_seed(limit as u64);
        let values = (0..shape.iter().product()).map(|_: usize| rng.i64(0..limit as i64)).collect();
        Self { dtype, shape: shape.into(), values, step: 1 }
    }

    /// Unsorted and all different, below `limit`.
    pub fn distinct(dtype: DType, shape: &[usize], limit: usize) -> Self {
        let mut values = Vec::from_iter(0..limit as i64);
        Rng::with_seed(limit as u64).shuffle(&mut values);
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
    fn padded(&self) -> [usize; 3] {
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

#[derive(Clone, Debug)]
pub enum Groups {
    Sizes(Indices),
    Ends(Indices),
}

impl Groups {
    pub(crate) fn numbers(&self) -> &Indices {
        let (Self::Sizes(numbers) | Self::Ends(numbers)) = self;
        numbers
    }

    fn end(&self, start: i64, number: i64) -> i64 {
        if matches!(self, Self::Sizes(_)) { start.saturating_add(number) } else { number }
    }

    /// The rows of each group, cut to the first `m`.
    pub(crate) fn rows(&self, m: usize) -> impl Iterator<Item = Range<usize>> {
        self.numbers().values.iter().scan(0, move |start, &number| {
            let end = self.end(*start, number).clamp(*start, m as i64);
            Some(std::mem::replace(start, end) as usize..end as usize)
        })
    }

    /// Whether no size is negative, and no group ends past row `m`.
    pub(crate) fn are_sound(&self, m: usize) -> bool {
        let mut groups = self.rows(m).zip(&self.numbers().values);
        groups.all(|(rows, &number)| self.end(rows.start as i64, number) == rows.end as i64)
    }
}

/// How a call reaches a matrix's elements.
#[derive(Clone, Default)]
pub struct Route {
    /// Chooses the rows of A or D, or the columns of B.
    pub lines: Option<Indices>,
    pub matrices: Option<Indices>,
    /// Whether the library gets the addresses of those matrices, and null for one out of range.
    pub pointed: bool,
    /// Whether an operand is transposed before its lines are chosen, and again after.
    pub turned: bool,
    pub conjugated: bool,
    /// Compresses the matrix along K, as A (0) or as B (1).
    pub sparse: Option<usize>,
    /// Whether an epilogue reads a vector through `per_row` or `per_column`.
    pub as_vector: bool,
}

impl Host {
    pub fn lines(mut self, indices: Indices) -> Self {
        self.route.lines = Some(indices);
        self
    }

    pub fn matrices(mut self, indices: Indices) -> Self {
        self.route.matrices = Some(indices);
        self
    }

    pub fn pointers(mut self, matrices: &[i64]) -> Self {
        self.route.pointed = true;
        self.matrices(Indices::new(DType::I64, matrices))
    }

    pub fn turned(mut self) -> Self {
        self.route.turned = true;
        self
    }

    pub fn conj(mut self) -> Self {
        self.route.conjugated = true;
        self
    }

    /// The shape of what is chosen, if the lines count along `axis`.
    pub(crate) fn chosen(&self, axis: usize) -> Index {
        let mut shape = self.shape;
        if let Some(matrices) = &self.route.matrices {
            shape[..2].copy_from_slice(&matrices.padded()[1..]);
        }
        if let Some([outer, inner, count]) = self.route.lines.as_ref().map(Indices::padded) {
            (shape[0], shape[1], shape[axis]) = (shape[0].max(outer), shape[1].max(inner), count);
        }
        shape
    }

    /// Where a chosen element lies in the matrix, if it does.
    pub(crate) fn find(&self, axis: usize, mut at: Index) -> Option<Index> {
        if let Some(lines) = &self.route.lines {
            at[axis] = lines.get([at[0], at[1], at[axis]], self.shape[axis])?;
        }
        if let Some(matrices) = &self.route.matrices {
            (at[0], at[1]) = (0, matrices.get([0, at[0], at[1]], self.shape[1])?);
        }
        Some(at)
    }
}

impl fmt::Debug for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} starting {:?}", self.shape, self.dtype, &self.values[..self.values.len().min(8)])
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|lines| write!(f, ", its lines by {lines:?}"))?;
        let how = if self.pointed { "pointers to" } else { "its matrices by" };
        self.matrices.iter().try_for_each(|matrices| write!(f, ", {how} {matrices:?}"))?;
        self.sparse.iter().try_for_each(|_| f.write_str(", sparse"))?;
        f.write_str(if self.conjugated { ", conjugated" } else { "" })
    }
}
