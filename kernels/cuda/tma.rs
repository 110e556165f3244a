//! Hopper's pipeline. A [producer](super::producer) warpgroup fills a ring of stages, running ahead
//! across tiles, while the other warps only multiply and store.
//!
//! Each stage has a `full` barrier, which the bytes complete, and an `empty` one, at which every consumer warp of the
//! cluster arrives.
//!
//! Several teams take tiles in turn, so that one team's epilogue hides behind the next team's multiplies. A team starts
//! when the one before it has its last stage; any sooner, and it could mistake an earlier phase of a barrier for its own.

use super::chips::{MAX_CLUSTER, REGISTER_STEP, REGISTERS_PER_UNIT, register_limit};
use super::exchange::Exchange;
use super::instructions::{self as ptx, Mbarrier, WARPGROUP};
use super::outbox::Outbox;
use super::producer::Producer;
use super::tensor_map::{Mapped, fence_shared};
use crate::kernels::backend::{Consumer, Copier, Parts, Stages, Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Scope, Value, Variable};
use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::plan::MmaKind;
use crate::kernels::portable::stage::{SharedStage, StageRing};
use crate::kernels::schedule::Tiles;
use crate::kernels::spec::Spec;
use crate::kernels::tensor::Tensor;

/// With this many registers beside the sum, the consumers need no more.
const AMPLE_REGISTERS: u32 = 80;

pub struct Tma<'f> {
    frame: &'f Frame<'f>,
    ring: StageRing,
    outbox: Option<Outbox<'f>>,
    barriers: Value,
    exchange: Option<Exchange<'f>>,
}

/// The threads of all teams.
fn consumers(spec: &Spec) -> u32 {
    spec.config.teams * spec.team_size()
}

/// The registers that each consumer thread can have.
pub fn consumer_registers(spec: &Spec) -> u32 {
    let (threads, team) = (consumers(spec) + WARPGROUP, consumers(spec));
    let even = register_limit(threads);
    if even >= spec.accumulators() + AMPLE_REGISTERS || threads * register_limit(team) <= REGISTERS_PER_UNIT {
        return even;
    }
    (threads * even - WARPGROUP * Producer::registers(spec)) / team / REGISTER_STEP * REGISTER_STEP
}

