//! Asynchronous copies of 16-bit operands whose lines start on any 2-byte boundary. Each line is copied from the
//! 16-byte boundary before it, so it lies *skewed* in shared memory, and the MMA reads it an element at a time.
//! The bytes before a line are in its allocation, since that is aligned; those after it are never read.

use super::accumulator::THREAD_LAYOUT;
use super::cp_async::copy_prefix;
use crate::ir::{self, Type, Value, Variable};
use crate::portable::stage::SharedTile;
use crate::problem::MAX_VECTOR;
use crate::problem::op::Op;
use crate::tile::{Frame, StagedOperand, Team, Tensor, Work};

/// One thread's part in copying a skewed operand.
pub struct SkewedFeed<'f> {
    tensor: Tensor<'f>,
    staged: StagedOperand,
    /// The tile's first element at the next step, the rows from there, and the K.
    next: Variable,
    rows: Value,
    depth: Variable,
    /// The skew of the tile's first line, and what each line adds to it. No step changes them.
    pub skew: [Value; 2],
}

fn misalignment(address: Value) -> Value {
    ir::apply(Type::U32, Op::Word(0), &[address]) % MAX_VECTOR
}

impl<'f> SkewedFeed<'f> {
    pub fn new(frame: &'f Frame<'f>, staged: StagedOperand, work: &Work) -> Self {
        let (tensor, start) = (staged.tensor(frame).at(work.member), staged.start(work));
        let (first, [rows, depth]) = (tensor.address(start), tensor.room(start));
        let (skew, depth) = (
            [first, tensor.stride(1 - staged.form.inner)].map(misalignment),
            depth.min(work.steps * staged.extents[1]),
        );
        Self { tensor, staged, next: Variable::new(first), rows, depth: Variable::new(depth), skew }
    }

    /// Starts the copies of the next step.
    pub fn copy(&self, team: &Team, to: SharedTile) {
        let (first, room, StagedOperand { extents, form, coalesces, .. }) =
            (self.next.get(), [self.rows, self.depth.get()], self.staged);
        self.next.set(first + self.tensor.stride(1) * extents[1]);
        self.depth.set(room[1].saturating_sub(extents[1].into()));
        let (inner, lines, chunks) =
            (form.inner, to.layout.lines, form.dtype.bytes() * extents[form.inner] / MAX_VECTOR + 1);
        let length = room[inner].min(extents[inner]) * form.dtype.bytes();
        for before in (0..lines * chunks).step_by(team.size as usize) {
            let index = team.member + before;
            let (line, byte) = match coalesces {
                true => (index / chunks, index % chunks * MAX_VECTOR),
                false => (index % lines, index / lines * MAX_VECTOR),
            };
            let skew = (self.skew[0] + line * self.skew[1]) % MAX_VECTOR;
            let bytes = (line.lt(room[1 - inner]) & length.gt(0))
                .select((skew + length).saturating_sub(byte).min(MAX_VECTOR), 0);
            let from = first + (self.tensor.stride(1 - inner) * line + byte - skew);
            let exists = match () {
                _ if before + team.size <= lines * chunks => true.into(),
                _ if coalesces => line.lt(lines),
                _ => index.lt(lines * chunks),
            };
            let in_order = coalesces && to.layout.pitch() == chunks * MAX_VECTOR;
            ir::when(exists, || {
                let to = to.base + if in_order { index * MAX_VECTOR } else { line * to.layout.pitch() + byte };
                copy_prefix(to, from, bytes);
            });
        }
    }
}

/// What ldmatrix would give for the 16 × 16 elements at `step` from the row `corner`, of A (0) or B (1).
pub fn load_matrices(
    tile: SharedTile,
    [first, each]: [Value; 2],
    side: usize,
    [corner, lane]: [Value; 2],
    step: [u32; 2],
) -> [Value; 4] {
    let [row, k] = THREAD_LAYOUT.origin(lane);
    let (layout, across) = (tile.layout, 1 - tile.layout.inner as u32);
    // A lane's two K lie on one line, or on two. Lines that are 8 apart have the same skew.
    let starts = [0, across].map(|second| {
        let origin = [corner + row, k + second];
        tile.base + (layout.plain_offset(origin) + (first + origin[1 - layout.inner] * each) % MAX_VECTOR)
    });
    let element = |offset: [u32; 2], second: u32| {
        let rest = [step[0] + offset[0], step[1] + offset[1] + second * (1 - across)];
        ir::load(starts[second as usize] + layout.plain_offset(rest.map(Value::from)), 2, true)[0]
    };
    let matrices = if side == 0 { [[0, 0], [8, 0], [0, 8], [8, 8]] } else { [[0, 0], [0, 8], [8, 0], [8, 8]] };
    matrices.map(|offset| ir::permute([element(offset, 0), element(offset, 1)], 0x5410))
}
