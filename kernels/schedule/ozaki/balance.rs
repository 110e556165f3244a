//! Balances the scales along K. Moving a power of two from a row of B to a column of A changes no term, but it lets
//! A·D times D⁻¹·B be rounded as well as A times B. Any powers are right, so they are guessed from a few lines.
//!
//! A poor guess only costs time where a native kernel takes over. On a chip without one it could end in a fault, so
//! there no single element may mislead the guess, or prevent it.

use super::operand::{self, SHIFT_BIAS};
use super::{Window, scheme};
use crate::ir::{self, Type, Value, Variable};
use crate::problem::ozaki::Scratch;
use crate::schedule::ozaki::float::{Float, Format};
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
/// An imbalance of this size is no chance, even if the groups disagree. The most moduli can hold a smaller one.
const PLAIN_IMBALANCE: u32 = 96 * OCTAVE;
const MAX_SHIFT: u32 = 1000;

/// The elements of one operand at one K.
struct Size {
    /// The size of each group, which is 0 if it has only zeros.
    groups: [Value; GROUPS as usize],
    mean: Value,
    /// Whether the groups agree.
    is_known: Value,
}

pub fn balance(frame: &Frame<'_>) {
    each_vector(frame, |matrix, [_, k]| {
        let window = Window { frame, matrix };
        // What all of K has in common is left to the lines' own scales, so each K is compared with the first.
        let [a, b] = sizes(window, [k, 0.into()]);
        let is_known = a.iter().chain(&b).fold(Value::from(true), |all, size| all & size.is_known);
        let mut imbalance = (b[0].mean - a[0].mean - (b[1].mean - a[1].mean)).bitcast(Type::I32);
        let mut is_due = is_known & reaches(imbalance, LEAST_IMBALANCE);
        if scheme(frame.spec).is_alone {
            let shown = shown_by_both(&a, &b);
            imbalance = is_known.select(imbalance, shown);
            is_due = is_known.select(is_due, reaches(shown, PLAIN_IMBALANCE));
        }

        let limit = Value::whole(Type::I32, (2 * OCTAVE * MAX_SHIFT).into());
        let lifted = imbalance.min(limit).max(-limit).bitcast(Type::U32) + (2 * OCTAVE * SHIFT_BIAS + OCTAVE);
        let shift = is_due.select(lifted / (2 * OCTAVE), SHIFT_BIAS);
        ir::store(window.scratch(Scratch::Shifts, 0).address([0.into(), k]), 4, &[shift], true);
    });
}

fn reaches(imbalance: Value, least: u32) -> Value {
    imbalance.abs().bitcast(Type::U32).ge(least)
}

/// The imbalance as far as B grows by what A shrinks. An outlier changes only one of them, and not its least group.
fn shown_by_both(a: &[Size; 2], b: &[Size; 2]) -> Value {
    let growth = |sizes: &[Size; 2]| {
        // Subtracting 1 turns an empty group into the largest number.
        let least = |size: &Size| size.groups.iter().fold(Value::from(u32::MAX), |least, &it| least.min(it - 1));
        let [own, first] = sizes.each_ref().map(least);
        own.max(first).is(u32::MAX).select(0, own - first).bitcast(Type::I32)
    };
    let (shrunk, grown, zero) = (-growth(a), growth(b), Value::whole(Type::I32, 0));
    let median = shrunk.min(grown).max(shrunk.max(grown).min(zero));
    median + median
}

/// For A and B, the size of the elements at each of two K.
fn sizes(window: Window<'_>, ks: [Value; 2]) -> [[Size; 2]; 2] {
    let scheme = scheme(window.frame.spec);
    let dropped = Format::of(scheme.dtype).exponent_shift() - OCTAVE.ilog2();
    let size = |part: &Float| if scheme.is_alone { part.is_finite().select(part.size, 0) } else { part.size };
    let largest = [(); 2].map(|()| ks.map(|_| [(); GROUPS as usize].map(|()| Variable::new(0))));
    ir::count(0, GROUP_LINES.into(), 1, |round| {
        for (input, largest) in largest.iter().enumerate() {
            let operand = operand::tensor(window, input);
            let (last, step) = (operand.extent(0) - 1, (operand.extent(0) / (GROUPS * GROUP_LINES)).max(1));
            for (&k, groups) in ks.iter().zip(largest) {
                for (group, largest) in (0..).zip(groups) {
                    let line = (round * GROUPS + group) * step;
                    // If every group ended in the last line of a short operand, they would agree on its outlier.
                    let line = if scheme.is_alone { line.gt(last).select(group, line) } else { line }.min(last);
                    let parts = operand::fetch(operand, [line, k], vec![[0, 0]]).remove(0);
                    largest.set(parts.iter().fold(largest.get(), |most, part| most.max(size(part) >> dropped)));
                }
            }
        }
    });
    let typical = |groups: [Variable; GROUPS as usize]| {
        let groups = groups.map(Variable::get);
        let all = |combine: fn(Value, Value) -> Value| groups.into_iter().reduce(combine).expect("there are groups");
        let (least, most) = (all(Value::min), all(Value::max));
        Size { groups, mean: all(|x, y| x + y) / GROUPS, is_known: least.gt(0) & (most - least).lt(AGREEMENT) }
    };
    largest.map(|operand| operand.map(typical))
}
