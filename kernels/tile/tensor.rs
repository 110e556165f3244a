//! A matrix in global memory, as a kernel addresses it.

use super::arguments::{Argument, Count};
use super::directory::Entry;
use super::frame::Frame;
use super::links::Links;
use crate::ir::{self, Type, Value};
use crate::problem::op::Op;
use crate::problem::{DType, Form, Matrices, Ragged, Slot, Stream};

/// One matrix of the product's batch, or the part of it that belongs to one group or one listed problem.
#[derive(Clone, Copy)]
pub struct Member {
    /// The matrix's number in the batch, and that number as two batch indices.
    pub index: Value,
    pub batch: [Value; 2],
    pub group: Value,
    /// Where its rows and its columns end, if that is before the product's do.
    pub limits: [Option<Value>; 2],
}

impl Member {
    pub fn new(index: Value, batch: [Value; 2]) -> Self {
        Self { index, batch, group: batch[1], limits: [None; 2] }
    }
}

/// One matrix of a slot's batch. Axis 0 is its rows and axis 1 its columns.
#[derive(Clone, Copy)]
pub struct Tensor<'f> {
    pub frame: &'f Frame<'f>,
    pub slot: Slot,
    pub form: Form,
    pub member: Member,
    /// The matrix's place in the slot's own batch, and whether it has one. An absent matrix has no elements.
    pub batch: [Value; 2],
    pub present: Value,
    /// Which half is meant, in a matrix whose columns are taken in pairs.
    pub half: Value,
    /// The slot's axis for each of ours.
    axes: [usize; 2],
    /// What a table says of this matrix: its first byte, its rows and columns, and the bytes from line to line.
    pub first: Option<Value>,
    sizes: Option<[Value; 2]>,
    pitch: Option<Value>,
}

impl<'f> Tensor<'f> {
    /// The first matrix of `slot`.
    pub fn new(frame: &'f Frame<'f>, slot: Slot) -> Self {
        let (form, zero) = (frame.spec.form(slot).limited(frame.spec.config.vector), Value::from(0));
        let (member, present) = (Member::new(zero, [zero; 2]), true.into());
        Self {
            frame,
            slot,
            form,
            member,
            batch: [zero; 2],
            present,
            half: zero,
            axes: [2, 3],
            first: None,
            sizes: None,
            pitch: None,
        }
    }

    /// The matrix that belongs to `member`. This reads the tables that say where it is. Of the matrices that a scatter
    /// sends to one place, only one is present.
    pub fn at(self, member: Member) -> Self {
        let found = self.at_any(member);
        match Links::of(self.frame, self.slot).filter(|_| self.gathered().is_none()) {
            Some(links) => Self { present: links.leads(member.index, found.present), ..found },
            None => found,
        }
    }

    /// As [`at`](Self::at), whichever other members are sent there.
    pub fn at_any(self, member: Member) -> Self {
        let (frame, slot) = (self.frame, self.slot);
        let batch = if self.form.indirection.per_group { [0.into(), member.group] } else { member.batch };
        let (plain, count) = (Self { member, batch, ..self }, || frame.count(Count::Extent(slot, 1)));
        match self.form.indirection.matrices {
            Matrices::Strided => plain,
            Matrices::Chosen(table) => {
                let [index, negative] = frame.tensor(Slot::Input(table)).at(member).index(0.into(), true.into());
                Self { batch: [0.into(), index], present: !negative & index.lt(count()), ..plain }
            }
            Matrices::Pointed => {
                let words = ir::load(frame.memory(slot) + batch[1].min(count() - 1).widen() * 8, 8, true);
                let first = Some(ir::apply(Type::Global, Op::Join, &words));
                Self { first, batch: [0.into(); 2], present: !(words[0] | words[1]).is(0), ..plain }
            }
            Matrices::Listed(operand) if frame.spec.method.has_directory() => {
                let [m, n, k, start] = record(frame, member, 0);
                let first = frame.memory(slot) + frame.argument(Argument::Stride(slot, 3 - operand)) * start;
                Self { first: Some(first), sizes: Some([[m, k], [k, n]][operand]), batch: [0.into(); 2], ..plain }
            }
            Matrices::Listed(operand) => {
                let ([m, n, k, _], words) = (record(frame, member, 0), record(frame, member, 1 + operand as u32));
                let [offset, pitch] =
                    [0, 2].map(|at| ir::apply(Type::U64, Op::Join, &words[at..at + 2]) * self.form.dtype.bytes());
                let (first, sizes) = (Some(frame.memory(slot) + offset), Some([[m, k], [k, n], [m, n]][operand]));
                Self { first, sizes, pitch: Some(pitch), batch: [0.into(); 2], ..plain }
            }
        }
    }

    pub fn half(self, half: impl Into<Value>) -> Self {
        Self { half: half.into(), ..self }
    }

    /// The bytes from the first half to `half`.
    pub fn twin(self, half: Value) -> Value {
        if half == 0.into() { half.widen() } else { self.frame.argument(Argument::Twin(self.slot)) * half }
    }

    pub fn t(self) -> Self {
        Self { form: self.form.t(), axes: [self.axes[1], self.axes[0]], ..self }
    }

    /// The same matrix, transposed if need be so that its lines are rows.
    pub fn by_lines(self) -> Self {
        if self.form.inner == 1 { self } else { self.t() }
    }

