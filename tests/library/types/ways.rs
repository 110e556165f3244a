//! The ways in which this machine can run a case: each device, each chip that it can stand in for, and each
//! instruction that takes the case's type.

use anygemm::DType::{self, *};
use anygemm::{DeviceId, Precision, Target};
use testkit::Case;

use crate::sites::Site;
use crate::ways::{Way, check_ways};

/// Each runs on the chips after it.
const NVIDIA: [Target; 6] = [Target::Sm70, Target::Sm75, Target::Sm80, Target::Sm86, Target::Sm89, Target::Sm90a];

/// The tensor instructions that take a type on an NVIDIA chip, the fastest first, and then its scalar one.
fn instructions(target: Target, dtype: DType, precision: Precision) -> Vec<&'static str> {
    let position = |target| NVIDIA.iter().position(|&other| other == target).unwrap_or(NVIDIA.len());
    let (since, hopper) = (|first| position(target) >= position(first), target == Target::Sm90a);
    let takes = match dtype {
        F16 | E4m3 | E5m2 => [hopper, since(Target::Sm75), true],
        Bf16 => [hopper, since(Target::Sm80), since(Target::Sm80)],
        I8 | U8 | Ci8 | Cu8 => [hopper, since(Target::Sm75), false],
        F32 if precision != Precision::Full => [hopper, since(Target::Sm80), false],
        F64 | C64 => [false, since(Target::Sm80), false],
        _ => [false; 3],
    };
    let tensor = ["wgmma", "mma.sync", "wmma"].into_iter().zip(takes).filter_map(|(mma, takes)| takes.then_some(mma));
    tensor.chain([if dtype.is_integer() { "dp4a" } else { "fma" }]).collect()
}

/// Every instruction of the card, and the fastest of each older chip.
fn on_cuda(site: &Site, case: &Case) -> Vec<(Site, String)> {
    let (own, dtype) = (site.device.target().unwrap(), case.a.dtype);
    // An empty matrix can be neither repacked nor described to TMA.
    let needs_neither = |mma| ["fma", "dp4a"].contains(&mma) || (matches!(dtype, F16 | Bf16) && mma != "wgmma");
    let exists = |&(_, mma): &(Target, &'static str)| case.a.shape[3] > 0 || needs_neither(mma);
    let older = NVIDIA.into_iter().take_while(|&target| target != own);
    let older = older.filter(|target| ![Target::Sm86, Target::Sm90a].contains(target));
    let older = older.map(|target| (target, instructions(target, dtype, case.precision)[0]));
    let all = instructions(own, dtype, case.precision).into_iter().map(|mma| (own, mma)).chain(older).filter(exists);
    let forced = all.map(|(target, mma)| (Site { target: Some(target), ..site.clone() }, format!("mma={mma}")));
    forced.chain([(site.clone(), String::new())]).collect()
}

/// On OpenCL each thread gets few elements, since the compiler's time grows with them.
fn ways(site: &Site, case: &Case) -> Vec<Way> {
    let is_gated = 2 * case.outputs()[0].shape[3] == case.shape()[3];
    let ways = match (site.device.id(), site.target) {
        (DeviceId::Cpu, _) => return vec![Way::new(site, "")],
        (DeviceId::Cuda(_), _) => on_cuda(site, case),
        (DeviceId::Vulkan(_), _) => vec![(site.clone(), String::new())],
        (_, None) if is_gated => vec![(site.clone(), "tile=16x16x16".into())],
        (_, None) if case.a.dtype.part().size() == 1 => {
            vec![(site.clone(), "tile=16x16x16,warps=4x2".into())]
        }
        (_, None) => vec![(site.clone(), "tile=16x16x8,warps=4x2".into())],
        // Arc A has no tf32.
        (_, Some(Target::Dg2)) if case.a.dtype == F32 => return Vec::new(),
        (_, Some(_)) => vec![(site.clone(), format!("mma=dpas,tile=16x32x{}", 64 / case.a.dtype.size()))],
    };
    ways.into_iter().map(|(site, plan)| Way::new(&site, &format!("{plan},{}", case.plan))).collect()
}

pub fn check_on(sites: &[Site], cases: &[Case]) {
    check_ways(cases, &|case, _| sites.iter().flat_map(|site| ways(site, case)).collect());
}

/// On the CPU, OpenCL, CUDA and Vulkan.
pub fn check(cases: &[Case]) {
    check_on(&Site::all(), cases);
}

/// On those, with the cases that `cases` gives when it is told whether they may have subnormal numbers.
pub fn check_with_subnormals(cases: impl Fn(bool) -> Vec<Case>) {
    let (keeping, flushing): (Vec<_>, _) = Site::all().into_iter().partition(Site::keeps_subnormals);
    for (sites, keeps) in [(keeping, true), (flushing, false)].into_iter().filter(|(sites, _)| !sites.is_empty()) {
        check_on(&sites, &cases(keeps));
    }
}

/// On those, and on both kinds of Intel's matrix engines.
pub fn check_with_intel(cases: &[Case]) {
    check_on(&Site::all_with_intel(), cases);
}
