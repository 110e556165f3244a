//! How a matrix lies in global memory: exactly ([`Placement`]), and as far as a kernel's text depends on it ([`Form`]).

use std::fmt;

use super::dtype::DType;
use super::encoding::{Columns, Encoding, PIECE, PIECE_TYPE, Packing, Planes, Scales, Stream};
use super::indirection::Indirection;

/// The largest M, N, K or batch. It leaves room for a tile's overhang below 2³¹, the limit of 32-bit coordinates.
pub const MAX_EXTENT: usize = 2_000_000_000;
/// The bytes of the widest load or store of one thread.
pub const MAX_VECTOR: u32 = 16;
/// The strictest alignment that any kernel depends on: that of a matrix for Intel's 2D block I/O.
pub const BLOCK_ALIGNMENT: u32 = 64;
/// 2D block I/O takes lines of at least 64 bytes, and widths, heights and pitches up to this. The specification allows
/// one more, but such a pitch fails on Xe2 and Xe3, and sycl-tla stops here for all three.
const MAX_BLOCK_EXTENT: usize = (1 << 24) - 1;
/// TMA takes byte strides below this.
const MAX_MAPPED_STRIDE: u64 = 1 << 40;
/// TMA's largest element, in bytes. A larger one counts as several.
pub const MAX_MAPPED_ELEMENT: usize = 8;

/// A batch of matrices: two batch axes, then rows, then columns. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub dtype: DType,
    pub shape: [usize; 4],
    pub strides: [usize; 4],
    /// If the columns are the first of gated pairs, the elements from each to the second of its pair.
    pub twin: Option<usize>,
    /// The alignment of the first element, in bytes, up to [`BLOCK_ALIGNMENT`].
    pub alignment: u32,
    /// Along an axis that indices choose from, the shape is that of the memory and not the product's.
    pub indirection: Indirection,
    /// A quantised matrix has the shape and the type of the weights that it stands for. Its strides are in bytes and
    /// lead to the start of each stored row, and the packing says where the row has a weight.
    pub packing: Option<Packing>,
}

/// What a kernel is specialised on for one matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub dtype: DType,
    /// The axis with the smaller stride: 0 down a column, 1 along a row. A *line* runs along it.
    pub inner: usize,
    /// Whether the inner stride is 1.
    pub dense: bool,
    /// The bytes that one access can move. Such vectors are aligned, and none straddles the end of a line.
    pub vector: u32,
    /// Whether lines are dense, apart and 16-byte aligned, as TMA needs them.
    pub mappable: bool,
    /// Whether each matrix keeps the rules of Intel's 2D block I/O.
    pub blockable: bool,
    pub indirection: Indirection,
    pub encoding: Option<Encoding>,
}

impl Placement {
    /// Replaces the strides that no element depends on by those that allow the fastest access.
    pub fn new(dtype: DType, shape: [usize; 4], mut strides: [usize; 4], address: u64) -> Self {
        let [.., rows, columns] = shape;
        let apart = |length: usize| length.next_multiple_of(MAX_VECTOR as usize);
        let [.., down, along] = strides;
        [strides[2], strides[3]] = match (rows, columns) {
            _ if shape.contains(&0) => [apart(columns), 1],
            (1, _) if along == 1 || columns == 1 => [apart(columns), 1],
            (1, _) => [1, along],
            (_, 1) if down == 1 => [1, apart(rows)],
            (_, 1) => [down, 1],
            _ => [down, along],
        };
        for axis in (0..2).filter(|&axis| shape[axis] == 1 || shape.contains(&0)) {
            strides[axis] = 0;
        }
        Self {
            dtype,
            shape,
            strides,
            twin: None,
            alignment: 1 << (address | u64::from(BLOCK_ALIGNMENT)).trailing_zeros(),
            indirection: Indirection::default(),
            packing: None,
        }
    }

