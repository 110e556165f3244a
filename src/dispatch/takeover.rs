//! Gives a product that is multiplied again and again a kernel of its own. That is planned and compiled in the
//! background, and adds in the order of the family's member, so nothing but the time changes when it takes over.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use kernels::problem::{Chip, Product, Result};
use tracing::debug;

use super::background::{self, Priority};
use super::compiler::{Compiler, bind};
use crate::planner::{self, Choice};
use crate::runtime::{Executable, Module, Operands, Region};

/// The calls after which a product is worth a kernel of its own.
const MANY_CALLS: u32 = 8;

pub struct Takeover {
    member: Arc<dyn Executable>,
    calls: AtomicU32,
    /// A caller's thread binds it, since that may allocate on the device. None if memory was too short for that.
    successor: OnceLock<Option<Arc<dyn Executable>>>,
    task: Arc<Task>,
    compiler: Arc<Compiler>,
}

/// What the background job is given, and what it leaves.
struct Task {
    product: Product,
    chip: Arc<Chip>,
    member: Choice,
    compiled: OnceLock<Box<(Choice, Arc<dyn Module>)>>,
}

impl Takeover {
    /// An executable that runs `member` until a faster kernel is ready.
    pub fn watch(
        member: Arc<dyn Executable>,
        compiler: &Arc<Compiler>,
        product: &Product,
        chip: &Arc<Chip>,
        choice: Choice,
    ) -> Arc<dyn Executable> {
        if !background::is_enabled() {
            return member;
        }
        let task =
            Arc::new(Task { product: product.clone(), chip: chip.clone(), member: choice, compiled: OnceLock::new() });
        Arc::new(Self { member, calls: 0.into(), successor: OnceLock::new(), task, compiler: compiler.clone() })
    }

    /// Counts a call, and gives the successor if it is ready.
    fn successor(&self) -> Option<&Arc<dyn Executable>> {
        let Task { product, chip, compiled, .. } = &*self.task;
        let bound = |choice, module: &Arc<dyn Module>| {
            bind(module.clone(), choice, product, chip).and_then(|successor| successor.reserve().map(|()| successor))
        };
        if let Some((choice, module)) = compiled.get().map(Box::as_ref) {
            return self.successor.get_or_init(|| bound(choice, module).ok()).as_ref();
        }
        let counts = self.calls.load(Ordering::Relaxed) < MANY_CALLS;
        if counts && self.calls.fetch_add(1, Ordering::Relaxed) + 1 == MANY_CALLS {
            let task = self.task.clone();
            if !self.compiler.later(Priority::Takeover, move |compiler| task.run(compiler)) {
                self.calls.store(0, Ordering::Relaxed);
            }
        }
        None
    }
}

impl Task {
    fn run(&self, compiler: &Compiler) {
        let Some(choice) = planner::specialise(&self.product, &self.chip, &self.member) else { return };
        match compiler.module(&choice.spec) {
            Ok(module) => {
                debug!(problem = %self.product, plan = %choice.plan(), "a kernel of its own takes over");
                _ = self.compiled.set(Box::new((choice, module)));
            }
            Err(error) => debug!(%error, "cannot compile a kernel to take over"),
        }
    }
}

impl Executable for Takeover {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        self.successor().unwrap_or(&self.member).run(operands, outputs)
    }

    fn reserve(&self) -> Result<()> {
        self.member.reserve()
    }
}
