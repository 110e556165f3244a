//! The suite's cases for fused operations. The library's own tests pair graphs with plans, so these are few: each
//! operation, and each way of reducing a row, with the levels that are most likely to break it.

use anygemm::{DType, Target};

use super::factors::{BATCHED, COLUMN_MAJOR_D, Edge, Epilogue, Fit, Level, MANY_TILES, ROW_MAJOR_B, same};
use super::plans;
use crate::case::Op::{self, BiasGelu, Softmax, Swiglu};
use crate::machine::is_nvidia;

const ODD_PITCHES: Level = Level::Fits([Fit::OddPitch; 3]);
const WITH_C: Level = Level::Epilogue(Epilogue::Matrix);
const HALVES: Level = same(DType::F16, DType::F16);
const WIDENED: Level = same(DType::Bf16, DType::F32);
const SINGLES: Level = same(DType::F32, DType::F32);

/// An operation, its sizes, fields of its plan, and the levels that are not the plainest.
type Row = (Op, Level, &'static str, &'static [Level]);

const fn sizes(m: usize, n: usize, k: usize) -> Level {
    Level::Edge(Edge::Sizes([m, n, k]))
}

const UNPLANNED: &[Row] = &[
    (BiasGelu, sizes(67, 135, 72), "", &[ROW_MAJOR_B]),
    (Swiglu, sizes(67, 134, 72), "", &[HALVES, BATCHED]),
    (Softmax, sizes(35, 1031, 72), "", &[WITH_C]),
];

const EVERY_GPU: &[Row] =
    &[(Softmax, sizes(35, 29, 72), "reduce=tile", &[]), (Softmax, sizes(35, 519, 72), "reduce=rescale", &[HALVES])];

const NVIDIA: &[Row] = &[
    (BiasGelu, MANY_TILES, "", &[]),
    (BiasGelu, sizes(259, 135, 333), "swap=1,split=3,fixup=last", &[HALVES, ODD_PITCHES]),
    (BiasGelu, sizes(264, 520, 200), "split=2,fixup=pass", &[SINGLES, WITH_C, BATCHED]),
    (Swiglu, MANY_TILES, "", &[]),
    (Swiglu, sizes(264, 528, 200), "swap=0,split=2,fixup=last", &[ROW_MAJOR_B, WITH_C]),
    (Swiglu, sizes(259, 134, 333), "swap=1", &[WIDENED, ODD_PITCHES]),
    (Swiglu, sizes(24, 270, 2056), "split=5,fixup=pass", &[ROW_MAJOR_B, COLUMN_MAJOR_D]),
    (Softmax, sizes(137, 1, 72), "", &[]),
    (Softmax, sizes(3, 200_000, 24), "", &[WIDENED]),
    (Softmax, sizes(259, 119, 333), "reduce=tile,split=2,fixup=last", &[ROW_MAJOR_B, BATCHED]),
    (Softmax, sizes(259, 61, 72), "reduce=tile,swap=1", &[HALVES, ODD_PITCHES]),
    (Softmax, MANY_TILES, "reduce=pass", &[]),
    (Softmax, sizes(259, 1031, 333), "reduce=pass,swap=1,split=2,fixup=last", &[ROW_MAJOR_B]),
    (Softmax, sizes(24, 519, 2056), "reduce=pass,split=5,fixup=pass", &[SINGLES, COLUMN_MAJOR_D]),
    (Softmax, MANY_TILES, "reduce=rescale", &[ROW_MAJOR_B]),
    (Softmax, sizes(259, 1031, 333), "reduce=rescale,split=3,fixup=last", &[WIDENED, BATCHED, ODD_PITCHES]),
];

const HOPPER: &[Row] = &[
    (BiasGelu, MANY_TILES, "teams=2,warps=4x1,tile=128x128x64,store=tma", &[]),
    (BiasGelu, MANY_TILES, "teams=3,warps=4x1,tile=64x128x64,cluster=2x1", &[ROW_MAJOR_B]),
    (Swiglu, MANY_TILES, "teams=2,warps=4x1,tile=64x256x64", &[ROW_MAJOR_B]),
    (Swiglu, sizes(264, 528, 200), "tile=128x256x64,cluster=2x1,store=tma", &[BATCHED]),
    (Softmax, sizes(40_001, 248, 72), "reduce=tile,teams=2,warps=4x1,tile=64x256x64", &[]),
    (Softmax, sizes(20_001, 504, 72), "reduce=tile,teams=2,warps=4x1,tile=64x256x64,cluster=1x2", &[HALVES]),
    (Softmax, sizes(259, 135, 333), "reduce=tile,tile=128x128x64,cluster=1x2", &[ODD_PITCHES]),
    (Softmax, sizes(264, 520, 200), "reduce=tile,tile=128x256x64,cluster=1x4", &[ROW_MAJOR_B, BATCHED]),
    (Softmax, sizes(4104, 2040, 72), "reduce=tile,tile=128x256x64,cluster=1x8,store=tma", &[]),
    (Softmax, MANY_TILES, "reduce=pass,teams=2,warps=4x1,tile=128x128x64", &[]),
    (Softmax, MANY_TILES, "reduce=rescale,teams=2,warps=4x1,tile=64x256x64,cluster=2x1", &[]),
];

/// The fused cases. Without a target, they leave the whole plan open. OpenCL C, which is slow to compile, gets few.
pub fn cases(target: Option<Target>) -> Vec<Vec<Level>> {
    let (nvidia, hopper) = (target.is_some_and(is_nvidia), target == Some(Target::Sm90a));
    let tables = [(true, UNPLANNED), (target.is_some(), EVERY_GPU), (nvidia, NVIDIA), (hopper, HOPPER)];
    let rows = tables.into_iter().filter(|&(present, _)| present).flat_map(|(_, rows)| rows);
    rows.map(|&(op, edge, fields, more)| [&[Level::Op(op), edge, Level::Fields(fields)], more].concat()).collect()
}
