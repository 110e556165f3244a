//! The kernels that are assembled for each chip: the planner's choices for a spread of problems and types, and forced plans
//! that reach the rest of the generator.

use std::collections::BTreeSet;

use anygemm::DType::{self, *};
use anygemm::{Each, Expr, Format, Layout, Pairs, Precision, Problem, Target};
use testkit::strided;

pub struct Kernel {
    pub name: &'static str,
    pub problem: Problem,
    /// The fields that are forced.
    pub plan: &'static str,
    /// The fields that the planner must choose.
    pub expected: &'static str,
    /// Whether the operands' lines start at odd elements, so that mma.sync may read them without ldmatrix.
    pub odd: bool,
}

impl Kernel {
    pub fn planned(name: &'static str, problem: Problem, expected: &'static str) -> Self {
        Self { name, problem, plan: "", expected, odd: false }
    }

    pub fn forced(name: &'static str, problem: Problem, plan: &'static str) -> Self {
        Self { plan, ..Self::planned(name, problem, "") }
    }
}

/// A·Bᵀ, as in a linear layer.
pub fn linear(dtype: DType, [m, n, k]: [usize; 3]) -> Problem {
    Problem::new(dtype, [m, k], Layout::from([n, k]).t())
}

pub fn planned(target: Target) -> Vec<Kernel> {
    let fastest = if target == Target::Sm90a { "mma=wgmma,copy=tma" } else { "mma=mma.sync,copy=async" };
    let (rows, columns) = (Layout::from([4096, 4096]), Layout::from([4096, 4096]).t());
    let heads = strided([8, 16, 1024, 64], [1024 * 1024, 64, 1024, 1], 0);
    let scattered = strided([300, 300], [1000, 3], 1);
    let problems = [
        ("bf16 A·B", Problem::new(Bf16, rows, rows), fastest),
        ("bf16 A·Bᵀ", linear(Bf16, [8192, 8192, 8192]), fastest),
        ("f16 Aᵀ·B", Problem::new(F16, columns, rows), fastest),
        ("f16 Aᵀ·Bᵀ to f32", Problem::new(F16, columns, columns).output(F32, rows), fastest),
        ("bf16 to column-major", Problem::new(Bf16, rows, columns).output(Bf16, columns), fastest),
        ("bf16 with alpha and C", linear(Bf16, [4096; 3]).alpha(2).plus(1, Bf16, rows), fastest),
        ("f16 with an f32 bias", linear(F16, [2048, 28672, 4096]).plus(1, F32, [28672]), fastest),
        ("bf16 mid-size", linear(Bf16, [1000, 1512, 776]), fastest),
        ("f16 small", linear(F16, [48, 40, 32]), ""),
        ("bf16 one row", linear(Bf16, [1, 4096, 4096]), ""),
        ("f16 skinny", linear(F16, [16, 12288, 8192]), ""),
        ("bf16 long K", linear(Bf16, [128, 128, 65536]), ""),
        ("bf16 K of 0", linear(Bf16, [64, 64, 0]).plus(1, Bf16, [64, 64]), ""),
        ("bf16 with no stride of 1", Problem::new(Bf16, scattered, scattered.t()).output(Bf16, scattered), ""),
        ("bf16 heads", Problem::new(Bf16, heads, heads.t()).alpha(2), ""),
        ("f16 tiny batch", Problem::new(F16, [65536, 8, 64], [65536, 64, 8]), ""),
        ("f32 A·B", Problem::new(F32, rows, rows), "mma=fma"),
        ("f32 A·Bᵀ with alpha and C", linear(F32, [4096; 3]).alpha(2).plus(1, F32, rows), "mma=fma"),
        ("f32 Aᵀ·B, odd", Problem::new(F32, Layout::from([1001, 515]).t(), [1001, 259]), "mma=fma"),
        ("f32 skinny batch", Problem::new(F32, [4, 3, 8192], [8192, 512]), "mma=fma"),
    ];
    let odd = [
        ("bf16 large and odd", linear(Bf16, [4095, 4097, 4099])),
        ("f16 small and odd", Problem::new(F16, [33, 67], [67, 51]).alpha(2).plus(1, F16, [33, 51])),
    ];
    let odd = odd.map(|(name, problem)| Kernel { odd: true, ..Kernel::planned(name, problem, "") });
    problems.into_iter().map(|(name, problem, expected)| Kernel::planned(name, problem, expected)).chain(odd).collect()
}

