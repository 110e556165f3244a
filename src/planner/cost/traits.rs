//! What the [residual](super::residual) sees of a plan: its fields and the model's own quantities, and not M, N or K.

use kernels::problem::{CopyKind, DType, Evict, Fixup, MAX_VECTOR, MmaKind, PACKED, Pass, Slot, StoreKind};
use kernels::tile::StagedOperand;
use kernels::tile::needs::is_crosswise;

use super::memory::pitch;
use super::step::{CACHE_LINE, Step};
use super::{Model, Sharing};

pub const TRAITS: usize = 85;
pub type Traits = [f32; TRAITS];

impl Model<'_> {
    pub(super) fn traits(&self) -> Traits {
        let (cycles, work) = (self.seconds() * self.chip.hertz, Step::new(self));
        let logarithms = self.amounts(cycles, &work).map(|amount| amount.max(1.0).ln());
        let all = self.flags().map(f64::from).chain(logarithms).chain(self.shares(cycles, &work));
        all.map(|number| number as f32).collect::<Vec<_>>().try_into().expect("TRAITS counts them")
    }

    fn flags(&self) -> impl Iterator<Item = bool> {
        let (spec, config, sources) = (self.spec, self.spec.config, self.sources());
        let (forms, streams) = (spec.operands(), StagedOperand::all(spec));
        let straddles = |side: usize| !pitch(sources[side]).is_multiple_of(CACHE_LINE as usize);
        [
            config.mma == MmaKind::WGMMA,
            spec.mma.is_scalar(),
            config.copy == CopyKind::Async,
            config.copy == CopyKind::Load,
            config.store == StoreKind::Direct,
            config.store == StoreKind::Shared,
            config.swap,
            config.persistent,
            config.defer,
            config.teams > 1,
            config.cluster[0] > 1,
            config.cluster[1] > 1,
            config.stream > 0,
            config.evict != Evict::None,
            spec.splits(Fixup::Last),
            spec.splits(Fixup::Pass),
            spec.splits(Fixup::Cluster),
            spec.passes().any(|pass| matches!(pass, Pass::Repack(_))),
            spec.sources() == PACKED,
            spec.batched,
            spec.dtype().is_complex(),
            spec.sparsity().is_some(),
            spec.partition().steps[0].last_round() > 0,
            is_crosswise(spec, spec.form(Slot::Output(0))),
            spec.form(Slot::Output(0)).vector < MAX_VECTOR,
            forms[0].inner == 0,
            forms[1].inner == 0,
            straddles(0),
            straddles(1),
            streams[0].skewed,
            streams[1].skewed,
            spec.sum_type == DType::F64,
            spec.ordered(config.repack.inputs())[0],
            spec.warp_tile().iter().all(|side| side.is_power_of_two()),
            self.starves_l1(),
            self.sharing().is_early(),
        ]
        .into_iter()
    }

    /// Those that matter by their logarithm.
    fn amounts(&self, cycles: f64, work: &Step) -> impl Iterator<Item = f64> {
        let (spec, config, forms, [whole, last]) = (self.spec, self.spec.config, self.spec.operands(), self.waves);
        let sizes = [
            config.tile[0],
            config.tile[1],
            config.tile[2] * spec.dtype().bytes(),
            1 << config.tile[1].trailing_zeros().min(6),
            spec.warp_tile()[0],
            spec.warp_tile()[1],
            config.stages,
            config.split,
            spec.dtype().bytes(),
            spec.form(Slot::Output(0)).dtype.bytes(),
            spec.team_size(),
            spec.accumulators(),
            forms[0].vector,
            forms[1].vector,
            forms[0].vector.min(forms[1].vector),
            self.needs.blocks_per_sm(self.chip),
            self.needs.shared_bytes,
            self.needs.registers,
        ];
        let together = self.sharing().together;
        let others = [
            cycles,
            whole.count + last.count,
            whole.steps,
            work.math,
            self.geometry.grid()[0].min(config.raster as usize) as f64,
            together,
            together * f64::from(spec.team_size()),
            together * work.fills * f64::from(config.stages),
            self.sources().map(|matrix| self.bytes(matrix)).iter().sum(),
        ];
        sizes.into_iter().map(f64::from).chain(others)
    }

    /// Of the tiles, of the chip and of the time: those from 0 to about 1.
    fn shares(&self, cycles: f64, work: &Step) -> impl Iterator<Item = f64> {
        let (spec, config, chip, [whole, last]) = (self.spec, self.spec.config, self.chip, self.waves);
        let (Sharing { room, lots, together }, rounds) = (self.sharing(), (whole.count + last.count).max(1.0));
        let (steps, busy) =
            (whole.count * whole.steps + last.count * last.steps, whole.count * whole.busy + last.count * last.busy);
        let filled = |extent: usize, side: u32| extent as f64 / extent.max(1).next_multiple_of(side as usize) as f64;
        let (extents, grid) = (spec.ordered([self.product.shape[2], self.product.shape[3]]), self.geometry.grid());
        let moved = chip.bandwidth / chip.hertz * cycles;
        [
            filled(extents[0], spec.covered()[0] * config.cluster[0]),
            filled(extents[1], spec.covered()[1] * config.cluster[1]),
            filled(self.product.depth, config.tile[2]),
            (grid[0].max(1) as f64).recip(),
            (grid[1].max(1) as f64).recip(),
            (f64::from(config.stages) / whole.steps).min(1.0),
            self.partial_sectors(),
            last.busy,
            busy / rounds,
            busy / (lots * room),
            rounds.recip(),
            lots.recip(),
            self.w.start / cycles,
            self.gemm(0) / cycles,
            rounds * self.ending(0, last) / cycles,
            steps * work.cycles(self, together) / cycles,
            steps * work.math / cycles,
            steps * work.fills / chip.fill_rate / cycles,
            steps * work.drawn / chip.fill_rate / cycles,
            self.bytes(self.sources()[0]) / moved,
            self.bytes(self.sources()[1]) / moved,
            self.written(0) / moved,
        ]
        .into_iter()
    }
}
