//! Lists the plans worth costing, in three steps. This file has the first, the *outlines*: the instruction, the copy,
//! the reduction, swap and repack, and then the tile, teams and warps. [`grids`](super::grids) lays each outline over
//! the product, and [`pipelines`](super::pipelines) completes it. A field that the caller fixed has that one value.

use kernels::problem::costs::Costs;
use kernels::problem::{
    Chip, Config, DType, Evict, Fixup, Grf, MAX_VECTOR, Plan, Product, ReduceKind, Repack, StoreKind, Swizzle,
};
use kernels::registry;
use kernels::tile::tiling::SMALL_TILE;
use kernels::tile::{
    CopyDescriptor, Gate, MmaDescriptor, Requirements, SharedLayout, Spec, StagedOperand, requirements,
};

use super::search::{Goal, Search};

/// In a grouped GEMM, the average rows of a group from which swapping A and B is not tried.
const TALL_GROUP: usize = 64;
/// Without TMA, a block is also tried with as many tiles at once as fill this many threads.
const FULL_BLOCK: u32 = 128;

/// An MMA instruction, and the copy that feeds it.
pub(crate) type Route = (&'static dyn MmaDescriptor, &'static CopyDescriptor);

/// The `fixed` value of a field, or else the `open` ones.
pub(super) fn choices<T>(fixed: Option<T>, open: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let open = fixed.is_none().then_some(open);
    fixed.into_iter().chain(open.into_iter().flatten())
}

/// Outlines that differ only in their tile, teams and warps.
pub(super) struct Group {
    /// What they share. Its config is that of none of them.
    pub spec: Spec,
    pub configs: Vec<Config>,
}

/// All outlines: at least one, and the likeliest first.
pub(super) fn groups(search: &Search<'_>) -> Vec<Group> {
    let (Search { product, chip, fixed: plan, goal, .. }, mut groups) = (*search, Vec::new());
    let mut like = match goal {
        Goal::Fastest => None,
        Goal::Member(like) | Goal::SameBits(like, _) => Some(like.clone()),
    };
    let routes = routes(chip, product, plan);
    // Only timings of the chip can show that a copy through registers wins on more than the smallest tiles.
    let small = if chip.costs == Costs::NOMINAL { SMALL_TILE } else { 4 * SMALL_TILE };
    for &route in &routes {
        let mut spec = Spec::new(product, chip, base(route, chip, plan), route, like.as_ref());
        let config = like.insert(spec.clone()).config;
        let is_open = plan.tile.is_none() && plan.stages.is_none();
        let largest = if is_open && has_direct_copy(&spec, &routes, product.depth) { small } else { u32::MAX };
        let sparse = product.method.sparse.map(|sparse| sparse.input);
        for reduce in choices(plan.reduce, spec.epilogue.clone().ways()) {
            // In a swapped grouped GEMM, a row of tiles spans several groups and shares no operand.
            let is_tall = product.groups() > 0 && product.shape[2] / product.groups() >= TALL_GROUP;
            let is_tall = is_tall && product.b.packing.is_none();
            for swap in choices(plan.swap, [false, true].into_iter().filter(|&swap| !(swap && is_tall))) {
                spec.config = Config { reduce, swap, ..config };
                for repack in choices(plan.repack, repacks(&spec, product.depth)) {
                    spec.config = Config { reduce, swap, repack, ..config };
                    if StagedOperand::all_skewed(&spec) {
                        spec.config.swizzle = plan.swizzle.unwrap_or(Swizzle::NONE);
                        let pad = if spec.config.swizzle == Swizzle::NONE { MAX_VECTOR } else { 0 };
                        spec.config.pad = plan.pad.unwrap_or(pad);
                    }
                    let is_along_m = (spec.sparsity().is_none() || sparse == Some(usize::from(swap)))
                        && !matches!(spec.ordered(spec.packed_encodings()), [None, Some(_)]);
                    let is_asked = plan.repack.is_some() || !has_widening(&routes);
                    if (plan.swap.is_some() || is_along_m) && (is_asked || !expands(&spec)) {
                        let mut configs = with_tiles(search, spec.clone());
                        configs.retain(|config| config.tile[0] * config.tile[1] <= largest);
                        groups.push(Group { configs, spec: spec.clone() });
                    }
                }
            }
        }
    }
    groups
}

/// Whether any of `routes` can take every quantised operand without expanding it.
fn has_widening(routes: &[Route]) -> bool {
    routes.iter().any(|(mma, copy)| copy.passes_registers() && !mma.decodes_by_thread())
}

/// Whether the spec dequantises an operand into the workspace whose rows run along K, though it need not.
fn expands(spec: &Spec) -> bool {
    let expands = |input: usize| spec.inputs[input].encoding.is_some() && spec.inputs[input].inner != input;
    !spec.requirements[0].tf32x3 && (0..2).any(|input| spec.config.repack.inputs()[input] && expands(input))
}

