//! The suite's cases for the types beyond dense bf16, f16 and f32. Products that take the same instructions form a
//! family. Each family meets every level of every factor, and its members are used in rotation.

use anygemm::DType::{self, Bf16, C32, C64, Ci8, Ci32, Ci64, Cu8, E4m3, E5m2, F16, F32, F64, I8, I32, I64, U8, U32};
use anygemm::{Precision, Target};

use super::factors::{self, Edge, Level, TF32, same};
use super::{pairs, plans, rules};
use crate::case::Op;
use crate::check::Data;
use crate::input::Input;

/// The plans that meet every family have these sizes. The second and the third fill 16 bytes with single bytes.
const SIZES: [[usize; 3]; 8] = [
    [259, 135, 333],
    [272, 528, 400],
    [256, 256, 256],
    [24, 40, 2056],
    [1, 200, 264],
    [137, 1, 72],
    [33, 65, 1],
    [40, 24, 0],
];
const PLANNED_SIZES: usize = 4;

const CONJUGATE_A: Level = Level::Conjugate([true, false]);
const CONJUGATE_B: Level = Level::Conjugate([false, true]);
const CONJUGATE_BOTH: Level = Level::Conjugate([true; 2]);
const SPARSE_A: Level = Level::Sparse([true, false]);
const SPARSE_B: Level = Level::Sparse([false, true]);
const TF32X3: Level = Level::Types(Input::f32_as(Precision::Tf32x3), F32);

const fn mixed(a: DType, b: DType, output: DType) -> Level {
    Level::Types(Input::pair(a, b), output)
}

/// A family's members: the types of each, and any conjugation or sparse operand.
#[derive(Debug, PartialEq)]
pub struct Family(&'static [&'static [Level]]);

const FAMILIES: &[Family] = &[
    Family(&[&[same(I8, I32)], &[same(U8, U32)], &[same(I8, F32)], &[same(U8, I32)], &[same(U8, F32)]]),
    Family(&[&[mixed(U8, I8, I32)], &[mixed(I8, U8, I32)], &[mixed(U8, I8, F32)], &[mixed(I8, U8, I64)]]),
    Family(&[&[same(Ci8, Ci32)], &[same(Cu8, Ci32)], &[mixed(Ci8, Cu8, Ci32)], &[mixed(Cu8, Ci8, C32)]]),
    Family(&[
        &[same(Ci8, Ci32), CONJUGATE_B],
        &[mixed(Cu8, Ci8, Ci32), CONJUGATE_A],
        &[same(Cu8, Ci32), CONJUGATE_BOTH],
        &[same(Ci8, C32), CONJUGATE_A],
        &[mixed(Ci8, Cu8, Ci32), CONJUGATE_B],
    ]),
    Family(&[
        &[same(E4m3, Bf16)],
        &[mixed(E4m3, E5m2, F32)],
        &[same(E5m2, F16)],
        &[mixed(E5m2, E4m3, Bf16)],
        &[same(E4m3, F32)],
    ]),
    Family(&[&[TF32]]),
    Family(&[&[TF32X3]]),
    Family(&[&[same(F64, F64)]]),
    Family(&[
        &[same(C32, C32), CONJUGATE_A],
        &[same(C32, C32)],
        &[same(C32, C32), CONJUGATE_B],
        &[same(C32, C32), CONJUGATE_BOTH],
    ]),
    Family(&[
        &[same(C64, C64), CONJUGATE_B],
        &[same(C64, C64)],
        &[same(C64, C64), CONJUGATE_BOTH],
        &[same(C64, C64), CONJUGATE_A],
    ]),
    Family(&[&[same(F16, F16), SPARSE_A], &[same(Bf16, Bf16), SPARSE_A], &[same(Bf16, F32), SPARSE_A]]),
    Family(&[&[same(Bf16, Bf16), SPARSE_B], &[same(F16, F16), SPARSE_B], &[same(F16, F32), SPARSE_B]]),
    Family(&[&[same(I8, I32), SPARSE_A], &[mixed(I8, U8, I32), SPARSE_A], &[same(I8, F32), SPARSE_A]]),
    Family(&[&[mixed(U8, I8, I32), SPARSE_B], &[same(I8, I32), SPARSE_B], &[same(I8, F32), SPARSE_B]]),
];

