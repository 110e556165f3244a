//! Lists the plans worth costing. A field that the caller fixed has that one value; the instruction, tile, swap,
//! cluster and split are varied; and the other fields follow from those.

use super::Chip;
use crate::kernels::cuda::chips::Architecture;
use crate::kernels::plan::{Config, CopyKind, Fixup, MmaKind, Repack, StoreKind};
use crate::kernels::spec::{Product, Spec};
use crate::kernels::{self, Form, Geometry, MAX_VECTOR};
use crate::{DType, Plan};

const WGMMA_ROWS: [u32; 3] = [128, 256, 64];
const WGMMA_COLUMNS: [u32; 11] = [256, 224, 192, 160, 128, 96, 64, 48, 32, 16, 8];
const MMA_SYNC_TILES: [[u32; 3]; 11] = [
    [128, 128, 64],
    [128, 256, 64],
    [128, 128, 32],
    [128, 64, 64],
    [64, 128, 64],
    [64, 64, 64],
    [64, 64, 32],
    [64, 32, 64],
    [64, 16, 64],
    [32, 32, 32],
    [16, 16, 16],
];
const FMA_TILES: [[u32; 3]; 7] =
    [[128, 128, 16], [128, 64, 16], [64, 64, 16], [64, 32, 16], [32, 32, 16], [64, 8, 16], [16, 16, 16]];
/// A band this many rows high keeps what the running blocks read about square.
const BAND_ROWS: u32 = 2048;
/// Each block of a split should have this many steps, to be worth its partial sum.
const MIN_STEPS: usize = 4;
const MAX_SPLIT: usize = 256;

/// The fixed value, or else the open choices.
fn choices<T>(fixed: Option<T>, open: impl IntoIterator<Item = T>) -> Vec<T> {
    fixed.map_or_else(|| open.into_iter().collect(), |fixed| vec![fixed])
}

/// Offers each candidate to `accept`, which says whether it exists. At least one is offered, the likeliest first.
pub(super) fn each(product: &Product, chip: &Chip, plan: Plan, accept: &mut dyn FnMut(&Spec) -> bool) {
    let (nvidia, dtype) = (Architecture::of(chip.target), product.a.dtype);
    let forms = [product.a.form(), product.b.form()];
    for (mma, copy) in engines(nvidia, dtype, plan) {
        for tile in choices(plan.tile, tiles(mma, chip)) {
            for swap in choices(plan.swap, [false, true]) {
                let tma = copy == CopyKind::Tma;
                for cluster in choices(plan.cluster, [[1, 1], [2, 1], [1, 2]].into_iter().take(if tma { 3 } else { 1 }))
                {
                    let config = Config {
                        mma,
                        tile,
                        warps: plan.warps.unwrap_or_else(|| warps(mma, tile)),
                        copy,
                        stages: plan.stages.unwrap_or(2),
                        cluster,
                        raster: plan.raster.unwrap_or((BAND_ROWS / (tile[0] * cluster[0])).clamp(1, 32)),
                        persistent: plan.persistent.unwrap_or(tma),
                        swizzle: plan.swizzle.unwrap_or(128),
                        vector: plan.vector.unwrap_or(MAX_VECTOR),
                        store: plan.store.unwrap_or(StoreKind::Direct),
                        split: 1,
                        fixup: plan.fixup.unwrap_or(if chip.device_atomics { Fixup::Last } else { Fixup::Pass }),
                        swap,
                        repack: plan.repack.unwrap_or_else(|| repack(copy, forms)),
                        overlap: plan.overlap.unwrap_or(nvidia.is_some_and(Architecture::has_dependent_launch)),
                    };
                    with_splits(product, chip, plan, Spec::new(product, chip.target, config), accept);
                }
            }
        }
    }
}

/// The instructions and copies that suit the chip and the type. If the plan allows none of them, it gets what it
/// asks for, so that the refusal says why.
fn engines(nvidia: Option<&Architecture>, dtype: DType, plan: Plan) -> Vec<(MmaKind, CopyKind)> {
    let tensor = nvidia.is_some() && dtype != DType::F32;
    let all = [
        (tensor && nvidia.is_some_and(Architecture::has_wgmma), MmaKind::Wgmma, CopyKind::Tma),
        (tensor, MmaKind::MmaSync, CopyKind::Async),
        (tensor, MmaKind::MmaSync, CopyKind::Load),
        (nvidia.is_some(), MmaKind::Fma, CopyKind::Async),
        (true, MmaKind::Fma, CopyKind::Load),
    ];
    let allowed = |&(suits, mma, copy): &(bool, _, _)| {
        let wanted = plan.mma.map_or(!tensor || mma != MmaKind::Fma, |fixed| fixed == mma);
        suits && wanted && plan.copy.is_none_or(|fixed| fixed == copy)
    };
    let mut engines: Vec<_> = all.into_iter().filter(allowed).map(|(_, mma, copy)| (mma, copy)).collect();
    if engines.is_empty() {
        let mma = plan.mma.unwrap_or(if plan.copy == Some(CopyKind::Tma) { MmaKind::Wgmma } else { MmaKind::Fma });
        engines.push((mma, plan.copy.unwrap_or(if mma == MmaKind::Wgmma { CopyKind::Tma } else { CopyKind::Load })));
    }
    engines
}

