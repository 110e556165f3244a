//! Formats the error message for a fault, for the GPUs and the CPU alike.

use kernels::problem::slot::output_name;
use kernels::problem::{DType, Error, Fault, Placement, Product, Ragged, Slot};

/// The error for a fault in a call of `product`. `bits` are those of the offending value.
pub fn error(product: &Product, fault: Fault, bits: u64) -> Error {
    let (line, lines) = match product.method.ragged {
        Some(Ragged::Depths { .. }) => ("column", product.depth),
        _ => ("row", product.shape[2]),
    };
    let whole = bits.cast_signed();
    let matrix = |slot| -> (String, Placement) {
        match slot {
            Slot::Output(output) => (output_name(output), product.outputs[output]),
            Slot::A => ("A".into(), product.a),
            _ => ("B".into(), product.b),
        }
    };
    let outside = |slot, axis: usize| {
        let ((name, placement), [one, many]) =
            (matrix(slot), [["matrix", "matrices"], ["row", "rows"], ["column", "columns"]][axis - 1]);
        let verb = if matches!(slot, Slot::Output(_)) { "scatters to" } else { "gathers" };
        let count = placement.shape[axis];
        format!("{verb} {one} {whole} of {name}, whose {many} number {count}: correct the index, or ask for padding()")
    };
    let what = match fault {
        Fault::Line(slot) => outside(slot, if slot == Slot::B { 3 } else { 2 }),
        Fault::Matrix(slot) => outside(slot, 1),
        Fault::Null(slot) => {
            format!("has a null pointer for matrix {whole} of {}: correct it, or ask for padding()", matrix(slot).0)
        }
        Fault::GroupSize => format!("has a group of {whole} {line}s of A: correct the groups, or ask for padding()"),
        Fault::GroupEnd => {
            format!(
                "has a group that ends at {line} {whole}, but A has {lines}: correct the groups, or ask for padding()"
            )
        }
        Fault::Unproved => format!(
            "cannot be emulated accurately near row {} and column {}, whose elements span too many powers of two for a \
             chip without f64: scale the operands, or use the CPU",
            bits as u32,
            bits >> 32
        ),
        Fault::Overflow => format!(
            "computes a whole number of about {:.3e} in its epilogue, which passes 64 bits: cast an operand to a float",
            f32::from_bits(bits as u32)
        ),
        Fault::Range { output, from: DType::F64 }
            if matrix(Slot::Output(output)).1.dtype.part() == DType::I64
                && f64::from_bits(bits).abs() < i64::MAX as f64 =>
        {
            format!(
                "gives about {:?} in floats, whose last digits are lost, for the i64 {}: use whole numbers alone, or a float type",
                f64::from_bits(bits),
                output_name(output)
            )
        }
        Fault::Range { output, from } => {
            let (name, Placement { dtype, .. }) = matrix(Slot::Output(output));
            let (value, wider) = match from {
                DType::F32 => (format!("{:?}", f32::from_bits(bits as u32)), "a float type"),
                DType::F64 => (format!("{:?}", f64::from_bits(bits)), "a float type"),
                _ if whole < 0 && dtype == DType::U32 => (whole.to_string(), "a signed type"),
                _ => (whole.to_string(), "64 bits"),
            };
            format!(
                "gives {value}, which {name} cannot hold as {dtype}: give it {wider}, or cast the value to clamp it"
            )
        }
    };
    Error::fault(what).about(format_args!("the {product} product "))
}
