//! The ways in which plans differ on each target, and the values that a run of the whole suite must have met.
//! [`rules`](super::rules) says which of them can go together.

use std::collections::BTreeSet;

use anygemm::{DType, Plan, Target};

use super::factors::{Fit, Level, Order, same, sizes};
use super::{tables, types};
use crate::error::Result;
use crate::machine::{is_nvidia, is_vulkan};

/// The fields that only make sense together: the MMA instruction, its copy instruction and their geometry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel(&'static str);

const WGMMA: &[Kernel] = &[
    Kernel("mma=wgmma,copy=tma,tile=128x256x64,warps=8x1,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=256x128x64,warps=8x1,stages=2"),
    Kernel("mma=wgmma,copy=tma,tile=128x128x64,warps=4x1,stages=4"),
    Kernel("mma=wgmma,copy=tma,tile=192x96x64,warps=12x1,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=64x256x64,warps=4x2,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=64x64x32,warps=4x1,stages=7"),
    Kernel("mma=wgmma,copy=tma,tile=64x16x128,warps=4x1,stages=5"),
    Kernel("mma=wgmma,copy=tma,tile=128x24x64,stages=4"),
    Kernel("mma=wgmma,copy=tma,tile=128x128x64,warps=4x1,stages=4,teams=2"),
    Kernel("mma=wgmma,copy=tma,tile=64x128x64,warps=4x1,stages=5,teams=3"),
];
const MMA_SYNC: &[Kernel] = &[
    Kernel("mma=mma.sync,copy=async,tile=128x128x64,stages=3"),
    Kernel("mma=mma.sync,copy=async,tile=128x256x64,stages=2"),
    Kernel("mma=mma.sync,copy=async,tile=64x16x64,stages=5"),
    Kernel("mma=mma.sync,copy=async,tile=64x64x32,stages=4"),
    Kernel("mma=mma.sync,copy=async,tile=32x32x32,warps=1x1,stages=2,teams=4"),
];
const MMA_SYNC_LOAD: &[Kernel] = &[
    Kernel("mma=mma.sync,copy=load,tile=64x64x32,stages=1"),
    Kernel("mma=mma.sync,copy=load,tile=128x64x32,stages=2"),
    Kernel("mma=mma.sync,copy=load,tile=16x16x16,warps=1x1,stages=1,teams=3"),
];
const WMMA_ASYNC: &[Kernel] = &[Kernel("mma=wmma,copy=async,tile=128x128x32,warps=4x2,stages=3")];
const WMMA_LOAD: &[Kernel] = &[Kernel("mma=wmma,copy=load,tile=64x64x32,stages=2")];
/// The kernels for the chips on which wmma is the planner's choice.
const WMMA_OLD: &[Kernel] = &[
    Kernel("mma=wmma,copy=load,tile=128x128x32,warps=4x2,stages=1"),
    Kernel("mma=wmma,copy=load,tile=32x16x64,stages=2"),
];
const TMA_WITHOUT_WGMMA: &[Kernel] =
    &[Kernel("mma=mma.sync,copy=tma,tile=128x64x64,stages=3"), Kernel("mma=fma,copy=tma,tile=64x64x32,stages=2")];
const FMA_ASYNC: &[Kernel] =
    &[Kernel("mma=fma,copy=async,tile=128x128x16,stages=3"), Kernel("mma=fma,copy=async,tile=32x32x16,stages=2")];
const FMA: &[Kernel] = &[
    Kernel("mma=fma,copy=load,tile=128x128x16,stages=1"),
    Kernel("mma=fma,copy=load,tile=64x64x16,stages=2"),
    Kernel("mma=fma,copy=load,tile=32x32x8,stages=2"),
    Kernel("mma=fma,copy=load,tile=16x16x16,stages=1,teams=2"),
];
/// An OpenCL compiler takes seconds over a large tile, so small ones carry the pairs there.
const FMA_SMALL: &[Kernel] = &[
    Kernel("mma=fma,copy=load,tile=32x32x8,stages=2"),
    Kernel("mma=fma,copy=load,tile=32x16x16,stages=1"),
    Kernel("mma=fma,copy=load,tile=16x16x16,stages=2,teams=2"),
];
/// The plan with no optimisation at all.
const NAIVE: &str = "mma=fma,copy=load,tile=16x16x16,warps=4x2,teams=1,stages=1,vector=2,coalesce=0,swizzle=0,raster=1";