fn tiles(mma: MmaKind, chip: &Chip) -> Vec<[u32; 3]> {
    let mut tiles: Vec<_> = match mma {
        MmaKind::Wgmma => WGMMA_ROWS.into_iter().flat_map(|m| WGMMA_COLUMNS.map(|n| [m, n, 64])).collect(),
        MmaKind::MmaSync => MMA_SYNC_TILES.into(),
        MmaKind::Fma => FMA_TILES.into(),
    };
    tiles.retain(|&tile| tile[0] * tile[1] <= chip.accumulators * 32 * warps(mma, tile).iter().product::<u32>());
    tiles
}

/// Halves the longer side of a warp's tile until each thread's sum fits and the block keeps a unit busy.
fn warps(mma: MmaKind, [m, n, _]: [u32; 3]) -> [u32; 2] {
    let (unit, most_registers) = match mma {
        MmaKind::Wgmma if n > 256 => return [4, 2],
        MmaKind::Wgmma => return [[8, 12, 4].into_iter().find(|warps| m % (16 * warps) == 0).unwrap_or(4), 1],
        MmaKind::MmaSync => ([16, 16], 128),
        MmaKind::Fma => ([4, 8], 64),
    };
    let mut warps = [1, 1];
    while warps[0] * warps[1] < 4 || m * n / (32 * warps[0] * warps[1]) > most_registers {
        let sides = [m / warps[0], n / warps[1]];
        match [1, 0].into_iter().filter(|&axis| sides[axis] % (2 * unit[axis]) == 0).max_by_key(|&axis| sides[axis]) {
            Some(axis) => warps[axis] *= 2,
            None => break,
        }
    }
    warps
}

/// Repacks the inputs that the copy cannot read, or only in pieces of an element or so.
fn repack(copy: CopyKind, forms: [Form; 2]) -> Repack {
    let unfit = |form: Form| match copy {
        CopyKind::Tma => !form.mappable,
        CopyKind::Async => form.vector < 8,
        CopyKind::Load => false,
    };
    match forms.map(unfit) {
        [false, false] => Repack::None,
        [true, false] => Repack::A,
        [false, true] => Repack::B,
        [true, true] => Repack::Both,
    }
}

/// Splits K only where the tiles alone would leave units idle.
fn with_splits(product: &Product, chip: &Chip, plan: Plan, mut spec: Spec, accept: &mut dyn FnMut(&Spec) -> bool) {
    let geometry = Geometry { product, spec: &spec };
    let (fill, most) = (chip.units as usize / geometry.tiles(), (geometry.steps() / MIN_STEPS).min(MAX_SPLIT));
    let mut splits = vec![1, fill / 2, fill, 2 * fill, 2 * chip.units as usize / geometry.tiles()];
    splits.iter_mut().for_each(|split| *split = (*split).min(most).max(1));
    splits.sort_unstable();
    splits.dedup();
    for split in choices(plan.split, splits.into_iter().map(|split| split as u32)) {
        let fixups = if split > 1 { vec![Fixup::Last, Fixup::Pass] } else { vec![spec.config.fixup] };
        for fixup in choices(plan.fixup, fixups) {
            (spec.config.split, spec.config.fixup) = (split, fixup);
            // The first store that exists is the better one.
            let stores =
                [StoreKind::Tma, StoreKind::Direct].into_iter().skip(usize::from(spec.config.copy != CopyKind::Tma));
            choices(plan.store, stores).into_iter().any(|store| {
                let mut spec = Spec { config: Config { store, ..spec.config }, ..spec };
                spec.config.stages = plan.stages.unwrap_or_else(|| stages(&spec, chip));
                accept(&spec)
            });
        }
    }
}

/// As many stages as help and fit, counting on from the two that `spec` has.
fn stages(spec: &Spec, chip: &Chip) -> u32 {
    let Ok(needs) = kernels::needs(spec) else { return spec.config.stages };
    let fit = |bytes: u32| spec.config.stages + bytes.saturating_sub(needs.shared_bytes) / needs.stage_bytes;
    match spec.config.copy {
        CopyKind::Tma => fit(chip.shared_per_block).min(12),
        // Two blocks in a unit hide each other's barriers, which is worth more than a fourth stage.
        CopyKind::Async => fit(chip.shared_per_block / 2).clamp(3, 4).min(fit(chip.shared_per_block)),
        CopyKind::Load => spec.config.stages,
    }
}
