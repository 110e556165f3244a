//! The accumulator layout that mma.sync and wgmma share. A warp holds blocks of 16 × 8; in each, lane `l` has rows
//! `l / 4` and `l / 4 + 8` of columns `2 (l % 4)` and the next.

use crate::kernels::backend::Comb;
use crate::kernels::fragment::Fragment;
use crate::kernels::ir::{Value, Variable};

/// The rows and columns of a block, and the K of one instruction on 16-bit inputs.
pub const BLOCK: [u32; 2] = [16, 8];
pub const DEPTH: u32 = 16;
/// A lane's registers in one block, in the instructions' order.
pub const IN_BLOCK: [[u32; 2]; 4] = [[0, 0], [0, 1], [8, 0], [8, 1]];

/// The lanes of a column and of a row, and the distance at which a lane's rows and its columns repeat.
pub const LANES: [Comb; 2] = [Comb { stride: 4, count: 8 }, Comb { stride: 1, count: 4 }];
pub const PERIODS: [u32; 2] = [8, 8];

/// A lane's first row and column in a block.
pub fn lane_origin(lane: Value) -> [Value; 2] {
    [lane / 4, lane % 4 * 2]
}

/// A warp's sum: strips of 16 rows, each a row of blocks.
pub struct Accumulator {
    origin: [Value; 2],
    /// The rows from one strip to the next.
    pitch: u32,
    pub strips: Vec<Vec<Variable>>,
}

impl Accumulator {
    /// Zeros for `extents` rows and columns, the first strip of which starts at `corner` in the tile.
    pub fn new(corner: [Value; 2], lane: Value, extents: [u32; 2], pitch: u32) -> Self {
        let registers = extents[1] / BLOCK[1] * IN_BLOCK.len() as u32;
        let strip = |_| (0..registers).map(|_| Variable::new(0.0)).collect();
        let within = lane_origin(lane);
        let origin = [0, 1].map(|axis| corner[axis] + within[axis]);
        Self { origin, pitch, strips: (0..extents[0] / BLOCK[0]).map(strip).collect() }
    }

    pub fn fragment(&self) -> Fragment {
        let mut fragment = Fragment { origin: self.origin, offsets: Vec::new(), values: Vec::new() };
        for (strip, registers) in (0..).zip(&self.strips) {
            for (block, registers) in (0..).zip(registers.chunks(IN_BLOCK.len())) {
                let corner = [strip * self.pitch, block * BLOCK[1]];
                fragment.offsets.extend(IN_BLOCK.map(|[row, column]| [corner[0] + row, corner[1] + column]));
                fragment.values.extend(registers.iter().map(|register| register.get()));
            }
        }
        fragment
    }
}
