//! The producer of Hopper's warp-specialised pipeline. One thread has TMA load each operand; blocks of a cluster that
//! need the same tile each load a slice of it and multicast that. TMA can neither gather nor change its sizes, so an
//! operand that needs either is copied with cp.async, by all threads of the producer's warpgroup.
//!
//! TMA takes several times as long over a line outside the matrix as over one inside, so the copies of a tile at the
//! edge are *trimmed*. The rest of its stage keeps what it held, and only makes results that lie outside D.

use super::cp_async;
use super::instructions::{Mbarrier, WARPGROUP};
use super::tensor_map::{MAX_BOX_LINES, Mapped};
use crate::ir::{self, Value};
use crate::portable::feed::{Cover, Feed};
use crate::portable::layout::{BANK_ROW, SWIZZLE_LINES, TileLayout};
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::Indirection;
use crate::problem::encoding::PIECE;
use crate::problem::epilogue::StepKind;
use crate::problem::{MAX_MAPPED_ELEMENT, MAX_VECTOR};
use crate::tile::{Frame, PerOperand, Rejection, Spec, StagedOperand, Tensor, Work, need};

/// The registers that a producer keeps when it gives the rest to the consumers: as a rule, where it reads tables or
/// follows stream-K, and where it uses cp.async.
const REGISTERS: [u32; 3] = [24, 40, 72];
/// The most rows or columns of a tile whose other operand is prefetched, and how much of that each block asks for: if
/// it is decoded, and if not.
const NARROW: u32 = 32;
const PREFETCHED_BYTES: [u32; 2] = [24 << 10, 64 << 10];
/// About the most that a block's stages can take if two blocks are to share an SM.
const HALF_SHARED: u32 = 108 << 10;

pub struct Producer<'f> {
    frame: &'f Frame<'f>,
    /// For each staged operand, a tensor map for each half; none if cp.async copies it.
    maps: PerOperand<Vec<Mapped<'f>>>,
}

/// Where one staged operand comes from, for one piece of work.
#[allow(clippy::large_enum_variant, reason = "it exists only while a kernel is recorded")]
pub enum Source<'f> {
    Tma(TmaSource<'f>),
    CpAsync(Feed<'f>),
}

#[derive(Clone, Copy)]
pub struct TmaSource<'f> {
    matrix: Tensor<'f>,
    /// The row and column where the work starts.
    start: [Value; 2],
    depth: Value,
    /// The rows of the tile that are copied, if it is trimmed.
    rows: Option<Value>,
}

fn needs_cp_async(staged: StagedOperand) -> bool {
    !staged.form.indirection.is_regular()
}

/// Whether edge tiles are trimmed, which needs consecutive boxes. Sparse indices are not: stale ones may be invalid.
pub fn is_trimmed(spec: &Spec, staged: StagedOperand) -> bool {
    spec.method.ragged.is_none() && staged.gate.run.is_none() && !staged.is_indices && !staged.is_planes()
}

/// The lines in whose multiples a group's rows are copied, if the MMA leaves out those that lie past its end.
fn group_lines(spec: &Spec, staged: StagedOperand) -> Option<u32> {
    let suits = staged.side == usize::from(spec.config.swap) && staged.form.inner == 1 && !staged.is_indices;
    spec.mma.prefix_step(spec).filter(|_| suits && sharers(spec, staged) == 1)
}

/// The rows of one box of a plane.
fn plane_rows(staged: StagedOperand) -> u32 {
    let (rows, most) =
        (staged.gate.run.unwrap_or(staged.extents[0]), MAX_BOX_LINES * MAX_MAPPED_ELEMENT as u32 / PIECE);
    (1..=most).rfind(|&part| rows.is_multiple_of(part) && (part * PIECE).is_multiple_of(BANK_ROW)).unwrap_or(0)
}

/// How many blocks of the cluster need the same tile of an operand. Side streams are too small to share.
fn sharers(spec: &Spec, staged: StagedOperand) -> u32 {
    if staged.is_indices || staged.is_planes() { 1 } else { spec.config.cluster[1 - staged.side] }
}

/// The lines of a tile that come from one place. The blocks that share them each load a slice, as one box.
fn run_lines(spec: &Spec, staged: StagedOperand, layout: TileLayout) -> u32 {
    let run = staged.gate.run.filter(|_| layout.inner == 1);
    run.or(group_lines(spec, staged)).unwrap_or(layout.lines.min(sharers(spec, staged) * MAX_BOX_LINES))
}

