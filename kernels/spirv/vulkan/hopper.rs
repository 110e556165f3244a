//! What kernels lose against Hopper's rates under Vulkan. The numbers are fitted to the times of about 28 plans for each
//! of 200 products on an H200, among which are those of the benchmark. A cost that is left out kept its nominal value.

use crate::problem::costs::Costs;

pub const HOPPER_COSTS: Costs = Costs {
    start: 6600.0,
    pass_start: 10600.0,
    cold_start: 17.9,
    warp_start: 489.0,
    tile: 1110.0,
    block_gap: 278.0,
    crowding: 0.346,
    latency: 1090.0,
    line: 2.17,
    uneven_lines: 2.0,
    exposed_reads: 0.361,
    exposed_copies: 0.0416,
    self_fed: 0.00291,
    few_warps: 0.335,
    starved: 3.03,
    transposed: 0.476,
    cache_power: 2.74,
    repack_share: 0.952,
    short_runs: 0.00331,
    several_readers: 0.191,
    partial_sectors: 4.0,
    writing_in_step: 0.0361,
    idle_sms: 0.171,
    direct_store_rate: 34.9,
    crosswise: 3.67,
    scattered: 3.52,
    exposed_epilogue: 0.22,
    arrival: 2990.0,
    partial_rate: 16.8,
    ..Costs::NOMINAL
};
