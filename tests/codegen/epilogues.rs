//! The common epilogues, and the plans under which each must compile cleanly.

use std::collections::BTreeSet;

use anygemm::DType::Bf16;
use anygemm::{Each, Expr, Pairs, Problem, Target};

use crate::kernels::{Kernel, linear};

pub fn bias_gelu() -> Problem {
    linear(Bf16, [4096; 3]).epilogue(|acc| (acc + Expr::placeholder(Bf16, [4096])).gelu())
}

pub fn swiglu() -> Problem {
    linear(Bf16, [4096, 8192, 4096]).epilogue(|acc| acc.swiglu(Pairs::SideBySide))
}

pub fn softmax(n: usize) -> Problem {
    linear(Bf16, [8192, n, 128]).epilogue(|acc| (acc * 0.125 + Expr::placeholder(Bf16, [n])).softmax())
}

fn row_sums() -> Problem {
    linear(Bf16, [4096; 3]).epilogue(|acc| acc.sum(Each::Row))
}

pub fn kernels(target: Target) -> Vec<Kernel> {
    let mut all = vec![
        ("bias and GELU", bias_gelu(), ""),
        ("SwiGLU", swiglu(), ""),
        ("row sums", row_sums(), ""),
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
fn the_copy_engine_stores_each_half_of_a_gated_product_through_a_map_of_its_own() {
    let problem =
        linear(Bf16, [4096, 8192, 4096]).epilogue(|acc| [acc.swiglu(Pairs::SideBySide).sum(Each::Column), acc]);
    let emit = |plan: &str| anygemm::emit(&problem, Target::Sm90a, plan.parse().unwrap());
    let source = emit("store=tma").unwrap();
    let stores = source.text().lines().filter_map(|line| line.split_once("global.shared::cta.bulk_group ["));
    let maps: BTreeSet<_> = stores.map(|(_, operands)| operands.split(',').next()).collect();
    assert_eq!(maps.len(), 2);
    assert!(emit("defer=1,tile=128x128x64,swap=0").unwrap_err().to_string().contains("half as wide as the product"));
}
