//! The copy that works anywhere and on any strides: every thread loads the next step into registers while it
//! multiplies this one, then stores it to shared memory.

use super::feed::{Cover, Feed};
use super::stage::{SharedStage, StageRing};
use crate::kernels::backend::{Consumer, Copier, Stages, Team};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::needs::{Needs, Rejection, need};
use crate::kernels::schedule::Tiles;
use crate::kernels::spec::Spec;
use crate::kernels::tensor::Tensor;

pub struct Load<'f>(pub &'f Frame<'f>);

impl Load<'_> {
    pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
        let (stages, threads) = (spec.config.stages, spec.team_size());
        need!(Mechanism, matches!(stages, 1 | 2), "copy=load has 1 or 2 stages, not stages={stages}");
        let stage_bytes = StageRing::stage_bytes(spec)?;
        let words = StageRing::layouts(spec).into_iter().zip(spec.operands()).map(|(layout, form)| {
            Cover::new(layout, form.vector, threads).steps().count() as u32 * form.vector.div_ceil(4)
        });
        // Each word waits in a register, and about as many again hold addresses and guards.
        Ok(Needs { threads, shared_bytes: stages * stage_bytes, stage_bytes, registers: 2 * words.sum::<u32>() })
    }
}

impl Copier<SharedStage> for Load<'_> {
    fn pipeline(&self, operands: [Tensor<'_>; 2], tiles: &Tiles<'_>, consume: Consumer<'_, SharedStage>) {
        let Self(frame) = self;
        let (config, ring, slot) = (frame.spec.config, StageRing::new(frame), Variable::new(0));
        let team = Team::block(frame.spec.team_size(), frame.thread);
        tiles.for_each(|work| {
            let feeds = Feed::pair(operands, ring.layouts, &team, work, config.tile[2]);
            let held = feeds.each_ref().map(|feed| fetch(feed).map(Variable::new).collect());
            consume(&team, work, &Relay { team: &team, ring, stages: config.stages, slot, feeds, held });
        });
    }
}

/// Starts loading the words of a feed's next step.
fn fetch(feed: &Feed<'_>) -> impl Iterator<Item = Value> {
    feed.take().into_iter().flat_map(|source| ir::load(source.address, feed.vector(), source.inside))
}

struct Relay<'a> {
    team: &'a Team,
    ring: StageRing,
    stages: u32,
    /// The stage to fill next. It runs on from tile to tile.
    slot: Variable,
    feeds: [Feed<'a>; 2],
    /// The words of the next step.
    held: [Vec<Variable>; 2],
}

impl Stages<SharedStage> for Relay<'_> {
    fn acquire(&self) -> SharedStage {
        let stage = self.ring.stage(self.slot.get());
        self.slot.cycle(self.stages);
        for ((feed, held), tile) in self.feeds.iter().zip(&self.held).zip(stage) {
            for (target, words) in feed.targets(tile).into_iter().zip(held.chunks(feed.vector().div_ceil(4) as usize)) {
                let words: Vec<_> = words.iter().map(|word| word.get()).collect();
                ir::store(target.address, feed.vector(), &words, target.exists);
            }
        }
        self.team.sync();
        for (feed, held) in self.feeds.iter().zip(&self.held) {
            held.iter().zip(fetch(feed)).for_each(|(register, word)| register.set(word));
        }
        stage
    }

    /// With two stages, the barrier of the next `acquire` already lies between a stage's reads and its refill.
    fn release(&self) {
        if self.stages == 1 {
            self.team.sync();
        }
    }
}
