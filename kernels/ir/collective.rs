//! What the lanes of a sub-group do together, for a printer that has no text in which to write intrinsics.

use super::value::{Type, Value};
use super::{Statement, declare, push};
use crate::problem::DType;

/// A cooperative matrix: a block that the lanes of a sub-group hold between them, in a layout that is not specified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub dtype: DType,
    pub role: Role,
    pub shape: [u32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    A,
    B,
    Accumulator,
}

/// How a matrix lies in shared memory: the axis along which its lines run, and the bytes from one to the next.
#[derive(Clone, Copy)]
pub struct Lines {
    pub inner: usize,
    pub pitch: u32,
}

#[derive(Clone, Copy)]
pub enum Collective {
    /// The word of the lane whose index differs in the bits of a mask.
    Shuffle(u32),
    /// Waits for the sub-group, and orders its accesses to shared memory.
    Sync,
    Zeros,
    /// Takes an address.
    Load(Lines),
    /// Takes an address and a matrix.
    Store(Lines),
    /// Takes A, B and the accumulator.
    MultiplyAdd,
}

impl Collective {
    pub fn compute(self, ty: Type, operands: &[Value]) -> Value {
        let result = declare(ty);
        push(Statement::Collective { result: Some(result), op: self, operands: operands.into() });
        result
    }

    pub fn perform(self, operands: &[Value]) {
        push(Statement::Collective { result: None, op: self, operands: operands.into() });
    }
}
