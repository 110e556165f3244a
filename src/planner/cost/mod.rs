//! Predicts a plan's time from waves of tiles, instruction rates and traffic. It knows a chip by its properties, and
//! takes all else from [`weights`]. Those are fitted on Hopper, so for other chips its answers are estimates.
//! On Hopper a learnt [`residual`] corrects the times of the best few plans.

mod ending;
#[cfg(test)]
mod fit;
mod memory;
mod residual;
mod step;
mod traits;
mod weights;

use kernels::problem::epilogue::StepKind;
use kernels::problem::{Chip, CopyKind, Fixup, MAX_VECTOR, MmaKind, PACKED, Pass, Product, Slot, StoreKind, Target};
use kernels::schedule::geometry::Geometry;
use kernels::tile::{Needs, Spec};

pub(super) use self::memory::bytes;
use self::step::Step;
pub(super) use self::step::rate;
use self::weights::{FITTED, Weights};

pub(super) fn seconds(geometry: Geometry<'_>, needs: Needs, chip: &Chip) -> f64 {
    Model::new(geometry, needs, chip, &FITTED).seconds()
}

/// The same with the [`residual`], on the chip that has one.
pub(super) fn closer_seconds(geometry: Geometry<'_>, needs: Needs, chip: &Chip) -> f64 {
    let model = Model::new(geometry, needs, chip, &FITTED);
    let residual = (chip.target == Target::Sm90a).then(|| residual::residual(&residual::LEARNT, &model.traits()));
    model.seconds() * residual.map_or(1.0, f64::exp)
}

/// One plan on one chip. Its methods count cycles unless they say otherwise.
struct Model<'a> {
    geometry: Geometry<'a>,
    product: &'a Product,
    spec: &'a Spec,
    needs: Needs,
    chip: &'a Chip,
    w: &'a Weights,
    waves: [Wave; 2],
}

/// Pieces of work that run at the same time, one to an SM.
#[derive(Clone, Copy)]
struct Wave {
    /// How many such waves follow each other, and the share of the SMs that each keeps busy.
    count: f64,
    busy: f64,
    /// The steps of a piece, and the pieces of a tile.
    steps: f64,
    splits: f64,
    /// Whether it is the tail of stream-K.
    streams: bool,
}

/// How an SM takes its blocks, or the tiles that a block computes at once: in even lots.
struct Sharing {
    /// How many it can hold, how many lots it takes, and how many are in each.
    room: f64,
    lots: f64,
    together: f64,
}

impl Sharing {
    /// Whether they can wait in their SM for the kernel before.
    fn is_early(&self) -> bool {
        self.room >= 2.0 * self.together
    }
}

/// Nearly the largest of some times, and more where others come close to it.
fn norm<const N: usize>(times: [f64; N], order: f64) -> f64 {
    let largest = times.into_iter().fold(f64::MIN_POSITIVE, f64::max);
    largest * times.into_iter().map(|time| (time / largest).powf(order)).sum::<f64>().powf(order.recip())
}

/// The factor that a penalty makes, where it applies.
fn penalty(applies: bool, share: f64) -> f64 {
    if applies { 1.0 + share } else { 1.0 }
}

impl<'a> Model<'a> {
    fn new(geometry: Geometry<'a>, needs: Needs, chip: &'a Chip, w: &'a Weights) -> Self {
        Self {
            geometry,
            product: geometry.product,
            spec: geometry.spec,
            needs,
            chip,
            w,
            waves: Self::waves(geometry, chip),
        }
    }

    fn seconds(&self) -> f64 {
        self.spec.passes().map(|pass| self.pass(pass)).sum::<f64>() / self.chip.hertz
    }

