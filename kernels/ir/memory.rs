//! Memory accesses, which move untyped 32-bit words, and the conversions between words and elements.

use super::{DType, Op, Statement, Type, Value, apply, declare, push};

fn check(address: Value, bytes: u32, guard: Value) {
    assert!(matches!(address.ty, Type::Global | Type::Shared), "{:?} is not an address", address.ty);
    assert!([2, 4, 8, 16].contains(&bytes), "no access moves {bytes} bytes");
    guard.expect(Type::Bool);
}

/// Reads `bytes` from an address that is aligned to them, or gives zeros where `guard` fails. Two bytes fill the
/// lower half of a word.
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

/// The `index`th element in `words`, as f32.
pub fn element(dtype: DType, words: &[Value], index: usize) -> Value {
    match (dtype, index % 2) {
        (DType::F32, _) => words[index].bitcast(Type::F32),
        (DType::Bf16, 0) => (words[index / 2] << 16).bitcast(Type::F32),
        (DType::Bf16, _) => (words[index / 2] & 0xffff_0000).bitcast(Type::F32),
        (DType::F16, half) => apply(Type::F32, Op::FromF16, &[words[index / 2] >> (16 * half as u32)]),
    }
}

/// The first `count` of them.
pub fn unpack(dtype: DType, words: &[Value], count: u32) -> Vec<Value> {
    (0..count as usize).map(|index| element(dtype, words, index)).collect()
}

/// Rounds f32 values to `dtype` and packs them into words.
pub fn pack(dtype: DType, values: &[Value]) -> Vec<Value> {
    let pair = |two: &[Value]| [two[0], two[two.len() - 1]].map(|value| value.expect(Type::F32));
    match dtype {
        DType::F32 => values.iter().map(|value| value.expect(Type::F32).bitcast(Type::U32)).collect(),
        DType::Bf16 | DType::F16 => values.chunks(2).map(|two| apply(Type::U32, Op::Pack(dtype), &pair(two))).collect(),
    }
}
