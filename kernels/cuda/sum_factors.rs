//! The factors of a product of two block-scaled operands. Tensor cores multiply the codes, and each sum over one group
//! of K is multiplied by the scale of its row and that of its column as it is promoted.

use std::collections::{BTreeSet, HashMap};

use super::accumulator::{BLOCK, IN_BLOCK, PROMOTED_BYTES, THREAD_LAYOUT};
use crate::ir::{Type, Value};
use crate::portable::streams::Streams;
use crate::problem::Stream;
use crate::tile::{Gate, Offset, Spec};

/// A lane's factors for one group of K.
pub struct SumFactors {
    bands: [u32; 2],
    /// The scale of each of the lane's rows and of each of its columns, or of their bands.
    scales: [HashMap<u32, Value>; 2],
    /// Their products, where those are few.
    factors: HashMap<Offset, Value>,
}

/// The columns of a tile that share a scale, from each multiple of this on. A lane's few rows are not worth sharing.
fn bands(spec: &Spec) -> [u32; 2] {
    let band = spec.ordered(spec.packed_encodings())[1].map_or(1, |encoding| u32::from(encoding.band));
    let whole = Gate::of(spec, 1).run.unwrap_or(spec.warp_tile()[1]);
    let is_cut = spec.is_grouped() && spec.config.swap;
    [1, Some(band.min(1 << whole.trailing_zeros())).filter(|&band| band >= BLOCK[1] && !is_cut).unwrap_or(1)]
}

impl SumFactors {
    /// About the registers that hold scales and factors, beyond two that a thread can spare.
    pub fn registers(spec: &Spec) -> u32 {
        let ([rows, columns], [down, along]) = (spec.warp_tile(), THREAD_LAYOUT.lanes);
        match bands(spec)[1] {
            1 => rows / down + columns / along,
            band => rows / down * columns.div_ceil(band) - 2,
        }
    }

    /// About the further instructions for each pair of codes along M, where each sum has a factor of its own.
    pub fn instructions(spec: &Spec) -> f64 {
        if bands(spec)[1] > 1 { 0.0 } else { f64::from(3 * spec.warp_tile()[1]) / f64::from(PROMOTED_BYTES) }
    }

    /// Reads the scales of the warp whose tile starts at `corner` and has these `strips`, for the group at `k` of the
    /// step. They are read before the MMA starts, which hides the wait.
    pub fn new(streams: [Streams<'_>; 2], corner: [Value; 2], lane: Value, k: u32, strips: &[u32]) -> Self {
        let (bands, within) = (bands(streams[0].spec), THREAD_LAYOUT.origin(lane));
        let blocks = [strips.into(), Vec::from_iter((0..streams[0].spec.warp_tile()[1]).step_by(BLOCK[1] as usize))];
        let lines = [0, 1].map(|side| {
            let offsets = blocks[side].iter().flat_map(|block| IN_BLOCK.map(|offset| block + offset[side]));
            BTreeSet::from_iter(offsets.map(|offset| offset / bands[side] * bands[side]))
        });
        let scales = [0, 1].map(|side| {
            let origin = if bands[side] > 1 { corner[side] } else { corner[side] + within[side] };
            let (read, index) = streams[side].locate(Stream::Scales, k);
            let scale = |line| streams[side].scales(Stream::Scales, origin, line, read)[index].bitcast(Type::F32);
            HashMap::<_, _>::from_iter(lines[side].iter().map(|&line| (line, scale(line))))
        });
        let offsets = lines[0].iter().flat_map(|&row| lines[1].iter().map(move |&column| [row, column]));
        let product = |[row, column]: Offset| ([row, column], scales[0][&row] * scales[1][&column]);
        Self { factors: offsets.filter(|_| bands[1] > 1).map(product).collect(), bands, scales }
    }

    /// The factor of the accumulator at `offset` from the lane's first.
    pub fn at(&self, offset: Offset) -> Value {
        let offset @ [row, column] = [0, 1].map(|side| offset[side] / self.bands[side] * self.bands[side]);
        self.factors.get(&offset).copied().unwrap_or_else(|| self.scales[0][&row] * self.scales[1][&column])
    }
}
