//! A kind's *family*: a few kernels that together suit every size. A call that is not prepared takes the fastest of
//! them, which is quick to find, and so never needs a kernel for its sizes alone.
//!
//! A family follows from the kind and the chip, and never from the calls that came before.

use kernels::problem::{Chip, Config, Evict, Fixup, Plan, Product};
use kernels::tile::Spec;
use kernels::tile::needs::unworded;

use super::cost::Profile;
use super::kind::Kind;
use super::order::Order;
use super::search::{Goal, Search, ascending};
use super::{Choice, feasibility, outlines, samples};
use crate::parallel;

/// The most members, and the most for a kind whose N or K is 1.
const MEMBERS: usize = 48;
const THIN_MEMBERS: usize = 12;
/// The samples by which members are picked, and how many of those are planned to find the applicants. A program whose
/// sizes are not aligned meets several kinds at once, so those take fewer.
const SAMPLES: usize = 720;
const UNALIGNED_SAMPLES: usize = 360;
const PLANNED: usize = 120;
/// How many different tiles each planned sample puts forward.
const APPLICANTS: usize = 2;
/// A member that takes this many times too long for a sample counts as one that cannot multiply it.
const UNSERVED: f64 = 2.5;
/// The seconds from which a sample weighs more than others, and the most that it weighs.
const LONG: f64 = 20e-6;
const MAX_WEIGHT: f64 = 8.0;
/// No member is picked that gains less: a hundredth of one sample's time.
const LEAST_GAIN: f64 = 0.01;
/// The accumulators in a thread up to which a kernel is quick to compile, and from which it takes several times as long.
const FEW_ACCUMULATORS: u32 = 32;
const MANY_ACCUMULATORS: u32 = 96;

pub(crate) struct Family {
    /// The most useful first.
    members: Vec<Member>,
    understudies: Vec<usize>,
}

struct Member {
    spec: Spec,
    profile: Profile,
}

impl Member {
    /// Its seconds for a product, with the best of the numbers that it takes as arguments; none if it surely cannot
    /// multiply that, or not within `limit`.
    fn time(&self, search: &Search<'_>, limit: f64) -> Option<(f64, Config)> {
        let (geometry, own) = (search.geometry(&self.spec), self.spec.config.split);
        if !feasibility::holds_a_row(geometry) || self.profile.floor(geometry, &search.traffic, search.chip) >= limit {
            return None;
        }
        let splits = match search.fixed.split {
            // The split of a cluster is part of its kernel.
            _ if own > 1 && !self.spec.splits(Fixup::Cluster) => search.filling_splits(&self.spec),
            None if own > 1 && own > search.filling_splits(&self.spec)[0] => return None,
            Some(fixed) if fixed != own => return None,
            _ => [own].into_iter().collect(),
        };
        let mut spec = self.spec.clone();
        spec.config.raster = search.raster(&spec);
        let times = splits.into_iter().filter(|&split| (split > 1) == (own > 1)).map(|split| {
            spec.config.split = split;
            (search.seconds(&self.profile, &spec), spec.config)
        });
        times.min_by(|(one, _), (other, _)| one.total_cmp(other))
    }

    /// The member as a plan for one product, if it is feasible there.
    fn choice(&self, search: &Search<'_>, (seconds, config): (f64, Config)) -> Option<Choice> {
        let spec = Spec { config, ..self.spec.clone() };
        // A short line keeps a repacked operand from 2D block I/O.
        let is_packed_alike = |input: usize| {
            !config.repack.inputs()[input]
                || !spec.packed[input].blockable
                || spec.requirements[input].packed(search.product, input).form().blockable
        };
        let needs = search.check(&spec).ok().filter(|_| (0..2).all(is_packed_alike))?;
        Some(Choice { spec, needs, seconds }).filter(|choice| choice.is_brief(search.product, search.chip))
    }
}

