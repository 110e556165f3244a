//! Measures each line of an operand. A first loop finds its largest element. A second writes the *magnitudes*, which
//! are the elements' sizes in 255ths of that, rounded down. Their sums bound the line's norms, and so give its scale.

use std::f32::consts::SQRT_2;

use super::float::{Format, SINGLE, at_least, power_of_two};
use super::operand::{self, Element, SHIFT_BIAS};
use super::{Window, scheme};
use crate::ir::{self, Scope, Type, Value, Variable};
use crate::problem::MAX_VECTOR;
use crate::problem::ozaki::{Field, Scratch};
use crate::schedule::passes::{THREADS, locate};
use crate::tile::Frame;

/// A *key* orders elements by size: it is the shifted exponent, and this many bits of the fraction.
const KEY_FRACTION: u32 = 20;
const NOT_FINITE: u32 = u32::MAX;
/// The place of the lowest one in a zero, which is above every other.
const NO_ONE: u32 = 1 << 20;
/// The steps up to the largest element. What is missing of 256 covers the bits that its key lacks.
const STEPS: f32 = 255.99;
/// The factor on each upper bound. It covers the roundings of the sums here, and those of the guard.
const SAFETY: f32 = 1.0 + 1.0 / 32.0;
/// The least exponent of an error, which keeps it a normal number.
const LEAST_ERROR: i32 = -100;
/// The most threads whose states are merged at once.
const RADIX: u32 = 16;

/// What the first loop finds.
struct Extremes {
    key: Value,
    /// The shifted exponent of the key, and the place of the lowest one in any significand on the same scale.
    exponent: Value,
    lowest_one: Value,
    /// One step of the magnitudes, over the power of two of that exponent.
    step: Value,
}

pub fn measure(frame: &Frame<'_>, input: usize) {
    let (matrix, [line, lane]) = locate(frame, frame.block * THREADS + frame.thread);
    let (window, lanes, run) =
        (Window { frame, matrix }, operand::lanes(frame.spec, input), operand::run_length(frame.spec));
    let plane = window.scratch(Scratch::Planes(input), 0);
    let each_run = |body: &dyn Fn(Value, Vec<Element>)| {
        ir::count(lane * run, plane.extent(1), lanes * run, |k| body(k, operand::run(window, input, [line, k])));
    };

    let (key, lowest_one) = (Variable::new(0), Variable::new(NO_ONE));
    each_run(&|_, elements| {
        for (part, shift) in elements.iter().flat_map(|it| it.parts.iter().map(|part| (part, it.shift))) {
            let (exponent, is_zero) = (part.exponent + shift, part.is_zero());
            let own = part.is_finite().select(exponent << KEY_FRACTION | part.fraction(KEY_FRACTION), NOT_FINITE);
            key.set(key.get().max(is_zero.select(0, own)));
            lowest_one.set(lowest_one.get().min(is_zero.select(NO_ONE, exponent + part.trailing_zeros())));
        }
    });
    let merged = across(frame, lanes, [key.get(), lowest_one.get()], |x, y| [x[0].max(y[0]), x[1].min(y[1])]);
    let extremes = Extremes::new(frame, merged);

    let (sums, per_step) = ([(); 3].map(|()| Variable::new(0.0)), Value::from(1.0) / extremes.step);
    each_run(&|k, elements| {
        let magnitude = |element| size(element, extremes.exponent).fma(per_step, (-0.5).into()).convert(Type::U32);
        let words = ir::join(&elements.iter().map(magnitude).collect::<Vec<_>>(), 1);
        ir::store(plane.address([line, k]), run, &words, true);
        let dot = |other: Option<Value>| {
            words.iter().fold(0.into(), |sum, &word| ir::dot([word, other.unwrap_or(word)], [false; 2], sum))
        };
        let is_zero =
            |element: &Element| element.parts.iter().fold(Value::from(true), |all, part| all & part.is_zero());
        let terms = elements.iter().fold(Value::from(0), |count, element| count + is_zero(element).select(0, 1));
        for (sum, more) in sums.iter().zip([terms, dot(Some(0x0101_0101.into())), dot(None)]) {
            sum.set(sum.get() + more.convert(Type::F32));
        }
    });
    let sums = across(frame, lanes, sums.map(Variable::get), |x, y| [0, 1, 2].map(|sum| x[sum] + y[sum]));
    ir::when(lane.is(0), || describe(window, (input, line), &extremes, sums));
}

