//! The kinds of kernel that a plan can have: the GEMM, and the small ones before and after it.

use super::ozaki::Job;

/// One kernel of a plan. `Gemm`, `Sweep` and `Merge` hold the index of a step of the epilogue's `Partition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Copies A (0) or B (1) to the form that the kernel takes.
    Repack(usize),
    /// Finds the group of each row of tiles.
    Directory,
    /// Finds the rows that a scatter sends to one place.
    Link(Phase),
    /// Multiplies and evaluates the step, or with `fixup=pass` leaves the partial sums of split-K.
    Gemm(usize),
    /// Evaluates a step element by element: on the partial sums of split-K, or one that needs no product.
    Sweep(usize),
    Merge(usize),
    /// Adds up the rows that go to one place, and stores them there.
    ScatterAdd,
    /// A small kernel of an emulated product.
    Ozaki(Job),
}

impl Pass {
    pub fn name(self) -> String {
        let (name, step) = match self {
            Self::Repack(input) => (["repack_a", "repack_b"][input], 0),
            Self::Directory => ("directory", 0),
            Self::Link(phase) => ("link", phase as usize),
            Self::ScatterAdd => ("scatter_add", 0),
            Self::Ozaki(job) => (job.name(), 0),
            Self::Gemm(step) => ("gemm", step),
            Self::Sweep(step) => ("sweep", step),
            Self::Merge(step) => ("merge", step),
        };
        if step == 0 { name.into() } else { format!("{name}_{step}") }
    }

    pub fn is_gemm(self) -> bool {
        matches!(self, Self::Gemm(_))
    }
}

/// The three kernels that find the repeats of a scatter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Clear,
    Insert,
    Order,
}
