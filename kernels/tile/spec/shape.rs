//! How the blocks, warps and threads of a kernel share its tiles.

use super::Spec;
use crate::problem::Fixup;
use crate::tile::gate::Gate;

impl Spec {
    /// The product's rows in a cluster's tiles.
    pub fn cluster_rows(&self) -> u32 {
        self.ordered(self.cluster_tile())[0]
    }

    /// The product's rows and columns in a cluster's tiles, along the kernel's axes.
    pub fn cluster_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.covered()[axis] * self.config.cluster[axis])
    }

    /// Tiles that a block computes at once: 1 with TMA, whose consumers ping-pong.
    pub fn tiles_per_block(&self) -> u32 {
        if self.copy.has_producer { 1 } else { self.config.teams }
    }

    /// The threads that share a tile.
    pub fn team_size(&self) -> u32 {
        self.config.warps[0] * self.config.warps[1] * self.lanes
    }

    /// The warps of all of a block's teams.
    pub fn summing_warps(&self) -> u32 {
        self.config.teams * self.config.warps[0] * self.config.warps[1]
    }

    /// The rows and columns of one warp's part of the tile.
    pub fn warp_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.config.tile[axis] / self.config.warps[axis])
    }

    /// The product's rows and columns in a tile, along the kernel's axes. Under a gate they count pairs.
    pub fn covered(&self) -> [u32; 2] {
        [0, 1].map(|side| self.config.tile[side].div_ceil(Gate::of(self, side).halves()))
    }

    /// The extent of one warp's part along the kernel's N: the product's columns, if the plan does not swap.
    pub fn part_columns(&self) -> u32 {
        self.covered()[1] / self.config.warps[1]
    }

    /// The elements of a tile that one thread accumulates.
    pub fn positions(&self) -> u32 {
        self.config.tile[0] * self.config.tile[1] / self.team_size()
    }

    /// The accumulator registers of one such element, with its second sum if it has one.
    pub fn position_registers(&self) -> u32 {
        let second_sum = if self.has_long_sum() { self.dtype().parts() * self.sum_type.bytes() } else { 0 };
        (self.terms().accumulators() as u32 * self.accumulator_type().bytes() + second_sum) / 4
    }

    /// The accumulator registers of one thread.
    pub fn accumulators(&self) -> u32 {
        self.positions() * self.position_registers()
    }

    /// The blocks that share their loads.
    pub fn cluster_size(&self) -> u32 {
        self.config.cluster[0] * self.config.cluster[1]
    }

    /// The blocks that are launched as one cluster: those that share their loads, or the splits of a tile.
    pub fn launched_together(&self) -> u32 {
        if self.splits(Fixup::Cluster) { self.config.split } else { self.cluster_size() }
    }
}
