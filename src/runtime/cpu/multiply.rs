//! Computes one block of A·B, accumulated in f32 or f64. Other types are widened a panel at a time. Where integers have
//! no instructions of their own, their panels are so shallow that f32 holds their sums exactly.

use std::cell::RefCell;
use std::ops::Range;

use arrayvec::ArrayVec;
use gemm_common::Parallelism;
use kernels::problem::epilogue::{Combine, Host};
use kernels::problem::{DType, INPUTS, Product, Slot, Sparsity, Terms, sparse};

use super::block::Block;
use super::call::Call;
use super::kernel::{Float, Multiply, Strided, THIN, vectorised};
use super::quantised;
use super::tasks;
use super::vector::add_product;

/// The K depth of a panel. With a block's sides, it decides how much a task keeps in cache.
const DEPTH: usize = 512;
/// The elements of a thin block's large panel, which is read only once and should not leave the cache before that.
const THIN_PANEL: usize = 1 << 16;

/// Up to this many vectors, decoding a quantised row for each is faster than making a panel of it.
const FEW_VECTORS: usize = 4;

#[derive(Default)]
struct Buffers {
    single: Floats,
    double: Panels<f64>,
}

#[derive(Default)]
struct Floats {
    panels: Panels<f32>,
    sums: Vec<f32>,
    #[cfg(target_arch = "x86_64")]
    integers: super::integers::Panels,
}

thread_local! {
    /// Each thread's buffers outlive a call, since fresh pages would cost a small product more than its arithmetic.
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// Fills `words` with the block's accumulators: a row-major array for each half, or each complex part.
pub fn multiply(call: &Call<'_>, block: Block, words: &mut [u64]) {
    fn first<T: Host>(count: usize, words: &mut [u64]) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(words)[..count]
    }
    let (product, [.., k]) = (call.product, call.sizes(block.start[0]));
    let count = block.len() * (product.graph.halves() * product.a.dtype.parts()) as usize;
    BUFFERS.with_borrow_mut(|Buffers { single, double }| match product.sum_type() {
        _ if product.method.copies => single.copy(call, block, first(count, words)),
        DType::F32 => single.panels.sum(call, block, 0..k, first(count, words)),
        DType::F64 => double.sum(call, block, 0..k, first(count, words)),
        DType::I64 => single.sum_integers::<i64>(call, block, k, first(count, words)),
        // A u32 accumulator has the same bits as an i32 one.
        _ => single.sum_integers::<i32>(call, block, k, first(count, words)),
    });
}

/// The most K, as a power of two, over which no sum of these integers passes 2²⁴.
fn exact_depth(product: &Product) -> usize {
    let bits = |dtype: DType| if dtype.part() == DType::I8 { 7 } else { 8 };
    (1 << (f32::MANTISSA_DIGITS - bits(product.a.dtype) - bits(product.b.dtype))) / product.a.dtype.parts() as usize
}

impl Floats {
    /// Fills `sums` with a block of A.
    fn copy(&mut self, call: &Call<'_>, block: Block, sums: &mut [f32]) {
        if call.product.a.packing.is_none() {
            call.matrix(Slot::A, 0).load(block, &mut self.sums);
            return sums.copy_from_slice(&self.sums);
        }
        let operand = quantised::Operand { call, input: 0, half: 0, group: 0 };
        let [down, along] = operand.decoded(block, &mut self.panels.scratch, &mut self.sums).strides;
        for (row, sums) in sums.chunks_mut(block.size[2]).enumerate() {
            sums.iter_mut().enumerate().for_each(|(column, sum)| *sum = self.sums[row * down + column * along]);
        }
    }

    fn sum_integers<N: Host>(&mut self, call: &Call<'_>, block: Block, k: usize, sums: &mut [N]) {
        #[cfg(target_arch = "x86_64")]
        if self.integers.multiply(call, block, k, sums) {
            return;
        }
        let depth = exact_depth(call.product);
        sums.fill(N::default());
        self.sums.resize(sums.len(), 0.0);
        for start in (0..k).step_by(depth) {
            self.panels.sum(call, block, start..k.min(start + depth), &mut self.sums);
            vectorised(
                #[inline(always)]
                || {
                    for (sum, &term) in sums.iter_mut().zip(&self.sums) {
                        // SAFETY: it is a whole number of at most 2²⁴. A cast that saturates would not be vectorised.
                        *sum = Combine::Sum.apply(*sum, N::converted(unsafe { term.to_int_unchecked::<i32>() }));
                    }
                },
            );
        }
    }
}

