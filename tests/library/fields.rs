//! Each field of a plan, changed alone, changes the code or the launch and leaves the result right; or it is refused.

use anygemm::{DType, Each, Expr, Layout, Pairs, Plan, Problem, Target, emit};
use testkit::{Case, Host, assert_error};

use crate::sites::Site;
use crate::ways::{Way, check_ways};

/// Ragged for every tile below, with several tiles each way.
const SIZES: [usize; 3] = [136, 144, 200];

/// Plans for a target, and the settings that each replace one field of it once it is complete.
type Changes = &'static [(&'static str, &'static str)];

const PORTABLE: Changes = &[
    (
        "mma=fma,tile=16x16x16,warps=2x2,teams=1,stages=2,raster=1,swizzle=0,split=1,swap=0,repack=none",
        "tile=16x32x16 warps=4x2 teams=2 stages=1 raster=2 persistent=1 swizzle=32 swizzle=3x2x4 pad=2 pad=4 vector=2 \
         coalesce=0 swap=1 repack=b",
    ),
    ("tile=16x16x16,teams=1,split=2", "split=3"),
    ("tile=8x144x8,warps=2x3,swap=0,split=1,reduce=tile", "reduce=pass"),
];

const BATTLEMAGE: Changes = &[
    (
        "mma=dpas,copy=load,tile=16x32x32,warps=2x2,stages=2,split=1,swap=0,repack=none,grf=normal",
        "mma=fma copy=block stages=1 vector=4 coalesce=0 grf=large",
    ),
    ("copy=block,tile=16x32x32,warps=2x2,stages=2,split=1,swap=0,store=direct", "store=block stages=3"),
    ("tile=16x32x32,split=2,fixup=last,store=direct", "fixup=pass stream=7 stream=11"),
];

const HOPPER: Changes = &[
    (
        "mma=wgmma,tile=64x64x64,warps=4x1,teams=1,stages=4,cluster=1x1,persistent=1,swizzle=128,store=tma,split=1,swap=0,defer=0",
        "mma=mma.sync teams=2 stages=3 cluster=2x1 persistent=0 swizzle=64 store=shared \
         store=direct overlap=0 defer=1 evict=a evict=b",
    ),
    ("mma=wgmma,tile=64x64x32,teams=1,cluster=1x1,persistent=0,split=2,fixup=last", "fixup=cluster stream=5"),
    (
        "mma=mma.sync,copy=async,tile=64x64x32,warps=2x2,stages=2,swizzle=0,store=direct,split=1,swap=0",
        "mma=wmma copy=load copy=tma swizzle=2x5x2 pad=16 vector=4 coalesce=0",
    ),
    ("mma=fma,copy=async,tile=32x32x16,swizzle=0", "pad=4 swizzle=3x2x4"),
];

const ALL: [(Target, Changes); 3] = [(Target::OpenCl, PORTABLE), (Target::Bmg, BATTLEMAGE), (Target::Sm90a, HOPPER)];

fn field(setting: &str) -> &str {
    setting.split_once('=').unwrap().0
}

fn product() -> Problem {
    let [m, n, k] = SIZES;
    Problem::new(DType::Bf16, [m, k], [k, n]).output(DType::F32, [m, n])
}

