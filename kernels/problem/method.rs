//! What is multiplied, apart from shapes: which types go together, what their products are summed in, and how a
//! complex product follows from real ones.

use std::ops::{Add, Mul, Neg, Sub};

use super::dtype::DType;
use super::indirection::{Ragged, Repeats};
use super::interval::Interval;
use super::ozaki::{Filter, Scheme, Series};
use super::slot::Slot;
use super::triangle::Triangle;

/// How floats are multiplied. The tf32 forms are for f32, and a chip without tf32 computes in full precision instead.
///
/// ```
/// use anygemm::{Device, Gemm, Precision};
///
/// let x = Device::best()?.upload(&[1.5f32], [1, 1])?;
/// assert_eq!(Gemm::new(&x, &x).precision(Precision::Tf32).compute::<f32>()?.to_vec()?, [2.25]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Every bit of both operands counts. Large products of f32, f64, c32 and c64 are emulated on 8-bit integers
    /// where that is faster, and is proved to be at least as accurate.
    #[default]
    Full,
    /// Tensor cores keep 11 bits of each operand, so a product is within 2⁻⁹.
    Tf32,
    /// 3×TF32: three tf32 products of the operands' upper and lower halves, within 2⁻¹⁹.
    Tf32x3,
    /// As `Full`, but never emulated: the chip's own floating-point instructions multiply.
    Native,
}

impl Precision {
    /// Whether operands may lose bits.
    #[doc(hidden)]
    pub fn is_lowered(self) -> bool {
        matches!(self, Self::Tf32 | Self::Tf32x3)
    }
}

/// One operand is 2:4 sparse. Its matrix then holds the kept elements alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sparsity {
    /// A (0) or B (1).
    pub input: usize,
    /// Where the kept elements' positions are.
    pub indices: Slot,
    /// Under a gate, whether a pair is two neighbouring columns.
    pub interleaved: bool,
}

