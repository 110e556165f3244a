//! Where the two columns of a gated pair lie in a tile. Runs of the first half of B and of the second alternate, so
//! that each thread accumulates both columns of its pairs:
//!
//! ```text
//! in the tile   0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 …      a run of 4
//! half          first   | second  | first     | second
//! column        0 1 2 3 | 0 1 2 3 | 4 5 6  7  | 4 …
//! ```

use super::fragment::Fragment;
use super::needs::{Rejection, need};
use super::spec::Spec;
use crate::ir::Value;

/// The gate along one side of a tile. Only the gated side has a run.
#[derive(Clone, Copy)]
pub struct Gate {
    pub run: Option<u32>,
}

impl Gate {
    pub fn of(spec: &Spec, side: usize) -> Self {
        let is_gated = spec.epilogue.graph.gated && side == usize::from(!spec.config.swap);
        Self { run: is_gated.then(|| spec.mma.gate_run(spec, side)) }
    }

    /// Checks that a run is a multiple of the neighbours that `what` treats as one.
    pub fn needs(self, multiple: u32, what: &str) -> Result<(), Rejection> {
        let run = self.run.unwrap_or(multiple);
        need!(
            Shape,
            run.is_multiple_of(multiple),
            "this plan pairs a gate's columns in runs of {run}, but {what} needs a multiple of {multiple}: use a wider tile"
        );
        Ok(())
    }

    pub fn halves(self) -> u32 {
        1 + u32::from(self.run.is_some())
    }

    /// The half of an index in the tile, and its index in that half.
    pub fn locate<T>(self, index: T) -> [T; 2]
    where
        T: Copy + From<u32> + std::ops::Add<Output = T> + std::ops::Mul<u32, Output = T>,
        T: std::ops::Div<u32, Output = T> + std::ops::Rem<u32, Output = T>,
    {
        self.run.map_or([0.into(), index], |run| [index / run % 2, index / (2 * run) * run + index % run])
    }

    /// Each half of a fragment whose columns are this side, with positions in that half.
    pub fn split(self, fragment: &Fragment) -> Vec<Fragment> {
        let origin: [Value; 2] = [fragment.origin[0], self.locate(fragment.origin[1])[1]];
        let half = |half: u32| {
            let registers = fragment.offsets.iter().zip(&fragment.values);
            let located = registers.map(|(&[row, column], &value)| (self.locate(column), row, value));
            let (offsets, values) = located
                .filter(|([of, _], ..)| *of == half)
                .map(|([_, column], row, value)| ([row, column], value))
                .unzip();
            Fragment { origin, offsets, values }
        };
        (0..self.halves()).map(half).collect()
    }
}