    fn pass(&self, pass: Pass) -> f64 {
        let (spec, w, bandwidth) = (self.spec, self.w, self.chip.bandwidth / self.chip.hertz);
        match pass {
            Pass::Gemm(step) => self.gemm(step),
            Pass::Repack(input) => {
                let matrices = [[self.product.a, self.product.b][input], self.geometry.placement(PACKED[input])];
                let form = spec.inputs[input];
                let transposing = w.transposing + if form.vector < MAX_VECTOR { w.narrow_transposing } else { 0.0 };
                let turns = penalty(form.inner != spec.packed[input].inner, transposing)
                    * penalty(form.vector < MAX_VECTOR && self.starves_l1(), w.starved_repack);
                w.repack_start
                    + turns * matrices.map(|matrix| self.bytes(matrix)).iter().sum::<f64>() / (bandwidth * w.repacking)
            }
            Pass::Sweep(step) if spec.partition().steps[step].kind == StepKind::Sweep => {
                w.pass_start + 2.0 * self.written(step) / (bandwidth * w.rewriting)
            }
            Pass::Sweep(step) => {
                let partials = self.bytes(self.geometry.placement(Slot::Partials)) / f64::from(self.chip.sms);
                w.sweep_start + partials / w.sweep_rate + f64::from(self.geometry.pairings(step)) * w.pairing
            }
            Pass::Directory | Pass::Link(_) | Pass::Merge(_) | Pass::ScatterAdd => w.pass_start,
        }
    }

    /// The whole waves, and the last one.
    fn waves(geometry: Geometry<'_>, chip: &Chip) -> [Wave; 2] {
        let (spec, config) = (geometry.spec, geometry.spec.config);
        let together = spec.launched_together();
        let usable = f64::from(chip.sms_in_clusters(together));
        let (sms, share) = (f64::from(chip.sms).max(usable), geometry.share() as f64);
        let [whole, split] = geometry.whole_and_split().map(|tiles| tiles as f64 * f64::from(spec.cluster_size()));
        let even = Wave { count: 0.0, busy: usable / sms, steps: share, splits: config.split.into(), streams: false };
        if config.stream > 0 {
            let (steps, workers) = (geometry.steps() as f64, f64::from(config.stream * together));
            let (splits, rounds) = ((steps / share).ceil(), (workers / usable).ceil());
            let busy = split * steps / share / rounds / sms;
            let tail = Wave { count: if split > 0.0 { rounds } else { 0.0 }, busy, splits, streams: true, ..even };
            return [Wave { count: whole / workers.min(usable), steps, splits: 1.0, ..even }, tail];
        }
        // On average, a group fills half of its last row of tiles.
        let filled = 1.0 - geometry.product.groups() as f64 / (2 * spec.ordered(geometry.grid())[0]).max(1) as f64;
        let pieces = (filled * (whole + split * even.splits)).max(1.0);
        let count = (pieces / usable).ceil() - 1.0;
        [Wave { count, ..even }, Wave { count: 1.0, busy: (pieces - count * usable) / sms, ..even }]
    }

    fn sharing(&self) -> Sharing {
        let (config, rounds) = (self.spec.config, self.waves[0].count + self.waves[1].count);
        let room = f64::from(self.needs.blocks_per_sm(self.chip) * self.spec.tiles_per_block());
        let (lots, one_each) = ((rounds / room).ceil().max(1.0), config.stream > 0 && config.persistent);
        Sharing { room, lots, together: if one_each { 1.0 } else { (rounds / lots).max(1.0) } }
    }

