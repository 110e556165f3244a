//! The reduction that works anywhere: values meet in shared memory.

use crate::kernels::backend::{Reduce, Team, WARP};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Type, Value};

pub struct SharedReduce<'f>(pub &'f Frame<'f>);

impl SharedReduce<'_> {
    /// The shared memory of one reduction.
    pub fn shared_bytes(team_size: u32) -> u32 {
        4 * team_size + warps_bytes(team_size)
    }
}

impl Reduce for SharedReduce<'_> {
    fn team(&self, team: &Team, value: Value, combine: &dyn Fn(Value, Value) -> Value) -> Value {
        let members = self.0.shared(4 * team.size, 4);
        ir::store(members + team.member * 4, 4, &[value.bitcast(Type::U32)], true);
        team.sync();
        let lanes = fold(members + team.warp * (4 * WARP), WARP, value.ty, combine);
        across_warps(self.0, team, lanes, combine)
    }
}

/// The shared memory of [`across_warps`].
pub fn warps_bytes(team_size: u32) -> u32 {
    4 * team_size / WARP
}

/// Combines a value that is the same in each warp's lanes across the team's warps.
pub fn across_warps(frame: &Frame<'_>, team: &Team, value: Value, combine: &dyn Fn(Value, Value) -> Value) -> Value {
    let warps = frame.shared(warps_bytes(team.size), 4);
    ir::store(warps + team.warp * 4, 4, &[value.bitcast(Type::U32)], team.lane.is(0));
    team.sync();
    let all = fold(warps, team.size / WARP, value.ty, combine);
    team.sync(); // The next pass through here must not overwrite what a slower member has yet to read.
    all
}

fn fold(first: Value, count: u32, ty: Type, combine: &dyn Fn(Value, Value) -> Value) -> Value {
    let read = |index: u32| ir::load(first + 4 * index, 4, true)[0].bitcast(ty);
    (1..count).map(read).fold(read(0), combine)
}
