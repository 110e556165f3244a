//! Prints recorded kernels as one self-contained OpenCL C program. It is OpenCL C 1.2, except that a fence or an
//! atomic addition needs 3.0.

use crate::ir::text::{Text, list};
use crate::ir::{Function, Scope, Statement, Type, Value};
use crate::problem::op::Op;
use crate::tile::{Kernel, Spec};

/// A multiply and an add fuse only where the kernel says fma.
pub const NO_CONTRACTION: &str = "#pragma OPENCL FP_CONTRACT OFF";
pub const PRELUDE: &str = include_str!("prelude.cl");

pub fn print(spec: &Spec, kernels: &[(Kernel, Function)]) -> String {
    let mut text = Text::default();
    text.line(format_args!("{NO_CONTRACTION}\n\n{PRELUDE}"));
    for (kernel, function) in kernels {
        let parameters = list(function.parameters.iter().map(|value| format!("{} {value}", name(value.ty))));
        text.line(format_args!("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", kernel.threads));
        if kernel.pass.is_gemm() {
            super::attributes(spec).for_each(|attribute| text.line(format_args!("__attribute__(({attribute}))")));
        }
        text.block(format_args!("void {}({parameters}) ", kernel.pass.name()), |text| {
            text.line(format_args!("__local uint4 scratch[{}];", kernel.shared_bytes.div_ceil(16).max(1)));
            statements(text, &function.body);
        });
    }
    text.finish()
}

pub fn name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U16 => "ushort",
        Type::U32 => "uint",
        Type::U64 => "ulong",
        Type::I32 => "int",
        Type::I64 => "long",
        Type::F32 => "float",
        Type::F64 => "double",
        Type::Global => "__global uchar*",
        Type::Shared => "__local uchar*",
        Type::Native(name) => name,
        Type::Blob(_) | Type::Matrix(_) => unreachable!("no OpenCL primitive uses {ty:?}"),
    }
}

fn operand(value: Value) -> String {
    match (value.constant(), value.ty) {
        (Some(bits), Type::F32) => format!("as_float({bits:#x}u)"),
        (Some(bits), Type::F64) => format!("as_double({bits:#x}ul)"),
        (Some(bits), Type::I32) => format!("as_int({bits}u)"),
        (Some(bits), Type::I64) => format!("as_long({bits}ul)"),
        (Some(bits), Type::U32) => format!("{bits}u"),
        (Some(bits), Type::U64) => format!("{bits}ul"),
        _ => value.to_string(),
    }
}

/// The memory at `address` as one variable of `bytes`, and that variable's type.
fn place(address: Value, bytes: u32) -> (String, &'static str) {
    let ty = ["uchar", "ushort", "uint", "uint2", "uint4"][bytes.ilog2() as usize];
    let space = if address.ty == Type::Global { "__global" } else { "__local" };
    (format!("*({space} {ty}*){address}"), ty)
}

fn guarded(guard: Value) -> String {
    if guard.constant().is_some() { String::new() } else { format!("if ({guard}) ") }
}

pub fn statements(text: &mut Text, mut body: &[Statement]) {
    while let [statement, rest @ ..] = body {
        body = rest;
        match statement {
            Statement::Declare(value) => match rest {
                [Statement::Set { result, op, operands }, rest @ ..] if result == value => {
                    text.line(format_args!("{} {value} = {};", name(value.ty), expression(value.ty, *op, operands)));
                    body = rest;
                }
                _ => text.line(format_args!("{} {value};", name(value.ty))),
            },
            Statement::Set { result, op, operands } => {
                text.line(format_args!("{result} = {};", expression(result.ty, *op, operands)));
            }
            Statement::Load { words, from, bytes, guard } => {
                let ((place, ty), guard) = (place(*from, *bytes), guarded(*guard));
                if let [word] = words[..] {
                    text.line(format_args!("{guard}{word} = {place};"));
                } else {
                    let parts: String =
                        words.iter().zip(0..).map(|(word, lane)| format!(" {word} = t.s{lane};")).collect();
                    text.line(format_args!("{guard}{{ {ty} t = {place};{parts} }}"));
                }
            }
            Statement::Store { words, to, bytes, guard } => {
                let ((place, ty), words) = (place(*to, *bytes), list(words.iter().copied().map(operand)));
                text.line(format_args!("{}{place} = ({ty})({words});", guarded(*guard)));
            }
            Statement::If { condition, then, otherwise } => {
                text.block(format_args!("if ({condition}) "), |text| statements(text, then));
                if !otherwise.is_empty() {
                    text.block("else ", |text| statements(text, otherwise));
                }
            }
            Statement::Loop { body, again } => text.block("for (;;) ", |text| {
                statements(text, body);
                text.line(format_args!("if (!{again}) break;"));
            }),
            Statement::Barrier(Scope::Shared) => text.line("barrier(CLK_LOCAL_MEM_FENCE);"),
            Statement::Barrier(Scope::All) => text.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"),
            Statement::Fence => {
                text.line("atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device);");
            }
            Statement::Collective { .. } => unreachable!("OpenCL C has intrinsics for that"),
            Statement::Intrinsic(code) => text.line(format_args!("{code};")),
            Statement::Model(_) => {}
        }
    }
}

