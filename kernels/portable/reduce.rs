//! The reduction that works anywhere, through shared memory, and the parts that backends with shuffles reuse.

use crate::ir::{self, Value};
use crate::problem::Fixup;
use crate::problem::epilogue::Op;
use crate::tile::primitives::fold;
use crate::tile::{Combiner, Frame, Merger, Reduce, Spec, StridedGroup, Team, WARP};
use std::cell::OnceCell;

/// Gives the word of the lane whose index differs in the bits of a mask.
pub type Shuffle = fn(Value, u32) -> Value;

pub struct SharedReduce<'f> {
    frame: &'f Frame<'f>,
    shuffle: Option<Shuffle>,
    /// The offset of the reduction's shared memory, once that is claimed.
    start: OnceCell<u32>,
}

impl<'f> SharedReduce<'f> {
    pub fn new(frame: &'f Frame<'f>, shuffle: Option<Shuffle>) -> Self {
        Self { frame, shuffle, start: OnceCell::new() }
    }

    /// The shared memory that a GEMM kernel takes for it.
    pub fn shared_bytes(spec: &Spec, shuffles: bool) -> u32 {
        let has_partials =
            !shuffles && spec.epilogue.graph.nodes.iter().any(|node| matches!(node.op, Op::Partial { .. }));
        let merges = spec.holds_rows() && spec.ordered(spec.config.warps)[1] > 1 && !spec.cluster_holds_rows();
        if has_partials || merges || spec.splits(Fixup::Last) { Self::bytes(spec) } else { 0 }
    }

    /// A state of two numbers for each lane of each warp. Longer lists go in several rounds.
    fn bytes(spec: &Spec) -> u32 {
        spec.summing_warps() * WARP * 2 * spec.epilogue.graph.number_bytes()
    }

    /// Merges each state across `peers`, which counts the groups of `alike` members that have the same states.
    fn exchange(
        &self,
        team: &Team,
        alike: StridedGroup,
        peers: StridedGroup,
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        if peers.count == 1 {
            return states.to_vec();
        }
        let spec = self.frame.spec;
        let start =
            self.start.get_or_init(|| self.frame.claim(Self::bytes(spec), 2 * spec.epilogue.graph.number_bytes()));
        let (groups, bytes, each) =
            (team.size / alike.count, Self::bytes(spec) / spec.config.teams, state_bytes(&states[0]));
        let (base, group) = (self.frame.shared_base + *start + team.index * bytes, alike.rest(team.member));
        let (own, first) = (base + group * each, base + (group - peers.position(group) * peers.stride) * each);
        let leads = alike.position(team.member).is(0);
        let mut merged = Vec::new();
        for round in states.chunks((bytes / (groups * each)) as usize) {
            for (index, state) in (0..).zip(round) {
                ir::store(own + index * groups * each, each, &state_words(state), leads);
            }
            team.sync();
            for index in 0..round.len() as u32 {
                let read = |peer: u32| read_state(first + (index * groups + peer * peers.stride) * each, &states[0]);
                merged.push(merge(&(0..peers.count).map(read).collect::<Vec<_>>()));
            }
            team.sync(); // The next round must not overwrite what a slower member has yet to read.
        }
        merged
    }
}

pub fn state_bytes(state: &[Value]) -> u32 {
    4 * state.len() as u32 * state[0].ty.words()
}

pub fn state_words(state: &[Value]) -> Vec<Value> {
    state.iter().flat_map(|number| number.words()).collect()
}

/// Reads a state with the types of another.
pub fn read_state(address: Value, like: &[Value]) -> Vec<Value> {
    let (ty, words) = (like[0].ty, ir::load(address, state_bytes(like), true));
    words.chunks(ty.words() as usize).map(|words| Value::from_words(ty, words)).collect()
}

impl Reduce for SharedReduce<'_> {
    fn lanes(&self, team: &Team, lanes: StridedGroup, values: &[Value], combine: Combiner<'_>) -> Vec<Value> {
        let Some(shuffle) = self.shuffle else {
            let states: Vec<_> = values.iter().map(|&value| vec![value]).collect();
            return self.exchange(team, StridedGroup::ONE, lanes, &states, &|states| fold(states, combine)).concat();
        };
        let round = |value: Value, bit: u32| {
            let words: Vec<_> = value.words().into_iter().map(|word| shuffle(word, lanes.stride << bit)).collect();
            combine(value, Value::from_words(value.ty, &words))
        };
        values.iter().map(|&value| (0..lanes.count.ilog2()).fold(value, round)).collect()
    }

    fn warps(
        &self,
        team: &Team,
        [lanes, warps]: [StridedGroup; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        self.exchange(
            team,
            lanes,
            StridedGroup { stride: warps.stride * team.lanes / lanes.count, ..warps },
            states,
            merge,
        )
    }
}
