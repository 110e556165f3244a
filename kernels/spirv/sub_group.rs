//! Sub-groups as a team's warps: the shuffle from which their reductions are built, and the barrier that paces them.
//! A sub-group's own reduce functions leave the order open, so they could give other bits on another chip.

use super::builtins::compute;
use crate::ir::{self, Type, Value};
use crate::tile::{Spec, Team};

/// The whole work-group. OpenCL does not say which work-items form a sub-group, so the members are numbered by them.
pub fn team(spec: &Spec) -> Team {
    let [warp, lane] = ["get_sub_group_id()", "get_sub_group_local_id()"].map(|call| compute(Type::U32, call));
    Team { warp, lane, ..Team::block(spec, warp * spec.lanes + lane) }
}

/// The word of the lane whose index differs in the bits of `mask`.
pub fn shuffle(word: Value, mask: u32) -> Value {
    compute(Type::U32, format_args!("intel_sub_group_shuffle_xor((uint){word}, {mask}u)"))
}

/// The first half of a barrier that orders no memory, and that a device may lack.
pub fn pace_arrive() {
    ir::intrinsic("pace_arrive()");
}

/// Waits until all sub-groups have arrived.
pub fn pace_wait() {
    ir::intrinsic("pace_wait()");
}
