//! A kernel's entry point: its modes, its indices and its [arguments](super::super::arguments).

use rspirv::spirv::{
    BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl, Op as Code, StorageClass,
};

use super::module::Id;
use super::{Name, Printer, name};
use crate::ir::{Function, Op, Type, Value};
use crate::problem::shaders::FLOAT_WIDTHS;
use crate::spirv::vulkan::arguments::{self, BLOCK_COUNT, FIRST_ARGUMENT, FIRST_BLOCK, Row};

#[derive(Default)]
pub struct Entry {
    thread: Id,
    sub_group: Id,
    /// The variable of the push constants, and how many words of the row it has.
    constants: Id,
    pushed: usize,
    /// The arguments that are at hand, by their places in the row.
    loaded: Vec<(usize, Id)>,
}

impl Printer<'_> {
    pub(super) fn entry_point(&mut self, function: &Function) {
        let builder = &mut self.module.builder;
        let (void, label) = (builder.type_void(), builder.id());
        let ty = builder.type_function(void, []);
        let entry = builder.begin_function(void, None, FunctionControl::NONE, ty).expect("the last function has ended");
        self.open(label);
        self.declare_variables(&function.body);

        let row = Row::of(self.kernel, &self.shaders);
        self.entry.constants = self.module.array(StorageClass::PushConstant, 4, row.constants() as u32);
        self.interface.push(self.entry.constants);
        self.entry.pushed = row.pushed;
        self.number_threads();
        let mut place = FIRST_ARGUMENT;
        for &parameter in &function.parameters {
            self.names.insert(name(parameter), Name::Argument(place));
            place += arguments::words(parameter.ty);
        }
        self.statements(&function.body);

        let builder = &mut self.module.builder;
        builder.ret().and_then(|()| builder.end_function()).expect("a block is open");
        builder.entry_point(ExecutionModel::GLCompute, entry, self.kernel.pass.name(), &self.interface);
        builder.execution_mode(entry, ExecutionMode::LocalSize, [self.kernel.threads, 1, 1]);
        self.float_modes(entry);
    }

    /// Without these, a driver may assume that no number is infinite or NaN.
    fn float_modes(&mut self, entry: Id) {
        let modes = [
            (ExecutionMode::DenormPreserve, Capability::DenormPreserve, self.shaders.keeps_subnormals),
            (
                ExecutionMode::SignedZeroInfNanPreserve,
                Capability::SignedZeroInfNanPreserve,
                self.shaders.keeps_specials,
            ),
            (ExecutionMode::RoundingModeRTE, Capability::RoundingModeRTE, self.shaders.rounds_to_even),
        ];
        for (mode, capability, offered) in modes {
            for (width, _) in FLOAT_WIDTHS.into_iter().zip(offered).filter(|&(_, is_offered)| is_offered) {
                self.module.require(capability, None);
                self.module.builder.execution_mode(entry, mode, [width]);
            }
        }
    }

    /// Vulkan does not say which invocations form a sub-group, so the threads are numbered by those.
    fn number_threads(&mut self) {
        let Some(lanes) = self.shaders.lanes else {
            return self.entry.thread = self.built_in(BuiltIn::LocalInvocationIndex);
        };
        self.module.require(Capability::GroupNonUniform, None);
        let [group, lane] = [BuiltIn::SubgroupId, BuiltIn::SubgroupLocalInvocationId].map(|it| self.built_in(it));
        let (word, lanes) = (self.module.ty(Type::U32), self.module.word(lanes.into()));
        let first = self.module.op(Code::IMul, word, &[group, lanes]);
        (self.entry.thread, self.entry.sub_group) = (self.module.op(Code::IAdd, word, &[first, lane]), group);
    }

    /// The index that `op` asks for.
    pub(super) fn index(&mut self, op: Op) -> Id {
        match op {
            Op::ThreadIndex => self.entry.thread,
            Op::BlockCount => self.argument(BLOCK_COUNT, Type::U32),
            _ => {
                let terms = [self.built_in(BuiltIn::WorkgroupId), self.argument(FIRST_BLOCK, Type::U32)];
                let word = self.module.ty(Type::U32);
                self.module.op(Code::IAdd, word, &terms)
            }
        }
    }

    /// The sub-group's index, if that is what shifting `word` right by `bits` gives. A compiler knows that all lanes
    /// have the same, and so needs fewer registers for all that follows from it.
    pub(super) fn as_sub_group(&self, word: Id, bits: Value) -> Option<Id> {
        let lanes = self.shaders.lanes?;
        (word == self.entry.thread && bits == lanes.ilog2().into()).then_some(self.entry.sub_group)
    }

    /// A built-in number, or the first of three.
    fn built_in(&mut self, which: BuiltIn) -> Id {
        let is_vector = which == BuiltIn::WorkgroupId;
        let ty = self.module.unit(if is_vector { 12 } else { 4 });
        let variable = self.module.global(StorageClass::Input, ty);
        self.module.builder.decorate(variable, Decoration::BuiltIn, [which.into()]);
        self.interface.push(variable);
        let value = self.module.op(Code::Load, ty, &[variable]);
        if is_vector { self.module.words(value, 1)[0] } else { value }
    }

    /// The argument at a `place` in the row. It is loaded where it is first used, so that it takes no register before.
    pub(super) fn argument(&mut self, place: usize, ty: Type) -> Id {
        if let Some(&(_, id)) = self.entry.loaded.iter().find(|&&(other, _)| other == place) {
            return id;
        }
        let id = match Vec::from_iter((place..place + arguments::words(ty)).map(|place| self.row_word(place)))[..] {
            [word] => self.bitcast(word, [Type::U32, ty]),
            ref pair => self.module.join(ty, pair),
        };
        self.entry.loaded.push((place, id));
        id
    }

    fn row_word(&mut self, place: usize) -> Id {
        let Some(beyond) = place.checked_sub(self.entry.pushed) else { return self.push_constant(place) };
        let rest = [0, 1].map(|word| self.push_constant(self.entry.pushed + word));
        let terms = [self.module.join(Type::U64, &rest), self.module.constant(Type::U64, 4 * beyond as u64)];
        let long = self.module.ty(Type::U64);
        let address = self.module.op(Code::IAdd, long, &terms);
        self.load_argument(address)
    }

    fn push_constant(&mut self, index: usize) -> Id {
        let (word, index) = (self.module.ty(Type::U32), self.module.word(index as u32));
        let pointer = self.module.element((StorageClass::PushConstant, self.entry.constants), 4, index);
        self.module.op(Code::Load, word, &[pointer])
    }

    /// Prints a branch or the body of a loop. The arguments that it loads are not known after it.
    pub(super) fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (known, result) = (self.entry.loaded.len(), body(self));
        self.entry.loaded.truncate(known);
        result
    }
}
