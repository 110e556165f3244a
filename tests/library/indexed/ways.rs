//! The ways in which this machine can run a case: each device, the chips that it can stand in for, and plans.

use anygemm::{DType, DeviceId, Target};
use testkit::{Case, is_full};

use crate::sites::Site;
use crate::ways::{Way, check_ways};

/// The kernels for aligned 16-bit operands on Ampere and later.
const AMPERE: &[&str] = &[
    "mma=mma.sync,copy=async,tile=128x128x32,swap=0,store=direct",
    "mma=mma.sync,copy=async,tile=64x64x32,swap=0,split=1,store=shared",
    "mma=mma.sync,copy=async,tile=64x32x32,swap=1",
    "mma=mma.sync,copy=async,tile=32x32x32,warps=1x1,split=1,teams=4",
    "mma=mma.sync,copy=async,tile=64x64x32,split=2,fixup=last",
    "mma=mma.sync,copy=load,tile=64x64x32,split=2,fixup=pass",
    "mma=mma.sync,copy=load,tile=16x16x16,warps=1x1,split=1,teams=2",
    "mma=wmma,copy=async,tile=64x64x32,persistent=1",
    "mma=fma,copy=load,tile=32x32x16,swap=1",
];
const HOPPER: &[&str] = &[
    "mma=wgmma,copy=tma,tile=128x128x64,swap=0,split=1,store=direct",
    "mma=wgmma,copy=tma,tile=128x128x64,swap=0,split=1,store=shared",
    "mma=wgmma,copy=tma,tile=64x32x64,swap=1",
    "mma=wgmma,copy=tma,tile=64x128x64,warps=4x1,teams=2",
    "mma=wgmma,copy=tma,tile=64x64x32,split=2,fixup=last",
    "mma=wgmma,copy=tma,tile=64x64x32,split=2,fixup=pass",
    "mma=wgmma,copy=tma,tile=64x64x32,split=2,fixup=cluster",
    "mma=mma.sync,copy=tma,tile=64x64x64",
];
/// What only some ways of addressing allow.
const HOPPER_AT_TIMES: &[&str] = &[
    "mma=wgmma,tile=128x256x64,swap=0,split=1",
    "mma=wgmma,tile=128x128x64,swap=0,split=1,store=tma",
    "mma=wgmma,tile=128x128x64,swap=0,split=1,store=tma,defer=1",
    "mma=wgmma,tile=64x64x32,split=2,stream=5",
    "mma=wgmma,tile=64x64x64,cluster=2x1",
    "mma=wgmma,tile=64x64x64,cluster=1x2",
];
/// What may suit any type.
const ANY_TYPE: &[&str] =
    &["swap=0,split=1", "swap=1", "split=2,fixup=last", "split=2,fixup=pass", "copy=load", "copy=async"];
/// Small tiles: the time of an OpenCL compiler grows with the tile.
const OPENCL: &[&str] = &[
    "tile=16x16x16,swap=0,split=1",
    "tile=16x16x16,swap=1,persistent=1",
    "tile=16x16x16,split=1,teams=2",
    "tile=16x16x16,split=2",
];
const DPAS: &[&str] = &["tile=16x32x32,swap=0", "tile=16x32x32,swap=1"];
/// How many forced plans a case meets on CUDA, unless it meets all.
const TURNS: usize = 5;

