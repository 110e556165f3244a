//! Multiplies on the host. D is cut into blocks, one task each; a task sums in f32 with the `gemm` crate, widening
//! 16-bit inputs a panel at a time, then applies alpha and beta and rounds once.
//!
//! The blocks depend on the shape alone, so the result does not depend on the number of threads.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use crate::kernels::Placement;
use crate::kernels::spec::Product;
use crate::problem::Addend;
use crate::runtime::{Call, Executable, Input};
use crate::{DType, Result};

/// The sides of a block. The largest that still gives [`TASKS`] blocks is used.
const SIDES: [usize; 3] = [512, 256, 128];
const TASKS: usize = 64;
/// The depth of a panel: with a block's side, what a task keeps in cache.
const DEPTH: usize = 512;
/// The multiply-adds that make it worth waking another thread.
const GRAIN: usize = 1 << 18;

pub(super) struct Multiply(pub Product);

/// Part of one matrix of a batch.
struct Block {
    batch: [usize; 2],
    rows: Range<usize>,
    columns: Range<usize>,
}

/// A matrix whose placement lies within the memory at `first`.
#[derive(Clone, Copy)]
struct Raw {
    first: *mut u8,
    placement: Placement,
}

// SAFETY: inputs are only read, and each element of the output belongs to one task.
unsafe impl Sync for Raw {}

impl Raw {
    /// The memory of a view is typed and aligned for its element, and is borrowed for the whole call.
    fn input(input: Input<'_>, placement: Placement) -> Self {
        Self { first: input.memory.host()[input.offset()..].as_ptr().cast_mut(), placement }
    }

    fn at<T>(self, batch: [usize; 2], row: usize, column: usize) -> *mut T {
        let index = [batch[0], batch[1], row, column].into_iter().zip(self.placement.strides);
        self.first.cast::<T>().wrapping_add(index.map(|(index, stride)| index * stride).sum())
    }

    /// `block` as f32, with its row and column strides: in place, or widened into `spare`.
    fn widened(self, block: &Block, spare: &mut Vec<f32>) -> (*const f32, [isize; 2]) {
        let [.., row_stride, column_stride] = self.placement.strides;
        if self.placement.dtype == DType::F32 {
            let first = self.at::<f32>(block.batch, block.rows.start, block.columns.start);
            return (first, [row_stride as isize, column_stride as isize]);
        }
        let (height, width) = (block.rows.len(), block.columns.len());
        spare.resize(height * width, 0.0);
        if column_stride <= row_stride {
            for (row, line) in block.rows.clone().zip(spare.chunks_exact_mut(width)) {
                self.load(block.batch, [row, block.columns.start], column_stride, line);
            }
            (spare.as_ptr(), [width as isize, 1])
        } else {
            for (column, line) in block.columns.clone().zip(spare.chunks_exact_mut(height)) {
                self.load(block.batch, [block.rows.start, column], row_stride, line);
            }
            (spare.as_ptr(), [1, height as isize])
        }
    }

    /// Reads a line of the matrix, which starts at the given row and column.
    fn load(self, batch: [usize; 2], [row, column]: [usize; 2], stride: usize, line: &mut [f32]) {
        fn each<T: Copy>(first: *const T, stride: usize, line: &mut [f32], widen: impl Fn(T) -> f32) {
            for (index, value) in line.iter_mut().enumerate() {
                // SAFETY: the line lies within the matrix, and no other task writes it.
                *value = widen(unsafe { *first.add(index * stride) });
            }
        }
        match self.placement.dtype {
            DType::F16 if stride == 1 => {
                // SAFETY: as in `each`.
                unsafe { std::slice::from_raw_parts(self.at::<f16>(batch, row, column), line.len()) }
                    .convert_to_f32_slice(line)
            }
            DType::F16 => each(self.at(batch, row, column), stride, line, f16::to_f32),
            DType::Bf16 => {
                each(self.at(batch, row, column), stride, line, |bits: u16| f32::from_bits(u32::from(bits) << 16))
            }
            DType::F32 => each(self.at(batch, row, column), stride, line, |value: f32| value),
        }
    }

