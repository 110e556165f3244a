//! Predicts a plan's time from waves of tiles, instruction rates and traffic. It knows a chip by its physical rates and
//! its [`Costs`](kernels::problem::costs::Costs). Times are in cycles unless they say otherwise.
//!
//! It uses only arithmetic that rounds alike everywhere, so the same chip gets the same plan on any host.

mod ending;
mod memory;
mod step;
mod waves;

use arrayvec::ArrayVec;
use kernels::problem::epilogue::StepKind;
use kernels::problem::{Chip, DType, Pass};
use kernels::schedule::geometry::Geometry;
use kernels::tile::{Needs, Spec};

use self::ending::Ending;
use self::memory::Memory;
pub use self::memory::Traffic;
use self::step::Step;
pub use self::step::rate;
use self::waves::Call;

/// All that the model can work out about a plan's kernels before it is told any sizes.
pub struct Profile {
    /// The tiles that an SM can hold at once.
    room: f64,
    step: Step,
    /// The epilogue of each kernel that multiplies.
    endings: Vec<Ending>,
    /// The other kernels, the operands among them that are repacked, and the bytes of each result that they rewrite.
    small_kernels: f64,
    repacked: ArrayVec<usize, 2>,
    rewritten: f64,
    /// The bytes of each result's partial sum, if a second kernel adds those up.
    partial: f64,
}

/// The time of activities that overlap, but not perfectly: nearly the longest, and more where others come close.
fn overlapped<const N: usize>(times: [f64; N]) -> f64 {
    times.map(|time| (time * time) * (time * time)).into_iter().sum::<f64>().sqrt().sqrt()
}

/// The factor that a penalty makes, where it applies.
fn penalty(applies: bool, share: f64) -> f64 {
    1.0 + only_if(applies, share)
}

fn only_if(applies: bool, amount: f64) -> f64 {
    if applies { amount } else { 0.0 }
}

/// The seconds that the tiles take at the instruction's full rate on all SMs. No plan with those tiles is faster.
pub fn bound(geometry: Geometry<'_>, chip: &Chip) -> f64 {
    let (spec, kept) = (geometry.spec, if geometry.spec.sparsity().is_some() { 0.5 } else { 1.0 });
    let step = kept * spec.config.tile.map(f64::from).into_iter().product::<f64>() / rate(spec, chip);
    let side = f64::from(spec.ordered([spec.config.tile[0], spec.config.tile[1]])[0]);
    let tiles = match spec.mma.prefix_step(spec).is_some() {
        true => geometry.product.shape[2] as f64 / side * spec.ordered(geometry.grid())[1] as f64,
        false => geometry.tiles() as f64,
    };
    tiles * geometry.steps() as f64 * step / (f64::from(chip.sms) * chip.hertz)
}

impl Profile {
    pub fn new(spec: &Spec, needs: Needs, chip: &Chip) -> Self {
        let blocks = needs.blocks_per_sm(chip);
        let (room, step) =
            (f64::from(blocks * spec.tiles_per_block()), Step::new(spec, blocks * needs.shared_bytes, chip));
        let (endings, small_kernels, repacked, rewritten, partial) = Default::default();
        let mut profile = Self { room, step, endings, small_kernels, repacked, rewritten, partial };
        for pass in spec.passes() {
            profile.small_kernels += only_if(!pass.is_gemm(), 1.0);
            match pass {
                Pass::Gemm(step) => profile.endings.push(Ending::new(spec, step, chip)),
                Pass::Repack(input) => profile.repacked.push(input),
                Pass::Sweep(step) if spec.partition().steps[step].kind == StepKind::Sweep => {
                    profile.rewritten += ending::stored_bytes(spec, step);
                }
                Pass::Sweep(_) => profile.partial += f64::from(spec.planes() * spec.sum_type.bytes()),
                Pass::Directory | Pass::Link(_) | Pass::Merge(_) | Pass::ScatterAdd | Pass::Ozaki(_) => {}
            }
        }
        profile
    }

