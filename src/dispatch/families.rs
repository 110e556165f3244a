//! Serves the calls that are not prepared, from the [`Family`] of their kind.
//!
//! The member that the family chooses decides the call's bits. While that member is being compiled, any other that adds
//! in the same order stands in for it, so a call waits for the compiler only if there is none.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use kernels::problem::{Chip, Plan, Product, Result};
use tracing::debug;

use super::compiler::{Compiler, bind};
use super::takeover::Takeover;
use super::{Served, Setting, background};
use crate::cache::{Cache, lock};
use crate::parallel;
use crate::planner::{self, Choice, Family, Kind, Order};
use crate::runtime::Module;

/// How many kinds a device remembers at least, apart from their alignments.
const REMEMBERED_KINDS: usize = 256;
/// About the seconds in which a large kernel is compiled.
const PATIENCE: f64 = 0.5;

/// The families of the kinds that differ only in their alignments.
type Relatives = Arc<Mutex<Vec<Arc<Kernels>>>>;

pub struct Families(Cache<(Kind, Plan, Setting), Relatives>);

/// A family, and those of its members that are compiled.
struct Kernels {
    kind: Kind,
    family: Family,
    slots: Vec<Slot>,
}

#[derive(Default)]
struct Slot {
    module: OnceLock<Arc<dyn Module>>,
    /// Whether any thread has been told to compile it.
    is_wanted: AtomicBool,
    /// The predicted nanoseconds by which its stand-ins have been slower, in all.
    lost: AtomicU64,
}

impl Slot {
    /// Whether a stand-in may lose these `seconds` more. Past the time of a compilation, waiting is the better choice.
    fn affords(&self, seconds: f64) -> bool {
        let nanoseconds = (seconds.min(PATIENCE) * 1e9) as u64;
        self.lost.fetch_add(nanoseconds, Ordering::Relaxed) + nanoseconds < (PATIENCE * 1e9) as u64
    }
}

impl Families {
    pub fn new() -> Self {
        Self(Cache::new("families", REMEMBERED_KINDS))
    }

    /// The kernels for one call; none if no member can multiply it.
    pub fn serve(
        &self,
        compiler: &Arc<Compiler>,
        product: &Product,
        chip: &Arc<Chip>,
        setting: Setting,
    ) -> Result<Option<Served>> {
        let start = Instant::now();
        let (own, relatives) =
            self.find(Kind::of(product, chip), planner::kept_by_family(product, chip)?, chip, setting)?;
        let Some((member, choice)) = own.family.choose(product, chip) else { return Ok(None) };
        let took_us = start.elapsed().as_secs_f64() * 1e6;
        debug!(problem = %product, plan = %choice.plan(), predicted_us = choice.seconds * 1e6, took_us, "chose a member");

        if own.slots[member].module.get().is_none() && background::is_enabled() {
            let relatives = lock(&relatives).clone();
            if let Some((module, choice)) = own.stand_in(compiler, &relatives, product, chip, (member, &choice))? {
                debug!(problem = %product, plan = %choice.plan(), "a kernel stands in");
                return Ok(Some(Served { executable: bind(module, &choice, product, chip)?, is_lasting: false }));
            }
        }
        let executable = bind(own.compile(compiler, member)?, &choice, product, chip)?;
        Ok(Some(Served { executable: Takeover::watch(executable, compiler, product, chip, choice), is_lasting: true }))
    }

    /// Compiles every member that `product` can need with any sizes.
    pub fn warm(&self, compiler: &Compiler, product: &Product, chip: &Chip, setting: Setting) -> Result<()> {
        let (fixed, mut members) = (planner::kept_by_family(product, chip)?, Vec::new());
        for kind in Kind::at_any_size(product, chip) {
            let (kernels, _) = self.find(kind, fixed, chip, setting)?;
            members.extend((0..kernels.slots.len()).map(|member| (kernels.clone(), member)));
        }
        parallel::map(&members, |(kernels, member)| kernels.compile(compiler, *member).map(drop)).into_iter().collect()
    }

