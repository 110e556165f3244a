//! Lists the plans worth costing. A field that the caller fixed has that one value. The instruction, reduction, tile,
//! teams, warps, swap, cluster, split-K and stream-K are varied, and the other fields follow from those.

use kernels::problem::{
    Capabilities, Chip, Config, DType, Evict, Fixup, Grf, MAX_CLUSTER, MAX_VECTOR, Plan, Product, ReduceKind, Repack,
    StoreKind, Swizzle,
};
use kernels::schedule::geometry::Geometry;
use kernels::tile::needs::is_crosswise;
use kernels::tile::{
    CopyDescriptor, Gate, MAX_STAGES, MmaDescriptor, Needs, Requirements, SharedLayout, Spec, StageRoom, StagedOperand,
    requirements,
};
use kernels::{generate, registry};

use super::cost;

/// The rows in a rasterisation band. This keeps the region of D that resident blocks work on about square.
const BAND_ROWS: u32 = 2048;
const MAX_RASTER: u32 = 32;
/// The fewest K steps for each block of a split-K, for it to be worth its partial sum.
const MIN_STEPS: usize = 4;
const MAX_SPLIT: usize = 1024;
/// Where threads copy the operands themselves, split-K is also tried up to this many blocks for each SM.
const CROWD: usize = 4;
/// Stream-K is tried where the last wave wastes this share, and cuts a tile into about this many parts at most.
const IDLE_PERCENT: usize = 6;
const MAX_STREAM_SPLIT: usize = 6;
/// Up to this many waves, TMA kernels are also tried without persistence, with one tile for each block.
const FEW_WAVES: usize = 4;
/// In a grouped GEMM, the average rows of a group from which swapping A and B is not tried.
const TALL_GROUP: usize = 64;
/// The ratio of bytes from which one operand counts as much larger than the other.
const MUCH_LARGER: f64 = 4.0;
/// The share of L2 whose contents survive a long run of writes.
const KEPT: f64 = 1.0 / 16.0;
/// Without TMA, a block is also tried with as many tiles at once as fill this many threads.
const FULL_BLOCK: u32 = 128;

/// Receives a candidate, and returns whether it is feasible.
pub(super) type Accept<'a> = &'a mut dyn FnMut(&Spec) -> bool;

fn choices<T>(fixed: Option<T>, open: impl IntoIterator<Item = T>) -> Vec<T> {
    fixed.map_or_else(|| open.into_iter().collect(), |fixed| vec![fixed])
}

/// Offers each candidate to `accept`: at least one, and the likeliest first.
pub(super) fn each(product: &Product, chip: &Chip, plan: Plan, accept: Accept<'_>) {
    let mut first = None;
    for (mma, copy) in instructions(chip, product, plan) {
        let is_swizzled = mma.shared_layout() == SharedLayout::Swizzled && plan.pad <= Some(0);
        let swizzle = plan.swizzle.unwrap_or(if is_swizzled { Swizzle::WIDEST } else { Swizzle::NONE });
        let config = Config {
            mma: mma.kind(),
            tile: [1; 3],
            warps: [1; 2],
            teams: 1,
            copy: copy.kind,
            stages: plan.stages.unwrap_or(2),
            cluster: [1; 2],
            raster: 1,
            persistent: plan.persistent.unwrap_or(copy.has_producer && plan.fixup != Some(Fixup::Cluster)),
            swizzle,
            pad: plan.pad.unwrap_or(if mma.shared_layout() == SharedLayout::Padded && copy.pads {
                MAX_VECTOR
            } else {
                0
            }),
            vector: plan.vector.unwrap_or(MAX_VECTOR),
            coalesce: plan.coalesce.unwrap_or(true),
            store: StoreKind::Direct,
            defer: plan.defer.unwrap_or(false),
            split: 1,
            fixup: plan.fixup.unwrap_or(Fixup::Last),
            stream: plan.stream.unwrap_or(0),
            evict: plan.evict.unwrap_or(Evict::None),
            reduce: ReduceKind::Tile,
            swap: false,
            repack: Repack::None,
            overlap: plan.overlap.unwrap_or(chip.capabilities.dependent_launch),
            grf: Grf::Normal,
        };
        let mut spec = Spec::new(product, chip, config, (mma, copy), first.as_ref());
        first.get_or_insert_with(|| spec.clone());
        let sparse = product.method.sparse.map(|sparse| sparse.input);
        for reduce in choices(plan.reduce, spec.epilogue.ways()) {
            // In a swapped grouped GEMM, a row of tiles spans several groups and shares no operand.
            let is_tall = product.groups() > 0 && product.shape[2] / product.groups() >= TALL_GROUP;
            for swap in choices(plan.swap, [false, true].into_iter().filter(|&swap| !(swap && is_tall))) {
                spec.config = Config { reduce, swap, ..config };
                for repack in choices(plan.repack, repacks(&spec, product.depth)) {
                    spec.config = Config { reduce, swap, repack, ..config };
                    if StagedOperand::all_skewed(&spec) {
                        spec.config.swizzle = plan.swizzle.unwrap_or(Swizzle::NONE);
                        let pad = if spec.config.swizzle == Swizzle::NONE { MAX_VECTOR } else { 0 };
                        spec.config.pad = plan.pad.unwrap_or(pad);
                    }
                    if plan.swap.is_some() || spec.sparsity().is_none() || sparse == Some(usize::from(swap)) {
                        with_tiles(product, chip, plan, spec.clone(), accept);
                    }
                }
            }
        }
    }
}

