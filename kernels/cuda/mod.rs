//! The NVIDIA backend: which primitive each plan field stands for, and which of them go together.

mod accumulator;
mod backlog;
pub mod chips;
mod cp_async;
mod double;
mod exchange;
pub mod header;
mod instructions;
pub mod isa;
mod mailbox;
mod mma_sync;
mod operations;
mod outbox;
mod printer;
mod producer;
mod skewed;
mod tensor_map;
mod tma;
mod wgmma;
mod wmma;

pub use printer::print;
pub use producer::is_trimmed;
#[cfg(test)]
pub use tensor_map::fence_shared;

use self::chips::{Architecture, MAX_THREADS, register_limit};
use self::cp_async::CpAsync;
use self::double::Double;
use self::mailbox::Mailbox;
use self::mma_sync::MmaSync;
use self::outbox::{Outbox, Posting};
use self::tma::Tma;
use self::wgmma::Wgmma;
use self::wmma::Wmma;
use super::backend::{Backend, Copier, Mma, Reduce};
use super::frame::Frame;
use super::needs::{Needs, Rejection, need};
use super::plan::{CopyKind, Grf, MmaKind, StoreKind};
use super::portable::fma::Fma;
use super::portable::load::{self, Load, Swizzled};
use super::portable::reduce::SharedReduce;
use super::portable::stage::{SharedStage, StageRing};
use super::schedule::split_registers;
use super::spec::{Pass, Spec};
use super::{DType, epilogue, intake};

/// The registers that a thread needs beside its primitives': loop counters, the work and the epilogue's addresses.
const SPARE_REGISTERS: u32 = 32;
/// What ptxas takes to load an epilogue's operands ahead of their use, even where it then has to spill.
const EARLY_LOAD_REGISTERS: u32 = 8;

pub struct Cuda<'f>(&'f Frame<'f>);

impl<'f> Cuda<'f> {
    /// Records the start of a kernel.
    pub fn enter(frame: &'f Frame<'f>, pass: Pass) -> Self {
        let config = frame.spec.config;
        // The TMA pipeline has a set-up worth overlapping, and waits after that.
        if config.overlap && (!pass.is_gemm() || config.copy != CopyKind::Tma) {
            instructions::await_previous_kernel();
        }
        Self(frame)
    }
}

impl Backend for Cuda<'_> {
    type Stage = SharedStage;

    fn mma(&self) -> Box<dyn Mma<SharedStage> + '_> {
        let spec = self.0.spec;
        match spec.config.mma {
            MmaKind::Wgmma => Box::new(Wgmma(spec)),
            MmaKind::MmaSync if spec.sum_type == DType::F64 => Box::new(Double(spec)),
            MmaKind::MmaSync => Box::new(MmaSync(spec)),
            MmaKind::Wmma => Box::new(Wmma(self.0)),
            _ => Box::new(Fma(spec)),
        }
    }

    fn copy(&self) -> Box<dyn Copier<SharedStage> + '_> {
        match self.0.spec.config.copy {
            CopyKind::Tma => Box::new(Tma::new(self.0)),
            CopyKind::Async => Box::new(Posting(Outbox::new(self.0), CpAsync(self.0))),
            _ => Box::new(Posting(Outbox::new(self.0), Load(self.0, Swizzled::new(self.0)))),
        }
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        match self.0.spec.cluster_holds_rows() {
            true => Box::new(Mailbox::new(self.0)),
            false => Box::new(SharedReduce::new(self.0, Some(instructions::from_other_lane))),
        }
    }
}

/// The boxes that a plan with `defer=1` holds back.
fn deferred(spec: &Spec) -> Result<Option<std::ops::Range<u32>>, Rejection> {
    if !spec.config.defer {
        return Ok(None);
    }
    let kept = if spec.config.mma == MmaKind::Wgmma { Wgmma::needs(spec)? } else { 0 };
    let loading = if spec.epilogue.inputs.is_empty() { 0 } else { EARLY_LOAD_REGISTERS };
    let taken = kept.max(epilogue::needs(spec)? + loading) + SPARE_REGISTERS;
    outbox::deferred(spec, tma::consumer_registers(spec).saturating_sub(taken)).map(Some)
}