impl Family {
    /// The family whose members all have the `fixed` fields.
    pub fn new(kind: &Kind, chip: &Chip, fixed: Plan) -> Self {
        let count = if kind.is_aligned() { SAMPLES } else { UNALIGNED_SAMPLES };
        let products: Vec<_> = (0..count).map(|index| kind.sample(samples::sizes(index))).collect();
        let like = kind.widen(outlines::first(&products[0], chip, fixed));
        // An eviction hint helps some sizes and harms others. Under stream-K, no other kernel adds in the same order.
        let fixed = fixed.completed_by(Plan { evict: Some(Evict::None), stream: Some(0), ..Plan::default() });
        let search = |product| Search { goal: Goal::Member(&like), ..Search::new(product, chip, fixed) };
        let searches: Vec<_> = products.iter().map(search).collect();

        let mut applicants: Vec<Member> = Vec::new();
        for Choice { spec, needs, .. } in
            parallel::map(&searches[..PLANNED], |search| unworded(|| favourites(search))).into_iter().flatten()
        {
            let spec = spec.key();
            if applicants.iter().all(|known| known.spec.config != spec.config) {
                applicants.push(Member { profile: Profile::new(&spec, needs, chip), spec });
            }
        }
        let losses = parallel::map(&searches, |search| {
            let mut least = f64::INFINITY;
            let time = |applicant: &Member| {
                let seconds = applicant.time(search, UNSERVED * least).map_or(f64::INFINITY, |(seconds, _)| seconds);
                least = least.min(seconds);
                seconds
            };
            let seconds: Vec<_> = applicants.iter().map(time).collect();
            (loss(f64::INFINITY, least), seconds.into_iter().map(|seconds| loss(seconds, least)).collect())
        });
        let mut applicants: Vec<_> = applicants.into_iter().map(Some).collect();
        let members: Vec<_> = cover(&losses, if kind.is_thin() { THIN_MEMBERS } else { MEMBERS })
            .into_iter()
            .filter_map(|picked| applicants[picked].take())
            .collect();
        Self { understudies: understudies(&members), members }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// A few members that are quick to compile, and of which nearly every other has one that can stand in for it.
    pub fn understudies(&self) -> &[usize] {
        &self.understudies
    }

    pub fn spec(&self, member: usize) -> &Spec {
        &self.members[member].spec
    }

    /// Each member that can multiply `product` in `order`.
    #[cfg(test)]
    pub fn all_in(&self, product: &Product, chip: &Chip, order: Order) -> Vec<Choice> {
        let only = |member| self.stand_in(product, chip, order, |other| other == member);
        (0..self.members.len()).filter_map(only).map(|(_, choice)| choice).collect()
    }

    /// The number of the fastest member for a product of the kind, and its plan.
    pub fn choose(&self, product: &Product, chip: &Chip) -> Option<(usize, Choice)> {
        self.fastest(&Search::new(product, chip, Plan::default()), |_| true)
    }

    /// The same among the members that add in `order` and that `is_ready`.
    pub fn stand_in(
        &self,
        product: &Product,
        chip: &Chip,
        order: Order,
        is_ready: impl Fn(usize) -> bool,
    ) -> Option<(usize, Choice)> {
        let like = &self.members.first()?.spec;
        let search = Search::new(product, chip, Plan { split: order.fields.split, ..Plan::default() });
        let may_agree = |index: usize| order.fields.mma.is_none_or(|mma| mma == self.members[index].spec.config.mma);
        self.fastest(&Search { goal: Goal::SameBits(like, order), ..search }, |index| {
            is_ready(index) && may_agree(index)
        })
    }

    /// A stand-in for `member` that is much quicker to compile.
    pub fn quick_stand_in(
        &self,
        product: &Product,
        chip: &Chip,
        order: Order,
        member: usize,
    ) -> Option<(usize, Choice)> {
        let is_slow = self.spec(member).accumulators() >= MANY_ACCUMULATORS;
        self.stand_in(product, chip, order, |other| is_slow && self.spec(other).accumulators() <= FEW_ACCUMULATORS)
    }

    fn fastest(&self, search: &Search<'_>, admits: impl Fn(usize) -> bool) -> Option<(usize, Choice)> {
        let mut admitted: Vec<_> = (0..self.members.len()).filter(|&index| admits(index)).collect();
        loop {
            let mut best: Option<(usize, (f64, Config))> = None;
            for &index in &admitted {
                let limit = best.map_or(f64::INFINITY, |(_, (seconds, _))| seconds);
                let time = self.members[index].time(search, limit).filter(|&(seconds, _)| seconds < limit);
                best = time.map(|time| (index, time)).or(best);
            }
            let (index, time) = best?;
            match unworded(|| self.members[index].choice(search, time)) {
                Some(choice) => return Some((index, choice)),
                None => admitted.retain(|&other| other != index),
            }
        }
    }
}

/// The smallest member for each instruction, length of a step and way to split K. Those decide most of an order.
fn understudies(members: &[Member]) -> Vec<usize> {
    let covers = |one: &Spec, other: &Spec| {
        let has_split = one.config.split == other.config.split && one.config.fixup == other.config.fixup;
        let takes_any_split = one.config.split > 1 && other.config.split > 1 && !one.splits(Fixup::Cluster);
        one.config.mma == other.config.mma
            && one.config.tile[2] == other.config.tile[2]
            && (has_split || takes_any_split)
    };
    let mut picked: Vec<usize> = (0..members.len()).collect();
    picked.sort_by_key(|&member| {
        let spec = &members[member].spec;
        (spec.splits(Fixup::Cluster), spec.accumulators().max(FEW_ACCUMULATORS))
    });
    let all = picked.clone();
    picked.retain(|&member| {
        all.iter().find(|&&first| covers(&members[first].spec, &members[member].spec)) == Some(&member)
    });
    picked.sort_unstable();
    picked
}

/// The best plans for one sample that differ in their tile, or in whether they split K.
fn favourites(search: &Search<'_>) -> Vec<Choice> {
    let (mut found, mut favourites) = (Vec::new(), Vec::<Choice>::new());
    search.judge_likely(|spec, verdict| {
        found.extend(verdict.map(|(seconds, needs)| (seconds, Choice { spec: spec.clone(), needs, seconds })));
    });
    let gist = |choice: &Choice| (choice.spec.config.tile, choice.spec.key().config.split);
    for choice in ascending(found) {
        if favourites.len() < APPLICANTS && favourites.iter().all(|other| gist(other) != gist(&choice)) {
            favourites.push(choice);
        }
    }
    favourites
}

/// How bad it is that a sample takes `seconds` in place of the `least`. The eighth power leaves no sample far behind.
/// Long products weigh more, since programs spend their time in them.
fn loss(seconds: f64, least: f64) -> f64 {
    let ratio = (seconds / least).min(UNSERVED);
    let fourth = (ratio * ratio) * (ratio * ratio);
    fourth * fourth / 8.0 + ratio * ((least / LONG).clamp(1.0, MAX_WEIGHT) - 1.0)
}

/// Picks applicants one by one, each time the one that lowers the samples' losses most. Each sample comes with its loss
/// without any applicant, and with each.
fn cover(samples: &[(f64, Vec<f64>)], most: usize) -> Vec<usize> {
    let (mut losses, mut picked) = (Vec::from_iter(samples.iter().map(|&(unserved, _)| unserved)), Vec::new());
    // A gain only shrinks as others are picked, so the last one that was worked out bounds it.
    let mut gains = vec![(f64::INFINITY, usize::MAX); samples[0].1.len()];
    while picked.len() < most {
        let useful = gains.iter().copied().enumerate().filter(|&(_, (gain, _))| gain > LEAST_GAIN);
        let Some((best, (_, round))) = useful.max_by(|(_, one), (_, other)| one.0.total_cmp(&other.0)) else { break };
        let both = losses.iter_mut().zip(samples.iter().map(|(_, each)| each[best]));
        if round == picked.len() {
            both.for_each(|(loss, own)| *loss = loss.min(own));
            picked.push(best);
        } else {
            gains[best] = (both.map(|(loss, own)| (*loss - own).max(0.0)).sum(), picked.len());
        }
    }
    picked
}
