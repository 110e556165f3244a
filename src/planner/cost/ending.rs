//! The epilogue's time, from a tile's last multiply to its last store.

use kernels::problem::{Chip, Fixup, Form, Slot, StoreKind};
use kernels::tile::Spec;
use kernels::tile::needs::is_crosswise;

use super::{Call, only_if, penalty};

/// The bytes that L2 writes at once.
const SECTOR: u32 = 32;
/// The most elements, and the most bytes, in a line of the box that a warp stores.
const BOX_LINE: [u32; 2] = [64, 128];
/// About how many of a warp's lanes lie along the kernel's M and N.
const LANES: [u32; 2] = [8, 4];
/// The registers for an accumulator and the results that wait beside it.
const DEFERRING_REGISTERS: u32 = 196;
/// The lanes of a scheduler that issue in a cycle, and those that have a transcendental unit.
const ISSUING_LANES: [f64; 2] = [32.0, 4.0];
/// From a read of shared memory to its data.
const SHARED_LATENCY: f64 = 25.0;

pub struct Ending {
    /// The arithmetic of a whole tile, and the stores of one result.
    math: f64,
    store: f64,
    /// The time in which a team waits for its reductions, and leaves the SM to others.
    pub waiting: f64,
    /// The share of the stores that take place during the next tile.
    pub deferred: f64,
    /// The bytes that are stored for each result, and the neighbouring bytes of D that one store writes.
    pub bytes: f64,
    run: u32,
}

fn whole_outputs(spec: &Spec, step: usize) -> impl Iterator<Item = Form> {
    let partition = spec.partition();
    let stores = partition.steps[step].stores.iter().filter(|store| partition.graph.is_whole(store.output));
    stores.map(|store| spec.form(Slot::Output(store.output)))
}

/// The bytes that a step of the epilogue stores for each result.
pub fn stored_bytes(spec: &Spec, step: usize) -> f64 {
    whole_outputs(spec, step).map(|form| f64::from(form.dtype.bytes())).sum()
}

impl Ending {
    pub fn new(spec: &Spec, step: usize, chip: &Chip) -> Self {
        let (config, costs, (partition, demands)) =
            (spec.config, &chip.costs, spec.epilogue.partition(spec.config.reduce));
        let widest = BOX_LINE[0].min(1 << spec.part_columns().trailing_zeros());
        let box_columns = |form: Form| widest.min(BOX_LINE[1] / form.dtype.bytes());
        let store = |form: Form| {
            // Tensor cores' lanes lie alike along both axes, and so have no slow one for a direct store.
            let is_slow = is_crosswise(spec, form) && (config.store != StoreKind::Direct || spec.mma.is_scalar());
            let bytes = f64::from(form.dtype.bytes()) * penalty(is_slow, costs.crosswise);
            match config.store {
                StoreKind::Direct => {
                    bytes / costs.direct_store_rate * penalty(LANES[0] * form.dtype.bytes() < SECTOR, costs.scattered)
                }
                _ => bytes / costs.staged_store_rate + costs.store_line / f64::from(box_columns(form)),
            }
        };
        let issuing = f64::from(demands[step].instructions) / ISSUING_LANES[0];
        let math = issuing.max(f64::from(demands[step].special) / ISSUING_LANES[1]) / f64::from(chip.schedulers);

        // For each of its rows, a thread reads the parts of all the warps that share it, and waits for other blocks.
        let (side, blocks) =
            (usize::from(config.swap), if spec.cluster_holds_rows() { spec.cluster_size() } else { 0 });
        let (rows, sharers) = (spec.warp_tile()[side] / LANES[side], config.warps[1 - side] * blocks.max(1));
        let reads = only_if(spec.holds_rows() && sharers > 1, f64::from(rows * sharers + 2 * blocks));

        let d = spec.form(Slot::Output(0));
        let spare_bytes = 4 * DEFERRING_REGISTERS.saturating_sub(spec.accumulators());
        let is_boxed = config.store != StoreKind::Direct && !is_crosswise(spec, d);
        Self {
            math: f64::from(spec.covered().iter().product::<u32>()) * math / costs.issue_share,
            store: whole_outputs(spec, step).map(store).sum(),
            waiting: partition.steps[step].last_round() as f64 * costs.reduction + reads * SHARED_LATENCY,
            deferred: only_if(
                config.defer,
                (f64::from(spare_bytes) / f64::from(spec.positions() * d.dtype.bytes())).min(1.0),
            ),
            bytes: stored_bytes(spec, step),
            run: if is_boxed { box_columns(d) * d.dtype.bytes() } else { SECTOR },
        }
    }

    /// How many of the sectors that the stores of D touch they fill only in part, for each sector of D.
    pub fn partial_sectors(&self, pitch: usize) -> f64 {
        // Lines that do not start on a sector come in groups, of which the first does.
        let group = SECTOR >> (pitch | SECTOR as usize).trailing_zeros();
        f64::from((group - 1) * SECTOR) / f64::from(group * self.run)
    }

    /// The work at the end of one of a tile's `splits`.
    pub fn cycles(&self, call: &Call<'_>, splits: f64) -> f64 {
        let (spec, costs, [m, n, _]) = (call.geometry.spec, &call.chip.costs, call.geometry.product.sizes());
        // Nothing is stored outside D.
        let [rows, columns] = spec.ordered(spec.covered()).map(|side| side as usize);
        let epilogue = self.math + (rows.min(m) * columns.min(n)) as f64 * self.store;
        let bytes = spec.config.tile[0] * spec.config.tile[1] * spec.sum_type.bytes() * spec.dtype().parts();
        let partial = f64::from(bytes) / costs.partial_rate;
        match spec.config.fixup {
            _ if splits <= 1.0 => epilogue,
            Fixup::Last => epilogue + costs.arrival + partial * (splits + 1.0),
            Fixup::Cluster => epilogue + costs.cluster_start + partial * (1.0 - splits.recip()),
            Fixup::Pass => partial,
        }
    }
}