    /// The kernel that multiplies, and takes one step of the epilogue.
    fn gemm(&self, step: usize) -> f64 {
        let (spec, config, w, waves) = (self.spec, self.spec.config, self.w, self.waves);
        let (sharing, room) = (self.sharing(), self.needs.blocks_per_sm(self.chip));
        let (teams, fed) = (f64::from(config.teams / spec.tiles_per_block()), config.copy == CopyKind::Tma);
        let (together, early) = (sharing.together, sharing.is_early());
        let (memory, work) = (self.memory(step), Step::new(self));
        let crowded = if early && together == 1.0 && fed { 1.0 - waves[1].busy.min(1.0) } else { 0.0 };
        // A small kernel leaves room for two blocks in every SM at once. So do those that ended the last call's
        // epilogue.
        let follows_small = spec.passes().next() != Some(Pass::Gemm(step)) || spec.partition().steps.len() > 1;
        let pace = work.cycles(self, together)
            * w.crowding.mul_add(crowded, 1.0)
            * penalty(follows_small, w.crowding_after_pass * crowded)
            * penalty(config.stream > 0 && room > 1, w.crowding_of_stream);
        let exposed = match config.store {
            _ if fed => w.fed_exposed,
            StoreKind::Direct => w.direct_exposed,
            _ => w.exposed,
        };

        let (mut cycles, mut last_ending) = (self.overhead(&work, early), 0.0);
        for wave in waves.into_iter().filter(|wave| wave.count > 0.0) {
            let (multiplying, alone) = (wave.steps * pace, penalty(teams > 1.0, w.lone_team));
            let (storing, waiting) =
                (self.ending(step, wave), self.waiting(step) + if fed { w.tile } else { w.unfed_tile });
            let storing = storing * if config.defer { 1.0 - self.deferred() * w.deferral } else { 1.0 };
            let ending = waiting / together + storing * alone * if together > 1.0 { exposed } else { 1.0 };
            // Ping-pong consumers hide each other's epilogues.
            let period = match () {
                _ if teams > 1.0 => norm([multiplying, storing, (multiplying + ending) / teams], w.step_order),
                _ if config.persistent => multiplying + ending,
                _ if room == 1 && wave.count > 1.0 => multiplying + ending + w.lone_block,
                _ if fed && wave.count > 1.0 => multiplying + ending + w.fed_block / together,
                _ => (multiplying + ending).max(w.block / f64::from(spec.tiles_per_block())),
            };
            let (from_memory, from_cache) = (memory.bytes(self, wave), wave.busy * wave.steps * work.drawn);
            let lost = wave.busy * wave.steps * work.cycles_lost_to_power(w) + from_memory * w.memory_power / 1024.0;
            let bandwidth = self.chip.bandwidth / self.chip.hertz / f64::from(self.chip.sms) * w.streaming;
            let streaming = from_memory / bandwidth * memory.slowness(self, wave, together);
            let limits = |own: f64| {
                norm([own + lost, streaming, from_cache / (self.chip.fill_rate * w.cache_rate)], w.wave_order)
            };
            cycles += wave.count * limits(period);
            // Nothing hides the last epilogue.
            last_ending = limits(multiplying) + waiting + self.ending(step, wave) * alone - limits(period);
        }
        let clustered_groups = spec.is_grouped() && spec.cluster_size() > 1;
        (cycles + last_ending.max(0.0))
            * penalty(teams > 1.0, w.turn_taking)
            * penalty(clustered_groups, w.grouped_cluster)
    }

    /// What that kernel spends once. Its blocks are `early` if they can wait in their SMs for the kernel before.
    fn overhead(&self, work: &Step, early: bool) -> f64 {
        let (spec, w) = (self.spec, self.w);
        let costs = [
            // A small kernel leaves room, be it this call's first or the last call's last.
            (!early && spec.passes().count() == 1, w.cold_start),
            (spec.config.mma != MmaKind::WGMMA, w.warp_start),
            (spec.config.persistent, w.loop_start),
            (spec.launched_together() > 1, w.cluster_start),
            (spec.config.store != StoreKind::Direct, w.last_store),
        ];
        let extras: f64 = costs.into_iter().filter_map(|(applies, cycles)| applies.then_some(cycles)).sum();
        w.start + extras + work.fills / self.chip.fill_rate * w.first_fill
    }

    fn starves_l1(&self) -> bool {
        self.needs.blocks_per_sm(self.chip) * self.needs.shared_bytes > self.chip.shared_beside_l1()
    }

    /// Whether the GEMM leaves split-K partial sums for a second kernel.
    fn leaves_partials(&self) -> bool {
        self.spec.splits(Fixup::Pass)
    }
}
