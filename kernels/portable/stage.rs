//! A stage in shared memory, and the layout of each operand's tile in it.
//!
//! A tile keeps the orientation that its operand has in global memory. Its lines are cut into *panels* that are one
//! span wide, and within a panel the 16-byte chunks of a line are XORed with the line's number, so that a column of
//! chunks covers all banks. This is also the layout that NVIDIA's copy engine writes and its tensor cores read.
//!
//! ```text
//!          panel 0 (span 128)      panel 1
//! line 0   0 1 2 3 4 5 6 7         8 9 …
//! line 1   1 0 3 2 5 4 7 6         9 8 …
//! line 2   2 3 0 1 6 7 4 5
//! ```

use crate::kernels::DType;
use crate::kernels::backend::Team;
use crate::kernels::frame::Frame;
use crate::kernels::ir::Value;
use crate::kernels::needs::{Rejection, need};
use crate::kernels::spec::Spec;
use crate::kernels::stream::{PerStream, Stream};

/// The bytes that a swizzle keeps together.
const CHUNK: u32 = 16;
/// The bytes of all banks.
const BANK_ROW: u32 = 128;
/// A swizzle repeats after this many lines.
pub const SWIZZLE_LINES: u32 = 8;

#[derive(Clone, Copy)]
pub struct TileLayout {
    pub dtype: DType,
    /// The axis along which lines run.
    pub inner: usize,
    pub lines: u32,
    pub line_bytes: u32,
    /// The bytes of a line within one panel.
    pub span: u32,
    pub swizzled: bool,
    /// The unused bytes after each line.
    pub pad: u32,
}

impl TileLayout {
    /// A tile of `extents`, swizzled across the most bytes, up to `swizzle`, that divide its lines.
    pub fn new(dtype: DType, inner: usize, extents: [u32; 2], swizzle: u32) -> Self {
        let line_bytes = extents[inner] * dtype.bytes();
        let widest = swizzle.min(1 << line_bytes.trailing_zeros());
        let swizzled = widest > CHUNK;
        let span = if swizzled { widest } else { line_bytes };
        Self { dtype, inner, lines: extents[1 - inner], line_bytes, span, swizzled, pad: 0 }
    }

    /// The bytes from a line to the next.
    pub fn pitch(self) -> u32 {
        self.span + self.pad
    }

    pub fn panel_bytes(self) -> u32 {
        self.lines * self.pitch()
    }

    pub fn bytes(self) -> u32 {
        self.lines * (self.line_bytes + self.pad)
    }

    /// What the tile's address must be a multiple of, for the swizzle to be a function of the address.
    pub fn alignment(self) -> u32 {
        if self.swizzled { self.span * SWIZZLE_LINES } else { BANK_ROW }
    }

    /// The byte offset of a position, before the swizzle.
    pub fn plain_offset(self, position: [Value; 2]) -> Value {
        let (line, byte) = (position[1 - self.inner], position[self.inner] * self.dtype.bytes());
        let within =
            if self.span == self.line_bytes { byte } else { byte / self.span * self.panel_bytes() + byte % self.span };
        line * self.pitch() + within
    }

    /// The byte offset of `origin + step`. Whole periods of `step` become a constant, so that an unrolled loop
    /// needs few address registers.
    pub fn offset(self, origin: [Value; 2], step: [u32; 2]) -> Value {
        if !self.swizzled {
            return self.plain_offset(origin) + self.plain_offset(step.map(Value::from));
        }
        let [near, far] = self.divide(step);
        let near = self.plain_offset([0, 1].map(|axis| origin[axis] + near[axis]));
        (near ^ ((near / BANK_ROW) % (self.span / CHUNK) * CHUNK)) + self.plain_offset(far.map(Value::from))
    }

    /// A step as what lies within one period of the swizzle, and whole periods.
    fn divide(self, step: [u32; 2]) -> [[u32; 2]; 2] {
        let period = |axis| if axis == self.inner { self.span / self.dtype.bytes() } else { SWIZZLE_LINES };
        let near = [0, 1].map(|axis| step[axis] % period(axis));
        [near, [0, 1].map(|axis| step[axis] - near[axis])]
    }
}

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

    /// The same for an MMA, whose steps have no bit in common with a lane's place in its warp's tile. If that tile's
    /// sides are powers of two the addition cannot carry, and the swizzle of a sum is one XOR with a constant.
    pub fn operand_address(self, spec: &Spec, origin: [Value; 2], step: [u32; 2]) -> Value {
        if !self.layout.swizzled || !spec.warp_tile().iter().all(|side| side.is_power_of_two()) {
            return self.address(origin, step);
        }
        let [near, far] = self.layout.divide(step).map(|step| self.layout.offset([0.into(); 2], step));
        self.address(origin, [0, 0]).toggled(near) + far
    }
}

/// The tiles `[tile_m, tile_k]` and `[tile_n, tile_k]`, and a sparse factor's indices.
pub type SharedStage = PerStream<SharedTile>;

/// All of a team's stages.
#[derive(Clone)]
pub struct StageRing {
    base: Value,
    pub layouts: PerStream<TileLayout>,
}

impl StageRing {
    pub fn layouts(spec: &Spec) -> PerStream<TileLayout> {
        let layout = |Stream { form, extents, is_indices, skewed, .. }| {
            let (swizzle, pad) = match () {
                _ if is_indices => (0, 0),
                _ if skewed => (0, CHUNK),
                _ => (spec.config.swizzle, spec.config.pad),
            };
            TileLayout { pad, ..TileLayout::new(form.dtype, form.inner, extents, swizzle) }
        };
        Stream::all(spec).into_iter().map(layout).collect()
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
        need!(
            Shape,
            [m, n, k].iter().all(|side| side % 8 == 0) && layouts.iter().all(|layout| layout.line_bytes % CHUNK == 0),
            "each side of tile={m}x{n}x{k} must be a multiple of 8, and each line of {CHUNK} bytes"
        );
        Ok(Self::bytes(&layouts, layouts.len()))
    }

    pub fn new(frame: &Frame<'_>) -> Self {
        let layouts = Self::layouts(frame.spec);
        let bytes = frame.spec.config.stages * Self::bytes(&layouts, layouts.len());
        let (teams, team) = (frame.spec.abreast(), Team::block(frame.spec, frame.thread).index);
        Self { base: frame.shared(teams * bytes, Self::alignment(&layouts)) + team * bytes, layouts }
    }

    pub fn stage(&self, index: impl Into<Value>) -> SharedStage {
        let base = self.base + index.into() * Self::bytes(&self.layouts, self.layouts.len());
        let tile =
            |(before, &layout)| SharedTile { base: base + Self::bytes(&self.layouts, before), layout, skew: None };
        self.layouts.iter().enumerate().map(tile).collect()
    }
}
