//! The fast path for f32 or f64 without an epilogue: the `gemm` crate reads and writes the caller's memory directly.

use std::marker::PhantomData;
use std::ops::Range;

use gemm_common::Parallelism;
use kernels::problem::epilogue::Combine;
use kernels::problem::{Indirection, Product, Result, Slot};
use rayon::prelude::*;

use super::block::{Block, Grid};
use super::call::Call;
use super::evaluate::plain;
use super::kernel::{Float, Multiply, Strided, THIN};
use super::reduce::combine_into;
use super::{tasks, zeroed};
use crate::runtime::{Executable, Operands, Region};

/// The most parts of a split-K.
const MAX_PARTS: usize = 64;

pub struct Direct<T> {
    product: Product,
    number: PhantomData<T>,
    blocks: Grid,
    /// Whether `gemm`'s threads can share a block.
    shares: bool,
    /// With split-K: the depth of each part.
    part: Option<usize>,
}

impl<T: Float> Direct<T> {
    pub fn new(product: &Product) -> Option<Self> {
        let [m, n, k] = product.sizes();
        let in_place =
            product.matrices().all(|matrix| matrix.dtype == T::DTYPE && matrix.indirection == Indirection::default());
        let suits = plain(&product.graph).is_some() && in_place && product.method.ragged.is_none() && k > 0;
        if !suits
            || product.method.triangle.is_some()
            || product.encodings() != [None; 2]
            || !product.outputs[0].form().dense
            || tasks::copies_b(product)
        {
            return None;
        }
        // `gemm` has one thread for a vector, and for dot products. Strips give the others work; but where a strip
        // would cut the large operand's lines, parts of K read them faster.
        let (along_k, is_vector) = (tasks::thin(product).is_some_and(|(_, along_k)| along_k), m.min(n) == 1);
        let part = k.div_ceil(MAX_PARTS).max(tasks::GRAIN.div_ceil(THIN * m.max(n))).max(4 * THIN);
        let part = (is_vector && !along_k && product.batch() == 1 && k > part).then_some(part);
        let size = tasks::strip(product).filter(|_| along_k).unwrap_or([1, m, n]);
        let blocks = Block { start: [0; 3], size: [product.batch(), m, n] }.cut(size);
        Some(Self { product: product.clone(), number: PhantomData, blocks, shares: !along_k && !is_vector, part })
    }

    /// A, B and D, starting at one matrix of the batch.
    fn matrices(call: &Call<'_>, matrix: usize) -> [Strided<T>; 3] {
        [Slot::A, Slot::B, Slot::Output(0)].map(|slot| call.matrix(slot, 0)).map(|raw| Strided {
            first: raw.run([matrix, 0, 0], 1).expect("it has no table").first.cast(),
            strides: [raw.placement.strides[2], raw.placement.strides[3]],
            next: raw.matrix_stride().unwrap_or(0),
        })
    }

    /// Split-K for a result that is one vector: each `part` of K is a task, and the partial sums are added in order.
    fn multiply_in_parts(&self, call: &Call<'_>, part: usize) -> Result<()> {
        let [m, n, k] = self.product.sizes();
        let mut partials = zeroed::<T>(k.div_ceil(part) * m * n)?;
        partials.par_chunks_mut(m * n).enumerate().for_each(|(index, sums)| {
            let ([a, b, _], start) = (Self::matrices(call, 0), index * part);
            let d = Strided { first: sums.as_mut_ptr(), strides: if m == 1 { [n, 1] } else { [1, m] }, next: 0 };
            let sizes = [1, m, n, part.min(k - start)];
            let multiply = Multiply { sizes, sign: 1.0, adds: false, threads: Parallelism::None };
            // SAFETY: this part of K lies within A and B, and `sums` has an element for each of D's.
            unsafe { multiply.run([a.at([0, 0, start]), b.at([0, start, 0]), d]) };
        });
        let (total, rest) = partials.split_at_mut(m * n);
        rest.chunks(m * n).for_each(|sums| combine_into(Combine::Sum, total, sums));
        call.matrix(Slot::Output(0), 0).store(self.blocks.piece(0), total);
        Ok(())
    }

    fn multiply(&self, call: &Call<'_>, blocks: Range<usize>, threads: Parallelism) {
        let is_even = |slot| call.matrix(slot, 0).matrix_stride().is_some();
        // Whole matrices that are evenly spaced are multiplied in one call.
        let together =
            self.blocks.count() == self.product.batch() && [Slot::A, Slot::B, Slot::Output(0)].into_iter().all(is_even);
        let count = if together { blocks.len().max(1) } else { 1 };
        for Block { start: [matrix, top, left], size: [_, m, n] } in
            blocks.step_by(count).map(|index| self.blocks.piece(index))
        {
            let [a, b, d] = Self::matrices(call, matrix);
            let multiply = Multiply { sizes: [count, m, n, self.product.depth], sign: 1.0, adds: false, threads };
            // SAFETY: the block lies within the matrices, D is no input, and no other task has this part of it.
            unsafe { multiply.run([a.at([0, top, 0]), b.at([0, 0, left]), d.at([0, top, left])]) };
        }
    }

    fn share_out(&self, call: &Call<'_>) -> Result<()> {
        let count = self.blocks.count();
        let (work, threads) = (tasks::work(&self.product, self.blocks.piece(0)), rayon::current_num_threads());
        if let Some(part) = self.part {
            return self.multiply_in_parts(call, part);
        } else if threads == 1 || work.saturating_mul(count) < 2 * tasks::GRAIN || (count == 1 && !self.shares) {
            self.multiply(call, 0..count, Parallelism::None);
        } else if self.shares && count < 4 * threads && !count.is_multiple_of(threads) {
            // The matrices do not divide evenly among the threads, so all share each. That is cheaper inside the pool.
            rayon::scope(|_| self.multiply(call, 0..count, Parallelism::Rayon(0)));
        } else {
            let each = tasks::GRAIN.div_ceil(work);
            (0..count.div_ceil(each)).into_par_iter().for_each(|task| {
                self.multiply(call, task * each..count.min((task + 1) * each), Parallelism::None);
            });
        }
        Ok(())
    }
}

impl<T: Float> Executable for Direct<T> {
    fn run(&self, operands: &Operands<'_>, outputs: &[Region<'_>]) -> Result<()> {
        let call = Call::new(&self.product, operands, outputs)?;
        super::threads::with(|| self.share_out(&call))
    }
}
