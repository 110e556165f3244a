//! Where each element of an operand's tile lies in shared memory.
//!
//! A tile keeps the orientation that its operand has in global memory. Its lines are cut into *panels* that are one
//! span wide, and within a panel the 16-byte chunks of a line are XORed with the line's number, so that a column of
//! chunks covers all banks. This is also the layout that NVIDIA's TMA writes and its tensor cores read.
//!
//! ```text
//!          panel 0 (span 128)      panel 1
//! line 0   0 1 2 3 4 5 6 7         8 9 …
//! line 1   1 0 3 2 5 4 7 6         9 8 …
//! line 2   2 3 0 1 6 7 4 5
//! ```
//!
//! A tile that is padded, or has a general [`Xor`] swizzle, is one panel.

use crate::ir::Value;
use crate::problem::{Config, DType, Swizzle, Xor};
use crate::tile::{Rejection, Spec, StagedOperand, need};

/// The bytes that a swizzle keeps together.
pub const CHUNK: u32 = 16;
/// The bytes of all banks.
pub const BANK_ROW: u32 = 128;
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
    /// Whether its panels are swizzled, as TMA does it.
    pub swizzled: bool,
    /// A swizzle that TMA does not have.
    pub xor: Option<Xor>,
    /// The unused bytes after each line.
    pub pad: u32,
    /// The most bytes that one access may move: see [`Config::grain`].
    pub grain: u32,
}

impl TileLayout {
    /// A tile of `extents`, swizzled across the most bytes, up to `swizzle`, that divide its lines.
    pub fn new(dtype: DType, inner: usize, extents: [u32; 2], swizzle: u32) -> Self {
        let line_bytes = extents[inner] * dtype.bytes();
        let widest = swizzle.min(1 << line_bytes.trailing_zeros());
        let swizzled = widest > CHUNK;
        let span = if swizzled { widest } else { line_bytes };
        Self { dtype, inner, lines: extents[1 - inner], line_bytes, span, swizzled, xor: None, pad: 0, grain: CHUNK }
    }

    /// The layout of a staged operand's tile under a plan.
    pub fn of(
        config: &Config,
        staged @ StagedOperand { form, extents, is_indices, skewed, .. }: StagedOperand,
    ) -> Self {
        let spanned = |span| Self::new(form.dtype, form.inner, extents, span);
        let plain = spanned(0);
        match config.swizzle {
            // A swizzle needs whole periods of lines, which a few tokens do not fill.
            _ if is_indices || staged.is_planes() || !plain.lines.is_multiple_of(SWIZZLE_LINES) => plain,
            _ if skewed => Self { pad: config.pad.max(CHUNK), ..plain },
            Swizzle::Span(span) => Self { pad: config.pad, grain: config.grain(), ..spanned(span) },
            // On lines of one span, these numbers are TMA's own swizzle.
            Swizzle::Xor(Xor { bits: bits @ 1..=3, base: 4, shift: 3 }) if plain.line_bytes == CHUNK << bits => {
                spanned(plain.line_bytes)
            }
            Swizzle::Xor(xor) => Self { xor: Some(xor), grain: config.grain(), ..plain },
        }
    }

    /// The bytes from a line to the next.
    pub fn pitch(self) -> u32 {
        self.span + self.pad
    }

    pub fn panel_bytes(self) -> u32 {
        self.lines * self.pitch()
    }

    /// The tile's bytes, rounded up because an [`Xor`] swizzle may move the last line's bytes past its end.
    pub fn bytes(self) -> u32 {
        let moved_within = self.xor.map_or(1, |xor| 1 << (xor.base + xor.bits));
        (self.lines * (self.line_bytes + self.pad)).next_multiple_of(moved_within)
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
        if let Some(Xor { bits, base, shift }) = self.xor {
            let (step, period) = (self.plain_offset(step.map(Value::from)), 1 << (base + shift + bits));
            let near = self.plain_offset(origin) + step % period;
            return (near ^ ((near >> shift) & (((1 << bits) - 1) << base))) + step / period * period;
        }
        if !self.swizzled {
            return self.plain_offset(origin) + self.plain_offset(step.map(Value::from));
        }
        let [near, far] = self.divide(step);
        let near = self.plain_offset([0, 1].map(|axis| origin[axis] + near[axis]));
        (near ^ ((near / BANK_ROW) % (self.span / CHUNK) * CHUNK)) + self.plain_offset(far.map(Value::from))
    }

    /// A step as what lies within one period of the swizzle, and whole periods.
    pub(super) fn divide(self, step: [u32; 2]) -> [[u32; 2]; 2] {
        let period = |axis| if axis == self.inner { self.span / self.dtype.bytes() } else { SWIZZLE_LINES };
        let near = [0, 1].map(|axis| step[axis] % period(axis));
        [near, [0, 1].map(|axis| step[axis] - near[axis])]
    }
}

/// Checks that the layout keeps together the `bytes` that `what` moves as one.
pub fn needs_grain(spec: &Spec, bytes: u32, what: impl std::fmt::Display) -> Result<(), Rejection> {
    let Config { swizzle, pad, .. } = spec.config;
    need!(
        Mechanism,
        pad.is_multiple_of(bytes),
        "{what} takes {bytes} aligned bytes at once, so pad={pad} must be a multiple of {bytes}"
    );
    need!(
        Mechanism,
        spec.config.grain() >= bytes,
        "{what} takes {bytes} aligned bytes at once, so the middle number of swizzle={swizzle} must be at least {}",
        bytes.ilog2()
    );
    Ok(())
}

/// Checks the rules of `swizzle` and `pad` that hold for every instruction and copy.
pub fn needs(spec: &Spec) -> Result<(), Rejection> {
    let Config { swizzle, pad, .. } = spec.config;
    need!(
        Mechanism,
        matches!(swizzle, Swizzle::Span(0 | 32 | 64 | 128) | Swizzle::Xor(_)),
        "swizzle={swizzle} must be 0, 32, 64, 128, or BxMxS as in 3x4x3"
    );
    need!(Mechanism, pad == 0 || swizzle == Swizzle::NONE, "pad={pad} needs swizzle=0, not swizzle={swizzle}");
    spec.dtypes().into_iter().try_for_each(|dtype| needs_grain(spec, dtype.bytes(), format_args!("reading {dtype}")))
}
