//! Finds the fastest plan without judging every candidate. Outlines are ranked by a sketch, the best of them are laid
//! over the product, and only the best of those grids are completed and checked.

use kernels::problem::{Chip, Config, Fixup, MAX_CLUSTER, Plan, Product};
use kernels::schedule::geometry::Geometry;
use kernels::tile::{MAX_STAGES, Needs, Rejection, Spec, need};
use tracing::trace;

use super::cost::{self, Profile, Traffic};
use super::order::Order;
use super::outlines::Group;
use super::{Choice, feasibility, outlines};

/// How many feasible outlines, and then how many feasible grids, go on to the next step: as a rule, and for each of a
/// family's many samples.
const WIDTHS: [[usize; 2]; 2] = [[12, 16], [4, 4]];
/// An outline is not even sketched if its multiplies alone take this many times as long as another's sketch.
const HOPELESS: f64 = 1.1;
/// One in so many outlines of each group is sketched at first, and the rest unless all those take this much too long.
const SPOT_CHECK: usize = 5;
const HOPELESS_GROUP: f64 = 1.4;

/// A candidate's predicted seconds and its resource needs, or why it is infeasible.
pub(super) type Verdict = Result<(f64, Needs), Rejection>;

/// A product on a chip, and the fields that its plan must have.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub product: &'a Product,
    pub chip: &'a Chip,
    pub fixed: Plan,
    pub goal: Goal<'a>,
    pub traffic: Traffic,
}

