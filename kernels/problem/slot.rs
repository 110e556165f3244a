//! Names for the regions of device memory that a call's kernels use, and how many of each a call may have.

use super::encoding::Stream;
use super::epilogue::Id;

/// An epilogue's most inputs, outputs, scalars and reductions. They keep a kernel's arguments within drivers' limits.
pub const MAX_INPUTS: usize = 8;
pub const MAX_OUTPUTS: usize = 4;
pub const MAX_SCALARS: usize = 32;
pub const MAX_REDUCTIONS: usize = 8;

/// A region of device memory: an operand, or a part of the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    A,
    B,
    /// One stream of a quantised A (0) or B (1).
    Stream(usize, Stream),
    /// The epilogue's matrices.
    Input(usize),
    Output(usize),
    /// The aligned copies of A and B.
    PackedA,
    PackedB,
    /// The split-K workspace, which holds partial sums.
    Partials,
    /// The split-K arrival counter of each tile. It is zero between kernels.
    Counters,
    /// The group of each row of tiles.
    Directory,
    /// The states of a deferred total: those of its parts, and the merged ones.
    Parts(Id),
    Totals(Id),
    /// The caller's first output, where repeats of a scatter are added up. `Output(0)` is then a dense matrix in the
    /// workspace.
    Scattered,
    /// Which rows of a scattered output go to the same place.
    Links(usize),
    /// The record of a [fault](super::fault).
    Faults,
}

/// The slots of A and B, and of their copies.
pub const INPUTS: [Slot; 2] = [Slot::A, Slot::B];
pub const PACKED: [Slot; 2] = [Slot::PackedA, Slot::PackedB];

/// What messages call an output.
pub fn output_name(index: usize) -> String {
    if index == 0 { "D".into() } else { format!("output {index}") }
}
