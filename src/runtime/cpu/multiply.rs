//! One block of A·B: summed in f32 with the `gemm` crate, with 16-bit inputs widened a panel at a time.

use super::block::Block;
use super::memory::Call;
use crate::kernels::arguments::Slot;

/// The depth of a panel: with a block's side, what a task keeps in cache.
const DEPTH: usize = 512;

/// The widened panels of A and B.
#[derive(Default)]
pub struct Panels {
    a: Vec<f32>,
    b: Vec<f32>,
}

impl Panels {
    /// Adds the block, which lies in one matrix, to `sums`: a row-major array for each half.
    pub fn multiply(&mut self, call: &Call<'_>, block: Block, k: usize, sums: &mut [f32]) {
        let Block { start: [matrix, top, left], size: [_, rows, columns] } = block;
        for start in (0..k).step_by(DEPTH).take_while(|_| block.len() > 0) {
            let depth = DEPTH.min(k - start);
            let a = Block { start: [matrix, top, start], size: [1, rows, depth] };
            let b = Block { start: [matrix, start, left], size: [1, depth, columns] };
            let (a, a_strides) = call.matrix(Slot::A, 0).widened(a, &mut self.a);
            for (half, sum) in (0..).zip(sums.chunks_exact_mut(block.len())) {
                let (b, b_strides) = call.matrix(Slot::B, half).widened(b, &mut self.b);
                // SAFETY: the three matrices have the sizes and strides given, and `sum` overlaps neither input.
                #[rustfmt::skip]
                unsafe {
                    gemm::gemm(
                        rows, columns, depth,
                        sum.as_mut_ptr(), 1, columns as isize, true,
                        a, a_strides[1], a_strides[0],
                        b, b_strides[1], b_strides[0],
                        1.0, 1.0, false, false, false, gemm::Parallelism::None,
                    )
                };
            }
        }
    }
}
