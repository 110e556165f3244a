//! Rebuilds each element of the product from its residues, rounds it once, and hands it to the epilogue.

use super::float::Format;
use super::rounding::to_float;
use super::{Window, scheme, slot, special};
use crate::ir::{self, Type, Value, Variable};
use crate::problem::ozaki::{Field, Scratch, Verdict, Weights};
use crate::schedule::evaluate::{Alone, Site};
use crate::schedule::passes::each_vector;
use crate::schedule::triangle;
use crate::tile::{Count, Fragment, Frame, Spec};

/// The rows and columns of a thread, which are a word of each plane. With several levels that would be too much code.
fn held(spec: &Spec) -> [u32; 2] {
    let inner = spec.form(slot(spec, Scratch::Sums)).inner;
    [0, 1].map(|axis| if axis == inner && !scheme(spec).is_alone { 4 } else { 1 })
}

/// Puts a pair for the rows and columns in the order of the planes' lines and vectors; or back.
fn by_lines<T>(spec: &Spec, [rows, columns]: [T; 2]) -> [T; 2] {
    if spec.form(slot(spec, Scratch::Sums)).inner == 1 { [rows, columns] } else { [columns, rows] }
}

/// The threads for so many rows and columns, as [`each_vector`] counts them.
pub fn threads(spec: &Spec, size: [usize; 2]) -> [usize; 2] {
    by_lines(spec, [0, 1].map(|axis| size[axis] / held(spec)[axis] as usize))
}

pub fn rebuild(frame: &Frame<'_>) {
    let (spec, scheme, size) = (frame.spec, scheme(frame.spec), held(frame.spec));
    each_vector(frame, |matrix, place| {
        let (window, place) = (Window { frame, matrix }, by_lines(spec, place));
        let offsets = (0..size[0] * size[1]).map(|at| [at / size[1], at % size[1]]).collect();
        let places = Fragment::places([0, 1].map(|axis| place[axis] * size[axis]), offsets);
        let origin = window.position(places.origin);
        let exists = origin[0].lt(frame.count(Count::Size(2))) & origin[1].lt(frame.count(Count::Size(3)));
        ir::when(exists & ir::load(window.verdict(places.origin), 4, true)[0].is(Verdict::Emulated as u32), || {
            ir::when(triangle::touches(spec, origin, size), || {
                let elements =
                    if scheme.is_alone { at_any_level(window, &places) } else { at_level(window, &places, 0) };
                let ty = if scheme.is_alone { Type::I64 } else { ir::holder(scheme.dtype) };
                let parts =
                    |words: Vec<Value>| words.chunks(ty.words() as usize).map(|it| Value::from_words(ty, it)).collect();
                let sums = Fragment { origin, ..places }.parts(elements.into_iter().map(parts));
                let (member, is_inside) = (window.member(), triangle::contains(spec, origin, size));
                let site = Site { frame, holder: &Alone, member, part: place, sums, found: &[], is_inside };
                site.evaluate(&spec.partition().steps[0]);
            });
        });
    });
}

/// The words of one element on a chip that has no native kernel.
fn at_any_level(window: Window<'_>, place: &Fragment) -> Vec<Vec<Value>> {
    let (scheme, level) = (scheme(window.frame.spec), window.level());
    let words: Vec<_> = (0..scheme.dtype.bytes() / 4).map(|_| Variable::new(0)).collect();
    let set = |values: &[Value]| words.iter().zip(values).for_each(|(word, &value)| word.set(value));
    let [row, column] = [0, 1].map(|input| window.field(input, level, Field::Error, (place.origin[input], 1))[0]);
    let rebuilt = || {
        for own in 0..scheme.levels() {
            ir::when(level.is(own as u32), || set(&at_level(window, place, own)[0]));
        }
    };
    ir::branch((row + column).is(f32::INFINITY), || set(&special::sum(window, place.origin)), rebuilt);
    vec![words.into_iter().map(Variable::get).collect()]
}

/// The words of the element at each place.
fn at_level(window: Window<'_>, places: &Fragment, level: usize) -> Vec<Vec<Value>> {
    let (spec, scheme) = (window.frame.spec, scheme(window.frame.spec));
    let scales = [0, 1].map(|input| {
        window.field(input, (level as u32).into(), Field::Scale, (places.origin[input], held(spec)[input]))
    });
    let load = |plane| {
        ir::load(window.scratch(Scratch::Sums, plane).address(places.origin), places.offsets.len() as u32, true)[0]
    };
    let planes: Vec<_> = (0..scheme.planes(level).len() as u32).map(load).collect();
    let groups: Vec<_> = planes.chunks(4).map(|planes| transposed(planes, places.offsets.len())).collect();
    let weights: Vec<_> = (0..scheme.dtype.parts() as usize).map(|part| scheme.weights(level, part)).collect();
    let element = |(index, &[row, column]): (usize, &[u32; 2])| {
        let residues: Vec<_> = groups.iter().map(|group| group[index]).collect();
        let padding = 8 * (scheme.bytes(level).next_multiple_of(4) - scheme.bytes(level)) as u32;
        let scale = -(scales[0][row as usize] + scales[1][column as usize] + padding);
        weights.iter().flat_map(|part| to_float(&integer(&residues, part), scale, Format::of(scheme.dtype))).collect()
    };
    places.offsets.iter().enumerate().map(element).collect()
}

/// For each of one or four elements, a word with its bytes of up to four planes.
fn transposed(planes: &[Value], elements: usize) -> Vec<Value> {
    if elements == 1 {
        return vec![ir::low_bytes(planes)];
    }
    let plane = |index: usize| planes[index.min(planes.len() - 1)];
    let pairs = [0x5140, 0x7362].map(|bytes| [0, 2].map(|first| ir::permute([plane(first), plane(first + 1)], bytes)));
    pairs.into_iter().flat_map(|pairs| [0x5410, 0x7632].map(|bytes| ir::permute(pairs, bytes))).collect()
}

/// The Chinese remainder theorem, a byte of the result at a time. Those bytes end with the last word, so that its
/// highest bit is the sign.
fn integer(residues: &[Value], Weights { weights, fractions, minus_product }: &Weights) -> Vec<Value> {
    let add_byte = |start: Value, numbers: &[Vec<u8>], byte: usize| {
        let packed = |four: &[Vec<u8>]| four.iter().rev().fold(0, |word, number| word << 8 | u32::from(number[byte]));
        let terms = residues.iter().zip(numbers.chunks(4).map(packed));
        terms.fold(start, |sum, (&residues, weights)| ir::dot([residues, weights.into()], [false; 2], sum))
    };
    let fraction = (0..fractions[0].len()).fold(Value::from(0), |sum, byte| add_byte(sum >> 8, fractions, byte));
    let (turns, mut sum) = ((fraction + 128) >> 8, Value::from(0));
    let mut bytes = vec![sum; minus_product.len().next_multiple_of(4) - minus_product.len()];
    for (byte, &digit) in minus_product.iter().enumerate() {
        sum = add_byte(turns * u32::from(digit) + (sum >> 8), weights, byte);
        bytes.push(sum);
    }
    bytes.chunks(4).map(ir::low_bytes).collect()
}