const EVERYWHERE: &[&str] = &[
    "mma=mma.sync,copy=async,tile=128x128x32,warps=2x2,stages=4,persistent=0,split=1,swap=0,repack=none",
    "mma=mma.sync,copy=async,tile=128x128x64,warps=2x4,stages=2,persistent=1,raster=4,swizzle=128",
    "mma=mma.sync,copy=async,tile=64x64x64,split=4,fixup=last,swap=1,swizzle=0,raster=1,coalesce=1",
    "mma=mma.sync,copy=async,tile=64x64x64,swizzle=2x5x2,coalesce=0",
    "mma=mma.sync,copy=load,split=3,fixup=pass,store=direct",
    "mma=mma.sync,copy=load,vector=2",
    "mma=mma.sync,repack=ab,vector=16",
    "mma=fma,split=2,fixup=last",
    "mma=mma.sync,split=3,stream=80,defer=0,evict=none",
    "mma=fma,copy=async,tile=64x64x16,pad=4",
    "mma=fma,copy=load,tile=16x16x16,warps=4x2,stages=1,vector=2,coalesce=0,swizzle=0,raster=1",
    "mma=wmma,copy=async,pad=16,tile=128x128x32",
];

const HOPPER: &[&str] = &[
    "mma=wgmma,copy=tma,tile=128x256x64,cluster=2x1,store=tma,persistent=1,overlap=1",
    "mma=wgmma,tile=128x256x64,cluster=1x2,store=direct,overlap=0",
    "mma=wgmma,tile=256x128x64,cluster=1x1,persistent=0,repack=a",
    "mma=wgmma,tile=192x192x64,stages=3,repack=b",
    "mma=wgmma,tile=128x208x64,teams=1,swizzle=3x4x3",
    "mma=mma.sync,copy=tma,store=tma,pad=0",
    "mma=wgmma,tile=64x16x64,swap=1,split=8,fixup=last",
    "mma=wgmma,tile=128x256x64,split=2,fixup=last",
    "mma=wgmma,tile=64x256x64,split=2,fixup=pass",
    "mma=wgmma,tile=128x256x64,split=2,fixup=cluster",
    "mma=wgmma,tile=128x256x64,split=2,stream=132",
    "mma=wgmma,tile=128x256x64,defer=1,evict=b",
    "mma=wgmma,tile=256x160x64,defer=1,evict=a",
];

pub fn forced(target: Target) -> Vec<Kernel> {
    let plans = EVERYWHERE.iter().chain(if target == Target::Sm90a { HOPPER } else { &[] });
    let problem = linear(Bf16, [2048, 3072, 4096]);
    plans.map(|plan| Kernel::forced("bf16 A·Bᵀ", problem.clone(), plan)).collect()
}

/// A large product of each type, with the instruction that the chip should choose for it.
pub fn typed(target: Target) -> Vec<Kernel> {
    let chip = [Target::Sm70, Target::Sm75, Target::Sm90a].iter().position(|&other| other == target).unwrap_or(3);
    let (size, rows) = ([4096; 3], Layout::from([4096, 4096]));
    let (wgmma, sync, wmma, fma, dp4a) = ("mma=wgmma", "mma=mma.sync", "mma=wmma", "mma=fma", "mma=dp4a");
    let scales = |acc: Expr<'static>| acc * Expr::placeholder(F32, [4096, 1]) * Expr::placeholder(F32, [4096]);
    let sums = |acc: Expr<'static>| [acc.conj(), acc.sum(Each::Row)];
    let (halves, bytes, floats) = ([wmma, sync, wgmma, sync], [dp4a, sync, wgmma, sync], [fma, fma, wgmma, sync]);
    // A GeForce's tf32 is not three times as fast as its FMA.
    let thirds_pay = !matches!(target, Target::Sm89 | Target::Sm120 | Target::Sm121);
    let problems = [
        ("f16", linear(F16, size), halves),
        ("bf16 A·B", Problem::new(Bf16, rows, rows), floats),
        ("i8 with scales", linear(I8, size).epilogue(scales).output(Bf16, rows), bytes),
        ("u8 × i8 A·B", Problem::new(U8, rows, rows).types(U8, I8), bytes),
        ("ci8 conjugated", linear(Ci8, size).conjugate([false, true]), bytes),
        ("e4m3 × e5m2", linear(E4m3, size).types(E4m3, E5m2), halves),
        ("tf32 A·B", Problem::new(F32, rows, rows).precision(Precision::Tf32), floats),
        ("tf32x3", linear(F32, size).precision(Precision::Tf32x3), if thirds_pay { floats } else { [fma; 4] }),
        ("f64", linear(F64, size), [fma, fma, sync, sync]),
        ("c32", linear(C32, size), [fma; 4]),
        ("c64 with row sums", linear(C64, size).epilogue(sums), [fma, fma, sync, sync]),
        ("2:4 f16", linear(F16, size).sparse([true, false]), halves),
        ("2:4 i8 as B", linear(I8, size).sparse([false, true]), bytes),
    ];
    problems.into_iter().map(|(name, problem, expected)| Kernel::planned(name, problem, expected[chip])).collect()
}

