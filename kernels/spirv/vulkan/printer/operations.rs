//! The instruction for each operation of the IR. Those that SPIR-V lacks, or leaves undefined for some operands, are
//! [lowered](super::lowering) to others.

use rspirv::spirv::{Decoration, GlslStd450Op as Glsl, Op as Code, PackedVectorFormat};

use super::module::Id;
use super::{Printer, lowering};
use crate::ir::{self, Op, Type, Value};

/// One instruction that takes the operation's operands.
enum Single {
    Core(Code),
    Glsl(Glsl),
}

fn is_signed(ty: Type) -> bool {
    matches!(ty, Type::I32 | Type::I64)
}

/// The instruction for `op` on operands of type `ty`, if one does all of it.
fn single(op: Op, ty: Type) -> Option<Single> {
    use Single::{Core, Glsl as Extended};
    let kind = if ty.is_float() { 2 } else { usize::from(is_signed(ty)) };
    let by_kind = |[unsigned, signed, float]: [Code; 3]| Core([unsigned, signed, float][kind]);
    Some(match (op, ty) {
        (Op::And, Type::Bool) => Core(Code::LogicalAnd),
        (Op::Or, Type::Bool) => Core(Code::LogicalOr),
        (Op::Xor, Type::Bool) => Core(Code::LogicalNotEqual),
        (Op::Equal, Type::Bool) => Core(Code::LogicalEqual),
        (Op::Not, _) => Core(Code::LogicalNot),
        (Op::Add, _) => by_kind([Code::IAdd, Code::IAdd, Code::FAdd]),
        (Op::Sub, _) => by_kind([Code::ISub, Code::ISub, Code::FSub]),
        (Op::Mul, _) => by_kind([Code::IMul, Code::IMul, Code::FMul]),
        (Op::Div, _) if ty != Type::F32 => by_kind([Code::UDiv, Code::SDiv, Code::FDiv]),
        (Op::Rem, _) => by_kind([Code::UMod, Code::SRem, Code::FRem]),
        (Op::Less, _) => by_kind([Code::ULessThan, Code::SLessThan, Code::FOrdLessThan]),
        (Op::Equal, _) => by_kind([Code::IEqual, Code::IEqual, Code::FOrdEqual]),
        (Op::Negate, _) => by_kind([Code::SNegate, Code::SNegate, Code::FNegate]),
        (Op::And, _) => Core(Code::BitwiseAnd),
        (Op::Or, _) => Core(Code::BitwiseOr),
        (Op::Xor, _) => Core(Code::BitwiseXor),
        (Op::ShiftLeft, _) => Core(Code::ShiftLeftLogical),
        (Op::ShiftRight, _) => Core(if is_signed(ty) { Code::ShiftRightArithmetic } else { Code::ShiftRightLogical }),
        (Op::Select, _) => Core(Code::Select),
        (Op::Widen, _) => Core(Code::UConvert),
        (Op::Min, _) if !ty.is_float() => Extended([Glsl::UMin, Glsl::SMin][kind]),
        (Op::Max, _) if !ty.is_float() => Extended([Glsl::UMax, Glsl::SMax][kind]),
        (Op::Abs, _) => Extended(if ty.is_float() { Glsl::FAbs } else { Glsl::SAbs }),
        (Op::Round, Type::F32) => Extended(Glsl::RoundEven),
        (Op::Exp2, _) => Extended(Glsl::Exp2),
        (Op::Log2, _) => Extended(Glsl::Log2),
        (Op::Sqrt, _) => Extended(Glsl::Sqrt),
        (Op::Fma, _) => Extended(Glsl::Fma),
        _ => return None,
    })
}