fn on(site: &Site, target: Option<Target>, plans: &[&'static str], optional: bool) -> Vec<Way> {
    plans.iter().map(|&plan| Way { optional, ..Way::new(&Site { target, ..site.clone() }, plan) }).collect()
}

/// The plans whose turn it is.
fn turn(plans: &[&'static str], turn: usize, count: usize) -> Vec<&'static str> {
    (0..count).map(|step| plans[(turn + step * plans.len() / count) % plans.len()]).collect()
}

/// The planner's choice for the card, for Ampere and for Volta; then forced plans.
fn on_cuda(site: &Site, dtype: DType, number: usize, thorough: bool) -> Vec<Way> {
    let own = site.device.target();
    let (hopper, ampere) = (own == Some(Target::Sm90a), !matches!(own, Some(Target::Sm70 | Target::Sm75)));
    let those = |present: bool, plans: &'static [&'static str]| if present { plans } else { &[] };
    let mut ways = on(site, None, &[""], false);
    ways.extend(on(site, Some(Target::Sm80), those(ampere, &[""]), false));
    ways.extend(on(site, Some(Target::Sm70), &[""], false));
    let (always, at_times) = ([those(ampere, AMPERE), those(hopper, HOPPER)].concat(), those(hopper, HOPPER_AT_TIMES));
    if thorough {
        ways.extend(on(site, None, &always, false).into_iter().chain(on(site, None, at_times, true)));
    } else {
        let plans = if dtype.size() == 2 && ampere { [&always, at_times].concat() } else { ANY_TYPE.into() };
        ways.extend(on(site, None, &turn(&plans, number, TURNS), true));
    }
    ways
}

fn ways(site: &Site, dtype: DType, number: usize, thorough: bool) -> Vec<Way> {
    match (site.device.id(), site.target) {
        (DeviceId::Cpu, _) => on(site, None, &[""], false),
        (DeviceId::Cuda(_), _) => on_cuda(site, dtype, number, thorough),
        (_, None) if thorough => on(site, None, &turn(OPENCL, number, 2), false),
        (_, None) => on(site, None, &[site.quick_plan()], false),
        (_, target) => on(site, target, &turn(DPAS, number + usize::from(target == Some(Target::Bmg)), 1), false),
    }
}

/// Parts of the plans that `docs/plans.md` rules out for a case.
fn excluded(case: &Case) -> &'static [&'static str] {
    match case.groups {
        _ if case.list.is_some() || case.along_k => &["split=2", "split=1,teams", "cluster"],
        Some(_) => &["fixup=pass", "split=1,teams"],
        None => &[],
    }
}

fn check_on(sites: &[Site], cases: &[Case], thorough: bool) {
    // Tests begin their turns at different plans.
    let first = testkit::test_name().len();
    check_ways(cases, &|case, number| {
        // Pointers on OpenCL need memory that a caller lends, as `tests/drivers/pointers.rs` does.
        let has_pointers = [&case.a, &case.b, &case.d].iter().any(|host| host.route.pointed);
        let sites = sites.iter().filter(|site| !(has_pointers && site.is_opencl()));
        let all = sites.flat_map(|site| ways(site, case.a.dtype, first + number, thorough));
        // A second kernel is worth OpenCL's slow compiler only for a few.
        let strict = |site: &Site| !site.is_opencl() || (thorough && site.target.is_none()) || is_full();
        let exists = |way: &Way| !excluded(case).iter().any(|part| way.plan.contains(part));
        all.filter(exists).map(|way| Way { strict: strict(&way.site), ..way }).collect()
    });
}

/// On the CPU, OpenCL and CUDA, where forced plans take turns.
pub fn check(cases: &[Case]) {
    check_on(&Site::all(), cases, false);
}

/// On the CPU and CUDA alone, for what differs from another case in nothing that OpenCL C is worth compiling for.
pub fn check_without_opencl(cases: &[Case]) {
    check_on(&Site::all_but_opencl(), cases, false);
}

/// With every kind of kernel, on Intel's matrix engines too. The operands are aligned and have 16 bits, K is at least
/// 64, and D is row-major.
pub fn check_every_kernel(cases: &[Case]) {
    check_on(&Site::all_with_intel(), cases, true);
}

/// The types beyond 16-bit floats, each with that of its D.
pub const OTHER_TYPES: [[DType; 2]; 5] = {
    use DType::{Bf16, C32, E4m3, F32, F64, I8, I32};
    [[F32, F32], [I8, I32], [E4m3, Bf16], [F64, F64], [C32, C32]]
};
