//! The suite's cases that are listed one by one, and not paired with all others.

use anygemm::DType::{Bf16, C32, C64, E4m3, F16, F32, F64, I8, I32};
use anygemm::Target;

use super::factors::{
    BATCHED, COLUMN_MAJOR_D, Epilogue, Fit, Level, MANY_TILES, Order, ROW_MAJOR_B, TF32, same, sizes,
};
use super::plans::{is_fast, present};
use crate::case::Op::{self, BiasGelu, Softmax, Swiglu};
use crate::machine::is_nvidia;
use crate::workload::Workload;

const RAGGED: Level = sizes(259, 135, 333);
const EVEN: Level = sizes(264, 528, 1040);
const THIN: Level = sizes(5, 264, 2064);
const IN_PLACE: Level = Level::Epilogue(Epilogue::InPlace);
const PADDED: Level = Level::Fits([Fit::Padded; 3]);
const COLUMN_MAJOR_A: Level = Level::Order(0, Order::Columns);
const ODD_PITCHES: Level = Level::Fits([Fit::OddPitch; 3]);
const WITH_C: Level = Level::Epilogue(Epilogue::Matrix);
const HALVES: Level = same(F16, F16);
const WIDENED: Level = same(Bf16, F32);
const SINGLES: Level = same(F32, F32);

/// Fields of a plan, and the levels that are not the plainest.
type Schedule = (&'static str, &'static [Level]);

const SCHEDULES_EVERY_GPU: &[Schedule] = &[
    ("tile=32x32x32,stream=7,split=3,fixup=last", &[RAGGED, BATCHED]),
    // With this many splits, helpers share the split-K reduction.
    ("mma=fma,tile=16x16x8,split=201,fixup=pass", &[THIN, same(C32, C32), BATCHED]),
];

const SCHEDULES_NVIDIA: &[Schedule] = &[
    ("tile=64x64x32,stream=50,split=4,persistent=1", &[RAGGED, same(F16, F32), IN_PLACE]),
    ("stream=3,split=2,swap=1", &[EVEN, same(F32, F32)]),
    ("stream=11,split=5", &[RAGGED, same(F64, F64), BATCHED]),
    ("stream=132,split=3", &[MANY_TILES, same(C32, C32)]),
    ("stream=7,split=2,reduce=pass", &[RAGGED, Level::Op(Softmax)]),
    ("split=19,fixup=pass,reduce=pass", &[THIN, Level::Op(Softmax)]),
    ("mma=fma,tile=128x128x16,repack=ab", &[RAGGED, same(F32, F32), Level::Op(BiasGelu)]),
    // The step is too deep to be unrolled.
    ("mma=fma,copy=load,tile=32x32x24,warps=2x1,stages=1", &[RAGGED, same(C32, C32), ROW_MAJOR_B]),
    // One or both operands are MN-major.
    ("repack=none,copy=load,tile=48x48x32", &[RAGGED, TF32, COLUMN_MAJOR_A, ROW_MAJOR_B]),
    ("repack=none,copy=load,swap=0", &[EVEN, TF32, ROW_MAJOR_B, Level::Op(Swiglu)]),
];

const SCHEDULES_HOPPER: &[Schedule] = &[
    ("tile=128x256x64,stream=5,split=2,cluster=1x1", &[EVEN]),
    ("tile=128x128x64,stream=4,split=6,cluster=2x1", &[EVEN, BATCHED, ROW_MAJOR_B]),
    ("tile=64x128x64,teams=2,stream=9,split=3", &[EVEN, Level::Op(Swiglu)]),
    ("tile=64x8x128,swap=1,stream=132,split=8", &[THIN]),
    ("tile=128x256x64,split=2,fixup=cluster", &[EVEN, IN_PLACE]),
    ("tile=64x8x128,swap=1,split=8,fixup=cluster", &[THIN, BATCHED]),
    ("tile=192x96x64,split=5,fixup=cluster", &[EVEN, Level::Op(Swiglu), same(F16, F16)]),
    ("split=3,fixup=cluster,reduce=tile", &[sizes(259, 119, 333), Level::Op(Softmax)]),
    ("split=3,fixup=cluster", &[RAGGED, same(I8, I32)]),
    ("split=2,fixup=cluster", &[EVEN, same(E4m3, Bf16)]),
    ("split=3,fixup=cluster", &[RAGGED, same(C64, C64)]),
    ("split=4,fixup=cluster", &[EVEN, same(F32, F32), ROW_MAJOR_B]),
    ("mma=fma,copy=tma,tile=192x128x32,repack=none", &[EVEN, same(F32, F32), ROW_MAJOR_B]),
    ("tile=128x256x64,defer=1,evict=b", &[MANY_TILES, PADDED]),
    ("tile=256x160x64,defer=1,cluster=1x2,evict=a", &[MANY_TILES, PADDED, IN_PLACE, BATCHED]),
    ("tile=128x224x64,defer=1,swap=1", &[MANY_TILES, PADDED, COLUMN_MAJOR_D, same(F16, F32)]),
    ("tile=128x256x64,defer=1", &[sizes(3336, 3360, 136), Level::Op(Swiglu)]),
    ("tile=64x48x64,defer=1", &[sizes(1032, 1040, 520), Level::Op(BiasGelu)]),
    // A 16-bit D is transposed on its way to TMA.
    ("tile=128x112x64,swap=1,store=tma,cluster=2x2", &[EVEN, IN_PLACE, BATCHED]),
    ("tile=256x96x64,swap=0,store=tma,split=2,fixup=cluster", &[EVEN, COLUMN_MAJOR_D, Level::Op(BiasGelu)]),
    ("tile=128x192x64,swap=1,defer=1", &[MANY_TILES, PADDED, same(F16, F16)]),
    ("tile=64x16x128,swap=1,store=tma", &[THIN]),
    ("mma=mma.sync,copy=tma,tile=128x64x64,swap=1,store=tma", &[EVEN]),
    // Whole blocks and slices of a cluster lie outside the matrix.
    ("tile=128x128x64,cluster=4x1", &[EVEN, ROW_MAJOR_B]),
    ("tile=128x256x64,cluster=1x4", &[EVEN, COLUMN_MAJOR_A, Level::Op(Softmax)]),
    // The instruction's A comes through registers.
    ("mma=wgmma,repack=none,swap=0,tile=256x96x32", &[RAGGED, PADDED, TF32, COLUMN_MAJOR_A]),
    ("mma=wgmma,repack=none,swap=1,cluster=2x1", &[EVEN, TF32, ROW_MAJOR_B, Level::Op(BiasGelu)]),
    ("mma=mma.sync,copy=tma,repack=none", &[EVEN, TF32, COLUMN_MAJOR_A, ROW_MAJOR_B, BATCHED]),
    ("mma=mma.sync,copy=async,repack=none,swap=0", &[RAGGED, TF32, COLUMN_MAJOR_A]),
];

