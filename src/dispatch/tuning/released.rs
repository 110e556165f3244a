//! The text of an epilogue's graph that version 1 of the tuning file hashes. Every word here is part of that format,
//! and must not change when the code is renamed. A new kind of node gets a word of its own.

use kernels::problem::epilogue::{Cast, Combine, Function, Graph, Index, Merge, Node, Op, Rounding, Store, Varies};
use kernels::problem::{DType, Slot};

pub fn released_text(Graph { nodes, stores, gated }: &Graph) -> String {
    let node = |&Node { op, ref operands, varies: Varies { batch, axes: [rows, columns] }, dtype }: &Node| {
        let (op, operands, dtype) = (operation(op), listed(operands, usize::to_string), type_name(dtype));
        let varies = format!("Varies {{ batch: {batch}, axes: [{rows}, {columns}] }}");
        format!("Node {{ op: {op}, operands: {operands}, varies: {varies}, dtype: {dtype} }}")
    };
    let store =
        |Store { output, half, value }: &Store| format!("Store {{ output: {output}, half: {half}, value: {value} }}");
    format!("Graph {{ nodes: {}, stores: {}, gated: {gated} }}", listed(nodes, node), listed(stores, store))
}

fn listed<T>(items: &[T], word: impl Fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(word).collect::<Vec<_>>().join(", "))
}

/// The name of a type as a user writes it, capitalised.
fn type_name(dtype: DType) -> String {
    let name = dtype.to_string();
    name[..1].to_ascii_uppercase() + &name[1..]
}

fn operation(op: Op) -> String {
    let combined = |combine| if combine == Combine::Sum { "Sum" } else { "Max" };
    let axes = |along: [bool; 2]| listed(&along, bool::to_string);
    match op {
        Op::Accumulator { half } => format!("Sum {{ half: {half} }}"),
        Op::Scalar(index) => format!("Scalar({index})"),
        Op::Load { slot: Slot::Input(index), half } => format!("Load {{ slot: Input({index}), half: {half} }}"),
        Op::Load { half, .. } => format!("Load {{ slot: Output(0), half: {half} }}"),
        Op::Apply(function) => format!("Apply({})", function_name(function)),
        Op::Cast(Cast { dtype, rounding, saturates }) => {
            let (dtype, rounding) = (type_name(dtype), rounding_name(rounding));
            format!("Cast(Cast {{ dtype: {dtype}, rounding: {rounding}, saturates: {saturates} }})")
        }
        Op::Index(Index::Row) => "Row".into(),
        Op::Index(Index::Column) => "Column".into(),
        Op::Index(Index::Paired { half, is_interleaved }) => {
            format!("Column {{ half: {half}, interleaved: {is_interleaved} }}")
        }
        Op::Argmax => "Argmax".into(),
        Op::Complex => "Complex".into(),
        Op::Partial { combine, along } => {
            format!("Gather {{ combine: {}, along: {} }}", combined(combine), axes(along))
        }
        Op::Total { merge: Merge::Plain(combine), along } => {
            format!("Total {{ merge: Plain({}), along: {} }}", combined(combine), axes(along))
        }
        Op::Total { merge: Merge::Exponentials, along } => {
            format!("Total {{ merge: Exponentials, along: {} }}", axes(along))
        }
        Op::Word(word) => format!("Word({word})"),
        Op::Weighted => "Weighted".into(),
        Op::Part(word) => format!("Part({word})"),
        Op::Checked(_) | Op::Convert | Op::Residue | Op::Fit { .. } | Op::Total { merge: Merge::Argmax, .. } => {
            unreachable!("a stated graph has no {op:?}")
        }
    }
}

fn rounding_name(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::NearestEven => "NearestEven",
        Rounding::TowardZero => "TowardZero",
        Rounding::Down => "Down",
        Rounding::Up => "Up",
        _ => unreachable!("{rounding:?} has no word yet"),
    }
}

fn function_name(function: Function) -> &'static str {
    match function {
        Function::Plus => "Plus",
        Function::Minus => "Minus",
        Function::Times => "Times",
        Function::Over => "Over",
        Function::Negated => "Negated",
        Function::Below => "Below",
        Function::Equal => "Equal",
        Function::Not => "Not",
        Function::Select => "Select",
        Function::Spread => "Spread",
        Function::Finite => "Finite",
        Function::AtLeastOne => "AtLeastOne",
        Function::MulAdd => "MulAdd",
        Function::Min => "Min",
        Function::Max => "Max",
        Function::Clamp => "Clamp",
        Function::Abs => "Abs",
        Function::Sqrt => "Sqrt",
        Function::Exp => "Exp",
        Function::Log => "Log",
        Function::Tanh => "Tanh",
        Function::Sigmoid => "Sigmoid",
        Function::Relu => "Relu",
        Function::Gelu => "Gelu",
        Function::GeluTanh => "GeluTanh",
        Function::Silu => "Silu",
        Function::GeluSlope => "GeluSlope",
        Function::GeluTanhSlope => "GeluTanhSlope",
        Function::SiluSlope => "SiluSlope",
        Function::Leader | Function::UpperWord | Function::LowerWord | Function::Raised => {
            unreachable!("a stated graph has no {function:?}")
        }
    }
}
