//! Prints recorded kernels as one PTX module.

use super::chips::Architecture;
use super::instructions::{STAGE_ALIGNMENT, TENSOR_MAP_ALIGNMENT};
use super::operations::{instruction, name, untyped};
use crate::ir::text::{Text, list};
use crate::ir::{Function, Statement, Type, Value};
use crate::tile::{Kernel, Spec};

pub fn print(spec: &Spec, kernels: &[(Kernel, Function)]) -> String {
    let architecture = super::architecture(spec);
    let mut text = Text::default();
    text.line(format_args!(".version {}\n.target {}\n.address_size 64\n", super::ptx(spec), spec.target));
    text.line(format_args!(".extern .shared .align {STAGE_ALIGNMENT} .b8 scratch[];"));
    let mut labels = 0;
    for (kernel, function) in kernels {
        let parameters = list(function.parameters.iter().map(|value| match value.ty {
            Type::Blob(bytes) => format!(".param .align {TENSOR_MAP_ALIGNMENT} .b8 {value}_in[{bytes}]"),
            ty => format!(".param .{} {value}_in", name(ty)),
        }));
        text.line(format_args!("\n.visible .entry {}({parameters})", kernel.pass.name()));
        text.line(format_args!(".maxntid {}, 1, 1", kernel.threads));
        // Left alone, the assembler saves registers to fit more blocks. Only the smallest tiles gain by that.
        if spec.tiles_per_block() == 1 {
            text.line(".minnctapersm 1");
        }
        if kernel.pass.is_gemm() && spec.launched_together() > 1 {
            text.line(format_args!(".explicitcluster\n.reqnctapercluster {}, 1, 1", spec.launched_together()));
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
            statements(text, architecture, &mut labels, &function.body);
            text.line("ret;");
        });
    }
    text.finish()
}

/// The guard, the state space and type, and the registers of an access.
fn access(address: Value, bytes: u32, words: &[Value], guard: Value) -> [String; 3] {
    let space = if address.ty == Type::Global { "global" } else { "shared" };
    let ty = ["u8", "u16", "u32", "v2.u32", "v4.u32"][bytes.ilog2() as usize];
    let guard = if guard.constant().is_some() { String::new() } else { format!("@{guard} ") };
    let registers = if let [word] = words { word.to_string() } else { format!("{{{}}}", list(words)) };
    [guard, format!("{space}.{ty}"), registers]
}

pub fn statements(text: &mut Text, architecture: &Architecture, labels: &mut u32, body: &[Statement]) {
    for statement in body {
        match statement {
            Statement::Declare(value) => text.line(format_args!(".reg .{} {value};", untyped(value.ty))),
            Statement::Set { result, op, operands } => text.line(instruction(architecture, *result, *op, operands)),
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
                text.block("", |text| statements(text, architecture, labels, then));
                if otherwise.is_empty() {
                    text.line(format_args!("else{label}:"));
                } else {
                    text.line(format_args!("bra end{label};"));
                    text.block(format_args!("else{label}: "), |text| statements(text, architecture, labels, otherwise));
                    text.line(format_args!("end{label}:"));
                }
            }
            Statement::Loop { body, again } => {
                *labels += 1;
                let label = *labels;
                text.line(format_args!("loop{label}: .pragma \"nounroll\";"));
                text.block("", |text| {
                    statements(text, architecture, labels, body);
                    text.line(format_args!("@{again} bra loop{label};"));
                });
            }
            Statement::Barrier(_) => text.line("bar.sync 0;"),
            Statement::Fence => text.line("fence.acq_rel.gpu;"),
            Statement::Collective { .. } => unreachable!("PTX has intrinsics for that"),
            Statement::Intrinsic(code) => text.line(format_args!("{code};")),
            Statement::Model(_) => {}
        }
    }
}
