//! Queues a plan's kernels. A run sets their arguments and launches them, while it holds the workspace.

use std::sync::{Arc, MutexGuard};

use arrayvec::ArrayVec;
use kernels::problem::{Matrices, Plan, Result};
use kernels::schedule::geometry::{COUNTER_BYTES, Geometry};

use super::Session;
use super::memory::{Allocation, Memory, is_large};
use super::module::{Addressing, Compiled, Variants};
use super::queue::{Dispatch, Value};
use crate::cache::lock;
use crate::runtime::faults::{self, Faults, Suspect, Ticket};
use crate::runtime::launch::{Bound, Launch, MAX_ALLOCATIONS};
use crate::runtime::memory::Region;
use crate::runtime::{Executable, Module, Operands, Usage, process};

struct Launches {
    module: Arc<Compiled>,
    addressing: Addressing,
    variants: Arc<Variants>,
    launches: Vec<Launch>,
    plan: Plan,
    workspace: usize,
    suspect: Option<Suspect>,
}

impl Module for Variants {
    fn bind(self: Arc<Self>, geometry: Geometry<'_>, resident: usize) -> Result<Arc<dyn Executable>> {
        let (product, workspace, plan) = (geometry.product, geometry.workspace(), geometry.spec.config.into());
        let large = self.session.needs_large(product.matrices().map(|matrix| matrix.bytes()).chain([workspace]));
        let pointed = product.matrices().any(|matrix| matrix.indirection.matrices == Matrices::Pointed);
        let addressing = Addressing { large, pointed };
        let module = self.get(addressing)?;
        let kernels = || module.kernels.iter().map(|(kernel, _)| kernel);
        let launches = kernels().map(|kernel| Launch::new(geometry, kernel, resident)).collect();
        let suspect = if faults::can_report(kernels()) { Some(self.session.faults()?.suspect(product)) } else { None };
        Ok(Arc::new(Launches { module, addressing, variants: self, launches, plan, workspace, suspect }))
    }
}

impl Launches {
    fn session(&self) -> &Session {
        &self.variants.session
    }

    /// The module for this run's memory. Only a run can tell whether a small view lies in a large allocation.
    fn module_for(&self, operands: impl Iterator<Item = Memory>) -> Result<Arc<Compiled>> {
        match !self.addressing.large && self.session().needs_large(operands.map(|memory| memory.bytes)) {
            true => self.variants.get(Addressing { large: true, ..self.addressing }),
            false => Ok(self.module.clone()),
        }
    }
}

impl Session {
    /// Locks the workspace, after growing it to `bytes` if it is too small.
    pub(super) fn claim(&self, bytes: usize) -> Result<MutexGuard<'_, Option<Allocation>>> {
        let mut workspace = lock(&self.workspace);
        self.limit.admit(bytes)?;
        let held = workspace.as_ref().map_or(0, |workspace| workspace.memory.bytes);
        if held < bytes {
            // Frees the old workspace first, so that both need not fit at once.
            *workspace = None;
            let larger = Allocation::new(&self.queue, self.limit.grown(held, bytes))?;
            self.queue.zero(&larger.object, COUNTER_BYTES.min(bytes))?;
            *workspace = Some(larger);
        }
        Ok(workspace)
    }

    fn needs_large(&self, allocations: impl IntoIterator<Item = usize>) -> bool {
        self.properties.is_intel_gpu() && allocations.into_iter().any(is_large)
    }
}

impl Executable for Launches {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        let Session { queue, faults, .. } = self.session();
        process::require_own_drivers()?;
        faults.get().filter(|_| operands.workspace.is_none()).map_or(Ok(()), Faults::before_call)?;
        let suspected = faults.get().zip(self.suspect.as_ref());
        let (records, ticket) = suspected.map_or((Memory::NONE, Ticket::default()), |(faults, suspect)| {
            (faults.records.memory(), faults.ticket(suspect, operands.reports, false))
        });
        let regions = operands.matrices.iter().chain(outputs);
        let mut matrices: ArrayVec<_, MAX_ALLOCATIONS> = regions.map(|it| (it.offset, it.memory.spirv())).collect();
        let module = self.module_for(matrices.iter().map(|&(_, memory)| memory))?;

        let claim = operands.workspace.is_none().then(|| self.session().claim(self.workspace)).transpose()?;
        let claimed = claim.as_ref().and_then(|claim| Some(claim.as_ref()?.memory));
        matrices.extend(operands.workspace.map(|lent| lent.spirv()).or(claimed).map(|workspace| (0, workspace)));
        let passes = || {
            module.kernels.iter().map(|(_, kernel)| kernel).zip(&self.launches).filter(|(_, launch)| launch.blocks > 0)
        };
        for (kernel, launch) in passes() {
            for (index, &argument) in (0..).zip(&launch.arguments) {
                let value = match argument {
                    Bound::Word(word) => Value::Word(word),
                    Bound::Long(long) => Value::Long(long),
                    Bound::Scalar(index, dtype) if dtype.size() == 8 => {
                        Value::Long(operands.scalars[index].bits(dtype))
                    }
                    Bound::Scalar(index, dtype) => Value::Word(operands.scalars[index].bits(dtype) as u32),
                    Bound::Records => Value::Memory(records),
                    Bound::RecordOffset => Value::Long(ticket.offset as u64),
                    Bound::Ticket => Value::Long(ticket.bits),
                    Bound::Allocation(allocation) => Value::Memory(matrices[allocation].1),
                    Bound::Offset(allocation) => {
                        Value::Long((matrices[allocation].1.start + matrices[allocation].0) as u64)
                    }
                    Bound::TensorMap { .. } => unreachable!("OpenCL C kernels take no tensor map"),
                };
                // SAFETY: each argument has the type that the kernel declared, and the claim keeps other threads out.
                unsafe { queue.set_argument(kernel, index, value) }?;
            }
        }
        let mut dispatches =
            passes().map(|(kernel, &Launch { blocks, threads, .. })| Dispatch { kernel, blocks, threads });
        // SAFETY: the kernels stay within the views, which were checked against their memory, the matrices that
        // the caller vouched for with their pointers, and the workspace. The claim keeps other threads out.
        unsafe {
            queue.launch(&mut dispatches)?;
            module.check(self.session())?;
        }
        suspected.map_or(Ok(()), |(faults, _)| faults.records.publish(ticket.offset))
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    fn usage(&self) -> Option<Usage> {
        let (kernel, _) = self.module.kernels.iter().find(|(kernel, _)| kernel.pass.is_gemm())?;
        Some(Usage { threads: kernel.threads, shared_bytes: kernel.shared_bytes, registers: None })
    }

    fn reserve(&self) -> Result<()> {
        self.session().claim(self.workspace).map(drop)
    }
}
