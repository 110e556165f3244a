//! Finds the codes and scales of a quantised operand that stays packed in the stage, for an MMA that decodes it.

use super::stage::{SharedStage, SharedTile};
use crate::ir::{self, Value, Variable};
use crate::problem::encoding::{Encoding, PIECE, Stream};
use crate::tile::{Gate, Spec, StagedOperand};

/// One operand's streams in one stage, which starts at `depth` of K.
#[derive(Clone, Copy)]
pub struct Streams<'a> {
    pub spec: &'a Spec,
    stage: &'a SharedStage,
    pub side: usize,
    pub encoding: Encoding,
    depth: Value,
}

impl<'a> Streams<'a> {
    /// The streams of the packed operands along the kernel's M and N. `next` holds the K of the stage, and moves on.
    pub fn next(spec: &'a Spec, stage: &'a SharedStage, next: Variable) -> [Option<Self>; 2] {
        let (depth, encodings) = (next.get(), spec.ordered(spec.packed_encodings()));
        next.set(depth + spec.config.tile[2]);
        [0, 1].map(|side| encodings[side].map(|encoding| Self { spec, stage, side, encoding, depth }))
    }

    pub fn tile(self, stream: Stream) -> SharedTile {
        let is_wanted = |staged: &StagedOperand| staged.side == self.side && staged.stream() == Some(stream);
        self.stage[StagedOperand::all(self.spec).iter().position(is_wanted).expect("the stream is staged")]
    }

    /// The columns of a stream's first piece that belong to earlier steps. Only a piece that outlasts a step has any.
    pub fn passed(self, stream: Stream) -> Value {
        let columns = self.encoding.piece_columns(stream);
        if columns > self.spec.config.tile[2] { self.depth % columns } else { 0.into() }
    }

    /// The entries of a stream of scales that one read brings: those of a step, or a piece of them.
    fn read_entries(self, stream: Stream) -> u32 {
        let [_, columns] = self.encoding.entry(stream);
        self.spec.config.tile[2].min(self.encoding.piece_columns(stream)).div_ceil(columns)
    }

    /// The address of a byte of a row's pieces of a side stream. The row is `step` after `origin`.
    pub fn address(self, stream: Stream, origin: Value, step: u32, byte: u32) -> Value {
        let (gate, rows) = (Gate::of(self.spec, self.side), self.spec.config.tile[self.side]);
        let place = |row: Value| match gate.locate(row) {
            [half, row] if self.encoding.is_interleaved => row * 2 + half,
            [half, row] => half * (rows / 2) + row,
        };
        self.tile(stream).base
            + place(origin) * PIECE
            + ((place(step.into()) + byte / PIECE * rows) * PIECE + byte % PIECE)
    }

    /// The words of the `read`th lot of a row's scales. The row is `step` after `origin`.
    pub fn scales(self, stream: Stream, origin: Value, step: u32, read: u32) -> Vec<Value> {
        let [bits, columns] = self.encoding.entry(stream);
        let bytes = self.read_entries(stream) * bits / 8;
        ir::load(
            self.address(stream, origin, step, read * bytes) + self.passed(stream) / columns * (bits / 8),
            bytes,
            true,
        )
    }

    /// Which read has the scale for `k` of the step, and which of its entries that is.
    pub fn locate(self, stream: Stream, k: u32) -> (u32, usize) {
        let (entry, entries) = (k / self.encoding.entry(stream)[1], self.read_entries(stream));
        (entry / entries, (entry % entries) as usize)
    }
}