    /// The seconds of a call. Its spec may differ from the profiled one in the numbers that kernels take as arguments.
    pub fn seconds(&self, geometry: Geometry<'_>, traffic: &Traffic, chip: &Chip) -> f64 {
        let (call, spec, costs) = (Call::new(geometry, traffic, chip), geometry.spec, &chip.costs);
        let repacked = self.repacked.iter().map(|&input| traffic.operands[input] * (1.0 + memory::growth(spec, input)));
        let moved = repacked.sum::<f64>() / costs.repack_share + 2.0 * self.rewritten * traffic.results;
        let partials = self.partial * traffic.results * f64::from(spec.config.split) / f64::from(chip.sms);
        let cycles = self.endings.iter().map(|ending| self.gemm(&call, ending)).sum::<f64>()
            + self.small_kernels * costs.pass_start
            + partials / costs.partial_rate;
        cycles / chip.hertz + moved / chip.bandwidth
    }

    /// About the least that [`seconds`](Self::seconds) can be, with any split if the spec has one. It is far quicker.
    pub fn floor(&self, geometry: Geometry<'_>, traffic: &Traffic, chip: &Chip) -> f64 {
        let (is_whole, tiles) =
            (geometry.spec.config.split == 1, only_if(!geometry.spec.is_grouped(), geometry.tiles() as f64));
        let rounds = if is_whole { waves::whole(tiles / f64::from(chip.sms)) } else { tiles / f64::from(chip.sms) };
        let multiplying = rounds * geometry.steps() as f64 * self.step.floor(is_whole && rounds <= 1.0, chip);
        let streaming = (traffic.operands[0] + traffic.operands[1]) * chip.hertz / chip.bandwidth;
        let starting = chip.costs.start + self.step.first_fill + self.small_kernels * chip.costs.pass_start;
        (starting + overlapped([multiplying, streaming])) / chip.hertz
    }

    /// A kernel that multiplies.
    fn gemm(&self, call: &Call<'_>, ending: &Ending) -> f64 {
        let (spec, chip, costs) = (call.geometry.spec, call.chip, &call.chip.costs);
        let (config, has_producer, together) = (spec.config, spec.copy.has_producer, call.together(self.room));
        // With room to spare, blocks can wait in their SMs for the kernel before, but may also land in too few SMs.
        let has_room = self.room >= 2.0 * together;
        let crowded = only_if(has_room && together == 1.0 && has_producer, call.waves[1].idle())
            + only_if(config.stream > 0 && self.room > 1.0, 1.0);
        let (pace, drawn) = self.step.cycles(call, together);
        let (memory, ping_pong) = (Memory::new(call, &self.step, ending), config.teams / spec.tiles_per_block());
        let bandwidth = chip.bandwidth / (chip.hertz * f64::from(chip.sms));

        let mut cycles = costs.start
            + self.step.first_fill
            + only_if(!has_room && self.small_kernels == 0.0, costs.cold_start)
            + only_if(!spec.mma.is_asynchronous(), costs.warp_start)
            + only_if(config.persistent, costs.tile)
            + only_if(spec.launched_together() > 1, costs.cluster_start);
        // With doubles and scalar instructions, drawing less from L2 gains nothing.
        let is_hot = spec.sum_type != DType::F64 && !spec.mma.is_scalar();
        let mut last_ending = 0.0;
        for wave in call.waves.into_iter().filter(|wave| wave.count > 0.0) {
            let multiplying = wave.steps * pace * (1.0 + costs.crowding * crowded);
            let (storing, waiting) = (ending.cycles(call, wave.splits), ending.waiting + costs.tile);
            let hidden = if together > 1.0 { 1.0 } else { ending.deferred } * (1.0 - costs.exposed_epilogue);
            let tile = multiplying + storing * (1.0 - hidden) + waiting / together;
            let period = match () {
                _ if ping_pong > 1 => overlapped([multiplying, storing, tile / f64::from(ping_pong)]),
                _ if config.persistent => tile,
                _ if (self.room == 1.0 || has_producer) && wave.count > 1.0 => tile + costs.block_gap / together,
                _ => tile.max(costs.tile / f64::from(spec.tiles_per_block())),
            };
            let throttled = only_if(is_hot, wave.busy * wave.steps * drawn * costs.cache_power / 1024.0);
            let streaming = memory.bytes(call, wave) / bandwidth * (1.0 + costs.idle_sms * wave.idle());
            let [period, multiplying] = [period, multiplying].map(|own| overlapped([own + throttled, streaming]));
            cycles += wave.count * period;
            // Nothing hides the last epilogue.
            last_ending = multiplying + waiting + storing - period;
        }
        cycles + last_ending.max(0.0)
    }
}
