//! Queues a plan's kernels. A grid that would run long is cut into several dispatches, which no block can tell.

use std::sync::Arc;

use arrayvec::ArrayVec;
use ash::vk;
use kernels::problem::{Chip, Plan, Result};
use kernels::schedule::geometry::Geometry;
use kernels::spirv::vulkan::arguments::{BLOCK_COUNT, FIRST_ARGUMENT, FIRST_BLOCK, Row, ZEROS};
use kernels::tile::Kernel;

use super::Session;
use super::pipelines::Pipelines;
use super::queue::{Command, MAX_SECONDS, Recorder};
use crate::runtime::faults::{self, Suspect, Ticket};
use crate::runtime::launch::{Bound, Launch, MAX_ALLOCATIONS};
use crate::runtime::memory::Region;
use crate::runtime::{Executable, Module, Operands, Usage, process};

pub struct Compiled {
    pub session: Arc<Session>,
    pub pipelines: Arc<Pipelines>,
}

struct Launches {
    module: Arc<Compiled>,
    grids: Vec<Grid>,
    plan: Plan,
    workspace: usize,
    suspect: Option<Suspect>,
}

/// One kernel's launch.
struct Grid {
    launch: Launch,
    pipeline: vk::Pipeline,
    row: Row,
    /// The seconds of the whole grid for each of its blocks, and the most blocks of a dispatch.
    block_seconds: f64,
    most_blocks: u32,
}

/// The seconds of a kernel at the chip's peak rates.
fn seconds(geometry @ Geometry { product, spec }: Geometry<'_>, kernel: &Kernel, chip: &Chip) -> f64 {
    let bytes = product.matrices().map(|matrix| matrix.bytes() as f64).sum::<f64>() + geometry.workspace() as f64;
    if !kernel.pass.is_gemm() {
        return bytes / chip.bandwidth;
    }
    let step = spec.config.tile.map(f64::from).iter().product::<f64>() * f64::from(spec.mma.products(spec.dtype()));
    let rate = spec.mma.rate(spec, chip) * f64::from(chip.sms) * chip.hertz;
    (geometry.tiles() as f64 * geometry.steps() as f64 * step / rate).max(bytes / chip.bandwidth)
}

impl Module for Compiled {
    fn bind(self: Arc<Self>, geometry: Geometry<'_>, resident: usize) -> Result<Arc<dyn Executable>> {
        let properties = &self.session.queue.context.gpu.properties;
        let grid = |&(ref kernel, pipeline): &(Kernel, vk::Pipeline)| {
            let (launch, wave) = (Launch::new(geometry, kernel, resident), resident.max(1) as u32);
            let block_seconds = seconds(geometry, kernel, &properties.chip) / f64::from(launch.blocks.max(1));
            let waves = ((MAX_SECONDS / block_seconds) as u32 / wave).max(1);
            let (row, most_blocks) = (Row::of(kernel, &properties.chip.capabilities.shaders), waves * wave);
            Grid { launch, pipeline, row, block_seconds, most_blocks: most_blocks.min(properties.most_blocks) }
        };
        let grids = self.pipelines.kernels.iter().map(grid).collect();
        let suspect = match faults::can_report(self.pipelines.kernels.iter().map(|(kernel, _)| kernel)) {
            true => Some(self.session.faults()?.suspect(geometry.product)),
            false => None,
        };
        let (plan, workspace) = (geometry.spec.config.into(), geometry.workspace());
        Ok(Arc::new(Launches { module: self, grids, plan, workspace, suspect }))
    }
}

/// What only a run knows of its kernels' arguments.
struct Run<'a> {
    operands: &'a Operands<'a>,
    /// The address of each allocation, and the bytes from there to its matrix.
    matrices: ArrayVec<[u64; 2], MAX_ALLOCATIONS>,
    zeros: u64,
    records: u64,
    ticket: Ticket,
}

