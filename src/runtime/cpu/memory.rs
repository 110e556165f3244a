//! The matrices of one call in host memory: reading blocks of them as f32, and rounding blocks into them.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::block::{Block, Position};
use crate::kernels::Placement;
use crate::kernels::arguments::Slot;
use crate::kernels::spec::Product;
use crate::runtime::Operands;
use crate::{DType, Output};

/// All that a call reads and writes. Its memory is typed and aligned for its elements, and borrowed for the whole call.
pub struct Call<'a> {
    product: &'a Product,
    operands: &'a Operands<'a>,
    outputs: Vec<*mut u8>,
}

// SAFETY: inputs are only read, and each element of an output belongs to one task at a time.
unsafe impl Sync for Call<'_> {}

impl<'a> Call<'a> {
    pub fn new(product: &'a Product, operands: &'a Operands<'a>, outputs: &'a mut [Output<'_>]) -> Self {
        let first = |Output(output): &mut Output<'_>| {
            let offset = output.offset();
            output.memory.reborrow().host()[offset..].as_mut_ptr()
        };
        Self { product, operands, outputs: outputs.iter_mut().map(first).collect() }
    }

    pub fn scalar(&self, index: usize) -> f32 {
        self.operands.scalars[index] as f32
    }

    /// One half of a paired matrix, or all of another.
    pub fn matrix(&self, slot: Slot, half: u32) -> Raw<'a> {
        let input = |index: usize| {
            let input = self.operands.matrices[index];
            input.memory.host()[input.offset()..].as_ptr().cast_mut()
        };
        let (first, placement) = match slot {
            Slot::A => (input(0), &self.product.a),
            Slot::B => (input(1), &self.product.b),
            Slot::Input(index) => (input(2 + index), &self.product.inputs[index]),
            Slot::Output(index) => (self.outputs[index], &self.product.outputs[index]),
            _ => unreachable!("the CPU has no workspace"),
        };
        let first = first.wrapping_add(half as usize * placement.twin.unwrap_or(0) * placement.dtype.size());
        Raw { first, placement, inner_batch: self.product.shape[1].max(1) }
    }
}

/// A matrix whose placement lies within the memory at `first`. Its methods take blocks that lie within it.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    first: *mut u8,
    placement: &'a Placement,
    /// The size of the product's second batch axis.
    inner_batch: usize,
}

impl Raw<'_> {
    fn at<T>(self, [matrix, row, column]: Position) -> *mut T {
        let index = [matrix / self.inner_batch, matrix % self.inner_batch, row, column];
        let terms = index.into_iter().zip(self.placement.strides).map(|(index, stride)| index * stride);
        self.first.cast::<T>().wrapping_add(terms.sum())
    }

    /// Part of one matrix as f32, with its row and column strides: in place, or widened into `spare`.
    pub fn widened(self, block: Block, spare: &mut Vec<f32>) -> (*const f32, [isize; 2]) {
        let [.., row_stride, column_stride] = self.placement.strides;
        let Block { start: [matrix, top, left], size: [_, height, width] } = block;
        if self.placement.dtype == DType::F32 {
            (self.at::<f32>(block.start), [row_stride as isize, column_stride as isize])
        } else if column_stride <= row_stride {
            self.load(block, spare);
            (spare.as_ptr(), [width as isize, 1])
        } else {
            spare.resize(block.len(), 0.0);
            for (column, line) in (left..).zip(spare.chunks_exact_mut(height)) {
                self.load_line([matrix, top, column], row_stride, line);
            }
            (spare.as_ptr(), [1, height as isize])
        }
    }

    /// Replaces `values` with the block, row-major.
    pub fn load(self, block: Block, values: &mut Vec<f32>) {
        values.resize(block.len(), 0.0);
        for (start, line) in block.lines().zip(values.chunks_exact_mut(block.size[2].max(1))) {
            self.load_line(start, self.placement.strides[3], line);
        }
    }

    fn load_line(self, start: Position, stride: usize, line: &mut [f32]) {
        fn each<T: Copy>(first: *const T, stride: usize, line: &mut [f32], widen: impl Fn(T) -> f32) {
            for (index, value) in line.iter_mut().enumerate() {
                // SAFETY: the line lies within the matrix, and no other task writes it.
                *value = widen(unsafe { *first.add(index * stride) });
            }
        }
        match self.placement.dtype {
            DType::F16 if stride == 1 => {
                // SAFETY: as in `each`.
                unsafe { std::slice::from_raw_parts(self.at::<f16>(start), line.len()) }.convert_to_f32_slice(line)
            }
            DType::F16 => each(self.at(start), stride, line, f16::to_f32),
            DType::Bf16 => each(self.at(start), stride, line, |bits: u16| f32::from_bits(u32::from(bits) << 16)),
            DType::F32 => each(self.at(start), stride, line, |value: f32| value),
        }
    }

    /// Rounds row-major `values` into a block of an output.
    pub fn store(self, block: Block, values: &[f32]) {
        fn each<T>(first: *mut T, stride: usize, line: &[f32], round: impl Fn(f32) -> T) {
            for (index, &value) in line.iter().enumerate() {
                // SAFETY: the line lies within the output, whose elements are distinct, and within this task's block.
                unsafe { first.add(index * stride).write(round(value)) };
            }
        }
        let stride = self.placement.strides[3];
        for (start, line) in block.lines().zip(values.chunks_exact(block.size[2].max(1))) {
            match self.placement.dtype {
                DType::F16 => each(self.at(start), stride, line, f16::from_f32),
                DType::Bf16 => each(self.at(start), stride, line, bf16::from_f32),
                DType::F32 => each(self.at(start), stride, line, |value| value),
            }
        }
    }
}
