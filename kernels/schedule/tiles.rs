//! The tile scheduler. A *piece* of work is one cluster's tiles, for one split of K, in one matrix of the batch.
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

use super::share::Share;
use super::{ozaki, triangle};
use crate::ir::{self, Value};
use crate::problem::MAX_EXTENT;
use crate::tile::directory::Entry;
use crate::tile::{Count, Frame, Member, TileScheduler, Work};

pub struct Tiles<'f> {
    frame: &'f Frame<'f>,
    /// The block's index in its cluster, and its place there along M and N.
    rank: Value,
    place: [Value; 2],
}

impl TileScheduler for Tiles<'_> {
    fn for_each(&self, body: &dyn Fn(&Work)) {
        let Frame { spec, block, blocks, .. } = *self.frame;
        let (first, stride) = (
            block / spec.cluster_size() * spec.tiles_per_block(),
            blocks / spec.cluster_size() * spec.tiles_per_block(),
        );
        let visit = |piece| {
            let (work, matters) =
                self.ragged(if spec.tiles_per_block() > 1 { self.side_by_side(piece) } else { self.work(piece) });
            ir::when(matters & work.exists, || ir::when(self.is_wanted(&work), || body(&work)));
        };
        if spec.config.persistent {
            ir::count(first, self.frame.count(Count::Pieces), stride, visit)
        } else {
            visit(first)
        }
    }

    fn place(&self) -> [Value; 2] {
        self.place
    }
}

impl<'f> Tiles<'f> {
    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (rank, height) = (frame.block % frame.spec.cluster_size(), frame.spec.config.cluster[0]);
        Self { frame, rank, place: [rank % height, rank / height] }
    }

    /// This team's piece of those from `first` on. A team that is left over has to meet the others at their barriers,
    /// so it works on a tile outside the product.
    fn side_by_side(&self, first: Value) -> Work {
        let (piece, pieces) =
            (first + self.frame.thread / self.frame.spec.team_size(), self.frame.count(Count::Pieces));
        let work = self.work(piece.min(pieces - 1));
        Work { origin: [piece.lt(pieces).select(work.origin[0], MAX_EXTENT as u32), work.origin[1]], ..work }
    }

    /// The work as far as a group or a list lets it reach, and whether any is left. A tile with nothing in it still
    /// matters if a later kernel expects its part of a reduction.
    fn ragged(&self, mut work: Work) -> (Work, Value) {
        let (frame, spec) = (self.frame, self.frame.spec);
        let mut origin = spec.ordered(work.origin);
        let holds_elements = if spec.is_grouped() {
            let (row, height) = (spec.ordered(work.place)[0], spec.ordered(spec.config.cluster)[0]);
            let Entry { group, first, end, multiplies } = Entry::read(frame, row / height);
            origin[0] = first + row % height * spec.ordered(spec.covered())[0];
            work.member = Member { group, limits: [Some(end), None], ..work.member };
            work.steps = multiplies.select(work.steps, 0);
            first.lt(end)
        } else if let (member @ Member { limits: [Some(m), Some(n)], .. }, Some(k)) =
            frame.listed_member(work.member.index)
        {
            let (inside, depth) = (origin[0].lt(m) & origin[1].lt(n), spec.config.tile[2]);
            let steps = if spec.requirements[0].tf32x3 { work.steps } else { (k + (depth - 1)) / depth };
            (work.member, work.steps) = (member, inside.select(steps, 0));
            // A row without columns has sums too.
            origin[0].lt(m) & origin[1].lt(n.max(1))
        } else {
            true.into()
        };
        let defers = spec.partition().deferred().next().is_some();
        (Work { origin: spec.ordered(origin), ..work }, if defers { true.into() } else { holds_elements })
    }

    /// False for the tiles that a triangle or a filter leaves out. The blocks of a cluster agree. Teams that work side
    /// by side share their barriers, so they multiply all the same, and store nothing.
    fn is_wanted(&self, work: &Work) -> Value {
        let (frame, spec, mut is_wanted) = (self.frame, self.frame.spec, Value::from(true));
        if spec.method.triangle.is_some() && spec.tiles_per_block() == 1 {
            let origin = spec.ordered([0, 1].map(|axis| work.origin[axis] - self.place[axis] * spec.covered()[axis]));
            let exists = origin[0].lt(frame.count(Count::Size(2))) & origin[1].lt(frame.count(Count::Size(3)));
            is_wanted = exists & triangle::touches(spec, origin, spec.ordered(spec.cluster_tile()));
        }
        let filtered = |filter| is_wanted & ozaki::is_wanted(frame, filter, work.member, spec.ordered(work.origin));
        spec.method.filter.map_or(is_wanted, filtered)
    }

    fn work(&self, piece: Value) -> Work {
        let (frame, spec) = (self.frame, self.frame.spec);
        let Share { matrix, tile, first, steps, exists, split, splits, counter, first_slot } = Share::of(frame, piece);
        let corner = self.raster(tile);
        let corner = spec.method.triangle.map_or(corner, |triangle| triangle::unfold(frame, triangle, corner));
        let place = [0, 1].map(|axis| corner[axis] * spec.config.cluster[axis] + self.place[axis]);
        let origin = [0, 1].map(|axis| place[axis] * spec.covered()[axis]);
        let [counter, first_slot] = [counter, first_slot].map(|number| number * spec.cluster_size() + self.rank);
        let (member, depth) = (frame.member(matrix), first * spec.config.tile[2]);
        Work { member, place, origin, split, splits, counter, first_slot, exists, depth, steps }
    }

    /// The row and column of the `tile`th cluster-sized tile.
    fn raster(&self, tile: Value) -> [Value; 2] {
        let frame = self.frame;
        let [band, within] = frame.divide(tile, Count::BandTiles);
        let full = band.lt(frame.count(Count::FullBands));
        let [usual, last] = [Count::BandHeight, Count::LastBandHeight].map(|height| frame.divide(within, height));
        let [column, row] = [0, 1].map(|part| full.select(usual[part], last[part]));
        let banded = [band * frame.count(Count::BandHeight) + row, column];
        if !frame.spec.is_grouped() {
            return banded;
        }
        // Empty tiles among the others would load the blocks unevenly, so spare rows are visited one by one.
        let (spare, plain) = (band.ge(frame.count(Count::UsedBands)), frame.divide(tile, Count::RowTiles));
        [0, 1].map(|axis| spare.select(plain[axis], banded[axis]))
    }
}
