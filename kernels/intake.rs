//! What each instruction takes on each chip, and so what a repack has to make of a factor.

use super::cuda::chips::{Architecture, since};
use super::cuda::isa::Ptx;
use super::method::Precision;
use super::needs::{Rejection, need};
use super::plan::{CopyKind, MmaKind};
use super::spec::Spec;
use super::spirv::chips::Xe;
use super::{DType, Target};

/// The form in which an instruction takes a factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Intake {
    pub dtype: DType,
    /// Whether K must run along lines.
    pub k_major: bool,
    /// Whether the factor along the kernel's M, and that along its N, is free of that rule.
    pub turns: [bool; 2],
    /// Whether it is faster with K across lines, so that a repack lays a factor out like that.
    pub across: bool,
    /// Whether a 2D block read that pairs up K across lines needs an even K. A repack then adds a line of zeros.
    pub even_k: bool,
    /// Whether each factor is split in an upper and a lower half, and K holds three products of those.
    pub thirds: bool,
    /// Whether it can take a 2:4 factor as it is.
    pub sparse: bool,
}

impl Intake {
    /// None if `mma` cannot multiply such factors on `target`, even after a repack. On NVIDIA, a form of the
    /// instruction that is newer than `ptx` does not count.
    pub fn of(target: Target, ptx: Ptx, mma: MmaKind, dtype: DType, precision: Precision) -> Option<Self> {
        use DType::*;
        let xmx = Xe::of(target).and_then(|xe| xe.matrix_lanes);
        let native = match (mma, dtype) {
            (MmaKind::Fma, _) => !dtype.is_integer(),
            (MmaKind::Dp4a, _) => dtype.is_integer(),
            (_, F32) if precision == Precision::Full => false,
            (MmaKind::Wgmma, F64 | C32 | C64) => false,
            (MmaKind::Wgmma, _) => Architecture::of(target).is_some_and(Architecture::has_wgmma),
            (MmaKind::MmaSync, F16 | I8 | U8 | Ci8 | Cu8) => since(target, [7, 5]),
            (MmaKind::MmaSync, Bf16 | F32 | F64 | C64) | (MmaKind::Wmma, Bf16) => since(target, [8, 0]),
            (MmaKind::MmaSync, E4m3 | E5m2) => since(target, [8, 9]) && ptx >= Ptx::FP8_MMA_SYNC,
            (MmaKind::Wmma, F16) => since(target, [7, 0]),
            (MmaKind::Dpas, Bf16 | F16 | I8 | U8 | Ci8 | Cu8) => xmx.is_some(),
            (MmaKind::Dpas, F32) => Xe::of(target).is_some_and(|xe| xe.tf32),
            _ => false,
        };
        if !native {
            // f16 holds every 8-bit float.
            return dtype
                .is_fp8()
                .then(|| Self::of(target, ptx, mma, F16, precision))
                .flatten()
                .filter(|_| !mma.is_scalar());
        }
        let is_tf32 = dtype == F32 && precision == Precision::Tf32;
        Some(Self {
            dtype,
            k_major: !mma.is_scalar() && matches!(dtype.part().bytes(), 1 | 4),
            turns: [is_tf32 && matches!(mma, MmaKind::Wgmma | MmaKind::MmaSync), is_tf32 && mma == MmaKind::MmaSync],
            // Vectors along K put both factors of a product in one bank of NVIDIA's registers.
            across: mma == MmaKind::Fma && dtype == F32 && Architecture::of(target).is_some(),
            even_k: mma == MmaKind::Dpas && Xe::of(target).is_some_and(Xe::needs_even_transform),
            thirds: !mma.is_scalar() && precision == Precision::Tf32x3,
            sparse: match mma {
                MmaKind::Wgmma => ptx >= Ptx::SPARSE_WGMMA,
                MmaKind::MmaSync => since(target, [8, 0]),
                _ => false,
            },
        })
    }

    /// For an instruction that has none, which [`needs`] refuses.
    pub fn unchanged(dtype: DType) -> Self {
        Self { dtype, k_major: false, turns: [false; 2], across: false, even_k: false, thirds: false, sparse: false }
    }
}

/// Why the plan's instruction cannot take A (0) or B (1) without a repack.
pub fn obstacle(spec: &Spec, input: usize) -> Option<&'static str> {
    let (intake, form) = (spec.intakes[input], spec.inputs[input]);
    let sparse = spec.method.sparse.is_some_and(|sparse| sparse.input == input);
    let turned = spec.ordered(intake.turns)[input];
    let obstacles = [
        (intake.dtype != form.dtype, "widened to f16"),
        (intake.thirds, "split in halves"),
        (intake.k_major && form.inner == input && !turned, "with K along its lines"),
        (sparse && (!intake.sparse || (input == 1 && spec.epilogue.graph.gated)), "decompressed"),
    ];
    obstacles.into_iter().find_map(|(applies, what)| applies.then_some(what))
}

/// Whether the plan's 2D block reads would lose the last of an odd K in A (0) or B (1), unless that is repacked.
pub fn loses_last_k(spec: &Spec, input: usize, k: usize) -> bool {
    let transformed = spec.ordered([0, 1])[1] == input && spec.inputs[input].inner == input;
    spec.config.copy == CopyKind::Block && spec.intakes[input].even_k && transformed && k % 2 == 1
}

/// The plan's instruction must take the factors as they reach it.
pub fn needs(spec: &Spec) -> Result<(), Rejection> {
    let (mma, target, dtype) = (spec.config.mma, spec.target, spec.inputs[0].dtype);
    // An older PTX changes the form in which an instruction takes a type, and never whether it does.
    let takes = |mma| Intake::of(target, Ptx::NEWEST, mma, dtype, spec.method.precision).is_some();
    need!(
        Mechanism,
        takes(mma),
        "mma={mma} does not take {dtype} on {target}: use mma={}",
        MmaKind::ALL.into_iter().filter(|&mma| takes(mma)).map(|mma| mma.to_string()).collect::<Vec<_>>().join(" or ")
    );
    for (input, name) in ["A", "B"].into_iter().enumerate().filter(|&(input, _)| !spec.config.repack.inputs()[input]) {
        let obstacle = obstacle(spec, input);
        need!(Operands, obstacle.is_none(), "mma={mma} takes {name} {}: allow repack", obstacle.unwrap_or_default());
    }
    need!(
        Operands,
        spec.sparsity().is_none_or(|sparse| sparse.input == usize::from(spec.config.swap)),
        "a sparse instruction takes its 2:4 factor along M: use swap={}",
        u32::from(!spec.config.swap)
    );
    Ok(())
}
