//! Serves the calls that are not prepared, from the [`Family`] of their kind.
//!
//! The member that the family chooses decides the call's bits. While that member is being compiled, any other that adds
//! in the same order stands in for it, so a call waits for the compiler only if there is none.

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use foldhash::fast::FixedState;
use kernels::problem::{Chip, Plan, Product, Result, Target};
use tracing::{debug, warn};

use super::background::{self, Priority};
use super::compiler::{Compiler, bind};
use super::takeover::Takeover;
use crate::cache::{Cache, lock};
use crate::parallel;
use crate::planner::{self, Choice, Family, Kind, Order};
use crate::runtime::{Executable, Module, Operands, Region};

/// How many kinds a device remembers at least, apart from their alignments.
const REMEMBERED_KINDS: usize = 256;
/// About the seconds in which a large kernel is compiled.
const PATIENCE: f64 = 0.5;

/// The families of the kinds that differ only in their alignments.
type Relatives = Arc<Mutex<Vec<Arc<Kernels>>>>;

pub struct Families(Cache<(Kind, Plan, Fingerprint), Relatives>);

/// All by which the chips of one device differ: the target, the distrusted routes, the workspace limit, and a hash of the
/// numbers that a calibration sets.
pub type Fingerprint = (Target, u64, usize, u64);

pub fn fingerprint(chip: &Chip) -> Fingerprint {
    let mut hasher = FixedState::default().build_hasher();
    { *chip }.adjustable().for_each(|(_, number, _)| hasher.write_u64(number.to_bits()));
    (chip.target, chip.distrusted, chip.max_workspace(), hasher.finish())
}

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
    has_failed: AtomicBool,
    /// The predicted nanoseconds by which its stand-ins have been slower, in all.
    lost: AtomicU64,
}

impl Slot {
    fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// Whether a stand-in may lose these `seconds` more. Past the time of a compilation, waiting is the better choice.
    fn affords(&self, seconds: f64) -> bool {
        self.lost.load(Ordering::Relaxed) as f64 / 1e9 + seconds < PATIENCE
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
    ) -> Result<Option<Arc<dyn Executable>>> {
        let start = Instant::now();
        let (own, relatives) = self.find(Kind::of(product, chip), planner::kept_by_family(product, chip)?, chip)?;
        let Some((member, choice)) = own.family.choose(product, chip) else { return Ok(None) };
        let took_us = start.elapsed().as_secs_f64() * 1e6;
        debug!(problem = %product, plan = %choice.plan(), predicted_us = choice.seconds * 1e6, took_us, "chose a member");

        // A kernel that the driver cannot compile is passed over, as long as another adds in the same order.
        loop {
            let relatives =
                if own.slots[member].module.get().is_none() { Some(lock(&relatives).clone()) } else { None };
            let bridge = |relatives| own.bridge(compiler, relatives, (product, chip), (member, &choice));
            let Some(StandIn { kernels, member: other, choice: plan }) = relatives.as_deref().and_then(bridge) else {
                let had_failed = own.slots[member].has_failed();
                let executable = match own.compile(compiler, member) {
                    Err(_) if !had_failed => continue,
                    module => bind(module?, &choice, product, chip)?,
                };
                return Ok(Some(Takeover::watch(executable, compiler, product, chip, choice)));
            };
            if let Ok(module) = kernels.compile(compiler, other) {
                debug!(problem = %product, plan = %plan.plan(), "a kernel stands in");
                return Ok(Some(Arc::new(Interim {
                    stand_in: bind(module, &plan, product, chip)?,
                    loss: plan.seconds - choice.seconds,
                    successor: OnceLock::new(),
                    awaited: (own.clone(), member, choice),
                    call: (compiler.clone(), product.clone(), chip.clone()),
                })));
            }
        }
    }

    /// Compiles every member that `product` can need with any sizes.
    pub fn warm(&self, compiler: &Compiler, product: &Product, chip: &Chip) -> Result<()> {
        let (fixed, mut members) = (planner::kept_by_family(product, chip)?, Vec::new());
        for kind in Kind::at_any_size(product, chip) {
            let (kernels, _) = self.find(kind, fixed, chip)?;
            members.extend((0..kernels.slots.len()).map(|member| (kernels.clone(), member)));
        }
        parallel::map(&members, |(kernels, member)| kernels.compile(compiler, *member).map(drop)).into_iter().collect()
    }

