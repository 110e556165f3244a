//! The best plan, and then that plan without each of its optimisations. Only sizes that have to fit may change with
//! one; where another optimisation would have to go too, the row says so and has no time.

use anygemm::Plan;
use anygemm::plan::{CopyKind, MmaKind};

use super::optimisations::*;
use super::variants::{Search, Variant, fields};

/// The fields that depend on the instruction: its tiles, the stages that fit those, and the operands' repacking.
const FITTED: &[&str] =
    &["warps", "tile", "stages", "teams", "swap", "split", "store", "repack", "vector", "defer", "stream", "fixup"];

struct Removals<'a, 'b> {
    search: &'a mut Search<'b>,
    rows: Vec<Variant>,
}

pub fn removals(search: &mut Search<'_>) -> Vec<Variant> {
    let (best, scalar, bytes) = (search.best, search.scalar_mma(), search.element_bytes());
    let (copy, [m, n, k]) = best.copy.zip(best.tile).expect("the best plan is complete");
    let rows = vec![search.variant(BEST, best, Plan::default(), &[])];
    let mut view = Removals { search, rows };

    view.remove(TENSOR_CORES, &format!("mma={scalar}"), &[FITTED, &["copy", "grf", "evict", "cluster"]].concat());
    if best.mma == Some(MmaKind::WGMMA) {
        view.remove(WGMMA, "mma=mma.sync", FITTED);
    }
    view.remove(TILE_SHAPE, &format!("tile={}x{}x{k}", halved(m), halved(n)), &["warps", "teams", "defer"]);
    // The warps are part of the tile's shape.
    view.rows.iter_mut().filter(|row| row.optimisation == TILE_SHAPE).for_each(|row| row.obstacle = None);
    match copy {
        CopyKind::Tma => {
            view.remove(COPY_ENGINE, "copy=async", &["stages", "store", "cluster", "teams", "defer", "evict", "fixup"])
        }
        CopyKind::Async => view.remove(ASYNC_COPIES, "copy=load", &["stages", "warps"]),
        CopyKind::Block => view.remove(BLOCK_LOADS, "copy=load", &["stages", "store", "warps", "tile"]),
        _ => view.remove(DOUBLE_BUFFERING, "stages=1", &[]),
    };
    if copy != CopyKind::Load {
        view.remove(PIPELINING, if copy == CopyKind::Block { "stages=1" } else { "stages=2" }, &[]);
    }
    if matches!(copy, CopyKind::Load | CopyKind::Async) {
        view.remove(COALESCING, "coalesce=0", &[]);
        // cp.async cannot move a narrower vector.
        view.remove(
            VECTORS,
            &format!("vector={}", if copy == CopyKind::Async { bytes.max(4) } else { bytes }),
            &["warps"],
        );
    }
    if !view.remove(SWIZZLING, "swizzle=0", &[]) {
        view.remove(WIDE_SWIZZLE, "swizzle=32", &[]);
    }
    view.remove(PADDING, "pad=0", &[]);
    view.remove(REPACKING, "repack=none", &[]);
    view.remove(LARGE_GRF, "grf=normal", &["warps", "tile"]);
    view.remove(SWAP, "swap=0", &["warps", "tile", "store", "defer"]);
    view.remove(STORE, "store=direct,defer=0", &[]);
    view.remove(DEFERRAL, "defer=0", &[]);
    view.remove(PERSISTENCE, "persistent=0,defer=0", &[]);
    view.remove(TEAMS, "teams=1", &[]);
    view.remove(TILE_ORDER, "raster=1", &[]);
    view.remove(CLUSTERS, "cluster=1x1", &[]);
    view.remove(SPLIT_K, "split=1,stream=0", &["fixup"]);
    view.remove(EVICTION, "evict=none", &[]);
    if view.search.reduces() {
        view.remove(FUSED_REDUCTION, "reduce=pass", &[]);
    }
    view.remove(OVERLAP, "overlap=0", &[]);
    view.rows
}

impl Removals<'_, '_> {
    /// Adds the row with the fields that are `off`, unless the best plan has them so. False if infeasible.
    fn remove(&mut self, optimisation: &'static Optimisation, off: &str, loose: &[&str]) -> bool {
        let best = self.search.best;
        let off = fields(off).changed_from(best);
        if off == Plan::default() {
            return true;
        }
        let row = self.search.variant(optimisation, best, off, loose).after(best);
        let exists = row.plan.is_ok();
        self.rows.push(row);
        exists
    }
}

/// Half of a side of a tile, if that is above 64.
fn halved(side: u32) -> u32 {
    if side > 64 { (side / 2).next_multiple_of(32) } else { side }
}