#[derive(Default)]
struct Panels<T> {
    /// The widened panels of A and of B, for each half or part; and the decoded ones of a quantised operand.
    widened: [[Vec<T>; 2]; 2],
    decoded: [[Vec<f32>; 2]; 2],
    scratch: quantised::Scratch,
}

impl<T: Float> Panels<T> {
    /// Replaces `sums` with the products accumulated over a range of K.
    fn sum(&mut self, call: &Call<'_>, block: Block, range: Range<usize>, sums: &mut [T]) {
        if range.is_empty() || call.product.method.ragged.is_some() || gemv_matrix(call.product, block).is_some() {
            sums.fill(T::default());
        }
        for (piece, group) in call.by_groups(block).filter_map(|(piece, group)| Some((piece, group?))) {
            self.sum_piece(call, [block, piece], group, range.clone(), sums);
        }
    }

    /// Accumulates a `piece` of the block that lies in one group. Only the matrix-vector path needs zeros first.
    fn sum_piece(
        &mut self,
        call: &Call<'_>,
        [block, piece]: [Block; 2],
        group: usize,
        range: Range<usize>,
        sums: &mut [T],
    ) {
        let (product, Block { start: [matrix, top, left], size: [matrices, rows, columns] }) = (call.product, piece);
        let (parts, halves) = (product.a.dtype.parts(), product.graph.halves());
        // As floats, complex integers can be negated too.
        let terms =
            Terms { dtype: if parts == 2 { DType::C32 } else { DType::F32 }, conjugate: product.method.conjugate };
        let thin = || (THIN_PANEL / rows.max(columns).max(1)).next_multiple_of(sparse::BLOCK[1] as usize);
        if let Some(input) = quantised_by_rows(product, piece) {
            return self.set_by_rows(call, [input, group], [block, piece], bytemuck::cast_slice_mut(sums));
        }
        let step = match () {
            // A row whose columns are out of order is decoded whole.
            _ if product.method.order.is_some() => range.len().max(1),
            _ if rows.min(columns) > THIN => DEPTH,
            _ => thin(),
        };
        let copied = [false, tasks::copies_b(product)];
        for start in range.clone().step_by(step).take_while(|_| piece.len() > 0) {
            let depth = step.min(range.end - start);
            let blocks = [
                Block { start: [matrix, top, start], size: [matrices, rows, depth] },
                Block { start: [matrix, start, left], size: [matrices, depth, columns] },
            ];
            let place = (top - block.start[1]) * columns;
            if let Some(input) = gemv_matrix(product, piece) {
                let sums = bytemuck::cast_slice_mut(&mut sums[place..][..piece.len()]);
                self.add_gemv(call, [input, group], blocks, sums);
                continue;
            }
            let [a, b] = [(0, parts), (1, parts * halves)].map(|(input, planes)| -> ArrayVec<_, 2> {
                if product.encodings()[input].is_some() {
                    let panel =
                        |(half, spare)| {
                            let Strided { first, strides, next } = quantised::Operand { call, input, half, group }
                                .decoded(blocks[input], &mut self.scratch, spare);
                            // The sums of such a product are f32.
                            Strided { first: first.cast::<T>(), strides, next }
                        };
                    return (0..planes).zip(&mut self.decoded[input]).map(panel).collect();
                }
                let panel = |(plane, spare)| match product.method.sparse.filter(|sparse| sparse.input == input) {
                    Some(sparsity) => decompressed(call, sparsity, group, plane, blocks[input], spare),
                    None => {
                        call.matrix(INPUTS[input], plane).in_group(group).widened(blocks[input], copied[input], spare)
                    }
                };
                (0..planes).zip(&mut self.widened[input]).map(panel).collect()
            });
            for (term, half) in terms.all().flat_map(|term| (0..halves as usize).map(move |half| (term, half))) {
                let first = (half + term.accumulator) * block.len() + place;
                let d = Strided {
                    first: sums[first..][..piece.len()].as_mut_ptr(),
                    strides: [columns, 1],
                    next: rows * columns,
                };
                let negated = term.negated != (term.accumulator == 1 && terms.conjugate == [true; 2]);
                let (sizes, sign) = ([matrices, rows, columns, depth], if negated { -1.0 } else { 1.0 });
                // The real part of A is in the first term of each accumulator.
                let adds = start > range.start || term.parts[0] > 0;
                let multiply = Multiply { sizes, sign, adds, threads: Parallelism::None };
                // SAFETY: the three matrices have the sizes and strides given, and `sums` overlaps neither input.
                unsafe { multiply.run([a[term.parts[0]], b[half + term.parts[1]], d]) };
            }
        }
    }