    /// A layout of our own for `shape`: dense along `inner`, with each line padded to whole vectors.
    pub fn padded(dtype: DType, mut shape: [usize; 4], inner: usize) -> Self {
        shape[2 + inner] = shape[2 + inner].next_multiple_of(MAX_VECTOR as usize / dtype.size());
        // Lines start on cache lines, or share them evenly.
        let (length, whole) = (shape[2 + inner], 2 * BLOCK_ALIGNMENT as usize / dtype.size());
        let pitch = length.next_multiple_of(whole.min(length.next_power_of_two()));
        let matrix = pitch.saturating_mul(shape[3 - inner]);
        let mut strides = [matrix.saturating_mul(shape[1]), matrix, pitch, pitch];
        strides[2 + inner] = 1;
        for axis in (0..2).filter(|&axis| shape[axis] == 1) {
            strides[axis] = 0;
        }
        let (twin, indirection, packing) = Default::default();
        Self { dtype, shape, strides, twin, alignment: BLOCK_ALIGNMENT, indirection, packing }
    }

    /// One stream of a quantised matrix on a GPU, as a matrix that starts where the stream does: the codes as bytes,
    /// and any other as pieces. Those of interleaved rows are not taken apart.
    pub fn stream(self, stream: Stream) -> Self {
        let (packing, mut shape) = (self.packing.expect("only a quantised matrix has streams"), self.shape);
        if stream == Stream::Codes {
            shape[2 + packing.axis] = packing.range(stream).len();
            return Self { dtype: DType::U8, shape, packing: None, ..self };
        }
        let rows = |bytes: usize| bytes / packing.pitch();
        let (mut strides, mut twin) = (self.strides.map(rows), self.twin.map(rows));
        (shape[2 + packing.axis], strides[2 + packing.axis]) =
            (packing.pieces(stream), packing.locate(stream)[2] / PIECE as usize);
        if packing.encoding.is_interleaved {
            (shape[3], twin) = (2 * shape[3], None);
        }
        strides[3 - packing.axis] = 1;
        Self { dtype: PIECE_TYPE, shape, strides, twin, packing: None, ..self }
    }

    /// The bytes that its strides count in.
    pub fn unit(&self) -> usize {
        if self.packing.is_some() { 1 } else { self.dtype.size() }
    }

    pub fn encoding(&self) -> Option<Encoding> {
        self.packing.map(|packing| packing.encoding)
    }

    /// This layout of our own, followed by another like it if it is to hold `pairs`.
    pub fn doubled(self, pairs: bool) -> Self {
        let bytes = self.bytes().checked_next_multiple_of(2 * BLOCK_ALIGNMENT as usize).unwrap_or(usize::MAX);
        Self { twin: pairs.then_some(bytes / self.dtype.size()), ..self }
    }

    /// The shape with both columns of each pair.
    pub fn whole_shape(&self) -> [usize; 4] {
        let [outer, inner, rows, columns] = self.shape;
        [outer, inner, rows, if self.twin.is_some() { 2 * columns } else { columns }]
    }

    /// The shape without the batch axes that only repeat one matrix.
    pub fn distinct_shape(&self) -> [usize; 4] {
        std::array::from_fn(|axis| if axis < 2 && self.strides[axis] == 0 { 1 } else { self.shape[axis] })
    }

    /// The bytes from the first element to the end of the last.
    pub fn bytes(&self) -> usize {
        if let Some(packing) = self.packing.filter(|packing| packing.encoding.scales != Scales::None) {
            return match packing.planes {
                Some(Planes { first, rows }) => {
                    (rows - first) as usize * packing.pitch() + rows as usize * packing.bytes()[1]
                }
                None => self.stream(Stream::Codes).bytes() - packing.range(Stream::Codes).len() + packing.pitch(),
            };
        }
        let spans = self.shape.iter().zip(self.strides).map(|(size, stride)| stride.saturating_mul(size.max(&1) - 1));
        let elements = if self.shape.contains(&0) { 0 } else { spans.chain(self.twin).fold(1, usize::saturating_add) };
        elements.saturating_mul(self.unit())
    }

