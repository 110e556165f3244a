//! The exact product of integers wider than 8 bits. Each operand is split into digits of base 256, the device multiplies
//! every pair of digits as 8-bit matrices, and the host adds the partial products up in 128 bits.

use anygemm::{DType, Device};
use rayon::prelude::*;

use super::array::{Array, count};
use super::factor::{Factor, Uploaded};
use super::scalar::{integer_at, range};
use crate::error::{Result, bad_input};
use crate::memory::{self, Host};
use crate::resident::Compressed;

const BITS: usize = i8::BITS as usize;

/// Whether the library cannot multiply this operand as it is.
pub fn are_needed(factor: &Factor) -> bool {
    factor.array.dtype().is_integer() && factor.array.dtype().part().size() > 1
}

/// The product in the library's `shape`, as i64, or as u64 if only that holds it. `multiply` gives the exact product of
/// two 8-bit operands.
pub fn product(
    [left, right]: [&Factor; 2],
    shape: Vec<usize>,
    device: &Device,
    multiply: impl Fn(&Uploaded, &Uploaded) -> Result<Host>,
) -> Result<Array> {
    let (left, right) = (upload(left, device, false)?, upload(right, device, true)?);
    memory::require(device, 0, count(&shape).saturating_mul(size_of::<i128>() + size_of::<i64>()))?;
    let mut sums = vec![0_i128; count(&shape)];
    // Horner's rule, from the highest power of 256 down. The lower powers add less than 2⁶⁴ in units of the current
    // one, so a sum that saturates is truly out of range and stays so.
    for power in (0..left.len() + right.len() - 1).rev() {
        sums.par_iter_mut().for_each(|sum| *sum = sum.saturating_mul(1 << BITS));
        for (left, right) in
            left.iter().enumerate().filter_map(|(own, left)| Some((left, right.get(power.checked_sub(own)?)?)))
        {
            let partial = multiply(left, right)?;
            sums.par_iter_mut().enumerate().for_each(|(at, sum)| *sum = sum.saturating_add(integer_at(&partial, at)));
        }
    }
    let outside = |dtype| sums.par_iter().find_first(|sum| !range(dtype).contains(sum));
    let dtype = match (outside(DType::I64), outside(DType::U64)) {
        (None, _) => DType::I64,
        (_, None) => DType::U64,
        (Some(&sum), _) => {
            let value = if sum.unsigned_abs() >> 126 == 0 { sum.to_string() } else { "a value past 2¹²⁶".into() };
            return Err(bad_input!(
                "the product holds {value}, which is beyond 64-bit integers: add --as f64 for a rounded result"
            ));
        }
    };
    Array::of_integers(dtype, shape, |position| sums[position])
}

/// The operand's digits on the device, the least significant first. They run from −128 to 127, since not every chip
/// multiplies mixed signs at full speed.
fn upload(factor: &Factor, device: &Device, right: bool) -> Result<Vec<Uploaded>> {
    let elements = &factor.array.elements;
    if !are_needed(factor) {
        return Ok(vec![factor.upload(device, elements, right)?]);
    }
    if factor.sparse {
        Compressed::require_type(elements.dtype())?;
    }
    // With 128 added to each signed digit, the digits are the bytes of an unsigned number.
    let bias = |digits: usize| (0..digits).map(|digit| 128_i128 << (BITS * digit)).sum::<i128>();
    let (bounds, mut digits) = (factor.array.bounds(), 1);
    while bounds.iter().any(|bound| (bound + bias(digits)) >> (BITS * digits) != 0) {
        digits += 1;
    }
    let bias = bias(digits);
    let upload = |digit: usize| {
        let value = |position| ((integer_at(elements, position) + bias) >> (BITS * digit) & 0xff) - 128;
        factor.upload(device, &Array::of_integers(DType::I8, vec![elements.len()], value)?.elements, right)
    };
    (0..digits).map(upload).collect()
}
