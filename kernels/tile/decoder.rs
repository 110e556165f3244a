//! Turns the codes and scales of an [`Encoding`] into weights, wherever they were read from.
//!
//! A byte becomes a float by being put under a constant exponent, which a subtraction then takes away again. Each
//! weight is worked out in f32, so that it is rounded once on its way to the MMA's type.

use crate::ir::{self, Op, Type, Value};
use crate::problem::encoding::{BYTE_OFFSET, Codes, Encoding, SLICE, Scales, Stream, byte_of};
use crate::problem::{DType, Language};

/// Each byte of a word is 1.
pub const EACH_BYTE: u32 = 0x0101_0101;
/// An e4m3 that is read as an f16 is too small by this factor.
const E4M3_AS_F16: f32 = 256.0;

#[derive(Clone, Copy)]
pub struct Decoder {
    pub encoding: Encoding,
    /// The type that the weights are rounded to.
    pub to: DType,
}

/// A group's way from the float m of a code to its weight: (m − `zero`)·`scale` + `offset`.
#[derive(Clone, Copy)]
pub struct Affine {
    zero: Option<Value>,
    scale: Value,
    offset: Option<Value>,
}

/// The float whose last place is worth `unit`, in the byte of its mantissa that holds a number of so many `bits`.
#[derive(Clone, Copy)]
struct Magic {
    base: f32,
    /// The byte permutation that puts byte 0 of a word there.
    places: u32,
    byte: u32,
}

impl Magic {
    fn new(bits: u32, unit: f32) -> Self {
        match bits {
            ..8 => Self { base: 128.0 * unit, places: 0x7054, byte: 2 },
            _ => Self { base: 32768.0 * unit, places: 0x7604, byte: 1 },
        }
    }

    /// The base plus the `index`th byte of `words`.
    fn plus(self, words: &[Value], index: usize) -> Value {
        let places = self.places | (index as u32 % 4) << (4 * self.byte);
        ir::permute([words[index / 4], self.base.to_bits().into()], places).bitcast(Type::F32)
    }
}

impl Decoder {
    /// The power of two by which weights are raised on their way to the MMA, and sums are lowered afterwards.
    pub fn exponent(self) -> i32 {
        if self.to == DType::F16 { self.encoding.half_exponent.unwrap_or(0).into() } else { 0 }
    }

    fn raised(self, scale: Value, factor: f32) -> Value {
        let factor = factor * 2_f32.powi(self.exponent());
        if factor == 1.0 { scale } else { scale * factor }
    }

    fn magic(self) -> Magic {
        self.encoding.codes.table().map_or(Magic::new(self.encoding.codes.bits(), 1.0), |(_, unit)| Magic::new(8, unit))
    }

    /// Whether the zero can join the offset, which saves an instruction for each weight. The scale must have so few
    /// bits that their product is exact.
    fn folds_zero(self) -> bool {
        let has_few_bits = match self.encoding.scales {
            Scales::ZeroPoint(dtype) => dtype == DType::F16 && self.encoding.codes.bits() < 8,
            Scales::Float(dtype) | Scales::Relative(dtype) => matches!(dtype, DType::F16 | DType::I8),
            Scales::Minimum | Scales::RelativeMinimum(_) => true,
            Scales::None => false,
        };
        has_few_bits && matches!(self.encoding.codes, Codes::Integer(_)) && self.to != DType::F32
    }

    /// What the groups of a block multiply their scales and their minima by, from the block's word.
    pub fn block(self, word: Value) -> [Value; 2] {
        match self.encoding.scales {
            Scales::RelativeMinimum(_) => {
                [(0, 1.0), (1, -1.0)].map(|(half, sign)| self.raised(ir::element(DType::F16, &[word], half), sign))
            }
            _ => [self.raised(word.bitcast(Type::F32), 1.0); 2],
        }
    }