const DPAS_BLOCK: &[Kernel] = &[
    Kernel("mma=dpas,copy=block,tile=256x256x32,warps=8x4,stages=3,grf=large"),
    Kernel("mma=dpas,copy=block,tile=96x96x48,warps=2x3,stages=2,grf=large"),
    Kernel("mma=dpas,copy=block,tile=16x64x16,warps=1x4,stages=1,grf=normal"),
];
const DPAS_LOAD: &[Kernel] = &[
    Kernel("mma=dpas,copy=load,tile=64x64x32,warps=4x2,stages=2,grf=large"),
    Kernel("mma=dpas,copy=load,tile=8x64x16,warps=1x4,stages=1,grf=large"),
];

/// The kernels for cooperative matrices of 16 rows, and for those of 8, whose sub-groups are narrower.
const COOPMAT: &[Kernel] = &[
    Kernel("mma=coopmat,copy=load,tile=128x128x32,warps=4x2,stages=1"),
    Kernel("mma=coopmat,copy=load,tile=64x16x32,warps=4x1,stages=1"),
    Kernel("mma=coopmat,copy=load,tile=32x32x32,warps=2x2,stages=2"),
    Kernel("mma=coopmat,copy=load,tile=32x16x16,warps=1x1,stages=1,teams=3"),
];
const COOPMAT_NARROW: &[Kernel] = &[
    Kernel("mma=coopmat,copy=load,tile=32x32x32,warps=4x2,stages=2"),
    Kernel("mma=coopmat,copy=load,tile=64x16x16,warps=8x1,stages=1"),
];

/// Whether the target is a family of Vulkan's that has cooperative matrices.
fn has_coopmat(target: Target) -> bool {
    is_vulkan(target) && !matches!(target, Target::Vulkan | Target::VulkanRadeon)
}

/// Whether the target is a large GPU whose driver compiles quickly. The others get fewer and smaller cases.
pub fn is_fast(target: Target) -> bool {
    use Target::{VulkanGeforce, VulkanHopper, VulkanRdna3, VulkanRdna4};
    is_nvidia(target) || matches!(target, VulkanGeforce | VulkanHopper | VulkanRdna3 | VulkanRdna4)
}

/// The kernels of an Intel chip's matrix engines.
fn matrix_engines(target: Target) -> &'static [&'static [Kernel]] {
    match target {
        Target::Dg2 | Target::ArlH => &[DPAS_LOAD],
        Target::Pvc | Target::Lnl | Target::Bmg | Target::Ptl => &[DPAS_BLOCK, DPAS_LOAD],
        _ => &[],
    }
}

pub fn has_matrix_engines(target: Target) -> bool {
    !matrix_engines(target).is_empty()
}

/// Whether the target is an NVIDIA chip from before `copy=async` and bf16.
pub fn is_old(target: Target) -> bool {
    matches!(target, Target::Sm70 | Target::Sm75)
}

/// The entries of a table whose condition holds.
pub fn present<T>(table: impl IntoIterator<Item = (bool, T)>) -> impl Iterator<Item = T> {
    table.into_iter().filter_map(|(holds, entry)| holds.then_some(entry))
}

