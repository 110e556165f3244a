//! The factors of a product of two block-scaled operands. Tensor cores multiply the codes, and each sum over one group
//! of K is multiplied by the scale of its row and that of its column as it is promoted.

use std::collections::HashMap;

use super::accumulator::{BLOCK, THREAD_LAYOUT};
use super::packed::Streams;
use crate::ir::{Type, Value};
use crate::problem::Stream;
use crate::tile::{Gate, Offset, Spec};

/// A lane's factors for one group of K. It remembers what it has read and worked out.
pub struct SumFactors<'a> {
    streams: [Streams<'a>; 2],
    /// The lane's first row and column, or the first of their band.
    origin: [Value; 2],
    bands: [u32; 2],
    k: u32,
    scales: [HashMap<u32, Value>; 2],
    factors: HashMap<Offset, Value>,
}

/// The columns of a tile that share a scale, from each multiple of this on. A lane's few rows are not worth sharing.
fn bands(spec: &Spec) -> [u32; 2] {
    let band = spec.ordered(spec.packed_encodings())[1].map_or(1, |encoding| u32::from(encoding.band));
    let whole = Gate::of(spec, 1).run.unwrap_or(spec.warp_tile()[1]);
    let is_cut = spec.is_grouped() && spec.config.swap;
    [1, Some(band.min(1 << whole.trailing_zeros())).filter(|&band| band >= BLOCK[1] && !is_cut).unwrap_or(1)]
}

impl<'a> SumFactors<'a> {
    /// About the registers that hold scales and factors.
    pub fn registers(spec: &Spec) -> u32 {
        if bands(spec)[1] > 1 { 4 } else { spec.warp_tile()[1] / THREAD_LAYOUT.lanes[1] }
    }

    /// The factors of the warp whose tile starts at `corner`, for the group at `k` of the step.
    pub fn new(streams: [Streams<'a>; 2], corner: [Value; 2], lane: Value, k: u32) -> Self {
        let (bands, within) = (bands(streams[0].spec), THREAD_LAYOUT.origin(lane));
        let origin = [0, 1].map(|side| if bands[side] > 1 { corner[side] } else { corner[side] + within[side] });
        Self { streams, origin, bands, k, scales: Default::default(), factors: HashMap::new() }
    }

    /// The factor of the accumulator at `offset` from the lane's first.
    pub fn at(&mut self, offset: Offset) -> Value {
        let offset = [0, 1].map(|side| offset[side] / self.bands[side] * self.bands[side]);
        let [row, column] = [0, 1].map(|side| {
            let (streams, (read, index)) = (self.streams[side], self.streams[side].locate(Stream::Scales, self.k));
            let load =
                || streams.scales(Stream::Scales, self.origin[side], offset[side], read)[index].bitcast(Type::F32);
            *self.scales[side].entry(offset[side]).or_insert_with(load)
        });
        *self.factors.entry(offset).or_insert_with(|| row * column)
    }
}
