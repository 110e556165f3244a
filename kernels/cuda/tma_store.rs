//! Stores results through the copy engine, so that a warp is back at its multiplies before the bytes have left.
//! Each warp has its own small ring of boxes, 16 rows by one swizzle span, and so waits for no other warp.

use std::cell::Cell;

use super::accumulator::{BLOCK, IN_BLOCK, lane_origin};
use super::instructions::{self as ptx, STAGE_ALIGNMENT};
use super::tensor_map::{Mapped, fence_shared, wait_until_reading};
use crate::kernels::arguments::Slot;
use crate::kernels::backend::{Team, WARP};
use crate::kernels::fragment::{Fragment, Offset};
use crate::kernels::frame::Frame;
use crate::kernels::gate::Gate;
use crate::kernels::ir::{self, Value};
use crate::kernels::needs::{Rejection, bulk_outputs, bulk_store, need};
use crate::kernels::portable::stage::{SharedTile, TileLayout};
use crate::kernels::spec::Spec;
use crate::kernels::tensor::Tensor;
use crate::kernels::text::list;
use crate::kernels::{Form, MAX_VECTOR};

/// The shared memory of one warp's boxes.
const WARP_BYTES: u32 = 4096;
/// The columns that one stmatrix writes.
const WRITTEN: u32 = 2 * BLOCK[1];
/// The most columns of a box: those that an epilogue hands over at once.
const MAX_COLUMNS: u32 = 64;

pub struct Outbox<'f> {
    frame: &'f Frame<'f>,
    base: Value,
    /// The boxes that a tile's code has filled so far.
    filled: Cell<u32>,
}

/// The engine writes whole 16 bytes, also past the end of a line.
fn keeps_rules(form: Form) -> bool {
    form.mappable && form.vector == MAX_VECTOR
}

fn warps(spec: &Spec) -> u32 {
    spec.config.teams * spec.team_size() / WARP
}

/// The columns that each warp stores.
fn warp_columns(spec: &Spec) -> u32 {
    spec.covered()[1] / spec.config.warps[1]
}

impl<'f> Outbox<'f> {
    /// The shared memory that it takes. Stages come before it, and may leave a gap.
    pub fn needs(spec: &Spec, stages: u32) -> Result<u32, Rejection> {
        bulk_store(spec, keeps_rules, "in lines that start and end on 16 bytes")?;
        need!(Mechanism, !spec.config.mma.is_scalar(), "store=tma needs the tensor cores' layout: use store=direct");
        Gate::of(spec, 0).needs(BLOCK[0], "store=tma")?;
        let columns = warp_columns(spec);
        need!(
            Shape,
            columns.is_multiple_of(WRITTEN),
            "store=tma needs a multiple of {WRITTEN} columns in each warp, not {columns}"
        );
        Ok(warps(spec) * WARP_BYTES + if stages.is_multiple_of(STAGE_ALIGNMENT) { 0 } else { STAGE_ALIGNMENT })
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        Self { frame, base: frame.shared(warps(frame.spec) * WARP_BYTES, STAGE_ALIGNMENT), filled: Cell::new(0) }
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        bulk_outputs(self.frame.spec, keeps_rules)
    }

    pub fn takes(&self, to: Tensor<'_>) -> bool {
        self.slots().any(|slot| slot == to.slot)
    }

    /// Of one box.
    fn layout(&self, slot: Slot) -> TileLayout {
        let dtype = self.frame.spec.form(slot).dtype;
        let span =
            TileLayout::new(dtype, 1, [BLOCK[0], warp_columns(self.frame.spec)], 128.min(MAX_COLUMNS * dtype.bytes()))
                .span;
        TileLayout::new(dtype, 1, [BLOCK[0], span / dtype.bytes()], span)
    }

    fn map(&self, to: Tensor<'_>) -> Mapped<'f> {
        Mapped::new(self.frame, to, BLOCK[0], self.layout(to.slot))
    }

    pub fn maps(&self) -> impl Iterator<Item = Mapped<'f>> {
        self.slots().map(|slot| self.map(self.frame.tensor(slot)))
    }

    /// `fragment` has the tensor cores' layout, or its transpose where `to` is column-major.
    pub fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        let (fragment, layout) = (fragment.by_lines_of(to), self.layout(to.slot));
        let (registers, origin) = (fragment.registers(), fragment.origin.map(ptx::from_first_lane));
        let box_bytes = self.slots().map(|slot| self.layout(slot).bytes()).fold(0, u32::max);
        let (columns, boxes) = (layout.span / layout.dtype.bytes(), WARP_BYTES / box_bytes);
        let own = self.base + (team.index * (team.size / WARP) + team.warp) * WARP_BYTES;
        for &[row, column] in
            fragment.offsets.iter().filter(|[row, column]| row % BLOCK[0] == 0 && column % columns == 0)
        {
            // Every tile starts at the first box, whichever the tile before it ended in.
            let index = self.filled.replace(self.filled.get() + 1);
            if index == 0 || index >= boxes {
                wait_until_reading(if index == 0 { 0 } else { boxes - 1 });
                ptx::sync_warp();
            }
            let base = own + index % boxes * box_bytes;
            write_box(SharedTile { base, layout }, team.lane, |places| {
                fragment.pack(layout.dtype, places.iter().map(|[y, x]| registers[&[row + y, column + x]]))
            });
            fence_shared();
            ptx::sync_warp();
            ir::when(ptx::elect_one(), || self.map(to).store(to.batch, [origin[0] + row, origin[1] + column], base));
        }
    }

    /// A block must outlive the reads of its shared memory.
    pub fn flush(&self) {
        wait_until_reading(0);
    }
}

/// Fills a box. `words` packs this lane's elements at some places in it.
fn write_box(to: SharedTile, lane: Value, words: impl Fn(&[Offset]) -> Vec<Value>) {
    let (bytes, columns) = (to.layout.dtype.bytes(), to.layout.span / to.layout.dtype.bytes());
    let places: Vec<_> =
        (0..columns).step_by(BLOCK[1] as usize).flat_map(|block| IN_BLOCK.map(|[y, x]| [y, block + x])).collect();
    if bytes == 2 {
        for places in places.chunks(2 * IN_BLOCK.len()) {
            let (words, address) =
                (words(places), to.address([lane % BLOCK[0], lane / BLOCK[0] * BLOCK[1]], places[0]));
            ir::intrinsic(format!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{address}], {{{}}}", list(words)));
        }
        return;
    }
    for places in places.chunks(2.min(MAX_VECTOR / bytes) as usize) {
        ir::store(to.address(lane_origin(lane), places[0]), places.len() as u32 * bytes, &words(places), true);
    }
}