/// It needs a whole row before it can store any of it.
fn below_largest(acc: Expr<'_>) -> Expr<'_> {
    acc.largest(Each::Row) - acc
}

/// A plan's kernels, and how to launch them.
fn code(problem: &Problem, target: Target, plan: &str) -> (Plan, Vec<String>) {
    let source = emit(problem, target, plan.parse().unwrap()).unwrap_or_else(|error| panic!("{error}"));
    (source.plan(), source.text().lines().filter(|line| !line.starts_with("// plan ")).map(String::from).collect())
}

/// Each base and its variants as complete plans, with whether they reduce rows. No two of a base have the same code.
fn distinct_plans(target: Target, changes: Changes) -> Vec<(Plan, bool)> {
    let mut plans = Vec::new();
    for (base, settings) in changes {
        let reduces = base.contains("reduce=");
        let problem = if reduces { product().epilogue(below_largest) } else { product() };
        let mut known = vec![code(&problem, target, base)];
        let complete = known[0].0.to_string();
        for setting in settings.split(' ') {
            let replaced = complete.split(',').map(|old| if field(old) == field(setting) { setting } else { old });
            let (plan, text) = code(&problem, target, &replaced.collect::<Vec<_>>().join(","));
            let same = known.iter().find(|(_, other)| *other == text).map(|(other, _)| other);
            assert!(same.is_none(), "on {target}, {setting} gives the code of {same:?}");
            known.push((plan, text));
        }
        plans.extend(known.into_iter().map(|(plan, _)| (plan, reduces)));
    }
    plans
}

fn assert_right(site: Option<Site>, target: Target, changes: Changes) {
    let (plans, plain) = (distinct_plans(target, changes), Case::dense(SIZES, 7).typed(DType::Bf16, DType::F32));
    let Some(site) = site.map(|site| Site { target: Some(target), ..site }) else { return };
    let sums = plain.expected().elements::<f32>();
    let largest: Vec<_> = sums.chunks(SIZES[1]).map(|row| row.iter().copied().fold(f32::MIN, f32::max)).collect();
    let gaps = Host::singles(plain.d.layout, |[.., row, column]| largest[row] - sums[row * SIZES[1] + column]);
    let reduced = plain.clone().epilogue(&[], |acc, _| vec![below_largest(acc)]).gives(gaps);
    check_ways(&[plain, reduced], &|case, _| {
        let own = plans.iter().filter(|(_, reduces)| *reduces == case.epilogue.is_some());
        own.map(|(plan, _)| Way::new(&site, &plan.to_string())).collect()
    });
}

#[test]
fn every_field_has_a_case() {
    let settings = ALL.iter().flat_map(|(_, changes)| *changes).flat_map(|(_, settings)| settings.split(' '));
    let changed: Vec<_> = settings.map(field).collect();
    let complete = code(&product(), Target::OpenCl, "").0.to_string();
    let missing: Vec<_> = complete.split(',').map(field).filter(|field| !changed.contains(field)).collect();
    assert!(missing.is_empty(), "no case changes {missing:?}");
}

#[test]
fn each_portable_field_changes_the_code_and_not_the_result() {
    assert_right(Site::opencl(), Target::OpenCl, PORTABLE);
}

#[test]
fn each_of_intels_fields_changes_the_code_and_not_the_result() {
    assert_right(Site::emulated(Target::Bmg), Target::Bmg, BATTLEMAGE);
}

#[test]
fn each_of_nvidias_fields_changes_the_code_and_not_the_result() {
    assert_right(Site::hopper(), Target::Sm90a, HOPPER);
}

#[test]
fn a_value_that_is_impossible_or_would_change_nothing_is_refused_with_its_reason() {
    use Target::{Bmg, OpenCl, Sm80, Sm90a};
    let refusals = [
        (Sm80, "mma=wgmma", "mma=wgmma does not take bf16 on sm_80"),
        (OpenCl, "mma=mma.sync", "mma.sync"),
        (Sm90a, "mma=wgmma,tile=100x128x64", "100"),
        (Sm90a, "copy=load,cluster=2x1", "use cluster=1x1"),
        (Sm90a, "tile=128x256x64,stages=7", "shared memory"),
        (Sm90a, "copy=tma,coalesce=0", "no thread makes those of copy=tma"),
        (Bmg, "copy=block,coalesce=0", "no thread makes those of copy=block"),
        (OpenCl, "tile=32x32x8,repack=none,coalesce=0", "no two threads share a line"),
        (Sm90a, "store=tma,vector=4", "vector=4 would not narrow"),
        (OpenCl, "split=1,fixup=pass", "would change nothing with split=1"),
        (OpenCl, "split=1,stream=5", "needs a split above 1"),
        (Sm80, "split=2,fixup=cluster", "fixup=cluster needs copy=tma"),
        (Sm80, "evict=a", "evict=a needs copy=tma"),
        (Sm90a, "defer=1,store=direct", "defer=1 needs mma=wgmma, store=tma"),
        (OpenCl, "reduce=pass", "reduces no row"),
        (Bmg, "mma=dpas,swizzle=64", "layouts of its own"),
        (Bmg, "mma=dpas,teams=2", "one team"),
        (OpenCl, "tile=16x16x16,swizzle=3x4x3", "reads bit 9"),
        (OpenCl, "swizzle=64,pad=16", "pad=16 needs swizzle=0"),
        (OpenCl, "pad=3", "pad=3 must be a multiple of 2"),
        (OpenCl, "swizzle=2x0x3", "swizzle=2x0x3 must be at least 1"),
        (Sm80, "mma=mma.sync,pad=4", "pad=4 must be a multiple of 16"),
        (Sm80, "mma=mma.sync,swizzle=3x3x3", "swizzle=3x3x3 must be at least 4"),
        (Sm80, "mma=wmma,pad=8", "pad=8 must be a multiple of 16"),
        (Sm80, "mma=fma,copy=async,pad=2", "copy=async takes 4 aligned bytes"),
        (Sm90a, "mma=mma.sync,copy=tma,pad=16", "cannot pad"),
        (Sm90a, "mma=wgmma,swizzle=2x5x2", "cannot write swizzle=2x5x2"),
    ];
    let linear = |k: usize| Problem::new(DType::Bf16, [256, k], Layout::from([256, k]).t());
    for (target, plan, reason) in refusals {
        assert_error!(emit(&linear(256), target, plan.parse().unwrap()), Unsupported, reason);
    }
    let uncountable = Problem::new(DType::Bf16, [2_000_000_000; 2], [2_000_000_000; 2]);
    for plan in ["tile=1x1x1", "tile=16x16x16"] {
        assert_error!(emit(&uncountable, Sm80, plan.parse().unwrap()), Unsupported, plan);
    }
    let gated = linear(256).epilogue(|acc| acc.swiglu(Pairs::SideBySide));
    assert_error!(emit(&gated, Sm80, "tile=16x1x16".parse().unwrap()), Unsupported, "must be a multiple of 16x16x16");
    let singles = Problem::new(DType::F32, [256, 256], [256, 256]);
    assert_error!(emit(&singles, Sm90a, "mma=wgmma".parse().unwrap()), Unsupported, "wgmma", "f32");
    let skewed = "mma=mma.sync,copy=async,repack=none,swizzle=64".parse().unwrap();
    assert_error!(emit(&linear(255), Sm80, skewed), Unsupported, "start on 2 bytes");
    for swizzle in ["0x4x3", "3x4x0", "3x4", "8x8x8"] {
        assert_error!(format!("swizzle={swizzle}").parse::<Plan>(), Invalid, swizzle, "BxMxS");
    }
}
