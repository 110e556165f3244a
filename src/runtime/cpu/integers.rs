//! Products of 8-bit integers with x86's integer instructions. Each takes *cells* of 32 bits, which hold a few
//! neighbours along K, and adds their dot products to 32-bit sums.

use std::arch::x86_64::*;
use std::array::from_fn;

use kernels::problem::epilogue::{Combine, Host};
use kernels::problem::{DType, INPUTS};

use super::block::Block;
use super::call::{Call, Raw, Run};
use super::kernel::prefetch;

/// The cells of a line that are multiplied at a time. A tile's lines of them stay in L1.
const CELLS: usize = 256;
/// The lines of a tile whose cells are broadcast. The lines of its other side fill vectors.
const BROADCAST: usize = 6;
/// The lines to broadcast that stay in L2, and the others that are read at a time.
const KEPT: usize = 32 * BROADCAST;
const TRANSPOSED: usize = 64;
/// With fewer rows, columns or K than these, making cells takes longer than it saves.
const LEAST: [usize; 2] = [8, 128];

/// An instruction set. Its functions must be inlined where that is enabled.
trait Dots {
    type Vector: Copy + bytemuck::Pod;
    /// The numbers of a cell: two of 16 bits; or four bytes, of which those that are broadcast have no sign and the
    /// others have one.
    const DEPTH: usize;

    unsafe fn add(sums: Self::Vector, broadcast: u32, cells: Self::Vector) -> Self::Vector;
}

macro_rules! instruction_sets {
    ($($name:ident $function:ident [$($feature:tt),+] $vectors:literal x $vector:ty, $depth:literal, |$sums:ident, $cell:ident, $cells:ident| $add:expr;)*) => {
        $(
            struct $name;

            impl Dots for $name {
                type Vector = $vector;
                const DEPTH: usize = $depth;

                #[inline(always)]
                unsafe fn add($sums: $vector, $cell: u32, $cells: $vector) -> $vector {
                    // SAFETY: the caller has the instructions.
                    unsafe { $add }
                }
            }

            $(#[target_feature(enable = $feature)])+
            unsafe fn $function<N: Host>(panels: &mut Panels, product: Piece<'_>, sums: &mut [N]) {
                // SAFETY: the instructions are enabled here.
                unsafe { panels.add::<$name, $vectors, N>(product, sums) }
            }
        )*

        /// The fastest that this processor has.
        fn fastest<N: Host>() -> Option<unsafe fn(&mut Panels, Piece<'_>, &mut [N])> {
            $(if $(is_x86_feature_detected!($feature))&&+ {
                return Some($function);
            })*
            None
        }
    };
}

instruction_sets! {
    Avx512Vnni avx512_vnni ["avx512f", "avx512bw", "avx512vnni"] 4 x __m512i, 4,
        |sums, cell, cells| _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(cell as i32), cells);
    AvxVnni avx_vnni ["avx2", "avxvnni"] 2 x __m256i, 4,
        |sums, cell, cells| _mm256_dpbusd_avx_epi32(sums, _mm256_set1_epi32(cell as i32), cells);
    Avx2 avx2 ["avx2"] 2 x __m256i, 2,
        |sums, cell, cells| _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_set1_epi32(cell as i32), cells));
}

/// A part of one matrix of the product that lies in one group, and the distance between its rows in the sums.
#[derive(Clone, Copy)]
struct Piece<'c> {
    operands: [Raw<'c>; 2],
    block: Block,
    depth: usize,
    pitch: usize,
}

/// The cells of some lines of an operand.
#[derive(Default)]
struct Lines {
    cells: Vec<u32>,
    /// From a line to the next, and from a cell to the next.
    strides: [usize; 2],
    /// What was added to each number to give it the sign that the instruction wants, and each line's sum after that.
    offset: i32,
    sums: Vec<i32>,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Panels {
    /// The operand that is broadcast and the other; and for all lines of that, their vectors and their sums.
    lines: [Lines; 2],
    vectors: Vec<u32>,
    sums: Vec<i32>,
}

impl Panels {
    /// Sets `sums` to the block's accumulators, unless the processor or the product does not suit.
    pub fn multiply<N: Host>(&mut self, call: &Call<'_>, block: Block, depth: usize, sums: &mut [N]) -> bool {
        let (product, [matrices, rows, columns]) = (call.product, block.size);
        let suits = !product.a.dtype.is_complex()
            && product.method.sparse.is_none()
            && !product.method.is_listed()
            && rows.min(columns) >= LEAST[0]
            && depth >= LEAST[1];
        let Some(add) = fastest().filter(|_| suits) else { return false };
        sums.fill(N::default());
        for (piece, group) in call.by_groups(block).filter_map(|(piece, group)| Some((piece, group?))) {
            for (half, matrix) in
                (0..product.graph.halves()).flat_map(|half| (0..matrices).map(move |matrix| (half, matrix)))
            {
                let operands = [0, 1].map(|input| call.matrix(INPUTS[input], half * input as u32).in_group(group));
                let (start, size) =
                    ([piece.start[0] + matrix, piece.start[1], piece.start[2]], [1, piece.size[1], columns]);
                let first = half as usize * block.len() + (matrix * rows + start[1] - block.start[1]) * columns;
                // SAFETY: the processor has the function's instructions.
                unsafe {
                    add(
                        self,
                        Piece { operands, block: Block { start, size }, depth, pitch: columns },
                        &mut sums[first..],
                    )
                };
            }
        }
        true
    }

