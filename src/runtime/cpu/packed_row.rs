//! Decodes a row of a quantised matrix, or multiplies it by a vector. Its codes first become a signed byte each, and
//! its scales floats. The loops are plain, since a closure that is not inlined would lose the vector instructions.

use std::ops::Range;

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use kernels::problem::DType;
use kernels::problem::encoding::{self, BYTE_OFFSET, Codes, Encoding, Packing, Scales, Stream};
use pulp::{Simd, WithSimd};

use super::kernel::prefetch;
use super::narrow::{CHUNK, Narrow, dispatch, widen_chunk};

const SLICE: usize = encoding::SLICE as usize;
pub const BLOCK: usize = encoding::BLOCK as usize;

/// The fewest groups of a block that has a scale of its own.
const LOT: usize = 8;

type Slice = [u8; SLICE];

/// The byte of a piece that holds each column of a slice.
const IN_ORDER: Slice = {
    let (mut bytes, mut column) = ([0; SLICE], 0);
    while column < SLICE {
        bytes[column] = encoding::byte_of(column) as u8;
        column += 1;
    }
    bytes
};

#[derive(Clone, Copy)]
pub struct PackedRow<'a> {
    encoding: Encoding,
    length: usize,
    /// Where its high bits, its scales and its blocks' scales start.
    starts: [usize; 3],
    bytes: &'a [u8],
}

/// Some columns of a row, unpacked.
#[derive(Default)]
pub struct Unpacked {
    /// The signed value q of each code, or the code itself if it is a float of 8 bits. Zeros fill up the last block.
    codes: Vec<Slice>,
    /// For each group, the way from there to the weight: (q + shift)·scale + offset.
    shifts: Vec<f32>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
}

/// The vector that rows are multiplied by.
#[derive(Default)]
pub struct Vector(Vec<f32>);

impl Vector {
    pub fn set(&mut self, numbers: &[f32]) {
        numbers.clone_into(&mut self.0);
        self.0.resize(numbers.len().next_multiple_of(CHUNK), 0.0);
    }
}

/// Sets each of `$to` from an entry of `$entries`, whose bytes are the pattern's.
macro_rules! fill {
    ($to:expr, $entries:expr, |$entry:pat_param| $value:expr) => {
        for (to, &$entry) in $to.iter_mut().zip($entries.as_chunks().0) {
            *to = $value;
        }
    };
}

/// The entry of `table` for each of `indices`, which are below 16.
#[inline(always)]
fn look_up<S: Simd>(table: Slice, indices: Slice) -> Slice {
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        // SAFETY: a processor with such vectors has the instruction.
        return pulp::cast(unsafe { std::arch::x86_64::_mm_shuffle_epi8(pulp::cast(table), pulp::cast(indices)) });
    }
    indices.map(|index| table[usize::from(index) % SLICE])
}

/// Fills `slices` with codes of `LOW` and `HIGH` bits, less their `middle`, from the pieces of those two streams.
#[inline(always)]
fn fields<S: Simd, const LOW: usize, const HIGH: usize>([low, high]: [&[u8]; 2], middle: u8, slices: &mut [Slice]) {
    let (low, high, together) = (low.as_chunks().0, high.as_chunks().0, 8 / if HIGH > 0 { HIGH } else { LOW });
    for (index, slices) in slices.chunks_exact_mut(together).enumerate() {
        let piece = |pieces: &[Slice], index: usize| pieces.get(index).copied().unwrap_or_default();
        let high = if HIGH > 0 { look_up::<S>(piece(high, index), IN_ORDER) } else { [0; SLICE] };
        for first in (0..together).step_by(8 / LOW) {
            let low = look_up::<S>(piece(low, (index * together + first) / (8 / LOW)), IN_ORDER);
            for field in 0..8 / LOW {
                let mut codes = [0; SLICE];
                for column in 0..SLICE {
                    let upper = high[column] >> ((first + field) * HIGH) & ((1 << HIGH) - 1);
                    codes[column] =
                        (low[column] >> (field * LOW) & ((1 << LOW) - 1) | upper << LOW).wrapping_sub(middle);
                }
                slices[first + field] = codes;
            }
        }
    }
}

