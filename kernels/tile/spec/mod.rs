//! The part of a product and of its plan that a kernel's text depends on. [`passes`] says which kernels it has, and
//! [`shape`] how their threads share a tile.

mod passes;
mod shape;

use super::decoder::Decoder;
use super::descriptor::{CopyDescriptor, MmaDescriptor};
use super::epilogue::Epilogue;
use super::requirements::Requirements;
use crate::problem::encoding::{Columns, Encoding};
use crate::problem::{
    Capabilities, Chip, Config, DType, Fixup, Form, INPUTS, Method, PACKED, Placement, Product, Ragged, Repeats, Slot,
    Sparsity, Target, Terms, method,
};
use std::sync::Arc;

/// Equal specs give equal text, so this keys the caches of compiled code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Spec {
    pub target: Target,
    pub capabilities: Capabilities,
    pub config: Config,
    /// The descriptors of the instructions that `config` names.
    pub mma: &'static dyn MmaDescriptor,
    pub copy: &'static CopyDescriptor,
    /// The threads of a warp: on Intel's matrix engines, of a sub-group.
    pub lanes: u32,
    pub method: Method,
    pub inputs: [Form; 2],
    /// The form in which the MMA instruction takes A and B.
    pub requirements: [Requirements; 2],
    /// The forms that A and B would have after a repack.
    pub packed: [Form; 2],
    pub epilogue: Arc<Epilogue>,
    /// The form of [`Slot::Scattered`].
    pub scattered: Option<Form>,
    /// The type that holds each part of a sum over all of K.
    pub sum_type: DType,
    /// The fewest splits of K with which the instruction's accumulators can take a whole split.
    pub unpromoted_splits: u32,
    pub batched: bool,
    pub invariant: bool,
    /// Whether every tile must walk K upwards, so that other kernels can give the same bits.
    pub ascending: bool,
}

impl Spec {
    /// The spec of `product` under `config`. It takes from `like`, if given, all that no plan decides.
    pub fn new(
        product: &Product,
        chip: &Chip,
        config: Config,
        (mma, copy): (&'static dyn MmaDescriptor, &'static CopyDescriptor),
        like: Option<&Self>,
    ) -> Self {
        // What a chip cannot use must not tell two kernels apart.
        let form = |placement: Placement| {
            let form = placement.form();
            Form { blockable: form.blockable && chip.capabilities.block_io, ..form }
        };
        let plain = || [product.a.dtype, product.b.dtype].map(Requirements::plain);
        let requirements = Requirements::of_operands(mma, chip, product).unwrap_or_else(plain);
        let (lanes, packed) = (mma.lanes(chip), [0, 1].map(|input| form(requirements[input].packed(product, input))));
        if let Some(like) = like {
            return Self { config, mma, copy, lanes, requirements, packed, ..like.clone() };
        }
        let inputs = product.inputs.iter().copied().map(form).collect();
        let outputs = (0..product.outputs.len()).map(|output| form(product.stored(output))).collect();
        Self {
            target: chip.target,
            capabilities: chip.capabilities,
            config,
            mma,
            copy,
            lanes,
            method: product.method,
            inputs: [product.a, product.b].map(form),
            requirements,
            packed,
            epilogue: Arc::new(Epilogue::new(product.graph.clone(), inputs, outputs)),
            scattered: (product.method.repeats == Repeats::Add).then(|| form(product.outputs[0])),
            sum_type: product.sum_type(),
            unpromoted_splits: product.unpromoted_splits(),
            batched: product.batch() > 1,
            invariant: product.invariant,
            ascending: product.invariant,
        }
    }

    /// The spec without the numbers that reach a kernel as arguments.
    pub fn key(&self) -> Self {
        let Config { split, stream, .. } = self.config;
        let split = if self.splits(Fixup::Cluster) { split } else { split.min(2) };
        let config = Config { raster: 1, split, stream: stream.min(1), ..self.config };
        Self { config, unpromoted_splits: if self.has_long_sum() { u32::MAX } else { 0 }, ..self.clone() }
    }

    /// Whether the K loop runs in sections, after each of which the accumulators are added to a second sum.
    pub fn has_long_sum(&self) -> bool {
        self.unpromoted_splits > if self.config.stream > 0 { 1 } else { self.config.split }
    }

    /// Whether a sum that underflows to −0 is made +0, as the zeros that fill a last step or the start of split-K's sum
    /// would make it in another kernel. Beside the fastest multiplies that costs too much, unless K is split.
    pub fn clears_zero_sign(&self) -> bool {
        self.ascending && !self.sum_type.is_integer() && (!self.mma.is_asynchronous() || self.splits(Fixup::Cluster))
    }

