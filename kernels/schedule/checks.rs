//! Finds, in a kernel, the whole numbers that pass 64 bits or that their output cannot hold.

use crate::ir::{self, Type, Value, Variable};
use crate::problem::epilogue::{Function, Number, Real, float_bounds};
use crate::problem::{DType, Fault};
use crate::tile::Frame;

/// The faults that one thread finds. It keeps the last bad value of each kind, and reports them when it is done, which
/// costs less than a branch for each element. No bad value is 0.
pub struct Checks(Vec<(Fault, Variable)>);

impl Checks {
    /// Starts with none of `faults`, whose values have these types.
    pub fn new(faults: impl IntoIterator<Item = (Fault, DType)>) -> Self {
        let mut checks = Self(Vec::new());
        for (fault, dtype) in faults {
            if checks.find(fault, ir::holder(dtype)).is_none() {
                checks.0.push((fault, Variable::zero(ir::holder(dtype))));
            }
        }
        checks
    }

    fn find(&self, fault: Fault, ty: Type) -> Option<Variable> {
        self.0.iter().find(|(other, value)| *other == fault && value.ty() == ty).map(|&(_, value)| value)
    }

    fn note(&self, fault: Fault, value: Value, is_bad: Value) {
        let kept = self.find(fault, value.ty).expect("the fault was announced");
        kept.set(is_bad.select(value, kept.get()));
    }

    /// `function` of i64 operands. It is a fault if that passes 64 bits and `counts` holds.
    pub fn apply(&self, function: Function, operands: &[Value], counts: Value) -> Value {
        let (result, x, y) = (function.apply(operands), operands[0], operands[operands.len() - 1]);
        let is_negative = |number: Value| number.lt(Value::whole(Type::I64, 0));
        let overflows = match function {
            Function::Plus => is_negative((x ^ result) & (y ^ result)),
            Function::Minus => is_negative((x ^ y) & (x ^ result)),
            Function::Times => !x.mul_high(y).is(result >> Value::whole(Type::I64, 63)),
            Function::Negated | Function::Abs => x.is(Value::whole(Type::I64, i64::MIN)),
            Function::Raised => !x.wrapped(Type::I32).wrapped(Type::I64).is(x),
            _ => unreachable!("{function:?} cannot overflow"),
        };
        ir::when(overflows & counts, || {
            let rough: Vec<_> = operands.iter().map(|operand| operand.convert(Type::F32)).collect();
            self.note(Fault::Overflow, function.apply(&rough), true.into());
        });
        result
    }

    /// The nearest integer of `dtype`. It is a fault of `output` if that type has none and `counts` holds.
    pub fn fit(&self, output: usize, dtype: DType, number: Value, counts: Value) -> Value {
        let fitted = number.wrapped(ir::holder(dtype));
        let fits = if number.ty.is_float() {
            let (rounded, [least, end]) = (
                Real(number).round().0,
                float_bounds(number.dtype(), dtype).map(|bound| Value::number(number.ty, bound)),
            );
            rounded.ge(least) & rounded.lt(end)
        } else {
            fitted.wrapped(Type::I64).is(number.wrapped(Type::I64))
        };
        self.note(Fault::range(output, number.dtype()), number, !fits & counts);
        fitted
    }

    pub fn report(&self, frame: &Frame<'_>) {
        for &(fault, kept) in &self.0 {
            frame.report(fault, kept.get(), !kept.get().is(Value::number(kept.ty(), 0.0)));
        }
    }
}
