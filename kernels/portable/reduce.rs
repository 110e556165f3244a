//! The reduction that works anywhere, through shared memory, and the parts that backends with shuffles reuse.

use crate::kernels::backend::{Reduce, Team};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Type, Value};
use crate::kernels::spec::Spec;

type Combine<'a> = &'a dyn Fn(Value, Value) -> Value;

pub struct SharedReduce<'f>(pub &'f Frame<'f>);

impl SharedReduce<'_> {
    /// The shared memory of one reduction.
    pub fn shared_bytes(spec: &Spec) -> u32 {
        4 * spec.team_size() + warps_bytes(spec)
    }
}

impl Reduce for SharedReduce<'_> {
    fn team(&self, team: &Team, value: Value, combine: Combine<'_>) -> Value {
        let members = self.0.shared(4 * team.size, 4);
        ir::store(members + team.member * 4, 4, &[value.bitcast(Type::U32)], true);
        team.sync();
        let lanes = fold(members + team.warp * (4 * team.lanes), team.lanes, value.ty, combine);
        across_warps(self.0, team, lanes, combine)
    }
}

/// Combines across a warp's lanes. `exchange` gives the word of the lane whose index differs in the bits of a mask.
pub fn butterfly(team: &Team, value: Value, combine: Combine<'_>, exchange: impl Fn(Value, u32) -> Value) -> Value {
    let round = |value: Value, bit: u32| combine(value, exchange(value.bitcast(Type::U32), 1 << bit).bitcast(value.ty));
    (0..team.lanes.ilog2()).fold(value, round)
}

/// The shared memory of [`across_warps`].
pub fn warps_bytes(spec: &Spec) -> u32 {
    4 * spec.team_size() / spec.lanes()
}

/// Combines a value that is the same in each warp's lanes across the team's warps.
pub fn across_warps(frame: &Frame<'_>, team: &Team, value: Value, combine: Combine<'_>) -> Value {
    let warps = frame.shared(warps_bytes(frame.spec), 4);
    ir::store(warps + team.warp * 4, 4, &[value.bitcast(Type::U32)], team.lane.is(0));
    team.sync();
    let all = fold(warps, team.size / team.lanes, value.ty, combine);
    team.sync(); // The next pass through here must not overwrite what a slower member has yet to read.
    all
}

fn fold(first: Value, count: u32, ty: Type, combine: Combine<'_>) -> Value {
    let read = |index: u32| ir::load(first + 4 * index, 4, true)[0].bitcast(ty);
    (1..count).map(read).fold(read(0), combine)
}