impl<'f> Producer<'f> {
    pub fn uses_cp_async(spec: &Spec) -> bool {
        spec.sources().into_iter().any(|slot| !spec.form(slot).indirection.is_regular())
    }

    /// Whether every second tile of a block walks K downwards, and so starts on what the tile before has left in L2.
    pub fn zigzags(spec: &Spec) -> bool {
        // 3×TF32 lays upper·upper first along K and the two small products after it, so walking K downwards would
        // change the order in which they are added. A second multiply must give the bits of the first. Warps that
        // decode count K upwards.
        let products = spec.partition().steps.iter().filter(|step| step.kind == StepKind::Product).count();
        let keeps_order = spec.ascending || spec.requirements[0].tf32x3 || products > 1;
        let keeps_order = keeps_order || spec.packed_encodings() != [None; 2];
        spec.config.persistent && !keeps_order && spec.method.ragged.is_none() && !Self::uses_cp_async(spec)
    }

    pub fn registers(spec: &Spec) -> u32 {
        let reads_tables =
            spec.method.ragged.is_some() || spec.inputs.iter().any(|form| form.indirection.is_indirect());
        REGISTERS[if Self::uses_cp_async(spec) { 2 } else { usize::from(reads_tables || spec.config.stream > 0) }]
    }

    pub fn needs(spec: &Spec) -> Result<(), Rejection> {
        let ([down, across], swizzle) = (spec.config.cluster, spec.config.swizzle);
        for (staged, layout) in StagedOperand::all(spec).into_iter().zip(StageRing::layouts(spec)) {
            let name = spec.ordered(["A", "B"])[staged.side];
            need!(
                Operands,
                staged.form.mappable || (needs_cp_async(staged) && staged.form.vector == MAX_VECTOR),
                "copy=tma needs the lines of {name} dense and aligned to 16 bytes: allow repack, or use copy=load"
            );
            need!(
                Shape,
                layout.xor.is_none(),
                "copy=tma cannot write swizzle={swizzle} on the lines of {name}, which have {} bytes: it has 1x4x3, 2x4x3 \
                 and 3x4x3 for lines of 32, 64 and 128. Use swizzle=128, or copy=async",
                layout.line_bytes
            );
            if needs_cp_async(staged) {
                need!(Operands, down * across == 1, "a cluster cannot share {name}, which is found through a table");
                let held = Cover::new(WARPGROUP, staged, 1).needs()?.gathering_registers();
                need!(Resources, 2 * held <= REGISTERS[2], "the tile has too many rows of {name} to gather: use fewer");
                continue;
            }
            if staged.is_planes() {
                need!(
                    Shape,
                    plane_rows(staged) > 0,
                    "with copy=tma, each half of a gate needs a multiple of 8 rows of {name}"
                );
                continue;
            }
            let (lines, sharers) = (layout.lines, sharers(spec, staged));
            need!(
                Shape,
                layout.span / layout.dtype.bytes().min(MAX_MAPPED_ELEMENT as u32) <= MAX_BOX_LINES,
                "with copy=tma, a line of {} bytes must be swizzled",
                layout.span
            );
            need!(
                Shape,
                (staged.is_indices || lines % (sharers * SWIZZLE_LINES) == 0)
                    && (lines <= sharers * MAX_BOX_LINES || lines % (sharers * MAX_BOX_LINES) == 0),
                "with copy=tma and cluster={down}x{across}, a tile's side of {lines} must be a multiple of {}, and of {} if it is longer",
                sharers * SWIZZLE_LINES,
                sharers * MAX_BOX_LINES
            );
            let boxed = if layout.inner == 1 { sharers * SWIZZLE_LINES } else { layout.span / layout.dtype.bytes() };
            staged.gate.needs(boxed, "copy=tma")?;
        }
        Ok(())
    }

