//! The backends that end in SPIR-V. Those here, the portable one and the one for Intel's matrix engines, print OpenCL C,
//! which a driver compiles or lowers. [`vulkan`] prints SPIR-V itself.

mod block;
mod builtins;
pub mod chips;
pub mod emulation;
pub mod header;
mod printer;
mod staged;
mod sub_group;
mod surface;
pub mod vulkan;

use self::block::Block;
use self::chips::{NARROWEST_SUB_GROUP, REGISTERS, THREADS_PER_ENGINE, Xe};
use self::dpas::Slices;
use self::staged::Images;
use crate::portable;
use crate::portable::load::{self, Load, Swizzled};
use crate::portable::reduce::SharedReduce;
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::{Chip, CopyKind, Grf};
use crate::tile::demands::epilogue_registers;
use crate::tile::descriptor::{mma_instructions, primitive};
use crate::tile::{Backend, Copier, CopyDescriptor, Frame, Mma, Needs, Reduce, Rejection, Spec, need, requirements};
pub use printer::print;
pub use sub_group::team;

mma_instructions! {
    Slices:
    dpas,
}

pub const COPIES: &[&CopyDescriptor] = &[&block::COPY];

/// The registers that a thread needs beside its primitives': arguments, counters and the epilogue's addresses.
const SPARE_REGISTERS: u32 = 16;

/// Any OpenCL device.
pub struct Portable<'f>(pub &'f Frame<'f>);

impl Backend for Portable<'_> {
    type Stage = SharedStage;

    fn mma(&self) -> Box<dyn Mma<SharedStage> + '_> {
        primitive(portable::MMAS, self.0)
    }

    fn copy(&self) -> Box<dyn Copier<SharedStage> + '_> {
        Box::new(Load(self.0, Swizzled::new(self.0)))
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        Box::new(SharedReduce::new(self.0, None))
    }
}

/// An Intel GPU with matrix engines.
pub struct Xmx<'f>(pub &'f Frame<'f>);

impl Backend for Xmx<'_> {
    type Stage = Slices;

    fn mma(&self) -> Box<dyn Mma<Slices> + '_> {
        primitive(MMAS, self.0)
    }

    fn copy(&self) -> Box<dyn Copier<Slices> + '_> {
        match self.0.spec.config.copy {
            CopyKind::Block => Box::new(Block(self.0)),
            _ => Box::new(Load(self.0, Images::new(self.0))),
        }
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        Box::new(SharedReduce::new(self.0, Some(sub_group::shuffle)))
    }
}

/// What the GEMM kernel's text asks of Intel's GPU compiler, so that it builds well with any options.
fn attributes(spec: &Spec) -> impl Iterator<Item = String> {
    // DPAS has its one size. On the wider chips the compiler would take 32 lanes for FMA, and spill.
    let lanes = Xe::of(spec.target).and_then(|xe| xe.matrix_lanes);
    let lanes = lanes.filter(|&lanes| !spec.mma.is_scalar() || lanes > NARROWEST_SUB_GROUP);
    // Its automatic mode never picks the large register file on Arc A.
    let large =
        (spec.config.grf == Grf::Large).then(|| format!("annotate(\"num-thread-per-eu {}\")", THREADS_PER_ENGINE / 2));
    lanes.map(|lanes| format!("intel_reqd_sub_group_size({lanes})")).into_iter().chain(large)
}

/// What Intel's GPU compiler should be told.
pub fn options(spec: &Spec) -> &'static str {
    if spec.config.grf == Grf::Large { "-cl-intel-256-GRF-per-thread" } else { "" }
}

/// What the kernel needs of the product's K.
pub fn depth_needs(spec: &Spec, k: usize) -> Result<(), Rejection> {
    for (input, name) in ["A", "B"].into_iter().enumerate().filter(|&(input, _)| !spec.config.repack.inputs()[input]) {
        need!(
            Operands,
            spec.config.copy != CopyKind::Block || !block::loses_last_k(spec, input, k),
            "on {}, copy=block would lose the last of {name}'s {k} lines along K, an odd number: allow repack, or use copy=load",
            spec.target
        );
    }
    Ok(())
}

/// What the kernel needs of the driver.
pub fn driver_needs(spec: &Spec, chip: &Chip) -> Result<(), Rejection> {
    let has_copy = chip.block_io || spec.config.copy != CopyKind::Block;
    need!(Mechanism, has_copy, "this driver lacks 2D block I/O: update it, or use copy=load");
    need!(Mechanism, spec.mma.is_offered(chip, spec.dtypes()), "this driver lacks tf32: update it, or use mma=fma");
    Ok(())
}

/// What the GEMM kernel needs, if its instructions exist and go together.
pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    requirements::needs(spec)?;
    let (config, dpas, kept) = (spec.config, !spec.mma.is_scalar(), spec.mma.needs(spec)?);
    let (copy, kept) = match config.copy {
        CopyKind::Block => (Block::needs(spec, dpas::slice_registers(spec))?, kept),
        _ if dpas => (load::needs::<Images>(spec, Images::needs(spec)?)?, kept + dpas::slice_registers(spec)),
        _ => (load::needs::<Swizzled>(spec, StageRing::stage_bytes(spec)?)?, kept),
    };
    let shared_bytes = copy.shared_bytes + SharedReduce::shared_bytes(spec, dpas);
    let registers = (kept + copy.registers).max(epilogue_registers(spec)?) + SPARE_REGISTERS;
    if Xe::of(spec.target).is_none() {
        return Ok(Needs { shared_bytes, registers, ..copy });
    }
    let (limit, [m, n, k], [down, across]) =
        (REGISTERS[usize::from(config.grf == Grf::Large)], config.tile, config.warps);
    need!(
        Resources,
        registers <= limit,
        "tile={m}x{n}x{k} on warps={down}x{across} needs about {registers} registers a thread, but grf={} has {limit}: use a smaller tile",
        config.grf
    );
    Ok(Needs { shared_bytes, registers: limit, ..copy })
}
