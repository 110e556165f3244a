//! The rows of the ladder and the removals, and the search for the feasible plan nearest to an infeasible one.

use anygemm::Plan;
use anygemm::plan::MmaKind;

use super::optimisations::Optimisation;
use crate::case::{Case, Op};
use crate::error::Result;

/// The most fields that the search leaves open together, before it opens all of them.
const MOST_LOOSENED: u32 = 3;

/// One row of a view.
pub struct Variant {
    pub optimisation: &'static Optimisation,
    /// The complete plan, or why there is none.
    pub plan: Result<Plan>,
    /// The fields that differ from the rung before, or from the best plan.
    pub changes: Plan,
    /// Why more fields changed than the optimisation's own.
    pub obstacle: Option<String>,
}

pub struct Search<'a> {
    pub case: Case,
    pub best: Plan,
    /// The planner: the best complete plan that agrees with a partial one.
    pub complete: &'a mut dyn FnMut(Plan) -> Result<Plan>,
}

impl Search<'_> {
    /// The instruction that multiplies the problem's type without tensor cores.
    pub fn scalar_mma(&self) -> MmaKind {
        if self.case.input.is_integer() { MmaKind::DP4A } else { MmaKind::FMA }
    }

    pub fn element_bytes(&self) -> usize {
        self.case.input.types[0].size()
    }

    pub fn reduces(&self) -> bool {
        self.case.op == Op::Softmax
    }

    /// The plan `held` with the `wanted` fields. If that is infeasible, the planner chooses as few of the `loose`
    /// fields as it must, the earlier ones first.
    pub fn variant(
        &mut self,
        optimisation: &'static Optimisation,
        held: Plan,
        wanted: Plan,
        loose: &[&str],
    ) -> Variant {
        let loose: Vec<_> = loose.iter().copied().filter(|name| held.fixes(name) && !wanted.fixes(name)).collect();
        let mut attempt = |open: u32| {
            let kept =
                held.only(|name| loose.iter().position(|&one| one == name).is_none_or(|bit| open >> bit & 1 == 0));
            (self.complete)(wanted.completed_by(kept))
        };
        let (plan, obstacle) = match attempt(0) {
            Ok(plan) => (Ok(plan), None),
            Err(refusal) => {
                let all = (1_u32 << loose.len()) - 1;
                let mut sets: Vec<_> =
                    (1..=all).filter(|&set| set == all || set.count_ones() <= MOST_LOOSENED).collect();
                sets.sort_by_key(|set| set.count_ones());
                match sets.into_iter().find_map(|set| attempt(set).ok()) {
                    Some(plan) => (Ok(plan), Some(refusal.reason())),
                    // The error that remains with every loose field open is the real obstacle.
                    None => (attempt(all), None),
                }
            }
        };
        Variant { optimisation, plan, changes: wanted, obstacle }
    }
}

impl Variant {
    /// Records the fields that differ from `before`, if the plan is feasible.
    pub fn after(self, before: Plan) -> Self {
        let changes = self.plan.as_ref().map_or(self.changes, |plan| plan.changed_from(before));
        Self { changes, ..self }
    }
}

/// Parses plan fields that are written out in this command's source.
pub fn fields(text: &str) -> Plan {
    text.parse().expect("they are a plan")
}
