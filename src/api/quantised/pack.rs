//! Packs the rows of a matrix into their [streams](kernels::problem::encoding), on all cores, and uploads them.

use kernels::problem::encoding::{self, BLOCK, Codes, Columns, Encoding, PIECE, Packing, SLICE, Stream};
use kernels::problem::{Error, Result};
use rayon::prelude::*;

use super::Quantised;
use super::order::Order;
use crate::api::device::Device;
use crate::api::layout::Layout;
use crate::runtime::cpu::{self, PackedRow, Unpacked};

/// The least normal f16 and the largest, and the steps in which powers of two are tried to bring weights between them.
const HALF_RANGE: [f32; 2] = [1.0 / 16384.0, 65504.0];
const EXPONENT_STEP: i8 = 4;
/// An 8-bit float below this share of its scale is too small to count.
const LEAST_FP8: f32 = 1.0 / 64.0;

/// One row as a format's reader leaves it.
#[derive(Default)]
pub struct Row {
    /// A byte for each column, which starts as 0.
    pub codes: Vec<u8>,
    /// The entries of the format's own groups, and of each block. Both start empty.
    pub scales: Vec<u8>,
    pub blocks: Vec<u8>,
}

/// A matrix that is about to be packed.
pub struct Source {
    /// The batch, the rows and the columns.
    pub layout: Layout,
    pub encoding: Encoding,
    /// The columns of the format's own groups, of which the encoding's are a divisor.
    pub group: usize,
    pub order: Option<Order>,
}

/// The encoding's group for a format's `group`: a power of two that divides it. `name` is the tensor of scales.
pub fn stored_group(name: &str, group: usize, columns: usize) -> Result<u16> {
    match if group >= columns { BLOCK } else { BLOCK.min(1 << group.trailing_zeros().min(BLOCK.ilog2())) } {
        stored @ SLICE.. if group > 0 => Ok(stored as u16),
        _ => Err(Error::unsupported(format!("{name} is for groups of {group}, but a group is a multiple of {SLICE}"))),
    }
}

impl Source {
    /// Has `read` fill in each row, given its matrix and its number there.
    pub fn pack(self, device: &Device, read: impl Fn([usize; 2], &mut Row) + Sync) -> Result<Quantised> {
        let [outer, inner, rows, columns] = self.layout.shape;
        let (mut encoding, length) = (self.encoding, self.order.as_ref().map_or(columns, |order| order.length));
        if let Some(order) = &self.order {
            encoding.group = order.group;
            encoding.columns =
                if length == columns && outer * inner == 1 { Columns::Sorted } else { Columns::Irregular };
        }
        let in_rows = super::packing(encoding, self.layout, length, false);
        let blank = PackedRow::new(in_rows);
        let mut packing = super::packing(encoding, self.layout, length, device.target().is_some());
        let (count, pitch, [in_row, in_planes]) = (outer * inner * rows, packing.pitch(), packing.bytes());
        let stored = packing.padded(count);
        let zeroed = |each: usize| cpu::zeroed::<u32>(stored.saturating_mul(each / 4));
        let (mut words, mut sides, mut range) =
            (zeroed(pitch + in_planes)?, zeroed(in_planes.max(4))?, [f32::INFINITY, 0.0]);
        cpu::with_threads(|| {
            let (lines, planes) = bytemuck::cast_slice_mut::<_, u8>(&mut words).split_at_mut(stored * pitch);
            let sides = bytemuck::cast_slice_mut::<_, u8>(&mut sides);
            let lines =
                lines.par_chunks_mut(pitch.max(1)).zip(sides.par_chunks_mut(in_planes.max(4))).take(count).enumerate();
            let ranges =
                lines.map_init(<(Row, Unpacked, Vec<u8>)>::default, |(row, unpacked, bytes), (index, (line, side))| {
                    [&mut row.codes, &mut row.scales, &mut row.blocks, bytes].into_iter().for_each(Vec::clear);
                    row.codes.resize(columns, 0);
                    bytes.resize(in_row + in_planes, 0);
                    read([index / rows, index % rows], row);
                    self.write(in_rows, index / rows, row, bytes);
                    line[..in_row].copy_from_slice(&bytes[..in_row]);
                    side[..in_planes].copy_from_slice(&bytes[in_row..]);
                    magnitudes(packing, blank.at(bytes), unpacked)
                });
            range = ranges.reduce(|| range, |one, other| [one[0].min(other[0]), one[1].max(other[1])]);
            let (planes, pieces) = (planes.as_chunks_mut::<{ PIECE as usize }>().0, sides.as_chunks().0);
            planes.par_chunks_mut(stored.max(1)).enumerate().for_each(|(index, plane)| {
                plane
                    .iter_mut()
                    .zip(pieces[index..].iter().step_by(in_planes / PIECE as usize))
                    .for_each(|(to, piece)| *to = *piece);
            });
            Ok(())
        })?;
        packing.encoding.half_exponent = half_exponent(range);
        let order = self.order.map(|order| order.upload(device, self.layout)).transpose()?;
        Ok(Quantised { words: device.upload(&words, [words.len()])?, order, packing, shape: self.layout })
    }

