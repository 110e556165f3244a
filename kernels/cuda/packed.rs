//! The way of a quantised operand to NVIDIA's tensor cores: its streams stay packed in the stage, and each warp decodes
//! the fragments of its own rows in registers. The operand lies along the kernel's M, which alone wgmma takes from there.

use std::collections::HashMap;

use super::accumulator::{BLOCK, THREAD_LAYOUT};
use super::instructions::produce;
use crate::ir::text::list;
use crate::ir::{self, Type, Value, Variable};
use crate::portable::streams::Streams;
use crate::problem::encoding::{self, Codes, PIECE, SLICE, Scales, Stream};
use crate::problem::{DType, MAX_VECTOR};
use crate::tile::Spec;
use crate::tile::decoder::{Affine, Decoder};

/// The rows from a lane's first of a strip to its second.
const APART: u32 = BLOCK[0] / 2;
/// Each half of a word is 1.
const EACH_HALF: u32 = 0x0001_0001;
/// The most columns whose sums are scaled. With more, the sums of ones would keep the tensor cores busy.
const LATE_COLUMNS: u32 = 16;
/// About the registers that decoding one strip keeps beside its fragments.
pub const STRIP_REGISTERS: u32 = 16;

/// A warp's 16 rows during one step. It remembers what it has read and worked out.
pub struct Strip<'a> {
    streams: Streams<'a>,
    decoder: Decoder,
    /// The warp's first row, and the rows from there to the strip.
    corner: Value,
    step: u32,
    lane: Value,
    is_scaled: bool,
    /// By stream, piece or read, and the lane's first or second row.
    words: HashMap<(Stream, u32, u32), Vec<Value>>,
    /// By block or group, and row.
    blocks: HashMap<(u32, u32), [Value; 2]>,
    groups: HashMap<(u32, u32), Group>,
}

#[derive(Clone, Copy)]
enum Group {
    Single(Affine),
    /// What is added to a pair of codes, and what the sums are multiplied by, as pairs of the MMA's type.
    Paired([Value; 2]),
}

/// Whether two weights at a time can be worked out in the MMA's own type. Their scale must be exact in it.
fn decodes_pairs(Decoder { encoding, to }: Decoder) -> bool {
    let is_exact = matches!(encoding.scales, Scales::Float(dtype) | Scales::ZeroPoint(dtype) if dtype == to);
    is_exact
        && match (encoding.codes, to) {
            (Codes::Integer(bits), DType::Bf16) => bits < 8,
            (Codes::Integer(_), _) => encoding.half_exponent.is_some_and(|exponent| (-14..16).contains(&exponent)),
            (codes, _) => codes == Codes::E2m1 && to == DType::Bf16,
        }
}

/// About the instructions for a pair of weights, with its share of those for its group.
pub fn instructions(decoder: Decoder) -> f64 {
    let (encoding, is_paired) = (decoder.encoding, decodes_pairs(decoder));
    let codes = match (encoding.codes, is_paired) {
        (Codes::Integer(4), true) => 4.0,
        (_, true) => 5.5,
        (Codes::NonLinear | Codes::E2m1 | Codes::E4m3, false) => 12.0,
        (_, false) => 6.0 + f64::from(encoding.bits(Stream::HighBits).min(1)),
    };
    let group = if is_paired { 1.0 } else { f64::from(3 + encoding.bits(Stream::BlockScales).min(2)) };
    codes + group * f64::from(2 * THREAD_LAYOUT.lanes[1]) / f64::from(encoding.group)
}

/// The K of each sum of plain codes, if the MMA multiplies those and their sums are scaled afterwards; and then about the
/// instructions for a pair of weights. That pays for a few columns, whose sums are fewer than the weights.
pub fn late_scaling(spec: &Spec) -> Option<(u32, f64)> {
    let (decoder @ Decoder { encoding, to }, columns) = (spec.decoder()?, spec.warp_tile()[1]);
    let fits = matches!(encoding.codes, Codes::Integer(bits) if bits < 8 || to == DType::F16);
    let depth = spec.config.tile[2].min(encoding.group.into());
    let codes = if encoding.codes.bits() == 4 { 2.5 } else { 3.5 };
    let group = f64::from(columns + 4 + 3 * encoding.bits(Stream::BlockScales).min(2));
    let cost = codes + group * f64::from(THREAD_LAYOUT.lanes[1]) / f64::from(depth);
    // A decoder that takes two weights at a time has measured as fast.
    let pays = !decodes_pairs(decoder) && cost < instructions(decoder);
    (fits && pays && columns <= LATE_COLUMNS && !spec.invariant).then_some((depth, cost))
}

impl<'a> Strip<'a> {
    pub fn new(streams: Streams<'a>, corner: Value, step: u32, lane: Value) -> Self {
        let decoder = Decoder { encoding: streams.encoding, to: streams.spec.dtype() };
        let (words, blocks, groups) = Default::default();
        Self { streams, decoder, corner, step, lane, is_scaled: true, words, blocks, groups }
    }

