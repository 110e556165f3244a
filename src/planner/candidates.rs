//! Lists the plans worth costing. A field that the caller fixed has that one value; the instruction, the way to
//! reduce, tile, teams, swap, cluster and split are varied; and the other fields follow from those.

use super::{Chip, shapes};
use crate::kernels::cuda::chips::Architecture;
use crate::kernels::plan::{Config, CopyKind, Fixup, Grf, MmaKind, ReduceKind, Repack, StoreKind};
use crate::kernels::spec::{Product, Spec};
use crate::kernels::spirv::chips::Xe;
use crate::kernels::{self, Form, Geometry, MAX_VECTOR};
use crate::{DType, Plan, Target};

/// A band this many rows high keeps what the running blocks read about square.
const BAND_ROWS: u32 = 2048;
const MAX_RASTER: u32 = 32;
/// Each block of a split should have this many steps, to be worth its partial sum.
const MIN_STEPS: usize = 4;
const MAX_SPLIT: usize = 256;
/// The most blocks that are tried for one row.
const MAX_CLUSTER: usize = 8;
/// More stages than this hide no more latency.
const MAX_STAGES: u32 = 12;

/// Says whether a candidate exists.
pub(super) type Accept<'a> = &'a mut dyn FnMut(&Spec) -> bool;

/// The fixed value, or else the open choices.
fn choices<T>(fixed: Option<T>, open: impl IntoIterator<Item = T>) -> Vec<T> {
    fixed.map_or_else(|| open.into_iter().collect(), |fixed| vec![fixed])
}

/// Offers each candidate to `accept`: at least one, and the likeliest first.
pub(super) fn each(product: &Product, chip: &Chip, plan: Plan, accept: Accept<'_>) {
    let overlap = Architecture::of(chip.target).is_some_and(Architecture::has_dependent_launch);
    let mut first = None;
    for (mma, copy) in engines(chip.target, product.a.dtype, plan) {
        let config = Config {
            mma,
            tile: [1; 3],
            warps: [1; 2],
            teams: 1,
            copy,
            stages: plan.stages.unwrap_or(2),
            cluster: [1; 2],
            raster: 1,
            persistent: plan.persistent.unwrap_or(copy == CopyKind::Tma),
            swizzle: plan.swizzle.unwrap_or(if mma == MmaKind::Dpas { 0 } else { 128 }),
            vector: plan.vector.unwrap_or(MAX_VECTOR),
            store: StoreKind::Direct,
            split: 1,
            fixup: plan.fixup.unwrap_or(if chip.device_atomics { Fixup::Last } else { Fixup::Pass }),
            reduce: ReduceKind::Tile,
            swap: false,
            repack: Repack::None,
            overlap: plan.overlap.unwrap_or(overlap),
            grf: Grf::Normal,
        };
        let mut spec = Spec { config, ..first.get_or_insert_with(|| Spec::new(product, chip.target, config)).clone() };
        for reduce in choices(plan.reduce, spec.epilogue.ways()) {
            for repack in choices(plan.repack, repacks(copy, spec.inputs)) {
                (spec.config.reduce, spec.config.repack) = (reduce, repack);
                with_tiles(product, chip, plan, spec.clone(), accept);
            }
        }
    }
}

fn with_tiles(product: &Product, chip: &Chip, plan: Plan, mut spec: Spec, accept: Accept<'_>) {
    let (base, holds_rows) = (spec.config, spec.holds_rows());
    let hopper = base.copy == CopyKind::Tma;
    for tile in choices(plan.tile, shapes::tiles(base.mma, chip, holds_rows)) {
        for teams in choices(plan.teams, 1..=if hopper && base.persistent { 2 } else { 1 }) {
            let warps = plan.warps.unwrap_or_else(|| shapes::warps(base.mma, tile, teams, chip));
            for swap in choices(plan.swap, [false, true]) {
                spec.config = Config { tile, warps, teams, swap, ..base };
                let mut clusters = if hopper { vec![[1, 1], [2, 1], [1, 2]] } else { vec![[1, 1]] };
                let across = product.sizes()[1].div_ceil(spec.ordered(spec.covered())[1].max(1) as usize);
                if hopper && holds_rows && (3..=MAX_CLUSTER).contains(&across) {
                    clusters = vec![spec.ordered([1, across.next_power_of_two() as u32])];
                }
                for cluster in choices(plan.cluster, clusters) {
                    let raster = plan.raster.unwrap_or((BAND_ROWS / (tile[0] * cluster[0])).clamp(1, MAX_RASTER));
                    let config = Config { cluster, raster, ..spec.config };
                    with_splits(product, chip, plan, Spec { config, ..spec.clone() }, accept);
                }
            }
        }
    }
}