impl<'f> Tma<'f> {
    pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
        let (stages, [down, across]) = (spec.config.stages, spec.config.cluster);
        need!(Mechanism, stages >= 2, "copy=tma needs at least 2 stages, not stages={stages}");
        need!(Mechanism, consumers(spec).is_multiple_of(WARPGROUP), "copy=tma needs warps in fours");
        need!(Mechanism, down * across <= MAX_CLUSTER, "cluster={down}x{across} has more than {MAX_CLUSTER} blocks");
        let split = spec.config.split;
        need!(
            Mechanism,
            spec.launched_together() <= MAX_CLUSTER,
            "fixup=cluster joins at most {MAX_CLUSTER} blocks, not split={split}"
        );
        let tiles = StageRing::stage_bytes(spec)?;
        let (stage_bytes, exchange) =
            (tiles + 2 * Mbarrier::BYTES, Exchange::needs(spec, stages.saturating_mul(tiles))?);
        Producer::needs(spec)?;
        // What follows the barriers may be pairs of f64, which start on 16 bytes.
        let turns = spec.config.teams.next_multiple_of(2) * Mbarrier::BYTES;
        let shared_bytes = stages.saturating_mul(stage_bytes).saturating_add(turns + exchange);
        Ok(Needs { threads: consumers(spec) + WARPGROUP, shared_bytes, stage_bytes, registers: 0 })
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (config, outbox, ring) = (frame.spec.config, Outbox::new(frame), StageRing::new(frame));
        Self {
            frame,
            ring,
            outbox,
            barriers: frame.shared((config.stages * 2 + config.teams) * Mbarrier::BYTES, Mbarrier::BYTES),
            exchange: Exchange::new(frame),
        }
    }

    fn full(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.barriers + slot * (2 * Mbarrier::BYTES))
    }

    fn empty(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.full(slot).0 + Mbarrier::BYTES)
    }

    /// Each warp of the team before arrives here when a team may start.
    fn turn(&self, team: Value) -> Mbarrier {
        Mbarrier(self.barriers + (team + 2 * self.frame.spec.config.stages) * Mbarrier::BYTES)
    }

    fn set_up(&self, producer: &Producer<'f>) {
        let spec = self.frame.spec;
        ir::when(self.frame.thread.is(consumers(spec)), || {
            producer.maps().chain(self.outbox.iter().flat_map(Outbox::maps)).for_each(Mapped::prefetch);
        });
        if spec.config.teams > 1 {
            ir::when(self.frame.thread.lt(spec.config.teams), || {
                self.turn(self.frame.thread).init(spec.team_size() / WARP)
            });
        }
        ir::when(self.frame.thread.lt(spec.config.stages), || {
            self.full(self.frame.thread).init(producer.arrivals());
            self.empty(self.frame.thread).init(spec.team_size() / WARP * spec.cluster_size());
            Mbarrier::publish();
        });
        if spec.launched_together() > 1 { ptx::sync_cluster() } else { ir::barrier(Scope::Shared) }
    }

    fn await_inputs(&self) {
        if self.frame.spec.config.overlap {
            ptx::await_previous_kernel();
        }
    }

    fn produce(&self, producer: &Producer<'_>, tiles: &Tiles<'_>) {
        let (spec, cursor) = (self.frame.spec, Cursor::new(self, 1));
        let direction = Producer::zigzags(spec).then(|| Variable::new(0));
        self.await_inputs();
        tiles.for_each(|work| {
            let sources = producer.sources(work);
            let downwards = direction.map_or(false.into(), |direction| direction.cycle(2));
            ir::count(0, work.steps, 1, |step| {
                let step = downwards.select(work.steps - 1 - step, step);
                let slot = cursor.wait(Tma::empty);
                producer.fill(&sources, tiles.place, step, &self.ring.stage(slot), self.full(slot));
            });
        });
        // A block must outlive its peers' arrivals at its barriers.
        if spec.cluster_size() > 1 {
            ir::count(0, spec.config.stages.into(), 1, |_| _ = cursor.wait(Tma::empty));
        }
    }

    /// Has `team` consume every tile that is its turn.
    fn consume(&self, team: &Team, tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let teams = self.frame.spec.config.teams;
        let stages = Held { cursor: Cursor::new(self, 0), oldest: Variable::new(0), left: Variable::new(0), team };
        self.await_inputs();
        if teams == 1 {
            return tiles.for_each(|work| consume(team, work, &stages));
        }
        // The first team need not wait for its first turn.
        let (next, phase) = (Variable::new(0), Variable::new(team.index.is(0).select(1, 0)));
        tiles.for_each(|work| {
            let ours = next.get().is(team.index);
            next.cycle(teams);
            let take = || {
                self.turn(team.index).wait(phase.get());
                phase.set(phase.get() ^ 1);
                stages.left.set(work.steps);
                if self.frame.spec.method.ragged.is_some() {
                    stages.pass_turn();
                }
                consume(team, work, &stages);
            };
            ir::branch(ours, take, || stages.oldest.set(stages.cursor.skip(work.steps)));
        });
    }
}

