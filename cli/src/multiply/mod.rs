//! `anygemm multiply`: reads two arrays, multiplies them as `numpy.matmul` would, applies any epilogue, and writes a
//! `.npy` file.

mod array;
mod axes;
mod batch;
mod compute;
mod convert;
mod digits;
mod epilogue;
mod factor;
mod files;
mod gather;
mod product;
mod promote;
mod quantised;
mod scalar;

use anygemm::DType;

use self::array::Array;
use self::batch::Merger;
use self::compute::Computation;
use self::epilogue::Epilogue;
use self::factor::Factor;
use self::files::npy;
use self::product::Product;
use crate::args::Multiply;
use crate::error::{Result, bad_input};
use crate::machine::Machine;
use crate::output::{Destination, note, sizes_or_scalar};

pub fn run(args: &Multiply) -> Result<()> {
    let destination = Destination::new(&args.output)?;
    destination.require_format("D", &["npy"])?;
    if destination.is_terminal() {
        return Err(bad_input!("D is binary: write it to a .npy file with -o FILE, or to a pipe"));
    }
    let d = multiply(args)?;
    destination.write(|file| npy::write(file, &d.shape, &d.elements))?;
    let stored = match npy::stored_type(d.dtype()) {
        same if same == d.dtype() => String::new(),
        part if d.dtype().is_complex() => format!(" as a last axis of two {part}"),
        wider => format!(" widened to {wider}"),
    };
    note!("wrote {}: {}, {}{stored}", args.output.display(), sizes_or_scalar(&d.shape), d.dtype());
    Ok(())
}

/// D in C order. The files and the formulas are checked before the device is opened.
fn multiply(args: &Multiply) -> Result<Array> {
    let formulas = epilogue::parse(&args.epilogue, &args.with)?;
    let Product { factors, axes, has_wide_integers } = Product::read(args)?;
    let dtype = if factors.iter().any(digits::are_needed) { DType::I8 } else { factors[0].array.dtype() };
    let epilogue = Epilogue::load(formulas, &args.with, &axes, dtype)?;

    let merger = Merger::new(&axes.batch, factors.iter().flat_map(Factor::arrays).chain(epilogue.arrays()));
    let ([left, right], epilogue) = (factors.map(|factor| factor.merged(&merger)), epilogue.merged(&merger)?);
    let (factors, shape) = ([left?, right?], [&merger.batch()[..], &axes.matrix].concat());
    let layout = epilogue.layout(dtype, &shape)?;
    let (d_batch, &d_matrix) = layout.shape().split_last_chunk().expect("a result has rows and columns");
    let stored = if d_batch.is_empty() { vec![1; axes.batch.len()] } else { axes.batch.clone() };
    let varying: Vec<_> =
        epilogue.batch(dtype, &axes.batch).into_iter().zip(&stored).map(|(size, &stored)| size.min(stored)).collect();

    let machine = &Machine::open(&args.on)?;
    let d = Computation { args, machine, epilogue: &epilogue, has_wide_integers }.run(factors, shape)?;
    axes.result(d, [&stored, &varying], d_matrix, epilogue.rank())
}
