//! Hopper's pipeline. One thread of a producer warpgroup has the copy engine fill a ring of stages, running ahead
//! across tiles, while the other warps only multiply and store.
//!
//! Each stage has a `full` barrier, which the bytes complete, and an `empty` one, at which every consumer warp of the
//! cluster arrives. Blocks of a cluster that need the same tile each load a slice of it and multicast that.

use super::chips::{REGISTER_STEP, REGISTERS_PER_UNIT, register_limit};
use super::instructions::{self as ptx, Mbarrier, WARPGROUP};
use super::tensor_map::{MAX_BOX_LINES, Mapped};
use super::tma_store::Outbox;
use crate::kernels::backend::{Consumer, Copier, Stages, Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Scope, Value, Variable};
use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::plan::StoreKind;
use crate::kernels::portable::stage::{SWIZZLE_LINES, SharedStage, SharedTile, StageRing};
use crate::kernels::schedule::{Tiles, Work};
use crate::kernels::spec::Spec;
use crate::kernels::tensor::Tensor;

/// The largest cluster that is allowed.
const MAX_CLUSTER: u32 = 4;
/// What the producer keeps when it gives registers to the consumers.
const PRODUCER_REGISTERS: u32 = 40;
/// With this many registers beside the sum, the consumers need no more.
const AMPLE_REGISTERS: u32 = 80;

pub struct Tma<'f> {
    frame: &'f Frame<'f>,
    ring: StageRing,
    outbox: Option<Outbox<'f>>,
    barriers: Value,
}

/// How many blocks of the cluster need the same tile of operand `side`.
fn sharers(spec: &Spec, side: usize) -> u32 {
    spec.config.cluster[1 - side]
}