    /// The same strip, whose slices are its codes plus a constant.
    pub fn unscaled(self) -> Self {
        Self { is_scaled: false, ..self }
    }

    /// A fragment of ones. The assembler would set constants anew for each instruction, so it must not see what they are.
    pub fn ones(&self) -> [Value; 4] {
        let zero = produce(Type::U32, "mov.u32", "%ctaid.y");
        [1, 3, 5, 7].map(|factor| zero * factor + self.constant(1.0))
    }

    /// For each of the lane's rows: what an [unscaled](Self::unscaled) element of the group at `k` is multiplied by, and
    /// what is then added, to give its weight.
    pub fn scaling(&mut self, k: u32) -> [[Value; 2]; 2] {
        let base = if self.decoder.to == DType::Bf16 { 128.0 } else { 1024.0 };
        [0, APART].map(|row| match self.group(k, row) {
            Group::Single(affine) => self.decoder.after_base(affine, base),
            Group::Paired(_) => unreachable!("an unscaled strip has no pairs of scales"),
        })
    }

    /// The lane's fragment of the slice at `k` of the step, in the order of ldmatrix.
    pub fn slice(&mut self, k: u32) -> [Value; 4] {
        let [first, second] = [0, APART].map(|row| self.pairs(k, row));
        [first[0], second[0], first[1], second[1]]
    }

    /// The lane's two pairs of weights in one row of a slice.
    fn pairs(&mut self, k: u32, row: u32) -> [Value; 2] {
        let (decoder, encoding, group) =
            (self.decoder, self.decoder.encoding, self.is_scaled.then(|| self.group(k, row)));
        let codes: [(Value, [usize; 2]); 2] = if encoding.codes.bits() == 8 {
            let origin = THREAD_LAYOUT.origin(self.lane);
            let first =
                self.streams.tile(Stream::Codes).address([self.corner + origin[0], origin[1]], [self.step + row, k]);
            [0, SLICE / 2].map(|half| (decoder.codes((ir::load(first + half, 2, true)[0], 0.into()), None), [0, 1]))
        } else {
            let (word, bit) = self.narrow_codes(Stream::Codes, k, row);
            if !matches!(group, Some(Group::Single(_))) && encoding.codes.bits() == 4 {
                return [0, 8].map(|byte| self.scaled(self.nibbles(word, bit + byte), group));
            }
            let high = (encoding.bits(Stream::HighBits) > 0).then(|| self.narrow_codes(Stream::HighBits, k, row));
            let codes = decoder.codes((word, bit), high);
            [(codes, [0, 2]), (codes, [1, 3])]
        };
        codes.map(|(codes, bytes)| match group {
            Some(Group::Single(affine)) => ir::pack(decoder.to, &decoder.pair(codes, bytes, affine))[0],
            _ => {
                let places = 0x5050 | bytes[0] | bytes[1] << 8;
                self.scaled(ir::permute([codes, self.magic().into()], places as u32), group)
            }
        })
    }

    /// The lane's word of a stream of narrow codes, and the bit of each byte at which the slice at `k` starts.
    fn narrow_codes(&mut self, stream: Stream, k: u32, row: u32) -> (Value, Value) {
        let (&Self { streams, step, lane, .. }, covered) = (&*self, self.decoder.encoding.piece_columns(stream));
        let (encoding, piece, together) =
            (streams.encoding, k / covered, streams.spec.config.tile[2].div_ceil(covered).min(2));
        if !self.words.contains_key(&(stream, piece, row)) {
            let (first, next) = (self.corner + lane % BLOCK[0], lane / BLOCK[0] % together * PIECE);
            let address = match stream {
                Stream::Codes => {
                    streams.tile(stream).operand_address(streams.spec, [first, next], [step, piece * PIECE])
                }
                _ => {
                    streams.address(stream, first, step, piece * PIECE) + next * streams.spec.config.tile[streams.side]
                }
            };
            for (index, word) in (0..).zip(load_pieces(address, together)) {
                self.words.insert((stream, piece + index / 2, index % 2 * APART), vec![word]);
            }
        }
        let (word, bits) = (self.words[&(stream, piece, row)][0], encoding.bits(stream));
        (
            word >> (self.streams.passed(stream) / SLICE * bits),
            (k % encoding.piece_columns(stream) / SLICE * bits).into(),
        )
    }

    /// The words that hold a row's entry for `k`, and its index in them.
    fn scales(&mut self, stream: Stream, k: u32, row: u32) -> (Vec<Value>, usize) {
        let (&Self { streams, corner, step, lane, .. }, (read, index)) = (&*self, self.streams.locate(stream, k));
        let load = || streams.scales(stream, corner + THREAD_LAYOUT.origin(lane)[0], step + row, read);
        (self.words.entry((stream, read, row)).or_insert_with(load).clone(), index)
    }

