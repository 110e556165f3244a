//! The kernel builder. Rust code that runs inside [`record`] leaves a [`Function`] behind, which a printer turns into
//! code. It checks types and folds constants, and optimises nothing else: unrolling is a Rust `for`.
//!
//! Every printer must mean the same by it: a value is visible in its block only, integers wrap, and
//! a multiply and an add fuse only when written as [`Value::fma`].

pub mod collective;
mod double;
mod elements;
mod memory;
mod number;
pub mod text;
pub mod trace;
mod value;

use std::cell::RefCell;

use self::collective::Collective;
pub use crate::problem::op::Op;
pub use elements::{deinterleave, dot, element, field, holder, join, low_bytes, pack, permute, unpack};
pub use memory::{exchange, fence, fetch_add, load, store};
pub use value::{Type, Value, Variable};

/// A recorded kernel body.
#[derive(Default)]
pub struct Function {
    pub parameters: Vec<Value>,
    pub body: Vec<Statement>,
    names: u32,
}

pub enum Statement {
    /// Gives a name its type. Whatever follows sets it.
    Declare(Value),
    Set {
        result: Value,
        op: Op,
        operands: Vec<Value>,
    },
    /// Reads `words`. Where `guard` fails, nothing is read and they stay as they are.
    Load {
        words: Vec<Value>,
        from: Value,
        bytes: u32,
        guard: Value,
    },
    Store {
        words: Vec<Value>,
        to: Value,
        bytes: u32,
        guard: Value,
    },
    If {
        condition: Value,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Runs `body`, and again for as long as `again`, which it computes, holds.
    Loop {
        body: Vec<Statement>,
        again: Value,
    },
    /// Waits for the whole block, and orders its accesses.
    Barrier(Scope),
    /// Orders a thread's global accesses as the whole device sees them.
    Fence,
    Collective {
        result: Option<Value>,
        op: Collective,
        operands: Vec<Value>,
    },
    /// A statement in the printer's own language. Only a backend's primitives write these.
    Intrinsic(String),
    /// What the intrinsic before it does, as far as a [`trace`] needs to know. It is never printed.
    Model(Vec<Statement>),
}

/// The memory whose accesses a barrier orders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Shared,
    /// Global memory too, which costs more on some chips.
    All,
}

thread_local! {
    /// Being implicit lets values be plain `Copy` data with operators, so that a kernel reads as arithmetic.
    static RECORDING: RefCell<Function> = RefCell::default();
}

/// Records what `body` does to values.
pub fn record(body: impl FnOnce()) -> Function {
    RECORDING.take();
    body();
    RECORDING.take()
}

/// Records `arguments`, and then `function` with what they return in place of its parameters.
pub fn with_arguments(function: Function, arguments: impl FnOnce() -> Vec<Value>) -> Function {
    record(|| {
        RECORDING.with_borrow_mut(|recording| recording.names = function.names);
        let arguments = arguments();
        assert_eq!(arguments.len(), function.parameters.len());
        for (result, argument) in function.parameters.into_iter().zip(arguments) {
            push(Statement::Declare(result));
            assign(result, argument);
        }
        function.body.into_iter().for_each(push);
    })
}

fn push(statement: Statement) {
    RECORDING.with_borrow_mut(|recording| recording.body.push(statement));
}

fn fresh(ty: Type) -> Value {
    RECORDING.with_borrow_mut(|recording| {
        recording.names += 1;
        Value::named(ty, recording.names)
    })
}

fn block<T>(body: impl FnOnce() -> T) -> (Vec<Statement>, T) {
    let exchange = |with| RECORDING.with_borrow_mut(|recording| std::mem::replace(&mut recording.body, with));
    let outer = exchange(Vec::new());
    let result = body();
    (exchange(outer), result)
}

/// Adds a parameter, which is visible in the whole function.
pub fn parameter(ty: Type) -> Value {
    let value = fresh(ty);
    RECORDING.with_borrow_mut(|recording| recording.parameters.push(value));
    value
}

/// A name for an intrinsic to set.
pub fn declare(ty: Type) -> Value {
    let value = fresh(ty);
    push(Statement::Declare(value));
    value
}

/// Applies `op` without checking or folding it.
pub fn apply(ty: Type, op: Op, operands: &[Value]) -> Value {
    let result = declare(ty);
    push(Statement::Set { result, op, operands: operands.to_vec() });
    result
}

pub fn intrinsic(text: impl Into<String>) {
    push(Statement::Intrinsic(text.into()));
}

/// Records a [`Statement::Model`]. Its names are used again afterwards, so it leaves no mark on the text.
pub fn model(body: impl FnOnce()) {
    let names = RECORDING.with_borrow(|recording| recording.names);
    push(Statement::Model(block(body).0));
    RECORDING.with_borrow_mut(|recording| recording.names = names);
}

/// Sets a name that is already declared.
#[track_caller]
pub fn assign(result: Value, value: Value) {
    push(Statement::Set { result, op: Op::Copy, operands: vec![value.expect(result.ty)] });
}

pub fn barrier(scope: Scope) {
    push(Statement::Barrier(scope));
}

pub fn branch(condition: Value, then: impl FnOnce(), otherwise: impl FnOnce()) {
    match condition.expect(Type::Bool).constant() {
        Some(0) => otherwise(),
        Some(_) => then(),
        None => push(Statement::If { condition, then: block(then).0, otherwise: block(otherwise).0 }),
    }
}

pub fn when(condition: Value, then: impl FnOnce()) {
    branch(condition, then, || ());
}

/// Runs `body` until the condition that it returns fails.
pub fn repeat(body: impl FnOnce() -> Value) {
    let (body, again) = block(body);
    push(Statement::Loop { body, again: again.expect(Type::Bool) });
}

/// A loop over `from`, `from + step`, … below `to`.
pub fn count(from: impl Into<Value>, to: Value, step: impl Into<Value>, body: impl FnOnce(Value)) {
    let from = from.into();
    when(from.lt(to), || {
        let counter = Variable::new(from);
        repeat(|| {
            let index = counter.get();
            body(index);
            let next = index + step;
            counter.set(next);
            next.lt(to)
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_fold_and_wrap_without_a_statement() {
        let function = record(|| {
            let x = parameter(Type::U32);
            assert_eq!((Value::from(u32::MAX) + 3).constant(), Some(2));
            assert_eq!((Value::from(u32::MAX).widen() + 3).constant(), Some((1 << 32) + 2));
            assert_eq!((x * 1 + 0) / 1, x);
            assert_eq!((x % Value::from(1)).constant(), Some(0));
            when(Value::from(3).lt(2), fence);
        });
        assert!(function.body.is_empty());
    }

    #[test]
    fn a_float_plus_zero_is_kept_because_it_changes_negative_zero() {
        let function = record(|| _ = parameter(Type::F32) + 0.0);
        assert!(matches!(function.body[..], [_, Statement::Set { op: Op::Add, .. }]));
    }

    #[test]
    #[should_panic(expected = "expected F32, found U32")]
    fn mixing_types_is_refused() {
        record(|| _ = parameter(Type::F32) + parameter(Type::U32));
    }
}
