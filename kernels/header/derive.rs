//! The device's side of [`Geometry`](crate::schedule::geometry::Geometry): records each argument of the schedule's body
//! as arithmetic on a signature's parameters.

use super::signature::{Extent, Kind, Matrix, Parameter, Signature};
use crate::ir::{self, Function, Type, Value};
use crate::problem::Slot;
use crate::schedule::grid::{Extent as _, Grid, tiles_along};
use crate::tile::{Argument, Count};
use std::collections::HashMap;

/// `body`, which takes a block's index and `arguments`, as a function of a tile's number and the signature's
/// parameters. The code of a fault is kept at `fault_word` in shared memory.
pub fn function(signature: &Signature<'_>, arguments: &[Argument], fault_word: u32, body: Function) -> Function {
    ir::with_arguments(body, || {
        let tile = ir::parameter(Type::U32);
        let declare = |Parameter { name, kind }| (name, ir::parameter(holder(kind)));
        let call = Call { signature, fault_word, values: signature.parameters().into_iter().map(declare).collect() };
        [tile].into_iter().chain(arguments.iter().map(|&argument| call.argument(argument))).collect()
    })
}

fn holder(kind: Kind) -> Type {
    match kind {
        Kind::Size => Type::U32,
        Kind::Stride => Type::U64,
        Kind::Input(_) | Kind::Output(_) => Type::Global,
        Kind::Number(dtype) => ir::holder(dtype),
    }
}

struct Call<'a> {
    signature: &'a Signature<'a>,
    fault_word: u32,
    values: HashMap<String, Value>,
}

impl Call<'_> {
    fn matrix(&self, slot: Slot) -> &Matrix {
        self.signature.matrices.iter().find(|matrix| matrix.slot == slot).expect("a header has no workspace")
    }

    fn argument(&self, argument: Argument) -> Value {
        let interleaved = self.signature.interleaved;
        match argument {
            Argument::Allocation(slot) => self.values[&self.matrix(slot).name],
            Argument::Offset(_) => Value::from(0).widen(),
            Argument::Stride(slot, 3) if interleaved && self.matrix(slot).paired => self.stride(slot, 3) * 2,
            Argument::Stride(slot, axis) => self.stride(slot, axis),
            Argument::Twin(slot) if interleaved => self.stride(slot, 3),
            Argument::Twin(slot) => self.stride(slot, 3) * self.count(Count::Size(3)),
            Argument::Count(count) => self.count(count),
            Argument::Scalar(index, dtype) => match self.signature.terms.numbers().find(|&(_, other)| other == index) {
                Some((name, _)) => self.values[&name].wrapped(argument.ty()),
                None => self.signature.scalars[index].value(dtype),
            },
            Argument::FaultWord => self.fault_word.into(),
            _ => unreachable!("a header's body does not ask for {argument:?}"),
        }
    }

    /// The bytes between neighbours along one of a slot's four axes.
    fn stride(&self, slot: Slot, axis: usize) -> Value {
        let matrix = self.matrix(slot);
        let given = |name: &Option<String>| name.as_ref().map_or(0.into(), |name| self.values[name]);
        let elements = match axis {
            0 => 0.into(),
            1 => given(&matrix.stride),
            _ if axis == 2 + matrix.inner => 1.into(),
            _ => given(&matrix.leading),
        };
        elements.widen() * matrix.dtype.bytes()
    }

    /// While beta is 0, C has no elements, so that it is not read.
    fn extent(&self, slot: Slot, axis: usize) -> Value {
        let size = |Extent { size, divisor }| self.values[size] / divisor;
        let extent = self.matrix(slot).extents[axis].map_or(1.into(), size);
        let Slot::Input(input) = slot else { return extent };
        let Some([beta, _]) = self.signature.terms.addend(input) else { return extent };
        let beta = self.values[&beta];
        beta.is(Value::number(beta.ty, 0.0)).select(0, extent)
    }

    fn count(&self, count: Count) -> Value {
        let spec = self.signature.spec;
        let along = |axis| tiles_along(spec, axis, |axis| self.count(Count::Size(2 + axis)));
        let grid = Grid { along: &along, height: &|rows: Value| rows.min(spec.config.raster) };
        match count {
            Count::Size(1) if spec.batched => self.values["batch"],
            Count::Size(0 | 1) => 1.into(),
            Count::Size(2) => self.values["m"],
            Count::Size(_) => self.values["n"] / spec.epilogue.graph.halves(),
            Count::Extent(slot, axis @ (2 | 3)) => self.extent(slot, axis - 2),
            Count::Steps => self.values["k"].steps(spec.config.tile[2]),
            _ => grid.count(count).unwrap_or_else(|| unreachable!("a header's body does not ask for {count:?}")),
        }
    }
}
