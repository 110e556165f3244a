//! The ways in which this machine can run a check: each device, the chips that it can stand in for, and plans.

use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anygemm::{DType, DeviceId, Error, Result, Target};
use testkit::is_full;
use testkit::needs::{self, skip};

use super::answer::Answer;
use crate::sites::{Site, in_parallel};

/// A call with known answers.
pub trait Check: Display + Sync {
    /// Of A and B.
    fn dtype(&self) -> DType;
    fn has_pointers(&self) -> bool;
    /// Parts of the plans that `docs/plans.md` rules out for it.
    fn excluded(&self) -> &'static [&'static str];
    /// Whether an index that it uses leads nowhere, so that without padding it must be a fault.
    fn needs_padding(&self) -> bool {
        false
    }
    /// One for each output.
    fn answers(&self) -> Vec<Answer>;
    /// All the memory of each output.
    fn run(&self, site: &Site, plan: &str, padding: bool) -> Result<Vec<Vec<u8>>>;
}

/// The kernels for aligned 16-bit factors on Ampere and later.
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
/// How many forced plans a check meets on CUDA, unless it meets all.
const TURNS: usize = 5;

struct Way {
    site: Site,
    plan: &'static str,
    /// Whether the plan need not exist for the check.
    optional: bool,
}

fn on(site: &Site, target: Option<Target>, plans: &[&'static str], optional: bool) -> Vec<Way> {
    plans.iter().map(|&plan| Way { site: Site { target, ..site.clone() }, plan, optional }).collect()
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

fn is_opencl(site: &Site) -> bool {
    matches!(site.device.id(), DeviceId::OpenCl(_))
}

fn check_on(sites: &[Site], checks: &[&dyn Check], thorough: bool) {
    // Tests begin their turns at different plans.
    let first = testkit::test_name().len();
    let answers: Vec<_> = checks.iter().map(|_| OnceLock::new()).collect();
    let mut jobs = Vec::new();
    for (number, (&check, answers)) in (first..).zip(checks.iter().zip(&answers)) {
        // Pointers on OpenCL need memory that a caller lends, as `tests/drivers/pointers.rs` does.
        let sites = sites.iter().filter(|site| !(check.has_pointers() && is_opencl(site)));
        let exists = |way: &Way| !check.excluded().iter().any(|part| way.plan.contains(part));
        let ways = sites.flat_map(|site| ways(site, check.dtype(), number, thorough)).filter(exists);
        jobs.extend(ways.map(|way| (check, answers, way)));
    }
    let refused = AtomicUsize::new(0);
    in_parallel(&jobs, |(check, answers, Way { site, plan, optional })| {
        let fault = match check.run(site, plan, check.needs_padding()) {
            Err(Error::Unsupported(_)) if *optional => {
                refused.fetch_add(1, Ordering::Relaxed);
                None
            }
            Err(Error::Unsupported(why)) if why.contains("device-wide atomics") => return skip(why),
            Err(error) => Some(error.to_string()),
            Ok(outputs) => (0..)
                .zip(answers.get_or_init(|| check.answers()))
                .zip(outputs)
                .find_map(|((number, answer), bytes)| Some(format!("output {number} {}", answer.fault(bytes)?))),
        };
        assert!(fault.is_none(), "on {site} with {plan:?}: {}\n{check}", fault.unwrap_or_default());
        // A second kernel is worth OpenCL's slow compiler only for a few.
        if check.needs_padding() && (!is_opencl(site) || (thorough && site.target.is_none()) || is_full()) {
            let strict = check.run(&site.apart(), plan, false).map(drop);
            let is_refused = *optional && matches!(strict, Err(Error::Unsupported(_)));
            assert!(
                is_refused || matches!(strict, Err(Error::Fault(_))),
                "on {site} with {plan:?}: {strict:?}\n{check}"
            );
        }
    });
    if let refused @ 1.. = refused.into_inner() {
        skip(format!("{refused} of {} runs, whose forced plans do not exist for their problems", jobs.len()));
    }
}

fn erased(checks: &[impl Check]) -> Vec<&dyn Check> {
    checks.iter().map(|check| check as &dyn Check).collect()
}

/// On the CPU, OpenCL and CUDA, where forced plans take turns.
pub fn check(checks: &[impl Check]) {
    check_on(&Site::all(), &erased(checks), false);
}

/// On the CPU and CUDA alone, for what differs from another check in nothing that OpenCL C is worth compiling for.
pub fn check_without_opencl(checks: &[impl Check]) {
    let sites = Site::all().into_iter().filter(|site| !is_opencl(site));
    check_on(&sites.collect::<Vec<_>>(), &erased(checks), false);
}

/// With every kind of kernel, on Intel's matrix engines too. The factors are aligned and have 16 bits, K is at least
/// 64, and D is row-major.
pub fn check_every_kernel(checks: &[impl Check]) {
    let emulated = needs::emulator()
        .map(|device| [Target::Dg2, Target::Bmg].map(|target| Site { device: device.clone(), target: Some(target) }));
    let sites: Vec<_> = Site::all().into_iter().chain(emulated.into_iter().flatten()).collect();
    check_on(&sites, &erased(checks), true);
}

/// The types beyond 16-bit floats, each with that of its D.
pub const OTHER_TYPES: [[DType; 2]; 5] = {
    use DType::{Bf16, C32, E4m3, F32, F64, I8, I32};
    [[F32, F32], [I8, I32], [E4m3, Bf16], [F64, F64], [C32, C32]]
};
