//! Random quantised operands. The reference takes their weights from the CPU's `dequantise`, which the library's tests
//! hold against each format's own definition.

use std::ops::Range;

use anygemm::{Checkpoint, DType, Device, Format, Layout, Quantised, Stored};
use fastrand::Rng;
use rayon::prelude::*;

use super::Data;
use super::guarded::Guarded;
use crate::addressing::shape;
use crate::error::{Error, Result};
use crate::memory::Host;
use crate::number;

/// The largest weight of exact data. Each is a whole number that bf16 holds.
pub const LIMIT: f64 = 512.0;
/// The columns that share a scale in int4, int8 and block fp8; and in NVFP4.
const GROUP: usize = 128;
const NVFP4_GROUP: usize = 16;
/// About the scales of real weights.
const USUAL_SCALE: f64 = 1.0 / 128.0;
/// The bytes that one task draws.
const RUN: usize = 1 << 16;

/// The tensors of one operand, as a checkpoint would hold them.
pub struct Weights {
    format: Format,
    /// Whether it is B, which is stored as its transpose.
    is_right: bool,
    shape: Layout,
    codes: Host,
    scales: Host,
}

/// Where a GGUF block has its f16 scales.
fn scale_places(format: Format) -> &'static [usize] {
    match format {
        Format::Mxfp4 => &[],
        Format::Q4_1 | Format::Q5_1 | Format::Q4K | Format::Q5K => &[0, 2],
        Format::Q2K => &[80, 82],
        Format::Q3K => &[108],
        Format::Q6K => &[208],
        _ => &[0],
    }
}

/// For exact data: bytes of a GGUF block's inner scales, the bits of them that stay random, and those that are set.
fn small_scales(format: Format) -> &'static [(Range<usize>, u8, u8)] {
    match format {
        Format::Q4K | Format::Q5K => &[(4..12, 0x03, 0), (12..16, 0x33, 0)],
        Format::Q6K => &[(192..208, 0x07, 0)],
        Format::Iq4Xs => &[(2..4, 0, 0xaa), (4..8, 0x11, 0)],
        _ => &[],
    }
}

fn random_bytes(count: usize, seed: u64) -> Result<Host> {
    let mut bytes = Host::zeros(DType::U8, count)?;
    let runs = bytes.bytes_mut().par_chunks_mut(RUN).enumerate();
    runs.for_each(|(index, run)| Rng::with_seed(seed << 48 | index as u64).fill(run));
    Ok(bytes)
}

impl Weights {
    /// Draws A (0) or B (1), whose `layout` in the product is dense with K along its lines.
    pub fn new(format: Format, side: usize, layout: Layout, data: Data) -> Result<Self> {
        let (stored, seed) = (if side == 0 { layout } else { layout.t() }, side as u64 + 1);
        let ([outer, inner, rows, columns], is_exact) = (shape(stored), data.integer_limit().is_some());
        let lines = outer * inner * rows;
        // Half a unit of e2m1 must become a whole number too.
        let least = if matches!(format, Format::Mxfp4 | Format::Nvfp4) { 2.0 } else { 1.0 };
        let scale = |rng: &mut Rng| match is_exact {
            true => least * f64::from(rng.u8(1..=2)),
            false => USUAL_SCALE * (1.0 + rng.f64()),
        };
        let scales = |dtype, count: usize| -> Result<Host> {
            let (mut scales, mut rng) = (Host::zeros(dtype, count)?, Rng::with_seed(seed));
            (0..count).for_each(|place| scales.set(place, scale(&mut rng)));
            Ok(scales)
        };
        let (codes, scales) = match (format, format.gguf_block()) {
            (_, Some([weights, size])) => {
                let mut codes = random_bytes(lines * (columns / weights) * size, seed)?;
                codes.bytes_mut().par_chunks_mut(size).enumerate().with_min_len(RUN / size).for_each(
                    |(index, block)| {
                        let mut rng = Rng::with_seed(index as u64);
                        for &at in scale_places(format) {
                            number::store(DType::F16, scale(&mut rng), &mut block[at..at + 2]);
                        }
                        if format == Format::Mxfp4 {
                            block[0] = (127.0 + scale(&mut rng).log2().round()) as u8;
                        }
                        for (bytes, kept, set) in small_scales(format).iter().filter(|_| is_exact) {
                            block[bytes.clone()].iter_mut().for_each(|byte| *byte = *byte & kept | set);
                        }
                    },
                );
                (codes, Host::zeros(DType::U8, 0)?)
            }
            (Format::Fp8Block, _) => {
                let mut codes = Host::zeros(DType::E4m3, lines * columns)?;
                if is_exact && side == 1 { Data::EXACT } else { data }.fill(&mut codes, seed)?;
                let bands = if side == 0 { rows } else { rows.div_ceil(GROUP) };
                (codes, scales(DType::F32, outer * inner * bands * columns.div_ceil(GROUP))?)
            }
            (Format::Nvfp4, _) => {
                (random_bytes(lines * (columns / 2), seed)?, scales(DType::E4m3, lines * (columns / NVFP4_GROUP))?)
            }
            (Format::Int4 | Format::Int8, _) => {
                let words = columns.div_ceil(if format == Format::Int4 { 8 } else { 4 });
                (random_bytes(lines * words * 4, seed)?, scales(DType::Bf16, lines * columns.div_ceil(GROUP))?)
            }
            _ => return Err(Error::Unsupported(format!("there is no test data for {format}").into())),
        };
        Ok(Self { format, is_right: side == 1, shape: Layout::row_major(stored.shape())?, codes, scales })
    }

    pub fn upload(&self, device: &Device) -> Result<Quantised> {
        let name = if self.is_right { "B" } else { "A" };
        let [weight, scale] =
            [&self.codes, &self.scales].map(|host| Stored { name, dtype: host.dtype(), bytes: host.bytes() });
        let ([outer, inner, ..], group) = (shape(self.shape), Some(GROUP));
        let ones = vec![1.0_f32; outer * inner];
        let checkpoint = match self.format {
            Format::Fp8Block => {
                Checkpoint::Fp8 { weight, scale, block: Some([if self.is_right { GROUP } else { 1 }, GROUP]) }
            }
            Format::Nvfp4 => {
                Checkpoint::Nvfp4 { weight, scale, global_scale: Stored::new(name, &ones), divides: false }
            }
            Format::Int4 | Format::Int8 => {
                let bits = if self.format == Format::Int4 { 4 } else { 8 };
                Checkpoint::CompressedTensors { bits, group, weight, scale, zero_point: None, g_idx: None }
            }
            format => Checkpoint::Gguf { format, blocks: weight },
        };
        Ok(Quantised::new(device, self.shape, checkpoint)?)
    }

    /// The operand in f32.
    pub fn dense(&self) -> Result<Guarded> {
        let weights = self.upload(&Device::cpu())?.dequantise::<f32>()?;
        let mut dense = Guarded::new(DType::F32, if self.is_right { self.shape.t() } else { self.shape }, None, 0)?;
        let first = dense.layout.offset();
        crate::resident::read(&weights, dense.memory.elements_mut(first..first + self.shape.span()))?;
        Ok(dense)
    }
}
