//! Broadcasts batch axes as NumPy does, and merges any number of them into the library's two.

use std::ops::Range;

use super::array::{Array, count};
use crate::error::Result;

/// The library's limit.
const MAX_AXES: usize = 2;

/// The shape to which two shapes broadcast, if they do.
pub fn broadcast(one: &[usize], other: &[usize]) -> Option<Vec<usize>> {
    let rank = one.len().max(other.len());
    let size = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let both = |axis| match (size(one, axis), size(other, axis)) {
        (1, size) | (size, 1) => Some(size),
        (one, other) => (one == other).then_some(one),
    };
    (0..rank).map(both).collect()
}

/// Batch axes divided into an outer and an inner run, each of which becomes one axis.
pub struct Merger {
    batch: Vec<usize>,
    /// The first axis of the inner run.
    split: usize,
}

impl Merger {
    /// Divides `batch` so that the fewest bytes of `arrays` are copied.
    pub fn new<'a>(batch: &[usize], arrays: impl Iterator<Item = &'a Array> + Clone) -> Self {
        let at = |split| Self { batch: batch.into(), split };
        let copied = |merger: &Self| {
            let bytes = |array: &Array| Some(count(&merger.copy_shape(array)?).saturating_mul(array.dtype().size()));
            arrays.clone().filter_map(bytes).fold(0, usize::saturating_add)
        };
        (1..batch.len()).map(at).min_by_key(copied).unwrap_or(at(0))
    }

    /// The batch as the library sees it.
    pub fn batch(&self) -> Vec<usize> {
        match self.batch.len() {
            ..=MAX_AXES => self.batch.clone(),
            _ => self.runs().map(|run| count(&self.batch[run])).into(),
        }
    }

    /// The same matrices with at most two batch axes.
    pub fn merge(&self, array: Array) -> Result<Array> {
        if self.batch.len() <= MAX_AXES {
            return Ok(array);
        }
        let array = array.with_rank(self.batch.len() + 2);
        let mut array = match self.copy_shape(&array) {
            Some(shape) => array.copy(shape, 0)?,
            None => array,
        };
        let merged = self.runs().map(|run| self.merged(&array, run).expect("a copy in C order has one stride"));
        array.shape.splice(..self.batch.len(), merged.map(|(size, _)| size));
        array.strides.splice(..self.batch.len(), merged.map(|(_, stride)| stride));
        Ok(array)
    }

    fn runs(&self) -> [Range<usize>; 2] {
        [0..self.split, self.split..self.batch.len()]
    }

    /// The size and stride of an array along an axis of the batch, which it may lack.
    fn along(&self, array: &Array, axis: usize) -> (usize, usize) {
        let own = (axis + array.batch().len()).checked_sub(self.batch.len());
        own.map_or((1, 0), |own| (array.shape[own], array.strides[own]))
    }

    fn repeats(&self, array: &Array, mut run: Range<usize>) -> bool {
        run.all(|axis| self.along(array, axis).0 == 1)
    }

    /// The size and stride of one axis that walks an array through `run`, if there is such an axis.
    fn merged(&self, array: &Array, run: Range<usize>) -> Option<(usize, usize)> {
        if self.repeats(array, run.clone()) {
            return Some((1, 0));
        }
        let mut axes = run.rev().filter(|&axis| self.batch[axis] != 1);
        axes.try_fold((1, 0), |(inner, step): (usize, usize), axis| match self.along(array, axis) {
            (size, _) if size != self.batch[axis] => None,
            (size, stride) if inner == 1 => Some((size, stride)),
            (size, stride) => (stride == inner * step).then_some((inner.saturating_mul(size), step)),
        })
    }

    /// The shape of the copy that an array needs, unless its strides already serve.
    fn copy_shape(&self, array: &Array) -> Option<Vec<usize>> {
        let sizes = |run: Range<usize>| match self.repeats(array, run.clone()) {
            true => vec![1; run.len()],
            false => self.batch[run].into(),
        };
        let needs_copy = self.runs().into_iter().any(|run| self.merged(array, run).is_none());
        needs_copy.then(|| self.runs().into_iter().flat_map(sizes).chain(array.matrix()).collect())
    }
}
