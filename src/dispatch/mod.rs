//! The one place that takes a product from plan to launch: it asks the planner, generates the kernels, has the runtime
//! compile them, and remembers each result. A tuned plan comes before the planner's own.

mod background;
mod compiler;
pub mod explanation;
mod families;
mod ozaki;
mod takeover;
#[cfg(test)]
mod tests;
pub mod tuning;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use kernels::problem::{Chip, Error, Plan, Product, Result, Target, require};
use tracing::debug;

use self::compiler::Compiler;
use self::families::Families;
use self::ozaki::Emulator;
use crate::cache::Cache;
use crate::planner;
use crate::planner::ozaki::Emulation;
use crate::runtime::{Executable, Nothing, Runtime, cpu, process};

/// How many products a device caches at least.
pub const REMEMBERED_PRODUCTS: usize = 4096;
const REMEMBERED_CHIPS: usize = 16;

/// Everything that decides which kernels run: a product, and the plan fields and target that the caller fixed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProductKey {
    pub product: Product,
    pub plan: Plan,
    pub target: Option<Target>,
    /// The routes that have failed their proof for such a product: see [`Chip::distrusted`].
    pub distrusted: u64,
}

/// All that the planner's view of a device depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Setting {
    target: Option<Target>,
    distrusted: u64,
    edition: u64,
}

/// A runtime with the caches in front of it.
pub struct Dispatcher {
    /// The executables, by their key, the `edition` at which they were planned, and whether they are from a family.
    executables: Cache<(ProductKey, u64, bool), Arc<dyn Executable>>,
    families: Families,
    emulator: Emulator,
    chips: Cache<Setting, Arc<Chip>>,
    compiler: Arc<Compiler>,
    /// How many times the workspace limit has been set.
    limits: AtomicU64,
}

impl Dispatcher {
    pub fn new(runtime: Box<dyn Runtime>) -> Self {
        process::watch(runtime.description().target.is_some());
        Self {
            executables: Cache::new("products", REMEMBERED_PRODUCTS),
            families: Families::new(),
            emulator: Emulator::new(),
            chips: Cache::new("chips", REMEMBERED_CHIPS),
            compiler: Arc::new(Compiler::new(runtime)),
            limits: 0.into(),
        }
    }

    pub fn runtime(&self) -> &dyn Runtime {
        &*self.compiler.runtime
    }

    /// Whether the device has a driver, and so plans and kernels. The CPU has none.
    fn has_kernels(&self) -> bool {
        self.runtime().description().target.is_some()
    }

    /// A counter that invalidates cached plans: it grows whenever the tuning file or the workspace limit changes.
    pub fn edition(&self) -> u64 {
        tuning::edition() + self.limits.load(Ordering::Acquire)
    }

    pub fn limit_workspace(&self, bytes: usize) {
        self.runtime().limit_workspace(bytes);
        self.limits.fetch_add(1, Ordering::Release);
    }

    /// The kernels that are planned for `key` alone, ready to run.
    pub fn executable(&self, key: ProductKey) -> Result<Arc<dyn Executable>> {
        if key.product.is_empty() {
            return Ok(Arc::new(Nothing));
        }
        let key = (key, self.edition(), false);
        self.executables.get(&key, || tuning::prepare(self, &key.0))
    }

    /// The kernels for a call that is not prepared. They are from its family, unless its plan is fixed or tuned.
    pub fn serve(&self, key: ProductKey) -> Result<Arc<dyn Executable>> {
        if !self.has_kernels() || key.plan != Plan::default() || key.product.is_empty() || tuning::has_plan(self, &key)
        {
            return self.executable(key);
        }
        let (setting, chip) = self.setting(&key)?;
        let key = (key, setting.edition, true);
        if let Some(executable) = self.executables.find(&key) {
            return Ok(executable);
        }
        let served = match self.emulator.executable(&self.compiler, &key.0.product, &chip, Plan::default())? {
            None => self.families.serve(&self.compiler, &key.0.product, &chip)?,
            emulated => emulated,
        };
        let Some(executable) = served else { return self.executable(key.0) };
        self.executables.insert(key, executable.clone());
        Ok(executable)
    }

    /// Compiles all that [`serve`](Self::serve) can need for products like that of `key`, with any sizes.
    pub fn warm(&self, key: &ProductKey) -> Result<()> {
        if self.has_kernels() {
            require!(
                key.plan == Plan::default(),
                "the plan {} is for one product: prepare that, or leave it out",
                key.plan
            );
            let (product, (_, chip)) = (&key.product, self.setting(key)?);
            if !planner::ozaki::scheme(product, &chip, key.plan)?.is_some_and(|scheme| scheme.is_alone) {
                self.families.warm(&self.compiler, product, &chip)?;
            }
            self.emulator.warm(&self.compiler, product, &chip)?;
        }
        self.serve(key.clone()).map(drop)
    }

