//! Balances the scales along K. Moving a power of two from a row of B to a column of A changes no term, but it lets
//! A·D times D⁻¹·B be rounded as well as A times B. Any powers are right, so they are guessed from a few lines.

use super::operand::{self, SHIFT_BIAS};
use super::{Window, scheme};
use crate::ir::{self, Type, Value, Variable};
use crate::problem::ozaki::Scratch;
use crate::schedule::ozaki::float::Format;
use crate::schedule::passes::each_vector;
use crate::tile::Frame;

/// The lines that are looked at form groups, and the largest element of each group stands for its size.
const GROUPS: u32 = 4;
const GROUP_LINES: u32 = 8;
/// Sizes are logarithms in fixed point. This many steps make a factor of two.
const OCTAVE: u32 = 256;
/// A guess counts only if its groups lie this close together. Outliers and zeros would mislead it.
const AGREEMENT: u32 = 4 * OCTAVE;
/// A smaller imbalance may be chance.
const LEAST_IMBALANCE: u32 = 3 * OCTAVE;
const MAX_SHIFT: u32 = 1000;

pub fn balance(frame: &Frame<'_>) {
    each_vector(frame, |matrix, [_, k]| {
        let window = Window { frame, matrix };
        // What all of K has in common is left to the lines' own scales, so each K is compared with the first.
        let [a, b] = sizes(window, [k, 0.into()]);
        let is_known = a.iter().chain(&b).fold(Value::from(true), |all, &(_, is_known)| all & is_known);
        let imbalance = (b[0].0 - a[0].0 - (b[1].0 - a[1].0)).bitcast(Type::I32);
        let is_due = is_known & imbalance.abs().bitcast(Type::U32).ge(LEAST_IMBALANCE);

        let limit = Value::whole(Type::I32, (2 * OCTAVE * MAX_SHIFT).into());
        let lifted = imbalance.min(limit).max(-limit).bitcast(Type::U32) + (2 * OCTAVE * SHIFT_BIAS + OCTAVE);
        let shift = is_due.select(lifted / (2 * OCTAVE), SHIFT_BIAS);
        ir::store(window.scratch(Scratch::Shifts, 0).address([0.into(), k]), 4, &[shift], true);
    });
}

/// For A and B, the typical size of the elements at each of two K, and whether that is known.
fn sizes(window: Window<'_>, ks: [Value; 2]) -> [[(Value, Value); 2]; 2] {
    let dropped = Format::of(scheme(window.frame.spec).dtype).exponent_shift() - OCTAVE.ilog2();
    let largest = [(); 2].map(|()| ks.map(|_| [(); GROUPS as usize].map(|()| Variable::new(0))));
    ir::count(0, GROUP_LINES.into(), 1, |round| {
        for (input, largest) in largest.iter().enumerate() {
            let operand = operand::tensor(window, input);
            let (last, step) = (operand.extent(0) - 1, (operand.extent(0) / (GROUPS * GROUP_LINES)).max(1));
            for (&k, groups) in ks.iter().zip(largest) {
                for (group, largest) in (0..).zip(groups) {
                    let line = ((round * GROUPS + group) * step).min(last);
                    let parts = operand::fetch(operand, [line, k], vec![[0, 0]]).remove(0);
                    largest.set(parts.iter().fold(largest.get(), |size, part| size.max(part.size >> dropped)));
                }
            }
        }
    });
    let typical = |groups: [Variable; GROUPS as usize]| {
        let sizes = groups.map(Variable::get);
        let all = |combine: fn(Value, Value) -> Value| sizes.into_iter().reduce(combine).expect("there are groups");
        let (least, most) = (all(Value::min), all(Value::max));
        (all(|x, y| x + y) / GROUPS, least.gt(0) & (most - least).lt(AGREEMENT))
    };
    largest.map(|operand| operand.map(typical))
}
