//! Sub-groups as a team's warps, and the reduction across them: a butterfly of sub-group shuffles, then shared
//! memory. A sub-group's own reduce functions leave the order open, so they could give other bits on another chip.

use super::builtins::compute;
use crate::kernels::backend::{Reduce, Team};
use crate::kernels::frame::Frame;
use crate::kernels::ir::{Type, Value};
use crate::kernels::portable::reduce::{across_warps, butterfly};
use crate::kernels::spec::Spec;

/// The whole work-group. OpenCL does not say which work-items form a sub-group, so the members are numbered by them.
pub fn team(spec: &Spec) -> Team {
    let [warp, lane] = ["get_sub_group_id()", "get_sub_group_local_id()"].map(|call| compute(Type::U32, call));
    Team { warp, lane, ..Team::block(spec, warp * spec.lanes() + lane) }
}

pub struct SubGroupReduce<'f>(pub &'f Frame<'f>);

impl Reduce for SubGroupReduce<'_> {
    fn team(&self, team: &Team, value: Value, combine: &dyn Fn(Value, Value) -> Value) -> Value {
        let exchange =
            |word, mask| compute(Type::U32, format_args!("intel_sub_group_shuffle_xor((uint){word}, {mask}u)"));
        across_warps(self.0, team, butterfly(team, value, combine, exchange), combine)
    }
}
