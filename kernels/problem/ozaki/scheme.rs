//! How many moduli a product takes, and how large that lets its integers be.

use super::moduli::{self, Plane, Weights};
use crate::problem::dtype::DType;

/// The share of the moduli's product that a result may reach. Below a half, its sign is clear from a rough quotient.
const FILLED: f64 = 0.49;
/// The least 2-norm of a line's integers, over √K / u, for real and for complex numbers. Normally distributed data then
/// meets the guard's bound one and a half times over.
const LEAST_NORM: [f64; 2] = [0.26, 0.33];
/// A shorter K gets the moduli of this one, since its sums are allowed less error.
const LEAST_DEPTH: usize = 4096;
/// The 2-norm of the middle level, which holds f64 numbers exactly if their exponents lie close together.
const MIDDLE_NORM: f64 = (1_u128 << 90) as f64;

/// The moduli of a product. They come in *levels*, each with all the moduli of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scheme {
    pub dtype: DType,
    /// The moduli of the first level.
    first: u8,
    /// Whether the chip has no native kernel to fall back on. Only then is there more than one level.
    pub is_alone: bool,
}

impl Scheme {
    pub fn new(dtype: DType, depth: usize, is_alone: bool) -> Self {
        let digits = if dtype.part() == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        let spread = (depth.max(LEAST_DEPTH) as f64).sqrt() * LEAST_NORM[usize::from(dtype.is_complex())];
        let scheme = Self { dtype, first: 0, is_alone };
        Self { first: scheme.reaching(spread * (1_u64 << digits) as f64) as u8, ..scheme }
    }

    fn all(self) -> &'static [u32] {
        moduli::all(self.dtype.is_complex())
    }

    fn product(self, moduli: usize) -> f64 {
        self.all()[..moduli].iter().map(|&modulus| f64::from(modulus)).product()
    }

    /// The fewest moduli that allow lines of this 2-norm.
    fn reaching(self, norm: f64) -> usize {
        (1..self.all().len()).find(|&moduli| FILLED * self.product(moduli) >= norm * norm).unwrap_or(self.all().len())
    }

    pub fn levels(self) -> usize {
        if self.is_alone { 3 } else { 1 }
    }

    pub fn moduli(self, level: usize) -> usize {
        match level {
            0 => self.first.into(),
            1 => self.reaching(MIDDLE_NORM),
            _ => self.all().len(),
        }
    }

    pub fn planes(self, level: usize) -> &'static [Plane] {
        moduli::planes(self.dtype.is_complex(), self.moduli(level))
    }

    /// The planes of the last level.
    pub fn all_planes(self) -> &'static [Plane] {
        self.planes(self.levels() - 1)
    }

    /// The 32-bit words of each part of an operand's integers. Half a bit is not worth another word.
    pub fn words(self) -> usize {
        (exponent(FILLED * self.product(self.moduli(self.levels() - 1))) as usize + 2).div_ceil(64)
    }

    /// The largest 2-norm of a line's integers, as a number from 1 to 2 and a power of two. By the Cauchy–Schwarz
    /// inequality no result is above its square.
    pub fn norm(self, level: usize) -> (f32, u32) {
        let largest = 2_f64.powi(32 * self.words() as i32 - 1) * 0.999;
        let norm = (FILLED * self.product(self.moduli(level))).sqrt().min(largest);
        (((norm / 2_f64.powi(exponent(norm) as i32)) as f32).next_down().max(1.0), exponent(norm))
    }

    /// The bytes of each part of an integer result, with its sign.
    pub fn bytes(self, level: usize) -> usize {
        exponent(self.product(self.moduli(level))) as usize / 8 + 1
    }

    pub fn weights(self, level: usize, part: usize) -> Weights {
        Weights::new(self.dtype.is_complex(), self.moduli(level), part, self.bytes(level))
    }
}

/// ⌊log₂ x⌋ for x from 1 on.
fn exponent(number: f64) -> u32 {
    (number.to_bits() >> (f64::MANTISSA_DIGITS - 1)) as u32 - (f64::MAX_EXP as u32 - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_four_types_take_the_products_that_the_docs_state() {
        let products = [DType::F32, DType::F64, DType::C32, DType::C64].map(|dtype| {
            let scheme = Scheme::new(dtype, 8192, false);
            [scheme.moduli(0), scheme.planes(0).len(), scheme.words()]
        });
        assert_eq!(products, [[8, 8, 1], [15, 15, 2], [8, 16, 1], [16, 32, 2]]);
        assert_eq!(Scheme::new(DType::F64, 1, true).moduli(2), 49);
    }
}
