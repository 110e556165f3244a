//! The staged epilogue store: results pass through shared memory, in boxes of 16 rows by one swizzle span. Each warp
//! has its own, and so waits for no other. TMA empties them while the warp multiplies again, or else the warp does, in
//! whole lines. Where D's lines run along the kernel's M, a box is transposed as it is filled, to lines of 16 elements.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use super::accumulator::{BLOCK, IN_BLOCK, THREAD_LAYOUT};
use super::chips::since;
use super::deferred_stores::DeferredStores;
use super::instructions as ptx;
use super::instructions::STAGE_ALIGNMENT;
use super::tensor_map::{Mapped, fence_shared, wait_until_reading};
use crate::ir::text::list;
use crate::ir::{self, Value};
use crate::portable::layout::{BANK_ROW, TileLayout};
use crate::portable::scalar;
use crate::portable::stage::{SharedStage, SharedTile};
use crate::problem::{Form, MAX_EXTENT, MAX_VECTOR, Slot, StoreKind};
use crate::tile::needs::{bulk_outputs, bulk_store, is_crosswise};
use crate::tile::{
    Consumer, Copier, Fragment, Frame, Gate, Offset, Rejection, Spec, Team, Tensor, ThreadValueLayout, TileScheduler,
    WARP, need,
};

/// The boxes of one warp, where TMA empties them.
const RING_BOXES: u32 = 2;
/// The fewest columns of a box: those that one stmatrix writes.
const WRITTEN: u32 = 2 * BLOCK[1];
/// The most columns of a box: those that an epilogue hands over at once.
const MAX_COLUMNS: u32 = 64;

pub struct StagedStore<'f> {
    frame: &'f Frame<'f>,
    base: Value,
    /// The boxes that a tile's code has filled so far.
    filled: Cell<u32>,
    deferred_stores: OnceCell<DeferredStores>,
}

/// One lane's part of a box: where that goes, and the words of each instruction that fills it.
pub struct DeferredStore<Register> {
    pub coordinates: Vec<Register>,
    pub words: Vec<Vec<Register>>,
}

/// The test that an output must pass, and its wording. TMA writes whole 16 bytes, also past the end of a line.
fn rules(spec: &Spec) -> (fn(Form) -> bool, &'static str) {
    match spec.config.store {
        StoreKind::Tma => {
            (|form| form.mappable && form.vector == MAX_VECTOR, "in lines that start and end on 16 bytes")
        }
        _ => (|form| form.dense, "in dense lines"),
    }
}

fn slots(spec: &Spec) -> impl Iterator<Item = Slot> {
    bulk_outputs(spec, rules(spec).0)
}

/// Each staged output with each of its halves. In a gated graph, an output as wide as the product has two.
fn halves(spec: &Spec) -> impl Iterator<Item = (Slot, u32)> {
    let stores = spec.epilogue.graph.stores.iter().map(|store| (Slot::Output(store.output), store.half));
    stores.filter(|&(output, _)| slots(spec).any(|slot| slot == output))
}

fn thread_layout(spec: &Spec) -> ThreadValueLayout {
    if spec.mma.is_scalar() { scalar::thread_layout(spec) } else { THREAD_LAYOUT }
}

/// The layout of one box of an output in shared memory.
fn layout(spec: &Spec, slot: Slot) -> TileLayout {
    let dtype = spec.form(slot).dtype;
    let span =
        TileLayout::new(dtype, 1, [BLOCK[0], spec.part_columns()], BANK_ROW.min(MAX_COLUMNS * dtype.bytes())).span;
    let columns = 1 << (span / dtype.bytes()).trailing_zeros();
    TileLayout::new(dtype, usize::from(!is_crosswise(spec, spec.form(slot))), [BLOCK[0], columns], span)
}

fn columns(layout: TileLayout) -> u32 {
    [layout.lines, layout.span / layout.dtype.bytes()][layout.inner]
}

