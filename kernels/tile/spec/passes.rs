//! Which kernels a spec has, in which order, and what each does of the epilogue.

use super::Spec;
use crate::problem::epilogue::{Partition, StepKind};
use crate::problem::{Fixup, Pass, Phase, Repeats, Slot};

impl Spec {
    /// The outputs whose repeated indices are looked for, each with the slot of the caller's matrix.
    pub fn linked_outputs(&self) -> impl Iterator<Item = (usize, Slot)> {
        let linked = |&(_, slot): &_| self.method.repeats != Repeats::None && self.form(slot).indirection.is_indexed();
        self.given_outputs().filter(linked)
    }

    /// Each output with the slot of the caller's matrix.
    pub fn given_outputs(&self) -> impl Iterator<Item = (usize, Slot)> {
        let slot =
            |output| if output == 0 && self.scattered.is_some() { Slot::Scattered } else { Slot::Output(output) };
        (0..self.epilogue.outputs.len()).map(move |output| (output, slot(output)))
    }

    pub fn partition(&self) -> &Partition {
        self.epilogue.partition(self.config.reduce).0
    }

    /// Whether a block or cluster merges the parts of rows, which it must then hold whole.
    pub fn holds_rows(&self) -> bool {
        self.partition().held.contains(&true)
    }

    pub fn cluster_holds_rows(&self) -> bool {
        self.ordered(self.config.cluster)[1] > 1 && self.holds_rows()
    }

    pub fn pass(&self, step: usize) -> Pass {
        match self.partition().steps[step].kind {
            StepKind::Product if !self.splits(Fixup::Pass) => Pass::Gemm(step),
            StepKind::Product | StepKind::Sweep => Pass::Sweep(step),
            StepKind::Merge => Pass::Merge(step),
        }
    }

    pub fn passes(&self) -> impl Iterator<Item = Pass> {
        let ([a, b], links) = (self.config.repack.inputs(), self.method.repeats != Repeats::None);
        let before = [
            (self.method.has_directory(), Pass::Directory),
            (a, Pass::Repack(0)),
            (b, Pass::Repack(1)),
            (links, Pass::Link(Phase::Clear)),
            (links, Pass::Link(Phase::Insert)),
            (links, Pass::Link(Phase::Order)),
            (self.splits(Fixup::Pass), Pass::Gemm(0)),
        ];
        let before = before.into_iter().filter_map(|(present, pass)| present.then_some(pass));
        let steps = (0..self.partition().steps.len()).map(|step| self.pass(step));
        let own = before.chain(steps).chain(self.scattered.map(|_| Pass::ScatterAdd));
        let jobs = self.method.series.map_or(&[][..], |(series, _)| series.jobs());
        jobs.iter().copied().map(Pass::Ozaki).chain(own.filter(|_| jobs.is_empty()))
    }
}
