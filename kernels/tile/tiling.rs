//! The rules that MMA descriptors share when they list their tiles and divide them among warps.

use super::spec::Spec;

/// The least K of a step. In a shallower one, the loop costs more than the multiplies.
pub const LEAST_DEPTH: u32 = 8;
/// A tile of up to this many elements does so little in a step that the wait for the next one shows.
pub const SMALL_TILE: u32 = 32 * 32;
/// The fewest threads of a block that keep an SM's schedulers busy.
pub const MIN_THREADS: u32 = 128;
/// The most steps for which shallower tiles are tried. With more, they cost more than the last step wastes.
const FEW_STEPS: usize = 3;

/// The `usual` tiles, and the flat, `wide` ones too where a block must hold whole rows.
pub fn listed(spec: &Spec, usual: &[[u32; 3]], wide: &[[u32; 3]]) -> Vec<[u32; 3]> {
    [usual, if spec.holds_rows() { wide } else { &[] }].concat()
}

/// Tiles whose K is listed for 16-bit elements, with as many bytes in a step for the spec's type.
pub fn for_type(spec: &Spec, mut tiles: Vec<[u32; 3]>) -> Vec<[u32; 3]> {
    tiles.iter_mut().for_each(|tile| tile[2] = (2 * tile[2] / spec.dtype().bytes()).max(LEAST_DEPTH));
    tiles
}

/// Adds the tiles of twice the depth, for a sparse instruction, which takes twice the K.
pub fn deepened_if_sparse(spec: &Spec, tiles: Vec<[u32; 3]>) -> Vec<[u32; 3]> {
    deepened(tiles, |_| spec.sparsity().is_some())
}

/// Adds tiles of twice the depth where steps are short. Without a producer, only tiles up to `small` gain by it.
pub fn deepened_for_short_steps(spec: &Spec, tiles: Vec<[u32; 3]>, small: u32) -> Vec<[u32; 3]> {
    deepened(tiles, |[m, n, _]| spec.copy.has_producer || (spec.copy.bypasses_registers && m * n <= small))
}

fn deepened(mut tiles: Vec<[u32; 3]>, gains: impl Fn([u32; 3]) -> bool) -> Vec<[u32; 3]> {
    let deeper = tiles.iter().filter(|&&tile| gains(tile)).map(|&[m, n, k]| [m, n, 2 * k]);
    tiles.extend(deeper.filter(|tile| !tiles.contains(tile)).collect::<Vec<_>>());
    tiles
}

/// Adds shallower tiles for a short `depth`, since a step is paid for in full, also past the end of K.
pub fn shortened(depth: usize, mut tiles: Vec<[u32; 3]>) -> Vec<[u32; 3]> {
    let saves = |k: usize| depth <= FEW_STEPS * k && (1..=k / 2).contains(&(depth % k));
    let halved = |&[m, n, k]: &[u32; 3]| (k > LEAST_DEPTH && saves(k as usize)).then_some([m, n, k / 2]);
    let quartered = |&[m, n, k]: &[u32; 3]| (k / 4 > LEAST_DEPTH && depth <= k as usize / 4).then_some([m, n, k / 4]);
    for tile in tiles.iter().flat_map(|tile| [halved(tile), quartered(tile)]).flatten().collect::<Vec<_>>() {
        tiles.extend(Some(tile).filter(|tile| !tiles.contains(tile)));
    }
    tiles
}

/// The elements of a tile whose accumulators fit in one thread's registers.
pub fn fitting_positions(spec: &Spec) -> u32 {
    128 / spec.position_registers()
}

/// The warps of a tile. This halves the side of a warp's part that has more of the instruction's `block`s, until a
/// thread has at most `positions` elements.
pub fn share_out(spec: &Spec, [m, n, _]: [u32; 3], block: [u32; 2], positions: u32) -> [u32; 2] {
    // Reading by element is dear, and each warp that shares the lines repeats it.
    let by_element = spec.copy.bypasses_registers && spec.operands().iter().any(|form| form.vector < 4);
    let (mut warps, least, lanes) = ([1, 1], MIN_THREADS >> u32::from(by_element), spec.lanes);
    while lanes * warps[0] * warps[1] < least || m * n / (lanes * warps[0] * warps[1]) > positions {
        let sides = [m / warps[0], n / warps[1]];
        // Of equal sides, `max_by_key` picks the last.
        let axes = if spec.mma.is_scalar() { [0, 1] } else { [1, 0] };
        let halvable = axes.into_iter().filter(|&axis| sides[axis] % (2 * block[axis]) == 0);
        match halvable.max_by_key(|&axis| sides[axis] / block[axis]) {
            Some(axis) => warps[axis] *= 2,
            None => break,
        }
    }
    warps
}