    fn group(&mut self, k: u32, row: u32) -> Group {
        let (decoder, encoding) = (self.decoder, self.decoder.encoding);
        let (key, block_key) = ((k / u32::from(encoding.group), row), (k / encoding::BLOCK, row));
        if let Some(&group) = self.groups.get(&key) {
            return group;
        }
        if encoding.bits(Stream::BlockScales) > 0 && !self.blocks.contains_key(&block_key) {
            let (words, index) = self.scales(Stream::BlockScales, k, row);
            self.blocks.insert(block_key, decoder.block(words[index]));
        }
        let (words, index) =
            if encoding.scales == Scales::None { (Vec::new(), 0) } else { self.scales(Stream::Scales, k, row) };
        let group = match self.is_scaled && decodes_pairs(decoder) {
            true => Group::Paired(self.paired(&words, index)),
            false => Group::Single(decoder.group(&words, index, self.blocks.get(&block_key).copied())),
        };
        *self.groups.entry(key).or_insert(group)
    }

    /// The number of the MMA's type whose last place is worth 1.
    fn magic(&self) -> u32 {
        self.constant(if self.decoder.to == DType::Bf16 { 128.0 } else { 1024.0 })
    }

    /// A pair of equal numbers.
    fn constant(&self, number: f32) -> u32 {
        let bits = match self.decoder.to {
            DType::Bf16 => half::bf16::from_f32(number).to_bits(),
            _ => half::f16::from_f32(number).to_bits(),
        };
        u32::from(bits) * EACH_HALF
    }

    fn paired(&self, words: &[Value], index: usize) -> [Value; 2] {
        let (encoding, negative) = (self.decoder.encoding, self.magic() | self.constant(-0.0));
        let (zero, scale) = match encoding.scales {
            Scales::ZeroPoint(_) => {
                (ir::permute([words[index], negative.into()], 0x5252), ir::permute([words[index]; 2], 0x1010))
            }
            _ => {
                let scale = ir::permute([words[index / 2]; 2], [0x1010, 0x3232][index % 2]);
                ((negative | (encoding.zero() * EACH_HALF)).into(), scale)
            }
        };
        let factor = 2_f32.powi(self.decoder.exponent());
        [zero, if factor == 1.0 { scale } else { self.multiply(scale, self.constant(factor).into()) }]
    }

    /// The two nibbles at `bit` of a word's halves, as a pair that [`scaled`](Self::scaled) takes.
    fn nibbles(&self, word: Value, bit: Value) -> Value {
        let (bit, mask) = (bit.constant().expect("a step has whole pieces of nibbles") as u32, 0xf * EACH_HALF);
        if self.decoder.encoding.codes != Codes::E2m1 {
            // The assembler would take two instructions for an AND and an OR with two constants.
            return produce(Type::U32, "lop3.b32", format_args!("{}, {mask}, {}, 0xea", word >> bit, self.magic()));
        }
        // One copy of a nibble gives the sign, and another the lowest exponent bits and the highest of the mantissa.
        let (moved, within) = (word >> (bit / 8 * 8), bit % 8);
        ((moved & mask << within) * ((1 << 12 | 1 << 6) >> within)) & (0x81c0 * EACH_HALF)
    }

    fn scaled(&self, codes: Value, group: Option<Group>) -> Value {
        let Some(Group::Paired([zero, scale])) = group else { return codes };
        let exact = match self.decoder.encoding.codes {
            // In a bf16, the two bits of the exponent lack its bias.
            Codes::E2m1 => self.multiply(codes, self.constant(2_f32.powi(126)).into()),
            _ => self.fma([codes, self.constant(1.0).into(), zero]),
        };
        self.multiply(exact, scale)
    }

    fn multiply(&self, pair: Value, factor: Value) -> Value {
        self.fma([pair, factor, self.constant(-0.0).into()])
    }

    /// Before Hopper this is the only arithmetic on pairs of bf16. It takes no constants.
    fn fma(&self, operands: [Value; 3]) -> Value {
        let operands =
            operands.map(|operand| if operand.constant().is_some() { Variable::new(operand).get() } else { operand });
        produce(Type::U32, &format!("fma.rn.{}x2", self.decoder.to), list(operands))
    }
}

/// For each of so many neighbouring pieces, the lane's word of its first row and of its second.
fn load_pieces(address: Value, count: u32) -> Vec<Value> {
    let words: Vec<_> = (0..2 * count).map(|_| ir::declare(Type::U32)).collect();
    ir::intrinsic(format!("ldmatrix.sync.aligned.m8n8.x{}.shared.b16 {{{}}}, [{address}]", words.len(), list(&words)));
    ir::model(|| _ = ir::load(address, MAX_VECTOR, true));
    words
}
