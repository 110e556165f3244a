//! The loop over what waits in the workspace: the partial sums of split-K, or the parts of a total.

use crate::ir::{self, Value, Variable};
use crate::problem::DType;

/// Every `stride`th part from the `first` on. A thread loads a `batch` at once, to wait only once for them.
pub struct Parts {
    pub first: Value,
    pub end: Value,
    pub stride: Value,
    pub batch: u32,
}

impl Parts {
    /// Hands each batch to `add`: whether each part exists, and its numbers. A part past the end repeats the last.
    pub fn each_batch(&self, load: impl Fn(Value) -> Vec<Value>, add: impl FnOnce(Vec<(Value, Vec<Value>)>)) {
        let Self { first, end, stride, batch } = *self;
        ir::count(first, end, stride * batch, |first| {
            let loaded: Vec<_> = (0..batch).map(|next| load((first + stride * next).min(end - 1))).collect();
            let exists = |next: u32| if next == 0 { true.into() } else { (first + stride * next).lt(end) };
            add((0..batch).map(exists).zip(loaded).collect());
        });
    }

    /// Sums the `count` numbers of each part, in the parts' order.
    pub fn add_up(&self, dtype: DType, count: usize, load: impl Fn(Value) -> Vec<Value>) -> Vec<Variable> {
        let sums: Vec<_> = (0..count).map(|_| Variable::zero(ir::holder(dtype))).collect();
        self.each_batch(load, |batch| {
            for (exists, part) in batch {
                sums.iter().zip(part).for_each(|(sum, value)| sum.set(exists.select(sum.get() + value, sum.get())));
            }
        });
        sums
    }
}