    pub fn finish_compiling(&self) {
        if !process::has_inherited_drivers() {
            self.compiler.owner.wait();
        }
    }

    /// Up to `count` of the planner's best plans.
    pub fn plans(&self, key: &ProductKey, count: usize) -> Result<Vec<Plan>> {
        let chip = self.chip_for(key)?;
        let Some(emulation) = self.emulation(key)? else {
            return planner::ranked(&key.product, &chip, key.plan, count);
        };
        let others = match key.plan.emulate.is_some() || emulation.scheme.is_alone {
            _ if count <= 1 => Vec::new(),
            true => {
                let fixed = Plan { emulate: None, ..key.plan }.completed_by(Plan { split: Some(1), ..Plan::default() });
                let ranked = planner::ranked(&emulation.parts[emulation.main()].0.product, &chip, fixed, count)?;
                ranked.into_iter().map(|plan| Plan { emulate: Some(true), ..plan }).collect()
            }
            false => planner::ranked(&key.product, &chip, key.plan, count)?,
        };
        let others = others.into_iter().filter(|&plan| plan != emulation.plan());
        Ok([emulation.plan()].into_iter().chain(others).take(count).collect())
    }

    /// The parts of a product that is not empty, if it is to be emulated.
    pub fn emulation(&self, key: &ProductKey) -> Result<Option<Emulation>> {
        let chip = self.chip_for(key)?;
        self.emulator.plan(&key.product, &chip, key.plan, chip.max_workspace())
    }

    /// The chip to plan `key` for, or an error if the product is empty or on the CPU.
    pub fn chip_for(&self, key: &ProductKey) -> Result<Arc<Chip>> {
        let (_, chip) = self.setting(key)?;
        require!(!key.product.is_empty(), "{} has an empty D, so it has no plan: choose sizes above 0", key.product);
        Ok(chip)
    }

    /// The runtime's chip, as calibrated.
    fn setting(&self, &ProductKey { target, distrusted, .. }: &ProductKey) -> Result<(Setting, Arc<Chip>)> {
        let setting = Setting { target, distrusted, edition: self.edition() };
        let chip =
            || Ok(Arc::new(tuning::calibrated(self.runtime(), Chip { distrusted, ..self.runtime().chip(target)? })));
        Ok((setting, self.chips.get(&setting, chip)?))
    }

    /// Plans and compiles a product that is not empty, with no regard to tuned plans.
    pub fn prepare(&self, key: &ProductKey) -> Result<Arc<dyn Executable>> {
        if !self.has_kernels() {
            return on_cpu(key);
        }
        let (product, chip, start) = (&key.product, self.chip_for(key)?, Instant::now());
        if let Some(emulated) = self.emulator.executable(&self.compiler, product, &chip, key.plan)? {
            return Ok(emulated);
        }
        let choice =
            planner::choose(product, &chip, key.plan).map_err(|error| self.blames_driver(key).unwrap_or(error))?;
        debug!(problem = %product, plan = %choice.plan(), predicted_us = choice.seconds * 1e6, took = ?start.elapsed(), "planned");
        compiler::bind(self.compiler.module(&choice.spec)?, &choice, product, &chip)
    }

    /// The error that blames the driver, if `key` has a plan for the GPU's own target but the driver is too old for it.
    fn blames_driver(&self, key: &ProductKey) -> Option<Error> {
        let chip = self.runtime().withheld_chip().filter(|_| key.target.is_none())?;
        let (id, shortfall) = (self.runtime().description().id, planner::shortfall(&key.product, &chip, key.plan)?);
        Some(Error::unsupported(format!("on {id}, this plan's kernel for {} {shortfall}", chip.target)))
    }
}

/// No job outlives its device, whose context may be the caller's.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        match process::has_inherited_drivers() {
            // Closing the parent's queue would wait for ever.
            true => std::mem::forget(self.compiler.clone()),
            false => self.compiler.owner.cancel(),
        }
    }
}

fn on_cpu(ProductKey { product, plan, target, .. }: &ProductKey) -> Result<Arc<dyn Executable>> {
    let refuse =
        |what| Err(Error::unsupported(format!("the CPU runs no generated kernels: leave out {what}, or choose a GPU")));
    match target {
        Some(target) => refuse(format!("the target {target}")),
        None if product.keeps_order() => Err(Error::unsupported(
            "the CPU adds in an order that follows M, so it has no batch-invariant mode: choose a GPU, or opencl",
        )),
        None if *plan != (Plan { emulate: plan.emulate.filter(|&emulate| !emulate), ..Plan::default() }) => {
            refuse(format!("the plan {plan}"))
        }
        None => Ok(cpu::executable(product)),
    }
}
