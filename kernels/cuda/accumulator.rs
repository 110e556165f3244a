//! The accumulator layout that NVIDIA's tensor instructions share. A warp holds blocks of 16 × 8; in each, lane `l` has
//! rows `l / 4` and `l / 4 + 8` of columns `2 (l % 4)` and the next.

use crate::ir::{self, Value, Variable};
use crate::portable::stage::SharedTile;
use crate::problem::{DType, sparse};
use crate::tile::{Fragment, Spec, StridedGroup, ThreadValueLayout, WARP};

/// The rows and columns of a block.
pub const BLOCK: [u32; 2] = [16, 8];
/// The bytes of a row that one dense instruction multiplies, whatever their type.
pub const SLICE_BYTES: u32 = 32;
/// The instructions after which the tensor cores' result is promoted to the accumulator: 128 of K in fp8.
pub const PROMOTED_SLICES: usize = 4;
pub const PROMOTED_BYTES: u32 = PROMOTED_SLICES as u32 * SLICE_BYTES;
/// A lane's registers in one block, in the instructions' order.
pub const IN_BLOCK: [[u32; 2]; 4] = [[0, 0], [0, 1], [8, 0], [8, 1]];

/// The lanes of a column and of a row.
pub const LANES: [StridedGroup; 2] = [StridedGroup { stride: 4, count: 8 }, StridedGroup { stride: 1, count: 4 }];
pub const THREAD_LAYOUT: ThreadValueLayout =
    ThreadValueLayout { lanes: [LANES[0].count, LANES[1].count], runs: [1, 2] };
/// The distance at which a lane's rows and its columns repeat.
pub const PERIODS: [u32; 2] = [THREAD_LAYOUT.period(0), THREAD_LAYOUT.period(1)];

/// One warp's accumulator.
#[derive(Clone)]
pub struct AccumulatorRegisters {
    origin: [Value; 2],
    /// The rows from one strip to the next.
    pitch: u32,
    /// For each strip of 16 rows, the registers of each accumulator: a row of blocks.
    pub strips: Vec<Vec<Vec<Variable>>>,
}

impl AccumulatorRegisters {
    /// Zeros for a warp's tile, the first strip of which starts at `corner`.
    pub fn new(spec: &Spec, corner: [Value; 2], lane: Value, pitch: u32) -> Self {
        let ([rows, columns], ty) = (spec.warp_tile(), ir::holder(spec.accumulator_type()));
        let zeros = |_| (0..columns / BLOCK[1] * IN_BLOCK.len() as u32).map(|_| Variable::zero(ty)).collect();
        let strip = |_| (0..spec.terms().accumulators()).map(zeros).collect();
        let within = THREAD_LAYOUT.origin(lane);
        let origin = [0, 1].map(|axis| corner[axis] + within[axis]);
        Self { origin, pitch, strips: (0..rows / BLOCK[0]).map(strip).collect() }
    }

    /// The registers of one block of one accumulator.
    pub fn block(&self, strip: usize, accumulator: usize, block: usize) -> &[Variable] {
        &self.strips[strip][accumulator][block * IN_BLOCK.len()..][..IN_BLOCK.len()]
    }

    /// The accumulator as fragments. `finish` makes the parts of an element from its registers.
    pub fn fragments(&self, finish: impl Fn(&[Value]) -> Vec<Value>) -> Vec<Fragment> {
        let registers =
            || (0..self.strips.len()).flat_map(|strip| (0..self.strips[0][0].len()).map(move |index| (strip, index)));
        let offset = |(strip, index): (usize, usize)| {
            let [row, column] = IN_BLOCK[index % IN_BLOCK.len()];
            [strip as u32 * self.pitch + row, (index / IN_BLOCK.len()) as u32 * BLOCK[1] + column]
        };
        let element = |(strip, index): (usize, usize)| {
            finish(&self.strips[strip].iter().map(|registers| registers[index].get()).collect::<Vec<_>>())
        };
        Fragment::places(self.origin, registers().map(offset).collect()).parts(registers().map(element))
    }
}

/// The PTX names of the accumulator's type and of the two operands' types.
pub fn type_names(spec: &Spec) -> [String; 3] {
    let [a, b] = spec.dtypes().map(|dtype| match dtype.part() {
        DType::I8 => "s8".into(),
        DType::F32 => "tf32".into(),
        part => part.to_string(),
    });
    [if spec.dtype().is_integer() { "s32".into() } else { spec.accumulator_type().to_string() }, a, b]
}

/// A lane's word of a sparse operand's indices, for the 16 rows and 64 of K at `step` from the row `corner`.
pub fn indices(tile: SharedTile, corner: Value, lane: Value, step: [u32; 2]) -> Value {
    let step = [step[0] / sparse::BLOCK[0], step[1] / sparse::BLOCK[1] * WARP];
    ir::load(tile.address([corner / sparse::BLOCK[0], lane], step), 4, true)[0]
}
