//! Who works on what. A *piece* is one cluster's tiles, for one split of K, in one matrix of the batch.
//!
//! Tiles are visited in bands, down each column of a band and then across, so that the blocks that run together share
//! few rows of A and few columns of B, and find them in L2:
//!
//! ```text
//! 0 3 6  9      raster=3
//! 1 4 7 10
//! 2 5 8 11
//! 12 13 ...
//! ```

use crate::kernels::arguments::Count;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value};

/// One block's part of a piece.
pub struct Work {
    /// The matrix, and its two batch indices.
    pub matrix: Value,
    pub batch: [Value; 2],
    /// The tile's index along the kernel's M and N.
    pub place: [Value; 2],
    /// Its first row and column. In a cluster it may lie outside D.
    pub origin: [Value; 2],
    /// The tile's number among all tiles of all matrices.
    pub tile: Value,
    pub split: Value,
    /// The first K, and how many steps follow from it.
    pub depth: Value,
    pub steps: Value,
}

/// This block's work. Every role of a pipeline may walk it, and sees the same sequence.
pub struct Tiles<'f> {
    frame: &'f Frame<'f>,
    /// The block's index in its cluster, and its place there along M and N.
    pub rank: Value,
    pub place: [Value; 2],
}

impl<'f> Tiles<'f> {
    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (rank, height) = (frame.block % frame.spec.cluster_size(), frame.spec.config.cluster[0]);
        Self { frame, rank, place: [rank % height, rank / height] }
    }

    pub fn for_each(&self, body: impl FnOnce(&Work)) {
        let Frame { spec, block, blocks, .. } = *self.frame;
        let cluster = block / spec.cluster_size();
        if spec.config.persistent {
            let pieces = self.frame.count(Count::Pieces);
            ir::count(cluster, pieces, blocks / spec.cluster_size(), |piece| body(&self.work(piece)));
        } else {
            body(&self.work(cluster));
        }
    }

    fn work(&self, piece: Value) -> Work {
        let (frame, spec) = (self.frame, self.frame.spec);
        let (config, zero) = (spec.config, Value::from(0));
        let whole = !spec.batched && config.split == 1;
        let [rest, tile] = if whole { [zero, piece] } else { frame.divide(piece, Count::Tiles) };
        let [matrix, split] = if config.split > 1 { frame.divide(rest, Count::Splits) } else { [rest, zero] };

        let corner = self.raster(tile);
        let place = [0, 1].map(|axis| corner[axis] * config.cluster[axis] + self.place[axis]);
        let origin = [0, 1].map(|axis| place[axis] * spec.covered()[axis]);

        let (mut first, mut steps) = (zero, frame.count(Count::Steps));
        if config.split > 1 {
            let long = frame.count(Count::LongSplits);
            (first, steps) = (split * steps + split.min(long), steps + split.lt(long).select(1, 0));
        }
        let tile = (matrix * frame.count(Count::Tiles) + tile) * spec.cluster_size() + self.rank;
        let batch = frame.batch(Count::Size(1), matrix);
        Work { matrix, batch, place, origin, tile, split, depth: first * config.tile[2], steps }
    }

    /// The row and column of the `tile`th cluster-sized tile.
    fn raster(&self, tile: Value) -> [Value; 2] {
        let frame = self.frame;
        let [band, within] = frame.divide(tile, Count::BandTiles);
        let full = band.lt(frame.count(Count::FullBands));
        let [usual, last] = [Count::BandHeight, Count::LastBandHeight].map(|height| frame.divide(within, height));
        let [column, row] = [0, 1].map(|part| full.select(usual[part], last[part]));
        [band * frame.count(Count::BandHeight) + row, column]
    }
}
