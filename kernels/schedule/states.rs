//! Where a deferred total waits in the workspace: each part's state as `[matrix][part][line]`, and the merged ones as
//! `[matrix][line]`. A *line* is the row or column that a result belongs to.

use crate::ir::{self, Value};
use crate::problem::epilogue::{Id, Node};
use crate::problem::{DType, Slot};
use crate::tile::{Count, Frame};

#[derive(Clone, Copy)]
pub struct States<'f> {
    frame: &'f Frame<'f>,
    total: Id,
}

impl<'f> States<'f> {
    pub fn new(frame: &'f Frame<'f>, total: Id) -> Self {
        Self { frame, total }
    }

    fn node(self, id: Id) -> &'f Node {
        &self.frame.spec.partition().graph[id]
    }

    fn words(self) -> u32 {
        self.node(self.total).operands.len() as u32
    }

    /// The line of a position, how many there are, and whether it is one of them.
    fn line(self, position: [Value; 2]) -> [Value; 3] {
        let varies = self.node(self.total).varies;
        let Some(axis) = varies.axes.iter().position(|&varies| varies) else {
            return [0.into(), 1.into(), true.into()];
        };
        let lines = self.frame.count(Count::Size(2 + axis));
        [position[axis], lines, position[axis].lt(lines)]
    }

    /// The number, among all matrices, of the part with this index along each axis.
    pub fn part(self, matrix: Value, index: [Value; 2]) -> Value {
        let node = self.node(self.total);
        let first = if self.node(node.operands[0]).varies.batch { matrix } else { 0.into() };
        let axes = (0..2).filter(|&axis| node.along()[axis]);
        axes.fold(first, |part, axis| part * self.frame.count(Count::Parts(self.total, axis)) + index[axis])
    }

    pub fn of_part(self, part: Value, position: [Value; 2]) -> State {
        self.state(Slot::Parts(self.total), part, position)
    }

    pub fn merged(self, matrix: Value, position: [Value; 2]) -> State {
        let matrix = if self.node(self.total).varies.batch { matrix } else { 0.into() };
        self.state(Slot::Totals(self.total), matrix, position)
    }

    fn state(self, slot: Slot, index: Value, position: [Value; 2]) -> State {
        let [line, lines, inside] = self.line(position);
        let (dtype, words) = (self.node(self.total).dtype, self.words());
        let address = self.frame.memory(slot) + (index.widen() * lines + line) * (words * dtype.bytes());
        State { address, dtype, words, inside }
    }
}

pub struct State {
    address: Value,
    dtype: DType,
    words: u32,
    inside: Value,
}

impl State {
    fn bytes(&self) -> u32 {
        self.words * self.dtype.bytes()
    }

    /// Reads the state, or zeros where the line does not exist.
    pub fn load(&self) -> Vec<Value> {
        ir::unpack(self.dtype, &ir::load(self.address, self.bytes(), self.inside), self.words)
    }

    pub fn store(&self, state: &[Value], guard: impl Into<Value>) {
        ir::store(self.address, self.bytes(), &ir::pack(self.dtype, state), self.inside & guard);
    }
}
