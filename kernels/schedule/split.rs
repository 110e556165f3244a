//! Adds up the partial sums of split-K, in their own type and in a fixed order, whoever arrives last, so the result
//! never varies. No block waits for one outside its cluster, so none has to be resident.

use std::ops::Range;

use super::parts::Parts;
use crate::ir::{self, Value, Variable};
use crate::problem::{DType, Fixup, MAX_VECTOR, Slot};
use crate::tile::{Copier, Count, Fragment, Frame, Member, Reduce, Spec, Team, Tensor, Work};

/// The registers that wait for partial sums at once, and the most splits that they come from.
const IN_FLIGHT: u32 = 64;
const MAX_BATCH: u32 = 16;

/// How many partial sums of `registers` each a thread loads at once, to wait only once for them.
pub fn partials_in_flight(spec: &Spec, registers: u32) -> u32 {
    let room = if spec.capabilities.few_registers { IN_FLIGHT / 4 } else { IN_FLIGHT };
    (room / registers.max(1)).clamp(1, MAX_BATCH)
}

/// The registers into which other splits' partial sums are loaded. A compiler copies a very large accumulator whole.
pub fn registers(spec: &Spec) -> u32 {
    match spec.accumulators() {
        _ if spec.config.split == 1 || spec.splits(Fixup::Pass) => 0,
        sum if sum > 2 * IN_FLIGHT => sum,
        sum => sum.min(IN_FLIGHT),
    }
}

/// Calls `whole` with a tile's complete sum, in the warps that end up holding it, if any do.
pub fn finish<Stage>(
    frame: &Frame<'_>,
    (copy, reduce): (&dyn Copier<Stage>, &dyn Reduce),
    team: &Team,
    work: &Work,
    partials: Vec<Fragment>,
    whole: impl Fn(Vec<Fragment>),
) {
    let (spec, dtype) = (frame.spec, frame.spec.sum_type);
    let unsigned = |partial: &Fragment| partial.with(partial.values.iter().copied().map(without_zero_sign));
    let partials = if spec.clears_zero_sign() { partials.iter().map(unsigned).collect() } else { partials };
    let values: Vec<_> = partials.iter().flat_map(|partial| partial.values.clone()).collect();
    let (count, unpack) = (values.len(), |words: Vec<_>| ir::unpack(dtype, &words, values.len() as u32));
    let evaluate = |sums: Vec<Value>| {
        whole(sums.chunks(count / partials.len()).map(|plane| partials[0].with(plane.to_vec())).collect())
    };
    match spec.config.fixup {
        _ if spec.config.split == 1 => whole(partials),
        Fixup::Pass => (0..)
            .zip(&partials)
            .for_each(|(half, partial)| partial.store(partial_matrix(frame, work.split, work.member).half(half))),
        Fixup::Cluster => copy.collect(team, &ir::pack(dtype, &values), &|partial| {
            let add = |sums: Vec<Value>, part: Vec<Value>| sums.into_iter().zip(part).map(|(x, y)| x + y).collect();
            evaluate((0..spec.config.split).map(|split| unpack(partial(split.into()))).reduce(add).unwrap_or_default());
        }),
        Fixup::Last => {
            let (sums, holds): (Vec<_>, _) = (values.iter().copied().map(Variable::new).collect(), Variable::new(1));
            ir::when(work.splits.gt(1), || {
                let (words, workspace) = (ir::pack(dtype, &values), SplitWorkspace::new(frame, team, work, count));
                workspace.store(work.split, &words);
                let last = arrives_last(frame, reduce, team, work);
                holds.set(last.select(1, 0));
                ir::when(last, || {
                    team.sync_all();
                    // A large accumulator is added piece by piece, so that its loads have registers to land in.
                    let length = (IN_FLIGHT * 4 / dtype.bytes()) as usize;
                    for (first, sums) in (0..).step_by(length).zip(sums.chunks(length)) {
                        let batch = partials_in_flight(spec, sums.len() as u32 * dtype.bytes() / 4);
                        let all = Parts { first: 0.into(), end: work.splits, stride: 1.into(), batch };
                        let totals =
                            all.add_up(dtype, sums.len(), |split| workspace.load(split, first..first + sums.len()));
                        sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total.get()));
                    }
                });
            });
            ir::when(holds.get().is(1), || evaluate(sums.iter().map(|sum| sum.get()).collect()));
        }
    }
}

