//! The operations on a kernel's values. Epilogue functions are written in them too, so the CPU carries out some.

use super::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Copy,
    Add,
    Sub,
    Mul,
    /// The upper half of a product of u32 or of i64.
    MulHigh,
    /// Division. That of floats is within 2.5 ulp.
    Div,
    Rem,
    /// For floats, `Min` and `Max` give NaN if either operand is NaN.
    Min,
    Max,
    Negate,
    Abs,
    /// Rounds to the nearest whole number, with ties to even.
    Round,
    /// These four are the device's own, within a few ulp. In f32, `Exp2` and `Reciprocal` may flush subnormal operands
    /// and results to 0. No device has `Exp2` or `Log2` in f64.
    Exp2,
    Log2,
    Sqrt,
    Reciprocal,
    And,
    Or,
    Xor,
    /// Shifts by less than the width. An i64 shifts only to the right, by a constant, and keeps its sign.
    ShiftLeft,
    ShiftRight,
    Less,
    Equal,
    Not,
    /// Takes a condition, the value where it holds, and the value where it fails.
    Select,
    Fma,
    /// Zero-extends 32 bits to 64.
    Widen,
    /// Reads the same 32 bits as another type.
    Bitcast,
    /// A number as another type, rounded to nearest even. Integers saturate, and NaN gives them 0.
    Convert,
    /// The lower (0) or upper word of 64 bits, and the f64, integer or global address of two words.
    Word(u32),
    Join,
    /// A byte permutation of two words, and a dot product of four bytes, each side signed or not.
    Permute(u32),
    Dot([bool; 2]),
    /// A byte permutation whose digits, each below 8, are a third operand.
    Shuffle,
    /// The zeros above a word's highest one.
    LeadingZeros,
    /// The f16 in a word's lower half, as f32.
    FromF16,
    /// Two f32 rounded to nearest even, the first in the lower half.
    Pack(DType),
    /// Adds to a global word atomically and gives what it held.
    FetchAdd,
    /// Replaces a global word atomically and gives what it held.
    Exchange,
    ThreadIndex,
    BlockIndex,
    BlockCount,
    SharedBase,
}

impl Op {
    /// Whether it runs on a GPU's few special function units.
    pub fn is_special(self) -> bool {
        matches!(self, Self::Div | Self::Exp2 | Self::Log2 | Self::Sqrt | Self::Reciprocal)
    }
}
