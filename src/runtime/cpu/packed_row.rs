//! Decodes a row of a quantised matrix, or multiplies it by a vector, a block of columns at a time.

use std::array::from_fn;
use std::ops::Range;

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use kernels::problem::DType;
use kernels::problem::encoding::{self, BYTE_OFFSET, Codes, Packing, Scales, Stream};
use pulp::{Simd, WithSimd};

use super::narrow::{Narrow, dispatch};

const SLICE: usize = encoding::SLICE as usize;
pub const BLOCK: usize = encoding::BLOCK as usize;

/// The codes of a block, slice by slice and in the order of their piece's bytes.
type Slices = [[u8; SLICE]; BLOCK / SLICE];

#[derive(Clone, Copy)]
pub struct PackedRow<'a> {
    pub packing: Packing,
    pub bytes: &'a [u8],
}

/// For each of some groups, the way from a code's signed value q to its weight: (q + shift)·scale + offset.
#[derive(Default)]
pub struct Scaling {
    shifts: Vec<f32>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
}

/// The vector that rows are multiplied by, as their codes lie.
#[derive(Default)]
pub struct Vector {
    slices: Vec<[f32; SLICE]>,
    /// The sum of each group's numbers.
    sums: Vec<f32>,
}

impl Vector {
    pub fn set(&mut self, packing: Packing, numbers: &[f32]) {
        self.slices.clear();
        self.slices.resize(numbers.len().div_ceil(SLICE), [0.0; SLICE]);
        for (column, &number) in numbers.iter().enumerate() {
            self.slices[column / SLICE][place(packing, column % SLICE)] = number;
        }
        self.sums.clear();
        self.sums.extend(numbers.chunks(packing.encoding.group.into()).map(|group| group.iter().sum::<f32>()));
    }
}

/// Where a slice has a column.
#[inline(always)]
fn place(packing: Packing, column: usize) -> usize {
    if packing.encoding.codes.bits() < 8 { encoding::byte_of(column) } else { column }
}

/// Fills `to` from the entries of `SIZE` bytes.
#[inline(always)]
fn fill<const SIZE: usize>(to: &mut [f32], entries: &[u8], value: impl Fn([u8; SIZE]) -> f32) {
    to.iter_mut().zip(entries.as_chunks().0).for_each(|(to, &entry)| *to = value(entry));
}

/// Adds each field of `BITS` of a stream's pieces to its slice, from the bit `AT` on.
#[inline(always)]
fn add_fields<const BITS: usize, const AT: usize>(pieces: &[u8], slices: &mut Slices) {
    for (piece, slices) in pieces.as_chunks::<SLICE>().0.iter().zip(slices.chunks_exact_mut(8 / BITS)) {
        for (field, slice) in slices.iter_mut().enumerate() {
            let own = |byte: usize| (piece[byte] >> (field * BITS) & ((1 << BITS) - 1)) << AT;
            *slice = from_fn(|byte| if AT == 0 { own(byte) } else { slice[byte] | own(byte) });
        }
    }
}