pub fn bias_gelu() -> Problem {
    linear(Bf16, [4096; 3]).epilogue(|acc| (acc + Expr::placeholder(Bf16, [4096])).gelu())
}

pub fn swiglu() -> Problem {
    linear(Bf16, [4096, 8192, 4096]).epilogue(|acc| acc.swiglu(Pairs::SideBySide))
}

pub fn softmax(n: usize) -> Problem {
    linear(Bf16, [8192, n, 128]).epilogue(|acc| (acc * 0.125 + Expr::placeholder(Bf16, [n])).softmax())
}

/// The common epilogues, under the plans with which each must compile cleanly.
pub fn fused(target: Target) -> Vec<Kernel> {
    let mut all = vec![
        ("bias and GELU", bias_gelu(), ""),
        ("SwiGLU", swiglu(), ""),
        ("row sums", linear(Bf16, [4096; 3]).epilogue(|acc| acc.sum(Each::Row)), ""),
        ("softmax", softmax(128), "reduce=tile"),
        ("softmax", softmax(32768), "reduce=pass"),
        ("softmax", softmax(32768), "reduce=rescale"),
    ];
    if target == Target::Sm90a {
        all.extend([
            ("bias and GELU", bias_gelu(), "teams=2,warps=4x1,tile=128x128x64"),
            ("SwiGLU", swiglu(), "teams=2,warps=4x1,tile=64x256x64"),
            ("softmax", softmax(2048), "reduce=tile,cluster=1x8,tile=128x256x64"),
            ("softmax", softmax(1024), "reduce=tile,cluster=1x4,teams=2,warps=4x1,tile=64x256x64"),
        ]);
    }
    all.into_iter().map(|(name, problem, plan)| Kernel::forced(name, problem, plan)).collect()
}

#[test]
fn tma_stores_each_half_of_a_gated_product_through_a_map_of_its_own() {
    let problem =
        linear(Bf16, [4096, 8192, 4096]).epilogue(|acc| [acc.swiglu(Pairs::SideBySide).sum(Each::Column), acc]);
    let emit = |plan: &str| anygemm::emit(&problem, Target::Sm90a, plan.parse().unwrap());
    let source = emit("store=tma").unwrap();
    let stores = source.text().lines().filter_map(|line| line.split_once("global.shared::cta.bulk_group ["));
    let maps: BTreeSet<_> = stores.map(|(_, operands)| operands.split(',').next()).collect();
    assert_eq!(maps.len(), 2);
    assert!(emit("defer=1,tile=128x128x64,swap=0").unwrap_err().to_string().contains("half as wide as the product"));
}

/// Each format for a token, a few and a prompt, in turn with bf16 and f16; and block fp8 on both sides.
pub fn quantised(_: Target) -> Vec<Kernel> {
    let sizes = [[1, 4096, 4096], [48, 6144, 4096], [4096; 3]];
    let pairs = Format::ALL.iter().map(|&format| [None, Some(format)]).chain([[Some(Format::Fp8Block); 2]]);
    let problems = pairs.flat_map(|formats| sizes.map(|sizes| (formats, sizes))).zip([Bf16, F16].into_iter().cycle());
    problems
        .map(|((formats, sizes), dtype)| Kernel::planned("quantised", linear(dtype, sizes).quantised(formats), ""))
        .collect()
}