    /// Rounds and writes part of a row.
    fn store(self, batch: [usize; 2], [row, column]: [usize; 2], line: &[f32]) {
        fn each<T>(first: *mut T, stride: usize, line: &[f32], round: impl Fn(f32) -> T) {
            for (index, &value) in line.iter().enumerate() {
                // SAFETY: the line lies within the output, whose elements are distinct, and within this task's block.
                unsafe { first.add(index * stride).write(round(value)) };
            }
        }
        let stride = self.placement.strides[3];
        match self.placement.dtype {
            DType::F16 => each(self.at(batch, row, column), stride, line, f16::from_f32),
            DType::Bf16 => each(self.at(batch, row, column), stride, line, bf16::from_f32),
            DType::F32 => each(self.at(batch, row, column), stride, line, |value| value),
        }
    }
}

/// The buffers that one thread reuses from block to block.
#[derive(Default)]
struct Scratch {
    a: Vec<f32>,
    b: Vec<f32>,
    c: Vec<f32>,
    /// Row-major.
    sum: Vec<f32>,
}

impl Scratch {
    fn sum(&mut self, a: Raw, b: Raw, block: &Block, k: usize) {
        let Block { batch, rows, columns } = block;
        self.sum.clear();
        self.sum.resize(rows.len() * columns.len(), 0.0);
        for start in (0..k).step_by(DEPTH) {
            let depth = start..k.min(start + DEPTH);
            let (a, a_strides) =
                a.widened(&Block { batch: *batch, rows: rows.clone(), columns: depth.clone() }, &mut self.a);
            let (b, b_strides) =
                b.widened(&Block { batch: *batch, rows: depth.clone(), columns: columns.clone() }, &mut self.b);
            // SAFETY: the three matrices have the sizes and strides given, and `sum` overlaps neither input.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    rows.len(), columns.len(), depth.len(),
                    self.sum.as_mut_ptr(), 1, columns.len() as isize, true,
                    a, a_strides[1], a_strides[0],
                    b, b_strides[1], b_strides[0],
                    1.0, 1.0, false, false, false, gemm::Parallelism::None,
                )
            };
        }
    }
}

impl Executable for Multiply {
    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let Self(product) = self;
        let (a, b) = (Raw::input(call.a, product.a), Raw::input(call.b, product.b));
        let offset = call.d.offset();
        let d = Raw { first: call.d.memory.host()[offset..].as_mut_ptr(), placement: product.d };
        let c = product.c.map(|placement| match call.c {
            Addend::Matrix(c) => Raw::input(c, placement),
            _ => d,
        });
        let (alpha, beta) = (call.alpha, call.beta);

        let [m, n, k] = product.sizes();
        let blocks = |side: usize| product.batch() * m.div_ceil(side) * n.div_ceil(side);
        let side = SIDES.into_iter().find(|&side| blocks(side) >= TASKS).unwrap_or(SIDES[SIDES.len() - 1]);
        let (down, across) = (m.div_ceil(side), n.div_ceil(side));
        let least = GRAIN.div_ceil(m.min(side) * n.min(side) * k.max(1));

        (0..blocks(side)).into_par_iter().with_min_len(least).for_each_init(Scratch::default, |scratch, index| {
            let (matrix, top, left) = (index / across / down, index / across % down * side, index % across * side);
            let batch = [matrix / product.d.shape[1], matrix % product.d.shape[1]];
            let block = Block { batch, rows: top..m.min(top + side), columns: left..n.min(left + side) };
            scratch.sum(a, b, &block, k);
            for (row, line) in block.rows.zip(scratch.sum.chunks_exact_mut(block.columns.len())) {
                line.iter_mut().for_each(|value| *value *= alpha);
                if let Some(c) = c {
                    scratch.c.resize(line.len(), 0.0);
                    c.load(batch, [row, left], c.placement.strides[3], &mut scratch.c);
                    line.iter_mut().zip(&scratch.c).for_each(|(value, c)| *value = beta.mul_add(*c, *value));
                }
                d.store(batch, [row, left], line);
            }
        });
        Ok(())
    }
}