    #[inline(always)]
    unsafe fn add<D: Dots, const VECTORS: usize, N: Host>(&mut self, piece: Piece<'_>, sums: &mut [N]) {
        let (Piece { operands, block, depth, pitch }, width) = (piece, VECTORS * size_of::<D::Vector>() / 4);
        // Vectors must be transposed from lines along K, so they are taken from the operand that has much fewer.
        let swaps = 4 * block.size[1] <= block.size[2] && operands[1].placement.form().inner == 0;
        let (inputs, steps) = if swaps { ([1, 0], [1, pitch]) } else { ([0, 1], [pitch, 1]) };
        let counts = inputs.map(|input| block.size[1 + input]);
        for first in (0..depth).step_by(CELLS * D::DEPTH) {
            let length = (depth - first).min(CELLS * D::DEPTH);
            let (cells, [broadcast, other]) = (length.div_ceil(D::DEPTH), &mut self.lines);
            let lines = |role: usize, start: usize, most: usize| [start, most.min(counts[role] - start), first, length];
            self.vectors.resize(self.vectors.len().max((cells * counts[1].div_ceil(width) + 1) * width), 0);
            let vectors = bytemuck::pod_align_to_mut::<_, D::Vector>(&mut self.vectors).1.as_chunks_mut::<VECTORS>().0;
            self.sums.clear();
            for (start, panels) in
                (0..counts[1]).step_by(TRANSPOSED).zip(vectors.chunks_mut(cells * TRANSPOSED / width))
            {
                other.fill::<D>(operands[inputs[1]], [1, inputs[1]], block, lines(1, start, TRANSPOSED));
                self.sums.extend(&other.sums);
                for (left, panel) in (0..other.sums.len()).step_by(width).zip(panels.chunks_mut(cells)) {
                    other.transpose(left, width, bytemuck::cast_slice_mut(panel.as_flattened_mut()));
                }
            }
            for start in (0..counts[0]).step_by(KEPT) {
                broadcast.fill::<D>(operands[inputs[0]], [0, inputs[0]], block, lines(0, start, KEPT));
                let (count, both) = (broadcast.sums.len(), broadcast.offset * other.offset * length as i32);
                for ((left, others), panel) in
                    (0..).step_by(width).zip(self.sums.chunks(width)).zip(vectors.chunks(cells))
                {
                    for top in (0..count).step_by(BROADCAST) {
                        let place = |line: usize| (start + line) * steps[0] + left * steps[1];
                        let lines = from_fn(|line| {
                            prefetch(sums.as_ptr().wrapping_add(place(top + line)).cast());
                            prefetch(sums.as_ptr().wrapping_add(place(top + line) + width - 1).cast());
                            broadcast.cells[(top + line).min(count - 1) * broadcast.strides[0]..].as_ptr()
                        });
                        // SAFETY: each line has so many cells, and the caller has the instructions.
                        let tile = unsafe { tile::<D, VECTORS>(lines, broadcast.strides[1], panel) };
                        for (line, found) in (top..count).zip(&tile) {
                            let own = both - other.offset * broadcast.sums[line];
                            let found = bytemuck::cast_slice::<_, i32>(found).iter().zip(others);
                            let terms = found.map(|(&found, &sum)| N::converted(found + own - broadcast.offset * sum));
                            let add = |(sum, term): (&mut N, N)| *sum = Combine::Sum.apply(*sum, term);
                            match (&mut sums[place(line)..], steps[1]) {
                                (sums, 1) => sums.iter_mut().zip(terms).for_each(add),
                                (sums, step) => sums.iter_mut().step_by(step).zip(terms).for_each(add),
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The products of a few `lines`, whose cells are `step` apart, with each lane of `vectors`.
#[inline(always)]
unsafe fn tile<D: Dots, const VECTORS: usize>(
    lines: [*const u32; BROADCAST],
    step: usize,
    vectors: &[[D::Vector; VECTORS]],
) -> [[D::Vector; VECTORS]; BROADCAST] {
    let mut sums = [[bytemuck::Zeroable::zeroed(); VECTORS]; BROADCAST];
    for (index, vectors) in vectors.iter().enumerate() {
        for line in 0..BROADCAST {
            for vector in 0..VECTORS {
                // SAFETY: the caller vouches for the lines and the instructions.
                sums[line][vector] =
                    unsafe { D::add(sums[line][vector], *lines[line].add(index * step), vectors[vector]) };
            }
        }
    }
    sums
}

/// The first `count` bytes of a run, in place if they are neighbours. A line that an index does not lead to is zeros.
#[inline(always)]
fn bytes(run: Option<Run>, count: usize, spare: &mut Vec<u8>) -> &[u8] {
    if let Some(Run { first, stride: 1, .. }) = run {
        // SAFETY: the run has so many elements, and nothing writes them during the call.
        return unsafe { std::slice::from_raw_parts(first, count) };
    }
    spare.clear();
    // SAFETY: as above, that far apart.
    spare.extend((0..count).map(|next| run.map_or(0, |run| unsafe { *run.first.add(next * run.stride) })));
    spare
}

impl Lines {
    /// Reads A (0) or B (1) as the `input` for a block, `count` lines from `start` on and so much K from the `first` on. It is broadcast if its `role` is 0.
    #[inline(always)]
    fn fill<D: Dots>(
        &mut self,
        matrix: Raw<'_>,
        [role, input]: [usize; 2],
        block: Block,
        [start, count, first, length]: [usize; 4],
    ) {
        let (is_signed, cells) = (matrix.placement.dtype == DType::I8, length.div_ceil(D::DEPTH));
        self.offset = match (D::DEPTH, role, is_signed) {
            (4, 0, true) => 128,
            (4, 1, false) => -128,
            _ => 0,
        };
        // A signed byte is its bits with the first one flipped, less 128.
        let (flipped, added) = if is_signed { (0x80, self.offset as i16 - 128) } else { (0, self.offset as i16) };
        let number = |byte: u8| i16::from(byte ^ flipped) + added;
        let field = |byte: u8, place: usize| {
            u32::from(number(byte) as u16 & (u16::MAX >> (16 - 32 / D::DEPTH))) << (32 / D::DEPTH * place)
        };
        let run = |line: usize, k: usize, axis: usize| {
            let mut position = block.start;
            (position[1 + input], position[2 - input]) = (position[1 + input] + start + line, first + k);
            matrix.run(position, axis)
        };
        let form = matrix.placement.form();
        let is_along_k = form.inner != input || form.indirection.lines.is_some();
        // A cache line more keeps the lines in different sets of the cache.
        let pitch = if is_along_k { cells } else { count }.next_multiple_of(32) + 16;
        self.strides = if is_along_k { [pitch, 1] } else { [1, pitch] };
        self.cells.resize(self.cells.len().max(pitch * if is_along_k { count } else { cells }), 0);
        self.sums.clear();
        self.sums.resize(count, 0);
        if is_along_k {
            for (line, (to, sum)) in self.cells.chunks_mut(pitch).zip(&mut self.sums).enumerate() {
                let bytes = bytes(run(line, 0, 1 - input), length, &mut self.bytes);
                to[cells - 1] = 0;
                if D::DEPTH == 2 {
                    bytemuck::cast_slice_mut(to).iter_mut().zip(bytes).for_each(|(to, &byte)| *to = number(byte));
                } else {
                    bytemuck::cast_slice_mut(to).iter_mut().zip(bytes).for_each(|(to, &byte)| *to = number(byte) as u8);
                    *sum = bytes.iter().map(|&byte| i32::from(number(byte))).sum();
                }
            }
            return;
        }
        for (cell, to) in self.cells.chunks_mut(pitch).take(cells).enumerate() {
            to.fill(0);
            for k in (cell * D::DEPTH..length).take(D::DEPTH) {
                let bytes = bytes(run(0, k, input), count, &mut self.bytes);
                to.iter_mut().zip(bytes).for_each(|(to, &byte)| *to |= field(byte, k % D::DEPTH));
                if D::DEPTH == 4 {
                    self.sums.iter_mut().zip(bytes).for_each(|(sum, &byte)| *sum += i32::from(number(byte)));
                }
            }
        }
    }

    /// Fills each row of `panel` with one cell of up to `width` lines, from the `first` on.
    #[inline(always)]
    fn transpose(&self, first: usize, width: usize, panel: &mut [u32]) {
        let ([next, along], count) = (self.strides, width.min(self.sums.len() - first));
        if next == 1 {
            let rows = panel.chunks_exact_mut(width).zip(self.cells.chunks(along));
            return rows.for_each(|(row, from)| row[..count].copy_from_slice(&from[first..][..count]));
        }
        for line in 0..count {
            for (row, &cell) in panel.chunks_exact_mut(width).zip(&self.cells[(first + line) * next..]) {
                row[line] = cell;
            }
        }
    }
}