/// A factor for the `kernels`, and one for each list of `fields` that is present.
fn with_fields(kernels: impl Iterator<Item = Kernel>, fields: &[(bool, &[&'static str])]) -> Vec<Vec<Level>> {
    let fields = present(fields.iter().copied()).map(|levels| levels.iter().copied().map(Level::Fields).collect());
    [kernels.map(Level::Kernel).collect()].into_iter().chain(fields).collect()
}

/// The factors of `target`'s plans. An empty level leaves its field to the planner. A `second` cover has only
/// the kernels that the planner tends to choose for these types.
pub fn factors(target: Target, second: bool) -> Vec<Vec<Level>> {
    let (hopper, nvidia) = (target == Target::Sm90a, is_nvidia(target));
    let dpas = matrix_engines(target);
    // With matrix engines, FMA is left to the planner's own cases: `--target opencl` pairs the same kernels.
    let plain = !is_fast(target) && dpas.is_empty();
    let recent = nvidia && !is_old(target);
    let kernels = [
        (hopper, WGMMA),
        (hopper && !second, TMA_WITHOUT_WGMMA),
        (recent, MMA_SYNC),
        (nvidia && target != Target::Sm70, MMA_SYNC_LOAD),
        (recent && !second, WMMA_ASYNC),
        (nvidia && !second, WMMA_LOAD),
        (is_old(target), WMMA_OLD),
        (recent, FMA_ASYNC),
        (is_fast(target), FMA),
        (plain, FMA_SMALL),
        (has_coopmat(target) && !is_fast(target), COOPMAT_NARROW),
        (has_coopmat(target) && is_fast(target), COOPMAT),
    ];
    let swizzles = [
        "swizzle=0",
        "swizzle=0,pad=0",
        "swizzle=0,pad=4",
        "swizzle=0,pad=16",
        "swizzle=0,pad=32",
        "swizzle=32",
        "swizzle=64",
        "swizzle=128",
        "swizzle=2x5x2",
        "swizzle=3x2x4",
    ];
    let fields: [(bool, &[&str]); _] = [
        (true, &["swap=0", "swap=1"]),
        (true, &["split=1", "split=2,fixup=last", "split=3,fixup=last", "split=2,fixup=pass", "split=5,fixup=pass"]),
        (true, &["persistent=0", "persistent=1"]),
        (true, &["raster=1", "raster=3", "raster=8"]),
        (dpas.is_empty(), &swizzles),
        (true, &["vector=2", "vector=4", "vector=8", "vector=16"]),
        (true, &["coalesce=0", "coalesce=1"]),
        (true, &["", "repack=none", "repack=a", "repack=b", "repack=ab"]),
        (hopper, &["cluster=1x1", "cluster=2x1", "cluster=1x2", "cluster=2x2"]),
        (hopper, &["store=direct", "store=shared", "store=tma"]),
        (nvidia && !hopper, &["store=direct", "store=shared"]),
        (dpas.len() > 1, &["", "store=direct"]),
        (hopper || matches!(target, Target::Sm100 | Target::Sm120 | Target::Sm121), &["overlap=0", "overlap=1"]),
    ];
    with_fields(present(kernels).chain(dpas.iter().copied()).flatten().copied(), &fields)
}

/// The plan factors for the other types, whose tiles differ and are left to the planner.
pub fn factors_for_types(target: Target) -> Vec<Vec<Level>> {
    let (hopper, nvidia) = (target == Target::Sm90a, is_nvidia(target));
    let (recent, engines) = (nvidia && !is_old(target), matrix_engines(target).len());
    let kernels = [
        (hopper, "mma=wgmma,copy=tma"),
        (hopper, "mma=mma.sync,copy=tma"),
        (recent, "mma=mma.sync,copy=async"),
        (nvidia && target != Target::Sm70, "mma=mma.sync,copy=load"),
        (hopper, "mma=dp4a,copy=tma"),
        (recent, "mma=dp4a,copy=async"),
        (nvidia, "mma=dp4a,copy=load"),
        (hopper, "mma=fma,copy=tma"),
        (recent, "mma=fma,copy=async"),
        (nvidia, "mma=fma,copy=load"),
        (engines > 1, "mma=dpas,copy=block"),
        (engines > 0, "mma=dpas,copy=load"),
        (has_coopmat(target), "mma=coopmat,copy=load"),
        // With matrix engines, the scalar kernels are left to `--target opencl`, which has the same ones.
        (!nvidia && engines == 0, ""),
    ];
    let fields: [(bool, &[&str]); 6] = [
        (true, &["swap=0", "swap=1"]),
        (true, &["split=1", "split=2,fixup=pass", "split=3,fixup=last"]),
        (nvidia, &["", "vector=1", "vector=4", "swizzle=0,pad=16", "swizzle=2x5x2", "repack=ab"]),
        (hopper, &["store=direct", "store=shared", "store=tma"]),
        (nvidia && !hopper, &["store=direct", "store=shared"]),
        (hopper, &["", "cluster=2x1", "cluster=1x2"]),
    ];
    with_fields(present(kernels).map(Kernel), &fields)
}

/// Whole cases for the kernels and stores that `target` has but [`factors`] leaves out.
pub fn unpaired(target: Target) -> Vec<Vec<Level>> {
    let (ragged, dpas) = (sizes(259, 135, 333), matrix_engines(target));
    let large = FMA.iter().filter(|kernel| target == Target::OpenCl && !FMA_SMALL.contains(kernel));
    let mut cases: Vec<_> = large.map(|&kernel| vec![Level::Kernel(kernel), ragged]).collect();
    cases.extend(layouts(target).chain(tables::schedules(target)));
    if !dpas.is_empty() {
        let full = Level::Kernel(Kernel("mma=dpas,copy=load,tile=256x128x32,warps=8x4"));
        cases.extend(
            [Order::Rows, Order::Columns]
                .map(|order| vec![full, sizes(264, 136, 200), Level::Order(0, order), Level::Order(1, order)]),
        );
    }
    // Every storage order of operands that block loads can read in place, with ragged edges and block stores.
    for (index, &kernel) in (0..8).zip(DPAS_BLOCK.iter().cycle()).filter(|_| dpas.len() > 1) {
        let order = |bit: usize| [Order::Rows, Order::Columns][index >> bit & 1];
        let fields =
            ["repack=none,store=block,split=1,swap=0", "repack=none,store=block,split=2,fixup=last,swap=1"][index >> 2];
        let types = same(DType::F16, [DType::F16, DType::F32][index % 3 % 2]);
        let mut case = vec![Level::Kernel(kernel), Level::Fields(fields), types, sizes(266, 138, 202)];
        case.extend((0..3).map(|operand| Level::Order(operand, order(operand))).chain([Level::Fits([Fit::Padded; 3])]));
        cases.push(case);
    }
    cases
}

/// Whole cases for the orders of threads and the layouts of shared memory that suit only some types or problems.
fn layouts(target: Target) -> impl Iterator<Item = Vec<Level>> {
    use DType::{Bf16, C32, F32, F64, I8, I32};
    let (scalar, recent) = (!has_matrix_engines(target), is_nvidia(target) && !is_old(target));
    let (hopper, halves, even, odd) = (target == Target::Sm90a, [Bf16; 2], Fit::Padded, Fit::OddPitch);
    let cases = [
        (scalar, NAIVE, halves, even),
        (scalar, "mma=fma,copy=load,tile=32x32x16,pad=2", halves, even),
        (scalar, "mma=fma,copy=load,tile=24x40x24,warps=6x1,swizzle=5x2x3,coalesce=0", [F32; 2], even),
        (scalar, "mma=dp4a,copy=load,tile=16x16x32,pad=1", [I8, I32], even),
        (recent, "mma=mma.sync,copy=async,tile=64x64x32,pad=8,coalesce=0", [F64; 2], even),
        (recent, "mma=mma.sync,copy=async,tile=64x64x32,repack=none,coalesce=0", halves, odd),
        (recent, "mma=mma.sync,copy=async,tile=64x64x32,repack=none,pad=48", halves, odd),
        (recent, "mma=fma,copy=async,tile=128x64x16,store=shared,repack=none", [F32; 2], odd),
        (recent, "mma=fma,copy=load,tile=64x16x16,store=shared,repack=none", [C32; 2], odd),
        (hopper, "mma=wgmma,copy=tma,tile=64x64x64,swizzle=3x4x3", halves, even),
    ];
    cases.into_iter().filter(|&(present, ..)| present).flat_map(|(_, plan, [input, output], fit)| {
        [Order::Rows, Order::Columns].map(|order| {
            let (types, edge) = (same(input, output), sizes(136, 72, 208));
            vec![Level::Kernel(Kernel(plan)), types, edge, Level::Order(1, order), Level::Fits([fit; 3])]
        })
    })
}

/// Each `field=value` that must run on `target`, and that none of `plans` has.
pub fn missing(target: Target, plans: impl Iterator<Item = Plan>) -> Vec<&'static str> {
    // Not every OpenCL device has the atomics for `fixup=last`.
    let optional =
        |level: &Level| target == Target::OpenCl && matches!(level, Level::Fields(text) if text.contains("fixup=last"));
    let levels = factors(target, false).into_iter().chain(unpaired(target)).chain(tables::fused(Some(target)));
    let levels = levels.chain(types::cases(Some(target))).flatten();
    let mut required: BTreeSet<_> = settings(&levels.filter(|level| !optional(level)).collect::<Vec<_>>()).collect();
    plans.for_each(|plan| plan.to_string().split(',').for_each(|setting| _ = required.remove(setting)));
    required.into_iter().collect()
}

pub fn plan(levels: &[Level]) -> Result<Plan> {
    Ok(settings(levels).collect::<Vec<_>>().join(",").parse()?)
}

/// Each `field=value` among `levels`.
pub fn settings(levels: &[Level]) -> impl Iterator<Item = &'static str> {
    let texts = levels.iter().filter_map(|level| match *level {
        Level::Kernel(Kernel(text)) | Level::Fields(text) => Some(text),
        _ => None,
    });
    texts.flat_map(|text| text.split_terminator(','))
}
