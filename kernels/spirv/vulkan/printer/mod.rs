//! Prints recorded kernels as one SPIR-V 1.6 module, with an entry point for each. The IR's control flow is structured
//! already. A name that is set once becomes a result, and one that is set again a variable of the function.

mod collective;
mod entry;
mod lowering;
mod memory;
mod module;
mod operations;

use std::collections::{BTreeMap, HashMap, HashSet};

use rspirv::binary::Disassemble;
use rspirv::spirv::{LoopControl, Op as Code, SelectionControl, StorageClass};

use self::entry::Entry;
use self::memory::Memory;
use self::module::{Id, Module};
use crate::ir::{Function, Scope, Statement, Type, Value};
use crate::problem::shaders::Shaders;
use crate::tile::{Kernel, Spec};

pub fn print(spec: &Spec, kernels: &[(Kernel, Function)]) -> Vec<u32> {
    let mut module = Module::new();
    for (kernel, function) in kernels {
        let mut printer = Printer {
            module: &mut module,
            kernel,
            shaders: spec.capabilities.shaders,
            few_registers: spec.capabilities.few_registers,
            names: HashMap::new(),
            label: 0,
            interface: Vec::new(),
            masked: HashSet::new(),
            entry: Entry::default(),
            memory: Memory::new(function),
        };
        printer.entry_point(function);
    }
    module.finish()
}

/// A module that [`print`](print()) wrote, as SPIR-V assembly.
pub fn disassemble(words: &[u32]) -> String {
    rspirv::dr::load_words(words).expect("the printer's modules parse").disassemble() + "\n"
}

/// What a name of the IR stands for.
#[derive(Clone, Copy)]
enum Name {
    Result(Id),
    Variable(Id),
    /// The place of an argument's first word in the row.
    Argument(usize),
}

/// The state while one kernel is printed.
struct Printer<'a> {
    module: &'a mut Module,
    kernel: &'a Kernel,
    shaders: Shaders,
    few_registers: bool,
    names: HashMap<usize, Name>,
    /// The block of instructions that is open.
    label: Id,
    /// The global variables that the kernel uses.
    interface: Vec<Id>,
    /// The words that are the AND of something with a constant.
    masked: HashSet<Id>,
    entry: Entry,
    memory: Memory,
}

/// Visits each statement, and those within it.
fn visit(body: &[Statement], visitor: &mut impl FnMut(&Statement)) {
    for statement in body {
        visitor(statement);
        match statement {
            Statement::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|it| visit(it, visitor)),
            Statement::Loop { body, .. } => visit(body, visitor),
            _ => {}
        }
    }
}

fn name(value: Value) -> usize {
    value.name().expect("it is no constant")
}

