//! A vector times a matrix of a narrow type. Each element is used once, so it is widened in a register, not a panel.

use std::marker::PhantomData;

use pulp::{Simd, WithSimd};

use super::convert::Patch;
use super::narrow::{CHUNK, Narrow, dispatch, widen_chunk, with_narrow};

/// Adds to `sums` the product of `vector` and a patch of dense lines, which run `along_k` or along the sums.
pub fn add_product(patch: Patch, along_k: bool, vector: &[f32], sums: &mut [f32]) {
    with_narrow!(patch.dtype, |T| dispatch(Product::<T> { patch, along_k, vector, sums, part: PhantomData }));
}

struct Product<'a, T> {
    patch: Patch,
    along_k: bool,
    vector: &'a [f32],
    sums: &'a mut [f32],
    part: PhantomData<T>,
}

impl<T: Narrow> WithSimd for Product<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { patch, along_k, vector, sums, .. } = self;
        for (index, line) in patch.slices::<T>().enumerate() {
            if along_k {
                sums[index] += dot_product(simd, line, vector);
            } else {
                add_scaled(simd, line, vector[index], sums);
            }
        }
    }
}

#[inline(always)]
fn dot_product<S: Simd, T: Narrow>(simd: S, line: &[T], vector: &[f32]) -> f32 {
    let ((chunks, tail), (factors, last_factors)) = (line.as_chunks::<CHUNK>(), vector.as_chunks::<CHUNK>());
    // Four accumulators hide an addition's latency.
    let mut sums = [simd.splat_f32s(0.0); 4];
    for (chunk, factors) in chunks.iter().zip(factors) {
        let wide = widen_chunk::<S, T>(chunk);
        let (wide, factors) = (S::as_simd_f32s(&wide).0, S::as_simd_f32s(factors).0);
        for index in 0..wide.len() {
            sums[index % 4] = simd.mul_add_e_f32s(wide[index], factors[index], sums[index % 4]);
        }
    }
    let [a, b, c, d] = sums;
    let total = simd.reduce_sum_f32s(simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d)));
    tail.iter().zip(last_factors).fold(total, |total, (x, factor)| total + x.widen() * factor)
}

#[inline(always)]
fn add_scaled<S: Simd, T: Narrow>(simd: S, line: &[T], factor: f32, sums: &mut [f32]) {
    let ((chunks, tail), (sums, last_sums)) = (line.as_chunks::<CHUNK>(), sums.as_chunks_mut::<CHUNK>());
    for (chunk, sums) in chunks.iter().zip(sums) {
        let wide = widen_chunk::<S, T>(chunk);
        for (&x, sum) in S::as_simd_f32s(&wide).0.iter().zip(S::as_mut_simd_f32s(sums).0) {
            *sum = simd.mul_add_e_f32s(x, simd.splat_f32s(factor), *sum);
        }
    }
    tail.iter().zip(last_sums).for_each(|(x, sum)| *sum += x.widen() * factor);
}
