//! Merges many batch axes into the two that kernels have.

use std::ops::Range;

use kernels::problem::{Error, Result, require};

use super::layout::Layout;

/// A layout's size and stride along each axis of a batch. It is broadcast where the size is 1.
type Axes = Vec<[usize; 2]>;

/// Gives each layout of a batch two batch axes in place of its own, and returns the batch that they broadcast to.
pub(super) fn merge_batches(layouts: [&mut Layout; 2]) -> Result<Vec<usize>> {
    let [one, other] = [*layouts[0], *layouts[1]];
    let rank = one.shape().len().max(other.shape().len()).saturating_sub(2);
    let axes = [one, other].map(|layout| {
        let own = layout.shape().iter().zip(layout.strides()).map(|(&size, &stride)| [size, stride]);
        let count = layout.shape().len().saturating_sub(2);
        std::iter::repeat_n([1, 0], rank - count).chain(own.take(count)).collect::<Axes>()
    });
    let mut batch = Vec::new();
    for (&[left, _], &[right, _]) in axes[0].iter().zip(&axes[1]) {
        require!(
            left == right || left == 1 || right == 1,
            "A is {one} but B is {other}: the batch sizes {left} and {right} must be equal, or one of them 1"
        );
        batch.push(if left == 1 { right } else { left });
    }
    let halves = |axes: &Axes, split| Some([merged(axes, &batch, 0..split)?, merged(axes, &batch, split..rank)?]);
    let found = (0..rank).find_map(|split| Some([halves(&axes[0], split)?, halves(&axes[1], split)?]));
    let found = found.ok_or_else(|| {
        Error::invalid(format!(
            "A is {one} with strides {:?} and B is {other} with strides {:?}, whose batch axes do not merge into two: \
             copy one of them into a dense matrix of the whole batch, or multiply each index of the first axis",
            one.strides(),
            other.strides()
        ))
    })?;
    for (layout, [outer, inner]) in layouts.into_iter().zip(found).filter(|(layout, _)| layout.shape().len() > 2) {
        let ([.., rows, columns], [.., down, along]) = (layout.shape, layout.strides);
        *layout =
            Layout::new(&[outer[0], inner[0], rows, columns], &[outer[1], inner[1], down, along])?.at(layout.offset());
    }
    Ok(batch)
}

/// The size and stride of one axis that walks through a `run` of axes, if there is such an axis.
fn merged(axes: &Axes, batch: &[usize], run: Range<usize>) -> Option<[usize; 2]> {
    let count = batch[run.clone()].iter().copied().fold(1, usize::saturating_mul);
    let mut moving = run.rev().filter(|&axis| batch[axis] > 1).map(|axis| match axes[axis] {
        [1, _] => [batch[axis], 0],
        own => own,
    });
    let first = moving.next().unwrap_or([1, 0]);
    let joined = moving.try_fold(first, |[inner, step], [size, stride]| {
        (Some(stride) == inner.checked_mul(step)).then(|| [inner.saturating_mul(size), step])
    });
    joined.or((count == 0).then_some(first)).map(|[_, stride]| [count, stride])
}
