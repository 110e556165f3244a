//! One block of A·B, summed in f32 or f64 with the `gemm` crate. Other types are widened a panel at a time. For
//! integers the panels are so shallow that f32 holds every sum, and those are added up as integers.

use super::block::Block;
use super::call::Call;
use crate::DType;
use crate::kernels::epilogue::Host;
use crate::kernels::method::{self, Sparsity, Terms};
use crate::kernels::sparse;
use crate::kernels::spec::INPUTS;

/// The depth of a panel: with a block's side, what a task keeps in cache.
const DEPTH: usize = 512;
/// So many products of two bytes stay below 2²⁴.
const EXACT_PRODUCTS: usize = 256;

/// The buffers of one thread.
#[derive(Default)]
pub struct Panels {
    single: Floats<f32>,
    double: Floats<f64>,
    whole: Vec<i32>,
}

impl Panels {
    /// Fills `sums` with the block, which lies in one matrix: a row-major array for each half, or each part.
    pub fn multiply<N: Host>(&mut self, call: &Call<'_>, block: Block, sums: &mut [N]) {
        let (product, count, [.., k]) =
            (call.product, sums.len(), if block.len() > 0 { call.sizes(block.start[0]) } else { [0; 3] });
        match method::sum([product.a.dtype, product.b.dtype]) {
            DType::F32 => convert(self.single.sum(call, block, 0..k, count), sums),
            DType::F64 => convert(self.double.sum(call, block, 0..k, count), sums),
            dtype => {
                let depth = EXACT_PRODUCTS / product.a.dtype.parts() as usize;
                self.whole.clear();
                self.whole.resize(count, 0);
                for start in (0..k).step_by(depth) {
                    let panel = self.single.sum(call, block, start..k.min(start + depth), count);
                    self.whole.iter_mut().zip(panel).for_each(|(sum, &term)| *sum = sum.wrapping_add(term as i32));
                }
                match dtype {
                    DType::U32 => convert::<u32, N>(bytemuck::cast_slice(&self.whole), sums),
                    _ => convert(&self.whole, sums),
                }
            }
        }
    }
}

fn convert<T: Host, N: Host>(from: &[T], to: &mut [N]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = N::wrapped(from.double()));
}

#[derive(Default)]
struct Floats<T> {
    /// The widened panels of A and B.
    panels: [Vec<T>; 2],
    sums: Vec<T>,
}

impl<T: Host> Floats<T> {
    /// The `count` sums over a range of K.
    fn sum(&mut self, call: &Call<'_>, block: Block, range: std::ops::Range<usize>, count: usize) -> &[T] {
        self.sums.clear();
        self.sums.resize(count, T::default());
        for (piece, group) in call.by_groups(block).filter_map(|(piece, group)| Some((piece, group?))) {
            self.add(call, block, piece, group, range.clone());
        }
        &self.sums
    }

    /// Adds the products of a `piece` of the block that lies in one group.
    fn add(&mut self, call: &Call<'_>, block: Block, piece: Block, group: usize, range: std::ops::Range<usize>) {
        let (product, Block { start: [matrix, top, left], size: [_, rows, columns] }) = (call.product, piece);
        // As floats, complex integers can be negated too.
        let dtype = if product.a.dtype.is_complex() { DType::C32 } else { DType::F32 };
        let terms = Terms { dtype, conjugate: product.method.conjugate };
        for start in range.clone().step_by(DEPTH).take_while(|_| piece.len() > 0) {
            let depth = DEPTH.min(range.end - start);
            let a = Block { start: [matrix, top, start], size: [1, rows, depth] };
            let b = Block { start: [matrix, start, left], size: [1, depth, columns] };
            for term in terms.all() {
                let (a, a_strides) = panel(call, [0, group], term.parts[0] as u32, a, &mut self.panels[0]);
                for half in 0..product.graph.halves() {
                    let (b, b_strides) = panel(call, [1, group], half + term.parts[1] as u32, b, &mut self.panels[1]);
                    let first = (half as usize + term.accumulator) * block.len() + (top - block.start[1]) * columns;
                    let sum = &mut self.sums[first..][..piece.len()];
                    let negated = term.negated != (term.accumulator == 1 && terms.conjugate == [true; 2]);
                    // SAFETY: the three matrices have the sizes and strides given, and `sum` overlaps neither input.
                    #[rustfmt::skip]
                    unsafe {
                        gemm::gemm(
                            rows, columns, depth,
                            sum.as_mut_ptr(), 1, columns as isize, true,
                            a, a_strides[1], a_strides[0],
                            b, b_strides[1], b_strides[0],
                            T::wrapped(1.0), T::wrapped(if negated { -1.0 } else { 1.0 }),
                            false, false, false, gemm::Parallelism::None,
                        )
                    };
                }
            }
        }
    }
}

/// A block of one half or part of A (0) or of a group's B (1), with its row and column strides.
fn panel<T: Host>(
    call: &Call<'_>,
    [input, group]: [usize; 2],
    half: u32,
    block: Block,
    spare: &mut Vec<T>,
) -> (*const T, [isize; 2]) {
    match call.product.method.sparse.filter(|sparse| sparse.input == input) {
        Some(sparsity) => decompressed(call, sparsity, group, half, block, spare),
        None => call.matrix(INPUTS[input], half).in_group(group).widened(block, spare),
    }
}

/// The same for a sparse factor. The block starts on a whole block of its indices.
fn decompressed<T: Host>(
    call: &Call<'_>,
    sparsity: Sparsity,
    group: usize,
    half: u32,
    block: Block,
    to: &mut Vec<T>,
) -> (*const T, [isize; 2]) {
    let (input, matrix, dtype) = (sparsity.input, block.start[0], call.product.a.dtype);
    let ([first, start], [rows, depth]) =
        ([1 + input, 2 - input].map(|axis| block.start[axis]), [1 + input, 2 - input].map(|axis| block.size[axis]));
    let pitch = depth.next_multiple_of(sparse::BLOCK[1] as usize);
    let (mut kept, mut words) = (vec![T::default(); pitch / 2], vec![0_u32; pitch / 2]);
    to.clear();
    to.resize(rows * pitch, T::default());
    for (row, line) in (first..).zip(to.chunks_exact_mut(pitch)) {
        let position = if input == 0 { [matrix, row, start / 2] } else { [matrix, start / 2, row] };
        call.matrix(INPUTS[input], half).in_group(group).load_line(position, 1 - input, &mut kept);
        let row = sparsity.unpaired(row as u32, half, call.product.shape[3] as u32);
        call.matrix(sparsity.indices, 0).in_group(group).load_line(
            [matrix, (row / sparse::BLOCK[0]) as usize, start / 2],
            1,
            &mut words,
        );
        for ((k, group), kept) in (0..).step_by(4).zip(line.chunks_exact_mut(4)).zip(kept.chunks_exact(2)) {
            let ([_, word], bit) = sparse::locate(dtype, [row, k]);
            let indices = ((words[word as usize] ^ sparse::BLANK) >> bit) as usize;
            (group[indices % 4], group[indices / 4 % 4]) = (kept[0], kept[1]);
        }
    }
    (to.as_ptr(), if input == 0 { [pitch as isize, 1] } else { [1, pitch as isize] })
}