/// The boxes of a warp's tile that its `spare` registers can keep.
pub fn deferred(spec: &Spec, spare: u32) -> Result<Range<u32>, Rejection> {
    let [m, n, k] = spec.config.tile;
    let (mut halves, words) = (halves(spec), |layout: TileLayout| layout.bytes() / WARP / 4);
    let layout = halves.next().map(|(slot, _)| layout(spec, slot)).filter(|layout| layout.dtype.bytes() > 1);
    need!(
        Operands,
        layout.is_some() && halves.next().is_none(),
        "defer=1 needs one output, of 16 bits or more, and with a gate half as wide as the product"
    );
    let boxes = layout.map_or(0, |layout| {
        spec.covered()[0] / spec.config.warps[0] / BLOCK[0] * spec.part_columns() / columns(layout)
    });
    let kept = layout.map_or(0, |layout| spare / (words(layout) + 1)).min(boxes);
    need!(Resources, kept > 0, "tile={m}x{n}x{k} leaves no registers for defer=1: use defer=0");
    Ok(boxes - kept..boxes)
}

/// The bytes of the largest box, and of all that one warp has.
fn sizes(spec: &Spec) -> [u32; 2] {
    let largest = slots(spec).map(|slot| layout(spec, slot).bytes()).fold(0, u32::max);
    [largest, if spec.config.store == StoreKind::Tma { RING_BOXES * largest } else { largest }]
}

