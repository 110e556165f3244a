//! Converts an array to another element type. Floats round once, to nearest; any other loss is an error.

use anygemm::DType;
use rayon::prelude::*;

use super::array::{Array, allocate};
use super::scalar::{Scalar, integer_at, range, store_integer};
use crate::error::{Result, bad_input};
use crate::memory::Host;
use crate::number::{self, Format, parts};
use crate::output::sizes_or_scalar;

/// What `--as` makes of the operand `name`. Files have no complex integers, so a real array that is to become those has
/// its parts along the last axis.
pub fn as_asked(array: Array, name: &str, dtype: DType) -> Result<Array> {
    match (array.dtype().is_complex(), dtype.is_complex()) {
        (true, false) => {
            Err(bad_input!("{name} holds {}, and {dtype} has no imaginary part: choose a complex type", array.scalar))
        }
        (false, true) if dtype.is_integer() => {
            let Some((2, shape)) = array.shape.split_last().map(|(&last, rest)| (last, rest.to_vec())) else {
                return Err(bad_input!(
                    "{name} is {}, but {dtype} reads a last axis of 2 as (re, im): stack the parts along one",
                    sizes_or_scalar(&array.shape)
                ));
            };
            let parts = convert(array, name, dtype.part())?;
            let mut elements = allocate(dtype, parts.elements.len() / 2)?;
            elements.bytes_mut().copy_from_slice(parts.copy(parts.shape.clone(), 0)?.elements.bytes());
            Ok(Array::new(shape, elements))
        }
        _ => convert(array, name, dtype),
    }
}

/// A real array that becomes complex gets the imaginary part 0. The error names the first value that `dtype` lacks.
pub fn convert(array: Array, name: &str, dtype: DType) -> Result<Array> {
    let (old, scalar) = (&array.elements, Scalar::Known(dtype));
    if old.dtype() == dtype {
        return Ok(Array { scalar, ..array });
    }
    let (mut elements, old_parts) = (allocate(dtype, old.len())?, parts(old.dtype()));
    let each = elements.bytes_mut().par_chunks_exact_mut(dtype.size()).enumerate();
    let refused = each.find_map_first(|(position, element)| {
        let mut numbers = (position * old_parts..).zip(element.chunks_exact_mut(dtype.part().size())).take(old_parts);
        numbers.find_map(|(place, bytes)| (!store(old, place, dtype, bytes)).then_some(place))
    });
    let Some(place) = refused else { return Ok(Array { scalar, elements, ..array }) };

    let (value, is_fraction) = match old.dtype().is_integer() {
        true => (integer_at(old, place).to_string(), false),
        false => (show_float(old, place), old.get(place).fract().abs() > 0.0),
    };
    let limits = match dtype.is_integer() {
        true => format!("whole numbers from {} to {}", range(dtype).start(), range(dtype).end()),
        false => format!("numbers up to ±{}", number::show(dtype, Format::of(dtype).greatest)),
    };
    let advice = if is_fraction && dtype.is_integer() { "round the values first" } else { "choose a wider type" };
    Err(bad_input!(
        "{name} holds {value}{}, but {dtype} holds only {limits}: {advice}",
        array.locate(place / old_parts)
    ))
}

fn show_float(host: &Host, place: usize) -> String {
    let text = number::show(host.dtype(), host.get(place));
    text.strip_suffix(".0").unwrap_or(&text).into()
}

/// Writes the number at `place` of `old` into `bytes`, and says whether `dtype` can hold it.
fn store(old: &Host, place: usize, dtype: DType, bytes: &mut [u8]) -> bool {
    let integer = old.dtype().is_integer().then(|| integer_at(old, place));
    if dtype.is_integer() {
        let value = integer.or_else(|| Some(old.get(place)).filter(|value| value.fract() == 0.0).map(|it| it as i128));
        return value.filter(|value| range(dtype).contains(value)).map(|value| store_integer(value, bytes)).is_some();
    }
    let value = match integer {
        None => old.get(place),
        Some(integer) if dtype.part() == DType::F64 => integer as f64,
        Some(integer) => rounded_to_odd(integer),
    };
    number::store(dtype, value, bytes);
    !Format::of(dtype).overflows(value)
}

/// An f64 that rounds to a narrower float as the 64-bit `integer` itself would. The nearest one might be a tie.
fn rounded_to_odd(integer: i128) -> f64 {
    const LAST_KEPT: u128 = 1 << (u64::BITS - f64::MANTISSA_DIGITS);
    let magnitude = integer.unsigned_abs();
    match magnitude % LAST_KEPT {
        lost @ 1.. if magnitude >> f64::MANTISSA_DIGITS > 0 => {
            (((magnitude - lost) | LAST_KEPT) as f64).copysign(integer as f64)
        }
        _ => integer as f64,
    }
}