impl Extremes {
    fn new(frame: &Frame<'_>, [key, lowest_one]: [Value; 2]) -> Self {
        let fraction = (key % (1 << KEY_FRACTION)) << (SINGLE.fraction - KEY_FRACTION);
        let step = (fraction | 1_f32.to_bits()).bitcast(Type::F32) * (widest(frame) / STEPS);
        Self { key, exponent: key >> KEY_FRACTION, lowest_one, step }
    }
}

/// The most by which an element is larger than each of its parts.
fn widest(frame: &Frame<'_>) -> f32 {
    if scheme(frame.spec).dtype.is_complex() { SQRT_2 } else { 1.0 }
}

/// An element's absolute value, over the power of two of the shifted exponent `largest`.
fn size(element: &Element, largest: Value) -> Value {
    let sizes = element.parts.iter().map(|part| {
        let below = (largest - element.shift - part.exponent).min(SINGLE.bias);
        part.leading() * power_of_two(Value::from(SINGLE.bias) - below)
    });
    match sizes.collect::<Vec<_>>()[..] {
        [real, imaginary] => ir::apply(Type::F32, ir::Op::Sqrt, &[real.fma(real, imaginary * imaginary)]),
        ref real => real[0],
    }
}

/// Writes a line's fields for each level. Each element that is not zero is less than one step above its magnitude.
fn describe(window: Window<'_>, (input, line): (usize, Value), extremes: &Extremes, [terms, sum, squares]: [Value; 3]) {
    let (frame, scheme) = (window.frame, scheme(window.frame.spec));
    let (Format { fraction, bias }, &Extremes { key, exponent, lowest_one, step }) =
        (Format::of(scheme.dtype), extremes);
    let squares = (sum.fma(2.0.into(), squares) + terms).max(1.0);
    let norm = ir::apply(Type::F32, ir::Op::Sqrt, &[squares]) * step * SAFETY;
    let half_depth = operand::tensor(window, input).extent(1).convert(Type::F32) * 0.5;
    for level in 0..scheme.levels() {
        // ⌊log₂(largest / norm)⌋ is in the difference of their bits, which is lifted to stay positive.
        let ((largest, power), lift) = (scheme.norm(level), 64);
        let difference = Value::from(largest.to_bits() + (lift << SINGLE.fraction)) - norm.bitcast(Type::U32);
        let gain = (difference >> SINGLE.fraction) + power.wrapping_sub(lift);

        let half_over_u = power_of_two(at_least(Value::from(fraction) - gain, LEAST_ERROR) + SINGLE.bias);
        let error = (lowest_one + gain).ge(exponent + fraction).select(0.0, half_over_u * widest(frame) / step);
        let fields = [
            (Field::Scale, gain - exponent + (SHIFT_BIAS + bias)),
            (Field::Error, key.is(NOT_FINITE).select(f32::INFINITY, error)),
            (Field::Sum, (sum + terms) * SAFETY),
            (Field::Terms, terms - half_depth),
        ];
        let lines = window.scratch(Scratch::Lines(input), level as u32);
        for (field, value) in fields {
            ir::store(lines.address([(field as u32).into(), line]), 4, &value.words(), true);
        }
    }
}

/// Merges a state across so many neighbouring threads, in a fixed order. Each gets the result.
fn across<const N: usize>(
    frame: &Frame<'_>,
    lanes: u32,
    mut state: [Value; N],
    merge: impl Fn([Value; N], [Value; N]) -> [Value; N],
) -> [Value; N] {
    for stride in [1, RADIX].into_iter().filter(|&stride| stride < lanes) {
        let (shared, count) = (frame.shared(THREADS * MAX_VECTOR, MAX_VECTOR), (lanes / stride).min(RADIX));
        let words: Vec<_> = (0..4).map(|index| state[index % N].bitcast(Type::U32)).collect();
        ir::store(shared + frame.thread * MAX_VECTOR, MAX_VECTOR, &words, true);
        ir::barrier(Scope::Shared);
        let first = shared + (frame.thread - frame.thread / stride % count * stride) * MAX_VECTOR;
        let of = |other: u32| {
            let words = ir::load(first + other * stride * MAX_VECTOR, MAX_VECTOR, true);
            std::array::from_fn(|index| words[index].bitcast(state[index].ty))
        };
        state = (0..count).map(of).reduce(&merge).expect("a line has lanes");
    }
    state
}