/// Each real family after a fused operation. OpenCL runs the first two, and Intel's matrix engines the first.
const FUSED: &[(Op, &[Level])] = &[
    (Op::BiasGelu, &[same(I8, Bf16)]),
    (Op::Softmax, &[same(F64, F64)]),
    (Op::Swiglu, &[mixed(U8, I8, F32)]),
    (Op::Softmax, &[same(I8, F32)]),
    (Op::BiasGelu, &[same(U8, I8)]),
    (Op::BiasGelu, &[same(E4m3, E4m3)]),
    (Op::Swiglu, &[mixed(E5m2, E4m3, E5m2)]),
    (Op::Softmax, &[TF32]),
    (Op::Swiglu, &[TF32X3]),
    (Op::BiasGelu, &[same(F64, F64)]),
    (Op::Swiglu, &[same(F64, F64)]),
    (Op::Swiglu, &[same(F16, F16), SPARSE_A]),
    (Op::Swiglu, &[same(Bf16, Bf16), SPARSE_B]),
    (Op::Softmax, &[same(I8, F16), SPARSE_A]),
    (Op::BiasGelu, &[same(I8, F32), SPARSE_B]),
];

/// Whether a plan can be feasible for every member of any family among `levels`.
fn allowed(target: Target, levels: &[Level]) -> bool {
    match levels.iter().find_map(|level| if let Level::Family(family) = level { Some(family) } else { None }) {
        Some(Family(members)) => members.iter().all(|&member| rules::allowed(target, &[member, levels].concat())),
        None => rules::allowed(target, levels),
    }
}

/// The families' cases. Without a target, they leave the plan open. On a slow target a family gets one.
pub fn cases(target: Option<Target>) -> Vec<Vec<Level>> {
    let families: Vec<_> = FAMILIES.iter().map(Level::Family).collect();
    let slow = target.is_some_and(|target| !plans::is_fast(target));
    let mut rows = if slow { Vec::new() } else { pairs::cover(&factors::among(families.clone(), &SIZES), |_| true, 0) };
    if let Some(target) = target {
        let factors = [factors::among(families, &SIZES[..PLANNED_SIZES]), plans::factors_for_types(target)].concat();
        rows.extend(pairs::cover(&factors, |levels| allowed(target, levels), 0));
    }
    rows.retain(|row| !slow || !row.contains(&Level::Edge(Edge::ManyTiles)));
    let mut cases = Vec::new();
    for (index, family @ Family(members)) in FAMILIES.iter().enumerate() {
        let own = rows.iter().filter(|row| row[0] == Level::Family(family));
        let own = own.zip(members.iter().cycle()).map(|(row, &member)| [member, &row[1..]].concat());
        cases.extend(own.skip(if slow { index % PLANNED_SIZES } else { 0 }).take(if slow { 1 } else { usize::MAX }));
    }
    let fused = match target {
        Some(target) if plans::has_matrix_engines(target) => &FUSED[..1],
        _ if slow => &FUSED[..2],
        _ => FUSED,
    };
    let ragged = Level::Edge(Edge::Sizes([67, 134, 136]));
    cases.extend(fused.iter().map(|&(op, member)| [&[Level::Op(op), ragged], member].concat()));
    cases
}

/// Cases that have broken other libraries, with any data that they are about. Integers always meet extreme values.
/// Intel's matrix engines may be emulated, which takes too long over these sums.
pub fn known_faults(target: Option<Target>) -> impl Iterator<Item = (Vec<Level>, Option<Data>)> {
    const FAULTS: &[(&[Level], [usize; 3], Option<Data>)] = &[
        // Negating -128 overflows.
        (&[same(Ci8, Ci32)], [16, 16, 4096], None),
        // Sums that pass 32 bits.
        (&[same(Ci8, Ci64), CONJUGATE_B], [3, 5, 65_552], None),
        (&[same(U8, I64)], [3, 5, 66_064], None),
        (&[same(C64, C64), CONJUGATE_A], [16, 16, 32], Some(Data::Ones)),
    ];
    let faults = FAULTS.iter().filter(move |_| !target.is_some_and(plans::has_matrix_engines));
    faults.map(|&(member, sizes, data)| ([member, &[Level::Edge(Edge::Sizes(sizes))]].concat(), data))
}
