//! The tiles that each instruction is tried with, and how warps share a tile.

use super::Chip;
use crate::kernels::plan::MmaKind;
use crate::kernels::spec::lanes;

const WGMMA_ROWS: [u32; 3] = [128, 256, 64];
const WGMMA_COLUMNS: [u32; 11] = [256, 224, 192, 160, 128, 96, 64, 48, 32, 16, 8];
#[rustfmt::skip]
const MMA_SYNC: &[[u32; 3]] = &[
    [128, 128, 64], [128, 256, 64], [128, 128, 32], [128, 64, 64], [64, 128, 64], [64, 64, 64], [64, 64, 32],
    [64, 32, 64], [64, 16, 64], [32, 32, 32], [16, 16, 16],
];
/// The first is sycl-tla's default. The flat ones are for small M, which DPAS takes 8 rows at a time.
#[rustfmt::skip]
const DPAS: &[[u32; 3]] = &[
    [256, 256, 32], [256, 128, 32], [128, 256, 32], [128, 128, 32], [64, 128, 32], [64, 64, 32], [32, 128, 32],
    [32, 64, 32], [32, 32, 32], [16, 64, 64], [8, 64, 64], [16, 16, 16],
];
#[rustfmt::skip]
const FMA: &[[u32; 3]] = &[
    [128, 128, 16], [128, 64, 16], [64, 64, 16], [64, 32, 16], [32, 32, 16], [64, 8, 16], [16, 16, 16],
];
/// With fewer threads, a block leaves a unit's schedulers idle.
const MIN_THREADS: u32 = 128;

/// Flat, wide tiles are tried too where a block `holds_rows`.
pub(super) fn tiles(mma: MmaKind, chip: &Chip, holds_rows: bool) -> Vec<[u32; 3]> {
    let mut tiles: Vec<_> = match mma {
        MmaKind::Wgmma => WGMMA_ROWS.into_iter().flat_map(|m| WGMMA_COLUMNS.map(|n| [m, n, 64])).collect(),
        MmaKind::MmaSync => MMA_SYNC.into(),
        MmaKind::Dpas => DPAS.into(),
        MmaKind::Fma => FMA.into(),
    };
    tiles.extend(match mma {
        _ if !holds_rows => &[][..],
        MmaKind::Wgmma => &[[64, 512, 64]],
        MmaKind::MmaSync => &[[64, 256, 32], [32, 512, 32], [16, 1024, 16]],
        MmaKind::Dpas => &[[64, 256, 32], [32, 512, 32], [16, 1024, 32]],
        MmaKind::Fma => &[[16, 256, 16], [8, 512, 8]],
    });
    let threads = |tile| lanes(chip.target, mma) * warps(mma, tile, 1, chip).iter().product::<u32>();
    tiles.retain(|&tile| mma != MmaKind::Fma || tile.iter().product::<u32>() <= chip.unrolled * threads(tile));
    tiles
}

/// Halves the side of a warp's tile that has more of the instruction's blocks, until each thread's sum fits.
pub(super) fn warps(mma: MmaKind, [m, n, k]: [u32; 3], teams: u32, chip: &Chip) -> [u32; 2] {
    let lanes = lanes(chip.target, mma);
    let (block, most_registers) = match mma {
        MmaKind::Wgmma if n > 256 => return [4, 2],
        MmaKind::Wgmma if teams > 1 => return [4, 1],
        MmaKind::Wgmma => return [[8, 12, 4].into_iter().find(|warps| m % (16 * warps) == 0).unwrap_or(4), 1],
        MmaKind::MmaSync => ([16, 16], 128),
        MmaKind::Dpas => ([8, lanes], 128),
        // Eight warps at most, unless the sum would not fit otherwise.
        MmaKind::Fma => ([4, 8], (chip.unrolled / k).max(m * n / (8 * lanes)).min(64)),
    };
    let mut warps = [1, 1];
    while lanes * warps[0] * warps[1] < MIN_THREADS || m * n / (lanes * warps[0] * warps[1]) > most_registers {
        let sides = [m / warps[0], n / warps[1]];
        let halvable = [1, 0].into_iter().filter(|&axis| sides[axis] % (2 * block[axis]) == 0);
        match halvable.max_by_key(|&axis| sides[axis] / block[axis]) {
            Some(axis) => warps[axis] *= 2,
            None => break,
        }
    }
    warps
}
