//! The reduction that works anywhere, through shared memory, and the parts that backends with shuffles reuse.

use std::cell::OnceCell;

use crate::kernels::DType;
use crate::kernels::backend::{Comb, Combiner, Merger, Reduce, Team};
use crate::kernels::epilogue::Op;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Type, Value};
use crate::kernels::plan::Fixup;
use crate::kernels::spec::Spec;

/// The shared memory for each warp: a state of two words for each of its lanes. Longer lists go in several rounds.
const WARP_BYTES: u32 = 256;

/// Gives the word of the lane whose index differs in the bits of a mask.
pub type Shuffle = fn(Value, u32) -> Value;

pub struct SharedReduce<'f> {
    frame: &'f Frame<'f>,
    shuffle: Option<Shuffle>,
    /// Where its shared memory starts, once it has any.
    start: OnceCell<u32>,
}

impl<'f> SharedReduce<'f> {
    pub fn new(frame: &'f Frame<'f>, shuffle: Option<Shuffle>) -> Self {
        Self { frame, shuffle, start: OnceCell::new() }
    }

    /// The shared memory that a GEMM kernel takes for it.
    pub fn shared_bytes(spec: &Spec, shuffles: bool) -> u32 {
        let gathers = !shuffles && spec.epilogue.graph.nodes.iter().any(|node| matches!(node.op, Op::Gather { .. }));
        let merges = spec.holds_rows() && spec.ordered(spec.config.warps)[1] > 1 && !spec.cluster_holds_rows();
        if gathers || merges || spec.splits(Fixup::Last) { Self::bytes(spec) } else { 0 }
    }

    fn bytes(spec: &Spec) -> u32 {
        spec.config.teams * spec.team_size() / spec.lanes() * WARP_BYTES
    }

    /// Merges each state across `peers`, which counts the groups of `alike` members that have the same states.
    fn exchange(
        &self,
        team: &Team,
        alike: Comb,
        peers: Comb,
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        if peers.count == 1 {
            return states.to_vec();
        }
        let (start, bytes) = (
            self.start.get_or_init(|| self.frame.claim(Self::bytes(self.frame.spec), 8)),
            team.size / team.lanes * WARP_BYTES,
        );
        let (groups, words, ty) = (team.size / alike.count, states[0].len() as u32, states[0][0].ty);
        let (base, group) = (self.frame.shared_base + *start + team.index * bytes, alike.rest(team.member));
        let (own, first) =
            (base + group * (4 * words), base + (group - peers.position(group) * peers.stride) * (4 * words));
        let leads = alike.position(team.member).is(0);
        let mut merged = Vec::new();
        for round in states.chunks((bytes / (groups * 4 * words)) as usize) {
            for (index, state) in (0..).zip(round) {
                let state: Vec<_> = state.iter().map(|word| word.bitcast(Type::U32)).collect();
                ir::store(own + index * groups * 4 * words, 4 * words, &state, leads);
            }
            team.sync();
            for index in 0..round.len() as u32 {
                let read =
                    |peer: u32| read_state(first + (index * groups + peer * peers.stride) * 4 * words, words, ty);
                merged.push(merge(&(0..peers.count).map(read).collect::<Vec<_>>()));
            }
            team.sync(); // The next round must not overwrite what a slower member has yet to read.
        }
        merged
    }
}

pub fn read_state(address: Value, words: u32, ty: Type) -> Vec<Value> {
    ir::load(address, words * DType::F32.bytes(), true).into_iter().map(|word| word.bitcast(ty)).collect()
}

impl Reduce for SharedReduce<'_> {
    fn lanes(&self, team: &Team, lanes: Comb, values: &[Value], combine: Combiner<'_>) -> Vec<Value> {
        let Some(shuffle) = self.shuffle else {
            let states: Vec<_> = values.iter().map(|&value| vec![value]).collect();
            return self.exchange(team, Comb::ONE, lanes, &states, &|states| fold(states, combine)).concat();
        };
        let round = |value: Value, bit: u32| {
            combine(value, shuffle(value.bitcast(Type::U32), lanes.stride << bit).bitcast(value.ty))
        };
        values.iter().map(|&value| (0..lanes.count.ilog2()).fold(value, round)).collect()
    }

    fn warps(
        &self,
        team: &Team,
        [lanes, warps]: [Comb; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        self.exchange(team, lanes, Comb { stride: warps.stride * team.lanes / lanes.count, ..warps }, states, merge)
    }
}

/// Merges states of one word, in order.
pub fn fold(states: &[Vec<Value>], combine: Combiner<'_>) -> Vec<Value> {
    states.iter().map(|state| state[0]).reduce(combine).into_iter().collect()
}
