//! Prints recorded kernels as one PTX module.

use super::chips::Architecture;
use super::instructions::{SEND_PTX_VERSION, STAGE_ALIGNMENT, TENSOR_MAP_ALIGNMENT};
use crate::kernels::frame::Kernel;
use crate::kernels::ir::{Function, Op, Statement, Type, Value};
use crate::kernels::spec::Spec;
use crate::kernels::text::{Text, list};

pub fn print(spec: &Spec, architecture: &Architecture, kernels: &[(Kernel, Function)]) -> String {
    let mut text = Text::default();
    let version = if spec.cluster_holds_rows() { SEND_PTX_VERSION } else { architecture.ptx_version };
    text.line(format_args!(".version {version}\n.target {}\n.address_size 64\n", spec.target));
    text.line(format_args!(".extern .shared .align {STAGE_ALIGNMENT} .b8 scratch[];"));
    let mut labels = 0;
    for (kernel, function) in kernels {
        let parameters = list(function.parameters.iter().map(|value| match value.ty {
            Type::Blob(bytes) => format!(".param .align {TENSOR_MAP_ALIGNMENT} .b8 {value}_in[{bytes}]"),
            ty => format!(".param .{} {value}_in", name(ty)),
        }));
        text.line(format_args!("\n.visible .entry {}({parameters})", kernel.pass.name()));
        text.line(format_args!(".maxntid {}, 1, 1\n.minnctapersm 1", kernel.threads));
        if kernel.pass.is_gemm() && spec.cluster_size() > 1 {
            text.line(format_args!(".explicitcluster\n.reqnctapercluster {}, 1, 1", spec.cluster_size()));
        }
        text.block("", |text| {
            for value in &function.parameters {
                text.line(format_args!(".reg .{} {value};", untyped(value.ty)));
                text.line(match value.ty {
                    Type::Blob(_) => format!("mov.u64 {value}, {value}_in; cvta.param.u64 {value}, {value};"),
                    Type::Global => format!("ld.param.u64 {value}, [{value}_in]; cvta.to.global.u64 {value}, {value};"),
                    ty => format!("ld.param.{} {value}, [{value}_in];", name(ty)),
                });
            }
            statements(text, &mut labels, &function.body);
            text.line("ret;");
        });
    }
    text.finish()
}

fn name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "pred",
        Type::U16 => "u16",
        Type::U32 | Type::Shared => "u32",
        Type::U64 | Type::Global | Type::Blob(_) => "u64",
        Type::F32 => "f32",
        Type::Native(name) => name,
    }
}

/// Integers are declared as plain bits, which instructions of every type accept.
fn untyped(ty: Type) -> String {
    name(ty).replace('u', "b")
}

fn operand(value: Value) -> String {
    match (value.constant(), value.ty) {
        (Some(bits), Type::F32) => format!("0f{bits:08x}"),
        _ => value.to_string(),
    }
}

/// The guard, the state space and type, and the registers of an access.
fn access(address: Value, bytes: u32, words: &[Value], guard: Value) -> [String; 3] {
    let space = if address.ty == Type::Global { "global" } else { "shared" };
    let ty = ["u16", "u32", "v2.u32", "v4.u32"][bytes.ilog2() as usize - 1];
    let guard = if guard.constant().is_some() { String::new() } else { format!("@{guard} ") };
    let registers = if let [word] = words { word.to_string() } else { format!("{{{}}}", list(words)) };
    [guard, format!("{space}.{ty}"), registers]
}

