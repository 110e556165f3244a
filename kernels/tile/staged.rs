//! The matrices that pass through a plan's stages: the two operands, and the side streams of a sparse or a quantised one.

use arrayvec::ArrayVec;

use super::frame::Frame;
use super::gate::Gate;
use super::spec::Spec;
use super::tensor::Tensor;
use super::work::Work;
use crate::ir::Value;
use crate::problem::encoding::PIECE;
use crate::problem::{DType, Form, MAX_VECTOR, Slot, Stream, sparse};

/// Something for each staged operand: the kernel's M side, its N side, and then any side streams.
pub type PerOperand<T> = ArrayVec<T, 5>;

/// One matrix that passes through the stages, seen as `[rows, K]`.
#[derive(Clone, Copy)]
pub struct StagedOperand {
    slot: Slot,
    /// Whether its rows follow the kernel's M (0) or N (1).
    pub side: usize,
    pub form: Form,
    /// The operand's rows and columns in one stage.
    pub extents: [u32; 2],
    pub gate: Gate,
    pub is_indices: bool,
    /// Whether its lines are copied from the 16-byte boundary before them.
    pub skewed: bool,
    /// Whether threads that copy it go along its lines.
    pub coalesces: bool,
    /// How many of the product's rows and K one of its own stands for.
    shrink: [u32; 2],
    transposed: bool,
    /// For a stream of a quantised operand: the K that one piece covers.
    piece_depth: Option<u32>,
    /// Whether its rows are those of both halves of a gate, in turn.
    is_interleaved: bool,
}

/// Whether the plan can read a matrix of this form where its lines are aligned to their elements alone.
fn reads_skewed(spec: &Spec, form: Form) -> bool {
    let suits = matches!(form.dtype, DType::Bf16 | DType::F16) && form.dense && form.indirection.lines.is_none();
    suits && spec.copy.bypasses_registers && spec.mma.reads_skewed() && spec.config.vector == MAX_VECTOR
}

impl StagedOperand {
    pub fn all(spec: &Spec) -> PerOperand<Self> {
        let (tile, slots, sparsity) = (spec.config.tile, spec.ordered(spec.sources()), spec.sparsity());
        // One asynchronous copy is both a load and a store, so the tile's layout narrows it too.
        let grain = if spec.copy.bypasses_registers { spec.config.grain() } else { MAX_VECTOR };
        let staged = |slot, side: usize, shrink: [u32; 2], transposed| {
            let mut form = spec.form(slot);
            if form.encoding.is_some() {
                form.dtype = spec.dtypes()[side];
            }
            let form = form.limited(spec.config.vector.min(grain));
            Self {
                slot,
                side,
                form: if transposed { form.t() } else { form },
                extents: [tile[side] / shrink[0], tile[2] / shrink[1]],
                gate: Gate::of(spec, side),
                is_indices: shrink == sparse::INDEX_SHRINK,
                skewed: form.vector == 2 && reads_skewed(spec, form) && Gate::of(spec, side).run.is_none(),
                coalesces: spec.config.coalesce,
                shrink,
                transposed,
                piece_depth: None,
                is_interleaved: false,
            }
        };
        // The planner asks for these many thousand times, and an iterator's moves would triple the cost.
        let mut staged_operands = PerOperand::new();
        staged_operands.push(staged(slots[0], 0, [1, if sparsity.is_some() { 2 } else { 1 }], spec.config.swap));
        staged_operands.push(staged(slots[1], 1, [1, 1], !spec.config.swap));
        if let Some(sparse) = sparsity {
            staged_operands.push(staged(sparse.indices, 0, sparse::INDEX_SHRINK, false));
        }
        for (input, encoding) in spec.packed_encodings().into_iter().enumerate() {
            for (encoding, stream) in encoding.iter().flat_map(|&it| it.streams().map(move |stream| (it, stream))) {
                let (side, depth) = (spec.ordered([0, 1])[input], encoding.piece_columns(stream));
                let whole =
                    Self { piece_depth: Some(depth), ..staged(Slot::Stream(input, stream), side, [1, 1], input == 1) };
                let (rows, pieces) = (tile[side], tile[2].div_ceil(depth));
                if stream == Stream::Codes {
                    staged_operands[side] = Self { extents: [rows, pieces * PIECE], ..whole };
                } else {
                    // Under a gate, the rows stay as they lie in a plane.
                    let (is_interleaved, run) = (encoding.is_interleaved, whole.gate.run.map(|_| rows / 2));
                    let gate = Gate { run: run.filter(|_| !is_interleaved) };
                    staged_operands.push(Self { extents: [rows, pieces], gate, is_interleaved, ..whole });
                }
            }
        }
        staged_operands
    }

    /// The bytes of its tile.
    pub fn bytes(self) -> u32 {
        self.extents[0] * self.extents[1] * self.form.dtype.bytes()
    }

    /// Which stream of a quantised operand it is, if any.
    pub fn stream(self) -> Option<Stream> {
        if let Slot::Stream(_, stream) = self.slot { Some(stream) } else { None }
    }

    /// Whether it is made of a quantised operand's planes.
    pub fn is_planes(self) -> bool {
        self.stream().is_some_and(|stream| stream != Stream::Codes)
    }

    /// The steps of `depth` each that stage the same tile. They are several where a piece outlasts a step.
    pub fn period(self, depth: u32) -> u32 {
        self.piece_depth.map_or(1, |piece| piece.div_ceil(depth))
    }

    /// The operand's column where the step at `depth` of K starts.
    pub fn column(self, depth: Value) -> Value {
        self.piece_depth
            .map_or_else(|| depth / self.shrink[1], |piece| depth / piece * (PIECE / self.form.dtype.bytes()))
    }

    /// Whether both operands are skewed, so that no tile can be swizzled.
    pub fn all_skewed(spec: &Spec) -> bool {
        spec.copy.bypasses_registers && Self::all(spec)[..2].iter().all(|staged| staged.skewed)
    }

    pub fn tensor<'f>(self, frame: &'f Frame<'f>) -> Tensor<'f> {
        if self.transposed { frame.tensor(self.slot).t() } else { frame.tensor(self.slot) }
    }

    /// The operand's row and column where a piece of work starts.
    pub fn start(self, work: &Work) -> [Value; 2] {
        [work.origin[self.side] / self.shrink[0] * (1 + u32::from(self.is_interleaved)), self.column(work.depth)]
    }
}
