//! Shares out the copying of one operand's tile among a team, for the copies that threads make themselves.
//! Neighbouring threads take neighbouring vectors of a line, so that their accesses coalesce; or with `coalesce=0`,
//! neighbouring lines.

use std::collections::BTreeMap;

use crate::ir::{Value, Variable};
use crate::problem::Form;
use crate::tile::{Frame, Gate, Rejection, Spec, StagedOperand, Tensor, Work, need};

/// Stands for a row that an index names but the matrix lacks.
const NONE: u32 = u32::MAX;

/// How a team covers one operand's tile: `across` threads along a line and `down` across lines, again and again.
#[derive(Clone, Copy)]
pub struct Cover {
    form: Form,
    gate: Gate,
    /// The tile's rows and K.
    extents: [u32; 2],
    /// How many neighbouring lines one thread takes at a time.
    group: u32,
    across: u32,
    down: u32,
    coalesces: bool,
    /// The most threads that could share a line.
    widest: u32,
}

impl Cover {
    pub fn new(threads: u32, staged: StagedOperand, group: u32) -> Self {
        let StagedOperand { form, extents, gate, coalesces, .. } = staged;
        let (vectors, lines) = (extents[form.inner] / form.width(), extents[1 - form.inner]);
        let divides_both = |&across: &u32| vectors.is_multiple_of(across) && threads.is_multiple_of(across);
        let widest = (1..=vectors).rfind(divides_both).unwrap_or(1);
        // Uncoalesced, threads share a line only where there are too few lines for them.
        let narrowest = || (1..widest).filter(divides_both).find(|across| threads / across * group <= lines);
        let across = if coalesces { widest } else { narrowest().unwrap_or(widest) };
        Self { form, gate, extents, group, across, down: threads / across, coalesces, widest }
    }

    /// Whether the two orders of threads differ.
    pub fn has_order(self) -> bool {
        self.widest > 1 && self.down > 1
    }

    /// Checks that `coalesce=0` changes the copy of some operand.
    pub fn needs_order(spec: &Spec, has_order: impl FnMut(StagedOperand) -> bool) -> Result<(), Rejection> {
        let [m, n, k] = spec.config.tile;
        need!(
            Shape,
            spec.config.coalesce || StagedOperand::all(spec).into_iter().any(has_order),
            "coalesce=0 would change nothing, since no two threads share a line of tile={m}x{n}x{k} with vector={}: use \
             longer lines or a narrower vector",
            spec.config.vector
        );
        Ok(())
    }

    /// A thread's first vector.
    fn origin(self, thread: Value) -> [Value; 2] {
        let Self { form, group, across, down, .. } = self;
        match self.coalesces {
            true => self.position(thread / across * group, thread % across * form.width()),
            false => self.position(thread % down * group, thread / down * form.width()),
        }
    }

    /// Checks that under a gate a vector lies in one run, and all threads' steps move through the halves alike.
    pub fn needs(self) -> Result<Self, Rejection> {
        let (vector, rows) =
            (self.position(1, self.form.width())[0], self.position(self.down, self.across * self.form.width())[0]);
        let whole_pairs = self.gate.run.is_none_or(|run| rows.is_multiple_of(2 * run));
        self.gate.needs(if whole_pairs { vector } else { rows }, "the copy").map(|()| self)
    }

    /// Orders a line and an element of it as the tile's axes.
    fn position<T>(self, line: T, along: T) -> [T; 2] {
        if self.form.inner == 1 { [line, along] } else { [along, line] }
    }

    /// Each of a thread's vectors, from its first. Those of a group follow each other.
    fn steps(self) -> impl Iterator<Item = [u32; 2]> {
        let [lines, length] = [1 - self.form.inner, self.form.inner].map(|axis| self.extents[axis]);
        let group = move |first: u32, along| (first..first + self.group).map(move |line| self.position(line, along));
        let line = move |first| {
            (0..length).step_by((self.across * self.form.width()) as usize).flat_map(move |along| group(first, along))
        };
        (0..lines).step_by((self.down * self.group) as usize).flat_map(line)
    }

    /// The registers that hold a thread's gathered rows: an index, and an address that follows from it.
    pub fn gathering_registers(self) -> u32 {
        let rows: std::collections::BTreeSet<_> = self.steps().map(|[row, _]| row).collect();
        if self.form.indirection.lines.is_some() { 3 * rows.len() as u32 } else { 0 }
    }