/// Whether the spec's copy passes through registers, though another that suits its instruction need not. It then gains
/// only on small tiles, whose loads hit in L1.
fn has_direct_copy(spec: &Spec, routes: &[Route], k: usize) -> bool {
    let is_direct = |copy: &CopyDescriptor| !copy.is_by_threads || copy.bypasses_registers;
    let reads = |copy: &CopyDescriptor| {
        (0..2).all(|input| spec.inputs[input].vector == MAX_VECTOR && (copy.reads_in_place)(spec, input, k))
    };
    !is_direct(spec.copy)
        && requirements::takes_packed(spec.mma, spec.dtype(), spec.inputs)
        && routes.iter().any(|&(mma, copy)| mma.kind() == spec.config.mma && is_direct(copy) && reads(copy))
}

/// A spec of `product`, to take all from that no plan decides.
pub(super) fn first(product: &Product, chip: &Chip, plan: Plan) -> Spec {
    let route = routes(chip, product, plan)[0];
    Spec::new(product, chip, base(route, chip, plan), route, None)
}

/// The fields that follow from the route, and first values for the others.
fn base((mma, copy): Route, chip: &Chip, plan: Plan) -> Config {
    let is_swizzled = mma.shared_layout() == SharedLayout::Swizzled && plan.pad <= Some(0);
    let is_padded = mma.shared_layout() == SharedLayout::Padded && copy.pads;
    Config {
        mma: mma.kind(),
        tile: [1; 3],
        warps: [1; 2],
        teams: 1,
        copy: copy.kind,
        stages: plan.stages.unwrap_or(2),
        cluster: [1; 2],
        raster: 1,
        persistent: plan.persistent.unwrap_or(copy.has_producer && plan.fixup != Some(Fixup::Cluster)),
        swizzle: plan.swizzle.unwrap_or(if is_swizzled { Swizzle::WIDEST } else { Swizzle::NONE }),
        pad: plan.pad.unwrap_or(if is_padded { MAX_VECTOR } else { 0 }),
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
    }
}

fn with_tiles(&Search { product, chip, fixed: plan, .. }: &Search<'_>, mut spec: Spec) -> Vec<Config> {
    let (base, mma, copy, mut configs) = (spec.config, spec.mma, spec.copy, Vec::new());
    for tile in plan.tile.map_or_else(|| mma.tiles(&spec, chip, product), |fixed| vec![fixed]) {
        let arrangements =
            |spec: &Spec, teams| plan.warps.map_or_else(|| mma.warps(spec, chip, tile, teams), |fixed| vec![fixed]);
        let several = match copy.has_producer {
            true => Some(2).filter(|_| mma.is_asynchronous() && base.persistent),
            false => Some(FULL_BLOCK / (spec.lanes * arrangements(&spec, 2)[0].iter().product::<u32>())),
        };
        for teams in choices(plan.teams, [1].into_iter().chain(several.filter(|&teams| teams > 1))) {
            for warps in arrangements(&spec, teams) {
                spec.config = Config { tile, warps, teams, ..base };
                spec.config.vector = plan.vector.unwrap_or_else(|| vector(&spec));
                configs.push(std::mem::replace(&mut spec.config, base));
            }
        }
    }
    configs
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

/// The instructions and copies that suit the chip and the type. If the plan allows none of them, it gets what it
/// asks for, so that the refusal says why.
pub(crate) fn routes(chip: &Chip, product: &Product, plan: Plan) -> Vec<Route> {
    let dtype = product.a.dtype;
    let taking = registry::mmas().filter(|&mma| Requirements::of_operands(mma, chip, product).is_some());
    let taking = taking.filter(|&mma| mma.is_scalar() || registry::has_trusted_copy(mma, chip));
    // Tensor cores read 16-bit floats in every layout, so nothing slower is worth costing for those.
    let needs_no_scalar = matches!(dtype, DType::Bf16 | DType::F16) && taking.clone().any(|mma| !mma.is_scalar());
    let copies = |mma: &'static dyn MmaDescriptor| {
        let suits = move |copy: &CopyDescriptor| {
            copy.pads || mma.shared_layout() != SharedLayout::Padded || plan.copy.is_some()
        };
        registry::copies(chip.target).filter(move |copy| mma.reads(copy) && suits(copy))
    };
    let allowed = |&(mma, copy): &(&dyn MmaDescriptor, &CopyDescriptor)| {
        let is_outdone =
            || (needs_no_scalar && mma.is_scalar() && !mma.decodes()) || mma.is_outdone(product, chip, copy, plan);
        plan.mma.map_or_else(|| !is_outdone(), |fixed| fixed == mma.kind())
            && registry::is_trusted(mma.kind(), copy.kind, chip)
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
        if form.encoding.is_some() {
            return must[input];
        }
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
