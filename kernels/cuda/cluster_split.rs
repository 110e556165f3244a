//! Split-K by cluster reduction. The blocks share out the tile's warps, and each warp sends its partial sum to the
//! block that owns it. The partial sums arrive in the stages, which a block with one tile has no more use for.

use super::instructions::Mbarrier;
use crate::ir::{self, Value};
use crate::problem::{Config, Fixup, MAX_VECTOR};
use crate::tile::{Frame, Parts, Rejection, Spec, Team, WARP, need};

/// One barrier says that no block reads its stages any more; one for each warp, that its sums have arrived.
pub struct ClusterSplit<'f> {
    frame: &'f Frame<'f>,
    barriers: Value,
}

fn warps(spec: &Spec) -> u32 {
    spec.team_size() / WARP
}

impl<'f> ClusterSplit<'f> {
    /// The shared memory that it takes beside stages of `ring_bytes` in all.
    pub fn needs(spec: &Spec, ring_bytes: u32) -> Result<u32, Rejection> {
        if !spec.splits(Fixup::Cluster) {
            return Ok(0);
        }
        let Config { split, stages, .. } = spec.config;
        let warp_bytes = WARP * spec.positions() * spec.dtype().parts() * spec.sum_type.bytes();
        let bytes = warps(spec).div_ceil(split) * (split - 1) * warp_bytes;
        need!(
            Resources,
            bytes <= ring_bytes,
            "fixup=cluster collects {bytes} bytes, but stages={stages} hold {ring_bytes}: use more stages or a smaller tile"
        );
        Ok((1 + warps(spec)).next_multiple_of(2) * Mbarrier::BYTES)
    }

    /// Initialises the mbarriers, and so must come before the cluster's first barrier.
    pub fn new(frame: &'f Frame<'f>) -> Option<Self> {
        let (spec, thread) = (frame.spec, frame.thread);
        let bytes = Self::needs(spec, u32::MAX).ok().filter(|&bytes| bytes > 0)?;
        let barriers = frame.shared(bytes, Mbarrier::BYTES);
        ir::when(thread.lt(1 + warps(spec)), || {
            Mbarrier(barriers + thread * Mbarrier::BYTES).init(thread.is(0).select(warps(spec) * spec.config.split, 1));
            Mbarrier::publish();
        });
        Some(Self { frame, barriers })
    }

    /// Sends a warp's `words` to their owner, where they lie from `ring` on: `[owned warp][other block][vector][lane]`.
    pub fn collect(&self, team: &Team, ring: Value, words: &[Value], owner: Parts<'_>) {
        let blocks = self.frame.spec.config.split;
        let owned = warps(self.frame.spec).div_ceil(blocks);
        let (rank, receiver) = (self.frame.block % blocks, team.warp / owned);
        let (free, arrived) = (Mbarrier(self.barriers), Mbarrier(self.barriers + (team.warp + 1) * Mbarrier::BYTES));
        free.arrive_in(team.lane % blocks, team.lane.lt(blocks));

        let bytes = 4 * words.len() as u32;
        let vector = MAX_VECTOR.min(1 << bytes.trailing_zeros());
        let vectors = |sender: Value| {
            let other = sender - sender.gt(receiver).select(1, 0);
            let first = ring + (team.warp % owned * (blocks - 1) + other) * (WARP * bytes) + team.lane * vector;
            (0..bytes)
                .step_by(vector as usize)
                .map(move |byte| first + byte * WARP)
                .zip(words.chunks(vector as usize / 4))
        };
        let receive = || {
            ir::when(team.lane.is(0), || arrived.expect((blocks - 1) * WARP * bytes));
            arrived.wait(0.into());
            owner(&|split| {
                let part = |(at, own): (Value, &[Value])| {
                    let other = ir::load(at, vector, !split.is(rank));
                    own.iter().zip(other).map(|(&own, other)| split.is(rank).select(own, other)).collect::<Vec<_>>()
                };
                vectors(split).flat_map(part).collect()
            });
        };
        free.wait(0.into());
        ir::branch(receiver.is(rank), receive, || {
            vectors(rank).for_each(|(to, words)| arrived.send(receiver, to, words))
        });
    }
}
