//! The suite's cases for quantised weights. Every format meets each way of decoding it, and the shapes, types and
//! operations take turns.

use anygemm::{Format, Target};

use super::plans::is_fast;
use crate::machine::{is_nvidia, is_vulkan};
use crate::workload::Workload;

/// The cells of a problem, with the type of its activations. Their number is prime, so that each meets many plans.
const PROBLEMS: [(&str, &str); 11] = [
    ("bf16", "m=1 n=264 k=1280"),
    ("f16", "m=67 n=135 k=768 batch=3 output=f32"),
    ("bf16", "m=259 n=520 k=512 op=swiglu"),
    ("bf16", "m=16 n=1031 k=2304 beta=2"),
    ("f16", "m=24 n=264 k=1024 op=grouped batch=5"),
    ("bf16", "m=137 n=200 k=1792 op=bias_gelu"),
    ("f16", "m=7 n=136 k=1536 pad_d=1"),
    ("bf16", "m=40 n=72 k=768 op=gather batch=2"),
    ("bf16", "m=9 n=528 k=1280 op=grouped batch=24"),
    ("bf16", "m=1032 n=4104 k=512 output=f32"),
    ("f16", "m=3 n=272 k=2048 op=swiglu"),
];

const EVERY_GPU: &[&str] = &["", "copy=load"];
const VULKAN: &[&str] = &["", "mma=gemv", "mma=gemv,split=2,fixup=last"];
const AMPERE: &[&str] = &["mma=mma.sync,copy=async", "mma=mma.sync,copy=async,split=2,fixup=last"];
const HOPPER: &[&str] = &["mma=wgmma", "mma=wgmma,split=2,fixup=cluster", "mma=mma.sync,copy=tma"];

/// Problems that are not among those that take turns: short last groups, f32, weights on the left, and other pairs.
const OTHERS: &[&str] = &[
    "input=f32xq4_k m=35 n=67 k=512",
    "input=bf16xi8 m=16 n=264 k=1040",
    "input=fp8_block m=259 n=520 k=1040",
    "input=bf16xint4 m=24 n=135 k=333",
    "input=f16xint8 m=259 n=72 k=200",
    "input=f32xmxfp4 m=1 n=264 k=2880",
    "input=bf16xmxfp4 m=16 n=264 k=2880",
    "input=q6_kxbf16 m=264 n=24 k=768 layout=rr",
    "input=int4xf16 m=135 n=259 k=1024 batch=2",
    "input=fp8_block m=1 n=1031 k=2304 output=f32",
    "input=fp8_block m=64 n=264 k=512 op=grouped batch=7",
    "input=fp8_block m=1032 n=4104 k=512 op=swiglu",
    "input=f16xe4m3 m=259 n=135 k=333",
    "input=e5m2xbf16 m=272 n=67 k=400 layout=cr",
    "input=bf16xe4m3 m=137 n=528 k=512 op=swiglu layout=rr",
];

/// The problems, each with its plan. A slow target gets a few.
pub fn cases(target: Option<Target>) -> Vec<(Workload, &'static str)> {
    let has = |targets: &[Target]| target.is_some_and(|target| is_nvidia(target) && !targets.contains(&target));
    let plans = match target {
        Some(Target::Sm90a) => [EVERY_GPU, AMPERE, HOPPER].concat(),
        _ if has(&[Target::Sm70, Target::Sm75]) => [EVERY_GPU, AMPERE].concat(),
        Some(target) if is_vulkan(target) => VULKAN.into(),
        _ => EVERY_GPU[..1].into(),
    };
    let pairs = Format::ALL.iter().flat_map(|format| plans.iter().map(move |&plan| (format, plan)));
    let taking_turns = pairs.zip(PROBLEMS.iter().cycle());
    let all = taking_turns.map(|((format, plan), (dtype, cells))| (format!("input={dtype}x{format} {cells}"), plan));
    let others = OTHERS.iter().map(|&cells| (cells.to_owned(), ""));
    let is_slow = target.is_some_and(|target| !is_fast(target));
    let [step, count] = if is_slow { [11, 2] } else { [1, OTHERS.len()] };
    all.step_by(step).chain(others.take(count)).map(|(cells, plan)| (Workload::default().with(&cells), plan)).collect()
}
