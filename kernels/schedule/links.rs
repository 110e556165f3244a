//! Finds the *sources* of a scatter, its rows or its whole matrices, that go to one place, and orders them.
//!
//! Three small kernels clear a hash table, insert each source under its destination, and have each walk its bucket's
//! chain. Atomics decide the order of a chain, but only its members count, so the result is the same in every run.
//! A walk takes as long as its destination has sources.

use super::passes::each_vector;
use crate::kernels::arguments::{Count, Slot};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::reach::Matrices;

/// Each source has eight words, of which these are used. The first four are read together during a walk.
pub const SOURCE_BYTES: u32 = 32;
/// Its destination, as a matrix and a row.
const DESTINATION: u32 = 0;
/// The source that was inserted in its bucket before it.
const CHAINED: u32 = 8;
/// The last source to be inserted in the bucket that has this source's number.
const HEAD: u32 = 16;
/// The next source with the same destination, and whether this one reaches that destination.
const NEXT: u32 = 24;
const LEADS: u32 = 28;

/// In place of a source. It is larger than any.
pub const NONE: u32 = u32::MAX;
/// An odd number near 2³² over the golden ratio, which spreads evenly spaced destinations over the buckets.
const SCRAMBLE: u32 = 0x9e37_79b1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Clear,
    Insert,
    Order,
}

/// The sources of one output.
#[derive(Clone, Copy)]
pub struct Links<'f> {
    frame: &'f Frame<'f>,
    output: usize,
    /// Of the caller's matrix.
    slot: Slot,
}

impl<'f> Links<'f> {
    /// Those of a slot, if it is an output whose repeats are looked for.
    pub fn of(frame: &'f Frame<'f>, slot: Slot) -> Option<Self> {
        frame.spec.linked_outputs().find(|&(_, other)| other == slot).map(|(output, _)| Self { frame, output, slot })
    }

    fn has_rows(self) -> bool {
        self.frame.spec.form(self.slot).reach.lines.is_some()
    }

    /// The source that a row of one of the product's matrices belongs to.
    pub fn source(self, matrix: Value, row: Value) -> Value {
        if self.has_rows() { matrix * self.frame.count(Count::Size(2)) + row } else { matrix }
    }

    /// The matrix and the row of a source. A source that is a whole matrix gives `row`.
    pub fn place(self, source: Value, row: Value) -> [Value; 2] {
        if self.has_rows() { self.frame.divide(source, Count::Size(2)) } else { [source, row] }
    }

    fn field(self, source: Value, offset: u32) -> Value {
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

    /// Where a source goes, and whether there is such a place.
    fn destination(self, source: Value) -> ([Value; 2], Value) {
        let (frame, [matrix, row]) = (self.frame, self.place(source, 0.into()));
        let tensor = frame.tensor(self.slot).at_any(frame.member(matrix));
        let matrix = match tensor.form.reach.matrices {
            Matrices::Pointed => matrix,
            _ => {
                let own = |axis: usize| tensor.batch[axis].min(frame.count(Count::LastMatrix(self.slot, axis)));
                own(0) * frame.count(Count::Size(1)) + own(1)
            }
        };
        let [row, exists] = if self.has_rows() { tensor.chosen_by_any(row) } else { [row, tensor.present] };
        ([matrix, row], exists)
    }

    fn head(self, [matrix, row]: [Value; 2]) -> Value {
        let hash = (matrix * SCRAMBLE * SCRAMBLE + row) * SCRAMBLE;
        self.field(hash.mul_high(self.frame.count(Count::Sources(self.output))), HEAD)
    }

    fn insert(self, source: Value) {
        let (destination, exists) = self.destination(source);
        ir::when(exists, || {
            let chained = ir::exchange(self.head(destination), source);
            ir::store(self.field(source, DESTINATION), 16, &[destination[0], destination[1], chained, 0.into()], true);
        });
    }

    fn order(self, source: Value) {
        let ((destination, exists), adds) = (self.destination(source), self.slot == Slot::Scattered);
        let (next, first) = (Variable::new(NONE), Variable::new(source));
        ir::when(exists, || {
            let other = Variable::new(ir::load(self.head(destination), 4, true)[0]);
            ir::repeat(|| {
                let (current, words) = (other.get(), ir::load(self.field(other.get(), DESTINATION), 16, true));
                let is_repeat = words[0].is(destination[0]) & words[1].is(destination[1]);
                next.set((is_repeat & current.gt(source)).select(current.min(next.get()), next.get()));
                first.set(is_repeat.select(current.min(first.get()), first.get()));
                other.set(words[CHAINED as usize / 4]);
                // To be replaced, it is enough to know of any later source.
                !other.get().is(NONE) & if adds { true.into() } else { next.get().is(NONE) }
            });
        });
        let leads = if adds { first.get().is(source) } else { next.get().is(NONE) };
        ir::store(self.field(source, NEXT), 8, &[next.get(), (exists & leads).select(1, 0)], true);
    }
}

/// Each thread has one source of each output.
pub fn link(frame: &Frame<'_>, phase: Phase) {
    each_vector(frame, |source, _| {
        for (output, slot) in frame.spec.linked_outputs() {
            let links = Links { frame, output, slot };
            ir::when(source.lt(frame.count(Count::Sources(output))), || match phase {
                Phase::Clear => ir::store(links.field(source, HEAD), 4, &[NONE.into()], true),
                Phase::Insert => links.insert(source),
                Phase::Order => links.order(source),
            });
        }
    });
}
