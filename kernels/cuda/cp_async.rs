//! The copy on sm_80 and later: every thread starts asynchronous copies into a ring of stages, several steps ahead.

use crate::kernels::backend::{Consumer, Copier, Stages, Team};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::portable::feed::{Cover, Feed, Source};
use crate::kernels::portable::stage::{SharedStage, StageRing};
use crate::kernels::schedule::Tiles;
use crate::kernels::spec::Spec;
use crate::kernels::stream::{PerStream, Stream};

/// The fewest bytes that one copy moves.
pub const MIN_VECTOR: u32 = 4;

pub struct CpAsync<'f>(pub &'f Frame<'f>);

impl CpAsync<'_> {
    pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
        let (stages, vector) = (spec.config.stages, spec.config.vector);
        need!(Mechanism, stages >= 2, "copy=async needs at least 2 stages, not stages={stages}");
        need!(Mechanism, vector >= MIN_VECTOR, "copy=async moves at least {MIN_VECTOR} bytes, not vector={vector}");
        for (name, form) in spec.ordered(["A", "B"]).into_iter().zip(spec.operands()) {
            need!(
                Operands,
                form.vector >= MIN_VECTOR,
                "copy=async needs the lines of {name} dense and aligned to {MIN_VECTOR} bytes: allow repack, or use copy=load"
            );
        }
        let (threads, stage_bytes) = (spec.team_size(), StageRing::stage_bytes(spec)?);
        Stream::all(spec).into_iter().try_for_each(|stream| Cover::new(spec, stream, 1).needs().map(drop))?;
        let narrowest = spec.operands().map(|form| form.vector).into_iter().fold(vector, u32::min);
        // About one register for each copy of a step holds an address.
        let registers = stage_bytes / narrowest / threads;
        Ok(Needs { threads, shared_bytes: stages.saturating_mul(stage_bytes), stage_bytes, registers })
    }
}

impl Copier<SharedStage> for CpAsync<'_> {
    fn pipeline(&self, tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let Self(frame) = self;
        let (config, ring) = (frame.spec.config, StageRing::new(frame));
        let team = Team::block(frame.spec, frame.thread);
        tiles.for_each(|work| {
            let feed = |stream| Feed::new(frame, stream, Cover::new(frame.spec, stream, 1), &team, work);
            let feeds = Stream::all(frame.spec).into_iter().map(feed).collect();
            let (read, write) = (Variable::new(0), Variable::new(0));
            let stages = Ring { team: &team, ring: &ring, count: config.stages, feeds, read, write };
            ir::count(1, config.stages.into(), 1, |_| stages.fill());
            consume(&team, work, &stages);
            // The copies past the last step still write zeros, and slower warps may still read.
            wait_until_pending(0);
            if config.persistent {
                team.sync();
            }
        });
    }
}

struct Ring<'a> {
    team: &'a Team,
    ring: &'a StageRing,
    count: u32,
    feeds: PerStream<Feed<'a>>,
    read: Variable,
    write: Variable,
}

impl Ring<'_> {
    /// Starts the copies of the next step, as one group.
    fn fill(&self) {
        let stage = self.ring.stage(self.write.get());
        self.write.cycle(self.count);
        for (feed, tile) in self.feeds.iter().zip(stage) {
            for (source, place) in feed.take().into_iter().zip(feed.places()) {
                ir::when(place.exists, || copy(tile.address(feed.origin, place.step), &source, feed.vector()));
            }
        }
        ir::intrinsic("cp.async.commit_group");
    }
}

impl Stages<SharedStage> for Ring<'_> {
    /// One barrier does both jobs: after it the oldest stage is full, and the one before it is free to refill.
    fn acquire(&self) -> SharedStage {
        wait_until_pending(self.count - 2);
        self.team.sync();
        let stage = self.ring.stage(self.read.get());
        self.read.cycle(self.count);
        stage
    }

    /// The refill comes after the stage's reads, so that its address arithmetic hides among the multiplies.
    fn release(&self) {
        self.fill();
    }
}

/// Only 16-byte copies can bypass L1.
fn copy(to: Value, from: &Source, bytes: u32) {
    let (cache, outside) = (if bytes == 16 { "cg" } else { "ca" }, !from.inside);
    ir::intrinsic(format!("cp.async.{cache}.shared.global.L2::128B [{to}], [{}], {bytes}, {outside}", from.address));
}

fn wait_until_pending(groups: u32) {
    ir::intrinsic(format!("cp.async.wait_group {groups}"));
}