impl<'f> StagedStore<'f> {
    /// The shared memory that it takes. It is claimed first, and may leave a gap before the stages.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        let (store, (keeps_rules, rules)) = (spec.config.store, rules(spec));
        if store == StoreKind::Direct {
            return Ok(0);
        }
        bulk_store(spec, keeps_rules, rules)?;
        Gate::of(spec, 0).needs(BLOCK[0], "a store through shared memory")?;
        let [height, width] = [spec.warp_tile()[0], spec.part_columns()];
        need!(
            Shape,
            height.is_multiple_of(BLOCK[0]) && width.is_multiple_of(WRITTEN),
            "store={store} needs multiples of {} rows and {WRITTEN} columns of D in each warp, not {height} and {width}: \
             use fewer warps, or store=direct",
            BLOCK[0]
        );
        let period = thread_layout(spec).period(1);
        need!(
            Shape,
            slots(spec).all(|slot| columns(layout(spec, slot)) >= period),
            "store={store} cannot hold the {period} columns that mma={} writes at once: use store=direct",
            spec.config.mma
        );
        Ok((spec.summing_warps() * sizes(spec)[1]).next_multiple_of(STAGE_ALIGNMENT))
    }

    pub fn new(frame: &'f Frame<'f>) -> Option<Self> {
        let bytes = Self::needs(frame.spec).ok().filter(|&bytes| bytes > 0)?;
        Some(Self {
            frame,
            base: frame.shared(bytes, STAGE_ALIGNMENT),
            filled: Cell::new(0),
            deferred_stores: OnceCell::new(),
        })
    }

    /// Sets aside the deferred stores' registers. Call it after the warp has grown its registers, or they would spill.
    pub fn open(&self) {
        let spec = self.frame.spec;
        if let Some((slot, boxes)) = slots(spec).next().zip(super::deferred(spec).ok().flatten()) {
            let (layout, rank) = (layout(spec, slot), self.map(self.frame.tensor(slot)).rank());
            let groups = writes(spec, layout).len();
            self.deferred_stores.get_or_init(|| {
                DeferredStores::new(boxes, rank, [groups, (layout.bytes() / WARP / 4) as usize / groups])
            });
        }
    }

    fn map(&self, to: Tensor<'_>) -> Mapped<'f> {
        let layout = layout(self.frame.spec, to.slot);
        Mapped::new(self.frame, to, layout.lines, layout)
    }

    pub fn maps(&self) -> impl Iterator<Item = Mapped<'f>> {
        let spec = self.frame.spec;
        let mapped = halves(spec).filter(|_| spec.config.store == StoreKind::Tma);
        mapped.map(|(slot, half)| self.map(self.frame.tensor(slot).half(half)))
    }

    /// Stores a `fragment` in the instruction's layout, or in its transpose where the operands are swapped.
    pub fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        let spec = self.frame.spec;
        if !slots(spec).any(|slot| slot == to.slot) {
            return fragment.store(to);
        }
        let (given, fragment) = (fragment, if spec.config.swap { fragment.clone().t() } else { fragment.clone() });
        let (layout, by_tma) = (layout(spec, to.slot), spec.config.store == StoreKind::Tma);
        let (registers, within) = (fragment.registers(), thread_layout(spec).origin(team.lane));
        let mut origin = [0, 1].map(|axis| {
            if by_tma { ptx::from_first_lane(fragment.origin[axis]) } else { fragment.origin[axis] - within[axis] }
        });
        if by_tma && spec.is_grouped() {
            // TMA would write on into the next group, so boxes at a group's end go from registers, and TMA gets a place
            // outside D.
            let (side, each) = if spec.config.swap { (1, columns(layout)) } else { (0, BLOCK[0]) };
            let rows = || given.offsets.iter().map(|[row, _]| row / each * each);
            let (room, first) = ((team.uniform)(to.room(spec.ordered(origin))[0]), rows().min().unwrap_or(0));
            let inside = room.ge(rows().fold(0, u32::max) + each);
            ir::when(!inside & room.gt(first), || given.store(to));
            origin[side] = inside.select(origin[side], MAX_EXTENT as u32);
        }
        let starts =
            fragment.offsets.iter().filter(|[row, column]| row % BLOCK[0] == 0 && column % columns(layout) == 0);
        for &[row, column] in starts {
            let (index, corner) = (self.filled.replace(self.filled.get() + 1), [origin[0] + row, origin[1] + column]);
            if index == 0 {
                self.deferred_stores
                    .get()
                    .iter()
                    .for_each(|deferred_stores| deferred_stores.all(self.issue_deferred(team)));
            }
            let pack = |places: Vec<Offset>| {
                fragment.pack(layout.dtype, places.iter().map(|[y, x]| registers[&[row + y, column + x]]))
            };
            let words: Vec<_> = writes(spec, layout).into_iter().map(pack).collect();
            if !by_tma {
                let tile = self.fill(team, index, layout, &words);
                ptx::sync_warp();
                store_box(tile, team.lane, to.by_lines(), corner);
                continue;
            }
            let corner = [corner[1 - layout.inner], corner[layout.inner]];
            let deferred_store = DeferredStore { coordinates: self.map(to).coordinates(to, corner), words };
            match self.deferred_stores.get() {
                Some(deferred_stores) if index >= deferred_stores.first => deferred_stores.keep(index, deferred_store),
                _ => self.issue(team, to, index, deferred_store),
            }
        }
    }

    /// Writes a tile's `index`th box to shared memory, once its place there is free.
    fn fill(&self, team: &Team, index: u32, layout: TileLayout, words: &[Vec<Value>]) -> SharedTile {
        let (spec, [box_bytes, warp_bytes]) = (self.frame.spec, sizes(self.frame.spec));
        let (own, boxes) =
            (self.base + (team.index * (team.size / WARP) + team.warp) * warp_bytes, warp_bytes / box_bytes);
        // Every tile starts at the first place, whichever the tile before it ended in.
        if index == 0 || index >= boxes {
            if spec.config.store == StoreKind::Tma {
                wait_until_reading(if index == 0 { 0 } else { boxes - 1 });
            }
            ptx::sync_warp();
        }
        let (to, lane) = (SharedTile { base: own + index % boxes * box_bytes, layout, skew: None }, team.lane);
        for (places, words) in writes(spec, layout).into_iter().zip(words) {
            if has_stmatrix(spec, layout) {
                store_matrices(to, lane, places[0], words);
            } else {
                ir::store(
                    to.address(thread_layout(spec).origin(lane), places[0]),
                    places.len() as u32 * layout.dtype.bytes(),
                    words,
                    true,
                );
            }
        }
        to
    }

    /// Fills a box and issues its TMA store.
    fn issue(
        &self,
        team: &Team,
        to: Tensor<'_>,
        index: u32,
        DeferredStore { coordinates, words }: DeferredStore<Value>,
    ) {
        let tile = self.fill(team, index, layout(self.frame.spec, to.slot), &words);
        fence_shared();
        ptx::sync_warp();
        ir::when(ptx::elect_one(), || self.map(to).store(&coordinates, tile.base));
    }

    /// A function that [issues](Self::issue) a deferred store.
    fn issue_deferred(&self, team: &Team) -> impl Fn(u32, DeferredStore<Value>) {
        let slot = slots(self.frame.spec).next().expect("a staged store has an output");
        move |index, deferred_store| self.issue(team, self.frame.tensor(slot), index, deferred_store)
    }

    /// Issues one deferred store of the previous tile, if any is left.
    pub fn catch_up(&self, team: &Team) {
        self.deferred_stores.get().iter().for_each(|deferred_stores| deferred_stores.next(self.issue_deferred(team)));
    }

    /// Issues the last deferred stores and waits for TMA, since a block must outlive the reads of its shared memory.
    pub fn flush(&self, team: &Team) {
        self.deferred_stores.get().iter().for_each(|deferred_stores| deferred_stores.all(self.issue_deferred(team)));
        if self.frame.spec.config.store == StoreKind::Tma {
            wait_until_reading(0);
        }
    }
}

