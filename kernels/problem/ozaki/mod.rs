//! Emulation: f32, f64, c32 and c64 products on 8-bit integer instructions, by the Ozaki scheme II. Each row of A and
//! column of B (a *line*) is scaled and rounded to integers, their residues are multiplied for each modulus, and the
//! Chinese remainder theorem gives the exact integer product. `docs/contributing/emulation.md` proves the guard.
//!
//! This folder has the plain data: the moduli of a [`Scheme`], and the matrices that its kernels share.

mod moduli;
mod scheme;

pub use self::moduli::{Plane, Weights};
pub use self::scheme::Scheme;

/// The rows and columns of a *cell*, for which the guard gives one verdict. Every tile divides it.
pub const CELL: u32 = 256;
/// The largest K. Up to here the guard's sums in f32 are accurate enough.
pub const MAX_DEPTH: usize = 1 << 23;

/// The verdict on a cell.
#[derive(Clone, Copy)]
pub enum Verdict {
    Emulated,
    Native,
    /// It is outside the triangle that the call asks for.
    Unwanted,
}

/// Has a GEMM leave out tiles. One of its inputs has a word for each cell, or one word for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    /// That input. If the plan repacks, the next input is a word that is 0 if no tile is wanted.
    pub table: usize,
    /// The word of the cells that are multiplied.
    pub wanted: u32,
}

/// The small kernels that run one after the other: before the GEMM of magnitudes, before that of residues, and last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Measure,
    Convert,
    Rebuild,
}

/// One small kernel. An index stands for A (0) or B (1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Reset,
    Balance,
    Measure(usize),
    Guard,
    Residues(usize),
    Rebuild,
}

impl Series {
    pub const ALL: [Self; 3] = [Self::Measure, Self::Convert, Self::Rebuild];

    pub fn jobs(self) -> &'static [Job] {
        match self {
            Self::Measure => &[Job::Reset, Job::Balance, Job::Measure(0), Job::Measure(1)],
            Self::Convert => &[Job::Guard, Job::Residues(0), Job::Residues(1)],
            Self::Rebuild => &[Job::Rebuild],
        }
    }
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Balance => "balance",
            Self::Measure(input) => ["measure_a", "measure_b"][input],
            Self::Guard => "guard",
            Self::Residues(input) => ["residues_a", "residues_b"][input],
            Self::Rebuild => "rebuild",
        }
    }
}

/// The matrices in the workspace, which are the last inputs of each [`Series`]. They are about one *window*: some rows
/// and columns of some matrices of the batch. Those matrices are the first axis of all but the table and the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// `[planes, 2 operands, TABLE_WORDS]`: what each plane's residues are made with.
    Table,
    /// A word that says whether any cell of the product is native, and then one for each level: whether it is needed.
    Flags,
    /// The [`Verdict`] on each cell.
    Cells,
    /// For each K, the power of two that moves from B to A.
    Shifts,
    /// `[levels, fields, lines]`: each [`Field`] of each line of A (0) or B (1).
    Lines(usize),
    /// `[planes, lines, K]`: the residues of an operand. The first plane holds its magnitudes until then.
    Planes(usize),
    /// The product of the magnitudes, as bf16.
    Bounds,
    /// `[planes, rows, columns]`: the residues of the product.
    Sums,
}

impl Scratch {
    pub const ALL: [Self; 10] = [
        Self::Table,
        Self::Flags,
        Self::Cells,
        Self::Shifts,
        Self::Lines(0),
        Self::Lines(1),
        Self::Planes(0),
        Self::Planes(1),
        Self::Bounds,
        Self::Sums,
    ];

    pub fn index(self) -> usize {
        Self::ALL.iter().position(|&other| other == self).expect("each is listed")
    }
}

/// A row of the table has the modulus, ⌊(2³² − 1) / modulus⌋, a residue to start from, and a weight for each byte of an
/// element's integers.
pub const TABLE_WORDS: u32 = 16;
pub const FIRST_WEIGHT: u32 = 3;
pub const FLAG_WORDS: u32 = 4;

/// What is known of a line. All but the scale are f32, and count in steps of the line's magnitudes.
#[derive(Clone, Copy)]
pub enum Field {
    /// The power of two by which the line is multiplied before it is rounded.
    Scale,
    /// The most that this rounding changes an element, over u. It is infinite if an element is not finite.
    Error,
    /// An upper bound on the sum of the magnitudes.
    Sum,
    /// The elements that are not zero, less half of K.
    Terms,
}

pub const FIELDS: u32 = 4;
