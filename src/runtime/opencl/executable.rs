//! Compiles a plan's kernels and queues them.

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use opencl3::kernel::Kernel as ClKernel;
use opencl3::memory::ClMem;

use super::{Buffer, Queue, failed};
use crate::cache::lock;
use crate::kernels::{COUNTER_BYTES, Kernel, Program};
use crate::planner::Blueprint;
use crate::problem::Addend;
use crate::runtime::launch::{ALLOCATIONS, Bound, Launch, Scalars};
use crate::runtime::{Call, Executable};
use crate::{Error, Plan, Result};

pub(super) struct Compiled {
    kernels: Vec<Kernel>,
    /// An OpenCL kernel holds its arguments, so only one thread may use it at a time.
    entries: Mutex<Vec<ClKernel>>,
}

impl Compiled {
    pub fn new(queue: &Queue, program: Program, options: &str) -> Result<Self> {
        let built = opencl3::program::Program::create_and_build_from_source(&queue.context, &program.text, options)
            .map_err(|log| Error::Driver(format!("{} failed to compile a kernel: {}", queue.id, log.trim())))?;
        let entries = program.kernels.iter().map(|kernel| ClKernel::create(&built, kernel.pass.name()));
        let entries = entries.collect::<Result<Vec<_>, _>>().map_err(failed(queue.id, "load a kernel"))?;
        Ok(Self { kernels: program.kernels, entries: entries.into() })
    }
}

pub(super) struct Launches {
    queue: Arc<Queue>,
    compiled: Arc<Compiled>,
    launches: Vec<Launch>,
    plan: Plan,
    workspace: usize,
}

impl Launches {
    pub fn new(queue: Arc<Queue>, compiled: Arc<Compiled>, blueprint: &Blueprint) -> Self {
        let launches = compiled.kernels.iter().map(|kernel| Launch::new(blueprint, kernel)).collect();
        Self { queue, compiled, launches, plan: blueprint.plan(), workspace: blueprint.geometry().workspace() }
    }

    /// Locks the queue's workspace, after growing it if it is too small.
    fn claim(&self) -> Result<MutexGuard<'_, Option<Buffer>>> {
        let mut workspace = lock(&self.queue.workspace);
        if workspace.as_ref().map_or(0, |buffer| buffer.bytes) < self.workspace {
            let mut larger = self.queue.allocate(self.workspace)?;
            self.queue.zero(&mut larger, COUNTER_BYTES)?;
            *workspace = Some(larger);
        }
        Ok(workspace)
    }
}

impl Executable for Launches {
    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let (scalars, workspace) = (Scalars::of(&call), self.claim()?);
        let d = &*call.d.memory.opencl();
        let c = if let Addend::Matrix(c) = call.c { c.memory.opencl() } else { d };
        let buffers: [_; ALLOCATIONS] =
            [call.a.memory.opencl(), call.b.memory.opencl(), c, d, workspace.as_ref().unwrap_or(d)];

        let failed = failed(self.queue.id, "launch a kernel");
        for (launch, entry) in self.launches.iter().zip(lock(&self.compiled.entries).iter()) {
            for (index, &argument) in (0..).zip(&launch.arguments) {
                // SAFETY: each argument has the type that the kernel declared for it.
                let set = unsafe {
                    match argument {
                        Bound::Word(word) => entry.set_arg(index, &word),
                        Bound::Long(long) => entry.set_arg(index, &long),
                        Bound::Alpha => entry.set_arg(index, &scalars.alpha),
                        Bound::Beta => entry.set_arg(index, &scalars.beta),
                        Bound::Allocation(allocation) => entry.set_arg(index, &buffers[allocation].memory.get()),
                        Bound::Offset(location) => entry.set_arg(index, &scalars.offset(location)),
                        Bound::TensorMap(..) => unreachable!("OpenCL kernels take no tensor map"),
                    }
                };
                set.map_err(&failed)?;
            }
            let (local, global) = (launch.threads as usize, launch.threads as usize * launch.blocks as usize);
            // SAFETY: the kernel stays within the views, which were checked against their buffers, and the workspace.
            unsafe { self.queue.queue.enqueue_nd_range_kernel(entry.get(), 1, ptr::null(), &global, &local, &[]) }
                .map_err(&failed)?;
        }
        self.queue.queue.flush().map_err(failed)
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    fn reserve(&self) -> Result<()> {
        self.claim().map(drop)
    }
}
