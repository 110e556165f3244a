//! Quantises weights to the nearest code, on the host.

use float8::F8E4M3;
use half::{bf16, f16};
use kernels::problem::encoding::BYTE_OFFSET;
use kernels::problem::{DType, Error, Result};

use super::format::{Format, USUAL_GROUP};
use super::pack::Source;
use super::{Quantised, checked_shape, require_float, sizes};
use crate::api::element::Element;
use crate::api::view::View;

/// The largest e4m3, and the exponent of the largest power of two that e2m1 has.
pub const MAX_E4M3: f32 = 448.0;
const E2M1_EXPONENT: u32 = 2;
/// Halfway between the magnitudes of e2m1.
const E2M1_BOUNDS: [f32; 7] = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0];

/// The scale that a group's numbers are divided by, and its bytes. `extreme` is the number of largest magnitude.
fn scale(format: Format, extreme: f32) -> (f32, Vec<u8>) {
    let exactly = |scale: bf16| (scale.to_f32(), scale.to_le_bytes().into());
    match format {
        // The extreme gets the code that has no opposite.
        Format::Int4 => exactly(bf16::from_f32(extreme / -8.0)),
        Format::Int8 => exactly(bf16::from_f32(extreme.abs() / 127.0)),
        Format::Q8_0 => (extreme.abs() / 127.0, f16::from_f32(extreme.abs() / 127.0).to_le_bytes().into()),
        Format::Mxfp4 => {
            let byte = (extreme.abs().to_bits() >> 23).saturating_sub(E2M1_EXPONENT);
            exactly(bf16::from_le_bytes(super::floats::e8m0_as_bf16(byte as u8)))
        }
        _ => (extreme.abs() / MAX_E4M3, (extreme.abs() / MAX_E4M3).to_le_bytes().into()),
    }
}

/// The code nearest to a number that has been divided by its scale.
fn code(format: Format, number: f32) -> u8 {
    match format {
        Format::Int4 => (number.round_ties_even().clamp(-8.0, 7.0) + 8.0) as u8,
        Format::Int8 => (number.round_ties_even() as i8).cast_unsigned() ^ BYTE_OFFSET as u8,
        Format::Q8_0 => (number.round() as i8).cast_unsigned() ^ BYTE_OFFSET as u8,
        Format::Mxfp4 => {
            let passes =
                |&(below, bound): &(u8, f32)| number.abs() > bound || (number.abs() == bound && below % 2 == 1);
            (0..).zip(E2M1_BOUNDS).filter(passes).count() as u8 | u8::from(number < 0.0) << 3
        }
        _ => F8E4M3::from_f32(number.clamp(-MAX_E4M3, MAX_E4M3)).to_bits(),
    }
}

impl Quantised {
    /// Rounds each weight of a bf16, f16 or f32 matrix to the nearest code of `format`, with each scale taken from its
    /// group's largest weight. The format is int4, int8, Q8_0, MXFP4 or block fp8. The matrix passes through the host,
    /// and an infinity or a NaN in it is an error.
    ///
    /// ```
    /// use anygemm::{Device, Format, Quantised};
    ///
    /// let weights = Device::best()?.upload(&[8.0f32, -3.2, 0.4, 1.0], [1, 4])?;
    /// assert_eq!(Quantised::quantise(&weights, Format::Int4)?.dequantise::<f32>()?.to_vec()?, [8.0, -3.0, 0.0, 1.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn quantise<'a, T: Element>(weights: impl Into<View<'a, T>>, format: Format) -> Result<Self> {
        let is_made =
            |format| matches!(format, Format::Int4 | Format::Int8 | Format::Q8_0 | Format::Mxfp4 | Format::Fp8Block);
        if !is_made(format) {
            return Err(Error::unsupported(format!(
                "{format} can be read but not made: choose from {}",
                Format::names(is_made)
            )));
        }
        let weights = weights.into();
        require_float(T::DTYPE, "only they can be quantised")?;
        let (layout, elements) = (checked_shape(weights.layout())?, weights.to_vec()?);
        let number = |element: &T| match T::DTYPE {
            DType::Bf16 => bytemuck::cast::<T, bf16>(*element).to_f32(),
            DType::F16 => bytemuck::cast::<T, f16>(*element).to_f32(),
            _ => bytemuck::cast(*element),
        };
        let ([_, rows, columns], mut encoding) = (sizes(layout), format.encoding());
        let most = if format == Format::Q8_0 { 127.0 * f16::MAX.to_f32() } else { f32::MAX };
        if let Some(at) = elements.iter().position(|element| number(element).is_nan() || number(element).abs() > most) {
            let (value, row, column) = (number(&elements[at]), at / columns, at % columns);
            return Err(Error::invalid(format!(
                "row {row}, column {column} holds {value}, but {format} has numbers up to {most:e}"
            )));
        }
        encoding.band = if format == Format::Fp8Block { USUAL_GROUP as u8 } else { 1 };
        let (height, group) = (usize::from(encoding.band), usize::from(encoding.group));
        let line = |matrix: usize, row: usize| &elements[(matrix * rows + row) * columns..][..columns];
        let scales = |matrix: usize, first: usize| -> Vec<_> {
            let mut extremes = vec![0.0_f32; columns.div_ceil(group)];
            for (extreme, own) in
                (first..rows.min(first + height)).flat_map(|row| line(matrix, row).chunks(group).enumerate())
            {
                let larger = |one: f32, other: f32| if other.abs() > one.abs() { other } else { one };
                extremes[extreme] = own.iter().map(number).fold(extremes[extreme], larger);
            }
            extremes.into_iter().map(|extreme| scale(format, extreme)).collect()
        };
        // The rows of a band share their scales, which the first to need them works out.
        let bands = rows.div_ceil(height);
        let shared = vec![std::sync::OnceLock::new(); if height > 1 { sizes(layout)[0] * bands } else { 0 }];
        Source { layout, encoding, group, order: None }.pack(weights.device(), |[matrix, row], to| {
            let own = std::sync::OnceLock::new();
            let scales = shared
                .get(matrix * bands + row / height)
                .unwrap_or(&own)
                .get_or_init(|| scales(matrix, row / height * height));
            for ((codes, own), (scale, bytes)) in
                to.codes.chunks_mut(group).zip(line(matrix, row).chunks(group)).zip(scales)
            {
                let scaled = |element| if *scale == 0.0 { 0.0 } else { number(element) / scale };
                codes.iter_mut().zip(own).for_each(|(to, element)| *to = code(format, scaled(element)));
                to.scales.extend(bytes);
            }
        })
    }
}
