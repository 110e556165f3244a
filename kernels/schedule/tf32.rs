//! Keeps a NaN a NaN under tf32. Tensor cores ignore the low 13 bits of an f32, so they read a NaN whose payload lies
//! only there, such as 0x7F800001, as an infinity.
//!
//! Every accumulator that such an element reaches is then infinite or NaN. So the K loop stays as it is, and only a
//! thread that ends with an infinity searches its rows of A and columns of B. Rounding the operands instead would cost
//! instructions in the K loop, or with TMA's conversion turn the largest finite numbers into infinities.

use std::collections::BTreeSet;

use crate::ir::{self, Value, Variable};
use crate::problem::Precision;
use crate::tile::{Count, Fragment, Frame, Tensor, Work};

/// The independent chains of multiply-adds that screen the accumulators.
const CHAINS: usize = 4;
/// The elements that one iteration of a search loads. With more, the largest tiles spill.
const SEARCHED: u32 = 4;
const MASK_BITS: usize = u32::BITS as usize;

/// `sums` in the user's rows and columns, with NaN wherever the row of A or the column of B holds one.
pub fn restore_nans(frame: &Frame<'_>, work: &Work, sums: Vec<Fragment>) -> Vec<Fragment> {
    let spec = frame.spec;
    if spec.method.precision != Precision::Tf32 || spec.mma.is_scalar() {
        return sums;
    }
    let variables = |sum: &Fragment| sum.values.iter().copied().map(Variable::new).collect();
    let results: Vec<Vec<_>> = sums.iter().map(variables).collect();
    let values: Vec<_> = sums.iter().flat_map(|sum| sum.values.iter().copied()).collect();
    ir::when(may_not_be_finite(&values), || {
        let is_needed = sums.iter().fold(Value::from(false), |found, sum| found | has_infinity(frame, work, sum));
        ir::when(is_needed, || {
            // With all searches before any update, and a branch for each line, ptxas keeps the accumulators in place.
            let search = |(half, sum)| [0, 1].map(|axis| Lines::search(frame, work, sum, half, axis));
            let found: Vec<_> = (0..).zip(&sums).map(search).collect();
            for ((sum, results), lines) in sums.iter().zip(&results).zip(found) {
                lines.iter().for_each(|lines| lines.set_nans(sum, results));
            }
        });
    });
    sums.iter().zip(results).map(|(sum, results)| sum.with(results.into_iter().map(Variable::get))).collect()
}

/// True if a value is infinite or NaN, and perhaps if some are huge. It takes one instruction for every two values.
fn may_not_be_finite(values: &[Value]) -> Value {
    let chain = |values: &[Value]| {
        values.chunks(2).fold(Value::from(0.0), |total, pair| pair[0].fma(pair[pair.len() - 1], total))
    };
    let chains = values.chunks(values.len().div_ceil(CHAINS)).map(chain);
    !chains.reduce(|x, y| x + y).expect("a thread has accumulators").abs().lt(f32::INFINITY)
}

/// Whether an accumulator inside the product is infinite. Those outside may come from stale shared memory.
fn has_infinity(frame: &Frame<'_>, work: &Work, sum: &Fragment) -> Value {
    let [rows, columns] = [0, 1].map(|axis| {
        let end = work.member.limits[axis].unwrap_or_else(|| frame.count(Count::Size(2 + axis)));
        end.saturating_sub(sum.origin[axis])
    });
    sum.offsets.iter().zip(&sum.values).fold(false.into(), |found: Value, (&[row, column], value)| {
        found | (rows.gt(row) & columns.gt(column) & value.abs().is(f32::INFINITY))
    })
}

/// A fragment's rows (`axis` 0) or columns (1), with a bit for each that says whether its operand has a NaN there.
struct Lines {
    axis: usize,
    offsets: Vec<u32>,
    masks: Vec<Value>,
}

impl Lines {
    /// One loop serves all lines of a mask, which keeps the code short. `half` is that of a gate.
    fn search(frame: &Frame<'_>, work: &Work, sum: &Fragment, half: u32, axis: usize) -> Self {
        let offsets = Vec::from_iter(sum.offsets.iter().map(|offset| offset[axis]).collect::<BTreeSet<_>>());
        let mask = |offsets: &[u32]| {
            let mask = Variable::new(0);
            ir::count(0, (offsets.len() as u32).into(), 1, |index| {
                let offset =
                    (0..).zip(offsets).fold(Value::from(0), |other, (at, &own)| index.is(at).select(own, other));
                let operand = frame.tensor(frame.spec.sources()[axis]).at(work.member);
                let operand = if axis == 0 { operand } else { operand.half(half).t() };
                mask.set(mask.get() | has_nan(frame, work, operand, sum.origin[axis] + offset).select(1, 0) << index);
            });
            mask.get()
        };
        Self { axis, masks: offsets.chunks(MASK_BITS).map(mask).collect(), offsets }
    }

    /// Sets those of the fragment's `results` to NaN that lie in a marked line.
    fn set_nans(&self, sum: &Fragment, results: &[Variable]) {
        for (index, &line) in self.offsets.iter().enumerate() {
            ir::when(!(self.masks[index / MASK_BITS] & 1 << (index % MASK_BITS)).is(0), || {
                let in_line = sum.offsets.iter().zip(results).filter(|(offset, _)| offset[self.axis] == line);
                in_line.for_each(|(_, result)| result.set(f32::NAN));
            });
        }
    }
}

/// Whether a row of `operand`, whose columns are K, has a NaN in the range of K that `work` covers.
fn has_nan(frame: &Frame<'_>, work: &Work, operand: Tensor<'_>, row: Value) -> Value {
    let (found, end) = (Variable::new(0), work.depth + work.steps * frame.spec.config.tile[2]);
    ir::count(work.depth, end, SEARCHED, |k| {
        let elements = Fragment::places([row, k], (0..SEARCHED).map(|step| [0, step]).collect()).load(operand);
        found.set(elements.values.into_iter().fold(found.get(), |found, x| x.is(x).select(found, 1)));
    });
    found.get().is(1)
}
