//! Writes device code. This is safe Rust that needs no driver and knows nothing of the host's types.
//!
//! [`schedule`] is the GEMM, written once against the primitives of [`backend`] with the builder in [`ir`].
//! [`cuda`] and [`spirv`] each supply primitives and a printer, and share those in [`portable`].

pub mod arguments;
mod backend;
mod banks;
pub mod cuda;
mod dtype;
pub mod epilogue;
pub mod fault;
mod fragment;
mod frame;
pub mod gate;
pub mod header;
pub mod intake;
pub mod interval;
mod ir;
pub mod method;
pub mod needs;
mod placement;
pub mod plan;
mod portable;
#[cfg(test)]
pub mod probe;
pub mod reach;
mod schedule;
pub mod sparse;
pub mod spec;
pub mod spirv;
pub mod stream;
mod target;
mod tensor;
mod text;

pub use banks::{Conflicts, conflicts};
pub use dtype::DType;
pub use frame::Kernel;
pub use placement::{BLOCK_ALIGNMENT, Form, MAX_EXTENT, MAX_MAPPED_ELEMENT, MAX_VECTOR, Placement};
pub use plan::Plan;
pub use portable::fma::{instructions as scalar_instructions, weave as scalar_weave};
pub use schedule::geometry::{COUNTER_BYTES, Geometry};
pub use schedule::{partials_in_flight, unpromoted_splits};
pub use target::Target;

use self::backend::Backend;
use self::cuda::chips::Architecture;
use self::frame::{Caller, Frame};
use self::needs::{Needs, Rejection, need};
use self::plan::StoreKind;
use self::schedule::{groups, links, merge, passes, repack, scatter_add, sweep};
use self::spec::{Pass, Spec};

/// The most warps in a team, on any chip.
const MAX_WARPS: u32 = 32;

/// The kernels of one plan, in the order in which they run, and their text.
pub struct Program {
    pub kernels: Vec<Kernel>,
    pub text: String,
    /// What Intel's GPU compiler should be told.
    pub options: &'static str,
}

/// What the GEMM kernel of `spec` needs, or why there is none.
pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    let plan::Config { vector, store, raster, split, warps: [down, across], .. } = spec.config;
    let least = spec.dtype().bytes().min(spec.inputs[0].dtype.bytes());
    need!(
        Mechanism,
        vector.is_power_of_two() && (least..=MAX_VECTOR).contains(&vector),
        "vector={vector} must be a power of two from {least} to {MAX_VECTOR}"
    );
    need!(
        Mechanism,
        vector == MAX_VECTOR || matches!(store, StoreKind::Shared | StoreKind::Direct),
        "with store={store} no thread moves a factor or D, so vector={vector} would not narrow them: use store=direct"
    );
    portable::layout::needs(spec)?;
    need!(Mechanism, raster > 0 && split > 0, "raster={raster} and split={split} must both be at least 1");
    needs::copy_fields(spec)?;
    schedule::needs(spec)?;
    need!(Mechanism, down * across <= MAX_WARPS, "warps={down}x{across} has more than {MAX_WARPS} warps");
    match Architecture::of(spec.target) {
        Some(architecture) => cuda::needs(spec, architecture),
        None => spirv::needs(spec),
    }
}

/// Writes the kernels of a spec that [`needs`] accepts.
pub fn generate(spec: &Spec) -> Program {
    let needs = needs(spec).expect("the planner passes on only the plans that exist");
    let architecture = Architecture::of(spec.target);
    let recorded: Vec<_> = spec.passes().map(|pass| record(spec, needs, pass, Caller::Host)).collect();
    let text = match architecture {
        Some(architecture) => cuda::print(spec, architecture, &recorded),
        None => spirv::print(spec, &recorded),
    };
    #[cfg(test)]
    let text = probe::plant(spec.probe, text);
    let kernels: Vec<_> = recorded.into_iter().map(|(kernel, _)| kernel).collect();
    assert!(
        kernels.iter().all(|kernel| !kernel.pass.is_gemm() || kernel.shared_bytes <= needs.shared_bytes),
        "a primitive understates its needs"
    );
    Program { kernels, text, options: spirv::options(spec) }
}

fn record(spec: &Spec, needs: Needs, pass: Pass, caller: Caller) -> (Kernel, ir::Function) {
    let threads = if pass.is_gemm() { needs.threads } else { passes::THREADS };
    Frame::record(spec, pass, caller, threads, |frame| match Architecture::of(spec.target) {
        Some(_) => body(frame, pass, &cuda::Cuda::enter(frame, pass)),
        None if spec.config.mma == plan::MmaKind::Dpas => body(frame, pass, &spirv::Xmx(frame)),
        None => body(frame, pass, &spirv::Portable(frame)),
    })
}

fn body(frame: &Frame<'_>, pass: Pass, backend: &impl Backend<Stage: 'static>) {
    #[cfg(test)]
    if let Some(probe) = frame.spec.probe {
        return probe::body(probe, frame, backend);
    }
    match pass {
        Pass::Repack(input) => repack::repack(frame, input),
        Pass::Directory => groups::directory(frame),
        Pass::Link(phase) => links::link(frame, phase),
        Pass::ScatterAdd => scatter_add::scatter_add(frame),
        Pass::Gemm(step) => schedule::gemm(frame, backend, step),
        Pass::Sweep(step) => sweep::sweep(frame, step),
        Pass::Merge(step) => merge::merge(frame, step),
    }
}