    /// The `index`th group whose scales are in `words`. It lies in `block`, if the encoding has blocks.
    pub fn group(self, words: &[Value], index: usize, block: Option<[Value; 2]>) -> Affine {
        let Encoding { codes, scales, .. } = self.encoding;
        let (factor, base) = (if codes == Codes::E4m3 { E4M3_AS_F16 } else { 1.0 }, self.magic().base);
        let float = |dtype, index| self.raised(ir::element(dtype, words, index), factor);
        let relative = |words: &[Value], index, (bits, zero): (u32, u32), which: usize| {
            let (magic, factor) = (Magic::new(bits, 1.0), block.expect("the encoding has blocks")[which]);
            magic.plus(words, index).fma(factor, factor * -(magic.base + zero as f32))
        };
        let (scale, offset) = match scales {
            Scales::None => (factor.into(), None),
            Scales::Float(dtype) => (float(dtype, index), None),
            Scales::ZeroPoint(dtype) => (float(dtype, 2 * index), None),
            Scales::Minimum => (float(DType::F16, 2 * index), Some(float(DType::F16, 2 * index + 1))),
            Scales::Relative(DType::I8) => (relative(words, index, (8, BYTE_OFFSET), 0), None),
            Scales::Relative(dtype) => (ir::element(dtype, words, index) * block.expect("it has blocks")[0], None),
            Scales::RelativeMinimum(bits) => {
                let [scale, minimum] = [0, 1].map(|which| match bits {
                    4 => relative(
                        &[(words[index / 4] >> (4 * which as u32)) & (0xf * EACH_BYTE)],
                        index % 4,
                        (4, 0),
                        which,
                    ),
                    _ => relative(words, 2 * index + which, (6, 0), which),
                });
                (scale, Some(minimum))
            }
        };
        let zero = match (codes, scales) {
            (Codes::E4m3 | Codes::E5m2, _) => return Affine { zero: None, scale, offset },
            (_, Scales::ZeroPoint(dtype)) => self.magic().plus(words, (2 * index + 1) * dtype.size()),
            _ => {
                (base + codes.table().map_or(self.encoding.zero() as f32, |(_, unit)| BYTE_OFFSET as f32 * unit)).into()
            }
        };
        match offset {
            _ if !self.folds_zero() => Affine { zero: Some(zero), scale, offset },
            Some(offset) => Affine { zero: None, scale, offset: Some(zero.fma(-scale, offset)) },
            None => Affine { zero: None, scale, offset: Some(zero * -scale) },
        }
    }

    /// The factor and the addend that turn `base` plus a whole code into its weight.
    pub fn after_base(self, Affine { zero, scale, offset }: Affine, base: f32) -> [Value; 2] {
        let shift = self.magic().base - base;
        let addend = match (zero, offset) {
            (Some(zero), _) => (Value::from(shift) - zero).fma(scale, offset.unwrap_or(0.0_f32.into())),
            (None, Some(offset)) if shift == 0.0 => offset,
            (None, offset) => scale.fma(shift.into(), offset.unwrap_or(0.0_f32.into())),
        };
        [scale, addend]
    }

    /// A word of four codes, one to a byte, from a word of low bits and one of any high bits. Each comes with the bit of
    /// each byte at which the wanted field starts. Codes that index a table are replaced by its entries.
    pub fn codes(self, (low, low_bit): (Value, Value), high: Option<(Value, Value)>) -> Value {
        let [low_bits, high_bits] = [Stream::Codes, Stream::HighBits].map(|stream| self.encoding.bits(stream));
        let mask = |bits: u32| ((1 << bits) - 1) * EACH_BYTE;
        let low = match (low_bits, self.encoding.flipped_bits()) {
            (8, 0) => low,
            (8, flipped) => low ^ (u32::from(flipped) * EACH_BYTE),
            _ => low >> low_bit & mask(low_bits),
        };
        let placed = |(high, bit): (Value, Value)| match bit.constant().map(|bit| bit as u32) {
            Some(bit) if bit < low_bits => high << (low_bits - bit),
            Some(bit) => high >> (bit - low_bits),
            None => high >> bit << low_bits,
        };
        let codes = high.map_or(low, |high| low | placed(high) & mask(high_bits) << low_bits);
        self.encoding.codes.table().map_or(codes, |(table, _)| look_up(table, codes))
    }

    /// Whether the codes are whole numbers of 4 bits whose zero can join the offset.
    pub fn has_plain_nibbles(self) -> bool {
        self.encoding.codes == Codes::Integer(4) && self.folds_zero()
    }

