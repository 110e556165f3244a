//! The table that says which *sources* of a scatter, its rows or its whole matrices, go to one place, and in which
//! order. Small kernels fill it before the GEMM, and tensors consult it when they are written.

use super::arguments::Count;
use super::frame::Frame;
use crate::ir::{self, Value};
use crate::problem::Slot;

/// The bytes of a source's entry, whose fields follow. A walk along a chain reads the first four words together.
pub const SOURCE_BYTES: u32 = 32;
/// The source's destination, as a matrix and a row.
pub const DESTINATION: u32 = 0;
/// The source that was inserted in its bucket before it.
pub const CHAINED: u32 = 8;
/// The last source to be inserted in the bucket that has this source's number.
pub const HEAD: u32 = 16;
/// The next source with the same destination, and whether this one reaches that destination.
pub const NEXT: u32 = 24;
const LEADS: u32 = 28;

/// Stands for no source, and is larger than any.
pub const NONE: u32 = u32::MAX;

/// The sources of one output.
#[derive(Clone, Copy)]
pub struct Links<'f> {
    pub frame: &'f Frame<'f>,
    pub output: usize,
    /// The slot of the caller's matrix.
    pub slot: Slot,
}

impl<'f> Links<'f> {
    /// The links of a slot, if it is an output whose repeats are looked for.
    pub fn of(frame: &'f Frame<'f>, slot: Slot) -> Option<Self> {
        frame.spec.linked_outputs().find(|&(_, other)| other == slot).map(|(output, _)| Self { frame, output, slot })
    }

    pub fn has_rows(self) -> bool {
        self.frame.spec.form(self.slot).indirection.lines.is_some()
    }

    /// The source that a row of one of the product's matrices belongs to.
    pub fn source(self, matrix: Value, row: Value) -> Value {
        if self.has_rows() { matrix * self.frame.count(Count::Size(2)) + row } else { matrix }
    }

    /// The matrix and the row of a source. A source that is a whole matrix gives `row`.
    pub fn place(self, source: Value, row: Value) -> [Value; 2] {
        if self.has_rows() { self.frame.divide(source, Count::Size(2)) } else { [source, row] }
    }

    pub fn field(self, source: Value, offset: u32) -> Value {
        self.frame.memory(Slot::Links(self.output)) + source.widen() * SOURCE_BYTES + offset
    }

    /// Whether a source `exists` and is the one to reach its destination: the first of a sum, or else the last.
    pub fn leads(self, source: Value, exists: Value) -> Value {
        ir::load(self.field(source, LEADS), 4, exists)[0].is(1)
    }

    /// The next source with the same destination, or [`NONE`].
    pub fn next(self, source: Value) -> Value {
        ir::load(self.field(source, NEXT), 4, true)[0]
    }
}
