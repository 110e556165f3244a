//! The versions of the PTX ISA: which one each instruction needs, and which driver loads it. The numbers are from the
//! ISA's release notes.

use std::fmt;

use super::chips::Architecture;
use crate::kernels::DType;
use crate::kernels::plan::{Fixup, MmaKind};
use crate::kernels::spec::Spec;

/// A version of the PTX ISA, major and minor. A driver loads every version up to its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ptx(pub u32, pub u32);

/// Each version, with the first CUDA (as `cuDriverGetVersion` gives it) and the first driver branch that load it.
/// The oldest has all that the kernels for sm_80 use, and the newest all that any kernel uses.
const RELEASES: [(Ptx, u32, u32); 12] = [
    (Ptx(7, 5), 11_050, 495),
    (Ptx(7, 6), 11_060, 510),
    (Ptx(7, 7), 11_070, 515),
    (Ptx(7, 8), 11_080, 520),
    (Ptx(8, 0), 12_000, 525),
    (Ptx(8, 1), 12_010, 530),
    (Ptx(8, 2), 12_020, 535),
    (Ptx(8, 3), 12_030, 545),
    (Ptx(8, 4), 12_040, 550),
    (Ptx(8, 5), 12_050, 555),
    (Ptx(8, 6), 12_070, 565),
    (Ptx(8, 7), 12_080, 570),
];

impl Ptx {
    /// `st.async`, which cluster reductions use.
    const ASYNC_STORE: Self = Self(8, 1);
    pub const SPARSE_WGMMA: Self = Self(8, 2);
    pub const FP8_MMA_SYNC: Self = Self(8, 4);
    /// wgmma on one signed and one unsigned operand.
    const MIXED_SIGN_WGMMA: Self = Self(8, 4);
    pub const NEWEST: Self = RELEASES[RELEASES.len() - 1].0;

    /// What a driver for this version of CUDA loads, unless it is too old for any kernel.
    #[cfg(feature = "cuda")]
    pub fn of_cuda(version: u32) -> Option<Self> {
        RELEASES.iter().rfind(|&&(_, cuda, _)| cuda <= version).map(|&(ptx, ..)| ptx)
    }

    /// The later versions, oldest first.
    pub fn successors(self) -> impl Iterator<Item = Self> {
        RELEASES.into_iter().map(|(ptx, ..)| ptx).filter(move |&ptx| ptx > self)
    }

    /// The oldest version that has all of a spec's instructions, which its module declares.
    pub fn of(spec: &Spec, architecture: &Architecture) -> Self {
        let mma = spec.config.mma;
        let newer = [
            (spec.cluster_holds_rows() || spec.splits(Fixup::Cluster), Self::ASYNC_STORE),
            (mma == MmaKind::Wgmma && spec.sparsity().is_some(), Self::SPARSE_WGMMA),
            (mixes_signs(mma, spec.dtypes()), Self::MIXED_SIGN_WGMMA),
            (mma == MmaKind::MmaSync && spec.dtype().is_fp8(), Self::FP8_MMA_SYNC),
        ];
        newer.into_iter().filter(|&(used, _)| used).map(|(_, version)| version).fold(architecture.ptx, Ord::max)
    }

    /// Whether this version lacks `mma` for a pair of operand types that it takes singly.
    pub fn lacks_pair(self, mma: MmaKind, dtypes: [DType; 2]) -> bool {
        mixes_signs(mma, dtypes) && self < Self::MIXED_SIGN_WGMMA
    }

    /// Ends a sentence about something that needs this version, on a driver that loads up to `loaded`.
    pub fn shortfall(self, loaded: Self) -> String {
        let &(_, cuda, branch) =
            RELEASES.iter().find(|&&(ptx, ..)| ptx >= self).expect("the table has each version that a kernel needs");
        format!(
            "needs PTX {self}, but this driver loads at most {loaded}: install NVIDIA's driver {branch} (CUDA {}.{}) or later",
            cuda / 1000,
            cuda % 1000 / 10
        )
    }
}

fn mixes_signs(mma: MmaKind, [a, b]: [DType; 2]) -> bool {
    mma == MmaKind::Wgmma && a.is_integer() && a != b
}

impl fmt::Display for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
