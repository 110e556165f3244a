//! The way from a spec to text: what its GEMM kernel needs, and its kernels or its header in the target's language.

use crate::header::{Routine, Signature};
use crate::problem::{Chip, Config, Language, MAX_VECTOR, Matrices, Pass, StoreKind, Target};
use crate::schedule::geometry::Geometry;
use crate::schedule::{self, groups, links, merge, ozaki, passes, repack, scatter_add, sweep};
use crate::spirv::vulkan;
use crate::tile::{Backend, Caller, Frame, Kernel, Needs, Rejection, Spec, need, needs};
use crate::{cuda, ir, portable, registry, spirv};

/// The most warps in a team, on any chip.
const MAX_WARPS: u32 = 32;

/// The kernels of one plan, in the order in which they run, and their code.
#[derive(Clone)]
pub struct Program {
    pub target: Target,
    pub kernels: Vec<Kernel>,
    /// PTX or OpenCL C. For Vulkan it is empty, and the `words` are a SPIR-V module.
    pub text: String,
    pub words: Vec<u32>,
    /// The blocks of a GEMM kernel that are launched as one cluster.
    pub cluster: u32,
    /// What the GPU's own compiler should be told.
    pub options: &'static str,
    /// Whether a matrix is found through an array of addresses.
    pub follows_pointers: bool,
}

/// What the GEMM kernel of `spec` needs, or why there is none.
pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    let Config { vector, store, raster, split, warps: [down, across], .. } = spec.config;
    let least = spec.dtype().bytes().min(spec.inputs[0].dtype.bytes());
    need!(
        Mechanism,
        vector.is_power_of_two() && (least..=MAX_VECTOR).contains(&vector),
        "vector={vector} must be a power of two from {least} to {MAX_VECTOR}"
    );
    need!(
        Mechanism,
        vector == MAX_VECTOR || matches!(store, StoreKind::Shared | StoreKind::Direct),
        "with store={store} no thread moves an operand or D, so vector={vector} would not narrow them: use store=direct"
    );
    portable::layout::needs(spec)?;
    need!(Mechanism, raster > 0 && split > 0, "raster={raster} and split={split} must both be at least 1");
    needs::copy_fields(spec)?;
    schedule::needs(spec)?;
    need!(Mechanism, down * across <= MAX_WARPS, "warps={down}x{across} has more than {MAX_WARPS} warps");
    registry::check(spec)?;
    match spec.capabilities.language {
        Language::Ptx => cuda::needs(spec),
        Language::OpenClC => spirv::needs(spec),
        Language::Spirv => vulkan::needs(spec),
    }
}

/// As [`needs`](needs()), for one product and for the driver of `chip`.
pub fn needs_on(Geometry { product, spec }: Geometry<'_>, chip: &Chip) -> Result<Needs, Rejection> {
    match spec.capabilities.language {
        Language::Ptx => needs(spec).and_then(|needs| cuda::driver_needs(spec, chip).map(|()| needs)),
        Language::OpenClC => {
            spirv::depth_needs(spec, product.depth)?;
            needs(spec).and_then(|needs| spirv::driver_needs(spec, chip).map(|()| needs))
        }
        Language::Spirv => vulkan::register_needs(spec, needs(spec)?, chip),
    }
}

/// Writes the kernels of a spec that [`needs`](needs()) accepts.
pub fn program(spec: &Spec) -> Program {
    let multiplies = spec.method.series.is_none();
    let needs = multiplies.then(|| needs(spec).expect("the planner passes on only the plans that exist"));
    let recorded: Vec<_> = spec.passes().map(|pass| record(spec, needs, pass, Caller::Host)).collect();
    let (text, words, options) = match spec.capabilities.language {
        Language::Ptx => (cuda::print(spec, &recorded), Vec::new(), ""),
        Language::OpenClC => (spirv::print(spec, &recorded), Vec::new(), spirv::options(spec)),
        Language::Spirv => (String::new(), vulkan::print(spec, &recorded), ""),
    };
    #[cfg(feature = "probe")]
    let text = crate::probe::plant(text);
    let kernels: Vec<_> = recorded.into_iter().map(|(kernel, _)| kernel).collect();
    assert!(
        kernels.iter().all(|it| !it.pass.is_gemm() || needs.is_some_and(|needs| it.shared_bytes <= needs.shared_bytes)),
        "a primitive understates its needs"
    );
    let mut forms = spec.inputs.iter().chain(&spec.epilogue.outputs).chain(&spec.scattered);
    let follows_pointers = forms.any(|form| form.indirection.matrices == Matrices::Pointed);
    Program { target: spec.target, kernels, text, words, cluster: spec.launched_together(), options, follows_pointers }
}

/// Writes the header of a spec that is one kernel, in which a block multiplies one tile.
pub fn header(name: &str, signature: &Signature<'_>) -> (Kernel, String) {
    let spec = signature.spec;
    let needs = needs(spec).expect("the planner passes on only the plans that exist");
    let routine = Routine::new(name, signature, record(spec, Some(needs), Pass::Gemm(0), Caller::Device));
    let text = match spec.capabilities.language {
        Language::Ptx => cuda::header::print(&routine),
        Language::OpenClC => spirv::header::print(&routine),
        Language::Spirv => unreachable!("SPIR-V has no headers"),
    };
    (routine.kernel, text)
}

fn record(spec: &Spec, needs: Option<Needs>, pass: Pass, caller: Caller) -> (Kernel, ir::Function) {
    let threads = needs.filter(|_| pass.is_gemm()).map_or(passes::THREADS, |needs| needs.threads);
    Frame::record(spec, pass, caller, threads, |frame| match spec.capabilities.language {
        Language::Ptx => body(frame, pass, &cuda::Cuda::enter(frame, pass)),
        Language::OpenClC if spec.mma.is_scalar() => body(frame, pass, &spirv::Portable(frame)),
        Language::OpenClC => body(frame, pass, &spirv::Xmx(frame)),
        Language::Spirv => body(frame, pass, &vulkan::Vulkan(frame)),
    })
}

fn body(frame: &Frame<'_>, pass: Pass, backend: &impl Backend<Stage: 'static>) {
    #[cfg(feature = "probe")]
    if let Some(probe) = crate::probe::current() {
        return crate::probe::body(probe, frame, backend);
    }
    match pass {
        Pass::Repack(input) => repack::repack(frame, input),
        Pass::Directory => groups::directory(frame),
        Pass::Link(phase) => links::link(frame, phase),
        Pass::ScatterAdd => scatter_add::scatter_add(frame),
        Pass::Ozaki(job) => ozaki::record(frame, job),
        Pass::Gemm(step) => schedule::gemm(frame, backend, step),
        Pass::Sweep(step) => sweep::sweep(frame, step),
        Pass::Merge(step) => merge::merge(frame, step),
    }
}
