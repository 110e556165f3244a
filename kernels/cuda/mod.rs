//! The NVIDIA backend: which primitive each plan field stands for, and which of them go together.

mod accumulator;
pub mod chips;
mod cluster_reduce;
mod cluster_split;
mod cp_async;
mod deferred_stores;
mod double;
pub mod header;
mod hopper;
mod instructions;
mod operations;
mod packed;
mod printer;
mod producer;
mod skewed;
mod staged_store;
mod sum_factors;
mod tensor_map;
mod tma;

use self::chips::{Architecture, MAX_THREADS, register_limit};
use self::cluster_reduce::ClusterReduce;
use self::cp_async::CpAsync;
use self::staged_store::{StagedStore, WithStagedStore};
use self::tma::Tma;
use crate::portable;
use crate::portable::load::{self, Load, Swizzled};
use crate::portable::reduce::SharedReduce;
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::{Chip, CopyKind, Fixup, Pass, Ptx, StoreKind};
use crate::schedule::split_registers;
use crate::tile::demands::epilogue_registers;
use crate::tile::descriptor::{mma_instructions, primitive};
use crate::tile::{Backend, Copier, CopyDescriptor, Frame, Mma, Needs, Reduce, Rejection, Spec, need, requirements};
pub use printer::print;
pub use producer::is_trimmed;
pub use tensor_map::fence_shared;

mma_instructions! {
    SharedStage:
    wgmma,
    mma_sync,
    wmma,
}

pub const COPIES: &[&CopyDescriptor] = &[&tma::COPY, &cp_async::COPY];

/// The PTX that has `st.async`, which reductions across a cluster use.
const ASYNC_STORE_PTX: Ptx = Ptx(8, 1);
/// The registers that a thread needs beside its primitives': loop counters, the work and the epilogue's addresses.
const SPARE_REGISTERS: u32 = 32;
/// What ptxas takes to load an epilogue's operands ahead of their use, even where it then has to spill.
const EARLY_LOAD_REGISTERS: u32 = 8;

pub struct Cuda<'f>(&'f Frame<'f>);

impl<'f> Cuda<'f> {
    pub fn enter(frame: &'f Frame<'f>, pass: Pass) -> Self {
        let config = frame.spec.config;
        // The TMA pipeline waits for the previous kernel later, after a set-up that is worth overlapping.
        if config.overlap && (!pass.is_gemm() || config.copy != CopyKind::Tma) {
            instructions::await_previous_kernel();
        }
        Self(frame)
    }
}

impl Backend for Cuda<'_> {
    type Stage = SharedStage;

    fn mma(&self) -> Box<dyn Mma<SharedStage> + '_> {
        primitive(MMAS.iter().chain(portable::MMAS), self.0)
    }

    fn copy(&self) -> Box<dyn Copier<SharedStage> + '_> {
        match self.0.spec.config.copy {
            CopyKind::Tma => Box::new(Tma::new(self.0)),
            CopyKind::Async => Box::new(WithStagedStore(StagedStore::new(self.0), CpAsync(self.0))),
            _ => Box::new(WithStagedStore(StagedStore::new(self.0), Load(self.0, Swizzled::new(self.0)))),
        }
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        match self.0.spec.cluster_holds_rows() {
            true => Box::new(ClusterReduce::new(self.0)),
            false => Box::new(SharedReduce::new(self.0, Some(instructions::from_other_lane))),
        }
    }
}

/// The boxes that a plan with `defer=1` holds back.
fn deferred(spec: &Spec) -> Result<Option<std::ops::Range<u32>>, Rejection> {
    if !spec.config.defer {
        return Ok(None);
    }
    let kept = spec.mma.needs(spec)?;
    let loading = if spec.epilogue.inputs.is_empty() { 0 } else { EARLY_LOAD_REGISTERS };
    let taken = kept.max(epilogue_registers(spec)? + loading) + SPARE_REGISTERS;
    staged_store::deferred(spec, tma::consumer_registers(spec).saturating_sub(taken)).map(Some)
}

/// The oldest PTX that has all of a spec's instructions, which its module declares.
fn ptx(spec: &Spec) -> Ptx {
    let reduces = (spec.cluster_holds_rows() || spec.splits(Fixup::Cluster)).then_some(ASYNC_STORE_PTX);
    reduces.into_iter().chain(spec.mma.ptx(spec)).fold(architecture(spec).ptx, Ord::max)
}

fn architecture(spec: &Spec) -> &'static Architecture {
    Architecture::of(spec.target).expect("only NVIDIA's targets have PTX")
}

/// What the kernel needs of the driver.
pub fn driver_needs(spec: &Spec, chip: &Chip) -> Result<(), Rejection> {
    need!(Mechanism, ptx(spec) <= chip.ptx, "the kernel {}", ptx(spec).shortfall(chip.ptx));
    Ok(())
}

/// What the GEMM kernel needs, if its instructions exist and go together.
pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    let (config, is_asynchronous, tma) = (spec.config, spec.mma.is_asynchronous(), spec.config.copy == CopyKind::Tma);
    need!(Mechanism, !tma || config.pad == 0, "copy=tma cannot pad lines: use copy=async for pad={}", config.pad);
    let loops = config.persistent && config.teams == 1 && config.split == 1;
    need!(
        Mechanism,
        !config.defer || (is_asynchronous && config.store == StoreKind::Tma && loops),
        "defer=1 needs mma=wgmma, store=tma, persistent=1, teams=1 and split=1"
    );

    requirements::needs(spec)?;

    let kept = spec.mma.needs(spec)?;
    let copy = match config.copy {
        CopyKind::Tma => Tma::needs(spec),
        CopyKind::Async => CpAsync::needs(spec),
        _ => load::needs::<Swizzled>(spec, StageRing::stage_bytes(spec)?),
    }?;
    let (threads, staged_store) = (copy.threads, StagedStore::needs(spec)?);
    need!(Resources, threads <= MAX_THREADS, "the block has {threads} threads, above {MAX_THREADS}: use fewer warps");
    let joining = spec.accumulators() + split_registers(spec);
    let registers = (kept + copy.registers).max(joining).max(epilogue_registers(spec)?) + SPARE_REGISTERS;
    // The assembler holds each instruction to the registers that a thread starts with.
    let (instruction, even) = (spec.warp_tile()[1] / 2 + SPARE_REGISTERS, register_limit(threads));
    need!(
        Resources,
        !is_asynchronous || instruction <= even,
        "one {} takes {instruction} registers, but each of {threads} threads starts with {even}: use fewer warps or teams",
        config.mma
    );
    let limit = if tma { tma::consumer_registers(spec) } else { even };
    let ([m, n, k], [down, across]) = (config.tile, config.warps);
    need!(
        Resources,
        registers <= limit,
        "tile={m}x{n}x{k} on warps={down}x{across} needs about {registers} registers a thread, but there are {limit}: \
         use a smaller tile"
    );
    let registers = if deferred(spec)?.is_some() { limit } else { registers };
    let scratch =
        SharedReduce::shared_bytes(spec, true) + ClusterReduce::shared_bytes(spec) + spec.mma.shared_bytes(spec);
    Ok(Needs {
        shared_bytes: copy.shared_bytes.saturating_add(staged_store + scratch),
        registers: if limit > even { even } else { registers },
        ..copy
    })
}
