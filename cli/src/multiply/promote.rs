//! Brings A, B and the epilogue's operands to types that the library takes, without changing a value.

use anygemm::DType;
use rayon::prelude::*;

use super::array::Array;
use super::convert::convert;
use super::scalar::{Scalar, integer_at, range};
use crate::error::{Result, bad_input};

/// The results are a pair that the library multiplies, or else real integers that need [digits](super::digits).
pub fn promote(a: Array, b: Array) -> Result<[Array; 2]> {
    let types = [a.dtype(), b.dtype()];
    if types[0].product(types[1]).is_ok() && types[0].size() == types[1].size() {
        return Ok([a, b]);
    }
    let is_complex = types.iter().any(|dtype| dtype.is_complex());
    if types.iter().all(|dtype| dtype.is_integer()) {
        return Ok([to_bytes(a, "A", is_complex)?, to_bytes(b, "B", is_complex)?]);
    }
    let float = common_float([&a, &b], is_complex);
    let advice = format!("add --as {float}");
    Ok([to_float(a, "A", float, &advice)?, to_float(b, "B", float, &advice)?])
}

/// An operand of the epilogue beside an A and a B of the type `input`.
pub fn operand(array: Array, name: &str, input: DType) -> Result<Array> {
    match array.scalar {
        // Held in an i32, they would call for f64 arithmetic that they do not need.
        Scalar::I16 | Scalar::U16 if !input.is_integer() => convert(array, name, DType::F32),
        Scalar::Known(DType::U64) if range(DType::I64).contains(&array.bounds()[1]) => convert(array, name, DType::I64),
        Scalar::Known(DType::U64) if !input.is_integer() => to_float(array, name, DType::F64, "save it as floats"),
        Scalar::Known(DType::U64) => Err(bad_input!(
            "{name} holds {}, but an epilogue's integers are signed 64-bit ones: use floats for a rounded result",
            array.bounds()[1]
        )),
        _ => Ok(array),
    }
}

/// Whether the real type `float` holds every value of the type of an array's parts, as it does for any of fewer bytes.
pub fn holds(float: DType, array: &Array) -> bool {
    array.dtype().part() == float || array.scalar.part_size() < float.size()
}

/// NumPy's `result_type`: the narrowest float that holds both types, or f64.
fn common_float(arrays: [&Array; 2], is_complex: bool) -> DType {
    let (narrow, widest): (&[_], _) = match is_complex {
        true => (&[DType::C32], DType::C64),
        false => (&[DType::Bf16, DType::F16, DType::F32], DType::F64),
    };
    narrow.iter().copied().find(|float| arrays.iter().all(|array| holds(float.part(), array))).unwrap_or(widest)
}

/// Refuses a 64-bit integer that an f64 would round.
fn to_float(array: Array, name: &str, float: DType, advice: &str) -> Result<Array> {
    if matches!(array.dtype(), DType::I64 | DType::U64) {
        let each = (0..array.elements.len()).into_par_iter().map(|at| (at, integer_at(&array.elements, at)));
        if let Some((position, value)) = each.find_first(|&(_, value)| value as f64 as i128 != value) {
            return Err(bad_input!(
                "{name} holds {value}{}, which arithmetic in floats would round: {advice} to allow that",
                array.locate(position)
            ));
        }
    }
    convert(array, name, float)
}

/// Narrows integers to 8 bits if all their values fit.
fn to_bytes(array: Array, name: &str, is_complex: bool) -> Result<Array> {
    let (bounds, bytes) = (array.bounds(), if is_complex { [DType::Ci8, DType::Cu8] } else { [DType::I8, DType::U8] });
    match bytes.into_iter().find(|&dtype| bounds.iter().all(|bound| range(dtype).contains(bound))) {
        Some(dtype) => convert(array, name, dtype),
        None if is_complex => Err(bad_input!(
            "{name} has values from {} to {}, but a product of complex integers takes 8 bits a part: choose --as c64",
            bounds[0],
            bounds[1]
        )),
        None => Ok(array),
    }
}
