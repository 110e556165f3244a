//! GGUF's formats by their definitions, one weight at a time.

use anygemm::DType::F16;
use anygemm::Format;
use testkit::numbers::decode;

pub const E2M1: [f64; 16] = [0., 0.5, 1., 1.5, 2., 3., 4., 6., -0., -0.5, -1., -1.5, -2., -3., -4., -6.];
const IQ4: [f64; 16] = [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];

/// Where a block has its f16 numbers.
pub fn halves(format: Format) -> &'static [usize] {
    match format {
        Format::Mxfp4 => &[],
        Format::Q4_1 | Format::Q5_1 | Format::Q4K | Format::Q5K => &[0, 2],
        Format::Q2K => &[80, 82],
        Format::Q3K => &[108],
        Format::Q6K => &[208],
        _ => &[0],
    }
}

/// The `i`th weight of a block.
pub fn weight(format: Format, block: &[u8], i: usize) -> f64 {
    let half = |at: usize| decode(F16, u16::from_le_bytes([block[at], block[at + 1]]).into());
    let field = |byte: usize, first: usize, count: usize| usize::from(block[byte]) >> first & ((1 << count) - 1);
    let bits = |byte, first, count| field(byte, first, count) as f64;
    let nibble = |codes: usize| field(codes + i / 32 * 16 + i % 16, i % 32 / 16 * 4, 4);
    let five = |high: usize| nibble(high + 4) as f64 + 16.0 * bits(high + i / 8, i % 8, 1);
    let two = |codes: usize| bits(codes + i / 128 * 32 + i % 32, i % 128 / 32 * 2, 2);
    let (sixteen, thirty_two) = (i / 16, i / 32);
    match format {
        Format::Q4_0 => half(0) * (nibble(2) as f64 - 8.0),
        Format::Q4_1 => half(0) * nibble(4) as f64 + half(2),
        Format::Q5_0 => half(0) * (five(2) - 16.0),
        Format::Q5_1 => half(0) * five(4) + half(2),
        Format::Q8_0 => half(0) * f64::from(block[2 + i].cast_signed()),
        Format::Iq4Nl => half(0) * IQ4[nibble(2)],
        Format::Mxfp4 => (f64::from(block[0]) - 127.0).exp2() * E2M1[nibble(1)],
        Format::Q2K => half(80) * bits(sixteen, 0, 4) * two(16) - half(82) * bits(sixteen, 4, 4),
        Format::Q3K => {
            let scale = bits(96 + sixteen % 8, sixteen / 8 * 4, 4) + 16.0 * bits(104 + sixteen % 4, sixteen / 4 * 2, 2);
            half(108) * (scale - 32.0) * (two(32) + 4.0 * bits(i % 32, thirty_two, 1) - 4.0)
        }
        Format::Q4K | Format::Q5K => {
            let [scale, minimum] = [0, 4].map(|which| match thirty_two {
                ..4 => bits(4 + which + thirty_two, 0, 6),
                _ => bits(8 + thirty_two, which, 4) + 16.0 * bits(which + thirty_two, 6, 2),
            });
            let low = bits(block.len() - 128 + i / 64 * 32 + i % 32, thirty_two % 2 * 4, 4);
            let high = if format == Format::Q5K { bits(16 + i % 32, thirty_two, 1) } else { 0.0 };
            half(0) * scale * (low + 16.0 * high) - half(2) * minimum
        }
        Format::Q6K => {
            let code = bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4) + 16.0 * two(128);
            half(208) * f64::from(block[192 + sixteen].cast_signed()) * (code - 32.0)
        }
        Format::Iq4Xs => {
            let low = bits(4 + thirty_two / 2, thirty_two % 2 * 4, 4);
            half(0) * (low + 16.0 * bits(2 + thirty_two / 4, thirty_two % 4 * 2, 2) - 32.0) * IQ4[nibble(8)]
        }
        _ => panic!("GGUF has no {format}"),
    }
}
