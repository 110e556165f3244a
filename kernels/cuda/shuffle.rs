//! The reduction on NVIDIA GPUs: a butterfly of shuffles across lanes, then shared memory across warps.

use super::instructions::from_other_lane;
use crate::kernels::backend::{Reduce, Team};
use crate::kernels::frame::Frame;
use crate::kernels::ir::Value;
use crate::kernels::portable::reduce::{across_warps, butterfly};

pub struct Shuffle<'f>(pub &'f Frame<'f>);

impl Reduce for Shuffle<'_> {
    fn team(&self, team: &Team, value: Value, combine: &dyn Fn(Value, Value) -> Value) -> Value {
        across_warps(self.0, team, butterfly(team, value, combine, from_other_lane), combine)
    }
}
