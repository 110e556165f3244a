//! Indirection: how a matrix is found through indices, pointers or a list in device memory, and not by strides alone.
//! Each such table is one of the product's inputs, and is named by its number among them.

/// The words of each problem in a list: M, N, K and one unused, then for each of A, B and D its offset and its pitch,
/// in elements and of two words each.
pub const RECORD_WORDS: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Matrices {
    #[default]
    Strided,
    /// A table of indices chooses among the matrices of the batch.
    Chosen(usize),
    /// The operand's memory holds a pointer to each matrix.
    Pointed,
    /// The matrices are the A (0), B (1) or D (2) of a list of problems, or the parts of A or B in groups along K.
    Listed(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Indirection {
    pub matrices: Matrices,
    /// The table of indices that gathers or scatters lines, and their axis: rows (0) or columns (1).
    pub lines: Option<(usize, usize)>,
    /// Whether a tile's group takes the place of its index in the batch.
    pub per_group: bool,
}

impl Indirection {
    /// Whether an element's address depends on what a table holds.
    pub fn is_indirect(self) -> bool {
        self.matrices != Matrices::Strided || self.lines.is_some()
    }

    /// Whether indices choose its lines or its matrices.
    pub fn is_indexed(self) -> bool {
        self.lines.is_some() || matches!(self.matrices, Matrices::Chosen(_))
    }

    /// Whether one tensor map covers all its matrices, as TMA needs.
    pub fn is_regular(self) -> bool {
        !matches!(self.matrices, Matrices::Listed(_)) && self.lines.is_none()
    }
}

/// Sizes that only the device knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ragged {
    /// A grouped GEMM: consecutive rows share a matrix of B. The table has each group's size, or its end.
    Groups { table: usize, ends: bool },
    /// Groups along K: each matrix of the batch sums over the next part of K. The table is as for groups of rows.
    Depths { table: usize, ends: bool },
    /// Each matrix of the batch has its own sizes, up to the product's.
    List { table: usize },
}

/// What becomes of rows, or matrices, that a scatter sends to one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Repeats {
    /// Nothing is scattered, or the caller has promised that no index repeats.
    #[default]
    None,
    /// The last repeat is stored.
    Replace,
    /// The first output's repeats are added up, in their order. Of the other outputs, the last repeat is stored.
    Add,
}