fn expression(ty: Type, op: Op, operands: &[Value]) -> String {
    let x: Vec<_> = operands.iter().copied().map(operand).collect();
    let infix = |symbol: &str| format!("{} {symbol} {}", x[0], x[1]);
    let call = |function: &str| format!("{function}({})", x.join(", "));
    let ordered = |sign: &str| format!("{0} {sign} {1} || isnan({0}) ? {0} : {1}", x[0], x[1]);
    let is_signed = matches!(ty, Type::I32 | Type::I64);
    match op {
        Op::Copy => x[0].clone(),
        // A signed overflow would be undefined.
        Op::Add | Op::Sub | Op::Mul if is_signed => {
            let symbol = [(Op::Add, "+"), (Op::Sub, "-")].into_iter().find(|&(other, _)| other == op);
            let (ty, symbol) = (name(ty), symbol.map_or("*", |(_, symbol)| symbol));
            format!("as_{ty}(as_u{ty}({}) {symbol} as_u{ty}({}))", x[0], x[1])
        }
        Op::Add => infix("+"),
        Op::Sub => infix("-"),
        Op::Mul => infix("*"),
        Op::Div => infix("/"),
        Op::Rem => infix("%"),
        Op::And => infix("&"),
        Op::Or => infix("|"),
        // The claim's alignment holds for its offset, but perhaps not for its address.
        Op::Xor if ty == Type::Shared => {
            format!("(__local uchar*)scratch + ((uint)({} - (__local uchar*)scratch) ^ {})", x[0], x[1])
        }
        Op::Xor => infix("^"),
        Op::ShiftLeft => infix("<<"),
        Op::ShiftRight => infix(">>"),
        Op::Less => infix("<"),
        Op::Equal => infix("=="),
        Op::Not => format!("!{}", x[0]),
        Op::Select => format!("{} ? {} : {}", x[0], x[1], x[2]),
        Op::MulHigh => call("mul_hi"),
        // fmin and fmax would drop a NaN.
        Op::Min if ty.is_float() => ordered("<"),
        Op::Max if ty.is_float() => ordered(">"),
        Op::Min => call("min"),
        Op::Max => call("max"),
        Op::Negate => format!("-{}", x[0]),
        // A compiler may take abs() of the least integer for undefined.
        Op::Abs if is_signed => format!("{0} < 0 ? as_{1}(-as_u{1}({0})) : {0}", x[0], name(ty)),
        Op::Abs => call("fabs"),
        Op::Round => call("rint"),
        Op::Exp2 => call("exp2"),
        Op::Log2 => call("log2"),
        Op::Sqrt => call("sqrt"),
        Op::Reciprocal => format!("1.0f / {}", x[0]),
        Op::Fma => call("fma"),
        Op::Widen => call("(ulong)"),
        Op::Bitcast => call(&format!("as_{}", name(ty))),
        Op::Convert if ty.is_float() => call(&format!("convert_{}_rte", name(ty))),
        Op::Convert if !operands[0].ty.is_float() => call("(long)"),
        // NVIDIA's driver saturates an f64 NaN to the least integer.
        Op::Convert => format!("isnan({0}) ? 0 : convert_{1}_sat_rte({0})", x[0], name(ty)),
        Op::Word(word) => format!("as_uint2({}).s{word}", x[0]),
        Op::Join if ty == Type::Global => format!("({})as_ulong((uint2)({}, {}))", name(ty), x[0], x[1]),
        Op::Join => format!("as_{}((uint2)({}, {}))", name(ty), x[0], x[1]),
        Op::Permute(bytes) => {
            format!("as_uint(as_uchar8((uint2)({}, {})).s{:04x})", x[0], x[1], reversed_digits(bytes))
        }
        Op::LeadingZeros => call("clz"),
        Op::Shuffle => call("shuffle_bytes"),
        Op::Dot(signed) => {
            let [a, b] = signed.map(|signed| if signed { 's' } else { 'u' });
            format!("as_{}(dot_{a}{b}({}, {}) + as_uint({}))", name(ty), x[0], x[1], x[2])
        }
        Op::FromF16 => call("from_f16"),
        Op::Pack(dtype) => format!("to_{dtype}({}) | to_{dtype}({}) << 16", x[0], x[1]),
        Op::FetchAdd => format!(
            "atomic_fetch_add_explicit((volatile __global atomic_uint*){}, {}, memory_order_relaxed, memory_scope_device)",
            x[0], x[1]
        ),
        Op::Exchange => format!("atomic_xchg((volatile __global uint*){}, {})", x[0], x[1]),
        Op::ThreadIndex => "(uint)get_local_id(0)".into(),
        Op::BlockIndex => "(uint)get_group_id(0)".into(),
        Op::BlockCount => "(uint)get_num_groups(0)".into(),
        Op::SharedBase => "(__local uchar*)scratch".into(),
    }
}

/// A swizzle names the lowest byte first.
fn reversed_digits(digits: u32) -> u32 {
    (0..4).fold(0, |reversed, digit| reversed << 4 | (digits >> (4 * digit) & 0xf))
}
