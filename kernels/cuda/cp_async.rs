//! The copy on sm_80 and later: every thread starts asynchronous copies into a ring of stages, several steps ahead.

use super::chips::since;
use super::instructions::sync_warp;
use super::skewed::SkewedFeed;
use crate::ir::{self, Value, Variable};
use crate::portable::feed::{Cover, Feed, Source};
use crate::portable::layout::{CHUNK, needs_grain};
use crate::portable::stage::{SharedStage, SharedTile, StageRing};
use crate::problem::{Config, CopyKind, MAX_VECTOR, Matrices, Slot, Swizzle};
use crate::tile::{
    Consumer, Copier, CopyDescriptor, Count, Frame, Needs, PerOperand, Rejection, Spec, StageRoom, StagedOperand,
    Stages, Team, TileScheduler, WARP, need,
};

/// The fewest bytes that one copy moves.
const MIN_VECTOR: u32 = 4;
/// More blocks than a large chip holds at once.
const BLOCKS_AHEAD: u32 = 2048;

pub const COPY: CopyDescriptor = CopyDescriptor {
    kind: CopyKind::Async,
    exists: |target| since(target, [8, 0]),
    bypasses_registers: true,
    stages,
    ..crate::portable::load::COPY
};

fn stages(spec: &Spec, room: StageRoom<'_>) -> [u32; 3] {
    let [alone, paired] = room.alone_and_paired();
    match () {
        _ if room.steps <= 2 => [spec.config.stages; 3],
        _ if StagedOperand::all(spec).iter().any(|staged| staged.skewed) => [alone.min(3); 3],
        // Two blocks in an SM hide each other's barriers, which may be worth more than more stages.
        _ => [alone.min(5), paired.clamp(3, 4).min(alone), alone.min(3)],
    }
}

pub struct CpAsync<'f>(pub &'f Frame<'f>);

impl CpAsync<'_> {
    pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
        let Config { stages, vector, swizzle, pad, .. } = spec.config;
        need!(Mechanism, stages >= 2, "copy=async needs at least 2 stages, not stages={stages}");
        need!(Mechanism, vector >= MIN_VECTOR, "copy=async moves at least {MIN_VECTOR} bytes, not vector={vector}");
        needs_grain(spec, MIN_VECTOR, "copy=async")?;
        need!(
            Shape,
            (swizzle == Swizzle::NONE && pad >= CHUNK) || !StagedOperand::all_skewed(spec),
            "the lines of A and B start on 2 bytes, so copy=async needs swizzle=0 and a pad of {CHUNK} or more, not \
             swizzle={swizzle} and pad={pad}: allow repack, or use copy=load"
        );
        let staged_operands = StagedOperand::all(spec);
        for (name, staged) in spec.ordered(["A", "B"]).into_iter().zip(&staged_operands) {
            need!(
                Operands,
                staged.form.vector >= MIN_VECTOR || staged.skewed,
                "copy=async needs the lines of {name} dense and aligned to {MIN_VECTOR} bytes: allow repack, or use copy=load"
            );
        }
        let (threads, stage_bytes) = (spec.team_size(), StageRing::stage_bytes(spec)?);
        Cover::needs_order(spec, |staged| staged.skewed || Cover::new(threads, staged, 1).has_order())?;
        let covers = staged_operands
            .iter()
            .filter(|staged| !staged.skewed)
            .map(|&staged| Cover::new(threads, staged, 1).needs());
        let gathering: u32 = covers.map(|cover| cover.map(Cover::gathering_registers)).sum::<Result<_, _>>()?;
        let narrowest = staged_operands
            .iter()
            .map(|staged| if staged.skewed { MIN_VECTOR } else { staged.form.vector })
            .fold(vector, u32::min);
        // About one register for each copy of a step holds an address.
        let (registers, stage_bytes) =
            (stage_bytes / narrowest / threads + gathering, stage_bytes.saturating_mul(spec.tiles_per_block()));
        Ok(Needs {
            threads: spec.tiles_per_block() * threads,
            shared_bytes: stages.saturating_mul(stage_bytes),
            stage_bytes,
            registers,
        })
    }
}

impl Copier<SharedStage> for CpAsync<'_> {
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, SharedStage>) {
        let Self(frame) = self;
        let (config, ring) = (frame.spec.config, StageRing::new(frame));
        let mut team = Team::block(frame.spec, frame.thread);
        if team.size == WARP {
            team.barrier = |_, _| sync_warp();
        }
        if config.teams > 1 {
            ir::when(frame.thread.is(0), || fetch_pointers(frame));
        }
        tiles.for_each(&|work| {
            let feed = |staged: StagedOperand| match staged.skewed {
                true => AnyFeed::Skewed(SkewedFeed::new(frame, staged, work)),
                false => {
                    AnyFeed::Aligned(Feed::new(frame, staged, Cover::new(team.size, staged, 1), team.member, work))
                }
            };
            let feeds = StagedOperand::all(frame.spec).into_iter().map(feed).collect();
            let [read, write, left] = [0.into(), 0.into(), work.steps].map(Variable::new);
            let stages = Ring { team: &team, ring: &ring, count: config.stages, feeds, read, write, left };
            ir::count(1, config.stages.into(), 1, |_| stages.fill(true));
            consume(&team, work, &stages);
            // The copies past the last step still write zeros, and slower warps may still read.
            wait_until_pending(0);
            if config.persistent {
                team.sync();
            }
        });
    }
}

