//! What the small kernels around the GEMM have in common: each thread has one vector of a matrix at a time.

use crate::ir::{self, Value};
use crate::tile::{Count, Frame};

pub const THREADS: u32 = 128;
/// A *lot* has one vector for each thread of a block. Blocks take several lots only while this many blocks remain.
const MANY_BLOCKS: usize = 4096;
const MAX_LOTS: usize = 4;

/// The matrix of a kernel's `index`th vector, its line and its index in that.
pub fn locate(frame: &Frame<'_>, index: Value) -> (Value, [Value; 2]) {
    let [rest, vector] = frame.divide(index, Count::Vectors(frame.pass));
    let [matrix, line] = frame.divide(rest, Count::Lines(frame.pass));
    (matrix, [line, vector])
}

/// Runs `body` on the matrix, the line and the index in it of each of this thread's vectors.
pub fn each_vector(frame: &Frame<'_>, body: impl FnOnce(Value, [Value; 2])) {
    ir::count(frame.block, frame.count(Count::Lots(frame.pass)), frame.blocks, |lot| {
        let (matrix, place) = locate(frame, lot * THREADS + frame.thread);
        ir::when(matrix.lt(frame.count(Count::Matrices(frame.pass))), || body(matrix, place));
    });
}

/// The blocks that share so many lots. A chip cannot start blocks as fast as they would finish one each.
pub fn blocks(lots: usize) -> usize {
    lots.div_ceil((lots / MANY_BLOCKS).clamp(1, MAX_LOTS))
}
