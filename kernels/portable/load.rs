//! The copy that works anywhere and on any strides: every thread loads the next step into registers while it
//! multiplies this one, then stores it to shared memory.

use super::feed::{Cover, Feed, Source};
use super::stage::{SharedStage, StageRing};
use super::widening::{self, Widening};
use crate::ir::{self, Value, Variable};
use crate::problem::CopyKind;
use crate::tile::{
    Consumer, Copier, CopyDescriptor, Frame, Needs, PerOperand, Rejection, Spec, StagedOperand, Stages, Team,
    TileScheduler, need,
};

/// The registers beside its words that a vector of a quantised operand takes: addresses, and values on their way.
const DECODING_REGISTERS: u32 = 6;

pub const COPY: CopyDescriptor = CopyDescriptor {
    kind: CopyKind::Load,
    exists: |_| true,
    has_producer: false,
    is_by_threads: true,
    bypasses_registers: false,
    fills_registers: false,
    multicasts: false,
    hints_eviction: false,
    pads: true,
    bulk_store: None,
    reads_in_place: |_, _, _| true,
    stages: |spec, _| if spec.capabilities.small_shared { [2, 1, 1] } else { [spec.config.stages; 3] },
};

/// How an MMA wants its stages laid out in shared memory.
pub trait Staging {
    type Stage;

    fn cover(spec: &Spec, staged: StagedOperand) -> Cover;
    /// The whole block, with the MMA's warps.
    fn team(&self) -> Team;
    /// Stores a thread's vectors of one operand in the `slot`th stage.
    fn deposit(&self, slot: Value, staged: usize, feed: &Feed<'_>, vectors: &[Vec<Value>]);
    fn stage(&self, slot: Value, team: &Team) -> Self::Stage;
}

/// Tiles that keep their operands' orientation.
pub struct Swizzled<'f> {
    frame: &'f Frame<'f>,
    ring: StageRing,
}

impl<'f> Swizzled<'f> {
    pub fn new(frame: &'f Frame<'f>) -> Self {
        Self { frame, ring: StageRing::new(frame) }
    }
}

impl Staging for Swizzled<'_> {
    type Stage = SharedStage;

    fn cover(spec: &Spec, staged: StagedOperand) -> Cover {
        Cover::new(spec.team_size(), staged, 1)
    }

    fn team(&self) -> Team {
        Team::block(self.frame.spec, self.frame.thread)
    }

    fn deposit(&self, slot: Value, staged: usize, feed: &Feed<'_>, vectors: &[Vec<Value>]) {
        let tile = self.ring.stage(slot)[staged];
        for (place, words) in feed.places().zip(vectors) {
            tile.write(feed.origin, place.step, feed.vector(), words, place.exists);
        }
    }

    fn stage(&self, slot: Value, _: &Team) -> SharedStage {
        self.ring.stage(slot)
    }
}

pub fn needs<S: Staging>(spec: &Spec, stage_bytes: u32) -> Result<Needs, Rejection> {
    let stages = spec.config.stages;
    need!(Mechanism, matches!(stages, 1 | 2), "copy=load has 1 or 2 stages, not stages={stages}");
    Cover::needs_order(spec, |staged| S::cover(spec, staged).has_order())?;
    // Each word waits in a register, and about as many again hold addresses and guards.
    let words = |staged: StagedOperand| {
        let each =
            widening::runs(staged).map_or(2 * staged.form.vector.div_ceil(4), |runs| runs.words() + DECODING_REGISTERS);
        S::cover(spec, staged).needs().map(|cover| each * cover.vectors() + cover.gathering_registers())
    };
    let registers = StagedOperand::all(spec).into_iter().map(words).sum::<Result<u32, _>>()?;
    let (threads, stage_bytes) =
        (spec.tiles_per_block() * spec.team_size(), stage_bytes.saturating_mul(spec.tiles_per_block()));
    Ok(Needs { threads, shared_bytes: stages.saturating_mul(stage_bytes), stage_bytes, registers })
}

pub struct Load<'f, S>(pub &'f Frame<'f>, pub S);

impl<S: Staging> Copier<S::Stage> for Load<'_, S> {
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, S::Stage>) {
        let Self(frame, staging) = self;
        let (spec, team, slot) = (frame.spec, staging.team(), Variable::new(0));
        tiles.for_each(&|work| {
            let feed = |staged| {
                let feed = Feed::new(frame, staged, S::cover(spec, staged), team.member, work);
                (Widening::new(frame, staged, &feed, work), feed)
            };
            let feeds: PerOperand<_> = StagedOperand::all(spec).into_iter().map(feed).collect();
            let prefetched = feeds.iter().map(|feed| fetch(feed).into_iter().map(Variable::new).collect()).collect();
            consume(&team, work, &LoadStages { team: &team, staging, spec, slot, feeds, prefetched });
        });
    }
}

/// An operand's feed, and before it its decoding if it is quantised.
type Loads<'a> = (Option<Widening<'a>>, Feed<'a>);

/// Starts loading the words of an operand's next step.
fn fetch((widening, feed): &Loads<'_>) -> Vec<Value> {
    let load = |source: Source| ir::load(source.address, feed.vector(), source.inside);
    widening.as_ref().map_or_else(|| feed.take().into_iter().flat_map(load).collect(), Widening::fetch)
}

struct LoadStages<'a, S> {
    team: &'a Team,
    staging: &'a S,
    spec: &'a Spec,
    /// The stage to fill next. It runs on from tile to tile.
    slot: Variable,
    feeds: PerOperand<Loads<'a>>,
    /// The words of the next step.
    prefetched: PerOperand<Vec<Variable>>,
}

impl<S: Staging> Stages<S::Stage> for LoadStages<'_, S> {
    fn acquire(&self) -> S::Stage {
        let slot = if self.spec.config.stages == 1 { 0.into() } else { self.slot.get() };
        self.slot.cycle(self.spec.config.stages);
        for (staged, ((widening, feed), prefetched)) in self.feeds.iter().zip(&self.prefetched).enumerate() {
            let words: Vec<_> = prefetched.iter().map(|word| word.get()).collect();
            let as_loaded = || words.chunks(feed.vector().div_ceil(4) as usize).map(Vec::from).collect();
            let vectors = widening.as_ref().map_or_else(as_loaded, |widening| widening.vectors(&words));
            self.staging.deposit(slot, staged, feed, &vectors);
        }
        // A compiler puts loads off until late in a thread's long run of decoding, but moves none past a barrier.
        // Other instructions gain nothing by this order.
        let is_early = self.spec.mma.decodes_by_thread();
        if !is_early {
            self.team.sync();
        }
        for (feed, prefetched) in self.feeds.iter().zip(&self.prefetched) {
            prefetched.iter().zip(fetch(feed)).for_each(|(register, word)| register.set(word));
        }
        if is_early {
            self.team.sync();
        }
        self.staging.stage(slot, self.team)
    }

    /// With two stages, the barrier of the next `acquire` already lies between a stage's reads and its refill.
    fn release(&self) {
        if self.spec.config.stages == 1 {
            self.team.sync();
        }
    }
}
