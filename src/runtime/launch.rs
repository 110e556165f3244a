//! Works out a plan's launches once, so that a run only fills in addresses and scalars. All GPU runtimes share it.

use kernels::problem::ozaki::Scratch;
use kernels::problem::{DType, MAX_INPUTS, MAX_OUTPUTS, Placement, Slot};
use kernels::schedule::geometry::Geometry;
use kernels::tile::{Argument, Kernel, TensorMap};

/// The most further inputs of a call. An emulated one has its scratch matrices, and any other has fewer
/// tables: two for each of A, B and the outputs, and one of sizes.
const MAX_TABLES: usize = Scratch::ALL.len();
/// The allocations of a call are numbered A, B, the epilogue's inputs, the tables, the outputs, and the workspace.
pub(crate) const MAX_ALLOCATIONS: usize = 2 + MAX_INPUTS + MAX_TABLES + MAX_OUTPUTS + 1;

/// A kernel argument, as far as it is known before the run.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a launch reads its arguments in place")]
pub(super) enum Bound {
    Word(u32),
    Long(u64),
    Scalar(usize, DType),
    Allocation(usize),
    /// The bytes from the start of an allocation to its matrix.
    Offset(usize),
    /// The memory of the fault records, the bytes from its start to this run's, and the run's ticket.
    Records,
    RecordOffset,
    Ticket,
    /// A TMA tensor map, whose matrix starts `offset` bytes past that of the allocation.
    TensorMap {
        map: TensorMap,
        placement: Placement,
        allocation: usize,
        offset: u64,
    },
}

pub(super) struct Launch {
    /// The blocks of the grid, which may be 0 for an empty product.
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<Bound>,
}

impl Launch {
    /// Works out the launches, given that the chip holds `resident` blocks of the GEMM kernel at once.
    pub fn new(geometry: Geometry<'_>, kernel: &Kernel, resident: usize) -> Self {
        Self {
            blocks: geometry.blocks(kernel.pass, resident) as u32,
            threads: kernel.threads,
            shared_bytes: kernel.shared_bytes,
            arguments: kernel.arguments.iter().map(|&argument| bind(geometry, argument)).collect(),
        }
    }
}

fn bind(geometry: Geometry<'_>, argument: Argument) -> Bound {
    let (inputs, outputs) = (geometry.product.inputs.len(), geometry.product.outputs.len());
    let allocation = |slot| match slot {
        Slot::A => 0,
        Slot::B => 1,
        Slot::Stream(input, _) => input,
        Slot::Input(index) => 2 + index,
        Slot::Output(index) if geometry.workspace_offset(slot).is_none() => 2 + inputs + index,
        Slot::Scattered => 2 + inputs,
        _ => 2 + inputs + outputs,
    };
    match (argument, geometry.number(argument)) {
        (_, Some(number)) if argument.is_wide() => Bound::Long(number),
        (_, Some(number)) => Bound::Word(number as u32),
        (Argument::Allocation(Slot::Faults), _) => Bound::Records,
        (Argument::Offset(Slot::Faults), _) => Bound::RecordOffset,
        (Argument::Ticket, _) => Bound::Ticket,
        (Argument::Allocation(slot), _) => Bound::Allocation(allocation(slot)),
        (Argument::Offset(slot), _) => Bound::Offset(allocation(slot)),
        (Argument::TensorMap(map), _) => {
            let [start, twin] = [Argument::Offset, Argument::Twin].map(|of| geometry.number(of(map.slot)).unwrap_or(0));
            let (placement, offset) = (geometry.placement(map.slot), start + twin * u64::from(map.half));
            Bound::TensorMap { map, placement, allocation: allocation(map.slot), offset }
        }
        (Argument::Scalar(index, dtype), _) => Bound::Scalar(index, dtype),
        (_, None) => unreachable!("{argument:?} is a number"),
    }
}
