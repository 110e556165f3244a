//! The kernel that merges the parts of deferred totals, and stores the vectors and scalars that follow from them.
//!
//! A block has 2ⁿ results, so that many short lines and a few long ones both keep its threads busy. A result's threads
//! take every so many parts, and then pair up: the order depends on the sizes alone.

use super::passes::THREADS;
use crate::kernels::DType;
use crate::kernels::arguments::Count;
use crate::kernels::epilogue::{Alone, Merge, Op, Site, States};
use crate::kernels::fragment::Fragment;
use crate::kernels::frame::Frame;
use crate::kernels::ir::{self, Scope, Value, Variable};

/// The parts that a thread asks for at once.
pub const BATCH: u32 = 4;

pub fn merge(frame: &Frame<'_>, index: usize) {
    let (route, bits) = (frame.spec.route(), frame.count(Count::ResultBits(index)));
    let (step, results) = (&route.steps[index], Value::from(1) << bits);
    let (result, helper, helpers) =
        ((frame.block << bits) + (frame.thread & (results - 1)), frame.thread >> bits, Value::from(THREADS) >> bits);
    let exists = result.lt(frame.count(Count::Results(index)));
    let [matrix, line] = frame.divide(result, Count::Lines(frame.pass));
    let (position, leads) = (step.domain.project([line; 2]), exists & helper.is(0));
    let state_bytes = 2 * route.graph.number_bytes();
    let scratch = frame.shared(THREADS * state_bytes, state_bytes);

    for &total in &step.totals {
        let Op::Total { merge, .. } = route.graph[total].op else { unreachable!("only totals have parts") };
        let (states, parts) = (States::new(frame, total), frame.count(Count::Merged(total)));
        let dtype = route.graph[total].dtype;
        let neutral = || merge.neutral(dtype).into_iter().map(|word| Value::number(ir::holder(dtype), word));
        let state = Running { merge, dtype, words: neutral().map(Variable::new).collect() };
        ir::count(helper, exists.select(parts, 0), helpers * BATCH, |first| {
            let load = |index: u32| {
                let part = first + helpers * index;
                let words = states.of_part(matrix * parts + part, position).load(part.lt(parts));
                words.into_iter().zip(neutral()).map(|(word, neutral)| part.lt(parts).select(word, neutral)).collect()
            };
            state.add((0..BATCH).map(load).collect());
        });
        state.pair_up(scratch, frame.thread, results);
        states.merged(matrix, position).store(&state.get(), leads);
    }
    let sums = vec![Fragment::places(position, vec![[0, 0]])];
    ir::when(leads, || {
        Site { frame, holder: &Alone, member: frame.member(matrix), part: [0.into(); 2], sums, found: &[] }
            .evaluate(step)
    });
}

/// The state of the parts that a thread has seen.
struct Running {
    merge: Merge,
    dtype: DType,
    words: Vec<Variable>,
}

impl Running {
    fn get(&self) -> Vec<Value> {
        self.words.iter().map(|word| word.get()).collect()
    }

    fn add(&self, mut states: Vec<Vec<Value>>) {
        states.push(self.get());
        self.words.iter().zip(self.merge.apply(&states)).for_each(|(word, value)| word.set(value));
    }

    /// Halves the block's threads until one is left for each of its `results`.
    fn pair_up(&self, scratch: Value, thread: Value, results: Value) {
        let (words, left) = (self.words.len() as u32, Variable::new(THREADS));
        let (dtype, bytes) = (self.dtype, words * self.dtype.bytes());
        ir::when(results.lt(THREADS), || {
            ir::repeat(|| {
                let half = left.get() / 2;
                ir::store(scratch + thread * bytes, bytes, &ir::pack(dtype, &self.get()), true);
                ir::barrier(Scope::Shared);
                ir::when(thread.lt(half), || {
                    let other = ir::load(scratch + (thread + half) * bytes, bytes, true);
                    self.add(vec![ir::unpack(dtype, &other, words)]);
                });
                ir::barrier(Scope::Shared);
                left.set(half);
                half.gt(results)
            });
        });
    }
}
