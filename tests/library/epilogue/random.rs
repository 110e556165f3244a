//! Seeded random graphs agree with the reference on every device, under each way of planning them.

use std::collections::HashSet;

use anygemm::DType::{Bf16, F16};
use anygemm::{Error, Target};
use testkit::needs::{quick_or_slow, skip};
use testkit::setting;

use super::formula::{ACC, Op};
use super::generator::{EACH, FLOATS, PAIRS, ROUNDINGS, Scope, generate};
use super::reference::functions::FUNCTIONS;
use crate::sites::{Site, in_parallel};

pub const SMALL: Scope = Scope {
    sizes: [[1, 70], [1, 90], [1, 70]],
    batches: &[[1, 1], [1, 1], [1, 3], [2, 2]],
    inputs: FLOATS,
    steps: [1, 12],
    reductions: 4,
    softmax: false,
};
/// Several tiles of any size along M and N, and enough steps in K for a split.
const LARGE: Scope = Scope { sizes: [[1, 300], [1, 600], [130, 200]], inputs: &[Bf16, F16], steps: [1, 9], ..SMALL };
/// For compilers that take a second for each kernel.
const RICH: Scope = Scope { sizes: [[17, 50], [33, 60], [40, 70]], steps: [10, 12], reductions: 2, ..LARGE };
/// So many tiles that each persistent block, and each of its teams, takes several.
const MANY_TILES: Scope = Scope { sizes: [[1, 16], [8, 40], [65, 130]], batches: &[[1, 901], [3, 290]], ..LARGE };

/// How many graphs a forced plan may refuse before one that it takes.
const TRIES: u64 = 16;
pub const CPU_GRAPHS: u64 = 400;

/// A plan, how many graphs run with it, and what they are drawn from.
type Line = (&'static str, u64, Scope);

/// Graphs with a softmax whose rows are at most `most` long.
const fn softmax(scope: Scope, most: usize) -> Scope {
    Scope { sizes: [scope.sizes[0], [most / 4, most], scope.sizes[2]], softmax: true, ..scope }
}

/// Each site has seeds of its own, in the millions from `series` on.
fn assert_agreement(site: Option<Site>, series: u64, lines: &[Line]) {
    let Some(site) = site else { return };
    let (rounds, mut jobs) = (setting("ANYGEMM_ROUNDS").unwrap_or(1), Vec::new());
    let most = if site.is_opencl() { quick_or_slow(1, u64::MAX) } else { u64::MAX };
    for (million, line) in (series..).zip(lines) {
        jobs.extend((0..line.1.min(most) * rounds).map(|graph| (million * 1_000_000 + graph * TRIES, line)));
    }
    if let Some(seed) = setting("ANYGEMM_SEED") {
        let line = (series..).zip(lines).find(|&(million, _)| million == seed / 1_000_000);
        jobs = line.map(|(_, line)| (seed, line)).into_iter().collect();
        skip("every seed but ANYGEMM_SEED");
    }
    in_parallel(&jobs, |&(first, (plan, _, scope))| {
        let mut refusals = Vec::new();
        for seed in first..first + TRIES {
            let formula = generate(seed, scope);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| formula.check(&site, plan))) {
                Ok(Ok(_)) => return,
                Ok(Err(Error::Unsupported(why))) if why.contains("device-wide atomics") => return skip(why),
                Ok(Err(Error::Unsupported(why))) if !plan.is_empty() => refusals.push(why.to_string()),
                Ok(Err(error)) => panic!("seed {seed} on {site} with [{plan}]: {error}\n{formula}"),
                Err(_) => panic!("seed {seed} on {site} with [{plan}] failed\n{formula}"),
            }
        }
        panic!("{site} refuses [{plan}] for {TRIES} seeds from {first} on:\n  {}", refusals.join("\n  "));
    });
}

