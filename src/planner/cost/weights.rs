//! The numbers of the cost model. The test `refit` rewrites them, to match the timings in `scripts/sweep.txt`.
//!
//! Times are in cycles of the chip's top clock, and rates in bytes a cycle for one unit. A *penalty* is a share on top.

macro_rules! weights {
    ($($(#[$doc:meta])* $name:ident = $value:literal,)*) => {
        #[derive(Clone, Copy)]
        pub struct Weights {
            $($(#[$doc])* pub $name: f64,)*
        }

        pub const FITTED: Weights = Weights { $($name: $value,)* };

        #[cfg(test)]
        impl Weights {
            pub fn each(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

weights! {
    /// The start of a kernel, and what it adds if its blocks cannot wait in their units for the kernel before.
    start = 2350.0,
    cold_start = 1150.0,
    /// The start of a repack, and of any other small kernel.
    repack_start = 2830.0,
    pass_start = 1880.0,
    /// What a cluster's barriers add to the start, and to each step.
    cluster_start = 255.0,
    cluster_step = 16.0,
    /// The penalty of clusters on a grouped product.
    grouped_cluster = 0.034,
    /// A unit starts one block in this time; and idles this long between two that cannot share it.
    block = 300.0,
    lone_block = 1500.0,
    /// Starting and draining a tile, where a copy engine runs ahead and where it does not.
    tile = 408.0,
    unfed_tile = 354.0,
    /// The penalty where blocks that wait for the kernel before can crowd into the units that it left idle.
    crowding = 0.0171,
    crowding_after_pass = 0.502,

    /// The cycles of wgmma for each that the data sheet promises, and the penalty of a warpgroup that has a unit to itself.
    wgmma = 0.708,
    lone_warpgroup = 0.00717,
    /// The wait in each step for instructions that cannot stay in flight, and the penalty of promoting or turning.
    unlagged = 127.0,
    involved = 0.08,
    /// The least time of a step of wgmma, and what each of its slices of K adds.
    least_step = 176.0,
    least_slice = 2.36,
    /// What shared memory delivers, and how much of its time a byte takes that is written to it.
    shared_rate = 354.0,
    shared_write = 0.0848,
    /// The same for a byte in a narrow panel.
    narrow_panels = 2.46,
    /// The copy engine's time for each byte, in those at the chip's fill rate; and for each line, and each outside the matrix.
    fill = 0.249,
    line = 0.319,
    outside_line = 6.13,
    /// How much of that counts at the edge of a matrix with several tiles.
    ragged_edge = 0.207,
    /// From a load's issue to its data, and what memory adds to L2.
    latency = 1190.0,
    memory_latency = 28.8,
    /// A step's limits overlap, but not perfectly: they add as a norm of this order.
    step_order = 3.78,

    /// Warps that load their own fragments: the cycles for each at the full rate of tensor cores, of FMA and of f64.
    warp_tensor = 0.74,
    warp_fma = 0.992,
    warp_double = 0.729,
    /// The rates at which such warps pay for bytes that they read, on tensor cores or not, and for bytes that they copy.
    warp_read_rate = 186.0,
    scalar_read_rate = 801.0,
    double_read_rate = 1100.0,
    warp_copy_rate = 178.0,
    /// Their barrier in each step.
    warp_step = 9.07,
    /// If a copy engine feeds them, they take this share of the time, but wait for their first read and their last.
    fed_warps = 0.839,
    handover = 92.5,
    /// The penalty of a scheduler with one such warp; and one that is shared out among its warps, plain or skewed.
    lone_warp = 0.0551,
    few_warps = 0.256,
    few_skewed_warps = 0.773,
    /// The penalty of each stage above three, with a skewed operand.
    deep_skewed = 0.00367,
    /// The penalty of narrow copies that find little L1.
    starved = 0.5,
    /// The penalty of a team whose warps do not share the copies and the schedulers evenly.
    odd_warps = 0.264,
    /// The penalties on the reads for each operand that is skewed, and that has K across its lines: skewed, for FMA, for f64.
    skewed_reads = 2.05,
    skewed_across = 0.415,
    scalar_across = 0.141,
    double_across = 5.75,

    /// The share of the memory's bandwidth that a GEMM gets, and that a repack gets; the penalty of one that transposes.
    streaming = 0.981,
    repacking = 0.774,
    transposing = 0.269,
    /// The penalty of writes, and that of reading 128 bytes of a line at a time.
    written = 0.0306,
    short_runs = 0.00797,
    /// The penalties of having under a `window` of each line on its way, and of a line that blocks fetch separately.
    window = 964.0,
    short_window = 0.0147,
    several_readers = 0.699,
    /// The penalty of each extra copy that narrow vectors take.
    narrow_reads = 0.385,
    /// The penalty on writes where a factor is evicted first.
    evicting = 0.114,
    /// The same for persistent blocks, which all write at the same time.
    writing_in_step = 0.222,
    /// The share of L2 in which half of a working set survives.
    kept = 4.26,
    /// The share of a split tail's loads that no other block makes at the same time.
    tail_misses = 0.274,
    /// What L2 delivers when all units draw on it, as a share of the fill rate; the penalty of lines off its own.
    cache_rate = 1.86,
    uneven_lines = 0.0901,
    /// The penalty on a wave's memory time where each unit has several blocks.
    shared_unit = 0.171,
    /// The same where tall tiles take turns, where threads copy many steps of each line, and for the units that idle.
    tall_turns = 0.00531,
    many_steps = 0.0161,
    idle_units = 0.356,
    /// A unit's work, L2 and memory add as a norm of this order.
    wave_order = 5.63,

    /// A busy chip runs at its power limit, so it loses cycles: for each of multiplying, and for each kilobyte that is read
    /// from a stage, comes from L2, or comes from memory.
    multiply_power = 0.19,
    read_power = 2.22,
    cache_power = 2.38,
    memory_power = 11.3,

    /// Stores by a copy engine or in blocks, and the time of each box; through shared memory; and from registers.
    bulk_store_rate = 52.3,
    store_box = 16.6,
    shared_store_rate = 69.9,
    direct_store_rate = 31.2,
    /// The penalties on the last of these where a warp's runs are shorter than a sector, and where they are unaligned.
    scattered = 3.8,
    unaligned_store = 0.618,
    /// Through shared memory, the time of each vector and of each line of a box, and the penalty of an unaligned line.
    store_vector = 0.122,
    store_line = 3.74,
    unaligned_line = 0.427,
    /// The share of its time that a deferred store hides.
    deferral = 0.188,
    /// The fences and the atomic of `fixup=last`, the rate of its partial sums, and the wait for each batch of them.
    arrival = 6270.0,
    parking_rate = 25.6,
    parked_batch = 757.0,
    /// The barriers of `fixup=cluster`, and its rate.
    exchange = 84.9,
    exchange_rate = 12.4,
    /// The rate at which `fixup=pass` writes its partial sums, and reads them.
    partial_rate = 130.0,
    sweep_rate = 9.85,
    /// An epilogue's instructions a cycle, counted in threads, and its transcendental ones.
    issue_rate = 100.0,
    special_rate = 11.6,
    /// The wait for a reduction's result across lanes, and for each block of a cluster that holds the row.
    round = 293.0,
    round_block = 100.0,
    /// The penalties on the ending of a team that is alone in it, and on a kernel whose teams take turns.
    lone_team = 0.0586,
    turn_taking = 0.00111,
    /// The share of its ending in which a block leaves the tensor cores idle, if its unit has other blocks.
    exposed = 0.341,
}
