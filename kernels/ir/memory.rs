//! Memory accesses, which move untyped 32-bit words.

use super::value::{Type, Value};
use super::{Statement, apply, declare, push};
use crate::problem::op::Op;

fn check(address: Value, bytes: u32, guard: Value) {
    assert!(matches!(address.ty, Type::Global | Type::Shared), "{:?} is not an address", address.ty);
    assert!([1, 2, 4, 8, 16].contains(&bytes), "no access moves {bytes} bytes");
    guard.expect(Type::Bool);
}

/// Reads `bytes` from an address that is aligned to them, or gives zeros where `guard` fails. Fewer than four fill
/// the lower end of a word of zeros.
pub fn load(from: Value, bytes: u32, guard: impl Into<Value>) -> Vec<Value> {
    let guard = guard.into();
    check(from, bytes, guard);
    let word = |_| if guard == true.into() { declare(Type::U32) } else { apply(Type::U32, Op::Copy, &[0.into()]) };
    let words: Vec<_> = (0..bytes.div_ceil(4)).map(word).collect();
    if guard != false.into() {
        push(Statement::Load { words: words.clone(), from, bytes, guard });
    }
    words
}

/// Writes `bytes` of `words` to an address that is aligned to them, where `guard` holds.
pub fn store(to: Value, bytes: u32, words: &[Value], guard: impl Into<Value>) {
    let guard = guard.into();
    check(to, bytes, guard);
    assert_eq!(words.len(), bytes.div_ceil(4) as usize);
    if guard != false.into() {
        push(Statement::Store { words: words.iter().map(|word| word.expect(Type::U32)).collect(), to, bytes, guard });
    }
}

/// Orders this thread's global accesses, and those that a barrier has shown it, as the whole device sees them.
pub fn fence() {
    push(Statement::Fence);
}

/// Adds to a global word atomically, and gives what it held.
pub fn fetch_add(at: Value, amount: u32) -> Value {
    apply(Type::U32, Op::FetchAdd, &[at.expect(Type::Global), amount.into()])
}

/// Replaces a global word atomically, and gives what it held.
pub fn exchange(at: Value, word: Value) -> Value {
    apply(Type::U32, Op::Exchange, &[at.expect(Type::Global), word.expect(Type::U32)])
}
