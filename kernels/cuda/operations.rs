//! The IR's types and operations in PTX.

use super::chips::Architecture;
use crate::ir::{Type, Value};
use crate::problem::DType;
use crate::problem::op::Op;

pub fn name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "pred",
        Type::U16 => "u16",
        Type::U32 | Type::Shared => "u32",
        Type::U64 | Type::Global | Type::Blob(_) => "u64",
        Type::I32 => "s32",
        Type::I64 => "s64",
        Type::F32 => "f32",
        Type::F64 => "f64",
        Type::Native(name) => name,
        Type::Matrix(_) => unreachable!("PTX holds a matrix in plain registers"),
    }
}

/// Integers are declared as plain bits, which instructions of every type accept.
pub fn untyped(ty: Type) -> String {
    name(ty).replace(['u', 's'], "b")
}

fn operand(value: Value) -> String {
    match (value.constant(), value.ty) {
        (Some(bits), Type::F32) => format!("0f{bits:08x}"),
        (Some(bits), Type::F64) => format!("0d{bits:016x}"),
        _ => value.to_string(),
    }
}

pub fn instruction(architecture: &Architecture, result: Value, op: Op, operands: &[Value]) -> String {
    let mut x: Vec<_> = operands.iter().copied().map(operand).collect();
    let (ty, bits, float) = (name(result.ty), untyped(result.ty), result.ty.is_float());
    let (single, ampere) = (result.ty == Type::F32, architecture.is_at_least([8, 0]));
    // An explicit rounding mode also forbids fusing.
    let rounded = if float { format!("rn.{ty}") } else { ty.into() };
    let extreme = if op == Op::Min { "min" } else { "max" };
    let opcode = match op {
        Op::Copy => format!("mov.{ty}"),
        Op::Add => format!("add.{rounded}"),
        Op::Sub => format!("sub.{rounded}"),
        Op::Mul if float => format!("mul.{rounded}"),
        Op::Mul => format!("mul.lo.{ty}"),
        Op::MulHigh => format!("mul.hi.{ty}"),
        Op::Div if single => "div.full.f32".into(),
        Op::Div => format!("div.{rounded}"),
        Op::Rem => format!("rem.{ty}"),
        Op::Min | Op::Max if !float => format!("{extreme}.{ty}"),
        Op::Min | Op::Max if single && ampere => format!("{extreme}.NaN.f32"),
        Op::Min | Op::Max => {
            let (both, nan) = (x.join(", "), operand(Value::number(result.ty, f64::NAN)));
            let choose = format!("{extreme}.{ty} {result}, {both}; @either mov.{ty} {result}, {nan};");
            return format!("{{ .reg .pred either; setp.nan.{ty} either, {both}; {choose} }}");
        }
        Op::Negate => format!("neg.{ty}"),
        Op::Abs => format!("abs.{ty}"),
        Op::Round => format!("cvt.rni.{ty}.{ty}"),
        Op::Exp2 => "ex2.approx.ftz.f32".into(),
        Op::Log2 => "lg2.approx.f32".into(),
        Op::Sqrt => if single { "sqrt.approx.f32" } else { "sqrt.rn.f64" }.into(),
        Op::Reciprocal => if single { "rcp.approx.ftz.f32" } else { "rcp.rn.f64" }.into(),
        Op::And => format!("and.{bits}"),
        Op::Or => format!("or.{bits}"),
        Op::Xor => format!("xor.{bits}"),
        Op::Not => "not.pred".into(),
        Op::ShiftLeft => "shl.b32".into(),
        Op::ShiftRight if result.ty == Type::I64 => "shr.s64".into(),
        Op::ShiftRight => "shr.u32".into(),
        Op::Less => format!("setp.lt.{}", name(operands[0].ty)),
        Op::Equal => format!("setp.eq.{}", name(operands[0].ty)),
        Op::Fma => format!("fma.{rounded}"),
        Op::Widen => "cvt.u64.u32".into(),
        Op::Bitcast => "mov.b32".into(),
        Op::Convert if !float && !operands[0].ty.is_float() => format!("cvt.{ty}.{}", name(operands[0].ty)),
        // From or to 64 bits, NaN would give the least integer.
        Op::Convert if !float && (operands[0].ty == Type::F64 || result.ty == Type::I64) => {
            let from = name(operands[0].ty);
            let convert = format!("cvt.rni.{ty}.{from} {result}, {}; @nan mov.{bits} {result}, 0;", x[0]);
            return format!("{{ .reg .pred nan; setp.nan.{from} nan, {0}, {0}; {convert} }}", x[0]);
        }
        Op::Convert if !float => format!("cvt.rni.{ty}.f32"),
        // A GeForce converts 64 bits as slowly as it computes in f64, so a number that fits in 32 avoids that.
        Op::Convert if single && operands[0].ty == Type::I64 => {
            let fits = format!("cvt.s32.s64 low, {0}; cvt.s64.s32 back, low; setp.eq.s64 fits, back, {0};", x[0]);
            let convert = format!("@fits cvt.rn.f32.s32 {result}, low; @!fits cvt.rn.f32.s64 {result}, {};", x[0]);
            return format!("{{ .reg .b32 low; .reg .b64 back; .reg .pred fits; {fits} {convert} }}");
        }
        Op::Convert if !single && operands[0].ty == Type::F32 => "cvt.f64.f32".into(),
        Op::Convert => format!("cvt.{rounded}.{}", name(operands[0].ty)),
        Op::Word(0) => return format!("{{ .reg .b32 high; mov.b64 {{{result}, high}}, {}; }}", x[0]),
        Op::Word(_) => return format!("{{ .reg .b32 low; mov.b64 {{low, {result}}}, {}; }}", x[0]),
        Op::Join if result.ty == Type::Global => {
            return format!("mov.b64 {result}, {{{}}}; cvta.to.global.u64 {result}, {result};", x.join(", "));
        }
        Op::Join => return format!("mov.b64 {result}, {{{}}};", x.join(", ")),
        Op::Permute(bytes) => {
            x.push(format!("{bytes:#x}"));
            "prmt.b32".into()
        }
        Op::LeadingZeros => "clz.b32".into(),
        Op::Shuffle => "prmt.b32".into(),
        Op::Dot(signed) => format!("dp4a.{}", signed.map(|signed| if signed { "s32" } else { "u32" }).join(".")),
        Op::Select => {
            x.rotate_left(1);
            format!("selp.{ty}")
        }
        Op::Pack(dtype) if ampere => {
            x.reverse();
            format!("cvt.rn.{dtype}x2.f32")
        }
        Op::Pack(dtype) => {
            let [low, high] = [("low", &x[0]), ("high", &x[1])].map(|(half, value)| round_to_half(dtype, half, value));
            return format!("{{ .reg .b16 low, high; {low} {high} mov.b32 {result}, {{low, high}}; }}");
        }
        Op::FromF16 => {
            return format!("{{ .reg .b16 low, high; mov.b32 {{low, high}}, {}; cvt.f32.f16 {result}, low; }}", x[0]);
        }
        Op::FetchAdd => return format!("atom.relaxed.gpu.global.add.u32 {result}, [{}], {};", x[0], x[1]),
        Op::Exchange => return format!("atom.relaxed.gpu.global.exch.b32 {result}, [{}], {};", x[0], x[1]),
        Op::ThreadIndex => return format!("mov.u32 {result}, %tid.x;"),
        Op::BlockIndex => return format!("mov.u32 {result}, %ctaid.x;"),
        Op::BlockCount => return format!("mov.u32 {result}, %nctaid.x;"),
        Op::SharedBase => return format!("mov.u32 {result}, scratch;"),
    };
    format!("{opcode} {result}, {};", x.join(", "))
}

/// Before Ampere there is no conversion of pairs, and none to bf16. The carry would turn some NaNs into numbers.
fn round_to_half(dtype: DType, half: &str, value: &str) -> String {
    match dtype {
        DType::F16 => format!("cvt.rn.f16.f32 {half}, {value};"),
        _ => format!(
            "{{ .reg .b32 bits, odd; .reg .pred nan; mov.b32 bits, {value}; bfe.u32 odd, bits, 16, 1; \
             add.u32 bits, bits, odd; add.u32 bits, bits, 0x7fff; shr.u32 bits, bits, 16; \
             setp.nan.f32 nan, {value}, {value}; @nan mov.b32 bits, 0x7fff; cvt.u16.u32 {half}, bits; }}"
        ),
    }
}