impl Sparsity {
    /// The row of the whole matrix that is `row` of one `half` of a gate's `pairs`. Without a gate that is `row`.
    pub fn unpaired<T: Copy + Add<Output = T> + Mul<Output = T>>(self, row: T, half: T, pairs: T) -> T {
        if self.interleaved && self.input == 1 { row + row + half } else { row + half * pairs }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Method {
    pub precision: Precision,
    /// Whether A and B are conjugated.
    pub conjugate: [bool; 2],
    pub sparse: Option<Sparsity>,
    /// The table that says in which order a quantised operand's columns are stored.
    pub order: Option<usize>,
    pub ragged: Option<Ragged>,
    /// Whether a table may lead nowhere: such an entry then reads zeros or writes nothing. Otherwise it is a fault.
    pub padding: bool,
    pub repeats: Repeats,
    /// Whether the epilogue is given A itself. K is then 0, so nothing is multiplied.
    pub copies: bool,
    pub triangle: Option<Triangle>,
    /// For a GEMM that is part of an emulated product: which tiles it multiplies.
    pub filter: Option<Filter>,
    /// For the other parts of an emulated product: the small kernels that take the GEMM's place.
    pub series: Option<(Series, Scheme)>,
}

impl Method {
    /// Whether each matrix of the batch has a K of its own.
    pub fn is_listed(self) -> bool {
        matches!(self.ragged, Some(Ragged::List { .. } | Ragged::Depths { .. }))
    }

    /// Whether a small kernel first turns the sizes of groups into a directory.
    pub fn has_directory(self) -> bool {
        matches!(self.ragged, Some(Ragged::Groups { .. } | Ragged::Depths { .. }))
    }
}

/// The pairs that [`outputs`] knows.
pub const PAIRS: &str = "A and B must both be bf16, f16, f32, f64, c32 or c64; or any mix of e4m3 and e5m2, of i8 and \
                         u8, or of ci4, ci8 and cu8; or bf16 or f16 and one of i8, e4m3 and e5m2";

/// What a product can be stored as without an epilogue, the default first. It is empty if there is no such product.
pub fn outputs(inputs: [DType; 2]) -> &'static [DType] {
    use DType::*;
    match inputs {
        [Bf16, Bf16 | I8 | E4m3 | E5m2] | [I8 | E4m3 | E5m2, Bf16] => &[Bf16, F32],
        [F16, F16 | I8 | E4m3 | E5m2] | [I8 | E4m3 | E5m2, F16] => &[F16, F32],
        [F32, F32] => &[F32],
        [F64, F64] => &[F64],
        [C32, C32] => &[C32],
        [C64, C64] => &[C64],
        [E4m3 | E5m2, E4m3 | E5m2] => &[Bf16, F16, F32],
        [U8, U8] => &[U32, I32, I64, F32, F64],
        [I8 | U8, I8 | U8] => &[I32, I64, F32, F64],
        [Ci4 | Ci8 | Cu8, Ci4 | Ci8 | Cu8] => &[Ci32, Ci64, C32, C64],
        _ => &[],
    }
}

/// The type in which an MMA instruction accumulates each part of a product.
pub fn accumulator(inputs: [DType; 2]) -> DType {
    let natural = outputs(inputs)[0].part();
    if natural.bytes() < 4 { DType::F32 } else { natural }
}

/// The values that each part of a sum of `depth` integer products can have.
pub fn sum_interval(inputs: [DType; 2], depth: usize) -> Interval {
    let term = Interval::of(inputs[0]) * Interval::of(inputs[1]);
    let signed = term.union(-term);
    let term = if inputs[0].is_complex() { signed + signed } else { term };
    term * Interval::point(depth as i128)
}

/// The greatest K at which an integer accumulator cannot overflow.
pub fn exact_depth(inputs: [DType; 2]) -> usize {
    (Interval::of(accumulator(inputs)).most / sum_interval(inputs, 1).magnitude()) as usize
}

/// The type of each part of a sum of `depth` products: the accumulator's, or i64 where that could overflow.
pub fn sum(inputs: [DType; 2], depth: usize) -> DType {
    if inputs[0].is_integer() && depth > exact_depth(inputs) { DType::I64 } else { accumulator(inputs) }
}

/// One of the real products that make up a product.
#[derive(Clone, Copy)]
pub struct Term {
    /// The part of each operand: real (0) or imaginary (1).
    pub parts: [usize; 2],
    pub accumulator: usize,
    pub negated: bool,
}

/// A product written as real products. Negating −128 would overflow, so integers keep what is to be subtracted in an
/// accumulator of its own.
#[derive(Clone, Copy)]
pub struct Terms {
    pub dtype: DType,
    pub conjugate: [bool; 2],
}

impl Terms {
    pub fn accumulators(self) -> usize {
        if self.dtype.is_complex() { 2 + usize::from(self.dtype.is_integer()) } else { 1 }
    }

    /// The terms, ordered so that neighbours use different accumulators and neither waits for the other.
    pub fn all(self) -> impl Iterator<Item = Term> {
        let term = move |parts: [usize; 2]| {
            let (part, negative) = (parts[0] ^ parts[1], self.is_negative(parts));
            let apart = negative && self.dtype.is_integer();
            Term { parts, accumulator: if apart { 2 } else { part }, negated: negative && !apart }
        };
        [[0, 0], [0, 1], [1, 1], [1, 0]].into_iter().take(self.dtype.parts().pow(2) as usize).map(term)
    }

    /// Whether a term is negative: i·i is −1, and conjugating one operand negates its imaginary part.
    fn is_negative(self, parts: [usize; 2]) -> bool {
        let [a, b] = self.conjugate;
        if parts == [1, 1] { a == b } else { a != b && parts == [usize::from(a), usize::from(b)] }
    }

    /// The parts of the product, from the accumulators at one position.
    pub fn finish<T: Copy + Sub<Output = T> + Neg<Output = T>>(self, sums: &[T]) -> Vec<T> {
        let ([a, b], mut parts) = (self.conjugate, sums.to_vec());
        if let [_, _, subtracted] = *sums {
            parts[usize::from(a != b)] = sums[usize::from(a != b)] - subtracted;
            parts.pop();
        }
        if a && b {
            parts[1] = -parts[1];
        }
        parts
    }
}
