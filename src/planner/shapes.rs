//! The tiles that each instruction is tried with, and how warps share a tile. K is listed for 16-bit elements.

use super::Chip;
use crate::DType;
use crate::kernels::plan::{CopyKind, MmaKind};
use crate::kernels::scalar_instructions;
use crate::kernels::spec::{Product, Spec};

const WGMMA_ROWS: [u32; 4] = [128, 256, 192, 64];
const WGMMA_COLUMNS: [u32; 17] = [256, 240, 224, 208, 192, 176, 160, 144, 128, 112, 96, 80, 64, 48, 32, 16, 8];
/// TMA copies a row-major B in swizzled panels of 64 columns, and each half of a gate needs a panel of its own.
const GATED_PANELS: usize = 128;
/// Small tiles also take longer steps: each K, and the most rows and columns in all that have it.
const DEPTHS: [(u32, u32); 3] = [(64, u32::MAX), (128, 192), (256, 96)];
#[rustfmt::skip]
const MMA_SYNC: &[[u32; 3]] = &[
    [128, 128, 64], [128, 256, 64], [128, 128, 32], [128, 64, 64], [64, 128, 64], [64, 64, 64], [64, 64, 32],
    [64, 32, 64], [64, 16, 64], [80, 80, 64], [48, 48, 64], [32, 32, 64], [32, 32, 32], [16, 16, 16], [16, 8, 64],
];
/// Products of doubles are slow enough for idle units to show even where they are small, so those have more sizes.
const DOUBLE: &[[u32; 3]] = &[[96, 96, 64], [96, 64, 64], [64, 80, 64], [64, 48, 64], [32, 48, 64]];
/// The first is sycl-tla's default. The flat ones are for small M, which DPAS takes 8 rows at a time.
#[rustfmt::skip]
const DPAS: &[[u32; 3]] = &[
    [256, 256, 32], [256, 128, 32], [128, 256, 32], [128, 128, 32], [64, 128, 32], [64, 64, 32], [32, 128, 32],
    [32, 64, 32], [32, 32, 32], [16, 64, 64], [8, 64, 64], [16, 16, 16],
];
#[rustfmt::skip]
const FMA: &[[u32; 3]] = &[
    [256, 128, 16], [192, 128, 16], [192, 96, 16], [128, 128, 16], [128, 96, 16], [128, 64, 16], [64, 64, 16],
    [48, 48, 16], [64, 32, 16], [32, 32, 16], [64, 16, 16], [64, 8, 16], [16, 16, 16],
];
/// The usual K of those.
const FMA_DEPTH: u32 = 16;
/// In a shallower step, the loop costs more than the multiplies.
const LEAST_DEPTH: u32 = 8;
/// A tile of up to this many sums does so little in a step that the wait for the next one shows.
const SMALL_TILE: u32 = 32 * 32;
/// In a longer K, what the last step wastes is less than what shorter steps cost.
const FEW_STEPS: usize = 3;
/// With fewer threads, a block leaves a unit's schedulers idle.
const MIN_THREADS: u32 = 128;

/// Flat, wide tiles are tried too where a block holds rows.
pub(super) fn tiles(product: &Product, spec: &Spec, chip: &Chip) -> Vec<[u32; 3]> {
    let (mma, dtype) = (spec.config.mma, spec.dtype());
    let has_gated_panels = product.graph.gated && spec.form(spec.sources()[1]).inner == 1;
    let least_columns = if has_gated_panels { GATED_PANELS } else { 0 };
    let extents =
        spec.ordered([product.shape[2], (product.shape[3] * product.graph.halves() as usize).max(least_columns)]);
    let mut tiles: Vec<_> = match mma {
        MmaKind::Wgmma => {
            let [rows, columns] =
                [(&WGMMA_ROWS[..], 0), (&WGMMA_COLUMNS, 1)].map(|(sides, axis)| needed(sides, extents[axis]));
            let depths = |[m, n]: [u32; 2]| {
                DEPTHS.into_iter().filter(move |&(_, most)| m + n <= most).map(move |(k, _)| [m, n, k])
            };
            rows.into_iter().flat_map(|m| columns.iter().map(move |&n| [m, n])).flat_map(depths).collect()
        }
        MmaKind::MmaSync if is_double(spec) => [MMA_SYNC, DOUBLE].concat(),
        MmaKind::MmaSync | MmaKind::Wmma => MMA_SYNC.into(),
        MmaKind::Dpas => DPAS.into(),
        MmaKind::Fma | MmaKind::Dp4a => FMA.into(),
    };
    tiles.extend(match mma {
        _ if !spec.holds_rows() => &[][..],
        MmaKind::Wgmma => &[[64, 512, 64]],
        MmaKind::MmaSync | MmaKind::Wmma => &[[64, 256, 32], [32, 512, 32], [16, 1024, 16]],
        MmaKind::Dpas => &[[64, 256, 32], [32, 512, 32], [16, 1024, 32]],
        MmaKind::Fma | MmaKind::Dp4a => &[[16, 256, 16], [8, 512, 8]],
    });
    tiles.iter_mut().for_each(|tile| tile[2] = depth(spec, tile[2]));
    let threads = |tile| spec.lanes() * warps(spec, tile, 1, chip).iter().product::<u32>();
    tiles.retain(|&[m, n, k]| {
        !mma.is_scalar() || m * n * scalar_instructions(dtype, k) <= unrolled(spec, chip) * threads([m, n, k])
    });
    let deepens = |&&[m, n, _]: &&[u32; 3]| match mma {
        _ if mma == MmaKind::Fma || is_double(spec) || spec.intakes[0].turns[1] => match spec.config.copy {
            CopyKind::Async => m * n <= SMALL_TILE << u32::from(is_double(spec)),
            copy => copy == CopyKind::Tma,
        },
        _ => spec.sparsity().is_some(),
    };
    let deeper = tiles.iter().filter(deepens).map(|&[m, n, k]| [m, n, 2 * k]);
    tiles.extend(deeper.filter(|tile| !tiles.contains(tile)).collect::<Vec<_>>());
    if mma.is_scalar() || mma == MmaKind::Wgmma {
        // A step is paid for in full, also past the end of K.
        let saves = |k: usize| product.depth <= FEW_STEPS * k && (1..=k / 2).contains(&(product.depth % k));
        let halved = |&[m, n, k]: &[u32; 3]| (k > LEAST_DEPTH && saves(k as usize)).then_some([m, n, k / 2]);
        let quartered =
            |&[m, n, k]: &[u32; 3]| (k / 4 > LEAST_DEPTH && product.depth <= k as usize / 4).then_some([m, n, k / 4]);
        for tile in tiles.iter().flat_map(|tile| [halved(tile), quartered(tile)]).flatten().collect::<Vec<_>>() {
            tiles.extend(Some(tile).filter(|tile| !tiles.contains(tile)));
        }
    }
    tiles
}