impl PackedRow<'_> {
    /// A row without bytes, which [`at`](Self::at) gives it.
    pub fn new(packing: Packing) -> Self {
        let starts = [Stream::HighBits, Stream::Scales, Stream::BlockScales].map(|stream| packing.range(stream).start);
        Self { encoding: packing.encoding, length: packing.length, starts, bytes: &[] }
    }

    pub fn at<'b>(&self, bytes: &'b [u8]) -> PackedRow<'b> {
        PackedRow { bytes, ..*self }
    }

    /// What is taken from each code as it is unpacked. A weight with a minimum needs no shift afterwards.
    #[inline(always)]
    fn middle(&self) -> u8 {
        match (self.encoding.codes, self.encoding.scales) {
            (_, Scales::None | Scales::Minimum | Scales::RelativeMinimum(_)) => 0,
            (Codes::Integer(bits), _) => 1 << (bits - 1),
            _ => 0,
        }
    }

    /// Unpacks the scales of some stored columns, which start at a block.
    #[inline(always)]
    pub fn unpack_scales(&self, columns: Range<usize>, Unpacked { shifts, scales, offsets, .. }: &mut Unpacked) {
        let (encoding, group) = (self.encoding, self.encoding.group.ilog2());
        let entries =
            &self.bytes[self.starts[1] + (columns.start >> group) * encoding.bits(Stream::Scales) as usize / 8..];
        let middle = f32::from(self.middle());
        for (numbers, first) in [(&mut *shifts, 0.0), (scales, 1.0), (offsets, 0.0)] {
            numbers.clear();
            numbers.resize(columns.len().div_ceil(1 << group), first);
        }
        match encoding.scales {
            Scales::None => {}
            Scales::Float(DType::F16) => fill!(scales, entries, |bytes| f16::from_le_bytes(bytes).widen()),
            Scales::Float(DType::Bf16) => fill!(scales, entries, |bytes| bf16::from_le_bytes(bytes).widen()),
            Scales::Float(_) => fill!(scales, entries, |bytes| f32::from_le_bytes(bytes)),
            Scales::ZeroPoint(DType::F32) => {
                fill!(scales, entries, |[a, b, c, d, _, _, _, _]| f32::from_le_bytes([a, b, c, d]));
                fill!(shifts, entries, |[_, _, _, _, zero, _, _, _]| middle - f32::from(zero));
            }
            Scales::ZeroPoint(dtype) => {
                match dtype {
                    DType::F16 => fill!(scales, entries, |[a, b, _, _]| f16::from_le_bytes([a, b]).widen()),
                    _ => fill!(scales, entries, |[a, b, _, _]| bf16::from_le_bytes([a, b]).widen()),
                }
                fill!(shifts, entries, |[_, _, zero, _]| middle - f32::from(zero));
            }
            Scales::Minimum => {
                fill!(scales, entries, |[a, b, _, _]| f16::from_le_bytes([a, b]).widen());
                fill!(offsets, entries, |[_, _, c, d]| f16::from_le_bytes([c, d]).widen());
            }
            Scales::Relative(DType::I8) => fill!(scales, entries, |[scale]| f32::from(scale) - BYTE_OFFSET as f32),
            Scales::Relative(_) => fill!(scales, entries, |[scale]| F8E4M3::from_bits(scale).widen()),
            Scales::RelativeMinimum(4) => {
                fill!(scales, entries, |[both]| f32::from(both & 0xf));
                fill!(offsets, entries, |[both]| f32::from(both >> 4));
            }
            Scales::RelativeMinimum(_) => {
                fill!(scales, entries, |[scale, _]| f32::from(scale));
                fill!(offsets, entries, |[_, minimum]| f32::from(minimum));
            }
        }
        // Where there are blocks, each has one or two lots of groups.
        let (blocks, lots) = (self.bytes[self.starts[2]..].as_chunks().0, (BLOCK >> group).div_ceil(LOT).ilog2());
        for lot in 0..if blocks.is_empty() { 0 } else { scales.len().div_ceil(LOT) } {
            let [a, b, c, d] = blocks[columns.start / BLOCK + (lot >> lots)];
            let factors = match encoding.scales {
                Scales::Relative(_) => [f32::from_le_bytes([a, b, c, d]), 0.0],
                _ => [f16::from_le_bytes([a, b]).widen(), -f16::from_le_bytes([c, d]).widen()],
            };
            for (numbers, factor) in [(&mut *scales, factors[0]), (offsets, factors[1])] {
                match numbers[lot * LOT..].first_chunk_mut::<LOT>() {
                    Some(whole) => *whole = whole.map(|number| number * factor),
                    None => numbers[lot * LOT..].iter_mut().for_each(|number| *number *= factor),
                }
            }
        }
        if let Some((_, unit)) = encoding.codes.table() {
            for scale in scales {
                *scale *= unit;
            }
        }
    }

    #[inline(always)]
    fn unpack_codes<S: Simd>(&self, columns: Range<usize>, slices: &mut Vec<Slice>) {
        let (codes, count) = (self.encoding.codes, columns.len().div_ceil(SLICE));
        let low = &self.bytes[columns.start / 8 * self.encoding.bits(Stream::Codes) as usize..self.starts[0]];
        let high = &self.bytes
            [self.starts[0] + columns.start / 8 * self.encoding.bits(Stream::HighBits) as usize..self.starts[1]];
        slices.resize(count.next_multiple_of(BLOCK / SLICE), [0; SLICE]);
        let (streams, middle) = ([low, high], self.middle());
        match codes.bits() {
            2 => fields::<S, 2, 0>(streams, middle, slices),
            3 => fields::<S, 2, 1>(streams, middle, slices),
            4 => fields::<S, 4, 0>(streams, middle, slices),
            5 => fields::<S, 4, 1>(streams, middle, slices),
            6 => fields::<S, 4, 2>(streams, middle, slices),
            _ => {
                for (code, byte) in slices.as_flattened_mut().iter_mut().zip(low) {
                    *code = byte ^ middle;
                }
            }
        }
        if let Some((table, _)) = codes.table() {
            for slice in &mut slices[..count] {
                *slice = look_up::<S>(pulp::cast(table), *slice);
            }
        }
        slices[count..].fill([0; SLICE]);
    }

    /// Fills `weights` from the stored column `first` on, which starts a block.
    pub fn decode(self, first: usize, unpacked: &mut Unpacked, weights: &mut [f32]) {
        dispatch(Reading { row: self, columns: first..first + weights.len(), unpacked, task: Task::Decode(weights) });
    }

    /// The product of all stored columns and `vector`.
    pub fn dot(self, vector: &Vector, unpacked: &mut Unpacked) -> f32 {
        dispatch(Reading { row: self, columns: 0..self.length, unpacked, task: Task::Dot(vector) })
    }
}

