//! Prints a routine as a CUDA C++ header. Its body is one block of inline PTX, with registers and labels of its own.

use super::chips::Architecture;
use super::instructions::STAGE_ALIGNMENT;
use super::operations::untyped;
use super::printer::statements;
use crate::header::{Dialect, Kind, Routine, lines, written};
use crate::ir::Type;
use crate::ir::text::list;
use crate::problem::DType;

const CUDA: Dialect = Dialect {
    template: include_str!("header.cuh"),
    type_name,
    constant: |_, name, value| format!("[[maybe_unused]] constexpr int {name} = {value};"),
};

pub fn print(routine: &Routine<'_>) -> String {
    let architecture = super::architecture(routine.spec());
    let (parameters, [major, minor]) = (routine.signature.parameters(), architecture.capability);
    let names = ["tile"].into_iter().chain(parameters.iter().map(|parameter| parameter.name.as_str()));
    let operands = routine
        .function
        .parameters
        .iter()
        .zip(names)
        .map(|(value, name)| format!("\"{}\"({name})", constraint(value.ty)));
    let elsewhere = routine.signature.matrices.iter().map(|matrix| &matrix.name);
    let elsewhere =
        elsewhere.map(|name| [format!("{name} && !__isGlobal({name})"), format!("{name} must be in global memory")]);
    let own = [
        ("body", assembly(routine, architecture)),
        ("operands", list(operands)),
        ("space_checks", routine.refusals(elsewhere)),
        ("architecture", (100 * major + 10 * minor).to_string()),
        ("capability", format!("sm_{major}{minor}")),
        ("shared_alignment", STAGE_ALIGNMENT.to_string()),
    ];
    routine.fill(&CUDA, &own)
}

/// The body as string literals. Operand 0 is the address of shared memory, and the parameters follow.
fn assembly(routine: &Routine<'_>, architecture: &Architecture) -> String {
    let mut start = vec!["{ .reg .b32 scratch; mov.b32 scratch, %0;".to_string()];
    for (value, operand) in routine.function.parameters.iter().zip(1..) {
        let ty = untyped(value.ty);
        let copy = if value.ty == Type::Global { "cvta.to.global.u64".into() } else { format!("mov.{ty}") };
        start.push(format!(".reg .{ty} {value}; {copy} {value}, %{operand};"));
    }
    let body = written(|text| statements(text, architecture, &mut 0, &routine.function.body));
    let body = body.replace('%', "%%").replace('"', "\\\"");
    lines(start.iter().map(String::as_str).chain(body.lines()).chain(["}"]).map(|line| format!("\"{line}\\n\"")))
}

fn constraint(ty: Type) -> char {
    match ty {
        Type::U64 | Type::I64 | Type::Global => 'l',
        Type::F32 => 'f',
        Type::F64 => 'd',
        _ => 'r',
    }
}

fn type_name(kind: Kind) -> String {
    match kind {
        Kind::Size => "int".into(),
        Kind::Stride => "long long".into(),
        Kind::Input(dtype) => format!("const {}*", element(dtype)),
        Kind::Output(dtype) => format!("{}*", element(dtype)),
        Kind::Number(dtype) => element(dtype),
    }
}

fn element(dtype: DType) -> String {
    let (real, vector) = match dtype.part() {
        DType::Bf16 => ("__nv_bfloat16", "__nv_bfloat16"),
        DType::F16 => ("__half", "__half"),
        DType::E4m3 => ("__nv_fp8_e4m3", "__nv_fp8_e4m3"),
        DType::E5m2 => ("__nv_fp8_e5m2", "__nv_fp8_e5m2"),
        DType::F32 => ("float", "float"),
        DType::F64 => ("double", "double"),
        DType::I8 => ("signed char", "char"),
        DType::U8 => ("unsigned char", "uchar"),
        DType::I32 => ("int", "int"),
        DType::U32 => ("unsigned", "uint"),
        DType::I64 => ("long long", "longlong"),
        other => unreachable!("no matrix of a header has parts of {other}"),
    };
    if dtype.is_complex() { format!("{vector}2") } else { real.into() }
}