impl Printer<'_> {
    pub(super) fn operation(&mut self, result: Type, op: Op, operands: &[Value]) -> Id {
        let (ty, mut ids) = (self.module.ty(result), self.get_all(operands));
        // One instruction masks a word and sets bits in it, but it has room for only one constant.
        if op == Op::Or && operands[1].constant().is_some() && self.masked.contains(&ids[0]) {
            ids[1] = self.in_register(ids[1]);
        }
        if let Some(index) = (op == Op::ShiftRight).then(|| self.as_sub_group(ids[0], operands[1])).flatten() {
            return index;
        }
        let Some(single) = operands.first().and_then(|first| single(op, first.ty)) else {
            return self.compound(result, op, operands, &ids);
        };
        let id = match single {
            Single::Core(code) => self.module.op(code, ty, &ids),
            Single::Glsl(function) => self.module.glsl(function, ty, &ids),
        };
        match op {
            Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Fma if result.is_float() => _ = self.exact(id),
            Op::Add if matches!(result, Type::U32 | Type::Shared) => {
                self.memory.sums.insert(id, [0, 1].map(|term| (ids[term], operands[term].constant())));
            }
            Op::And if result == Type::U32 && operands[1].constant().is_some() => _ = self.masked.insert(id),
            _ => {}
        }
        id
    }

    fn compound(&mut self, result: Type, op: Op, operands: &[Value], ids: &[Id]) -> Id {
        let (ty, inputs) = (self.module.ty(result), Vec::from_iter(operands.iter().copied().zip(ids.iter().copied())));
        match op {
            Op::Copy => ids[0],
            Op::Div => {
                let scale = self.inline(&inputs[1..], |divisor| lowering::divisor_scale(divisor[0]));
                let scaled = [ids[0], ids[1]].map(|id| self.arithmetic(Code::FMul, ty, [id, scale]));
                self.arithmetic(Code::FDiv, ty, scaled)
            }
            Op::Reciprocal => {
                let one = self.get(Value::number(result, 1.0));
                self.arithmetic(Code::FDiv, ty, [one, ids[0]])
            }
            Op::ThreadIndex | Op::BlockIndex | Op::BlockCount => self.index(op),
            Op::SharedBase => self.module.word(0),
            Op::Bitcast => self.bitcast(ids[0], [operands[0].ty, result]),
            Op::Convert => self.convert(inputs[0], result),
            Op::Join => self.module.join(result, ids),
            Op::Word(word) => {
                let pair = self.module.unit(8);
                let pair = self.module.op(Code::Bitcast, pair, ids);
                self.module.op_with(Code::CompositeExtract, ty, &[pair], [word.into()])
            }
            Op::MulHigh => {
                let code = if is_signed(result) { Code::SMulExtended } else { Code::UMulExtended };
                let halves = self.module.builder.type_struct([ty, ty]);
                let halves = self.module.op(code, halves, ids);
                self.module.op_with(Code::CompositeExtract, ty, &[halves], [1_u32.into()])
            }
            Op::Dot(signed) => {
                let (code, words) = match signed {
                    [true, true] => (Code::SDot, [ids[0], ids[1]]),
                    [false, false] => (Code::UDot, [ids[0], ids[1]]),
                    [true, false] => (Code::SUDot, [ids[0], ids[1]]),
                    [false, true] => (Code::SUDot, [ids[1], ids[0]]),
                };
                let dot = self.module.op_with(code, ty, &words, [PackedVectorFormat::PackedVectorFormat4x8Bit.into()]);
                self.module.op(Code::IAdd, ty, &[dot, ids[2]])
            }
            Op::LeadingZeros => {
                let (highest, last) = (self.module.glsl(Glsl::FindUMsb, ty, ids), self.module.word(31));
                self.module.op(Code::ISub, ty, &[last, highest])
            }
            Op::FromF16 => {
                let pair = self.module.builder.type_vector(ty, 2);
                let pair = self.module.glsl(Glsl::UnpackHalf2x16, pair, ids);
                self.module.op_with(Code::CompositeExtract, ty, &[pair], [0_u32.into()])
            }
            Op::FetchAdd => self.atomic(Code::AtomicIAdd, ids[0], ids[1]),
            Op::Exchange => self.atomic(Code::AtomicExchange, ids[0], ids[1]),
            _ => self.inline(&inputs, |operands| lowering::lower(op, operands)),
        }
    }

    /// Hides a constant from the compiler, which then keeps it in a register. It is multiplied by min(blocks, 1), and
    /// only we know that a grid has blocks.
    fn in_register(&mut self, constant: Id) -> Id {
        let (word, pair) = (self.module.ty(Type::U32), [self.index(Op::BlockCount), self.module.word(1)]);
        let one = self.module.glsl(Glsl::UMin, word, &pair);
        self.module.op(Code::IMul, word, &[one, constant])
    }

    pub(super) fn bitcast(&mut self, id: Id, types: [Type; 2]) -> Id {
        let [from, to] = types.map(|ty| self.module.ty(ty));
        if from == to { id } else { self.module.op(Code::Bitcast, to, &[id]) }
    }

    fn convert(&mut self, (value, id): (Value, Id), to: Type) -> Id {
        let (from, ty) = (value.ty, self.module.ty(to));
        let code = match (from.is_float(), to.is_float()) {
            (true, true) => Code::FConvert,
            (false, true) => [Code::ConvertUToF, Code::ConvertSToF][usize::from(is_signed(from))],
            (false, false) => [Code::UConvert, Code::SConvert][usize::from(is_signed(from))],
            (true, false) => {
                let code = [Code::ConvertFToU, Code::ConvertFToS][usize::from(is_signed(to))];
                let rounded = self.operation(from, Op::Round, &[value]);
                let converted = self.module.op(code, ty, &[rounded]);
                let ids = [rounded, self.exact(converted)];
                return self.splice(&ids, || lowering::saturated(ir::parameter(from), ir::parameter(to)));
            }
        };
        let converted = self.module.op(code, ty, &[id]);
        if to.is_float() { self.exact(converted) } else { converted }
    }

    fn arithmetic(&mut self, code: Code, ty: Id, operands: [Id; 2]) -> Id {
        let id = self.module.op(code, ty, &operands);
        self.exact(id)
    }

    /// Keeps a compiler from fusing a result's instruction with another, or cancelling a conversion and its reverse.
    fn exact(&mut self, id: Id) -> Id {
        self.module.builder.decorate(id, Decoration::NoContraction, []);
        id
    }

    /// Prints what `body` makes of some values. It sees constants as such, and so folds them.
    fn inline(&mut self, inputs: &[(Value, Id)], body: impl FnOnce(&[Value]) -> Value) -> Id {
        let ids: Vec<_> = inputs.iter().filter(|(value, _)| value.constant().is_none()).map(|&(_, id)| id).collect();
        let stand_in = |&(value, _): &(Value, Id)| value.constant().map_or_else(|| ir::parameter(value.ty), |_| value);
        self.splice(&ids, || body(&inputs.iter().map(stand_in).collect::<Vec<_>>()))
    }

    /// Records `body`, which has no variables, and prints it with `ids` for its parameters.
    fn splice(&mut self, ids: &[Id], body: impl FnOnce() -> Value) -> Id {
        let (mut result, outer) = (None, std::mem::take(&mut self.names));
        let function = ir::record(|| result = Some(body()));
        function.parameters.iter().zip(ids).for_each(|(&parameter, &id)| self.set(parameter, id));
        self.statements(&function.body);
        let id = self.get(result.expect("the body has run"));
        self.names = outer;
        id
    }
}
