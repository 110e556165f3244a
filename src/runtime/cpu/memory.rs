//! The matrices of one call in host memory: reading blocks of them as numbers, and rounding blocks into them.

use half::slice::HalfFloatSliceExt;

use super::block::{Block, Position};
use crate::kernels::Placement;
use crate::kernels::arguments::Slot;
use crate::kernels::epilogue::Host;
use crate::kernels::spec::Product;
use crate::runtime::Operands;
use crate::{DType, F8E4M3, F8E5M2, Output, bf16, f16};

/// All that a call reads and writes. Its memory is typed and aligned for its elements, and borrowed for the whole call.
pub struct Call<'a> {
    pub product: &'a Product,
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

    pub fn scalar(&self, index: usize) -> f64 {
        self.operands.scalars[index]
    }

    /// One half of a paired matrix, one part of a complex one, or all of another.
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
        let distance = placement.twin.map_or(placement.dtype.part().size(), |twin| twin * placement.dtype.size());
        let first = first.wrapping_add(half as usize * distance);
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
        self.first.wrapping_add(terms.sum::<usize>() * self.placement.dtype.size()).cast()
    }

    /// The parts from one row to the next, and from one column to the next.
    fn strides(self) -> [usize; 2] {
        [2, 3].map(|axis| self.placement.strides[axis].wrapping_mul(self.placement.dtype.parts() as usize))
    }

    /// Part of one matrix as `N`, with its row and column strides: in place, or converted into `spare`.
    pub fn widened<N: Host>(self, block: Block, spare: &mut Vec<N>) -> (*const N, [isize; 2]) {
        let [row_stride, column_stride] = self.strides();
        let Block { start: [matrix, top, left], size: [_, height, width] } = block;
        if self.placement.dtype.part() == N::DTYPE {
            (self.at::<N>(block.start), [row_stride as isize, column_stride as isize])
        } else if column_stride <= row_stride {
            self.load(block, spare);
            (spare.as_ptr(), [width as isize, 1])
        } else {
            spare.resize(block.len(), N::default());
            for (column, line) in (left..).zip(spare.chunks_exact_mut(height)) {
                self.load_line([matrix, top, column], 0, line);
            }
            (spare.as_ptr(), [1, height as isize])
        }
    }

    /// Replaces `values` with the block, row-major.
    pub fn load<N: Host>(self, block: Block, values: &mut Vec<N>) {
        values.resize(block.len(), N::default());
        for (start, line) in block.lines().zip(values.chunks_exact_mut(block.size[2].max(1))) {
            self.load_line(start, 1, line);
        }
    }

    /// Fills `line` with the elements from `start` on, along `axis`.
    pub fn load_line<N: Host>(self, start: Position, axis: usize, line: &mut [N]) {
        fn each<T: Copy, N: Host>(first: *const T, stride: usize, line: &mut [N], widen: impl Fn(T) -> f64) {
            for (index, value) in line.iter_mut().enumerate() {
                // SAFETY: the line lies within the matrix, and no other task writes it.
                *value = N::wrapped(widen(unsafe { *first.add(index * stride) }));
            }
        }
        let stride = self.strides()[axis];
        match self.placement.dtype.part() {
            DType::F16 if stride == 1 && N::DTYPE == DType::F32 => {
                // SAFETY: as in `each`.
                let halves = unsafe { std::slice::from_raw_parts(self.at::<f16>(start), line.len()) };
                halves.convert_to_f32_slice(bytemuck::cast_slice_mut(line));
            }
            DType::F16 => each(self.at(start), stride, line, f16::to_f64),
            DType::Bf16 => each(self.at(start), stride, line, |bits: u16| f32::from_bits(u32::from(bits) << 16).into()),
            DType::E4m3 => each(self.at(start), stride, line, |value: F8E4M3| value.to_f64()),
            DType::E5m2 => each(self.at(start), stride, line, |value: F8E5M2| value.to_f64()),
            DType::I8 => each::<i8, N>(self.at(start), stride, line, f64::from),
            DType::U8 => each::<u8, N>(self.at(start), stride, line, f64::from),
            DType::I32 => each::<i32, N>(self.at(start), stride, line, f64::from),
            DType::U32 => each::<u32, N>(self.at(start), stride, line, f64::from),
            DType::F32 => each::<f32, N>(self.at(start), stride, line, f64::from),
            _ => each::<f64, N>(self.at(start), stride, line, f64::from),
        }
    }

    /// Rounds row-major `values` into a block of an output.
    pub fn store<N: Host>(self, block: Block, values: &[N]) {
        fn each<T, N: Host>(first: *mut T, stride: usize, line: &[N], round: impl Fn(N) -> T) {
            for (index, &value) in line.iter().enumerate() {
                // SAFETY: the line lies within the output, whose elements are distinct, and within this task's block.
                unsafe { first.add(index * stride).write(round(value)) };
            }
        }
        let (stride, whole) = (self.strides()[1], |value: N| value.double().round_ties_even());
        for (start, line) in block.lines().zip(values.chunks_exact(block.size[2].max(1))) {
            match self.placement.dtype.part() {
                DType::F16 => each(self.at(start), stride, line, |value| f16::from_f32(value.sticky())),
                DType::Bf16 => each(self.at(start), stride, line, |value| bf16::from_f32(value.sticky())),
                DType::E4m3 => each(self.at(start), stride, line, |value| F8E4M3::from_f64(value.double())),
                DType::E5m2 => each(self.at(start), stride, line, |value| F8E5M2::from_f64(value.double())),
                DType::I8 => each(self.at(start), stride, line, |value| whole(value) as i8),
                DType::U8 => each(self.at(start), stride, line, |value| whole(value) as u8),
                dtype if dtype == N::DTYPE => each(self.at(start), stride, line, |value| value),
                DType::I32 => each(self.at(start), stride, line, |value| whole(value) as i32),
                DType::U32 => each(self.at(start), stride, line, |value| whole(value) as u32),
                DType::F32 => each(self.at(start), stride, line, |value| value.double() as f32),
                _ => each(self.at(start), stride, line, N::double),
            }
        }
    }
}
