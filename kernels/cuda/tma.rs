//! Hopper's pipeline. One thread of a producer warpgroup has the copy engine fill a ring of stages, running ahead
//! across tiles, while the other warps only multiply and store.
//!
//! Each stage has a `full` barrier, which the bytes complete, and an `empty` one, at which every consumer warp of the
//! cluster arrives. Blocks of a cluster that need the same tile each load a slice of it and multicast that.
//!
//! Several teams take tiles in turn, so that one team's epilogue hides behind the next team's multiplies. A team starts
//! when the one before it has its last stage; any sooner, and it could mistake an earlier phase of a barrier for its own.

use super::chips::{REGISTER_STEP, REGISTERS_PER_UNIT, register_limit};
use super::instructions::{self as ptx, Mbarrier, WARPGROUP};
use super::tensor_map::{MAX_BOX_LINES, Mapped, fence_shared};
use super::tma_store::Outbox;
use crate::kernels::MAX_MAPPED_ELEMENT;
use crate::kernels::backend::{Consumer, Copier, Stages, Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Scope, Value, Variable};
use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::plan::{MmaKind, StoreKind};
use crate::kernels::portable::stage::{SWIZZLE_LINES, SharedStage, SharedTile, StageRing, TileLayout};
use crate::kernels::schedule::{Tiles, Work};
use crate::kernels::spec::Spec;
use crate::kernels::stream::{PerStream, Stream};
use crate::kernels::tensor::Tensor;

/// The largest cluster that is allowed.
const MAX_CLUSTER: u32 = 8;
/// What the producer keeps when it gives registers to the consumers.
const PRODUCER_REGISTERS: u32 = 24;
/// With this many registers beside the sum, the consumers need no more.
const AMPLE_REGISTERS: u32 = 80;

/// For each stream, a map for each half.
type Maps<'f> = PerStream<Vec<Mapped<'f>>>;

pub struct Tma<'f> {
    frame: &'f Frame<'f>,
    ring: StageRing,
    outbox: Option<Outbox<'f>>,
    barriers: Value,
}

/// How many blocks of the cluster need the same tile of a stream. Indices are too few to share.
fn sharers(spec: &Spec, stream: Stream) -> u32 {
    if stream.is_indices { 1 } else { spec.config.cluster[1 - stream.side] }
}

/// The lines of a tile that come from one place. The blocks that share them each load a slice, as one box.
fn run_lines(spec: &Spec, stream: Stream, layout: TileLayout) -> u32 {
    let run = stream.gate.run.filter(|_| layout.inner == 1);
    run.unwrap_or(layout.lines.min(sharers(spec, stream) * MAX_BOX_LINES))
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
    (threads * even - WARPGROUP * PRODUCER_REGISTERS) / team / REGISTER_STEP * REGISTER_STEP
}

