//! Lays an outline's tiles over a product: in which clusters and order, and with which split-K or stream-K.

use arrayvec::ArrayVec;
use kernels::problem::{Config, Evict, Fixup, MAX_CLUSTER};
use kernels::tile::Spec;

use super::cost::Traffic;
use super::outlines::choices;
use super::search::Search;

/// The rows in a rasterisation band. This keeps the region of D that resident blocks work on about square.
const BAND_ROWS: u32 = 2048;
const MAX_RASTER: u32 = 32;
/// The fewest K steps for each block of a split-K, for it to be worth its partial sum.
const MIN_STEPS: usize = 2;
pub(super) const MAX_SPLIT: usize = 1024;
/// Where threads copy the operands themselves, split-K is also tried up to this many blocks for each SM.
const CROWD: usize = 4;
/// Stream-K is tried where the last wave wastes this share, and cuts a tile into about this many parts at most.
const IDLE_PERCENT: usize = 6;
const MAX_STREAM_SPLIT: usize = 6;
/// Up to this many waves, TMA kernels are also tried without persistence, with one tile for each block.
const FEW_WAVES: usize = 4;
/// The ratio of bytes from which one operand counts as much larger than the other.
const MUCH_LARGER: f64 = 4.0;
/// The share of L2 whose contents survive a long run of writes.
const KEPT: f64 = 1.0 / 16.0;

/// Values for `split`, in ascending order. It has room for all that [`Search::grids`] lists.
pub(super) type Splits = ArrayVec<u32, 8>;

