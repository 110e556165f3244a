//! The programs of an emulated product: they compile without spills, and those around the GEMMs have no f64.

use anygemm::DType::{self, C32, C64, F32, F64};
use anygemm::diagnostics::emit_emulated;
use anygemm::{Plan, Source, Target, Triangle};
use rayon::prelude::*;
use testkit::needs;

use crate::assembler::{assemble, complaints};
use crate::intel;
use crate::kernels::linear;

/// The programs for each type on each target: in the full run, and otherwise for the first of both.
fn programs(targets: &[Target]) -> Vec<(DType, Target, Source)> {
    let pairs = targets.iter().flat_map(|&target| [F64, F32, C32, C64].map(|dtype| (dtype, target)));
    let sources = |(dtype, target): (DType, Target)| {
        let whole = linear(dtype, [4096; 3]);
        let problem = if dtype == C32 { whole.triangle(Triangle::Mirrored) } else { whole };
        emit_emulated(&problem, target, Plan::default()).unwrap().into_iter().map(move |source| (dtype, target, source))
    };
    pairs.take(needs::quick_or_slow(1, usize::MAX)).flat_map(sources).collect()
}

#[test]
fn an_emulated_product_assembles_cleanly_and_multiplies_on_tensor_cores() {
    let targets = if needs::ptxas() {
        &[Target::Sm90a, Target::Sm75, Target::Sm80, Target::Sm89, Target::Sm120][..]
    } else {
        &[]
    };
    programs(targets).par_iter().for_each(|(dtype, target, source)| {
        let assembly = assemble(source.text(), *target, &[]).unwrap();
        assert_eq!(
            complaints(&assembly.log),
            [""; 0],
            "{dtype} on {target}: {}",
            source.text().lines().nth(1).unwrap()
        );
        if source.text().contains(".entry guard") || source.text().contains(".entry measure_a") {
            assert!(!source.text().contains("f64"), "{dtype} on {target}");
        } else if source.text().contains(".u8.u8") {
            assert!(assembly.uses("IMMA") || assembly.uses("IGMMA"), "{dtype} on {target}");
        }
    });
}

#[test]
fn an_emulated_product_compiles_for_intel_without_spills_and_on_arc_a_without_f64() {
    let targets = if needs::ocloc() { &[Target::Dg2, Target::Bmg][..] } else { &[] };
    let all = programs(targets);
    all[..all.len().min(needs::quick_or_slow(1, usize::MAX))].par_iter().for_each(|(dtype, target, source)| {
        let spills = intel::compile(source.text(), *target, "").unwrap().spills();
        assert!(!spills, "{dtype} on {target}: {}", source.text().lines().nth(1).unwrap());
    });
    assert!(all.iter().all(|(_, target, source)| *target != Target::Dg2 || !source.text().contains("double")));
}
