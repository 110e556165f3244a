//! Joins the partial sums of a K split. They are added in f32 and in the order of K, whoever arrives last, so the
//! result never varies; and no block waits for another, so none has to be resident.

use super::Work;
use crate::kernels::DType;
use crate::kernels::arguments::{Count, Slot};
use crate::kernels::backend::{Reduce, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::plan::Fixup;
use crate::kernels::tensor::Tensor;

/// Calls `whole` with a tile's complete sum, in the team that ends up holding it, if any does.
pub fn finish(
    frame: &Frame<'_>,
    reduce: &dyn Reduce,
    team: &Team,
    work: &Work,
    partials: Vec<Fragment>,
    whole: impl FnOnce(Vec<Fragment>),
) {
    if frame.spec.splits(Fixup::Pass) {
        (0..)
            .zip(&partials)
            .for_each(|(half, partial)| partial.store(partial_matrix(frame, work.split, work.batch).half(half)));
    } else if frame.spec.splits(Fixup::Last) {
        let values: Vec<_> = partials.iter().flat_map(|partial| partial.values.clone()).collect();
        let parking = Parking::new(frame, team, work, values.len());
        parking.store(work.split, &values);
        ir::when(arrives_last(frame, reduce, team, work), || {
            team.sync_all();
            let sums = add_up(frame, values.len(), |split| parking.load(split));
            whole(sums.chunks(values.len() / partials.len()).map(|half| partials[0].with(half.to_vec())).collect());
        });
    } else {
        whole(partials);
    }
}

/// Where a second pass finds one split of one matrix: the splits are stacked along the outer batch axis.
pub fn partial_matrix<'f>(frame: &'f Frame<'f>, split: Value, batch: [Value; 2]) -> Tensor<'f> {
    frame.tensor(Slot::Partials).at([split * frame.count(Count::Size(0)) + batch[0], batch[1]])
}

/// Sums `count` registers over all splits.
pub fn add_up(frame: &Frame<'_>, count: usize, partial: impl FnOnce(Value) -> Vec<Value>) -> Vec<Value> {
    let sums: Vec<_> = (0..count).map(|_| Variable::new(0.0)).collect();
    ir::count(0, frame.count(Count::Splits), 1, |split| {
        sums.iter().zip(partial(split)).for_each(|(sum, value)| sum.set(sum.get() + value));
    });
    sums.into_iter().map(Variable::get).collect()
}

/// Counts the team in. One member's fences serve all, since barriers order the others' stores before them and their
/// loads after. The last team resets the counter, so that a graph can replay.
fn arrives_last(frame: &Frame<'_>, reduce: &dyn Reduce, team: &Team, work: &Work) -> Value {
    let (counter, arrived) = (frame.memory(Slot::Counters) + work.tile * 4, Variable::new(0));
    team.sync_all();
    ir::when(team.member.is(0), || {
        ir::fence();
        arrived.set(ir::fetch_add(counter, 1) + 1);
        ir::fence();
        ir::store(counter, 4, &[0.into()], arrived.get().is(frame.count(Count::Splits)));
    });
    reduce.team(team, arrived.get(), &|x, y| x.max(y)).is(frame.count(Count::Splits))
}

/// A tile's partial sums in register order, which coalesces and needs no bounds: `[split][vector][member]`.
struct Parking {
    first: Value,
    registers: usize,
    /// The registers in a vector.
    width: usize,
    team_size: u32,
}

impl Parking {
    fn new(frame: &Frame<'_>, team: &Team, work: &Work, registers: usize) -> Self {
        let width = 1 << registers.trailing_zeros().min(2);
        let tile = work.tile.widen() * frame.count(Count::Splits) * (registers as u32 * team.size * 4);
        let first = frame.memory(Slot::Partials) + tile + team.member * (width as u32 * 4);
        Self { first, registers, width, team_size: team.size }
    }

    /// The address and bytes of each of this member's vectors.
    fn vectors(&self, split: Value) -> impl Iterator<Item = (Value, u32)> {
        let (bytes, team_size) = (self.width as u32 * 4, self.team_size);
        let first = self.first + split.widen() * (self.registers as u32 * team_size * 4);
        (0..(self.registers / self.width) as u32).map(move |vector| (first + vector * team_size * bytes, bytes))
    }

    fn store(&self, split: Value, values: &[Value]) {
        for ((address, bytes), values) in self.vectors(split).zip(values.chunks(self.width)) {
            ir::store(address, bytes, &ir::pack(DType::F32, values), true);
        }
    }

    fn load(&self, split: Value) -> Vec<Value> {
        let vector = |(address, bytes)| ir::unpack(DType::F32, &ir::load(address, bytes, true), bytes / 4);
        self.vectors(split).flat_map(vector).collect()
    }
}