    pub fn form(&self) -> Form {
        if let Some(Packing { encoding, axis, .. }) = self.packing {
            let (indirection, dense) = (self.indirection, encoding.columns != Columns::Strided);
            let (mappable, encoding) = (dense && indirection.is_regular(), Some(encoding));
            return Form { dense, mappable, indirection, encoding, ..Form::padded(self.dtype, axis) };
        }
        let [outer_batch, inner_batch, down, along] = self.strides;
        let inner = usize::from(along == 1 || (down != 1 && along <= down));
        let (length, pitch) = (self.shape[2 + inner], self.strides[3 - inner]);
        let dense = self.strides[2 + inner] == 1 && self.indirection.lines.is_none_or(|(_, axis)| axis != inner);
        let bytes = [outer_batch, inner_batch, pitch, self.twin.unwrap_or(0)]
            .map(|stride| (stride as u64).saturating_mul(self.dtype.size() as u64));
        let starts = bytes.into_iter().fold(u64::from(self.alignment), |all, stride| all | stride);
        let width = length * self.dtype.size();
        let ends = starts | width as u64 | u64::from(MAX_VECTOR);
        let mappable = dense
            && self.indirection.is_regular()
            && starts.is_multiple_of(MAX_VECTOR.into())
            && pitch >= length
            && width / MAX_MAPPED_ELEMENT <= MAX_EXTENT
            && bytes.iter().all(|&stride| stride < MAX_MAPPED_STRIDE)
            && !self.shape.contains(&0);
        let blockable = mappable
            && !self.indirection.is_indirect()
            && (u64::from(self.alignment) | bytes[0] | bytes[1] | bytes[3]).is_multiple_of(BLOCK_ALIGNMENT.into())
            && width.is_multiple_of(4)
            && width >= BLOCK_ALIGNMENT as usize
            && (bytes[2] as usize).max(self.shape[3 - inner]) <= MAX_BLOCK_EXTENT;
        Form {
            dtype: self.dtype,
            inner,
            dense,
            vector: if dense { 1 << ends.trailing_zeros() } else { self.dtype.bytes() },
            mappable,
            blockable,
            indirection: self.indirection,
            encoding: None,
        }
    }
}

impl Form {
    /// The form of [`Placement::padded`].
    pub fn padded(dtype: DType, inner: usize) -> Self {
        Self {
            dtype,
            inner,
            dense: true,
            vector: MAX_VECTOR,
            mappable: true,
            blockable: false,
            indirection: Indirection::default(),
            encoding: None,
        }
    }

    pub fn t(self) -> Self {
        let lines = self.indirection.lines.map(|(table, axis)| (table, 1 - axis));
        Self { inner: 1 - self.inner, indirection: Indirection { lines, ..self.indirection }, ..self }
    }

    /// The form with vectors of at most `bytes`.
    pub fn limited(self, bytes: u32) -> Self {
        Self { vector: self.vector.min(bytes).max(self.dtype.bytes()), ..self }
    }

    /// The form of a [stream](Placement::stream) of a quantised matrix.
    pub fn stream(self, stream: Stream) -> Self {
        match stream {
            Stream::Codes => Self { dtype: DType::U8, encoding: None, ..self },
            _ => Self { dtype: PIECE_TYPE, inner: 1 - self.inner, encoding: None, ..self },
        }
    }

    /// The average bytes of an element.
    pub fn element_bytes(self) -> f64 {
        self.encoding.map_or(self.dtype.bytes().into(), Encoding::weight_bytes)
    }

    /// The elements of one vector.
    pub fn width(self) -> u32 {
        self.vector / self.dtype.bytes()
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.shape[..2].iter().take_while(|&&size| size == 1).count();
        let (shape, strides) = (&self.shape[first..], &self.strides[first..]);
        let pairs = if self.twin.is_some() { "pairs of " } else { "" };
        if let Some(encoding) = self.encoding() {
            return write!(f, "{pairs}{shape:?} in {encoding} with strides {strides:?}, in bands of {}", encoding.band);
        }
        write!(f, "{pairs}{} {shape:?} with strides {strides:?}, aligned to {} bytes", self.dtype, self.alignment)
    }
}
