//! Checks the indices and pointers that lead to a tile's matrices. Whatever they hold, a [`Tensor`] stays within its
//! memory, so the checks only report: the entries are loaded before the K loop, and tested after it.

use crate::ir::{Type, Value};
use crate::problem::{Fault, INPUTS, Matrices, Slot};
use crate::tile::{Count, Frame, Team, Tensor, Work};

/// One thread's share of the entries.
pub struct Entries(Vec<Entry>);

struct Entry {
    fault: Fault,
    value: Value,
    /// Whether this thread is the one to check the entry.
    counts: Value,
    /// How many valid values there are, from 0 on.
    bound: Value,
}

impl Entries {
    pub fn fetch(frame: &Frame<'_>, team: &Team, work: &Work) -> Self {
        let (spec, mut entries) = (frame.spec, Self(Vec::new()));
        let outputs = spec.given_outputs().map(|(output, slot)| (Slot::Output(output), slot));
        for (name, slot) in INPUTS.map(|slot| (slot, slot)).into_iter().chain(outputs) {
            let indirection = spec.form(slot).indirection;
            if indirection.is_indirect() && !spec.method.padding {
                // The rows after the last group multiply nothing.
                let is_used = if indirection.per_group { work.steps.gt(0) } else { true.into() };
                entries.of_matrix(frame, work, name, frame.tensor(slot), is_used & team.member.is(0));
                entries.of_lines(frame, (team, work), name, frame.tensor(slot), is_used);
            }
        }
        entries
    }

    fn of_matrix(&mut self, frame: &Frame<'_>, work: &Work, name: Slot, tensor: Tensor<'_>, counts: Value) {
        match tensor.form.indirection.matrices {
            Matrices::Chosen(table) => {
                let value = frame.tensor(Slot::Input(table)).at(work.member).entry(0.into(), counts);
                let bound = frame.count(Count::Extent(tensor.slot, 1));
                self.0.push(Entry { fault: Fault::Matrix(name), value, counts, bound });
            }
            Matrices::Pointed => {
                let value = if tensor.form.indirection.per_group { work.member.group } else { work.member.batch[1] };
                let counts = counts & !tensor.at_any(work.member).present;
                self.0.push(Entry { fault: Fault::Null(name), value, counts, bound: 0.into() });
            }
            Matrices::Strided | Matrices::Listed(_) => (),
        }
    }

    /// Loads the indices of gathered or scattered lines. Of the tiles that share lines, only the first checks them.
    fn of_lines(
        &mut self,
        frame: &Frame<'_>,
        (team, work): (&Team, &Work),
        name: Slot,
        tensor: Tensor<'_>,
        used: Value,
    ) {
        let Some((table, axis)) = tensor.form.indirection.lines else { return };
        let (spec, table) = (frame.spec, frame.tensor(Slot::Input(table)).at(work.member));
        let (origin, bound) = (spec.ordered(work.origin), frame.count(Count::Extent(tensor.slot, 2 + axis)));
        for half in 0..if axis == 1 { spec.epilogue.graph.halves() } else { 1 } {
            for first in (0..spec.ordered(spec.covered())[axis]).step_by(team.size as usize) {
                let position = origin[axis] + first + team.member;
                let counts = used & origin[1 - axis].is(0) & position.lt(table.extent(1));
                let value = table.half(half).entry(position, counts);
                self.0.push(Entry { fault: Fault::Line(name), value, counts, bound });
            }
        }
    }

    pub fn check(self, frame: &Frame<'_>) {
        for Entry { fault, value, counts, bound } in self.0 {
            let [wide, bound] = [value, bound].map(|number| number.convert(Type::I64));
            frame.report(fault, value, counts & (wide.lt(Value::whole(Type::I64, 0)) | wide.ge(bound)));
        }
    }
}
