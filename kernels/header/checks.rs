//! What a header's body assumes of its arguments, in the C that CUDA and OpenCL share. `wide` is a 64-bit integer type.

use super::signature::{Matrix, Signature};
use crate::problem::{DType, Fault, MAX_EXTENT, Slot, method};
use crate::schedule::grid::Extent as _;

/// The tiles of one matrix.
fn matrix_tiles(signature: &Signature<'_>, wide: &str) -> String {
    let along = |size: &str, tile| format!("({wide}){size}").steps(tile);
    let [rows, columns] = signature.tile();
    format!("{} * {}", along("m", rows), along("n", columns))
}

/// The tiles of all matrices.
pub fn tiles(signature: &Signature<'_>, wide: &str) -> String {
    format!("{}{}", matrix_tiles(signature, wide), if signature.spec.batched { " * batch" } else { "" })
}

/// Each mistake in the arguments, as a condition and a message.
pub fn all(signature: &Signature<'_>, wide: &str) -> Vec<[String; 2]> {
    let (spec, most) = (signature.spec, i32::MAX);
    let range =
        |size| [format!("{size} < 0 || {size} > {MAX_EXTENT}"), format!("{size} must be from 0 to {MAX_EXTENT}")];
    let mut faults: Vec<_> = signature.sizes().map(range).collect();
    faults.push([
        format!(
            "{} > {most}{}",
            matrix_tiles(signature, wide),
            if spec.batched { " / (batch ? batch : 1)" } else { "" }
        ),
        format!("there are more than {most} tiles: multiply in blocks"),
    ]);
    if spec.sum_type.is_integer() && spec.sum_type != DType::I64 {
        let most = method::exact_depth(spec.inputs.map(|form| form.dtype));
        faults.push([format!("k > {most}"), format!("k must be at most {most}: emit the header for a larger one")]);
    }
    if spec.epilogue.graph.gated {
        faults.push(["n % 2".into(), "n must be even, since the epilogue pairs columns".into()]);
    }
    if spec.holds_rows() {
        let held = signature.tile()[1];
        faults.push([
            format!("n < 1 || n > {held}"),
            format!("n must be from 1 to {held}, since a tile reduces whole rows"),
        ]);
    }
    faults.extend(signature.matrices.iter().flat_map(|matrix| of_matrix(matrix, wide)));
    faults
}

/// A condition and a message for each fault that the body finds in the data, whose code is in `fault`.
pub fn of_data(faults: &[Fault]) -> Vec<[String; 2]> {
    let message = |fault| match fault {
        Fault::Range { output: 0, .. } => "a value does not fit the type of d".into(),
        Fault::Range { output, .. } => format!("a value does not fit the type of output{output}"),
        Fault::Overflow => "a whole number passes 64 bits".into(),
        _ => "an index in rows is negative, or not below table_rows".into(),
    };
    faults.iter().map(|&fault| [format!("fault == {}", fault.code()), message(fault)]).collect()
}

fn of_matrix(matrix: &Matrix, wide: &str) -> Vec<[String; 2]> {
    let (Matrix { name, vector, .. }, width) = (matrix, matrix.vector / matrix.dtype.bytes());
    let mut faults =
        vec![[format!("({wide}){name} & {}", vector - 1), format!("{name} must be aligned to {vector} bytes")]];
    if let Some(leading) = &matrix.leading {
        let length = matrix.length(matrix.inner);
        faults.push([format!("{leading} < {length}"), format!("{leading} must be at least {length}")]);
    }
    if let Some(stride) = &matrix.stride {
        faults.push([format!("{stride} < 0"), format!("{stride} must not be negative")]);
        if matches!(matrix.slot, Slot::Output(_)) {
            faults.push([format!("{stride} == 0 && batch > 1 && m && n"), format!("{stride} must not be 0")]);
        }
    }
    let line = matrix.extents[matrix.inner].map(|extent| extent.to_string());
    let multiples = line.iter().chain(matrix.strides()).filter(|_| width > 1);
    faults.extend(multiples.map(|number| {
        [format!("{number} % {width}"), format!("{number} must be a multiple of {width}, to keep {name} aligned")]
    }));
    faults
}
