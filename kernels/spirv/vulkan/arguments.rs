//! How a kernel gets its arguments. They are one row of 32-bit words, the lower half of a wide one first. The row starts
//! with the number of the dispatch's first block and the count of all blocks, so that a grid can be cut into several
//! dispatches. Then comes the address of a vector of zeros, which is loaded in place of what lies outside a matrix.
//!
//! The row is the push constants. If it is too long for those, they end in the address of the rest.

use crate::ir::Type;
use crate::problem::shaders::Shaders;
use crate::tile::Kernel;

/// The places of what comes before the arguments.
pub const FIRST_BLOCK: usize = 0;
pub const BLOCK_COUNT: usize = 1;
pub const ZEROS: usize = 2;
pub const FIRST_ARGUMENT: usize = 4;

/// The words of an argument of type `ty`.
pub fn words(ty: Type) -> usize {
    if ty == Type::Global { 2 } else { ty.words() as usize }
}

/// The lines that tell the reader of an emitted module how to launch its kernels.
pub fn describe(shaders: &Shaders) -> Vec<String> {
    let room = shaders.pushed_words;
    let lines = [
        "the push constants are, without padding: a 32-bit 0, the 32-bit count of blocks,".into(),
        "  the 64-bit address of 16 zero bytes that are aligned to 16, and then the arguments".into(),
        format!(
            "if these exceed {room} words of 32 bits, push the first {}, and then the address of the rest",
            room - 2
        ),
    ];
    lines
        .into_iter()
        .chain(shaders.lanes.map(|lanes| format!("sub-groups must be full, and have {lanes} lanes")))
        .collect()
}

#[derive(Clone, Copy)]
pub struct Row {
    pub words: usize,
    /// How many of the words are push constants.
    pub pushed: usize,
}

impl Row {
    pub fn of(kernel: &Kernel, shaders: &Shaders) -> Self {
        let words = FIRST_ARGUMENT + kernel.arguments.iter().map(|it| words(it.ty())).sum::<usize>();
        let room = usize::from(shaders.pushed_words);
        Self { words, pushed: if words <= room { words } else { room - 2 } }
    }

    pub fn overflows(self) -> bool {
        self.pushed < self.words
    }

    /// The words of the push constants, with the address of the rest.
    pub fn constants(self) -> usize {
        self.pushed + 2 * usize::from(self.overflows())
    }
}