    /// The axis along which indices choose positions.
    pub fn gathered(self) -> Option<usize> {
        self.form.indirection.lines.map(|(_, axis)| axis)
    }

    /// The positions along an axis, as the product counts them. What is written ends where its member does.
    pub fn extent(self, axis: usize) -> Value {
        let own = match (self.form.indirection.lines, self.sizes) {
            (Some((table, gathered)), _) if gathered == axis => self.frame.count(Count::Extent(Slot::Input(table), 3)),
            (_, Some(sizes)) => sizes[self.axes[axis] - 2],
            _ => self.frame.count(Count::Extent(self.slot, self.axes[axis])),
        };
        let limit =
            self.member.limits[self.axes[axis] - 2].filter(|_| matches!(self.slot, Slot::Output(_) | Slot::Partials));
        self.present.select(limit.map_or(own, |limit| own.min(limit)), 0)
    }

    /// How many rows and columns there are from `position` on.
    pub fn room(self, position: [Value; 2]) -> [Value; 2] {
        [0, 1].map(|axis| self.extent(axis).saturating_sub(position[axis]))
    }

    /// The bytes between neighbours along `axis`.
    pub fn stride(self, axis: usize) -> Value {
        match self.pitch {
            _ if self.form.dense && axis == self.form.inner => Value::from(self.form.dtype.bytes()).widen(),
            Some(pitch) => pitch,
            None => self.frame.argument(Argument::Stride(self.slot, self.axes[axis])),
        }
    }

    /// The address of a row and column, which need not lie inside. A gathered axis is left to [`chosen`](Self::chosen).
    pub fn address(self, position: [Value; 2]) -> Value {
        let mut address = self.first.unwrap_or_else(|| self.frame.memory(self.slot)) + self.twin(self.half);
        for axis in [0, 1] {
            if self.batch[axis] != 0.into() {
                address = address + self.frame.argument(Argument::Stride(self.slot, axis)) * self.batch[axis];
            }
            if self.gathered() != Some(axis) {
                address = address + self.stride(axis) * position[axis];
            }
        }
        address
    }

    /// The row in memory, which indices may choose, and whether there is one.
    pub fn row(self, row: Value) -> [Value; 2] {
        if self.gathered().is_some() { self.chosen(row) } else { [row, row.lt(self.extent(0))] }
    }

    /// The address of a column in a row of memory.
    pub fn address_in(self, row: Value, column: Value) -> Value {
        self.address([0.into(), column]) + self.stride(0) * row
    }

    /// A side stream of this quantised matrix, as its rows and their pieces.
    pub fn stream(self, stream: Stream) -> Self {
        Self { slot: Slot::Stream(usize::from(self.slot == Slot::B), stream), form: self.form.stream(stream), ..self }
    }

    /// The table of the order in which the quantised operand of this matrix's product is stored.
    pub fn order(self) -> Self {
        self.frame.tensor(Slot::Input(self.frame.spec.method.order.expect("it has an order"))).at(self.member)
    }

    /// The row or column in memory for a `position` along the gathered axis, and whether there is one. Of the rows that
    /// a scatter sends to one place, only one has it.
    pub fn chosen(self, position: Value) -> [Value; 2] {
        let [line, exists] = self.chosen_by_any(position);
        let leads = |links: Links<'_>| links.leads(links.source(self.member.index, position), exists);
        [line, Links::of(self.frame, self.slot).map_or(exists, leads)]
    }

    /// As [`chosen`](Self::chosen), whichever other positions are sent there.
    pub fn chosen_by_any(self, position: Value) -> [Value; 2] {
        let (table, axis) = self.form.indirection.lines.expect("the matrix is gathered");
        let (inside, half) = (position.lt(self.extent(axis)), if self.axes[axis] == 3 { self.half } else { 0.into() });
        let [index, negative] =
            self.frame.tensor(Slot::Input(table)).at(self.member).half(half).index(position, inside);
        [index, inside & !negative & index.lt(self.frame.count(Count::Extent(self.slot, self.axes[axis])))]
    }

    /// An entry of a row of integers, or 0 where `guard` fails.
    pub fn entry(self, position: Value, guard: Value) -> Value {
        let dtype = self.form.dtype;
        ir::element(dtype, &ir::load(self.address([0.into(), position]), dtype.bytes(), guard), 0)
    }

    /// An entry of a row of integers as an index: its value saturated to 32 bits, and whether it is negative.
    pub fn index(self, position: Value, guard: Value) -> [Value; 2] {
        let words = ir::load(self.address([0.into(), position]), self.form.dtype.bytes(), guard);
        let low = if let [low, high] = words[..] { high.is(0).select(low, u32::MAX) } else { words[0] };
        [low, if self.form.dtype == DType::U32 { false.into() } else { words[words.len() - 1].gt(i32::MAX as u32) }]
    }
}

/// Four words of a list's [record](crate::problem::indirection::RECORD_WORDS). A group along K has only the first four:
/// M, N, its length and its start.
pub fn record(frame: &Frame<'_>, member: Member, quarter: u32) -> [Value; 4] {
    let Some(Ragged::List { table }) = frame.spec.method.ragged else {
        let Entry { first, end, .. } = Entry::read(frame, member.index);
        return [frame.count(Count::Size(2)), frame.count(Count::Size(3)), end - first, first];
    };
    let words = ir::load(frame.tensor(Slot::Input(table)).address([member.index, (4 * quarter).into()]), 16, true);
    std::array::from_fn(|word| words[word])
}
