//! Hopper's pipeline, with warp specialisation. A [producer](super::producer) warpgroup fills a ring of stages, running
//! ahead across tiles, while the consumer warps only multiply and store.
//!
//! Each stage has a `full` barrier, which the bytes complete, and an `empty` one, at which every consumer warp of the
//! cluster arrives.
//!
//! Several teams ping-pong: they take tiles in turn, so one's epilogue hides behind the next one's multiplies. A team
//! starts when the one before has its last stage; sooner, it could mistake a barrier's earlier phase for its own.

use super::chips::{REGISTERS_PER_SM, register_limit};
use super::cluster_split::ClusterSplit;
use super::instructions as ptx;
use super::instructions::{Mbarrier, WARPGROUP};
use super::producer::Producer;
use super::staged_store::StagedStore;
use super::tensor_map::{Mapped, fence_shared};
use crate::ir::{self, Scope, Value, Variable};
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::{CopyKind, MAX_CLUSTER, MAX_VECTOR, REGISTER_STEP, StoreKind, Target};
use crate::tile::{
    Consumer, Copier, CopyDescriptor, Fragment, Frame, Needs, Parts, Rejection, Spec, StageRoom, Stages, Team, Tensor,
    TileScheduler, WARP, need,
};

/// With this many registers beside the accumulator, the consumers need none of the producer's.
const AMPLE_REGISTERS: u32 = 80;
/// The fewest stages with which TMA keeps up.
const MIN_STAGES: u32 = 4;

pub const COPY: CopyDescriptor = CopyDescriptor {
    kind: CopyKind::Tma,
    exists: |target| target == Target::Sm90a,
    has_producer: true,
    is_by_threads: false,
    bypasses_registers: false,
    fills_registers: false,
    multicasts: true,
    hints_eviction: true,
    pads: false,
    bulk_store: Some(StoreKind::Tma),
    reads_in_place: |spec, input, _| spec.inputs[input].mappable,
    stages,
};

/// The stage counts to try: as many as fit; those that leave half of the SM to another block or the next kernel; and
/// where warps read their own fragments, those that leave room for as many blocks as the registers do.
fn stages(spec: &Spec, room: StageRoom<'_>) -> [u32; 3] {
    let (chip, [alone, paired]) = (room.chip, room.alone_and_paired());
    // A repack reads unaligned lines through L1.
    let mut repacked = spec.config.repack.inputs().into_iter().zip(spec.inputs);
    let spares_l1 = repacked.any(|(repacks, form)| repacks && form.vector < MAX_VECTOR);
    let most = if spares_l1 { room.within(chip.shared_beside_l1()).max(MIN_STAGES).min(alone) } else { alone };
    let blocks = Needs { shared_bytes: 0, ..room.needs }.blocks_per_sm(chip);
    let fewer = if paired >= MIN_STAGES && blocks > 1 { paired } else { most };
    let fewest = room.within(chip.shared_for(blocks)).max(MIN_STAGES).min(fewer);
    [most, fewer, if spec.mma.is_asynchronous() { fewer } else { fewest }]
}

pub struct Tma<'f> {
    frame: &'f Frame<'f>,
    ring: StageRing,
    staged_store: Option<StagedStore<'f>>,
    barriers: Value,
    cluster_split: Option<ClusterSplit<'f>>,
}

fn consumers(spec: &Spec) -> u32 {
    spec.config.teams * spec.team_size()
}