    fn find(&self, kind: Kind, fixed: Plan, chip: &Chip) -> Result<(Arc<Kernels>, Relatives)> {
        let relatives = self.0.get(&(kind.general(), fixed, fingerprint(chip)), || Ok(Relatives::default()))?;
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

/// The executable of a product whose member is being compiled. It runs a stand-in until that is ready or overdue.
struct Interim {
    stand_in: Arc<dyn Executable>,
    /// The predicted seconds by which the stand-in is slower.
    loss: f64,
    /// The member's executable. None if memory was too short for it, or the driver cannot compile it.
    successor: OnceLock<Option<Arc<dyn Executable>>>,
    awaited: (Arc<Kernels>, usize, Choice),
    call: (Arc<Compiler>, Product, Arc<Chip>),
}

impl Interim {
    fn successor(&self) -> Option<&Arc<dyn Executable>> {
        let ((kernels, member, choice), (compiler, product, chip)) = (&self.awaited, &self.call);
        let slot = &kernels.slots[*member];
        if slot.module.get().is_none() && (slot.has_failed() || slot.affords(self.loss)) {
            slot.lost.fetch_add((self.loss.min(PATIENCE) * 1e9) as u64, Ordering::Relaxed);
            return None;
        }
        let bound = || {
            let executable = bind(kernels.compile(compiler, *member)?, choice, product, chip)?;
            executable.reserve().map(|()| Takeover::watch(executable, compiler, product, chip, choice.clone()))
        };
        self.successor.get_or_init(|| bound().ok()).as_ref()
    }
}

impl Executable for Interim {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        self.successor().unwrap_or(&self.stand_in).run(operands, outputs)
    }

    fn reserve(&self) -> Result<()> {
        self.stand_in.reserve()
    }
}

/// A member of some family, and its plan for one product.
struct StandIn<'k> {
    kernels: &'k Kernels,
    member: usize,
    choice: Choice,
}

impl Kernels {
    fn compile(&self, compiler: &Compiler, member: usize) -> Result<Arc<dyn Module>> {
        let slot = &self.slots[member];
        if let Some(module) = slot.module.get() {
            return Ok(module.clone());
        }
        let module = compiler.module(self.family.spec(member)).inspect_err(|error| {
            if !slot.has_failed.swap(true, Ordering::Relaxed) {
                warn!(%error, plan = %Plan::from(self.family.spec(member).config), "cannot compile a kernel of a family");
            }
        })?;
        Ok(slot.module.get_or_init(|| module).clone())
    }

    /// The fastest member for a product that adds in `order`, among those whose slot `suits`.
    fn stand_in(&self, product: &Product, chip: &Chip, order: Order, suits: fn(&Slot) -> bool) -> Option<StandIn<'_>> {
        let (member, choice) = self.family.stand_in(product, chip, order, |member| suits(&self.slots[member]))?;
        Some(StandIn { kernels: self, member, choice })
    }

    /// Has the chosen `member` compiled in the background, and gives a kernel to run meanwhile: one that is ready, or
    /// else quick to compile. None if the call had better compile that member itself.
    fn bridge<'k>(
        self: &'k Arc<Self>,
        compiler: &Arc<Compiler>,
        relatives: &'k [Arc<Self>],
        (product, chip): (&Product, &Chip),
        (member, chosen): (usize, &Choice),
    ) -> Option<StandIn<'k>> {
        let order = Order::of(chosen.geometry(product));
        let ready = relatives
            .iter()
            .filter(|relative| relative.kind.serves(&self.kind))
            .filter_map(|relative| relative.stand_in(product, chip, order, |slot| slot.module.get().is_some()))
            .min_by(|one, other| one.choice.seconds.total_cmp(&other.choice.seconds));
        if self.slots[member].has_failed() {
            return ready.or_else(|| self.stand_in(product, chip, order, |slot| !slot.has_failed()));
        }
        if !background::is_enabled() {
            return None;
        }
        let must_wait = ready.is_none();
        let quick = || {
            let (member, choice) = self.family.quick_stand_in(product, chip, order, member)?;
            Some(StandIn { kernels: self, member, choice }).filter(|_| !self.slots[member].has_failed())
        };
        let affordable =
            ready.or_else(quick).filter(|it| self.slots[member].affords(it.choice.seconds - chosen.seconds));
        let stand_in = if affordable.is_some() && self.request(compiler, member) { affordable } else { None };

        // No other thread need be told to compile what this call is about to.
        let own_work = stand_in.as_ref().map_or(&self.slots[member], |it| &it.kernels.slots[it.member]);
        own_work.is_wanted.store(true, Ordering::Relaxed);
        self.request_ahead(compiler, must_wait);
        stand_in
    }

    /// Requests the members that keep later calls from waiting. If this call `must_wait`, idle threads get others too.
    fn request_ahead(self: &Arc<Self>, compiler: &Arc<Compiler>, must_wait: bool) {
        self.family.understudies().iter().for_each(|&member| _ = self.request(compiler, member));
        if must_wait {
            let unwanted =
                (0..self.slots.len()).filter(|&member| !self.slots[member].is_wanted.load(Ordering::Relaxed));
            unwanted.take(background::idle_threads()).for_each(|member| _ = self.request(compiler, member));
        }
    }

    /// Has a member compiled in the background, and tells whether that is under way.
    fn request(self: &Arc<Self>, compiler: &Arc<Compiler>, member: usize) -> bool {
        let (is_wanted, kernels) = (&self.slots[member].is_wanted, self.clone());
        let compile = move |compiler: &Compiler| _ = kernels.compile(compiler, member);
        let is_under_way = is_wanted.swap(true, Ordering::Relaxed) || compiler.later(Priority::Member, compile);
        is_wanted.store(is_under_way, Ordering::Relaxed);
        is_under_way
    }
}
