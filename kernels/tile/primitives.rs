//! The three primitives that a chip supplies, and their contracts. The schedule and the epilogue use nothing else.
//!
//! All of these run while a kernel is being recorded: a method's effect is the code that it leaves behind.

use super::fragment::Fragment;
use super::spec::Spec;
use super::tensor::Tensor;
use super::work::{TileScheduler, Work};
use crate::ir::{self, Scope, Value};

/// The lanes of a warp, unless an MMA fixes another number. Only a backend's primitives may assume they run in step.
pub const WARP: u32 = 32;

/// One vendor's primitives for one plan.
pub trait Backend {
    /// One step's operands, wherever the copy puts them and the MMA reads them. The schedule never looks inside.
    type Stage;

    fn mma(&self) -> Box<dyn Mma<Self::Stage> + '_>;
    fn copy(&self) -> Box<dyn Copier<Self::Stage> + '_>;
    fn reduce(&self) -> Box<dyn Reduce + '_>;
}

/// Multiplies stages, `[tile_m, tile_k]` by `[tile_n, tile_k]`, into an accumulator that a team holds in registers.
pub trait Mma<Stage> {
    /// Starts an accumulator at zero.
    fn begin(&self, team: &Team) -> Box<dyn Accumulator<Stage> + '_>;

    /// The lanes that hold different rows of one column of the accumulator, and different columns of one row.
    fn lanes(&self) -> [StridedGroup; 2];

    /// How many stages may still be in use when [`Accumulator::multiply`] returns.
    fn lag(&self) -> u32 {
        0
    }
}

/// A tile's accumulator during the K loop. Every member of the team makes every call.
pub trait Accumulator<Stage> {
    /// Says at which K the first stage starts. A stream of scales may have one piece for several stages.
    fn seek(&self, _depth: Value) {}

    /// Adds one stage's product. It is recorded inside the K loop.
    fn multiply(&self, stage: &Stage);

    /// With a [`prefix_step`](super::MmaDescriptor::prefix_step): the first of the tile's rows of the product that this
    /// member helps to multiply, and how many those are.
    fn share(&self) -> (Value, u32) {
        unreachable!("it multiplies whole tiles")
    }

    /// As [`multiply`](Self::multiply), for so many `rows` of its [`share`](Self::share).
    fn multiply_prefix(&self, stage: &Stage, _rows: u32) {
        self.multiply(stage);
    }

    /// Finishes all multiplies. The members' fragments cover the tile, `[tile_m, tile_n]`, exactly once. A complex
    /// accumulator gives two, its real and its imaginary part.
    fn drain(&self) -> Vec<Fragment>;
}

/// What a team does with one piece of work.
pub type Consumer<'a, Stage> = &'a dyn Fn(&Team, &Work, &dyn Stages<Stage>);

/// What a warp does with its partial sums, given a function from a split of K to that split's words.
pub type Parts<'a> = &'a dyn Fn(&dyn Fn(Value) -> Vec<Value>);

/// Moves operands in and results out, and so decides what each warp does.
pub trait Copier<Stage> {
    /// Has a team `consume` each piece of work in `tiles`, while the plan's [operands](super::staged) pass through the
    /// stages. What lies past K arrives as zeros; rows past M or N may hold anything.
    fn pipeline(&self, tiles: &dyn TileScheduler, consume: Consumer<'_, Stage>);

    /// Rounds a chunk of a drained fragment, whose positions are now those in `to`, and writes what lies inside.
    fn store(&self, _team: &Team, fragment: &Fragment, to: Tensor<'_>) {
        fragment.store(to);
    }

    /// Split-K in a cluster: brings each warp's `words` from all blocks to one block, where that warp runs `owner`.
    fn collect(&self, _team: &Team, _words: &[Value], _owner: Parts<'_>) {
        unreachable!("only a copy that has clusters takes fixup=cluster")
    }
}

/// The stages of one piece of work, in K order. Each is acquired once and released once, by the whole team.
pub trait Stages<Stage> {
    /// Waits for the next stage.
    fn acquire(&self) -> Stage;

