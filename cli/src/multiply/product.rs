//! Reads A and B, applies their flags, and holds their shapes against each other as `numpy.matmul` does.

use anygemm::{DType, Format};

use super::array::Array;
use super::axes::Axes;
use super::factor::Factor;
use super::files::Contents;
use super::quantised::{self, Codes, Operand};
use super::{batch, convert, files, gather, promote};
use crate::args::{self, Multiply};
use crate::error::{Error, Result, bad_input};
use crate::output::sizes;

pub struct Product {
    /// The library's left and right operand.
    pub factors: [Factor; 2],
    pub axes: Axes,
    /// Whether both operands are integers and one was given with more than 8 bits. D then has 64 bits whatever their
    /// values, so that its type does not depend on the data.
    pub has_wide_integers: bool,
}

impl Product {
    pub fn read(args: &Multiply) -> Result<Self> {
        let [(a, a_codes), (b, b_codes)] = operands(args)?;
        let has_wide_integers = [&a, &b].iter().all(|array| array.dtype().is_integer())
            && [&a, &b].iter().any(|array| array.scalar.part_size() > 1);
        let is_quantised = a_codes.is_some() || b_codes.is_some();
        let [a, b] = if is_quantised { [a, b] } else { promote::promote(a, b)? };
        // A vector is a row on the left and a column on the right, whether or not it is transposed.
        let turned = |array: Array, codes: Option<Codes>, turn: bool| match turn && !array.is_vector() {
            true => (array.t(), codes.map(Codes::t)),
            false => (array, codes),
        };
        let ((a, a_codes), (b, b_codes)) = (turned(a, a_codes, args.transpose_a), turned(b, b_codes, args.transpose_b));
        let (a, indices) = gathered(args, a, a_codes.is_some())?;
        let vectors = [a.is_vector(), b.is_vector()];
        if let Some(side) = vectors.iter().position(|&is_vector| is_vector && args.triangle.is_some()) {
            return Err(bad_input!(
                "{} is a vector, so the product has no triangle: leave out --triangle",
                ["A", "B"][side]
            ));
        }
        let (a, b) = (if vectors[0] { a.with_axis(0) } else { a }, if vectors[1] { b.with_axis(1) } else { b });
        if a.matrix()[1] != b.matrix()[0] {
            return Err(mismatch(args, [&a, &b], vectors));
        }
        let batch = common_batch(&a, &b, indices.as_ref())?;
        if is_quantised && (batch.len() > 2 || args.sparse.is_some()) {
            return Err(bad_input!(
                "a product with quantised weights takes no --sparse and at most 2 batch axes, and this one has {}: \
                 merge axes into the rows",
                batch.len()
            ));
        }

        let sparse = |factor| args.sparse == Some(factor);
        let a = Factor {
            name: "A",
            array: a,
            codes: a_codes,
            conjugate: args.conjugate_a,
            sparse: sparse(args::Factor::A),
            indices,
        };
        let b = Factor {
            name: "B",
            array: b,
            codes: b_codes,
            conjugate: args.conjugate_b,
            sparse: sparse(args::Factor::B),
            indices: None,
        };
        // A column is computed as its transpose, which has the same elements in the same order.
        let factors = if vectors[1] { [b.t(), a.t()] } else { [a, b] };
        let matrix = [factors[0].lines(false), factors[1].lines(true)];
        let axes = Axes { batch, matrix, vectors: vectors.into_iter().map(usize::from).sum() };
        Ok(Self { factors, axes, has_wide_integers })
    }
}

/// A and B as their files hold them, or as `--as` converts them.
fn operands(args: &Multiply) -> Result<[Operand; 2]> {
    let read = |name, path| match files::read_as_stored(path)? {
        Contents::Dense(array) if array.shape.is_empty() => {
            Err(bad_input!("{name} is a scalar, but an operand needs an axis: reshape it to 1×1"))
        }
        Contents::Quantised(layer) if layer.shape().len() < 2 => quantised::dequantised(&layer).map(Contents::Dense),
        contents => Ok(contents),
    };
    let converted = |array, name, side: usize| match args.convert.map(|input| (input.types[side], input.formats[side]))
    {
        None => Ok((array, None)),
        Some((dtype, None)) => Ok((convert::as_asked(array, name, dtype)?, None)),
        Some((_, Some(Format::Int8))) => Ok((convert::as_asked(array, name, DType::I8)?, None)),
        Some((_, Some(format))) => {
            Err(bad_input!("--as asks for {format}, but neither file holds quantised weights: choose a type"))
        }
    };
    match [read("A", &args.a)?, read("B", &args.b)?] {
        [Contents::Dense(a), Contents::Dense(b)] => Ok([converted(a, "A", 0)?, converted(b, "B", 1)?]),
        contents => quantised::operands(contents, args.convert),
    }
}

/// A, and the indices of `--gather-rows` as a batch of single rows.
fn gathered(args: &Multiply, a: Array, is_quantised: bool) -> Result<(Array, Option<Array>)> {
    let Some(path) = &args.gather_rows else { return Ok((a, None)) };
    if a.is_vector() {
        return Err(bad_input!("A is a vector, which has no rows to gather: reshape it to a matrix"));
    }
    if args.sparse == Some(args::Factor::A) {
        return Err(bad_input!("the rows of a compressed A cannot be gathered: leave out --sparse a or --gather-rows"));
    }
    let indices = gather::read(path, a.matrix()[0])?;
    match indices.shape.len() {
        0 if is_quantised => {
            Err(bad_input!("{} is one index, but a quantised A needs an axis of them: reshape it to 1", path.display()))
        }
        0 => Ok((gather::one_row(&a, &indices)?, None)),
        rank => Ok((a, Some(indices.with_axis(rank - 1)))),
    }
}

fn common_batch(a: &Array, b: &Array, indices: Option<&Array>) -> Result<Vec<usize>> {
    let with = |batch: &[usize], whose: &str, other: &[usize], others: &str| {
        batch::broadcast(batch, other).ok_or_else(|| {
            bad_input!(
                "the batch axes of {whose} are {} but those of {others} are {}: counted from the last, each axis must \
                 match or be 1",
                sizes(batch),
                sizes(other)
            )
        })
    };
    let rows = with(a.batch(), "A", indices.map_or(&[], Array::batch), "its indices")?;
    with(&rows, if indices.is_some() { "A's gathered rows" } else { "A" }, b.batch(), "B")
}

fn mismatch(args: &Multiply, [a, b]: [&Array; 2], [a_is_vector, b_is_vector]: [bool; 2]) -> Error {
    let ([m, k], [b_rows, n]) = (a.matrix(), b.matrix());
    let toggle = |flag, given| format!("did you mean {}{flag}?", if given { "to leave out " } else { "" });
    let hint = if k == n && !b_is_vector {
        toggle("--transpose-b", args.transpose_b)
    } else if m == b_rows && !a_is_vector {
        toggle("--transpose-a", args.transpose_a)
    } else {
        "check the files and their order".into()
    };
    let [a, b] = [a, b].map(|array| sizes(&array.shape));
    bad_input!("A is {a} but B is {b}, and A's {k} columns must equal B's {b_rows} rows: {hint}")
}
