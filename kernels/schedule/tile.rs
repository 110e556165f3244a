//! A team as the holder of a tile: it gives the epilogue the backend's reductions and stores. Each warp has one part.

use std::collections::BTreeMap;

use super::evaluate::{Holder, Site};
use super::triangle;
use crate::ir::Value;
use crate::problem::epilogue::{Combine, Merge, Step};
use crate::problem::{Matrices, Slot};
use crate::tile::{Copier, Fragment, Frame, Gate, Offset, Reduce, StridedGroup, Team, Tensor, Work};

/// The kernel's rows and columns of a chunk: the first of these that leaves a thread at most [`CHUNK_REGISTERS`].
const CHUNKS: [[u32; 2]; 3] = [[16, 64], [8, 64], [8, 32]];
const CHUNK_REGISTERS: usize = 32;

pub struct Tile<'a, Stage> {
    pub frame: &'a Frame<'a>,
    pub team: &'a Team,
    pub copy: &'a dyn Copier<Stage>,
    pub reduce: &'a dyn Reduce,
    /// The lanes that hold different rows of a column, and different columns of a row, along the kernel's axes.
    pub lanes: [StridedGroup; 2],
    pub outputs: Vec<Tensor<'a>>,
}

/// The outputs that are found through a table. Their lookups start before the K loop, which hides the latency.
pub fn look_up_outputs<'f>(frame: &'f Frame<'f>, work: &Work) -> Vec<Tensor<'f>> {
    let indirect =
        frame.spec.epilogue.whole_outputs().filter(|(_, form)| form.indirection.matrices != Matrices::Strided);
    indirect.map(|(output, _)| frame.tensor(Slot::Output(output)).at(work.member)).collect()
}

impl<Stage> Tile<'_, Stage> {
    /// A drained accumulator in the user's rows and columns: a fragment for each complex part, or each half of a gate.
    pub fn place(&self, work: &Work, parts: Vec<Fragment>) -> Vec<Fragment> {
        let spec = self.frame.spec;
        let gate = Gate::of(spec, usize::from(!spec.config.swap));
        let halves = parts.into_iter().flat_map(|part| gate.split(&if spec.config.swap { part.t() } else { part }));
        halves.map(|half| half.moved(spec.ordered(work.origin))).collect()
    }

    pub fn evaluate(&self, step: &Step, work: &Work, sums: Vec<Fragment>) {
        let (spec, warps) = (self.frame.spec, self.warps());
        let part = [0, 1]
            .map(|axis| spec.ordered(work.place)[axis] * warps[axis].count + warps[axis].position(self.team.warp));
        let is_inside = triangle::contains(spec, spec.ordered(work.origin), spec.ordered(spec.covered()));
        Site { frame: self.frame, holder: self, member: work.member, part, sums, found: &self.outputs, is_inside }
            .evaluate(step);
    }

    /// The strided lane groups along the user's axes. `warps` gives those of the warps likewise.
    fn lanes(&self) -> [StridedGroup; 2] {
        self.frame.spec.ordered(self.lanes)
    }

    fn warps(&self) -> [StridedGroup; 2] {
        self.frame.spec.ordered(StridedGroup::grid(self.frame.spec.config.warps))
    }
}

impl<Stage> Holder for Tile<'_, Stage> {
    /// Down the kernel's M first, since a thread has more columns than rows, and a column's values are then soon dead.
    fn chunks(&self, places: &Fragment) -> Vec<Vec<Offset>> {
        let cut = |[height, width]: [u32; 2]| {
            let mut chunks = BTreeMap::<_, Vec<_>>::new();
            for &offset in &places.offsets {
                let [row, column] = self.frame.spec.ordered(offset);
                chunks.entry([column / width, row / height]).or_default().push(offset);
            }
            chunks.into_values().collect::<Vec<_>>()
        };
        let small = CHUNKS.into_iter().map(cut).find(|chunks| chunks[0].len() <= CHUNK_REGISTERS);
        small.unwrap_or_else(|| cut(CHUNKS[CHUNKS.len() - 1]))
    }

    fn reduce_part(&self, along: [bool; 2], values: Vec<Value>, combine: Combine) -> Vec<Value> {
        let groups = (0..2).filter(|&axis| along[axis]).map(|axis| self.lanes()[axis]);
        groups.fold(values, |values, lanes| self.reduce.lanes(self.team, lanes, &values, &|x, y| combine.apply(x, y)))
    }

    fn leads(&self, along: [bool; 2]) -> Value {
        let groups = (0..2).filter(|&axis| along[axis]).map(|axis| self.lanes()[axis]);
        groups.fold(true.into(), |leads, lanes| leads & lanes.position(self.team.lane).is(0))
    }

    fn merge_rows(&self, states: Vec<Vec<Value>>, merge: Merge) -> Vec<Vec<Value>> {
        self.reduce.rows(self.team, [self.lanes()[1], self.warps()[1]], &states, &|states| merge.apply(states))
    }

    fn store(&self, fragment: &Fragment, to: Tensor<'_>) {
        self.copy.store(self.team, fragment, to);
    }
}
