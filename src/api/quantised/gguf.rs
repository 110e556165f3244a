//! Reads the blocks of GGUF's formats.

use half::f16;
use kernels::problem::encoding::BYTE_OFFSET;
use kernels::problem::{Error, Result, require};

use super::floats::e8m0_as_bf16;
use super::format::Format;
use super::pack::{Row, Source};
use super::stored::Stored;
use super::{Quantised, sizes};
use crate::api::device::Device;
use crate::api::layout::Layout;

/// What a 6-bit scale with a sign is stored plus.
const SCALE_OFFSET: u8 = 32;

pub fn read(device: &Device, layout: Layout, format: Format, blocks: Stored<'_>) -> Result<Quantised> {
    let ([batch, rows, columns], name) = (sizes(layout), blocks.name);
    let [weights, size] = format.gguf_block().ok_or_else(|| {
        let names = Format::names(|format| format.gguf_block().is_some());
        Error::invalid(format!("{name} is said to be {format}, which GGUF lacks: choose from {names}"))
    })?;
    require!(columns.is_multiple_of(weights), "{name} has rows of {columns}, but {format} has blocks of {weights}");
    blocks.require_shape([batch, rows, columns / weights], size)?;
    let encoding = format.encoding();
    Source { layout, encoding, group: encoding.group.into(), order: None }.pack(device, |[matrix, row], to| {
        let Row { codes, scales, blocks: block_scales } = to;
        let line = blocks.run(matrix * rows + row, columns / weights * size);
        for (bytes, codes) in line.chunks_exact(size).zip(codes.chunks_exact_mut(weights)) {
            read_codes(format, bytes, codes);
            read_scales(format, bytes, scales, block_scales);
        }
    })
}

/// Adds fields of `BITS` to the codes, from their bit `at` on. Each `RUN` of bytes has as many codes in its lowest
/// field, the next so many in the field above, and so on.
pub fn add_fields<const BITS: usize, const RUN: usize>(bytes: &[u8], at: u32, codes: &mut [u8]) {
    for (bytes, codes) in bytes.as_chunks::<RUN>().0.iter().zip(codes.chunks_mut(8 / BITS * RUN)) {
        for (field, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            (0..RUN).for_each(|index| codes[index] |= (bytes[index] >> (field * BITS) & ((1 << BITS) - 1)) << at);
        }
    }
}

fn read_codes(format: Format, bytes: &[u8], codes: &mut [u8]) {
    let last = |count: usize| &bytes[bytes.len() - count..];
    match format {
        Format::Q8_0 => codes.iter_mut().zip(&bytes[2..]).for_each(|(code, byte)| *code = byte ^ BYTE_OFFSET as u8),
        Format::Q2K => add_fields::<2, 32>(&bytes[16..80], 0, codes),
        Format::Q3K => add_fields::<2, 32>(&bytes[32..96], 0, codes),
        Format::Q4K | Format::Q5K => add_fields::<4, 32>(last(128), 0, codes),
        Format::Q6K => add_fields::<4, 64>(&bytes[..128], 0, codes),
        _ => add_fields::<4, 16>(last(codes.len() / 2), 0, codes),
    }
    match format {
        Format::Q5_0 | Format::Q5_1 => add_fields::<1, 1>(&last(20)[..4], 4, codes),
        Format::Q3K => add_fields::<1, 32>(&bytes[..32], 2, codes),
        Format::Q5K => add_fields::<1, 32>(&bytes[16..48], 4, codes),
        Format::Q6K => add_fields::<2, 32>(&bytes[128..192], 4, codes),
        _ => {}
    }
}

fn read_scales(format: Format, bytes: &[u8], scales: &mut Vec<u8>, blocks: &mut Vec<u8>) {
    let widened = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32().to_le_bytes();
    let mut six_bits = [0; 16];
    let signed =
        |six_bits: &[u8]| Vec::from_iter(six_bits.iter().map(|scale| scale + (BYTE_OFFSET as u8 - SCALE_OFFSET)));
    match format {
        Format::Mxfp4 => scales.extend(e8m0_as_bf16(bytes[0])),
        Format::Q4_1 | Format::Q5_1 => scales.extend(&bytes[..4]),
        Format::Q2K => {
            scales.extend(&bytes[..16]);
            blocks.extend(&bytes[80..]);
        }
        Format::Q3K => {
            add_fields::<4, 8>(&bytes[96..104], 0, &mut six_bits);
            add_fields::<2, 4>(&bytes[104..108], 4, &mut six_bits);
            scales.extend(signed(&six_bits));
            blocks.extend(widened(108));
        }
        Format::Q4K | Format::Q5K => {
            // The last four groups have their low bits in the last four bytes, and their high bits above the first's.
            let packed = &bytes[4..16];
            scales.extend((0..4).flat_map(|group| [packed[group] & 63, packed[4 + group] & 63]));
            let split = |group: usize, which: usize| {
                packed[8 + group] >> (4 * which) & 15 | packed[4 * which + group] >> 6 << 4
            };
            scales.extend((0..4).flat_map(|group| [split(group, 0), split(group, 1)]));
            blocks.extend(&bytes[..4]);
        }
        Format::Q6K => {
            scales.extend(bytes[192..208].iter().map(|scale| scale ^ BYTE_OFFSET as u8));
            blocks.extend(widened(208));
        }
        Format::Iq4Xs => {
            add_fields::<4, 1>(&bytes[4..8], 0, &mut six_bits);
            add_fields::<2, 1>(&bytes[2..4], 4, &mut six_bits);
            scales.extend(signed(&six_bits[..8]));
            blocks.extend(widened(0));
        }
        _ => scales.extend(&bytes[..2]),
    }
}
