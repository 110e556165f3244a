//! The kernel that copies an operand to aligned lines that end in zeros, to meet the instruction's
//! [requirements](crate::tile::requirements): it may transpose, widen, split, decompress, dequantise or reorder. A thread has a small block.

use std::collections::HashMap;

use super::ozaki;
use super::passes::each_vector;
use crate::ir::{self, Type, Value};
use crate::problem::{DType, INPUTS, MAX_VECTOR, PACKED, Sparsity, sparse};
use crate::tile::{Count, Fetched, Fragment, Frame, Member, Spec, Tensor};

/// In a transposition, this many neighbouring threads fill a cache line of the copy, and the next ones read on.
const NEIGHBOURS: usize = 8;
/// The bits of an f32 that tf32 lacks.
const DROPPED: u32 = 0x1fff;

/// The lines of the copy in which a thread writes a vector each. To transpose, it reads at least 8 bytes across them.
fn lines(spec: &Spec, input: usize) -> u32 {
    let (from, to) = (spec.inputs[input], spec.packed[input]);
    if to.inner == from.inner { 1 } else { (MAX_VECTOR / from.dtype.bytes()).clamp(2, 8) }
}

/// The threads that cover one matrix of the copy, `[lines, length]`, as [`each_vector`] counts them.
pub fn threads(spec: &Spec, input: usize, [count, length]: [usize; 2]) -> [usize; 2] {
    let vectors = length / spec.packed[input].width() as usize / if spec.requirements[input].tf32x3 { 3 } else { 1 };
    match lines(spec, input) as usize {
        1 => [count, vectors],
        lines => [vectors.div_ceil(NEIGHBOURS), count.div_ceil(lines) * NEIGHBOURS],
    }
}

/// Records the kernel that repacks A (0) or B (1).
pub fn repack(frame: &Frame<'_>, input: usize) {
    ir::when(ozaki::is_any_wanted(frame), || copy(frame, input));
}

fn copy(frame: &Frame<'_>, input: usize) {
    let spec = frame.spec;
    let (halves, lines) = (if input == 1 { spec.epilogue.graph.halves() } else { 1 }, lines(spec, input));
    let (dtype, width, tf32x3) =
        (spec.packed[input].dtype, spec.packed[input].width(), spec.requirements[input].tf32x3);
    each_vector(frame, |matrix, [line, vector]| {
        let several = spec.batched || spec.packed[input].indirection.per_group;
        let batch = if several { frame.divide(matrix, Count::Extent(PACKED[input], 1)) } else { [0.into(); 2] };
        let (member, neighbours) = (Member::new(matrix, batch), NEIGHBOURS as u32);
        let origin = match lines {
            1 => [line, vector * width],
            _ => [vector / neighbours * lines, (line * neighbours + vector % neighbours) * width],
        };
        for half in 0..halves {
            let [from, to] = [INPUTS, PACKED].map(|slots| frame.tensor(slots[input]).at(member).half(half));
            let [from, to] = [from, to].map(|tensor| if to.form.inner == 1 { tensor } else { tensor.t() });
            let offsets = (0..lines * width).map(|index| [index / width, index % width]).collect();
            let words = match spec.method.sparse.filter(|sparse| sparse.input == input) {
                Some(sparsity) => vec![decompress(frame, sparsity, from, origin)],
                None if spec.reorders(input) => {
                    let axis = if spec.packed[input].inner == 1 { 1 - input } else { input };
                    vectors(from, dtype, &reordered(from, Fragment::places(origin, offsets), axis), width)
                }
                None => read(from, dtype, Fragment::places(origin, offsets), width),
            };
            let (first, length) = (to.address(origin), to.extent(1) / if tf32x3 { 3 } else { 1 });
            for (line, words) in (0..).zip(words) {
                let inside = to.room(origin)[0].gt(line) & origin[1].lt(length);
                for (third, words) in (0..).zip(if tf32x3 { split(&words, input) } else { vec![words] }) {
                    ir::store(
                        first + to.stride(0) * line + to.stride(1) * (length * third),
                        MAX_VECTOR,
                        &words,
                        inside,
                    );
                }
            }
        }
    });
}

