//! `anygemm multiply`: reads two arrays, multiplies them as `numpy.matmul` would, applies any epilogue, and writes a
//! `.npy` file.

mod array;
mod axes;
mod epilogue;
mod factor;
mod gather;
mod npy;
mod tensors;

use anygemm::{DType, Layout, Problem};

use self::array::Array;
use self::axes::Axes;
pub use self::epilogue::Binding;
use self::epilogue::Epilogue;
use self::factor::Factor;
use self::gather::Gather;
use crate::args::{self, Multiply};
use crate::case::shape;
use crate::error::{Error, Result, bad_input};
use crate::input::Input;
use crate::machine::Machine;
use crate::memory::{self, Host};
use crate::output::{self, note, sizes_or_scalar};
use crate::resident;

pub fn run(args: &Multiply) -> Result<()> {
    if tensors::is_named_like_one(&args.output) {
        return Err(bad_input!("D is written in NumPy's format, not as {}: name a .npy file", args.output.display()));
    }
    let formula = args.epilogue.as_ref().map(|text| epilogue::parse(text, &args.with)).transpose()?;
    let (a, b) = (Array::read(&args.a)?, Array::read(&args.b)?);
    let input = args.convert.map_or_else(|| common_type(&a, &b), Ok)?;
    let output = args.output_type.unwrap_or(input.output()?);
    if formula.is_none() {
        input.require_output(output).map_err(|error| {
            let convert =
                if output.product(output) == Ok(output) { format!("--as {output}") } else { "--epilogue acc".into() };
            bad_input!("{error}, or add {convert}")
        })?;
    }
    let (a, b) = (a.read_as("A", input.types[0])?, b.read_as("B", input.types[1])?);
    let vectors = usize::from(a.is_vector()) + usize::from(b.is_vector());
    let ([a_layout, b_layout], [a_type, b_type]) = (layouts(args, &a, &b)?, input.types);
    let [a_sparse, b_sparse] = [args::Factor::A, args::Factor::B].map(|factor| args.sparse == Some(factor));
    let gather = gather(args, &a, a_layout)?;
    let a = Factor {
        name: "A",
        dtype: a_type,
        layout: a_layout,
        conjugate: args.conjugate_a,
        sparse: a_sparse,
        gather,
        array: a,
    };
    let b = Factor {
        name: "B",
        dtype: b_type,
        layout: b_layout,
        conjugate: args.conjugate_b,
        sparse: b_sparse,
        gather: None,
        array: b,
    };
    // A column is computed as its transpose, which has the same elements in the same order.
    let [left, right] = if b.array.is_vector() { [b.t(), a.t()] } else { [a, b] };
    let mut problem = Problem::new(left.dtype, left.outline(false), right.outline(true)).types(left.dtype, right.dtype);
    let axes = Axes::new(problem.output_layout()?, vectors);
    let epilogue = formula.map(|formula| Epilogue::load(formula, &args.with, &axes, input)).transpose()?;
    if let Some(epilogue) = &epilogue {
        problem = problem.epilogue(|acc| epilogue.outline(acc));
    }
    let d_layout = problem.output_layout()?;
    let d_shape = axes.result(d_layout, epilogue.as_ref().map_or(0, Epilogue::rank));

    let machine = Machine::open(&args.on)?;
    let inputs = left.bytes() + right.bytes() + epilogue.as_ref().map_or(0, Epilogue::bytes);
    let bytes = d_layout.span().saturating_mul(output.size()).saturating_add(inputs);
    memory::require(&machine.device, bytes, bytes)?;
    let (left, right) = (left.upload(&machine.device, false)?, right.upload(&machine.device, true)?);
    let operands = epilogue.as_ref().map_or(Ok(Vec::new()), |epilogue| epilogue.upload(&machine.device))?;
    let mut gemm = resident::product(left.side(), right.side())?.precision(input.precision);
    if let Some(epilogue) = &epilogue {
        gemm = gemm.epilogue(|acc| epilogue.expr(acc, &operands));
    }
    let mut d = resident::zeros(&machine.device, output, d_layout.span())?;
    machine.direct(gemm, args.plan.unwrap_or_default()).run(d.output(d_layout)?)?;
    let mut result = Host::zeros(output, d_layout.span())?;
    d.read(&mut result)?;

    output::Destination::new(&args.output)?.write(|file| npy::write(file, &d_shape, &result))?;
    let stored = match npy::stored_type(output) {
        same if same == output => String::new(),
        part if output.is_complex() => format!(" as a last axis of two {part}"),
        wider => format!(" widened to {wider}"),
    };
    note!("wrote {}: {}, {output}{stored}", args.output.display(), sizes_or_scalar(&d_shape));
    let fractions = epilogue.zip(args.epilogue.as_ref()).is_some_and(|(epilogue, text)| epilogue.has_fractions(text));
    if fractions && output.is_integer() && args.output_type.is_none() {
        let float = if output.is_complex() { DType::C32 } else { DType::F32 };
        note!(
            "note: the epilogue's values were rounded to {output}: add --output-type {float} to keep their fractions"
        );
    }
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

fn gather(args: &Multiply, a: &Array, layout: Layout) -> Result<Option<Gather>> {
    match &args.gather_rows {
        None => Ok(None),
        Some(_) if a.is_vector() => {
            Err(bad_input!("A is a vector, which has no rows to gather: reshape it to a matrix"))
        }
        Some(_) if args.sparse == Some(args::Factor::A) => {
            Err(bad_input!("the rows of a compressed A cannot be gathered: leave out --sparse a or --gather-rows"))
        }
        Some(path) => Gather::read(path, layout).map(Some),
    }
}

/// Precision is never lowered unasked.
fn common_type(a: &Array, b: &Array) -> Result<Input> {
    let stored = Input::all().find(|input| input.types.map(Some) == [a.scalar.dtype(), b.scalar.dtype()]);
    stored.ok_or_else(|| {
        let pairs: Vec<_> = Input::all().map(|input| input.to_string()).collect();
        bad_input!(
            "A holds {} and B holds {}, but only these types and pairs can be multiplied: {}; convert them, as with \
             --as f32",
            a.scalar,
            b.scalar,
            pairs.join(", ")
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
