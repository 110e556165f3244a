//! Predicts an emulated product's time and the native one's, from the chip's rates alone.

use kernels::problem::{Chip, DType, Precision};
use kernels::registry;

use super::layout::Layout;

/// The shares of their peak that large GEMMs reach, in floats and in 8-bit integers, and that the small kernels reach.
const NATIVE_SHARE: f64 = 0.85;
const INTEGER_SHARE: f64 = 0.7;
const STREAMING_SHARE: f64 = 0.7;
/// A tile of 8-bit integers, and the K that takes as long as its start and its epilogue.
const TILE: [usize; 2] = [128, 256];
const TILE_OVERHEAD: f64 = 256.0;
/// The kernels of a window.
const KERNELS: f64 = 10.0;
/// About the instructions for each part of an element: to measure it, and to round it to an integer or back.
const MEASURING: f64 = 40.0;
const ROUNDING: f64 = 45.0;
/// How much faster emulation must be predicted to be.
const MARGIN: f64 = 1.05;
/// The most that data which fails the guard everywhere may lose, as a share of the native time.
const MAX_LOSS: f64 = 0.15;

/// All in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub native: f64,
    pub emulated: f64,
    /// The part of that which is spent whatever the guard finds.
    guard: f64,
}

/// The multiply-adds a cycle of an SM's tensor cores, if they take the type.
fn tensor_rate(chip: &Chip, dtype: DType) -> Option<f64> {
    let mut mmas = registry::mmas().filter(|&mma| !mma.is_scalar() && registry::has_trusted_copy(mma, chip));
    mmas.any(|mma| mma.takes(chip, dtype, Precision::Full).is_some()).then(|| chip.tensor_rate_of(dtype))
}

impl Times {
    pub(super) fn of(layout: &Layout<'_>, chip: &Chip) -> Self {
        let (product, scheme, [_, rows, columns]) = (&layout.staged.core, layout.scheme, layout.step);
        let (dtype, [m, n, k], cycles) = (product.a.dtype, product.sizes(), f64::from(chip.sms) * chip.hertz);
        let (parts, bytes, planes) = (f64::from(dtype.parts()), dtype.size() as f64, scheme.planes(0).len() as f64);
        let batch = (product.batch() * layout.staged.halves()) as f64;
        let results = batch * m as f64 * n as f64 * product.share();
        let scalar_rate = if dtype.part() == DType::F64 { chip.double_rate } else { chip.fma_rate };
        let rate = tensor_rate(chip, dtype).unwrap_or(scalar_rate);
        let native = results * k as f64 * parts * parts / (rate * NATIVE_SHARE * cycles);

        // dp4a does four multiply-adds at half the rate of one in f32.
        let integer_rate = tensor_rate(chip, DType::U8).unwrap_or(2.0 * chip.fma_rate) * INTEGER_SHARE * cycles;
        let (tile, windows) = ((TILE[0] * TILE[1]) as f64, layout.window_count() as f64);
        let tiles = batch * m.div_ceil(TILE[0]) as f64 * n.div_ceil(TILE[1]) as f64 * product.share();
        let gemm = |planes: f64| {
            (planes * tiles + windows * f64::from(chip.sms) / 2.0) * tile * (k as f64 + TILE_OVERHEAD) / integer_rate
        };
        let small = |elements: f64, bytes: f64, instructions: f64| {
            elements * (bytes / chip.bandwidth).max(instructions / (chip.fma_rate * cycles)) / STREAMING_SHARE
        };
        let lines = m as f64 * n.div_ceil(columns) as f64 + n as f64 * m.div_ceil(rows) as f64;
        let (operands, staging) =
            (batch * lines * k as f64, if layout.staged.finish.is_some() { 2.0 * bytes } else { 0.0 });
        let guard = small(operands, 2.0 * bytes + 1.0, MEASURING * parts)
            + gemm(1.0)
            + small(results, 2.0 + staging, 0.0)
            + windows * KERNELS * chip.costs.pass_start / chip.hertz;
        let residues =
            small(operands, bytes + planes, ROUNDING * parts + planes * (scheme.words() as f64 * parts + 4.0));
        let rebuild =
            small(results, bytes + planes, parts * (ROUNDING + scheme.bytes(0) as f64 * (planes / 2.0 + 2.0)));
        Self { native, emulated: guard + residues + gemm(planes) + rebuild, guard }
    }

    pub(super) fn favour_emulation(self) -> bool {
        self.emulated * MARGIN < self.native && self.guard <= MAX_LOSS * self.native
    }
}