impl Run<'_> {
    /// Fills `words` with the row of a launch.
    fn row(&self, launch: &Launch, words: &mut Vec<u32>) {
        words.resize(FIRST_ARGUMENT, 0);
        words[BLOCK_COUNT] = launch.blocks;
        words[ZEROS..][..2].copy_from_slice(&[self.zeros as u32, (self.zeros >> 32) as u32]);
        for &argument in &launch.arguments {
            let (bits, is_wide) = match argument {
                Bound::Word(word) => (word.into(), false),
                Bound::Long(long) => (long, true),
                Bound::Scalar(index, dtype) => (self.operands.scalars[index].bits(dtype), dtype.size() == 8),
                Bound::Records => (self.records, true),
                Bound::RecordOffset => (self.ticket.offset as u64, true),
                Bound::Ticket => (self.ticket.bits, true),
                Bound::Allocation(allocation) => (self.matrices[allocation][0], true),
                Bound::Offset(allocation) => (self.matrices[allocation][1], true),
                Bound::TensorMap { .. } => unreachable!("Vulkan's kernels take no tensor map"),
            };
            words.extend([bits as u32].into_iter().chain(is_wide.then_some((bits >> 32) as u32)));
        }
    }
}

impl Launches {
    fn record(&self, recorder: &mut Recorder<'_>, grid: &Grid, words: &mut [u32]) -> Result<()> {
        let Compiled { session, pipelines } = &*self.module;
        for first in (0..grid.launch.blocks).step_by(grid.most_blocks as usize) {
            let (device, blocks) = (&session.queue.context.device, grid.most_blocks.min(grid.launch.blocks - first));
            let commands = recorder.next(Command::Dispatch, grid.block_seconds * f64::from(blocks), first > 0)?;
            recorder.keep(pipelines.clone());
            words[FIRST_BLOCK] = first;
            let (pushed, rest) = words.split_at(grid.row.pushed);
            let push = |offset: usize, bytes: &[u8]| {
                // SAFETY: the buffer is recording, and a row's constants lie within the layout's.
                unsafe {
                    device.cmd_push_constants(
                        commands,
                        pipelines.layout,
                        vk::ShaderStageFlags::COMPUTE,
                        offset as u32,
                        bytes,
                    )
                }
            };
            push(0, bytemuck::cast_slice(pushed));
            if grid.row.overflows() {
                push(size_of_val(pushed), &recorder.place(rest)?.to_le_bytes());
            }
            // SAFETY: the kernel stays within the views, which were checked against their memory, the matrices that
            // the caller vouched for with their pointers, and the workspace.
            unsafe {
                device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, grid.pipeline);
                device.cmd_dispatch(commands, blocks, 1, 1);
            }
        }
        Ok(())
    }
}

impl Executable for Launches {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        let session = &self.module.session;
        process::require_own_drivers()?;
        let claim = match operands.workspace {
            Some(_) => None,
            None => Some(session.earlier_fault().and_then(|()| session.claim(self.workspace))?),
        };
        let claimed = claim.as_ref().and_then(|claim| Some(claim.as_ref()?.memory));
        let workspace = operands.workspace.map(|lent| lent.vulkan()).or(claimed).map(|memory| [memory.address, 0]);
        let regions = operands.matrices.iter().chain(outputs).map(|it| [it.memory.vulkan().address, it.offset as u64]);
        let (records, ticket) = match session.faults.get().zip(self.suspect.as_ref()) {
            Some((faults, suspect)) => (faults.records.memory.address, faults.ticket(suspect, operands.reports, false)),
            None => Default::default(),
        };
        let run =
            Run { operands, matrices: regions.chain(workspace).collect(), zeros: session.zeros()?, records, ticket };
        let mut words = Vec::new();
        session.queue.call(|recorder| {
            self.grids.iter().try_for_each(|grid| {
                run.row(&grid.launch, &mut words);
                self.record(recorder, grid, &mut words)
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
        let (kernel, _) = self.module.pipelines.kernels.iter().find(|(kernel, _)| kernel.pass.is_gemm())?;
        Some(Usage { threads: kernel.threads, shared_bytes: kernel.shared_bytes, registers: None })
    }

    fn reserve(&self) -> Result<()> {
        self.module.session.claim(self.workspace).map(drop)?;
        self.module.session.zeros().map(drop)
    }
}