impl Search<'_> {
    /// The grids of the outline in `spec`, the plainest first. This and the next use `spec` as scratch.
    pub(super) fn grids(&self, spec: &mut Spec) -> Vec<Config> {
        let (outline, mut grids) = (spec.config, Vec::new());
        for cluster in self.clusters(spec) {
            spec.config = outline;
            self.arrange(spec, cluster);
            self.with_splits(spec, &mut grids);
        }
        grids
    }

    /// Makes an outline its plainest grid: the first cluster, with no split but a fixed one.
    pub(super) fn make_plainest(&self, spec: &mut Spec) {
        self.arrange(spec, self.clusters(spec)[0]);
        let Config { persistent, teams, defer, stream, .. } = spec.config;
        let stays = self.geometry(spec).tiles() > self.chip.sms as usize || teams > 1 || defer || spec.is_grouped();
        let (persistent, split) = (self.fixed.persistent.unwrap_or(persistent && stays), self.fixed.split.unwrap_or(1));
        let usual = if split > 1 && stream == 0 && !spec.is_grouped() { Fixup::Pass } else { Fixup::Last };
        spec.config = Config { persistent, split, fixup: self.fixed.fixup.unwrap_or(usual), ..spec.config };
    }

    /// Whether a cluster may add up the splits.
    pub(super) fn has_cluster_split(&self, spec: &Spec) -> bool {
        spec.copy.multicasts && spec.config.teams * spec.cluster_size() == 1
    }

    fn clusters(&self, outline: &Spec) -> ArrayVec<[u32; 2], 3> {
        let (grid, multicasts) = (self.geometry(outline).grid(), outline.copy.multicasts);
        let across = outline.ordered(grid)[1];
        let whole_rows = (multicasts && (2..=MAX_CLUSTER as usize).contains(&across) && outline.holds_rows())
            .then(|| outline.ordered([1, across.next_power_of_two() as u32]));
        // Where groups end, the blocks of a cluster would wait for each other.
        let shares = multicasts && !outline.is_grouped();
        let pairs = [[2, 1], [1, 2]].into_iter().zip(grid).filter(|&(_, tiles)| shares && tiles > 1);
        choices(self.fixed.cluster.or(whole_rows), [[1, 1]].into_iter().chain(pairs.map(|(pair, _)| pair))).collect()
    }

    /// Gives an outline a cluster, and the tile order and the eviction hint that suit it.
    fn arrange(&self, spec: &mut Spec, cluster: [u32; 2]) {
        spec.config.cluster = cluster;
        spec.config.raster = self.raster(spec);
        spec.config.evict = self.fixed.evict.unwrap_or_else(|| self.evict(spec));
    }

    /// The rasterisation band's height. If writes dominate and B stays in L2, tiles follow the order of D's memory.
    pub(super) fn raster(&self, spec: &Spec) -> u32 {
        let (Traffic { operands: [a, b], outputs, .. }, config) = (self.traffic, spec.config);
        let only_writes = outputs >= MUCH_LARGER * MUCH_LARGER * a.max(b)
            && b / self.product.batch() as f64 <= KEPT * self.chip.cache;
        // Each band of swapped groups ends in empty tiles. In low bands, those fall to the same workers every time.
        let rows = BAND_ROWS << u32::from(spec.is_grouped() && config.swap);
        self.fixed.raster.unwrap_or_else(|| match only_writes && !config.swap && spec.epilogue.inner() == 1 {
            true => 1,
            false => (rows / (config.tile[0] * config.cluster[0])).clamp(1, MAX_RASTER),
        })
    }

    /// The operand for L2 to evict first: one that is much the larger, if the blocks sharing it read it at once.
    fn evict(&self, spec: &Spec) -> Evict {
        let Traffic { operands: [a, b], outputs, .. } = self.traffic;
        // With this much output, an eviction hint would let results that await write-back crowd L2.
        if !spec.copy.hints_eviction || a.max(b) / (MUCH_LARGER * MUCH_LARGER) < outputs {
            return Evict::None;
        }
        let [rows, columns] = self.geometry(spec).grid();
        let height = rows.min(spec.config.raster as usize);
        match spec.ordered([height * columns <= self.chip.sms as usize || columns == 1, rows == height]) {
            [true, _] if a / MUCH_LARGER >= b => Evict::A,
            [_, true] if b / MUCH_LARGER >= a => Evict::B,
            _ => Evict::None,
        }
    }

    /// The fixed split, or else those that are `wanted`, as far as K has the steps for them.
    fn bounded(&self, spec: &Spec, wanted: impl IntoIterator<Item = usize>) -> Splits {
        let most = (self.geometry(spec).steps() / MIN_STEPS).clamp(1, MAX_SPLIT);
        let mut splits = Splits::new();
        for split in choices(self.fixed.split, wanted.into_iter().map(|split| split.clamp(1, most) as u32)) {
            if let Err(place) = splits.binary_search(&split) {
                splits.insert(place, split);
            }
        }
        splits
    }

    /// The splits that give each SM one block, and as many as it can usefully hold.
    pub(super) fn filling_splits(&self, spec: &Spec) -> Splits {
        let (sms, tiles) = (self.chip.sms as usize, self.geometry(spec).tiles().max(1));
        let crowd = match () {
            _ if spec.copy.has_producer => 1,
            // Its blocks are small, and only many warps hide the latency of their chains of additions.
            _ if spec.mma.decodes_by_thread() => (self.chip.threads_per_sm / 2 / spec.team_size()) as usize,
            _ => CROWD,
        };
        self.bounded(spec, [sms / tiles, crowd * sms / tiles])
    }

    /// The splits of the last wave's tiles among stream-K's `workers`; none if that wave leaves few of them idle.
    pub(super) fn stream_splits(&self, spec: &Spec, workers: usize) -> Splits {
        let tiles = self.geometry(spec).tiles() / spec.cluster_size() as usize;
        let (waves, tail) = (tiles / workers.max(1), tiles % workers.max(1));
        let is_ragged = tail > 0 && workers - tail >= tiles.saturating_mul(IDLE_PERCENT).div_ceil(100);
        // One strip of tiles waits for memory, which the SMs of a ragged wave still keep busy.
        let gains = is_ragged
            && !((waves > 0 || spec.decoder().is_some())
                && self.geometry(spec).grid().contains(&1)
                && self.product.batch() == 1);
        if !self.fixed.stream.map_or(gains && self.fixed.split.is_none(), |stream| stream > 0) {
            return Splits::new();
        }
        // Equal parts keep the stream-K tail's tiles in step along K; one more part keeps every worker busy.
        let parts = (workers / tail.max(1)).min(MAX_STREAM_SPLIT);
        let mut splits = self.bounded(spec, [if waves > 0 { parts.max(2) } else { parts + 1 }, parts + 1]);
        splits.retain(|&mut split| split > 1 || self.fixed.stream.is_some());
        splits
    }

    /// Offers split-K and stream-K only where the tiles alone, or those of the last wave, would leave SMs idle.
    fn with_splits(&self, spec: &Spec, grids: &mut Vec<Config>) {
        let (chip, plan, base, sms) = (self.chip, self.fixed, spec.config, self.chip.sms as usize);
        let (tiles, is_strip) = (self.geometry(spec).tiles().max(1), self.geometry(spec).grid().contains(&1));
        let in_clusters = self.has_cluster_split(spec);
        let fits = |&size: &u32| in_clusters && tiles <= (chip.sms_in_clusters(size) / size) as usize;
        let one_wave = (1..=MAX_CLUSTER).rfind(fits).unwrap_or(1) as usize;
        let others = [sms / 2, sms * 7 / 8, 2 * sms].map(|blocks| blocks / tiles);
        let filling = self.filling_splits(spec).into_iter().map(|split| split as usize);
        // An SM holds several blocks that have little shared memory, and needs them all to hide its loads.
        let several = chip.capabilities.small_shared.then_some((CROWD - 1) * sms / tiles);
        let even = self.bounded(spec, [1, one_wave].into_iter().chain(others).chain(several).chain(filling));
        let workers = plan.stream.unwrap_or(chip.sms / spec.cluster_size());
        let streamed = self.stream_splits(spec, workers as usize);

        let mut offer = |split, fixup, stream| {
            let waves = tiles.saturating_mul(split as usize).div_ceil(sms);
            let must_stay = stream > 0 || base.teams > 1 || base.defer || spec.is_grouped();
            // Blocks that leave would hand a stream-K worker's second piece to any SM, not to the one with time for it.
            let stays = (base.persistent || (stream > 0 && spec.copy.bypasses_registers))
                && fixup != Fixup::Cluster
                && (waves > 1 || must_stay);
            // In a memory-bound GEMM some SMs get more bandwidth. Non-persistent blocks let those take more tiles.
            let may_leave = stays && !must_stay && waves <= FEW_WAVES && is_strip;
            for persistent in choices(plan.persistent, [stays].into_iter().chain(may_leave.then_some(false))) {
                grids.push(Config { split, fixup, stream, persistent, ..base });
            }
        };
        for split in even.into_iter().filter(|_| plan.stream.is_none_or(|stream| stream == 0)) {
            let has_cluster = in_clusters && (2..=MAX_CLUSTER).contains(&split);
            let ways = [(true, Fixup::Last), (split > 1, Fixup::Pass), (has_cluster, Fixup::Cluster)];
            let fixups = ways.into_iter().filter_map(|(suits, fixup)| suits.then_some(fixup));
            choices(plan.fixup, fixups).for_each(|fixup| offer(split, fixup, 0));
        }
        streamed.into_iter().for_each(|split| offer(split, plan.fixup.unwrap_or(Fixup::Last), workers));
    }
}
