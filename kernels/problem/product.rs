//! A validated request: the sizes, the placement of each matrix, and the epilogue's graph.

use std::fmt;
use std::sync::Arc;

use super::dtype::DType;
use super::encoding::Encoding;
use super::epilogue::{Graph, Stated};
use super::indirection::{Ragged, Repeats};
use super::method::{self, Method};
use super::placement::Placement;
use super::text;

/// The most K that f32 accumulators take without a second sum. That sum costs a large tile its registers, so this is
/// generous where the planner may use split-K instead. Positive data loses about 6e-9 for each element of K.
const MAX_FLOAT_DEPTH: usize = 1 << 18;
const MAX_INVARIANT_DEPTH: usize = 1 << 16;

/// A·B and its epilogue, with shapes that agree: each axis of a matrix has the product's size, or size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// Two batch axes, M and N. Under a gate N counts pairs, as it does in every matrix.
    pub shape: [usize; 4],
    /// K. A sparse operand has about half as many columns, or rows.
    pub depth: usize,
    pub a: Placement,
    pub b: Placement,
    pub method: Method,
    /// The epilogue's matrices, and then the tables: a sparse operand's indices, and those of each indirection.
    pub inputs: Vec<Placement>,
    pub outputs: Vec<Placement>,
    /// The epilogue as it is computed, and as the caller wrote it.
    pub graph: Arc<Graph>,
    pub stated: Arc<Stated>,
    /// Whether a row's bits must not depend on M or on the batch. That restricts the plan, and the order along K.
    pub invariant: bool,
    /// For the small kernels of an emulated product: the first matrix, row and column of their window.
    pub corner: [usize; 3],
}

impl Product {
    /// M, N and K.
    pub fn sizes(&self) -> [usize; 3] {
        [self.shape[2], self.shape[3], self.depth]
    }

    /// M, N and K as the caller knows them: under a gate, N counts both halves.
    pub fn whole_sizes(&self) -> [usize; 3] {
        [self.shape[2], self.shape[3] * self.graph.halves() as usize, self.depth]
    }

    pub fn batch(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// The share of its elements that are computed.
    pub fn share(&self) -> f64 {
        self.method.triangle.map_or(1.0, |triangle| triangle.share([self.shape[2], self.shape[3]]))
    }

    /// The encodings of A and B, where they are quantised.
    pub fn encodings(&self) -> [Option<Encoding>; 2] {
        [self.a.encoding(), self.b.encoding()]
    }

    /// The type that holds each part of a sum over all of K.
    pub fn sum_type(&self) -> DType {
        method::sum([self.a.dtype, self.b.dtype], self.depth)
    }

    /// The fewest splits of K with which the accumulators need no second sum.
    pub fn unpromoted_splits(&self) -> u32 {
        match self.sum_type() {
            DType::I64 => u32::MAX,
            DType::F32 => {
                self.depth.div_ceil(if self.invariant { MAX_INVARIANT_DEPTH } else { MAX_FLOAT_DEPTH }) as u32
            }
            _ => 0,
        }
    }

    /// Where the epilogue stores an output. Rows whose repeats are to be added up wait, unrounded, in a dense matrix.
    pub fn stored(&self, output: usize) -> Placement {
        let given = self.outputs[output];
        if output > 0 || self.method.repeats != Repeats::Add {
            return given;
        }
        let part = self.graph.value_type(0);
        let dtype = part.complex().filter(|_| given.dtype.is_complex()).unwrap_or(part);
        Placement::padded(dtype, self.visited(given), 1).doubled(given.twin.is_some())
    }

    /// A, B and the epilogue's inputs.
    pub fn read(&self) -> impl Iterator<Item = Placement> {
        [self.a, self.b].into_iter().chain(self.inputs.iter().copied())
    }

    /// A, B, the epilogue's inputs, and then the outputs.
    pub fn matrices(&self) -> impl Iterator<Item = Placement> {
        self.read().chain(self.outputs.iter().copied())
    }

    /// The shape of what a call touches of a matrix, without the batch axes that only repeat it.
    pub fn visited(&self, matrix: Placement) -> [usize; 4] {
        let mut shape = matrix.distinct_shape();
        if matrix.indirection.is_indirect() {
            [shape[0], shape[1]] =
                if matrix.indirection.per_group { [1, self.groups()] } else { [self.shape[0], self.shape[1]] };
        }
        matrix.indirection.lines.into_iter().for_each(|(_, axis)| shape[2 + axis] = self.shape[2 + axis]);
        shape
    }

    /// The number of groups in a grouped GEMM, and otherwise 0.
    pub fn groups(&self) -> usize {
        if let Some(Ragged::Groups { table, .. }) = self.method.ragged { self.inputs[table].shape[3] } else { 0 }
    }

    /// Whether its sums must keep one order. A product without elements has no sums.
    pub fn keeps_order(&self) -> bool {
        self.invariant && !self.shape.contains(&0)
    }

    /// Whether no output has an element and no fault can arise, as one does in a scatter into no rows.
    pub fn is_empty(&self) -> bool {
        let loses = |&output: &Placement| {
            output.indirection.is_indexed() && !self.method.padding && !self.visited(output).contains(&0)
        };
        self.outputs.iter().all(|output| output.shape.contains(&0) && !loses(output))
    }
}

/// Prints as in `bf16 4×8×2`.
impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.a.dtype, text::sizes(&self.whole_sizes()))
    }
}