/// A copy whose results leave through a staged epilogue store, if the plan has one.
pub struct WithStagedStore<'f, C>(pub Option<StagedStore<'f>>, pub C);

impl<C: Copier<SharedStage>> Copier<SharedStage> for WithStagedStore<'_, C> {
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, SharedStage>) {
        self.1.pipeline(tiles, consume);
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        self.0.as_ref().map_or_else(|| fragment.store(to), |staged_store| staged_store.store(team, fragment, to));
    }
}

/// Copies a box to `corner` of `to`. Neighbouring lanes take neighbouring vectors of a line.
fn store_box(from: SharedTile, lane: Value, mut to: Tensor<'_>, corner: [Value; 2]) {
    to.form = to.form.limited(from.layout.bytes() / WARP);
    let (width, columns) = (to.form.width(), columns(from.layout));
    let across = WARP.min(columns / width);
    let origin = [lane / across, lane % across * width];
    let rows = (0..BLOCK[0]).step_by((WARP / across) as usize);
    let starts = || (0..columns).step_by((across * width) as usize);
    let offsets =
        rows.flat_map(|row| starts().flat_map(move |start| (start..start + width).map(move |column| [row, column])));
    let places = Fragment::places([0, 1].map(|axis| corner[axis] + origin[axis]), offsets.collect());
    places.write(to, |run| ir::load(from.address(origin, places.offsets[run[0]]), to.form.vector, true));
}

fn has_stmatrix(spec: &Spec, layout: TileLayout) -> bool {
    layout.dtype.bytes() == 2 && !spec.mma.is_scalar() && since(spec.target, [9, 0])
}

/// Writes four 8 × 8 matrices at `corner`. Each lane gives one word of each, and the address of one line.
fn store_matrices(to: SharedTile, lane: Value, corner: Offset, words: &[Value]) {
    let mut start = [lane / 8 % 2 * 8, lane / 16 * 8];
    start[1 - to.layout.inner] = start[1 - to.layout.inner] + lane % 8;
    let (line, transpose) = (to.address(start, corner), if to.layout.inner == 0 { ".trans" } else { "" });
    ir::intrinsic(format!("stmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 [{line}], {{{}}}", list(words)));
}

/// A lane's places in a box, for each instruction that fills it.
fn writes(spec: &Spec, layout: TileLayout) -> Vec<Vec<Offset>> {
    let (thread_layout, bytes) = (thread_layout(spec), layout.dtype.bytes());
    let (rows, columns) = (thread_layout.offsets(0, BLOCK[0]), thread_layout.offsets(1, columns(layout)));
    let runs = columns.chunks(thread_layout.runs[1] as usize).flat_map(|run| rows.iter().map(move |&row| (row, run)));
    let places: Vec<_> = runs.flat_map(|(row, run)| run.iter().map(move |&column| [row, column])).collect();
    let each = if has_stmatrix(spec, layout) {
        2 * IN_BLOCK.len()
    } else {
        thread_layout.runs[1].min(MAX_VECTOR / bytes) as usize
    };
    places.chunks(each).map(Vec::from).collect()
}
