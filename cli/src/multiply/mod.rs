//! `anygemm multiply`: reads two arrays, multiplies them as `numpy.matmul` would, applies any epilogue, and writes a
//! `.npy` file.

mod array;
mod axes;
mod epilogue;
mod npy;
mod tensors;

use anygemm::{DType, Gemm, Layout, Problem};

use self::array::Array;
use self::axes::Axes;
pub use self::epilogue::Binding;
use self::epilogue::Epilogue;
use crate::args::Multiply;
use crate::case::shape;
use crate::devices::Machine;
use crate::error::{Error, Result, bad_input};
use crate::memory::{self, Host, Resident, with_matrix};
use crate::output::{self, note, sizes_or_scalar};

pub fn run(args: &Multiply) -> Result<()> {
    if tensors::is_named_like_one(&args.output) {
        return Err(bad_input!("D is written in NumPy's format, not as {}: name a .npy file", args.output.display()));
    }
    let formula = args.epilogue.as_ref().map(|text| epilogue::parse(text, &args.with)).transpose()?;
    let (a, b) = (Array::read(&args.a)?, Array::read(&args.b)?);
    let input = args.convert.map_or_else(|| common_type(&a, &b), Ok)?;
    let output = args.output_type.unwrap_or(input);
    if formula.is_none() && output != input && output != DType::F32 {
        return Err(bad_input!(
            "{input} inputs give no {output} output: leave out --output-type, or add --as {output}"
        ));
    }
    let vectors = usize::from(a.is_vector()) + usize::from(b.is_vector());
    let [a_layout, b_layout] = layouts(args, &a, &b)?;
    // A column is computed as its transpose, which has the same elements in the same order.
    let [(a_name, a, a_layout), (b_name, b, b_layout)] = match b.is_vector() {
        true => [("B", b, b_layout.t()), ("A", a, a_layout.t())],
        false => [("A", a, a_layout), ("B", b, b_layout)],
    };
    let mut problem = Problem::new(input, a_layout, b_layout);
    let axes = Axes::new(problem.output_layout()?, vectors);
    let epilogue = formula.map(|formula| Epilogue::load(formula, &args.with, &axes)).transpose()?;
    if let Some(epilogue) = &epilogue {
        problem = problem.epilogue(|acc| epilogue.outline(acc));
    }
    let d_layout = problem.output_layout()?;
    let d_shape = axes.result(d_layout, epilogue.as_ref().map_or(0, Epilogue::rank));

    let machine = Machine::open(&args.on)?;
    let inputs = (a_layout.span() + b_layout.span()) * input.size() + epilogue.as_ref().map_or(0, Epilogue::bytes);
    let bytes = d_layout.span().saturating_mul(output.size()).saturating_add(inputs);
    memory::require(&machine.device, bytes, bytes)?;
    let (a, b) =
        (a.convert(a_name, input)?.upload(&machine.device)?, b.convert(b_name, input)?.upload(&machine.device)?);
    let operands = epilogue.as_ref().map_or(Ok(Vec::new()), |epilogue| epilogue.upload(&machine.device))?;
    let mut gemm = with_matrix!(&a, a => with_matrix!(&b, b => Gemm::new(a.view_as(a_layout)?, b.view_as(b_layout)?)));
    if let Some(epilogue) = &epilogue {
        gemm = gemm.epilogue(|acc| epilogue.expr(acc, &operands));
    }
    let mut d = Resident::zeros(&machine.device, output, d_layout.span())?;
    with_matrix!(&mut d, d => machine.direct(gemm, args.plan.unwrap_or_default()).run(d.view_as_mut(d_layout)?))?;
    let mut result = Host::zeros(output, d_layout.span())?;
    d.read(&mut result)?;

    output::write_file(&args.output, |file| npy::write(file, &d_shape, &result))?;
    let widened = if npy::stored_type(output) == output { "" } else { " widened to f32" };
    note!("wrote {}: {}, {output}{widened}", args.output.display(), sizes_or_scalar(&d_shape));
    Ok(())
}

/// A vector is a row on the left and a column on the right, whether or not it is transposed.
fn layouts(args: &Multiply, a: &Array, b: &Array) -> Result<[Layout; 2]> {
    let turned = |layout: Layout, turn| if turn { layout.t() } else { layout };
    let a_layout = turned(a.layout("A")?, args.transpose_a && !a.is_vector());
    let b_layout = turned(b.layout("B")?, args.transpose_b || b.is_vector());
    if shape(a_layout)[3] != shape(b_layout)[2] {
        return Err(mismatch(args, [a, b], [a_layout, b_layout]));
    }
    Ok([a_layout, b_layout])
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
