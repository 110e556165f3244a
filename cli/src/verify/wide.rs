//! The suite's cases for Gram matrices, and for products that are emulated on 8-bit integers.

use anygemm::Target;

use super::plans::is_fast;
use crate::workload::Workload;

/// A workload's cells, and a plan.
type Row = (&'static str, &'static str);

const EVERYWHERE: &[Row] = &[("op=gram m=67 n=67 k=72 batch=2", "")];

const EVERY_GPU: &[Row] = &[("input=f32 m=35 n=40 k=72", "emulate=1")];

const FAST_COMPILERS: &[Row] = &[
    ("op=gram m=4104 n=4104 k=136", ""),
    ("op=gram m=1031 n=1031 k=333 input=f16 layout=cr offset_a=1 pad_d=1", ""),
    ("op=gram m=264 n=264 k=2056 batch=3 output=f32 alpha=-0.5", "split=3,fixup=pass"),
    ("op=gram m=520 n=520 k=2056", "split=2,fixup=last,swap=1"),
    ("op=gram m=272 n=272 k=400 batch=70 input=ci8", ""),
    ("op=gram m=16 n=16 k=16 batch=1001", ""),
    ("op=gram m=777 n=777 k=200 input=f64", ""),
    ("op=gram m=259 n=259 k=333 input=c32 layout=cr", ""),
];

const FAST_GPUS: &[Row] = &[
    ("input=f32 m=1031 n=777 k=1333 layout=cr offset_a=1 pad_b=1 pad_d=1 alpha=2 beta=-3", "emulate=1"),
    ("input=f32 m=2056 n=2312 k=1024 op=bias_gelu", "emulate=1"),
    ("input=f32 m=259 n=520 k=400 op=swiglu layout=rr", "emulate=1"),
    ("input=f64 m=1032 n=1288 k=520", "emulate=1"),
    ("input=f64 m=259 n=135 k=333 batch=3 layout=cc beta=1", "emulate=1"),
    ("input=f64 m=264 n=1031 k=200 op=softmax", "emulate=1"),
    ("input=f64 m=24 n=40 k=70001", "emulate=1"),
    ("input=c32 m=777 n=520 k=400 layout=rr conjugate=a", "emulate=1"),
    ("input=c64 m=520 n=777 k=333 batch=2 conjugate=ab alpha=-0.5", "emulate=1"),
    ("input=c64 m=1 n=200 k=264 layout=cr conjugate=b", "emulate=1"),
    ("op=gram m=1288 n=1288 k=520 input=f32", "emulate=1"),
    ("op=gram m=777 n=777 k=333 input=c64 batch=2", "emulate=1"),
];

/// Without a target, the cases leave the plan open.
pub fn cases(target: Option<Target>) -> impl Iterator<Item = (Workload, &'static str)> {
    let fast = target.is_some_and(is_fast);
    let tables = [
        (true, EVERYWHERE),
        (target.is_some(), EVERY_GPU),
        (target.is_none() || fast, FAST_COMPILERS),
        (fast, FAST_GPUS),
    ];
    let rows = tables.into_iter().filter(|&(is_due, _)| is_due).flat_map(|(_, rows)| rows);
    rows.map(|&(cells, plan)| (Workload::default().with(cells), plan))
}