impl PackedRow<'_> {
    /// Sets `scaling` to that of the groups of some stored columns, which start at a block.
    #[inline(always)]
    pub fn scaling(self, columns: Range<usize>, scaling: &mut Scaling) {
        let (encoding, Scaling { shifts, scales, offsets }) = (self.packing.encoding, scaling);
        let (group, size) = (usize::from(encoding.group), encoding.bits(Stream::Scales) as usize / 8);
        let entries = &self.bytes[self.packing.range(Stream::Scales)][columns.start / group * size..];
        let middle = if let Codes::Integer(bits) = encoding.codes { f32::from(1_u8 << (bits - 1)) } else { 0.0 };
        for (numbers, first) in [(&mut *shifts, middle - encoding.zero() as f32), (scales, 0.0), (offsets, 0.0)] {
            numbers.clear();
            numbers.resize(columns.len().div_ceil(group), first);
        }
        let (half, brain) = (|bytes| f16::from_le_bytes(bytes).widen(), |bytes| bf16::from_le_bytes(bytes).widen());
        match encoding.scales {
            Scales::None => scales.fill(1.0),
            Scales::Float(DType::F16) => fill(scales, entries, half),
            Scales::Float(DType::Bf16) => fill(scales, entries, brain),
            Scales::Float(_) => fill(scales, entries, f32::from_le_bytes),
            Scales::ZeroPoint(DType::F32) => {
                fill(scales, entries, |[a, b, c, d, _, _, _, _]| f32::from_le_bytes([a, b, c, d]));
                fill(shifts, entries, |entry: [u8; 8]| middle - f32::from(entry[4]));
            }
            Scales::ZeroPoint(dtype) => {
                fill(scales, entries, |[a, b, _, _]| if dtype == DType::F16 { half([a, b]) } else { brain([a, b]) });
                fill(shifts, entries, |[_, _, zero, _]| middle - f32::from(zero));
            }
            Scales::Minimum => {
                fill(scales, entries, |[a, b, _, _]| half([a, b]));
                fill(offsets, entries, |[_, _, c, d]| half([c, d]));
            }
            Scales::Relative(DType::I8) => fill(scales, entries, |[scale]| f32::from(scale) - BYTE_OFFSET as f32),
            Scales::Relative(_) => fill(scales, entries, |[scale]| F8E4M3::from_bits(scale).widen()),
            Scales::RelativeMinimum(4) => {
                fill(scales, entries, |[both]| f32::from(both & 0xf));
                fill(offsets, entries, |[both]| f32::from(both >> 4));
            }
            Scales::RelativeMinimum(_) => {
                fill(scales, entries, |[scale, _]| scale.into());
                fill(offsets, entries, |[_, minimum]| minimum.into());
            }
        }
        let blocks =
            self.bytes[self.packing.range(Stream::BlockScales)].as_chunks().0.iter().skip(columns.start / BLOCK);
        for ((scales, offsets), &[a, b, c, d]) in
            scales.chunks_mut(BLOCK / group).zip(offsets.chunks_mut(BLOCK / group)).zip(blocks)
        {
            let [scale, offset] = match encoding.scales {
                Scales::Relative(_) => [f32::from_le_bytes([a, b, c, d]), 0.0],
                _ => [half([a, b]), -half([c, d])],
            };
            scales.iter_mut().for_each(|own| *own *= scale);
            offsets.iter_mut().for_each(|own| *own *= offset);
        }
        if let Some((_, unit)) = encoding.codes.table() {
            scales.iter_mut().for_each(|scale| *scale *= unit);
        }
    }

    /// The streams of codes and of high bits, from the block at `column` on.
    fn code_streams(&self, column: usize) -> [&[u8]; 2] {
        [Stream::Codes, Stream::HighBits].map(|stream| {
            &self.bytes[self.packing.range(stream)][column / 8 * self.packing.encoding.bits(stream) as usize..]
        })
    }

    /// Visits each slice of the stored `columns`, which start at a block, with its number and its codes' signed values.
    #[inline(always)]
    fn each_slice(self, columns: Range<usize>, mut visit: impl FnMut(usize, [f32; SLICE])) {
        let (codes, [low, high]) = (self.packing.encoding.codes, self.code_streams(columns.start));
        let (mut slices, count): (Slices, _) = (Default::default(), columns.len().div_ceil(SLICE));
        for first in (0..count).step_by(slices.len()) {
            let from = |stream: &'_ [u8], bits: usize| first * SLICE / 8 * bits..stream.len();
            match codes.bits() {
                8 => slices.iter_mut().zip(low[from(low, 8)].as_chunks().0).for_each(|(slice, piece)| *slice = *piece),
                4.. => add_fields::<4, 0>(&low[from(low, 4)], &mut slices),
                _ => add_fields::<2, 0>(&low[from(low, 2)], &mut slices),
            }
            match codes.bits() {
                3 => add_fields::<1, 2>(&high[from(high, 1)], &mut slices),
                5 => add_fields::<1, 4>(&high[from(high, 1)], &mut slices),
                6 => add_fields::<2, 4>(&high[from(high, 2)], &mut slices),
                _ => {}
            }
            let bytes = slices.as_flattened_mut();
            match (codes, codes.table()) {
                _ if self.packing.encoding.scales == Scales::None => {}
                (Codes::Integer(bits), _) => {
                    bytes.iter_mut().for_each(|code| *code = code.wrapping_sub(1 << (bits - 1)))
                }
                (_, Some((table, _))) => look_up(table.map(i8::cast_unsigned), &mut slices),
                _ => {}
            }
            let numbered = (first..count).zip(&slices);
            match codes {
                Codes::E4m3 => {
                    numbered.for_each(|(index, slice)| visit(index, from_fn(|at| F8E4M3::from_bits(slice[at]).widen())))
                }
                Codes::E5m2 => {
                    numbered.for_each(|(index, slice)| visit(index, from_fn(|at| F8E5M2::from_bits(slice[at]).widen())))
                }
                _ => numbered.for_each(|(index, slice)| visit(index, from_fn(|at| slice[at].cast_signed().into()))),
            }
        }
    }

    /// Fills `weights` from the stored column `first` on, which starts a block.
    pub fn decode(self, first: usize, scaling: &mut Scaling, weights: &mut [f32]) {
        let (columns, shift) =
            (first..first + weights.len(), (usize::from(self.packing.encoding.group) / SLICE).ilog2());
        super::kernel::vectorised(
            #[inline(always)]
            || {
                self.scaling(columns.clone(), scaling);
                let is_narrow = self.packing.encoding.codes.bits() < 8;
                self.each_slice(
                    columns,
                    #[inline(always)]
                    |index, values| {
                        let [shift, scale, offset] =
                            [&scaling.shifts, &scaling.scales, &scaling.offsets].map(|all| all[index >> shift]);
                        let values =
                            if is_narrow { from_fn(|column| values[encoding::byte_of(column)]) } else { values };
                        let slice: [f32; SLICE] = from_fn(|column| (values[column] + shift) * scale + offset);
                        match &mut weights[index * SLICE..] {
                            rest if rest.len() < SLICE => rest.copy_from_slice(&slice[..rest.len()]),
                            rest => rest[..SLICE].copy_from_slice(&slice),
                        }
                    },
                );
            },
        );
    }

    /// The product of all stored columns and `vector`.
    pub fn dot(self, vector: &Vector, scaling: &mut Scaling) -> f32 {
        dispatch(Dot { row: self, vector, scaling })
    }
}

