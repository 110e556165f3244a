//! The versions of the PTX ISA, and which driver loads each. The numbers are from the ISA's release notes.

use std::fmt;

/// A version of the PTX ISA, major and minor. A driver loads every version up to its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ptx(pub u32, pub u32);

/// Each version, with the first CUDA (as `cuDriverGetVersion` gives it) and the first driver branch that load it.
/// The oldest has all that the kernels for sm_80 use, and the newest all that any kernel uses.
const RELEASES: [(Ptx, u32, u32); 13] = [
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
    (Ptx(8, 8), 12_090, 575),
];

impl Ptx {
    pub const NEWEST: Self = RELEASES[RELEASES.len() - 1].0;

    /// What a driver for this version of CUDA loads, unless it is too old for any kernel.
    pub fn of_cuda(version: u32) -> Option<Self> {
        RELEASES.iter().rfind(|&&(_, cuda, _)| cuda <= version).map(|&(ptx, ..)| ptx)
    }

    /// The later versions, oldest first.
    pub fn successors(self) -> impl Iterator<Item = Self> {
        RELEASES.into_iter().map(|(ptx, ..)| ptx).filter(move |&ptx| ptx > self)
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

impl fmt::Display for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
