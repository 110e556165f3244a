//! Rounds an operand to integers, and writes their residues: a byte in each plane.

use super::float::SIGN;
use super::operand::{self, Element, FEW_LANES, SHIFT_BIAS};
use super::rounding::to_integer;
use super::{Window, scheme, word};
use crate::ir::{self, Value, Variable};
use crate::problem::MAX_VECTOR;
use crate::problem::ozaki::{CELL, FIRST_WEIGHT, Field, Scratch, Verdict};
use crate::schedule::passes::each_vector;
use crate::tile::{Frame, Spec};

/// The threads for so many lines and such a K, as [`each_vector`] counts them.
pub fn threads(spec: &Spec, input: usize, [lines, depth]: [usize; 2]) -> [usize; 2] {
    let runs = depth / operand::run_length(spec) as usize;
    match operand::lanes(spec, input) {
        FEW_LANES => [runs.div_ceil(FEW_LANES as usize), lines * FEW_LANES as usize],
        _ => [lines, runs],
    }
}

pub fn residues(frame: &Frame<'_>, input: usize) {
    let (scheme, length) = (scheme(frame.spec), operand::run_length(frame.spec));
    each_vector(frame, |matrix, [outer, inner]| {
        let [line, run] = match operand::lanes(frame.spec, input) {
            FEW_LANES => [inner / FEW_LANES, outer * FEW_LANES + inner % FEW_LANES],
            _ => [outer, inner],
        };
        let (window, position) = (Window { frame, matrix }, [line, run * length]);
        let is_inside = position[1].lt(window.scratch(Scratch::Planes(input), 0).extent(1));
        ir::when(is_inside & is_needed(window, input, line), || {
            let level = window.level();
            let scale = window.field(input, level, Field::Scale, (line, 1))[0] - SHIFT_BIAS;
            let elements = operand::run(window, input, position);
            let integers: Vec<_> = elements.iter().map(|element| words(element, scale, scheme.words())).collect();

            let counts = (0..scheme.levels()).map(|level| Value::from(scheme.planes(level).len() as u32));
            let planes = (0..).zip(counts).reduce(|(_, other), (at, own)| (at, level.is(at).select(own, other)));
            ir::count(0, planes.expect("there is a level").1, 1, |plane| {
                let row = table_row(window, plane, input, integers[0].len());
                let bytes: Vec<_> = integers.iter().map(|words| residue(words, &row)).collect();
                let to = window.scratch(Scratch::Planes(input), plane).address(position);
                ir::store(to, length, &bytes.chunks(4).map(ir::low_bytes).collect::<Vec<_>>(), true);
            });
        });
    });
}

/// Whether any cell of a line is emulated.
fn is_needed(window: Window<'_>, input: usize, line: Value) -> Value {
    if scheme(window.frame.spec).is_alone {
        return true.into();
    }
    let cells = window.scratch(Scratch::Cells, 0);
    let (cells, next, verdict) = (if input == 0 { cells } else { cells.t() }, Variable::new(0), Variable::new(0));
    ir::repeat(|| {
        verdict.set(word(cells, [line / CELL, next.get()]));
        next.set(next.get() + 1);
        !verdict.get().is(Verdict::Emulated as u32) & next.get().lt(cells.extent(1))
    });
    verdict.get().is(Verdict::Emulated as u32)
}

/// The integers of an element's parts, with their sign bits inverted so that every byte is positive.
fn words(element: &Element, scale: Value, count: usize) -> Vec<Value> {
    let part = |part| {
        let mut words = to_integer(part, scale + element.shift, count);
        words[count - 1] = words[count - 1] ^ SIGN;
        words
    };
    element.parts.iter().flat_map(part).collect()
}

fn table_row(window: Window<'_>, plane: Value, input: usize, weights: usize) -> Vec<Value> {
    let first = window.scratch(Scratch::Table, plane).address([(input as u32).into(), 0.into()]);
    let vectors = (FIRST_WEIGHT + weights as u32).div_ceil(4);
    (0..vectors).flat_map(|vector| ir::load(first + vector * MAX_VECTOR, MAX_VECTOR, true)).collect()
}

/// The weighed bytes add up to less than 2²⁴, so a reciprocal that is rounded up gives their exact quotient.
fn residue(words: &[Value], row: &[Value]) -> Value {
    let (modulus, reciprocal, weights) = (row[0], row[1] + 1, &row[FIRST_WEIGHT as usize..]);
    let sum =
        words.iter().zip(weights).fold(row[2], |sum, (&word, &weights)| ir::dot([word, weights], [false; 2], sum));
    sum.mul_high(reciprocal) * -modulus + sum
}
