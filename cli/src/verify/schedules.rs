//! The suite's cases for the ways of sharing out work that suit only some plans, and so are not paired with all others:
//! stream-K, split-K within a cluster, deferred stores and cache hints.

use anygemm::DType::{Bf16, C32, C64, E4m3, F16, F32, F64, I8, I32};
use anygemm::Target;

use super::factors::{BATCHED, COLUMN_MAJOR_D, Edge, Epilogue, Fit, Level, MANY_TILES, Order, ROW_MAJOR_B, TF32, same};
use super::plans;
use crate::case::Op;
use crate::machine::is_nvidia;

const RAGGED: Level = Level::Edge(Edge::Sizes([259, 135, 333]));
const EVEN: Level = Level::Edge(Edge::Sizes([264, 528, 1040]));
const THIN: Level = Level::Edge(Edge::Sizes([5, 264, 2064]));
const IN_PLACE: Level = Level::Epilogue(Epilogue::InPlace);
const PADDED: Level = Level::Fits([Fit::Padded; 3]);
const COLUMN_MAJOR_A: Level = Level::Order(0, Order::Columns);

/// Fields of a plan, and the levels that are not the plainest.
type Row = (&'static str, &'static [Level]);

const EVERY_GPU: &[Row] = &[
    ("tile=32x32x32,stream=7,split=3,fixup=last", &[RAGGED, BATCHED]),
    // With this many splits, helpers share the split-K reduction.
    ("mma=fma,tile=16x16x8,split=201,fixup=pass", &[THIN, same(C32, C32), BATCHED]),
];

const NVIDIA: &[Row] = &[
    ("tile=64x64x32,stream=50,split=4,persistent=1", &[RAGGED, same(F16, F32), IN_PLACE]),
    ("stream=3,split=2,swap=1", &[EVEN, same(F32, F32)]),
    ("stream=11,split=5", &[RAGGED, same(F64, F64), BATCHED]),
    ("stream=132,split=3", &[MANY_TILES, same(C32, C32)]),
    ("stream=7,split=2,reduce=pass", &[RAGGED, Level::Op(Op::Softmax)]),
    ("split=19,fixup=pass,reduce=pass", &[THIN, Level::Op(Op::Softmax)]),
    ("mma=fma,tile=128x128x16,repack=ab", &[RAGGED, same(F32, F32), Level::Op(Op::BiasGelu)]),
    // The step is too deep to be unrolled.
    ("mma=fma,copy=load,tile=32x32x24,warps=2x1,stages=1", &[RAGGED, same(C32, C32), ROW_MAJOR_B]),
    // One or both operands are MN-major.
    ("repack=none,copy=load,tile=48x48x32", &[RAGGED, TF32, COLUMN_MAJOR_A, ROW_MAJOR_B]),
    ("repack=none,copy=load,swap=0", &[EVEN, TF32, ROW_MAJOR_B, Level::Op(Op::Swiglu)]),
];

const HOPPER: &[Row] = &[
    ("tile=128x256x64,stream=5,split=2,cluster=1x1", &[EVEN]),
    ("tile=128x128x64,stream=4,split=6,cluster=2x1", &[EVEN, BATCHED, ROW_MAJOR_B]),
    ("tile=64x128x64,teams=2,stream=9,split=3", &[EVEN, Level::Op(Op::Swiglu)]),
    ("tile=64x8x128,swap=1,stream=132,split=8", &[THIN]),
    ("tile=128x256x64,split=2,fixup=cluster", &[EVEN, IN_PLACE]),
    ("tile=64x8x128,swap=1,split=8,fixup=cluster", &[THIN, BATCHED]),
    ("tile=192x96x64,split=5,fixup=cluster", &[EVEN, Level::Op(Op::Swiglu), same(F16, F16)]),
    ("split=3,fixup=cluster,reduce=tile", &[Level::Edge(Edge::Sizes([259, 119, 333])), Level::Op(Op::Softmax)]),
    ("split=3,fixup=cluster", &[RAGGED, same(I8, I32)]),
    ("split=2,fixup=cluster", &[EVEN, same(E4m3, Bf16)]),
    ("split=3,fixup=cluster", &[RAGGED, same(C64, C64)]),
    ("split=4,fixup=cluster", &[EVEN, same(F32, F32), ROW_MAJOR_B]),
    ("mma=fma,copy=tma,tile=192x128x32,repack=none", &[EVEN, same(F32, F32), ROW_MAJOR_B]),
    ("tile=128x256x64,defer=1,evict=b", &[MANY_TILES, PADDED]),
    ("tile=256x160x64,defer=1,cluster=1x2,evict=a", &[MANY_TILES, PADDED, IN_PLACE, BATCHED]),
    ("tile=128x224x64,defer=1,swap=1", &[MANY_TILES, PADDED, COLUMN_MAJOR_D, same(F16, F32)]),
    ("tile=128x256x64,defer=1", &[Level::Edge(Edge::Sizes([3336, 3360, 136])), Level::Op(Op::Swiglu)]),
    ("tile=64x48x64,defer=1", &[Level::Edge(Edge::Sizes([1032, 1040, 520])), Level::Op(Op::BiasGelu)]),
    // A 16-bit D is transposed on its way to TMA.
    ("tile=128x112x64,swap=1,store=tma,cluster=2x2", &[EVEN, IN_PLACE, BATCHED]),
    ("tile=256x96x64,swap=0,store=tma,split=2,fixup=cluster", &[EVEN, COLUMN_MAJOR_D, Level::Op(Op::BiasGelu)]),
    ("tile=128x192x64,swap=1,defer=1", &[MANY_TILES, PADDED, same(F16, F16)]),
    ("tile=64x16x128,swap=1,store=tma", &[THIN]),
    ("mma=mma.sync,copy=tma,tile=128x64x64,swap=1,store=tma", &[EVEN]),
    // Whole blocks and slices of a cluster lie outside the matrix.
    ("tile=128x128x64,cluster=4x1", &[EVEN, ROW_MAJOR_B]),
    ("tile=128x256x64,cluster=1x4", &[EVEN, COLUMN_MAJOR_A, Level::Op(Op::Softmax)]),
    // The instruction's A comes through registers.
    ("mma=wgmma,repack=none,swap=0,tile=256x96x32", &[RAGGED, PADDED, TF32, COLUMN_MAJOR_A]),
    ("mma=wgmma,repack=none,swap=1,cluster=2x1", &[EVEN, TF32, ROW_MAJOR_B, Level::Op(Op::BiasGelu)]),
    ("mma=mma.sync,copy=tma,repack=none", &[EVEN, TF32, COLUMN_MAJOR_A, ROW_MAJOR_B, BATCHED]),
    ("mma=mma.sync,copy=async,repack=none,swap=0", &[RAGGED, TF32, COLUMN_MAJOR_A]),
];

pub fn cases(target: Target) -> impl Iterator<Item = Vec<Level>> {
    let tables = [(true, EVERY_GPU), (is_nvidia(target), NVIDIA), (target == Target::Sm90a, HOPPER)];
    let rows = tables.into_iter().filter(|&(present, _)| present).flat_map(|(_, rows)| rows);
    rows.map(|&(fields, levels)| [&[Level::Fields(fields)], levels].concat())
}
