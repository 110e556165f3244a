//! Triangular results: storing the part of a block that is in the triangle, and mirroring that afterwards.

use kernels::problem::epilogue::Host;
use kernels::problem::{Slot, Triangle};
use rayon::prelude::*;

use super::block::Block;
use super::call::{Call, Raw};

/// The rows that one task mirrors, which fill whole cache lines of each mirrored row.
const BAND: usize = 64;

/// Whether any of a block's elements is computed.
pub fn touches(call: &Call<'_>, Block { start: [_, start @ ..], size: [_, size @ ..] }: Block) -> bool {
    call.product.method.triangle.is_none_or(|triangle| triangle.touches(start, size))
}

/// Rounds those of a block's row-major `values` into an output that are in the call's triangle, if it has one.
pub fn store<N: Host>(call: &Call<'_>, to: Raw<'_>, block: Block, values: &[N]) {
    let Some(triangle) = call.product.method.triangle else { return to.store(block, values) };
    for ([matrix, row, left], values) in block.lines().zip(values.chunks(block.size[2].max(1))) {
        let before = |column: usize| column.saturating_sub(left).min(values.len());
        let kept = if triangle == Triangle::Upper { before(row)..values.len() } else { 0..before(row + 1) };
        to.store(Block { start: [matrix, row, left + kept.start], size: [1, 1, kept.len()] }, &values[kept]);
    }
}

/// Stores the conjugate of each output's lower triangle above its diagonal, and makes that real.
pub fn mirror(call: &Call<'_>) {
    let (product, bands) = (call.product, call.product.shape[2].div_ceil(BAND));
    for (output, placement) in product.outputs.iter().enumerate() {
        (0..product.batch() * bands).into_par_iter().for_each(|task| {
            let rows = (task % bands * BAND..product.shape[2]).take(BAND);
            let place = (Slot::Output(output), task / bands);
            if placement.dtype.is_integer() {
                mirror_rows::<i64>(call, place, rows)
            } else {
                mirror_rows::<f64>(call, place, rows)
            }
        });
    }
}

/// `N` holds every value of the output's type.
fn mirror_rows<N: Host + std::ops::Neg<Output = N>>(
    call: &Call<'_>,
    (slot, matrix): (Slot, usize),
    rows: impl Iterator<Item = usize>,
) {
    let mut line = Vec::new();
    for row in rows {
        for part in 0..call.matrix(slot, 0).placement.dtype.parts() {
            let output = call.matrix(slot, part);
            output.load::<N>(Block { start: [matrix, row, 0], size: [1, 1, row] }, &mut line);
            if part == 1 {
                line = line.iter().map(|&imaginary| -imaginary).chain([N::default()]).collect();
            }
            output.store(Block { start: [matrix, 0, row], size: [1, line.len(), 1] }, &line);
        }
    }
}