    pub fn new(frame: &'f Frame<'f>) -> Self {
        let spec = frame.spec;
        let maps = |(staged, layout): (StagedOperand, _)| {
            let (tensor, lines) = (staged.tensor(frame), run_lines(spec, staged, layout) / sharers(spec, staged));
            let (lines, layout) = match staged.is_planes() {
                true => (1, TileLayout { span: plane_rows(staged) * PIECE, ..layout }),
                false => (lines, layout),
            };
            let halves = if needs_cp_async(staged) { 0 } else { staged.gate.halves() };
            (0..halves).map(|half| Mapped::new(frame, tensor.half(half), lines, layout)).collect()
        };
        Self { frame, maps: StagedOperand::all(spec).into_iter().zip(StageRing::layouts(spec)).map(maps).collect() }
    }

    pub fn maps(&self) -> impl Iterator<Item = Mapped<'f>> {
        let spec = self.frame.spec;
        StagedOperand::all(spec).into_iter().zip(&self.maps).flat_map(move |(staged, maps)| {
            let last = maps.iter().filter(move |_| is_trimmed(spec, staged) && staged.form.inner == 1);
            maps.iter().copied().chain(last.map(|map| map.ending_if(true)))
        })
    }

    /// The arrivals that complete a stage's `full` barrier.
    pub fn arrivals(&self) -> u32 {
        u32::from(self.maps().next().is_some()) + if Self::uses_cp_async(self.frame.spec) { WARPGROUP } else { 0 }
    }

    pub fn sources(&self, work: &Work) -> PerOperand<Source<'f>> {
        let (frame, thread) = (self.frame, self.frame.thread % WARPGROUP);
        let source = |(staged, layout)| match needs_cp_async(staged) {
            true => Source::CpAsync(Feed::new(frame, staged, Cover::new(WARPGROUP, staged, 1), thread, work)),
            false => Source::Tma(self.strip(staged, layout, work)),
        };
        StagedOperand::all(frame.spec).into_iter().zip(StageRing::layouts(frame.spec)).map(source).collect()
    }

    fn strip(&self, staged: StagedOperand, layout: TileLayout, work: &Work) -> TmaSource<'f> {
        let (tensor, start) = (staged.tensor(self.frame), staged.start(work));
        let rows = is_trimmed(self.frame.spec, staged).then(|| {
            // Rows that run along the lines come in whole panels.
            let least = if layout.inner == 1 { 1 } else { layout.span / layout.dtype.bytes() };
            (tensor.room(start)[0].min(staged.extents[0]) + (least - 1)) / least * least
        });
        let rows = rows.or(group_lines(self.frame.spec, staged).map(|lines| {
            let room = work.member.limits[0].expect("a group has an end").saturating_sub(start[0]);
            (room.min(staged.extents[0]) + (lines - 1)) / lines * lines
        }));
        TmaSource { matrix: tensor.at(work.member), start, depth: work.depth, rows }
    }

    /// Starts the copies of one step, which complete `full`. `place` is the block's in its cluster.
    pub fn fill(&self, sources: &[Source<'_>], place: [Value; 2], step: Value, stage: &SharedStage, full: Mbarrier) {
        let (staged_operands, has_cp_async) =
            (StagedOperand::all(self.frame.spec), Self::uses_cp_async(self.frame.spec));
        let tma_sources = sources.iter().enumerate().filter_map(|(index, source)| match *source {
            Source::Tma(strip) => Some((index, strip)),
            Source::CpAsync(_) => None,
        });
        let bytes = tma_sources.clone().map(|(index, strip)| {
            let (whole, rows) = (stage[index].layout.bytes(), staged_operands[index].extents[0]);
            strip.rows.map_or(whole.into(), |copied| copied * (whole / rows))
        });
        if let Some(bytes) = bytes.reduce(|x, y| x + y) {
            let leads = if has_cp_async { (self.frame.thread % WARPGROUP).is(0) } else { true.into() };
            ir::when(leads, || {
                full.expect(bytes);
                for (index, strip) in tma_sources {
                    self.each_box(index, strip, step, place, |map, corner, to, receivers| {
                        map.load(strip.matrix, corner, stage[index].base + to, full, receivers);
                    });
                }
            });
        }
        for (source, &tile) in sources.iter().zip(stage) {
            if let Source::CpAsync(feed) = source {
                cp_async::copy(feed, tile);
            }
        }
        if has_cp_async {
            full.arrive_after_copies();
        }
    }

    /// The side whose first steps go to L2 while the kernel before still runs, and how many steps. It is the wide one of
    /// a narrow tile, which is usually weights that no other block reads. A table could not be read so early.
    pub fn prefetched(spec: &Spec) -> Option<(usize, u32)> {
        let (tile, staged) = (spec.config.tile, StagedOperand::all(spec));
        let side = if staged[0].stream().is_some() { 0 } else { usize::from(tile[1] > tile[0]) };
        let is_direct =
            spec.method.ragged.is_none() && staged.iter().all(|it| it.form.indirection == Indirection::default());
        // A kernel that decodes would only start later with more. One that leaves room for the next starts that so early
        // that it would compete with itself.
        let is_alone = spec.config.stages * staged.iter().map(|it| it.bytes()).sum::<u32>() > HALF_SHARED;
        let bytes =
            if spec.decoder().is_some() { PREFETCHED_BYTES[0] } else { u32::from(is_alone) * PREFETCHED_BYTES[1] };
        let steps = bytes / staged[side].bytes();
        (spec.config.overlap && is_direct && tile[1 - side] <= NARROW && steps > 0).then_some((side, steps))
    }

    /// Asks L2 for one step of the operand of `side`. What a running kernel writes later replaces it there.
    pub fn prefetch(&self, sources: &[Source<'_>], place: [Value; 2], side: usize, step: Value) {
        let staged_operands = StagedOperand::all(self.frame.spec);
        for (index, source) in sources.iter().enumerate().filter(|&(index, _)| staged_operands[index].side == side) {
            if let &Source::Tma(strip) = source {
                self.each_box(index, strip, step, place, |map, corner, _, _| map.prefetch_box(strip.matrix, corner));
            }
        }
    }

    /// Visits this block's slice of the lines of each panel of a tile, which it loads for all the blocks that share it.
    /// `visit` gets a box's corner, its bytes from the start of the tile, and the mask of those blocks.
    fn each_box(
        &self,
        index: usize,
        strip: TmaSource<'_>,
        step: Value,
        place: [Value; 2],
        visit: impl Fn(Mapped<'f>, [Value; 2], Value, Option<Value>),
    ) {
        let (spec, layout) = (self.frame.spec, StageRing::layouts(self.frame.spec)[index]);
        let staged @ StagedOperand { side, gate, .. } = StagedOperand::all(spec)[index];
        let column = match staged.period(spec.config.tile[2]) {
            1 => strip.start[1] + step * staged.extents[1],
            _ => staged.column(strip.depth + step * spec.config.tile[2]),
        };
        let start = [strip.start[0], column];
        if staged.is_planes() {
            let [rows, pieces] = staged.extents;
            for (piece, first) in (0..pieces)
                .flat_map(|piece| (0..rows).step_by(plane_rows(staged) as usize).map(move |row| (piece, row)))
            {
                let [half, row] = gate.locate(first);
                visit(
                    self.maps[index][half as usize],
                    [start[1] + piece, start[0] + row],
                    ((piece * rows + first) * PIECE).into(),
                    None,
                );
            }
            return;
        }
        let (sharers, run) = (sharers(spec, staged), run_lines(spec, staged, layout));
        let slice = if sharers > 1 { place[1 - side] * (run / sharers) } else { 0.into() };
        let pitch = [1, spec.config.cluster[0]]; // of ranks, along M and N
        let mask: u32 = (0..sharers).map(|sharer| 1 << (sharer * pitch[1 - side])).sum();
        let receivers = (sharers > 1).then(|| Value::from(mask) << (place[side] * pitch[side]));

        for line in (0..layout.lines).step_by(run as usize) {
            for panel in 0..layout.line_bytes / layout.span {
                let along = panel * layout.span / layout.dtype.bytes();
                let [row, k] = if layout.inner == 1 { [line, along] } else { [along, line] };
                let [half, row] = gate.locate(row);
                let corner = [start[0] + row, start[1] + k];
                let corner = [corner[1 - layout.inner] + slice, corner[layout.inner]];
                let to = (slice + line) * layout.span + panel * layout.panel_bytes();
                let [exists, is_last] = match strip.rows {
                    None => [true.into(), false.into()],
                    Some(rows) if layout.inner == 0 || spec.is_grouped() => [rows.gt(row), false.into()],
                    Some(rows) => [rows.gt(slice + row), rows.lt(slice + (row + run / sharers))],
                };
                let map = self.maps[index][half as usize].ending_if(is_last);
                ir::when(exists, || visit(map, corner, to, receivers));
            }
        }
    }
}