    /// A thread's vectors in one step.
    pub fn vectors(self) -> u32 {
        self.steps().count() as u32
    }
}

/// One vector in global memory.
pub struct Source {
    pub address: Value,
    /// Where this is false, the vector is to be zeros and its address may be invalid.
    pub inside: Value,
}

/// One vector in a tile.
pub struct Place {
    /// The vector's row and K, from the feed's origin.
    pub step: [u32; 2],
    /// False for the threads that are left over when the last lines are shared out.
    pub exists: Value,
}

/// One thread's part in copying one operand, `[M or N, K]`, for one piece of work.
pub struct Feed<'f> {
    tensor: Tensor<'f>,
    cover: Cover,
    /// The thread's first vector in the tile.
    pub origin: [Value; 2],
    /// The rows from there to the operand's end.
    rows: Value,
    /// For a gathered operand: the row in memory, or [`NONE`], for each of the thread's rows in the tile.
    chosen: BTreeMap<u32, Value>,
    /// The address of the thread's first vector at the next step, and the K from there to the end of the work.
    next: Variable,
    depth: Variable,
    /// Where several steps copy the same tile: how many have done so, and how many do.
    repeats: Option<(Variable, u32)>,
}

impl<'f> Feed<'f> {
    pub fn new(frame: &'f Frame<'f>, staged: StagedOperand, cover: Cover, thread: Value, work: &Work) -> Self {
        let origin = cover.origin(thread);
        let [half, row] = cover.gate.locate(origin[0]);
        let (tensor, corner) = (staged.tensor(frame).at(work.member).half(half), staged.start(work));
        let start = [corner[0] + row, corner[1] + origin[1]];
        let [rows, depth] = tensor.room(start);
        let depth = Variable::new(depth.min((work.steps * cover.extents[1]).saturating_sub(origin[1])));
        let mut chosen = BTreeMap::new();
        for [step, _] in cover.steps().filter(|_| tensor.gathered().is_some()) {
            chosen.entry(step).or_insert_with(|| {
                let [further, row] = cover.gate.locate(step);
                let [row, exists] = tensor.half(half + further).chosen(start[0] + row);
                exists.select(row, NONE)
            });
        }
        let (step, period) = (frame.spec.config.tile[2], staged.period(frame.spec.config.tile[2]));
        let repeats = (period > 1).then(|| (Variable::new(work.depth / step % period), period));
        Self { tensor, cover, origin, rows, chosen, next: Variable::new(tensor.address(start)), depth, repeats }
    }

    pub fn vector(&self) -> u32 {
        self.cover.form.vector
    }

    /// The thread's vectors of the next step. After the last step, none is inside.
    pub fn take(&self) -> Vec<Source> {
        let (first, room, tile_k) = (self.next.get(), [self.rows, self.depth.get()], self.cover.extents[1]);
        let advance = self.repeats.map_or(tile_k.into(), |(done, period)| done.cycle(period).select(tile_k, 0));
        self.next.set(first + self.tensor.stride(1) * advance);
        self.depth.set(room[1].saturating_sub(advance));
        let inner = self.cover.form.inner;
        let source = |[row, k]: [u32; 2]| {
            if let Some(&row) = self.chosen.get(&row) {
                let address = first + self.tensor.stride(0) * row + self.tensor.stride(1) * k;
                return Source { address, inside: !row.is(NONE) & room[1].gt(k) };
            }
            let [half, row] = self.cover.gate.locate(row);
            let (first, step) = (first + self.tensor.twin(half.into()), [row, k]);
            let lines = room[inner].gt(step[inner]).select(room[1 - inner], 0);
            let address = first + self.tensor.stride(0) * step[0] + self.tensor.stride(1) * step[1];
            Source { address, inside: lines.gt(step[1 - inner]) }
        };
        self.cover.steps().map(source).collect()
    }

    /// Where the vectors of [`take`](Self::take) go in the tile, in the same order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        let Cover { form, extents, group, down, .. } = self.cover;
        let (outer, lines) = (1 - form.inner, extents[1 - form.inner]);
        self.cover.steps().map(move |step| {
            let all = step[outer] + (down - 1) * group < lines;
            Place { step, exists: if all { true.into() } else { self.origin[outer].lt(lines - step[outer]) } }
        })
    }
}
