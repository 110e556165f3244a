//! How a quantised matrix is stored, whichever format it came from. Each row has a few *streams*: its codes, the high
//! bits of codes of 3, 5 or 6 bits, the scale of each group, and the scale of each block. On the CPU they follow each
//! other. A GPU has only the codes in rows, and after them the *planes* of the other streams, each of which holds one
//! piece of every row. A tile's scales are then neighbours in memory.
//!
//! A stream is made of *pieces* of 16 bytes. Codes of 8 bits lie in order. Narrower ones lie as tensor cores want them:
//! each *slice* of 16 neighbours takes the same bits of all bytes of a piece, and each word of the piece has the four
//! that one lane multiplies. For 4 bits:
//!
//! ```text
//! byte         0  1  2  3 |  4  5  6  7 |  8  9 10 11 | 12 13 14 15
//! low nibble   0  8  1  9 |  2 10  3 11 |  4 12  5 13 |  6 14  7 15
//! high nibble 16 24 17 25 | 18 26 19 27 | 20 28 21 29 | 22 30 23 31
//! ```

use std::fmt;

use super::dtype::DType;

/// The bytes of a piece, and the columns of a slice, which is also the least group.
pub const PIECE: u32 = 16;
pub const SLICE: u32 = 16;
/// A type of that size, as which pieces are copied.
pub const PIECE_TYPE: DType = DType::C64;
/// The columns of a block, which is also the largest group.
pub const BLOCK: u32 = 256;
/// What a signed byte is stored plus.
pub const BYTE_OFFSET: u32 = 128;
/// The rows of a plane are a multiple of this.
pub const PLANE_ROWS: u32 = CACHE_LINE as u32 / PIECE;
/// Rows start on a cache line, or on a part of one, if that wastes no more than one in so many bytes.
const CACHE_LINE: usize = 128;
const WASTE: usize = 32;

/// What a code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codes {
    /// A whole number of so many bits. Unless the scales say otherwise, its zero is the middle of its range.
    Integer(u8),
    /// One of the 16 numbers of GGUF's IQ4 formats.
    NonLinear,
    E2m1,
    E4m3,
    E5m2,
}

impl Codes {
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::Integer(bits) => bits.into(),
            Self::NonLinear | Self::E2m1 => 4,
            Self::E4m3 | Self::E5m2 => 8,
        }
    }

    /// The whole number of each code, and what one of those is worth.
    #[inline]
    pub fn table(self) -> Option<([i8; 16], f32)> {
        match self {
            Self::NonLinear => Some(([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 1.0)),
            Self::E2m1 => Some(([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], 0.5)),
            _ => None,
        }
    }
}

/// What is kept for each group, and so how the value q of a code becomes a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scales {
    /// Nothing: it is an ordinary matrix of i8 or of 8-bit floats, whose rows are their codes alone.
    None,
    /// A scale s of this type: s·q.
    Float(DType),
    /// A scale of this type, and then a zero point z in as many bytes: s·(q − z).
    ZeroPoint(DType),
    /// A scale and a minimum m, both f16: s·q + m.
    Minimum,
    /// A scale of this type, i8 or e4m3, under an f32 d for each block: d·s·q.
    Relative(DType),
    /// A scale and a minimum of so many bits each, under an f16 for each of them in each block: d·s·q − e·m.
    RelativeMinimum(u8),
}

/// How the stored columns relate to the matrix's. Act-order's are sorted by their group, and come with a table of two
/// rows: the column at each stored place, and the place of each column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Columns {
    InOrder,
    /// The other operand's K can be put in the same order.
    Sorted,
    /// The order has gaps, or differs from matrix to matrix, so each weight is looked up.
    Irregular,
    /// In order, but in an ordinary matrix that lacks whole aligned pieces, so each weight is read by itself.
    Strided,
}