/// What is looked for. A spec stands for all that the plan does not decide.
#[derive(Clone, Copy)]
pub(crate) enum Goal<'a> {
    Fastest,
    /// A kernel for a whole kind of product.
    Member(&'a Spec),
    /// A kernel that adds in the order of another.
    SameBits(&'a Spec, Order),
}

impl<'a> Search<'a> {
    pub fn new(product: &'a Product, chip: &'a Chip, fixed: Plan) -> Self {
        Self { product, chip, fixed, goal: Goal::Fastest, traffic: Traffic::of(product) }
    }

    pub fn geometry<'s>(&'s self, spec: &'s Spec) -> Geometry<'s> {
        Geometry { product: self.product, spec }
    }

    pub fn seconds(&self, profile: &Profile, spec: &Spec) -> f64 {
        profile.seconds(self.geometry(spec), &self.traffic, self.chip)
    }

    pub fn check(&self, spec: &Spec) -> Result<Needs, Rejection> {
        if let Goal::SameBits(_, order) = self.goal {
            need!(Mechanism, Order::of(self.geometry(spec)) == order, "it would add in another order");
        }
        feasibility::check(self.geometry(spec), self.chip)
    }

    pub fn judge(&self, spec: &Spec) -> Verdict {
        let verdict = self.check(spec).map(|needs| (self.seconds(&Profile::new(spec, needs, self.chip), spec), needs));
        match &verdict {
            Ok((seconds, _)) => trace!(plan = %Plan::from(spec.config), predicted_us = seconds * 1e6, "costed a plan"),
            Err(Rejection { reason, .. }) => trace!(plan = %Plan::from(spec.config), reason, "dropped a plan"),
        }
        verdict
    }

    /// The fastest plan. It spills only if all do.
    pub fn best(&self) -> Option<Choice> {
        let mut best = None;
        // Only all candidates can show that there is no plan.
        if self.can_sketch() {
            self.judge_likely(|spec, verdict| keep_faster(&mut best, spec, verdict));
        }
        if best.is_none() {
            self.judge_all(|spec, verdict| keep_faster(&mut best, spec, verdict));
        }
        best.or_else(|| Search { chip: &self.chip.spilling()?, ..*self }.best())
    }

    /// Whether sketches are worth making, which they are not with the tile fixed, and whether the other fixed numbers
    /// make enough sense for them. A sketch comes before any check.
    fn can_sketch(&self) -> bool {
        let Plan { tile, warps, teams, stages, cluster, raster, vector, split, .. } = self.fixed;
        let is_sensible = [teams, raster, vector, split].iter().all(|&number| number != Some(0))
            && stages.is_none_or(|stages| (2..=MAX_STAGES).contains(&stages))
            && cluster.is_none_or(|[rows, columns]| (1..=MAX_CLUSTER).contains(&(rows * columns)));
        tile.is_none() && warps.is_none() && is_sensible
    }

    /// Judges every candidate: at least one, and the likeliest first.
    pub fn judge_all(&self, mut hear: impl FnMut(&Spec, Verdict)) {
        for Group { mut spec, configs } in outlines::groups(self) {
            for outline in configs {
                spec.config = outline;
                for grid in self.grids(&mut spec) {
                    spec.config = grid;
                    self.judge_grid(&spec, &mut hear);
                }
            }
        }
    }

    /// Judges the candidates among which the fastest is likely to be.
    pub fn judge_likely(&self, mut hear: impl FnMut(&Spec, Verdict)) {
        let [most_outlines, most_grids] = WIDTHS[usize::from(matches!(self.goal, Goal::Member(_)))];
        let (groups, mut grids) = (outlines::groups(self), Vec::new());
        let spec = |(group, config): (usize, Config)| Spec { config, ..groups[group].spec.clone() };
        let is_feasible = |&outline: &(usize, Config)| {
            let mut plainest = spec(outline);
            self.make_plainest(&mut plainest);
            self.judge_grid(&plainest, &mut hear)
        };
        for outline in ascending(self.sketch_outlines(&groups)).filter(is_feasible).take(most_outlines) {
            let mut spec = spec(outline);
            for grid in self.grids(&mut spec) {
                spec.config = grid;
                let needs = self.sketch(&mut spec);
                grids.push((self.seconds(&Profile::new(&spec, needs, self.chip), &spec), (outline.0, grid)));
            }
        }
        ascending(grids).filter(|&grid| self.judge_grid(&spec(grid), &mut hear)).take(most_grids).for_each(drop);
    }

    /// The rough seconds of the outlines that have a chance, each with the number of its group. A few of each group
    /// come first, and show whether the group has a chance.
    fn sketch_outlines(&self, groups: &[Group]) -> Vec<(f64, (usize, Config))> {
        let (mut sketched, mut least, mut least_of) = (Vec::new(), f64::INFINITY, vec![f64::INFINITY; groups.len()]);
        for is_first_round in [true, false] {
            for (group, Group { spec, configs }) in groups.iter().enumerate() {
                if least_of[group].is_finite() && least_of[group] > HOPELESS_GROUP * least {
                    continue;
                }
                let mut spec = spec.clone();
                for (_, &config) in
                    configs.iter().enumerate().filter(|(place, _)| (place % SPOT_CHECK == 0) == is_first_round)
                {
                    spec.config = config;
                    let seconds = self.rough(&mut spec, HOPELESS * least);
                    (least, least_of[group]) = (least.min(seconds), least_of[group].min(seconds));
                    sketched.extend(seconds.is_finite().then_some((seconds, (group, config))));
                }
            }
        }
        sketched
    }

    /// Judges the pipelines of one grid, and tells whether any is feasible.
    fn judge_grid(&self, grid: &Spec, hear: &mut impl FnMut(&Spec, Verdict)) -> bool {
        let mut is_feasible = false;
        self.pipelines(grid, &mut |spec| {
            let verdict = self.judge(spec);
            let needs = verdict.as_ref().ok().map(|&(_, needs)| needs);
            hear(spec, verdict);
            is_feasible |= needs.is_some();
            needs
        });
        is_feasible
    }

    /// About the least time of an outline's grids: that of the plainest, or of one that fills the chip by a split. It is
    /// infinite if that is sure to pass `limit`.
    fn rough(&self, spec: &mut Spec, limit: f64) -> f64 {
        if cost::bound(self.geometry(spec), self.chip) >= limit {
            return f64::INFINITY;
        }
        self.make_plainest(spec);
        if !feasibility::holds_a_row(self.geometry(spec)) {
            return f64::INFINITY;
        }
        let needs = self.sketch(spec);
        let (base, profile) = (spec.config, Profile::new(spec, needs, self.chip));
        let mut least = self.seconds(&profile, spec);
        if base.teams > 1 {
            return least;
        }
        if let Some(&split) = self.stream_splits(spec, self.chip.sms as usize).first() {
            let persistent = spec.copy.has_producer || spec.copy.bypasses_registers;
            spec.config = Config { split, stream: self.chip.sms, persistent, ..base };
            least = least.min(self.seconds(&profile, spec));
        }
        for split in self.filling_splits(spec).into_iter().filter(|&split| split > 1) {
            let fixup = match () {
                _ if spec.holds_rows() => Fixup::Last,
                _ if self.has_cluster_split(spec) && split <= MAX_CLUSTER => Fixup::Cluster,
                _ => Fixup::Pass,
            };
            spec.config = Config { split, fixup, ..base };
            least = least.min(self.seconds(&Profile::new(spec, needs, self.chip), spec));
        }
        least
    }
}

/// The items in order of their seconds. Ties keep their order.
pub(super) fn ascending<T>(items: Vec<(f64, T)>) -> impl Iterator<Item = T> {
    // The items are large, so their places are sorted.
    let mut order: Vec<(f64, usize)> = items.iter().map(|&(seconds, _)| seconds).zip(0..).collect();
    order.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    order.into_iter().filter_map(move |(_, place)| items[place].take().map(|(_, item)| item))
}

fn keep_faster(best: &mut Option<Choice>, spec: &Spec, verdict: Verdict) {
    match verdict {
        Ok((seconds, needs)) if best.as_ref().is_none_or(|best| seconds < best.seconds) => {
            *best = Some(Choice { spec: spec.clone(), needs, seconds });
        }
        _ => {}
    }
}
