//! A SPIR-V module while it is written: its types, constants and capabilities, each declared once, and its instructions.

use std::collections::HashMap;

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, CooperativeMatrixUse, Decoration, FPEncoding, GlslStd450Op, MemoryModel, Op, Scope,
    StorageClass, Word,
};

use crate::ir::Type;
use crate::ir::collective::{Matrix, Role};
use crate::problem::DType;

pub type Id = Word;

/// What any kernel may use. The runtime opens no device that lacks one of these.
const CAPABILITIES: [Capability; 13] = [
    Capability::Shader,
    Capability::Int8,
    Capability::Int16,
    Capability::Int64,
    Capability::StorageBuffer8BitAccess,
    Capability::StorageBuffer16BitAccess,
    Capability::PhysicalStorageBufferAddresses,
    Capability::VulkanMemoryModel,
    Capability::DotProduct,
    Capability::DotProductInput4x8BitPacked,
    Capability::WorkgroupMemoryExplicitLayoutKHR,
    Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR,
    Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR,
];

pub struct Module {
    pub builder: Builder,
    glsl: Id,
    types: HashMap<Type, Id>,
    constants: HashMap<(Id, u64), Id>,
}

impl Module {
    pub fn new() -> Self {
        let mut builder = Builder::new();
        builder.set_version(1, 6);
        builder.memory_model(AddressingModel::PhysicalStorageBuffer64, MemoryModel::Vulkan);
        CAPABILITIES.into_iter().for_each(|capability| builder.capability(capability));
        builder.extension("SPV_KHR_workgroup_memory_explicit_layout");
        Self {
            glsl: builder.ext_inst_import("GLSL.std.450"),
            builder,
            types: HashMap::new(),
            constants: HashMap::new(),
        }
    }

    pub fn finish(self) -> Vec<u32> {
        self.builder.module().assemble()
    }

    /// Declares a capability and the extension that it comes from, unless that is done.
    pub fn require(&mut self, capability: Capability, extension: Option<&str>) {
        let has = |list: &[Instruction], operand: Operand| list.iter().any(|known| known.operands[0] == operand);
        if !has(&self.builder.module_ref().capabilities, capability.into()) {
            self.builder.capability(capability);
        }
        if let Some(name) = extension.filter(|&name| !has(&self.builder.module_ref().extensions, name.into())) {
            self.builder.extension(name);
        }
    }

    /// Integers and addresses are unsigned, since it is an instruction that gives them a sign.
    pub fn ty(&mut self, ty: Type) -> Id {
        if let Some(&id) = self.types.get(&ty) {
            return id;
        }
        let id = match ty {
            Type::Bool => self.builder.type_bool(),
            Type::U32 | Type::I32 | Type::Shared => self.builder.type_int(32, 0),
            Type::U64 | Type::I64 | Type::Global => self.builder.type_int(64, 0),
            Type::F32 => self.builder.type_float(32, None),
            Type::F64 => {
                self.require(Capability::Float64, None);
                self.builder.type_float(64, None)
            }
            Type::Matrix(matrix) => self.matrix(matrix),
            Type::U16 | Type::Blob(_) | Type::Native(_) => unreachable!("{ty:?} belongs to another printer"),
        };
        *self.types.entry(ty).or_insert(id)
    }

    fn matrix(&mut self, Matrix { dtype, role, shape: [rows, columns] }: Matrix) -> Id {
        self.require(Capability::CooperativeMatrixKHR, Some("SPV_KHR_cooperative_matrix"));
        let component = match dtype {
            DType::Bf16 => {
                self.require(Capability::BFloat16TypeKHR, Some("SPV_KHR_bfloat16"));
                self.require(Capability::BFloat16CooperativeMatrixKHR, None);
                self.builder.type_float(16, Some(FPEncoding::BFloat16KHR))
            }
            DType::F16 => {
                self.require(Capability::Float16, None);
                self.builder.type_float(16, None)
            }
            DType::F32 => self.ty(Type::F32),
            _ => self.builder.type_int(8 * dtype.bytes(), matches!(dtype, DType::I8 | DType::I32).into()),
        };
        let role = match role {
            Role::A => CooperativeMatrixUse::MatrixAKHR,
            Role::B => CooperativeMatrixUse::MatrixBKHR,
            Role::Accumulator => CooperativeMatrixUse::MatrixAccumulatorKHR,
        };
        let [scope, rows, columns, role] = [Scope::Subgroup as u32, rows, columns, role as u32].map(|it| self.word(it));
        self.builder.type_cooperative_matrix_khr(component, scope, rows, columns, role)
    }