impl Printer<'_> {
    /// Gives a variable to each name that is set more than once. A function must start with them.
    fn declare_variables(&mut self, body: &[Statement]) {
        let mut sets = BTreeMap::new();
        visit(body, &mut |statement| {
            if let &Statement::Set { result, .. } = statement {
                sets.entry(name(result)).or_insert((result.ty, 0)).1 += 1;
            }
        });
        for (name, (ty, _)) in sets.into_iter().filter(|&(_, (_, count))| count > 1) {
            let ty = self.module.ty(ty);
            let pointer = self.module.pointer(StorageClass::Function, ty);
            let variable = self.module.op_with(Code::Variable, pointer, &[], [StorageClass::Function.into()]);
            self.names.insert(name, Name::Variable(variable));
        }
    }

    fn get(&mut self, value: Value) -> Id {
        if let Some(bits) = value.constant() {
            return self.module.constant(value.ty, bits);
        }
        match self.names[&name(value)] {
            Name::Result(id) => id,
            Name::Argument(place) => self.argument(place, value.ty),
            Name::Variable(variable) => {
                let ty = self.module.ty(value.ty);
                self.module.op(Code::Load, ty, &[variable])
            }
        }
    }

    fn get_all(&mut self, values: &[Value]) -> Vec<Id> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn set(&mut self, value: Value, id: Id) {
        match self.names.get(&name(value)) {
            Some(&Name::Variable(variable)) => self.module.effect(Code::Store, &[variable, id], []),
            _ => _ = self.names.insert(name(value), Name::Result(id)),
        }
    }

    fn statements(&mut self, body: &[Statement]) {
        for statement in body {
            match statement {
                Statement::Declare(_) | Statement::Model(_) => {}
                &Statement::Set { result, op, ref operands } => {
                    let id = self.operation(result.ty, op, operands);
                    self.set(result, id);
                }
                &Statement::Load { ref words, from, bytes, guard } => self.guarded_load(words, from, bytes, guard),
                &Statement::Store { ref words, to, bytes, guard } if guard.constant().is_some() => {
                    self.store(words, to, bytes);
                }
                &Statement::Store { ref words, to, bytes, guard } => {
                    self.branch(guard, |printer| printer.store(words, to, bytes), &[]);
                }
                Statement::If { condition, then, otherwise } => {
                    self.branch(*condition, |printer| printer.statements(then), otherwise);
                }
                Statement::Loop { body, again } => self.repeat(body, *again),
                &Statement::Barrier(scope) => self.barrier(scope == Scope::All),
                Statement::Fence => self.fence(),
                &Statement::Collective { result, op, ref operands } => self.collective(result, op, operands),
                Statement::Intrinsic(text) => unreachable!("{text} belongs to another printer"),
            }
        }
    }

    fn open(&mut self, label: Id) {
        self.label = self.module.builder.begin_block(Some(label)).expect("the last block has ended");
    }

    /// Ends the open block with a jump to `target`, and opens `next`.
    fn jump(&mut self, target: Id, next: Id) {
        self.module.builder.branch(target).expect("a block is open");
        self.open(next);
    }

    fn fork(&mut self, condition: Id, [then, otherwise]: [Id; 2], next: Id) {
        self.module.builder.branch_conditional(condition, then, otherwise, []).expect("a block is open");
        self.open(next);
    }

    fn branch<T>(&mut self, condition: Value, then: impl FnOnce(&mut Self) -> T, otherwise: &[Statement]) -> T {
        let (condition, [first, second, merge]) = (self.get(condition), [(); 3].map(|()| self.module.builder.id()));
        let second = if otherwise.is_empty() { merge } else { second };
        self.module.effect(Code::SelectionMerge, &[merge], [SelectionControl::NONE.into()]);
        self.fork(condition, [first, second], first);
        let result = self.scope(then);
        self.jump(merge, second);
        if second != merge {
            self.scope(|printer| printer.statements(otherwise));
            self.jump(merge, merge);
        }
        result
    }

    /// The recording has unrolled all that should be.
    fn repeat(&mut self, body: &[Statement], again: Value) {
        let [header, first, latch, merge] = [(); 4].map(|()| self.module.builder.id());
        self.jump(header, header);
        self.module.effect(Code::LoopMerge, &[merge, latch], [LoopControl::DONT_UNROLL.into()]);
        self.jump(first, first);
        let again = self.scope(|printer| {
            printer.statements(body);
            printer.get(again)
        });
        self.jump(latch, latch);
        self.fork(again, [header, merge], merge);
    }

    fn guarded_load(&mut self, words: &[Value], from: Value, bytes: u32, guard: Value) {
        let ids = if guard.constant().is_some() {
            self.load(from, bytes)
        } else if from.ty == Type::Global && !self.few_registers {
            self.load_or_zeros(from, bytes, guard)
        } else {
            let (old, before, word) = (self.get_all(words), self.label, self.module.unit(4));
            let (new, within) = self.branch(guard, |printer| (printer.load(from, bytes), printer.label), &[]);
            old.into_iter()
                .zip(new)
                .map(|(old, new)| self.module.op(Code::Phi, word, &[old, before, new, within]))
                .collect()
        };
        words.iter().zip(ids).for_each(|(&word, id)| self.set(word, id));
    }
}
