//! The types that outputs get where the caller names none, and what a product depends on of a number's value.

use kernels::problem::epilogue::{Graph, Stated};
use kernels::problem::{DType, Result};
use kernels::tile::Constant;

use super::Machine;
use super::arithmetic::Arithmetic;
use crate::api::expr::lower::Lowered;
use crate::api::request::Request;

/// A whole matrix has the product's type, and a reduction f32 or f64; each is complex if its value is.
pub fn natural_type(product: DType, graph: &Graph, output: usize) -> DType {
    let part = if graph.is_whole(output) || product.part() == DType::F64 { product.part() } else { DType::F32 };
    with_parts(part, graph, output)
}

fn with_parts(part: DType, graph: &Graph, output: usize) -> DType {
    if graph.is_complex(output) { part.complex().unwrap_or(DType::C32) } else { part }
}

impl Request<'_> {
    /// See [`Gemm::output_types`](crate::Gemm::output_types).
    pub(crate) fn output_types(&self) -> Result<Vec<DType>> {
        let (lowered, [a, b]) = (self.lower()?, self.operands());
        let (product, machine) = (a.dtype.product(b.dtype)?, Machine { alignment: 1, has_f64: true, is_header: false });
        let arithmetic = Arithmetic::new(self, &lowered, machine)?;
        let of = |output| match arithmetic.sufficient_type(output) {
            DType::F32 if !product.is_integer() && !arithmetic.exceeds(output, product.part()) => {
                natural_type(product, &lowered.graph, output)
            }
            part => with_parts(part, &lowered.graph, output),
        };
        Ok((0..lowered.outputs.len()).map(of).collect())
    }
}

/// The narrowest type that a number is passed in. A kernel serves all numbers of one kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NumberKind {
    I32,
    I64,
    /// It is not whole, and rounding to f32 keeps its magnitude.
    F32,
    F64,
}

impl NumberKind {
    pub fn of(Constant { nearest, whole }: Constant) -> Self {
        let single = nearest as f32;
        match whole.map(i32::try_from) {
            Some(Ok(_)) => Self::I32,
            Some(Err(_)) => Self::I64,
            None if single.is_normal() || !nearest.is_finite() || f64::from(single) == nearest => Self::F32,
            None => Self::F64,
        }
    }
}

/// All that a product depends on of a number's value: its kind, and for a tuning file its sign.
pub fn number_traits(number: Constant) -> u8 {
    2 * NumberKind::of(number) as u8 + u8::from(number.nearest < 0.0)
}

pub fn stated(lowered: &Lowered<'_>, operand: DType) -> Stated {
    let bits = |test: fn(Constant) -> bool| {
        let numbers = lowered.scalars.iter().rev().filter(|_| operand.is_integer());
        numbers.fold(0, |bits, &number| bits << 1 | u32::from(test(number)))
    };
    let small_integers = bits(|number| NumberKind::of(number) == NumberKind::I32);
    Stated { graph: lowered.graph.clone(), small_integers, negatives: bits(|number| number.nearest < 0.0) }
}
