//! Reads blocks of a matrix as numbers, and rounds blocks into it.

use half::slice::HalfFloatSliceExt;

use super::block::{Block, Position};
use super::call::{Raw, Run};
use crate::kernels::epilogue::Host;
use crate::{DType, F8E4M3, F8E5M2, bf16, f16};

impl Raw<'_> {
    /// Part of one matrix as `N`, with its row and column strides: in place, or converted into `spare`.
    pub fn widened<N: Host>(self, block: Block, spare: &mut Vec<N>) -> (*const N, [isize; 2]) {
        let [.., row_stride, column_stride] =
            self.placement.strides.map(|stride| stride.wrapping_mul(self.placement.dtype.parts() as usize));
        let Block { start: [matrix, top, left], size: [_, height, width] } = block;
        let direct = self.placement.dtype.part() == N::DTYPE && !self.placement.reach.is_indirect();
        if let Some(run) = self.run(block.start, 1).filter(|_| direct) {
            (run.first.cast(), [row_stride as isize, column_stride as isize])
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

    /// Fills `line` with the elements from `start` on, along `axis`. Those that do not exist are zeros.
    pub fn load_line<N: Host>(self, start: Position, axis: usize, line: &mut [N]) {
        line.fill(N::default());
        self.runs(start, axis, line.len()).for_each(|(range, run)| self.load_run(run, &mut line[range]));
    }

    fn load_run<N: Host>(self, Run { first, stride, .. }: Run, line: &mut [N]) {
        fn each<T: Copy, N: Host>(first: *const T, stride: usize, line: &mut [N], widen: impl Fn(T) -> f64) {
            for (index, value) in line.iter_mut().enumerate() {
                // SAFETY: the line lies within the matrix, and no other task writes it.
                *value = N::wrapped(widen(unsafe { *first.add(index * stride) }));
            }
        }
        match self.placement.dtype.part() {
            DType::F16 if stride == 1 && N::DTYPE == DType::F32 => {
                // SAFETY: as in `each`.
                let halves = unsafe { std::slice::from_raw_parts(first.cast::<f16>(), line.len()) };
                halves.convert_to_f32_slice(bytemuck::cast_slice_mut(line));
            }
            DType::F16 => each(first.cast(), stride, line, f16::to_f64),
            DType::Bf16 => each(first.cast(), stride, line, |bits: u16| f32::from_bits(u32::from(bits) << 16).into()),
            DType::E4m3 => each(first.cast(), stride, line, |value: F8E4M3| value.to_f64()),
            DType::E5m2 => each(first.cast(), stride, line, |value: F8E5M2| value.to_f64()),
            DType::I8 => each::<i8, N>(first.cast(), stride, line, f64::from),
            DType::U8 => each::<u8, N>(first.cast(), stride, line, f64::from),
            DType::I32 => each::<i32, N>(first.cast(), stride, line, f64::from),
            DType::U32 => each::<u32, N>(first.cast(), stride, line, f64::from),
            DType::F32 => each::<f32, N>(first.cast(), stride, line, f64::from),
            _ => each::<f64, N>(first.cast(), stride, line, f64::from),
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
        let whole = |value: N| value.double().round_ties_even();
        let lines = block.lines().zip(values.chunks_exact(block.size[2].max(1))).filter(|&(start, _)| self.owns(start));
        let runs = lines
            .flat_map(|(start, line)| self.runs(start, 1, line.len()).map(move |(range, run)| (run, &line[range])));
        for (Run { first, stride, .. }, line) in runs {
            match self.placement.dtype.part() {
                DType::F16 => each(first.cast(), stride, line, |value| f16::from_f32(value.sticky())),
                DType::Bf16 => each(first.cast(), stride, line, |value| bf16::from_f32(value.sticky())),
                DType::E4m3 => each(first.cast(), stride, line, |value| F8E4M3::from_f64(value.double())),
                DType::E5m2 => each(first.cast(), stride, line, |value| F8E5M2::from_f64(value.double())),
                DType::I8 => each(first.cast(), stride, line, |value| whole(value) as i8),
                DType::U8 => each(first.cast(), stride, line, |value| whole(value) as u8),
                dtype if dtype == N::DTYPE => each(first.cast(), stride, line, |value| value),
                DType::I32 => each(first.cast(), stride, line, |value| whole(value) as i32),
                DType::U32 => each(first.cast(), stride, line, |value| whole(value) as u32),
                DType::F32 => each(first.cast(), stride, line, |value| value.double() as f32),
                _ => each(first.cast(), stride, line, N::double),
            }
        }
    }
}
