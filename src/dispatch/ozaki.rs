//! Compiles the parts of an [emulated](crate::planner::ozaki) product, and runs them one after the other in one
//! workspace. Prepared and other calls share their kernels, none of which depends on the sizes.

use std::collections::HashSet;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernels::problem::{Chip, Error, Plan, Product, Result};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Spec;
use tracing::debug;

use super::compiler::Compiler;
use super::families::{Fingerprint, fingerprint};
use crate::cache::Cache;
use crate::planner::ozaki::{self, Emulation, Holder, Recipe, Source};
use crate::runtime::{Executable, MAX_ALLOCATIONS, Module, Operands, Region, Usage};
use crate::{parallel, planner};

/// How many kernels' plans a device remembers at least.
const REMEMBERED_RECIPES: usize = 1024;

pub struct Emulator(Cache<(Recipe, Fingerprint), Spec>);

struct Emulated {
    compiler: Arc<Compiler>,
    parts: Vec<Bound>,
    main: usize,
    plan: Plan,
    workspace: usize,
}

/// A part, with the sources of what it reads and then of what it writes.
struct Bound {
    executable: Arc<dyn Executable>,
    sources: Vec<Source>,
    reads: usize,
}

impl Emulator {
    pub fn new() -> Self {
        Self(Cache::new("recipes", REMEMBERED_RECIPES))
    }

    /// The parts of `product` within `budget` bytes of workspace, if it is to be emulated.
    pub fn plan(&self, product: &Product, chip: &Chip, plan: Plan, budget: usize) -> Result<Option<Emulation>> {
        let kernels = |recipe: &Recipe| self.0.get(&(recipe.clone(), fingerprint(chip)), || recipe.kernel(chip));
        let Some(scheme) = ozaki::scheme(product, chip, plan)? else { return Ok(None) };
        match Emulation::new(product, scheme, (chip, plan), budget, &kernels) {
            Err(error) if plan == Plan::default() && !scheme.is_alone => {
                debug!(%error, "the product stays native");
                Ok(None)
            }
            emulation => emulation.map(Some),
        }
    }

    /// The kernels of `product`, if it is to be emulated. Where memory is short it gets smaller windows.
    pub fn executable(
        &self,
        compiler: &Arc<Compiler>,
        product: &Product,
        chip: &Chip,
        plan: Plan,
    ) -> Result<Option<Arc<dyn Executable>>> {
        let Some(mut emulation) = self.plan(product, chip, plan, chip.max_workspace())? else { return Ok(None) };
        loop {
            let executable = bind(compiler, chip, &emulation)?;
            match executable.reserve() {
                Err(error @ Error::OutOfMemory(_)) => {
                    emulation = self.plan(product, chip, plan, emulation.workspace / 2).ok().flatten().ok_or(error)?;
                }
                reserved => return reserved.map(|()| Some(Arc::new(executable) as _)),
            }
        }
    }

    /// Compiles all that emulates products like `product` at any size.
    pub fn warm(&self, compiler: &Compiler, product: &Product, chip: &Chip) -> Result<()> {
        let plan = |example| self.plan(example, chip, Plan::default(), chip.max_workspace()).ok().flatten();
        let examples = ozaki::examples(product, chip);
        let emulations: Vec<_> = examples.iter().filter_map(plan).collect();
        compile(compiler, emulations.iter().flat_map(|emulation| &emulation.parts).map(|(_, spec)| spec))
    }
}

/// Compiles those of the specs that are new, all at once.
fn compile<'s>(compiler: &Compiler, specs: impl Iterator<Item = &'s Spec>) -> Result<()> {
    let missing: HashSet<_> = specs.filter(|spec| !compiler.has_module(spec)).collect();
    parallel::map(&Vec::from_iter(missing), |spec| compiler.module(spec).map(drop)).into_iter().collect()
}

fn bind(compiler: &Arc<Compiler>, chip: &Chip, emulation: &Emulation) -> Result<Emulated> {
    compile(compiler, emulation.parts.iter().map(|(_, spec)| spec))?;
    let parts = emulation.parts.iter().map(|(part, spec)| {
        let resident = planner::resident(spec, chip);
        let executable = Module::bind(compiler.module(spec)?, Geometry { product: &part.product, spec }, resident)?;
        Ok(Bound { executable, sources: part.sources.clone(), reads: part.product.read().count() })
    });
    let (parts, main, plan) = (parts.collect::<Result<_>>()?, emulation.main(), emulation.plan());
    Ok(Emulated { compiler: compiler.clone(), parts, main, plan, workspace: emulation.workspace })
}

impl Executable for Emulated {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        self.compiler.runtime.earlier_fault()?;
        self.compiler.runtime.with_workspace(self.workspace, &mut |workspace| {
            let region = |&Source { holder, offset }: &Source| {
                let whole = match holder {
                    Holder::Input(index) => operands.matrices[index],
                    Holder::Output(index) => outputs[index],
                    Holder::Shared | Holder::Kept => Region { memory: workspace, offset: 0 },
                };
                Region { offset: whole.offset + offset, ..whole }
            };
            self.parts.iter().try_for_each(|Bound { executable, sources, reads }| {
                let regions: ArrayVec<_, MAX_ALLOCATIONS> = sources.iter().map(region).collect();
                let (matrices, outputs) = regions.split_at(*reads);
                executable.run(&Operands { matrices, workspace: Some(workspace), ..*operands }, outputs)
            })
        })
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    fn usage(&self) -> Option<Usage> {
        self.parts[self.main].executable.usage()
    }

    fn reserve(&self) -> Result<()> {
        self.compiler.runtime.with_workspace(self.workspace, &mut |_| Ok(()))
    }
}
