//! Reads the formats of safetensors checkpoints whose codes are floats: MXFP4, NVFP4 and fp8.

use half::{bf16, f16};
use kernels::problem::encoding::{BLOCK, Codes, Encoding, Scales};
use kernels::problem::{DType, Result, require};

use super::format::{Format, USUAL_GROUP};
use super::gguf::add_fields;
use super::pack::{Row, Source, stored_group};
use super::stored::Stored;
use super::{Quantised, sizes};
use crate::api::device::Device;
use crate::api::element::F8E8M0;
use crate::api::layout::Layout;

/// The bytes of the bf16 that has the value of an E8M0 byte, as one always does.
pub fn e8m0_as_bf16(byte: u8) -> [u8; 2] {
    bf16::from_f32(F8E8M0::from_bits(byte).to_f32()).to_le_bytes()
}

/// Packs 4-bit floats. `scales` adds those of a row, given its matrix and its bytes of `scale`.
fn fp4(
    (device, layout, format): (&Device, Layout, Format),
    [weight, scale]: [Stored<'_>; 2],
    scales: impl Fn(usize, &[u8], &mut Row) + Sync,
) -> Result<Quantised> {
    let ([batch, rows, columns], encoding) = (sizes(layout), format.encoding());
    let group = usize::from(encoding.group);
    require!(
        columns.is_multiple_of(group),
        "{} has rows of {columns}, but {format} has groups of {group}",
        weight.name
    );
    weight.require_shape([batch, rows, columns / 2], 1)?;
    scale.require_shape([batch, rows, columns / group], 1)?;
    Source { layout, encoding, group, order: None }.pack(device, |[matrix, row], to| {
        add_fields::<4, 1>(weight.run(matrix * rows + row, columns / 2), 0, &mut to.codes);
        scales(matrix, scale.run(matrix * rows + row, columns / group), to);
    })
}

pub fn mxfp4(device: &Device, layout: Layout, [weight, scale]: [Stored<'_>; 2]) -> Result<Quantised> {
    scale.require_type(&[DType::E8m0, DType::U8])?;
    fp4((device, layout, Format::Mxfp4), [weight, scale], |_, bytes, to| {
        to.scales.extend(bytes.iter().copied().flat_map(e8m0_as_bf16));
    })
}

pub fn nvfp4(
    device: &Device,
    layout: Layout,
    [weight, scale, global]: [Stored<'_>; 3],
    divides: bool,
) -> Result<Quantised> {
    let [batch, _, columns] = sizes(layout);
    scale.require_type(&[DType::E4m3, DType::U8])?;
    global.require_type(&[DType::F32])?;
    global.require_shape([batch, 1, 1], 4)?;
    fp4((device, layout, Format::Nvfp4), [weight, scale], |matrix, bytes, to| {
        let global = f32::from_bits(global.word(matrix));
        to.scales.extend(bytes);
        to.blocks.extend(
            if divides { global.recip() } else { global }.to_le_bytes().repeat(columns.div_ceil(BLOCK as usize)),
        );
    })
}

pub fn fp8(
    device: &Device,
    layout: Layout,
    [weight, scale]: [Stored<'_>; 2],
    block: Option<[usize; 2]>,
) -> Result<Quantised> {
    let ([batch, rows, columns], size) = (sizes(layout), scale.dtype.size());
    weight.require_type(&[DType::E4m3, DType::E5m2])?;
    scale.require_type(&[DType::F32, DType::Bf16, DType::F16, DType::E8m0])?;
    let [height, group] =
        block.unwrap_or([if scale.bytes.len() == batch * size { rows.max(1) } else { 1 }, columns.max(1)]);
    require!(height > 0, "{} is for blocks of 0 rows: check the block size", scale.name);
    let codes = if weight.dtype == DType::E4m3 { Codes::E4m3 } else { Codes::E5m2 };
    let mut encoding = Encoding::new(codes, Scales::Float(DType::F32), stored_group(scale.name, group, columns)?);
    encoding.band =
        if height >= rows { USUAL_GROUP as u8 } else { 1 << height.trailing_zeros().min(USUAL_GROUP.ilog2()) };
    let (down, along) = (rows.div_ceil(height), columns.div_ceil(group));
    weight.require_shape([batch, rows, columns], 1)?;
    if batch * rows * columns > 0 {
        scale.require_shape([batch, down, along], size)?;
    }
    Source { layout, encoding, group, order: None }.pack(device, |[matrix, row], to| {
        to.codes.copy_from_slice(weight.run(matrix * rows + row, columns));
        let widened = |bytes: &[u8]| match (scale.dtype, bytes) {
            (DType::Bf16, &[low, high]) => bf16::from_le_bytes([low, high]).to_f32(),
            (_, &[low, high]) => f16::from_le_bytes([low, high]).to_f32(),
            (_, &[byte]) => F8E8M0::from_bits(byte).to_f32(),
            _ => bytemuck::pod_read_unaligned(bytes),
        };
        let scales = scale.run(matrix * down + row / height, along * size).chunks(size);
        to.scales.extend(scales.flat_map(|bytes| widened(bytes).to_le_bytes()));
    })
}
