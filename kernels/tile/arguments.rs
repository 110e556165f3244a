//! What a kernel can ask the host for. Sizes and strides are arguments, so one kernel serves many shapes.

use crate::ir::{self, Type, Value};
use crate::problem::epilogue::Id;
use crate::problem::{DType, Pass, Slot};

pub const TENSOR_MAP_BYTES: u32 = 128;

/// The bits of each batch axis in a tensor map of matrices that pointers lead to. The inner axis counts 16 bytes, so
/// the map spans all 2⁶⁴ addresses. It starts at the pointers themselves, because TMA needs memory at a map's start.
pub const POINTED_BITS: u32 = 30;

/// One of an epilogue's real numbers. A whole one is kept exactly, which an f64 does only up to 2⁵³.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant {
    pub nearest: f64,
    pub whole: Option<i64>,
}

impl Constant {
    /// Its bits as a number of `dtype`, which is an integer type only if it is whole.
    pub fn bits(self, dtype: DType) -> u64 {
        self.value(dtype).constant().expect("it is a constant")
    }

    pub fn value(self, dtype: DType) -> Value {
        match self.whole {
            Some(whole) if dtype.is_integer() => Value::whole(ir::holder(dtype), whole),
            _ => Value::number(ir::holder(dtype), self.nearest),
        }
    }
}

impl From<f64> for Constant {
    fn from(nearest: f64) -> Self {
        let whole = i64::try_from(nearest as i128).ok().filter(|&whole| whole as f64 == nearest);
        Self { nearest, whole }
    }
}

impl From<i64> for Constant {
    fn from(whole: i64) -> Self {
        Self { nearest: whole as f64, whole: Some(whole) }
    }
}

/// A 32-bit number that follows from the product and the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// The product's size along one of its four axes.
    Size(usize),
    /// A slot's size along one of its four axes.
    Extent(Slot, usize),
    /// The highest index at which a slot has a matrix of its own along a batch axis.
    LastMatrix(Slot, usize),
    /// What a small kernel visits: the vectors of a line, the lines of a matrix, and the matrices.
    Vectors(Pass),
    Lines(Pass),
    Matrices(Pass),
    /// The lots of a small kernel: how many times its vectors fill a block.
    Lots(Pass),
    /// The parts of a deferred total along an axis of one matrix, and how many make one result.
    Parts(Id, usize),
    Merged(Id),
    /// The results of a step that merges totals or adds up split-K, and the logarithm of those of one block.
    Results(usize),
    ResultBits(usize),
    /// The rows of all matrices that a scatter sends to an output, or the matrices if it moves them whole.
    Sources(usize),
    /// The pieces of work of all clusters.
    Pieces,
    /// The cluster-sized tiles of one matrix, and of one row of them.
    Tiles,
    RowTiles,
    /// The height of a band, in such tiles, and the tiles in it.
    BandHeight,
    BandTiles,
    /// How many bands have the full height, and the height of the one after them.
    FullBands,
    LastBandHeight,
    /// The bands, without a last one that groups may leave all empty.
    UsedBands,
    Splits,
    /// The K steps of a split (with stream-K, of a whole tile), and how many splits take one more.
    Steps,
    LongSplits,
    /// For stream-K: the tiles of the whole waves and of the tail, the workers, and each worker's steps of the tail.
    WholeTiles,
    TailTiles,
    Workers,
    Share,
    /// The width of a triangle's folded grid, in squares.
    FoldedWidth,
    /// The first matrix, row or column of an emulated product's window.
    Corner(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The allocation that holds a slot, and the slot's byte offset in it.
    Allocation(Slot),
    Offset(Slot),
    /// A slot's stride in bytes, along one of its four axes.
    Stride(Slot, usize),
    /// The bytes from the first column of a pair to the second.
    Twin(Slot),
    Count(Count),
    /// The two numbers that turn a division by a count into a multiplication: see [`reciprocal`].
    Multiplier(Count),
    Shift(Count),
    /// One of the epilogue's scalars, as a number of the given type.
    Scalar(usize, DType),
    TensorMap(TensorMap),
    /// What identifies this run in the record of a fault.
    Ticket,
    /// Where a header keeps the code of a fault, in bytes from the start of its shared memory.
    FaultWord,
}

/// The descriptor through which TMA reaches a slot. Its axes are the elements of a line, the lines, and in a batch the
/// inner and the outer batch axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub slot: Slot,
    pub half: u32,
    /// What one copy moves: this many lines of `span` bytes, perhaps swizzled across them.
    pub lines: u32,
    pub span: u32,
    pub swizzled: bool,
    pub batched: bool,
    /// Whether the map is for the matrix's last box, and moves only the lines that are left for that.
    pub last: bool,
}

impl Argument {
    /// Whether it is a 64-bit number.
    pub fn is_wide(self) -> bool {
        self.ty().words() == 2
    }

    pub fn ty(self) -> Type {
        match self {
            Self::Allocation(_) => Type::Global,
            Self::Offset(_) | Self::Stride(..) | Self::Twin(_) | Self::Ticket => Type::U64,
            Self::Count(_) | Self::Multiplier(_) | Self::Shift(_) | Self::FaultWord => Type::U32,
            Self::Scalar(_, dtype) => ir::holder(dtype),
            Self::TensorMap(_) => Type::Blob(TENSOR_MAP_BYTES),
        }
    }
}

/// A multiplier and a shift with `n / divisor == (mul_high(n, multiplier) + n) >> shift` for both below 2³¹.
pub fn reciprocal(divisor: u32) -> [u32; 2] {
    let divisor = u64::from(divisor.max(1));
    let power = divisor.next_power_of_two();
    [(((power - divisor) << 32) / divisor + 1) as u32, power.ilog2()]
}

#[cfg(test)]
mod tests {
    use crate::tile::arguments::reciprocal;

    #[test]
    fn the_reciprocal_divides_exactly_at_every_boundary() {
        let most = i32::MAX as u32;
        for divisor in (1..3000).chain([65_535, 65_537, 1 << 30, (1 << 30) + 1, most]) {
            let [multiplier, shift] = reciprocal(divisor);
            let top = most / divisor * divisor;
            for n in [0, divisor - 1, divisor, top - 1, top, most] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
            }
        }
    }
}
