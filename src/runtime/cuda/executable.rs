//! Queues a plan's kernels. A run fills in addresses and tensor maps on the stack, and launches.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrayvec::ArrayVec;
use cudarc::driver::sys::CUfunction;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS;
use cudarc::driver::{DriverError, result};
use kernels::problem::{MAX_OUTPUTS, Plan, Result, require};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Constant;

use super::driver::{LaunchAttribute, LaunchConfig};
use super::memory::Memory;
use super::module::Compiled;
use super::tensor_map::Encoded;
use super::{Session, map_cache};
use crate::runtime::faults::{self, Faults, Suspect};
use crate::runtime::launch::{Bound, Launch, MAX_ALLOCATIONS};
use crate::runtime::memory::Region;
use crate::runtime::{Executable, Module, Operands, Usage};

/// An upper bound on the arguments of any kernel.
const MAX_ARGUMENTS: usize = 512;
const MAX_TENSOR_MAPS: usize = 6 + 2 * MAX_OUTPUTS;

struct Launches {
    module: Arc<Compiled>,
    /// Each launch, with the number of its first argument in the [`map_cache`].
    launches: Vec<(Launch, u64)>,
    overlap: bool,
    plan: Plan,
    workspace: usize,
    suspect: Option<Suspect>,
}

impl Module for Compiled {
    fn bind(self: Arc<Self>, geometry: Geometry<'_>, resident: usize) -> Result<Arc<dyn Executable>> {
        let (resident, config) =
            (self.resident.map_or(resident, |clustered| clustered.min(resident)), geometry.spec.config);
        let kernels = || self.kernels.iter().map(|(kernel, _)| kernel);
        let launch =
            |kernel| (Launch::new(geometry, kernel, resident), map_cache::number_arguments(kernel.arguments.len()));
        let (launches, workspace) = (kernels().map(launch).collect(), geometry.workspace());
        let suspect =
            if faults::can_report(kernels()) { Some(self.session.faults()?.suspect(geometry.product)) } else { None };
        Ok(Arc::new(Launches {
            module: self,
            launches,
            overlap: config.overlap,
            plan: config.into(),
            workspace,
            suspect,
        }))
    }
}

impl Launches {
    /// `matrices` has each allocation's address and its matrix's offset. `record` is the fault record's address.
    fn launch(
        &self,
        function: CUfunction,
        (launch, first): &(Launch, u64),
        matrices: &[[u64; 2]],
        scalars: &[Constant],
        [record, ticket]: [u64; 2],
    ) -> Result<(), DriverError> {
        let queue = &self.module.session.queue;
        let cuda12 = || queue.driver.cuda12.expect("only a driver with CUDA 12 is planned for as Hopper");
        // These arrays are large, so each is filled in place.
        let mut numbers = ArrayVec::<u64, MAX_ARGUMENTS>::new();
        let mut maps = ArrayVec::<Encoded, MAX_TENSOR_MAPS>::new();
        let mut pointers = ArrayVec::<*mut c_void, MAX_ARGUMENTS>::new();
        for (number, argument) in (*first..).zip(&launch.arguments) {
            // CUDA's hosts are little-endian, so a 32-bit argument is the start of its 64 bits.
            numbers.push(match *argument {
                Bound::Word(word) => word.into(),
                Bound::Long(long) => long,
                Bound::Scalar(index, dtype) => scalars[index].bits(dtype),
                Bound::Records => record,
                Bound::RecordOffset => 0,
                Bound::Ticket => ticket,
                Bound::Allocation(allocation) => matrices[allocation][0],
                Bound::Offset(allocation) => matrices[allocation][1],
                Bound::TensorMap { ref map, ref placement, allocation, offset } => {
                    let address = matrices[allocation][0] + matrices[allocation][1];
                    let encode = || Encoded::new(cuda12(), *map, *placement, [address, offset]);
                    maps.push(map_cache::get([number, address], encode)?);
                    maps.len() as u64 - 1
                }
            });
        }
        pointers.extend(launch.arguments.iter().zip(&numbers).map(|(argument, number)| match argument {
            Bound::TensorMap { .. } => ptr::from_ref(&maps[*number as usize]).cast_mut().cast(),
            _ => ptr::from_ref(number).cast_mut().cast(),
        }));

        let (grid, block, stream) = ([launch.blocks, 1, 1], [launch.threads, 1, 1], queue.stream.handle());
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
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        let Session { queue, workspaces, faults, captures_lent } = &*self.module.session;
        let lent = operands.workspace.map(|memory| Region { memory, offset: 0 });
        let (capture, regions) = (queue.enter()?, || operands.matrices.iter().chain(outputs).chain(&lent));
        faults.get().filter(|_| lent.is_none()).map_or(Ok(()), Faults::before_call)?;
        if capture.is_some() && !captures_lent.load(Ordering::Relaxed) {
            require!(
                !regions().any(|region| matches!(region.memory.cuda(), Memory::Slice(_) | Memory::SliceMut(_))),
                "a graph cannot keep a lent slice alive: use a Matrix, or promise to with Device::from_cuda_stream_unchecked"
            );
        }
        let suspected = faults.get().zip(self.suspect.as_ref());
        let record = suspected.map_or([0; 2], |(faults, suspect)| {
            let ticket = faults.ticket(suspect, operands.reports, capture.is_some());
            [faults.records.0.address() + ticket.offset as u64, ticket.bits]
        });
        let claim = (self.workspace > 0 && lent.is_none())
            .then(|| workspaces.claim(queue, capture.as_ref(), self.workspace))
            .transpose()?;
        let workspace = claim.as_ref().map(|claim| &claim.memory);

        let mut leases = ArrayVec::<_, MAX_ALLOCATIONS>::new();
        leases.extend(regions().map(|region| (region.offset, region.memory.cuda().lease(queue))));
        if let Some(capture) = capture {
            let ours =
                leases.iter().filter_map(|(_, lease)| lease.resource).chain(workspace).chain([&self.module.resource]);
            let ours = ours.chain(suspected.map(|(faults, _)| &faults.records.0));
            capture.keep(ours.cloned().collect()).map_err(queue.failed("capture a call"))?;
        }

        let matrices = leases.iter().map(|(offset, lease)| [lease.address, *offset as u64]);
        let matrices: ArrayVec<_, MAX_ALLOCATIONS> =
            matrices.chain(workspace.map(|memory| [memory.address(), 0])).collect();
        let mut passes = self.module.kernels.iter().zip(&self.launches).filter(|(_, (launch, _))| launch.blocks > 0);
        passes
            .try_for_each(|(&(_, function), launch)| self.launch(function, launch, &matrices, operands.scalars, record))
            .map_err(queue.failed("launch a kernel"))
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    fn usage(&self) -> Option<Usage> {
        let &(ref kernel, function) = self.module.kernels.iter().find(|(kernel, _)| kernel.pass.is_gemm())?;
        // SAFETY: the function is loaded, and its context is current.
        let ask = |_| unsafe { result::function::get_function_attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS) }.ok();
        let registers = self.module.session.queue.enter().ok().and_then(ask).map(|registers| registers as u32);
        Some(Usage { threads: kernel.threads, shared_bytes: kernel.shared_bytes, registers })
    }

    fn reserve(&self) -> Result<()> {
        let Session { queue, workspaces, .. } = &*self.module.session;
        if self.workspace > 0 {
            workspaces.claim(queue, queue.enter()?.as_ref(), self.workspace)?;
        }
        Ok(())
    }
}
