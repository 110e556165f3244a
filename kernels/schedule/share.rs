//! Split-K and stream-K: which tile a piece of work is about, and which of its steps along K.
//!
//! With `stream=0` every tile has the same splits. With stream-K the tiles of whole waves are not split, and the steps
//! of the *tail* that is left over are laid end to end and cut into one share for each worker. A share is no longer
//! than a tile, so it makes at most two pieces:
//!
//! ```text
//! tiles    |     0     |     1     |     2     |      stream=4
//! workers  |   0    |   1    |   2    |   3    |
//! ```

use crate::ir::Value;
use crate::problem::Fixup;
use crate::tile::{Count, Frame};

pub struct Share {
    /// The matrix of the batch, and the cluster-sized tile of it.
    pub matrix: Value,
    pub tile: Value,
    /// The first K step, and how many follow. Stream-K leaves some pieces without work.
    pub first: Value,
    pub steps: Value,
    pub exists: Value,
    /// Which of the tile's splits it is, and how many those are.
    pub split: Value,
    pub splits: Value,
    /// The tile's arrival counter, and the slot of its first partial sum in the split-K workspace.
    pub counter: Value,
    pub first_slot: Value,
}

impl Share {
    pub fn of(frame: &Frame<'_>, piece: Value) -> Self {
        if frame.spec.config.stream > 0 { Self::stream_k(frame, piece) } else { Self::even(frame, piece) }
    }

    fn even(frame: &Frame<'_>, piece: Value) -> Self {
        let (spec, zero) = (frame.spec, Value::from(0));
        let ([matrix, tile], split, splits) = match spec.config.split {
            1 => (locate(frame, piece), zero, 1.into()),
            blocks if spec.splits(Fixup::Cluster) => (locate(frame, piece / blocks), piece % blocks, blocks.into()),
            // Tiles that run together read the same K.
            _ => {
                let [rest, tile] = frame.divide(piece, Count::Tiles);
                let [matrix, split] = frame.divide(rest, Count::Splits);
                ([matrix, tile], split, frame.count(Count::Splits))
            }
        };
        let (mut first, mut steps) = (zero, frame.count(Count::Steps));
        if spec.config.split > 1 {
            let long = frame.count(Count::LongSplits);
            (first, steps) = (split * steps + split.min(long), steps + split.lt(long).select(1, 0));
        }
        let counter = matrix * frame.count(Count::Tiles) + tile;
        Self { matrix, tile, first, steps, exists: true.into(), split, splits, counter, first_slot: counter * splits }
    }

    fn stream_k(frame: &Frame<'_>, piece: Value) -> Self {
        let [whole, tail, workers, length, share] =
            [Count::WholeTiles, Count::TailTiles, Count::Workers, Count::Steps, Count::Share].map(|n| frame.count(n));
        let (is_whole, after) = (piece.lt(whole), piece.saturating_sub(whole));
        let second = after.ge(workers);
        let worker = after - second.select(workers, 0);
        let [counter, first] = frame.divide(worker * share, Count::Steps);
        let steps = share.min(length - first);
        let (counter, first, steps) =
            (counter + second.select(1, 0), second.select(0, first), second.select(share - steps, steps));
        let exists = is_whole | (counter.lt(tail) & steps.gt(0));

        let [first_worker, last_worker] =
            [0.into(), length - 1].map(|step| frame.divide(counter * length + step, Count::Share)[0]);
        let [matrix, tile] = locate(frame, is_whole.select(piece, whole + counter));
        Self {
            matrix,
            tile,
            first: is_whole.select(0, first),
            steps: is_whole.select(length, steps),
            exists,
            split: worker - first_worker,
            splits: is_whole.select(1, last_worker - first_worker + 1),
            counter,
            // From one piece to the next along K, the worker or the tile goes up.
            first_slot: first_worker + counter,
        }
    }
}

/// The matrix of a tile among those of all matrices, and its number there.
fn locate(frame: &Frame<'_>, tile: Value) -> [Value; 2] {
    if frame.spec.batched { frame.divide(tile, Count::Tiles) } else { [0.into(), tile] }
}
