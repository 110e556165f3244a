//! The builtins of Intel's 2D block I/O. A sub-group moves a block between a matrix and its registers; outside the
//! matrix it reads zeros and writes nothing. The matrix must be [`blockable`](crate::problem::Form::blockable).

use super::builtins::INT8;
use crate::ir::text::list;
use crate::ir::{self, Type, Value};
use crate::problem::DType;
use crate::tile::Tensor;

/// The columns of a block. A call may move two blocks side by side. To a read or a prefetch, a column is two bytes of
/// whatever type the matrix has.
pub const COLUMNS: u32 = 16;
/// The most lines of a read or a prefetch, and of a write.
pub const MAX_READ_LINES: u32 = 32;
pub const WRITE_LINES: u32 = 8;

/// How a read hands a block to the lanes.
#[derive(Clone, Copy)]
pub enum Read {
    /// A lane is a column, and gets one `ushort` for each line.
    Plain,
    /// A lane is a pair of columns, and gets one `uint` for every other line. The upper lanes have the odd lines.
    Words,
    /// A lane is a column, and gets one `uint` for each pair of lines.
    Transform,
    /// A lane is a line, and gets one `uint` for each pair of columns. The block is 16 × 16.
    Transpose,
}

/// One matrix, with its lines as rows.
#[derive(Clone, Copy)]
pub struct Surface {
    dtype: DType,
    /// The base, the width in bytes, the height and the pitch in bytes.
    region: [Value; 4],
}

impl Surface {
    pub fn new(tensor: Tensor<'_>) -> Self {
        let (tensor, zero) = (tensor.by_lines(), Value::from(0));
        let dtype = tensor.form.dtype;
        Self {
            dtype,
            region: [tensor.address([zero; 2]), tensor.extent(1) * dtype.bytes(), tensor.extent(0), tensor.stride(0)],
        }
    }

    /// This surface where `condition` holds, else `other`.
    pub fn or(self, condition: Value, other: Self) -> Self {
        Self { region: std::array::from_fn(|part| condition.select(self.region[part], other.region[part])), ..self }
    }

    fn arguments(self, [line, along]: [Value; 2]) -> String {
        let [base, width, height, pitch] = self.region;
        format!("{base}, (int){width}, (int){height}, (int){pitch}, (int2)((int){along}, (int){line})")
    }

    /// Reads `blocks` blocks of `lines` at a line and a column, and cuts each lane's share into vectors of type
    /// `ty`, block after block.
    pub fn read(self, read: Read, [lines, blocks]: [u32; 2], [line, along]: [Value; 2], ty: Type) -> Vec<Value> {
        let (name, element, count, along) = match read {
            Read::Plain => (format!("16b_{lines}r{COLUMNS}x{blocks}c"), "ushort", lines * blocks, along),
            Read::Words => (format!("32b_{lines}r{}x{blocks}c", COLUMNS / 2), "uint", lines * blocks / 2, along / 2),
            Read::Transform => {
                (format!("transform_16b_{lines}r{COLUMNS}x{blocks}c"), "uint", lines * blocks / 2, along)
            }
            Read::Transpose => (format!("transpose_32b_{lines}r{}x1c", COLUMNS / 2), "uint", COLUMNS / 2, along / 2),
        };
        let Type::Native(vector) = ty else { unreachable!("blocks are read into vectors") };
        let width = if element == "uint" && ty != INT8 { 4 } else { 8 };
        let vectors: Vec<_> = (0..count / width).map(|_| ir::declare(ty)).collect();
        let cut = |(index, name): (u32, &Value)| {
            let parts = list((index * width..).take(width as usize).map(|part| format!("t[{part}]")));
            format!(" {name} = as_{vector}(({element}{width})({parts}));")
        };
        let (arguments, cuts) = (self.arguments([line, along]), (0..).zip(&vectors).map(cut).collect::<String>());
        ir::intrinsic(format!(
            "{{ {element} t[{count}]; intel_sub_group_2d_block_read_{name}({arguments}, t);{cuts} }}"
        ));
        vectors
    }

    /// Asks the cache for two blocks of `lines`, side by side.
    pub fn prefetch(self, lines: u32, corner: [Value; 2]) {
        ir::intrinsic(format!(
            "intel_sub_group_2d_block_prefetch_16b_{lines}r{COLUMNS}x2c({})",
            self.arguments(corner)
        ));
    }

    /// Rounds and writes one block: a lane is a column, and has a value for each of the [`WRITE_LINES`].
    pub fn write(self, corner: [Value; 2], values: &[Value]) {
        let (bits, element) = if self.dtype.bytes() == 2 { (16, "ushort") } else { (32, "uint") };
        let words = list(values.iter().map(|&value| format!("({element}){}", ir::pack(self.dtype, &[value])[0])));
        let call =
            format!("intel_sub_group_2d_block_write_{bits}b_{WRITE_LINES}r{COLUMNS}x1c({}, t)", self.arguments(corner));
        ir::intrinsic(format!("{{ {element} t[] = {{{words}}}; {call}; }}"));
    }
}
