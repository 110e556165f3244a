//! Joins the partial sums of a K split. They are added in their own type and in the order of K, whoever arrives last, so the
//! result never varies; and no block waits for another, so none has to be resident.

use super::Work;
use crate::kernels::arguments::{Count, Slot};
use crate::kernels::backend::{Reduce, Team};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Value, Variable};
use crate::kernels::plan::Fixup;
use crate::kernels::tensor::{Member, Tensor};
use crate::kernels::{DType, MAX_VECTOR};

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
            .for_each(|(half, partial)| partial.store(partial_matrix(frame, work.split, work.member).half(half)));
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
pub fn partial_matrix<'f>(frame: &'f Frame<'f>, split: Value, member: Member) -> Tensor<'f> {
    let batch = [split * frame.count(Count::Size(0)) + member.batch[0], member.batch[1]];
    frame.tensor(Slot::Partials).at(Member { batch, ..member })
}

/// Sums `count` registers over all splits.
pub fn add_up(frame: &Frame<'_>, count: usize, partial: impl FnOnce(Value) -> Vec<Value>) -> Vec<Value> {
    let sums: Vec<_> = (0..count).map(|_| Variable::zero(ir::holder(frame.spec.sum_type()))).collect();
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
    dtype: DType,
    /// Of each member, and of one of its vectors.
    bytes: u32,
    vector: u32,
    team_size: u32,
}

impl Parking {
    fn new(frame: &Frame<'_>, team: &Team, work: &Work, values: usize) -> Self {
        let dtype = frame.spec.sum_type();
        let bytes = values as u32 * dtype.bytes();
        let vector = MAX_VECTOR.min(1 << bytes.trailing_zeros());
        let tile = work.tile.widen() * frame.count(Count::Splits) * (bytes * team.size);
        let first = frame.memory(Slot::Partials) + tile + team.member * vector;
        Self { first, dtype, bytes, vector, team_size: team.size }
    }

    /// The address of each of this member's vectors.
    fn vectors(&self, split: Value) -> impl Iterator<Item = Value> {
        let first = self.first + split.widen() * (self.bytes * self.team_size);
        (0..self.bytes).step_by(self.vector as usize).map(move |byte| first + byte * self.team_size)
    }

    fn store(&self, split: Value, values: &[Value]) {
        for (address, values) in self.vectors(split).zip(values.chunks((self.vector / self.dtype.bytes()) as usize)) {
            ir::store(address, self.vector, &ir::pack(self.dtype, values), true);
        }
    }

    fn load(&self, split: Value) -> Vec<Value> {
        let width = self.vector / self.dtype.bytes();
        self.vectors(split).flat_map(|at| ir::unpack(self.dtype, &ir::load(at, self.vector, true), width)).collect()
    }
}
