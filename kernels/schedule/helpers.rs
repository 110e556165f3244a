//! Shares the parts of a small kernel's results among a block's threads.
//!
//! A block has 2ⁿ results, so that many with a few parts and a few with many both keep its threads busy. A result's
//! *helpers* take every so many parts, and then pair up: the order depends on the sizes alone.

use super::parts::Parts;
use super::passes::THREADS;
use crate::ir::{self, Scope, Value, Variable};
use crate::problem::{DType, MAX_VECTOR};
use crate::tile::{Count, Frame};

/// The logarithm of a block's results, if each has a helper for every `batch` of its `parts`.
pub fn result_bits(parts: usize, batch: u32) -> u32 {
    THREADS.ilog2() - parts.div_ceil(batch as usize).clamp(1, THREADS as usize).next_power_of_two().ilog2()
}

pub struct Helpers {
    /// This thread's result, and whether there is such a one.
    pub result: Value,
    exists: Value,
    /// True in the helper that ends up with the result.
    pub leads: Value,
    /// Which of the result's helpers this thread is, and how many those are.
    index: Value,
    count: Value,
    thread: Value,
    results: Value,
    scratch: Value,
}

impl Helpers {
    pub fn new(frame: &Frame<'_>, step: usize) -> Self {
        let (bits, thread) = (frame.count(Count::ResultBits(step)), frame.thread);
        let (results, index, count) = (Value::from(1) << bits, thread >> bits, Value::from(THREADS) >> bits);
        let result = (frame.block << bits) + (thread & (results - 1));
        let (exists, scratch) =
            (result.lt(frame.count(Count::Results(step))), frame.shared(THREADS * MAX_VECTOR, MAX_VECTOR));
        Self { result, exists, index, count, leads: exists & index.is(0), thread, results, scratch }
    }

    /// This thread's share of its result's `parts`.
    pub fn share(&self, parts: Value, batch: u32) -> Parts {
        Parts { first: self.index, end: self.exists.select(parts, 0), stride: self.count, batch }
    }

    /// Halves the helpers until one is left. Each `add`s its partner's `state`, of at most one vector, to its own.
    pub fn pair_up(&self, dtype: DType, state: &[Variable], add: impl Fn(Vec<Value>)) {
        let (&Self { thread, results, scratch, .. }, numbers) = (self, state.len() as u32);
        let (bytes, left) = (numbers * dtype.bytes(), Variable::new(THREADS));
        ir::when(results.lt(THREADS), || {
            ir::repeat(|| {
                let (half, own) = (left.get() / 2, state.iter().map(|number| number.get()).collect::<Vec<_>>());
                ir::store(scratch + thread * bytes, bytes, &ir::pack(dtype, &own), true);
                ir::barrier(Scope::Shared);
                ir::when(thread.lt(half), || {
                    add(ir::unpack(dtype, &ir::load(scratch + (thread + half) * bytes, bytes, true), numbers));
                });
                ir::barrier(Scope::Shared);
                left.set(half);
                half.gt(results)
            });
        });
    }
}
