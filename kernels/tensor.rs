//! A matrix in global memory, as a kernel addresses it.

use super::arguments::{Argument, Count, Slot};
use super::frame::Frame;
use super::ir::Value;
use super::placement::Form;

/// One matrix of a slot's batch. Axis 0 is its rows and axis 1 its columns.
#[derive(Clone, Copy)]
pub struct Tensor<'f> {
    frame: &'f Frame<'f>,
    pub slot: Slot,
    pub form: Form,
    pub batch: [Value; 2],
    /// Of a matrix whose columns are taken in pairs.
    pub half: Value,
    /// The slot's axis for each of ours.
    axes: [usize; 2],
}

impl<'f> Tensor<'f> {
    /// The first matrix of `slot`.
    pub fn new(frame: &'f Frame<'f>, slot: Slot) -> Self {
        let form = frame.spec.form(slot).limited(frame.spec.config.vector);
        Self { frame, slot, form, batch: [0.into(); 2], half: 0.into(), axes: [2, 3] }
    }

    pub fn at(self, batch: [Value; 2]) -> Self {
        Self { batch, ..self }
    }

    pub fn half(self, half: impl Into<Value>) -> Self {
        Self { half: half.into(), ..self }
    }

    /// The bytes from the first half to `half`.
    pub fn twin(self, half: Value) -> Value {
        if half == 0.into() { half.widen() } else { self.frame.argument(Argument::Twin(self.slot)) * half }
    }

    pub fn t(self) -> Self {
        Self { form: self.form.t(), axes: [self.axes[1], self.axes[0]], ..self }
    }

    /// The same matrix, transposed if need be so that its lines are rows.
    pub fn by_lines(self) -> Self {
        if self.form.inner == 1 { self } else { self.t() }
    }

    pub fn extent(self, axis: usize) -> Value {
        self.frame.count(Count::Extent(self.slot, self.axes[axis]))
    }

    /// How many rows and columns there are from `position` on.
    pub fn room(self, position: [Value; 2]) -> [Value; 2] {
        [0, 1].map(|axis| self.extent(axis).saturating_sub(position[axis]))
    }

    /// The bytes between neighbours along `axis`.
    pub fn stride(self, axis: usize) -> Value {
        if self.form.dense && axis == self.form.inner {
            Value::from(self.form.dtype.bytes()).widen()
        } else {
            self.frame.argument(Argument::Stride(self.slot, self.axes[axis]))
        }
    }

    /// The address of a row and column, which need not lie inside.
    pub fn address(self, position: [Value; 2]) -> Value {
        let mut address = self.frame.memory(self.slot) + self.twin(self.half);
        for axis in [0, 1] {
            if self.batch[axis] != 0.into() {
                address = address + self.frame.argument(Argument::Stride(self.slot, axis)) * self.batch[axis];
            }
            address = address + self.stride(axis) * position[axis];
        }
        address
    }
}