fn with_tiles(product: &Product, chip: &Chip, plan: Plan, mut spec: Spec, accept: Accept<'_>) {
    let (base, holds_rows, mma, copy) = (spec.config, spec.holds_rows(), spec.mma, spec.copy);
    for tile in choices(plan.tile, mma.tiles(&spec, chip, product)) {
        let threads =
            spec.lanes * plan.warps.unwrap_or_else(|| mma.warps(&spec, chip, tile, 2)[0]).iter().product::<u32>();
        let several = if copy.has_producer {
            Some(2).filter(|_| mma.is_asynchronous() && base.persistent)
        } else {
            Some(FULL_BLOCK / threads).filter(|&teams| teams > 1)
        };
        let mut crews = Vec::new();
        for teams in choices(plan.teams, [1].into_iter().chain(several)) {
            let arrangements = choices(plan.warps, mma.warps(&spec, chip, tile, teams));
            crews.extend(arrangements.into_iter().map(|warps| (teams, warps)));
        }
        for (teams, warps) in crews {
            spec.config = Config { tile, warps, teams, ..base };
            spec.config.vector = plan.vector.unwrap_or_else(|| vector(&spec));
            let grid = Geometry { product, spec: &spec }.grid();
            let pairs = [[2, 1], [1, 2]].into_iter().zip(grid).filter(|&(_, tiles)| copy.multicasts && tiles > 1);
            let mut clusters: Vec<_> = [[1, 1]].into_iter().chain(pairs.map(|(cluster, _)| cluster)).collect();
            let across = spec.ordered(grid)[1];
            if copy.multicasts && holds_rows && (3..=MAX_CLUSTER as usize).contains(&across) {
                clusters = vec![spec.ordered([1, across.next_power_of_two() as u32])];
            }
            for cluster in choices(plan.cluster, clusters) {
                let mut spec = Spec { config: Config { cluster, ..spec.config }, ..spec.clone() };
                spec.config.raster = plan.raster.unwrap_or_else(|| raster(product, &spec, chip));
                spec.config.evict = plan.evict.unwrap_or_else(|| evict(Geometry { product, spec: &spec }, chip));
                with_splits(product, chip, plan, spec, accept);
            }
        }
    }
}

/// The bytes of a thread's vector. For a row-major B it must lie in one half of a gate. The tiles of scalar
/// instructions can be too narrow for a whole vector, and some chips have no wider tile.
fn vector(spec: &Spec) -> u32 {
    let (config, b) = (spec.config, spec.form(spec.sources()[1]));
    let is_limited = spec.mma.is_scalar() && spec.copy.is_by_threads && b.inner == 1;
    let run = is_limited.then(|| Gate::of(spec, usize::from(!config.swap)).run).flatten();
    let bytes = run.map_or(MAX_VECTOR, |run| b.dtype.bytes() << run.trailing_zeros().min(MAX_VECTOR.ilog2()));
    if bytes < b.vector { bytes } else { MAX_VECTOR }
}