enum Task<'a> {
    Decode(&'a mut [f32]),
    Dot(&'a Vector),
}

struct Reading<'a> {
    row: PackedRow<'a>,
    columns: Range<usize>,
    unpacked: &'a mut Unpacked,
    task: Task<'a>,
}

impl WithSimd for Reading<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        self.row.unpack_scales(self.columns.clone(), self.unpacked);
        self.row.unpack_codes::<S>(self.columns.clone(), &mut self.unpacked.codes);
        match self.row.encoding.codes {
            Codes::E4m3 => self.finish::<S, F8E4M3>(simd),
            Codes::E5m2 => self.finish::<S, F8E5M2>(simd),
            _ => self.finish::<S, i8>(simd),
        }
    }
}

impl Reading<'_> {
    /// Does the task, with codes that have been unpacked to `T`.
    #[inline(always)]
    fn finish<S: Simd, T: Narrow>(self, simd: S) -> f32 {
        let (Unpacked { codes, shifts, scales, offsets }, encoding) = (self.unpacked, self.row.encoding);
        let chunks = bytemuck::cast_slice::<_, T>(codes.as_flattened()).as_chunks::<CHUNK>().0;
        let (slices, last) = (encoding.group.ilog2() - SLICE.ilog2(), scales.len().saturating_sub(1));
        let group = |chunk: usize, slice: usize| ((chunk * (CHUNK / SLICE) + slice) >> slices).min(last);
        let vector = match self.task {
            Task::Dot(vector) => vector,
            Task::Decode(weights) => {
                for (index, (to, chunk)) in weights.chunks_mut(CHUNK).zip(chunks).enumerate() {
                    let mut values = widen_chunk::<S, T>(chunk);
                    for (slice, values) in values.as_chunks_mut::<SLICE>().0.iter_mut().enumerate() {
                        let own = group(index, slice);
                        let (shift, scale, offset) = (shifts[own], scales[own], offsets[own]);
                        for value in values {
                            *value = (*value + shift) * scale + offset;
                        }
                    }
                    match to.first_chunk_mut() {
                        Some(to) => *to = values,
                        None => to.copy_from_slice(&values[..to.len()]),
                    }
                }
                return 0.0;
            }
        };
        // The processor's own prefetching stops while a row is multiplied, since that reads no memory.
        let (next_row, pace) = (self.row.bytes.as_ptr_range().end, self.row.bytes.len().div_ceil(chunks.len().max(1)));
        let reading = (chunks, vector.0.as_chunks().0, next_row, pace);
        for numbers in [&mut *shifts, scales, offsets] {
            numbers.resize(numbers.len().next_multiple_of(CHUNK / SLICE), 0.0);
        }
        let groups = [&**shifts, scales, offsets];
        macro_rules! by_group {
            ($shifts:literal, $offsets:literal) => {
                match slices {
                    0 => dot::<S, T, 4, $shifts, $offsets>(simd, reading, groups, 0),
                    1 => dot::<S, T, 2, $shifts, $offsets>(simd, reading, groups, 0),
                    _ => dot::<S, T, 1, $shifts, $offsets>(simd, reading, groups, slices - 2),
                }
            };
        }
        simd.reduce_sum_f32s(match encoding.scales {
            // Floats of 8 bits have neither.
            _ if T::HALF_SCALE.is_some() => by_group!(false, false),
            Scales::ZeroPoint(_) => by_group!(true, false),
            Scales::Minimum | Scales::RelativeMinimum(_) => by_group!(false, true),
            _ => by_group!(false, false),
        })
    }
}

