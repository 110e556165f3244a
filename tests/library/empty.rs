//! Products with an empty axis, in the forms that take a path of their own through validation or the planner.

use anygemm::DType::{Bf16, E4m3, F32, I8};
use anygemm::{Each, Element, Expr, F8E4M3, Factor, Gemm, Layout, Pairs, Plan, Problem, Sparse, Target, bf16, emit};
use testkit::needs::runs_slow_cases;

use crate::sites::Site;

/// The batch, M, N and K, with each of them 0 in turn.
const EMPTY: [[usize; 4]; 4] = [[0, 5, 8, 16], [2, 0, 8, 16], [2, 5, 0, 16], [2, 5, 8, 0]];

/// A gate with an operand before it, of N columns, and one after it, of N/2.
fn gate<'a>(acc: Expr<'a>, bias: impl Into<Expr<'a>>, residual: impl Into<Expr<'a>>) -> Expr<'a> {
    (acc + bias.into()).swiglu(Pairs::SideBySide) + residual.into()
}

/// Runs the gate with a residual of ones, alone and under a sum of the whole call.
fn assert_gate_runs<T: Element>(site: &Site, sizes: [usize; 4], sparse: Option<usize>, invariant: bool, sums: bool) {
    let (device, [batch, m, n, k]) = (&site.device, sizes);
    let dense = [device.zeros::<T>([batch, m, k]).unwrap(), device.zeros::<T>([n, k]).unwrap()];
    let compressed = sparse.map(|input| Sparse::compress(&dense[input]).unwrap());
    let operand = |input: usize| match &compressed {
        Some(compressed) if sparse == Some(input) => Factor::from(compressed),
        _ => Factor::from(&dense[input]),
    };
    let bias = device.zeros::<f32>([n]).unwrap();
    let residual = device.upload(&vec![1.0f32; m * n / 2], [m, n / 2]).unwrap();
    let gemm = Gemm::new(operand(0), operand(1).t()).epilogue(|acc| {
        let gated = gate(acc, &bias, &residual);
        if sums { gated.sum(Each::Call) } else { gated }
    });
    let gemm = site.aim(if invariant { gemm.batch_invariant() } else { gemm }, "");
    let what = format!("{} {sizes:?}, sparse {sparse:?}, invariant {invariant}, on {site}", T::DTYPE);
    let d = gemm.compute::<f32>().unwrap_or_else(|error| panic!("{what}: {error}"));
    let count = batch * m * n / 2;
    let expected = if sums { (vec![1, 1], vec![count as f32]) } else { (vec![batch, m, n / 2], vec![1.0; count]) };
    assert_eq!((d.shape().to_vec(), d.to_vec().unwrap()), expected, "{what}");
}

fn assert_each_form_runs(site: &Site, sizes: [usize; 4], invariant: bool, sums: bool) {
    assert_gate_runs::<F8E4M3>(site, sizes, None, invariant, sums);
    for sparse in [None, Some(0), Some(1)] {
        assert_gate_runs::<bf16>(site, sizes, sparse, invariant, sums);
    }
}

#[test]
fn a_gate_with_operands_gives_an_empty_result_in_every_form() {
    for site in Site::all() {
        for (&sizes, invariant) in EMPTY[..3].iter().flat_map(|sizes| [(sizes, false), (sizes, true)]) {
            assert_each_form_runs(&site, sizes, invariant, false);
        }
    }
}

#[test]
fn a_sum_over_an_empty_product_is_right_in_every_form() {
    let mut sites: Vec<_> = [Some(Site::cpu()), Site::cuda(), Site::ampere()].into_iter().flatten().collect();
    // OpenCL compiles slowly.
    if runs_slow_cases() {
        sites.extend([Site::opencl(), Site::emulated(Target::Bmg)].into_iter().flatten());
    } else if let Some(site) = Site::opencl() {
        assert_gate_runs::<bf16>(&site, EMPTY[2], Some(1), true, true);
    }
    for site in sites {
        for sizes in EMPTY {
            // With rows to sum, the CPU has no batch-invariant mode.
            let invariant = sizes[3] > 0 || site.device.target().is_some();
            assert_each_form_runs(&site, sizes, invariant, true);
        }
    }
}

#[test]
fn a_reduction_of_an_empty_product_has_a_batch_invariant_plan_on_every_chip() {
    let forms = [(E4m3, [false; 2]), (Bf16, [true, false]), (I8, [false, true])];
    let targets = Target::ALL.iter().step_by(if runs_slow_cases() { 1 } else { 5 });
    for (&target, [batch, m, n, k]) in targets.flat_map(|target| EMPTY.map(|sizes| (target, sizes))) {
        for (dtype, sparse) in forms {
            let problem = Problem::new(dtype, [batch, m, k], Layout::from([n, k]).t()).sparse(sparse).epilogue(|acc| {
                let gated = gate(acc, Expr::placeholder(F32, [n]), Expr::placeholder(F32, [m, n / 2]));
                [gated.sum(Each::Row), gated.sum(Each::Call)]
            });
            let refusal = emit(&problem.batch_invariant(), target, Plan::default()).err();
            assert!(refusal.is_none(), "{dtype} {batch}×{m}×{n}×{k}, sparse {sparse:?}, on {target}: {refusal:?}");
        }
    }
}