    pub fn is_grouped(&self) -> bool {
        matches!(self.method.ragged, Some(Ragged::Groups { .. }))
    }

    /// Whether the plan has split-K with this `fixup`.
    pub fn splits(&self, fixup: Fixup) -> bool {
        self.config.split > 1 && self.config.fixup == fixup
    }

    /// What the instruction multiplies, along the kernel's M and N. The two differ at most in sign or exponent.
    pub fn dtypes(&self) -> [DType; 2] {
        self.ordered(self.requirements.map(|requirements| requirements.dtype))
    }

    pub fn dtype(&self) -> DType {
        self.requirements[0].dtype
    }

    /// The type in which the instruction accumulates.
    pub fn accumulator_type(&self) -> DType {
        method::accumulator(self.inputs.map(|form| form.dtype))
    }

    pub fn terms(&self) -> Terms {
        Terms { dtype: self.dtype(), conjugate: self.ordered(self.method.conjugate) }
    }

    /// The sparsity of an operand that reaches the instruction compressed.
    pub fn sparsity(&self) -> Option<Sparsity> {
        self.method.sparse.filter(|sparse| !self.config.repack.inputs()[sparse.input])
    }

    /// Whether a quantised operand reaches the stage packed. Otherwise the copy decodes it.
    pub fn stages_packed(&self) -> bool {
        !self.copy.passes_registers() || self.mma.decodes_by_thread()
    }

    /// The encodings of A and B, where they reach the stages packed.
    pub fn packed_encodings(&self) -> [Option<Encoding>; 2] {
        let repacked = self.config.repack.inputs();
        [0, 1].map(|input| self.inputs[input].encoding.filter(|_| !repacked[input] && self.stages_packed()))
    }

    /// How the MMA decodes the operand along its M, if it does.
    pub fn decoder(&self) -> Option<Decoder> {
        let encoding = self.ordered(self.packed_encodings())[0].filter(|_| !self.dtype().is_fp8())?;
        Some(Decoder { encoding, to: self.dtype() })
    }

    /// Whether the MMA multiplies the codes of both operands, and scales their sums.
    pub fn scales_sums(&self) -> bool {
        self.dtype().is_fp8() && self.inputs[0].encoding.is_some()
    }

    /// Whether the K of A (0) or B (1) must be put in the order in which the other operand is stored.
    pub fn reorders(&self, input: usize) -> bool {
        self.packed_encodings()[1 - input].is_some_and(|encoding| encoding.columns == Columns::Sorted)
    }

    /// Whether the tensor cores accumulate in too few bits, so that their result is often added to f32 accumulators.
    pub fn promotes(&self) -> bool {
        self.dtype().is_fp8() || self.requirements[0].tf32x3
    }

    /// Whether the operand on that side of the kernel is MN-major, and threads transpose it as they read.
    pub fn is_transposed(&self, side: usize) -> bool {
        self.requirements[0].transposes[side] && self.operands()[side].inner == 0
    }

    /// The real matrices in a finished accumulator: the halves of a gate, or the parts of a complex product.
    pub fn planes(&self) -> u32 {
        self.epilogue.graph.halves() * self.dtype().parts()
    }

    pub fn form(&self, slot: Slot) -> Form {
        match slot {
            Slot::A => self.inputs[0],
            Slot::B => self.inputs[1],
            Slot::Stream(input, stream) => self.inputs[input].stream(stream),
            Slot::Input(index) => self.epilogue.inputs[index],
            Slot::Output(index) => self.epilogue.outputs[index],
            Slot::PackedA => self.packed[0],
            Slot::PackedB => self.packed[1],
            Slot::Scattered => self.scattered.expect("the scatter adds"),
            _ => Form::padded(self.sum_type, self.epilogue.inner()),
        }
    }

    /// Where the main loop reads A and B.
    pub fn sources(&self) -> [Slot; 2] {
        [0, 1].map(|input| if self.config.repack.inputs()[input] { PACKED[input] } else { INPUTS[input] })
    }

    /// Puts a pair for A and B, or for the user's M and N, in the kernel's order; or back.
    pub fn ordered<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.config.swap { [second, first] } else { [first, second] }
    }

    /// The forms of the kernel's operands, `[M, K]` and `[N, K]`.
    pub fn operands(&self) -> [Form; 2] {
        let [a, b] = self.sources().map(|slot| self.form(slot).limited(self.config.vector));
        self.ordered([a, b.t()])
    }
}
