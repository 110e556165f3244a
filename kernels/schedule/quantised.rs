//! What a quantised operand asks of the schedule after the K loop.

use crate::problem::Slot;
use crate::tile::decoder::Decoder;
use crate::tile::{Fragment, Frame, Spec, Work};

/// What the epilogue is given, in the user's rows and columns: the sums, or in a call that only converts A its elements.
pub fn finish(frame: &Frame<'_>, work: &Work, sums: Vec<Fragment>) -> Vec<Fragment> {
    match frame.spec.method.copies {
        true => vec![sums[0].load(frame.tensor(Slot::A).at(work.member))],
        false => lower(frame.spec, sums),
    }
}

/// `sums` without the power of two by which weights were raised into the range of f16.
fn lower(spec: &Spec, sums: Vec<Fragment>) -> Vec<Fragment> {
    let decoder =
        |input: usize| Some(Decoder { encoding: spec.inputs[input].encoding?, to: spec.requirements[input].dtype });
    match (0..2).filter_map(decoder).map(Decoder::exponent).sum::<i32>() {
        0 => sums,
        exponent => {
            sums.iter().map(|sum| sum.with(sum.values.iter().map(|&value| value * 2_f32.powi(-exponent)))).collect()
        }
    }
}