#[test]
fn random_graphs_are_right_on_the_cpu() {
    let blocks = Scope { sizes: [[130, 300], [260, 600], [1, 16]], batches: &[[1, 1], [1, 2]], ..SMALL };
    let long = Scope { sizes: [[1, 20], [1, 20], [500, 1100]], ..SMALL };
    assert_agreement(Some(Site::cpu()), 0, &[("", CPU_GRAPHS, SMALL), ("", 8, blocks), ("", 8, long)]);
}

#[test]
fn random_graphs_are_right_on_opencl() {
    let (any, slow) = (Scope { inputs: FLOATS, ..RICH }, quick_or_slow(0, 2));
    let lines = [
        ("tile=16x16x16,split=1,swap=0", 2, any),
        ("tile=16x16x16,split=1,swap=1", slow, any),
        ("tile=16x16x16,split=3,fixup=last,swap=0", slow, any),
        ("tile=16x16x16,split=2,fixup=pass,swap=1", 2, any),
    ];
    assert_agreement(Site::opencl(), 100, &lines);
}

#[test]
fn random_graphs_are_right_on_emulated_dg2() {
    let lines = [("tile=16x32x16,split=1,swap=0", 3, RICH), ("tile=16x16x16,split=2,fixup=last,swap=1", 3, RICH)];
    assert_agreement(Site::emulated(Target::Dg2), 200, &lines);
}

#[test]
fn random_graphs_are_right_on_emulated_bmg() {
    let lines = [
        ("copy=block,tile=16x32x32,split=1,swap=1", 3, RICH),
        ("copy=load,tile=16x32x16,split=2,fixup=pass,swap=0", 3, RICH),
    ];
    assert_agreement(Site::emulated(Target::Bmg), 300, &lines);
}

#[test]
fn random_graphs_are_right_on_cuda() {
    let lines = [
        ("", 24, SMALL),
        ("", 24, LARGE),
        ("", 2, MANY_TILES),
        ("swap=1", 8, LARGE),
        ("split=3,fixup=last", 8, LARGE),
        ("split=2,fixup=pass", 8, LARGE),
        ("mma=fma,tile=64x64x16", 6, Scope { inputs: FLOATS, ..LARGE }),
    ];
    assert_agreement(Site::cuda(), 400, &lines);
}

#[test]
fn random_graphs_are_right_on_cuda_as_sm_80() {
    let lines = [
        ("", 12, LARGE),
        ("tile=128x128x32,split=1,swap=0", 6, LARGE),
        ("tile=64x64x32,split=1,swap=1", 6, LARGE),
        ("split=3,fixup=last,swap=1", 4, LARGE),
        ("split=2,fixup=last,swap=0", 4, LARGE),
        ("split=2,fixup=pass", 6, LARGE),
        ("tile=64x128x32,swap=0,reduce=tile", 4, softmax(LARGE, 128)),
        ("reduce=rescale", 4, softmax(LARGE, 600)),
        ("tile=64x64x32,persistent=1", 2, MANY_TILES),
    ];
    assert_agreement(Site::ampere(), 500, &lines);
}

#[test]
fn random_graphs_are_right_with_wgmma() {
    let lines = [
        ("mma=wgmma,tile=128x128x64,split=1,swap=0", 8, LARGE),
        ("mma=wgmma,tile=128x256x64,cluster=2x1,swap=0", 4, LARGE),
        ("mma=wgmma,tile=64x64x64,cluster=1x2,swap=1", 6, LARGE),
        ("mma=wgmma,store=tma", 6, LARGE),
        ("mma=wgmma,split=3,fixup=last", 6, LARGE),
        ("mma=wgmma,split=2,fixup=pass", 6, LARGE),
        ("mma=wgmma,split=2,fixup=cluster", 4, LARGE),
        ("mma=wgmma,tile=64x64x64,split=2,stream=3", 4, LARGE),
        ("mma=wgmma,tile=64x128x64,cluster=1x1,reduce=tile,swap=0", 4, softmax(LARGE, 128)),
        ("mma=wgmma,tile=128x64x64,cluster=1x1,reduce=tile,swap=1", 4, softmax(LARGE, 128)),
        ("mma=wgmma,tile=128x128x64,cluster=1x2,reduce=tile,swap=0", 4, softmax(LARGE, 256)),
        ("mma=wgmma,tile=64x64x64,cluster=1x8,reduce=tile,swap=0", 4, softmax(LARGE, 512)),
        ("mma=wgmma,reduce=rescale", 6, softmax(LARGE, 600)),
        ("mma=wgmma,tile=128x64x64,persistent=1,teams=1", 3, MANY_TILES),
        ("mma=wgmma,tile=64x16x64,cluster=1x4,reduce=tile,swap=0", 3, softmax(MANY_TILES, 56)),
    ];
    assert_agreement(Site::hopper(), 600, &lines);
}