/// Replaces each code by its entry of `table`.
#[inline(always)]
fn look_up(table: [u8; SLICE], slices: &mut Slices) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V2::try_new() {
        return slices
            .iter_mut()
            .for_each(|slice| *slice = pulp::cast(simd.ssse3._mm_shuffle_epi8(pulp::cast(table), pulp::cast(*slice))));
    }
    slices.as_flattened_mut().iter_mut().for_each(|code| *code = table[usize::from(*code) % SLICE]);
}

struct Dot<'a> {
    row: PackedRow<'a>,
    vector: &'a Vector,
    scaling: &'a mut Scaling,
}

impl WithSimd for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let Self { row, vector, scaling } = self;
        let (columns, shift) = (0..row.packing.length, (usize::from(row.packing.encoding.group) / SLICE).ilog2());
        row.scaling(columns.clone(), scaling);
        // Two accumulators take turns, to hide an addition's latency.
        let mut sums = [simd.splat_f32s(0.0); 2];
        row.each_slice(
            columns,
            #[inline(always)]
            |index, values| {
                let (values, factors) = (S::as_simd_f32s(&values).0, S::as_simd_f32s(&vector.slices[index]).0);
                let first = simd.mul_f32s(values[0], factors[0]);
                let sum = (1..values.len()).fold(first, |sum, at| simd.mul_add_e_f32s(values[at], factors[at], sum));
                sums = [sums[1], simd.mul_add_e_f32s(sum, simd.splat_f32s(scaling.scales[index >> shift]), sums[0])];
            },
        );
        let total = simd.reduce_sum_f32s(simd.add_f32s(sums[0], sums[1]));
        if matches!(row.packing.encoding.scales, Scales::None | Scales::Float(_) | Scales::Relative(_)) {
            return total;
        }
        let Scaling { shifts, scales, offsets } = scaling;
        for (((offset, shift), scale), sum) in offsets.iter_mut().zip(shifts).zip(scales).zip(&vector.sums) {
            *offset = (*shift * *scale + *offset) * sum;
        }
        let (whole, rest) = S::as_simd_f32s(offsets);
        total
            + rest.iter().sum::<f32>()
            + simd.reduce_sum_f32s(whole.iter().fold(simd.splat_f32s(0.0), |sum, &next| simd.add_f32s(sum, next)))
    }
}