fn statements(text: &mut Text, labels: &mut u32, body: &[Statement]) {
    for statement in body {
        match statement {
            Statement::Declare(value) => text.line(format_args!(".reg .{} {value};", untyped(value.ty))),
            Statement::Set { result, op, operands } => text.line(instruction(*result, *op, operands)),
            Statement::Load { words, from, bytes, guard } => {
                let [guard, kind, registers] = access(*from, *bytes, words, *guard);
                text.line(format_args!("{guard}ld.{kind} {registers}, [{from}];"));
            }
            Statement::Store { words, to, bytes, guard } => {
                let [guard, kind, registers] = access(*to, *bytes, words, *guard);
                text.line(format_args!("{guard}st.{kind} [{to}], {registers};"));
            }
            Statement::If { condition, then, otherwise } => {
                *labels += 1;
                let label = *labels;
                text.line(format_args!("@!{condition} bra else{label};"));
                text.block("", |text| statements(text, labels, then));
                if otherwise.is_empty() {
                    text.line(format_args!("else{label}:"));
                } else {
                    text.line(format_args!("bra end{label};"));
                    text.block(format_args!("else{label}: "), |text| statements(text, labels, otherwise));
                    text.line(format_args!("end{label}:"));
                }
            }
            Statement::Loop { body, again } => {
                *labels += 1;
                let label = *labels;
                text.line(format_args!("loop{label}: .pragma \"nounroll\";"));
                text.block("", |text| {
                    statements(text, labels, body);
                    text.line(format_args!("@{again} bra loop{label};"));
                });
            }
            Statement::Barrier(_) => text.line("bar.sync 0;"),
            Statement::Fence => text.line("fence.acq_rel.gpu;"),
            Statement::Intrinsic(code) => text.line(format_args!("{code};")),
        }
    }
}

fn instruction(result: Value, op: Op, operands: &[Value]) -> String {
    let mut x: Vec<_> = operands.iter().copied().map(operand).collect();
    let (ty, bits) = (name(result.ty), untyped(result.ty));
    // An explicit rounding mode also forbids fusing.
    let [rounded, ordered] = if result.ty == Type::F32 { ["rn.f32", "NaN.f32"] } else { [ty; 2] };
    let opcode = match op {
        Op::Copy => format!("mov.{ty}"),
        Op::Add => format!("add.{rounded}"),
        Op::Sub => format!("sub.{rounded}"),
        Op::Mul if result.ty == Type::F32 => "mul.rn.f32".into(),
        Op::Mul => format!("mul.lo.{ty}"),
        Op::MulHigh => "mul.hi.u32".into(),
        Op::Div if result.ty == Type::F32 => "div.full.f32".into(),
        Op::Div => format!("div.{ty}"),
        Op::Rem => format!("rem.{ty}"),
        Op::Min => format!("min.{ordered}"),
        Op::Max => format!("max.{ordered}"),
        Op::Negate => "neg.f32".into(),
        Op::Abs => "abs.f32".into(),
        Op::Exp2 => "ex2.approx.ftz.f32".into(),
        Op::Log2 => "lg2.approx.f32".into(),
        Op::Sqrt => "sqrt.approx.f32".into(),
        Op::Reciprocal => "rcp.approx.ftz.f32".into(),
        Op::And => format!("and.{bits}"),
        Op::Or => format!("or.{bits}"),
        Op::Xor => format!("xor.{bits}"),
        Op::Not => "not.pred".into(),
        Op::ShiftLeft => "shl.b32".into(),
        Op::ShiftRight => "shr.u32".into(),
        Op::Less => format!("setp.lt.{}", name(operands[0].ty)),
        Op::Equal => format!("setp.eq.{}", name(operands[0].ty)),
        Op::Fma => "fma.rn.f32".into(),
        Op::Widen => "cvt.u64.u32".into(),
        Op::Bitcast => "mov.b32".into(),
        Op::Select => {
            x.rotate_left(1);
            format!("selp.{ty}")
        }
        Op::Pack(dtype) => {
            x.reverse();
            format!("cvt.rn.{dtype}x2.f32")
        }
        Op::FromF16 => {
            return format!("{{ .reg .b16 low, high; mov.b32 {{low, high}}, {}; cvt.f32.f16 {result}, low; }}", x[0]);
        }
        Op::FetchAdd => return format!("atom.relaxed.gpu.global.add.u32 {result}, [{}], {};", x[0], x[1]),
        Op::ThreadIndex => return format!("mov.u32 {result}, %tid.x;"),
        Op::BlockIndex => return format!("mov.u32 {result}, %ctaid.x;"),
        Op::BlockCount => return format!("mov.u32 {result}, %nctaid.x;"),
        Op::SharedBase => return format!("mov.u32 {result}, scratch;"),
    };
    format!("{opcode} {result}, {};", x.join(", "))
}