    /// The weights of a slice, in order. It is given by the words of a piece of its codes and of any high bits, each with
    /// the bit of a byte at which the slice starts.
    pub fn slice(
        self,
        (low, low_bit): (Vec<Value>, Value),
        high: Option<(Vec<Value>, Value)>,
        affine: Affine,
    ) -> Vec<Value> {
        let byte = |column: usize| if self.encoding.codes.bits() < 8 { byte_of(column) } else { column };
        let columns = 0..SLICE as usize;
        if let Some(bit) = low_bit.constant().filter(|_| self.has_plain_nibbles()) {
            // A nibble is masked where it lies in an f32's mantissa, so one shift serves both of a byte.
            let (shift, base) = if bit == 0 { (12, 2048.0) } else { (16, 128.0) };
            let [scale, addend] = self.after_base(affine, base);
            let weight = |byte: usize| {
                let (word, place) = (low[byte / 4], byte as u32 % 4 * 8);
                let moved = if place < 12 { word << (12 - place) } else { word >> (place - 12) };
                (moved & (0xf << shift) | base.to_bits()).bitcast(Type::F32).fma(scale, addend)
            };
            return columns.map(byte).map(weight).collect();
        }
        let word = |(index, &word): (usize, &Value)| {
            let codes = self.codes((word, low_bit), high.as_ref().map(|(words, bit)| (words[index], *bit)));
            [[0, 1], [2, 3]].map(|bytes| self.pair(codes, bytes, affine))
        };
        let weights: Vec<_> = low.iter().enumerate().flat_map(word).flatten().collect();
        columns.map(|column| weights[byte(column)]).collect()
    }

    /// Rounds weights to the MMA's type, and packs them into words.
    ///
    /// SPIR-V has no conversion to bf16 that must round to nearest. Weights under f16 scales are far from both ends of
    /// f32's range, so there is a shorter way than the printer's: adding a number whose last place is worth the bf16's.
    pub fn pack(self, weights: &[Value], language: Language) -> Vec<Value> {
        /// What turns the bits of 2ⁿ into those of 1.5·2ⁿ⁺¹⁶.
        const TO_GRID: u32 = 16 << 23 | 1 << 22;
        let is_moderate = self.folds_zero() && !matches!(self.encoding.scales, Scales::Relative(_));
        if (language, self.to) != (Language::Spirv, DType::Bf16) || !is_moderate {
            return ir::pack(self.to, weights);
        }
        let rounded = |weight: Value| {
            let grid = ((weight.bitcast(Type::U32) & f32::INFINITY.to_bits()) + TO_GRID).bitcast(Type::F32);
            (weight + grid - grid).bitcast(Type::U32)
        };
        weights.chunks(2).map(|pair| rounded(pair[0]) >> 16 | rounded(pair[pair.len() - 1]) & 0xffff_0000).collect()
    }

    /// The weights of two `bytes` of a word of [`codes`](Self::codes).
    pub fn pair(self, codes: Value, bytes: [usize; 2], Affine { zero, scale, offset }: Affine) -> [Value; 2] {
        let as_halves = || ir::permute([codes, 0.into()], (0x0404 | bytes[0] << 4 | bytes[1] << 12) as u32);
        let widened = |halves: Value| [0, 1].map(|half| ir::element(DType::F16, &[halves], half));
        let floats = match self.encoding.codes {
            Codes::E5m2 => widened(as_halves()),
            Codes::E4m3 => {
                let (halves, each) = (as_halves(), 0x0001_0001);
                let magnitudes = (halves >> 1) & (0x3f80 * each);
                // Only NaN, which is all ones, carries into the exponent's last bit.
                widened(magnitudes | halves & (0x8000 * each) | (magnitudes + 0x80 * each) & (0x4000 * each))
            }
            _ => bytes.map(|byte| self.magic().plus(&[codes], byte)),
        };
        floats.map(|float| {
            let code = zero.map_or(float, |zero| float - zero);
            offset.map_or_else(|| code * scale, |offset| code.fma(scale, offset))
        })
    }
}

/// The entries of `table`, plus [`BYTE_OFFSET`], for four codes.
fn look_up(table: [i8; 16], codes: Value) -> Value {
    let bytes = table.map(|entry| entry.cast_unsigned() ^ BYTE_OFFSET as u8);
    let words: Vec<Value> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect();
    let shuffle = |low, high, digits| ir::apply(Type::U32, Op::Shuffle, &[low, high, digits]);
    let digits = ir::permute([codes | codes >> 4, 0.into()], 0x4420);
    let [first, second] = [0, 2].map(|word| shuffle(words[word], words[word + 1], digits & 0x7777));
    shuffle(first, second, digits >> 1 & 0x4444 | 0x3210)
}
