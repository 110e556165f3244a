//! Operand requirements: the form in which an MMA instruction takes an operand, and so what a repack must make of it.

use super::descriptor::MmaDescriptor;
use super::needs::{Rejection, need};
use super::spec::Spec;
use crate::problem::encoding::{Codes, Columns, Encoding, Scales};
use crate::problem::{Chip, Config, DType, Form, Indirection, MAX_VECTOR, Placement, Precision, Product};

/// The least K of a step with a packed operand, and the K after which the sums of two such operands are scaled.
pub const PACKED_DEPTH: u32 = 64;
const SCALED_DEPTH: u16 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Requirements {
    pub dtype: DType,
    /// Whether the operand must be K-major.
    pub k_major: bool,
    /// Whether a repack makes the operand K-major even where it need not be.
    pub prefers_k_major: bool,
    /// Whether the operand along the kernel's M, and that along its N, is exempt from `k_major`.
    pub transposes: [bool; 2],
    /// Whether the instruction is faster on an MN-major operand, so that a repack makes one.
    pub prefers_mn_major: bool,
    /// Whether a 2D block read of an MN-major operand, which pairs up K, needs an even K. A repack then adds zeros.
    pub even_k: bool,
    /// 3×TF32: whether each operand is split in an upper and a lower half, and K holds three products of those.
    pub tf32x3: bool,
    /// Whether the instruction can take a 2:4 operand without decompressing it.
    pub sparse: bool,
}

impl Requirements {
    /// The requirements of `mma` on `chip`; none if it cannot multiply such operands there, even after a repack.
    pub fn of(mma: &dyn MmaDescriptor, chip: &Chip, dtype: DType, precision: Precision) -> Option<Self> {
        let dtype = if dtype == DType::Ci4 { DType::Ci8 } else { dtype };
        // f16 holds every 8-bit float.
        let widened = || dtype.is_fp8().then(|| mma.takes(chip, DType::F16, precision)).flatten();
        mma.takes(chip, dtype, precision).or_else(widened)
    }

    /// The requirements for A and B of `product`. A quantised operand's are those of what it is decoded to.
    pub fn of_operands(mma: &dyn MmaDescriptor, chip: &Chip, product: &Product) -> Option<[Self; 2]> {
        let (of, encodings) = (|dtype| Self::of(mma, chip, dtype, product.method.precision), product.encodings());
        if encodings.iter().all(Option::is_some) && mma.scales_sums() && has_scaled_sums(product) {
            return of(DType::E4m3).map(|requirements| [requirements; 2]);
        }
        let [a, b] = [0, 1].map(|input| match (encodings[input], [product.a.dtype, product.b.dtype][input]) {
            (Some(_), dtype) if mma.is_scalar() && !mma.decodes() => of(dtype).and(Some(Self::plain(DType::F32))),
            (Some(encoding), DType::F16) if encoding.half_exponent.is_none() => None,
            (_, dtype) => of(dtype),
        });
        Some([a?, b?])
    }

    /// The requirements of an instruction that takes `dtype` in any layout.
    pub fn plain(dtype: DType) -> Self {
        let (k_major, prefers_k_major, prefers_mn_major, even_k, tf32x3, sparse) = Default::default();
        Self { dtype, k_major, prefers_k_major, transposes: [false; 2], prefers_mn_major, even_k, tf32x3, sparse }
    }

    /// The requirements of tensor cores: elements of 1 or 4 bytes are K-major, and f32 must be allowed to lose bits.
    pub fn tensor_core(dtype: DType, precision: Precision) -> Option<Self> {
        let (k_major, tf32x3) = (matches!(dtype.part().bytes(), 1 | 4), precision == Precision::Tf32x3);
        (dtype != DType::F32 || precision.is_lowered()).then_some(Self { k_major, tf32x3, ..Self::plain(dtype) })
    }

    /// The layout of the copy of A (0) or B (1) that a repack makes for the instruction.
    pub fn packed(self, product: &Product, input: usize) -> Placement {
        let source = [product.a, product.b][input];
        let (mut shape, along_k) = (product.visited(source), self.k_major || self.prefers_k_major);
        shape[3 - input] = if self.tf32x3 { 3 * product.depth.next_multiple_of(4) } else { product.depth };
        // A group may start at any row.
        let inner = match () {
            _ if along_k || (input == 0 && product.groups() > 0) => 1 - input,
            // The layout decides which thread has a column, and so the order of a row's sum.
            _ if self.prefers_mn_major && !product.invariant => input,
            _ => source.form().inner,
        };
        if self.even_k && inner == input {
            shape[3 - input] = product.depth.next_multiple_of(2);
        }
        let indirection = Indirection { per_group: source.indirection.per_group, ..Indirection::default() };
        Placement { indirection, ..Placement::padded(self.dtype, shape, inner).doubled(source.twin.is_some()) }
    }
}