/// The bytes of A, of B, and of all outputs.
fn volumes(product: &Product) -> [f64; 3] {
    let bytes = |matrix| cost::bytes(product, matrix);
    [bytes(product.a), bytes(product.b), product.outputs.iter().copied().map(bytes).sum()]
}

/// The rasterisation band's height. If writes dominate and B stays in L2, tiles follow the order of D's memory.
fn raster(product: &Product, spec: &Spec, chip: &Chip) -> u32 {
    let ([a, b, written], config) = (volumes(product), spec.config);
    let along_lines = !config.swap && spec.epilogue.inner() == 1;
    let only_writes = written >= MUCH_LARGER.powi(2) * a.max(b) && b / product.batch() as f64 <= KEPT * chip.cache;
    if along_lines && only_writes { 1 } else { (BAND_ROWS / (config.tile[0] * config.cluster[0])).clamp(1, MAX_RASTER) }
}

/// The operand for L2 to evict first: one that is much the larger, if the blocks sharing it read it at once.
fn evict(geometry: Geometry<'_>, chip: &Chip) -> Evict {
    let (spec, product, [rows, columns]) = (geometry.spec, geometry.product, geometry.grid());
    let height = rows.min(spec.config.raster as usize);
    let passes = spec.ordered([height * columns <= chip.sms as usize || columns == 1, rows == height]);
    let [a, b, written] = volumes(product);
    match () {
        // With this much output, an eviction hint would let results that await write-back crowd L2.
        _ if a.max(b) / MUCH_LARGER.powi(2) < written => Evict::None,
        _ if !spec.copy.hints_eviction => Evict::None,
        _ if passes[0] && a / MUCH_LARGER >= b => Evict::A,
        _ if passes[1] && b / MUCH_LARGER >= a => Evict::B,
        _ => Evict::None,
    }
}

/// The instructions and copies that suit the chip and the type. If the plan allows none of them, it gets what it
/// asks for, so that the refusal says why.
fn instructions(
    chip: &Chip,
    product: &Product,
    plan: Plan,
) -> Vec<(&'static dyn MmaDescriptor, &'static CopyDescriptor)> {
    let dtype = product.a.dtype;
    let taking = registry::mmas().filter(|&mma| Requirements::of(mma, chip, dtype, product.method.precision).is_some());
    // Tensor cores read 16-bit floats in every layout, so nothing slower is worth costing for those.
    let needs_no_scalar = matches!(dtype, DType::Bf16 | DType::F16) && taking.clone().any(|mma| !mma.is_scalar());
    let copies = |mma: &'static dyn MmaDescriptor| {
        let suits = move |copy: &CopyDescriptor| {
            copy.pads || mma.shared_layout() != SharedLayout::Padded || plan.copy.is_some()
        };
        registry::copies(chip.target).filter(move |copy| mma.reads(copy) && suits(copy))
    };
    let allowed = |&(mma, copy): &(&dyn MmaDescriptor, &CopyDescriptor)| {
        let is_outdone = || (needs_no_scalar && mma.is_scalar()) || mma.is_outdone(product, chip, copy, plan);
        plan.mma.map_or_else(|| !is_outdone(), |fixed| fixed == mma.kind())
            && plan.copy.is_none_or(|fixed| fixed == copy.kind)
    };
    let pairs: Vec<_> =
        taking.clone().flat_map(|mma| copies(mma).map(move |copy| (mma, copy))).filter(allowed).collect();
    if !pairs.is_empty() {
        return pairs;
    }
    let mma = plan.mma.map(registry::mma).or(taking.clone().next()).expect("a scalar instruction takes each type");
    let copy = plan.copy.map(registry::copy).or(copies(mma).next()).or(registry::copies(chip.target).last());
    vec![(mma, copy.expect("every target has a copy"))]
}