/// Whether tensor cores multiply f64 or c64.
fn is_double(spec: &Spec) -> bool {
    spec.config.mma == MmaKind::MmaSync && spec.sum_type == DType::F64
}

/// A step has as many bytes for every type, except that FMA's is the same in instructions.
fn depth(spec: &Spec, listed: u32) -> u32 {
    let bytes = spec.dtype().bytes();
    match spec.config.mma {
        MmaKind::Fma => listed.min(8 * listed / bytes).max(LEAST_DEPTH),
        MmaKind::Dp4a => 4 * listed / bytes,
        _ => (2 * listed / bytes).max(LEAST_DEPTH),
    }
}

/// The sides that an extent fills, and those that just hold it: the least, and the least power of two.
fn needed(sides: &[u32], extent: usize) -> Vec<u32> {
    let least = sides.iter().copied().filter(|&side| side as usize >= extent).min().unwrap_or(u32::MAX);
    sides.iter().copied().filter(|&side| side <= least || side == least.next_power_of_two().max(64)).collect()
}

/// A thread that only multiplies has the registers for twice as much, and a complex factor serves twice as many.
fn unrolled(spec: &Spec, chip: &Chip) -> u32 {
    chip.unrolled << u32::from(spec.config.copy == CopyKind::Tma || spec.dtype().is_complex())
}

/// The ways for warps to share a tile. Doubles also try twice as many: one warp leaves its scheduler idle while it reads.
pub(super) fn arrangements(spec: &Spec, tile: [u32; 3], teams: u32, chip: &Chip) -> Vec<[u32; 2]> {
    let [down, across] = warps(spec, tile, teams, chip);
    let is_few = spec.lanes() * down * across < 2 * MIN_THREADS && teams == 1 && tile[0] * tile[1] > SMALL_TILE;
    [[down, across]].into_iter().chain((is_double(spec) && is_few).then_some([down, 2 * across])).collect()
}

/// Halves the side of a warp's tile that has more of the instruction's blocks, until each thread's sum fits.
pub(super) fn warps(spec: &Spec, [m, n, k]: [u32; 3], teams: u32, chip: &Chip) -> [u32; 2] {
    let (lanes, fit) = (spec.lanes(), 128 / spec.position_registers());
    let (block, most_positions) = match spec.config.mma {
        MmaKind::Wgmma if n > 256 => return [4, 2],
        MmaKind::Wgmma if teams > 1 => return [4, 1],
        MmaKind::Wgmma => return [[8, 12, 4].into_iter().find(|warps| m % (16 * warps) == 0).unwrap_or(4), 1],
        // A warp with a small matrix to itself has the most loads in flight.
        MmaKind::MmaSync if teams > 1 && m * n <= lanes * fit / 4 => return [1, 1],
        MmaKind::MmaSync if !m.is_power_of_two() && m % 16 == 0 && m == n => return [m / 16, 1],
        MmaKind::MmaSync | MmaKind::Wmma => ([16, 16], fit >> u32::from(spec.promotes())),
        MmaKind::Dpas => ([8, lanes], fit),
        // Eight warps at most, unless the sum would not fit otherwise.
        MmaKind::Fma | MmaKind::Dp4a => {
            // A tile of twice the usual depth keeps its warps.
            let k = if k > depth(spec, FMA_DEPTH) { k / 2 } else { k };
            let instructions = scalar_instructions(spec.dtype(), k).max(1);
            let quick = (chip.unrolled << u32::from(spec.dtype().is_complex())) / instructions;
            let fit = fit.min(unrolled(spec, chip) / 16);
            ([4, 8], quick.max(m * n / (8 * lanes)).min(fit.max(64 / spec.position_registers())))
        }
    };
    // Reading by element is dear, and each warp that shares the lines repeats it.
    let by_element = spec.config.copy == CopyKind::Async && spec.operands().iter().any(|form| form.vector < 4);
    let (mut warps, least) = ([1, 1], MIN_THREADS >> u32::from(by_element));
    while lanes * warps[0] * warps[1] < least || m * n / (lanes * warps[0] * warps[1]) > most_positions {
        let sides = [m / warps[0], n / warps[1]];
        // Of equal sides it is the last.
        let halvable = if spec.config.mma.is_scalar() { [0, 1] } else { [1, 0] }
            .into_iter()
            .filter(|&axis| sides[axis] % (2 * block[axis]) == 0);
        match halvable.max_by_key(|&axis| sides[axis] / block[axis]) {
            Some(axis) => warps[axis] *= 2,
            None => break,
        }
    }
    warps
}
