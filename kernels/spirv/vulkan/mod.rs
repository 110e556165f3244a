//! The Vulkan backend: the portable copy and MMAs, cooperative matrices, and reductions by sub-group shuffles. Its
//! printer writes SPIR-V itself, so no shader compiler is needed.

pub mod arguments;
pub mod chips;
mod hopper;
mod printer;

use self::chips::Family;
use crate::ir::collective::Collective;
use crate::ir::{Type, Value};
use crate::portable;
use crate::portable::layout::{SWIZZLE_LINES, TileLayout};
use crate::portable::load::{self, Load, Staging, Swizzled};
use crate::portable::reduce::{SharedReduce, Shuffle};
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::Chip;
use crate::schedule::split_registers;
use crate::tile::demands::epilogue_registers;
use crate::tile::descriptor::{mma_instructions, primitive};
use crate::tile::{Backend, Copier, Frame, Mma, Needs, Reduce, Rejection, Spec, StagedOperand, need, requirements};
pub use printer::{disassemble, print};

mma_instructions! {
    SharedStage:
    coopmat,
}

/// The registers that a thread needs beside its primitives': loop counters, the work and the epilogue's addresses.
/// A chip with few registers needs more, since it has no others for what all lanes have alike.
const SPARE_REGISTERS: [u32; 2] = [32, 48];

pub struct Vulkan<'f>(pub &'f Frame<'f>);

impl Backend for Vulkan<'_> {
    type Stage = SharedStage;

    fn mma(&self) -> Box<dyn Mma<SharedStage> + '_> {
        primitive(MMAS.iter().chain(portable::MMAS), self.0)
    }

    fn copy(&self) -> Box<dyn Copier<SharedStage> + '_> {
        Box::new(Load(self.0, Swizzled::new(self.0)))
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        Box::new(SharedReduce::new(self.0, shuffle(self.0.spec)))
    }
}

/// The shuffle, if a warp is a sub-group. A scalar MMA's warps may be wider than the chip's.
fn shuffle(spec: &Spec) -> Option<Shuffle> {
    let shuffle = |word: Value, mask| Collective::Shuffle(mask).compute(Type::U32, &[word]);
    (spec.capabilities.shaders.lanes.map(u32::from) == Some(spec.lanes)).then_some(shuffle)
}

/// The addresses that a compiler keeps throughout the K loop. Each of a copy's loads has one of its own.
/// So has each line of a swizzle's period where a read crosses the lines, and several if no XOR leads to it.
fn address_registers(spec: &Spec) -> u32 {
    let each_line = if spec.warp_tile().iter().all(|side| side.is_power_of_two()) { 1 } else { 4 };
    let of = |staged: StagedOperand| {
        let crosses = staged.form.inner == 0 && TileLayout::of(&spec.config, staged).swizzled;
        Swizzled::cover(spec, staged).vectors() + if crosses { SWIZZLE_LINES * each_line } else { 0 }
    };
    StagedOperand::all(spec).into_iter().map(of).sum()
}

/// What the GEMM kernel needs, if its instructions exist and go together.
pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    requirements::needs(spec)?;
    let (kept, copy) = (spec.mma.needs(spec)?, load::needs::<Swizzled>(spec, StageRing::stage_bytes(spec)?)?);
    // The partial sums of split-K are loaded into a second copy of the accumulator.
    let joining = spec.accumulators() + 2 * split_registers(spec);
    let spare = SPARE_REGISTERS[usize::from(spec.capabilities.few_registers)];
    let mut looping = kept + copy.registers + address_registers(spec) + spare;
    if let Some(most) = Family::find(spec.target).and_then(Family::squeezes_into).filter(|_| !spec.mma.is_scalar()) {
        // Only half of the copy's registers hold its words.
        looping = looping.min(most.max(kept + copy.registers / 2 + spare / 2));
    }
    let registers = looping.max(joining.max(epilogue_registers(spec)?) + spare);
    let scratch = SharedReduce::shared_bytes(spec, shuffle(spec).is_some()) + spec.mma.shared_bytes(spec);
    Ok(Needs { shared_bytes: copy.shared_bytes.saturating_add(scratch), registers, ..copy })
}

/// Checks that a kernel is unlikely to spill on `chip`.
pub fn register_needs(spec: &Spec, needs: Needs, chip: &Chip) -> Result<Needs, Rejection> {
    let limit = chip.registers_per_thread.unwrap_or(u32::MAX).min(chip.registers_per_sm / needs.threads);
    let (registers, [m, n, k], [down, across]) = (needs.registers, spec.config.tile, spec.config.warps);
    need!(
        Resources,
        registers <= limit,
        "tile={m}x{n}x{k} on warps={down}x{across} needs about {registers} registers a thread, more than the chip \
         has: use a smaller tile"
    );
    Ok(needs)
}