/// Whether both operands are e4m3 codes along K, whose f32 scales change no more often than sums are promoted.
fn has_scaled_sums(product: &Product) -> bool {
    [product.a.form(), product.b.form().t()].iter().all(|form| {
        let suits = |encoding: Encoding| {
            (encoding.codes, encoding.scales) == (Codes::E4m3, Scales::Float(DType::F32))
                && encoding.group >= SCALED_DEPTH
        };
        form.inner == 1 && form.encoding.is_some_and(suits)
    })
}

/// Whether `mma`, which multiplies `dtype`, can take the quantised ones of these operands as they are stored.
pub fn takes_packed(mma: &dyn MmaDescriptor, dtype: DType, [a, b]: [Form; 2]) -> bool {
    match [a, b.t()].map(|form| form.encoding.map(|encoding| (encoding, form.inner))) {
        [Some((encoding, inner)), None] | [None, Some((encoding, inner))] => {
            mma.decodes()
                && (dtype.bytes() == 2 || mma.is_scalar())
                && inner == 1
                && matches!(encoding.columns, Columns::InOrder | Columns::Sorted)
        }
        [a, _] => a.is_none() || dtype.is_fp8(),
    }
}

/// Why the plan's instruction cannot take A (0) or B (1) without a repack.
pub fn obstacle(spec: &Spec, input: usize) -> Option<&'static str> {
    let (requirements, form) = (spec.requirements[input], spec.inputs[input]);
    let sparse = spec.method.sparse.is_some_and(|sparse| sparse.input == input);
    let transposes = spec.ordered(requirements.transposes)[input];
    let stays_packed = form.encoding.is_some() && spec.stages_packed();
    let obstacles = [
        (stays_packed && !takes_packed(spec.mma, spec.dtype(), spec.inputs), "dequantised, from this copy"),
        (spec.reorders(input), "in the order of the other operand's groups"),
        (
            requirements.dtype != form.dtype && form.encoding.is_none(),
            if form.dtype.is_fp8() { "widened to f16" } else { "widened to ci8" },
        ),
        (requirements.tf32x3, "split in halves"),
        (requirements.k_major && form.inner == input && !transposes, "with K along its lines"),
        (sparse && (!requirements.sparse || (input == 1 && spec.epilogue.graph.gated)), "decompressed"),
    ];
    obstacles.into_iter().find_map(|(applies, what)| applies.then_some(what))
}

/// Checks that the plan's instruction takes the operands as they reach it.
pub fn needs(spec: &Spec) -> Result<(), Rejection> {
    let mma = spec.config.mma;
    for (input, name) in ["A", "B"].into_iter().enumerate().filter(|&(input, _)| !spec.config.repack.inputs()[input]) {
        let obstacle = obstacle(spec, input);
        need!(Operands, obstacle.is_none(), "mma={mma} takes {name} {}: allow repack", obstacle.unwrap_or_default());
    }
    need!(
        Operands,
        spec.sparsity().is_none_or(|sparse| sparse.input == usize::from(spec.config.swap)),
        "a sparse instruction takes its 2:4 operand along M: use swap={}",
        u32::from(!spec.config.swap)
    );
    if spec.inputs.iter().any(|form| form.encoding.is_some()) { quantised_needs(spec) } else { Ok(()) }
}

fn quantised_needs(spec: &Spec) -> Result<(), Rejection> {
    let Config { mma, copy, swap, repack, vector, tile: [m, n, k], .. } = spec.config;
    let mut encodings = spec.inputs.iter().filter_map(|form| form.encoding);
    need!(
        Operands,
        spec.mma.is_scalar() || spec.dtype() != DType::F16 || encodings.all(|it| it.half_exponent.is_some()),
        "the weights span more than the range of the f16 that mma={mma} would take: use mma=fma, or bf16 activations"
    );
    let packed = spec.ordered(spec.packed_encodings()).map(|encoding| encoding.is_some());
    need!(
        Operands,
        packed[0] || !packed[1],
        "mma={mma} decodes its quantised operand along M: use swap={}",
        u32::from(!swap)
    );
    need!(
        Operands,
        packed == [true; 2] || !spec.scales_sums(),
        "mma={mma} takes both operands as they are, not repack={repack}"
    );
    let least = if spec.scales_sums() { SCALED_DEPTH.into() } else { PACKED_DEPTH };
    need!(
        Shape,
        !packed[0] || (k.is_power_of_two() && k >= least),
        "with copy={copy}, the K of tile={m}x{n}x{k} must be a power of two from {least} on"
    );
    need!(
        Mechanism,
        !packed[0] || vector.min(spec.config.grain()) == MAX_VECTOR,
        "with copy={copy}, a quantised operand moves in whole pieces of {MAX_VECTOR} bytes: use copy=load"
    );
    Ok(())
}
