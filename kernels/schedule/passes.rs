//! The small kernels around the GEMM. Each thread has one 16-byte vector of a matrix that we laid out ourselves.

use super::split;
use crate::kernels::arguments::{Count, Slot};
use crate::kernels::epilogue;
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value};
use crate::kernels::placement::MAX_VECTOR;
use crate::kernels::spec::{INPUTS, PACKED};

/// The threads of a block.
pub const THREADS: u32 = 128;

/// Runs `body` on the batch indices, the line and the first element of this thread's vector of `slot`, in as many
/// matrices as `matrices` has.
fn each_vector(frame: &Frame<'_>, slot: Slot, matrices: Slot, body: impl FnOnce([Value; 2], [Value; 2])) {
    let form = frame.spec.form(slot);
    let [rest, vector] = frame.divide(frame.block * THREADS + frame.thread, Count::Vectors(slot));
    let [matrix, line] = frame.divide(rest, Count::Extent(slot, 3 - form.inner));
    let [outer, inner] = [0, 1].map(|axis| frame.count(Count::Extent(matrices, axis)));
    ir::when(matrix.lt(outer * inner), || body(frame.batch(matrices, matrix), [line, vector * form.width()]));
}

/// Copies A (0) or B (1), bit for bit, to aligned lines that end in zeros.
pub fn repack(frame: &Frame<'_>, input: usize) {
    each_vector(frame, PACKED[input], PACKED[input], |batch, position| {
        let [from, to] = [INPUTS, PACKED].map(|slots| frame.tensor(slots[input]).at(batch).by_lines());
        let (first, [_, length]) = (from.address(position), from.room(position));
        let piece = |index: u32| {
            let along = index * from.form.width();
            ir::load(first + from.stride(1) * along, from.form.vector, length.gt(along))
        };
        let mut words: Vec<_> = (0..MAX_VECTOR / from.form.vector).flat_map(piece).collect();
        if from.form.vector == 2 {
            words = words.chunks(2).map(|halves| halves[0] | (halves[1] << 16)).collect();
        }
        ir::store(to.address(position), MAX_VECTOR, &words, true);
    });
}

/// Adds up the partial matrices of a K split and applies the epilogue.
pub fn sum(frame: &Frame<'_>) {
    each_vector(frame, Slot::Partials, Slot::D, |batch, origin| {
        let form = frame.spec.form(Slot::Partials);
        let offsets: Vec<_> = (0..form.width()).map(|along| [0, along]).collect();
        let places = Fragment { origin, values: vec![0.0.into(); offsets.len()], offsets };
        let places = places.by_lines_of(frame.tensor(Slot::Partials));
        let partial = |index| places.zip(split::partial_matrix(frame, index, batch), |_, partial| partial).values;
        let sum = places.with(split::add_up(frame, places.values.len(), partial));
        epilogue::apply(frame, batch, sum).store(frame.tensor(Slot::D).at(batch));
    });
}
