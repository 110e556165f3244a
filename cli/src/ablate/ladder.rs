//! The ladder: from a naive kernel to the best plan, one optimisation a rung. It climbs only through what the best plan
//! has or builds on, so it follows the chip, the type and the shape.

use anygemm::Plan;
use anygemm::plan::{CopyKind, MmaKind, ReduceKind, Repack, Swizzle};

use super::optimisations::*;
use super::variants::{Search, Variant, fields};

/// The plan fields with every optimisation off. The planner chooses any other field on each rung.
const NAIVE_FIELDS: &str = "tile=16x16x16,warps=4x2,teams=1,copy=load,coalesce=0,stages=1,cluster=1x1,raster=1,\
                            persistent=0,swizzle=0,pad=0,store=direct,defer=0,split=1,swap=0,repack=none,\
                            overlap=0,evict=none,grf=normal";
/// The fields that the planner may change to make a rung feasible.
const LOOSE: &[&str] =
    &["warps", "tile", "stages", "repack", "vector", "swizzle", "pad", "store", "swap", "teams", "split", "grf"];
/// The fields that are chosen again when the instruction changes, since each has tiles of its own.
const TILES: &[&str] = &["tile", "warps"];

struct Ladder<'a, 'b> {
    search: &'a mut Search<'b>,
    /// The fields that stay from rung to rung.
    held: Plan,
    /// The plan of the highest rung.
    top: Plan,
    rungs: Vec<Variant>,
}

pub fn ladder(search: &mut Search<'_>) -> Vec<Variant> {
    let (best @ Plan { mma, copy, .. }, scalar) = (search.best, Some(search.scalar_mma()));
    let (swizzles, reduce) = (best.swizzle != Some(Swizzle::NONE), search.reduces().then_some(ReduceKind::Pass));
    let naive = Plan { mma: scalar, vector: Some(search.element_bytes() as u32), reduce, ..fields(NAIVE_FIELDS) };
    let mut ladder = Ladder { search, held: naive, top: Plan::default(), rungs: Vec::new() };

    ladder.rung(NAIVE, Plan::default(), &[]);
    ladder.adopt(COALESCING, &["coalesce"]);
    ladder.rung(REGISTER_TILES, Plan::default(), TILES);
    ladder.adopt(VECTORS, &["vector"]);
    if matches!(mma, Some(MmaKind::MMA_SYNC | MmaKind::WGMMA)) {
        let has_wmma = ladder.rung(TENSOR_CORES, fields("mma=wmma"), TILES);
        let (optimisation, refit) = if has_wmma { (MMA_SYNC, &[][..]) } else { (TENSOR_CORES, TILES) };
        ladder.rung(optimisation, fields("mma=mma.sync"), refit);
    } else if mma != scalar {
        ladder.rung(TENSOR_CORES, Plan { mma, ..Plan::default() }, TILES);
    }
    if swizzles {
        ladder.rung(PADDING, fields("pad=16"), &[]);
    }
    ladder.adopt(if swizzles { SWIZZLING } else { PADDING }, &["swizzle", "pad"]);
    ladder.adopt(if best.repack == Some(Repack::None) { OWN_TYPES } else { REPACKING }, &["repack"]);
    if best.stages != Some(1) {
        ladder.rung(DOUBLE_BUFFERING, fields("stages=2"), &[]);
    }
    if copy != Some(CopyKind::Load) {
        let (optimisation, first) =
            if copy == Some(CopyKind::Block) { (BLOCK_LOADS, "copy=block") } else { (ASYNC_COPIES, "copy=async") };
        ladder.rung(optimisation, fields(first), &[]);
        ladder.rung(PIPELINING, Plan::default(), &["stages"]);
        ladder.adopt(COPY_ENGINE, &["copy"]);
    }
    ladder.adopt(WGMMA, &["mma"]);
    ladder.adopt_with(LARGE_GRF, &["grf"], TILES);
    ladder.adopt_with(SWAP, &["swap"], TILES);
    ladder.adopt(TILE_SHAPE, TILES);
    ladder.adopt(STORE, &["store"]);
    ladder.adopt(STAGE_COUNT, &["stages"]);
    ladder.adopt(PERSISTENCE, &["persistent"]);
    ladder.adopt(DEFERRAL, &["defer"]);
    ladder.adopt(TEAMS, &["teams"]);
    ladder.adopt(TILE_ORDER, &["raster"]);
    ladder.adopt(CLUSTERS, &["cluster"]);
    ladder.adopt(SPLIT_K, &["split", "fixup", "stream"]);
    ladder.adopt(EVICTION, &["evict"]);
    ladder.adopt(FUSED_REDUCTION, &["reduce"]);
    ladder.adopt(OVERLAP, &["overlap"]);
    ladder.rung(REMAINDER, best, &[]);
    ladder.rungs
}

impl Ladder<'_, '_> {
    /// Adds a rung that sets the `wanted` fields and has the planner `refit` others, unless that changes nothing.
    /// Returns whether its plan is feasible.
    fn rung(&mut self, optimisation: &'static Optimisation, wanted: Plan, refit: &[&str]) -> bool {
        let held = self.held.only(|name| !refit.contains(&name));
        let rung = self.search.variant(optimisation, held, wanted, LOOSE).after(self.top);
        let exists = rung.plan.is_ok();
        if let Ok(plan) = &rung.plan {
            self.top = *plan;
            self.held = self.top.only(|name| self.held.fixes(name));
        }
        match optimisation {
            _ if exists && rung.changes == Plan::default() => {}
            NAIVE => self.rungs.push(Variant { changes: Plan::default(), obstacle: None, ..rung }),
            _ => self.rungs.push(rung),
        }
        exists
    }

    /// Adds a rung that gives some fields the best plan's values, unless they have them.
    fn adopt(&mut self, optimisation: &'static Optimisation, names: &[&str]) {
        self.adopt_with(optimisation, names, &[]);
    }

    fn adopt_with(&mut self, optimisation: &'static Optimisation, names: &[&str], refit: &[&str]) {
        let wanted = self.search.best.only(|name| names.contains(&name));
        if wanted.changed_from(self.top) != Plan::default() {
            self.rung(optimisation, wanted, refit);
        }
    }
}
