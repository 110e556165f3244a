//! The copy on chips with 2D block I/O. Each sub-group loads its operands from global memory straight into the
//! registers that DPAS reads, while the work-group together prefetches the steps ahead into L1. No shared memory is
//! used: a stage is registers.

use super::chips::Xe;
use super::dpas::{self, Slices, coverage, vectors};
use super::sub_group;
use super::surface::{COLUMNS, MAX_READ_LINES, Read, Surface, WRITE_LINES};
use crate::ir::{Value, Variable};
use crate::problem::{CopyKind, DType, Form, StoreKind};
use crate::tile::needs::{bulk_outputs, bulk_store};
use crate::tile::{
    Consumer, Copier, CopyDescriptor, Fragment, Frame, Gate, Needs, Rejection, Spec, Stages, Team, Tensor,
    TileScheduler, need, staged,
};
use std::ops::{Div, Mul};

const MAX_STAGES: u32 = 8;
/// The registers that hold a read's message header.
const HEADER_REGISTERS: u32 = 8;

/// A block store moves real elements of 2 or 4 bytes.
fn is_writable(form: Form) -> bool {
    form.blockable && matches!(form.dtype.bytes(), 2 | 4) && !form.dtype.is_complex()
}

/// A K as the two-byte columns that a block read counts. Only 16-bit operands can be MN-major.
fn columns<T: Mul<u32, Output = T> + Div<u32, Output = T>>(spec: &Spec, k: T) -> T {
    if spec.dtype().bytes() == 1 { k / 2 } else { k * (spec.dtype().bytes() / 2) }
}

pub const COPY: CopyDescriptor = CopyDescriptor {
    kind: CopyKind::Block,
    exists: |target| Xe::of(target).is_some_and(|xe| xe.block_io),
    has_producer: false,
    is_by_threads: false,
    bypasses_registers: false,
    fills_registers: true,
    multicasts: false,
    hints_eviction: false,
    pads: false,
    bulk_store: Some(StoreKind::Block),
    reads_in_place: |spec, input, k| spec.inputs[input].blockable && !loses_last_k(spec, input, k),
    // Prefetching two steps ahead is sycl-tla's choice.
    stages: |_, _| [3; 3],
};

/// Whether block reads would lose the last of an odd K in A (0) or B (1), unless that is repacked.
pub fn loses_last_k(spec: &Spec, input: usize, k: usize) -> bool {
    let transformed = spec.ordered([0, 1])[1] == input && spec.inputs[input].inner == input;
    spec.requirements[input].even_k && transformed && k % 2 == 1
}

pub struct Block<'f>(pub &'f Frame<'f>);

impl Block<'_> {
    /// What the copy needs, given the registers of one `slice`.
    pub fn needs(spec: &Spec, slice: u32) -> Result<Needs, Rejection> {
        let (config, forms) = (spec.config, spec.operands());
        let stages = config.stages;
        let rules = "on 64 bytes, with lines of 64 bytes or more that are a multiple of 4 and 16 apart, and a pitch and \
                     a height below 2^24";
        need!(
            Mechanism,
            (1..=MAX_STAGES).contains(&stages),
            "copy=block has 1 to {MAX_STAGES} stages, not stages={stages}"
        );
        for (name, form) in spec.ordered(["A", "B"]).into_iter().zip(forms) {
            need!(
                Operands,
                form.blockable,
                "copy=block needs {name} {rules}: use copy=load, or allow repack if they are that long"
            );
        }
        if config.store == StoreKind::Block {
            bulk_store(spec, is_writable, rules)?;
        }
        let rows = spec.covered()[0] / config.warps[0];
        need!(
            Shape,
            forms[0].inner == 1 || rows.is_multiple_of(COLUMNS),
            "copy=block transposes {COLUMNS} rows at a time, but a warp has {rows}: use a taller tile"
        );
        let registers = slice * (config.tile[2] / dpas::depth(spec)) + HEADER_REGISTERS;
        Ok(Needs { threads: spec.team_size(), shared_bytes: 0, stage_bytes: 0, registers })
    }
}

