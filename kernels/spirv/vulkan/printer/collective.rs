//! The instructions of a whole sub-group: shuffles and cooperative matrices.

use rspirv::dr::Operand;
use rspirv::spirv::{
    Capability, CooperativeMatrixLayout, CooperativeMatrixOperands, MemoryAccess, MemorySemantics, Op as Code, Scope,
};

use super::Printer;
use super::module::Id;
use crate::ir::collective::{Collective, Lines, Matrix};
use crate::ir::{Type, Value};
use crate::problem::{DType, MAX_VECTOR};

fn matrix(value: Value) -> Matrix {
    let Type::Matrix(matrix) = value.ty else { unreachable!("{:?} is no matrix", value.ty) };
    matrix
}

impl Printer<'_> {
    pub(super) fn collective(&mut self, result: Option<Value>, op: Collective, operands: &[Value]) {
        let shared = [Operand::from(MemoryAccess::NON_PRIVATE_POINTER)];
        let Some(result) = result else {
            let Collective::Store(lines) = op else {
                return self.wait(Scope::Subgroup, MemorySemantics::WORKGROUP_MEMORY);
            };
            let ([pointer, layout, stride], stored) =
                (self.place(operands[0], matrix(operands[1]), lines), self.get(operands[1]));
            return self.module.effect(Code::CooperativeMatrixStoreKHR, &[pointer, stored, layout, stride], shared);
        };
        let (ty, ids) = (self.module.ty(result.ty), self.get_all(operands));
        let id = match op {
            Collective::Shuffle(mask) => {
                self.module.require(Capability::GroupNonUniformShuffle, None);
                let [scope, mask] = [Scope::Subgroup as u32, mask].map(|it| self.module.word(it));
                self.module.op(Code::GroupNonUniformShuffleXor, ty, &[scope, ids[0], mask])
            }
            Collective::Zeros => self.module.constant(result.ty, 0),
            Collective::Load(lines) => {
                let place = self.place(operands[0], matrix(result), lines);
                self.module.op_with(Code::CooperativeMatrixLoadKHR, ty, &place, shared)
            }
            Collective::MultiplyAdd => {
                let signs = CooperativeMatrixOperands::MATRIX_A_SIGNED_COMPONENTS_KHR
                    | CooperativeMatrixOperands::MATRIX_B_SIGNED_COMPONENTS_KHR
                    | CooperativeMatrixOperands::MATRIX_C_SIGNED_COMPONENTS_KHR
                    | CooperativeMatrixOperands::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
                let signs = (matrix(result).dtype == DType::I32).then_some(signs.into());
                self.module.op_with(Code::CooperativeMatrixMulAddKHR, ty, &ids, signs)
            }
            Collective::Sync | Collective::Store(_) => unreachable!("it has no result"),
        };
        self.set(result, id);
    }

    /// The pointer, the layout and the stride of a matrix in shared memory, in the widest units that its lines have.
    fn place(&mut self, address: Value, matrix: Matrix, Lines { inner, pitch }: Lines) -> [Id; 3] {
        let unit = (matrix.shape[inner] * matrix.dtype.bytes()).min(MAX_VECTOR);
        let layout = [CooperativeMatrixLayout::ColumnMajorKHR, CooperativeMatrixLayout::RowMajorKHR][inner];
        [self.shared_pointer(address, unit), self.module.word(layout as u32), self.module.word(pitch / unit)]
    }
}