    /// The type in which one access moves so many bytes: an integer, or a vector of words.
    pub fn unit(&mut self, bytes: u32) -> Id {
        let integer = self.builder.type_int(8 * bytes.min(4), 0);
        if bytes > 4 { self.builder.type_vector(integer, bytes / 4) } else { integer }
    }

    pub fn pointer(&mut self, class: StorageClass, to: Id) -> Id {
        self.builder.type_pointer(None, class, to)
    }

    /// A new global variable that is a block with one array, of `count` units of `bytes`.
    pub fn array(&mut self, class: StorageClass, bytes: u32, count: u32) -> Id {
        let (unit, count, [array, block]) = (self.unit(bytes), self.word(count), [(); 2].map(|()| self.builder.id()));
        self.builder.type_array_id(Some(array), unit, count);
        self.builder.decorate(array, Decoration::ArrayStride, [bytes.into()]);
        self.builder.type_struct_id(Some(block), [array]);
        self.builder.decorate(block, Decoration::Block, []);
        self.builder.member_decorate(block, 0, Decoration::Offset, [0_u32.into()]);
        self.global(class, block)
    }

    /// The pointer to a unit of an [`array`](Self::array).
    pub fn element(&mut self, (class, array): (StorageClass, Id), bytes: u32, index: Id) -> Id {
        let (unit, member) = (self.unit(bytes), self.word(0));
        let pointer = self.pointer(class, unit);
        self.op(Op::AccessChain, pointer, &[array, member, index])
    }

    pub fn global(&mut self, class: StorageClass, ty: Id) -> Id {
        let (pointer, id) = (self.pointer(class, ty), self.builder.id());
        let variable = Instruction::new(Op::Variable, Some(pointer), Some(id), vec![class.into()]);
        self.builder.insert_types_global_values(InsertPoint::End, variable);
        id
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Id {
        let (id, builder) = (self.ty(ty), &mut self.builder);
        *self.constants.entry((id, bits)).or_insert_with(|| match ty {
            Type::Bool if bits == 0 => builder.constant_false(id),
            Type::Bool => builder.constant_true(id),
            Type::Matrix(_) => builder.constant_null(id),
            _ if ty.words() == 2 => builder.constant_bit64(id, bits),
            _ => builder.constant_bit32(id, bits as u32),
        })
    }

    pub fn word(&mut self, word: u32) -> Id {
        self.constant(Type::U32, word.into())
    }

    fn append(&mut self, instruction: Instruction) {
        self.builder.insert_into_block(InsertPoint::End, instruction).expect("a block is open");
    }

    /// An instruction with a result. Its operands are `ids` and then `literals`.
    pub fn op_with(&mut self, op: Op, ty: Id, ids: &[Id], literals: impl IntoIterator<Item = Operand>) -> Id {
        let id = self.builder.id();
        self.append(Instruction::new(op, Some(ty), Some(id), operands(ids, literals)));
        id
    }

    pub fn op(&mut self, op: Op, ty: Id, ids: &[Id]) -> Id {
        self.op_with(op, ty, ids, [])
    }

    /// An instruction without a result.
    pub fn effect(&mut self, op: Op, ids: &[Id], literals: impl IntoIterator<Item = Operand>) {
        self.append(Instruction::new(op, None, None, operands(ids, literals)));
    }

    pub fn glsl(&mut self, function: GlslStd450Op, ty: Id, ids: &[Id]) -> Id {
        let arguments = ids.iter().copied().map(Operand::IdRef);
        let function = [Operand::LiteralExtInstInteger(function as u32)].into_iter();
        self.op_with(Op::ExtInst, ty, &[self.glsl], function.chain(arguments))
    }

    /// The words of a vector.
    pub fn words(&mut self, vector: Id, count: u32) -> Vec<Id> {
        let word = self.ty(Type::U32);
        (0..count).map(|index| self.op_with(Op::CompositeExtract, word, &[vector], [index.into()])).collect()
    }

    /// The 64-bit value of two words.
    pub fn join(&mut self, ty: Type, words: &[Id]) -> Id {
        let (ty, pair) = (self.ty(ty), self.unit(8));
        let pair = self.op(Op::CompositeConstruct, pair, words);
        self.op(Op::Bitcast, ty, &[pair])
    }
}

fn operands(ids: &[Id], literals: impl IntoIterator<Item = Operand>) -> Vec<Operand> {
    ids.iter().copied().map(Operand::IdRef).chain(literals).collect()
}
