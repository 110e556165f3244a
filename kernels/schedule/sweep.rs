//! The sweep: an element-wise follow-up kernel that takes a step of the epilogue outside the GEMM. If the step needs
//! the product, the kernel first adds up the partial matrices of split-K.

use super::evaluate::{Alone, Site};
use super::helpers::Helpers;
use super::passes::{each_vector, locate};
use super::{split, triangle};
use crate::ir::{self, Value, Variable};
use crate::problem::epilogue::StepKind;
use crate::problem::{MAX_VECTOR, Slot};
use crate::tile::{Count, Fragment, Frame, Spec};

/// The elements of a thread in a sweep that reads no partial sums: a whole vector of 16-bit ones.
const SWEPT: u32 = MAX_VECTOR / 2;
/// The splits for which a result gets one helper.
pub const BATCH: u32 = 8;

/// The rows and columns that a thread has in a sweep. They are its part.
pub fn swept(spec: &Spec, step: usize) -> [u32; 2] {
    let (step, partials) = (&spec.partition().steps[step], spec.form(Slot::Partials));
    let width = if step.kind == StepKind::Product { partials.width() } else { SWEPT };
    [0, 1].map(|axis| if axis == partials.inner && step.domain.axes[axis] { width } else { 1 })
}

pub fn sweep(frame: &Frame<'_>, index: usize) {
    let (spec, [height, width]) = (frame.spec, swept(frame.spec, index));
    let step = &spec.partition().steps[index];
    let site = |matrix, [line, vector]: [Value; 2]| {
        let part = if spec.epilogue.inner() == 1 { [line, vector] } else { [vector, line] };
        let offsets = (0..height * width).map(|index| [index / width, index % width]).collect();
        let sums = vec![Fragment::places([part[0] * height, part[1] * width], offsets)];
        let is_inside = triangle::contains(spec, sums[0].origin, [height, width]);
        Site { frame, holder: &Alone, member: frame.listed_member(matrix).0, part, sums, found: &[], is_inside }
    };
    if step.kind != StepKind::Product {
        return each_vector(frame, |matrix, place| site(matrix, place).evaluate(step));
    }
    let helpers = Helpers::new(frame, index);
    let (matrix, place) = locate(frame, helpers.result);
    let site = site(matrix, place);
    let sums = add_splits(&site, &helpers);
    ir::when(helpers.leads, || Site { sums, ..site }.evaluate(step));
}

/// Each plane of the product at the `site`'s places. Only the helper that leads has all of it.
fn add_splits(site: &Site<'_>, helpers: &Helpers) -> Vec<Fragment> {
    let (frame, spec, places) = (site.frame, site.frame.spec, &site.sums[0]);
    let own = helpers.share(frame.count(Count::Splits), split::partials_in_flight(spec, MAX_VECTOR / 4).min(BATCH));
    let sum = |half: u32| {
        let partial = |split| places.load(split::partial_matrix(frame, split, site.member).half(half)).values;
        own.add_up(spec.sum_type, places.offsets.len(), partial)
    };
    // Every plane's loads come before the first barrier.
    let planes: Vec<_> = (0..spec.planes()).map(sum).collect();
    let join = |sums: &Vec<Variable>| {
        helpers.pair_up(spec.sum_type, sums, |other| {
            sums.iter().zip(other).for_each(|(sum, other)| sum.set(sum.get() + other));
        });
        places.with(sums.iter().map(|sum| sum.get()))
    };
    planes.iter().map(join).collect()
}