    /// Gives back the oldest stage that the team holds.
    fn release(&self);
}

/// A strided group of lanes or warps: every `stride`th one, `count` in all.
#[derive(Clone, Copy)]
pub struct StridedGroup {
    pub stride: u32,
    pub count: u32,
}

impl StridedGroup {
    pub const ONE: Self = Self { stride: 1, count: 1 };

    /// The columns and the rows of a grid that is numbered down its columns.
    pub fn grid([down, across]: [u32; 2]) -> [Self; 2] {
        [Self { stride: 1, count: down }, Self { stride: down, count: across }]
    }

    /// An index's position within its group.
    pub fn position(self, index: Value) -> Value {
        index / self.stride % self.count
    }

    /// The number of the group that an index belongs to.
    pub fn rest(self, index: Value) -> Value {
        index / (self.stride * self.count) * self.stride + index % self.stride
    }
}

/// Combines two values. It must be commutative.
pub type Combiner<'a> = &'a dyn Fn(Value, Value) -> Value;
/// Makes one state, of one or two words, out of several.
pub type Merger<'a> = &'a dyn Fn(&[Vec<Value>]) -> Vec<Value>;

/// Combines numbers in a fixed order. Every member of the team makes every call, and gets the results.
pub trait Reduce {
    /// Combines each value across `lanes`.
    fn lanes(&self, team: &Team, lanes: StridedGroup, values: &[Value], combine: Combiner<'_>) -> Vec<Value>;

    /// Merges each state, which is the same in all lanes of `groups[0]`, across the warps of `groups[1]`.
    fn warps(
        &self,
        team: &Team,
        groups: [StridedGroup; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>>;

    /// Merges as [`warps`](Self::warps) does, and also across the blocks of a cluster if that holds the rows.
    fn rows(
        &self,
        team: &Team,
        groups: [StridedGroup; 2],
        states: &[Vec<Value>],
        merge: Merger<'_>,
    ) -> Vec<Vec<Value>> {
        self.warps(team, groups, states, merge)
    }

    /// Combines a value across the whole team.
    fn team(&self, team: &Team, value: Value, combine: Combiner<'_>) -> Value {
        let [lanes, warps] = [team.lanes, team.size / team.lanes].map(|count| StridedGroup { stride: 1, count });
        self.warps(team, [lanes, warps], &[self.lanes(team, lanes, &[value], combine)], &|states| fold(states, combine))
            [0][0]
    }
}

/// The threads that share one tile. Barriers and reductions span a team, never the block.
pub struct Team {
    pub size: u32,
    /// The threads of a warp.
    pub lanes: u32,
    /// This thread's index in the team.
    pub member: Value,
    pub warp: Value,
    pub lane: Value,
    /// The team's index in its block.
    pub index: Value,
    /// Records a barrier for the team.
    pub barrier: fn(&Team, Scope),
    /// Tells the compiler that all lanes of a warp have the same word.
    pub uniform: fn(Value) -> Value,
}

impl Team {
    /// The team that is a whole block, or one of several that share the block's barriers.
    pub fn block(spec: &Spec, thread: Value) -> Self {
        let (size, lanes) = (spec.team_size(), spec.lanes);
        let (index, thread) =
            if spec.tiles_per_block() > 1 { (thread / size, thread % size) } else { (0.into(), thread) };
        Self {
            size,
            lanes,
            member: thread,
            warp: thread / lanes,
            lane: thread % lanes,
            index,
            barrier: |_, scope| ir::barrier(scope),
            uniform: |word| word,
        }
    }

    /// Waits for all members, and orders their accesses to shared memory.
    pub fn sync(&self) {
        (self.barrier)(self, Scope::Shared);
    }

    /// Waits for all members, and orders their accesses to shared and global memory.
    pub fn sync_all(&self) {
        (self.barrier)(self, Scope::All);
    }

    /// Where this warp's part of a tile starts, when `warps` parts of `extents` cover it, M first.
    pub fn warp_origin(&self, warps: [u32; 2], extents: [u32; 2]) -> [Value; 2] {
        [self.warp % warps[0] * extents[0], self.warp / warps[0] * extents[1]]
    }
}

/// Merges states of one word, in order.
pub fn fold(states: &[Vec<Value>], combine: Combiner<'_>) -> Vec<Value> {
    states.iter().map(|state| state[0]).reduce(combine).into_iter().collect()
}
