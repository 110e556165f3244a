//! Reads a line of A or B, a few elements at a time.

use super::float::{Float, Format};
use super::{Window, scheme};
use crate::ir::Value;
use crate::problem::INPUTS;
use crate::problem::ozaki::Scratch;
use crate::schedule::passes::THREADS;
use crate::tile::{Fragment, Spec, Tensor};

/// What is added to a shift, so that it is positive.
pub const SHIFT_BIAS: u32 = 1024;
/// The threads that share a line of an MN-major operand. Their neighbours read the other elements of each sector.
pub const FEW_LANES: u32 = 8;

/// The elements that a thread has at a time.
pub fn run_length(spec: &Spec) -> u32 {
    (64 / scheme(spec).dtype.bytes()).min(8)
}

/// The neighbouring threads that share a line of A (0) or B (1).
pub fn lanes(spec: &Spec, input: usize) -> u32 {
    if spec.inputs[input].inner == input { FEW_LANES } else { THREADS }
}

/// A or B, with K along its rows.
pub fn tensor(window: Window<'_>, input: usize) -> Tensor<'_> {
    let tensor = window.frame.tensor(INPUTS[input]).at(window.member());
    if input == 0 { tensor } else { tensor.t() }
}

/// The parts of the elements at `offsets` from a line of the product and a K. Those outside the operand are zeros.
pub fn fetch(from: Tensor<'_>, origin: [Value; 2], offsets: Vec<[u32; 2]>) -> Vec<Vec<Float>> {
    let elements = Fragment::places(origin, offsets).fetch(from);
    elements.iter().map(|element| Float::parts(element, Format::of(from.form.dtype))).collect()
}

pub struct Element {
    pub parts: Vec<Float>,
    /// The power of two by which balancing multiplies it, plus [`SHIFT_BIAS`].
    pub shift: Value,
}

/// A [run](run_length) of one of the window's lines, from `k` on.
pub fn run(window: Window<'_>, input: usize, [line, k]: [Value; 2]) -> Vec<Element> {
    let offsets: Vec<_> = (0..run_length(window.frame.spec)).map(|step| [0, step]).collect();
    let shifts = Fragment::places([0.into(), k], offsets.clone()).load(window.scratch(Scratch::Shifts, 0)).values;
    let shifts = shifts.into_iter().map(|shift| if input == 0 { shift } else { Value::from(2 * SHIFT_BIAS) - shift });
    let elements = fetch(tensor(window, input), [window.line(input, line), k], offsets);
    elements.into_iter().zip(shifts).map(|(parts, shift)| Element { parts, shift }).collect()
}
