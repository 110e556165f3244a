//! The constants of the planner's cost model: what a kernel loses against its chip's physical rates.
//!
//! Times are in cycles of the chip's top clock, and rates in bytes a cycle for one SM. A *penalty* is a share on top.

use std::ops::RangeInclusive;

/// A number that timings may change: its name, the number, and the range in which it keeps its meaning.
pub type Adjustable<'a> = (&'static str, &'a mut f64, RangeInclusive<f64>);

macro_rules! costs {
    ($($(#[$doc:meta])* $name:ident = $nominal:literal in $range:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Costs {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Costs {
            /// Round estimates, for an architecture on which nothing has been timed.
            pub const NOMINAL: Self = Self { $($name: $nominal,)* };

            pub fn adjustable(&mut self) -> impl Iterator<Item = Adjustable<'_>> {
                [$((stringify!($name), &mut self.$name, $range),)*].into_iter()
            }
        }
    };
}

costs! {
    /// The start of a GEMM kernel, and of a small kernel before or after it.
    start = 4000.0 in 200.0..=1e5,
    pass_start = 5000.0 in 200.0..=1e5,
    /// What the start costs more: if the blocks cannot wait in their SMs for the kernel before, if warps load their own
    /// fragments, and for a cluster's barrier.
    cold_start = 200.0 in 0.0..=1e4,
    warp_start = 1000.0 in 0.0..=1e4,
    cluster_start = 500.0 in 0.0..=1e4,
    /// Starting and draining a tile.
    tile = 400.0 in 10.0..=1e4,
    /// The gap between two blocks of an SM, while the second fills its pipeline.
    block_gap = 2000.0 in 0.0..=2e4,
    /// The penalty where several blocks may land in one SM while others are idle.
    crowding = 0.1 in 0.0..=1.0,

    /// From a load's issue to its data.
    latency = 1200.0 in 200.0..=1e4,
    /// The least time of a step of an asynchronous MMA.
    least_step = 300.0 in 0.0..=2e3,
    /// The wait in each step of warps that take a stage from a producer, and cannot multiply meanwhile.
    handover = 150.0 in 0.0..=2e3,
    /// A producer's time for each line that it copies, and how many lines one outside the matrix is worth.
    line = 1.0 in 0.0..=20.0,
    outside_line = 6.0 in 0.0..=50.0,
    /// The penalty on lines that straddle those of L2.
    uneven_lines = 1.0 in 0.0..=4.0,
    /// The shares of shared memory's time that warps wait: for the fragments that they read, and for their own copies.
    exposed_reads = 0.5 in 0.01..=1.0,
    exposed_copies = 1.0 in 0.01..=1.0,
    /// The penalty on warps that have no producer, and the one that is shared out among a scheduler's warps.
    self_fed = 0.1 in 0.0..=1.0,
    few_warps = 0.2 in 0.0..=2.0,
    /// The penalty on loads that find little L1: narrow asynchronous copies, and all on a chip with little shared memory.
    starved = 0.2 in 0.0..=8.0,
    /// The penalties on the reads of an operand that is skewed, and of one that is transposed element by element.
    skewed = 6.0 in 0.0..=32.0,
    transposed = 0.5 in 0.0..=8.0,
    /// The penalty on the multiplies, for each operand that meets the other in one register bank.
    register_conflicts = 0.1 in 0.0..=1.0,
    /// The cycles that a chip at its power limit loses for each KiB from L2.
    cache_power = 4.0 in 0.0..=32.0,

    /// The share of the memory's bandwidth that a repack gets.
    repack_share = 0.7 in 0.1..=1.0,
    /// The penalties on memory: for moving 128 bytes of a line at a time, and for a line that several blocks fetch.
    short_runs = 0.1 in 0.0..=2.0,
    several_readers = 0.3 in 0.0..=2.0,
    /// The same for sectors that a store fills only in part, and for the writes of blocks that loop in step.
    partial_sectors = 1.0 in 0.0..=4.0,
    writing_in_step = 0.1 in 0.0..=1.0,
    /// The same where all SMs but one are idle.
    idle_sms = 0.5 in 0.0..=4.0,

    /// The rates of stores through shared memory or in blocks, and straight from registers.
    staged_store_rate = 24.0 in 2.0..=128.0,
    direct_store_rate = 16.0 in 2.0..=128.0,
    /// The time of each line of a staged store's box.
    store_line = 2.0 in 0.0..=50.0,
    /// The penalties on a store whose lines run along the kernel's M, and on one whose runs are shorter than a sector.
    crosswise = 0.6 in 0.0..=4.0,
    scattered = 2.0 in 0.0..=8.0,
    /// The share of an SM's issue rate that an epilogue's arithmetic gets.
    issue_share = 0.5 in 0.1..=1.0,
    /// The share of its epilogue for which a tile holds up the tensor cores, if they have other work.
    exposed_epilogue = 0.7 in 0.1..=1.0,
    /// The wait for a reduction's result across lanes.
    reduction = 700.0 in 0.0..=1e4,
    /// The fences and the atomic of `fixup=last`, and the rate at which split-K's partial sums move.
    arrival = 3000.0 in 0.0..=5e4,
    partial_rate = 12.0 in 1.0..=128.0,
}