impl<'f> Tma<'f> {
    pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
        let (stages, [down, across]) = (spec.config.stages, spec.config.cluster);
        need!(Mechanism, stages >= 2, "copy=tma needs at least 2 stages, not stages={stages}");
        need!(Mechanism, consumers(spec).is_multiple_of(WARPGROUP), "copy=tma needs warps in fours");
        need!(Mechanism, down * across <= MAX_CLUSTER, "cluster={down}x{across} has more than {MAX_CLUSTER} blocks");
        for (name, form) in spec.ordered(["A", "B"]).into_iter().zip(spec.operands()) {
            need!(
                Operands,
                form.mappable,
                "copy=tma needs the lines of {name} dense and aligned to 16 bytes: allow repack, or use copy=load"
            );
        }
        let tiles = StageRing::stage_bytes(spec)?;
        let outbox = if spec.config.store == StoreKind::Tma { Outbox::needs(spec, tiles)? } else { 0 };
        let stage_bytes = tiles + 2 * Mbarrier::BYTES;
        for (stream, layout) in Stream::all(spec).into_iter().zip(StageRing::layouts(spec)) {
            let (lines, sharers) = (layout.lines, sharers(spec, stream));
            need!(
                Shape,
                layout.span / layout.dtype.bytes().min(MAX_MAPPED_ELEMENT as u32) <= MAX_BOX_LINES,
                "with copy=tma, a line of {} bytes must be swizzled",
                layout.span
            );
            need!(
                Shape,
                (stream.is_indices || lines % (sharers * SWIZZLE_LINES) == 0)
                    && (lines <= sharers * MAX_BOX_LINES || lines % (sharers * MAX_BOX_LINES) == 0),
                "with copy=tma and cluster={down}x{across}, a tile's side of {lines} must be a multiple of {}, and of {} if it is longer",
                sharers * SWIZZLE_LINES,
                sharers * MAX_BOX_LINES
            );
            let boxed = if layout.inner == 1 { sharers * SWIZZLE_LINES } else { layout.span / layout.dtype.bytes() };
            stream.gate.needs(boxed, "copy=tma")?;
        }
        // What follows the barriers may be pairs of f64, which start on 16 bytes.
        let turns = spec.config.teams.next_multiple_of(2) * Mbarrier::BYTES;
        let shared_bytes = stages.saturating_mul(stage_bytes).saturating_add(outbox + turns);
        Ok(Needs { threads: consumers(spec) + WARPGROUP, shared_bytes, stage_bytes, registers: 0 })
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (config, ring) = (frame.spec.config, StageRing::new(frame));
        let outbox = (config.store == StoreKind::Tma).then(|| Outbox::new(frame));
        Self {
            frame,
            ring,
            outbox,
            barriers: frame.shared((config.stages * 2 + config.teams) * Mbarrier::BYTES, Mbarrier::BYTES),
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

    fn set_up(&self, maps: &Maps<'f>) {
        let spec = self.frame.spec;
        ir::when(self.frame.thread.is(consumers(spec)), || {
            maps.concat().into_iter().chain(self.outbox.iter().flat_map(Outbox::maps)).for_each(Mapped::prefetch);
        });
        if spec.config.teams > 1 {
            ir::when(self.frame.thread.lt(spec.config.teams), || {
                self.turn(self.frame.thread).init(spec.team_size() / WARP)
            });
        }
        ir::when(self.frame.thread.lt(spec.config.stages), || {
            self.full(self.frame.thread).init(1);
            self.empty(self.frame.thread).init(spec.team_size() / WARP * spec.cluster_size());
            Mbarrier::publish();
        });
        if spec.cluster_size() > 1 { ptx::sync_cluster() } else { ir::barrier(Scope::Shared) }
    }

    fn await_inputs(&self) {
        if self.frame.spec.config.overlap {
            ptx::await_previous_kernel();
        }
    }

    fn produce(&self, maps: &Maps<'_>, tiles: &Tiles<'_>) {
        let (spec, cursor) = (self.frame.spec, Cursor::new(self, 1));
        let bytes = self.ring.layouts.iter().map(|layout| layout.bytes()).sum();
        self.await_inputs();
        tiles.for_each(|work| {
            ir::count(0, work.steps, 1, |step| {
                let slot = cursor.wait(Tma::empty);
                self.full(slot).expect(bytes);
                for ((stream, tile), maps) in Stream::all(spec).into_iter().zip(self.ring.stage(slot)).zip(maps) {
                    self.load(maps, stream, tile, self.full(slot), tiles.place, work, step);
                }
            });
        });
        // A block must outlive its peers' arrivals at its barriers.
        if spec.cluster_size() > 1 {
            ir::count(0, spec.config.stages.into(), 1, |_| _ = cursor.wait(Tma::empty));
        }
    }

    /// Loads this block's slice of the lines of each panel of `tile`, for all the blocks that share it.
    #[expect(clippy::too_many_arguments)]
    fn load(
        &self,
        maps: &[Mapped<'_>],
        stream: Stream,
        tile: SharedTile,
        full: Mbarrier,
        place: [Value; 2],
        work: &Work,
        step: Value,
    ) {
        let (spec, layout, Stream { side, gate, .. }) = (self.frame.spec, tile.layout, stream);
        let (sharers, run, [top, left]) = (sharers(spec, stream), run_lines(spec, stream, layout), stream.start(work));
        let depth = left + step * stream.extents[1];
        let slice = if sharers > 1 { place[1 - side] * (run / sharers) } else { 0.into() };
        let pitch = [1, spec.config.cluster[0]]; // of ranks, along M and N
        let mask: u32 = (0..sharers).map(|sharer| 1 << (sharer * pitch[1 - side])).sum();
        let receivers = (sharers > 1).then(|| Value::from(mask) << (place[side] * pitch[side]));

        for line in (0..layout.lines).step_by(run as usize) {
            for panel in 0..layout.line_bytes / layout.span {
                let along = panel * layout.span / layout.dtype.bytes();
                let [row, k] = if layout.inner == 1 { [line, along] } else { [along, line] };
                let [half, row] = gate.locate(row);
                let corner = [top + row, depth + k];
                let to = tile.base + (slice + line) * layout.span + panel * layout.panel_bytes();
                maps[half as usize].load(
                    work.batch,
                    [corner[1 - layout.inner] + slice, corner[layout.inner]],
                    to,
                    full,
                    receivers,
                );
            }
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
                consume(team, work, &stages);
            };
            ir::branch(ours, take, || stages.oldest.set(stages.cursor.skip(work.steps)));
        });
    }
}

impl Copier<SharedStage> for Tma<'_> {
    fn pipeline(&self, tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let (spec, thread) = (self.frame.spec, self.frame.thread);
        let maps = |(stream, &layout): (Stream, _)| {
            let (tensor, lines) = (stream.tensor(self.frame), run_lines(spec, stream, layout) / sharers(spec, stream));
            (0..stream.gate.halves()).map(|half| Mapped::new(self.frame, tensor.half(half), lines, layout)).collect()
        };
        let maps = Stream::all(spec).into_iter().zip(&self.ring.layouts).map(maps).collect();
        self.set_up(&maps);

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
            self.consume(
                &Team { warp: warp - index * warps, index, barrier: ptx::sync_team, ..member },
                tiles,
                consume,
            );
            self.outbox.iter().for_each(Outbox::flush);
        };
        let producer = || {
            if rebalances {
                ptx::shrink_registers(PRODUCER_REGISTERS);
            }
            ir::when(warp.is(size / WARP), || ir::when(ptx::elect_one(), || self.produce(&maps, tiles)));
        };
        ir::branch(warp.lt(size / WARP), consumers, producer);
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        match &self.outbox {
            Some(outbox) if outbox.takes(to) => outbox.store(team, fragment, to),
            _ => fragment.store(to),
        }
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

impl Stages<SharedStage> for Held<'_> {
    fn acquire(&self) -> SharedStage {
        let (tma, slot) = (self.cursor.tma, self.cursor.wait(Tma::full));
        let teams = tma.frame.spec.config.teams;
        if teams > 1 {
            self.left.set(self.left.get() - 1);
            let next = self.team.index.is(teams - 1).select(0, self.team.index + 1);
            tma.turn(next).arrive(self.left.get().is(0) & self.team.lane.is(0));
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
    }
}