    /// Sets a `piece` of a block's sums to the products of each stored row of `input` with each of a few vectors.
    fn set_by_rows(
        &mut self,
        call: &Call<'_>,
        [input, group]: [usize; 2],
        [block, piece]: [Block; 2],
        sums: &mut [f32],
    ) {
        let (product, mut rows, vector) = (call.product, piece, &mut self.decoded[0][0]);
        (rows.start[2 - input], rows.size[2 - input]) = (0, product.depth);
        vector.resize(product.depth, 0.0);
        let strides = [block.size[2], 1];
        for (half, line) in
            (0..product.graph.halves()).flat_map(|half| (0..piece.size[2 - input]).map(move |line| (half, line)))
        {
            let mut start = piece.start;
            (start[1 + input], start[2 - input]) = (0, start[2 - input] + line);
            let halves = if input == 0 { [0, half] } else { [half, 0] };
            call.matrix(INPUTS[1 - input], halves[1]).in_group(group).load_line(start, input, vector);
            let first = half as usize * block.len()
                + (piece.start[1] - block.start[1]) * strides[0]
                + line * strides[1 - input];
            let operand = quantised::Operand { call, input, half: halves[0], group };
            operand.times_vector(rows, vector, &mut self.scratch, &mut sums[first..], strides[input]);
        }
    }

    /// The matrix-vector path: adds the product of the matrix `input` and the other operand, without panels.
    fn add_gemv(&mut self, call: &Call<'_>, [input, group]: [usize; 2], blocks: [Block; 2], sums: &mut [f32]) {
        let [matrix, other] = [input, 1 - input].map(|input| call.matrix(INPUTS[input], 0).in_group(group));
        let (vector, axis) = (&mut self.widened[0][0], matrix.placement.form().inner);
        vector.resize(vector.len().max(blocks[1 - input].len()), T::default());
        let vector = &mut vector[..blocks[1 - input].len()];
        other.load_line(blocks[1 - input].start, input, vector);
        matrix.patches(blocks[input], axis, 0, |_, _, patch| {
            add_product(patch, axis != input, bytemuck::cast_slice(vector), sums)
        });
    }
}

/// The one quantised operand of a block, if its rows run along K and meet so few vectors that no panel pays.
fn quantised_by_rows(product: &Product, block: Block) -> Option<usize> {
    let (input, packing) = match [product.a.packing, product.b.packing] {
        [Some(packing), None] => (0, packing),
        [None, Some(packing)] => (1, packing),
        _ => return None,
    };
    (packing.axis != input && block.size[2 - input] <= FEW_VECTORS && block.len() > 0).then_some(input)
}

/// The matrix operand of a one-row or one-column block, if it has a narrow type and contiguous lines.
fn gemv_matrix(product: &Product, block: Block) -> Option<usize> {
    let input = match block.size {
        [1, 1, _] => 1,
        [1, _, 1] => 0,
        _ => return None,
    };
    let (form, plain) = ([product.a, product.b][input].form(), !product.graph.gated && product.method.sparse.is_none());
    let narrow = form.dtype.bytes() < 4 && !form.dtype.is_complex() && product.encodings() == [None; 2];
    (plain && narrow && form.dense && !form.indirection.is_indirect()).then_some(input)
}

/// Decompresses a block of a sparse operand. It must start on a whole block of the 2:4 metadata.
fn decompressed<T: Host>(
    call: &Call<'_>,
    sparsity: Sparsity,
    group: usize,
    half: u32,
    block: Block,
    to: &mut Vec<T>,
) -> Strided<T> {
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
    Strided { first: to.as_mut_ptr(), strides: if input == 0 { [pitch, 1] } else { [1, pitch] }, next: 0 }
}