impl Copier<Slices> for Block<'_> {
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, Slices>) {
        let spec = self.0.spec;
        let team = sub_group::team(spec);
        let operands = [0, 1].map(|side| staged::StagedOperand::all(spec)[side].tensor(self.0));
        let corner = team.warp_origin(spec.config.warps, spec.warp_tile());
        tiles.for_each(&|work| {
            let depth = columns(spec, work.depth);
            let staged_operands = [0, 1].map(|side| {
                let halves = Gate::of(spec, side).halves();
                let staged = |half| BlockOperand {
                    spec,
                    side,
                    surface: Surface::new(operands[side].at(work.member).half(half)),
                    inner: operands[side].form.inner,
                    tile_row: work.origin[side],
                    tile_rows: spec.covered()[side],
                    own_row: work.origin[side] + corner[side] / halves,
                };
                (0..halves).map(staged).collect::<Vec<_>>()
            });
            let halves = spec.epilogue.graph.halves();
            let share = |half| {
                let parts = staged_operands.each_ref().map(|staged_operands| match staged_operands[..] {
                    [whole] => BlockOperand {
                        tile_row: whole.tile_row + whole.tile_rows / halves * half,
                        tile_rows: whole.tile_rows / halves,
                        ..whole
                    },
                    _ => staged_operands[half as usize],
                });
                Prefetch::share(spec, &team, &parts, depth)
            };
            let prefetches: Vec<_> = (0..halves).flat_map(share).collect();
            for _ in 1..spec.config.stages {
                prefetches.iter().for_each(Prefetch::issue);
            }
            let stages = RegisterStages { spec, staged_operands, prefetches, depth: Variable::new(depth) };
            consume(&team, work, &stages);
        });
    }

    fn store(&self, team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        let spec = self.0.spec;
        if spec.config.store != StoreKind::Block || !bulk_outputs(spec, is_writable).any(|slot| slot == to.slot) {
            return fragment.store(to);
        }
        let fragment = fragment.by_lines_of(to);
        let (surface, registers) = (Surface::new(to), fragment.registers());
        let origin = [fragment.origin[0], fragment.origin[1] - team.lane];
        for &[row, column] in fragment.offsets.iter().filter(|[row, _]| row % WRITE_LINES == 0) {
            let values: Vec<_> =
                (row..row + WRITE_LINES).map(|row| fragment.values[registers[&[row, column]]]).collect();
            surface.write([origin[0] + row, origin[1] + column], &values);
        }
    }
}

/// One operand, `[M or N, K]`, or one half of a gated one, for one piece of work. Its K is counted in [`columns`].
#[derive(Clone, Copy)]
struct BlockOperand<'s> {
    spec: &'s Spec,
    side: usize,
    surface: Surface,
    inner: usize,
    /// The first row of the tile, its rows, and the first of this sub-group's part of it.
    tile_row: Value,
    tile_rows: u32,
    own_row: Value,
}

impl BlockOperand<'_> {
    /// A row and a K as a line and a column, or back.
    fn oriented<T>(&self, [row, k]: [T; 2]) -> [T; 2] {
        if self.inner == 1 { [row, k] } else { [k, row] }
    }

    /// The sub-group's vectors for the step at `depth`, by slice, in as few reads as there can be.
    fn load(&self, depth: Value) -> Vec<Vec<Value>> {
        let extents =
            [self.tile_rows / self.spec.config.warps[self.side], columns(self.spec, self.spec.config.tile[2])];
        let vector = [coverage(self.spec)[self.side], COLUMNS];
        let ([lines, length], [vector_lines, _]) = (self.oriented(extents), self.oriented(vector));
        let widest = [MAX_READ_LINES.min(1 << lines.trailing_zeros()), 2.min(1 << (length / COLUMNS).trailing_zeros())];
        // A's lanes go along K and B's along N; lanes that go across lines take a transposing read.
        let (read, shape) = match (self.side, self.inner) {
            (0, 1) if self.spec.dtype() == DType::F32 => (Read::Words, widest),
            (0, 1) => (Read::Plain, widest),
            (1, 0) => (Read::Transform, widest),
            _ => (Read::Transpose, [COLUMNS, 1]),
        };
        let (width, ty) = (self.oriented(vector)[1], vectors(self.spec)[self.side]);
        let mut slices = vec![vec![Value::from(0); (extents[0] / vector[0]) as usize]; (extents[1] / COLUMNS) as usize];
        let origin = self.oriented([self.own_row, depth]);
        for line in (0..lines).step_by(shape[0] as usize) {
            for along in (0..length).step_by((shape[1] * COLUMNS) as usize) {
                let vectors = self.surface.read(read, shape, [origin[0] + line, origin[1] + along], ty);
                for (index, value) in (0..).zip(vectors) {
                    let down = shape[0] / vector_lines;
                    let [row, k] = self.oriented([line + index % down * vector_lines, along + index / down * width]);
                    slices[(k / COLUMNS) as usize][(row / vector[0]) as usize] = value;
                }
            }
        }
        slices
    }
}