/// The repacks to try: of the operands that the instruction or copy cannot read, and also of those read slowly.
fn repacks(spec: &Spec, k: usize) -> Vec<Repack> {
    // An indirect operand is never repacked merely to suit the copy instruction.
    let is_readable =
        |input: usize| spec.inputs[input].indirection.is_indirect() || (spec.copy.reads_in_place)(spec, input, k);
    let must = [0, 1].map(|input| requirements::obstacle(spec, input).is_some() || !is_readable(input));
    let should = [0, 1].map(|input| {
        let form = spec.inputs[input];
        let is_slow =
            (spec.copy.is_by_threads && form.vector < MAX_VECTOR / 2) || form.inner != spec.packed[input].inner;
        must[input] || (is_slow && !form.indirection.is_indirect())
    });
    let mut repacks = [must, should]
        .map(|[a, b]| [Repack::None, Repack::A, Repack::B, Repack::Both][usize::from(a) + 2 * usize::from(b)])
        .to_vec();
    repacks.dedup();
    repacks
}

/// Offers split-K and stream-K only where the tiles alone, or those of the last wave, would leave SMs idle.
fn with_splits(product: &Product, chip: &Chip, plan: Plan, spec: Spec, accept: Accept<'_>) {
    let (geometry, sms) = (Geometry { product, spec: &spec }, chip.sms as usize);
    let (most, tiles) = ((geometry.steps() / MIN_STEPS).clamp(1, MAX_SPLIT), geometry.tiles().max(1));
    let bounded = |splits: &[usize]| {
        let mut splits: Vec<_> = splits.iter().map(|&split| split.clamp(1, most) as u32).collect();
        splits.sort_unstable();
        splits.dedup();
        choices(plan.split, splits)
    };
    let mut offer = |split, fixup, stream| {
        let waves = tiles.saturating_mul(split as usize).div_ceil(sms);
        let must_stay = stream > 0 || spec.config.teams > 1 || spec.config.defer || spec.is_grouped();
        let stays = spec.config.persistent && fixup != Fixup::Cluster && (waves > 1 || must_stay);
        // In a memory-bound GEMM some SMs get more bandwidth. Non-persistent blocks let those take more tiles.
        let may_leave = stays && !must_stay && waves <= FEW_WAVES && geometry.grid().contains(&1);
        for persistent in choices(plan.persistent, [stays].into_iter().chain(may_leave.then_some(false))) {
            let config = Config { split, fixup, stream, persistent, ..spec.config };
            first_fit(product, chip, plan, &Spec { config, ..spec.clone() }, accept);
        }
    };
    if plan.stream.is_none_or(|stream| stream == 0) {
        let clusters = spec.copy.multicasts && spec.config.teams * spec.cluster_size() == 1;
        let fits = |&size: &u32| clusters && tiles <= (chip.sms_in_clusters(size) / size) as usize;
        let one_wave = (1..=MAX_CLUSTER).rfind(fits).unwrap_or(1) as usize;
        let [half, nearly_all, all, twice] = [sms / 2, sms * 7 / 8, sms, 2 * sms].map(|blocks| blocks / tiles);
        let crowd = if spec.copy.has_producer { 1 } else { CROWD * sms / tiles };
        for split in bounded(&[1, one_wave, half, nearly_all, all, twice, crowd]) {
            let ways = [(true, Fixup::Last), (split > 1, Fixup::Pass), (split > 1 && clusters, Fixup::Cluster)];
            let fixups = ways.into_iter().filter_map(|(suits, fixup)| suits.then_some(fixup));
            choices(plan.fixup, fixups).into_iter().for_each(|fixup| offer(split, fixup, 0));
        }
    }
    let size = spec.cluster_size() as usize;
    let workers = plan.stream.map_or(sms / size, |stream| stream as usize);
    let (waves, tail) = (tiles / size / workers.max(1), tiles / size % workers.max(1));
    let is_ragged = tail > 0 && workers - tail >= (tiles / size).saturating_mul(IDLE_PERCENT).div_ceil(100);
    if plan.stream.map_or(is_ragged && plan.split.is_none(), |stream| stream > 0) {
        // Equal parts keep the stream-K tail's tiles in step along K; one more part keeps every worker busy.
        let parts = (workers / tail.max(1)).min(MAX_STREAM_SPLIT);
        for split in bounded(&[if waves > 0 { parts.max(2) } else { parts + 1 }, parts + 1]) {
            if split > 1 || plan.stream.is_some() {
                offer(split, plan.fixup.unwrap_or(Fixup::Last), workers as u32);
            }
        }
    }
}

