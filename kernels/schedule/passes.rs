//! The small kernels around the GEMM in which each thread has one vector of a matrix at a time, and the sweep among them.

use super::split;
use crate::kernels::arguments::{Count, Slot};
use crate::kernels::epilogue::{Alone, Site, StepKind};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value};
use crate::kernels::placement::MAX_VECTOR;
use crate::kernels::spec::Spec;

/// The threads of a block.
pub const THREADS: u32 = 128;
/// A *lot* has a vector for each of them. A block takes several lots only while this many blocks are left.
const MANY_BLOCKS: usize = 4096;
const MAX_LOTS: usize = 4;
/// The elements of a thread in a sweep that reads no partial sums: a whole vector of 16-bit ones.
const SWEPT: u32 = MAX_VECTOR / 2;

/// Runs `body` on the matrix, the line and the index in it of each of this thread's vectors.
pub fn each_vector(frame: &Frame<'_>, body: impl FnOnce(Value, [Value; 2])) {
    ir::count(frame.block, frame.count(Count::Lots(frame.pass)), frame.blocks, |lot| {
        let [rest, vector] = frame.divide(lot * THREADS + frame.thread, Count::Vectors(frame.pass));
        let [matrix, line] = frame.divide(rest, Count::Lines(frame.pass));
        ir::when(matrix.lt(frame.count(Count::Matrices(frame.pass))), || body(matrix, [line, vector]));
    });
}

/// The blocks that share so many lots. A chip cannot start blocks as fast as they would finish one each.
pub fn blocks(lots: usize) -> usize {
    lots.div_ceil((lots / MANY_BLOCKS).clamp(1, MAX_LOTS))
}

/// The rows and columns that a thread has in a sweep. They are its part.
pub fn swept(spec: &Spec, step: usize) -> [u32; 2] {
    let (step, partials) = (&spec.route().steps[step], spec.form(Slot::Partials));
    let width = if step.kind == StepKind::Product { partials.width() } else { SWEPT };
    [0, 1].map(|axis| if axis == partials.inner && step.domain.axes[axis] { width } else { 1 })
}

/// Takes a step of the epilogue, after adding up the partial matrices of a K split if it needs the product.
pub fn sweep(frame: &Frame<'_>, index: usize) {
    let (spec, [height, width]) = (frame.spec, swept(frame.spec, index));
    let step = &spec.route().steps[index];
    each_vector(frame, |matrix, [line, vector]| {
        let part = if spec.epilogue.inner() == 1 { [line, vector] } else { [vector, line] };
        let offsets = (0..height * width).map(|index| [index / width, index % width]).collect();
        let places = Fragment::places([part[0] * height, part[1] * width], offsets);
        let (member, _) = frame.listed_member(matrix);
        let sum = |half: u32| {
            let partial = |split| places.load(split::partial_matrix(frame, split, member).half(half)).values;
            places.with(split::add_up(spec, frame.count(Count::Splits), places.offsets.len(), partial))
        };
        let sums = if step.kind == StepKind::Product { (0..spec.planes()).map(sum).collect() } else { vec![places] };
        Site { frame, holder: &Alone, member, part, sums, found: &[] }.evaluate(step);
    });
}