impl Columns {
    pub fn has_table(self) -> bool {
        matches!(self, Self::Sorted | Self::Irregular)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub enum Stream {
    Codes,
    HighBits,
    Scales,
    BlockScales,
}

/// All of a quantised matrix's storage that a kernel's text depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub codes: Codes,
    pub scales: Scales,
    /// The columns that share a scale: a power of two from a slice to a block.
    pub group: u16,
    /// The rows that are known to have equal scales, from each multiple of this on.
    pub band: u8,
    pub columns: Columns,
    /// Whether a gate pairs each row with the next.
    pub is_interleaved: bool,
    /// The power of two that brings all weights into the normal range of f16, if one does.
    pub half_exponent: Option<i8>,
}

impl Encoding {
    pub const fn new(codes: Codes, scales: Scales, group: u16) -> Self {
        Self { codes, scales, group, band: 1, columns: Columns::InOrder, is_interleaved: false, half_exponent: Some(0) }
    }

    /// The encoding of an ordinary matrix of `dtype`, if that can stand for weights.
    pub fn plain(dtype: DType) -> Option<Self> {
        let codes = match dtype {
            DType::I8 => Codes::Integer(8),
            DType::E4m3 => Codes::E4m3,
            DType::E5m2 => Codes::E5m2,
            _ => return None,
        };
        Some(Self::new(codes, Scales::None, BLOCK as u16))
    }

    /// What turns a stored code of 8 bits into one with an offset, by an exclusive or.
    pub fn flipped_bits(self) -> u8 {
        if (self.codes, self.scales) == (Codes::Integer(8), Scales::None) { BYTE_OFFSET as u8 } else { 0 }
    }

    /// The encoding of the rows that come after so many.
    #[must_use]
    pub fn after(self, rows: usize) -> Self {
        Self { band: 1 << (rows | usize::from(self.band)).trailing_zeros(), ..self }
    }

    /// The bits of one entry of a stream, which are 0 if there is no such stream, and the columns that it stands for.
    #[inline]
    pub fn entry(self, stream: Stream) -> [u32; 2] {
        let low_bits = 1 << self.codes.bits().ilog2();
        let (scale_bits, has_blocks) = match self.scales {
            Scales::None => (0, false),
            Scales::Float(dtype) => (8 * dtype.bytes(), false),
            Scales::ZeroPoint(dtype) => (16 * dtype.bytes(), false),
            Scales::Minimum => (32, false),
            Scales::Relative(_) => (8, true),
            Scales::RelativeMinimum(bits) => (2 * u32::from(bits), true),
        };
        match stream {
            Stream::Codes => [low_bits, 1],
            Stream::HighBits => [self.codes.bits() - low_bits, 1],
            Stream::Scales => [scale_bits, self.group.into()],
            Stream::BlockScales => [if has_blocks { 32 } else { 0 }, BLOCK],
        }
    }

    #[inline]
    pub fn bits(self, stream: Stream) -> u32 {
        self.entry(stream)[0]
    }

    /// The streams that it has, in the order in which a row holds them.
    pub fn streams(self) -> impl Iterator<Item = Stream> {
        [Stream::Codes, Stream::HighBits, Stream::Scales, Stream::BlockScales]
            .into_iter()
            .filter(move |&stream| self.bits(stream) > 0)
    }

    /// The columns that one piece of a stream covers.
    pub fn piece_columns(self, stream: Stream) -> u32 {
        let [bits, columns] = self.entry(stream);
        8 * PIECE / bits * columns
    }

    /// The average bytes of a weight.
    pub fn weight_bytes(self) -> f64 {
        self.streams().map(|stream| f64::from(PIECE) / f64::from(self.piece_columns(stream))).sum()
    }