/// The instructions and copies that suit the chip and the type. If the plan allows none of them, it gets what it
/// asks for, so that the refusal says why.
fn engines(target: Target, dtype: DType, plan: Plan) -> Vec<(MmaKind, CopyKind)> {
    let (nvidia, narrow) = (Architecture::of(target), dtype != DType::F32);
    let xmx = Xe::of(target).filter(|xe| xe.matrix_lanes.is_some());
    let all = [
        (narrow && nvidia.is_some_and(Architecture::has_wgmma), MmaKind::Wgmma, CopyKind::Tma),
        (narrow && nvidia.is_some(), MmaKind::MmaSync, CopyKind::Async),
        (narrow && nvidia.is_some(), MmaKind::MmaSync, CopyKind::Load),
        (narrow && xmx.is_some_and(|xe| xe.block_io), MmaKind::Dpas, CopyKind::Block),
        (narrow && xmx.is_some(), MmaKind::Dpas, CopyKind::Load),
        (nvidia.is_some(), MmaKind::Fma, CopyKind::Async),
        (true, MmaKind::Fma, CopyKind::Load),
    ];
    let matrix = narrow && (nvidia.is_some() || xmx.is_some());
    let allowed = |&(suits, mma, copy): &(bool, _, _)| {
        let wanted = plan.mma.map_or(!matrix || mma != MmaKind::Fma, |fixed| fixed == mma);
        suits && wanted && plan.copy.is_none_or(|fixed| fixed == copy)
    };
    let asked = |&(_, mma, copy): &(bool, _, _)| plan.mma.map_or(plan.copy == Some(copy), |fixed| fixed == mma);
    let engines: Vec<_> = all.into_iter().filter(allowed).map(|(_, mma, copy)| (mma, copy)).collect();
    match all.into_iter().find(asked) {
        Some((_, mma, copy)) if engines.is_empty() => vec![(mma, plan.copy.unwrap_or(copy))],
        _ => engines,
    }
}

/// Repacks the inputs that the copy cannot read, or only an element or so at a time. A copy that can is also tried
/// without.
fn repacks(copy: CopyKind, forms: [Form; 2]) -> Vec<Repack> {
    let unfit = |form: Form| match copy {
        CopyKind::Tma => !form.mappable,
        CopyKind::Block => !form.blockable,
        CopyKind::Async | CopyKind::Load => form.vector < MAX_VECTOR / 2,
    };
    let needed = match forms.map(unfit) {
        [false, false] => return vec![Repack::None],
        [true, false] => Repack::A,
        [false, true] => Repack::B,
        [true, true] => Repack::Both,
    };
    if matches!(copy, CopyKind::Async | CopyKind::Load) { vec![Repack::None, needed] } else { vec![needed] }
}

/// Splits K only where the tiles alone would leave units idle.
fn with_splits(product: &Product, chip: &Chip, plan: Plan, mut spec: Spec, accept: Accept<'_>) {
    let (geometry, units) = (Geometry { product, spec: &spec }, chip.units as usize);
    let most = (geometry.steps() / MIN_STEPS).clamp(1, MAX_SPLIT);
    let mut splits: Vec<_> =
        [0, units / 2, units, 2 * units].map(|blocks| (blocks / geometry.tiles().max(1)).clamp(1, most) as u32).into();
    splits.dedup();
    for split in choices(plan.split, splits) {
        let fixups = if split > 1 { vec![Fixup::Last, Fixup::Pass] } else { vec![spec.config.fixup] };
        for fixup in choices(plan.fixup, fixups) {
            (spec.config.split, spec.config.fixup) = (split, fixup);
            first_fit(chip, plan, &spec, accept);
        }
    }
}

/// Takes the best store and the smallest register file that exist.
fn first_fit(chip: &Chip, plan: Plan, spec: &Spec, accept: Accept<'_>) {
    let special = match spec.config.copy {
        CopyKind::Tma => Some(StoreKind::Tma),
        CopyKind::Block => Some(StoreKind::Block),
        CopyKind::Async | CopyKind::Load => None,
    };
    let has_large = Xe::of(chip.target).is_some_and(|xe| xe.matrix_lanes.is_some());
    let grf =
        plan.grf.unwrap_or_else(|| if has_large && kernels::needs(spec).is_err() { Grf::Large } else { Grf::Normal });
    for store in choices(plan.store, special.into_iter().chain([StoreKind::Direct])) {
        let mut spec = Spec { config: Config { store, grf, ..spec.config }, ..spec.clone() };
        spec.config.stages = plan.stages.unwrap_or_else(|| stages(&spec, chip));
        if accept(&spec) {
            return;
        }
    }
}

/// As many stages as help and fit, counting on from the two that `spec` has.
fn stages(spec: &Spec, chip: &Chip) -> u32 {
    let Ok(needs) = kernels::needs(spec) else { return spec.config.stages };
    let fit = |bytes: u32| spec.config.stages + bytes.saturating_sub(needs.shared_bytes) / needs.stage_bytes;
    match spec.config.copy {
        CopyKind::Tma => fit(chip.shared_per_block).min(MAX_STAGES),
        // Two blocks in a unit hide each other's barriers, which is worth more than a fourth stage.
        CopyKind::Async => fit(chip.shared_per_block / 2).clamp(3, 4).min(fit(chip.shared_per_block)),
        // Prefetching two steps ahead is sycl-tla's choice.
        CopyKind::Block => 3,
        CopyKind::Load => spec.config.stages,
    }
}
