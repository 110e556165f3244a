//! Queues a plan's kernels. A run fills in addresses and tensor maps on the stack, and launches.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction;
use cudarc::driver::{DriverError, result};

use super::Session;
use super::driver::{LaunchAttribute, LaunchConfig};
use super::module::Module;
use super::tensor_map::Encoded;
use crate::planner::Blueprint;
use crate::problem::Addend;
use crate::runtime::launch::{ALLOCATIONS, Bound, Launch, Scalars};
use crate::runtime::{Call, Executable};
use crate::{Plan, Result};

/// More than any kernel has.
const MAX_ARGUMENTS: usize = 96;
const MAX_TENSOR_MAPS: usize = 3;

pub struct Launches {
    session: Arc<Session>,
    module: Arc<Module>,
    launches: Vec<Launch>,
    overlap: bool,
    plan: Plan,
    workspace: usize,
}

impl Launches {
    pub fn new(session: Arc<Session>, module: Arc<Module>, blueprint: &Blueprint) -> Self {
        let launches = module.kernels.iter().map(|(kernel, _)| Launch::new(blueprint, kernel)).collect();
        let (plan, workspace) = (blueprint.plan(), blueprint.geometry().workspace());
        Self { session, module, launches, overlap: blueprint.spec.config.overlap, plan, workspace }
    }

    fn launch(
        &self,
        function: CUfunction,
        launch: &Launch,
        addresses: [u64; ALLOCATIONS],
        scalars: &Scalars,
    ) -> Result<(), DriverError> {
        let queue = &self.session.queue;
        let cuda12 = || queue.driver.cuda12.expect("only a driver with CUDA 12 is planned for as Hopper");
        let (mut numbers, mut maps) = ([0_u64; MAX_ARGUMENTS], [Encoded::default(); MAX_TENSOR_MAPS]);
        let mut pointers = [ptr::null_mut::<c_void>(); MAX_ARGUMENTS];
        let mut spare_maps = maps.iter_mut();
        for ((&argument, number), pointer) in
            launch.arguments.iter().zip(&mut numbers).zip(&mut pointers[..launch.arguments.len()])
        {
            // CUDA's hosts are little-endian, so a 32-bit argument is the start of its 64 bits.
            *number = match argument {
                Bound::Word(word) => word.into(),
                Bound::Long(long) => long,
                Bound::Alpha => scalars.alpha.to_bits().into(),
                Bound::Beta => scalars.beta.to_bits().into(),
                Bound::Allocation(allocation) => addresses[allocation],
                Bound::Offset(location) => scalars.offset(location),
                Bound::TensorMap(map, placement, location) => {
                    let encoded = spare_maps.next().expect("there is room for each tensor map");
                    encoded.encode(
                        cuda12(),
                        map,
                        placement,
                        addresses[location.allocation] + scalars.offset(location),
                    )?;
                    *pointer = ptr::from_mut(encoded).cast();
                    continue;
                }
            };
            *pointer = ptr::from_mut(number).cast();
        }

        let (grid, block, stream) = ([launch.blocks, 1, 1], [launch.threads, 1, 1], queue.stream.cu_stream());
        // SAFETY: each argument has the type that the kernel declared, and the kernel stays within the views, which
        // were checked against their memory, and the workspace. All of these outlive the work.
        unsafe {
            if !self.overlap {
                return result::launch_kernel(
                    function,
                    grid.into(),
                    block.into(),
                    launch.shared_bytes,
                    stream,
                    &mut pointers,
                );
            }
            let (shared_bytes, attributes) = (launch.shared_bytes, &LaunchAttribute::OVERLAP);
            let config = LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count: 1 };
            (cuda12().launch)(&config, function, pointers.as_mut_ptr(), ptr::null_mut()).result()
        }
    }
}

impl Executable for Launches {
    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let Session { queue, workspaces } = &*self.session;
        let (capture, scalars) = (queue.enter()?, Scalars::of(&call));
        let claim =
            (self.workspace > 0).then(|| workspaces.claim(queue, capture.as_ref(), self.workspace)).transpose()?;
        let workspace = claim.as_ref().map(|claim| &claim.memory);

        let [a, b] = [call.a, call.b].map(|input| input.memory.cuda().read(&queue.stream));
        let c = if let Addend::Matrix(c) = call.c { Some(c.memory.cuda().read(&queue.stream)) } else { None };
        let d = call.d.memory.cuda().write(&queue.stream);
        let leases = [&a, &b, c.as_ref().unwrap_or(&d), &d];
        if let Some(capture) = capture {
            let ours = leases.iter().filter_map(|lease| lease.resource).chain(workspace).chain([&self.module.resource]);
            capture.keep(ours.cloned().collect()).map_err(queue.failed("capture a call"))?;
        }

        let [a, b, c, d] = leases.map(|lease| lease.address);
        let addresses = [a, b, c, d, workspace.map_or(0, |memory| memory.address())];
        let mut passes = self.module.kernels.iter().zip(&self.launches);
        passes
            .try_for_each(|(&(_, function), launch)| self.launch(function, launch, addresses, &scalars))
            .map_err(queue.failed("launch a kernel"))
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    fn reserve(&self) -> Result<()> {
        let Session { queue, workspaces } = &*self.session;
        if self.workspace > 0 {
            workspaces.claim(queue, queue.enter()?.as_ref(), self.workspace)?;
        }
        Ok(())
    }
}
