//! Reads a *run* of neighbours in a row of a quantised matrix from global memory, and decodes it. The two are separate
//! steps, so that a copy can multiply while the words are on their way.

use super::decoder::Decoder;
use super::tensor::Tensor;
use crate::ir::{self, Type, Value};
use crate::problem::encoding::{Columns, PIECE, SLICE, Stream};

/// The most weights of a run: half a slice, whose codes lie in every word of a piece.
pub const LONGEST_RUN: u32 = SLICE / 2;

/// Runs of `count` weights, a power of two, each of which starts at a multiple of that.
#[derive(Clone, Copy)]
pub struct Runs {
    pub decoder: Decoder,
    pub count: u32,
}

impl Runs {
    /// The bytes of a stream that a run loads.
    fn bytes(self, stream: Stream) -> u32 {
        match (stream, self.decoder.encoding.bits(stream)) {
            (Stream::Codes | Stream::HighBits, ..8) => 2 * self.count,
            (Stream::Codes, _) => self.count,
            (_, bits) => bits / 8,
        }
    }

    /// The registers that wait between [`load`](Self::load) and [`weights`](Self::weights).
    pub fn words(self) -> u32 {
        match self.decoder.encoding.columns {
            Columns::InOrder => self.decoder.encoding.streams().map(|stream| self.bytes(stream).div_ceil(4)).sum(),
            _ => self.count,
        }
    }

    /// Starts loading the run at a row and column of `matrix`, whose rows are the stored ones. One outside is zeros.
    pub fn load(self, matrix: Tensor<'_>, [row, column]: [Value; 2]) -> Vec<Value> {
        let [row, exists] = matrix.row(row);
        let inside = |column: Value| exists & column.lt(matrix.extent(1));
        if self.decoder.encoding.columns == Columns::InOrder {
            return self.load_stored(matrix, row, column, inside(column));
        }
        // The weights lie apart, and are decoded at once so that few registers wait.
        let single = Self { count: 1, ..self };
        let weight = |column: Value| {
            let (words, place) = if self.decoder.encoding.columns.has_table() {
                let place = ir::load(matrix.order().address([1.into(), column]), 4, inside(column))[0];
                (single.load_stored(matrix, row, place, inside(column)), place)
            } else {
                (ir::load(matrix.address_in(row, column), 1, inside(column)), column)
            };
            single.decode(&words, place)[0].bitcast(Type::U32)
        };
        (0..self.count).map(|next| weight(column + next)).collect()
    }

    /// The weights, in f32, of the run at `column` whose words were loaded.
    pub fn weights(self, words: &[Value], column: Value) -> Vec<Value> {
        match self.decoder.encoding.columns {
            Columns::InOrder => self.decode(words, column),
            _ => words.iter().map(|word| word.bitcast(Type::F32)).collect(),
        }
    }

    fn load_stored(self, matrix: Tensor<'_>, row: Value, column: Value, inside: Value) -> Vec<Value> {
        let encoding = self.decoder.encoding;
        let words = |stream| {
            let ([bits, columns], covered) = (encoding.entry(stream), encoding.piece_columns(stream));
            let byte = if bits < 8 { column % LONGEST_RUN * 2 } else { column % covered / columns * (bits / 8) };
            let piece = match stream {
                Stream::Codes => matrix.address_in(row, 0.into()) + column / covered * PIECE,
                _ if encoding.is_interleaved => {
                    matrix.stream(stream).half(0).address_in(row * 2 + matrix.half, column / covered)
                }
                _ => matrix.stream(stream).address_in(row, column / covered),
            };
            ir::load(piece + byte, self.bytes(stream), inside)
        };
        encoding.streams().flat_map(words).collect()
    }

    fn decode(self, mut words: &[Value], column: Value) -> Vec<Value> {
        let (decoder, encoding) = (self.decoder, self.decoder.encoding);
        let [low, high, scales, blocks] =
            [Stream::Codes, Stream::HighBits, Stream::Scales, Stream::BlockScales].map(|stream| {
                let count = if encoding.bits(stream) > 0 { self.bytes(stream).div_ceil(4) } else { 0 };
                words.split_off(..count as usize).expect("each stream was loaded")
            });
        let affine = decoder.group(scales, 0, blocks.first().map(|&word| decoder.block(word)));
        let bit = |stream| {
            let slice = column % encoding.piece_columns(stream) / SLICE;
            slice * encoding.bits(stream) + column / LONGEST_RUN % 2 * 8
        };
        let pairs = |(index, &word): (usize, &Value)| {
            let (high, is_narrow) =
                (high.get(index).map(|&high| (high, bit(Stream::HighBits))), encoding.codes.bits() < 8);
            let codes = decoder.codes((word, if is_narrow { bit(Stream::Codes) } else { 0.into() }), high);
            let bytes: &[_] = if is_narrow { &[[0, 2]] } else { &[[0, 1], [2, 3]] };
            bytes.iter().flat_map(move |&bytes| decoder.pair(codes, bytes, affine))
        };
        low.iter().enumerate().flat_map(pairs).take(self.count as usize).collect()
    }
}
