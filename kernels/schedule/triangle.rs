//! Triangular results. The tiles that touch the triangle are *folded* into a rectangle, so that bands, split-K and the
//! cost model see an ordinary grid. Tiles on the diagonal store their elements one by one.
//!
//! The fold moves *squares*, each of the fewest tiles that make one. The short rows at the tip are turned round, and
//! fill up the longer ones:
//!
//! ```text
//! a
//! b b                c c c b b
//! c c c              d d d d a
//! d d d d
//! ```

use crate::ir::Value;
use crate::problem::Triangle;
use crate::tile::{Count, Fragment, Frame, Offset, Spec, Tensor};

/// Turns a pair for the kernel's M and N into one for the rows and columns of a lower triangle; or back.
fn oriented<T>(spec: &Spec, triangle: Triangle, pair: [T; 2]) -> [T; 2] {
    triangle.oriented(spec.ordered(pair))
}

/// The cluster-sized tiles along each side of a square.
fn square(spec: &Spec, triangle: Triangle) -> [u32; 2] {
    let [height, width] = oriented(spec, triangle, spec.cluster_tile());
    let mut divisor = [height, width];
    while divisor[1] > 0 {
        divisor = [divisor[1], divisor[0] % divisor[1]];
    }
    [width, height].map(|side| side / divisor[0])
}

/// The folded grid of a matrix that has so many `tiles` along the kernel's M and N, and its width in squares.
pub fn fold(spec: &Spec, triangle: Triangle, tiles: [usize; 2]) -> ([usize; 2], usize) {
    let (tiles, square) = (oriented(spec, triangle, tiles), square(spec, triangle).map(|tiles| tiles as usize));
    let [rows, columns] = [0, 1].map(|axis| tiles[axis].div_ceil(square[axis]).max(1));
    // An odd width wastes nothing in the triangle, and the matrix's own width nothing below it.
    let (side, height) = (rows.min(columns), |width: usize| rows - (width - 1) / 2);
    let width = std::cmp::min_by_key(side, side | 1, |&width| height(width) * width);
    (oriented(spec, triangle, [height(width) * square[0], width * square[1]]), width)
}

/// The tile that has this `place` in the folded grid. A spare place gets one outside the triangle or the matrix.
pub fn unfold(frame: &Frame<'_>, triangle: Triangle, place: [Value; 2]) -> [Value; 2] {
    let (spec, width) = (frame.spec, frame.count(Count::FoldedWidth));
    let (place, square, tip) = (oriented(spec, triangle, place), square(spec, triangle), (width - 1) / 2);
    let own = [place[0] / square[0] + tip, place[1] / square[1]];
    let turned = [width - 2 - own[0], width - 1 - own[1]];
    let is_turned = own[1].gt(own[0]) & turned[0].lt(tip);
    let tile = |axis: usize| is_turned.select(turned[axis], own[axis]) * square[axis] + place[axis] % square[axis];
    oriented(spec, triangle, [0, 1].map(tile))
}

/// Whether any of `size` rows and columns from `origin` on is computed. All are the user's.
pub fn touches(spec: &Spec, origin: [Value; 2], size: [u32; 2]) -> Value {
    spec.method.triangle.map_or(true.into(), |triangle| {
        let ([row, column], [rows, _]) = (triangle.oriented(origin), triangle.oriented(size));
        (row + rows).gt(column)
    })
}

/// Whether all of them are computed, and none is on the diagonal.
pub fn contains(spec: &Spec, origin: [Value; 2], size: [u32; 2]) -> Value {
    spec.method.triangle.map_or(true.into(), |triangle| {
        let ([row, column], [_, columns]) = (triangle.oriented(origin), triangle.oriented(size));
        row.ge(column + columns)
    })
}

fn position(fragment: &Fragment, offset: Offset) -> [Value; 2] {
    [0, 1].map(|axis| fragment.origin[axis] + offset[axis])
}

/// Stores those elements of a fragment that are in the triangle.
pub fn store(spec: &Spec, fragment: &Fragment, to: Tensor<'_>) {
    let mut fragment = fragment.clone();
    if spec.method.triangle == Some(Triangle::Mirrored) && to.form.dtype.is_complex() {
        for register in 0..fragment.offsets.len() {
            let ([row, column], part) = (position(&fragment, fragment.offsets[register]), 2 * register + 1);
            let imaginary = fragment.values[part];
            fragment.values[part] = row.is(column).select(Value::number(imaginary.ty, 0.0), imaginary);
        }
    }
    fragment.store_where(to, |offset| touches(spec, position(&fragment, offset), [1, 1]));
}

/// Stores the conjugates of a fragment's elements that lie below the diagonal, at their mirror images.
pub fn mirror(spec: &Spec, fragment: &Fragment, to: Tensor<'_>) {
    // A chip without f64 carries the bits of such a number as an integer.
    let carries_bits = spec.method.series.is_some_and(|(_, scheme)| scheme.is_alone);
    let negated = |part: Value| if carries_bits { part ^ Value::whole(part.ty, i64::MIN) } else { -part };
    let elements = fragment.values.chunks(to.form.dtype.parts() as usize);
    let conjugates = elements.flat_map(|parts| [parts[0]].into_iter().chain(parts[1..].iter().copied().map(negated)));
    fragment.with(conjugates).store_where(to.t(), |offset| contains(spec, position(fragment, offset), [1, 1]));
}
