//! Sizes that spread evenly over the ways in which a product can be large. A family is chosen to suit them.

/// The logarithms of the least and the most value of a size.
type Range = [u32; 2];

/// Stands for a size that equals the one before it.
const SAME: Range = [u32::MAX; 2];

/// For each regime, the ranges of the batch, M, N and K.
const REGIMES: [[Range; 4]; 12] = [
    [[0, 0], [6, 12], [6, 12], [6, 13]],   // of middling size
    [[0, 0], [9, 14], [9, 15], [7, 14]],   // large
    [[0, 0], [0, 8], [9, 15], [9, 14]],    // few rows
    [[0, 0], [12, 20], [2, 9], SAME],      // tall
    [[0, 0], [2, 10], SAME, [10, 19]],     // deep
    [[2, 9], [3, 12], SAME, [5, 8]],       // a batch with a short K
    [[2, 9], [2, 12], [5, 8], [6, 12]],    // a batch with few columns
    [[7, 16], [3, 7], SAME, SAME],         // a batch of small matrices
    [[0, 0], [8, 12], [8, 12], [11, 15]],  // few tiles with a long K
    [[0, 5], [0, 8], [4, 11], [6, 12]],    // small
    [[0, 0], [6, 13], [3, 7], [9, 16]],    // few columns
    [[0, 0], [8, 13], [11, 15], [10, 14]], // a layer of a large model
];

/// 2³² over the first four powers of the root of x⁵ = x + 1. Multiples of these fill four dimensions evenly.
const STEPS: [u32; 4] = [0xDB4F_0B91, 0xBBE0_5633, 0xA0F2_EC75, 0x89E1_8285];

/// The batch, M, N and K of the `index`th sample. Neighbours are of different regimes.
pub(crate) fn sizes(index: usize) -> [usize; 4] {
    let (regime, round, mut size) = (REGIMES[index % REGIMES.len()], (index / REGIMES.len()) as u32 + 1, 0);
    std::array::from_fn(|axis| {
        let [least, most] = regime[axis];
        if regime[axis] != SAME {
            // Each doubling has four sizes.
            let point = (u64::from(STEPS[axis].wrapping_mul(round)) * u64::from(4 * (most - least) + 1)) >> u32::BITS;
            size = ((4 + point as usize % 4) << (least + point as u32 / 4)) / 4;
        }
        size
    })
}
