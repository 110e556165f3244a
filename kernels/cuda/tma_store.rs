//! Stores results through the copy engine, so that a warp is back at its multiplies before the bytes have left.
//! Each warp has its own small ring of boxes, 16 rows by one swizzle span, and so waits for no other warp.

use super::accumulator::{BLOCK, IN_BLOCK, lane_origin};
use super::instructions::{self as ptx, STAGE_ALIGNMENT};
use super::tensor_map::{Mapped, publish_shared, wait_until_reading};
use crate::kernels::arguments::Slot;
use crate::kernels::backend::{Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value};
use crate::kernels::needs::{Rejection, bulk_store, need};
use crate::kernels::portable::stage::{SharedTile, TileLayout};
use crate::kernels::spec::Spec;
use crate::kernels::tensor::Tensor;
use crate::kernels::text::list;
use crate::kernels::{DType, MAX_VECTOR};

/// The shared memory of one warp's boxes.
const WARP_BYTES: u32 = 4096;
/// The columns that one stmatrix writes.
const WRITTEN: u32 = 2 * BLOCK[1];

pub struct Outbox<'f> {
    base: Value,
    /// Of one box.
    layout: TileLayout,
    map: Mapped<'f>,
}

impl<'f> Outbox<'f> {
    /// The shared memory that it takes.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        // The engine writes whole 16 bytes, also past the end of a line.
        bulk_store(spec, spec.d.mappable && spec.d.vector == MAX_VECTOR, "in lines that start and end on 16 bytes")?;
        let columns = spec.warp_tile()[1];
        need!(
            Shape,
            columns.is_multiple_of(WRITTEN),
            "store=tma needs a multiple of {WRITTEN} columns in each warp, not {columns}"
        );
        Ok(spec.team_size() / WARP * WARP_BYTES + STAGE_ALIGNMENT)
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let (spec, dtype) = (frame.spec, frame.spec.d.dtype);
        let span = TileLayout::new(dtype, 1, [BLOCK[0], spec.warp_tile()[1]], 128).span;
        let layout = TileLayout::new(dtype, 1, [BLOCK[0], span / dtype.bytes()], span);
        let base = frame.shared(spec.team_size() / WARP * WARP_BYTES, STAGE_ALIGNMENT);
        Self { base, layout, map: Mapped::new(frame, frame.tensor(Slot::D), BLOCK[0], span) }
    }

    pub fn map(&self) -> Mapped<'f> {
        self.map
    }

    /// `fragment` has the tensor cores' layout, or its transpose where `to` is column-major.
    pub fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        let fragment = fragment.by_lines_of(to);
        let (registers, origin) = (fragment.registers(), fragment.origin.map(ptx::from_first_lane));
        let (columns, boxes) = (self.layout.span / self.layout.dtype.bytes(), WARP_BYTES / self.layout.bytes());
        let corners = fragment.offsets.iter().filter(|[row, column]| row % BLOCK[0] == 0 && column % columns == 0);
        for (index, &[row, column]) in (0..).zip(corners) {
            // Every tile starts at the first box, whichever the tile before it ended in.
            if index == 0 || index >= boxes {
                wait_until_reading(if index == 0 { 0 } else { boxes - 1 });
                ptx::sync_warp();
            }
            let base = self.base + team.warp * WARP_BYTES + index % boxes * self.layout.bytes();
            for first in (0..columns).step_by(WRITTEN as usize) {
                let places = [0, BLOCK[1]].into_iter().flat_map(|block| IN_BLOCK.map(|[y, x]| [y, first + block + x]));
                let values: Vec<_> =
                    places.clone().map(|[y, x]| fragment.values[registers[&[row + y, column + x]]]).collect();
                write_blocks(SharedTile { base, layout: self.layout }, team.lane, &places.collect::<Vec<_>>(), &values);
            }
            publish_shared();
            ptx::sync_warp();
            ir::when(ptx::elect_one(), || self.map.store(to.batch, [origin[0] + row, origin[1] + column], base));
        }
    }

    /// A block must outlive the reads of its shared memory.
    pub fn flush(&self) {
        wait_until_reading(0);
    }
}

/// Rounds and writes a lane's `values` of two neighbouring accumulator blocks, which lie at `places` in the box.
fn write_blocks(to: SharedTile, lane: Value, places: &[[u32; 2]], values: &[Value]) {
    let words = ir::pack(to.layout.dtype, values);
    if to.layout.dtype == DType::F32 {
        for (pair, place) in words.chunks(2).zip(places.iter().step_by(2)) {
            ir::store(to.address(lane_origin(lane), *place), 8, pair, true);
        }
    } else {
        let address = to.address([lane % BLOCK[0], lane / BLOCK[0] * BLOCK[1]], places[0]);
        ir::intrinsic(format!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{address}], {{{}}}", list(words)));
    }
}
