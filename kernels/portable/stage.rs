//! A stage in shared memory: a tile of each operand, in the plan's [layout](super::layout).

use super::layout::{BANK_ROW, CHUNK, TileLayout};
use crate::ir::{self, Value};
use crate::problem::Swizzle;
use crate::tile::{Frame, PerOperand, Rejection, Spec, StagedOperand, Team, need};

/// One operand's tile in one stage.
#[derive(Clone, Copy)]
pub struct SharedTile {
    pub base: Value,
    pub layout: TileLayout,
    /// The bytes by which its first line is moved on, and those that each further line adds, modulo 16.
    pub skew: Option<[Value; 2]>,
}

impl SharedTile {
    pub fn address(self, origin: [Value; 2], step: [u32; 2]) -> Value {
        self.base + self.layout.offset(origin, step)
    }

    /// The address of an MMA's operand, whose steps share no bit with a lane's place in its warp's tile. If that tile's
    /// sides are powers of two the addition cannot carry, and swizzling the step is one XOR with a constant.
    pub fn operand_address(self, spec: &Spec, origin: [Value; 2], step: [u32; 2]) -> Value {
        if !self.layout.swizzled || !spec.warp_tile().iter().all(|side| side.is_power_of_two()) {
            return self.address(origin, step);
        }
        let [near, far] = self.layout.divide(step).map(|step| self.layout.offset([0.into(); 2], step));
        self.address(origin, [0, 0]).toggled(near) + far
    }

    /// The steps to the pieces of `bytes` of a line that the layout keeps together, and the bytes of each.
    fn pieces(self, step: [u32; 2], bytes: u32) -> (impl Iterator<Item = [u32; 2]>, u32) {
        let (TileLayout { dtype, inner, .. }, each) = (self.layout, bytes.min(self.layout.grain));
        let piece = move |index| {
            let mut step = step;
            step[inner] += index * each / dtype.bytes();
            step
        };
        ((0..bytes / each).map(piece), each)
    }

    /// The words of `bytes` of a line at an [operand's address](Self::operand_address), in the fewest reads.
    pub fn read(self, spec: &Spec, origin: [Value; 2], step: [u32; 2], bytes: u32) -> Vec<Value> {
        let (steps, each) = self.pieces(step, bytes);
        let pieces = steps.flat_map(|step| ir::load(self.operand_address(spec, origin, step), each, true));
        ir::join(&pieces.collect::<Vec<_>>(), each)
    }

    /// Writes `bytes` of a line where `guard` holds, in as few stores as there can be.
    pub fn write(self, origin: [Value; 2], step: [u32; 2], bytes: u32, words: &[Value], guard: Value) {
        let (steps, each) = self.pieces(step, bytes);
        for (index, step) in steps.enumerate() {
            let piece = match each < bytes.min(4) {
                true => &[ir::field(words, each, index)],
                false => &words[index * each as usize / 4..][..each.div_ceil(4) as usize],
            };
            ir::store(self.address(origin, step), each, piece, guard);
        }
    }
}

/// The tiles `[tile_m, tile_k]` and `[tile_n, tile_k]`, and any side streams.
pub type SharedStage = PerOperand<SharedTile>;

/// All of a team's stages.
#[derive(Clone)]
pub struct StageRing {
    base: Value,
    pub layouts: PerOperand<TileLayout>,
}

impl StageRing {
    pub fn layouts(spec: &Spec) -> PerOperand<TileLayout> {
        StagedOperand::all(spec).into_iter().map(|staged| TileLayout::of(&spec.config, staged)).collect()
    }

    fn alignment(layouts: &[TileLayout]) -> u32 {
        layouts.iter().map(|layout| layout.alignment()).fold(BANK_ROW, u32::max)
    }

    /// The bytes of the first `count` tiles of a stage.
    fn bytes(layouts: &[TileLayout], count: usize) -> u32 {
        layouts[..count].iter().map(|layout| layout.bytes().next_multiple_of(Self::alignment(layouts))).sum()
    }

    /// The shared memory of one stage, if the plan's tiles can be laid out.
    pub fn stage_bytes(spec: &Spec) -> Result<u32, Rejection> {
        let ([m, n, k], layouts) = (spec.config.tile, Self::layouts(spec));
        let sides = if spec.mma.decodes_by_thread() { &[m, k][..] } else { &[m, n, k] };
        need!(
            Shape,
            sides.iter().all(|side| side % 8 == 0) && layouts.iter().all(|layout| layout.line_bytes % CHUNK == 0),
            "each side of tile={m}x{n}x{k} must be a multiple of 8, and each line of {CHUNK} bytes"
        );
        if let swizzle @ Swizzle::Xor(xor) = spec.config.swizzle {
            let (top, largest) =
                (xor.base + xor.shift + xor.bits - 1, layouts[..2].iter().map(|tile| tile.lines * tile.line_bytes));
            let largest = largest.fold(0, u32::max);
            need!(
                Shape,
                largest > 1 << top,
                "swizzle={swizzle} reads bit {top} of an offset, but tile={m}x{n}x{k} has only {largest} bytes of an \
                 operand: use smaller numbers"
            );
        }
        Ok(Self::bytes(&layouts, layouts.len()))
    }

    pub fn new(frame: &Frame<'_>) -> Self {
        let layouts = Self::layouts(frame.spec);
        let bytes = frame.spec.config.stages * Self::bytes(&layouts, layouts.len());
        let (teams, team) = (frame.spec.tiles_per_block(), Team::block(frame.spec, frame.thread).index);
        Self { base: frame.shared(teams * bytes, Self::alignment(&layouts)) + team * bytes, layouts }
    }

    pub fn stage(&self, index: impl Into<Value>) -> SharedStage {
        let base = self.base + index.into() * Self::bytes(&self.layouts, self.layouts.len());
        let tile =
            |(before, &layout)| SharedTile { base: base + Self::bytes(&self.layouts, before), layout, skew: None };
        self.layouts.iter().enumerate().map(tile).collect()
    }
}