/// Offers `spec` with the best feasible store and the smallest feasible register file.
fn first_fit(product: &Product, chip: &Chip, plan: Plan, spec: &Spec, accept: Accept<'_>) {
    let outputs = || spec.epilogue.whole_outputs().map(|(_, form)| form);
    // FMA's lanes fill whole sectors of aligned lines by themselves.
    let (is_scalar, Capabilities { staged_stores, large_grf, .. }) = (spec.mma.is_scalar(), chip.capabilities);
    let scalar_and_unaligned =
        is_scalar && staged_stores && outputs().any(|form| form.dense && form.vector < MAX_VECTOR);
    let shared = (scalar_and_unaligned || (staged_stores && !is_scalar)).then_some(StoreKind::Shared);
    let stores = [spec.copy.bulk_store.filter(|_| !is_scalar), shared, Some(StoreKind::Direct)];
    let grf =
        plan.grf.unwrap_or_else(|| if large_grf && generate::needs(spec).is_err() { Grf::Large } else { Grf::Normal });
    for store in choices(plan.store, stores.into_iter().flatten()) {
        let mut spec = Spec { config: Config { store, grf, ..spec.config }, ..spec.clone() };
        let depths = plan.stages.map_or_else(|| stages(Geometry { product, spec: &spec }, chip), |fixed| [fixed; 3]);
        for pair in depths.windows(2).filter(|pair| pair[1] < pair[0]) {
            accept(&Spec { config: Config { stages: pair[1], ..spec.config }, ..spec.clone() });
        }
        spec.config.stages = depths[0];
        let has_waves = (Geometry { product, spec: &spec }).tiles() > chip.sms as usize;
        if plan.defer.is_none() && spec.copy.has_producer && spec.copy.bulk_store == Some(store) && has_waves {
            accept(&Spec { config: Config { defer: true, ..spec.config }, ..spec.clone() });
        }
        // When a block has an SM to itself, no other block hides its prologue.
        let is_alone =
            spec.copy.bypasses_registers && generate::needs(&spec).is_ok_and(|needs| needs.blocks_per_sm(chip) == 1);
        if plan.persistent.is_none() && is_alone && has_waves {
            accept(&Spec { config: Config { persistent: true, ..spec.config }, ..spec.clone() });
        }
        // The next store is tried too where this one may keep a second block out of the SM, may take longer to
        // transpose a few columns than to store them, or where FMA's direct stores may be coalesced already.
        let turns = outputs().all(|form| is_crosswise(&spec, form));
        let is_doubtful = (is_alone && store == StoreKind::Shared) || turns || scalar_and_unaligned;
        if accept(&spec) && !is_doubtful {
            return;
        }
    }
}

/// The stage counts worth trying with the plan's copy instruction, the largest first.
fn stages(geometry: Geometry<'_>, chip: &Chip) -> [u32; 3] {
    let spec = geometry.spec;
    // Two stages may be too small for a cluster reduction's partial sums.
    let trial = if spec.splits(Fixup::Cluster) { MAX_STAGES } else { spec.config.stages };
    let Ok(needs) = generate::needs(&Spec { config: Config { stages: trial, ..spec.config }, ..spec.clone() }) else {
        return [spec.config.stages; 3];
    };
    let needs = Needs { shared_bytes: needs.shared_bytes - trial * needs.stage_bytes, ..needs };
    (spec.copy.stages)(spec, StageRoom { chip, needs, steps: geometry.steps() })
}