    fn find(&self, kind: Kind, fixed: Plan, chip: &Chip, setting: Setting) -> Result<(Arc<Kernels>, Relatives)> {
        let relatives = self.0.get(&(kind.general(), fixed, setting), || Ok(Relatives::default()))?;
        let mut known = lock(&relatives);
        let own = known.iter().find(|known| known.kind == kind).cloned().unwrap_or_else(|| {
            let (start, family) = (Instant::now(), Family::new(&kind, chip, fixed));
            let slots: Vec<_> = (0..family.size()).map(|_| Slot::default()).collect();
            debug!(members = slots.len(), took = ?start.elapsed(), "planned a family");
            known.push(Arc::new(Kernels { kind, family, slots }));
            known[known.len() - 1].clone()
        });
        drop(known);
        Ok((own, relatives))
    }
}

impl Kernels {
    fn compile(&self, compiler: &Compiler, member: usize) -> Result<Arc<dyn Module>> {
        let slot = &self.slots[member];
        if let Some(module) = slot.module.get() {
            return Ok(module.clone());
        }
        let module = compiler.module(self.family.spec(member))?;
        Ok(slot.module.get_or_init(|| module).clone())
    }

    /// Has the chosen member compiled in the background, and gives a kernel to run meanwhile: one that is ready, or else
    /// quick to compile. None if the call had better compile that member itself.
    fn stand_in(
        self: &Arc<Self>,
        compiler: &Arc<Compiler>,
        relatives: &[Arc<Self>],
        product: &Product,
        chip: &Chip,
        (member, chosen): (usize, &Choice),
    ) -> Result<Option<(Arc<dyn Module>, Choice)>> {
        let order = Order::of(chosen.geometry(product));
        let ready = relatives.iter().filter(|other| other.kind.serves(&self.kind)).filter_map(|other| {
            Some((
                other,
                other.family.stand_in(product, chip, order, |member| other.slots[member].module.get().is_some())?,
            ))
        });
        let ready = ready.min_by(|(_, (_, one)), (_, (_, other))| one.seconds.total_cmp(&other.seconds));
        let must_wait = ready.is_none();
        let found = ready.or_else(|| Some((self, self.family.quick_stand_in(product, chip, order, member)?)));
        let found = found.filter(|(_, (_, other))| {
            self.slots[member].affords(other.seconds - chosen.seconds) && self.request(compiler, member)
        });
        let (kernels, awaited) = found.as_ref().map_or((self, member), |&(kernels, (other, _))| (kernels, other));
        kernels.slots[awaited].is_wanted.store(true, Ordering::Relaxed);

        // These keep later calls from waiting. While this one waits, the idle threads may as well compile any others.
        self.family.understudies().iter().for_each(|&other| _ = self.request(compiler, other));
        if must_wait {
            let unwanted = (0..self.slots.len()).filter(|&other| !self.slots[other].is_wanted.load(Ordering::Relaxed));
            unwanted.take(background::idle_threads()).for_each(|other| _ = self.request(compiler, other));
        }
        found.map(|(_, (_, choice))| Ok((kernels.compile(compiler, awaited)?, choice))).transpose()
    }

    /// Has a member compiled in the background, and tells whether that is under way.
    fn request(self: &Arc<Self>, compiler: &Arc<Compiler>, member: usize) -> bool {
        let (is_wanted, kernels) = (&self.slots[member].is_wanted, self.clone());
        let compile = move |compiler: &Compiler| {
            _ = kernels.compile(compiler, member).inspect_err(|error| debug!(%error, "cannot compile a member"));
        };
        let is_under_way = is_wanted.swap(true, Ordering::Relaxed) || compiler.later(compile);
        is_wanted.store(is_under_way, Ordering::Relaxed);
        is_under_way
    }
}
