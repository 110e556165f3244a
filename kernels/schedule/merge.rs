//! The kernel that merges the parts of deferred totals, and stores the vectors and scalars that follow from them.

use super::evaluate::{Alone, Site};
use super::helpers::Helpers;
use super::states::States;
use crate::ir::{self, Value, Variable};
use crate::problem::epilogue::Op;
use crate::tile::{Count, Fragment, Frame};

/// The parts that a thread loads at once.
pub const BATCH: u32 = 4;

pub fn merge(frame: &Frame<'_>, index: usize) {
    let (partition, helpers) = (frame.spec.partition(), Helpers::new(frame, index));
    let (step, [matrix, line]) = (&partition.steps[index], frame.divide(helpers.result, Count::Lines(frame.pass)));
    let position = step.domain.project([line; 2]);

    for &total in &step.totals {
        let Op::Total { merge, .. } = partition.graph[total].op else { unreachable!("only totals have parts") };
        let (states, parts) = (States::new(frame, total), frame.count(Count::Merged(total)));
        let dtype = partition.graph[total].dtype;
        let neutral = || merge.neutral(dtype).into_iter().map(|word| Value::number(ir::holder(dtype), word));
        let state: Vec<_> = neutral().map(Variable::new).collect();
        let current = || state.iter().map(|word| word.get()).collect::<Vec<_>>();
        let add = |mut others: Vec<Vec<Value>>| {
            others.push(current());
            state.iter().zip(merge.apply(&others)).for_each(|(word, value)| word.set(value));
        };
        let load = |part| states.of_part(matrix * parts + part, position).load();
        helpers.share(parts, BATCH).each_batch(load, |batch| {
            let or_neutral = |(exists, words): (Value, Vec<Value>)| {
                words.into_iter().zip(neutral()).map(|(word, neutral)| exists.select(word, neutral)).collect()
            };
            add(batch.into_iter().map(or_neutral).collect());
        });
        helpers.pair_up(dtype, &state, |other| add(vec![other]));
        states.merged(matrix, position).store(&current(), helpers.leads);
    }
    let sums = vec![Fragment::places(position, vec![[0, 0]])];
    ir::when(helpers.leads, || {
        // What is reduced over all matrices belongs to no problem of a list, and an empty list has no first.
        let member = if step.domain.batch { frame.listed_member(matrix).0 } else { frame.member(matrix) };
        Site { frame, holder: &Alone, member, part: [0.into(); 2], sums, found: &[], is_inside: true.into() }
            .evaluate(step)
    });
}