/// The registers that each consumer thread can have.
pub fn consumer_registers(spec: &Spec) -> u32 {
    let (threads, team) = (spec.team_size() + WARPGROUP, spec.team_size());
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
        need!(Mechanism, down * across <= MAX_CLUSTER, "cluster={down}x{across} has more than {MAX_CLUSTER} blocks");
        for (name, form) in spec.ordered(["A", "B"]).into_iter().zip(spec.operands()) {
            need!(
                Operands,
                form.mappable,
                "copy=tma needs the lines of {name} dense and aligned to 16 bytes: allow repack, or use copy=load"
            );
        }
        let outbox = if spec.config.store == StoreKind::Tma { Outbox::needs(spec)? } else { 0 };
        let stage_bytes = StageRing::stage_bytes(spec)? + 2 * Mbarrier::BYTES;
        for (side, layout) in StageRing::layouts(spec).into_iter().enumerate() {
            let (lines, sharers) = (layout.lines, sharers(spec, side));
            need!(
                Shape,
                lines % (sharers * SWIZZLE_LINES) == 0 && lines <= sharers * MAX_BOX_LINES,
                "with copy=tma and cluster={down}x{across}, a tile's side of {lines} must be a multiple of {} up to {}",
                sharers * SWIZZLE_LINES,
                sharers * MAX_BOX_LINES
            );
        }
        let shared_bytes = stages.saturating_mul(stage_bytes).saturating_add(outbox);
        Ok(Needs { threads: spec.team_size() + WARPGROUP, shared_bytes, stage_bytes, registers: 0 })
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (config, ring) = (frame.spec.config, StageRing::new(frame));
        let outbox = (config.store == StoreKind::Tma).then(|| Outbox::new(frame));
        Self { frame, ring, outbox, barriers: frame.shared(config.stages * 2 * Mbarrier::BYTES, Mbarrier::BYTES) }
    }

    fn full(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.barriers + slot * (2 * Mbarrier::BYTES))
    }

    fn empty(&self, slot: Value) -> Mbarrier {
        Mbarrier(self.full(slot).0 + Mbarrier::BYTES)
    }

    fn set_up(&self, maps: [Mapped<'_>; 2]) {
        let spec = self.frame.spec;
        ir::when(self.frame.thread.is(spec.team_size()), || {
            maps.into_iter().chain(self.outbox.as_ref().map(Outbox::map)).for_each(Mapped::prefetch);
        });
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

    fn produce(&self, maps: [Mapped<'_>; 2], tiles: &Tiles<'_>) {
        let (spec, cursor) = (self.frame.spec, Cursor::new(self, 1));
        let bytes = self.ring.layouts.iter().map(|layout| layout.bytes()).sum();
        self.await_inputs();
        tiles.for_each(|work| {
            ir::count(0, work.steps, 1, |step| {
                let slot = cursor.wait(Tma::empty);
                self.full(slot).expect(bytes);
                let depth = work.depth + step * spec.config.tile[2];
                for (side, tile) in self.ring.stage(slot).into_iter().enumerate() {
                    self.load(maps[side], side, tile, self.full(slot), tiles.place, work, depth);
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
        map: Mapped<'_>,
        side: usize,
        tile: SharedTile,
        full: Mbarrier,
        place: [Value; 2],
        work: &Work,
        depth: Value,
    ) {
        let (spec, layout) = (self.frame.spec, tile.layout);
        let sharers = sharers(spec, side);
        let first_line = if sharers > 1 { place[1 - side] * (layout.lines / sharers) } else { 0.into() };
        let pitch = [1, spec.config.cluster[0]]; // of ranks, along M and N
        let mask: u32 = (0..sharers).map(|sharer| 1 << (sharer * pitch[1 - side])).sum();
        let receivers = (sharers > 1).then(|| Value::from(mask) << (place[side] * pitch[side]));

        let corner = [work.origin[side], depth];
        for panel in 0..layout.line_bytes / layout.span {
            let along = corner[layout.inner] + panel * layout.span / layout.dtype.bytes();
            let to = tile.base + first_line * layout.span + panel * layout.panel_bytes();
            map.load(work.batch, [corner[1 - layout.inner] + first_line, along], to, full, receivers);
        }
    }
}

impl Copier<SharedStage> for Tma<'_> {
    fn pipeline(&self, operands: [Tensor<'_>; 2], tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let (spec, thread) = (self.frame.spec, self.frame.thread);
        let maps = [0, 1].map(|side| {
            let layout = self.ring.layouts[side];
            Mapped::new(self.frame, operands[side], layout.lines / sharers(spec, side), layout.span)
        });
        self.set_up(maps);

        let (size, registers) = (spec.team_size(), consumer_registers(spec));
        let rebalances = registers > register_limit(size + WARPGROUP);
        let warp = ptx::from_first_lane(thread / WARP);
        let consumers = || {
            if rebalances {
                ptx::grow_registers(registers);
            }
            let team = Team { warp, barrier: |size, _| ptx::sync_team(size), ..Team::block(spec, thread) };
            let stages = Held { cursor: Cursor::new(self, 0), oldest: Variable::new(0), lane: team.lane };
            self.await_inputs();
            tiles.for_each(|work| consume(&team, work, &stages));
            self.outbox.iter().for_each(Outbox::flush);
        };
        let producer = || {
            if rebalances {
                ptx::shrink_registers(PRODUCER_REGISTERS);
            }
            ir::when(warp.is(size / WARP), || ir::when(ptx::elect_one(), || self.produce(maps, tiles)));
        };
        ir::branch(warp.lt(size / WARP), consumers, producer);
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        match &self.outbox {
            Some(outbox) => outbox.store(team, fragment, to),
            None => fragment.store(to),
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
}

/// The stages that the consumers hold: from `oldest` up to the cursor.
struct Held<'a> {
    cursor: Cursor<'a>,
    oldest: Variable,
    lane: Value,
}

impl Stages<SharedStage> for Held<'_> {
    fn acquire(&self) -> SharedStage {
        self.cursor.tma.ring.stage(self.cursor.wait(Tma::full))
    }

    fn release(&self) {
        let (spec, empty) = (self.cursor.tma.frame.spec, self.cursor.tma.empty(self.oldest.get()));
        match spec.cluster_size() {
            1 => empty.arrive(self.lane.is(0)),
            blocks => empty.arrive_in(self.lane % blocks, self.lane.lt(blocks)),
        }
        self.oldest.cycle(spec.config.stages);
    }
}