/// Prefetches a later block's pointers into L2: a block of small matrices would otherwise mostly wait for them.
fn fetch_pointers(frame: &Frame<'_>) {
    let outputs = frame.spec.epilogue.whole_outputs().map(|(output, _)| Slot::Output(output));
    for slot in frame.spec.sources().into_iter().chain(outputs) {
        if frame.spec.form(slot).indirection.matrices == Matrices::Pointed {
            let later =
                ((frame.block + BLOCKS_AHEAD) * frame.spec.config.teams).min(frame.count(Count::Extent(slot, 1)) - 1);
            prefetch(frame.memory(slot) + later.widen() * 8);
        }
    }
}

enum AnyFeed<'a> {
    Aligned(Feed<'a>),
    Skewed(SkewedFeed<'a>),
}

struct Ring<'a> {
    team: &'a Team,
    ring: &'a StageRing,
    count: u32,
    feeds: PerOperand<AnyFeed<'a>>,
    read: Variable,
    write: Variable,
    /// The steps that are yet to be copied.
    left: Variable,
}

impl Ring<'_> {
    /// Starts the copies of the next step, as one group. Before the K loop it `is_first`.
    fn fill(&self, is_first: bool) {
        let stage = self.ring.stage(self.write.get());
        self.write.cycle(self.count);
        // Copies past the last step only write zeros. That is cheaper than a branch among the multiplies, except in the
        // plans for a short K.
        let skips = is_first || self.count == 2 || self.feeds.iter().any(|feed| matches!(feed, AnyFeed::Skewed(_)));
        let left = self.left.get();
        self.left.set(left.saturating_sub(1.into()));
        ir::when(if skips { left.gt(0) } else { true.into() }, || {
            for (feed, tile) in self.feeds.iter().zip(stage) {
                match feed {
                    AnyFeed::Aligned(feed) => copy(feed, tile),
                    AnyFeed::Skewed(feed) => feed.copy(self.team, tile),
                }
            }
        });
        commit_group();
    }
}

impl Stages<SharedStage> for Ring<'_> {
    /// One barrier does both jobs: after it the oldest stage is full, and the one before it is free to refill.
    fn acquire(&self) -> SharedStage {
        wait_until_pending(self.count - 2);
        self.team.sync();
        let mut stage = self.ring.stage(self.read.get());
        for (feed, tile) in self.feeds.iter().zip(&mut stage) {
            tile.skew = if let AnyFeed::Skewed(feed) = feed { Some(feed.skew) } else { None };
        }
        self.read.cycle(self.count);
        stage
    }

    /// The refill comes after the stage's reads, so that its address arithmetic hides among the multiplies.
    fn release(&self) {
        self.fill(false);
    }
}

/// Starts a thread's copies of a feed's next step.
pub fn copy(feed: &Feed<'_>, tile: SharedTile) {
    for (from, place) in feed.take().into_iter().zip(feed.places()) {
        ir::when(place.exists, || copy_or_zero(tile.address(feed.origin, place.step), from, feed.vector()));
    }
}

/// Starts copying one vector of `bytes`, or zeros if it lies outside. Only the widest can bypass L1.
fn copy_or_zero(to: Value, from: Source, bytes: u32) {
    let (cache, outside) = (if bytes == MAX_VECTOR { "cg" } else { "ca" }, !from.inside);
    ir::intrinsic(format!("cp.async.{cache}.shared.global.L2::128B [{to}], [{}], {bytes}, {outside}", from.address));
    model_write(to, bytes);
}

/// Starts copying the first `bytes` of the widest vector, with zeros for the rest.
pub fn copy_prefix(to: Value, from: Value, bytes: Value) {
    ir::intrinsic(format!("cp.async.cg.shared.global.L2::256B [{to}], [{from}], {MAX_VECTOR}, {bytes}"));
    model_write(to, MAX_VECTOR);
}

fn model_write(to: Value, bytes: u32) {
    ir::model(|| ir::store(to, bytes, &vec![0.into(); bytes as usize / 4], true));
}

fn commit_group() {
    ir::intrinsic("cp.async.commit_group");
}

fn wait_until_pending(groups: u32) {
    ir::intrinsic(format!("cp.async.wait_group {groups}"));
}

fn prefetch(address: Value) {
    ir::intrinsic(format!("prefetch.global.L2 [{address}]"));
}
