//! Loads, stores, atomics and barriers, in Vulkan's memory model.
//!
//! A global address is a 64-bit integer, which becomes a pointer at each access. A shared address is an offset into one
//! of five arrays that all lie at the start of shared memory, one for each size of access.

use std::collections::HashMap;

use rspirv::dr::Operand;
use rspirv::spirv::{Decoration, MemoryAccess, MemorySemantics, Op as Code, Scope, StorageClass};

use super::module::Id;
use super::{Printer, visit};
use crate::ir::{self, Function, Statement, Type, Value};
use crate::problem::MAX_VECTOR;
use crate::spirv::vulkan::arguments::ZEROS;

/// How many additions deep the constants of a shared address are looked for.
const SEARCH_DEPTH: u32 = 4;

pub struct Memory {
    /// Whether threads read each other's stores to global memory.
    communicates: bool,
    /// The array for each size of access.
    shared: HashMap<u32, Id>,
    /// The terms of each 32-bit sum, with their values where they are constants.
    pub sums: HashMap<Id, [(Id, Option<u64>); 2]>,
}

impl Memory {
    pub fn new(function: &Function) -> Self {
        let mut communicates = false;
        visit(&function.body, &mut |statement| {
            communicates |= matches!(statement, Statement::Fence | Statement::Barrier(ir::Scope::All));
        });
        Self { communicates, shared: HashMap::new(), sums: HashMap::new() }
    }

    /// Takes a sum apart: adds its variable terms to `terms`, and gives the total of its constants.
    fn split(&self, (id, constant): (Id, Option<u64>), depth: u32, terms: &mut Vec<Id>) -> u32 {
        match (constant, self.sums.get(&id).filter(|_| depth > 0)) {
            (Some(constant), _) => constant as u32,
            (_, Some(sum)) => sum.iter().fold(0, |total, &term| self.split(term, depth - 1, terms).wrapping_add(total)),
            _ => {
                terms.push(id);
                0
            }
        }
    }
}

