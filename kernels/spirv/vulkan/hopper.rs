//! What kernels lose against Hopper's rates under Vulkan. The numbers are fitted to the times of about 30 plans for each
//! of 200 products on an H200, among which are those of the benchmark. The others have no bearing on these kernels.

use crate::problem::costs::Costs;

pub const HOPPER_COSTS: Costs = Costs {
    start: 7260.0,
    pass_start: 11600.0,
    cold_start: 39.1,
    warp_start: 741.0,
    tile: 1580.0,
    block_gap: 508.0,
    crowding: 0.363,
    latency: 1090.0,
    line: 2.48,
    uneven_lines: 1.54,
    exposed_reads: 0.398,
    exposed_copies: 0.0437,
    self_fed: 0.00749,
    few_warps: 0.277,
    queued_loads: 2.02,
    serial: 0.63,
    widening: 16.8,
    transposed: 0.303,
    cache_power: 4.22,
    repack_share: 0.77,
    short_runs: 0.00866,
    several_readers: 0.191,
    idle_sms: 0.228,
    direct_store_rate: 31.7,
    crosswise: 4.0,
    scattered: 1.27,
    exposed_epilogue: 0.254,
    arrival: 2590.0,
    partial_rate: 20.8,
    ..Costs::NOMINAL
};
