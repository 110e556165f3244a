//! The numbers of the cost model. The test `refit` rewrites them, to match the timings in `scripts/sweep.txt`.
//!
//! Times are in cycles of the chip's top clock, and rates in bytes a cycle for one SM. A *penalty* is a share on top.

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
    /// The start of a kernel, and what it adds if its blocks cannot wait in their SMs for the kernel before.
    start = 1870.0,
    cold_start = 523.0,
    /// What it adds for warps that load their own fragments, and for a loop over tiles.
    warp_start = 978.0,
    loop_start = 55.9,
    /// The wait for the first stage, in units of its time at the chip's fill rate.
    first_fill = 1.17,
    /// The start of a repack, of the kernel that adds up a split-K, and of any other small one.
    repack_start = 3230.0,
    sweep_start = 2890.0,
    pass_start = 2450.0,
    /// What a cluster's barriers add to the start, and to each step.
    cluster_start = 168.0,
    cluster_step = 24.7,
    /// The penalty of clusters on a grouped GEMM.
    grouped_cluster = 0.049,
    /// An SM starts one block in this time. It idles between two that cannot share it, and for TMA to start.
    block = 242.0,
    lone_block = 3330.0,
    fed_block = 1920.0,
    /// Starting and draining a tile, where TMA runs ahead and where it does not.
    tile = 522.0,
    unfed_tile = 131.0,
    /// The penalties where blocks can crowd into some SMs: after a GEMM, after a small kernel, and with stream-K.
    crowding = 0.141,
    crowding_after_pass = 0.892,
    crowding_of_stream = 0.158,

    /// The cycles of wgmma for each that the data sheet promises.
    wgmma = 0.842,
    /// The wait in each step for instructions that cannot stay in flight, and the penalty of promoting or transposing.
    unlagged = 208.0,
    involved = 0.0309,
    /// The least time of a step of wgmma.
    least_step = 213.0,
    /// What shared memory delivers, and how many reads a byte is worth that is written to it, or to a narrow panel.
    shared_rate = 5640.0,
    shared_write = 49.8,
    narrow_panels = 40.6,
    /// TMA's time for each byte, in those at the chip's fill rate; and for each line, and each outside the matrix.
    fill = 0.00828,
    line = 0.74,
    outside_line = 15.3,
    /// How much of that counts at the edge of a matrix with several tiles.
    ragged_edge = 0.617,
    /// From a load's issue to its data, and the share of it that is saved for the loads with which a block starts.
    latency = 1380.0,
    first_loads = 0.333,
    /// A step's limits overlap, but not perfectly: they add as a norm of this order.
    step_order = 5.11,

    /// Warps that load their own fragments: the cycles for each at the full rate of tensor cores, of FMA and of f64.
    warp_tensor = 0.932,
    warp_fma = 1.18,
    warp_double = 0.92,
    /// The rates at which such warps pay for bytes that they read, on tensor cores or not, and that they copy.
    warp_read_rate = 283.0,
    scalar_read_rate = 966.0,
    double_read_rate = 37700.0,
    warp_copy_rate = 259.0,
    /// The penalty of a load through registers, over an asynchronous copy.
    through_registers = 0.00252,
    /// The same where the vectors are whole, and gain nothing by it.
    needless_registers = 0.0046,
    /// If TMA feeds such warps, they take this share of the time, but wait for their first read and their last.
    fed_warps = 0.769,
    handover = 75.7,
    /// The penalty that is shared out among a scheduler's warps: TMA-fed ones, those of f64, plain ones and skewed
    /// ones.
    few_fed_warps = 0.0591,
    few_double_warps = 0.438,
    few_warps = 0.24,
    few_skewed_warps = 0.348,
    /// The penalty of narrow copies that find little L1.
    starved = 0.23,
    /// The penalties of a large accumulator beside the registers of `fixup=last`, and of multi-warp teams side by side.
    cramped = 0.0515,
    shared_barriers = 0.0903,
    /// The penalty of a team whose warps do not share the copies and the schedulers evenly.
    odd_warps = 0.00455,
    /// The penalties on the reads for each operand that is skewed, and that is MN-major: skewed, for FMA, for f64.
    skewed_reads = 5.31,
    skewed_across = 3.75,
    scalar_across = 0.703,
    double_across = 0.15,
    /// The same for tf32, and for each f32 operand of FMA the penalty on the multiplies where it is K-major.
    turned_reads = 0.174,
    register_conflicts = 0.0964,

    /// The share of the memory's bandwidth that a GEMM gets, a repack, and an epilogue's second pass.
    streaming = 0.974,
    repacking = 0.7,
    rewriting = 1.05,
    /// The penalties of a repack that transposes, more so with unaligned lines; and of one with little L1 for those.
    transposing = 0.0778,
    narrow_transposing = 0.0641,
    starved_repack = 0.0174,
    /// The penalties of reading 128 bytes of a line at a time, and of a line that blocks fetch separately.
    short_runs = 0.0476,
    several_readers = 0.601,
    /// The penalty of each extra copy that narrow vectors take.
    narrow_reads = 0.112,
    /// The penalty on the sectors that a store fills only in part.
    partial_sectors = 1.51,
    /// The penalties on writes where an operand is evicted first, where blocks persist, and where they ping-pong.
    evicting = 0.0857,
    writing_in_step = 0.0505,
    writing_in_turns = 0.0883,
    /// The share of L2 in which half of a working set survives.
    kept = 1.84,
    /// The share of a stream-K tail's loads that no other block makes at the same time.
    tail_misses = 0.402,
    /// What L2 delivers when all SMs draw on it, as a share of the fill rate; the penalty of lines off its own.
    cache_rate = 9.35,
    uneven_lines = 2.37,
    /// The penalty of an operand so small that all SMs draw on a few parts of L2; the share of L2 that halves it.
    hot_lines = 15.8,
    hot_share = 0.000239,
    /// The penalties on a wave's memory time where each SM has several blocks, and for the SMs that idle.
    shared_unit = 0.0776,
    idle_units = 0.426,
    /// What those add in the last of several waves, where each block's tiles are set beforehand.
    set_tail = 0.00194,
    /// An SM's work, L2 and memory add as a norm of this order.
    wave_order = 5.06,

    /// A busy chip runs at its power limit, so it loses cycles: for each kilobyte that is read from a stage, comes from
    /// L2, or comes from memory.
    read_power = 3.19,
    cache_power = 1.91,
    memory_power = 10.3,

    /// Stores by TMA or in blocks, and the time of each box; through shared memory; and from registers.
    bulk_store_rate = 37.8,
    store_box = 16.2,
    shared_store_rate = 66.0,
    direct_store_rate = 24.3,
    /// The penalty on the first of these where a box is transposed, and has short lines.
    crosswise = 1.12,
    /// The penalties on the last of these where a warp's runs are shorter than a sector, and where they are unaligned.
    scattered = 2.55,
    unaligned_store = 0.154,
    /// The same where the lines of D run along FMA's M, which has half as many lanes as its N.
    across_lanes = 2.05,
    /// For each gap between the elements of neighbouring lanes: the same, and the partial sectors that it makes.
    gapped_store = 0.185,
    gapped_sectors = 0.0489,
    /// Through shared memory, the time of each vector and of each line of a box, and the penalty of an unaligned line.
    store_vector = 0.0539,
    store_line = 3.67,
    unaligned_line = 0.0657,
    /// The wait for a block's last store, unless that is from registers.
    last_store = 91.5,
    /// The share of its time that a deferred store hides.
    deferral = 0.267,
    /// The fences and the atomic of `fixup=last`, the rate of its partial sums, and the wait for each batch of them.
    arrival = 2950.0,
    parking_rate = 16.9,
    parked_batch = 67.7,
    /// The barriers of `fixup=cluster`, and its rate.
    exchange = 462.0,
    exchange_rate = 11.6,
    /// The rate at which `fixup=pass` writes its partial sums, and reads them.
    partial_rate = 29.1,
    sweep_rate = 12.1,
    /// Each time that its helpers pair up.
    pairing = 542.0,
    /// An epilogue's instructions a cycle, counted in threads, and its transcendental ones.
    issue_rate = 101.0,
    special_rate = 10.5,
    /// The wait for a reduction's result across lanes, for each block of a cluster that holds the row, and for each
    /// part of a result that a thread reads.
    round = 433.0,
    round_block = 46.4,
    round_part = 27.9,
    /// The penalties on a ping-pong kernel, and on the epilogue of a team that is alone in it.
    turn_taking = 0.0224,
    lone_team = 0.00268,
    /// The share of its epilogue in which a block leaves the tensor cores idle, if its SM has other blocks: with TMA,
    /// with stores from registers, and otherwise.
    fed_exposed = 0.572,
    direct_exposed = 0.681,
    exposed = 0.531,
}