#[test]
fn random_graphs_are_right_with_teams() {
    let lines = [
        ("teams=2,warps=4x1,tile=128x128x64,swap=0", 8, LARGE),
        ("teams=2,warps=4x1,tile=64x256x64", 4, LARGE),
        ("teams=2,warps=4x1,tile=64x64x64,swap=1,cluster=2x1", 4, LARGE),
        ("teams=2,warps=4x1,tile=64x128x64,split=2", 4, LARGE),
        ("teams=2,warps=4x1,tile=128x128x64", 4, MANY_TILES),
        ("teams=2,warps=4x1,tile=64x16x64,cluster=1x2,swap=0", 3, MANY_TILES),
        ("teams=2,warps=4x1,tile=64x32x64,cluster=1x2,reduce=tile,swap=0", 3, softmax(MANY_TILES, 56)),
        ("teams=3,warps=4x1,tile=64x64x64", 3, MANY_TILES),
    ];
    assert_agreement(Site::hopper(), 700, &lines);
}

#[test]
fn the_random_graphs_have_every_kind_of_node() {
    let formulas: Vec<_> = (0..CPU_GRAPHS).map(|graph| generate(graph * TRIES, &SMALL)).collect();
    let (mut read, mut stored, mut forms) = (Vec::new(), Vec::new(), HashSet::new());
    for formula in &formulas {
        let (case, whole) = (&formula.case, formula.shape(ACC));
        read.extend(formula.nodes.iter().flat_map(|node| &node.operands).map(|&id| formula.nodes[id].op));
        stored.extend(formula.outputs.iter().map(|&(id, _)| formula.nodes[id].op));
        let has = |wanted: &dyn Fn([usize; 4]) -> bool| formula.outputs.iter().any(|(_, d)| wanted(d.shape));
        let (full, half) = (has(&|shape| shape == whole), has(&|shape| shape[3] > 1 && shape[3] < whole[3]));
        forms.extend([format!("{} outputs", formula.outputs.len()), format!("full {full}, half {half}")]);
        forms.insert(format!("C {}, in D {}", case.c.is_some(), case.accumulates()));
        forms.insert(format!("by rows {:?}", [&case.a, &case.b].map(|x| x.strides[3] == 1)));
        forms.extend(case.inputs.iter().map(|x| format!("{} {:?}", x.dtype, [2, 3].map(|i| x.shape[i] > 1))));
    }
    assert_eq!(forms.len(), 4 + 4 + 3 + 4 + 3 * 4, "{forms:#?}");

    let reductions = EACH.into_iter().flat_map(|each| [Op::Sum(each), Op::Largest(each), Op::LargestAbs(each)]);
    for op in reductions.chain([Op::Softmax, Op::LogSoftmax, Op::LogSumExp]) {
        assert!(read.contains(&op) && stored.contains(&op), "{op:?} is not both read and stored");
    }
    let gates = PAIRS.into_iter().flat_map(|pairs| [Op::Half(pairs, 1), Op::Swiglu(pairs), Op::Geglu(pairs)]);
    let casts = ROUNDINGS.into_iter().flat_map(|way| [Op::Cast(Bf16, way), Op::SaturatingCast(F16, way)]);
    for op in gates.chain(casts).chain(FUNCTIONS.iter().map(|function| Op::Apply(function.name))) {
        assert!(read.contains(&op) || stored.contains(&op), "no graph has {op:?}");
    }
}
