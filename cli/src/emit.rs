//! `anygemm emit`: prints the kernels or a header for a problem and a chip, without a device.

use std::path::Path;

use anygemm::Layout;

use crate::args::{Emit, Form};
use crate::case::Addend;
use crate::error::{Result, bad_input};
use crate::machine::{is_nvidia, is_vulkan};
use crate::output::{Destination, note};

pub fn run(args: &Emit) -> Result<()> {
    let destination = Destination::new(args.output.as_deref().unwrap_or(Path::new("-")))?;
    require_format(args, &destination)?;
    if matches!(args.form, Form::Spirv) && destination.is_terminal() {
        return Err(bad_input!("SPIR-V is binary: write it to a file with -o FILE, or to a pipe"));
    }
    if args.name.is_some() && !matches!(args.form, Form::Header) {
        return Err(bad_input!("--name names a header: add --form header, or leave it out"));
    }
    let mut case = args.problem.read()?.case()?;
    if args.column_major_output {
        case.d = column_major(case.d)?;
        if let Addend::Matrix(_, layout) = &mut case.c {
            *layout = column_major(*layout)?;
        }
    }
    let (problem, fixed) = (case.to_emit()?, args.plan.unwrap_or_default());
    let problem = if args.batch_invariant { problem.batch_invariant() } else { problem };
    let (plan, contents) = match args.form {
        Form::Kernel => {
            anygemm::emit(&problem, args.target, fixed).map(|source| (source.plan(), source.text().into()))?
        }
        Form::Spirv => {
            let source = anygemm::emit(&problem, args.target, fixed)?;
            (source.plan(), source.spirv()?)
        }
        Form::Header => {
            let header = anygemm::emit_header(args.name.as_deref().unwrap_or("gemm"), &problem, args.target, fixed)?;
            (header.plan(), header.text().into())
        }
    };
    note!("plan: {plan}");
    destination.write(|file| file.write_all(&contents))
}

/// Source files have many names, so only the extension of another kernel format or of data is refused.
fn require_format(args: &Emit, destination: &Destination) -> Result<()> {
    let (contents, extensions): (_, &[_]) = match args.form {
        Form::Kernel if is_nvidia(args.target) => ("an NVIDIA kernel", &["ptx"]),
        Form::Kernel if is_vulkan(args.target) => ("SPIR-V assembly", &["spvasm"]),
        Form::Kernel => ("an OpenCL kernel", &["cl"]),
        Form::Header if is_nvidia(args.target) => ("a CUDA header", &["cuh", "cu"]),
        Form::Header => ("an OpenCL header", &["h", "cl"]),
        Form::Spirv => ("SPIR-V", &["spv"]),
    };
    match destination.extension().as_deref() {
        Some(
            "ptx" | "cl" | "cu" | "cuh" | "spv" | "spvasm" | "cubin" | "fatbin" | "csv" | "tsv" | "json" | "npy"
            | "npz" | "safetensors",
        ) => destination.require_format(contents, extensions),
        _ => Ok(()),
    }
}

fn column_major(layout: Layout) -> Result<Layout> {
    Ok(Layout::row_major(layout.t().shape())?.t().at(layout.offset()))
}
