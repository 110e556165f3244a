//! The cluster reduction of rows. Each warp writes its rows' states into the shared memory of every block of the
//! cluster, and each block waits until all have arrived.
//!
//! Two buffers alternate. A warp can send to a buffer again only after it has heard from all warps in the round
//! between, and they have by then read what was in it.

use super::instructions::{Mbarrier, from_other_lane};
use crate::ir::{self, Value, Variable};
use crate::portable::reduce::{SharedReduce, read_state, state_bytes, state_words};
use crate::tile::{Combiner, Frame, Merger, Reduce, Spec, StridedGroup, Team};

/// A buffer's barrier, and the gap that aligns the largest state after it.
const HEAD_BYTES: u32 = 16;

pub struct ClusterReduce<'f> {
    frame: &'f Frame<'f>,
    block: SharedReduce<'f>,
    /// Each buffer is its barrier, then states as `[rank][row of a thread][group of lanes]`.
    buffers: Value,
    round: Variable,
}

fn buffer_bytes(spec: &Spec) -> u32 {
    let (rows, warps) =
        (spec.ordered([spec.config.tile[0], spec.config.tile[1]])[0], spec.ordered(spec.config.warps)[1]);
    HEAD_BYTES + spec.cluster_size() * rows * warps * 2 * spec.epilogue.graph.number_bytes()
}

impl<'f> ClusterReduce<'f> {
    pub fn shared_bytes(spec: &Spec) -> u32 {
        if spec.cluster_holds_rows() { 2 * spec.config.teams * buffer_bytes(spec) + HEAD_BYTES } else { 0 }
    }

    /// Initialises the buffers' mbarriers, and so must come before the cluster's first barrier.
    pub fn new(frame: &'f Frame<'f>) -> Self {
        let buffers = frame.shared(Self::shared_bytes(frame.spec) - HEAD_BYTES, HEAD_BYTES);
        ir::when(frame.thread.lt(2 * frame.spec.config.teams), || {
            Mbarrier(buffers + frame.thread * buffer_bytes(frame.spec)).init(1);
            Mbarrier::publish();
        });
        Self { frame, block: SharedReduce::new(frame, Some(from_other_lane)), buffers, round: Variable::new(0) }
    }
}

impl Reduce for ClusterReduce<'_> {
    fn lanes(&self, team: &Team, lanes: StridedGroup, values: &[Value], combine: Combiner<'_>) -> Vec<Value> {
        self.block.lanes(team, lanes, values, combine)
    }

    fn warps(
        &self,
        team: &Team,
        groups: [StridedGroup; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        self.block.warps(team, groups, states, merge)
    }

    fn rows(
        &self,
        team: &Team,
        [lanes, warps]: [StridedGroup; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        let (spec, round) = (self.frame.spec, self.round.get());
        self.round.set(round + 1);
        let (blocks, groups, bytes) = (spec.cluster_size(), team.size / lanes.count, state_bytes(&states[0]));
        let rank_bytes = states.len() as u32 * groups * bytes;
        let arrived = Mbarrier(self.buffers + (team.index * 2 + round % 2) * buffer_bytes(spec));
        let (first, group) = (arrived.0 + HEAD_BYTES, lanes.rest(team.member));
        ir::when(team.member.is(0), || arrived.expect(blocks * rank_bytes));

        // The lanes that have the same states share out the blocks.
        let own = first + self.frame.block % blocks * rank_bytes + group * bytes;
        for receiver in (0..blocks).step_by(lanes.count as usize).map(|rank| lanes.position(team.lane) + rank) {
            ir::when(receiver.lt(blocks), || {
                (0..)
                    .zip(states)
                    .for_each(|(row, state)| arrived.send(receiver, own + row * groups * bytes, &state_words(state)));
            });
        }
        arrived.wait(round / 2 % 2);

        let stride = warps.stride * team.lanes / lanes.count;
        let first = first + (group - warps.position(team.warp) * stride) * bytes;
        let row = |row: u32| {
            let parts = (0..blocks).flat_map(|rank| {
                (0..warps.count).map(move |warp| rank * rank_bytes + (row * groups + warp * stride) * bytes)
            });
            merge(&parts.map(|offset| read_state(first + offset, &states[0])).collect::<Vec<_>>())
        };
        (0..states.len() as u32).map(row).collect()
    }
}