/// The registers that each consumer thread can have.
pub fn consumer_registers(spec: &Spec) -> u32 {
    let (threads, team) = (consumers(spec) + WARPGROUP, consumers(spec));
    let even = register_limit(threads);
    if even >= spec.accumulators() + AMPLE_REGISTERS || threads * register_limit(team) <= REGISTERS_PER_SM {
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
        let (stage_bytes, cluster_split) =
            (tiles + 2 * Mbarrier::BYTES, ClusterSplit::needs(spec, stages.saturating_mul(tiles))?);
        Producer::needs(spec)?;
        // What follows the barriers may be pairs of f64, which start on 16 bytes.
        let turns = spec.config.teams.next_multiple_of(2) * Mbarrier::BYTES;
        let shared_bytes = stages.saturating_mul(stage_bytes).saturating_add(turns + cluster_split);
        Ok(Needs { threads: consumers(spec) + WARPGROUP, shared_bytes, stage_bytes, registers: 0 })
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (config, staged_store, ring) = (frame.spec.config, StagedStore::new(frame), StageRing::new(frame));
        Self {
            frame,
            ring,
            staged_store,
            barriers: frame.shared((config.stages * 2 + config.teams) * Mbarrier::BYTES, Mbarrier::BYTES),
            cluster_split: ClusterSplit::new(frame),
        }
    }

    fn full(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.barriers + slot * (2 * Mbarrier::BYTES))
    }

    fn empty(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.full(slot).0 + Mbarrier::BYTES)
    }

    /// The ping-pong barrier of `team`. Each warp of the team before arrives here to let it start.
    fn turn(&self, team: Value) -> Mbarrier {
        Mbarrier(self.barriers + (team + 2 * self.frame.spec.config.stages) * Mbarrier::BYTES)
    }

    fn set_up(&self, producer: &Producer<'f>) {
        let spec = self.frame.spec;
        ir::when(self.frame.thread.is(consumers(spec)), || {
            producer.maps().chain(self.staged_store.iter().flat_map(StagedStore::maps)).for_each(Mapped::prefetch);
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

    fn produce(&self, producer: &Producer<'_>, tiles: &dyn TileScheduler) {
        let (spec, cursor) = (self.frame.spec, Cursor::new(self, 1));
        let direction = Producer::zigzags(spec).then(|| Variable::new(0));
        if let Some((side, steps)) = Producer::prefetched(spec) {
            let left = Variable::new(steps);
            tiles.for_each(&|work| {
                let (sources, steps) = (producer.sources(work), work.steps.min(left.get()));
                left.set(left.get() - steps);
                ir::count(0, steps, 1, |step| producer.prefetch(&sources, tiles.place(), side, step));
            });
        }
        self.await_inputs();
        tiles.for_each(&|work| {
            let sources = producer.sources(work);
            let downwards = direction.map_or(false.into(), |direction| direction.cycle(2));
            ir::count(0, work.steps, 1, |step| {
                let step = downwards.select(work.steps - 1 - step, step);
                let slot = cursor.wait(Tma::empty);
                producer.fill(&sources, tiles.place(), step, &self.ring.stage(slot), self.full(slot));
            });
        });
        // A block must outlive its peers' arrivals at its barriers.
        if spec.cluster_size() > 1 {
            ir::count(0, spec.config.stages.into(), 1, |_| _ = cursor.wait(Tma::empty));
        }
    }

    /// Has `team` consume every tile that is its turn.
    fn consume(&self, team: &Team, tiles: &dyn TileScheduler, consume: Consumer<'_, SharedStage>) {
        let teams = self.frame.spec.config.teams;
        let stages =
            ConsumerStages { cursor: Cursor::new(self, 0), oldest: Variable::new(0), left: Variable::new(0), team };
        self.await_inputs();
        if teams == 1 {
            return tiles.for_each(&|work| consume(team, work, &stages));
        }
        // The first team need not wait for its first turn.
        let (next, phase) = (Variable::new(0), Variable::new(team.index.is(0).select(1, 0)));
        tiles.for_each(&|work| {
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
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, SharedStage>) {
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
            self.staged_store.iter().for_each(StagedStore::open);
            self.consume(&team, tiles, consume);
            self.staged_store.iter().for_each(|staged_store| staged_store.flush(&team));
        };
        let producers = || {
            if rebalances {
                ptx::shrink_registers(Producer::registers(spec));
            }
            if Producer::uses_cp_async(spec) {
                self.produce(&producer, tiles);
                ptx::await_copies();
            } else {
                ir::when(warp.is(size / WARP), || ir::when(ptx::elect_one(), || self.produce(&producer, tiles)));
            }
        };
        ir::branch(warp.lt(size / WARP), consumers, producers);
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        self.staged_store
            .as_ref()
            .map_or_else(|| fragment.store(to), |staged_store| staged_store.store(team, fragment, to));
    }

    fn collect(&self, team: &Team, words: &[Value], owner: Parts<'_>) {
        let cluster_split = self.cluster_split.as_ref().expect("the plan has fixup=cluster");
        cluster_split.collect(team, self.ring.stage(0)[0].base, words, owner);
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
struct ConsumerStages<'a> {
    cursor: Cursor<'a>,
    oldest: Variable,
    /// The stages of this tile that are yet to come, counted only for ping-pong.
    left: Variable,
    team: &'a Team,
}

impl ConsumerStages<'_> {
    /// Lets the next team start, if no stage of this tile is left.
    fn pass_turn(&self) {
        let (tma, team) = (self.cursor.tma, self.team);
        let next = team.index.is(tma.frame.spec.config.teams - 1).select(0, team.index + 1);
        tma.turn(next).arrive(self.left.get().is(0) & team.lane.is(0));
    }
}

impl Stages<SharedStage> for ConsumerStages<'_> {
    fn acquire(&self) -> SharedStage {
        let (tma, slot) = (self.cursor.tma, self.cursor.wait(Tma::full));
        if tma.frame.spec.config.teams > 1 {
            self.left.set(self.left.get() - 1);
            self.pass_turn();
        }
        if Producer::uses_cp_async(tma.frame.spec) && tma.frame.spec.mma.is_asynchronous() {
            fence_shared();
        }
        tma.ring.stage(slot)
    }

    fn release(&self) {
        let (spec, empty) = (self.cursor.tma.frame.spec, self.cursor.tma.empty(self.oldest.get()));
        // An arrival could overtake ordinary reads, and one lane arrives for all. An asynchronous MMA has waited.
        if !spec.mma.is_asynchronous() {
            fence_shared();
            ptx::sync_warp();
        }
        match spec.cluster_size() {
            1 => empty.arrive(self.team.lane.is(0)),
            blocks => empty.arrive_in(self.team.lane % blocks, self.team.lane.lt(blocks)),
        }
        self.oldest.cycle(spec.config.stages);
        self.cursor.tma.staged_store.iter().for_each(|staged_store| staged_store.catch_up(self.team));
    }
}
