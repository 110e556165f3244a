//! Hopper's tensor cores: a warpgroup multiplies 64 rows straight from shared memory, asynchronously.
//!
//! One stage's multiplies stay in flight while the next stage's are issued, so a stage is released one step late.

use super::accumulator::{Accumulator, BLOCK, DEPTH, LANES, PERIODS};
use super::instructions::{WARPGROUP, produce};
use crate::kernels::DType;
use crate::kernels::backend::{Comb, Mma, Sum, Team, WARP};
use crate::kernels::fragment::Fragment;
use crate::kernels::ir::{self, Type, Value};
use crate::kernels::needs::{Rejection, need, whole_blocks, whole_pairs};
use crate::kernels::portable::stage::{SWIZZLE_LINES, SharedStage, SharedTile, StageRing};
use crate::kernels::spec::Spec;
use crate::kernels::text::list;

const WARPS: u32 = WARPGROUP / WARP;
/// The rows of one instruction, and its most columns.
const ROWS: u32 = WARPS * BLOCK[0];
const MAX_COLUMNS: u32 = 256;

pub struct Wgmma<'s>(pub &'s Spec);

impl Wgmma<'_> {
    /// The registers that it keeps.
    pub fn needs(spec: &Spec) -> Result<u32, Rejection> {
        let (config, dtype) = (spec.config, spec.dtype());
        let ([m, n, k], [down, across]) = (config.tile, config.warps);
        need!(Mechanism, dtype != DType::F32, "mma=wgmma takes bf16 or f16, not {dtype}: use mma=fma");
        need!(Mechanism, config.swizzle > 0, "mma=wgmma reads swizzled tiles: use swizzle=32, 64 or 128");
        need!(
            Mechanism,
            down % WARPS == 0,
            "mma=wgmma needs a multiple of {WARPS} warps along M, not warps={down}x{across}"
        );
        need!(
            Shape,
            n <= across * MAX_COLUMNS,
            "mma=wgmma has at most {MAX_COLUMNS} columns, but tile={m}x{n}x{k} asks for more"
        );
        // Where N runs along a tile's lines, each warpgroup's columns must be whole swizzled panels.
        let right = StageRing::layouts(spec)[1];
        let columns = match right.inner {
            1 => BLOCK[1],
            _ if right.swizzled => right.span / dtype.bytes(),
            _ => 2 * BLOCK[1],
        };
        whole_blocks(spec, [BLOCK[0], columns, DEPTH])?;
        whole_pairs(spec, PERIODS)?;
        Ok(spec.accumulators())
    }
}

struct Warpgroup<'s> {
    spec: &'s Spec,
    /// The group's first row of each operand.
    corner: [Value; 2],
    sum: Accumulator,
}

impl Mma<SharedStage> for Wgmma<'_> {
    fn begin(&self, team: &Team) -> Box<dyn Sum<SharedStage> + '_> {
        let Self(spec) = self;
        let (extents, group, groups_down) = (spec.warp_tile(), team.warp / WARPS, spec.config.warps[0] / WARPS);
        let across = if spec.config.warps[1] == 1 { 0.into() } else { group / groups_down };
        let corner = [group % groups_down * (WARPS * extents[0]), across * extents[1]];
        let sum = Accumulator::new([corner[0] + team.warp % WARPS * BLOCK[0], corner[1]], team.lane, extents, ROWS);
        Box::new(Warpgroup { spec, corner, sum })
    }

    fn lanes(&self) -> [Comb; 2] {
        LANES
    }

    fn lag(&self) -> u32 {
        1
    }
}

impl Sum<SharedStage> for Warpgroup<'_> {
    fn multiply(&self, stage: &SharedStage) {
        let [left, right] = [0, 1].map(|side| Descriptor::new(stage[side], self.corner[side]));
        let (dtype, columns) = (self.spec.dtype(), self.spec.warp_tile()[1]);
        let transposed = list(stage.map(|tile| 1 - tile.layout.inner));
        ir::intrinsic("wgmma.fence.sync.aligned");
        for k in (0..self.spec.config.tile[2]).step_by(DEPTH as usize) {
            for (strip, sum) in (0..).zip(&self.sum.strips) {
                let (sum, a, b) = (list(sum), left.at([strip * ROWS, k]), right.at([0, k]));
                ir::intrinsic(format!(
                    "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{dtype}.{dtype} {{{sum}}}, {a}, {b}, 1, 1, 1, {transposed}"
                ));
            }
        }
        ir::intrinsic("wgmma.commit_group.sync.aligned");
        wait_until_pending(1);
    }

    fn drain(&self) -> Fragment {
        wait_until_pending(0);
        self.sum.fragment()
    }
}

fn wait_until_pending(groups: u32) {
    ir::intrinsic(format!("wgmma.wait_group.sync.aligned {groups}"));
}

/// How wgmma finds a tile in shared memory. Addresses and distances count 16 bytes, in fields of 14 bits:
/// the start at bit 0, the distance between panels at 16, that between groups of 8 lines at 32; the swizzle is at 62.
struct Descriptor {
    tile: SharedTile,
    low: Value,
    high: u32,
}

impl Descriptor {
    fn new(tile: SharedTile, row: Value) -> Self {
        let layout = tile.layout;
        // The mask drops the block's rank in its cluster, which a shared address carries in its upper bits.
        let start = ((tile.base + layout.plain_offset([row, 0.into()])).bitcast(Type::U32) & 0x3ffff) >> 4;
        let swizzle = 1 + (128 / layout.span).ilog2();
        let low = start | ((layout.panel_bytes() / 16) << 16);
        Self { tile, low, high: (swizzle << 30) | (SWIZZLE_LINES * layout.span / 16) }
    }

    fn at(&self, position: [u32; 2]) -> Value {
        let low = self.low + self.tile.layout.plain_offset(position.map(Value::from)) / 16;
        produce(Type::U64, "mov.b64", format_args!("{{{low}, {}}}", self.high))
    }
}
