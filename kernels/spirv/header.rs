//! Prints a routine as an OpenCL C header.

use super::printer::{NO_CONTRACTION, PRELUDE, name, statements};
use crate::header::{Dialect, Kind, Routine, lines, written};
use crate::problem::DType;

const OPENCL: Dialect = Dialect {
    template: include_str!("header.cl"),
    type_name,
    constant: |header, name, value| format!("#define {header}_{name} {value}"),
};

/// The prelude's functions, of which each header has its own, and its macros.
const FUNCTIONS: [&str; 8] = ["from_f16", "to_f16", "to_bf16", "shuffle_bytes", "dot_ss", "dot_su", "dot_us", "dot_uu"];
const MACROS: [&str; 3] = ["DOT", "pace_arrive", "pace_wait"];

pub fn print(routine: &Routine<'_>) -> String {
    let parameters = routine.signature.parameters();
    let names = ["tile"].into_iter().chain(parameters.iter().map(|parameter| parameter.name.as_str()));
    let body = written(|text| {
        text.block("", |text| {
            text.line(NO_CONTRACTION);
            for (value, given) in routine.function.parameters.iter().zip(names) {
                text.line(format_args!("{0} {value} = ({0}){given};", name(value.ty)));
            }
            statements(text, &routine.function.body);
        });
    });
    let size = format!("reqd_work_group_size({}, 1, 1)", routine.kernel.threads);
    let attributes = [size].into_iter().chain(super::attributes(routine.spec()));
    let own = [
        (
            "attributes",
            attributes.map(|attribute| format!("__attribute__(({attribute}))")).collect::<Vec<_>>().join(" "),
        ),
        ("renames", lines(FUNCTIONS.map(|function| format!("#define {function} {}_{function}", routine.name)))),
        ("prelude", PRELUDE.into()),
        ("body", body),
        ("undefines", lines(FUNCTIONS.iter().chain(&MACROS).map(|word| format!("#undef {word}")))),
    ];
    routine.fill(&OPENCL, &own)
}

fn type_name(kind: Kind) -> String {
    match kind {
        Kind::Size => "int".into(),
        Kind::Stride => "long".into(),
        Kind::Input(dtype) => format!("const __global {}*", element(dtype)),
        Kind::Output(dtype) => format!("__global {}*", element(dtype)),
        Kind::Number(dtype) => element(dtype),
    }
}

/// The OpenCL type of an element. A float that OpenCL lacks is an integer of its bits.
fn element(dtype: DType) -> String {
    let part = match dtype.part() {
        DType::Bf16 => "ushort",
        DType::F16 => "half",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I8 => "char",
        DType::U8 | DType::E4m3 | DType::E5m2 => "uchar",
        DType::I32 => "int",
        DType::U32 => "uint",
        DType::I64 => "long",
        other => unreachable!("no matrix of a header has parts of {other}"),
    };
    format!("{part}{}", if dtype.is_complex() { "2" } else { "" })
}