impl Copier<SharedStage> for Tma<'_> {
    fn pipeline(&self, tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let (spec, thread) = (self.frame.spec, self.frame.thread);
        let producer = Producer::new(self.frame);
        self.set_up(&producer);

        let (size, registers) = (consumers(spec), consumer_registers(spec));
        let rebalances = registers > register_limit(size + WARPGROUP);
        let warp = ptx::from_first_lane(thread / WARP);
        let consumers = || {
            if rebalances {
                ptx::grow_registers(registers);
            }
            let warps = spec.team_size() / WARP;
            let index = if spec.config.teams > 1 { warp / warps } else { 0.into() };
            let member = Team::block(spec, thread - index * spec.team_size());
            let team = Team {
                warp: warp - index * warps,
                index,
                barrier: ptx::sync_team,
                uniform: ptx::from_first_lane,
                ..member
            };
            self.outbox.iter().for_each(Outbox::open);
            self.consume(&team, tiles, consume);
            self.outbox.iter().for_each(|outbox| outbox.flush(&team));
        };
        let producers = || {
            if rebalances {
                ptx::shrink_registers(Producer::registers(spec));
            }
            if Producer::copies_by_hand(spec) {
                self.produce(&producer, tiles);
                ptx::await_copies();
            } else {
                ir::when(warp.is(size / WARP), || ir::when(ptx::elect_one(), || self.produce(&producer, tiles)));
            }
        };
        ir::branch(warp.lt(size / WARP), consumers, producers);
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        self.outbox.as_ref().map_or_else(|| fragment.store(to), |outbox| outbox.store(team, fragment, to));
    }

    fn collect(&self, team: &Team, words: &[Value], owner: Parts<'_>) {
        let exchange = self.exchange.as_ref().expect("the plan has fixup=cluster");
        exchange.collect(team, self.ring.stage(0)[0].base, words, owner);
    }
}

/// One role's position in the ring.
struct Cursor<'a> {
    tma: &'a Tma<'a>,
    slot: Variable,
    phase: Variable,
}

impl<'a> Cursor<'a> {
    fn new(tma: &'a Tma<'a>, phase: u32) -> Self {
        Self { tma, slot: Variable::new(0), phase: Variable::new(phase) }
    }

    /// Waits at one of the next stage's barriers, and gives that stage's index.
    fn wait(&self, barrier: fn(&Tma<'a>, Value) -> Mbarrier) -> Value {
        let (slot, phase) = (self.slot.get(), self.phase.get());
        barrier(self.tma, slot).wait(phase);
        self.phase.set(self.slot.cycle(self.tma.frame.spec.config.stages).select(phase ^ 1, phase));
        slot
    }

    /// Passes over another team's stages, and gives the index of the next.
    fn skip(&self, steps: Value) -> Value {
        let (position, stages) = (self.slot.get() + steps, self.tma.frame.spec.config.stages);
        let laps = position / stages;
        self.phase.set(self.phase.get() ^ (laps & 1));
        self.slot.set(position - laps * stages);
        self.slot.get()
    }
}

/// The stages that the consumers hold: from `oldest` up to the cursor.
struct Held<'a> {
    cursor: Cursor<'a>,
    oldest: Variable,
    /// The stages of this tile that are yet to come, where teams take turns.
    left: Variable,
    team: &'a Team,
}

impl Held<'_> {
    /// Lets the next team start, if no stage of this tile is left.
    fn pass_turn(&self) {
        let (tma, team) = (self.cursor.tma, self.team);
        let next = team.index.is(tma.frame.spec.config.teams - 1).select(0, team.index + 1);
        tma.turn(next).arrive(self.left.get().is(0) & team.lane.is(0));
    }
}

impl Stages<SharedStage> for Held<'_> {
    fn acquire(&self) -> SharedStage {
        let (tma, slot) = (self.cursor.tma, self.cursor.wait(Tma::full));
        if tma.frame.spec.config.teams > 1 {
            self.left.set(self.left.get() - 1);
            self.pass_turn();
        }
        if Producer::copies_by_hand(tma.frame.spec) && tma.frame.spec.config.mma == MmaKind::Wgmma {
            fence_shared();
        }
        tma.ring.stage(slot)
    }

    fn release(&self) {
        let (spec, empty) = (self.cursor.tma.frame.spec, self.cursor.tma.empty(self.oldest.get()));
        // An arrival could overtake ordinary reads, and one lane answers for those of all. wgmma has waited for its own.
        if spec.config.mma != MmaKind::Wgmma {
            fence_shared();
            ptx::sync_warp();
        }
        match spec.cluster_size() {
            1 => empty.arrive(self.team.lane.is(0)),
            blocks => empty.arrive_in(self.team.lane % blocks, self.team.lane.lt(blocks)),
        }
        self.oldest.cycle(spec.config.stages);
        self.cursor.tma.outbox.iter().for_each(|outbox| outbox.catch_up(self.team));
    }
}