/// The sum of the products of weights and numbers, in lanes. Each chunk has so many `GROUPS`, or shares one with others
/// up to a multiple of 2 to the power of `shared`. For each chunk it asks for so many further bytes.
///
/// `SHIFTS` and `OFFSETS` are applied to each weight, since taking them out of a sum would cancel its digits.
#[inline(always)]
fn dot<S: Simd, T: Narrow, const GROUPS: usize, const SHIFTS: bool, const OFFSETS: bool>(
    simd: S,
    (chunks, numbers, further, pace): (&[[T; CHUNK]], &[[f32; CHUNK]], *const u8, usize),
    [shifts, scales, offsets]: [&[f32]; 3],
    shared: u32,
) -> S::f32s {
    let mut total = simd.splat_f32s(0.0);
    let (shifts, scales, offsets) =
        (shifts.as_chunks::<GROUPS>().0, scales.as_chunks::<GROUPS>().0, offsets.as_chunks::<GROUPS>().0);
    for index in 0..numbers.len().min(chunks.len()) {
        prefetch(further.wrapping_add(index * pace));
        let values = widen_chunk::<S, T>(&chunks[index]);
        let (values, numbers) = (S::as_simd_f32s(&values).0, S::as_simd_f32s(&numbers[index]).0);
        let (each, mut own) = (values.len() / GROUPS, simd.splat_f32s(0.0));
        for (group, &scale) in scales[index >> shared].iter().enumerate() {
            let (scale, mut sum) = (simd.splat_f32s(scale), simd.splat_f32s(0.0));
            for lanes in group * each..(group + 1) * each {
                let mut value = values[lanes];
                if SHIFTS {
                    value = simd.add_f32s(value, simd.splat_f32s(shifts[index >> shared][group]));
                }
                if OFFSETS {
                    value = simd.mul_add_e_f32s(value, scale, simd.splat_f32s(offsets[index >> shared][group]));
                }
                sum = simd.mul_add_e_f32s(value, numbers[lanes], sum);
            }
            own = if OFFSETS { simd.add_f32s(sum, own) } else { simd.mul_add_e_f32s(sum, scale, own) };
        }
        total = simd.add_f32s(total, own);
    }
    total
}
