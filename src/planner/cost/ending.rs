//! The epilogue's time, from a tile's last multiply to its last store.

use kernels::portable::scalar;
use kernels::problem::{DType, Fixup, Form, MAX_VECTOR, Slot, StoreKind};
use kernels::schedule::partials_in_flight;
use kernels::tile::needs::is_crosswise;

use super::memory::pitch;
use super::{Model, Wave, penalty};

/// The bytes that L2 writes at once, and the elements of the largest box that a warp stores.
const SECTOR: u32 = 32;
const BOX: [u32; 2] = [16, 64];
/// About how many of a warp's lanes lie along the kernel's M and N.
const LANES: [u32; 2] = [8, 4];
/// The registers for an accumulator and the results that wait beside it.
const DEFERRING_REGISTERS: u32 = 196;

impl Model<'_> {
    /// The cycles in which a team waits for its reductions, and leaves the SM to others.
    pub(super) fn waiting(&self, step: usize) -> f64 {
        let (spec, w, side) = (self.spec, self.w, usize::from(self.spec.config.swap));
        let blocks = if spec.cluster_holds_rows() { spec.cluster_size() } else { 0 };
        // For each of its rows, a thread reads the parts of all the warps that share it.
        let (rows, sharers) = (spec.warp_tile()[side] / LANES[side], spec.config.warps[1 - side] * blocks.max(1));
        let parts = if spec.holds_rows() && sharers > 1 { rows * sharers } else { 0 };
        spec.partition().steps[step].last_round() as f64 * w.round
            + f64::from(blocks) * w.round_block
            + f64::from(parts) * w.round_part
    }

    /// How often a thread waits for partial sums of so many `registers`.
    fn batches(&self, splits: f64, registers: f64) -> f64 {
        (splits / f64::from(partials_in_flight(self.spec, registers as u32))).ceil()
    }

    /// About the share of a tile's results that fit beside the next accumulator.
    pub(super) fn deferred(&self) -> f64 {
        let (sum, bytes) = (self.spec.accumulators(), self.spec.epilogue.outputs[0].dtype.bytes());
        (f64::from(DEFERRING_REGISTERS.saturating_sub(sum)) / f64::from(self.spec.positions() * bytes / 4)).min(1.0)
    }

    /// The epilogue's cycles of work.
    pub(super) fn ending(&self, step: usize, Wave { splits, .. }: Wave) -> f64 {
        let (spec, w) = (self.spec, self.w);
        let partial =
            f64::from(spec.config.tile[0] * spec.config.tile[1] * spec.sum_type.bytes() * spec.dtype().parts());
        match spec.config.fixup {
            _ if splits == 1.0 => self.epilogue(step),
            Fixup::Last => {
                let batches = self.batches(splits, partial / f64::from(4 * spec.team_size()));
                self.epilogue(step) + w.arrival + partial * (splits + 1.0) / w.parking_rate + batches * w.parked_batch
            }
            Fixup::Cluster => self.epilogue(step) + w.exchange + partial * (1.0 - splits.recip()) / w.exchange_rate,
            Fixup::Pass => partial / w.partial_rate,
        }
    }

    fn box_columns(&self, dtype: DType) -> u32 {
        (1 << self.spec.part_columns().trailing_zeros()).min(BOX[1]).min(128 / dtype.bytes())
    }

    /// The elements that lie between those of neighbouring lanes, where FMA stores a run of them one at a time.
    fn gaps(&self, form: Form) -> f64 {
        let (spec, config) = (self.spec, self.spec.config);
        if !spec.mma.is_scalar() || config.store != StoreKind::Direct {
            return 0.0;
        }
        f64::from(spec.ordered(scalar::thread_layout(spec).runs)[form.inner].div_ceil(form.width()) - 1)
    }

    /// How many of the sectors that the stores of D touch they fill only in part, for each sector of D.
    pub(super) fn partial_sectors(&self) -> f64 {
        let (d, sector) = (self.product.outputs[0], SECTOR as usize);
        let run = match self.spec.config.store {
            StoreKind::Direct => SECTOR,
            _ if is_crosswise(self.spec, self.spec.form(Slot::Output(0))) => SECTOR,
            _ => self.box_columns(d.dtype) * d.dtype.bytes(),
        };
        // Lines that do not start on a sector come in groups, of which the first does.
        let group = sector >> (pitch(d) | sector).trailing_zeros();
        let gapped = self.gaps(self.spec.form(Slot::Output(0))) * self.w.gapped_sectors;
        (1.0 - 1.0 / group as f64) * f64::from(SECTOR) / f64::from(run) + gapped
    }

    fn epilogue(&self, step: usize) -> f64 {
        let (spec, config, w) = (self.spec, self.spec.config, self.w);
        let (partition, demands) = spec.epilogue.partition(config.reduce);
        let each = |output: usize| {
            let form = spec.form(Slot::Output(output)).limited(config.vector);
            let bytes = f64::from(form.dtype.bytes());
            let columns = self.box_columns(form.dtype);
            match config.store {
                StoreKind::Direct => {
                    let scattered = penalty(8 * form.dtype.bytes() < SECTOR, w.scattered)
                        * penalty(spec.mma.is_scalar() && config.swap == (form.inner == 1), w.across_lanes)
                        * self.gaps(form).mul_add(w.gapped_store, 1.0);
                    bytes / w.direct_store_rate * scattered * penalty(form.vector < MAX_VECTOR / 2, w.unaligned_store)
                }
                StoreKind::Shared => {
                    let lines = w.store_line / f64::from(columns) * penalty(form.vector < MAX_VECTOR, w.unaligned_line);
                    bytes / w.shared_store_rate + bytes / f64::from(form.vector) * w.store_vector + lines
                }
                StoreKind::Tma | StoreKind::Block => {
                    bytes / w.bulk_store_rate * penalty(is_crosswise(spec, form), w.crosswise)
                        + w.store_box / f64::from(BOX[0] * columns)
                }
            }
        };
        let whole = partition.steps[step].stores.iter().filter(|store| partition.graph.is_whole(store.output));
        let demands = demands[step];
        let math = (f64::from(demands.instructions) / w.issue_rate).max(f64::from(demands.special) / w.special_rate);
        // Nothing is stored outside D.
        let (positions, [m, n, _]) = (spec.ordered(spec.covered()).map(|side| side as usize), self.product.sizes());
        let inside = (positions[0].min(m) * positions[1].min(n)) as f64;
        (positions[0] * positions[1]) as f64 * math + inside * whole.map(|store| each(store.output)).sum::<f64>()
    }
}
