//! What the Intel primitives share: OpenCL C's vector types, and a way to name an expression.

use std::fmt::Display;

use crate::ir::{self, Type, Value};

pub const FLOAT8: Type = Type::Native("float8");
pub const INT4: Type = Type::Native("int4");
pub const INT8: Type = Type::Native("int8");
pub const SHORT8: Type = Type::Native("short8");

/// Records an OpenCL C expression as a value.
pub fn compute(ty: Type, expression: impl Display) -> Value {
    let result = ir::declare(ty);
    ir::intrinsic(format!("{result} = {expression}"));
    result
}
