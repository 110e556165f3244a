//! Works out a plan's launches once, so that a run only fills in addresses and scalars. All GPU runtimes share it.

use super::Call;
use crate::kernels::arguments::{Argument, Slot, TensorMap};
use crate::kernels::{Geometry, Kernel, Placement};
use crate::planner::Blueprint;
use crate::problem::Addend;

/// The allocations of a call are numbered A, B, C, D and the workspace.
pub(super) const ALLOCATIONS: usize = 5;
const WORKSPACE: usize = 4;

/// An argument, as far as it is known before the run.
#[derive(Clone, Copy)]
pub(super) enum Bound {
    Word(u32),
    Long(u64),
    Alpha,
    Beta,
    Allocation(usize),
    Offset(Location),
    TensorMap(TensorMap, Placement, Location),
}

/// Where a slot lies: this many bytes past the first element of an allocation's operand.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub allocation: usize,
    pub offset: u64,
}

pub(super) struct Launch {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<Bound>,
}

impl Launch {
    pub fn new(blueprint: &Blueprint, kernel: &Kernel) -> Self {
        let geometry = blueprint.geometry();
        Self {
            blocks: geometry.blocks(kernel.pass, blueprint.resident) as u32,
            threads: kernel.threads,
            shared_bytes: kernel.shared_bytes,
            arguments: kernel.arguments.iter().map(|&argument| bind(geometry, argument)).collect(),
        }
    }
}

fn bind(geometry: Geometry<'_>, argument: Argument) -> Bound {
    let locate = |slot| Location {
        allocation: [Slot::A, Slot::B, Slot::C, Slot::D].iter().position(|&other| other == slot).unwrap_or(WORKSPACE),
        offset: geometry.workspace_offset(slot).unwrap_or(0) as u64,
    };
    match (argument, geometry.number(argument)) {
        (_, Some(number)) if argument.is_wide() => Bound::Long(number),
        (_, Some(number)) => Bound::Word(number as u32),
        (Argument::Allocation(slot), _) => Bound::Allocation(locate(slot).allocation),
        (Argument::Offset(slot), _) => Bound::Offset(locate(slot)),
        (Argument::TensorMap(map), _) => Bound::TensorMap(map, geometry.placement(map.slot), locate(map.slot)),
        (Argument::Alpha, _) => Bound::Alpha,
        (Argument::Beta, _) => Bound::Beta,
        (_, None) => unreachable!("{argument:?} is a number"),
    }
}

/// The part of a call that is the same for every runtime.
pub(super) struct Scalars {
    offsets: [usize; ALLOCATIONS],
    pub alpha: f32,
    pub beta: f32,
}

impl Scalars {
    pub fn of(call: &Call<'_, '_>) -> Self {
        let c = if let Addend::Matrix(c) = call.c { c.offset() } else { call.d.offset() };
        Self { offsets: [call.a.offset(), call.b.offset(), c, call.d.offset(), 0], alpha: call.alpha, beta: call.beta }
    }

    /// The bytes from the start of the allocation.
    pub fn offset(&self, location: Location) -> u64 {
        self.offsets[location.allocation] as u64 + location.offset
    }
}
