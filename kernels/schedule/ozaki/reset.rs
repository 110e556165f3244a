//! The first kernel of a window. It clears the verdicts and the flags, and writes the table of the planes.

use super::{Window, scheme};
use crate::ir::{self, Value};
use crate::problem::MAX_VECTOR;
use crate::problem::ozaki::{CELL, FLAG_WORDS, Plane, Scratch, TABLE_WORDS, Verdict};
use crate::schedule::passes::each_vector;
use crate::schedule::triangle;
use crate::tile::{Count, Frame};

pub fn reset(frame: &Frame<'_>) {
    each_vector(frame, |matrix, [_, index]| {
        let window = Window { frame, matrix };
        clear_verdict(window, index);
        ir::when(matrix.is(0) & index.is(0), || clear_flags(window));
        let rows = 2 * scheme(frame.spec).all_planes().len() as u32;
        ir::when(matrix.is(0) & index.lt(rows), || write_row(window, index));
    });
}

fn clear_verdict(window: Window<'_>, index: Value) {
    let cells = window.scratch(Scratch::Cells, 0);
    let origin = [index / cells.extent(1), index % cells.extent(1)].map(|cell| cell * CELL);
    let is_wanted = triangle::touches(window.frame.spec, window.position(origin), [CELL; 2]);
    let verdict = is_wanted.select(Verdict::Emulated as u32, Verdict::Unwanted as u32);
    ir::store(window.verdict(origin), 4, &[verdict], index.lt(cells.extent(0) * cells.extent(1)));
}

/// The first flag is about all windows, and the first level is always needed.
fn clear_flags(window: Window<'_>) {
    let corner = (0..3).fold(Value::from(0), |any, axis| any | window.frame.count(Count::Corner(axis)));
    for flag in 0..FLAG_WORDS {
        let is_due = if flag == 0 { corner.is(0) } else { true.into() };
        ir::store(window.flag(flag), 4, &[u32::from(flag == 1).into()], is_due);
    }
}

/// Writes the `index`th row of the table: that of one plane and one operand.
fn write_row(window: Window<'_>, index: Value) {
    let (spec, scheme) = (window.frame.spec, scheme(window.frame.spec));
    let rows = scheme.all_planes().iter().flat_map(|&Plane { modulus, from: [real, imaginary], .. }| {
        let signed = move |is_conjugated| if is_conjugated { (modulus - imaginary) % modulus } else { imaginary };
        spec.method.conjugate.map(|is_conjugated| modulus << 16 | signed(is_conjugated) << 8 | real)
    });
    let packed = (0..).zip(rows).fold(Value::from(0), |other, (row, own)| index.is(row).select(own, other));

    let (modulus, mut weights, mut offset) = (packed >> 16, Vec::new(), Value::from(0));
    for part in 0..scheme.dtype.parts() as usize {
        weights.push(ir::field(&[packed], 1, part));
        (1..4 * scheme.words()).for_each(|_| weights.push(weights[weights.len() - 1] * 256 % modulus));
        // An integer's sign bit is inverted before its bytes are weighed, which adds this much.
        offset = offset + weights[weights.len() - 1] * 128;
    }
    let mut words = vec![modulus, Value::from(u32::MAX) / modulus, modulus - offset % modulus];
    words.extend(ir::join(&weights, 1));
    words.resize(TABLE_WORDS as usize, 0.into());
    let first = window.scratch(Scratch::Table, index / 2).address([index % 2, 0.into()]);
    for (vector, words) in (0..).zip(words.chunks(4)) {
        ir::store(first + vector * MAX_VECTOR, MAX_VECTOR, words, true);
    }
}
