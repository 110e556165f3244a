//! What a kernel's body is given: its place in the grid, its shared memory and its arguments, all as values.

use super::arguments::{Argument, Count};
use super::spec::Spec;
use super::tensor::{Member, Tensor, record};
use crate::ir::{self, Type, Value};
use crate::problem::op::Op;
use crate::problem::{Fault, INPUTS, Pass, RECORD_BYTES, Slot, Stream};
use std::cell::{Cell, RefCell};

/// A kernel's entry point, and all that a runtime needs to launch it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub pass: Pass,
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<Argument>,
    /// The faults that the kernel can report.
    pub faults: Vec<Fault>,
}

/// Who runs a body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// The body is a kernel of its own.
    Host,
    /// The body is a function in a user's kernel. Its first parameter stands for the block's index.
    Device,
}

pub struct Frame<'s> {
    pub caller: Caller,
    pub spec: &'s Spec,
    pub pass: Pass,
    pub thread: Value,
    pub block: Value,
    pub blocks: Value,
    pub shared_base: Value,
    shared_bytes: Cell<u32>,
    arguments: RefCell<Vec<(Argument, Value)>>,
    faults: RefCell<Vec<Fault>>,
}

impl Frame<'_> {
    /// Records `body` as the kernel for `pass`.
    pub fn record(
        spec: &Spec,
        pass: Pass,
        caller: Caller,
        threads: u32,
        body: impl FnOnce(&Frame<'_>),
    ) -> (Kernel, ir::Function) {
        let mut kernel = Kernel { pass, threads, shared_bytes: 0, arguments: Vec::new(), faults: Vec::new() };
        let function = ir::record(|| {
            let [thread, block, blocks] =
                [Op::ThreadIndex, Op::BlockIndex, Op::BlockCount].map(|op| ir::apply(Type::U32, op, &[]));
            let block = if caller == Caller::Device { ir::parameter(Type::U32) } else { block };
            let shared_base = ir::apply(Type::Shared, Op::SharedBase, &[]);
            let frame = Frame {
                caller,
                spec,
                pass,
                thread,
                block,
                blocks,
                shared_base,
                shared_bytes: 0.into(),
                arguments: vec![].into(),
                faults: vec![].into(),
            };
            body(&frame);
            kernel.shared_bytes = frame.shared_bytes.get();
            kernel.arguments = frame.arguments.take().into_iter().map(|(argument, _)| argument).collect();
            kernel.faults = frame.faults.take();
        });
        (kernel, function)
    }

    /// Claims shared memory. Claims follow each other, so the most strictly aligned go first.
    pub fn shared(&self, bytes: u32, alignment: u32) -> Value {
        self.shared_base + self.claim(bytes, alignment)
    }

    /// Claims shared memory and gives its offset, which unlike a value is visible in every block of code.
    pub fn claim(&self, bytes: u32, alignment: u32) -> u32 {
        let start = self.shared_bytes.get().next_multiple_of(alignment);
        self.shared_bytes.set(start + bytes);
        start
    }

    /// The value of an argument. The first request for one adds it to the kernel's parameters.
    pub fn argument(&self, argument: Argument) -> Value {
        let mut known = self.arguments.borrow_mut();
        if let Some(&(_, value)) = known.iter().find(|(other, _)| *other == argument) {
            return value;
        }
        let value = ir::parameter(argument.ty());
        known.push((argument, value));
        value
    }

    /// Writes a fault's record where `guard` holds. A header has no host to tell, and leaves the code in shared memory.
    pub fn report(&self, fault: Fault, value: Value, guard: Value) {
        if !self.faults.borrow().contains(&fault) {
            self.faults.borrow_mut().push(fault);
        }
        let code = u32::from(fault.code());
        ir::when(guard, || {
            if self.caller == Caller::Device {
                return ir::store(self.shared_base + self.argument(Argument::FaultWord), 4, &[code.into()], true);
            }
            let ticket = self.argument(Argument::Ticket).words();
            let mut words = vec![ticket[0] | code, ticket[1]];
            words.extend(if value.ty.is_float() { value } else { value.convert(Type::I64) }.words());
            words.resize(RECORD_BYTES as usize / 4, 0.into());
            ir::store(self.memory(Slot::Faults), RECORD_BYTES, &words, true);
        });
    }

    pub fn count(&self, count: Count) -> Value {
        self.argument(Argument::Count(count))
    }

    /// The quotient and remainder of `number`, which is below 2³¹, by a count.
    pub fn divide(&self, number: Value, by: Count) -> [Value; 2] {
        let quotient = match self.caller {
            Caller::Host => {
                let high = number.mul_high(self.argument(Argument::Multiplier(by)));
                (high + number) >> self.argument(Argument::Shift(by))
            }
            // Working out the reciprocal would cost more than it saves.
            Caller::Device => number / self.count(by).max(1),
        };
        [quotient, number - quotient * self.count(by)]
    }

    /// The `matrix`th matrix of the product's batch, whole.
    pub fn member(&self, matrix: Value) -> Member {
        Member::new(matrix, if self.spec.batched { self.divide(matrix, Count::Size(1)) } else { [0.into(); 2] })
    }

    /// The `matrix`th matrix of the batch. In a list of problems it has its own limits, and comes with its K.
    pub fn listed_member(&self, matrix: Value) -> (Member, Option<Value>) {
        let member = self.member(matrix);
        if !self.spec.method.is_listed() {
            return (member, None);
        }
        let [m, n, k, _] = record(self, member, 0);
        (Member { limits: [Some(m), Some(n)], ..member }, Some(k))
    }

    /// The first byte of a slot.
    pub fn memory(&self, slot: Slot) -> Value {
        match slot {
            Slot::Stream(input, Stream::Codes) => self.memory(INPUTS[input]),
            Slot::Stream(input, _) => self.memory(INPUTS[input]) + self.argument(Argument::Offset(slot)),
            _ => self.argument(Argument::Allocation(slot)) + self.argument(Argument::Offset(slot)),
        }
    }

    pub fn tensor(&self, slot: Slot) -> Tensor<'_> {
        Tensor::new(self, slot)
    }
}
