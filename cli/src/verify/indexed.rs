//! The suite's cases for gathers, pointer arrays and grouped GEMM. The library's own tests pair those with plans, so
//! these are few, and leave the plan to the planner.

use anygemm::Target;

use super::plans;
use crate::error::{Result, bad_input};
use crate::workload::Workload;
use crate::machine::is_nvidia;

/// The cells of a problem file's row.
type Row = &'static str;

const EVERYWHERE: &[Row] =
    &["op=gather m=67 n=135 k=72 batch=3", "op=grouped m=35 n=72 k=136 batch=5 input=f16 beta=2"];

const FAST_COMPILERS: &[Row] = &[
    "op=gather m=4104 n=1032 k=136",
    "op=gather m=128 n=128 k=512 batch=300 input=f16 layout=rr",
    "op=gather m=259 n=135 k=333 batch=2 offset_a=1 pad_d=1 alpha=2 beta=-3",
    "op=gather m=67 n=40 k=72 batch=2 input=f32 layout=cr",
    "op=gather m=264 n=136 k=400 input=i8",
    "op=pointers m=16 n=16 k=16 batch=1001 input=f16",
    "op=pointers m=264 n=200 k=328 batch=70 beta=2",
    "op=pointers m=67 n=135 k=333 batch=3 layout=cr offset_a=1 pad_d=1",
    "op=grouped m=256 n=520 k=200 batch=48",
    "op=grouped m=1 n=264 k=520 batch=384 layout=rr",
    "op=grouped m=137 n=135 k=333 batch=7 output=f32 offset_b=1 pad_a=1",
    "op=grouped m=40 n=24 k=0 batch=3",
    "op=grouped m=67 n=40 k=72 batch=4 input=c32 layout=cc",
    "op=grouped m=200 n=272 k=400 batch=6 input=e4m3",
];

pub fn cases(target: Option<Target>) -> Result<Vec<Workload>> {
    let more = if target.is_none_or(is_nvidia) { FAST_COMPILERS } else { &[] };
    let workload = |row: &Row| {
        let (mut workload, mut cells) = (Workload::default(), row.split(' ').filter_map(|cell| cell.split_once('=')));
        cells.try_for_each(|(column, text)| workload.set(column, text)).map_err(|why| bad_input!("{row}: {why}"))?;
        Ok(workload)
    };
    EVERYWHERE.iter().chain(more).map(workload).collect()
}
