//! Finds the *sources* of a scatter, its rows or its whole matrices, that go to one place, and orders them.
//!
//! Three small kernels clear a hash table, insert each source under its destination, and have each walk its bucket's
//! chain. Atomics decide the order of a chain, but only its members count, so the result is the same in every run.
//! A walk takes as long as its destination has sources.

use super::passes::each_vector;
use crate::ir::{self, Value, Variable};
use crate::problem::{Matrices, Phase, Slot};
use crate::tile::links::{CHAINED, DESTINATION, HEAD, NEXT, NONE};
use crate::tile::{Count, Frame, Links};

/// An odd number near 2³² over the golden ratio, which spreads evenly spaced destinations over the buckets.
const SCRAMBLE: u32 = 0x9e37_79b1;

/// Where a source goes, and whether there is such a place.
fn destination_of(links: Links<'_>, source: Value) -> ([Value; 2], Value) {
    let (frame, [matrix, row]) = (links.frame, links.place(source, 0.into()));
    let tensor = frame.tensor(links.slot).at_any(frame.member(matrix));
    let matrix = match tensor.form.indirection.matrices {
        Matrices::Pointed => matrix,
        _ => {
            let own = |axis: usize| tensor.batch[axis].min(frame.count(Count::LastMatrix(links.slot, axis)));
            own(0) * frame.count(Count::Size(1)) + own(1)
        }
    };
    let [row, exists] = if links.has_rows() { tensor.chosen_by_any(row) } else { [row, tensor.present] };
    ([matrix, row], exists)
}

fn head(links: Links<'_>, [matrix, row]: [Value; 2]) -> Value {
    let hash = (matrix * SCRAMBLE * SCRAMBLE + row) * SCRAMBLE;
    links.field(hash.mul_high(links.frame.count(Count::Sources(links.output))), HEAD)
}

fn insert(links: Links<'_>, source: Value) {
    let (destination, exists) = destination_of(links, source);
    ir::when(exists, || {
        let chained = ir::exchange(head(links, destination), source);
        ir::store(links.field(source, DESTINATION), 16, &[destination[0], destination[1], chained, 0.into()], true);
    });
}

fn order(links: Links<'_>, source: Value) {
    let ((destination, exists), adds) = (destination_of(links, source), links.slot == Slot::Scattered);
    let (next, first) = (Variable::new(NONE), Variable::new(source));
    ir::when(exists, || {
        let other = Variable::new(ir::load(head(links, destination), 4, true)[0]);
        ir::repeat(|| {
            let (current, words) = (other.get(), ir::load(links.field(other.get(), DESTINATION), 16, true));
            let is_repeat = words[0].is(destination[0]) & words[1].is(destination[1]);
            next.set((is_repeat & current.gt(source)).select(current.min(next.get()), next.get()));
            first.set(is_repeat.select(current.min(first.get()), first.get()));
            other.set(words[CHAINED as usize / 4]);
            // Where repeats replace each other, the walk can stop at any later source.
            !other.get().is(NONE) & if adds { true.into() } else { next.get().is(NONE) }
        });
    });
    let leads = if adds { first.get().is(source) } else { next.get().is(NONE) };
    ir::store(links.field(source, NEXT), 8, &[next.get(), (exists & leads).select(1, 0)], true);
}

/// Records one of the three kernels. Each thread has one source of each output.
pub fn link(frame: &Frame<'_>, phase: Phase) {
    each_vector(frame, |source, _| {
        for (output, slot) in frame.spec.linked_outputs() {
            let links = Links { frame, output, slot };
            ir::when(source.lt(frame.count(Count::Sources(output))), || match phase {
                Phase::Clear => ir::store(links.field(source, HEAD), 4, &[NONE.into()], true),
                Phase::Insert => insert(links, source),
                Phase::Order => order(links, source),
            });
        }
    });
}