/// The words of each `width` places, as `dtype`.
fn read(from: Tensor<'_>, dtype: DType, places: Fragment, width: u32) -> Vec<Vec<Value>> {
    match from.form.encoding {
        Some(_) => places.decode(from, dtype).chunks(width as usize).map(|weights| ir::pack(dtype, weights)).collect(),
        None => vectors(from, dtype, &places.fetch(from), width),
    }
}

/// The elements that meet the other operand's stored weights at `places`. K runs along `axis`.
fn reordered(from: Tensor<'_>, places: Fragment, axis: usize) -> Vec<Fetched> {
    let (table, mut columns) = (from.order(), HashMap::new());
    let element = |offset: &[u32; 2]| {
        let mut position = [0, 1].map(|axis| places.origin[axis] + offset[axis]);
        let (place, exists) = (position[axis], position[axis].lt(from.extent(axis)));
        position[axis] =
            *columns.entry(offset[axis]).or_insert_with(|| exists.select(table.index(place, exists)[0], place));
        Fragment::places(position, vec![[0, 0]]).fetch(from)
    };
    places.offsets.iter().flat_map(element).collect()
}

/// The words of each `width` elements, as `dtype`. A type that stays the same keeps every bit.
fn vectors(from: Tensor<'_>, dtype: DType, elements: &[Fetched], width: u32) -> Vec<Vec<Value>> {
    let vector = |elements: &[Fetched]| match from.form.dtype == dtype {
        true => ir::join(&elements.iter().flat_map(|element| element.bits()).collect::<Vec<_>>(), dtype.bytes()),
        false => {
            let parts = elements.iter().flat_map(|element| (0..dtype.parts()).map(|part| element.part(part)));
            ir::pack(dtype, &parts.collect::<Vec<_>>())
        }
    };
    elements.chunks(width as usize).map(vector).collect()
}

/// 3×TF32: three vectors whose products with the other operand's are upper·upper, upper·lower and lower·upper. An
/// infinity or a NaN takes part in the first alone, since the other lower half may be 0. The upper half is truncated,
/// so all three products have one sign: on overflow, infinities of both signs would give NaN or the wrong one.
fn split(words: &[Value], input: usize) -> Vec<Vec<Value>> {
    let mut vectors = vec![Vec::new(); 3];
    for &word in words {
        let finite = |word: Value| word.bitcast(Type::F32).abs().lt(f32::INFINITY);
        let upper = word & !DROPPED;
        let rest = (word.bitcast(Type::F32) - upper.bitcast(Type::F32)).bitcast(Type::U32);
        // The halves of the largest numbers could add up to an infinity if the lower one were rounded up.
        let lower = finite(word + DROPPED).select(rest + DROPPED.div_ceil(2), rest) & !DROPPED;
        vectors[0].push(finite(word).select(upper, (word.bitcast(Type::F32) + 0.0).bitcast(Type::U32)));
        vectors[1 + input].push(finite(word).select(upper, 0));
        vectors[2 - input].push(finite(word).select(lower, 0));
    }
    vectors
}

/// One vector of the dense matrix, from the `kept` elements.
fn decompress(frame: &Frame<'_>, sparsity: Sparsity, kept: Tensor<'_>, [row, k]: [Value; 2]) -> Vec<Value> {
    let (dtype, unpaired) = (kept.form.dtype, sparsity.unpaired(row, kept.half, frame.count(Count::Size(3))));
    let (place, bit) = sparse::locate(dtype, [unpaired, k]);
    let indices = ir::load(frame.tensor(sparsity.indices).at(kept.member).address(place), 4, true)[0];
    let (indices, words) =
        ((indices ^ sparse::BLANK) >> bit, ir::load(kept.address([row, k / 2]), MAX_VECTOR / 2, true));
    let element = |index: u32| {
        let candidates = [0, 1].map(|second| index / 4 * 2 + second);
        candidates.into_iter().fold(Value::from(0), |element, kept| {
            let here = ((indices >> (2 * kept)) & 3).is(index % 4);
            here.select(ir::field(&words, dtype.bytes(), kept as usize), element)
        })
    };
    ir::join(&(0..MAX_VECTOR / dtype.bytes()).map(element).collect::<Vec<_>>(), dtype.bytes())
}