/// The ways of sharing out work that suit only some plans: stream-K, split-K within a cluster, deferred stores and
/// cache hints.
pub fn schedules(target: Target) -> impl Iterator<Item = Vec<Level>> {
    let (nvidia, hopper) = (is_nvidia(target), target == Target::Sm90a);
    let rows = present([(true, SCHEDULES_EVERY_GPU), (nvidia, SCHEDULES_NVIDIA), (hopper, SCHEDULES_HOPPER)]).flatten();
    rows.map(|&(fields, levels)| [&[Level::Fields(fields)], levels].concat())
}

/// An operation, its sizes, fields of its plan, and the levels that are not the plainest.
type Fused = (Op, Level, &'static str, &'static [Level]);

const FUSED_UNPLANNED: &[Fused] = &[
    (BiasGelu, sizes(67, 135, 72), "", &[ROW_MAJOR_B]),
    (Swiglu, sizes(67, 134, 72), "", &[HALVES, BATCHED]),
    (Softmax, sizes(35, 1031, 72), "", &[WITH_C]),
];

const FUSED_EVERY_GPU: &[Fused] =
    &[(Softmax, sizes(35, 29, 72), "reduce=tile", &[]), (Softmax, sizes(35, 519, 72), "reduce=rescale", &[HALVES])];

const FUSED_NVIDIA: &[Fused] = &[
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

const FUSED_HOPPER: &[Fused] = &[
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

/// Each fused operation, and each way of reducing a row, with the levels that are most likely to break it. The library's
/// own tests pair graphs with plans, so these are few, and fewer for OpenCL C, which is slow to compile. Without a
/// target, they leave the whole plan open.
pub fn fused(target: Option<Target>) -> Vec<Vec<Level>> {
    let (gpu, nvidia, hopper) = (target.is_some(), target.is_some_and(is_nvidia), target == Some(Target::Sm90a));
    let rows =
        present([(true, FUSED_UNPLANNED), (gpu, FUSED_EVERY_GPU), (nvidia, FUSED_NVIDIA), (hopper, FUSED_HOPPER)]);
    rows.flatten().map(|&(op, edge, plan, more)| [&[Level::Op(op), edge, Level::Fields(plan)], more].concat()).collect()
}

const INDEXED_EVERYWHERE: &[&str] =
    &["op=gather m=67 n=135 k=72 batch=3", "op=grouped m=35 n=72 k=136 batch=5 input=f16 beta=2"];

const INDEXED_FAST_COMPILERS: &[&str] = &[
    "op=gather m=4104 n=1032 k=136",
    "op=gather m=128 n=128 k=512 batch=300 input=f16 layout=rr",
    "op=gather m=259 n=135 k=333 batch=2 offset_a=1 pad_d=1 alpha=2 beta=-3",
    "op=gather m=67 n=40 k=72 batch=2 input=f32 layout=cr",
    "op=gather m=264 n=136 k=400 input=i8",
    "op=pointers m=16 n=16 k=16 batch=1001 input=f16",
    "op=pointers m=264 n=200 k=328 batch=70 beta=2",
    "op=pointers m=67 n=135 k=333 batch=3 layout=cr offset_a=1 pad_d=1",
    "op=grouped m=256 n=520 k=200 batch=48",
    "op=grouped m=1 n=264 k=520 batch=384 layout=rr",
    "op=grouped m=137 n=135 k=333 batch=7 output=f32 offset_b=1 pad_a=1",
    "op=grouped m=40 n=24 k=0 batch=3",
    "op=grouped m=67 n=40 k=72 batch=4 input=c32 layout=cc",
    "op=grouped m=200 n=272 k=400 batch=6 input=e4m3",
];

/// Gathers, pointer arrays and grouped GEMM. The library's own tests pair those with plans, so these are few, and leave
/// the plan to the planner.
pub fn indexed(target: Option<Target>) -> impl Iterator<Item = Workload> {
    let rows = present([(true, INDEXED_EVERYWHERE), (target.is_none_or(is_fast), INDEXED_FAST_COMPILERS)]);
    rows.flatten().map(|cells| Workload::default().with(cells))
}