    fn write(&self, packing: Packing, matrix: usize, row: &mut Row, bytes: &mut [u8]) {
        let (encoding, order) = (packing.encoding, self.order.as_ref());
        if let Some(order) = order {
            row.codes = order.sorted(matrix, &row.codes, encoding.zero() as u8);
        }
        row.codes.resize(packing.length.next_multiple_of(BLOCK as usize), encoding.zero() as u8);
        let low_bits = encoding.bits(Stream::Codes);
        write_bits(&row.codes, [0, low_bits], &mut bytes[packing.range(Stream::Codes)]);
        write_bits(
            &row.codes,
            [low_bits, encoding.bits(Stream::HighBits)],
            &mut bytes[packing.range(Stream::HighBits)],
        );

        let (size, group) = (encoding.bits(Stream::Scales) as usize / 8, usize::from(encoding.group));
        let scales = &mut bytes[packing.range(Stream::Scales)];
        if order.is_none() && group == self.group {
            scales[..row.scales.len()].copy_from_slice(&row.scales);
        } else {
            for (entry, first) in scales.chunks_mut(size).zip((0..packing.length).step_by(group)) {
                let own = order.map_or(first / self.group, |order| order.group_at(matrix, first));
                entry.copy_from_slice(&row.scales[own * size..][..size]);
            }
        }
        bytes[packing.range(Stream::BlockScales)][..row.blocks.len()].copy_from_slice(&row.blocks);
    }
}

/// Fills the pieces of a stream with `bits` of each code, from its bit `first` on.
fn write_bits(codes: &[u8], [first, bits]: [u32; 2], stream: &mut [u8]) {
    if matches!(bits, 0 | 8) {
        return stream.copy_from_slice(&codes[..stream.len()]);
    }
    let slices = codes.as_chunks::<{ SLICE as usize }>().0.chunks((8 / bits) as usize);
    for (piece, slices) in stream.as_chunks_mut::<{ PIECE as usize }>().0.iter_mut().zip(slices) {
        let mut in_order = [0; SLICE as usize];
        for (field, slice) in (0..).zip(slices) {
            for column in 0..SLICE as usize {
                in_order[column] |= (slice[column] >> first & ((1 << bits) - 1)) << (field * bits);
            }
        }
        (0..SLICE as usize).for_each(|column| piece[encoding::byte_of(column)] = in_order[column]);
    }
}

/// About the least and the largest magnitude of a row's weights that are not 0, as its scales tell them.
fn magnitudes(Packing { encoding, length, .. }: Packing, row: PackedRow<'_>, unpacked: &mut Unpacked) -> [f32; 2] {
    let mut weights = Vec::new();
    let [least, most] = match encoding.codes {
        Codes::Integer(bits) => [1.0, f32::from(1_u16 << bits)],
        Codes::NonLinear => [1.0, 127.0],
        Codes::E2m1 => [0.5, 6.0],
        Codes::E4m3 => [LEAST_FP8, 448.0],
        Codes::E5m2 => [LEAST_FP8, 57344.0],
    };
    let (mut range, group) = ([f32::INFINITY, 0.0_f32], usize::from(encoding.group));
    row.unpack_scales(0..length, unpacked);
    for (index, (scale, offset)) in unpacked.scales.iter().zip(&unpacked.offsets).enumerate() {
        let (step, offset) = ((scale * least).abs(), offset.abs());
        let own = [step.max(offset / most), (scale * most).abs() + offset];
        // Groups of zeros often have the least scale that there is.
        if own[0] < HALF_RANGE[0] * HALF_RANGE[0] && weights.is_empty() {
            weights.resize(length, 0.0);
            row.decode(0, &mut Unpacked::default(), &mut weights);
        }
        let is_zeros = weights.chunks(group).nth(index).is_some_and(|group| group.iter().all(|&weight| weight == 0.0));
        if !is_zeros && !own[1].is_nan() {
            range = [range[0].min(own[0]), range[1].max(own[1])];
        }
    }
    range
}

/// The power of two nearest to 1 that brings the magnitudes of `range` among the normal numbers of f16.
fn half_exponent([least, most]: [f32; 2]) -> Option<i8> {
    let exponents = (0..=100).step_by(EXPONENT_STEP as usize).flat_map(|exponent: i8| [exponent, -exponent]);
    exponents.into_iter().find(|&exponent| {
        let factor = 2_f32.powi(exponent.into());
        least * factor >= HALF_RANGE[0] && most * factor <= HALF_RANGE[1]
    })
}
