//! Shares out the copying of one operand's tile among a team, for the copies that threads make themselves.
//! Neighbouring threads take neighbouring vectors of a line, so that their accesses coalesce.

use super::stage::{SharedTile, TileLayout};
use crate::kernels::backend::Team;
use crate::kernels::ir::{Value, Variable};
use crate::kernels::schedule::Work;
use crate::kernels::tensor::Tensor;

/// How a team covers a tile: `threads` at once along each axis, again and again.
#[derive(Clone, Copy)]
pub struct Cover {
    layout: TileLayout,
    /// The elements of a vector.
    width: u32,
    across: u32,
    down: u32,
}

impl Cover {
    pub fn new(layout: TileLayout, vector: u32, team_size: u32) -> Self {
        let vectors = layout.line_bytes / vector;
        let across =
            (1..=vectors).rev().find(|&across| vectors.is_multiple_of(across) && team_size.is_multiple_of(across));
        let across = across.unwrap_or(1);
        Self { layout, width: vector / layout.dtype.bytes(), across, down: team_size / across }
    }

    /// Orders a line and an element of it as the tile's axes.
    fn position<T>(self, line: T, along: T) -> [T; 2] {
        if self.layout.inner == 1 { [line, along] } else { [along, line] }
    }

    /// Each of a thread's vectors, from its first.
    pub fn steps(self) -> impl Iterator<Item = [u32; 2]> {
        let (length, stride) = (self.layout.line_bytes / self.layout.dtype.bytes(), self.across * self.width);
        let line = move |line| (0..length).step_by(stride as usize).map(move |along| self.position(line, along));
        (0..self.layout.lines).step_by(self.down as usize).flat_map(line)
    }
}

/// One vector in global memory.
pub struct Source {
    pub address: Value,
    /// Where this fails, the vector is to be zeros and its address may be invalid.
    pub inside: Value,
}

/// One vector in a stage.
pub struct Target {
    pub address: Value,
    /// Fails for the threads that are left over when the last lines are shared out.
    pub exists: Value,
}

/// One thread's part in streaming one operand, `[M or N, K]`, for one piece of work.
pub struct Feed<'f> {
    tensor: Tensor<'f>,
    cover: Cover,
    /// The thread's first vector in the tile.
    origin: [Value; 2],
    tile_k: u32,
    /// The rows from there to the operand's end.
    rows: Value,
    /// That vector's address at the next step, and the K from there to the end of the work.
    next: Variable,
    depth: Variable,
}

impl<'f> Feed<'f> {
    /// Feeds for both operands.
    pub fn pair(
        operands: [Tensor<'f>; 2],
        layouts: [TileLayout; 2],
        team: &Team,
        work: &Work,
        tile_k: u32,
    ) -> [Self; 2] {
        [0, 1].map(|side| {
            let tensor = operands[side].at(work.batch);
            let cover = Cover::new(layouts[side], tensor.form.vector, team.size);
            let origin = cover.position(team.member / cover.across, team.member % cover.across * cover.width);
            let start = [work.origin[side] + origin[0], work.depth + origin[1]];
            let [rows, depth] = tensor.room(start);
            let depth = Variable::new(depth.min((work.steps * tile_k).saturating_sub(origin[1])));
            Self { tensor, cover, origin, tile_k, rows, next: Variable::new(tensor.address(start)), depth }
        })
    }

    /// The bytes of each vector.
    pub fn vector(&self) -> u32 {
        self.tensor.form.vector
    }

    /// The thread's vectors of the next step. After the last step, none is inside.
    pub fn take(&self) -> Vec<Source> {
        let (first, room) = (self.next.get(), [self.rows, self.depth.get()]);
        self.next.set(first + self.tensor.stride(1) * self.tile_k);
        self.depth.set(room[1].saturating_sub(self.tile_k.into()));
        let inner = self.cover.layout.inner;
        let source = |step: [u32; 2]| {
            let lines = room[inner].gt(step[inner]).select(room[1 - inner], 0);
            let address = first + self.tensor.stride(0) * step[0] + self.tensor.stride(1) * step[1];
            Source { address, inside: lines.gt(step[1 - inner]) }
        };
        self.cover.steps().map(source).collect()
    }

    /// Where those vectors go, in the same order.
    pub fn targets(&self, tile: SharedTile) -> Vec<Target> {
        let (outer, lines) = (1 - tile.layout.inner, tile.layout.lines);
        let target = |step: [u32; 2]| Target {
            address: tile.address(self.origin, step),
            exists: if step[outer] + self.cover.down <= lines {
                true.into()
            } else {
                self.origin[outer].lt(lines - step[outer])
            },
        };
        self.cover.steps().map(target).collect()
    }
}