/// One block that this sub-group prefetches at every step.
struct Prefetch {
    surface: Surface,
    lines: u32,
    /// The block's line and column at the next step, and what a step adds to them.
    corner: [Variable; 2],
    stride: [Value; 2],
}

impl Prefetch {
    /// Cuts both tiles into blocks, and deals them out. Neighbouring sub-groups take different operands, so that each
    /// has one message a step where it can.
    fn share(spec: &Spec, team: &Team, staged_operands: &[BlockOperand<'_>; 2], depth: Value) -> Vec<Self> {
        let (step, warps, width) = (columns(spec, spec.config.tile[2]), team.size / team.lanes, 2 * COLUMNS);
        let shapes = staged_operands.each_ref().map(|staged| staged.oriented([staged.tile_rows, step]));
        let blocks = |lines: u32| shapes.map(|shape| shape[0].div_ceil(lines) * shape[1].div_ceil(width));
        let messages = |lines| 2 * blocks(lines)[0].max(blocks(lines)[1]);
        let mut heights = (0..MAX_READ_LINES.ilog2()).map(|power| 1 << power);
        let lines = heights.find(|&lines| messages(lines) <= warps).unwrap_or(MAX_READ_LINES);

        let deal = |first: u32| {
            let message = team.warp + first;
            let [(a, a_stride), (b, b_stride)] = staged_operands.each_ref().map(|staged| {
                let (block, across) =
                    (message / 2 % blocks(lines)[staged.side], shapes[staged.side][1].div_ceil(width));
                let origin = staged.oriented([staged.tile_row, depth]);
                ([origin[0] + block / across * lines, origin[1] + block % across * width], staged.oriented([0, step]))
            });
            let of_a = (message % 2).is(0);
            Self {
                surface: staged_operands[0].surface.or(of_a, staged_operands[1].surface),
                lines,
                corner: [0, 1].map(|axis| Variable::new(of_a.select(a[axis], b[axis]))),
                stride: [0, 1].map(|axis| of_a.select(a_stride[axis], b_stride[axis])),
            }
        };
        let count = if spec.config.stages > 1 { messages(lines) } else { 0 };
        (0..count).step_by(warps as usize).map(deal).collect()
    }

    fn issue(&self) {
        let corner = self.corner.map(Variable::get);
        self.surface.prefetch(self.lines, corner);
        [0, 1].into_iter().for_each(|axis| self.corner[axis].set(corner[axis] + self.stride[axis]));
    }
}

struct RegisterStages<'a> {
    spec: &'a Spec,
    staged_operands: [Vec<BlockOperand<'a>>; 2],
    prefetches: Vec<Prefetch>,
    /// The K of the next step.
    depth: Variable,
}

impl Stages<Slices> for RegisterStages<'_> {
    fn acquire(&self) -> Slices {
        let (spec, depth, slice) = (self.spec, self.depth.get(), dpas::depth(self.spec));
        self.depth.set(depth + columns(spec, spec.config.tile[2]));
        sub_group::pace_arrive();
        let loaded = self
            .staged_operands
            .each_ref()
            .map(|halves| halves.iter().map(|half| half.load(depth)).collect::<Vec<_>>());
        self.prefetches.iter().for_each(Prefetch::issue);
        Box::new(move |k| {
            loaded
                .each_ref()
                .map(|halves| halves.iter().flat_map(|slices| slices[(k / slice) as usize].clone()).collect())
        })
    }

    /// Keeps the sub-groups within a step of each other, so that what one prefetched is still in L1 for the others.
    fn release(&self) {
        sub_group::pace_wait();
    }
}