/// The value with −0 turned into +0. An f64 addition would queue behind the multiplies, so that type compares bits.
fn without_zero_sign(value: Value) -> Value {
    const SIGN: u32 = 1 << 31;
    match value.words()[..] {
        [low, high] => Value::from_words(value.ty, &[low, (low | (high ^ SIGN)).is(0).select(0, high)]),
        _ => value + 0.0,
    }
}

/// Where a second pass finds one split of one matrix: the splits are stacked along the outer batch axis.
pub fn partial_matrix<'f>(frame: &'f Frame<'f>, split: Value, member: Member) -> Tensor<'f> {
    let batch = [split * frame.count(Count::Size(0)) + member.batch[0], member.batch[1]];
    frame.tensor(Slot::Partials).at(Member { batch, ..member })
}

/// Adds the team to the tile's arrival counter, and says whether it is the last, which resets the counter so that a
/// graph can replay. One member's fences serve all: barriers order the others' stores before them and loads after.
fn arrives_last(frame: &Frame<'_>, reduce: &dyn Reduce, team: &Team, work: &Work) -> Value {
    let (counter, arrived) = (frame.memory(Slot::Counters) + work.counter * 4, Variable::new(0));
    team.sync_all();
    ir::when(team.member.is(0), || {
        ir::fence();
        arrived.set(ir::fetch_add(counter, 1) + 1);
        ir::fence();
        ir::store(counter, 4, &[0.into()], arrived.get().is(work.splits));
    });
    (team.uniform)(reduce.team(team, arrived.get(), &|x, y| x.max(y))).is(work.splits)
}

/// A tile's partial sums in register order, which coalesces and needs no bounds: `[split][rank][vector][member]`.
struct SplitWorkspace {
    first: Value,
    dtype: DType,
    /// The bytes of one member's partial sum, and of one of its vectors.
    bytes: u32,
    vector: u32,
    team_size: u32,
    cluster_size: u32,
}

impl SplitWorkspace {
    fn new(frame: &Frame<'_>, team: &Team, work: &Work, values: usize) -> Self {
        let dtype = frame.spec.sum_type;
        let bytes = values as u32 * dtype.bytes();
        let vector = MAX_VECTOR.min(1 << bytes.trailing_zeros());
        let first = frame.memory(Slot::Partials) + work.first_slot.widen() * (bytes * team.size) + team.member * vector;
        Self { first, dtype, bytes, vector, team_size: team.size, cluster_size: frame.spec.cluster_size() }
    }

    /// The address of each of this member's vectors.
    fn vectors(&self, split: Value) -> impl Iterator<Item = Value> {
        let first = self.first + split.widen() * (self.bytes * self.team_size * self.cluster_size);
        (0..self.bytes).step_by(self.vector as usize).map(move |byte| first + byte * self.team_size)
    }

    fn store(&self, split: Value, words: &[Value]) {
        for (address, words) in self.vectors(split).zip(words.chunks(self.vector as usize / 4)) {
            ir::store(address, self.vector, words, true);
        }
    }

    fn load(&self, split: Value, values: Range<usize>) -> Vec<Value> {
        let width = (self.vector / self.dtype.bytes()) as usize;
        let vectors = self.vectors(split).take(values.end / width).skip(values.start / width);
        vectors.flat_map(|at| ir::unpack(self.dtype, &ir::load(at, self.vector, true), width as u32)).collect()
    }
}
