//! The *directory* of a grouped GEMM, which a small kernel writes from the sizes of the groups. It has an entry for each
//! row of cluster-sized tiles, or if the groups divide K, for each matrix of the result.

use super::frame::Frame;
use crate::ir::{self, Value};
use crate::problem::Slot;

pub const ENTRY_BYTES: u32 = 16;

pub struct Entry {
    pub group: Value,
    /// The tiles' first row or first K, and the end of their group. The two are equal in an entry that is left over.
    pub first: Value,
    pub end: Value,
    /// False after the last group, where the product is 0.
    pub multiplies: Value,
}

impl Entry {
    pub fn address(frame: &Frame<'_>, index: Value) -> Value {
        frame.memory(Slot::Directory) + index.widen() * ENTRY_BYTES
    }

    pub fn read(frame: &Frame<'_>, index: Value) -> Self {
        let words = ir::load(Self::address(frame, index), ENTRY_BYTES, true);
        Self { group: words[0], first: words[1], end: words[2], multiplies: words[3].is(1) }
    }
}
