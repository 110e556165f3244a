//! `anygemm multiply`: reads two arrays, multiplies them as `numpy.matmul` would, and writes a `.npy` file.

mod array;
mod npy;
mod tensors;

use std::path::Path;

use anygemm::{DType, Gemm, Layout, Problem};

use self::array::Array;
use crate::args::Multiply;
use crate::case::shape;
use crate::devices::Machine;
use crate::error::{Error, Result, bad_input};
use crate::memory::{self, Host, Resident, with_matrix};
use crate::output::{self, note, sizes};

pub fn run(args: &Multiply) -> Result<()> {
    if tensors::is_named_like_one(&args.output) {
        return Err(bad_input!("D is written in NumPy's format, not as {}: name a .npy file", args.output.display()));
    }
    let (a, b) = (read(&args.a)?, read(&args.b)?);
    let input = args.convert.map_or_else(|| common_type(&a, &b), Ok)?;
    let output = args.output_type.unwrap_or(input);
    if output != input && output != DType::F32 {
        return Err(bad_input!(
            "{input} inputs give no {output} output: leave out --output-type, or add --as {output}"
        ));
    }
    // A vector is a row on the left and a column on the right, whether or not it is transposed.
    let turned = |layout: Layout, turn| if turn { layout.t() } else { layout };
    let a_layout = turned(a.layout("A")?, args.transpose_a && !a.is_vector());
    let b_layout = turned(b.layout("B")?, args.transpose_b || b.is_vector());
    if shape(a_layout)[3] != shape(b_layout)[2] {
        return Err(mismatch(args, [&a, &b], [a_layout, b_layout]));
    }
    let d_layout = Problem::new(input, a_layout, b_layout).output_layout()?;
    let d_shape = without_vector_axes(d_layout.shape(), &a, &b);

    let machine = Machine::open(&args.on)?;
    let inputs = (a_layout.span() + b_layout.span()).saturating_mul(input.size());
    let bytes = d_layout.span().saturating_mul(output.size()).saturating_add(inputs);
    memory::require(&machine.device, bytes, bytes)?;
    let (a, b) = (a.convert("A", input)?.upload(&machine.device)?, b.convert("B", input)?.upload(&machine.device)?);
    let gemm = with_matrix!(&a, a => with_matrix!(&b, b => Gemm::new(a.view_as(a_layout)?, b.view_as(b_layout)?)));
    let mut d = Resident::zeros(&machine.device, output, d_layout.span())?;
    with_matrix!(&mut d, d => machine.direct(gemm, args.plan.unwrap_or_default()).run(d.view_as_mut(d_layout)?))?;
    let mut result = Host::zeros(output, d_layout.span())?;
    d.read(&mut result)?;

    output::write_file(&args.output, |file| npy::write(file, &d_shape, &result))?;
    let widened = if npy::stored_type(output) == output { "" } else { " widened to f32" };
    let d_sizes = if d_shape.is_empty() { "a scalar".into() } else { sizes(&d_shape) };
    note!("wrote {}: {d_sizes}, {output}{widened}", args.output.display());
    Ok(())
}

fn read(name: &Path) -> Result<Array> {
    let array = match tensors::split(name) {
        Some((path, tensor)) => tensors::read(path, tensor).map_err(|why| (path, why)),
        None => npy::read(name).map_err(|why| (name, why)),
    };
    array.map_err(|(path, why)| bad_input!("{}: {why}", path.display()))
}

/// Precision is never lowered unasked.
fn common_type(a: &Array, b: &Array) -> Result<DType> {
    a.scalar.dtype().filter(|_| a.scalar == b.scalar).ok_or_else(|| {
        bad_input!(
            "A holds {} and B holds {}, but both must be bf16, f16 or f32 alike: convert them, as with --as f32",
            a.scalar,
            b.scalar
        )
    })
}

fn mismatch(args: &Multiply, [a, b]: [&Array; 2], layouts: [Layout; 2]) -> Error {
    let [[.., m, k], [.., b_rows, n]] = layouts.map(shape);
    let toggle = |flag, given| format!("did you mean {}{flag}?", if given { "to leave out " } else { "" });
    let hint = if k == n && !b.is_vector() {
        toggle("--transpose-b", args.transpose_b)
    } else if m == b_rows && !a.is_vector() {
        toggle("--transpose-a", args.transpose_a)
    } else {
        "check the files and their order".into()
    };
    let [a, b] = layouts;
    bad_input!("A is {a} but B is {b}, and A's {k} columns must equal B's {b_rows} rows: {hint}")
}

fn without_vector_axes(shape: &[usize], a: &Array, b: &Array) -> Vec<usize> {
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    let kept = matrix.iter().zip([a, b]).filter(|(_, factor)| !factor.is_vector()).map(|(size, _)| size);
    batch.iter().chain(kept).copied().collect()
}
