//! The guard. For each element it proves that rounding the operands changes the sum by at most 16·u·Σ|a||b|, and by at
//! most (n − 1)·u·Σ|a||b| if the sum has only n terms. Where it cannot, it asks for the native kernel or more moduli.

use std::sync::atomic::{AtomicBool, Ordering};

use super::float::{Format, at_least};
use super::{Window, scheme};
use crate::ir::{self, Type, Value};
use crate::problem::Fault;
use crate::problem::ozaki::{Field, Scratch, Verdict};
use crate::schedule::passes::each_vector;
use crate::schedule::triangle;
use crate::tile::{Fragment, Frame};

/// The rows and columns of a thread.
pub const HELD: [u32; 2] = [4, 8];
/// The error that a long sum is allowed, in units of u·Σ|a||b|.
const ALLOWED: f32 = 16.0;
/// The largest product of two magnitudes.
const LARGEST_TERM: f32 = 255.0 * 255.0;
/// The factor that undoes a rounding up to bf16.
const BELOW_ROUNDING: f32 = 1.0 - 1.0 / 128.0;

/// A test switches the guard off, to show that it would notice.
pub(crate) static IS_UNGUARDED: AtomicBool = AtomicBool::new(false);

/// The [fields](Field) of a line.
struct Line {
    scale: Value,
    error: Value,
    sum: Value,
    terms: Value,
}

pub fn guard(frame: &Frame<'_>) {
    let (spec, scheme) = (frame.spec, scheme(frame.spec));
    each_vector(frame, |matrix, place| {
        let (window, origin) = (Window { frame, matrix }, [0, 1].map(|axis| place[axis] * HELD[axis]));
        let (corner, offsets) =
            (window.position(origin), (0..HELD[0] * HELD[1]).map(|at| [at / HELD[1], at % HELD[1]]));
        ir::when(triangle::touches(spec, corner, HELD) & !IS_UNGUARDED.load(Ordering::Relaxed), || {
            let places = Fragment::places(origin, offsets.collect());
            for level in 0..scheme.levels() {
                // Kept from level to level, the bounds would spill.
                let bounds = places.load(window.scratch(Scratch::Bounds, 0));
                let [rows, columns] = [0, 1].map(|input| lines(window, input, level, origin[input]));
                let fails = |(&[row, column], &bound): (&[u32; 2], &Value)| {
                    let lines = [&rows[row as usize], &columns[column as usize]];
                    let is_wanted = triangle::touches(spec, [corner[0] + row, corner[1] + column], [1, 1]);
                    is_wanted & !passes(window, level, lines, bound * BELOW_ROUNDING)
                };
                let any_fails = bounds.offsets.iter().zip(&bounds.values).map(fails).reduce(|x, y| x | y);
                ir::when(any_fails.expect("a thread has elements"), || give_up(window, level, origin));
            }
        });
    });
}

fn lines(window: Window<'_>, input: usize, level: usize, first: Value) -> Vec<Line> {
    let [scales, errors, sums, terms] = [Field::Scale, Field::Error, Field::Sum, Field::Terms]
        .map(|field| window.field(input, (level as u32).into(), field, (first, HELD[input])));
    (0..scales.len()).map(|at| Line { scale: scales[at], error: errors[at], sum: sums[at], terms: terms[at] }).collect()
}

/// Whether an element may be emulated at a level. Its Σ|a||b| is at least `bound`, in steps of its two lines.
fn passes(window: Window<'_>, level: usize, [row, column]: [&Line; 2], bound: Value) -> Value {
    let scheme = scheme(window.frame.spec);
    // A sum has at least the terms that make up its bound, and at least those that two lines so full must share.
    let terms = (bound * LARGEST_TERM.recip()).max(row.terms + column.terms);
    let (allowed, error) =
        ((terms - 1.0).max(0.0).min(ALLOWED) * bound, row.error.fma(column.sum, column.error * row.sum));
    let is_accurate = error.lt(allowed) | error.is(0.0);
    if scheme.is_alone {
        return is_accurate | (row.error + column.error).is(f32::INFINITY);
    }
    // A sum that might overflow on its way must do as the native one does.
    let (least, scale) =
        (8 * scheme.bytes(level) as i32 - Format::of(scheme.dtype).bias as i32, row.scale + column.scale);
    is_accurate & at_least(scale, least).is(scale)
}

/// Asks for the native kernel or for the next level. Threads that do so at once store the same words.
fn give_up(window: Window<'_>, level: usize, origin: [Value; 2]) {
    let set = |at: Value, word: u32| ir::store(at, 4, &[word.into()], !ir::load(at, 4, true)[0].is(word));
    match scheme(window.frame.spec) {
        scheme if level + 1 < scheme.levels() => set(window.flag(level as u32 + 2), 1),
        scheme if scheme.is_alone => {
            let [row, column] = window.position(origin);
            window.frame.report(Fault::Unproved, Value::from_words(Type::I64, &[row, column]), true.into());
        }
        _ => {
            set(window.verdict(origin), Verdict::Native as u32);
            set(window.flag(0), 1);
        }
    }
}