impl Printer<'_> {
    /// The pointer to a unit of `bytes` in shared memory. The address's constant is added after the division into an
    /// index, where a compiler can make it the access's offset. So the accesses of a tile share one register.
    pub(super) fn shared_pointer(&mut self, address: Value, bytes: u32) -> Id {
        let (class, word, mut terms) = (StorageClass::Workgroup, self.module.ty(Type::U32), Vec::new());
        let array = *self.memory.shared.entry(bytes).or_insert_with(|| {
            let array = self.module.array(class, bytes, self.kernel.shared_bytes.next_multiple_of(MAX_VECTOR) / bytes);
            self.module.builder.decorate(array, Decoration::Aliased, []);
            self.interface.push(array);
            array
        });
        let address = self.get(address);
        let constant = self.memory.split((address, None), SEARCH_DEPTH, &mut terms);
        let [rest, units, shift] =
            [constant % bytes, (constant.cast_signed() >> bytes.ilog2()).cast_unsigned(), bytes.ilog2()]
                .map(|it| self.module.word(it));
        let variable = terms.into_iter().fold(rest, |sum, term| self.module.op(Code::IAdd, word, &[sum, term]));
        let first = self.module.op(Code::ShiftRightArithmetic, word, &[variable, shift]);
        let index = self.module.op(Code::IAdd, word, &[first, units]);
        self.module.element((class, array), bytes, index)
    }

    fn global_pointer(&mut self, address: Id, bytes: u32) -> Id {
        let unit = self.module.unit(bytes);
        let pointer = self.module.pointer(StorageClass::PhysicalStorageBuffer, unit);
        self.module.op(Code::ConvertUToPtr, pointer, &[address])
    }

    /// The pointer and the memory operands of an access. Barriers order only those that are not private.
    fn access(&mut self, address: Value, bytes: u32) -> (Id, Vec<Operand>) {
        if address.ty == Type::Shared {
            return (self.shared_pointer(address, bytes), vec![MemoryAccess::NON_PRIVATE_POINTER.into()]);
        }
        let address = self.get(address);
        self.global_access(address, bytes)
    }

    fn global_access(&mut self, address: Id, bytes: u32) -> (Id, Vec<Operand>) {
        let mut access = MemoryAccess::ALIGNED;
        access.set(MemoryAccess::NON_PRIVATE_POINTER, self.memory.communicates);
        (self.global_pointer(address, bytes), vec![access.into(), bytes.into()])
    }

    pub(super) fn load_argument(&mut self, address: Id) -> Id {
        let (word, pointer) = (self.module.ty(Type::U32), self.global_pointer(address, 4));
        self.module.op_with(Code::Load, word, &[pointer], [MemoryAccess::ALIGNED.into(), 4_u32.into()])
    }

    pub(super) fn load(&mut self, from: Value, bytes: u32) -> Vec<Id> {
        let access = self.access(from, bytes);
        self.read(access, bytes)
    }

    /// Loads from global memory without a branch. A branch for each load keeps a compiler from starting them all
    /// early, but takes fewer registers.
    pub(super) fn load_or_zeros(&mut self, from: Value, bytes: u32, guard: Value) -> Vec<Id> {
        let choice = [self.get(guard), self.get(from), self.argument(ZEROS, Type::Global)];
        let long = self.module.ty(Type::Global);
        let address = self.module.op(Code::Select, long, &choice);
        let access = self.global_access(address, bytes);
        self.read(access, bytes)
    }

    fn read(&mut self, (pointer, access): (Id, Vec<Operand>), bytes: u32) -> Vec<Id> {
        let [unit, word] = [bytes, 4].map(|it| self.module.unit(it));
        let loaded = self.module.op_with(Code::Load, unit, &[pointer], access);
        match bytes {
            ..4 => vec![self.module.op(Code::UConvert, word, &[loaded])],
            4 => vec![loaded],
            _ => self.module.words(loaded, bytes / 4),
        }
    }

    pub(super) fn store(&mut self, words: &[Value], to: Value, bytes: u32) {
        let ((pointer, access), unit, words) = (self.access(to, bytes), self.module.unit(bytes), self.get_all(words));
        let stored = match bytes {
            ..4 => self.module.op(Code::UConvert, unit, &words),
            4 => words[0],
            _ => self.module.op(Code::CompositeConstruct, unit, &words),
        };
        self.module.effect(Code::Store, &[pointer, stored], access);
    }

    pub(super) fn atomic(&mut self, code: Code, address: Id, operand: Id) -> Id {
        let (word, pointer) = (self.module.ty(Type::U32), self.global_pointer(address, 4));
        let [scope, relaxed] = [Scope::QueueFamily as u32, 0].map(|it| self.module.word(it));
        self.module.op(code, word, &[pointer, scope, relaxed, operand])
    }

    /// The scope and the semantics that make all accesses to `memory` before a barrier visible after it.
    fn ordering(&mut self, scope: Scope, memory: MemorySemantics) -> [Id; 2] {
        let both_ways =
            MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
        [scope as u32, (both_ways | memory).bits()].map(|it| self.module.word(it))
    }

    pub(super) fn wait(&mut self, scope: Scope, memory: MemorySemantics) {
        let [scope, semantics] = self.ordering(scope, memory);
        self.module.effect(Code::ControlBarrier, &[scope, scope, semantics], []);
    }

    pub(super) fn barrier(&mut self, orders_global: bool) {
        let mut memory = MemorySemantics::WORKGROUP_MEMORY;
        memory.set(MemorySemantics::UNIFORM_MEMORY, orders_global);
        self.wait(Scope::Workgroup, memory);
    }

    pub(super) fn fence(&mut self) {
        let ordering = self.ordering(Scope::QueueFamily, MemorySemantics::UNIFORM_MEMORY);
        self.module.effect(Code::MemoryBarrier, &ordering, []);
    }
}
