//! A kernel's values as the numbers that epilogue functions are written on.

use super::double;
use super::value::{Type, Value};
use crate::ir;
use crate::problem::DType;
use crate::problem::epilogue::Number;
use crate::problem::op::Op;

impl Number for Value {
    fn dtype(self) -> DType {
        [DType::F32, DType::F64, DType::I32, DType::I64]
            .into_iter()
            .find(|&dtype| ir::holder(dtype) == self.ty)
            .unwrap_or(DType::U32)
    }

    fn constant(self, value: f64) -> Self {
        Self::number(self.ty, value)
    }

    fn compute(op: Op, operands: &[Self]) -> Self {
        match (op, operands[0]) {
            (Op::Exp2, x) if x.ty == Type::F64 => double::exp2(x),
            (Op::Log2, x) if x.ty == Type::F64 => double::log2(x),
            (Op::Negate, x) => -x,
            (Op::Abs, x) => x.abs(),
            (Op::Fma, x) => x.fma(operands[1], operands[2]),
            (_, x) => ir::apply(x.ty, op, operands),
        }
    }

    fn choose(op: Op, compared: [Self; 2], then: Self, otherwise: Self) -> Self {
        ir::apply(Type::Bool, op, &compared).select(then, otherwise)
    }

    fn narrowed(self, dtype: DType, steps: i32) -> Self {
        ir::element(dtype, &[ir::pack(dtype, &[self])[0] + steps.cast_unsigned()], 0).convert(self.ty)
    }
}
