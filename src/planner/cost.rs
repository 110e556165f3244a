//! Predicts a plan's time from waves of tiles, instruction rates and traffic. Only the order of its answers matters.

use super::Chip;
use crate::kernels::Geometry;
use crate::kernels::needs::Needs;
use crate::kernels::plan::{CopyKind, Fixup, MmaKind, StoreKind};

pub(super) fn seconds(geometry: Geometry<'_>, needs: Needs, chip: &Chip) -> f64 {
    let (spec, product, config) = (geometry.spec, geometry.product, geometry.spec.config);
    let [m, n, k] = config.tile.map(f64::from);
    let (size, units) = (spec.dtype().size() as f64, f64::from(chip.units));
    let blocks = geometry.tiles() as f64 * f64::from(config.split);
    let rounds = (blocks / units).ceil();
    let steps = geometry.steps().div_ceil(config.split as usize) as f64;
    let [warp_m, warp_n] = spec.warp_tile().map(f64::from);
    let (rate, reads) = match config.mma {
        MmaKind::Wgmma => (chip.tensor_rate, 1.0 / 64.0 + 1.0 / warp_n),
        MmaKind::MmaSync => (chip.tensor_rate * 0.65, 1.0 / warp_m + 1.0 / warp_n),
        MmaKind::Fma => (chip.fma_rate, 2.0 / warp_m + 2.0 / warp_n),
    };
    let fetched = (m / f64::from(config.cluster[1]) + n / f64::from(config.cluster[0])) * k * size;
    let step = (m * n * k / rate).max(m * n * k * reads * size / 128.0) + fetched / 200.0;
    let step = step.max(fetched / 40.0) * if config.copy == CopyKind::Load { 2.0 } else { 1.0 };
    let store = m * n * spec.d.dtype.size() as f64 / if config.store == StoreKind::Tma { 64.0 } else { 24.0 };
    let fixup = match config.fixup {
        _ if config.split == 1 => 0.0,
        Fixup::Last => 3000.0 + m * n * 4.0 * f64::from(config.split + 1) / 40.0,
        Fixup::Pass => 4000.0 + m * n * 8.0 / 24.0,
    };
    let together = f64::from(chip.blocks_per_unit(needs)).min(rounds);
    let start = if config.cluster == [1, 1] { 0.0 } else { 500.0 };
    let compute = (start + rounds * (steps * step + store + fixup + 600.0 / together)) / chip.hertz;
    let memory = (product.a.bytes() + product.b.bytes() + product.d.bytes()) as f64 / chip.bandwidth;
    let repacked = [product.a, product.b].into_iter().zip(config.repack.inputs()).filter(|&(_, repacked)| repacked);
    compute.max(memory)
        + 0.1 * compute
        + repacked.map(|(input, _)| 2e-6 + 3.0 * input.bytes() as f64 / chip.bandwidth).sum::<f64>()
}
