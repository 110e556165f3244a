//! Stages in shared memory for DPAS: for Arc A, which has no 2D block I/O, and for operands that break its rules.
//!
//! Threads pair up neighbouring K as they store a tile, once, so that the many sub-groups that read it find DPAS's
//! register images there and only load. Each slice is a run of such images. Only 16-bit operands can be MN-major (K
//! across lines), and a word then holds a pair of K:
//!
//! ```text
//! K along lines:    [row][8 words]                    A: one block read    B: 32 bytes for each lane
//! K across lines:   [image][8 pairs][8 or lanes rows] A: 32 bytes a lane   B: one block read
//! ```

use super::builtins::{INT4, INT8, SHORT8, compute};
use super::dpas::{ROW_BYTES, Slices, coverage, depth, vectors};
use super::sub_group;
use crate::ir::text::list;
use crate::ir::{self, Type, Value};
use crate::portable::feed::{Cover, Feed};
use crate::portable::load::Staging;
use crate::tile::{Frame, Rejection, Spec, StagedOperand, Team, need};

/// One operand's tile.
#[derive(Clone, Copy)]
struct Image {
    /// 0 for A and 1 for B.
    side: usize,
    inner: usize,
    rows: u32,
    /// The K of one slice.
    depth: u32,
    /// The rows of one vector, and its type.
    coverage: u32,
    vector: Type,
}

impl Image {
    /// The byte offset of a row and a K. All sizes are powers of two, so offsets of parts with no common bit add up.
    fn offset(self, [row, k]: [Value; 2]) -> Value {
        let within = match self.inner {
            1 => row * ROW_BYTES + k % self.depth * (ROW_BYTES / self.depth),
            _ => {
                row / self.coverage * (self.coverage * ROW_BYTES)
                    + k % self.depth / 2 * (self.coverage * 4)
                    + row % self.coverage * 4
            }
        };
        k / self.depth * (self.rows * ROW_BYTES) + within
    }

    /// The vector whose image starts at `at`.
    fn read(self, at: Value, lane: Value) -> Value {
        let half_words = self.vector == SHORT8;
        match (self.side != self.inner, half_words) {
            (true, true) => {
                compute(SHORT8, format_args!("as_short8(intel_sub_group_block_read_us8((const __local ushort*){at}))"))
            }
            (true, false) if self.vector == INT4 => {
                compute(INT4, format_args!("as_int4(intel_sub_group_block_read4((const __local uint*){at}))"))
            }
            (true, false) => {
                compute(INT8, format_args!("as_int8(intel_sub_group_block_read8((const __local uint*){at}))"))
            }
            (false, _) => {
                let own = at + (if half_words { lane / 2 } else { lane }) * ROW_BYTES;
                let words = list([0, 16].into_iter().flat_map(|part| ir::load(own + part, 16, true)));
                if half_words {
                    compute(SHORT8, format_args!("as_short8(convert_ushort8((uint8)({words}) >> {}))", lane % 2 * 16))
                } else {
                    compute(INT8, format_args!("as_int8((uint8)({words}))"))
                }
            }
        }
    }
}

fn tile_bytes(spec: &Spec, side: usize) -> u32 {
    spec.config.tile[side] * spec.config.tile[2] / depth(spec) * ROW_BYTES
}

fn stage_bytes(spec: &Spec) -> u32 {
    tile_bytes(spec, 0) + tile_bytes(spec, 1)
}

pub struct Images<'f> {
    spec: &'f Spec,
    base: Value,
    images: [Image; 2],
}

impl<'f> Images<'f> {
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        let ([m, n, k], [down, across]) = (spec.config.tile, spec.config.warps);
        need!(
            Shape,
            [m, n, k, down, across].iter().all(|size| size.is_power_of_two()),
            "with mma=dpas and copy=load, tile={m}x{n}x{k} and warps={down}x{across} must be powers of two"
        );
        Ok(stage_bytes(spec))
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let spec = frame.spec;
        let images = [0, 1].map(|side| Image {
            side,
            inner: spec.operands()[side].inner,
            rows: spec.config.tile[side],
            coverage: coverage(spec)[side],
            depth: depth(spec),
            vector: vectors(spec)[side],
        });
        Self { spec, base: frame.shared(spec.config.stages * stage_bytes(spec), 16), images }
    }

    fn tile(&self, slot: Value, side: usize) -> Value {
        self.base + slot * stage_bytes(self.spec) + side as u32 * tile_bytes(self.spec, 0)
    }
}

impl Staging for Images<'_> {
    type Stage = Slices;

    /// In an MN-major operand, a thread takes two neighbouring lines.
    fn cover(spec: &Spec, staged: StagedOperand) -> Cover {
        Cover::new(spec.team_size(), staged, if staged.form.inner == 1 { 1 } else { 2 })
    }

    fn team(&self) -> Team {
        sub_group::team(self.spec)
    }

    fn deposit(&self, slot: Value, side: usize, feed: &Feed<'_>, vectors: &[Vec<Value>]) {
        let (image, bytes) = (self.images[side], feed.vector());
        let first = self.tile(slot, side) + image.offset(feed.origin);
        let at = |step: [u32; 2]| first + image.offset(step.map(Value::from));
        let places: Vec<_> = feed.places().collect();
        if image.inner == 1 {
            return places
                .iter()
                .zip(vectors)
                .for_each(|(place, words)| ir::store(at(place.step), bytes, words, place.exists));
        }
        for (place, lines) in places.iter().step_by(2).zip(vectors.chunks(2)) {
            let interleave =
                |(&even, &odd): (&Value, &Value)| [(even & 0xffff) | (odd << 16), (even >> 16) | (odd & 0xffff_0000)];
            let pairs: Vec<_> = lines[0].iter().zip(&lines[1]).flat_map(interleave).take(bytes as usize / 2).collect();
            for (index, words) in (0..).zip(pairs.chunks(4)) {
                ir::store(at(place.step) + 16 * index, 4 * words.len() as u32, words, place.exists);
            }
        }
    }

    fn stage(&self, slot: Value, team: &Team) -> Slices {
        let (extents, images, lane) = (self.spec.warp_tile(), self.images, team.lane);
        let corner = team.warp_origin(self.spec.config.warps, extents);
        let firsts = [0, 1].map(|side| self.tile(slot, side) + corner[side] * ROW_BYTES);
        Box::new(move |k| {
            images.map(|image| {
                let rows = (0..extents[image.side]).step_by(image.coverage as usize);
                rows.map(|row| image.read(firsts[image.side] + image.offset([row.into(), k.into()]), lane)).collect()
            })
        })
    }
}
