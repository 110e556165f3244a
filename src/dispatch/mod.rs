//! The one place that takes a product from plan to launch: it asks the planner, generates the kernels, has the runtime
//! compile them, and remembers each result. A tuned plan comes before the planner's own.

pub mod explanation;
pub mod tuning;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use kernels::generate;
use kernels::problem::{Chip, Error, Plan, Product, Result, Target, require};
use kernels::tile::Spec;

use crate::cache::Cache;
use crate::planner;
use crate::runtime::{Executable, Module, Nothing, Runtime, cpu};

use tracing::debug;

/// How many prepared products a device caches at least.
pub const REMEMBERED_PRODUCTS: usize = 4096;

/// Everything that decides which kernels run: a product, and the plan fields and target that the caller fixed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProductKey {
    pub product: Product,
    pub plan: Plan,
    pub target: Option<Target>,
}

/// A runtime with the caches in front of it.
pub struct Dispatcher {
    /// The prepared products, by their key and the `edition` at which they were planned.
    executables: Cache<(ProductKey, u64), Arc<dyn Executable>>,
    modules: Cache<Spec, Arc<dyn Module>>,
    runtime: Box<dyn Runtime>,
    /// How many times the workspace limit has been set.
    limits: AtomicU64,
}

impl Dispatcher {
    pub fn new(runtime: impl Runtime) -> Self {
        let executables = Cache::new("products", REMEMBERED_PRODUCTS);
        let modules = Cache::new("kernels", runtime.description().modules);
        Self { executables, modules, runtime: Box::new(runtime), limits: 0.into() }
    }

    pub fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }

    /// A counter that invalidates cached plans: it grows whenever the tuned plans or the workspace limit change.
    pub fn edition(&self) -> u64 {
        tuning::edition() + self.limits.load(Ordering::Acquire)
    }

    pub fn limit_workspace(&self, bytes: usize) {
        self.runtime.limit_workspace(bytes);
        self.limits.fetch_add(1, Ordering::Release);
    }

    /// The kernels of `key`, ready to run.
    pub fn executable(&self, key: ProductKey) -> Result<Arc<dyn Executable>> {
        if key.product.is_empty() {
            return Ok(Arc::new(Nothing));
        }
        let key = (key, self.edition());
        self.executables.get(&key, || tuning::prepare(self, &key.0))
    }

    /// Up to `count` of the planner's best plans.
    pub fn plans(&self, key: &ProductKey, count: usize) -> Result<Vec<Plan>> {
        planner::ranked(&key.product, &self.chip_for(key)?, key.plan, count)
    }

    /// The chip to plan `key` for, or an error if the product is empty or on the CPU.
    fn chip_for(&self, ProductKey { product, target, .. }: &ProductKey) -> Result<Chip> {
        let chip = self.runtime.chip(*target)?;
        require!(!product.is_empty(), "{product} has an empty D, so it has no plan: choose sizes above 0");
        Ok(chip)
    }

    /// Plans and compiles a product that is not empty, with no regard to tuning.
    fn prepare(&self, key: &ProductKey) -> Result<Arc<dyn Executable>> {
        if self.runtime.description().target.is_none() {
            return on_cpu(key);
        }
        let (product, chip, start) = (&key.product, self.runtime.chip(key.target)?, Instant::now());
        let choice =
            planner::choose(product, &chip, key.plan).map_err(|error| self.blames_driver(key).unwrap_or(error))?;
        debug!(problem = %product, plan = %choice.plan(), predicted_us = choice.seconds * 1e6, took = ?start.elapsed(), "planned");

        let spec = choice.spec.key();
        let module = self.modules.get(&spec, || self.runtime.load(generate::program(&spec)))?;
        module.bind(choice.geometry(product), choice.resident(&chip))
    }

    /// The error that blames the driver, if `key` has a plan for the GPU's own target but the driver is too old for it.
    fn blames_driver(&self, key: &ProductKey) -> Option<Error> {
        let chip = self.runtime.withheld_chip().filter(|_| key.target.is_none())?;
        let (id, shortfall) = (self.runtime.description().id, planner::shortfall(&key.product, &chip, key.plan)?);
        Some(Error::unsupported(format!("on {id}, this plan's kernel for {} {shortfall}", chip.target)))
    }
}

fn on_cpu(ProductKey { product, plan, target }: &ProductKey) -> Result<Arc<dyn Executable>> {
    let refuse =
        |what| Err(Error::unsupported(format!("the CPU runs no generated kernels: leave out {what}, or choose a GPU")));
    match target {
        Some(target) => refuse(format!("the target {target}")),
        None if product.keeps_order() => Err(Error::unsupported(
            "the CPU adds in an order that follows M, so it has no batch-invariant mode: choose a GPU, or opencl",
        )),
        None if *plan != Plan::default() => refuse(format!("the plan {plan}")),
        None => Ok(cpu::executable(product)),
    }
}
