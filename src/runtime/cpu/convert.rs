//! Converts lines of a matrix to numbers and back. The conversions of a product's operands and results are vectorised.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use kernels::problem::DType;
use kernels::problem::epilogue::Host;

use super::kernel::vectorised;
use super::narrow::{Narrow, with_narrow};
use super::numbers::with_number;

use float8::{F8E4M3, F8E5M2};

/// A strided 2D region of real numbers within a matrix of the call. The array that it is converted to or from has a
/// line every `array_pitch`.
#[derive(Clone, Copy)]
pub struct Patch {
    pub dtype: DType,
    pub first: *mut u8,
    pub lines: usize,
    pub length: usize,
    /// `pitch` and `stride` count real numbers, of which a complex element has two.
    pub pitch: usize,
    pub stride: usize,
    pub array_pitch: usize,
}

impl Patch {
    /// Merges the lines into one if they are contiguous in both the matrix and the array.
    fn joined(self) -> Self {
        let follows = self.pitch == self.length.wrapping_mul(self.stride) && self.array_pitch == self.length;
        if follows { Self { lines: 1, length: self.lines * self.length, ..self } } else { self }
    }

    /// The address of each line, and the range of its numbers in the array.
    #[inline(always)]
    fn lines<T>(self) -> impl Iterator<Item = (*mut T, std::ops::Range<usize>)> {
        (0..self.lines).map(move |line| {
            let start = line * self.array_pitch;
            (self.first.cast::<T>().wrapping_add(line * self.pitch), start..start + self.length)
        })
    }

    /// The patch's lines as slices. They must be contiguous and of type `T`.
    #[inline(always)]
    pub fn slices<T: 'static>(&self) -> impl Iterator<Item = &[T]> {
        assert!(self.stride == 1 && size_of::<T>() == self.dtype.size());
        // SAFETY: as in `read`.
        self.lines::<T>().map(|(first, range)| unsafe { std::slice::from_raw_parts(first, range.len()) })
    }

    #[inline(always)]
    fn read<T: Copy, N>(self, stride: usize, array: &mut [N], widen: impl Fn(T) -> N) {
        for (first, range) in self.lines::<T>() {
            for (index, number) in array[range].iter_mut().enumerate() {
                // SAFETY: the line lies within the matrix, and no other task writes it.
                *number = widen(unsafe { *first.add(index * stride) });
            }
        }
    }

    #[inline(always)]
    fn write<T, N: Copy>(self, stride: usize, array: &[N], round: impl Fn(N) -> T) {
        for (first, range) in self.lines::<T>() {
            for (index, &number) in array[range].iter().enumerate() {
                // SAFETY: the line lies within the output, whose elements are distinct, and within this task's block.
                unsafe { first.add(index * stride).write(round(number)) };
            }
        }
    }

    /// Reads with constant strides for contiguous real and complex lines, so that the loops are vectorised.
    fn read_vectors<T: Copy, N>(self, array: &mut [N], widen: impl Fn(T) -> N) {
        vectorised(
            #[inline(always)]
            || match self.stride {
                1 => self.read(1, array, widen),
                2 => self.read(2, array, widen),
                stride => self.read(stride, array, widen),
            },
        );
    }

    fn write_vectors<T, N: Copy>(self, array: &[N], round: impl Fn(N) -> T) {
        vectorised(
            #[inline(always)]
            || match self.stride {
                1 => self.write(1, array, round),
                stride => self.write(stride, array, round),
            },
        );
    }

    pub fn load<N: Host>(self, array: &mut [N]) {
        let patch = self.joined();
        match patch.dtype {
            dtype if dtype == N::DTYPE => patch.read_vectors(array, |number: N| number),
            dtype if dtype.bytes() < 4 && N::DTYPE == DType::F32 => {
                with_narrow!(dtype, |T| patch.read_vectors(bytemuck::cast_slice_mut(array), T::widen))
            }
            dtype if dtype.bytes() < 4 => {
                with_narrow!(dtype, |T| patch.read(patch.stride, array, |part: T| N::converted(part.widen())))
            }
            dtype => with_number!(dtype, |T| patch.read(patch.stride, array, N::converted::<T>)),
        }
    }

    pub fn store<N: Host>(self, array: &[N]) {
        let (patch, whole) = (self.joined(), |number: N| number.double().round_ties_even());
        match (patch.dtype, N::DTYPE) {
            (dtype, own) if dtype == own => patch.write_vectors(array, |number| number),
            (DType::Bf16, DType::F32) => patch.write_vectors(bytemuck::cast_slice(array), bf16::from_f32),
            (DType::F16, DType::F32) if patch.stride == 1 => patch.lines::<f16>().for_each(|(first, range)| {
                // SAFETY: as in `write`.
                let line = unsafe { std::slice::from_raw_parts_mut(first, patch.length) };
                line.convert_from_f32_slice(bytemuck::cast_slice(&array[range]));
            }),
            (DType::F16, _) => patch.write(patch.stride, array, |number| f16::from_f32(number.sticky())),
            (DType::Bf16, _) => patch.write(patch.stride, array, |number| bf16::from_f32(number.sticky())),
            (DType::E4m3, _) => patch.write(patch.stride, array, |number| F8E4M3::from_f64(number.double())),
            (DType::E5m2, _) => patch.write(patch.stride, array, |number| to_e5m2(number.double())),
            (DType::I8, _) => patch.write(patch.stride, array, |number| whole(number) as i8),
            (DType::U8, _) => patch.write(patch.stride, array, |number| whole(number) as u8),
            (DType::I32, _) => patch.write(patch.stride, array, |number| whole(number) as i32),
            (DType::U32, _) => patch.write(patch.stride, array, |number| whole(number) as u32),
            (DType::I64, _) => patch.write(patch.stride, array, |number| whole(number) as i64),
            (DType::F32, _) => patch.write(patch.stride, array, f32::converted),
            _ => patch.write(patch.stride, array, N::double),
        }
    }
}

/// `from_f64` keeps a bit of a NaN's payload, and so can give a code that its own `is_nan` does not know.
fn to_e5m2(number: f64) -> F8E5M2 {
    if number.is_nan() { F8E5M2::NAN } else { F8E5M2::from_f64(number) }
}