    /// The code that stands for 0, or from which a zero point counts.
    #[inline]
    pub fn zero(self) -> u32 {
        match (self.codes, self.scales) {
            (Codes::Integer(bits), Scales::None | Scales::Float(_) | Scales::Relative(_)) => 1 << (bits - 1),
            _ => 0,
        }
    }
}

/// The byte of a piece that holds a column of a slice, for codes of fewer than 8 bits.
#[inline]
pub const fn byte_of(column: usize) -> usize {
    column % 8 * 2 + column / 8
}

/// A quantised matrix's storage, with the one size that its layout depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub encoding: Encoding,
    /// The axis of the operand along which the stored rows run.
    pub axis: usize,
    /// The stored columns, with any gaps.
    pub length: usize,
    pub planes: Option<Planes>,
}

/// Where a matrix lies among those that are stored with it, in rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Planes {
    pub first: u32,
    pub rows: u32,
}

impl Packing {
    pub fn pieces(self, stream: Stream) -> usize {
        if self.encoding.bits(stream) > 0 {
            self.length.div_ceil(self.encoding.piece_columns(stream) as usize)
        } else {
            0
        }
    }

    /// The bytes that a stream takes of a row's streams, when they follow each other.
    pub fn range(self, stream: Stream) -> std::ops::Range<usize> {
        let bytes = |stream| self.pieces(stream) * PIECE as usize;
        let start = self.encoding.streams().filter(|&other| other < stream).map(bytes).sum();
        start..start + bytes(stream)
    }

    /// The bytes from the first code to the first piece of a stream, and from there to that of the next row and to the
    /// row's next piece.
    pub fn locate(self, stream: Stream) -> [usize; 3] {
        let Some(Planes { first, rows }) = self.planes.filter(|_| stream != Stream::Codes) else {
            return [self.range(stream).start, self.pitch(), PIECE as usize];
        };
        let ([first, rows], piece) = ([first, rows].map(|count| count as usize), PIECE as usize);
        let before = self.range(stream).start - self.range(Stream::Codes).end;
        [(rows - first) * self.pitch() + before * rows + first * piece, piece, piece * rows]
    }

    /// The bytes of a row, and those that it has in planes.
    pub fn bytes(self) -> [usize; 2] {
        let all = self.range(Stream::BlockScales).end;
        let in_row = if self.planes.is_some() { self.range(Stream::Codes).end } else { all };
        [in_row, all - in_row]
    }

    /// The rows that are stored for so many.
    pub fn padded(self, rows: usize) -> usize {
        self.planes.map_or(rows, |planes| planes.rows as usize)
    }

    /// The bytes from a row to the next.
    pub fn pitch(self) -> usize {
        let [bytes, _] = self.bytes();
        let mut aligned = (0..CACHE_LINE.ilog2()).map(|halvings| bytes.next_multiple_of(CACHE_LINE >> halvings));
        aligned.find(|pitch| pitch - bytes <= bytes / WASTE).expect("whole pieces waste nothing")
    }
}

/// Words such as `int4 by bf16 for 128`. Tuning files hold them.
impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.codes {
            Codes::Integer(bits) => write!(f, "int{bits}"),
            Codes::NonLinear => f.write_str("iq4"),
            Codes::E2m1 => f.write_str("e2m1"),
            Codes::E4m3 => f.write_str("e4m3"),
            Codes::E5m2 => f.write_str("e5m2"),
        }?;
        match self.scales {
            Scales::None => return f.write_str(if self.columns == Columns::Strided { ", strided" } else { "" }),
            Scales::Float(dtype) => write!(f, " by {dtype}"),
            Scales::ZeroPoint(dtype) => write!(f, " less a zero point by {dtype}"),
            Scales::Minimum => f.write_str(" by f16 plus a minimum"),
            Scales::Relative(dtype) => write!(f, " by relative {dtype}"),
            Scales::RelativeMinimum(bits) => write!(f, " by relative {bits} bits less a minimum"),
        }?;
        let order = match self.columns {
            Columns::InOrder | Columns::Strided => "",
            Columns::Sorted => ", sorted",
            Columns::Irregular => ", irregular",
        };
        write!(f, " for {}{order}", self.group)
    }
}
