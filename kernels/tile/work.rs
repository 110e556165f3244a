//! A block's work, as the tile scheduler hands it to a copy's pipeline.

use super::tensor::Member;
use crate::ir::Value;

/// Says which tiles a block works on. Every role of a pipeline may walk them, and sees the same sequence.
pub trait TileScheduler {
    /// Records `body`, once, so that it runs for each piece of work.
    fn for_each(&self, body: &dyn Fn(&Work));

    /// The block's place in its cluster, along M and N.
    fn place(&self) -> [Value; 2];
}

/// One block's part of a piece.
pub struct Work {
    pub member: Member,
    /// The tile's index along the kernel's M and N.
    pub place: [Value; 2],
    /// The tile's first row and column. In a cluster the tile may lie outside D.
    pub origin: [Value; 2],
    /// Which of the tile's splits of K this is, and how many those are.
    pub split: Value,
    pub splits: Value,
    /// Split-K arrival counter, and the first slot of the partial sums.
    pub counter: Value,
    pub first_slot: Value,
    /// False where stream-K leaves this piece without work.
    pub exists: Value,
    /// The first K, and how many steps follow from it.
    pub depth: Value,
    pub steps: Value,
}
