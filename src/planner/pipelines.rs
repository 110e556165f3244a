//! Completes a grid with what depends on a block's resources: the store, the stages and the register file.

use kernels::generate;
use kernels::problem::{Capabilities, Config, Fixup, Grf, MAX_VECTOR, StoreKind};
use kernels::tile::needs::is_crosswise;
use kernels::tile::{MAX_STAGES, Needs, Spec, StageRoom, StagedOperand};

use super::outlines::choices;
use super::search::Search;

/// About how many registers a thread needs beside its accumulators, and how many threads a producer has.
const OTHER_REGISTERS: u32 = 56;
const PRODUCER_THREADS: u32 = 128;

/// Receives a complete plan, and returns its needs if it is feasible.
pub(super) type Accept<'a> = &'a mut dyn FnMut(&Spec) -> Option<Needs>;

impl Search<'_> {
    /// Offers `grid` with the best feasible store and the smallest feasible register file.
    pub(super) fn pipelines(&self, grid: &Spec, accept: Accept<'_>) {
        let (plan, Capabilities { staged_stores, large_grf, .. }) = (self.fixed, self.chip.capabilities);
        let (is_scalar, outputs) = (grid.mma.is_scalar(), || grid.epilogue.whole_outputs().map(|(_, form)| form));
        // FMA's lanes fill whole sectors of aligned lines by themselves.
        let scalar_and_unaligned =
            is_scalar && staged_stores && outputs().any(|form| form.dense && form.vector < MAX_VECTOR);
        let shared = (scalar_and_unaligned || (staged_stores && !is_scalar)).then_some(StoreKind::Shared);
        let stores = [grid.copy.bulk_store.filter(|_| !is_scalar), shared, Some(StoreKind::Direct)];
        let grf = plan
            .grf
            .unwrap_or_else(|| if large_grf && generate::needs(grid).is_err() { Grf::Large } else { Grf::Normal });
        let (has_waves, mut spec) = (self.geometry(grid).tiles() > self.chip.sms as usize, grid.clone());
        for store in choices(plan.store, stores.into_iter().flatten()) {
            spec.config = Config { store, grf, ..grid.config };
            let (config, depths) = (spec.config, plan.stages.map_or_else(|| self.stages(&spec), |fixed| [fixed; 3]));
            let mut offer = |config| {
                spec.config = config;
                accept(&spec)
            };
            for pair in depths.windows(2).filter(|pair| pair[1] < pair[0]) {
                offer(Config { stages: pair[1], ..config });
            }
            let config = Config { stages: depths[0], ..config };
            let Some(needs) = offer(config) else { continue };
            if plan.defer.is_none() && grid.copy.has_producer && grid.copy.bulk_store == Some(store) && has_waves {
                offer(Config { defer: true, ..config });
            }
            // When a block has an SM to itself, no other block hides its prologue.
            let is_alone = grid.copy.bypasses_registers && needs.blocks_per_sm(self.chip) == 1;
            // The scalar loop leaves no registers for both the next tile and a filter.
            let has_room = !is_scalar || grid.method.filter.is_none();
            if plan.persistent.is_none() && is_alone && has_waves && has_room && !config.persistent {
                offer(Config { persistent: true, ..config });
            }
            // The next store is tried too where this one may keep a second block out of the SM, may take longer to
            // transpose a few columns than to store them, or where FMA's direct stores may be coalesced already.
            let turns = outputs().all(|form| is_crosswise(grid, form));
            if !((is_alone && store == StoreKind::Shared) || turns || scalar_and_unaligned) {
                return;
            }
        }
    }

    /// The stage counts worth trying with the plan's copy instruction, the largest first.
    fn stages(&self, spec: &Spec) -> [u32; 3] {
        // Two stages may be too small for a cluster reduction's partial sums.
        let trial = if spec.splits(Fixup::Cluster) { MAX_STAGES } else { spec.config.stages };
        match generate::needs(&Spec { config: Config { stages: trial, ..spec.config }, ..spec.clone() }) {
            Ok(needs) => self
                .stages_beside(spec, Needs { shared_bytes: needs.shared_bytes - trial * needs.stage_bytes, ..needs }),
            Err(_) => [spec.config.stages; 3],
        }
    }

    fn stages_beside(&self, spec: &Spec, needs: Needs) -> [u32; 3] {
        (spec.copy.stages)(spec, StageRoom { chip: self.chip, needs, steps: self.geometry(spec).steps() })
    }

    /// Gives a grid a likely pipeline, and guesses its needs. That is several times quicker than finding them out.
    pub(super) fn sketch(&self, grid: &mut Spec) -> Needs {
        let (Config { tile: [m, n, k], teams, .. }, copy) = (grid.config, grid.copy);
        let stage_bytes = match grid.packed_encodings() {
            _ if copy.fills_registers => 0,
            [None, None] => (m + n) * k * grid.dtype().bytes(),
            _ => StagedOperand::all(grid).iter().map(|staged| staged.bytes()).sum(),
        } * grid.tiles_per_block();
        let threads = teams.max(1) * grid.team_size() + if copy.has_producer { PRODUCER_THREADS } else { 0 };
        // A producer gives up most of its registers.
        let registers = (grid.accumulators() + OTHER_REGISTERS).min(self.chip.registers_per_sm / threads);
        let needs = Needs { threads, shared_bytes: 0, stage_bytes, registers };
        let is_staged = self.chip.capabilities.staged_stores && !grid.mma.is_scalar();
        let store = if is_staged { StoreKind::Shared } else { StoreKind::Direct };
        grid.config = Config { store, stages: self.stages_beside(grid, needs)[1], ..grid.config };
        Needs { shared_bytes: grid.config.stages * stage_bytes, ..needs }
    }
}