pub fn needs(spec: &Spec, architecture: &Architecture) -> Result<Needs, Rejection> {
    let (config, target) = (spec.config, spec.target);
    let intel = [
        config.mma == MmaKind::Dpas,
        config.copy == CopyKind::Block,
        config.store == StoreKind::Block,
        config.grf == Grf::Large,
    ];
    need!(
        Mechanism,
        !intel.contains(&true),
        "mma=dpas, copy=block, store=block and grf=large are for Intel GPUs, not {target}"
    );
    let (wgmma, tma) = (config.mma == MmaKind::Wgmma, config.copy == CopyKind::Tma);
    need!(Mechanism, architecture.has_wgmma() || !(wgmma || tma), "mma=wgmma and copy=tma need sm_90a, not {target}");
    need!(Mechanism, tma || !wgmma, "mma=wgmma needs copy=tma, not copy={}", config.copy);
    need!(
        Mechanism,
        architecture.is_at_least([8, 0]) || config.copy == CopyKind::Load,
        "copy={} needs sm_80 or later, not {target}: use copy=load",
        config.copy
    );
    need!(Mechanism, tma || config.store != StoreKind::Tma, "store=tma needs copy=tma, on sm_90a");
    need!(Mechanism, !tma || config.pad == 0, "copy=tma cannot pad lines: use copy=async for pad={}", config.pad);
    need!(Mechanism, tma || config.cluster == [1, 1], "a cluster needs copy=tma, on sm_90a");
    need!(
        Mechanism,
        architecture.has_dependent_launch() || !config.overlap,
        "overlap=1 needs sm_90a or later, not {target}"
    );
    let loops = config.persistent && config.teams == 1 && config.split == 1;
    need!(
        Mechanism,
        !config.defer || (wgmma && config.store == StoreKind::Tma && loops),
        "defer=1 needs mma=wgmma, store=tma, persistent=1, teams=1 and split=1"
    );

    intake::needs(spec)?;

    let kept = match config.mma {
        MmaKind::Wgmma => Wgmma::needs(spec),
        MmaKind::MmaSync if spec.sum_type == DType::F64 => Double::needs(spec),
        MmaKind::MmaSync => MmaSync::needs(spec),
        MmaKind::Wmma => Wmma::needs(spec),
        _ => Fma::needs(spec),
    }?;
    let copy = match config.copy {
        CopyKind::Tma => Tma::needs(spec),
        CopyKind::Async => CpAsync::needs(spec),
        _ => load::needs::<Swizzled>(spec, StageRing::stage_bytes(spec)?),
    }?;
    let (threads, outbox) = (copy.threads, Outbox::needs(spec)?);
    need!(Resources, threads <= MAX_THREADS, "the block has {threads} threads, above {MAX_THREADS}: use fewer warps");
    let joining = spec.accumulators() + split_registers(spec);
    let registers = (kept + copy.registers).max(joining).max(epilogue::needs(spec)?) + SPARE_REGISTERS;
    // The assembler holds each instruction to the registers that a thread starts with.
    let (instruction, even) = (spec.warp_tile()[1] / 2 + SPARE_REGISTERS, register_limit(threads));
    need!(
        Resources,
        !wgmma || instruction <= even,
        "one wgmma takes {instruction} registers, but each of {threads} threads starts with {even}: use fewer warps or teams"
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
    let scratch = SharedReduce::shared_bytes(spec, true) + Mailbox::shared_bytes(spec) + Wmma::shared_bytes(spec);
    Ok(Needs {
        shared_bytes: copy.shared_bytes.saturating_add(outbox + scratch),
        registers: if limit > even { even } else { registers },
        ..copy
    })
}
