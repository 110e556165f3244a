//! Turns specs into modules, once each. It is the part of a dispatcher that background jobs share.

use std::sync::Arc;

use kernels::generate;
use kernels::problem::{Chip, Product, Result};
use kernels::tile::Spec;

use super::background::{self, Owner, Priority};
use crate::cache::Cache;
use crate::planner::Choice;
use crate::runtime::{Executable, Module, Runtime};

pub struct Compiler {
    modules: Cache<Spec, Arc<dyn Module>>,
    pub runtime: Box<dyn Runtime>,
    pub owner: Owner,
}

impl Compiler {
    pub fn new(runtime: Box<dyn Runtime>) -> Self {
        Self { modules: Cache::new("kernels", runtime.description().modules), runtime, owner: Owner::new() }
    }

    /// The module of `spec`. If another thread is compiling that, this waits for it.
    pub fn module(&self, spec: &Spec) -> Result<Arc<dyn Module>> {
        let spec = spec.key();
        self.modules.get(&spec, || {
            let module = self.runtime.load(generate::program(&spec));
            background::renew_exit_handler();
            module
        })
    }

    pub fn has_module(&self, spec: &Spec) -> bool {
        self.modules.find(&spec.key()).is_some()
    }

    /// Has a background thread do `job`, if one can, and tells whether it will.
    pub fn later(self: &Arc<Self>, priority: Priority, job: impl FnOnce(&Self) + Send + 'static) -> bool {
        let compiler = self.clone();
        self.owner.submit(priority, move || job(&compiler))
    }
}

/// Works out the launches of a plan whose `module` is compiled.
pub fn bind(module: Arc<dyn Module>, choice: &Choice, product: &Product, chip: &Chip) -> Result<Arc<dyn Executable>> {
    module.bind(choice.geometry(product), choice.resident(chip))
}
